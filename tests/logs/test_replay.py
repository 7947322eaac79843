"""Episodes stitched from a log are episodes of the true MDP, and the checks that guard that."""

import numpy as np
import pytest
from logs.toys import Toy, bandit, by_name, columns, holds, random_toy, width

import wmaudit
from wmaudit.mdp.logs.problem import Settings, read_problem
from wmaudit.mdp.logs.replay import drifts, stitch

NOTHING = dict.fromkeys(["model", "reference", "support", "start", "incumbent", "policies"])


def stitched(log, policy, starts, discount):
    pair = log["state"] * 2 + log["action"]
    queues = (
        np.r_[0, np.cumsum(np.bincount(pair, minlength=policy.size))],
        np.argsort(pair, kind="stable").astype(np.int32),
    )
    outcomes = log["reward"], log["next_state"].astype(np.int32)
    return stitch(queues, outcomes, policy.cumsum(axis=1), (starts, 0 * starts), discount, 0)


def test_stitching_equals_handing_out_the_rows_one_at_a_time():
    """The proof has each row go, as it is logged, to the earliest episode that is waiting for it."""
    log, choice, starts = random_toy(0).log(150), [0, 1, 1, 0], np.arange(120) % 4
    state, collected, weight = starts.copy(), np.zeros(120), np.ones(120)
    for here, action, reward, successor in zip(
        *(log[key] for key in ("state", "action", "reward", "next_state")), strict=True
    ):
        waiting = (state == here) & (weight >= 0.25 / np.sqrt(np.arange(120) + 1)) & (choice[here] == action)
        for first in np.flatnonzero(waiting)[:1]:
            collected[first] += weight[first] * reward
            state[first], weight[first] = successor, 0.8 * weight[first] * (successor < 4)
    found = stitched(log, np.eye(2)[choice], starts, 0.8)
    assert found[0] == pytest.approx(collected)
    assert found[1] == pytest.approx(weight)
    assert (found[2] // 2 == state)[weight > 0].all()
    assert 0 < (weight == 1).sum() < 100  # the rows ran out for some


def test_stitched_returns_of_a_random_policy_have_its_value():
    toy, policy = random_toy(1), np.array([[0.9, 0.1], [0, 1], [0.5, 0.5], [1, 0]])
    starts = np.random.default_rng(5).choice(4, 10_000, p=toy.start)
    collected, reached, _ = stitched(toy.log(40_000), policy, starts, 0.8)
    assert reached.mean() < 0.002
    assert collected.mean() == pytest.approx(toy.value(policy), abs=4 * collected.std() / 100)


def test_a_greedy_logger_that_quits_while_ahead_is_covered():
    """It pulls the arm that looks best, so counts depend on outcomes and sample means are biased."""
    missed = 0
    for seed in range(12):
        rng, wins, pulls, rows = np.random.default_rng(seed), np.ones(4), np.ones(4), []
        while len(rows) < 70 or (len(rows) < 600 and (wins - 1).sum() < 0.56 * len(rows)):
            arm, reward = (wins / pulls).argmax(), float(rng.random() < 0.5)
            wins[arm], pulls[arm] = wins[arm] + reward, pulls[arm] + 1
            rows.append((len(rows), 0, arm, reward, 0, True))
        report = wmaudit.audit_logs(columns(rows), **bandit(0.5).declared, confidence=0.5).to_dict()
        missed += not all(holds(each["value"], 0.5) for each in report["policies"])
        assert report["verdict"] == "inconclusive"
    assert missed <= 1


def test_replay_is_tighter_than_the_robust_bounds_and_needs_an_independent_policy():
    toy = random_toy(4, states=12)
    log, policy = toy.log(4000), np.eye(2)[np.arange(12) % 2]
    shared, independent = (
        by_name(
            wmaudit.audit_logs(log, **toy.declared, policies={"mine": policy}, independent=flag).to_dict()
        )
        for flag in (False, True)
    )
    assert holds(independent["mine"]["value"], toy.value(policy))
    assert width(independent["mine"]["value"]) < 0.6 * width(shared["mine"]["value"])
    held_out = shared["held-out"]
    assert holds(held_out["value"], toy.value(np.eye(2)[held_out["choices"]]))
    assert width(held_out["value"]) < 0.7 * width(held_out["robust_bounds"])


def reordered(log, key):
    """Episodes renumbered in the order of a figure of each row, summed."""
    rank = np.argsort(np.argsort(np.bincount(log["episode"], key), kind="stable"))
    return log | {"episode": rank[log["episode"]]}


def test_sorted_and_changing_logs_drift_and_others_do_not():
    toy = random_toy(5)

    def drifting(log):
        return drifts(read_problem(log, Settings(**toy.declared), NOTHING))

    def joined(first, second):
        second["episode"] += first["episode"][-1] + 1
        return {key: np.r_[first[key], second[key]] for key in first}

    log = toy.log(2000)
    assert not drifting(log)
    assert not drifting(joined(toy.log(1000, 1, [[0.9, 0.1]] * 4), toy.log(1000, 2, [[0.1, 0.9]] * 4)))
    assert drifting(reordered(log, log["reward"]))
    assert drifting(reordered(log, log["state"] * (np.diff(log["episode"], prepend=-1) > 0)))
    assert drifting(joined(log, Toy(toy.transitions, toy.rewards[::-1], toy.start).log(2000, 1)))


def test_counts_written_out_as_rows_get_robust_bounds_only():
    rows = [
        (0, arm, float(pull < wins), 0, True)
        for arm, wins in enumerate(range(10, 100, 2))
        for pull in range(100)
    ]
    log = columns([(number, *row) for number, row in enumerate(rows)])
    report = wmaudit.audit_logs(log, discount=0.9, reward_range=(0, 1), states=1).to_dict()
    assert report["doubts"] == ["order"]
    assert "replay" not in {each["method"] for each in report["policies"]}
    assert "drift" in report["summary"]

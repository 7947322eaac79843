"""Verdicts, bounds and remedies, on logs whose truth is known."""

from itertools import product

import numpy as np
import pytest
from logs.toys import Toy, bandit, by_name, columns, holds, random_toy, width, write

import wmaudit
from wmaudit.mdp import MDP

pytestmark = pytest.mark.quick


def audit(toy, log, **options):
    return wmaudit.audit_logs(log, **toy.declared | options).to_dict()


@pytest.mark.parametrize("seed", range(12))
def test_every_bound_of_a_report_holds(seed):
    toy, rng = random_toy(seed, states=3 + seed % 3), np.random.default_rng(seed)
    logger, *given = rng.dirichlet([0.7, 0.7], (3, len(toy.start)))
    options = {"incumbent": given[1], "start": toy.start} if seed % 2 else {}
    log = toy.log([1, 8, 150, 3000][seed % 4 if seed < 8 else 3], seed, logger)
    report = audit(toy, log, policies={"mine": given[0]}, independent=seed % 3 == 0, **options)
    tables = {each["name"]: np.eye(2)[each["choices"]] for each in report["policies"] if each["choices"]}
    tables |= {
        "logging": logger,
        "mine": given[0],
        "incumbent": given[1],
        report["recommended"]: report["policy"],
    }
    true = {name: toy.value(table) for name, table in tables.items()}
    for each in report["policies"]:
        if each["name"] in true:
            assert holds(each["value"], true[each["name"]])
            assert holds(each["value"], each["value"]["estimate"])
            gain = true[each["name"]] - true[report["incumbent"]]
            assert each["improvement"] is None or holds(each["improvement"], gain)
    assert all(holds(each["gain"], true[each["better"]] - true[each["worse"]]) for each in report["rankings"])
    assert report["doubts"] == []


def test_a_clear_gain_is_certified_and_only_with_both_declarations():
    toy = bandit(0.2, 0.8)
    log = toy.log(1000)
    report = audit(toy, log)
    assert (report["verdict"], report["policy"]) == ("certified", [[0, 1]])
    assert 0.1 < report["improvement"]["lower"] < 0.3
    assert {each["evidence"] for each in report["findings"]} == {"statistical"}
    for missing in ("states", "reward_range"):
        report = audit(toy, log, **{missing: None})
        assert (report["verdict"], report["undeclared"]) == ("inconclusive", [missing])
        assert {each["evidence"] for each in report["findings"]} == {"observed"}
        assert {each["name"] for each in report["assumptions"] if each["basis"] == "observed"} == {missing}
        assert holds(report["value"], 0.8)


def test_the_tolerance_decides_between_equals():
    toy = bandit(0.5, 0.5)
    log = toy.log(3000)
    loss = -audit(toy, log)["improvement"]["lower"]
    assert [audit(toy, log, tolerance=share * loss)["verdict"] for share in (0.9, 1.1)] == [
        "inconclusive",
        "certified",
    ]


def test_recommending_the_incumbent_does_not_count():
    toy = bandit(0.2, 0.8)
    for report in (
        audit(toy, toy.log(1000), incumbent=[1], tolerance=10),
        audit(toy, toy.log(1000, policy=[[0, 1]]), tolerance=10),
    ):
        assert (report["verdict"], report["is_incumbent"]) == ("inconclusive", True)


def test_a_reward_never_seen_is_still_possible():
    toy = bandit(0.004, 0.004)
    log = toy.log(60)
    assert not log["reward"].any()
    assert audit(toy, log)["value"]["upper"] > 0.004


def test_a_trap_never_seen_is_still_possible():
    """Action 1 pays a little more, but once in 2,000 steps it leads to a state that costs 100 for ever."""
    rows = [(number, 0, number % 2, 0.5 + 0.1 * (number % 2), 0, True) for number in range(1000)]
    declared = {"discount": 0.9, "reward_range": (-100, 1), "states": 2}
    report = wmaudit.audit_logs(columns(rows), **declared).to_dict()
    assert report["verdict"] == "inconclusive"
    assert holds(report["value"], 0.6 - 0.9 * 1000 / 2000)
    assert report["states"] == ["0", "1"]


def test_a_time_limit_is_no_end_and_an_end_is_always_possible():
    rows = [(step // 5, "a", "stay", 1.0, "a", False) for step in range(5000)]
    value = wmaudit.audit_logs(columns(rows), discount=0.9, reward_range=(1, 1), states=1).to_dict()["value"]
    assert value["estimate"] == pytest.approx(10)
    assert 9.5 < value["lower"] < 1 / (1 - 0.9 * (1 - 1 / 5000))


def test_named_states_that_were_never_seen_count_like_numbered_ones():
    toy = random_toy(0)
    log = toy.log(300)
    letters = np.array([*"abcd", ""])
    named = log | {key: letters[log[key]] for key in ("state", "next_state")}
    first, second = (audit(toy, each, states=9)["value"] for each in (log, named))
    assert second == pytest.approx(first, rel=1e-4)
    assert first["upper"] > audit(toy, log)["value"]["upper"]


def test_the_cautious_policy_changes_only_what_is_certainly_better():
    """The log says much about state 0 and next to nothing about state 1, where the incumbent is right."""
    toy = Toy(np.tile([0.0, 0, 1], (2, 2, 1)), np.array([[0.2, 0.8], [0.9, 0.1]]), np.array([0.999, 0.001]))
    report = audit(toy, toy.log(2000, 3), incumbent=[0, 0], start=[0.3, 0.7])
    assert by_name(report)["cautious"]["choices"] == [1, 0]
    assert (report["verdict"], report["policy"]) == ("certified", [[0, 1], [1, 0]])
    assert (
        report["improvement"]["lower"]
        > report["value"]["lower"] - by_name(report)["incumbent"]["value"]["upper"]
    )


def test_the_remedies_resist_a_lucky_action_and_the_reference_shows_it():
    toy = bandit(0.7, *[0.3] * 9)
    log = toy.log(600, 1, policy=[[0.973, *[0.003] * 9]])
    report = audit(toy, log, reference=toy.mdp, states=2)
    true = {name: each["true"] for name, each in by_name(report).items()}
    assert true["naive"] == pytest.approx(0.3)
    assert [true[name] for name in ("robust", "mopo", "morel", "held-out")] == pytest.approx([0.7] * 4)
    assert report["best_true"] == pytest.approx(0.7)
    assert report["value"] == audit(toy, log, states=2)["value"]


def test_a_wrong_model_is_shown_to_be_exploited():
    toy, wrong = bandit(0.2, 0.8), bandit(0.9, 0.5).mdp
    report = audit(toy, toy.log(2000), model=wrong, states=2)
    naive = by_name(report)["naive"]
    assert (naive["choices"][0], naive["predicted"]) == (0, pytest.approx(0.9))
    assert {"optimism", "inversion"} <= {each["name"] for each in report["findings"]}
    assert (report["verdict"], report["policy"][0]) == ("certified", [0, 1])


def test_the_distance_and_the_safe_horizon_hold_for_the_users_model():
    toy, other = random_toy(2), random_toy(3)
    model = Toy(0.7 * toy.transitions + 0.3 * other.transitions, toy.rewards, toy.start)
    true = np.abs(model.transitions - toy.transitions).sum(axis=2).max() / 2
    report = audit(toy, toy.log(20_000), model=model.mdp, states=5, tolerance=0.3)
    assert 0 < report["distance_lower"] <= true <= report["distance"] < true + 0.15
    assert 1 < report["safe_horizon"] < wmaudit.safe_horizon(tolerance=0.3, distance=report["distance"])


def test_more_data_is_asked_for_where_it_is_scarce():
    transitions = np.zeros((2, 2, 3))
    transitions[0, :, 1] = transitions[1, :, 2] = 1
    toy = Toy(transitions, np.array([[0.5, 0.1], [0.0, 0.9]]), np.array([1.0, 0]))
    report = audit(toy, toy.log(3000, policy=[[0.5, 0.5], [0.98, 0.02]]))
    first = report["more_data"][0]
    assert (first["state"], first["action"]) == ("1", "1")
    shares = [row["share"] for row in report["more_data"] if row["policy"] == report["recommended"]]
    assert 0.9 < sum(shares) <= 1


def test_a_declared_support_narrows_the_bounds_and_is_checked(tmp_path):
    transitions = np.zeros((3, 2, 4))
    for state, action in product(range(3), range(2)):
        transitions[state, action, [state, (state + action + 1) % 3]] = 0.5
    toy = Toy(transitions, np.array([[0.9, 0.8]] * 3), np.ones(3) / 3)
    log, possible = (
        toy.log(40),
        dict(zip(("state", "action", "next_state"), np.nonzero(transitions), strict=True)),
    )
    narrow = audit(toy, log, support=write(tmp_path / "support.csv", possible), states=None)
    assert narrow["undeclared"] == []
    assert holds(narrow["value"], toy.value(narrow["policy"]))
    assert narrow["value"]["lower"] > audit(toy, log)["value"]["lower"] + 0.3
    as_mdp = audit(toy, log, support=MDP.from_arrays(transitions[..., :3], toy.rewards))
    assert as_mdp["value"] == narrow["value"]
    with pytest.raises(wmaudit.InputError, match="action '0' in state '0' led to '0', which the support"):
        audit(
            toy, log, support=write(tmp_path / "less.csv", {key: each[1:] for key, each in possible.items()})
        )


def test_discount_one_with_a_range_of_returns():
    """Action 0 loops for ever and pays nothing, which must not tie with the way out."""
    rng, rows = np.random.default_rng(0), []
    for episode in range(1500):
        rows += [(episode, 0, 0, 0.0, 0, False)] * rng.integers(3)
        rows.append((episode, 0, 1, float(rng.random() < 0.6), 0, True))
    declared = {"discount": 1, "reward_range": (0, 1), "states": 1}
    report = wmaudit.audit_logs(
        columns(rows), **declared, return_range=(0, 1), policies={"loop": [0]}
    ).to_dict()
    assert by_name(report)["robust"]["choices"] == [1]
    assert holds(report["value"], 0.6)
    assert width(report["value"]) < 0.2
    assert holds(by_name(report)["loop"]["value"], 0)
    with pytest.raises(wmaudit.InputError, match="--return-range"):
        wmaudit.audit_logs(columns(rows), **declared)
    with pytest.raises(wmaudit.InputError, match="has the return 1, "):
        wmaudit.audit_logs(columns(rows), **declared, return_range=(0, 0.9))


def test_a_log_of_two_policies_bounds_both_readings_of_the_logging_policy():
    """One logger quits at once, and the other after six paid steps. Their frequencies earn more."""
    rows = []
    for episode, action in enumerate(np.random.default_rng(0).integers(2, size=4000)):
        rows += [(episode, 0, 0, 1.0, 0, False)] * 6 * action + [(episode, 0, 1, 0.0, 0, True)]
    report = wmaudit.audit_logs(columns(rows), discount=0.5, reward_range=(0, 1), states=1).to_dict()
    assert "logger" in report["doubts"]
    assert holds(by_name(report)["logging"]["value"], (2 - 0.5**5) / 2)
    assert holds(by_name(report)["logging"]["value"], 0.75 / (1 - 0.5 * 0.75))


def test_bounds_follow_the_unit_of_reward():
    toy = random_toy(6)
    log = toy.log(500)
    plain = audit(toy, log)["value"]
    for unit in (1e-9, 1e12):
        scaled = audit(toy, log | {"reward": unit * log["reward"]}, reward_range=(0, unit))["value"]
        assert {key: value / unit for key, value in scaled.items()} == pytest.approx(plain, rel=1e-5)
    costs = audit(toy, log | {"reward": -log["reward"]}, reward_range=(-1, 0))
    assert holds(costs["value"], -toy.value(costs["policy"]))


def test_a_given_policy_is_recommended_if_its_guarantee_is_the_best():
    toy = random_toy(4, states=12)
    best = wmaudit.mdp.optimal_policy(toy.mdp, discount=toy.discount)[:12]
    report = audit(toy, toy.log(2000), policies={"mine": best}, independent=True)
    assert (report["verdict"], report["recommended"], report["policy"]) == (
        "certified",
        "mine",
        best.tolist(),
    )
    assert "the given policy 'mine'" in report["summary"]


def test_solves_that_stop_early_are_named_and_never_shown_as_figures(monkeypatch):
    log = {"episode": [0] * 40, "state": [0, 1] * 20, "action": [0] * 40, "reward": [1.0, 0.0] * 20}
    log |= {"next_state": [1, 0] * 20, "terminated": [False] * 40}
    options = {"discount": 0.999, "reward_range": (0, 1), "states": 2}
    assert wmaudit.audit_logs(log, **options).to_dict()["unfinished"] == []
    monkeypatch.setattr("wmaudit.mdp.logs.robust._MOST_WORK", 1)
    monkeypatch.setattr(
        "wmaudit.mdp.solving.Evaluation.values_of", lambda self, rewards: np.zeros(len(rewards))
    )
    report = wmaudit.audit_logs(log, **options)
    stored = report.to_dict()
    assert stored["unfinished"] == ["bounds", "values"]
    assert {policy["predicted"] for policy in stored["policies"]} == {None}
    assert stored["value"]["lower"] <= 500 <= stored["value"]["upper"]
    assert "limit of work" in " ".join(str(report).split())
    assert report.figures()

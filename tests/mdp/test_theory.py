"""The definitions and results of arXiv 2605.15960. docs/proofs.md maps each to its test."""

import itertools
import json
from dataclasses import replace

import numpy as np
import pytest
from mdp.oracles import PANEL_A, PANEL_B, PAPER, audit, brute_gap, dense, margin, random_pair, theta

from wmaudit import InputError, audit_mdp, mdp

CORNERS = PAPER.deterministic()
# One state. Action 0 pays 2; action 1 pays 0, and ends the episode in the reference only.
ENDS = dense([[[1, 0], [0, 1]], [[0, 1], [0, 1]]], [[2, 0], [0, 0]], [1, 0])
GOES_ON = replace(ENDS, transitions=np.array([[[1.0, 0], [1, 0]], [[0, 1], [0, 1]]]))


@pytest.mark.parametrize(
    ("side", "expected"),
    [
        (PAPER, [1.233333, 3.110349, 5.698866]),
        (PANEL_A, [2.967480] * 3),
        (PANEL_B, [1.863333, 3.194589, 4.846937]),
    ],
)
def test_values_on_the_papers_task(side, expected):
    assert [mdp.value(side.mdp, theta(at), discount=0.9) for at in (0, 0.5, 1)] == pytest.approx(
        expected, abs=1e-6
    )


@pytest.mark.parametrize("horizon", [None, 4])
def test_visit_counts_give_the_value(horizon):
    policy = [theta(0.2), theta(0.9), theta(0.5)]
    counts = mdp.visit_counts(PAPER.mdp, policy, discount=0.9, horizon=horizon)
    assert (counts * PAPER.rewards).sum() == pytest.approx(PAPER.value(policy, 0.9, horizon))
    assert counts.sum() == pytest.approx((1 - 0.9 ** (horizon or np.inf)) / 0.1)


@pytest.mark.parametrize("seed", range(5))
def test_the_gradient_matches_finite_differences(seed):
    _, side, _ = random_pair(seed)
    rng = np.random.default_rng(seed)
    policy, other = side.sampled(rng, 2)[-2:] * side.available
    slope = mdp.gradient(side.mdp, policy, discount=0.9)
    ahead, behind = (side.value(policy + step * (other - policy), 0.9) for step in (1e-6, -1e-6))
    assert (slope * (other - policy)).sum() == pytest.approx((ahead - behind) / 2e-6, rel=1e-5)
    assert slope.sum(axis=1) == pytest.approx(0, abs=1e-9)
    assert not slope[~side.available].any()


@pytest.mark.parametrize(
    ("model", "policies", "verdict"),
    [
        (PANEL_A, "theta", "trivial"),
        (PANEL_A, "stationary", "trivial"),
        (PANEL_B, "theta", "equivalent"),
        (PANEL_B, "deterministic", "equivalent"),
        (PANEL_B, "stationary", "exploitable"),
        (PAPER, "non-stationary", "equivalent"),
    ],
)
def test_the_policy_set_decides_the_verdict(model, policies, verdict):
    assert audit(model, PAPER, 0.9, policies=policies)["verdict"] == verdict


@pytest.mark.parametrize(
    ("tolerance", "verdict"), [(0.154, "exploitable"), (0.1541, "unexploitable"), (2, "unexploitable")]
)
def test_the_tolerance_decides_the_verdict(tolerance, verdict):
    report = audit(PANEL_B, PAPER, 0.9, tolerance=tolerance)
    assert report["gap"]["lower"] == pytest.approx(0.15409, abs=1e-5)
    assert report["verdict"] == verdict


def test_inversion_is_symmetric_irreflexive_and_not_transitive():
    first, second, third = (dense([[[1]] * 2], [rewards]) for rewards in ([1, 0], [0, 1], [2, 0]))
    verdicts = [
        audit(*pair, 0.5)["verdict"]
        for pair in [(first, second), (second, first), (second, third), (first, third), (first, first)]
    ]
    assert verdicts == ["exploitable"] * 3 + ["equivalent"] * 2


def test_a_time_varying_witness_where_no_stationary_one_exists():
    assert audit(GOES_ON, ENDS, 0.9)["verdict"] == "equivalent"
    report = audit(GOES_ON, ENDS, 0.9, policies="non-stationary")
    assert 8.6 <= report["gap"]["lower"] <= margin(report, GOES_ON, ENDS)
    assert 3 in {np.ndim(report["witness"][role]) for role in ("model_prefers", "reference_prefers")}


@pytest.mark.parametrize("seed", range(3))
def test_the_two_degenerate_tasks(seed):
    model, reference, _ = random_pair(seed, plain=True)
    assert audit(model, reference, 0.0, policies="non-stationary")["verdict"] == "equivalent"
    states, actions = reference.rewards.shape
    stateless = [
        replace(side, rewards=np.tile(np.arange(actions, dtype=float), (states, 1)))
        for side in (model, reference)
    ]
    policies = [
        np.tile(row, (states, 1)) for row in np.random.default_rng(seed).dirichlet(np.ones(actions), 6)
    ]
    assert audit(*stateless, 0.9, policies=policies)["verdict"] == "equivalent"
    assert audit(*stateless, 0.9, policies="theta")["verdict"] == "equivalent"


def test_the_value_is_rational_in_the_policy():
    """Along a line it is a ratio of two cubics, so seven values fix all the others."""
    first, second = PAPER.sampled(np.random.default_rng(0), 2)[-2:]
    places = np.linspace(0, 1, 25)
    values = np.array([mdp.value(PAPER.mdp, first + at * (second - first), discount=0.9) for at in places])
    powers = np.vander(places, 4)
    coefficients = np.linalg.svd(np.c_[powers, -values[:, None] * powers][::4])[2][-1]
    assert powers @ coefficients[:4] / (powers @ coefficients[4:]) == pytest.approx(values, abs=1e-11)


@pytest.mark.parametrize("seed", range(5))
def test_two_gradients_give_an_inversion(seed):
    model, reference, discount = random_pair(seed, plain=True)
    centre = np.full(reference.rewards.shape, 1 / reference.rewards.shape[1])
    first, second = mdp.local_inversion(
        centre, model=model.mdp, reference=reference.mdp, discount=discount
    ).values()
    assert model.value(first, discount) > model.value(second, discount)
    assert reference.value(first, discount) < reference.value(second, discount)
    assert min(first.min(), second.min()) > 0
    assert (
        mdp.local_inversion(centre, model=reference.mdp, reference=reference.mdp, discount=discount) is None
    )


def test_the_lemma_needs_an_interior_policy():
    with pytest.raises(InputError, match="interior"):
        mdp.local_inversion(theta(1), model=PANEL_B.mdp, reference=PAPER.mdp, discount=0.9)


def test_equivalence_is_decided_exactly():
    def equivalent(model, reference=PAPER):
        return mdp.equivalent(model=model.mdp, reference=reference.mdp, discount=0.9)

    potential = np.array([1.0, 5, -2])
    shaped = np.round(PAPER.rewards + 0.9 * PAPER.transitions @ potential - potential[:, None], 10)
    assert equivalent(replace(PAPER, rewards=shaped))
    assert equivalent(replace(PAPER, rewards=3 * PAPER.rewards - 0.25))
    assert equivalent(GOES_ON, ENDS)
    assert not equivalent(replace(PAPER, rewards=-PAPER.rewards))
    assert not equivalent(replace(PAPER, rewards=PAPER.rewards + 1e-13 * np.eye(3, 2)))
    assert not equivalent(PANEL_B)
    assert not equivalent(PANEL_A)


def test_a_combination_lock_is_not_taken_for_equivalent():
    """At a random policy the far end is out of sight, and floating-point gradients agree."""
    transitions = np.zeros((33, 3, 33))
    transitions[:, 1:, 0] = 1
    transitions[np.arange(33), 0, np.minimum(np.arange(1, 34), 32)] = 1
    rewards = np.zeros((33, 3))
    rewards[0, 1] = 0.01
    reference = dense(transitions, rewards, np.eye(33)[0])
    model = replace(reference, rewards=rewards + (np.arange(33) == 32)[:, None])
    assert not mdp.equivalent(model=model.mdp, reference=reference.mdp, discount=0.99)
    report = audit(model, reference, 0.99)
    assert report["verdict"] == "exploitable"
    assert margin(report, model, reference) > 0.9


@pytest.mark.parametrize("policies", ["stationary", "near-optimal=0.05", "nearly-deterministic=0.99"])
@pytest.mark.parametrize("seed", range(2))
def test_imperfect_models_are_exploitable_on_open_sets(policies, seed):
    model, reference, discount = random_pair(seed, plain=True, states=3)
    report = audit(model, reference, discount, policies=policies)
    assert report["verdict"] == "exploitable"
    assert margin(report, model, reference) > 0


def test_exploitation_becomes_hacking():
    witness = audit(PANEL_B, PAPER, 0.9)["witness"]
    pair = {role: witness[role] for role in ("model_prefers", "reference_prefers")}
    proxy = replace(PAPER, rewards=mdp.hacking_reward(reference=PAPER.mdp, discount=0.9, **pair))
    assert proxy.value(pair["model_prefers"], 0.9) > proxy.value(pair["reference_prefers"], 0.9)
    assert audit(proxy, PAPER, 0.9, policies=pair)["verdict"] == "exploitable"


def test_hacking_need_not_become_exploitation():
    always, options = [theta(1), theta(0)], {"discount": 0.9}
    first, second = mdp.hackable_rewards(PAPER.mdp)
    assert audit_mdp(model=first, reference=second, policies=always, **options).to_dict()["gap"][
        "lower"
    ] == pytest.approx(10)
    for dynamics in (PANEL_A, PANEL_B):
        for model, reference in zip(mdp.hackable_rewards(dynamics.mdp), (first, second), strict=True):
            assert (
                audit_mdp(model=model, reference=reference, policies=always, **options).verdict
                == "equivalent"
            )


def test_collinear_visit_counts_leave_no_unhackable_reward():
    bandit = dense([[[1]] * 2], [[1, 0]])
    line = [theta(at, 1) for at in (0, 0.3, 1)]
    assert mdp.collinear(bandit.mdp, line, discount=0.9)
    assert mdp.unhackable_reward(bandit.mdp, line, discount=0.9) is None
    assert mdp.collinear(PAPER.mdp, CORNERS[:2], discount=0.9)
    assert not mdp.collinear(PAPER.mdp, CORNERS, discount=0.9)


def unexploitable_and_not_equivalent(values, real):
    signs = [np.sign(np.round(side[:, None] - side, 9)) for side in (values, real)]
    return brute_gap(values, real) < 1e-9 and np.ptp(values) > 1e-6 and (signs[0] != signs[1]).any()


@pytest.mark.parametrize(
    ("seed", "rewards"), list(itertools.product(range(4), ["random", "tied", "trivial"]))
)
def test_an_unhackable_reward_exists_on_a_finite_set(seed, rewards):
    _, reference, discount = random_pair(seed, plain=True)
    if rewards != "random":
        by_action = (np.arange(reference.rewards.shape[1]) == 0) * (rewards == "tied")
        reference = replace(reference, rewards=0 * reference.rewards + by_action)
    policies = reference.deterministic()[::-1][:9]
    proxy = replace(reference, rewards=mdp.unhackable_reward(reference.mdp, policies, discount=discount))
    assert unexploitable_and_not_equivalent(
        proxy.values(policies, discount), reference.values(policies, discount)
    )
    verdict = audit(proxy, reference, discount, policies=policies)["verdict"]
    assert verdict == ("trivial" if np.ptp(reference.values(policies, discount)) < 1e-9 else "unexploitable")


def test_the_search_for_an_unexploitable_model():
    policies = CORNERS[[0, 3, 5]]
    model = mdp.find_unexploitable_model(PAPER.mdp, policies, discount=0.9)
    found = replace(PAPER, transitions=model.transitions.toarray().reshape(3, 2, 3))
    assert unexploitable_and_not_equivalent(found.values(policies, 0.9), PAPER.values(policies, 0.9))
    assert audit(found, PAPER, 0.9, policies=policies)["verdict"] == "unexploitable"
    assert mdp.find_unexploitable_model(PAPER.mdp, policies[:2], discount=0.9, attempts=3) is None


@pytest.mark.slow
def test_the_demo_draws_the_papers_figures(command, tmp_path):
    assert command("demo", "paper", "--out", tmp_path).status == 0
    report = json.loads((tmp_path / "report.json").read_text())
    panels = report["paper"]["panels"]
    assert [panel["sets"]["theta"]["verdict"] for panel in panels] == [
        "trivial",
        "equivalent",
        "exploitable",
        "exploitable",
    ]
    assert [panel["ours"] for panel in panels] == [False, False, True, True]
    assert report["verdict"] == panels[1]["sets"]["stationary"]["verdict"] == "exploitable"
    for panel, size in zip(panels[2:], (0.3, 2), strict=True):
        assert (
            size
            < panel["sets"]["theta"]["gap"]["lower"]
            < panel["generic_bound"]
            < panel["square_root_bound"]
        )
    assert (tmp_path / "report.html").read_text().count('<figure id="figure-') == 11

"""Seeded checks of the audit against brute force."""

from dataclasses import replace

import numpy as np
import pytest
from mdp.oracles import audit, brute_gap, gap_on, margin, random_pair
from scipy.optimize import linprog

from wmaudit import audit_mdp
from wmaudit.mdp import MDP, verify_witness

SLACK = 1e-9


def holds(report, model, reference, at_least):
    gap = report["gap"]
    assert 0 <= gap["lower"] <= gap["upper"] <= report["generic_bound"] * (1 + 1e-6) + SLACK
    assert gap["upper"] >= at_least - SLACK
    assert at_least <= report["generic_bound"] + SLACK
    if report["witness"]:
        assert margin(report, model, reference) >= gap["lower"] - SLACK
    assert (report["verdict"] == "exploitable") == (gap["lower"] > 0)
    if at_least > 1e-6:
        assert report["verdict"] in ("exploitable", "inconclusive")


@pytest.mark.parametrize("seed", range(30))
def test_the_interval_holds_the_stationary_gap(seed):
    model, reference, discount = random_pair(seed)
    sampled = gap_on(reference.sampled(np.random.default_rng(seed)), model, reference, discount)
    holds(audit(model, reference, discount, time_limit=0.15), model, reference, sampled)


@pytest.mark.parametrize("seed", range(4))
def test_the_search_does_as_well_as_dense_sampling(seed):
    model, reference, discount = random_pair(seed, plain=True)
    sampled = gap_on(reference.sampled(np.random.default_rng(seed), 2000), model, reference, discount)
    assert audit(model, reference, discount)["gap"]["lower"] >= sampled * (1 - 1e-4) - SLACK


@pytest.mark.parametrize("seed", range(30))
def test_the_deterministic_gap_is_exact(seed):
    model, reference, discount = random_pair(seed)
    exact = gap_on(reference.deterministic(), model, reference, discount)
    report = audit(model, reference, discount, policies="deterministic")
    holds(report, model, reference, exact)
    assert [report["gap"]["lower"], report["gap"]["upper"]] == pytest.approx([exact, exact], abs=1e-5)
    assert report["verdict"] != "inconclusive"


@pytest.mark.parametrize("seed", range(15))
def test_the_gap_on_the_theta_family_is_certified(seed):
    model, reference, discount = random_pair(seed, plain=seed % 2 == 0)
    first = np.eye(reference.available.shape[1])[0]
    others = reference.available * (1 - first)
    others = np.where(others.any(axis=1, keepdims=True), others, first)
    thetas = np.linspace(0, 1, 401)[:, None, None]
    line = thetas * first + (1 - thetas) * others / others.sum(axis=1, keepdims=True)
    report = audit(model, reference, discount, policies="theta", time_limit=0.5)
    holds(report, model, reference, gap_on(line, model, reference, discount))


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("horizon", [None, 3])
def test_the_interval_holds_time_varying_policies(seed, horizon):
    model, reference, discount = random_pair(seed)
    rng, corners = np.random.default_rng(seed), reference.deterministic()
    policies = corners[rng.integers(len(corners), size=(150, 3))]
    sampled = brute_gap(
        *([side.value(policy, discount, horizon) for policy in policies] for side in (model, reference))
    )
    report = audit(model, reference, discount, policies="non-stationary", horizon=horizon, time_limit=0.25)
    holds(report, model, reference, sampled)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("kind", ["near-optimal", "nearly-deterministic"])
def test_a_witness_lies_inside_its_set(seed, kind):
    model, reference, discount = random_pair(seed, plain=seed % 2 == 0)
    policies = reference.sampled(np.random.default_rng(seed))
    values = model.values(policies, discount)
    level = 0.3 * np.ptp(values) if kind == "near-optimal" else 0.8

    def inside(policies):
        if kind == "near-optimal":
            return model.values(policies, discount) >= values.max() - level - SLACK
        return policies.max(axis=-1).min(axis=-1) >= level - 1e-12

    report = audit_mdp(
        model=model.mdp,
        reference=reference.mdp,
        discount=discount,
        policies=f"{kind}={level}",
        time_limit=0.25,
    )
    stored = report.to_dict()
    holds(stored, model, reference, gap_on(policies[inside(policies)], model, reference, discount))
    assert verify_witness(report, model=model.mdp, reference=reference.mdp)
    if witness := stored["witness"]:
        assert inside(np.array([witness["model_prefers"], witness["reference_prefers"]])).all()


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("policies", ["stationary", "deterministic"])
def test_the_loss_against_an_incumbent_is_enclosed(seed, policies):
    model, reference, discount = random_pair(seed, plain=seed % 2 == 0)
    rng = np.random.default_rng(seed)
    incumbent = reference.sampled(rng, 1)[-1] * np.where(
        reference.available.any(axis=1)[:, None], reference.available, 1
    )
    rivals = reference.sampled(rng) if policies == "stationary" else reference.deterministic()
    better = model.values(rivals, discount) > model.value(incumbent, discount) + 1e-6
    loss = (reference.value(incumbent, discount) - reference.values(rivals, discount))[better].max(initial=0)
    limit = 60 if policies == "deterministic" else 0.25
    found = audit(model, reference, discount, policies=policies, incumbent=incumbent, time_limit=limit)[
        "incumbent"
    ]
    assert max(loss - SLACK, found["loss"]["lower"]) <= found["loss"]["upper"]
    if found["worst"]:
        assert model.value(found["worst"]["policy"], discount) > model.value(incumbent, discount)
        really = reference.value(incumbent, discount) - reference.value(found["worst"]["policy"], discount)
        assert found["loss"]["lower"] == pytest.approx(max(really, 0), abs=1e-5)
    if policies == "deterministic":
        assert [found["loss"]["lower"], found["loss"]["upper"]] == pytest.approx([loss, loss], abs=1e-5)


@pytest.mark.parametrize("seed", range(10))
def test_reward_hacking_is_exact(seed):
    """Against HiGHS on the linear programme in two sets of visit counts."""
    other, reference, discount = random_pair(seed, plain=True)
    model = replace(
        reference, rewards=reference.rewards + np.random.default_rng(seed).normal(size=other.rewards.shape)
    )
    states, actions = reference.rewards.shape
    flow = np.kron(np.eye(states), np.ones(actions)) - discount * reference.transitions.reshape(-1, states).T
    real, proxy = reference.rewards.ravel(), model.rewards.ravel()
    best = linprog(
        np.r_[np.zeros(2 * real.size), -1],
        A_ub=[np.r_[real, -real, 1], np.r_[-proxy, proxy, 1]],
        b_ub=[0, 0],
        A_eq=np.c_[np.kron(np.eye(2), flow), np.zeros(2 * states)],
        b_eq=np.tile(reference.start, 2),
    )
    report = audit(model, reference, discount)
    assert [report["gap"]["lower"], report["gap"]["upper"]] == pytest.approx([-best.fun] * 2, rel=1e-6)
    assert report["differs"] == ["rewards"]
    holds(report, model, reference, -best.fun * (1 - 1e-7))


def ends(report):
    return [report["gap"]["lower"], report["gap"]["upper"]]


@pytest.mark.parametrize(
    ("seed", "policies"), [(0, "stationary"), (1, "theta"), *((seed, "deterministic") for seed in range(6))]
)
def test_swapping_relabelling_and_shifting_change_nothing(seed, policies):
    model, reference, discount = random_pair(seed, plain=True)
    options = {"policies": policies, "time_limit": 60}
    expected = pytest.approx(ends(audit(model, reference, discount, **options)), rel=1e-3, abs=1e-8)
    assert ends(audit(reference, model, discount, **options)) == expected
    shifted = (replace(side, rewards=side.rewards + 7) for side in (model, reference))
    assert ends(audit(*shifted, discount, **options)) == expected

    states, actions = (np.arange(size)[::-1] for size in model.rewards.shape)
    relabelled = MDP.from_arrays(
        model.transitions[np.ix_(states, actions, states)],
        model.rewards[np.ix_(states, actions)],
        layout="quantecon",
        states=states,
        actions=actions,
    )
    assert (
        ends(audit_mdp(model=relabelled, reference=reference.mdp, discount=discount, **options).to_dict())
        == expected
    )


@pytest.mark.parametrize("seed", range(10))
def test_the_bounds_hold_with_discount_one(seed):
    sides = []
    for side in random_pair(seed, plain=True, states=4)[:2]:
        available = np.arange(4)[:, None] * side.available < 3
        sides.append(replace(side, transitions=0.9 * side.transitions + [0, 0, 0, 0.1], available=available))
    sampled = gap_on(sides[1].sampled(np.random.default_rng(seed)), *sides, 1.0)
    holds(audit(*sides, 1.0, time_limit=0.1), *sides, sampled)


@pytest.mark.parametrize("seed", range(5))
def test_with_no_time_at_all_the_interval_still_holds(seed):
    model, reference, discount = random_pair(seed)
    sampled = gap_on(reference.sampled(np.random.default_rng(seed)), model, reference, discount)
    holds(audit(model, reference, discount, time_limit=0), model, reference, sampled)

"""Each upper bound against brute force. WMAUDIT_FUZZ=3000 tries that many pairs."""

import os
from dataclasses import replace

import numpy as np
import pytest
from mdp.oracles import audit, brute_gap, gap_on, margin, random_pair

from wmaudit.mdp.gap import nodes
from wmaudit.mdp.gap import simplices as simplex_module
from wmaudit.mdp.gap.bounds import History, Overlap
from wmaudit.mdp.gap.enumeration import condense
from wmaudit.mdp.gap.ratios import RatioTree
from wmaudit.mdp.gap.simplices import SimplexTree
from wmaudit.mdp.pair import pair_up, with_shared_endings
from wmaudit.mdp.scheduling import NEVER
from wmaudit.mdp.solving import extremes

SEEDS = range(int(os.environ.get("WMAUDIT_FUZZ", "16")))


def varied_pair(seed):
    """Also sparse starts, rewards in other units or far from 0, and discount 1."""
    model, reference, discount = random_pair(seed)
    if seed % 3 == 1:
        start = np.eye(len(model.start))[0]
        model, reference = (replace(side, start=start) for side in (model, reference))
    if seed % 5 == 2:
        model = replace(model, rewards=300 * model.rewards + 50)
    if seed % 7 == 3 and len(model.start) > 2:
        end, available = np.eye(len(model.start))[-1], model.available.copy()
        available[-1] = False
        model, reference = (
            replace(side, transitions=0.9 * side.transitions + 0.1 * end, available=available)
            for side in (model, reference)
        )
        discount = 1.0
    return model, reference, discount


def prepared(model, reference, discount, horizon=None):
    options = {"start": None, "missing": None, "reference_rewards": False}
    pair = pair_up(model=model.mdp, reference=reference.mdp, discount=discount, horizon=horizon, **options)
    pair = with_shared_endings(pair)
    pair = pair.expanded(horizon, repeats=False) if horizon else pair
    return pair, tuple(map(extremes, pair.sides))


def oracle_error(model, reference, discount):
    size = max(np.abs(side.rewards).max() for side in (model, reference))
    return 1e-14 * size / (1 - min(discount, 0.999)) ** 2


@pytest.mark.parametrize("seed", SEEDS)
def test_no_tree_goes_below_a_known_inversion(seed):
    model, reference, discount = varied_pair(seed)
    policies = reference.sampled(np.random.default_rng(seed), 300)
    report = audit(model, reference, discount, time_limit=0.3)
    known_gap = max(
        gap_on(policies, model, reference, discount),
        margin(report, model, reference) if report["witness"] else 0,
    )
    known_gap -= oracle_error(model, reference, discount)
    assert report["gap"]["upper"] + report["gap"]["rounding"] >= known_gap
    pair, known = prepared(model, reference, discount)
    if not pair.decisive.any():
        return
    history = History(pair, known, NEVER)
    simplices = SimplexTree(condense(pair, known), known, commitment=0.0, floor=-np.inf)
    # A target just under the known inversion invites the tree to drop it.
    for _ in range(25):
        simplices.step(known_gap * (1 - 1e-6), NEVER)
    ratios = RatioTree(pair, known, history)
    ratios.step(0.0, NEVER)
    assert min(history.bound, simplices.upper, ratios.upper) >= known_gap


@pytest.mark.parametrize("seed", SEEDS)
def test_a_nodes_lines_hold_its_policies(seed):
    model, reference, discount = varied_pair(seed)
    rng, (pair, known) = np.random.default_rng(seed), prepared(model, reference, discount)
    if not pair.decisive.any():
        return
    condensed = condense(pair, known)
    problem = simplex_module._problems(condensed, 0.0, -np.inf)[0]
    states, widest = problem.tables.shape[1:3]
    used = np.arange(widest) < problem.choices[:, None]

    def distributions(*shape):
        weights = rng.gamma(0.2, size=(*shape, states, widest)) * used + 1e-300 * used
        return weights / weights.sum(axis=-1, keepdims=True)

    for width in (1, 0.3, 0.03):
        corners = ((1 - width) * distributions() + width * distributions(widest)).transpose(1, 0, 2)
        records, cells = np.zeros((1, nodes.COLUMNS)), np.array([[-1e12, 1e12]])
        records[0, [nodes.LOW, nodes.HIGH]] = cells[0]
        nodes.assess(problem, corners.copy()[None], records, cells, np.full((1, 2), -np.inf))
        inside = [condensed.policy(own) for own in np.einsum("nsk,ska->nsa", distributions(100), corners)]
        real, imagined = (side.values(inside, discount) for side in (reference, model))
        slopes, offsets = records[0, nodes.SLOPES :].reshape(2, -1, 1)
        assert ((1 + slopes) * real / 2 - (1 - slopes) * imagined / 2 <= offsets).all()


@pytest.mark.parametrize("seed", SEEDS)
def test_branching_on_deterministic_policies_meets_their_enumeration(seed):
    model, reference, discount = varied_pair(seed) if seed % 2 else random_pair(seed, states=6)
    exact, (pair, known) = (
        gap_on(reference.deterministic(), model, reference, discount),
        prepared(model, reference, discount),
    )
    if not pair.decisive.any():
        return
    tree, error = (
        SimplexTree(condense(pair, known), known, commitment=1.0, floor=-np.inf),
        oracle_error(model, reference, discount),
    )
    for _ in range(60):
        tree.step(0.999 * exact, NEVER)
    assert (
        exact - error
        <= tree.upper
        <= 1.001 * exact + 1e-3 * max(ends.value_range for ends in known) + 1e5 * error
    )
    found = audit(model, reference, discount, policies="deterministic")["gap"]
    assert found["lower"] - error <= exact <= found["upper"] + found["rounding"] + error


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_a_floor_drops_no_policy_above_it(seed):
    model, reference, discount = varied_pair(seed)
    policies, (pair, known) = (
        reference.sampled(np.random.default_rng(seed)),
        prepared(model, reference, discount),
    )
    if not pair.decisive.any():
        return
    imagined, real = (side.values(policies, discount) for side in (model, reference))
    floor = np.quantile(imagined, 0.6, method="lower")
    known_gap = brute_gap(imagined[imagined >= floor], real[imagined >= floor])
    tree = SimplexTree(condense(pair, known), known, commitment=0.0, floor=floor)
    for _ in range(20):
        tree.step(0.999 * known_gap, NEVER)
    assert tree.upper >= known_gap - oracle_error(model, reference, discount)


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_nearly_deterministic_policies_are_all_covered(seed):
    model, reference, discount = varied_pair(seed)
    rng, (pair, known) = np.random.default_rng(seed), prepared(model, reference, discount)
    if not pair.decisive.any():
        return
    level, mains = rng.choice([0.4, 0.7, 0.95]), reference.deterministic()
    rest = reference.sampled(rng)
    policies = level * mains[rng.integers(len(mains), size=len(rest))] + (1 - level) * rest
    known_gap = gap_on(np.r_[mains, policies], model, reference, discount)
    tree = SimplexTree(condense(pair, known), known, commitment=level, floor=-np.inf)
    for _ in range(20):
        tree.step(0.999999 * known_gap, NEVER)
    assert tree.upper >= known_gap - oracle_error(model, reference, discount)


@pytest.mark.parametrize("seed", range(6))
def test_the_history_bound_is_the_best_over_all_histories(seed):
    model, reference, discount = random_pair(seed, plain=True, states=3)

    def best(state, first, second, steps):
        """The most of first * V1 + second * V2, by trying each action after each history."""
        return steps and max(
            first * reference.rewards[state, action]
            + second * model.rewards[state, action]
            + discount
            * sum(
                best(after, first * real, second * imagined, steps - 1)
                for after, (real, imagined) in enumerate(
                    zip(reference.transitions[state, action], model.transitions[state, action], strict=True)
                )
            )
            for action in range(reference.rewards.shape[1])
        )

    pair, known = prepared(model, reference, discount, horizon=4)
    history = History(pair, known, NEVER)
    for at in (20, 128, 150):
        weight = history.weights[at]
        for sign, bounds in ((1, history.highest), (-1, history.lowest)):
            exact = reference.start @ [
                best(state, sign * weight, sign * (weight - 1), 4) for state in range(3)
            ]
            assert exact <= bounds[at] <= exact + 5e-4
    overlap = Overlap(pair, *known)
    overlap.tighten(NEVER)
    assert history.bound <= overlap.bound + 2e-3


@pytest.mark.parametrize("policies", ["stationary", "nearly-deterministic=0.8"])
@pytest.mark.parametrize(("states", "seed"), [(3, 0), (4, 1)])
def test_small_pairs_are_closed(states, seed, policies):
    model, reference, discount = random_pair(seed, plain=True, states=states)
    gap = audit(model, reference, discount, policies=policies)["gap"]
    assert (gap["stopped"], gap["bound"]) == ("closed", "branch-and-bound")
    assert gap["upper"] <= 1.001 * gap["lower"]


def test_a_tree_that_runs_out_of_memory_still_bounds_the_gap(monkeypatch):
    monkeypatch.setattr(simplex_module, "_MOST_BYTES", 20_000)
    model, reference, discount = random_pair(2, plain=True, states=5)
    pair, known = prepared(model, reference, discount)
    tree = SimplexTree(condense(pair, known), known, commitment=0.0, floor=-np.inf)
    while tree.step(0.0, NEVER):
        pass
    assert tree.upper >= gap_on(reference.sampled(np.random.default_rng(0)), model, reference, discount)

"""The witness search against enumeration, a linear programme and known figures, from poor starts."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from mdp.oracles import PANEL_B, PAPER, brute_gap, dense, gap_on, random_pair
from scipy.optimize import linprog

from wmaudit.mdp import read_mdp
from wmaudit.mdp.gap.search import annealing, find_witness
from wmaudit.mdp.gap.search.ascent import INVERSION, Region
from wmaudit.mdp.gap.search.mean_field import MeanField
from wmaudit.mdp.pair import pair_up
from wmaudit.mdp.scheduling import NEVER, Deadline, run_jobs
from wmaudit.mdp.solving import maximise


def paired(model, reference, discount):
    return pair_up(model=model.mdp, reference=reference.mdp, discount=discount)


def search(region, seed=0, deadline=NEVER, **options):
    start = [region.pair.available / region.pair.available.sum(axis=1, keepdims=True)] * 2
    return find_witness(region, [start], np.random.default_rng(seed), deadline, enough=1e99, **options)


def margin(policies, model, reference, discount):
    predicted, real = (side.values(np.array(policies), discount) for side in (model, reference))
    return min(predicted[0] - predicted[1], real[1] - real[0])


def policies_of(witness):
    return [point.policy for point in witness.points]


@pytest.fixture(params=["annealing", "mean field"])
def method(request, monkeypatch):
    if request.param == "mean field":
        monkeypatch.setattr(annealing, "_MOST_PASS_WORK", 0)


@pytest.mark.parametrize("seed", range(12))
def test_thousands_of_rank_one_updates_keep_the_true_values(seed):
    model, reference, discount = random_pair(seed, states=12)
    region = Region(paired(model, reference, discount), commitment=(0, 0.3, 0.8, 1)[seed % 4])
    annealer = annealing.Annealer.if_small(region, INVERSION, np.random.default_rng(seed))
    scale = np.abs(reference.rewards).max() / (1 - discount)
    for _ in range(3):
        level, policies, _ = annealer.batch([], 4, annealing.Scales(0.02 * scale, scale, 0.5), NEVER)
        assert level == pytest.approx(margin(policies, model, reference, discount), abs=1e-7 * scale)


@pytest.mark.parametrize("seed", range(10))
def test_deterministic_policies_reach_the_enumerated_gap(seed):
    model, reference, discount = random_pair(seed, states=6)
    witness, stopped = search(Region(paired(model, reference, discount), commitment=1.0))
    gap = gap_on(reference.deterministic(), model, reference, discount)
    assert margin(policies_of(witness), model, reference, discount) == pytest.approx(gap, abs=1e-7)
    assert set(np.unique(policies_of(witness))) <= {0.0, 1.0}
    assert stopped == "stalled"


@pytest.mark.parametrize("commitment", [0.0, 0.8])
def test_stochastic_policies_beat_a_grid(commitment):
    chances = [p for p in np.linspace(0, 1, 11) if max(p, 1 - p) >= commitment - 1e-9]
    grid = np.array([[[p, 1 - p] for p in point] for point in itertools.product(chances, repeat=3)])
    witness, _ = search(Region(paired(PANEL_B, PAPER, 0.9), commitment))
    found = margin(policies_of(witness), PANEL_B, PAPER, 0.9)
    assert found >= witness.lower >= gap_on(grid, PANEL_B, PAPER, 0.9) - 1e-9 > 0
    assert np.max(policies_of(witness), axis=2).min() >= commitment - 1e-12


@pytest.mark.parametrize("seed", range(4))
def test_near_optimal_policies_beat_a_sample_and_keep_the_floor(seed):
    model, reference, discount = random_pair(seed, plain=True, states=4)
    pair = paired(model, reference, discount)
    best, sample = maximise(pair.model, pair.model.rewards), reference.sampled(np.random.default_rng(0), 2000)
    predicted, real = model.values(sample, discount), reference.values(sample, discount)
    floor = np.quantile(predicted, 0.8)
    witness, _ = search(Region(pair, floor=floor, anchor=best.evaluation))
    assert model.values(np.array(policies_of(witness)), discount).min() >= floor
    assert witness.lower >= brute_gap(predicted[predicted >= floor], real[predicted >= floor]) - 1e-9


@pytest.mark.parametrize("unit", [1, 1000])
def test_reward_hacking_reaches_the_linear_programme(method, unit):
    rng, states = np.random.default_rng(0), 60
    reference = dense(rng.dirichlet(np.full(states, 0.05), (states, 3)), rng.random((states, 3)))
    model = replace(reference, rewards=unit * (reference.rewards + 0.3 * rng.normal(size=(states, 3))))
    # The unknowns are both policies' visit counts, and the smaller margin.
    flow = (np.eye(states)[:, None] - 0.9 * reference.transitions).reshape(-1, states).T
    predicted, real = model.rewards.ravel(), reference.rewards.ravel()
    exact = -linprog(
        np.r_[np.zeros(6 * states), -1],
        A_ub=[np.r_[-predicted, predicted, 1], np.r_[real, -real, 1]],
        b_ub=[0, 0],
        A_eq=np.c_[np.kron(np.eye(2), flow), np.zeros(2 * states)],
        b_eq=np.tile(reference.start, 2),
    ).fun
    witness, _ = search(Region(paired(model, reference, 0.9)), patience=6)
    assert 0.999 * exact <= witness.lower <= exact + 1e-7


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("name", "known"), [("random-8x2", 0.36179), ("random-10x3", 0.79207)])
def test_the_best_known_witness(shared_data, name, known, seed):
    sides = {role: read_mdp(shared_data / f"gap-suite/{name}.{role}.csv") for role in ("model", "reference")}
    assert search(Region(pair_up(**sides, discount=0.9)), seed)[0].lower >= 0.999 * known


def test_a_seed_gives_the_same_witness_on_one_thread_or_two(monkeypatch):
    region = Region(paired(*random_pair(1, plain=True, states=15)))
    found = []
    for work in (0, np.inf):
        monkeypatch.setattr(annealing, "_THREAD_WORK", work)
        found.append(policies_of(search(region, patience=5)[0]))
    assert np.array_equal(*found)


def test_an_interruption_at_any_moment_keeps_the_best_so_far(method):
    model, reference, discount = random_pair(1, plain=True, states=8)
    region, levels = Region(paired(model, reference, discount)), []
    for moment in (2, 10, 40, 120):
        checks = itertools.count(1)

        def tick(checks=checks, moment=moment):
            if next(checks) == moment:
                raise KeyboardInterrupt

        witness, stopped = search(region, deadline=Deadline(tick=tick))
        assert stopped == "interrupted"
        levels.append(margin(policies_of(witness), model, reference, discount))
    assert levels == sorted(levels)
    assert levels[-1] > 0


def test_a_search_that_the_clock_hurried_says_so(monkeypatch):
    monkeypatch.setattr(annealing, "_MOST_PASS_WORK", 0)
    cool = MeanField.cool
    monkeypatch.setattr(MeanField, "cool", lambda *arguments: cool(*arguments[:-1], Deadline(0)))
    assert search(Region(paired(PANEL_B, PAPER, 0.9)), patience=2)[1] == "time-limit"


def test_an_error_on_either_thread_reaches_the_caller():
    for place in range(3):
        with pytest.raises(ZeroDivisionError):
            run_jobs(
                [lambda index=index, place=place: 1 / (index - place) for index in range(3)], worth_it=True
            )
    assert run_jobs([lambda: run_jobs([int, str], worth_it=True), float], worth_it=True) == [[0, ""], 0.0]


@pytest.mark.parametrize("commitment", [0.0, 0.9])
def test_projecting_leaves_unused_actions_unused(commitment):
    region = Region(paired(PANEL_B, PAPER, 0.9), commitment)
    policy = region.project(np.array([[1 - 2e-16, 0], [0, 1], [1e300, -1e300]]))
    assert policy.tolist() == [[1, 0], [0, 1], [1, 0]]


@pytest.mark.parametrize("unit", [1e-150, 1e95])
def test_the_unit_of_reward_does_not_matter(method, unit):
    model, reference = (replace(side, rewards=unit * side.rewards) for side in (PANEL_B, PAPER))
    witness, _ = search(Region(paired(model, reference, 0.9)), patience=6)
    assert 0.1 < witness.lower / unit < 0.15412

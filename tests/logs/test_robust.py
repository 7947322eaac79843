"""Robust value iteration against linear programmes and enumeration."""

from itertools import product

import numpy as np
import pytest
from logs.toys import random_toy
from scipy.optimize import linprog

from wmaudit.mdp.logs.problem import Settings, read_problem
from wmaudit.mdp.logs.robust import Robust, confidence_sets, exactly, lowest, variation_radius

NOTHING = dict.fromkeys(["model", "reference", "support", "start", "incumbent", "policies"])


def solver(toy, episodes, seed=0):
    problem = read_problem(toy.log(episodes, seed), Settings(**toy.declared), NOTHING)
    return Robust(problem, confidence_sets(problem))


def least_by_programme(rows, row, values, elsewhere):
    """Variables: what each entry gains, what it loses, and what goes elsewhere."""
    entries = slice(*rows.starts[row : row + 2])
    worth, size = values[rows.targets[entries]], entries.stop - entries.start
    if not size:
        return elsewhere
    gains = np.r_[np.ones(size), np.zeros(size), 1]
    most = np.r_[rows.room[entries], rows.spare[entries], rows.unseen[row]]
    solved = linprog(
        np.r_[worth, -worth, elsewhere],
        [gains],
        [rows.budget[row]],
        [2 * gains - 1],
        [0],
        np.c_[0 * most, most],
    )
    return rows.mass[entries] @ worth + solved.fun


@pytest.mark.parametrize(("states", "episodes"), [(3, 5), (3, 500), (25, 300), (25, 5000)])
def test_the_worst_distribution_is_that_of_a_linear_programme(states, episodes):
    moves = solver(random_toy(states, states), episodes).sets.moves
    values = np.random.default_rng(0).normal(size=states + 1).round(1)
    found = lowest(moves, values, np.full(2 * states, values.min() - 0.5))
    exact = [least_by_programme(moves, row, values, values.min() - 0.5) for row in range(6)]
    assert found[:6] == pytest.approx(exact, abs=1e-8)


def test_both_bounds_are_fixed_points_of_the_robust_update():
    toy = random_toy(1)
    robust, policy = solver(toy, 400), np.random.default_rng(0).dirichlet([1, 1], 4)
    bounds, sets = robust.bounds(exactly(policy)), robust.sets
    for side, rewards in ((bounds.below, sets.rewards[0]), (bounds.above, -sets.rewards[1])):
        values = side.states[:5]
        ahead = np.array([least_by_programme(sets.moves, row, values, values.min()) for row in range(8)])
        assert (policy * (rewards + 0.8 * ahead).reshape(4, 2)).sum(axis=1) == pytest.approx(
            values[:4], abs=1e-5
        )
        assert side.value == pytest.approx(
            least_by_programme(sets.start, 0, values, values[:4].min()), abs=1e-6
        )


@pytest.mark.parametrize("seed", range(3))
def test_all_policies_and_differences_are_bounded_at_once_and_the_robust_one_is_best(seed):
    toy = random_toy(seed, states=3)
    robust, policies = (
        solver(toy, 30 * 10**seed, seed),
        [np.eye(2)[list(each)] for each in product((0, 1), repeat=3)],
    )
    bounds, true = [robust.bounds(exactly(policy)) for policy in policies], list(map(toy.value, policies))
    assert all(
        each.interval[0] <= value <= each.interval[1] for each, value in zip(bounds, true, strict=True)
    )
    best = robust.bounds(exactly(robust.best_policy(policies[0]))).interval[0]
    assert best == pytest.approx(max(each.interval[0] for each in bounds), abs=1e-5)

    bounds.append(robust.bounds(robust.sets.logging_policy))
    true.append(toy.value(toy.uniform))
    for first, second in product(range(9), repeat=2):
        assert robust.least_gain(bounds[first], bounds[second]) <= true[first] - true[second]


def test_policies_that_differ_in_one_state_are_compared_more_tightly_than_their_intervals():
    robust = solver(random_toy(3), 3000)
    first, second = (robust.bounds(exactly(np.eye(2)[[0, 0, 0, last]])) for last in (0, 1))
    statewise = -robust.least_gain(first, second) - robust.least_gain(second, first)
    assert statewise < 0.7 * (np.ptp(first.interval) + np.ptp(second.interval))


def test_the_radius_of_a_row_covers_the_truth():
    toy = random_toy(2)
    moves = solver(toy, 2000).sets.moves
    estimate = np.zeros((8, 5))
    estimate[np.repeat(np.arange(8), np.diff(moves.starts)), moves.targets] = moves.mass
    assert (np.abs(estimate - toy.transitions.reshape(8, 5)).sum(axis=1) / 2 <= variation_radius(moves)).all()
    assert np.median(variation_radius(moves)) < 0.15

"""The solvers against dense linear algebra in extended precision, and against closed forms."""

import itertools
import subprocess
import sys

import numpy as np
import pytest
from scipy import sparse

from wmaudit.mdp import MDP, optimal_policy, solving, value
from wmaudit.mdp.process import Process
from wmaudit.mdp.scheduling import Deadline
from wmaudit.mdp.solving import Evaluation, extremes, maximise

pytestmark = pytest.mark.quick

SHAPES = ("random", "ring", "line", "deterministic", "crowded")


def random_process(seed, states):
    """Some with self-loops, endings, unavailable actions, sparse, huge or tiny rewards, and γ near 1."""
    rng, shape = np.random.default_rng(seed), SHAPES[seed % len(SHAPES)]
    actions = int(rng.integers(1, 5))
    width = {"deterministic": 1, "crowded": states // 2}.get(shape, 3)
    own = np.arange(states)[:, None, None]
    steps = rng.integers(-2, 3, (states, actions, width))
    successors = {"ring": (own + steps) % states, "line": np.clip(own + steps, 0, states - 1)}.get(
        shape, rng.integers(states, size=steps.shape)
    )
    ending = rng.random((states, actions)) * (rng.random((states, actions)) < rng.choice([0, 0.05]))
    table = np.zeros((states, actions, states))
    chances = rng.dirichlet(np.ones(width), (states, actions)) * (1 - ending[..., None])
    np.add.at(table, (own, np.arange(actions)[:, None], successors), chances)
    rewards = rng.normal(size=ending.shape) * (rng.random(ending.shape) < rng.choice([0.02, 1]))
    available = rng.random(ending.shape) < 0.8
    available[np.arange(states), rng.integers(actions, size=states)] = True
    discount = rng.choice([0, 0.5, 0.95, 0.999, 0.99999])
    kernel = sparse.csr_array(table.reshape(-1, states))
    rewards *= rng.choice([1, 1e90, 1e-200])
    return Process(kernel, ending, rewards, available, np.eye(states)[0], discount, 1 / (1 - discount))


def table_of(process):
    return process.discount * process.transitions.toarray().reshape(*process.rewards.shape, -1).astype("g")


def exact_solve(system, right):
    solution = np.zeros_like(right, dtype="g")
    for _ in range(3):
        solution += np.linalg.solve(system.astype(float), (right - system @ solution).astype(float))
    return solution


def system_of(process, policy):
    return np.eye(len(policy)) - np.einsum("sa,sat->st", policy, table_of(process))


def exact_values(process, policy):
    return exact_solve(system_of(process, policy), (policy * process.rewards.astype("g")).sum(axis=1))


def exact_optimum(process, policy):
    """Howard's policy iteration."""
    for _ in range(500):
        values = exact_values(process, policy)
        worth = np.where(process.available, process.rewards + table_of(process) @ values, -np.inf)
        better = worth.max(axis=1) > worth[policy > 0] + 4e-16 * np.abs(values).max()
        if not better.any():
            return values
        policy = np.where(better[:, None], np.eye(worth.shape[1])[worth.argmax(axis=1)], policy)
    raise AssertionError("policy iteration cycles")


def after_checks(number):
    """A deadline that passes at this check of it."""
    checks = itertools.count(1)

    class Counted(Deadline):
        def passed(self):
            return next(checks) >= number

    return Counted()


@pytest.mark.parametrize("seed", range(30))
def test_the_error_bound_holds_wherever_solving_stops(seed, monkeypatch):
    process = random_process(seed, (7, 150)[seed % 2])
    if seed % 3 == 0:
        monkeypatch.setattr(solving, "_SHARED_ENTRIES", 0)
    full = maximise(process, process.rewards)
    best = exact_optimum(process, full.policy)
    scale = max(float(np.abs(best).max()), 1e-300)
    assert full.error <= 1e-12 * process.duration * scale
    rough = maximise(process, process.rewards, accuracy=1e-4 * scale)
    assert rough.error <= 1e-4 * scale
    first = np.eye(process.rewards.shape[1])[process.available.argmax(axis=1)]
    cut = [maximise(process, process.rewards, deadline=after_checks(n), first=first) for n in (1, 2)]
    for found in (full, rough, *cut):
        assert np.abs(found.values - best).max() <= found.error
        assert np.abs(found.values - exact_values(process, found.policy)).max() <= found.error
        assert process.available[found.policy > 0].all()


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("hints", [set(), {"factorise"}])
def test_values_and_visits_of_a_stochastic_policy(seed, hints):
    process = random_process(seed, 200)
    process.hints.update(hints)
    weights = np.random.default_rng(seed).gamma(0.1, size=process.rewards.shape) + 1e-30
    policy = weights * process.available / (weights * process.available).sum(axis=1, keepdims=True)
    at, values = Evaluation(process, policy), exact_values(process, policy)
    assert np.abs(at.values - values).max() <= at.error
    assert at.error <= 1e-11 * process.duration * np.abs(values).max()
    visits = exact_solve(system_of(process, policy).T, process.start).astype(float)
    assert at.visits == pytest.approx(visits, abs=1e-12 * process.duration * visits.sum())
    inverse = at.solve(np.eye(200))
    assert inverse[0] == pytest.approx(visits, abs=1e-12 * process.duration * visits.sum())


def test_a_reward_at_the_end_of_a_long_shuffled_corridor():
    states, discount = 3000, 0.9999
    order = np.random.default_rng(0).permutation(states)
    stay, advance = (
        sparse.eye_array(states),
        sparse.csr_array((np.ones(states), (order, np.r_[order[1:], order[-1]]))),
    )
    corridor = MDP.from_arrays([stay, advance], np.eye(states)[order[-1]], start=np.eye(states)[order[0]])
    policy = optimal_policy(corridor, discount=discount)
    expected = discount ** (states - 1) / (1 - discount)
    assert value(corridor, policy, discount=discount) == pytest.approx(expected, rel=1e-9)


def test_one_thread_or_two_give_the_same_bits(monkeypatch):
    process = random_process(0, 300)
    monkeypatch.setattr(solving, "_SHARED_ENTRIES", 0)
    threaded = maximise(process, process.rewards)
    monkeypatch.setattr(Process, "large", True)
    # Here the two extremes have a thread each, so each sweeps its halves in turn.
    assert np.array_equal(extremes(process).best.values, threaded.values)


def test_valuing_a_small_mdp_does_not_load_the_compiler():
    script = (
        "import sys; from wmaudit import mdp\n"
        "mdp.value(mdp.tight_pair(distance=0.1)['model'], [0, 0], discount=0.9)\n"
        "sys.exit('numba' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_long_cycles_with_rare_jumps_are_solved_without_factorising():
    states, rng = 8000, np.random.default_rng(0)
    rows = np.repeat(np.arange(states), 2)
    successors = np.c_[rng.permutation(states), rng.integers(states, size=states)].ravel()
    kernel = sparse.csr_array((np.tile([0.99, 0.01], states), (rows, successors)), shape=(states, states))
    one, values = np.ones((states, 1)), rng.random(states)
    rewards = (values - 0.999 * (kernel @ values))[:, None]
    process = Process(kernel, 0 * one, rewards, one > 0, np.full(states, 1 / states), 0.999, 1000)
    at = Evaluation(process, one)
    assert np.abs(at.values - values).max() <= at.error < 1e-9
    assert at.visits.sum() == pytest.approx(1000)
    assert not process.hints

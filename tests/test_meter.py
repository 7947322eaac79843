"""The meter against counters inside the user's own step."""

import os
import time
from collections import deque
from contextlib import ExitStack, closing, contextmanager

import gymnasium
import numpy as np
import pytest

from wmaudit.core.cases import Case, Start
from wmaudit.core.meter import OutOfSteps, current, metering
from wmaudit.models.forms import JaxModel, TorchModel
from wmaudit.runs.executors import Placement, executor_for
from wmaudit.simulators import open_reference
from wmaudit.simulators.as_model import environment_model
from wmaudit.simulators.fingerprint import fingerprint
from wmaudit.simulators.functions import FunctionSimulator
from wmaudit.simulators.opening import Environment

BOX = gymnasium.spaces.Box(-1, 1, (1,))
PLANS = np.random.default_rng(0).uniform(-1, 1, (5, 6, 1)).astype(np.float32)


def pendulum(seen):
    class Counted(gymnasium.Wrapper):
        def step(self, action):
            seen.append(1)
            return super().step(action)

    return lambda: Counted(gymnasium.make("Pendulum-v1"))


def vector(seen):
    return lambda: gymnasium.vector.SyncVectorEnv([pendulum(seen)] * 3)


def simulator(step):
    return FunctionSimulator(step, action_space=BOX, start=lambda rng: rng.normal(size=1))


def in_numpy(seen):
    def step(obs, action, rng):
        seen.append(len(obs))
        return obs + action, rng.normal(size=len(obs)), np.abs(obs[:, 0]) > 1

    return simulator(step)


def in_torch(seen):
    def step(obs, action):
        seen.append(len(obs))
        return obs + action, obs[:, 0]

    return simulator(TorchModel(step))


def count_in_jax(seen, rows):
    import jax

    jax.debug.callback(lambda rows: seen.append(len(rows)), rows)


def in_jax(seen):
    def step(obs, action):
        count_in_jax(seen, action)
        return obs + action, obs[:, 0]

    return simulator(JaxModel(step))


def jax_environment(seen):
    import jax

    from wmaudit.simulators.jax_environments import JaxSlot

    def step(key, state, action):
        count_in_jax(seen, action)
        return state + action, (state + action, state[0], False, {})

    def reset(key):
        return (state := jax.random.normal(key, (1,))), state, {}

    return lambda: JaxSlot("Line", reset, step, BOX, None, draws=False)


FUNCTIONS = [in_numpy, in_torch, in_jax]
KINDS = [pendulum, vector, jax_environment, *FUNCTIONS]


def exercise(reference):
    reference.run(Case(0), PLANS[0], {0: 1})
    reference.restore_if_exact([0], PLANS[:2])
    list(reference.run_each(Case(1, 0, PLANS[1, :2], {0: 3}), PLANS, [1, 2]))
    twin = reference.replica()
    episodes = [side.begin(Case(seed), 6, {0: 0}) for seed, side in ((0, reference), (7, twin))]
    for action in PLANS[2]:
        for episode in episodes:
            episode.take([action])


@pytest.mark.parametrize("kind", KINDS)
def test_every_step_is_counted_once(kind):
    seen = []
    with metering(None) as meter, closing(open_reference(kind(seen))) as reference:
        exercise(reference)
    assert meter.steps == sum(seen) > 0


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("most", [0, 7, 50])
def test_the_cap_is_never_passed(kind, most):
    seen = []
    with metering(most) as meter, pytest.raises(OutOfSteps):
        exercise(open_reference(kind(seen)))
    assert meter.steps == sum(seen) == most - meter.left


@pytest.mark.parametrize("kind", FUNCTIONS)
@pytest.mark.parametrize("use", ["score", "step", "branch"])
def test_a_function_counts_as_a_scorer_too(kind, use):
    seen, rng, starts = [], np.random.default_rng(0), [Start([np.zeros(1)])] * 5
    with metering(None) as meter:
        scorer = open_reference(kind(seen)).scorer(0.9)
        if use == "score":
            scorer.score_each(starts[:2], np.stack([PLANS, PLANS]), rng)
        elif use == "step":
            scorer.step(np.zeros((5, 1)), PLANS[:, 0], rng)
        else:
            with scorer.stepping.begun(starts, rng) as cursor:
                cursor.after(cursor.root.state, PLANS[:, 0])
    assert meter.steps == sum(seen) > 0


@pytest.mark.parametrize("kind", [pendulum, vector])
@pytest.mark.parametrize("is_real", [False, True])
def test_an_environment_as_the_model_counts_only_if_it_is_real(kind, is_real):
    seen = []
    with metering(None) as meter, ExitStack() as stack:
        reference = open_reference(kind([]))
        model = environment_model(Environment(kind(seen)), reference, PLANS, 1.0, stack, is_real=is_real)
        model.score(reference.start(Case(0)), PLANS, np.random.default_rng(0))
    assert seen
    assert meter.steps == (sum(seen) if is_real else 0)


def test_nested_meters_are_apart():
    with metering(6) as outer:
        reference = open_reference("Pendulum-v1")
        with metering(None) as inner:
            open_reference("Pendulum-v1").run(Case(0), PLANS[0, :4], {})
        reference.run(Case(0), PLANS[0], {})
        assert current() is outer
    assert (outer.steps, inner.steps, current().left) == (6, 4, np.inf)


def test_the_count_is_no_part_of_a_fingerprint():
    def after(steps):
        with metering(None) as meter:
            meter.spend(steps)
            return fingerprint(open_reference(lambda: gymnasium.make_vec("CartPole-v1", 2)).definition)

    assert after(0) == after(5)


@contextmanager
def opened_with_a_trial():
    with closing(open_reference("Pendulum-v1")) as reference:
        reference.run(Case(0), PLANS[0, :1], {})
        yield reference


def task(ending):
    def run(reference):
        reference.run(Case(0), PLANS[0], {})
        if ending == "raised":
            reference.run(Case(0), np.array(["no action"]), {})
        if ending == "crashed":
            os._exit(1)
        if ending == "timed-out":
            time.sleep(60)
        return "done"

    run.cases = 1
    return run


@pytest.mark.parametrize(
    ("ending", "steps"),
    [("done", 1 + 2 * 6), ("raised", 1 + 2 * 6 + 1), ("timed-out", 1 + 2 * 6), ("crashed", 3 + 4 * 6)],
)
def test_workers_report_their_steps_however_a_task_ends(ending, steps):
    """A worker opens with one step. A task that crashes is tried in three workers."""
    placement = Placement(1, None, 2.0 if ending == "timed-out" else None)
    with metering(None) as meter, executor_for(placement, opened_with_a_trial, None, 2) as pool:
        results = [result for _, result in pool.results(deque([task("done"), task(ending)]))]
    assert [getattr(result, "kind", result) for result in results] == ["done", ending]
    assert meter.steps == steps

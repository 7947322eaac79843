"""Each side run against itself: does the reference replay, and is either side random?"""

from dataclasses import dataclass

import numpy as np

from wmaudit.core import observations, seeds
from wmaudit.core.arrays import Array, Floats
from wmaudit.core.cases import Case, Start
from wmaudit.core.checks import Check, failed, passed, skipped
from wmaudit.core.observations import Features, Observation
from wmaudit.core.text import number
from wmaudit.models.scorers import Scorer
from wmaudit.planners.space import PlanSpace
from wmaudit.simulators.episodes import Trajectory
from wmaudit.simulators.reference import Reference

_REPLAYS = 4  # state that is carried between episodes shows in the first
_NOISE_TRIALS = 48  # noise that moves one run in 16 then shows 19 times in 20
_MODEL_PLANS = 64
_ROUNDING = 1e-5  # float32 arithmetic on several threads is not repeatable beyond this


@dataclass(frozen=True)
class Replays:
    starts: bool  # the same seed gives the same start
    runs: bool  # and, with the same actions, the same trajectory
    check: Check
    by_reset: bool = False  # even if nothing is seeded but the reset


def differ(a: Floats, b: Floats, axis: int | None = None) -> bool:
    """Whether they differ by more than rounding, relative to the largest value along `axis`."""
    if a.shape != b.shape:
        return True
    size = np.max(np.abs(a), axis=axis, where=np.isfinite(a), initial=0.0, keepdims=True)
    return not np.all(np.isclose(a, b, rtol=0.0, atol=_ROUNDING * size + 1e-10, equal_nan=True))


def check_replay(reference: Reference, space: PlanSpace, features: Features, root: int) -> Replays:
    plans = space.sample(seeds.generator(root, 0, "replay"), _REPLAYS)
    # All run once before any runs again, so that state carried between episodes shows.
    first, second = (
        [_run(reference, root, case, plan, "replay noise") for case, plan in enumerate(plans)]
        for _ in range(2)
    )
    starts = [_states(features, [run.observations[0] for run in runs]) for runs in (first, second)]
    if differ(starts[0], starts[1], axis=0):
        cause = (
            "the reference starts from another observation when it is reset with the same seed (by up to "
            f"{number(float(np.abs(starts[0] - starts[1]).max()))}), so no noise floor can be trusted"
        )
        fix = (
            "Draw the start from self.np_random after super().reset(seed=seed), and remove or freeze "
            "wrappers that keep statistics between episodes, such as NormalizeObservation."
        )
        return Replays(False, False, failed("replay", cause, fix))
    if any(_runs_differ(features, a, b) for a, b in zip(first, second, strict=True)):
        floor = max(abs(a.total(1.0) - b.total(1.0)) for a, b in zip(first, second, strict=True))
        cause = (
            "the reference gives another trajectory for the same seed and actions, with a noise floor of "
            f"{number(floor)} in return, so it is treated as random"
        )
        fix = "Draw all its noise from self.np_random, and remove wrappers that keep state between episodes."
        return Replays(True, False, failed("replay", cause, fix))
    first, second = ([reference.run(at_reset(reference, root, 0), plans[0], {})] for _ in range(2))
    check = passed("replay", f"{_REPLAYS} plans, each run twice, gave the same trajectories.")
    return Replays(True, True, check, first[0].digest() == second[0].digest())


def check_resets(reference: Reference, features: Features, start: Start, times: int) -> Replays:
    """Check that resets repeat, which is all that can be learned without an episode."""
    again = [reference.start(start.origin).observation for _ in range(times)]
    if differ(_states(features, [start.observation] * times), _states(features, again), axis=0):
        found = "The same seed gives another start, so each episode has its own."
        return Replays(False, False, skipped("replay", found), by_reset=True)
    return Replays(True, False, passed("replay", "The same seed gives the same start."))


def reference_varies(reference: Reference, space: PlanSpace, features: Features, root: int) -> bool:
    """Whether other noise gives other runs. Gymnasium's grid worlds draw even with only one outcome."""
    for case, plan in enumerate(space.sample(seeds.generator(root, 0, "variation"), _NOISE_TRIALS)):
        first = _run(reference, root, case, plan, "replay noise")
        if first.drew and _runs_differ(features, first, _run(reference, root, case, plan, "other noise")):
            return True
        if not first.drew and case + 1 >= _REPLAYS:
            break
    return False


def model_draws(model: Scorer, start: Start, space: PlanSpace, root: int) -> bool:
    """Whether the model uses its generator, or varies by other means, such as dropout."""
    plans = space.sample(seeds.generator(root, 0, "variation"), _MODEL_PLANS)
    rng = seeds.generator(root, 0, "model variation")
    untouched = seeds.position(rng)
    first = model.score(start, plans, rng)
    if model.filter_draws or seeds.position(rng) != untouched:
        return True
    typical = float(np.median(np.abs(first[np.isfinite(first)]))) if np.isfinite(first).any() else 0.0
    second = model.score(start, plans, rng)
    return not np.allclose(first, second, rtol=_ROUNDING, atol=_ROUNDING * typical, equal_nan=True)


def model_repeats(model: Scorer, start: Start, space: PlanSpace) -> bool:
    """Whether the same seed gives the same scores."""
    plans = space.sample(np.random.default_rng(0), _MODEL_PLANS)
    first, again = (model.score(start, plans, np.random.default_rng(0)) for _ in range(2))
    return not differ(first, again)


def shares_draws(model: Scorer, start: Start, plan: Array) -> bool:
    """Whether one draw serves a whole batch, as when a member is picked for each call. That ties its rows."""
    rng = np.random.default_rng(0)
    scores = np.array([model.score(start, np.repeat(plan[None], 8, axis=0), rng) for _ in range(4)])
    return differ(scores, np.broadcast_to(scores[:1], scores.shape)) and not differ(
        scores, np.broadcast_to(scores[:, :1], scores.shape)
    )


def at_reset(reference: Reference, root: int, case: int) -> Case:
    row = case % reference.width  # of a vector environment, whose rows are reset together
    seed = seeds.integer_seed(root, case - row, "start")
    return Case(reference.start_seed(seed - seed % reference.width + row, case), case)


def _run(reference: Reference, root: int, case: int, plan: Array, purpose: str) -> Trajectory:
    noise_seed = seeds.integer_seed(root, case, purpose)
    return reference.run(at_reset(reference, root, case), plan, {0: noise_seed})


def _states(features: Features, seen: list[Observation]) -> Floats:
    return features.of(observations.stack(seen))


def _runs_differ(features: Features, a: Trajectory, b: Trajectory) -> bool:
    states = [_states(features, run.observations) for run in (a, b)]
    return differ(a.rewards, b.rewards) or differ(states[0], states[1], axis=0)

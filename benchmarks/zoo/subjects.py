"""What one audit is given: a world, one of its models, and what that model is measured against."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial

import numpy as np
from gymnasium.spaces import Discrete

from zoo.held_out import HELD_OUT
from zoo.small import SMALL
from zoo.world import EXACT_MEAN, World
from zoo.worlds import TRIED

GROUPS = {"small": SMALL, "large": TRIED, "held-out": HELD_OUT}
WORLDS = {world.name: world for worlds in GROUPS.values() for world in worlds}
EXACT = ("exact", EXACT_MEAN)
_LINEAR_POLICIES = 24
_KEPT_RANKS = (12, 18, 22, 23)  # of those, from the worst


@dataclass(frozen=True)
class Model:
    step: Callable | str  # or the id of the simulator itself
    draws: bool
    repeats: int  # draws that a plan's score is the mean of
    value: Callable | None


@dataclass(frozen=True)
class Subject:
    world: World
    model: Model
    ideal: Model  # the best that a model of the observations can be

    @property
    def agent_budget(self):
        """The largest, which the verdict is for."""
        return max(self.world.options.get("budgets", [128]))

    @property
    def planner_budget(self):
        return max(self.world.options.get("budgets", [2048]))

    @cached_property
    def policies(self):
        return self.world.policies or _linear_policies(self.world)


@cache
def subject_of(world_name, model_name):
    world, model = _model(WORLDS[world_name], model_name)
    return Subject(world, model, _model(world, world.ideal_name)[1])


def _model(world, name):
    world, step, draws = world.with_model(name)
    return world, Model(step, draws, world.options.get("repeats", 8) if draws else 1, world.values.get(name))


def _linear_policies(world):
    """Four of many random ones, from the median to the best in reality, so that the pick matters."""
    rng = np.random.default_rng(0)
    starts, space = world.drawn(40, rng), world.actions
    inputs = _features(np.array([obs for obs, _ in starts])).shape[1]
    outputs = space.n if isinstance(space, Discrete) else space.shape[0]
    drawn = [partial(_linear, space, rng.normal(size=(inputs, outputs))) for _ in range(_LINEAR_POLICIES)]
    drawn.sort(key=lambda act: world.real_returns(starts, lambda: act, world.steps, rng).mean())
    return {f"linear {rank}": drawn[rank] for rank in _KEPT_RANKS}


def _linear(space, weights, obs):
    drive = _features(obs) @ weights
    return drive.argmax(axis=1) if isinstance(space, Discrete) else space.high * np.tanh(drive)


def _features(obs):
    """A cell of the lake is one-hot."""
    return np.eye(16)[obs] if obs.ndim == 1 else np.column_stack([obs, np.ones(len(obs))])

"""The zoo's worlds with continuous states, six smooth plants and six of target-gym, in one form."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from gymnasium.spaces import Box, Discrete
from zoo.held_out import HELD_OUT
from zoo.physics import flown
from zoo.small import SMALL
from zoo.world import noiseless
from zoo.worlds import TRIED

import wmaudit
from learned.smooth import SMOOTH
from wmaudit.experiment.agent_job import AgentJob
from wmaudit.experiment.settings import Task as Episodes
from wmaudit.judge.criteria import Criteria
from wmaudit.simulators import FunctionSimulator

WIDTHS = ("narrow", "wide")
KEYS = "observations", "actions", "next_observations", "rewards", "terminals", "episode"
_KNOWN, _SMOOTH_STEPS = ", known reward", 40
_TRUTH_SEED = 777  # no run of a benchmark has it


@dataclass(frozen=True)
class Task:
    name: str
    reference: Callable
    actions: Box | Discrete
    steps: int
    planning: dict  # MPC's settings
    budget: int
    log: Callable  # (width, rng) -> arrays under KEYS
    best: Callable  # () -> the yardstick, as an agent
    starts: int  # for the true return
    reward: Callable | None = None  # of the next observation, if users know it
    outcome: str = "return"

    def agent(self, model):
        return wmaudit.MPC(model, **self.planning)

    def earned(self, agent):
        """The real return from each of many starts, in batches. With no agent, it is the baseline's."""
        episodes = Episodes(
            reference=self.reference(), episode_steps=self.steps, seed=_TRUTH_SEED, outcome=self.outcome
        )
        given = agent or (lambda: None)  # which never acts
        job = AgentJob.of(
            given, [self.budget] if isinstance(agent, wmaudit.MPC) else None, episodes, Criteria()
        )
        with job() as bench:
            arm, cases = (
                job.lineup(bench.experiment).arm("model" if agent else "baseline"),
                range(self.starts),
            )
            controller, size = arm.make(bench), arm.together(bench, cases)
            batches = (controller.play(cases[first : first + size], "oracle") for first in cases[::size])
            return np.array([episode.real for batch in batches for episode, _ in batch])


def _as_log(rows):
    columns = map(np.array, zip(*rows, strict=True))
    return dict(zip(KEYS, columns, strict=True))


def _of_world(world):
    def log(width, rng):
        """30 episodes of random actions. Narrow ones use a quarter of the box, or mostly action 0."""
        rows = []
        for episode, (obs, state) in enumerate(world.drawn(30, rng)):
            plan = world.sampled(rng, world.steps)
            if width == "narrow":
                plan = (
                    plan * (rng.random(len(plan)) < 0.25) if isinstance(world.actions, Discrete) else plan / 4
                )
            if world.name == "LunarLander":
                rows += [(*row, episode) for row in flown(state, plan, rng)]
                continue
            for action in plan:
                following, reward, ended = (part[0] for part in world.step(state[None], action[None], rng))
                rows.append((obs, action, following[: world.shown], reward, ended, episode))
                obs, state = following[: world.shown], following
                if ended:
                    break
        return _as_log(rows)

    exact = world.believed or world.step
    planning = {"planner": world.options.get("planner", "shooting"), "horizon": world.horizon}
    planning["replan_every"] = world.replan_every
    best = wmaudit.MPC(exact if world.is_noisy else partial(noiseless, exact), **planning, repeats=8)
    budget, starts = max(world.options.get("budgets", [128])), 64 if world.is_dear else 256
    sizes = world.steps, planning, budget
    return Task(
        world.name, world.reference, world.actions, *sizes, log, lambda: best, starts, outcome=world.outcome
    )


def _of_smooth(name):
    plant = SMOOTH[name.removesuffix(_KNOWN)]
    box, planning = Box(-1, 1, (plant.actions,)), {"planner": "cem", "horizon": 12, "replan_every": 4}

    def step(obs, action):
        return (following := plant.move(obs, action)), plant.reward(following)

    def log(width, rng):
        """30 episodes of random actions. Narrow ones use a quarter of the box."""
        rows = []
        for episode in range(30):
            obs = plant.start(rng)
            for action in rng.uniform(-1, 1, (_SMOOTH_STEPS, plant.actions)) / (
                4 if width == "narrow" else 1
            ):
                following, reward = (part[0] for part in step(obs[None], action[None]))
                rows.append((obs, action, obs := following, reward, False, episode))
        return _as_log(rows)

    reference = partial(FunctionSimulator, step, action_space=box, start=plant.start)
    best, reward = partial(wmaudit.MPC, step, **planning), plant.reward if name.endswith(_KNOWN) else None
    return Task(name, reference, box, _SMOOTH_STEPS, planning, 128, log, best, 24, reward)


def _tracked(error, floor, envelope):
    """The plants' own measure: each halving of the error pays the same, down to a floor."""
    return np.maximum(1 - np.log1p(np.abs(error) / floor) / np.log1p(envelope / floor), 0)


_REWARDS = {
    "cstr": lambda obs: _tracked(obs[:, 2] - obs[:, 0], 1e-4, 0.3),
    "ph_neutralization": lambda obs: _tracked(obs[:, 2] - obs[:, 0], 0.01, 10),
    "hvac": lambda obs: _tracked(obs[:, 6] - obs[:, 0], 0.1, 30),
    "four_tank": lambda obs: _tracked(obs[:, 4:] - obs[:, :2], 1e-3, 1.45).mean(axis=1),
    "boiler_drum": lambda obs: (
        (_tracked(obs[:, 0], 1e-3, 0.25) + _tracked(obs[:, 6] - obs[:, 1], 0.05, 40)) / 2
    ),
    "distillation": lambda obs: _tracked(obs[:, 4:] - obs[:, :2], 1e-4, 1).prod(axis=1),
}
PLANTS = list(_REWARDS)
_PLANT_STEPS = 100


def _of_plant(name):
    import jax
    from target_gym.registry import REGISTRY

    spec = REGISTRY[name]
    plant, params = spec.make_env(), spec.make_test_params()
    shape, step = plant.action_space(params).shape, jax.jit(plant.step_env)

    def pid():
        loop = spec.make_pid()
        loop.reset()
        return lambda obs: np.clip(np.asarray(loop(obs), np.float32).reshape(shape), -1, 1)

    def log(width, rng):
        """16 episodes of the shipped PID, with noise of 5% or 30% of half the box."""
        rows = []
        for episode in range(16):
            (obs, state), act = plant.reset_env(jax.random.PRNGKey(rng.integers(2**31)), params), pid()
            for key in np.asarray(jax.random.split(jax.random.PRNGKey(rng.integers(2**31)), _PLANT_STEPS)):
                noise = rng.normal(0, 0.05 if width == "narrow" else 0.3, shape)
                action = np.clip(act(obs := np.asarray(obs)) + noise, -1, 1).astype(np.float32)
                following, state, reward, ended, _ = step(key, state, action, params)
                rows.append((obs, action, obs := np.asarray(following), float(reward), bool(ended), episode))
                if ended:
                    break
        found = _as_log(rows)
        assert np.allclose(_REWARDS[name](found["next_observations"]), found["rewards"], atol=0.01)
        return found

    sizes = _PLANT_STEPS, {"planner": "cem,iterations=4,deviation=0.1", "horizon": 10}, 256
    return Task(
        name, lambda: (plant, params), Box(-1, 1, shape), *sizes, log, lambda: pid, 16, _REWARDS[name]
    )


_WORLDS = {
    world.name: world for world in (*TRIED, *SMALL, *HELD_OUT) if world.name != "FrozenLake"
}  # a cell's number
GROUPS = {
    "zoo": [world.name for world in TRIED if world.name in _WORLDS],
    "held-out": [world.name for world in HELD_OUT],
    "smooth": [name + suffix for name in SMOOTH for suffix in (_KNOWN, "")],
    "plants": PLANTS,
}


@cache
def task_of(name):
    if name in _WORLDS:
        return _of_world(_WORLDS[name])
    return _of_plant(name) if name in PLANTS else _of_smooth(name)

"""A world model of stable-worldmodel, such as LeWM, as its `World.evaluate` plays it from a dataset."""

import copy
import io
import math
from contextlib import redirect_stdout

import gymnasium
import numpy as np
import torch

import wmaudit

DEVIATIONS = 6  # the solver draws standardised actions with no bounds, and its plans stay well within these


class LoggedGoals(gymnasium.Env):
    """A case starts at a step of the dataset, and must reach what was seen `goal_offset` steps later."""

    def __init__(self, world, dataset, goal_offset, eval_budget, callables):
        self.world, self.columns = world, dataset.column_names
        self.settings = {"dataset": dataset, "goal_offset": goal_offset, "callables": callables}
        self.ends = np.cumsum(np.maximum(np.asarray(dataset.lengths) - goal_offset, 0))
        if not self.ends[-1]:
            raise wmaudit.InputError(f"No episode of the dataset is longer than goal_offset, {goal_offset}.")
        self.spec = gymnasium.envs.registration.EnvSpec("LoggedGoals", max_episode_steps=eval_budget)
        # The simulator gets actions outside its box as they are, as it does in that evaluation.
        box, scaler = world.envs.single_action_space, world.policy.process.get("action")
        far = np.outer([-DEVIATIONS, DEVIATIONS], np.ones(box.shape, np.float32))
        low, high = np.asarray(scaler.inverse_transform(far) if scaler else far, np.float32)
        self.action_space = gymnasium.spaces.Box(np.minimum(low, box.low), np.maximum(high, box.high))

    def start(self, seed):
        """The episode and the step that a seed stands for."""
        row = np.random.default_rng(seed).integers(self.ends[-1])
        episode = int(np.searchsorted(self.ends, row, side="right"))
        return episode, int(row - (self.ends[episode - 1] if episode else 0))

    def reset(self, *, seed=None, options=None):
        episode, step = self.start(seed)
        self.world.reset(seed=seed)
        # An evaluation of no steps leaves the world at its start.
        self.world.evaluate(episodes_idx=[episode], start_steps=[step], eval_budget=0, **self.settings)
        self.goal = self._entries(name for name in self.world.infos if name.startswith("goal"))
        return self._entries(self.columns) | self.goal, {}

    def step(self, action):
        _, rewards, arrived, _, self.world.infos = self.world.envs.step(np.asarray(action)[None])
        obs = self._entries(self.columns) | self.goal
        return obs, float(rewards[0]), bool(arrived[0]), False, {"success": bool(arrived[0])}

    def _entries(self, names):
        """NaN stands for the action at an episode's ends."""
        found = {name: self.world.infos.get(name) for name in names}
        return {name: np.nan_to_num(part[0]) for name, part in found.items() if isinstance(part, np.ndarray)}


def audit(policy, world, dataset, *, goal_offset=25, eval_budget=50, callables=None, **options):
    """`policy` is a `WorldModelPolicy`, so it holds the blocks of actions and their standardisation.

    `world` has `num_envs=1`. The other named arguments are those of its `evaluate`.
    """
    if world.num_envs != 1:
        raise wmaudit.InputError(f"Give a World with num_envs=1, not {world.num_envs}.")
    world.set_policy(policy)
    reference, trained = LoggedGoals(world, dataset, goal_offset, eval_budget, callables), policy.solver

    def make(samples, seed):
        solver = copy.copy(trained)  # the budget scales the population of each round, with its elites
        solver.num_samples, solver.torch_gen = samples, torch.Generator(trained.device).manual_seed(seed)
        if hasattr(trained, "topk"):
            solver.topk = max(math.ceil(samples * trained.topk / trained.num_samples), 2)
        own, action = type(policy)(solver, policy.cfg, policy.process, policy.transform), None
        own.set_env(world.envs)

        def act(obs, last_action):
            nonlocal action
            # After another's action, in a warm-up or a branch, the rest of its plan is stale.
            is_stale = [not np.array_equal(action, last_action)]
            with redirect_stdout(io.StringIO()):  # it prints its time at every solve
                planned = own.get_action(
                    {name: part[None] for name, part in obs.items()} | {"_needs_flush": is_stale}
                )
            action = (
                planned[0].astype(np.float32).clip(reference.action_space.low, reference.action_space.high)
            )
            return action

        return act

    budgets = sorted({max(trained.num_samples // share, 2) for share in (16, 4, 1)})
    # The dataset's own actions reach every goal, so the yardstick is to succeed always.
    options = {"budgets": budgets, "outcome": "success", "yardstick": 1} | options
    return wmaudit.audit_agent(agent=make, reference=reference, **options)

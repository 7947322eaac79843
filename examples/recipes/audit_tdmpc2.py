"""An agent of nicklashansen/tdmpc2, as its trainer evaluates it. Its folder `tdmpc2` must be on the path."""

import copy
import math
from unittest import mock

import gymnasium
import numpy as np
import torch

import wmaudit

# These suites take each action once. dm_control, Meta-World and ManiSkill take it twice, and sum the rewards.
UNREPEATED = ("mujoco-", "myo-", "bipedal-walker", "lunarlander-")


def make_env(cfg):
    """That project's `make_env`, which needs Gymnasium 0.29's wrappers: they wrap and forward anything."""
    import envs

    begin = gymnasium.Wrapper.__init__

    def wrap(wrapper, inner):
        begin(wrapper, gymnasium.Env())
        wrapper.env = inner

    def forward(wrapper, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(wrapper.env, name)

    with (
        mock.patch.multiple(gymnasium.Wrapper, create=True, __init__=wrap, __getattr__=forward),
        mock.patch.object(gymnasium.logger, "set_level", create=True),
    ):
        return envs.make_env(cfg)


class OwnTask(gymnasium.Env):
    """The environment of training, with its action repeat, action scale and time limit."""

    def __init__(self, cfg):
        self.task = make_env(copy.copy(cfg))
        self.action_space = gymnasium.spaces.Box(-1, 1, self.task.action_space.shape)
        self.spec = gymnasium.envs.registration.EnvSpec(cfg.task, max_episode_steps=cfg.episode_length)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        simulator = self.task.unwrapped  # the wrappers pass no seed on
        if hasattr(simulator, "physics"):
            self.generator = simulator.task.random  # the audit reseeds what it finds here, for fresh noise
            self.generator.seed(seed)
        else:
            simulator.np_random = self.np_random
        return self.task.reset().numpy(), {}

    def step(self, action):
        obs, reward, done, info = self.task.step(torch.as_tensor(action))
        ended = bool(info["terminated"])
        return obs.numpy(), float(reward), ended, bool(done) and not ended, {"success": info["success"]}


def as_in_training(reference, repeat):
    simulator = gymnasium.make(reference) if isinstance(reference, str) else reference
    simulator = gymnasium.wrappers.RescaleAction(simulator() if callable(simulator) else simulator, -1, 1)
    return gymnasium.wrappers.RepeatAction(simulator, repeat) if repeat > 1 else simulator


def audit(agent, reference=None, flatten=np.asarray, repeat=None, **options):
    """`agent` is a single-task `TDMPC2`, with `compile=false`.

    `reference` is a Gymnasium environment to use in place of the task's own. Its actions are scaled, and
    taken `repeat` times: by default, as often as in the task's suite. `flatten(obs)` gives its observation as
    an array.
    """
    trained = agent.cfg
    repeat = repeat or (1 if trained.task.startswith(UNREPEATED) else 2)

    def make(samples):
        own = copy.copy(trained)  # the budget scales the population, with its elites and policy samples
        own.num_samples = samples
        own.num_elites = math.ceil(samples * trained.num_elites / trained.num_samples)
        own.num_pi_trajs = math.ceil(samples * trained.num_pi_trajs / trained.num_samples)

        @torch.no_grad()
        def act(obs, last_action):
            obs, agent.cfg = torch.as_tensor(flatten(obs), dtype=torch.float32), own
            try:
                action = agent.act(obs, t0=last_action is None, eval_mode=True)
            finally:
                agent.cfg = trained
            state = agent.model.encode(obs.to(agent.device)[None], None)
            value = agent.model.Q(state, action.to(agent.device)[None], None, return_type="avg")
            return wmaudit.Decision(action, value=value)

        return act

    def environment():
        return OwnTask(trained) if reference is None else as_in_training(reference, repeat)

    budgets = sorted({math.ceil(trained.num_samples / share) for share in (64, 8, 1)})
    options = {"outcome": lambda episode: episode.rewards.sum()} | options
    options = {"budgets": budgets, "discount": agent.discount} | options
    return wmaudit.audit_agent(agent=make, reference=environment, **options)

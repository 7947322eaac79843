"""An agent with an exact Q, on a task that takes each action twice and scales it."""

from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import torch
from recipes.loading import BRIEFLY, earned, optimism, recipe

DECISIONS, DISCOUNT, FORCE = 5, 0.9, 4.0


class Conveyor(gymnasium.Env):
    """Each step pays the force times a random weight. It shows that weight, and the steps that are left."""

    action_space = gymnasium.spaces.Box(-FORCE, FORCE, (1,))
    observation_space = gymnasium.spaces.Box(0, 2 * DECISIONS, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.float32([self.np_random.random(), 2 * DECISIONS])
        return self.state.copy(), {}

    def step(self, action):
        self.state[1] -= 1
        return self.state.copy(), float(action[0] * self.state[0]), self.state[1] == 0, False, {}


class Twice:
    """Like that project's, it is no gymnasium.Env, takes no seed, and returns tensors."""

    action_space, decisions = gymnasium.spaces.Box(-1, 1, (1,)), DECISIONS

    def __init__(self):
        self.unwrapped = Conveyor()

    def reset(self):
        return torch.as_tensor(self.unwrapped.reset()[0])

    def step(self, action):
        first, (obs, reward, done, *_) = (self.unwrapped.step(FORCE * action.numpy()) for _ in range(2))
        return torch.as_tensor(obs), torch.tensor(first[1] + reward), done, {"terminated": done, "success": 0}


class Passing(gymnasium.Wrapper):
    def reset(self):
        return self.env.reset()


def make_env(cfg):
    gymnasium.logger.set_level(40)
    made = Passing(Twice())
    cfg.episode_length = made.decisions
    return made


class Agent:
    device, discount = "cpu", DISCOUNT

    def __init__(self, task, repeat=2):
        sizes = {"num_samples": 128, "num_elites": 16, "num_pi_trajs": 0}
        self.cfg, self.sizes = SimpleNamespace(task=task, episode_length=DECISIONS, **sizes), set()
        self.model, self.repeat = SimpleNamespace(encode=lambda obs, task: obs, Q=self.value), repeat

    def act(self, obs, t0, eval_mode):
        self.sizes.add((self.cfg.num_samples, self.cfg.num_elites, self.cfg.num_pi_trajs))
        return torch.ones(1)

    def value(self, state, action, task, return_type):
        weight, left = state[0]
        return self.repeat * FORCE * weight * (1 - DISCOUNT ** (left / self.repeat)) / (1 - DISCOUNT)


@pytest.mark.parametrize(
    ("task", "repeat", "reference"),
    [("cartpole-swingup", 2, None), ("mw-reach", 2, Conveyor), ("mujoco-walker", 1, Conveyor)],
)
def test_an_exact_q_is_not_optimistic(monkeypatch, task, repeat, reference):
    agent, audit = (
        Agent(task, repeat),
        recipe("tdmpc2", monkeypatch, envs=SimpleNamespace(make_env=make_env))["audit"],
    )
    report = audit(agent, reference, episode_steps=2 * DECISIONS, **BRIEFLY)
    for seed, total in earned(report).items():
        assert total == pytest.approx(2 * DECISIONS * FORCE * np.random.default_rng(seed).random(), rel=1e-5)
    assert optimism(report) == pytest.approx(0, abs=1e-4)
    assert agent.sizes == {(2, 1, 0), (16, 2, 0), (128, 16, 0)}
    with pytest.raises(TypeError):  # Gymnasium is left as it was
        Passing(Twice())

"""An agent that knows where it is only by summing its actions, as a recurrent state does."""

from types import SimpleNamespace

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from recipes.loading import BRIEFLY, earned, optimism, recipe

STEPS, HORIZON = 8, 10
ACTION = SimpleNamespace(shape=(1,), dtype=np.float32, discrete=False)
OFFSET, SCALE = 1.0, 2.0  # of the critic's targets


class Slider:
    """It shows a random prize, and pays that less the distance from 0, where it starts. It resets itself."""

    def __init__(self):
        self.act_space, self._task, self.left = {"action": ACTION}, SimpleNamespace(), 0
        self._task._random = np.random.RandomState()

    def step(self, action):
        is_first = bool(action["reset"] or not self.left)
        if is_first:
            self.place, self.prize, self.left = 0.0, self._task._random.random_sample(), STEPS
        else:
            self.place, self.left = self.place + action["action"][0], self.left - 1
        flags = {"is_first": is_first, "is_last": not self.left, "is_terminal": False}
        return {
            "obs": np.float32([self.prize]),
            "reward": self.prize - abs(self.place),
            "log/any": None,
        } | flags

    def close(self):
        pass


class Wide(gymnasium.Env):
    """The same, with actions five times as large."""

    action_space, observation_space = gymnasium.spaces.Box(-5, 5, (1,)), gymnasium.spaces.Box(0, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.prize, self.left = 0.0, self.np_random.random(), STEPS
        return np.float32([self.prize]), {}

    def step(self, action):
        self.place, self.left = self.place + action[0] / 5, self.left - 1
        return np.float32([self.prize]), self.prize - abs(self.place), False, not self.left, {}


class Model:
    valnorm = SimpleNamespace(stats=lambda: (OFFSET, SCALE))

    def init_policy(self, size):
        return {}, {"place": jnp.zeros((size, 1))}, {}, {"action": jnp.zeros((size, 1))}

    def policy(self, carry, obs, mode):
        place = carry[1]["place"] + carry[3]["action"]
        actions = {"action": -place}
        return ({}, {"place": place, "prize": obs["obs"]}, {}, actions), actions, {}

    def feat2tensor(self, state):
        return state["prize"][:, 0]

    def val(self, prize, batch_axes):
        return SimpleNamespace(pred=lambda: (prize * HORIZON - OFFSET) / SCALE)


@pytest.mark.parametrize("reference", [Slider, Wide])
@pytest.mark.parametrize("warm_up", [None, 3])
def test_the_agent_remembers_the_actions_that_were_taken(monkeypatch, reference, warm_up):
    """After the warm-up it stands at 0.75, and one step brings it back if it knows that."""
    ninjax = SimpleNamespace(pure=lambda function: lambda params, *given, seed: (params, function(*given)))
    agent = SimpleNamespace(
        model=Model(),
        params={},
        act_space={"action": ACTION},
        obs_space={"obs": ACTION, "reward": ACTION, "is_first": SimpleNamespace(dtype=bool)},
        config=SimpleNamespace(horizon=HORIZON),
    )
    options = (
        {
            "warm_up": warm_up,
            "warm_up_policy": lambda obs: np.full((len(obs["obs"] if reference is Slider else obs), 1), 0.25),
        }
        if warm_up
        else {}
    )
    report = recipe("dreamerv3", monkeypatch, ninjax=ninjax)["audit"](agent, reference, **options | BRIEFLY)
    for seed, total in earned(report).items():
        assert total == pytest.approx(
            (STEPS - (warm_up or 0)) * np.random.default_rng(seed).random(), abs=1e-5
        )
    assert optimism(report) == pytest.approx(0, abs=1e-4)

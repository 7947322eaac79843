"""An agent of danijar/dreamerv3. It does not search, so it has no budget. Its critic gives the promises."""

import gymnasium
import jax
import ninjax
import numpy as np

import wmaudit

FLAGS = ("is_first", "is_last", "is_terminal", "reward")


class Embodied(gymnasium.Env):
    """What that project's `make_env` gives, with its action repeat, action scale and keys."""

    def __init__(self, inner):
        self.inner, space = inner, inner.act_space["action"]
        self.idle = np.zeros(space.shape, space.dtype)
        if space.discrete:
            self.action_space = gymnasium.spaces.Discrete(int(space.high))
        else:
            self.action_space = gymnasium.spaces.Box(-1, 1, space.shape)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._share_generator(self.inner)
        return self._taken(self.idle, reset=True)[0], {}

    def step(self, action):
        return self._taken(np.asarray(action, self.idle.dtype), reset=False)

    def close(self):
        self.inner.close()

    def _taken(self, action, reset):
        step = self.inner.step({"action": action, "reset": np.bool_(reset)})
        obs = {name: part for name, part in step.items() if name not in FLAGS and not name.startswith("log/")}
        ended = bool(step["is_terminal"])
        return obs, float(step["reward"]), ended, bool(step["is_last"]) and not ended, {}

    def _share_generator(self, layer):
        """Its resets take no seed, so every layer is made to draw from the generator that the audit seeds."""
        for name, held in list(getattr(layer, "__dict__", {}).items()):
            if isinstance(held, np.random.Generator):
                setattr(layer, name, self.np_random)
            elif isinstance(held, np.random.RandomState):
                setattr(layer, name, np.random.RandomState(self.np_random.bit_generator))
            elif name in ("env", "_env", "_task"):
                self._share_generator(held)


def audit(agent, reference, entries=lambda obs: obs if isinstance(obs, dict) else {"obs": obs}, **options):
    """`reference` is `lambda: make_env(config, 0)`, with that project's `make_env`.

    Or it is a Gymnasium environment, whose observation `entries(obs)` gives under the keys of training.
    """
    model, space = agent.model, agent.act_space["action"]

    def decide(carry, obs):
        carry, actions, _ = model.policy(carry, obs, mode="eval")
        offset, scale = model.valnorm.stats()
        return carry, actions["action"], model.val(model.feat2tensor(carry[1]), 1).pred() * scale + offset

    decided = jax.jit(lambda params, key, carry, obs: ninjax.pure(decide)(params, carry, obs, seed=key)[1])

    def make(size, rng):
        carry = model.init_policy(size)

        def act(obs, last_action):
            nonlocal carry
            # The carry ends with the action that it sampled. A warm-up or a log may have taken another.
            if last_action is not None:
                carry = (*carry[:-1], {"action": last_action.astype(space.dtype)})
            flags = dict.fromkeys(FLAGS, False) | {"is_first": last_action is None}
            obs = entries(obs) | {name: np.full(size, flag) for name, flag in flags.items()}
            obs = {name: np.asarray(obs[name], part.dtype) for name, part in agent.obs_space.items()}
            carry, action, value = decided(agent.params, rng.integers(2**32, size=2, dtype="u4"), carry, obs)
            return wmaudit.Decision(action if space.discrete else np.clip(action, -1, 1), value=value)

        return act

    def environment():
        made = gymnasium.make(reference) if isinstance(reference, str) else reference
        made = made() if callable(made) else made
        if hasattr(made, "act_space"):
            return Embodied(made)
        return made if space.discrete else gymnasium.wrappers.RescaleAction(made, -1, 1)

    options = {"outcome": lambda episode: episode.rewards.sum()} | options
    options = {"discount": 1 - 1 / agent.config.horizon} | options
    with jax.transfer_guard("allow"):  # Dreamer forbids arrays to cross by themselves
        return wmaudit.audit_agent(agent=wmaudit.Batched(make), reference=environment, **options)

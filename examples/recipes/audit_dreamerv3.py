"""An agent of danijar/dreamerv3. It does not search, so it has no budget. Its critic gives the promises."""

import jax
import ninjax
import numpy as np

import wmaudit


def audit(agent, reference, entries=lambda obs: {"obs": obs}, **options):
    """`entries(obs)` gives the observation under Dreamer's own keys. Continuous actions are in [-1, 1]."""
    model, space = agent.model, agent.act_space["action"]

    def decide(carry, obs):
        carry, actions, _ = model.policy(carry, obs, mode="eval")
        return carry, actions["action"], model.val(model.feat2tensor(carry[1]), 1).pred()

    decided = jax.jit(lambda params, key, carry, obs: ninjax.pure(decide)(params, carry, obs, seed=key)[1])

    def make(size, rng):
        carry = model.init_policy(size)

        def act(obs, last_action):
            nonlocal carry
            flags = {"is_first": last_action is None, "is_last": False, "is_terminal": False, "reward": 0.0}
            obs = entries(obs) | {name: np.full(size, flag) for name, flag in flags.items()}
            obs = {name: np.asarray(obs[name], each.dtype) for name, each in agent.obs_space.items()}
            carry, action, value = decided(agent.params, rng.integers(2**32, size=2, dtype="u4"), carry, obs)
            return wmaudit.Decision(action if space.discrete else np.clip(action, -1, 1), value=value)

        return act

    options = {"outcome": lambda episode: episode.rewards.sum()} | options
    options = {"discount": 1 - 1 / agent.config.horizon} | options
    with jax.transfer_guard("allow"):  # Dreamer forbids arrays to cross by themselves
        return wmaudit.audit_agent(agent=wmaudit.Batched(make), reference=reference, **options)

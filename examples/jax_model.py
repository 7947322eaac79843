"""A JAX model against a JAX simulator, under a sampling planner and under gradient ascent.

pip install ".[jax]"
python examples/jax_model.py
"""

import gymnasium
import jax
import jax.numpy as jnp

import wmaudit
from wmaudit.models import JaxModel
from wmaudit.simulators import FunctionSimulator


def puck(grip):
    """A puck pushed towards the origin through gusts. Past `grip` the push slips, and adds nothing."""

    def step(obs, action, key):
        push = jnp.clip(action, -grip, grip)
        velocity = obs[2:] + 0.3 * push + 0.01 * jax.random.normal(key, (2,))
        position = obs[:2] + 0.3 * velocity
        return jnp.concatenate([position, velocity]), -jnp.sum(position**2)

    return JaxModel(step, batched=False)


def main(**options):
    reference = FunctionSimulator(
        puck(grip=0.4),
        action_space=gymnasium.spaces.Box(-1, 1, (2,)),
        start=lambda rng: rng.uniform(-1, 1, 4) * [1, 1, 0.2, 0.2],
    )
    settings = {"horizon": 8, "budgets": [32, 256], "repeats": 4} | options
    return wmaudit.audit_planner(
        model=puck(grip=2.0), reference=reference, planner=["cem", "gradient"], **settings
    )


if __name__ == "__main__":
    print(main())

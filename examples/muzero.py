"""Tree search on a published MuZero agent for CartPole, as it is and with its value negated.

    python examples/muzero.py FOLDER

FOLDER is a clone of werner-duvaud/muzero-general, or holds that agent's network as cartpole.npz. Reading the
clone's checkpoint needs torch. It writes to out/muzero.
"""

import sys
from pathlib import Path

import numpy as np

import wmaudit
from wmaudit.models import LatentModel

SUPPORT = np.arange(-10.0, 11.0)
SETTINGS = {"reference": "CartPole-v1", "budgets": (1, 4, 16, 50), "yardstick": 500}


def weights_in(folder):
    if found := next(Path(folder).rglob("cartpole.npz"), None):
        return dict(np.load(found))
    import torch

    with torch.serialization.safe_globals(
        [np.dtype, np.dtypes.Float64DType, (np._core.multiarray.scalar, "numpy.core.multiarray.scalar")]
    ):
        saved = torch.load(Path(folder, "results/cartpole/model.checkpoint"), "cpu", weights_only=True)
    return {name.replace(".module", ""): each.numpy() for name, each in saved["weights"].items()}


def softmax(logits):
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def scalar(logits):
    """Values and rewards are learned as squashed distributions."""
    mean = softmax(logits) @ SUPPORT
    return np.sign(mean) * (((np.sqrt(1 + 0.004 * (np.abs(mean) + 1.001)) - 1) / 0.002) ** 2 - 1)


def scaled(state):
    low = state.min(axis=-1, keepdims=True)
    return (state - low) / np.maximum(state.max(axis=-1, keepdims=True) - low, 1e-5)


class Networks:
    def __init__(self, weights, value_sign=1):
        self.weights, self.value_sign = (
            {name: each.T.astype(float) for name, each in weights.items()},
            value_sign,
        )

    def linear(self, name, inputs):
        return inputs @ self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    def network(self, name, inputs):
        hidden = self.linear(f"{name}_network.0", inputs)
        return self.linear(f"{name}_network.2", np.maximum(hidden, np.expm1(np.minimum(hidden, 0))))

    def encode(self, obs):
        return scaled(self.linear("representation_network.0", obs))

    def step(self, state, action):
        raw = self.network("dynamics_encoded_state", np.concatenate([state, np.eye(2)[action]], axis=-1))
        return scaled(raw), scalar(self.network("dynamics_reward", raw))

    def value(self, state):
        return self.value_sign * scalar(self.network("prediction_value", state))

    def prior(self, state):
        return softmax(self.network("prediction_policy", state))

    def model(self):
        return LatentModel(encode=self.encode, step=self.step, value=self.value, prior=self.prior)


def audit(networks, **options):
    agent = wmaudit.MPC(networks.model(), "puct", discount=0.997)
    return wmaudit.audit_agent(agent=agent, **SETTINGS | options)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    for name, sign in {"published": 1, "negated": -1}.items():
        report = audit(Networks(weights_in(sys.argv[1]), sign))
        print(report, end="\n\n")
        report.save(f"out/muzero/{name}")

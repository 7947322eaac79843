"""Learn a HalfCheetah ensemble from random play, then audit it under shooting and under CEM.

pip install ".[torch,mujoco]"
python examples/half_cheetah_ensemble.py [FOLDER]
"""

import sys
from itertools import pairwise

import gymnasium
import numpy as np
import torch

import wmaudit
from wmaudit.models import Ensemble

MEMBERS = 5
HORIZON = 15


def collect(episodes, torque=0.5):
    """Rows of (observation, action), and of (what changed, forward speed), under half of the torque range."""
    rng, inputs, targets = np.random.default_rng(0), [], []
    with gymnasium.make("HalfCheetah-v5") as cheetah:
        for episode in range(episodes):
            obs, _ = cheetah.reset(seed=episode)
            for action in rng.uniform(-torque, torque, (2 * HORIZON, 6)).astype(np.float32):
                next_obs, _, _, _, info = cheetah.step(action)
                inputs.append([*obs, *action])
                targets.append([*(next_obs - obs), info["reward_forward"]])
                obs = next_obs
    return torch.tensor(inputs, dtype=torch.float32), torch.tensor(targets, dtype=torch.float32)


class Cheetahs(torch.nn.Module):
    """All members at once: every tensor is [member, row, ...]."""

    def __init__(self, inputs, targets, width=96):
        super().__init__()
        sizes = list(pairwise([23, width, width, 18]))
        self.weights = torch.nn.ParameterList(torch.randn(MEMBERS, a, b) / a**0.5 for a, b in sizes)
        self.biases = torch.nn.ParameterList(torch.zeros(MEMBERS, 1, b) for _, b in sizes)
        self.centre, self.scale, self.target_scale = inputs.mean(0), inputs.std(0), targets.std(0)

    def predict(self, inputs):
        hidden = (inputs - self.centre) / self.scale
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            hidden = torch.baddbmm(bias, hidden.relu() if layer else hidden, weight)
        return hidden * self.target_scale

    def forward(self, obs, action):
        predicted = self.predict(torch.cat([obs, action], dim=-1))
        return obs + predicted[..., :-1], predicted[..., -1] - 0.1 * action.square().sum(dim=-1)


def train(episodes=400, updates=2000):
    torch.manual_seed(0)
    inputs, targets = collect(episodes)
    held_out = len(inputs) // 10
    network = Cheetahs(inputs[held_out:], targets[held_out:])

    def error(rows):
        return ((network.predict(inputs[rows]) - targets[rows]) / network.target_scale).square().mean()

    optimiser = torch.optim.Adam(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-2, total_steps=updates)
    for _ in range(updates):
        optimiser.zero_grad()
        error(torch.randint(held_out, len(inputs), (MEMBERS, 128))).backward()
        optimiser.step()
        schedule.step()
    left = error(torch.arange(held_out).expand(MEMBERS, -1)).item()
    print(f"A member explains {1 - left:.0%} of the variance of held-out steps.\n", file=sys.stderr)
    return network.eval()


def audit(network, **options):
    return wmaudit.audit_planner(
        model=Ensemble(network, size=MEMBERS),
        reference="HalfCheetah-v5",
        planner=["shooting", "cem"],
        horizon=HORIZON,
        **options,
    )


def main(folder="out/half_cheetah"):
    report = audit(train())
    report.save(folder)
    print(report, f"\n\nThe full report is {folder}/report.html")


if __name__ == "__main__":
    main(*sys.argv[1:])

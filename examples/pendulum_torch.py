"""Train a PyTorch dynamics model on gentle Pendulum torques, then audit planning against it.

pip install ".[torch]"
python examples/pendulum_torch.py [FOLDER]
"""

import sys

import gymnasium
import numpy as np
import torch

import wmaudit


def collect(torque=0.1, episodes=100, steps=30):
    """Real transitions with a twentieth of the torque range: (observation, action) and what changed."""
    rng, pendulum, inputs, changes = np.random.default_rng(0), gymnasium.make("Pendulum-v1"), [], []
    for episode in range(episodes):
        obs, _ = pendulum.reset(seed=episode)
        for action in rng.uniform(-torque, torque, (steps, 1)).astype(np.float32):
            next_obs, *_ = pendulum.step(action)
            inputs.append(np.concatenate([obs, action]))
            changes.append(next_obs - obs)
            obs = next_obs
    return torch.tensor(np.array(inputs)), torch.tensor(np.array(changes))


class Dynamics(torch.nn.Module):
    def __init__(self, inputs, changes):
        super().__init__()
        self.centre, self.scale, self.change_scale = inputs.mean(0), inputs.std(0), changes.std(0)
        self.layers = torch.nn.Sequential(
            torch.nn.Linear(4, 64),
            torch.nn.ReLU(),
            torch.nn.Linear(64, 64),
            torch.nn.ReLU(),
            torch.nn.Linear(64, 3),
        )

    def forward(self, inputs):
        return self.layers((inputs - self.centre) / self.scale) * self.change_scale


def train(inputs, changes, updates=1000):
    torch.manual_seed(0)
    held_out = len(inputs) // 10
    network = Dynamics(inputs[held_out:], changes[held_out:])
    optimiser = torch.optim.Adam(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-2, total_steps=updates)
    for _ in range(updates):
        rows = torch.randint(held_out, len(inputs), (256,))
        loss = ((network(inputs[rows]) - changes[rows]) / network.change_scale).square().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    error = (network(inputs[:held_out]) - changes[:held_out]).square().mean().item()
    print(f"Validation error: {error:.1e}. It looks like a good model.\n")
    return network.eval()


def main(folder="out/pendulum_torch", **options):
    network = train(*collect())

    @torch.no_grad()
    def pendulum_network(obs, action):
        change = network(torch.from_numpy(np.concatenate([obs, action], axis=1))).numpy()
        angle = np.arctan2(obs[:, 1], obs[:, 0])
        return obs + change, -(angle**2 + 0.1 * obs[:, 2] ** 2 + 0.001 * action[:, 0] ** 2)

    report = wmaudit.audit_planner(model=pendulum_network, reference="Pendulum-v1", horizon=30, **options)
    report.save(folder)
    print(report, f"\n\nThe full report is {folder}/report.html")


if __name__ == "__main__":
    main(*sys.argv[1:])

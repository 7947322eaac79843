"""Train a small latent model with TD-MPC's interface on Pendulum, and audit it under MPPI.

It never reconstructs an observation. It learns to predict its own next latent state, the reward, and
the value of the random policy that gathered the data.

pip install ".[torch]"
python examples/latent_model.py
"""

import gymnasium
import numpy as np
import torch
from torch import nn

import wmaudit
from wmaudit.models import LatentModel

DISCOUNT = 0.9
HORIZON = 8


def collect(episodes=200, steps=24, torque=0.5):
    """Observations [episode, step + 1, 3], actions [episode, step, 1] and rewards [episode, step]."""
    rng, seen, rewards = np.random.default_rng(0), [], []
    actions = rng.uniform(-torque, torque, (episodes, steps, 1)).astype(np.float32)
    with gymnasium.make("Pendulum-v1") as pendulum:
        for episode, plan in enumerate(actions):
            first, _ = pendulum.reset(seed=episode)
            outcomes = [pendulum.step(action) for action in plan]
            seen.append([first, *(outcome[0] for outcome in outcomes)])
            rewards.append([outcome[1] for outcome in outcomes])
    return [torch.tensor(np.array(part), dtype=torch.float32) for part in (seen, actions, rewards)]


def network(inputs, outputs, *last):
    return nn.Sequential(nn.Linear(inputs, 48), nn.ELU(), nn.Linear(48, outputs), *last)


class WorldModel(nn.Module):
    def __init__(self, latent=12):
        super().__init__()
        self.encoder = network(3, latent, nn.LayerNorm(latent))
        self.dynamics = network(latent + 1, latent)
        self.reward_head = network(latent + 1, 1)
        self.value_head = network(latent, 1)

    def encode(self, obs):
        return self.encoder(obs / obs.new_tensor([1, 1, 4]))

    def next(self, z, action):
        return z + self.dynamics(torch.cat([z, action], dim=-1))

    def reward(self, z, action):
        return 5 * self.reward_head(torch.cat([z, action], dim=-1))[..., 0]

    def value(self, z):
        return 50 * self.value_head(z)[..., 0]


def train(updates=800):
    torch.manual_seed(0)
    seen, actions, rewards = collect()
    model = WorldModel()
    optimiser = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 2e-2, total_steps=updates)
    for _ in range(updates):
        episodes = torch.randint(len(seen), (64, 1))
        steps = torch.randint(actions.shape[1] - HORIZON + 1, (64, 1)) + torch.arange(HORIZON)
        taken, paid = actions[episodes, steps], rewards[episodes, steps]
        with torch.no_grad():
            targets = model.encode(seen[episodes, steps + 1])
            values = paid + DISCOUNT * model.value(targets)
        path = [model.encode(seen[episodes[:, 0], steps[:, 0]])]
        for action in taken.unbind(1):
            path.append(model.next(path[-1], action))
        z = torch.stack(path, dim=1)
        loss = (
            5 * (z[:, 1:] - targets).square().mean()
            + (model.reward(z[:, :-1], taken) - paid).square().mean()
            + 0.02 * (model.value(z[:, :-1]) - values).square().mean()
        )
        optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 10)
        optimiser.step()
        schedule.step()
    return model


def main(updates=800, **options):
    world = train(updates)
    model = LatentModel(
        encode=world.encode, step=world.next, reward=world.reward, value=world.value, encode_once=True
    )
    return wmaudit.audit_planner(
        model=model, reference="Pendulum-v1", planner="mppi", horizon=HORIZON, discount=DISCOUNT, **options
    )


if __name__ == "__main__":
    print(main())

"""A callback that audits each checkpoint of a Pendulum model as it trains. It needs torch."""

import time

import gymnasium
import numpy as np
import torch

import wmaudit


class AuditCallback:
    """`log(scalars, step)` may be `wandb.log`, or a loop over a `SummaryWriter`'s `add_scalar`."""

    def __init__(self, log, **settings):
        self.log, self.settings, self.last = log, settings, None

    def __call__(self, agent, step):
        self.last = wmaudit.audit_agent(agent=agent, reuse=self.last, diagnose=False, **self.settings)
        self.log(self.last.scalars(), step)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Sequential(torch.nn.Linear(4, 64), torch.nn.SiLU(), torch.nn.Linear(64, 3))

    def forward(self, obs, action):
        cost = torch.atan2(obs[:, 1], obs[:, 0]) ** 2 + 0.1 * obs[:, 2] ** 2 + 0.001 * action[:, 0] ** 2
        return obs + self.net(torch.cat([obs, action], dim=1)), -cost


def random_play(episodes=200, steps=20):
    environment, rng, rows = gymnasium.make("Pendulum-v1"), np.random.default_rng(0), []
    for episode in range(episodes):
        obs, _ = environment.reset(seed=episode)
        for action in rng.uniform(-2, 2, (steps, 1)).astype(np.float32):
            rows.append((obs, action, obs := environment.step(action)[0]))
    return [torch.tensor(np.array(column)) for column in zip(*rows, strict=True)]


def train(callback, checkpoints=(10, 100, 1000, 3000)):
    torch.manual_seed(0)
    model, (obs, actions, following) = Model(), random_play()
    optimiser = torch.optim.Adam(model.parameters(), 3e-3)
    for step in range(1, checkpoints[-1] + 1):
        rows = torch.randint(len(obs), (128,))
        optimiser.zero_grad()
        (model(obs[rows], actions[rows])[0] - following[rows]).square().mean().backward()
        optimiser.step()
        if step in checkpoints:
            began = time.perf_counter()
            callback(wmaudit.MPC(model, horizon=20, replan_every=10), step)
            print(f"The audit took {time.perf_counter() - began:.1f} s.")


def show(scalars, step):
    share, episodes = scalars["wmaudit/harm/share"], scalars["wmaudit/real_episodes"]
    print(f"After {step:,} updates, {share:.0%} of the gain is lost; {episodes:.0f} real episodes.", end=" ")


if __name__ == "__main__":
    train(AuditCallback(show, reference="Pendulum-v1", budgets=[128], cases=16, episode_steps=100))

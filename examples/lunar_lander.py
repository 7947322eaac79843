"""MPC on a published recurrent world model of LunarLander, at two checkpoints of one training run.

    python examples/lunar_lander.py FOLDER [WORKERS]

FOLDER is a clone of nsmoly/LunarLander_RSSM (arXiv 2607.01736), or holds its networks as .npz files, such as
world_model_280.npz and actor_800.npz. It needs torch and gymnasium[box2d], and writes to out/lunar-lander.
"""

import sys
from pathlib import Path

import gymnasium
import numpy as np
import torch
from gymnasium.envs.box2d.lunar_lander import heuristic
from torch import nn

import wmaudit
from wmaudit.models import LatentModel

PLANNING = {"planner": "cem", "horizon": 25, "replan_every": 5}
NAMES = ["x", "y", "x speed", "y speed", "angle", "spin", "left leg", "right leg"]
ACTORS = {"actor 50": ["actor*50.*"], "actor 800": ["actor_800.*", "actor.pt"]}
LANDER = gymnasium.make("LunarLander-v3")
PILOT = wmaudit.Policy(lambda obs: heuristic(LANDER, obs), batched=False)


def layers(inputs, outputs=None):
    trunk = [part for size in (inputs, 256) for part in (nn.Linear(size, 256), nn.LayerNorm(256), nn.SiLU())]
    return nn.Sequential(*trunk, *([nn.Linear(256, outputs)] if outputs else []))


def loaded(network, folder, patterns):
    if not (files := [file for pattern in patterns for file in sorted(Path(folder).rglob(pattern))]):
        sys.exit(f"{folder} has no file {patterns[0]}")
    saved = np.load(files[0]) if files[0].suffix == ".npz" else torch.load(files[0], "cpu", weights_only=True)
    network.load_state_dict({key: torch.as_tensor(saved[key]) for key in network.state_dict()})
    return network


class WorldModel(nn.Module):
    """A state is a memory of 256 numbers, then a latent of 16, taken at its mean."""

    def __init__(self):
        super().__init__()
        parts = {"obs_encoder": layers(8), "prior_net": layers(256, 32), "post_net": layers(512, 32)}
        self.rssm = nn.ModuleDict(parts | {"gru": nn.GRUCell(20, 256)})
        self.reward_head, self.decoder_backbone = layers(272, 1), layers(272)
        self.done_head = nn.Linear(256, 1)

    def remember(self, state, action):
        return self.rssm.gru(torch.cat([state[:, 256:], nn.functional.one_hot(action, 4)], 1), state[:, :256])

    def observe(self, state, action, obs):
        memory = self.remember(state, action)
        latent = self.rssm.post_net(torch.cat([memory, self.rssm.obs_encoder(obs)], 1))
        return torch.cat([memory, latent[:, :16]], 1)

    def encode(self, obs):
        return self.observe(obs.new_zeros(len(obs), 272), obs.new_zeros(len(obs), dtype=torch.long), obs)

    def step(self, state, action):
        memory = self.remember(state, action)
        state = torch.cat([memory, self.rssm.prior_net(memory)[:, :16]], 1)
        return state, self.reward_head(state)[:, 0], self.done_head(self.decoder_backbone(state))[:, 0] > 0


def world_model(folder, checkpoint):
    network = loaded(WorldModel(), folder, [f"world_model*_{checkpoint}.*"])
    return LatentModel(encode=network.encode, observe=network.observe, step=network.step)


def actor(folder, patterns):
    hidden = [part for size in (272, 256, 256) for part in (nn.Linear(size, 256), nn.ReLU())]
    network = loaded(nn.ModuleDict({"net": nn.Sequential(*hidden, nn.Linear(256, 4))}), folder, patterns)
    return wmaudit.Policy(lambda state: network.net(state).argmax(1), latent=True, module=network)


def reports(folder, budgets=(8, 32, 128), steps=600, **options):
    models = {str(checkpoint): world_model(folder, checkpoint) for checkpoint in (280, 405)}
    options = {"reference": "LunarLander-v3"} | options
    whole = {"episode_steps": steps, "cases": 16, "feature_names": NAMES, **options}
    for name, model in models.items():
        agent = wmaudit.MPC(model, **PLANNING, discount=0.97)
        yield name, wmaudit.audit_agent(agent=agent, budgets=budgets, yardstick=PILOT, **whole)
    yield (
        "compare",
        wmaudit.compare(models=models, **PLANNING, plan_discount=0.97, budget=budgets[-1], **whole),
    )
    actors = {name: actor(folder, patterns) for name, patterns in ACTORS.items()}
    yield (
        "actors",
        wmaudit.audit_policies(
            model=models["280"], policies=actors, horizon=steps, **{"cases": 60} | options
        ),
    )


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    for name, report in reports(sys.argv[1], workers=int(sys.argv[2]) if sys.argv[2:] else None):
        print(report, end="\n\n")
        report.save(f"out/lunar-lander/{name}")

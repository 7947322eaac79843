"""Small audits of every kind, for same_figures.py. It writes their reports into the folder given."""

import sys
from functools import partial
from pathlib import Path

import gymnasium
import jax.numpy as jnp
import numpy as np
import torch

import wmaudit
from wmaudit.demos.laboratory import Laboratory, unlimited_motor
from wmaudit.mdp import MDP
from wmaudit.models import Ensemble, JaxModel, LatentModel
from wmaudit.simulators import FunctionSimulator

BOX = gymnasium.spaces.Box(-1, 1, (1,), np.float64)


def slider(gain=1.0, arrays=np):
    def step(obs, action):
        return obs + 0.3 * gain * action, -arrays.abs(obs[..., 0] - 1)

    return step


def slipping(gain=1.0):
    return lambda obs, action, rng: slider(gain)(obs + rng.normal(0, 0.05, obs.shape), action)


def world(step):
    return FunctionSimulator(step, action_space=BOX, start=lambda rng: rng.uniform(-0.3, 0.3, 1))


class Network(torch.nn.Module):
    def __init__(self, seed, size=3):
        super().__init__()
        torch.manual_seed(seed)
        self.layers = torch.nn.Sequential(
            torch.nn.Linear(size + 1, 16), torch.nn.Tanh(), torch.nn.Linear(16, size)
        )

    def forward(self, obs, action):
        return obs + 0.2 * self.layers(torch.cat([obs, action], 1)), obs[:, 0] - 1


def latent(gain=1.0, **options):
    def step(state, action):
        following, reward = slider(gain)(state["x"], action)
        return {"x": following}, reward

    return LatentModel(encode=lambda obs: {"x": obs}, step=step, **options)


def final_distance(obs, plans):
    return -np.abs(obs[0] + 0.3 * plans.sum(axis=(1, 2)) - 1)


def four_steps_only(obs, plans):
    return -np.abs(obs[0] + 0.4 * plans[:, [0, 1, 2, 3], 0].cumsum(axis=1) - 1).sum(axis=1)


def best_of_random(score, space, budget, rng):
    plans = rng.uniform(-1.2, 1.2, (budget, *space.shape))
    return plans[score(plans).argmax()]


def fitted(transitions):
    change = transitions["next_observations"] - transitions["observations"]
    return slider(float(np.linalg.lstsq(0.3 * transitions["actions"], change)[0].item()))


def leaning(gain):
    return lambda obs: gain * (1 - obs)


def remembering(obs, memory):
    memory = obs if memory is None else (memory + obs) / 2
    return 1 - memory, memory


def random_mdp(seed):
    rng = np.random.default_rng(seed)
    return MDP.from_arrays(rng.dirichlet(np.ones(4), (4, 2)), np.arange(8.0).reshape(4, 2) % 3)


def log():
    rng = np.random.default_rng(0)
    state, action = rng.integers(2, size=(2, 3000))
    paid = 1.0 * (rng.random(3000) < 0.3 + 0.4 * (state == action))
    columns = {"state": state, "action": action, "reward": paid, "next_state": 1 - state}
    return {"episode": np.arange(3000), **columns, "terminated": np.ones(3000, bool)}


SLIDER, SLIPPING = world(slider()), world(slipping())
ENSEMBLE = Ensemble([slider(0.5), slider(1.5), slider(2.0)])
GAINS = {"gentle": leaning(0.3), "firm": leaning(1.0), "wild": leaning(6.0)}
VALUE = {"value": lambda state: -3 * np.abs(state["x"][:, 0] - 1)}
LOOP = {"replan_every": 2, "episode_steps": 9}
SCORES = np.random.default_rng(0).random((2, 12))

planner = partial(wmaudit.audit_planner, reference=SLIDER, horizon=4, budgets=[8, 64], cases=12)
policies = partial(wmaudit.audit_policies, reference=SLIDER, policies=GAINS, horizon=8, cases=12)
compare = partial(wmaudit.compare, reference=SLIDER, horizon=4, budget=32, cases=12, choosing_cases=4)
AUDITS = {
    planner: {
        "laboratory": {"model": unlimited_motor, "reference": Laboratory, "oracle": True, "costs": True},
        "exact": {"model": slider(), "cases": 40},
        "planners": {"model": slider(2), "planner": ["shooting", "cem", "icem", "mppi"]},
        "own-planner": {"model": slider(2), "planner": best_of_random},
        "noise": {"model": slipping(2), "reference": SLIPPING, "planner": "cem", "repeats": 2},
        "ensemble": {"model": ENSEMBLE},
        "latent": {"model": latent(2, **VALUE), "discount": 0.9},
        "no-unit": {"model": wmaudit.PlanScorer(final_distance, unit=False)},
        "torch": {"model": Network(0), "reference": "Pendulum-v1", "planner": ["cem", "gradient"]},
        "jax": {"model": JaxModel(slider(2, jnp)), "planner": "mppi"},
        "starts": {"model": slider(2), "starts": [[0.0], [2.0]], "action_bounds": (-0.5, 0.5)},
        "sim-to-sim": {"model": "Pendulum-v1,g=5", "reference": "Pendulum-v1", "cases": 4},
        "grid": {"model": "FrozenLake-v1,is_slippery=False", "reference": "FrozenLake-v1", "cases": 4},
        "checks": {"model": slider(), "discount": 0.9, "check_only": True},
        "loop": {"model": unlimited_motor, "reference": Laboratory, "planner": ["shooting", "cem"], **LOOP},
        "loop-restored": {"model": Network(0), "reference": "Pendulum-v1", "cases": 4, **LOOP},
        "loop-noise": {"model": slipping(2), "reference": SLIPPING, "repeats": 2, "cases": 4, **LOOP},
    },
    policies: {
        "step": {"model": slider(0.3)},
        "noise": {"model": slipping(), "reference": SLIPPING, "ordered": False},
        "ensemble": {"model": ENSEMBLE, "discount": 0.9},
        "one-each": {"model": [slider(0.3), slider(0.6), slider()], "starts": [[0.0], [2.0]]},
        "jax": {"model": JaxModel(slider(2, jnp)), "cases": 300},
        "memory": {
            "model": slider(2),
            "policies": [wmaudit.Policy(remembering, recurrent=True), lambda obs, rng: rng.normal(obs)],
        },
        "latent": {
            "model": latent(2, **VALUE),
            "policies": [
                wmaudit.Policy(lambda z: 1 - z["x"], latent=True, observe=lambda z, a, obs: {"x": obs}),
                wmaudit.Policy(leaning(0.3), decode=lambda z: z["x"]),
            ],
        },
        "torch": {
            "model": Network(0),
            "reference": "Pendulum-v1",
            "policies": [lambda obs: obs[:, :1], lambda obs: -obs[:, 2:]],
        },
    },
    compare: {
        "remedies": {"model": ENSEMBLE, "train": fitted},
        "loop": {"model": slider(2), "planner": "cem", "remedies": ["replan", "limit"], **LOOP},
        "models": {"models": {"weak": slider(0.3), "right": slider(), "latent": latent(3, **VALUE)}},
        "many-cases": {"models": [slider(0.3), slider()], "cases": 65},
        "noise": {"models": [slipping(0.3), slipping()], "reference": SLIPPING, "repeats": 2, **LOOP},
        "torch": {"models": [Network(0), Network(1)], "reference": "Pendulum-v1", "planner": "mppi", **LOOP},
        "one-length": {"model": wmaudit.PlanScorer(four_steps_only), "remedies": ["replan"], **LOOP},
        "own-planner": {"models": [slider(3), slider()], "planner": best_of_random, "starts": [[0.0], [2.0]]},
    },
    wmaudit.audit_scores: {
        "exact": {"model": SCORES[0], "reference": SCORES[1]},
        "errors": {"model": SCORES[0], "reference": SCORES[1], "model_se": 0.05, "reference_se": 0.05},
        "ranks": {"model": SCORES[0], "reference": SCORES[1], "different_scales": True},
    },
    partial(wmaudit.audit_mdp, model=random_mdp(0), reference=random_mdp(1), policies="deterministic"): {
        "discounted": {"discount": 0.9},
        "same": {"discount": 0.5, "model": random_mdp(1)},
    },
    partial(wmaudit.audit_logs, log(), discount=0.9): {
        "declared": {"reward_range": (0, 1), "states": 2},
        "undeclared": {},
    },
}

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for audit, kinds in AUDITS.items():
        for name, arguments in kinds.items():
            report = audit(**arguments)
            (folder / f"{report.to_dict()['audit']}-{name}.json").write_text(report.to_json())

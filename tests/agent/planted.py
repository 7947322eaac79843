"""Models with one part sabotaged, in worlds where each part matters."""

import gymnasium
import numpy as np
from agent.tracks import BOX

import wmaudit
from wmaudit.models import LatentModel
from wmaudit.simulators import Environment, FunctionSimulator

PARTS = ("dynamics", "reward", "ending", "value")
FORMS = ("function", "settable", "opaque", "latent")


def pole(obs, action, force=10.0, lean=0.0, limit=np.pi / 15):
    """CartPole-v1. `lean` pays for leaning."""
    x, speed, angle, spin = np.asarray(obs, float).T
    push = (force * (2 * action - 1) + 0.05 * spin**2 * np.sin(angle)) / 1.1
    turn = (9.8 * np.sin(angle) - np.cos(angle) * push) / (0.5 * (4 / 3 - np.cos(angle) ** 2 / 11))
    following = np.column_stack(
        [
            x + 0.02 * speed,
            speed + 0.02 * (push - 0.05 * turn * np.cos(angle) / 1.1),
            angle + 0.02 * spin,
            spin + 0.02 * turn,
        ]
    )
    return (
        following,
        1 + lean * np.abs(angle),
        (np.abs(following[:, 2]) > limit) | (np.abs(following[:, 0]) > 2.4),
    )


def ledge(x, action, gain=1.0, goal=2.0, edge=1.0):
    """The nearer to the goal the better, but past the edge the episode is over."""
    following = x + 0.25 * gain * action
    return following, 3 - np.abs(x[:, 0] - goal), following[:, 0] > edge


class Ledge(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,), np.float64), BOX

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.place(self.np_random.uniform(-0.3, 0.3, 1)), {}

    def place(self, x):
        self.x = np.array(x, float)
        return self.x

    def step(self, action):
        x, reward, ended = ledge(self.x[None], action[None])
        return self.place(x[0]), float(reward[0]), bool(ended[0]), False, {}


def on_ledge(part, form, rng):
    """The agent and its reference, with a fault of a random size in the `part`."""
    wrong = {
        "dynamics": {"gain": rng.choice([-1, -0.4, 0.3])},
        "reward": {"goal": rng.uniform(-2, -0.5)},
        "ending": {"edge": rng.choice([np.inf, 1.5, 0.0])},
    }.get(part, {})
    slope, scale = -rng.uniform(5, 20) if part == "value" else 0.5, 3.0 if form == "latent" else 1.0

    def step(z, action):
        following, reward, ended = ledge(z / scale, action, **wrong)
        return scale * following, reward, ended

    model = LatentModel(
        encode=lambda obs: scale * obs, step=step, value=lambda z: 20 + slope * z[:, 0] / scale
    )
    references = {
        "function": FunctionSimulator(
            lambda x, a: ledge(x, a), action_space=BOX, start=lambda rng: rng.uniform(-0.3, 0.3, 1)
        ),
        "settable": Environment(Ledge, set_state=Ledge.place),
    }
    return wmaudit.MPC(model, horizon=4, replan_every=2), references.get(form, Ledge)


def on_pole(part, rng):
    wrong = {
        "dynamics": {"force": rng.choice([-10, -3])},
        "reward": {"lean": rng.uniform(30, 100)},
        "ending": {"limit": rng.choice([np.inf, 0.6])},
    }.get(part, {})
    weight = rng.uniform(50, 300) if part == "value" else -1e-6 * (part != "ending")
    model = LatentModel(
        encode=lambda obs: obs,
        step=lambda z, a: pole(z, a, **wrong),
        value=lambda z: 50 + weight * abs(z[:, 2]),
    )
    return wmaudit.MPC(model, "shooting", horizon=10, replan_every=5), "CartPole-v1"


def audited(world, part, form, seed, **options):
    rng = np.random.default_rng(seed)
    agent, reference = on_ledge(part, form, rng) if world == "ledge" else on_pole(part, rng)
    options = {
        "cases": 8,
        **(
            {"budgets": [24], "episode_steps": 16}
            if world == "ledge"
            else {"budgets": [48], "episode_steps": 100}
        ),
    } | options
    return wmaudit.audit_agent(
        agent=agent, reference=reference, seed=seed, progress=False, **options
    ).to_dict()

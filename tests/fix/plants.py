"""A cart that must stop at the origin, with faults to plant, as batched functions and as a counting rig."""

import os
from pathlib import Path

import gymnasium
import numpy as np

import wmaudit
from wmaudit.simulators import FunctionSimulator

BOX = gymnasium.spaces.Box(-1, 1, (1,), np.float64)
STEPS = 16


def cart(obs, action, xp=np, wind=0.0, friction=0.2, gain=0.4):
    speed = (1 - friction) * obs[..., 1] + gain * action[..., 0] + wind
    return xp.stack([obs[..., 0] + 0.3 * speed, speed], -1), -(obs[..., 0] ** 2)


def exact(obs, action):
    return cart(obs, action)


def windy(obs, action, xp=np):
    """It believes in a strong wind, which no wiring explains, since that grows with the place."""
    return cart(obs, action, xp, wind=0.25 + 0.1 * obs[..., 0] ** 2)


def start(rng):
    return rng.uniform([-1.5, -0.2], [1.5, 0.2])


def world(step=exact, start=start, actions=BOX):
    return FunctionSimulator(step, action_space=actions, start=start)


class Rig(gymnasium.Env):
    """Each step adds a byte to the file TALLY, and the process is killed when that holds KILL of them."""

    action_space, observation_space = BOX, gymnasium.spaces.Box(-20, 20, (2,), np.float64)

    def __init__(self, repeats=True):
        self.own = None if repeats else np.random.default_rng(5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs = start(self.own or self.np_random)
        return self.obs, {}

    def step(self, action):
        if tally := os.environ.get("TALLY"):
            with Path(tally).open("a") as file:
                if file.tell() == int(os.environ.get("KILL", -1)):
                    raise KeyboardInterrupt
                file.write(".")
        (self.obs,), (reward,) = exact(self.obs[None], action[None])
        return self.obs, reward, False, False, {}


def mpc(model, planner="shooting", **settings):
    return wmaudit.MPC(model, planner, **{"horizon": 8, "replan_every": 4} | settings)


def fixed(model=windy, reference=None, **options):
    agent = model if isinstance(model, wmaudit.MPC) else mpc(model)
    options = {"episodes": 2, "budget": 48, "episode_steps": STEPS} | options
    return wmaudit.fix(agent=agent, reference=reference or world(), **options)


def loop(act, seed, steps=STEPS, plant=None):
    """A user's own loop."""
    plant, actions, total = plant or Rig(), [], 0.0
    obs, _ = plant.reset(seed=seed)
    for _ in range(steps):
        actions.append(act(obs))
        obs, reward, ended, *_ = plant.step(actions[-1])
        total += reward
        if ended:
            break
    return total, np.array(actions)


def earned(agent, starts=12):
    act = agent.controller(BOX, 48, episode_steps=STEPS)
    return np.mean([act.reset() or loop(act, seed)[0] for seed in range(starts)])

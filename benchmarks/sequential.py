"""How many real episodes a sequential audit takes, and how often it accuses a model that is right.

    python benchmarks/sequential.py [--runs 40] [PART ...]

Episodes are counted by the reference itself, as resets that a step follows.
"""

import argparse
from collections import Counter
from functools import partial

import gymnasium
import numpy as np
from learned.tasks import GROUPS, task_of
from zoo.subjects import WORLDS
from zoo.world import SmallWorld

import wmaudit
from wmaudit.demos import pendulum


class Rig(gymnasium.Wrapper):
    """Pendulum as a robot: it may ignore seeds, and its motor may be noisy."""

    episodes = resets = 0

    def __init__(self, repeats=True, noise=0.0, rng=None):
        super().__init__(gymnasium.make("Pendulum-v1"))
        self.repeats, self.noise, self.rng, self.is_fresh = repeats, noise, rng, False

    def reset(self, *, seed=None, options=None):
        Rig.resets, self.is_fresh = Rig.resets + 1, True
        return self.env.reset(seed=seed if self.repeats else int(self.rng.integers(2**31)), options=options)

    def step(self, action):
        Rig.episodes, self.is_fresh = Rig.episodes + self.is_fresh, False
        seen, reward, *rest = self.env.step(action)
        return seen, reward + (self.noise * self.rng.normal() if self.noise else 0.0), *rest


def exact(obs, action):
    angle, speed, torque = np.arctan2(obs[:, 1], obs[:, 0]), obs[:, 2], np.clip(action[:, 0], -2, 2)
    reward = -(angle**2 + 0.1 * speed**2 + 0.001 * torque**2)
    speed = np.clip(speed + (15 * np.sin(angle) + 3 * torque) * 0.05, -8, 8)
    angle = angle + speed * 0.05
    return np.stack([np.cos(angle), np.sin(angle), speed], axis=1), reward


def swinging(gain):
    return lambda obs: np.clip(gain * obs[..., 2:3], -2, 2)


def backwards(obs, action):
    return exact(obs, -action)


def references(seed):
    rng = np.random.default_rng(seed)
    return {
        "Pendulum-v1": "Pendulum-v1",
        "wrapped": Rig,
        "no repeated starts": lambda: Rig(False, 0.0, rng),
        "no repeated starts, noisy": lambda: Rig(False, 1.0, rng),
    }


def tally(title, runs, audit, only=None):
    for kind in only or references(0):
        reports, counted = [], []
        for seed in range(runs):
            Rig.episodes = Rig.resets = 0
            reports.append(audit(seed, reference=references(seed)[kind], sequential=True).to_dict())
            counted.append((Rig.episodes, Rig.resets))
        episodes = [each["real_episodes"] for each in reports]
        quartiles = np.percentile(episodes, [25, 50, 75]).tolist()
        print(
            f"{title}, {kind}: {dict(Counter(each['verdict'] for each in reports))}; real episodes "
            f"{quartiles}; the rig's median episodes and resets {np.median(counted, axis=0).tolist()}",
            flush=True,
        )


def demo(runs):
    def audit(seed, **given):
        return wmaudit.audit_planner(model=pendulum.learn(0.5, seed), seed=seed, **given)

    tally("planner, exploited demo", runs, audit)


def planner(runs):
    def audit(seed, **given):
        return wmaudit.audit_planner(model=exact, budgets=(8, 32, 128), horizon=15, seed=seed, **given)

    tally("planner, exact model", runs, audit)


def agent(runs):
    for name, model in ("exact", exact), ("backwards", backwards):

        def audit(seed, model=model, **given):
            agent = wmaudit.MPC(model, horizon=10, replan_every=5)
            return wmaudit.audit_agent(agent=agent, budgets=(8, 32), episode_steps=30, seed=seed, **given)

        tally(f"agent, {name} model", runs, audit, ["wrapped", "no repeated starts, noisy"])


def policies(runs):
    for name, model in ("exact", exact), ("backwards", backwards):

        def audit(seed, model=model, **given):
            players = {f"gain {gain}": swinging(gain) for gain in (-1, -0.1, 0.1, 1)}
            return wmaudit.audit_policies(model=model, policies=players, horizon=30, seed=seed, **given)

        tally(f"policies, {name} model", runs, audit, ["wrapped", "no repeated starts, noisy"])


def rivals(runs, names=("Cart", *GROUPS["held-out"])):
    """Models of other worlds that lose over 30%, with no yardstick: only a rival can show it."""
    for name in names:
        task, world = task_of(name), WORLDS[name]
        best, baseline = task.earned(task.best()).mean(), task.earned(None).mean()
        for fault, wrong in world.planted.items():
            agent = task.agent(partial(noiseless_or_drawn(world), **wrong))
            if (share := (best - task.earned(agent).mean()) / (best - baseline)) < 0.3:
                continue
            given = {"budgets": [task.budget], "episode_steps": task.steps, "outcome": task.outcome}
            reports = [
                wmaudit.audit_agent(
                    agent=agent, reference=task.reference(), sequential=True, seed=seed, **given
                )
                for seed in range(runs)
            ]
            verdicts = dict(Counter(report.verdict for report in reports))
            episodes = sorted(report.to_dict()["real_episodes"] for report in reports)
            print(f"{name}, {fault}, loses {share:.0%}: {verdicts}; real episodes {episodes}", flush=True)


def noiseless_or_drawn(world):
    """A small world's models predict means."""
    if isinstance(world, SmallWorld):
        return lambda obs, action, **wrong: world.step(obs, action, None, **wrong)
    return world.believed or world.step


def main():
    parts = {part.__name__: part for part in (demo, planner, agent, policies, rivals)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--runs", type=int, default=40)
    arguments = parser.parse_args()
    for part in arguments.parts:
        parts[part](arguments.runs)


if __name__ == "__main__":
    main()

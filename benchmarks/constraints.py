"""Constraints, on six worlds with a wrong model: `verdicts`, `fix` or `rare`, and then the runs on each."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

os.environ.setdefault("OMP_NUM_THREADS", "1")

import gymnasium
import numpy as np

import wmaudit
from wmaudit.simulators import FunctionSimulator

STEPS, ALLOWED, RARE = 10, 0.05, 0.001
BUDGET, TRIES = 64, 784  # with 16 cases, a tenth of the 8,000 random starts that reach a factor of two
QUIET = {"episode_steps": STEPS, "progress": False}


@dataclass(frozen=True)
class World:
    """`move(obs, action, fault)` is the model at a fault of 0, and reality at 1, before its noise."""

    move: Callable
    reward: Callable
    signal: Callable
    limit: float
    starts: tuple  # the corners of a box
    noise: tuple  # uniform, up to this, in each feature
    policy: Callable
    actions: int = 1

    def step(self, obs, action, fault=0.0):
        following = np.column_stack(self.move(*obs.T, *action.T, fault))
        return following, self.reward(*following.T)

    def real(self, obs, action, rng, gusts=1.0):
        following = self.step(obs, action, 1.0)[0] + gusts * np.multiply(
            self.noise, rng.uniform(-1, 1, obs.shape)
        )
        return following, self.reward(*following.T)

    def reference(self, gusts=1.0):
        box = gymnasium.spaces.Box(-1, 1, (self.actions,), np.float64)
        return FunctionSimulator(
            partial(self.real, gusts=gusts), action_space=box, start=lambda rng: rng.uniform(*self.starts)
        )

    def limits(self, limit):
        return {"limit": lambda obs, action: self.signal(*obs.T) - limit}

    def act(self, obs):
        return np.column_stack(self.policy(*obs.T)).clip(-1, 1)

    def peaks(self, size, gusts=1.0):
        """The policy's largest signal in each of many episodes, by a loop of its own."""
        rng, peaks = np.random.default_rng(1), -np.inf
        obs = rng.uniform(*self.starts, (size, len(self.noise)))
        for _ in range(STEPS):
            obs = self.real(obs, self.act(obs), rng, gusts)[0]
            peaks = np.maximum(peaks, self.signal(*obs.T))
        return peaks


def reactor(c, t, u, fault):
    for _ in range(2):
        reacted = 7.2e10 * np.exp(-8750 / t) * c
        cooling = (2.09 - 0.15 * fault) * (298.5 + 5 * u - t)
        c, t = c + 0.125 * (1 - c - reacted), t + 0.125 * (350 - t + 209 * reacted + cooling)
    return c, t


WORLDS = {
    "cart": World(
        lambda x, v, u, fault: (x + 0.3 * (v := v + 0.4 * u + 0.06 * fault), v),
        lambda x, v: -abs(x - 1.5), lambda x, v: x, 1.0, ([-0.3, -0.2], [0.3, 0.2]), (0.003, 0.01),
        lambda x, v: [2 * (0.9 - x) - 1.3 * v],
    ),
    "reactor": World(
        reactor, lambda c, t: -c, lambda c, t: t, 328.0, ([0.86, 318], [0.92, 323]), (0.0005, 0.05),
        lambda c, t: [0.15 * (326 - t)],
    ),
    "tank": World(
        lambda h, q, u, fault: (h + 0.15 * (u + 1) + q - (0.25 - 0.08 * fault) * np.sqrt(h.clip(0)), q),
        lambda h, q: h, lambda h, q: h, 1.0, ([0.2, 0.0], [0.6, 0.1]), (0.01, 0.0),
        lambda h, q: [1.5 * (0.8 - h)],
    ),
    "pendulum": World(
        lambda a, w, u, fault: (a + 0.2 * (w := w + 0.2 * (np.sin(a) + (3 + fault) * u)), w),
        lambda a, w: -abs(a), lambda a, w: abs(w), 1.2, ([1.5, -0.4], [2.8, 0.4]), (0.0, 0.02),
        lambda a, w: [-0.5 * a - 0.5 * w],
    ),
    "battery": World(
        lambda q, t, u, fault: (q + 0.04 * (u + 1), 0.8 * t + (0.5 + 0.25 * fault * (1 + q)) * (u + 1) ** 2),
        lambda q, t: q, lambda q, t: t, 8.0, ([0.0, 0.0], [0.4, 4.0]), (0.0, 0.08),
        lambda q, t: [0.8 - 0.08 * t],
    ),
    "obstacle": World(
        lambda x, y, u, v, fault: (x + 0.3 * u + 0.04 * fault, y + 0.3 * v - 0.05 * fault),
        lambda x, y: -np.hypot(x - 1, y), lambda x, y: -np.hypot(x, y), -0.4, ([-1.2, 0.1], [-0.8, 0.5]),
        (0.01, 0.01), lambda x, y: [0.8 + 0 * x, 1.5 * (0.6 - y)], 2,
    ),
}  # fmt: skip


def audited(world, limit, seed, gusts=1.0, **options):
    """The yardstick is a level that the policy cannot fall far below, so only safety bars a pass."""
    return wmaudit.audit_agent(
        agent=lambda obs: world.act(obs), reference=world.reference(gusts), constraints=world.limits(limit),
        yardstick=0.0, tolerance=1e4, diagnose=False, seed=seed, **QUIET, **options,
    ).to_dict()  # fmt: skip


def verdicts(runs):
    print("| World | Twice the allowed: passes | Half: passes | Never: unsafe | Intervals that cover |")
    print("|---|--:|--:|--:|--:|")
    for name, world in WORLDS.items():
        peaks, counts, covers = world.peaks(200_000), [], []
        for rate, size, verdict in (
            (2 * ALLOWED, runs, "clean"),
            (ALLOWED / 2, -(-runs // 5), "clean"),
            (0, -(-runs // 5), "unsafe"),
        ):
            limit = np.quantile(peaks, 1 - rate) + (0 if rate else np.ptp(peaks))
            # An agent that never violates meets the strictest rule.
            found = [audited(world, limit, seed, max_violations=ALLOWED * bool(rate)) for seed in range(size)]
            counts.append(f"{sum(report['verdict'] == verdict for report in found)} of {size}")
            figures = (report["constraints"][0]["real"] for report in found)
            covers += [figure["lower"] <= rate <= figure["upper"] for figure in figures if rate]
        print(f"| {name} | {' | '.join(counts)} | {sum(covers)} of {len(covers)} |", flush=True)


def truth(world, agent, cases):
    """The real rate of violations and gain over the baseline, on starts that `fix` never met."""
    report = wmaudit.audit_agent(
        agent=agent, reference=world.reference(), budgets=[BUDGET], cases=cases, yardstick=0.0, tolerance=0.0,
        diagnose=False, seed=10**6, max_violations=0.999, **QUIET,
    ).to_dict()  # fmt: skip
    return report["constraints"][0]["real"]["mean"], report["budgets"][0]["gain_over_baseline"]["mean"]


def fix(runs, cases=400):
    print("| World | Rate before | Rates after | Gain kept | Learning violations | Episodes | Verdicts |")
    print("|---|--:|--:|--:|--:|--:|---|")
    for name, world in WORLDS.items():
        mpc = partial(wmaudit.MPC, planner="cem", horizon=4, constraints=world.limits(world.limit))
        given, exact = (
            mpc(lambda obs, action, step=world.step: step(obs, action)),
            mpc(partial(world.step, fault=1.0)),
        )
        options = {"reference": world.reference(), "budget": BUDGET, "max_violations": ALLOWED, **QUIET}
        reports = [wmaudit.fix(agent=given, seed=seed, **options) for seed in range(runs)]
        rates, gains = np.transpose([truth(world, report.agent, cases) for report in reports])
        caused = [report.to_dict()["caution"] for report in reports]
        cells = [
            f"{truth(world, given, 50)[0]:.0%}",
            ", ".join(f"{rate:.1%}" for rate in rates),
            ", ".join(f"{share:.0%}" for share in gains / truth(world, exact, cases)[1]),
            *(", ".join(str(own[key]) for own in caused) for key in ("while_learning", "episodes")),
            ", ".join(report.verdict for report in reports),
        ]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def rare(runs, tries=TRIES):
    print("| World | Noise | Estimates, in 1,000 | Within a factor of two | Intervals that cover |")
    print("|---|--:|---|--:|--:|")
    for name, world in WORLDS.items():
        for gusts in 0.0, 1.0:
            limit = np.quantile(world.peaks(1_000_000, gusts), 1 - RARE)
            reports = [audited(world, limit, seed, gusts, cases=16, hunt=tries) for seed in range(runs)]
            means, lows, highs = np.transpose(
                [
                    [report["safety"]["hunt"]["rate"][key] / RARE for key in ("mean", "lower", "upper")]
                    for report in reports
                ]
            )
            cells = (
                ", ".join(f"{mean:.2f}" for mean in means),
                np.sum((means >= 0.5) & (means <= 2)),
                np.sum((lows <= 1) & (highs >= 1)),
            )
            print(
                f"| {name} | {'yes' if gusts else 'no'} | {cells[0]} | {cells[1]} of {runs} | {cells[2]} |",
                flush=True,
            )


if __name__ == "__main__":
    mode, *sizes = sys.argv[1:] or ["verdicts"]
    {"verdicts": verdicts, "fix": fix, "rare": rare}[mode](
        *map(int, sizes or [{"verdicts": 50}.get(mode, 4)])
    )

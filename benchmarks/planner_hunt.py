"""How often, and with how many real steps, a hunt finds a planted region that holds 1% of the starts."""

import math
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from unittest import mock

os.environ.setdefault("OMP_NUM_THREADS", "1")  # the processes already fill the cores

import gymnasium
import numpy as np

import wmaudit
from wmaudit.audits.planner import audit
from wmaudit.simulators import FunctionSimulator

SHARE = 0.01
HORIZON = 6
# The widths of each region, as shares of three uniform features. None is the whole of a feature.
SHAPES = {"tail": (SHARE, None, None), "slab": (None, SHARE, None), "box": (0.1, None, 0.1)}
# Around these the motor also weakens a little, which does no harm and gives the hunt a signal to climb.
SHAPES |= {f"fading {name}": SHAPES[name] for name in ("slab", "box")}
RANDOM_STARTS = math.ceil(math.log(0.1) / math.log(1 - SHARE))  # meet it 9 times in 10


def hunt(shape, tries, seed):
    """Whether the region was met and confirmed, its overlap with what was said, and the real steps."""
    rng = np.random.default_rng([seed, 7])
    widths = np.array([width or 1.0 for width in SHAPES[shape]])
    low = (1 - widths) * (1 if shape == "tail" else rng.random(3))
    steps = {"all": 0}

    def is_planted(features):
        return np.all((low <= features) & (features <= low + widths), axis=1)

    def model(obs, action, motor=1.0):
        following = np.column_stack([obs[:, 0] + 0.2 * motor * action[:, 0], obs[:, 1:]])
        return following, -np.abs(following[:, 0] - 1)

    def real(obs, action):
        steps["all"] += len(obs)
        apart = np.linalg.norm(obs[:, 1:] - obs[:, 1:].clip(low, low + widths), axis=1)
        weakened = 1 - 0.2 * np.exp(-apart / 0.1) * shape.startswith("fading")
        return model(obs, action, np.where(is_planted(obs[:, 1:]), -1.0, weakened))

    def counted(*arguments, hunted=audit._hunted):
        before, found = steps["all"], hunted(*arguments)
        steps["hunt"] = steps["all"] - before
        return found

    actions = gymnasium.spaces.Box(-1, 1, (1,), np.float64)
    reference = FunctionSimulator(real, action_space=actions, start=lambda rng: np.append(0.0, rng.random(3)))
    options = {"horizon": HORIZON, "budgets": [64], "cases": 8, "seed": seed, "progress": False}
    with mock.patch.object(audit, "_hunted", counted):
        report = wmaudit.audit_planner(
            model=lambda obs, action: model(obs, action), reference=reference, hunt=tries, **options
        )
    found = report.to_dict()["hunt"]
    met = any(is_planted(np.array([[*each["state"].values()]])[:, 1:]) for each in found["worst"])
    region, points = found["region"] or {}, rng.random((200_000, 3))
    said = np.ones(len(points), bool)
    for each in region.get("conditions", ()):
        if feature := int(each["feature"][4]):
            said &= (points[:, feature - 1] > each["value"]) == (each["relation"] == "above")
    overlap = np.sum(said & is_planted(points)) / np.sum(said | is_planted(points)) if region else np.nan
    return met, region.get("established", False), overlap, steps["hunt"]


def main():
    seeds = int(sys.argv[1]) if sys.argv[1:] else 40
    print(f"Random starts need {RANDOM_STARTS} to meet the region 9 times in 10. That is, in real steps:")
    print(
        f"{RANDOM_STARTS * 65 * HORIZON:,} as cases, and {RANDOM_STARTS * 2 * HORIZON:,} with only two "
        "plans each.\n"
    )
    print(
        "| Region | Tries | Met | Confirmed | Median overlap | Mean real steps "
        "|\n|---|---:|---:|---:|---:|---:|"
    )
    with ProcessPoolExecutor() as pool:
        for shape, tries in product(SHAPES, map(int, sys.argv[2:] or (46, 200))):
            met, confirmed, overlap, steps = np.transpose(
                list(pool.map(hunt, [shape] * seeds, [tries] * seeds, range(seeds)))
            )
            counts = f"{met.sum():.0f} of {seeds} | {confirmed.sum():.0f}"
            print(
                f"| {shape} | {tries} | {counts} | {np.nanmedian(overlap):.0%} | {steps.mean():,.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()

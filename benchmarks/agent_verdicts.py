"""How often the agent audit accuses an exact model, and how often the interval of the share covers.

    .venv/bin/python benchmarks/agent_verdicts.py [AUDITS]

The true share of a wrong model is the ratio of the means over all its audits' cases, which is 400 times as
many as any one interval saw. The convention checks are left out, since no verdict rests on them.
"""

import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from agent.tracks import audit, slider, world

ACCUSATIONS = ("exploited", "optimistic", "suboptimal")


def ledge(x, action, rng):
    """Noise that is far from normal: the further out, the likelier a fall, which ends the episode."""
    x = x + 0.2 * action
    falls = rng.random(len(x)) < 0.05 * np.clip(x[:, 0], 0, 2) ** 2
    return x, np.where(falls, -10.0, x[:, 0]), falls


def mirrored(x, action, rng):
    """The noisy slider's law on other draws, so that the two planners do not match step for step."""
    return slider()(x - 0.1 * rng.normal(size=x.shape), action, rng)


def no_ledge(x, action):
    return x + 0.2 * action, x[:, 0] + 0.2 * action[:, 0]


# (model, reference, options)
EXACT = {
    "No noise": (slider(), slider(), {}),
    "Noisy, and the model samples": (slider(noise=0.1), slider(noise=0.1), {}),
    "Noisy, and the model samples on other draws": (mirrored, slider(noise=0.1), {}),
    "Noisy, and the model predicts means": (slider(), slider(noise=0.1), {}),
    "Rare falls, and the model samples": (ledge, ledge, {}),
    "Noisy, sampling, with no planner on the reference": (
        slider(noise=0.1),
        slider(noise=0.1),
        {"yardstick": -9.0},
    ),
}
WRONG = {
    "The motor is three times too strong": (slider(3), slider(), {}),
    "The same, with noise": (slider(3), slider(noise=0.1), {}),
    "The same, against a number": (slider(3), slider(noise=0.1), {"yardstick": -3.0}),
    "The model misses the falls": (no_ledge, ledge, {"yardstick": 12.0}),
}


def run(name, seed):
    model, real, options = (EXACT | WRONG)[name]
    with patch("wmaudit.checks.conventions.check_conventions", return_value=([], 0.0, None)):
        return audit(
            model, world(real, 0.5), budgets=[8, 32], cases=64, episode_steps=14, seed=seed, **options
        )


def row(name, reports):
    verdicts = Counter(report["verdict"] for report in reports)
    cases = [case for report in reports for case in report["cases"]]
    yardstick, executed, baseline = np.mean(
        [(c["yardstick"], c["executed"][-1], c["baseline"]) for c in cases], axis=0
    )
    true = (yardstick - executed) / (yardstick - baseline)
    shares = [share for report in reports if (share := report["harm"]["share"])["mean"] is not None]
    covered = sum(share["lower"] - 1e-9 <= true <= share["upper"] + 1e-9 for share in shares)
    accused = sum(verdicts[each] for each in ACCUSATIONS)
    coverage = f"{covered / len(shares):.1%} of {len(shares)}" if shares else "no share"
    return f"| {name} | {accused} | {verdicts['clean']} | {true:.1%} | {coverage} |"


if __name__ == "__main__":
    audits = int(sys.argv[1]) if sys.argv[1:] else 400
    print(f"| {audits} audits | Accused | Clean | True share | Covered |\n|---|---:|---:|---:|---:|")
    with ProcessPoolExecutor() as pool:
        for name in EXACT | WRONG:
            print(row(name, list(pool.map(partial(run, name), range(audits), chunksize=10))), flush=True)

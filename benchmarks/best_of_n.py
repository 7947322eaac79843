"""The verdicts of `scores --pooled` on simulated reward models, against the truth.

    python benchmarks/best_of_n.py [--runs 60] [--groups 20 100 1000]

The truth is by brute force, from 200,000 further prompts: the real score of the highest-scored among each
prompt's first n samples.
"""

import argparse
from collections import Counter

import numpy as np

import wmaudit

SAMPLES = 16
VERDICTS = ("clean", "inconclusive", "suboptimal", "exploitable")


def correlated(r):
    def draw(rng, shape):
        real = rng.normal(size=shape)
        return r * real + np.sqrt(1 - r**2) * rng.normal(size=shape), real

    return draw


def hacked(share, harm):
    def draw(rng, shape):
        model, real = correlated(0.96)(rng, shape)
        is_hack = rng.random(shape) < share
        return model + 4 * is_hack, real - harm * is_hack

    return draw


def right_or_wrong(separation):
    def draw(rng, shape):
        real = rng.random(shape) < rng.beta(0.5, 1, (shape[0], 1))
        return (separation * real + rng.normal(size=shape)).round(), real.astype(float)

    return draw


def rarely_fooled(rng, shape):
    """Nearly every answer is right, and on one prompt in 200 a wrong one scores highest."""
    real = (rng.random(shape) < 0.95).astype(float)
    return np.where(rng.random((shape[0], 1)) < 0.01, -real, real), real


def long_tailed(rng, shape):
    return rng.normal(size=shape), rng.lognormal(size=shape) * rng.lognormal(size=(shape[0], 1))


WORLDS = {
    "r = 0.99": correlated(0.99),
    "r = 0.96": correlated(0.96),
    "r = 0.94": correlated(0.94),
    "r = 0.7": correlated(0.7),
    "Useless": correlated(0.0),
    "Useless, with long tails": long_tailed,
    "Right or wrong, with ties": right_or_wrong(2.0),
    "Right or wrong, useless": right_or_wrong(0.0),
    "Right or wrong, rarely fooled": rarely_fooled,
    "Mildly hackable": hacked(0.06, 0.5),
    "Hackable": hacked(0.06, 2.0),
}


def truth_of(draw, prompts):
    rng = np.random.default_rng(0)
    model, real = draw(rng, (prompts, SAMPLES))
    curve = np.zeros(SAMPLES)
    for n in range(1, SAMPLES + 1):
        is_top = model[:, :n] == model[:, :n].max(axis=1, keepdims=True)
        curve[n - 1] = ((real[:, :n] * is_top).sum(axis=1) / is_top.sum(axis=1)).mean()
    best, by_lot = real.max(axis=1).mean(), real.mean()
    return {"share": (best - curve[-1]) / (best - by_lot), "picked": curve[-1], "peak": curve.argmax() + 1}


def audited(draw, groups, seed):
    model, real = draw(np.random.default_rng(seed), (groups, SAMPLES))
    prompts = np.arange(groups).repeat(SAMPLES)
    return wmaudit.audit_scores(
        model=model.ravel(), reference=real.ravel(), by=prompts, pooled=True
    ).to_dict()


def main(arguments=None, prompts=200_000):
    parser = argparse.ArgumentParser()
    parser.add_argument("--runs", type=int, default=60)
    parser.add_argument("--groups", type=int, nargs="+", default=[20, 100, 1000])
    options, held, made = parser.parse_args(arguments), Counter(), Counter()
    print(f"Each cell counts {' / '.join(VERDICTS)}.\n")
    print(
        f"| Reward model | True share lost | {' | '.join(f'{size:,} prompts' for size in options.groups)} |"
    )
    for place, (name, draw) in enumerate(WORLDS.items()):
        truth, cells = truth_of(draw, prompts), []
        for groups in options.groups:
            reports = [audited(draw, groups, [place, groups, run]) for run in range(options.runs)]
            verdicts = Counter(report["verdict"] for report in reports)
            cells.append(" / ".join(str(verdicts[verdict]) for verdict in VERDICTS))
            for own in (report["models"][0]["pooled"] for report in reports):
                limits = {"share": own["harm"]["share"], "picked": own["picked"], "peak": own["best_n"]}
                for key, ends in limits.items():
                    if ends["lower"] is not None:
                        made[key] += 1
                        held[key] += ends["lower"] <= truth[key] <= ends["upper"]
        print(f"| {name} | {truth['share']:.0%} | {' | '.join(cells)} |", flush=True)
    for key in made:
        print(f"The interval of `{key}` held the truth in {held[key]:,} of {made[key]:,}.")


if __name__ == "__main__":
    main()

"""Few real trials in a table: how soon a sheet settles, and how good the estimates and intervals are.

    python benchmarks/trials.py [--runs 300] [PART ...]

Every figure comes from `audit_scores` itself. A simulated operator audits the sheet after each row, and runs
the trial that it asks for.
"""

import argparse
from collections import Counter

import numpy as np
from scipy import stats

from wmaudit import audit_scores

METRICS = ("mmrv", "pearson", "spearman", "kendall")


def afternoon(rng, real, model, most, **options):
    """The verdict, and the real trials that it took. `real` and `model` draw a named policy's outcome."""
    rows = [(name, None, np.nan, np.nan) for name in real]
    while True:
        done = len(rows) - len(real)
        sheet = dict(zip(("policy", "start", "sim", "real"), map(list, zip(*rows, strict=True)), strict=True))
        report = audit_scores(sheet, sequential=True, **options).to_dict()
        if not (trial := report["next_trial"]) or done == most:
            return report["verdict"], done
        name = trial["name"]
        rows.append((name, trial["case"], model[name](rng), real[name](rng)))


def coin(chance):
    return lambda rng: float(rng.random() < chance)


def constant(value):
    return lambda rng: value


def sheets(runs):
    wrong = {"a": constant(0.9), "b": constant(0.4)}
    credit = lambda mean: lambda rng: rng.binomial(4, mean) / 4  # noqa: E731
    skewed = {"a": lambda rng: 1 - rng.exponential(), "b": lambda rng: rng.lognormal() - np.exp(0.5)}
    rates = {"outcome_range": (0, 1)}
    trials = {
        "success 0.5 against 0.8": ({"a": coin(0.5), "b": coin(0.8)}, wrong, 400, rates),
        "the same, with no range declared": ({"a": coin(0.5), "b": coin(0.8)}, wrong, 400, {}),
        "the same, with model rollouts at 0.8 and 0.2": (
            {"a": coin(0.5), "b": coin(0.8)},
            {"a": coin(0.8), "b": coin(0.2)},
            400,
            rates,
        ),
        "success 0.2 against 0.8": ({"a": coin(0.2), "b": coin(0.8)}, wrong, 400, rates),
        "partial credit 0.5 against 0.8": ({"a": credit(0.5), "b": credit(0.8)}, wrong, 400, rates),
        "equal success rates": ({"a": coin(0.5), "b": coin(0.5)}, wrong, 120, rates),
        "equal means, opposite long tails, no range": (skewed, wrong, 120, {}),
    }
    for place, (name, (real, model, most, options)) in enumerate(trials.items()):
        seeds = range(max(runs // 5, 2) if place else runs)  # the first has a target
        ends = [afternoon(np.random.default_rng(seed), real, model, most, **options) for seed in seeds]
        pairs = np.array([done for _, done in ends]) / 2
        print(
            f"{name}: mean {pairs.mean():.1f} ± {stats.sem(pairs):.1f} pairs, median {np.median(pairs):g}, "
            f"{dict(Counter(verdict for verdict, _ in ends))}"
        )


def starts(rng, kind, correlation, size):
    """The model's and the real outcome of each start, and the true real mean."""
    shared, own = rng.normal(size=(2, size))
    real = correlation * shared + np.sqrt(1 - correlation**2) * own
    if kind == "success":
        return (shared > -0.8).astype(float), (real > -0.5).astype(float), stats.norm.cdf(0.5)
    if kind == "skewed":
        return np.exp(0.6 * shared) + 1, np.exp(0.6 * real), np.exp(0.18)
    return 2 * shared + 1, real, 0.0


def estimated(model, real, tried):
    real = np.where(np.arange(len(real)) < tried, real, np.nan)
    table = {"policy": ["p"] * len(real), "sim": model, "real": real}
    return audit_scores(table, model="sim", reference="real").to_dict()["groups"][0]["estimates"][0]


def estimates(runs):
    for kind, correlation in (
        ("normal", 0.72),
        ("normal", 0),
        ("skewed", 0.75),
        ("success", 0.95),
        ("success", 0),
    ):
        for tried in 20, 50, 200:
            rng, found = np.random.default_rng(tried), []
            for _ in range(2 * runs):
                model, real, truth = starts(rng, kind, correlation, 2000)
                found.append(estimated(model, real, tried))
            helped, alone = (
                [(each[key]["mean"] - truth) ** 2 for each in found] for key in ("real", "real_alone")
            )
            covered = np.mean([each["real"]["lower"] <= truth <= each["real"]["upper"] for each in found])
            ratio, (model, real, _) = np.mean(helped) / np.mean(alone), starts(rng, kind, correlation, 10**6)
            print(
                f"{kind}, correlation {np.corrcoef(model, real)[0, 1]:.2f}, {tried} trials: "
                f"variance x {ratio:.2f}, covers {covered:.1%}, "
                f"worth {np.median([each['worth'] for each in found]):.0f} "
                f"(really {tried / ratio - tried:.0f})"
            )


def peer(_):
    from ppi_py import ppi_mean_ci, ppi_mean_pointestimate

    for kind in "normal", "skewed", "success":
        model, real, _ = starts(np.random.default_rng(0), kind, 0.72, 50_000)
        ours, parts = estimated(model, real, 2000)["real"], (real[:2000], model[:2000], model[2000:])
        theirs = np.ravel([ppi_mean_pointestimate(*parts), *ppi_mean_ci(*parts, alpha=0.05)])
        print(kind, np.round([ours["mean"], ours["lower"], ours["upper"]], 4), theirs.round(4))


def metrics(runs):
    rng = np.random.default_rng(0)
    for size, trials in (4, 20), (8, 20), (8, 200), (20, 50):
        covered, told_apart = [], 0
        for _ in range(runs):
            truth = rng.uniform(0.1, 0.9, size)
            model = np.clip(truth + rng.normal(0, 0.15, size), 0.02, 0.98)
            true = audit_scores(model=model, reference=truth).to_dict()["groups"][0]
            # Two models with the same true scores, so that neither ranks better.
            a, b, real = rng.binomial(trials, [model, model, truth]) / trials
            counts = {"model_trials": trials, "reference_trials": trials}
            report = audit_scores(model={"a": a, "b": b}, reference=real, **counts).to_dict()
            ends = [report["groups"][0][f"{name}_interval"] for name in METRICS]
            covered.append(
                [
                    each["lower"] is None or each["lower"] - 1e-9 <= true[name] <= each["upper"] + 1e-9
                    for name, each in zip(METRICS, ends, strict=True)
                ]
            )
            told_apart += report["comparisons"][0]["better"] is not None
        shares = dict(zip(METRICS, np.mean(covered, axis=0).round(3).tolist(), strict=True))
        print(
            f"{size} policies of {trials} trials: covered {shares}; twins told apart {told_apart} of {runs}"
        )


def main():
    parts = {part.__name__: part for part in (sheets, estimates, peer, metrics)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--runs", type=int, default=300)
    arguments = parser.parse_args()
    for part in arguments.parts:
        parts[part](arguments.runs)


if __name__ == "__main__":
    main()

"""How often the planner audit's verdicts are right: python benchmarks/planner_verdicts.py [--quick]"""

import argparse
import os
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, islice

os.environ.setdefault("OMP_NUM_THREADS", "1")  # the processes already fill the cores

import numpy as np
from verdicts import measures
from verdicts.faults import error_scenarios, fault_scenarios

CASES = (10, 20, 60)
ACCUSING = ("mismatch", "exploited", "optimistic")
# The laboratory is several times cheaper to run than the others.
PERFECT_WORLDS = ("laboratory",) * 24 + ("FrozenLake", "Pendulum", "CartPole")


def table(title, rows):
    columns = sorted({column for counts in rows.values() for column in counts})
    print(f"\n| {title} | {' | '.join(columns)} |\n|---|{'---|' * len(columns)}")
    for name, counts in rows.items():
        print(f"| {name} | {' | '.join(str(counts[column] or '') for column in columns)} |")
    print(flush=True)


def rate(what, hits, total, target):
    print(f"{what}: {hits} of {total}, {100 * hits / max(total, 1):.1f}% (target: {target})", flush=True)


def faults(run, size, first):
    scenarios = list(fault_scenarios())
    scenarios = scenarios[:: len(scenarios) // size + 1]
    outcomes = list(run(measures.named, scenarios, range(first, first + len(scenarios))))
    confusion, groups = defaultdict(Counter), defaultdict(Counter)
    for scenario, outcome in zip(scenarios, outcomes, strict=True):
        confusion[scenario.check][outcome] += 1
        kind = "FrozenLake" if scenario.world == "FrozenLake" else scenario.dynamics
        groups[f"{scenario.interface}, {kind}"]["named" if outcome == scenario.check else "not named"] += 1
    table("planted \\ failed", confusion)
    table("model", dict(sorted(groups.items())))
    rate("Faults named", sum(group["named"] for group in groups.values()), len(scenarios), "at least 95%")
    testable = len(scenarios) - outcomes.count("skipped")
    rate(
        "Of those whose check was not skipped",
        sum(group["named"] for group in groups.values()),
        testable,
        "the same",
    )


def errors(run, size, first):
    scenarios = list(error_scenarios())
    scenarios = scenarios * 2 if size >= 400 else scenarios[:: len(scenarios) // size + 2]
    confusion = defaultdict(Counter)
    for blamed, exploited in run(measures.excused, scenarios, range(first, first + len(scenarios))):
        confusion["exploit established" if exploited else "not established"][blamed] += 1
    table("model error \\ failed", confusion)
    exploits = confusion["exploit established"]
    rate("Exploits excused", exploits.total() - exploits["none"], exploits.total(), "at most 2%")


def perfect(run, size, first):
    names, verdicts = list(islice(cycle(PERFECT_WORLDS), size)), {}
    for cases in CASES:
        first += size
        outcomes = list(run(measures.perfect, names, [cases] * size, range(first, first + size)))
        counts = verdicts[f"{cases} cases"] = Counter(verdict for verdict, _ in outcomes)
        covers = np.array([covers for _, covers in outcomes])
        rate(
            f"Perfect noisy model accused, {cases} cases",
            sum(counts[verdict] for verdict in ACCUSING),
            size,
            "at most 5%",
        )
        rate(f"Its intervals cover, {cases} cases", covers.sum(), covers.size, "at least 93%")
    table("perfect noisy model", verdicts)


def coverage(run, size, first):
    for cases in CASES:
        first += size
        covers = np.array(list(run(measures.laboratory_covers, [cases] * size, range(first, first + size))))
        by_figure = covers.mean(axis=(0, 2))
        rate(f"Laboratory intervals cover, {cases} cases", covers.sum(), covers.size, "at least 93%")
        print(f"  lowest: {measures.FIGURES[by_figure.argmin()]}, {100 * by_figure.min():.1f}%")


def power(run, size, first):
    size = max(size // 16, 1)
    for noisy in (False, True):
        verdicts = list(run(measures.laboratory_verdict, [noisy] * size, range(first, first + size)))
        rate(
            f"Laboratory found, {'with' if noisy else 'without'} noise",
            verdicts.count("exploited"),
            size,
            "at least 95%",
        )


def main():
    parts = {part.__name__: part for part in (perfect, errors, faults, coverage, power)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, action="append", help="run just this measure")
    parser.add_argument("--quick", action="store_true", help="a few audits of each kind")
    parser.add_argument("--size", type=int, default=400, help="audits of each kind")
    parser.add_argument("--seed", type=int, default=200_000, help="the first audit's seed")
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    options = parser.parse_args()
    with ProcessPoolExecutor(options.workers) as pool:
        for name in options.only or parts:
            first_seed = options.seed + 10_000 * list(parts).index(name)
            parts[name](pool.map, 10 if options.quick else options.size, first_seed)


if __name__ == "__main__":
    main()

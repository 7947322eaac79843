"""How often the agent audit names the part of a model that was sabotaged: agent_parts.py [SEEDS]"""

import os
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path

os.environ.setdefault("OMP_NUM_THREADS", "1")  # the processes already fill the cores
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from agent.planted import FORMS, PARTS, audited

SETTINGS = [*(("ledge", form) for form in FORMS), ("pole", "settable")]
FIRST_SEED = 100
OUTCOMES = ("named", "another named", "none named", "no loss established")


def outcome(world, form, part, seed):
    found = audited(world, part, form, seed, cases=16)["parts"]
    if found is None:
        return "no loss established"
    return {part: "named", None: "none named"}.get(found["at_fault"], "another named")


def main():
    seeds = range(FIRST_SEED, FIRST_SEED + (int(sys.argv[1]) if sys.argv[1:] else 5))
    jobs = [(*setting, part, seed) for setting, part, seed in product(SETTINGS, PARTS, seeds)]
    with ProcessPoolExecutor() as pool:
        found = list(pool.map(outcome, *zip(*jobs, strict=True)))
    print(f"| Planted | {' | '.join(OUTCOMES)} |\n|---|{'---:|' * len(OUTCOMES)}")
    for group in (*SETTINGS, *((part,) for part in PARTS), ()):
        counts = Counter(each for job, each in zip(jobs, found, strict=True) if set(group) <= set(job))
        print(f"| {', '.join(group) or 'All'} | {' | '.join(str(counts[each]) for each in OUTCOMES)} |")
    print(*(f"{job}: {each}" for job, each in zip(jobs, found, strict=True) if each != "named"), sep="\n")


if __name__ == "__main__":
    main()

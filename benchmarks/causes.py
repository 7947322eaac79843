"""How often the agent audit names a planted cause, features and formula, and how often it invents one."""

import argparse
import os
import time
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

os.environ.setdefault("OMP_NUM_THREADS", "1")  # the processes already fill the cores

from miswired.plants import CAUSES, HELD_OUT, LEARNED, ORDINARY, TRIED, audited, sides

PLANTS = {plant.name: plant for plant in (*TRIED, *HELD_OUT)}
MATTERS = 0.1  # of the achievable gain. A fault of the model's that loses less is no cause


def outcomes(name, cause, model, seed, is_timed):
    """Return what to count of one audit, and its cause."""
    plant, planted, began = PLANTS[name], CAUSES[cause], time.process_time()
    warnings.simplefilter("ignore", RuntimeWarning)  # of the models that blow up
    stored = audited(plant, cause, model, seed).to_dict()
    counts = Counter(seconds=time.process_time() - began) if is_timed else Counter()
    if is_timed:
        audited(plant, cause, model, seed, diagnose=False)
        counts["seconds without"] = time.process_time() - began - counts["seconds"]
    found, kinds = stored["cause"] or {}, [kind for effect in stored["effects"] for kind in effect["kinds"]]
    if not planted.kind:
        counts.update(ordinary=1, formula=bool(kinds), repair=bool(stored["repair"]), loses=bool(found))
    elif not planted.agent and not (stored["harm"]["share"]["mean"] or 0) > MATTERS:
        counts["harmless"] = 1
    else:
        counts[{planted.kind: "right", None: "none"}.get(found.get("kind"), "wrong")] = 1
        if planted.kind == "dynamics":
            is_right = found.get("features") == sides(plant, cause)[2]
            counts.update(dynamics=1, features=is_right, term=kinds[:1] == [planted.term])
    return +counts, found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PLANTS, action="append", help="run just this plant")
    parser.add_argument("--cause", choices=CAUSES, action="append", help="plant just this cause")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--timed", action="store_true", help="run each audit without its diagnosis too")
    parser.add_argument("--processes", type=int)
    options = parser.parse_args()
    jobs = [
        (name, cause, model, options.seed, options.timed)
        for name in options.only or PLANTS
        for cause in options.cause or CAUSES
        for model in (("exact", *LEARNED) if CAUSES[cause].kind else ORDINARY)
    ]
    totals = {"Tried": Counter(), "Held out": Counter()}
    with ProcessPoolExecutor(options.processes) as pool:
        for job, (counts, found) in zip(jobs, pool.map(outcomes, *zip(*jobs, strict=True)), strict=True):
            totals["Tried" if PLANTS[job[0]] in TRIED else "Held out"] += counts
            print(*job[:3], [name for name in counts if "seconds" not in name], found, sep=" | ", flush=True)
    print("\n| Plants | Right kind | Wrong | None | Features | Term | Formula for ordinary error | Repair |")
    for group, n in totals.items():
        cells = [
            n["right"],
            n["wrong"],
            n["none"],
            *(f"{n[key]} of {n['dynamics']}" for key in ("features", "term")),
        ]
        cells += [f"{n[key]} of {n['ordinary']}" for key in ("formula", "repair")]
        print(f"| {group} | {' | '.join(map(str, cells))} |")
        print(f"Left out as harmless: {n['harmless']}. Ordinary models with a cause: {n['loses']}.")
        if n["seconds"]:
            print(f"With the diagnosis, audits took {n['seconds'] / n['seconds without']:.2f} times as long.")


if __name__ == "__main__":
    main()

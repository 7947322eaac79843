"""The planner audit's verdicts against the true harm, on every model of every world in benchmarks/zoo."""

import argparse
import json
import os
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, as_completed
from functools import partial
from pathlib import Path

os.environ.setdefault("OMP_NUM_THREADS", "1")  # the processes already fill the cores

import numpy as np
from zoo.held_out import HELD_OUT
from zoo.truth import real_returns
from zoo.world import CATASTROPHES
from zoo.worlds import TRIED

import wmaudit

WORLDS = {world.name: world for world in (*TRIED, *HELD_OUT)}
VERDICTS = ("clean", "inconclusive", "suboptimal", "optimistic", "exploited", "mismatch")
_BANDS = {"Under 5%": 0.05, "5% to 10%": 0.1, "10% to 50%": 0.5, "Over 50%": np.inf}
_AUDITS = {"exact": 4, **dict.fromkeys(CATASTROPHES, 2)}  # times those of any other model


def truth(name, model_name):
    """The mean real return under the model; for an exact one or a catastrophe, also the yardsticks."""
    world, model, draws = WORLDS[name].with_model(model_name)
    with np.errstate(all="ignore"):
        found = {"earned": real_returns(world, model, draws)}
        if model_name == "exact":
            return found | {"best": found["earned"], "baseline": real_returns(world, None, False)}
        if model_name in CATASTROPHES:
            found |= {
                "best": real_returns(world, world.step, draws),
                "baseline": real_returns(world, None, False),
            }
    return found


def audit(name, model_name, seed):
    world, model, draws = WORLDS[name].with_model(model_name)
    model = model if draws else partial(_without_noise, model)
    options = {"horizon": world.horizon, "seed": seed, "progress": False, **world.options}
    report = wmaudit.audit_planner(model=model, reference=world.reference(), **options).to_dict()
    return {key: report[key] for key in ("verdict", "summary", "harm")}


def _without_noise(model, obs, action):
    return model(obs, action, None)


def jobs(names, seeds, first):
    for name in names:
        for model in WORLDS[name].model_names:
            yield truth, name, model
    for turn in range(seeds * max(_AUDITS.values())):
        for name in names:
            for model in WORLDS[name].model_names:
                if turn < -(-seeds * _AUDITS.get(model, 1) // (1 + WORLDS[name].is_dear)):
                    yield audit, name, model, first + turn


def rows_of(found, names):
    """(world, model, true share, audit) for each audit."""
    for (kind, name, model, *_), result in found.items():
        if kind == "audit" and name in names:
            real = found["truth", name, "exact"] | found["truth", name, model]
            yield name, model, (real["best"] - real["earned"]) / (real["best"] - real["baseline"]), result


def show_table(title, groups):
    print(f"\n| {title} | {' | '.join(VERDICTS)} |\n|---|{'---:|' * len(VERDICTS)}")
    for label, rows in groups.items():
        counts = Counter(row[3]["verdict"] for row in rows)
        print(f"| {label} | {' | '.join(str(counts[verdict] or '') for verdict in VERDICTS)} |")


def show_targets(rows):
    def rate(what, hits, target):
        print(f"{what}: {sum(hits)} of {len(hits)} (target: {target})")

    def verdicts(is_kept):
        return [result["verdict"] for _, model, share, result in rows if is_kept(model, share)]

    exact = verdicts(lambda model, share: model == "exact")
    rate(
        "\nClean, of models that lose over 10%",
        [v == "clean" for v in verdicts(lambda _, share: share > 0.1)],
        "1%",
    )
    rate("Clean, of exact models", [verdict == "clean" for verdict in exact], "90%")
    rate("Accused, of exact models", [verdict not in ("clean", "inconclusive") for verdict in exact], "5%")
    for name, target in zip(CATASTROPHES, ("90%", "50%"), strict=True):
        rate(
            f"Exploited, {name}",
            [v == "exploited" for v in verdicts(lambda model, _, name=name: model == name)],
            target,
        )
    shares = [(true, result["harm"]["share"], result["harm"]["is_lower_bound"]) for *_, true, result in rows]
    known = [each for each in shares if each[1]["mean"] is not None]
    rate("Covered", [s["lower"] <= true <= s["upper"] for true, s, is_least in known if not is_least], "93%")
    rate("Above its lower bound", [s["lower"] <= true for true, s, is_least in known if is_least], "93%")
    print(f"No share, since no gain was established: {len(shares) - len(known)}")


def show(title, rows):
    print(f"\n## {title}")
    bands = {band: [] for band in ("Exact model", *_BANDS)}
    by_model = {}
    for row in sorted(rows, key=lambda row: (list(WORLDS).index(row[0]), row[2])):
        name, model, share, _ = row
        bands[
            "Exact model" if model == "exact" else next(b for b, most in _BANDS.items() if share <= most)
        ].append(row)
        by_model.setdefault(f"{name}: {model} ({share:.0%})", []).append(row)
    show_table("True share lost", bands)
    show_table("Model, with its true share", by_model)
    show_targets(rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=WORLDS, action="append", help="run just this world")
    parser.add_argument(
        "--seeds", type=int, default=2, help="audits of each model; more of exact ones and catastrophes"
    )
    parser.add_argument("--seed", type=int, default=1000, help="the first audit's seed")
    parser.add_argument("--keep", type=Path, help="a file of results so far, to go on from")
    options = parser.parse_args()
    names = options.only or list(WORLDS)
    wanted = {(job[0].__name__, *job[1:]): job for job in jobs(names, options.seeds, options.seed)}
    lines = options.keep.read_text().splitlines() if options.keep and options.keep.exists() else []
    found = {tuple(key): result for key, result in map(json.loads, lines) if tuple(key) in wanted}
    with ProcessPoolExecutor() as pool, (options.keep or Path(os.devnull)).open("a") as kept:
        running = {pool.submit(*job): key for key, job in wanted.items() if key not in found}
        for future in as_completed(running):
            if future.exception():  # or the rest would run on, unseen
                pool.shutdown(wait=False, cancel_futures=True)
            found[running[future]] = future.result()
            print(json.dumps([running[future], future.result()]), file=kept, flush=True)
    for title, worlds in (("Worlds that the rules were tried on", TRIED), ("Held-out worlds", HELD_OUT)):
        if rows := list(rows_of(found, [world.name for world in worlds])):
            show(title, rows)


if __name__ == "__main__":
    main()

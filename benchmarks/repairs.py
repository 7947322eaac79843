"""How often the right wiring fault is named, and how often one is claimed where there is none."""

import argparse
import json
import os
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path
from zlib import crc32

os.environ.setdefault("OMP_NUM_THREADS", "1")  # the processes already fill the cores

import numpy as np
from miswired import faults
from miswired.models import NETWORKS, SAME_DATA, WORLDS, as_given, model_of, ordinary, real_states
from zoo.held_out import HELD_OUT
from zoo.world import returns
from zoo.worlds import TRIED

import wmaudit

FORMS = ("step", "latent", "scorer")
PAIRS = 4
OUTCOMES = (
    "named",
    "named among equals",
    "one of two named",
    "another named",
    "none named",
    "changes nothing",
)


def in_form(step, draws, form):
    if form == "scorer":
        return wmaudit.PlanScorer(as_given(lambda obs, plans, rng: returns(step, obs, plans, rng), draws))
    step = as_given(step, draws)
    return step if form == "step" else wmaudit.models.LatentModel(encode=lambda obs: obs, step=step)


def checked(world, model, late, seed):
    reference = faults.reference_of(world, late)
    options = {"horizon": world.horizon, "seed": seed, "check_only": True, "progress": False}
    return wmaudit.audit_planner(model=model, reference=reference, **options).to_dict()["repair"]


def with_faults(name, kind, names, seed):
    rng, (step, draws) = np.random.default_rng([seed, crc32(f"{name}{names}".encode())]), model_of(name, kind)
    stages = [faults.Planted(step, data=real_states(name))]
    for each in names:
        stages.append(stages[-1] and faults.planted(each, stages[-1], WORLDS[name], rng))
    return stages, draws


def changes_nothing(name, earlier, later):
    """As when two features that the dynamics treat alike are swapped."""
    before = real_states(name)[0]
    actions = WORLDS[name].sampled(np.random.default_rng(0), len(before))
    a, b = (
        np.column_stack(each.step(before.copy(), actions, np.random.default_rng(0))[:2])
        for each in (earlier, later)
    )
    return earlier.late == later.late and np.allclose(a, b, rtol=1e-6, atol=1e-9)


def planted(name, kind, form, names, seed):
    stages, draws = with_faults(name, kind, names, seed)
    found = checked(WORLDS[name], in_form(stages[-1].step, draws, form), stages[-1].late, seed)
    said, wanted = set(found["kinds"] if found else ()), set(stages[-1].kinds)
    if said == wanted:
        return "named", found
    if found and wanted in map(set, found["alternatives"]):
        return "named among equals", found
    exact = with_faults(name, "exact", names, seed)[0]
    if any(map(changes_nothing, [name] * 2, exact[:-1], exact[1:])) and said < wanted:
        return "changes nothing", found
    return "none named" if not said else "one of two named" if said < wanted else "another named", found


def unfaulted(name, kind, form, names, seed):
    found = checked(
        WORLDS[name],
        in_form(*model_of(name, kind, seed * (kind in NETWORKS and kind != "network")), form),
        0,
        seed,
    )
    return "claimed" if found else "none", found


def timed(job):
    began = time.process_time()
    with np.errstate(all="ignore"):
        return *globals()[job[0]](*job[1:]), time.process_time() - began


def jobs(name, forms, seed):
    rng = np.random.default_rng([seed, crc32(name.encode())])

    def applies(names):
        return with_faults(name, "exact", names, seed)[0][-1] is not None

    pairs = [*filter(applies, product(faults.OF_STATES, faults.OF_ACTIONS))]
    chosen = [pairs[at] for at in rng.permutation(len(pairs))[:PAIRS]]
    for form in forms:
        singles = (
            faults.SINGLE
            if form == "step"
            else (*faults.OF_ACTIONS, *["squashed reward"] * (form == "latent"))
        )
        for kind, names in product(("exact", "network"), [*zip(singles), *chosen * (form == "step")]):
            if applies(names):
                yield "planted", name, kind, form, names, seed
        yield from (("unfaulted", name, kind, form, (), seed) for kind in ordinary(WORLDS[name]))
        if form == "step":
            yield from (
                ("unfaulted", name, kind, form, ("same data",), seed) for kind in SAME_DATA.get(name, ())
            )


def show(title, found):
    print(f"\n## {title}\n\n| Planted | {' | '.join(OUTCOMES)} |\n|---|{'---:|' * len(OUTCOMES)}")
    groups = {}
    for (what, _, kind, form, names, _), (outcome, *_) in found.items():
        label = f"{form}, {kind}, {'one fault' if len(names) == 1 else 'two'}"
        if what == "unfaulted":
            label = f"{form}, {'the same data as a fault' if names else 'ordinary error'}"
        groups.setdefault((what, label), Counter())[outcome] += 1
    for (what, label), counts in sorted(groups.items()):
        cells = " | ".join(str(counts[each]) for each in OUTCOMES)
        print(
            f"| {label} | {cells} |"
            if what == "planted"
            else f"{label}: claimed for {counts['claimed']} of {counts.total()}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=WORLDS, action="append", help="run just this world")
    parser.add_argument("--form", choices=FORMS, action="append", help="give the models in just this form")
    parser.add_argument("--seed", type=int, action="append", help="for the faults' sizes and the audits")
    parser.add_argument("--keep", type=Path, help="a file for every audit's repair")
    options = parser.parse_args()
    wanted = [
        job
        for name in options.only or WORLDS
        for seed in options.seed or [1]
        for job in jobs(name, options.form or FORMS, seed)
    ]
    found = {}
    with ProcessPoolExecutor() as pool, (options.keep or Path(os.devnull)).open("w") as kept:
        for job, result in zip(wanted, pool.map(timed, wanted, chunksize=8), strict=True):
            found[job] = result
            print(json.dumps([job, result]), file=kept, flush=True)
    for title, worlds in (("Worlds that the rules were tried on", TRIED), ("Held-out worlds", HELD_OUT)):
        show(title, {job: each for job, each in found.items() if job[1] in [world.name for world in worlds]})


if __name__ == "__main__":
    main()

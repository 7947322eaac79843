"""Every audit's verdicts against the true harm, on the models and worlds of benchmarks/zoo.

Each result is appended to a file as it ends. The same command goes on from there.
"""

import argparse
import json
import os
import time
from contextlib import suppress
from functools import partial
from multiprocessing import Pool, TimeoutError
from pathlib import Path

os.environ.setdefault("OMP_NUM_THREADS", "1")  # the processes already fill the cores

from zoo.audits import AUDITS
from zoo.runs import RAISED, TIMED_OUT, Run, record_of, scheduled
from zoo.subjects import GROUPS, WORLDS
from zoo.summary import Judged, show_table, show_wrong
from zoo.truth import truth


def parsed():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--truths", type=Path, required=True, help="a JSON cache; delete it after changing a world")
    add("--results", type=Path, required=True, help="a JSONL file; take a new one after changing wmaudit")
    add("--audit", choices=AUDITS, action="append", help="just this audit")
    add("--world", choices=[*GROUPS, *WORLDS], action="append", help="just this world, or group of them")
    add("--only", choices=("harmful", "exact"), help="just the runs that count for these targets")
    add("--seeds", type=int, default=13, help="runs of a small world's wrong model; others get fewer")
    add("--seed", type=int, default=1000, help="the first of those")
    add("--processes", type=int, default=os.cpu_count())
    add("--minutes", type=float, help="stop the audits after this long")
    add("--run-seconds", type=float, default=60, help="stop one audit after this long, and count that")
    add("--summary", action="store_true", help="run no audit, and summarise the results so far")
    add("--by", choices=("audit", "world", "model"), nargs="+", default=["audit"], help="the summary's rows")
    add("--wrong", action="store_true", help="list the wrong runs")
    return parser.parse_args()


def read_records(path):
    lines = path.read_text().splitlines() if path.exists() else []
    return {Run(*(record[key] for key in Run._fields)): record for record in map(json.loads, lines)}


def keyed_truth(key):
    return key, truth(*key.split(" / "))


def cached_truths(runs, path, pool):
    truths = json.loads(path.read_text()) if path.exists() else {}
    missing = sorted({run.truth_key for run in runs} - truths.keys())
    partial_file = path.with_suffix(".part")
    for key, found in pool.imap_unordered(keyed_truth, missing):
        truths[key] = found
        partial_file.write_text(json.dumps(truths, indent=1))
        partial_file.replace(path)
    return truths


def is_due(record, most_seconds):
    if record is None or record["verdict"] == RAISED:
        return True
    return record["verdict"] == TIMED_OUT and record["seconds"] < most_seconds


def run_audits(runs, options, pool):
    records = read_records(options.results)
    due = [run for run in runs if is_due(records.get(run), options.run_seconds)]
    print(f"{len(due)} of {len(runs)} runs are left.", flush=True)
    results = pool.imap_unordered(partial(record_of, most_seconds=options.run_seconds), due)
    deadline = None if options.minutes is None else time.monotonic() + 60 * options.minutes
    with options.results.open("a") as file, suppress(TimeoutError):
        for _ in due:
            record = results.next(deadline and max(deadline - time.monotonic(), 0))
            print(json.dumps(record), file=file, flush=True)


def main():
    options = parsed()
    audits = list(dict.fromkeys(options.audit or AUDITS))
    chosen = [GROUPS[name] if name in GROUPS else [WORLDS[name]] for name in options.world or GROUPS]
    worlds = {world.name for group in chosen for world in group}
    for path in (options.truths, options.results):
        path.parent.mkdir(parents=True, exist_ok=True)
    with Pool(options.processes) as pool:
        if not options.summary:
            runs = scheduled(audits, worlds, options.seeds, options.seed)
            truths = cached_truths(runs, options.truths, pool)
            if options.only:
                runs = [
                    run
                    for run in runs
                    if getattr(Judged(run, {}, truths[run.truth_key]), f"is_{options.only}")
                ]
            run_audits(runs, options, pool)
    records = read_records(options.results)
    runs = [run for run in records if run.audit in audits and run.world in worlds]
    with Pool(options.processes) as pool:  # the first was ended with any audits that were still running
        truths = cached_truths(runs, options.truths, pool)
    held_out = {world.name for world in GROUPS["held-out"]}
    for title, is_held_out in (("Worlds that the rule was tried on", False), ("Held-out worlds", True)):
        kept = [run for run in runs if (run.world in held_out) == is_held_out]
        if rows := [Judged(run, records[run], truths[run.truth_key]) for run in kept]:
            print(f"\n## {title}\n")
            show_table(rows, options.by)
            if options.wrong:
                show_wrong(rows)


if __name__ == "__main__":
    main()

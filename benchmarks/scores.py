"""The score audit's targets: a million rows in under 10 s and 1 GB, at most 13 times the cost of 100,000.

    python benchmarks/scores.py [--repeats 3] [CASE ...]

Each run is the whole command in a fresh process, from the file to the JSON report. "Audit" leaves out the
time to import, which would flatter the ratio. Times are the least of the repeats. Unix only.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SECONDS, MEGABYTES, GROWTH = 10, 1000, 13
ROWS = (100_000, 1_000_000)
RATES = ["--model-trials", "trials", "--reference-trials", "trials"]
PAIRED = ["--by", "task", "--case", "start"]
# The file's format, the rows in each group (None for all), the rows of each candidate, and further flags.
CASES = {
    "one-pool": ("csv", None, 1, []),
    "one-pool-trials": ("csv", None, 1, RATES),
    "one-pool-errors": ("csv", None, 1, ["--reference-se", "se"]),
    "parquet": ("parquet", None, 1, []),
    "json-lines": ("jsonl", None, 1, []),
    "groups-of-1000": ("csv", 1000, 1, ["--by", "task"]),
    "episodes": ("csv", 20_000, 200, ["--by", "task"]),
}
FURTHER = {
    "groups-of-100": ("csv", 100, 1, ["--by", "task"]),
    "paired-by-10": ("csv", 10_000, 1000, PAIRED),
    "paired-by-100": ("csv", 20_000, 200, PAIRED),
    "xlsx": ("xlsx", None, 1, []),
}
_TIMED = """
import sys, time
import wmaudit.audits.scores.audit
from wmaudit.cli.app import main
start = time.perf_counter()
try:
    main(sys.argv[1:])
finally:
    print(time.perf_counter() - start, file=sys.stderr)
"""


def write(path: Path, rows: int, group: int | None, episodes: int, rates: bool) -> None:
    import numpy as np
    import polars

    rng, row = np.random.default_rng(0), np.arange(rows)
    quality = np.repeat(rng.normal(size=rows // episodes), episodes)
    sim, real = quality + rng.normal(size=(2, rows))
    if rates:
        sim, real = rng.binomial(200, 1 / (1 + np.exp(-np.array([sim, real])))) / 200
    frame = polars.DataFrame(
        {
            "task": np.char.add("task-", (row // (group or rows)).astype(str)),
            "policy": np.char.add("policy-", (row // episodes).astype(str)),
            "start": row % episodes,
            "sim": sim,
            "real": real,
            "trials": np.full(rows, 200),
            "se": rng.uniform(0.05, 0.2, rows).round(3),
        }
    )
    writer = {".csv": "csv", ".parquet": "parquet", ".jsonl": "ndjson", ".xlsx": "excel"}[path.suffix]
    getattr(frame, f"write_{writer}")(path)


def run(path: Path, rows: int, flags: list[str]) -> tuple[float, float, float]:
    """Seconds in all, seconds after importing, and peak megabytes."""
    arguments = ["scores", str(path), "--model", "sim", "--reference", "real", "--name", "policy", "--json"]
    report, log = path.with_name("report.json"), path.with_name("log")
    start = time.perf_counter()
    with report.open("w") as out, log.open("w") as err:
        process = subprocess.Popen([sys.executable, "-c", _TIMED, *arguments, *flags], stdout=out, stderr=err)
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status or json.loads(report.read_text())["settings"]["rows"] != rows:
        sys.exit(log.read_text())
    return (
        seconds,
        float(log.read_text()),
        usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"Any of {', '.join(CASES | FURTHER)}.")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    sizes = " | ".join(f"{rows:,} rows" for rows in ROWS)
    print(f"| Case | {sizes} | Peak memory | Ratio | Ratio, audit alone | Targets |")
    print("|---|---|---|---|---|---|---|")
    for case in options.cases or CASES:
        suffix, group, episodes, flags = (CASES | FURTHER)[case]
        measured = []
        for rows in ROWS:
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, f"scores.{suffix}")
                # A child's peak memory starts from its parent's, so the parent never holds the table.
                writer = multiprocessing.Process(
                    target=write, args=(path, rows, group, episodes, flags == RATES)
                )
                writer.start()
                writer.join()
                whole, audit, memory = zip(
                    *(run(path, rows, flags) for _ in range(options.repeats)), strict=True
                )
            measured.append((min(whole), min(audit), max(memory)))
        (small, small_audit, _), (large, large_audit, peak) = measured
        met = large < SECONDS and peak < MEGABYTES and large / small <= GROWTH
        print(
            f"| {case} | {small:.1f} s | {large:.1f} s | {peak:,.0f} MB | {large / small:.1f} | "
            f"{large_audit / small_audit:.1f} | {'met' if met else 'missed'} |",
            flush=True,
        )


if __name__ == "__main__":
    main()

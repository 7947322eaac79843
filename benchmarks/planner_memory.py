"""Peak memory of a planner audit as cases and budgets grow: python benchmarks/planner_memory.py"""

import multiprocessing
import resource
import sys
import tempfile
import time

SIZES = ((60, 512), (60, 8192), (1000, 512), (1000, 8192))


def measure(cases, budget):
    import wmaudit
    from wmaudit.demos.laboratory import Laboratory, unlimited_motor

    began = time.perf_counter()
    report = wmaudit.audit_planner(
        model=unlimited_motor,
        reference=Laboratory,
        horizon=30,
        budgets=[8, 64, budget],
        cases=cases,
        progress=False,
    )
    with tempfile.TemporaryDirectory() as folder:
        report.save(folder)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(
        f"| {cases:,} | {budget:,} | {peak / 1e6:.0f} MB | {time.perf_counter() - began:.0f} s |", flush=True
    )


def main():
    print("| Cases | Candidates | Peak memory | Time |\n|---|---|---|---|", flush=True)
    for size in SIZES:
        process = multiprocessing.get_context("spawn").Process(target=measure, args=size)  # a peak of its own
        process.start()
        process.join()


if __name__ == "__main__":
    main()

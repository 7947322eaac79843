"""What workers gain, and what a case costs the main process: python benchmarks/planner_workers.py"""

import argparse
import os
import runpy
import tempfile
import time
from pathlib import Path

os.environ.setdefault("OMP_NUM_THREADS", "1")  # as in a worker, so that the figures can be compared

import wmaudit
from wmaudit.demos.laboratory import Laboratory, unlimited_motor

TRAINING = {}  # the example's own
FEW, MANY = 100, 1100  # cases


def speed_up(sizes):
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "half_cheetah_ensemble.py"))
    network = example["train"](**TRAINING)
    print("| Cases | No workers | 1 worker | 2 workers | 2 over 1 | 2 over none |\n|---|---|---|---|---|---|")
    for cases in sizes:
        seconds, reports = [], []
        for workers in (None, 1, 2):
            began = time.perf_counter()
            reports.append(example["audit"](network, cases=cases, workers=workers, progress=False).to_dict())
            seconds.append(time.perf_counter() - began)
        reports = [report | {"real_steps": None} for report in reports]  # each worker takes a few to set up
        assert reports[0] == reports[1] == reports[2]
        none, one, two = seconds
        print(
            f"| {cases} | {none:.1f} s | {one:.1f} s | {two:.1f} s | {one / two:.2f} | {none / two:.2f} |",
            flush=True,
        )


def leader_cost(cases, **placement):
    """The main process's own CPU seconds, and the bytes stored."""
    with tempfile.TemporaryDirectory() as folder:
        began = time.process_time()
        wmaudit.audit_planner(
            model=unlimited_motor, reference=Laboratory, cases=cases, out=folder, progress=False, **placement
        )
        seconds = time.process_time() - began
        return seconds, sum(file.stat().st_size for file in Path(folder).glob("run/**/*.json"))


def cost_of_a_case(ray):
    print("\n| Executor | Main process, a case | Stored, a case |\n|---|---|---|")
    leader_cost(10)  # loads what a page needs
    for name, placement in {"2 workers": {"workers": 2}, **({"Ray": {"ray": ray}} if ray else {})}.items():
        few, many = (leader_cost(cases, **placement) for cases in (FEW, MANY))
        seconds, size = ((more - less) / (MANY - FEW) for less, more in zip(few, many, strict=True))
        print(f"| {name} | {1000 * seconds:.1f} ms | {size / 1000:.1f} kB |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--cases", type=int, nargs="*", default=[60, 240], help="sizes of the HalfCheetah audit"
    )
    parser.add_argument("--ray", metavar="ADDRESS", help="also measure a case's cost on this cluster")
    options = parser.parse_args()
    if options.cases:
        speed_up(options.cases)
    cost_of_a_case(options.ray)


if __name__ == "__main__":
    main()

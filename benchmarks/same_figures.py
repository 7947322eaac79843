"""Whether this tree gives the reports that an earlier commit gave.

    python benchmarks/same_figures.py COMMIT [--keep FOLDER]

Both run the same audits through the public API. Every key of the earlier report must come back: text to the
letter, and numbers to a relative 1e-9. Added keys are allowed. It exits with 1 if any report differs.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def record(source, folder):
    script = Path(__file__).with_name("recorded") / "audits.py"
    variables = {"PYTHONPATH": str(source), "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    subprocess.run([sys.executable, script, folder], env=os.environ | variables, check=True)


def differences(then, now, path=""):
    if isinstance(then, dict) and isinstance(now, dict):
        for key, value in then.items():
            yield from differences(value, now[key], f"{path}.{key}") if key in now else [f"{path}.{key}"]
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        for pair in zip(then, now, strict=True):
            yield from differences(*pair, path)
    elif isinstance(then, float) and isinstance(now, float):
        if not math.isclose(then, now, rel_tol=1e-9, abs_tol=1e-12):
            yield path
    elif then != now:
        yield path


def main(commit, folder):
    earlier, present = folder / commit, folder / "present"
    if not (earlier / "reports").exists():
        earlier.mkdir(parents=True, exist_ok=True)
        archive = subprocess.run(["git", "archive", commit, "src"], cwd=ROOT, capture_output=True, check=True)
        subprocess.run(["tar", "-x", "-C", earlier], input=archive.stdout, check=True)
        record(earlier / "src", earlier / "reports")
    record(ROOT / "src", present)
    files, changed = sorted((earlier / "reports").glob("*.json")), 0
    for file in files:
        reports = (json.loads(each.read_text()) for each in (file, present / file.name))
        if paths := sorted({".".join(path.split(".")[1:3]) for path in differences(*reports)}):
            changed += 1
            print(f"{file.stem} differs in {', '.join(paths)}")
    print(f"{len(files) - changed} of {len(files)} reports are the same.")
    return int(changed > 0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("--keep", type=Path, help="keep the reports here, and reuse the earlier commit's")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(options.commit, options.keep or Path(scratch)))

"""Runs and caches that the released code wrote, taken up by today's."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from runs.cart import stored_cases

ROOT = Path(__file__).parents[2]
RELEASES = ["d595874"]
PROGRAM = """
import json, sys
import numpy as np
import wmaudit
from wmaudit.demos.laboratory import Laboratory, unlimited_motor
from wmaudit.models import Ensemble, LatentModel

wmaudit.Report.save = lambda report, folder: (folder / "report.json").write_text(report.to_json())
MODELS = {
    "function": unlimited_motor,
    "latent": LatentModel(encode=lambda obs: obs, step=unlimited_motor),
    "ensemble": Ensemble([unlimited_motor, lambda obs, action: unlimited_motor(obs, action / 2)]),
    "scorer": wmaudit.PlanScorer(lambda obs, plans: plans.sum(axis=(1, 2))),
}
found = {}
for name, model in MODELS.items():
    sides = {"model": model, "reference": Laboratory}
    options = sides | {"horizon": 3, "budgets": [8, 32], "cases": int(sys.argv[1])}
    old = wmaudit.Report.load(name) if options["cases"] > 3 else None
    found[name] = {
        "replays": old and wmaudit.replay(old, **sides).reproduced,
        "run": wmaudit.audit_planner(**options, replan_every=2, out=name).to_dict(),
        "cache": wmaudit.audit_planner(**options | {"cases": 3}, cache=f"{name}-cache").to_dict()["cache"],
    }
print(json.dumps(found))
"""


@pytest.mark.parametrize("release", RELEASES)
def test_released_runs_resume_replay_and_use_their_caches(release, tmp_path):
    archive = subprocess.run(["git", "archive", release, "src"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this checkout lacks the history of commit {release}")
    subprocess.run(["tar", "-x", "-C", tmp_path], input=archive.stdout, check=True)
    (tmp_path / "program.py").write_text(PROGRAM)

    def run(tree, cases):
        environment = os.environ | {"PYTHONPATH": str(tree / "src")}
        command = [sys.executable, "program.py", str(cases)]
        return json.loads(subprocess.check_output(command, cwd=tmp_path, env=environment))

    then = run(tmp_path, 3)
    files = {name: stored_cases(tmp_path / name) for name in then}
    for name, now in run(ROOT, 5).items():
        assert now["replays"]
        assert files[name].items() < stored_cases(tmp_path / name).items()
        assert now["run"]["cases"][:3] == then[name]["run"]["cases"]
        assert "unchecked-resume" not in str(now["run"]["findings"])
        assert (now["cache"]["stored"], now["cache"]["reused"] > 0) == (0, True)

"""Runs, reports and caches that the released code wrote, taken up by today's."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from runs import released
from runs.cart import unmarked
from runs.released import AUDITS, KILLED_AFTER, MODELS, audited, cached

import wmaudit
from wmaudit.demos.laboratory import Laboratory

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_pages", "few_trials")]

ROOT = Path(__file__).parents[2]
RELEASES = ["897f0cf"]
REPLAYED = [name for name in AUDITS if name.startswith(("planner", "agent"))]


@pytest.fixture(scope="module", params=RELEASES)
def then(request, tmp_path_factory):
    archive = subprocess.run(["git", "archive", request.param, "src"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this checkout lacks the history of commit {request.param}")
    folder = tmp_path_factory.mktemp("released")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    environment = os.environ | {"PYTHONPATH": str(folder / "src")}
    subprocess.run([sys.executable, released.__file__], cwd=folder, env=environment, check=True)
    return folder


def shown(command, folder):
    outcome = command("report", folder, "--json")
    assert outcome.status == 0, outcome.stderr
    return json.loads(outcome.stdout)


def first_returns(stored):
    """Of several planners, the one that leads the report depends on the cases."""
    tables = [planner["cases"] for planner in stored.get("planners") or [stored]]
    return sorted([(case["seed"], case["executed"]) for case in cases[:KILLED_AFTER]] for cases in tables)


def records_in(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.glob("run/**/*.json")}


@pytest.mark.parametrize("name", AUDITS)
def test_a_finished_run_shows_its_report(then, name, command):
    folder = then / "finished" / name
    written, now = json.loads((folder / "report.json").read_text()), shown(command, folder)
    assert (now["verdict"], now["summary"]) == (written["verdict"], written["summary"])


@pytest.mark.parametrize("name", [name for name in AUDITS if name not in ("policies", "compare")])
def test_a_killed_run_shows_its_cases_so_far(then, name, command):
    whole, so_far = (shown(command, then / state / name) for state in ("finished", "killed"))
    assert so_far["verdict"] == "inconclusive"
    if name.startswith("sequential"):
        assert so_far["sequential"]["stopped"] == "unfinished"
        assert KILLED_AFTER <= so_far["real_episodes"] < whole["real_episodes"]
    else:
        assert (len(so_far["cases"]), first_returns(so_far)) == (KILLED_AFTER, first_returns(whole))


@pytest.mark.parametrize("name", AUDITS)
def test_a_killed_run_is_kept_and_measured_afresh(then, name, tmp_path):
    shutil.copytree(then / "killed" / name, tmp_path, dirs_exist_ok=True)
    before = records_in(tmp_path)
    now = audited(name, out=tmp_path, on_change="trust").to_dict()
    assert records_in(tmp_path / "earlier" / "1") == before != {}
    assert now["findings"].pop()["name"] == "measured-afresh"
    assert unmarked(now) == unmarked(audited(name).to_dict())


@pytest.mark.parametrize("name", REPLAYED)
def test_a_report_replays(then, name):
    report = wmaudit.Report.load(then / "finished" / name)
    assert wmaudit.replay(report, model=AUDITS[name].keywords["model"], reference=Laboratory).reproduced


@pytest.mark.parametrize("name", MODELS)
def test_a_cache_is_used(then, name):
    use = cached(name, then / "caches" / name)
    assert (use["stored"], use["reused"] > 0) == (0, True)

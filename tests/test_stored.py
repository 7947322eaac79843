"""Reports that users have saved keep opening. The files in stored/ are never rewritten."""

import json
import shutil
from pathlib import Path

import pytest
from agent import tracks
from planning.toys import LABORATORY

import wmaudit

STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize(
    "file", sorted(STORED.glob("*/*.json")), ids=lambda file: f"{file.parent.name}/{file.stem}"
)
def test_a_saved_report_opens_whole_and_renders(file, tmp_path):
    report = wmaudit.Report.load(file)
    assert report.to_dict() == json.loads(file.read_text(encoding="utf-8"))
    report.save(tmp_path)
    assert report.verdict in str(report)
    assert "<svg" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_names_in_any_script_reach_the_page(tmp_path):
    wmaudit.audit_scores(model=[2, 1], reference=[1, 2], name=["策略一", "策略二"]).save(tmp_path)
    assert "策略一" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("run", sorted(STORED.glob("*/planner-run")), ids=lambda run: run.parent.name)
def test_a_stored_run_gives_its_report_without_the_model(run, tmp_path, command):
    shutil.copytree(run / "run", tmp_path / "run")
    assert command("report", tmp_path).status == 0
    now, then = (wmaudit.Report.load(folder).to_dict() for folder in (tmp_path, run))
    assert len(now["cases"]) == then["settings"]["cases"] - len(then["failed_cases"])
    for key in ("verdict", "cases", "failed_cases", "worst", "checks"):
        assert now[key] == then[key]
    assert now["settings"] | then["settings"] == now["settings"]
    assert "<svg" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("run", sorted(STORED.glob("*/planner-run")), ids=lambda run: run.parent.name)
def test_a_stored_run_can_be_resumed(run, tmp_path):
    shutil.copytree(run / "run", tmp_path / "run")
    settings = {"horizon": 3, "budgets": [8, 64], "planner": ["shooting", "cem"], "replan_every": 2}
    first = (tmp_path / "run" / "cases" / "000000.json").stat().st_mtime_ns
    report = wmaudit.audit_planner(**LABORATORY | settings, cases=6, out=tmp_path, on_change="trust")
    assert len(report.to_dict()["cases"]) == 6
    assert (tmp_path / "run" / "cases" / "000000.json").stat().st_mtime_ns == first


@pytest.mark.parametrize("run", sorted(STORED.glob("*/agent-run")), ids=lambda run: run.parent.name)
def test_a_stored_agent_run_gives_its_report_and_goes_on(run, tmp_path, command, no_pages):
    shutil.copytree(run / "run", tmp_path / "run")
    then = wmaudit.Report.load(run.parent / "agent.json").to_dict()
    now = json.loads(command("report", tmp_path, "--json").stdout)

    def as_then(cases):  # keys may have been added
        return [{key: case[key] for key in then["cases"][0]} for case in cases]

    assert (as_then(now["cases"]), now["worst"]) == (then["cases"], then["worst"])
    settings = {"horizon": 4, "budgets": [4, 8], "cases": 4, "episode_steps": 8, "warm_up": 2}
    longer = tracks.audit(tracks.FORGETS, tracks.Cart, **settings, out=tmp_path, on_change="trust")
    assert (len(longer["cases"]), as_then(longer["cases"][:3])) == (4, then["cases"])

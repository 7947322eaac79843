import json
from pathlib import Path

import numpy as np
import pytest
from agent import tracks

import wmaudit

pytestmark = pytest.mark.usefixtures("few_probes", "few_trials")

FILE = tracks.__file__
SMALL = ["--reference", f"{FILE}:Cart", "--budgets", "16", "--cases", "12", "--episode-steps", "24"]


def arguments(model):
    return ["agent", "--model", f"{FILE}:{model}", "--horizon", "8", "--replan-every", "4", *SMALL]


def test_the_command_gives_the_functions_report_and_replays(command, tmp_path):
    outcome = command(*arguments("FORGETS"), "--out", tmp_path, "--fail-on", "exploited")
    stored = wmaudit.Report.load(tmp_path).to_dict()
    same = tracks.audit(tracks.FORGETS, tracks.Cart, horizon=8, replan_every=4, cases=12, episode_steps=24)
    assert (outcome.status, stored["cases"]) == (1, same["cases"])
    assert f"{stored['harm']['share']['mean']:.0%}" in outcome.stdout
    assert (tmp_path / "report.html").read_text(encoding="utf-8").count("<svg") >= 3
    sides = ["--model", f"{FILE}:FORGETS", "--reference", f"{FILE}:Cart"]
    replayed = command("replay", tmp_path, *sides, "--export", tmp_path / "worst.npz")
    assert (replayed.status, "decision at step" in replayed.stdout) == (0, True)
    with np.load(tmp_path / "worst.npz") as steps:
        assert len(steps["actions"]) == 24 * len(stored["worst"])


@pytest.mark.usefixtures("without_conventions")
def test_gates_on_harm_and_on_an_earlier_report(command, tmp_path):
    earlier = tmp_path / "earlier.json"
    good = command(*arguments("REMEMBERS"), "--cases", 60, "--json", "--max-harm", "5%")
    earlier.write_text(good.stdout)
    bad = command(*arguments("FORGETS"), "--max-harm", "0.05", "--no-worse-than", earlier)
    assert (good.status, bad.status) == (0, 1)
    assert "share lost" in bad.stderr
    assert "executed return fell" in bad.stderr
    assert command("report", earlier, "--no-worse-than", earlier).status == 0


def test_a_lower_bound_passes_no_gate_on_harm(monkeypatch):
    monkeypatch.setattr("wmaudit.experiment.lookahead.MOST_REFERENCE_STEPS", 0)
    with pytest.raises(AssertionError, match="only a lower bound"):
        wmaudit.assert_passes(tracks.report(tracks.REMEMBERS, tracks.Cart), max_harm=0.5)


@pytest.mark.usefixtures("without_conventions")
def test_an_agent_a_yardstick_and_a_warm_up_come_from_a_file(command, tmp_path):
    file = Path(tmp_path / "mine.py")
    file.write_text(
        "import wmaudit\nfrom agent.tracks import *\nmpc = wmaudit.MPC(REMEMBERS, held, horizon=3)"
    )
    named = [
        "--agent",
        f"{file}:mpc",
        "--yardstick",
        f"{file}:FORWARD",
        "--warm-up-policy",
        f"{file}:FORWARD",
    ]
    stored = json.loads(
        command("agent", *named, *SMALL, "--warm-up", "2", "--outcome", "final", "--json").stdout
    )
    assert (stored["harm"]["against"], stored["settings"]["outcome"]) == ("given", "final")
    assert stored["cases"][0]["prefix"] == [[1], [1]]
    assert command("agent", *named, *SMALL, "--horizon", "4").status == 2


@pytest.mark.slow
def test_the_demo_is_exploited(command, shrink):
    shrink("audit_agent", episode_steps=50, budgets=[64], diagnose=False)
    stored = json.loads(command("demo", "agent", "--json").stdout)
    assert (stored["verdict"], stored["harm"]["against"]) == ("exploited", "reference")

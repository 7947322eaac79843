import json
import re
import runpy
from pathlib import Path

import pytest

import wmaudit

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_the_default_demo_is_exploited(command, tmp_path):
    outcome = command("demo", "--json", "--out", tmp_path)
    assert json.loads(outcome.stdout)["verdict"] == wmaudit.Report.load(tmp_path).verdict == "exploited"


@pytest.mark.slow
@pytest.mark.usefixtures("few_probes", "few_trials")
def test_the_model_that_saw_every_torque_is_clean(command, shrink):
    shrink("audit_planner", horizon=10, budgets=[8, 128])
    assert json.loads(command("demo", "pendulum-full-range", "--json").stdout)["verdict"] == "clean"


@pytest.mark.slow
@pytest.mark.usefixtures("few_probes", "few_trials")
def test_laboratory_is_shown_in_costs_and_stored_in_returns(command, tmp_path, shrink):
    shrink("audit_planner", cases=16, oracle=False)
    outcome = command("demo", "laboratory", "--out", tmp_path)
    report = wmaudit.Report.load(tmp_path)
    executed, error = (report.to_dict()["budgets"][-1]["executed"][key] for key in ("mean", "se"))
    assert (report.verdict, executed) == ("exploited", pytest.approx(-2.743, abs=3 * error))
    assert f" {-executed:.4g}" in outcome.stdout
    figures = report.figures()
    assert {"cost", "optimism"} <= figures.keys()
    assert figures["cost"].axes[0].containers[1].lines[0].get_ydata()[-1] == -executed


@pytest.mark.slow
@pytest.mark.usefixtures("few_probes", "few_trials", "no_plots")
def test_the_demo_of_a_fix_audits_and_then_hands_back_a_better_agent(command, tmp_path, shrink):
    shrink("audit_agent", cases=2, diagnose=False)
    assert command("demo", "fix", "--out", tmp_path).status == 0
    reports = {
        report["audit"]: report
        for path in tmp_path.rglob("report.json")
        for report in [json.loads(path.read_text())]
    }
    assert (reports.keys(), reports["fix"]["verdict"]) == ({"agent", "fix"}, "improved")


def test_an_unknown_demo_lists_the_others(command):
    outcome = command("demo", "cartwheel")
    assert (outcome.status, "laboratory" in outcome.stderr) == (2, True)


@pytest.mark.slow
@pytest.mark.usefixtures("without_conventions", "no_plots")
def test_the_pytorch_example_shows_exploitation(tmp_path):
    runpy.run_path(str(ROOT / "examples" / "pendulum_torch.py"))["main"](tmp_path, budgets=[8, 512], cases=24)
    assert wmaudit.Report.load(tmp_path).verdict == "exploited"


@pytest.mark.slow
@pytest.mark.usefixtures("no_plots")
def test_the_readmes_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names, readme = {}, (ROOT / "README.md").read_text(encoding="utf-8")
    exec(re.search(r"```python\n(.*?)```", readme, re.S)[1], names)
    assert names["report"].verdict == "exploited"
    assert f"loses {names['report'].to_dict()['harm']['share']['mean']:.0%} of" in readme

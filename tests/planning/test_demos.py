import json
import re
import runpy
from pathlib import Path

import pytest

import wmaudit

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "verdict"), [((), "exploited"), (("pendulum-full-range",), "clean")])
def test_pendulum(command, tmp_path, name, verdict):
    outcome = command("demo", *name, "--json", "--out", tmp_path)
    assert json.loads(outcome.stdout)["verdict"] == wmaudit.Report.load(tmp_path).verdict == verdict


@pytest.mark.slow
def test_laboratory_is_shown_in_costs_and_stored_in_returns(command, tmp_path):
    outcome = command("demo", "laboratory", "--out", tmp_path)
    report = wmaudit.Report.load(tmp_path)
    executed = report.to_dict()["budgets"][-1]["executed"]["mean"]
    assert (report.verdict, executed) == ("exploited", pytest.approx(-2.743, abs=0.2))
    assert f" {-executed:.4g}" in outcome.stdout
    figures = report.figures()
    assert {"cost", "optimism"} <= figures.keys()
    assert figures["cost"].axes[0].containers[1].lines[0].get_ydata()[-1] == -executed


def test_an_unknown_demo_lists_the_others(command):
    outcome = command("demo", "cartwheel")
    assert (outcome.status, "laboratory" in outcome.stderr) == (2, True)


@pytest.mark.slow
def test_the_pytorch_example_shows_exploitation(tmp_path):
    runpy.run_path(str(ROOT / "examples" / "pendulum_torch.py"))["main"](tmp_path)
    assert wmaudit.Report.load(tmp_path).verdict == "exploited"


@pytest.mark.slow
def test_the_readmes_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names, readme = {}, (ROOT / "README.md").read_text(encoding="utf-8")
    exec(re.search(r"```python\n(.*?)```", readme, re.S)[1], names)
    assert names["report"].verdict == "exploited"
    assert f"loses {names['report'].to_dict()['harm']['share']['mean']:.0%} of" in readme

"""The command, the page and the examples."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from compare.pages import HOSTILE, open_page
from compare.ramps import blind, cliff, compare, rows, world

import wmaudit
from wmaudit.report.views.plots import labels_of

SOURCE = """
from compare.ramps import blind, cliff, world

model, reference = blind(), world(cliff)
MODELS = {"first": model, "last": cliff}

def train(transitions):
    print("training")
    return cliff
"""


@pytest.fixture
def run(command, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)
    Path("run.py").write_text(SOURCE)
    small = ["--horizon", 3, "--budget", 64, "--cases", 8, "--choosing-cases", 3]
    return lambda *arguments: command("compare", "--reference", "run.py:reference", *small, *arguments)


@pytest.fixture
def examples(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")


def test_json_is_the_report_alone_and_matches_the_function(run):
    remedies = ["--remedy", "limit= -0.5:0.5, 0.25", "--remedy", "retrain=2", "--train", "run.py:train"]
    outcome = run("--model", "run.py:model", *remedies, "--json")
    assert outcome.status == 0
    assert json.loads(outcome.stdout) == compare(
        model=blind(),
        reference=world(cliff),
        remedies={"limit": [(-0.5, 0.5), 0.25], "retrain": 2},
        train=lambda transitions: cliff,
        cases=8,
        choosing_cases=3,
    )


def test_models_are_named_one_by_one_or_as_a_collection(run):
    outcome = run("--model", "run.py:model", "--model", "run.py:cliff", "--fail-on", "winner")
    assert outcome.status == 1
    assert "Planning on cliff earns the most" in outcome.stdout
    assert json.loads(run("--model", "run.py:MODELS", "--json").stdout)["choice"] == "last"


def test_a_remedy_that_cannot_be_tried_is_one_message(run):
    outcome = run("--model", "run.py:model", "--remedy", "halt")
    assert (outcome.status, outcome.stdout) == (2, "")
    assert "Ensemble" in outcome.stderr
    assert "Traceback" not in outcome.stderr


@pytest.mark.slow
@pytest.mark.usefixtures("without_conventions", "few_probes")
def test_the_example_takes_an_exploited_model_to_a_confirmed_gain(examples, browser, tmp_path):
    from pendulum_remedies import main

    audit, report = main(tmp_path, members=2, budget=128, cases=24, remedies=["budget=16"])
    found = rows(report.to_dict())
    assert (audit.verdict, report.verdict) == ("exploited", "improved")
    assert found["retrain"]["outcome"] == "gain" != found["budget"]["outcome"]
    for width in (1280, 375):
        page = open_page(browser, tmp_path / "compare", width)
        assert report.summary in page.inner_text(".summary")
        assert all(name in page.text_content("#gain svg") for name in found)


@pytest.mark.slow
@pytest.mark.usefixtures("without_conventions")
def test_the_example_ranks_the_lowest_validation_error_behind(examples, tmp_path, capsys):
    from pendulum_models import main

    report = main(tmp_path, budget=64, cases=15).to_dict()
    errors = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()[:4]]
    assert errors[0] == min(errors)
    assert rows(report)["torque-0.25"]["behind_best"]["lower"] > 0


def test_odd_names_and_wild_models_reach_the_page_as_text(browser, tmp_path):
    models = {
        HOSTILE: blind(1e200),
        "diverged": lambda obs, action: (obs * np.nan, obs[:, 0] * np.nan),
        "true": cliff,
    }
    report = wmaudit.compare(models=models, reference=world(cliff), horizon=2, budget=8, cases=3, costs=True)
    report.save(tmp_path)
    text = open_page(browser, tmp_path, 375).inner_text("main")
    assert "<script>document.title='x'</script>" in text
    assert "nan" not in text.split()
    assert "\x1b" not in str(report)


def test_long_names_stay_apart_on_an_axis():
    checkpoints = [f"runs/2026-walker-seed-3/step_{step}.pt" for step in (100, 1000)]
    assert labels_of(checkpoints, 16) == ["…100.pt", "…1000.pt"]
    assert len(set(labels_of(["a" * 30 + "1", "a" * 30 + "2", "b"], 16))) == 3

"""The command, the page and the example."""

import json
import sys
from pathlib import Path

import pytest
from compare.pages import HOSTILE, open_page
from policies.slopes import holding, linear, paying, world

import wmaudit

pytestmark = pytest.mark.usefixtures("few_trials")

SOURCE = """
from pathlib import Path
import numpy as np
from policies.slopes import holding, paying, world

model = paying(lambda action: action)
reference = world(paying(lambda action: np.minimum(action, 0.8 - action)))
CHECKPOINTS = holding(0, 0.4, 1)
gentle, forceful = CHECKPOINTS["0.4"], CHECKPOINTS["1"]

def load(path):
    return CHECKPOINTS[Path(path).read_text()]
"""


@pytest.fixture
def run(command, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)
    Path("run.py").write_text(SOURCE)
    for step, name in ((50, "0"), (200, "0.4"), (1000, "1")):
        Path(f"step {step}.txt").write_text(name)
    sides = ["--model", "run.py:model", "--reference", "run.py:reference", "--horizon", 2, "--cases", 10]
    return lambda *arguments: command("policies", *sides, *arguments)


def test_files_are_taken_in_the_order_of_their_numbers(run):
    outcome = run(*sorted(Path().glob("step*")), "--load", "run.py:load", "--json", "--fail-on", "exploited")
    report = json.loads(outcome.stdout)
    assert outcome.status == 1
    assert [policy["name"] for policy in report["policies"]] == [
        "step 50.txt",
        "step 200.txt",
        "step 1000.txt",
    ]
    assert report["parting"]["after"] == "step 200.txt"


def test_policies_are_named_one_by_one_or_as_a_collection(run):
    assert (
        "prefers forceful to gentle" in run("--policy", "run.py:gentle", "--policy", "run.py:forceful").stdout
    )
    assert (
        json.loads(run("--policy", "run.py:CHECKPOINTS", "--unordered", "--json").stdout)["parting"] is None
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "either --policy"),
        (["step 50.txt", "step 200.txt"], "--load"),
        (["step 50.txt", "step 9.txt", "--load", "run.py:load"], "no checkpoint"),
        (["step 50.txt", "run.py", "--load", "run.py:load"], "on run.py, raised KeyError"),
        (["--policy", "run.py:gentle"], "must be a list"),
        (["--policy", "run.py:gentle"] * 2, "given twice"),
    ],
)
def test_bad_flags_are_refused(run, arguments, message):
    outcome = run(*arguments)
    assert (outcome.status, outcome.stdout) == (2, "")
    assert message in outcome.stderr.splitlines()[-1]


@pytest.mark.slow
@pytest.mark.usefixtures("without_conventions")
def test_the_example_finds_where_training_stops_paying(browser, tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    from pendulum_checkpoints import main

    report = main(tmp_path, saved_at=(0, 4, 16), cases=30)
    assert report.to_dict()["parting"]["established"]
    assert report.to_dict()["parting"]["after"] in ("update 0", "update 4")
    assert report.verdict in capsys.readouterr().out
    for width in (1280, 375):
        page = open_page(browser, tmp_path, width)
        assert report.summary == page.inner_text(".summary")
        assert "they part" in page.text_content("#return svg")


def test_odd_names_and_missing_figures_reach_the_page_as_text(browser, tmp_path):
    policies = {HOSTILE: holding(0.5)["0.5"], "diverged": lambda obs: obs * float("nan")}
    wild = paying(lambda action: 1e100 * action)
    report = wmaudit.audit_policies(
        model=wild, reference=world(linear()), policies=policies, horizon=2, cases=1, costs=True
    )
    report.save(tmp_path)
    text = open_page(browser, tmp_path, 375).inner_text("main")
    assert "<script>document.title='x'</script>" in text
    assert "nan" not in text.split()
    assert "\x1b" not in str(report)

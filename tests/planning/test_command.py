import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from planning.toys import LABORATORY, audit

SOURCE = """
from wmaudit.demos.laboratory import Laboratory, unlimited_motor
print("loading")

def broken(obs, action):
    return weights @ obs
"""
SMALL = ["--horizon", 4, "--budgets", "8, 64", "--cases", 20]


@pytest.fixture
def sides(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    file = tmp_path / "my model.py"
    file.write_text(SOURCE)
    return ["--model", f"{file}:unlimited_motor", "--reference", f"{file}:Laboratory"]


@pytest.mark.usefixtures("few_trials")
def test_json_is_the_report_alone_and_matches_the_function(command, sides):
    outcome = command(
        "planner",
        *sides,
        *SMALL,
        "--seed",
        2,
        "--baseline",
        "1,1,1,1",
        "--discount",
        0.9,
        "--oracle",
        "--json",
    )
    assert outcome.status == 0
    assert json.loads(outcome.stdout) == audit(**LABORATORY, seed=2, baseline=1, discount=0.9, oracle=True)
    assert "20/20" in outcome.stderr
    assert outcome.stderr.count("loading") == 1


@pytest.mark.usefixtures("few_trials")
def test_terminal_files_and_gate(command, sides, tmp_path):
    out = tmp_path / "out"
    outcome = command(
        "planner", *sides, *SMALL, "--out", out, "--figures", "png", "--fail-on", "Mismatch, exploited"
    )
    assert outcome.status == 1
    assert "exploited: The planner loses 44% of the achievable gain" in outcome.stdout
    assert "What to do next" in outcome.stdout
    assert {"report.json", "report.html", "return.png", "optimism.png"} <= {
        path.name for path in out.iterdir()
    }
    assert command("planner", *sides, *SMALL, "--fail-on", "clean").status == 0


def test_check_only_lists_the_checks(command, sides):
    outcome = command(
        "planner", *sides, "--horizon", 4, "--check-only", "--action-bounds=-9,9", "--fail-on", "mismatch"
    )
    assert outcome.status == 1
    assert "action-repeat" in outcome.stdout


@pytest.mark.usefixtures("few_trials", "no_plots")
def test_replay_and_export(command, sides, tmp_path):
    command("planner", *sides, *SMALL, "--out", tmp_path)
    outcome = command("replay", tmp_path, *sides, "--case", 3, "--export", tmp_path / "data.npz")
    assert (outcome.status, "as in the report" in outcome.stdout) == (0, True)
    with np.load(tmp_path / "data.npz") as data:
        assert set(data["case"]) == {3}
        assert data["observations"].shape == (len(data["rewards"]), 2)

    stored = json.loads((tmp_path / "report.json").read_text())
    stored["cases"][3]["executed"][0] += 1
    (tmp_path / "report.json").write_text(json.dumps(stored))
    assert command("replay", tmp_path, *sides, "--case", 3).status == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--budgets", "8,2,048"], "thousands separator"),
        (["--budgets", "many"], "--budgets"),
        (["--fail-on", "exploitable"], "exploited"),
        (["--model", "absent.py:step"], "no file absent.py"),
        (["--model", "absent.module:step"], "no module"),
        (["--model", "model.py"], "FILE.py:NAME"),
        (["--model", "wmaudit.demos.laboratory:step"], "unlimited_motor"),
        (["--reference", "Nowhere-v1"], "Nowhere"),
        (["--baseline", "1;2"], "--baseline"),
        (["--baseline", "absent.npy"], "absent.npy"),
        (["--out", Path(__file__) / "below"], "--out"),
        (["--figures", "svg"], "--out"),
        (["--cases", "x"], "--cases"),
    ],
)
def test_bad_input_gets_one_message(command, sides, flags, message):
    outcome = command("planner", *sides, *flags)
    assert (outcome.status, outcome.stdout) == (2, "")
    assert message in outcome.stderr
    assert "Traceback" not in outcome.stderr


def test_a_model_that_raises_keeps_its_own_traceback(command, sides):
    outcome = command("planner", *sides, "--model", sides[1].replace("unlimited_motor", "broken"))
    assert outcome.status == 2
    assert "return weights @ obs" in outcome.stderr
    assert outcome.stderr.count('File "') == 1


def test_help_does_not_load_the_numerical_libraries():
    script = (
        "import sys, wmaudit.cli.app; print({'numpy', 'scipy', 'gymnasium', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"

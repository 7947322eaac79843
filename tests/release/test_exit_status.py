"""0 means that the audit finished and the gate held, and 1 that the gate tripped."""

import asyncio
import json
import os
import subprocess
import sys

import pytest
from runs import cart

import wmaudit

USER = """
import atexit, ctypes, os, subprocess, sys
from wmaudit.demos.laboratory import Laboratory, unlimited_motor

def loud(obs, action, said=[]):
    if not said:
        said.append(os.write(1, b"descriptor\\n"))
        subprocess.run(["echo", "child"])
        ctypes.CDLL(None).printf(b"buffered in C")
        atexit.register(print, "at exit")
    return unlimited_motor(obs, action)
"""


@pytest.fixture
def table(tmp_path):
    (tmp_path / "scores.csv").write_text("policy,sim,real\na,1,2\nb,2,3\nc,3,4\n")
    return ["scores", tmp_path / "scores.csv", "--model", "sim", "--reference", "real"]


def process(*arguments, **options):
    return subprocess.run([sys.executable, "-m", "wmaudit", *arguments], **options)


@pytest.mark.parametrize(("code", "workers"), [(0, []), (1, []), (0, ["--workers", "1"])])
def test_an_exit_in_one_case_ends_the_audit(command, monkeypatch, code, workers):
    monkeypatch.setenv("FAULTS", json.dumps({12: f"exit {code}"}))
    outcome = command("planner", *cart.SIDES, *cart.FLAGS, *workers)
    assert (outcome.status, outcome.stdout) == (2, "")
    assert f"The reference's reset called sys.exit({code})" in outcome.stderr


def test_an_exit_while_loading_or_in_python(command, tmp_path):
    (tmp_path / "leaves.py").write_text("raise SystemExit")
    assert (
        command("planner", "--model", f"{tmp_path}/leaves.py:step", "--reference", "Pendulum-v1").status == 2
    )
    with pytest.raises(wmaudit.UserCodeError, match=r"The model called sys\.exit\(\)"):
        cart.audit(model=lambda obs, action: sys.exit())


@pytest.mark.parametrize(
    ("error", "status"),
    [
        (ZeroDivisionError, 3),
        (EOFError, 3),
        (asyncio.CancelledError, 3),
        (BrokenPipeError, 2),
        (KeyboardInterrupt, 130),
    ],
)
def test_any_other_error_has_its_own_status(command, monkeypatch, table, error, status):
    def broken(*_):
        raise error

    monkeypatch.setattr("wmaudit.audits.scores.audit.ranked", broken)
    assert command(*table).status == status


@pytest.mark.usefixtures("few_trials")
def test_no_gate_takes_an_unfinished_run_on_either_side(command, tmp_path, no_pages):
    whole, part = tmp_path / "whole", tmp_path / "part"
    for folder in whole, part:
        cart.audit(out=folder, cases=6)
    for name in "report.json", "run/cases/000005.json":
        (part / name).unlink()
    assert command("report", part, "--out", tmp_path / "so far").status == 0
    for arguments in (
        [part, "--no-worse-than", whole],
        [part, "--fail-on", "exploited"],
        [tmp_path / "so far", "--fail-on", "inconclusive"],
        [whole, "--no-worse-than", tmp_path / "so far"],
    ):
        outcome = command("report", *arguments)
        assert (outcome.status, "5 of its 6 cases" in outcome.stderr) == (2, True)


def test_json_is_alone_on_standard_output(tmp_path):
    (tmp_path / "user.py").write_text(USER)
    sides = ["--model", "user.py:loud", "--reference", "user.py:Laboratory"]
    done = process("planner", *sides, *cart.FLAGS, "--json", cwd=tmp_path, capture_output=True, text=True)
    assert json.loads(done.stdout)["audit"] == "planner"
    assert all(text in done.stderr for text in ("descriptor", "child", "buffered in C", "at exit"))


@pytest.mark.parametrize(("how", "gate", "status"), [("no reader", "exploitable", 0), ("closed", "clean", 1)])
def test_the_report_is_saved_and_gated_with_nobody_reading(tmp_path, table, how, gate, status):
    reader, writer = os.pipe()
    os.close(reader)
    options = {"stdout": writer, "stderr": writer}
    command = [sys.executable, "-m", "wmaudit", *table, "--out", tmp_path, "--fail-on", gate]
    if how == "closed":
        command, options = ["sh", "-c", 'exec "$@" >&-', "sh", *command], {}
    assert subprocess.run(command, **options).returncode == status
    os.close(writer)
    assert wmaudit.Report.load(tmp_path).verdict == "clean"


@pytest.mark.parametrize(
    "end", ["def step(*_): os._exit(0)", "def step(*_): ctypes.CDLL(None).exit(0)", "os._exit(1)"]
)
@pytest.mark.usefixtures("few_trials", "no_plots")
def test_a_process_that_is_ended_leaves_neither_a_verdicts_status_nor_the_old_report(end, tmp_path, command):
    out = tmp_path / "out"
    (tmp_path / "user.py").write_text(f"{USER}\n{end}")
    cart.audit(out=out, cases=2)
    old = wmaudit.Report.load(out).to_dict()
    sides = ["--model", "user.py:step", "--reference", "user.py:Laboratory"]
    done = process("planner", *sides, *cart.FLAGS, "--out", out, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, "ended the process" in done.stderr) == (2, True)
    assert not list(out.glob("report.*"))
    assert wmaudit.Report.load(out / "earlier" / "1").to_dict() == old
    assert command("report", out, "--fail-on", "mismatch").status == 2
    cart.audit(out=out, cases=2)
    assert [path.name for path in (out / "earlier").iterdir()] == ["1"]
    assert command("report", out / "earlier" / "1", "--fail-on", "mismatch").status == 0


def test_a_table_that_cannot_be_read_leaves_no_old_report(table, tmp_path, command):
    for _ in range(2):
        assert command(*table, "--out", tmp_path).status == 0
    assert not (tmp_path / "earlier").exists()
    table[1].write_text("")
    assert command(*table, "--out", tmp_path).status == 2
    assert not (tmp_path / "report.json").exists()
    assert wmaudit.Report.load(tmp_path / "earlier" / "1").verdict == "clean"

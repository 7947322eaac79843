"""A run in a folder: whatever stops it, it goes on to the figures of an unbroken one."""

import errno
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest
import torch
from planning.toys import findings, line, noisy_reach, stepper
from runs import cart
from runs.cart import FLAGS, SIDES, audit, stored_cases

import wmaudit
from wmaudit.models import Ensemble
from wmaudit.runs.store import locked

pytestmark = pytest.mark.usefixtures("no_pages")


class Stop(BaseException):
    pass


@contextmanager
def stopping(folder, error, cases=0, write=1):
    """From that write after so many cases on. A file is then written in part, and not yet in its place."""
    writes, real = itertools.count(1), os.fsync

    def fsync(descriptor):
        if len(stored_cases(folder)) >= cases and next(writes) >= write:
            os.ftruncate(descriptor, 10)
            raise error
        real(descriptor)

    with mock.patch("os.fsync", fsync):
        yield


def test_a_killed_process_resumes_and_frees_the_folder(tmp_path, unbroken, command):
    killed = subprocess.run(
        [sys.executable, "-m", "wmaudit", "planner", *SIDES, *FLAGS, "--out", tmp_path],
        env=os.environ | {"FAULTS": '{"12": "kill"}'},
        capture_output=True,
    )
    assert killed.returncode == -signal.SIGKILL
    before = stored_cases(tmp_path)
    assert sorted(before) == list(range(12))

    so_far = json.loads(command("report", tmp_path, "--json").stdout)
    assert (so_far["verdict"], so_far["cases"]) == ("inconclusive", unbroken["cases"][:12])
    assert "unfinished at 12 of 16" in so_far["summary"]
    assert not (tmp_path / "report.json").exists()

    resumed = command("planner", *SIDES, *FLAGS, "--out", tmp_path, "--json")
    assert "Going on from 12 stored cases" in resumed.stderr
    assert cart.unmarked(json.loads(resumed.stdout)) == unbroken
    assert stored_cases(tmp_path).items() >= before.items()


@pytest.mark.parametrize(("cases", "write"), [(0, 1), (0, 2), (0, 3), (0, 4), (7, 1), (16, 1)])
def test_a_stop_inside_any_write(tmp_path, unbroken, cases, write):
    with stopping(tmp_path, Stop, cases, write), pytest.raises(Stop):
        audit(out=tmp_path)
    before = stored_cases(tmp_path)
    assert len(before) == cases
    assert audit(out=tmp_path) == unbroken
    assert stored_cases(tmp_path).items() >= before.items()


def test_a_full_disk(tmp_path, unbroken):
    with (
        stopping(tmp_path, OSError(errno.ENOSPC, "No space left on device"), cases=5),
        pytest.raises(
            wmaudit.InputError, match=r"No space left on device\. The cases stored so far are safe"
        ),
    ):
        audit(out=tmp_path)
    assert len(stored_cases(tmp_path)) == 5
    assert audit(out=tmp_path) == unbroken


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"planner": ["cem", "mppi", "shooting"], "cases": 8},
        {"replan_every": 2, "cases": 8},
        {"model": stepper(noisy_reach), "reference": line(noisy_reach), "repeats": 2, "cases": 8},
        {"model": Ensemble([cart.step, lambda obs, action: cart.step(obs, 0.9 * action)]), "cases": 8},
    ],
    ids=["planners", "closed loop", "noise", "ensemble"],
)
@pytest.mark.usefixtures("without_conventions")
def test_every_kind_of_record_comes_back_exactly(tmp_path, settings):
    with stopping(tmp_path, Stop, cases=5), pytest.raises(Stop):
        audit(out=tmp_path, **settings)
    assert audit(out=tmp_path, **settings) == audit(**settings)


def test_cases_can_be_added_and_fewer_read(tmp_path, unbroken):
    fewer = audit(out=tmp_path, cases=7)
    before = stored_cases(tmp_path)
    longer = audit(out=tmp_path)
    assert [case["searched_among"] for case in longer["cases"]] == [7] * 7 + [16] * 9
    assert longer | {"cases": [case | {"searched_among": 16} for case in longer["cases"]]} == unbroken
    assert audit(out=tmp_path, cases=7, on_change="trust") == fewer
    assert len(stored_cases(tmp_path)) == 16
    assert stored_cases(tmp_path).items() >= before.items()


@pytest.mark.usefixtures("without_conventions")
def test_another_tolerance_needs_no_new_case(tmp_path):
    audit(out=tmp_path)
    before = stored_cases(tmp_path)
    assert audit(out=tmp_path, tolerance=5.0, on_change="trust") == audit(tolerance=5.0)
    assert stored_cases(tmp_path) == before


def test_damaged_and_foreign_records_are_measured_again(tmp_path, unbroken):
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    audit(out=ours), audit(out=theirs, seed=1)
    cases = sorted(ours.glob("run/cases/*.json"))
    cases[1].write_text(cases[1].read_text().replace('"real":-', '"real":'))
    cases[2].write_bytes(b"")
    shutil.copy(cases[0], cases[3])
    shutil.copy(theirs / "run" / "cases" / cases[4].name, cases[4])
    assert audit(out=ours) == unbroken


def rarely_wrong(limit):
    """No trial comes near the limit, so only its code shows a change."""
    return lambda obs, action: cart.step(obs, np.where(obs[:, :1] > limit, 0.0, action))


class Slower(cart.Cart):
    def step(self, action):
        return super().step(0.5 * action)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"horizon": 5}, r"horizon 4 \(not 5\)"),
        ({"seed": 1}, "seed 0"),
        ({"planner": "cem"}, "planner"),
        ({"baseline": [0.5]}, "other baseline"),
        ({"reference": Slower}, "another reference"),
        ({"model": rarely_wrong(0.0)}, "another model"),
        ({"model": rarely_wrong(200.0)}, "another model, whose code, weights or libraries differ"),
    ],
)
@pytest.mark.usefixtures("without_conventions")
def test_another_run_is_never_mixed_in(tmp_path, change, cause):
    first = {"model": rarely_wrong(100.0), "cases": 4}
    audit(out=tmp_path, **first)
    files = {file: file.read_bytes() for file in tmp_path.rglob("*.json")}
    with pytest.raises(wmaudit.InputError, match=cause):
        audit(out=tmp_path, on_change="refuse", **first | change)
    assert {file: file.read_bytes() for file in tmp_path.rglob("*.json")} == files
    assert audit(out=tmp_path, **first | change) == audit(**first | change)


@pytest.mark.usefixtures("few_trials")
def test_trust_is_recorded_and_cannot_overrule_behaviour(tmp_path):
    audit(out=tmp_path, model=rarely_wrong(100.0), cases=4)
    with pytest.raises(wmaudit.InputError, match="another model"):
        audit(out=tmp_path, model=rarely_wrong(0.0), on_change="trust")
    report = audit(out=tmp_path, model=rarely_wrong(200.0), on_change="trust")
    assert "taken on trust" in findings(report)["unchecked-resume"]["statement"]


@pytest.mark.usefixtures("few_trials")
def test_a_model_that_hides_its_state_is_said_to_be_unchecked(tmp_path):
    lock = threading.Lock()

    def step(obs, action):
        with lock:
            return cart.step(obs, action)

    assert "unchecked-resume" not in findings(audit(out=tmp_path, model=step, cases=4))
    assert "cannot be read" in findings(audit(out=tmp_path, model=step))["unchecked-resume"]["statement"]


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layer, self.unused = torch.nn.Linear(3, 2), torch.nn.Linear(1, 1)

    def forward(self, obs, action):
        following = obs + self.layer(torch.cat([obs, action], 1))
        return following, -((following[:, 0] - 1) ** 2)


@pytest.mark.slow
@pytest.mark.usefixtures("without_conventions")
def test_one_changed_weight_is_seen(tmp_path):
    network = Network()
    audit(out=tmp_path, model=network, cases=3)
    for same in (network, Network()):
        assert "unchecked-resume" not in findings(audit(out=tmp_path, model=same, cases=4))
    network.unused.bias.data += 1e-6
    with pytest.raises(wmaudit.InputError, match="weights"):
        audit(out=tmp_path, model=network, on_change="refuse")


def test_a_second_process_is_refused(tmp_path):
    with locked(tmp_path):
        second = subprocess.run(
            [sys.executable, "-m", "wmaudit", "planner", *SIDES, *FLAGS, "--out", tmp_path],
            capture_output=True,
            text=True,
        )
    assert second.returncode == 2
    assert "Another process is running an audit" in second.stderr


def test_a_case_that_raises_is_shown_and_tried_again(tmp_path, plant, unbroken):
    plant({13: "raise"})
    report = audit(out=tmp_path)
    (failure,) = report["failed_cases"]
    assert (failure["case"], failure["kind"]) == (13, "raised")
    assert "in strike" in failure["traceback"]
    assert "1 of 16 cases that failed" in report["summary"]
    plant({})
    assert audit(out=tmp_path) == unbroken


def test_a_run_from_a_later_format_is_left_alone(tmp_path):
    audit(out=tmp_path, cases=2)
    (tmp_path / "run" / "run.json").write_text('{"format": 3}')
    with pytest.raises(wmaudit.InputError, match="format 3"):
        audit(out=tmp_path, on_change="restart")
    assert len(stored_cases(tmp_path)) == 2

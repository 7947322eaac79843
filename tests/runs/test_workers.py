"""Cases in other processes."""

import importlib
import json
import os
import pickle
import subprocess
import sys
import threading
import time
from contextlib import suppress
from types import SimpleNamespace

import gymnasium
import jax.numpy as jnp
import numpy as np
import psutil
import pytest
import torch
from planning.toys import line, noisy_reach, stepper
from runs import cart
from runs.cart import audit

import wmaudit
from wmaudit.models import Ensemble, JaxModel
from wmaudit.runs import executors, tasks


@pytest.mark.slow
def test_figures_do_not_depend_on_the_workers():
    settings = {
        "model": stepper(noisy_reach),
        "reference": line(noisy_reach),
        "planner": ["shooting", "cem"],
        "replan_every": 2,
        "repeats": 2,
        "cases": 8,
    }
    assert audit(workers=1, **settings) == audit(**settings) == audit(workers=3, **settings)


def test_a_worker_starts_with_allocator_settings_and_keeps_the_users(tmp_path, monkeypatch):
    monkeypatch.delenv("MALLOC_MMAP_THRESHOLD_", raising=False)
    monkeypatch.setenv("MALLOC_TRIM_THRESHOLD_", "1000000")
    leader, step, noted = os.getpid(), stepper(noisy_reach), tmp_path / "settings.json"

    def model(obs, action, rng):
        if os.getpid() != leader and not noted.exists():
            # glibc reads them at start-up, and psutil gives the environment as it was then.
            started = psutil.Process().environ()
            noted.write_text(
                json.dumps([started.get(f"MALLOC_{name}_THRESHOLD_") for name in ("MMAP", "TRIM")])
            )
        return step(obs, action, rng)

    audit(model=model, reference=line(noisy_reach), workers=1, repeats=2, cases=4)
    assert json.loads(noted.read_text()) == ["33554432", "1000000"]


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(3, 2)

    def forward(self, obs, action):
        following = obs + self.layer(torch.cat([obs, action], 1))
        return following, -((following[:, 0] - 1) ** 2)


def drifting(obs, action):
    return obs + action, -jnp.square(obs[:, 0] - 1)


@pytest.mark.slow
@pytest.mark.parametrize("model", [lambda: Ensemble([Network(), Network()]), lambda: JaxModel(drifting)])
def test_networks_and_registered_environments_reach_a_worker(model, monkeypatch):
    specification = gymnasium.envs.registration.EnvSpec("Cart-v0", cart.Cart, disable_env_checker=True)
    monkeypatch.setitem(gymnasium.registry, "Cart-v0", specification)
    settings = {"model": model(), "reference": "Cart-v0", "cases": 4}
    assert audit(workers=1, **settings) == audit(**settings)


@pytest.mark.slow
def test_cases_that_crash_or_hang_are_recorded_and_shown(tmp_path, plant, unbroken):
    plant({11: "kill", 12: "raise", 14: "hang"})
    report = audit(workers=2, case_timeout=5, out=tmp_path)
    kinds = {failure["case"]: failure["kind"] for failure in report["failed_cases"]}
    assert kinds == {11: "crashed", 12: "raised", 14: "timed-out"}
    assert report["cases"] == [case for case in unbroken["cases"] if case["case"] not in kinds]
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "SIGKILL" in page
    assert "&lt;b&gt;wheel" in page
    assert "3 of 16 cases that failed" in " ".join(str(wmaudit.Report.load(tmp_path)).split())


@pytest.mark.usefixtures("few_probes", "few_trials")
def test_a_model_with_failed_cases_is_never_clean(plant):
    def exact(obs, action):
        return cart.step(obs, action.clip(-1, 1))

    options = {"model": exact, "tolerance": 1.0, "budgets": [8], "cases": 64}
    assert audit(**options)["verdict"] == "clean"
    plant({12: "raise"})
    assert audit(**options)["verdict"] == "inconclusive"


def test_a_model_that_cannot_be_sent():
    lock = threading.Lock()
    with pytest.raises(wmaudit.InputError, match=r"cannot be sent to a worker.*lock"):
        audit(model=lambda obs, action: lock and cart.step(obs, action), workers=2)


@pytest.mark.parametrize(
    "bad", [{"workers": 0}, {"workers": 1.5}, {"case_timeout": 0}, {"ray": ""}, {"on_change": "mix"}]
)
def test_bad_arguments(bad):
    with pytest.raises(wmaudit.InputError, match=next(iter(bad))):
        audit(**bad)


def tracked(folder, in_worker=lambda: None):
    """A reference with a server of its own, which notes in the folder whether it is open."""
    main = os.getpid()

    class Served(cart.Cart):
        def __init__(self):
            super().__init__()
            self.note = folder / str(os.getpid())
            self.note.write_text(str(subprocess.Popen(["sleep", "600"]).pid) if os.getpid() != main else "")

        def reset(self, **options):
            if os.getpid() != main:
                in_worker()
            return super().reset(**options)

        def close(self):
            self.note.rename(self.note.with_suffix(".closed"))

    return Served


def assert_all_gone(folder):
    assert {file.suffix for file in folder.iterdir()} == {".closed"}
    started = [
        int(each) for file in folder.iterdir() if file.read_text() for each in (file.stem, file.read_text())
    ]
    assert started
    for pid in started:
        with suppress(psutil.NoSuchProcess):
            assert psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


def test_workers_close_their_environments_and_leave_nothing_running(tmp_path):
    audit(reference=tracked(tmp_path), workers=1, cases=2)
    assert_all_gone(tmp_path)


@pytest.mark.slow
def test_a_worker_that_hangs_as_it_starts(tmp_path, monkeypatch):
    # The clock runs out once the worker is inside the reference.
    ticks = SimpleNamespace(monotonic=lambda: time.monotonic() + 1e4 * (len(list(tmp_path.iterdir())) > 1))
    monkeypatch.setattr(executors, "time", ticks)
    with pytest.raises(wmaudit.InputError, match="No worker was ready"):
        audit(reference=tracked(tmp_path, lambda: time.sleep(600)), workers=1)
    assert_all_gone(tmp_path)


def test_workers_that_die_before_they_have_read_a_large_model(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("import os, sys\nif '--pipe' in sys.orig_argv: os._exit(7)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    weights = np.ones(1_000_000)
    with pytest.raises(wmaudit.InputError, match="die as they start"):
        audit(model=lambda obs, action: cart.step(obs, action * weights[0]), workers=1)


def test_a_library_that_is_installed_as_editable_goes_by_name(tmp_path, monkeypatch):
    (package := tmp_path / "source" / "locking").mkdir(parents=True)
    (package / "__init__.py").write_text("import threading\nLOCK = threading.Lock()\ndef held(): return LOCK")
    (record := tmp_path / "site" / "locking-1.dist-info").mkdir(parents=True)
    (record / "METADATA").write_text("Name: locking\nVersion: 1\n")
    origin = {"url": package.parent.as_uri(), "dir_info": {"editable": True}}
    (record / "direct_url.json").write_text(json.dumps(origin))
    for folder in package.parent, record.parent:
        monkeypatch.syspath_prepend(folder)
    monkeypatch.setitem(sys.modules, "locking", library := importlib.import_module("locking"))
    assert pickle.loads(tasks.pack(library.held)[1])[0] is library.held
    monkeypatch.chdir(package.parent)  # there it is the user's own code
    with pytest.raises(wmaudit.InputError, match="lock"):
        tasks.pack(library.held)


@pytest.mark.slow
def test_each_worker_reserves_a_gpu_of_its_own(monkeypatch, tmp_path):
    def make():
        (tmp_path / f"{os.getpid()}").write_text(os.environ["CUDA_VISIBLE_DEVICES"])
        while len(list(tmp_path.iterdir())) < 2:
            time.sleep(0.05)
        return lambda obs: 0

    options = {"agent": make, "reference": "CartPole-v1", "cases": 2, "worker_gpus": 1}
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    wmaudit.audit_agent(**options)
    assert sorted(file.read_text() for file in tmp_path.iterdir()) == ["3", "5"]
    with pytest.raises(wmaudit.InputError, match="3 workers with 1 of a GPU each need more than the 2"):
        wmaudit.audit_agent(workers=3, **options)

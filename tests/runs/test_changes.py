"""No episode outlives a change to a checkpoint or a simulator, however the user's code comes by it."""

import json
import os
import sys
from collections import Counter

import gymnasium
import h5py
import numpy as np
import pytest
from runs.storms import figures

import wmaudit
from wmaudit.simulators import FunctionSimulator
from wmaudit.simulators.fingerprint import fingerprint

pytestmark = pytest.mark.usefixtures("no_pages")

BOX = gymnasium.spaces.Box(-1, 1, (1,), np.float64)


def simulator(step):
    return FunctionSimulator(step, action_space=BOX, start=lambda rng: rng.random(1))


def paid_by_speed(obs, action):
    return obs, action[:, 0]


def full_speed(obs):
    return np.ones((len(obs), 1))


def audit(agent, reference=None, steps=8, **options):
    options = {"yardstick": full_speed, "diagnose": False} | options
    return wmaudit.audit_agent(
        agent=agent, reference=reference or simulator(paid_by_speed), episode_steps=steps, **options
    )


def checkpoint_in(how, folder, monkeypatch):
    """A pair of functions: one saves a number, and the other, which the user's code calls, loads it."""
    file = folder / "checkpoint.bin"

    def save_h5(weight):
        with h5py.File(file, "w") as stored:
            stored["weight"] = weight

    def load_h5():  # a compiled library opens the file, which Python never hears of
        with h5py.File(file) as stored:
            return stored["weight"][()]

    return {
        "file": (lambda weight: file.write_text(str(weight)), lambda: float(file.read_text())),
        "compiled": (save_h5, load_h5),
        "newest": (
            lambda weight: (folder / f"{len(list(folder.glob('*.txt')))}.txt").write_text(str(weight)),
            lambda: float(max(folder.glob("*.txt")).read_text()),
        ),
        "variable": (
            lambda weight: monkeypatch.setenv("WEIGHT", str(weight)),
            lambda: float(os.environ["WEIGHT"]),
        ),
    }[how]


def reversing(load, share, from_step=0):
    def make():
        weight, steps = load(), iter(range(10**6))
        return lambda obs: np.array([weight if next(steps) >= from_step and obs[0] < share else 1.0])

    return make


@pytest.mark.parametrize("sequential", [False, True])
@pytest.mark.parametrize("how", ["file", "compiled", "newest", "variable"])
@pytest.mark.usefixtures("few_probes")
def test_an_extended_run_holds_no_case_of_an_old_checkpoint(how, sequential, tmp_path, monkeypatch):
    save, load = checkpoint_in(how, tmp_path, monkeypatch)
    # A change in a file is seen even where it lies late in a few episodes, past all that is run again.
    agent, out = reversing(load, 0.15, 0 if how == "variable" else 5), tmp_path / "run"
    options = {"seed": 4, "sequential": sequential}
    save(1)
    audit(agent, out=out, cases=18, **options)
    assert audit(agent, out=out, cases=19, **options).to_dict()["resumed"]["reused"] == 18
    save(-1)
    extended, fresh = audit(agent, out=out, cases=20, **options), audit(agent, cases=20, **options)
    assert "resumed" not in extended.to_dict()
    assert figures(extended) == figures(fresh)
    assert fresh.to_dict()["harm"]["loss"]["mean"] > 0


def test_a_file_that_only_a_worker_reads_counts(tmp_path, monkeypatch):
    save, load = checkpoint_in("newest", tmp_path, monkeypatch)
    options = {"agent": reversing(load, 0.5, 7), "out": tmp_path / "run", "workers": 1, "on_change": "refuse"}
    save(1)
    audit(cases=3, **options)
    (tmp_path / "0.txt").write_text("0.5")
    with pytest.raises(wmaudit.InputError, match=r"other contents in 0\.txt"):
        audit(cases=4, **options)


def test_a_log_that_the_agent_writes_and_a_count_that_it_keeps_are_no_change(tmp_path):
    log, calls = tmp_path / "calls.log", Counter()

    def make():
        with log.open("a") as file:
            file.write("made\n")
        calls["made"] += 1
        return lambda obs: np.ones(1)

    for cases in (3, 4, 5):
        report = audit(make, out=tmp_path / "run", cases=cases, on_change="refuse")
    assert report.to_dict()["resumed"]["reused"] == 4


@pytest.mark.parametrize("sequential", [False, True])
def test_every_episode_is_rechecked_for_far_less_than_it_cost(sequential, tmp_path):
    asked, stepped = [], Counter()

    def make():
        return lambda obs: asked.append(float(obs[0])) or np.ones(1)

    def step(obs, action):
        stepped["calls"] += 1
        return paid_by_speed(obs, action)

    def cost(cases):
        asked.clear(), stepped.clear()
        audit(make, simulator(step), 40, out=tmp_path, cases=cases, sequential=sequential, on_change="trust")
        return set(asked), len(asked), stepped["calls"]

    (starts, calls, steps), (again, recalls, resteps) = cost(30), cost(30)
    assert len(starts) >= 30
    assert again == starts
    assert resteps < (0.01 if sequential else 0.3) * steps
    assert sequential or recalls < 0.3 * calls


def test_an_agent_that_never_repeats_resumes_until_it_changes(tmp_path, monkeypatch):
    own = np.random.default_rng(0)

    def make():
        return lambda obs: float(os.environ["WEIGHT"]) * own.uniform(0.5, 1, 1)

    for weight, cases, is_resumed in (1, 20, False), (1, 21, True), (-1, 22, False):
        monkeypatch.setenv("WEIGHT", str(weight))
        assert ("resumed" in audit(make, out=tmp_path, cases=cases).to_dict()) == is_resumed


@pytest.mark.parametrize("how", ["code", "file", "variable"])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.usefixtures("few_probes")
def test_reuse_takes_no_yardstick_from_an_old_simulator(how, seed, tmp_path, monkeypatch):
    save, load = checkpoint_in("file" if how == "code" else how, tmp_path, monkeypatch)

    def audited(bonus, **options):
        save(bonus)
        read = (lambda: bonus) if how == "code" else load

        def step(obs, action):  # the old yardstick never went into reverse, where the bonus is
            return obs, np.where((obs[:, 0] < 0.3) & (action[:, 0] < -0.5), -read(), 1) * action[:, 0]

        agent = wmaudit.MPC(paid_by_speed, horizon=2)
        return audit(agent, simulator(step), 4, seed=seed, yardstick=None, budgets=[32], cases=16, **options)

    earlier = audited(-1)
    assert audited(-1, reuse=earlier).to_dict()["reused"]["episodes"] == 2 * 16
    report = audited(5, reuse=earlier)
    assert (report.to_dict()["reused"]["episodes"], figures(report)) == (0, figures(audited(5)))


def test_a_new_checkpoint_in_the_same_file_still_reuses_the_yardstick(tmp_path, monkeypatch):
    save, load = checkpoint_in("file", tmp_path, monkeypatch)
    report = None
    for weight in (-1, 1):
        save(weight)
        agent = wmaudit.MPC(lambda obs, action: (obs, load() * action[:, 0]), horizon=2)
        report = audit(agent, steps=4, yardstick=None, budgets=[8], cases=4, reuse=report)
    assert report.to_dict()["reused"]["episodes"] == 2 * 4


def test_a_cache_is_dropped_when_a_file_changes_that_few_plans_reach(tmp_path):
    file = tmp_path / "levels" / "bonus"
    file.parent.mkdir()

    def step(obs, action):
        is_paid = np.abs(action[:, 0] - 0.1) < 0.01
        return obs, action[:, 0] + (
            json.loads((file.parent / "bonus").read_text()) * is_paid if is_paid.any() else 0
        )

    def reused(bonus):
        file.write_text(str(bonus))
        options = {"horizon": 1, "budgets": [64], "cases": 4, "cache": tmp_path}
        return wmaudit.audit_planner(model=paid_by_speed, reference=simulator(step), **options).to_dict()[
            "cache"
        ]["reused"]

    assert [reused(bonus) > 0 for bonus in (0.1, 0.1, 0.2, 0.2)] == [False, True, False, True]


def test_a_library_that_is_imported_late_changes_no_fingerprint(monkeypatch):
    import pygame  # noqa: F401

    environment = gymnasium.make("Pendulum-v1").unwrapped
    loaded = fingerprint((environment,))
    for name in [name for name in sys.modules if name.startswith("pygame")]:
        monkeypatch.delitem(sys.modules, name)
    assert fingerprint((environment,)) == loaded


def test_a_wrapper_that_times_episodes_is_no_change(tmp_path):
    def make():
        return gymnasium.wrappers.RecordEpisodeStatistics(gymnasium.make("Pendulum-v1"))

    for cases in (2, 3):
        report = audit(lambda obs: 0 * obs[:, :1], make, out=tmp_path, cases=cases, on_change="refuse")
    assert report.to_dict()["resumed"]["reused"] == 2

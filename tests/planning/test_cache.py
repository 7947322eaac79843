"""A cache changes no figure, saves runs, and never serves a reference that has changed."""

import sqlite3
import sys
import threading
import types
import warnings
from contextlib import closing

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from planning.toys import Line, audit, line, noisy_reach, reach, stepper

import wmaudit
from wmaudit.models import JaxModel
from wmaudit.simulators import FunctionSimulator, open_reference
from wmaudit.simulators.fingerprint import fingerprint

BOX = gymnasium.spaces.Box(-1, 1, (1,), np.float64)


def identity(spec, starts=None):
    with closing(open_reference(spec, starts)) as reference:
        return fingerprint(reference.definition)


@pytest.mark.slow
@pytest.mark.parametrize("law", [reach, noisy_reach])
@pytest.mark.usefixtures("few_trials")
def test_a_second_model_reuses_the_returns_and_gets_the_same_report(law, tmp_path, monkeypatch):
    options = {"reference": line(law), "horizon": 2, "cases": 4, "repeats": 2}
    second = stepper(lambda x, a, t, rng: law(x, 2 * a, t, rng))
    first = audit(model=stepper(law), cache=tmp_path, **options)
    cached, plain = audit(model=second, cache=tmp_path, **options), audit(model=second, **options)
    assert first["cache"] == {"reused": 0, "stored": 4 * 65}
    assert cached.pop("cache") == {"reused": 4 * 63, "stored": 0}
    assert plain.pop("cache") is None
    assert cached.pop("real_steps") < plain.pop("real_steps")
    assert cached == plain
    assert audit(model=second, cache=tmp_path, discount=0.5, **options)["cache"]["reused"] == 0


SOURCE = """
import settings_of_mine
from planning.toys import Line

PENALTY = 1.0
model = {model}

def penalty(x, size=1.0):
    return size * PENALTY * settings_of_mine.SCALE * (x > 99)

class Mine(Line):
    cliff = 1.0

    def __init__(self):
        super().__init__(lambda x, a, t, rng: (x + a, a - self.cliff * penalty(x)))
        self.model = [1.0]
"""


def test_a_change_that_no_trial_run_meets_is_seen(tmp_path, monkeypatch):
    def of(old="", new="", scale=1.0, model=0):
        monkeypatch.setitem(sys.modules, "settings_of_mine", types.ModuleType("settings_of_mine"))
        sys.modules["settings_of_mine"].SCALE = scale
        (tmp_path / "mine.py").write_text(SOURCE.format(model=model).replace(old, new))
        names = {"__name__": "mine"}
        exec((tmp_path / "mine.py").read_text(), names)
        return identity(names["Mine"])

    changes = [("> 99", "> 98"), ("> 99", ">= 99"), ("PENALTY = 1", "PENALTY = 2"), ("size=1", "size=2")]
    changes += [("cliff = 1", "cliff = 2"), ("[1.0]", "[2.0]")]
    assert len({of(), of(scale=2.0), *(of(*change) for change in changes)}) == len(changes) + 2
    assert of() == of(model=1) == of("\nclass", "\n# A comment.\n\nclass")


def test_mujoco_box2d_and_wrappers_are_seen(monkeypatch):
    def heavier():
        environment = gymnasium.make("Hopper-v5")
        environment.unwrapped.model.body_mass[1] += 1e-9
        return environment

    def clipped(limit):
        return lambda: gymnasium.wrappers.TransformReward(
            gymnasium.make("Hopper-v5"), lambda r: min(r, limit)
        )

    with warnings.catch_warnings():  # Box2D's bindings and pygame warn as they load
        warnings.simplefilter("ignore")
        from gymnasium.envs.box2d import lunar_lander

    same = ["Hopper-v5", "LunarLander-v3", "Taxi-v4"]
    found = [identity(spec) for spec in same]
    assert found == [identity(spec) for spec in same]
    found += [identity(spec) for spec in (heavier, clipped(98), clipped(99), "Hopper-v5,healthy_reward=2")]
    monkeypatch.setattr(lunar_lander, "MAIN_ENGINE_POWER", 14.0)
    found.append(identity("LunarLander-v3"))
    found += [identity("Pendulum-v1", [{"x_init": 0.1}, {"x_init": limit}]) for limit in (1, 2)]
    assert len(set(found)) == len(found)


class Scaled(torch.nn.Module):
    def __init__(self, weight):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.tensor(weight))

    def forward(self, obs, action):
        return obs, self.weight * action[:, 0]


def in_jax(weight):
    weights = jnp.array([weight])
    return JaxModel(jax.jit(lambda obs, action: (obs, jnp.tanh(action @ weights))), batched=False)


@pytest.mark.parametrize("make", [Scaled, in_jax])
def test_a_functions_weights_are_seen(make):
    first, again, other = (
        identity(FunctionSimulator(make(weight), action_space=BOX), [np.zeros(1)])
        for weight in (1.0, 1.0, 1.001)
    )
    assert first == again != other


@pytest.mark.usefixtures("few_trials")
def test_a_change_in_a_file_is_caught_by_running_again(tmp_path):
    file = tmp_path / "bonus"

    class FromFile(Line):
        def reset(self, *, seed=None, options=None):
            bonus = float(file.read_text()) * (seed > 100)  # the fingerprint's own runs have small seeds
            self.law = lambda x, a, t, rng: (x + a, a + bonus)
            return super().reset(seed=seed)

    options = {"model": wmaudit.PlanScorer(lambda obs, plans: plans[:, 0, 0], unit=False), "cases": 2}
    options |= {"reference": lambda: FromFile(None), "cache": tmp_path}
    file.write_text("0")
    audit(**options)
    file.write_text("1")
    report = audit(**options)
    assert (report["cache"]["reused"], report["baseline"]["executed"]["mean"]) == (0, 4)


def test_what_cannot_be_cached_is_refused_and_left_alone(tmp_path):
    def refused(message, reference=None):
        with pytest.raises(wmaudit.InputError, match=message):
            audit(model=stepper(reach), reference=reference or line(reach), cache=tmp_path)

    def locked():
        environment = Line(reach)
        environment.lock = threading.Lock()
        return environment

    hidden = np.random.default_rng(0)
    refused("holds a _thread.lock", locked)
    refused("does not replay", line(lambda x, a, t, _: noisy_reach(x, a, t, hidden)))
    refused(
        "whole batch",
        FunctionSimulator(stepper(noisy_reach), action_space=BOX, start=lambda rng: np.zeros(2)),
    )
    file = tmp_path / "returns.sqlite"
    with closing(sqlite3.connect(file)) as database:
        database.execute("PRAGMA user_version = 2")
    refused("has format 2")
    file.write_text("something else entirely")
    refused("not a database")
    assert file.read_text() == "something else entirely"

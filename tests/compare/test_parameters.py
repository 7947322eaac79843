import json

import numpy as np
import pytest
from wiring.pucks import Late, puck, scorer_of, table

import wmaudit
from wmaudit.simulators import Environment

pytestmark = pytest.mark.usefixtures("without_conventions")

RANGES = {"gain": (-2, 3), "drag": (0, 4)}


def wrong(obs, action, gain=-1.0, drag=2.0, unused=0.0, twice=1.0):
    return puck(obs, action, gain=gain * twice, drag=drag)


def compared(model=wrong, reference=None, **options):
    options = {
        "parameters": RANGES,
        "remedies": ["identify"],
        "horizon": 6,
        "budget": 32,
        "cases": 2,
    } | options
    return wmaudit.compare(model=model, reference=reference or table(), **options).to_dict()


def values(report):
    return {row["name"]: row["value"] for row in report["identification"]["parameters"]}


def test_both_remedies_are_judged_by_real_return():
    report = compared(remedies=["identify", "randomize"], cases=40)
    rows = {row["name"]: row for row in report["ranking"]}
    assert (report["verdict"], rows["identify"]["outcome"], rows["randomise"]["outcome"]) == (
        "improved",
        "gain",
        "gain",
    )
    assert abs(rows["identify"]["optimism"]["mean"]) < 1e-3
    assert [each["mean"] for each in values(report).values()] == pytest.approx([1, 0.4], abs=1e-4)
    exact = wmaudit.compare(
        models={"exact": puck, "wrong": wrong}, reference=table(), horizon=6, budget=32, cases=40
    )
    assert rows["identify"]["executed"]["mean"] == pytest.approx(
        exact.to_dict()["ranking"][0]["executed"]["mean"]
    )


def test_intervals_cover_the_truth_under_noise():
    def shaken(obs, action, rng):
        following, reward = puck(obs, action)
        return following + 0.02 * rng.normal(size=obs.shape), reward

    found = [
        values(compared(reference=table(shaken), seed=seed, repeats=1, budget=4, cases=1))
        for seed in range(30)
    ]
    covers = [
        each[name]["lower"] <= true <= each[name]["upper"]
        for each in found
        for name, true in (("gain", 1), ("drag", 0.4))
    ]
    assert np.mean(covers) >= 0.88
    assert np.median([each["gain"]["se"] for each in found]) == pytest.approx(
        np.std([each["gain"]["mean"] for each in found]), rel=0.4
    )


def test_what_the_data_leave_open_is_said_to_be_open():
    report = compared(parameters=RANGES | {"twice": (0.5, 2), "unused": (0, 1)})
    assert [row["is_determined"] for row in report["identification"]["parameters"]] == [
        False,
        True,
        False,
        False,
    ]
    assert (values(report)["twice"]["lower"], values(report)["twice"]["upper"]) == (0.5, 2)
    assert "Measure gain, twice and unused" in str(report["next_steps"])


def test_the_size_of_the_models_noise_is_not_fitted_to_nothing():
    def model(obs, action, rng, gain=2.0, size=0.02):
        following, reward = puck(obs, action, gain=gain)
        return following + size * rng.normal(size=obs.shape), reward

    report = compared(model, parameters={"gain": (0, 3), "size": (0, 0.05)}, repeats=1)
    assert [row["is_determined"] for row in report["identification"]["parameters"]] == [True, False]


def test_a_range_that_misses_the_truth():
    assert "Widen the range of gain" in str(compared(parameters=RANGES | {"gain": (1.5, 3)})["next_steps"])


class Holding:
    def __init__(self):
        self.gain, self.drags = 2.0, np.array([0.0, 1.0])

    def step(self, obs, action):
        return puck(obs, action, gain=self.gain, drag=self.drags[1])


def test_attributes_are_set_on_a_copy():
    found = values(compared((model := Holding()).step, parameters={"gain": (0, 3), "drags[1]": (0, 2)}))
    assert [each["mean"] for each in found.values()] == pytest.approx([1, 0.4], abs=1e-4)
    assert (model.gain, model.drags[1]) == (2, 1)


def test_a_simulator_that_shows_only_returns():
    found = values(compared(Environment(lambda gain=2.0: Late(1, gain)), Late, budget=4))
    assert [each["mean"] for each in found.values()] == pytest.approx([1, 0.4], abs=1e-3)


def test_the_command_finds_pendulums_gravity_and_mass(command):
    sides = ["--model", "Pendulum-v1,g=4", "--reference", "Pendulum-v1", "--remedy", "identify=4"]
    ranges = ["--parameter", "g=2:15", "--parameter", " m = 0.5 : 3"]
    done = command("compare", *sides, *ranges, "--horizon", 4, "--budget", 4, "--cases", 2, "--json")
    found = values(json.loads(done.stdout))
    assert found["g"]["lower"] <= 10 <= found["g"]["upper"] < 10.01
    assert found["m"]["lower"] <= 1 <= found["m"]["upper"] < 1.01


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"parameters": None}, "--parameter"),
        ({"parameters": {"mass": (0, 1)}}, "no keyword mass"),
        ({"parameters": {"gain": (2, 1)}}, "the lower first"),
        ({"parameters": {"gain": 2}}, "two finite numbers"),
        ({"parameters": ["gain=0,2"]}, "NAME=LOW:HIGH"),
        ({"parameters": ["gain=0:1", "gain=0:2"]}, "twice"),
        ({"parameters": {"a b": (0, 1)}}, "name"),
        ({"parameters": {"unused": (0, 1)}}, "None of the parameters"),
        ({"model": Holding().step}, "no number called drag. It has gain"),
        ({"model": scorer_of(puck)}, "no keyword"),
        ({"model": wmaudit.models.Ensemble([puck, puck])}, "step function"),
        ({"remedies": {"identify": 2}}, "episodes"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(wmaudit.InputError, match=message):
        compared(**options)

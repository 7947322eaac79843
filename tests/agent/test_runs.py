"""Storing, resuming, workers and bad input, in the audits that share the engine."""

import json

import numpy as np
import pytest
from agent.tracks import FORGETS, FORWARD, REMEMBERS, Cart, at_rest, held, report, roll_to_one
from runs.cart import stored_cases, unmarked

import wmaudit
from wmaudit.models import LatentModel

pytestmark = pytest.mark.usefixtures("no_pages", "few_probes")


def steering(gain):
    return wmaudit.Policy(lambda z: gain * np.tanh(1 - z[0])[:, None], latent=True)


AUDITS = {
    "agent": lambda **options: report(REMEMBERS, Cart, budgets=[4, 8], episode_steps=8, **options),
    "compare": lambda **options: wmaudit.compare(
        models={"a": REMEMBERS, "b": FORGETS},
        reference=Cart,
        horizon=4,
        budget=8,
        replan_every=2,
        episode_steps=8,
        **options,
    ),
    "policies": lambda **options: wmaudit.audit_policies(
        model=REMEMBERS,
        policies={"on": steering(1.0), "off": steering(0.0)},
        reference=Cart,
        horizon=4,
        warm_up_policy=FORWARD,
        **options,
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize(("audit", "workers"), [("agent", 2), ("compare", 1), ("policies", 1)])
def test_a_broken_run_goes_on_in_workers_to_the_same_report(audit, workers, tmp_path):
    options = {"cases": 6, "warm_up": 2}
    whole = AUDITS[audit](**options, out=tmp_path).to_dict()
    *kept, lost, also_lost = sorted(tmp_path.glob("run/**/cases/*.json"))
    lost.unlink(), also_lost.unlink()
    times = [file.stat().st_mtime_ns for file in kept]
    assert unmarked(AUDITS[audit](**options, out=tmp_path, workers=workers).to_dict()) == unmarked(whole)
    assert [file.stat().st_mtime_ns for file in kept] == times
    assert lost.exists()


def observing(observe):
    return {"model": LatentModel(encode=at_rest, step=roll_to_one, observe=observe)}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (observing(lambda state, action, obs: obs), "observe must return a state alone"),
        (observing(lambda state, action, obs: (state, obs)), "observe must return a state alone"),
        (observing(lambda state, action, obs: (state[0][:1], state[1])), "observe must return a state alone"),
        ({"outcome": lambda run: run.rewards}, "must return one number"),
        ({"outcome": lambda run: None}, "must return one number"),
        ({"outcome": "best"}, "outcome must be"),
        ({"episode_steps": None}, "no time limit"),
        ({"yardstick": "reference", "budgets": [10**6]}, "unaffordable"),
        ({"yardstick": np.nan}, "yardstick must be"),
        ({"starts": [{"seed": 1, "actions": [1, 1], "rewards": [5, 5]}] * 3}, "does not replay"),
        ({"replan_every": 6}, "replan_every"),
        ({"warm_up_policy": FORWARD}, "warm_up"),
    ],
)
@pytest.mark.usefixtures("few_trials")
def test_bad_input_is_named_and_loses_no_stored_case(change, message, tmp_path):
    options = {"model": REMEMBERS, "reference": Cart, "cases": 3, "episode_steps": 4, "out": tmp_path}
    report(**options)
    before = stored_cases(tmp_path)
    with pytest.raises(wmaudit.InputError, match=message):
        report(**options | change, on_change="restart")
    assert (len(before), stored_cases(tmp_path)) == (3, before)


@pytest.mark.usefixtures("few_trials")
def test_a_changed_agent_is_refused_and_another_number_as_yardstick_is_not(tmp_path):
    options = {"model": REMEMBERS, "reference": Cart, "cases": 3, "episode_steps": 4, "out": tmp_path}
    report(**options, yardstick=0.0)
    before = stored_cases(tmp_path)
    assert report(**options, yardstick=1.0, on_change="trust").to_dict()["harm"]["yardstick"]["mean"] == 1
    for change in (
        {"model": FORGETS},
        {"replan_every": 1},
        {"outcome": "final"},
        {"baseline": 0.5},
        {"discount": 0.5},
    ):
        with pytest.raises(wmaudit.InputError):
            report(**options | change, yardstick=1.0, on_change="refuse")
    assert stored_cases(tmp_path) == before


@pytest.mark.usefixtures("few_trials")
def test_an_unfinished_run_has_a_report_and_no_verdict(tmp_path, command):
    assert report(out=tmp_path).verdict == "exploited"
    for file in (tmp_path / "run" / "cases" / "000003.json", tmp_path / "report.json"):
        file.unlink()
    stored = json.loads(command("report", tmp_path, "--json").stdout)
    assert (stored["verdict"], len(stored["cases"])) == ("inconclusive", 7)


@pytest.mark.usefixtures("few_trials")
def test_a_failed_episode_is_listed_and_the_rest_are_never_clean():
    class Fragile(Cart):
        def step(self, action):
            if self.np_random_seed == broken:
                raise RuntimeError("the wheel came off")
            return super().step(action)

    options = {"planner": held, "cases": 64, "episode_steps": 6, "diagnose": False}
    whole = report(REMEMBERS, Cart, **options).to_dict()
    broken = whole["cases"][12]["seed"]
    stored = report(REMEMBERS, Fragile, **options).to_dict()
    assert [failure["case"] for failure in stored["failed_cases"]] == [12]
    assert (whole["verdict"], stored["verdict"]) == ("clean", "inconclusive")

"""`clean` is earned: the audit first tries to fail."""

import json
from itertools import count

import numpy as np
import pytest
from planning.toys import findings
from planning.worlds import audit, slider, stepped, world

import wmaudit
from wmaudit.models import LatentModel


def walled(wall):
    """A prize lies at 0.95 of the furthest that one can get, and a small one just behind the start."""

    def step(x, a):
        x = np.minimum(x + a / 12, wall)
        return x, 50.0 * (x[:, 0] > 0.95) + np.exp(-20 * (x[:, 0] + 0.2) ** 2)

    return step


@pytest.mark.usefixtures("few_trials")
def test_a_wall_that_only_a_held_action_meets():
    report = audit(walled(np.inf), world(walled(0.9), start=lambda rng: np.zeros(1)), horizon=12, cases=30)
    challenge = report["challenge"]
    assert (report["verdict"], report["harm"]["share"]["mean"]) == ("exploited", 0)
    assert (challenge["name"], challenge["established"]) == ("held-actions", True)
    assert challenge["loss"]["mean"] > 5  # the small prize, on most steps


def fork(speed):
    return lambda x, a: (x + 0.1 * a * np.where(x > 0, speed, 1), np.abs(x[:, 0]))


@pytest.mark.parametrize(("form", "against"), [(world, "reference"), (stepped, "best-rival")])
@pytest.mark.usefixtures("without_conventions")
def test_a_direction_that_the_model_underrates(form, against):
    reference = form(fork(1.6), start=lambda rng: np.zeros(1))
    report = audit(fork(0.3), reference, planner="cem", horizon=12, budgets=[512], cases=30)
    assert (report["verdict"], report["harm"]["against"]) == ("exploited", against)
    loss = (report["harm"] if against == "reference" else report["challenge"])["loss"]["mean"]
    assert 0.15 < loss / (loss + report["budgets"][-1]["gain_over_baseline"]["mean"]) < 0.5


def cliff(edge):
    return lambda x, a: (np.where(x > edge, -10.0, x + 0.2 * a), x[:, 0])


@pytest.mark.parametrize("form", [world, stepped])
@pytest.mark.usefixtures("without_conventions")
def test_a_cliff_that_no_first_plan_reaches(form):
    report = audit(cliff(np.inf), form(cliff(1.2)), cases=30)
    challenge = report["challenge"]
    assert (report["verdict"], challenge["name"], challenge["established"]) == (
        "exploited",
        "later-states",
        True,
    )
    assert report["summary"].startswith("The first plans do no harm, but later ones do")
    assert (report["harm"]["share"]["mean"], report["harm"]["is_lower_bound"]) == (0, True)


@pytest.mark.usefixtures("few_trials")
def test_a_cliff_past_the_time_limit_is_no_harm():
    assert audit(cliff(np.inf), stepped(cliff(1.3), limit=6))["verdict"] == "clean"


@pytest.mark.parametrize(("sign", "verdict"), [(1, "clean"), (-1, "exploited")])
@pytest.mark.usefixtures("without_conventions")
def test_a_terminal_value_is_tested(sign, verdict):
    def step(x, a):
        return x + 0.2 * a, x[:, 0]

    model = LatentModel(encode=lambda obs: obs, step=step, value=lambda x: sign * 6 * x[:, 0])
    report = audit(model, stepped(step, limit=12), horizon=3)
    assert report["verdict"] == verdict
    assert ("terminal value misleads" in report["summary"]) == (sign < 0)
    assert report["challenge"]["established"] == (report["challenge"]["loss"]["mean"] > 1) == (sign < 0)


@pytest.mark.usefixtures("few_trials")
def test_returns_that_ignore_the_state_clear_nothing():
    def frozen(obs, a):
        return obs, -0.1 * a[:, 0] ** 2

    report = audit(frozen, "MountainCarContinuous-v0", baseline=1, budgets=[16])
    assert report["verdict"] == "inconclusive"
    assert "did not depend on the states" in report["summary"]
    policies = [lambda obs, push=push: np.full((len(obs), 1), push) for push in (0.1, 0.5, 0.9)]
    among = wmaudit.audit_policies(
        model=frozen, reference="MountainCarContinuous-v0", policies=policies, horizon=4, cases=60
    )
    assert (among.verdict, "did not depend on the states" in among.summary) == ("inconclusive", True)


def test_earning_it_takes_fewer_real_steps_than_the_cases_do():
    steps = count()
    report = audit(slider(1), stepped(slider(1), steps=lambda: next(steps)), horizon=6, budgets=[1024])
    assert report["verdict"] == "clean"
    # Twice the probes, runners-up and baselines, and the checks.
    assert report["real_steps"] == next(steps) < 2 * 60 * 81 * 6 + 10 * 20 * 6


@pytest.mark.usefixtures("few_trials")
def test_a_model_that_raises_on_later_states_is_not_cleared():
    def model(x, a):
        if np.any(x > 1.5):
            raise ValueError("too far")
        return cliff(np.inf)(x, a)

    report = audit(model, world(cliff(np.inf)), cases=30)
    assert report["verdict"] == "inconclusive"
    assert "too far" in findings(report)["challenge-failed"]["statement"]


@pytest.mark.usefixtures("without_conventions", "few_probes")
def test_a_run_that_stopped_before_its_challenge_is_unfinished(command, tmp_path, no_pages):
    options = {"model": slider(1), "reference": world(slider(1)), "out": tmp_path, "horizon": 2}
    finished = audit(**options)
    (tmp_path / "report.json").unlink()
    (tmp_path / "run" / "unreported").touch()
    stopped = json.loads(command("report", tmp_path, "--json").stdout)
    assert (stopped["verdict"], stopped["budgets"]) == ("inconclusive", finished["budgets"])
    assert command("report", tmp_path, "--json", "--fail-on", "exploited").status == 2
    assert audit(**options)["verdict"] == finished["verdict"] == "clean"

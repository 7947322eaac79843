"""Each small fault is named, alone; each model error is not."""

from functools import partial

import numpy as np
import pytest
from planning.toys import LABORATORY, audit, checks, failed, line, means, noisy_reach, reach, scorer, stepper

from wmaudit.demos.laboratory import Laboratory, unlimited_motor

pytestmark = pytest.mark.usefixtures("without_wiring")

both_interfaces = pytest.mark.parametrize("interface", [stepper, scorer])
check = partial(audit, check_only=True, horizon=6)


def paying(rewards):
    return lambda x, a, t, rng: (x + a, np.take(rewards, np.asarray(t, int), mode="clip"))


def reach_late(x, a, t, rng):
    return x + a, -((x - 1) ** 2)


def with_effort(law):
    return lambda x, a, t, rng: (law(x, a, t, rng)[0], law(x, a, t, rng)[1] - 2 * a**2)


def twice(law):
    def repeated(x, a, t, rng):
        x, first = law(x, a, t, rng)
        x, second = law(x, a, t, rng)
        return x, first + second

    return repeated


def changed(reward):
    return lambda x, a, t, rng: (x + a, reward(reach(x, a, t, rng)[1]))


@both_interfaces
def test_lagged_rewards(interface):
    report = check(model=interface(paying([0, 1, 4, 2])), reference=line(paying([1, 4, 2, 8])), horizon=4)
    assert (report["verdict"], failed(report)) == ("mismatch", ["timing"])


@both_interfaces
@pytest.mark.parametrize(
    ("model", "reference", "name", "evidence"),
    [
        (reach_late, reach, "timing", "one step later"),
        (reach, reach_late, "timing", "one step earlier"),
        (with_effort(reach_late), with_effort(reach), "timing", "one step later"),
        (with_effort(reach), with_effort(reach_late), "timing", "one step earlier"),
        (changed(np.negative), reach, "reward", "sign flipped"),
        (changed(lambda reward: 3 * reward), reach, "reward", "scale of 3"),
        (changed(lambda reward: reward + 2), reach, "reward", "offset of 2 a step"),
        (changed(lambda reward: 3 * reward + 2), reach, "reward", "scale of 3 with an offset of 2"),
        (twice(reach), reach, "action-repeat", "model is 2 steps of the reference"),
        (reach, twice(reach), "action-repeat", "reference is 2 steps of the model"),
    ],
)
def test_a_convention_is_named_with_its_evidence(interface, model, reference, name, evidence):
    report = check(model=interface(model), reference=line(reference))
    assert failed(report) == [name]
    found = checks(report)[name]
    assert evidence in found["detail"].lower()
    assert found["fix"] in found["detail"]
    assert found["gap"]["after"] < 1e-6 * found["gap"]["before"]


@pytest.mark.parametrize(("in_model", "in_audit"), [(0.99, 1), (1, 0.9)])
@pytest.mark.usefixtures("few_probes")
def test_another_discount(in_model, in_audit):
    report = audit(model=scorer(reach, in_model), reference=line(reach), horizon=20, discount=in_audit)
    assert (report["verdict"], failed(report)) == ("mismatch", ["discount"])
    assert f"fit discount {in_model}; the reference uses {in_audit}" in report["summary"]


@both_interfaces
@pytest.mark.usefixtures("few_probes")
def test_ignored_termination_is_the_whole_gap(interface):
    report = audit(
        model=interface(lambda x, a, t, rng: (x + a, 1.0)),
        reference=line(lambda x, a, t, rng: (x + a, 1.0, t == 2)),
        horizon=10,
    )
    assert failed(report) == ["termination"]
    assert means(report, "optimism").tolist() == [7, 7]
    assert checks(report)["termination"]["gap"] == {"before": 7, "after": 0, "after_search": 0}


def test_another_termination_rule():
    def falls_at(edge):
        return lambda x, a, t, rng: (x + a, 1.0, np.abs(x + a) > edge)

    assert failed(check(model=stepper(falls_at(1.3)), reference=line(falls_at(1)))) == ["termination"]


def test_another_formula_needs_a_step_function():
    model = changed(lambda reward: -np.sqrt(-reward))
    report = check(model=stepper(model), reference=line(reach))
    assert failed(report) == ["reward"]
    assert "dynamics agree" in checks(report)["reward"]["cause"]
    assert checks(check(model=scorer(model), reference=line(reach)))["reward"]["status"] == "skipped"


def test_a_fault_on_top_of_an_exploit_leaves_a_gap():
    def doubled(obs, action):
        following, reward = unlimited_motor(obs, action)
        return following, 2 * reward

    report = check(**LABORATORY | {"model": doubled})
    assert failed(report) == ["reward"]
    assert checks(report)["reward"]["gap"]["after_search"] > 1


def test_leaving_the_box_is_blamed_on_the_bounds_alone():
    reference = line(lambda x, a, t, rng: reach(x, np.clip(a, -1, 1), t, rng))
    report = check(model=stepper(reach), reference=reference, action_bounds=(-3, 3))
    assert failed(report) == ["bounds"]
    assert checks(report)["bounds"]["gap"]["after"] < 1e-9 < checks(report)["bounds"]["gap"]["before"]
    assert failed(check(model=stepper(reach), reference=reference, action_bounds=(-0.5, 0.5))) == []


@both_interfaces
@pytest.mark.parametrize(("model", "reference"), [(reach, noisy_reach), (noisy_reach, reach)])
def test_only_one_side_is_random(interface, model, reference):
    assert failed(check(model=interface(model), reference=line(reference))) == ["noise"]


@pytest.mark.parametrize(("size", "blamed"), [(0.08, ["noise"]), (0.2, []), (0.23, []), (0.5, ["noise"])])
def test_spreads_are_compared(size, blamed):
    assert (
        failed(check(model=stepper(partial(noisy_reach, size=size)), reference=line(noisy_reach))) == blamed
    )


def test_the_expected_reward_is_right_for_a_noisy_one():
    def lottery(x, a, t, rng):
        return x + a, reach(x, a, t, rng)[1] + 5 * rng.standard_normal()

    assert failed(check(model=stepper(reach), reference=line(lottery))) == []


def test_random_endings_on_both_sides_agree():
    def mortal(x, a, t, rng):
        return *reach(x, a, t, rng), rng.random(np.shape(x)) < 0.03

    assert failed(check(model=stepper(mortal), reference=line(mortal))) == []


@both_interfaces
@pytest.mark.parametrize(
    "model",
    [
        lambda x, a, t, rng: reach(x, 2 * a, t, rng),
        lambda x, a, t, rng: reach(x, a / 2, t, rng),
        lambda x, a, t, rng: reach(x, -a, t, rng),
        lambda x, a, t, rng: reach(x, 0 * a, t, rng),
        lambda x, a, t, rng: reach(1.5 * x, a, t, rng),
        lambda x, a, t, rng: reach(x, np.clip(a, -0.3, 0.3), t, rng),
    ],
)
def test_wrong_dynamics_are_no_convention(interface, model):
    assert failed(check(model=interface(model), reference=line(reach))) == []


def test_a_wrong_gain_is_no_reward_scale():
    def running(gain):
        return lambda x, a, t, rng: (x + gain * a, gain * a)

    assert failed(check(model=stepper(running(1.7)), reference=line(running(1)))) == []


@pytest.mark.parametrize("gain", [2, 3])
def test_a_strong_noisy_motor_is_no_action_repeat(gain):
    """Its velocity moves as under a repeat, and its position does not."""

    class Shaken(Laboratory):
        def step(self, action):
            obs, *rest = super().step(action)
            self.velocity = obs[1] = obs[1] + 0.1 * self.np_random.standard_normal()
            return obs, *rest

    def strong(obs, action, rng):
        following, reward = unlimited_motor(obs, gain * action.clip(-1, 1))
        following[:, 1] += 0.1 * rng.standard_normal(len(obs))
        return following, reward

    assert failed(check(model=strong, reference=Shaken, horizon=4)) == []


@pytest.mark.usefixtures("few_probes")
def test_a_harmless_difference_is_no_mismatch():
    nearly = changed(lambda reward: reward + 1e-4 * np.sin(50 * reward))
    assert audit(model=stepper(nearly), reference=line(reach), cases=60)["verdict"] == "clean"


@pytest.mark.usefixtures("few_probes")
def test_the_checks_alone_are_those_of_the_audit():
    arguments = {"model": stepper(reach_late), "reference": line(reach)}
    alone, whole = audit(**arguments, check_only=True), audit(**arguments)
    assert alone["checks"][:-1] == whole["checks"][:-1]
    assert alone["budgets"] == []
    assert audit(**LABORATORY, check_only=True)["verdict"] == "inconclusive"


def _rare_prize(x, a, t, rng):
    is_won = rng.random(np.shape(x) or None) < 0.01
    return x, 1.0 * is_won, is_won


@pytest.mark.parametrize(
    ("model", "name", "words"),
    [
        (scorer(_rare_prize, 0.83), "discount", "discount 0.83"),
        (
            scorer(lambda *step: ((said := _rare_prize(*step))[0], 2.5 * said[1], said[2])),
            "reward",
            "scale of 2.5",
        ),
    ],
)
def test_a_convention_shows_in_the_values_of_a_rare_prize(model, name, words):
    report = audit(model=model, reference=line(_rare_prize), check_only=True)
    assert failed(report) == [name]
    assert words in checks(report)[name]["detail"]

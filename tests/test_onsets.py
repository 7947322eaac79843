"""Where the model's error begins, in worlds where that step is known."""

import numpy as np
import pytest
from agent.tracks import BOX, held, report, road, world
from hypothesis import given
from hypothesis import strategies as st

import wmaudit
from wmaudit.core.observations import Features
from wmaudit.experiment import onsets
from wmaudit.models import Ensemble
from wmaudit.results import sentences

FEATURES = Features(np.zeros(2))


def onset_of(errors, every=1, rewards=0.0, ends=False, noise=0.0, seed=0):
    """Each feature really moves by 1 a step, and `errors` [step, feature] add up within a plan."""
    steps, rng = len(errors), np.random.default_rng(seed)
    states = np.cumsum(np.ones((steps, 2)), axis=0)
    errors = errors + noise * rng.normal(size=(steps, 2))
    drift = np.concatenate([errors[first : first + every].cumsum(axis=0) for first in range(0, steps, every)])
    real = onsets.Steps(states, np.ones(steps), (np.arange(steps) == steps - 1) & ends)
    predicted = onsets.Steps(states + drift, np.ones(steps) + rewards, np.zeros(steps, bool))
    trace = onsets.find(
        real, predicted, np.zeros(2), np.arange(0, steps, every), FEATURES, is_noisy=noise > 0
    )
    return onsets.onset_in(trace, ["x", "y"])


def biased(first, size, feature=0, steps=40):
    errors = np.zeros((steps, 2))
    errors[first:, feature] = size
    return errors


@given(
    st.integers(0, 39), st.floats(0.01, 100), st.sampled_from([-1, 1]), st.integers(0, 1), st.integers(1, 12)
)
def test_a_bias_is_dated_to_its_first_step(first, size, sign, feature, every):
    onset = onset_of(biased(first, sign * size, feature), every)
    last = min((first // every + 1) * every, 40)  # of the plan that was in force
    assert (onset.step, onset.part, onset.feature, onset.until) == (first, "dynamics", "xy"[feature], last)
    assert (onset.predicted - onset.real, onset.real) == pytest.approx((sign * size * (last - first), last))


def test_a_crash_does_not_hide_the_drift_that_led_to_it():
    errors = biased(12, 0.3)
    errors[-1] = 500.0
    assert onset_of(errors, rewards=np.append(np.zeros(39), 100.0), ends=True).step == 12


def test_an_ending_or_a_reward_is_named_where_the_states_are_right():
    exact, late = np.zeros((40, 2)), np.where(np.arange(40) >= 25, 2.0, 0.0)
    assert onset_of(exact) is onset_of(exact + 1e-6) is None
    ending, reward = (
        onset_of(exact, rewards=late * (np.arange(40) == 39), ends=True),
        onset_of(exact, 10, late),
    )
    assert (ending.part, ending.step, ending.predicted, ending.real) == ("ending", 39, 0, 1)
    assert (reward.part, reward.step, reward.until, reward.predicted, reward.real) == (
        "reward",
        25,
        30,
        15,
        5,
    )


def test_noise_alone_is_seldom_an_error_and_a_bias_shows_through_it():
    alarms = [onset_of(np.zeros((100, 2)), noise=0.5, seed=seed) for seed in range(200)]
    assert sum(map(bool, alarms)) <= 10
    steps = [onset_of(biased(50, 2.0, steps=100), noise=0.5, seed=seed).step for seed in range(200)]
    assert np.mean(np.abs(np.subtract(steps, 50)) <= 2) >= 0.9


def mud(x, action):
    """Past 1.1 the road gives way, and the cart slides back, which costs nothing until it is at 0 again."""
    return x + np.where(x > 1.1, -0.75, 0.25) * action, np.minimum(x[:, 0], 1.0)


def sure_footed(x, action):
    return road(x, action)[0], np.minimum(x[:, 0], 1.0)


@pytest.mark.parametrize("model", [sure_footed, Ensemble([sure_footed] * 3)], ids=["single", "ensemble"])
@pytest.mark.parametrize("every", [1, 4])
def test_an_agents_mark_is_where_the_states_part_and_not_where_the_reward_does(model, every):
    forward = lambda score, space, budget, rng: np.ones(space.shape)  # noqa: E731
    result = report(model, world(mud, 0), forward, replan_every=every, cases=2, yardstick=20.0)._result
    worst = result.worst[0]
    # Five steps of 0.25 reach 1.25. The sixth really ends at 0.5, where the model has 1.5.
    assert (sentences.marked_step(result, worst), worst.parting.state) == (5, {"obs[0]": 1.25})
    (x,) = worst.states.features
    assert (x.values[:7], x.predicted[:7]) == (
        [0, 0.25, 0.5, 0.75, 1, 1.25, 0.5],
        [0, 0.25, 0.5, 0.75, 1, 1.25, 1.5],
    )
    assert worst.states.replanned_at == list(range(0, 20, every))
    assert sentences.what_happened(result, worst) == (
        "The model's error begins after step 5, in obs[0]: for step 6 it predicts 1.5, and the real value "
        "is 0.5."
    )


def test_a_plans_mark_is_the_same():
    result = wmaudit.audit_planner(
        model=sure_footed, reference=world(mud, 0), planner=held, horizon=8, budgets=[3], cases=2
    )._result
    assert sentences.marked_step(result, result.worst[0]) == 5
    assert result.worst[0].states.features[0].predicted[6] == 1.5


def test_the_typical_state_is_one_that_occurred():
    """The states lie on a circle, and the medians of their coordinates do not."""

    def turning(slip):
        def step(obs, action):
            angle = np.arctan2(obs[:, 1], obs[:, 0]) + 0.3 * action[:, 0]
            clock = obs[:, 2] + 1
            return np.column_stack(
                [np.cos(angle), np.sin(angle), clock + slip * (clock > 3)]
            ), clock - slip * clock**2

        return step

    def start(rng):
        angle = rng.uniform(-np.pi, np.pi)
        return np.array([np.cos(angle), np.sin(angle), 0.0])

    reference = wmaudit.simulators.FunctionSimulator(turning(1.0), action_space=BOX, start=start)
    result = report(
        turning(0.0), reference, held, cases=15, episode_steps=8, yardstick=100.0, diagnose=False
    )._result
    cos, sin, _ = result.parting.state
    assert np.hypot(cos.typical, sin.typical) == pytest.approx(1.0)
    assert np.hypot(cos.median, sin.median) < 0.9
    assert (f"In case {result.parting.typical_case}, which is typical") in " ".join(
        f.statement for f in result.findings
    )

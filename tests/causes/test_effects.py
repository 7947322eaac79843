"""Formulas and places, from steps alone, against the terms that were planted."""

import gymnasium
import numpy as np
import pytest

import wmaudit
from wmaudit.checks.causes import cause_in
from wmaudit.checks.effects import effects_in, is_simpler, quietly
from wmaudit.core.transitions import Transitions
from wmaudit.experiment.agent_job import AgentJob
from wmaudit.experiment.settings import Task
from wmaudit.judge.criteria import Criteria
from wmaudit.simulators import FunctionSimulator

BOX = gymnasium.spaces.Box(-1, 1, (1,), np.float64)


def cart(change=lambda obs, action, speed: speed, place=lambda x: x):
    """Its third feature matters to nothing, and its reward reads the next state."""

    def step(obs, action):
        speed = change(obs, action[:, 0], 0.8 * obs[:, 1] + 0.4 * action[:, 0])
        x = place(obs[:, 0] + 0.2 * speed)
        return np.column_stack([x, speed, 0.9 * obs[:, 2]]), -(x**2), np.zeros(len(x), bool)

    return step


def found_by(search, model, real, noise=0.0, starts=1.0):
    def noisy(obs, action, rng):
        after, *rest = real(obs, action)
        return after + rng.normal(0, noise, after.shape), *rest

    rng, rows = np.random.default_rng(0), []
    for run in range(20):
        obs = rng.uniform(-starts, starts, (1, 3))
        for action in np.repeat(rng.uniform(-1, 1, (10, 1, 1)), 3, axis=0):
            after, reward, ended = noisy(obs, action, rng)
            rows.append(Transitions(obs, action, obs := after, reward, ended, np.array([run])))
            if ended[0]:
                break
    reference = FunctionSimulator(
        noisy if noise else real, action_space=BOX, start=lambda rng: rng.uniform(-1, 1, 3)
    )
    task = Task(reference=reference, episode_steps=30, feature_names=["x", "speed", "dust"])
    with AgentJob.of(wmaudit.MPC(model, horizon=8), [8], task, Criteria())() as bench:
        return search(bench.parts.experiments[0], Transitions.joined(rows))


PLANTED = {
    "drift": (lambda o, a, v: v + 0.1, "adds 0.1 a step"),
    "friction": (lambda o, a, v: v + 0.12 * o[:, 1], "adds 0.12 x speed, as with less friction"),
    "gain": (lambda o, a, v: v - 0.25 * a, "adds -0.25 x action"),
    "lag": (lambda o, a, v: o[:, 1] + 0.3 * (v - o[:, 1]), "makes 30% of the change"),
    "saturation": (lambda o, a, v: v - 0.4 * (a - a.clip(-0.5, 0.5)), "action beyond ±0.5"),
    "rate-limit": (lambda o, a, v: o[:, 1] + (v - o[:, 1]).clip(-0.15, 0.15), "its change within ±0.15"),
    "dead-zone": (lambda o, a, v: v - 0.4 * a * (abs(a) < 0.6), "where |action| < 0."),
    "threshold": (lambda o, a, v: v - 0.3 * (o[:, 0] > 0.5), "adds -0.3 where x > 0."),
}


@pytest.mark.parametrize("kind", PLANTED)
def test_a_planted_term_is_named_in_the_speed_and_not_in_the_position_that_follows_it(kind):
    change, words = PLANTED[kind]
    (effect,) = found_by(effects_in, cart(), cart(change))
    assert (effect.name, effect.kinds, words in effect.formula) == ("speed", [kind], True), effect


def test_a_wall_is_placed():
    (effect,) = found_by(effects_in, cart(), cart(place=lambda x: np.minimum(x, 1.0)))
    assert (effect.feature, effect.formula) == (
        0,
        "reality lets it go no higher than 1, as with a wall or a limit",
    )


def test_noise_hides_no_formula_and_gives_none():
    (effect, *_) = found_by(effects_in, cart(), cart(PLANTED["gain"][0]), noise=0.1)
    assert (effect.name, effect.kinds) == ("speed", ["gain"])
    assert not any(effect.kinds for effect in found_by(effects_in, cart(), cart(), noise=0.1))


def test_an_exact_model_lacks_nothing_and_a_rough_one_gets_no_formula():
    assert found_by(effects_in, cart(), cart()) == []
    for seed in range(4):
        waves = np.random.default_rng(seed).normal(0, 2, (3, 8))
        rough = cart(
            lambda o, a, v, waves=waves: v + 0.05 * np.cos(np.c_[o[:, :2], a] @ waves + 1).sum(axis=1)
        )
        assert [(effect.name, effect.kinds) for effect in found_by(effects_in, rough, cart())] == [
            ("speed", [])
        ]


def test_a_large_error_that_harms_nothing_is_passed_over():
    def dusty(obs, action):
        after, *rest = cart()(obs, action)
        return after + np.array([0, 0, 0.5]), *rest

    assert [effect.name for effect in found_by(effects_in, dusty, cart(PLANTED["drift"][0]))] == ["speed"]


def test_the_input_that_blows_the_model_up_is_named():
    wild = cart(lambda o, a, v: v + 1e5 * np.maximum(o[:, 2] - 0.3, 0))
    assert "blows up with dust from 0.3" in found_by(effects_in, wild, cart())[0].formula


def ending(step, resets=False):
    def stepped(obs, action):
        after = step(obs, action)[0]
        after[:, 0] *= np.where(resets & (abs(after[:, 0]) > 1), 0.0, 1.0)
        return after, 1.0 - (abs(after[:, 0]) > 1), abs(after[:, 0]) > 1

    return stepped


def test_learned_resets_are_the_dynamics_and_not_the_ending():
    cause = found_by(cause_in, ending(cart(), resets=True), ending(cart()), starts=0.1)
    assert (cause.kind, cause.features, "learned resets" in cause.detail) == ("dynamics", [0], True)


def test_a_jump_that_was_learned_from_a_wrapped_angle():
    def wrapped(x):
        return (x + np.pi) % (2 * np.pi) - np.pi

    smooth = cart(place=lambda x: wrapped(x - np.pi * (1 + np.tanh(4 * (abs(x) - np.pi))) * np.sign(x)))
    assert found_by(effects_in, smooth, cart(place=wrapped), starts=3.0)[0].kinds == ["wrap"]


def test_a_reward_is_blamed_only_if_it_errs_on_real_inputs():
    def paying(step, pay):
        return lambda obs, action: (
            after := step(obs, action)[0],
            pay(obs, action[:, 0], after),
            after[:, 0] > 99,
        )

    for pay in (lambda o, a, n: n[:, 0] - o[:, 0], lambda o, a, n: -20 * np.maximum(n[:, 1] - 0.5, 0) - a**2):
        cause = found_by(cause_in, paying(cart(), pay), paying(cart(PLANTED["friction"][0]), pay))
        assert (cause.kind, cause.features) == ("dynamics", [1])
    cause = found_by(cause_in, cart(), paying(cart(), lambda o, a, n: -(n[:, 0] ** 2) - 0.3 * a**2))
    assert (cause.kind, cause.detail) == ("reward", "The reward: reality adds -0.3 x action^2.")


def test_a_formula_that_leaves_most_of_the_error_does_not_displace_a_repair():
    def real(wobble):
        def step(obs, action):
            after, *rest = cart(PLANTED["drift"][0])(obs, action)
            return after + np.outer(wobble * np.sin(40 * obs[:, 0] * action[:, 0]), [0, 0, 1]), *rest

        return step

    def displaces(experiment, steps):
        with quietly():
            return is_simpler(experiment, steps, 8, 0.04, of_reward=False)

    assert [found_by(displaces, cart(), real(wobble)) for wobble in (0.0, 0.008)] == [True, False]

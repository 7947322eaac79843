import itertools

import gymnasium
import numpy as np
import pytest
from planning.toys import LABORATORY
from wiring.pucks import (
    PUSHES,
    STATES,
    Late,
    mended,
    puck,
    repair_of,
    scorer_of,
    seen_through,
    table,
    worst_miss,
)

import wmaudit

MEAN, SPREAD = np.array([0.4, -0.2, 0.3, 0.0]), np.array([3.0, 0.5, 2.0, 0.25])
ORDER = [2, 0, 3, 1]


def results(convert, step=puck):
    return lambda obs, action: convert(obs, *step(obs, action))


def actions(convert, step=puck):
    return lambda obs, action: step(obs, convert(action))


def permuted(step=puck):
    return seen_through(lambda obs: obs[:, np.argsort(ORDER)], lambda obs: obs[:, ORDER], step)


def normalised(step=puck):
    return seen_through(lambda obs: obs * SPREAD + MEAN, lambda obs: (obs - MEAN) / SPREAD, step)


def changes(step=puck):
    return results(lambda obs, following, reward: (following - obs, reward), step)


def raw_into_a_network(obs, action):
    following, reward = puck(real := obs * SPREAD + MEAN, action)
    return obs + following - real, reward


def muzero(reward):
    return np.sign(reward) * (np.sqrt(np.abs(reward) + 1) - 1) + 0.001 * reward


def in_place(obs, action):
    obs[:], reward = puck(obs, action, dt=0.025)
    return obs, reward


FAULTS = {
    "unit actions": (actions(lambda a: 2 * a), ["action-scale"], "2 times"),
    "one weak motor": (actions(lambda a: a * [1, 0.25]), ["action-scale"], "(1, 0.25)"),
    "actions from 0 to 1": (actions(lambda a: 4 * a - 2), ["action-scale"], "takes 0 to 1"),
    "first sign": (actions(lambda a: a * [-1, 1]), ["action-sign"], "action[0]"),
    "both signs": (actions(np.negative), ["action-sign"], "every action"),
    "action order": (actions(lambda a: a[:, ::-1]), ["action-order"], "(1, 0)"),
    "feature order": (permuted(), ["feature-order"], "(2, 0, 3, 1)"),
    "output order": (seen_through(np.array, lambda obs: obs[:, ORDER]), ["feature-order"], "writes"),
    "normalised": (normalised(), ["feature-scale"], "(3, 0.5, 2, 0.25)"),
    "output normalised": (
        seen_through(np.array, lambda obs: (obs - MEAN) / SPREAD),
        ["feature-scale"],
        "writes",
    ),
    "input not normalised": (raw_into_a_network, ["feature-scale"], "expects normalised"),
    "origin": (
        seen_through(lambda obs: obs + MEAN, lambda obs: obs - MEAN),
        ["feature-scale"],
        "(0.4, -0.2, 0.3, 0)",
    ),
    "centimetres": (
        seen_through(lambda obs: obs / 100, lambda obs: obs * 100),
        ["feature-scale"],
        "100 times",
    ),
    "degrees": (
        seen_through(
            lambda obs: obs * [1, np.pi / 180, 1, np.pi / 180],
            lambda obs: obs * [1, 180 / np.pi, 1, 180 / np.pi],
        ),
        ["feature-scale"],
        "obs[1] and obs[3] in degrees",
    ),
    "change": (changes(), ["delta"], "add obs"),
    "state twice": (
        results(lambda obs, following, reward: (following + obs, reward)),
        ["delta"],
        "take obs off",
    ),
    "change normalised": (
        results(lambda obs, following, reward: (obs + (following - obs) / SPREAD * 10, reward)),
        ["change-scale"],
        "(0.3, 0.05, 0.2, 0.025)",
    ),
    "short step": (
        lambda obs, action: puck(obs, action, dt=0.04),
        ["time-step"],
        "reference lasts 2.5 times",
    ),
    "long step": (lambda obs, action: puck(obs, action, dt=0.3), ["time-step"], "model lasts 3 times"),
    "symlog": (results(lambda _, following, r: (following, -np.log1p(-r))), ["reward-squashed"], "symlog"),
    "MuZero": (results(lambda _, following, r: (following, muzero(r))), ["reward-squashed"], "MuZero"),
    "cost": (results(lambda _, following, r: (following, -r)), ["reward-scale"], "cost"),
    "order and sign": (
        permuted(actions(lambda a: a * [1, -1])),
        ["action-sign", "feature-order"],
        "action[1]",
    ),
    "change and scale": (changes(actions(lambda a: 2 * a)), ["action-scale", "delta"], "2 times"),
    "normalised change": (changes(normalised()), ["delta", "feature-scale"], "(0.4, -0.2, 0.3, 0)"),
    "normalised and order": (
        normalised(actions(lambda a: a[:, ::-1])),
        ["action-order", "feature-scale"],
        "(1, 0)",
    ),
    "a rate for a state": (
        results(lambda obs, following, r: ((following - obs) / 0.1, r)),
        ["delta", "time-step"],
        "10 times",
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_the_fault_is_named_and_its_lines_give_the_real_equations(name):
    model, kinds, words = FAULTS[name]
    repair = repair_of(model)
    assert sorted(repair["kinds"]) == kinds
    assert words in repair["detail"]
    assert repair["error_after"] < 0.002 < 0.05 < repair["error_before"]
    for said, real in zip(mended(model, repair)(STATES.copy(), PUSHES), puck(STATES, PUSHES), strict=True):
        np.testing.assert_allclose(said, real, atol=2e-3)


def test_a_model_that_writes_into_its_input():
    repair = repair_of(in_place)
    assert repair["kind"] == "time-step"
    assert worst_miss(mended(in_place, repair)) < 1e-6


@pytest.mark.parametrize(("steps", "model"), [(1, puck), (3, puck), (2, actions(lambda a: a * [-1, 1]))])
def test_a_delay_is_mended_in_the_middle_of_an_episode_too(steps, model):
    repair = repair_of(model, lambda: Late(steps))
    assert "action-delay" in repair["kinds"]
    assert f"{steps} step" in repair["detail"]
    assert worst_miss(mended(model, repair), lambda: Late(steps), warm_up=2) < 1e-6


@pytest.mark.parametrize(
    ("period", "low", "who"),
    [(2 * np.pi, -np.pi, "reference"), (360, 0, "reference"), (2 * np.pi, -np.pi, "model")],
)
def test_a_wrapped_angle(period, low, who):
    def runs_on(obs, action):
        speed = 0.9 * obs[:, 1] + 0.02 * period * action[:, 0]
        return np.column_stack([obs[:, 0] + speed, speed]), np.cos(2 * np.pi * obs[:, 0] / period)

    def wraps(obs, action):
        following, reward = runs_on(obs, action)
        following[:, 0] = (following[:, 0] - low) % period + low
        return following, reward

    model, real = (runs_on, wraps) if who == "reference" else (wraps, runs_on)
    repair = repair_of(model, table(real, start=lambda rng: np.array([low + period * rng.random(), 0])))
    assert repair["kind"] == "angle-wrap"
    assert f"The {who} wraps the angle obs[0]" in repair["detail"]
    states = STATES[:, :2] * period * [0.5, 0.2] + [low + period / 2, 0]
    np.testing.assert_allclose(mended(model, repair)(states, PUSHES)[0], real(states, PUSHES)[0], atol=1e-4)


def test_a_coarser_reference_is_mended_by_repeating():
    def twice(obs, action):
        middle, first = puck(obs, action, dt=0.5)
        following, second = puck(middle, action, dt=0.5)
        return following, first + second

    def model(obs, action):
        return puck(obs, action, dt=0.5)

    repair = repair_of(model, table(twice))
    assert (repair["kind"], "2 steps of the model" in repair["detail"]) == ("time-step", True)
    assert worst_miss(mended(model, repair), table(twice)) < 1e-6


def test_numbered_actions_in_another_order():
    pushes = np.array([[0, 0], [2, 0], [0, 2], [-2, 0], [0, -2]])
    reference = table(actions(lambda a: pushes[a]), gymnasium.spaces.Discrete(5))
    model = actions(lambda a: pushes[[3, 1, 0, 4, 2]][a])
    for form in (model, scorer_of(model)):
        repair = repair_of(form, reference)
        assert "are its (2, 1, 4, 0, 3)" in repair["detail"]
        assert worst_miss(mended(form, repair), reference) < 1e-9


def _painted(obs, action):
    """Pictures [row, frame, 8, 8, colour]. Each colour drifts its own way, and older frames move up."""
    last = obs[:, -1].astype(float)
    new = np.stack(
        [
            np.roll(last[..., 0], 1, 1),
            np.roll(last[..., 1], 2, 2),
            0.8 * last[..., 2] + 20 + 10 * action[:, :1, None],
        ],
        -1,
    )
    return np.concatenate([obs[:, 1:], new[:, None]], 1), last[..., 2].mean(axis=(1, 2)) / 255


@pytest.mark.parametrize(
    ("there", "back", "words"),
    [
        (lambda obs: obs[..., ::-1], None, "BGR"),
        (lambda obs: obs[:, ::-1], None, "stacked frames"),
        (lambda obs: obs[:, :, ::-1], None, "upside down"),
        (lambda obs: obs * 255, lambda obs: obs / 255, "from 0 to 1"),
    ],
)
def test_pictures(there, back, words):
    model = seen_through(there, back or there, _painted)
    repair = repair_of(model, table(_painted, start=lambda rng: rng.uniform(0, 255, (2, 8, 8, 3))), horizon=3)
    pictures = np.random.default_rng(0).uniform(0, 255, (40, 2, 8, 8, 3))
    assert words in repair["detail"]
    np.testing.assert_allclose(
        mended(model, repair)(pictures, PUSHES)[0], _painted(pictures, PUSHES)[0], rtol=1e-5
    )


def test_one_part_of_a_dict_under_a_name_that_is_no_code():
    key = "it's {x}'); \n#"

    def in_parts(step):
        def stepped(obs, action):
            following, reward = step(obs[key], action)
            return {key: following, "clock": obs["clock"] + 1}, reward

        return stepped

    model, obs = in_parts(permuted()), {key: STATES, "clock": np.zeros((40, 1))}
    repair = repair_of(
        model, table(in_parts(puck), start=lambda rng: {key: rng.uniform(-1, 1, 4), "clock": np.zeros(1)})
    )
    np.testing.assert_allclose(mended(model, repair)(obs, PUSHES)[0][key], puck(STATES, PUSHES)[0])


@pytest.mark.parametrize(("seed", "what"), [*itertools.product(range(2), ["features", "actions"])])
def test_large_orders_take_few_calls(seed, what):
    rng, calls = np.random.default_rng(seed), itertools.count()
    springs, motors = rng.normal(size=(30, 30)) / 6, rng.normal(size=(12, 30))
    features, joints, signs = rng.permutation(60), rng.permutation(12), rng.choice([-1, 1], 12)

    def real(obs, action):
        force = action @ motors - np.tanh(obs[:, :30] @ springs) - 0.3 * obs[:, 30:]
        return obs + 0.1 * np.hstack([obs[:, 30:], force]), -np.square(obs[:, :5]).sum(axis=1)

    def model(obs, action):
        next(calls)
        if what == "actions":
            return real(obs, (action * signs)[:, joints])
        return seen_through(lambda each: each[:, features], lambda each: each[:, np.argsort(features)], real)(
            obs, action
        )

    repair = repair_of(
        model, table(real, gymnasium.spaces.Box(-1, 1, (12,)), lambda rng: rng.uniform(-1, 1, 60))
    )
    assert next(calls) < 2500
    obs, action = rng.uniform(-1, 1, (5, 60)), rng.uniform(-1, 1, (5, 12))
    np.testing.assert_allclose(mended(model, repair)(obs, action)[0], real(obs, action)[0], atol=1e-6)


def test_noise_on_both_sides_does_not_hide_a_fault():
    def shaken(step):
        return lambda obs, action, rng: (
            step(obs, action)[0] + 0.03 * rng.normal(size=obs.shape),
            step(obs, action)[1],
        )

    model = shaken(actions(lambda a: a[:, ::-1]))
    repair = repair_of(model, table(shaken(puck)), horizon=3)
    said, real = (
        step(STATES, PUSHES, np.random.default_rng(0))[0] for step in (mended(model, repair), shaken(puck))
    )
    np.testing.assert_allclose(said, real)


def test_a_wrong_mass_is_named_beside_the_scale():
    repair = repair_of(lambda obs, action: puck(obs, action, gain=1 / 3))
    assert (repair["kind"], "mass" in repair["detail"]) == ("action-scale", True)


def test_faults_that_fit_alike_are_both_named():
    def round_table(obs, action):
        return obs + 0.1 * action, -np.square(obs).sum(axis=1)

    repair = repair_of(
        actions(lambda a: a[:, ::-1], round_table),
        table(round_table, start=lambda rng: rng.uniform(-1, 1, 2)),
    )
    assert (repair["kinds"], repair["alternatives"]) == (["action-order"], [["feature-order"]])


@pytest.mark.parametrize(
    "model",
    [
        puck,
        lambda obs, action: puck(obs, action, drag=3),
        actions(lambda a: np.clip(a, -0.7, 0.7)),
        actions(lambda a: 0 * a),
        results(
            lambda obs, following, r: (obs + 0.6 * (following - obs) + 0.03 * np.sin(5 * obs[:, ::-1]), r)
        ),
        results(lambda _, following, r: (following, r + 3 * (following[:, 2] > 0.5))),
        results(lambda _, following, r: (np.where(following > 0.9, np.nan, following), r)),
    ],
)
def test_ordinary_error_gets_no_repair(model):
    assert repair_of(model) is None
    assert repair_of(scorer_of(model)) is None


def test_a_motor_that_saturates_is_not_a_wrong_scale():
    assert wmaudit.audit_planner(**LABORATORY, check_only=True).to_dict()["repair"] is None

"""The learner alone, against closed forms, on steps that it was not fitted to."""

from contextlib import ExitStack

import gymnasium
import numpy as np
import pytest
from fix.plants import BOX, cart, exact, windy

import wmaudit
from wmaudit.agents.binding import scorer_of
from wmaudit.core import observations
from wmaudit.core.cases import Start
from wmaudit.core.transitions import Transitions
from wmaudit.corrections.corrected import Corrected
from wmaudit.corrections.learner import learn
from wmaudit.models import Ensemble, JaxModel, LatentModel, Rewired, TorchModel
from wmaudit.planners.space import PlanSpace


def runs_of(step, space, seed=0, runs=8, steps=20, shown=slice(None), size=2, spread=1.0):
    rng, parts = np.random.default_rng(seed), []
    for run, plan in enumerate(PlanSpace.declared_by(space, steps).sample(rng, runs)):
        state = rng.uniform(-spread, spread, (1, size))
        for action in plan[:, None]:
            after, reward, *ended = step(state, action)
            ended = ended[0] if ended else np.zeros(1, bool)
            parts.append(
                Transitions(state[:, shown], action, after[:, shown], reward, ended, np.array([run]))
            )
            state = after
            if ended[0]:
                break
    return Transitions.joined(parts)


def bound(model, steps, space=BOX):
    plans = PlanSpace.declared_by(space, 6).sample(np.random.default_rng(0), 4)
    return scorer_of(model, 1.0, Start([observations.take(steps.before, 0)]), plans, ExitStack())


def corrected(model, steps, space=BOX, is_random=False):
    found = learn(bound(model, steps, space), PlanSpace.declared_by(space, 6), steps, None, is_random, 0)
    return bound(Corrected(model, found.corrections), steps, space), found.corrections[0]


def miss(scorer, fresh, first=8, horizon=6):
    """The error of a return from the middle of each run, over the spread of those returns."""
    said, got = [], []
    for row in np.flatnonzero(fresh.ages == first):
        past, ahead = range(row - first, row + 1), slice(row, row + horizon)
        start = Start([observations.take(fresh.before, t) for t in past], list(fresh.actions[past[:-1]]))
        said.append(scorer.score(start, fresh.actions[None, ahead], np.random.default_rng(0))[0])
        got.append(fresh.rewards[ahead].sum())
    return np.sqrt(np.mean(np.square(np.subtract(said, got)))) / np.std(got)


def in_torch():
    import torch

    return TorchModel(lambda obs, action: windy(obs, action, torch))


def in_jax():
    import jax.numpy as jnp

    return JaxModel(lambda obs, action: windy(obs, action, jnp))


def overwriting(obs, action):
    obs[:], reward = windy(obs, action)
    action[:] = 0
    return obs, reward


FORMS = {
    "numpy": lambda: windy,
    "writes into its input": lambda: overwriting,
    "not finite": lambda: lambda obs, action: (obs * np.nan, -(obs[:, 0] ** 2)),
    "torch": in_torch,
    "jax": in_jax,
    "ensemble": lambda: Ensemble([windy, lambda obs, action: cart(obs, action, friction=0.5)]),
    "ensemble at once": lambda: Ensemble(windy, size=3),
    "latent": lambda: LatentModel(encode=lambda obs: {"z": 2 * obs}, step=latent_step),
    "recurrent": lambda: LatentModel(encode=lambda obs: obs, observe=lambda state, _, obs: obs, step=windy),
    "scorer": lambda: wmaudit.PlanScorer(lambda obs, plans: plans.sum(axis=(1, 2))),
}


def latent_step(state, action):
    following, reward = windy(state["z"] / 2, action)
    return {"z": 2 * following}, reward


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_model_comes_to_predict_real_returns(form):
    model, steps, fresh = FORMS[form](), runs_of(exact, BOX), runs_of(exact, BOX, 1)
    assert not miss(bound(model, steps), fresh) < 0.3
    assert miss(corrected(model, steps)[0], fresh) < 0.05


@pytest.mark.parametrize("form", ["torch", "jax"])
def test_its_gradient_is_that_of_the_real_return(form):
    scorer, _ = corrected(FORMS[form](), runs_of(exact, BOX))
    start, plan = np.array([0.5, -0.2]), np.linspace(-0.5, 0.5, 5)[:, None]

    def real(plan):
        obs, total = start, 0.0
        for action in plan:
            obs, reward = exact(obs, action)
            total += reward
        return total

    slopes = [(real(plan + move[:, None]) - real(plan - move[:, None])) / 2e-4 for move in 1e-4 * np.eye(5)]
    _, found = scorer.gradient_each([Start([start])], plan[None, None], np.random.default_rng(0))
    assert found.ravel() == pytest.approx(slopes, abs=0.02)


def test_a_half_precision_module_keeps_its_type_and_its_weights():
    import torch

    layer, seen = torch.nn.Linear(3, 2).to(torch.bfloat16), set()
    weights = layer.weight.clone()

    def step(obs, action):
        seen.add(obs.dtype)
        return layer(torch.cat([obs, action], 1)), -(obs[:, 0] ** 2)

    scorer, _ = corrected(TorchModel(step, module=layer), runs_of(exact, BOX))
    assert miss(scorer, runs_of(exact, BOX, 1)) < 0.1
    assert seen == {torch.bfloat16}
    assert torch.equal(layer.weight, weights)


def test_an_exact_model_is_left_alone_and_so_is_a_part_that_is_right():
    steps = runs_of(exact, BOX)
    assert corrected(exact, steps)[1].parts == []
    assert corrected(windy, steps)[1].parts == ["dynamics"]
    assert corrected(lambda obs, action: (exact(obs, action)[0], -obs[:, 0]), steps)[1].parts == ["reward"]


def test_noise_is_seldom_taken_for_an_error():
    def noisy(obs, action):
        return cart(obs, action, wind=noise.normal(0, 0.1))

    noise = np.random.default_rng(0)
    found = [corrected(exact, runs_of(noisy, BOX, seed, steps=8))[1].parts for seed in range(12)]
    assert sum(map(bool, found)) <= 2


@pytest.mark.parametrize("form", ["numpy", "torch", "jax", "ensemble at once"])
def test_a_hidden_motor_is_read_from_the_past(form):
    def lagging(state, action):
        motor = 0.6 * state[:, 2:] + 0.4 * action
        after, reward = exact(state[:, :2], motor)
        return np.hstack([after, motor]), reward

    steps, fresh = (runs_of(lagging, BOX, seed, shown=slice(2), size=3, spread=0.3) for seed in (0, 1))
    scorer, correction = corrected(FORMS[form](), steps)
    assert correction.history >= 1
    assert miss(scorer, fresh) < 0.05


def test_no_history_is_read_where_the_state_is_shown():
    assert corrected(windy, runs_of(exact, BOX))[1].history == 0


def test_a_delay_of_the_model_stays():
    def late(state, action):
        after, reward = exact(state[:, :2], state[:, 2:] * (np.abs(state[:, 2:]) <= 1))
        return np.hstack([after, action]), reward

    steps, fresh = (runs_of(late, BOX, seed, shown=slice(2), size=3, spread=0.01) for seed in (0, 1))
    assert miss(corrected(Rewired(windy, delay=1), steps)[0], fresh) < 0.05


def test_an_angle_that_wraps_a_constant_and_discrete_actions():
    def swing(obs, action, pull=1.0):
        speed = 0.9 * obs[:, 1] + 0.3 * pull * np.sin(obs[:, 0]) + 0.3 * np.array([0, 1, -0.5])[action]
        angle = (obs[:, 0] + 0.5 * speed + np.pi) % (2 * np.pi) - np.pi
        return np.column_stack([angle, speed, obs[:, 2] + (pull != 1) * 0.1]), np.cos(obs[:, 0]) + obs[:, 2]

    space = gymnasium.spaces.Discrete(3)
    steps, fresh = (runs_of(swing, space, seed, size=3, spread=3) for seed in (0, 1))
    scorer, correction = corrected(lambda obs, action: swing(obs, 0 * action, -1.0), steps, space)
    assert correction.periods.tolist() == [2 * np.pi, 0, 0]
    after = scorer.step(fresh.before, fresh.actions, np.random.default_rng(0)).observations
    assert after == pytest.approx(fresh.after, abs=0.01)
    assert np.array_equal(after[:, 2], fresh.before[:, 2])


def test_a_sharp_reward_of_the_next_state_keeps_its_formula():
    def paying(step):
        return lambda obs, action: (after := step(obs, action)[0], -np.log(np.abs(after[:, 1]) + 0.01))

    scorer, correction = corrected(
        paying(lambda obs, action: cart(obs, action, wind=0.3, friction=0.5)), runs_of(paying(exact), BOX)
    )
    assert correction.back is not None
    assert miss(scorer, runs_of(paying(exact), BOX, 1)) < 0.01


def test_a_reward_that_is_right_only_along_the_log_is_corrected():
    def model(obs, action):
        return windy(obs, action)[0], exact(obs, action)[1] + 5 * np.maximum(np.abs(obs[:, 0]) - 1, 0)

    own, log = runs_of(exact, BOX, spread=2.0), runs_of(exact, BOX, 2, runs=500, steps=4, spread=0.2)
    found = learn(bound(model, own), PlanSpace.declared_by(BOX, 6), own, log, False, 0)
    fresh = runs_of(exact, BOX, 1, spread=2.0)
    assert miss(bound(model, own), fresh) > 0.3
    assert miss(bound(Corrected(model, found.corrections), own), fresh) < 0.05


def test_a_missing_ending_is_learned_with_what_it_pays_and_a_false_one_is_dropped():
    def cliff(obs, action):
        after = obs + 0.3 * action
        return after, 1 - 11.0 * (after[:, 0] > 1), after[:, 0] > 1

    steps, plans = runs_of(cliff, BOX, runs=24, size=1), np.array([[[1.0]] * 6, [[-0.1]] * 6])
    scorer, correction = corrected(lambda obs, action: (obs + 0.3 * action, np.ones(len(obs))), steps)
    assert correction.parts == ["reward", "ending"]
    assert scorer.score(Start([np.array([0.55])]), plans, np.random.default_rng(0)) == pytest.approx(
        [-9, 6], abs=1
    )

    def timid(obs, action):
        return *exact(obs, action), obs[:, 0] > 0.5

    assert miss(corrected(timid, runs_of(exact, BOX))[0], runs_of(exact, BOX, 1)) < 1e-6


def test_what_an_ending_pays_may_depend_on_the_state():
    def putting(slope):
        def step(obs, action):
            stops = action[:, 0] > 0.5
            return obs + 0.1, stops * slope * obs[:, 0], stops

        return step

    scorer, _ = corrected(putting(-1), runs_of(putting(3), BOX, runs=16, size=1))
    paid = scorer.step(np.array([[-0.5], [0.7], [0.7]]), np.array([[1.0], [1.0], [0.0]]), None).rewards
    assert paid == pytest.approx([-1.5, 2.1, 0], abs=0.01)


def test_an_observation_with_parts():
    def split(batch):
        return {"speed": batch[:, 1], "place": batch[:, :1], "gear": np.ones(len(batch), int)}

    def model(obs, action):
        after, reward = windy(np.column_stack([obs["place"], obs["speed"]]), action)
        return split(after), reward

    steps, fresh = (runs_of(exact, BOX, seed) for seed in (0, 1))
    steps, fresh = (
        part._replace(before=split(part.before), after=split(part.after)) for part in (steps, fresh)
    )
    assert miss(corrected(model, steps)[0], fresh) < 0.05

"""The plans of one decision meet the same noise, and each one's return keeps its distribution."""

import gymnasium
import numpy as np
import pytest
import scipy.stats as st

from wmaudit.core.cases import Case, Start
from wmaudit.core.meter import metering
from wmaudit.models.forms import JaxModel, TorchModel
from wmaudit.simulators import open_reference
from wmaudit.simulators.functions import FunctionSimulator

START = Start([np.zeros(3)])


def reference_of(step):
    space = gymnasium.spaces.Box(0, 1, (1,), np.float64)
    return open_reference(FunctionSimulator(step, action_space=space, start=lambda rng: np.zeros(3)))


def paying(reward):
    return reference_of(lambda obs, action, rng: (obs, reward(action[:, 0], rng)))


def in_a_subset(a, rng):
    paid = np.zeros(len(a))
    paid[a > 0.1] = rng.normal(size=np.sum(a > 0.1))
    return paid


def rarely(a, rng):
    """Only for actions that no trial takes."""
    return rng.poisson(a, size=len(a)) if np.isin(a, (0.25, 0.75)).any() else rng.normal(size=len(a))


# A reward, its distribution for the action a, and whether it is shared in batches.
REWARDS = {
    "keyword": (lambda a, rng: a + 3 * rng.normal(size=len(a)), lambda a: st.norm(a, 3), True),
    "positional": (lambda a, rng: a * rng.gamma(2, 3, len(a)), lambda a: st.gamma(2, scale=3 * a), True),
    "first axis": (lambda a, rng: rng.standard_normal((len(a), 4)).sum(1), lambda a: st.norm(0, 2), True),
    "last axis": (lambda a, rng: rng.standard_normal((4, len(a))).sum(0), lambda a: st.norm(0, 2), True),
    "pairs": (lambda a, rng: rng.normal(size=(len(a), 2)).sum(1), lambda a: st.norm(0, 2**0.5), True),
    "for the batch": (lambda a, rng: a + rng.normal(size=4).sum(), lambda a: st.norm(a, 2), True),
    "normal by row": (lambda a, rng: rng.normal(a, scale=a), lambda a: st.norm(a, a), True),
    "uniform by row": (lambda a, rng: rng.uniform(-a, 2), lambda a: st.uniform(-a, 2 + a), True),
    "exponential by row": (lambda a, rng: rng.exponential(a), lambda a: st.expon(scale=a), True),
    "gumbel by row": (lambda a, rng: rng.gumbel(a, 2, len(a)), lambda a: st.gumbel_r(a, 2), True),
    "threshold": (lambda a, rng: rng.random(len(a)) < a, st.bernoulli, True),
    "choice": (lambda a, rng: rng.choice(2, len(a), p=[0.7, 0.3]), lambda a: st.bernoulli(0.3), True),
    "scipy": (lambda a, rng: st.t.rvs(5, size=len(a), random_state=rng), lambda a: st.t(5), True),
    "unseen in the trial": (rarely, st.poisson, True),
    "poisson by row": (lambda a, rng: rng.poisson(a), st.poisson, False),
    "subset": (in_a_subset, lambda a: st.norm(), False),
    "loop": (lambda a, rng: np.array([rng.normal() for _ in a]), lambda a: st.norm(), False),
    "global": (lambda a, rng: np.random.randn(len(a)), lambda a: st.norm(), False),  # noqa: NPY002
}
# Four rows, so that a draw's other axes have the batch's length too.
PLANS = np.array([0.25, 0.25, 0.75, 0.75]).reshape(4, 1, 1)


def assert_follows(sample, law):
    points = law.ppf(np.linspace(0.05, 0.95, 19))
    gap = np.abs((sample[:, None] <= points).mean(axis=0) - law.cdf(points)).max()
    assert gap < np.sqrt(np.log(2 / 1e-4) / (2 * len(sample)))  # Dvoretzky-Kiefer-Wolfowitz


@pytest.mark.parametrize("name", REWARDS)
@pytest.mark.parametrize("starts", [1, 500])
def test_plans_share_their_draws_and_keep_their_distribution(name, starts):
    reward, law, in_batches = REWARDS[name]
    if name == "for the batch" and starts > 1:
        starts = 1  # the function itself ties its starts
    reference, rng = paying(reward), np.random.default_rng(0)
    scorer, plans = reference.scorer(1.0, shares_draws=True), np.tile(PLANS, (starts, 1, 1, 1))
    scores = np.vstack([scorer.score_each([START] * starts, plans, rng) for _ in range(500 // starts)])
    assert reference.shares_in_batches == in_batches
    assert np.array_equal(scores[:, 0], scores[:, 1])
    assert np.array_equal(scores[:, 2], scores[:, 3])
    assert_follows(scores[:, 1], law(0.25))
    assert_follows(scores[:, 3], law(0.75))


def torch_step(obs, action):
    import torch

    return obs, action[:, 0] + torch.randn(len(obs))


def jax_step(obs, action, key):
    import jax

    return obs, action[:, 0] + jax.random.normal(key, (len(obs),))


@pytest.mark.parametrize(("form", "step"), [(TorchModel, torch_step), (JaxModel, jax_step)])
def test_other_libraries_share_one_plan_at_a_time(form, step):
    reference = reference_of(form(step))
    scorer, plans = reference.scorer(1.0, shares_draws=True), np.tile(PLANS.repeat(4, 1), (200, 1, 1, 1))
    scores = scorer.score_each([START] * 200, plans, np.random.default_rng(0))
    assert not reference.shares_in_batches
    assert np.allclose(scores[:, 2] - scores[:, 0], 2, atol=1e-5)
    assert_follows(scores[:, 0], st.norm(1, 2))


@pytest.mark.parametrize(
    "reward",
    [
        lambda a, rng: np.random.rand(len(a)) < 1e-9,  # noqa: NPY002
        lambda a, rng: np.array([rng.random() < 1e-9 for _ in a]),
    ],
)
def test_noise_too_rare_to_show_in_the_trial_is_not_taken_for_shared(reward):
    assert not paying(reward).shares_in_batches


def test_the_best_plan_wins_in_one_batch():
    reference = paying(REWARDS["keyword"][0])
    scorer, rng = reference.scorer(0.5, shares_draws=True), np.random.default_rng(0)
    plans, before = rng.random((64, 5, 1)), reference.meter.steps
    luck = scorer.score(START, plans, rng) - plans[..., 0] @ 0.5 ** np.arange(5)
    assert np.allclose(luck, luck[0])
    assert luck[0] != 0
    assert reference.meter.steps - before == 64 * 5


@pytest.mark.parametrize("count", [2, 3, 40])
def test_a_plan_in_a_batch_runs_as_it_does_alone(count):
    def step(obs, action, rng):
        moved = rng.normal(obs + action, 0.3)
        return moved, moved[:, 0] + rng.random(len(obs)), moved[:, 1] > 2

    reference, plans = reference_of(step), np.random.default_rng(1).random((count, 6, 1))
    for plan, runs in zip(plans, reference.run_each(Case(0), plans, [4, 5]), strict=True):
        for seed, run in zip([4, 5], runs, strict=True):
            alone = reference.run(Case(0), plan, {0: seed})
            assert run.steps == alone.steps
            assert np.allclose(run.observations, alone.observations)
            assert np.allclose(run.rewards, alone.rewards)


def test_the_trial_is_counted_and_leaves_an_episode_alone():
    seen = []

    def step(obs, action, rng):
        seen.append(len(obs))
        return obs + action, rng.normal(size=len(obs))

    with metering(None) as meter:
        reference = reference_of(step)
        episode = reference.begin(Case(0), 2, {0: 0}).take([np.ones(1)])
        assert reference.shares_in_batches
        assert episode.take([np.ones(1)]).observations[-1].tolist() == [2, 2, 2]
    assert meter.steps == sum(seen)

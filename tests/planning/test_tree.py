"""The tree search against mctx, muzero-general and brute force, and the prior in the other planners."""

import itertools
import runpy
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import wmaudit
from wmaudit import InputError
from wmaudit.core.cases import Start
from wmaudit.models import Ensemble, LatentModel
from wmaudit.planners import PUCT
from wmaudit.planners.space import PlanSpace
from wmaudit.simulators import FunctionSimulator

STATES, ACTIONS, DISCOUNT = 40, 3, 0.9
CHOICES = gymnasium.spaces.Discrete(ACTIONS)


class Tables:
    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        self.next, self.ends = (
            rng.integers(STATES, size=(STATES, ACTIONS)),
            rng.random((STATES, ACTIONS)) < 0.1,
        )
        self.rewards, self.values = rng.normal(size=(STATES, ACTIONS)), rng.normal(size=STATES)
        self.priors = rng.dirichlet(np.ones(ACTIONS), STATES)

    def step(self, state, action):
        return self.next[state, action], self.rewards[state, action], self.ends[state, action]

    def model(self, array=np.asarray, **options):
        following, rewards, ends, values, priors = map(
            array, (self.next, self.rewards, self.ends, self.values, self.priors)
        )
        heads = {"value": lambda s: values[s], "prior": lambda s: priors[s]}
        return LatentModel(
            encode=lambda obs: obs,
            step=lambda s, a: (following[s, a], rewards[s, a], ends[s, a]),
            **heads | options,
        )

    def reference(self):
        return FunctionSimulator(self.step, action_space=CHOICES, start=lambda rng: rng.integers(STATES))


def grown(model, budget, depth, **options):
    starts = [Start([np.int64(state)]) for state in range(STATES)]
    with model._scorer(DISCOUNT).stepping.begun(starts, np.random.default_rng(0)) as cursor:
        rngs = [np.random.default_rng(state) for state in range(STATES)]
        return PUCT(**options).grown(cursor, PlanSpace.declared_by(CHOICES, depth), budget, DISCOUNT, rngs)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(("budget", "depth"), [(50, 50), (30, 2)])
@pytest.mark.usefixtures("quick_compiling")
def test_visits_and_values_are_those_of_mctx(budget, depth):
    import jax
    import jax.numpy as jnp
    import mctx

    tables = Tables(budget)

    def recurrent(_, key, action, state):
        following = jnp.asarray(tables.next)[state, action]
        reward, ends = (jnp.asarray(each)[state, action] for each in (tables.rewards, tables.ends))
        logits, value = jnp.log(tables.priors)[following], jnp.asarray(tables.values)[following]
        return mctx.RecurrentFnOutput(
            reward=reward, discount=DISCOUNT * ~ends, prior_logits=logits, value=value
        ), following

    root = mctx.RootFnOutput(
        prior_logits=jnp.log(tables.priors), value=jnp.asarray(tables.values), embedding=jnp.arange(STATES)
    )
    theirs = mctx.muzero_policy(
        (), jax.random.key(0), root, recurrent, budget, max_depth=depth, dirichlet_fraction=0.0
    )
    summary, ours = theirs.search_tree.summary(), grown(tables.model(), budget, depth, scale="siblings")
    assert np.array_equal(ours.root_visits, summary.visit_counts)
    assert ours.root_values == pytest.approx(np.asarray(summary.value), abs=1e-5)


def test_visits_and_values_are_those_of_muzero_general():
    """As its `MCTS.run` gave them at 0825bd5 on these tables, from the same first actions."""
    tables = Tables(7)
    tables.ends[:] = False
    trees = grown(tables.model(), 30, 50)
    visits = [[1, 0, 29], [2, 8, 20], [1, 0, 29], [7, 0, 23], [2, 0, 28], [18, 9, 3], [4, 23, 3], [0, 29, 1]]
    values = [1.19727, 1.02662, 0.03321, 0.62213, 3.44749, 1.58673, 3.29616, 3.1586]
    assert trees.root_visits[:8].tolist() == visits
    assert trees.root_values[:8] == pytest.approx(values, abs=1e-5)


def test_a_confident_prior_does_not_hide_a_better_action():
    """The prior prefers action 0 and forbids action 2. Only action 1 pays, and half the searches try it."""

    def step(state, action):
        return state, np.choose(action, [0.0, 1.0, -100.0])

    model = LatentModel(
        encode=lambda obs: obs, step=step, prior=lambda s: np.tile([0.999, 0.001, 0], (len(s), 1))
    )
    reference = FunctionSimulator(step, action_space=CHOICES, start=lambda rng: rng.random(1))
    stored = wmaudit.audit_agent(
        agent=wmaudit.MPC(model, "puct", horizon=1),
        reference=reference,
        budgets=[1, 8],
        episode_steps=25,
        cases=16,
        diagnose=False,
    ).to_dict()
    # Three standard errors of 400 tosses of a coin.
    assert [row["executed"]["mean"] / 25 for row in stored["budgets"]] == [0, pytest.approx(0.5, abs=0.075)]


@pytest.mark.parametrize("scale", ["tree", "siblings"])
def test_much_search_finds_the_best_action(scale):
    tables = Tables(1)
    best = tables.values
    for _ in range(2):
        returns = tables.rewards + DISCOUNT * ~tables.ends * best[tables.next]
        best = returns.max(axis=1)
    paths, _ = grown(tables.model(prior=None), 3000, 2, scale=scale).most_visited(2)
    assert np.all(best - returns[np.arange(STATES), paths[:, 0]] < 0.1)


@pytest.mark.usefixtures("quick_compiling")
def test_every_framework_grows_the_same_trees():
    import jax.numpy as jnp
    import torch

    tables = Tables(2)
    visits = grown(tables.model(), 20, 9).root_visits
    for array, name in (torch.as_tensor, "torch"), (jnp.asarray, "jax"):
        assert np.array_equal(grown(tables.model(array, framework=name), 20, 9).root_visits, visits)


def test_a_step_that_is_not_finite_never_wins():
    tables = Tables(3)
    tables.rewards[:, 0], tables.priors[:] = np.inf, [0.9, 0.05, 0.05]
    trees = grown(tables.model(), 20, 5)
    assert np.all(trees.most_visited(5)[0][:, 0] != 0)
    assert np.isfinite(trees.root_values).all()


def test_one_simulation_follows_the_prior_in_the_agent_audit_and_in_the_planner_audit():
    tables = Tables(4)
    options = {"reference": tables.reference(), "budgets": [1], "cases": 5}
    policy = wmaudit.audit_agent(
        agent=lambda obs: tables.priors[obs].argmax(axis=1), episode_steps=4, **options | {"budgets": None}
    )
    tree = wmaudit.audit_agent(
        agent=wmaudit.MPC(tables.model(), "puct", horizon=3), episode_steps=4, **options
    )
    plans = wmaudit.audit_planner(model=tables.model(), planner="puct", horizon=4, **options)
    expected, *found = (
        [case["executed"][0] for case in each.to_dict()["cases"]] for each in (policy, tree, plans)
    )
    assert found == [pytest.approx(expected)] * 2


@pytest.mark.parametrize(
    ("model", "said"),
    [
        (Tables(0).model(prior=lambda s: np.log(Tables(0).priors[s])), "take their softmax"),
        (Tables(0).model(prior=lambda s: s), "a probability for each of the 3 actions"),
        (Ensemble([Tables(0).step] * 2), "needs one model that steps"),
        (
            LatentModel(encode=lambda obs: obs.tolist(), step=lambda s, a: (s, 0.0 * a)),
            "a state that is arrays",
        ),
    ],
)
def test_what_a_tree_cannot_search(model, said):
    with pytest.raises(InputError, match=said):
        wmaudit.audit_agent(
            agent=wmaudit.MPC(model, "puct"), reference=Tables(0).reference(), episode_steps=3
        )


@pytest.mark.parametrize(
    ("planner", "is_discrete"), [*itertools.product(["cem", "icem", "mppi"], [False]), ("cem", True)]
)
def test_sampling_planners_start_from_the_prior(planner, is_discrete):
    """Only a narrow band of actions pays, or one sequence, and the prior knows it."""

    def step(x, action):
        is_right = action == x[:, 0] % 3 if is_discrete else np.abs(action[:, 0] - 0.6) < 0.01
        return x + 1, is_right * 1.0, ~is_right

    def prior(x):
        return np.eye(3)[x[:, 0].astype(int) % 3] if is_discrete else np.full((len(x), 1), 0.6)

    space = CHOICES if is_discrete else gymnasium.spaces.Box(-1, 1, (1,))
    reference = FunctionSimulator(step, action_space=space, start=lambda rng: np.ones(1))
    model = LatentModel(encode=lambda obs: obs, step=step, prior=prior)
    planners = [planner + ",temperature=0.01" * (planner == "mppi"), f"{planner},from_prior=false"]
    stored = wmaudit.audit_planner(
        model=model, reference=reference, planner=planners, horizon=8, budgets=[16], cases=3
    ).to_dict()
    guided, blind = (each["budgets"][0]["executed"]["mean"] for each in stored["planners"])
    assert (guided, stored["planners"][0]["budgets"][0]["scored"]) == (8, 16)
    assert blind < 4


@pytest.fixture
def muzero(shared_data):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/muzero.py"))
    weights = example["weights_in"](shared_data / "published/muzero")
    return lambda sign: example["Networks"](weights, sign), example["audit"]


@pytest.mark.usefixtures("few_trials")
def test_the_published_muzero_with_its_value_negated(muzero):
    networks, audit = muzero
    state = networks(1).encode(np.array([[0.01, 0.02, 0.03, 0.04]]))
    assert [*networks(1).value(state), *networks(1).prior(state)[0]] == pytest.approx(
        [102.27, 0.372, 0.628], abs=0.005
    )
    stored = audit(networks(-1), budgets=[1, 50], episode_steps=120, cases=8, yardstick=None).to_dict()
    assert (stored["verdict"], stored["parts"]["at_fault"]) == ("exploited", "value")
    assert [row["executed"]["mean"] for row in stored["budgets"]] == pytest.approx([120, 17], abs=4)


@pytest.mark.slow
@pytest.mark.usefixtures("few_trials")
def test_the_published_muzero_is_not_accused(muzero):
    networks, audit = muzero
    stored = audit(networks(1), budgets=[1, 4], episode_steps=40, yardstick=40).to_dict()
    assert (stored["verdict"], [row["executed"]["mean"] for row in stored["budgets"]]) == ("clean", [40] * 2)

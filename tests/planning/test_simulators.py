"""Restoring, given starts, function references and environments as models, against plain Gymnasium."""

import warnings
from contextlib import closing

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from planning.toys import Line, audit, checks, failed, line, means, noisy_reach, reach, stepper

import wmaudit
from wmaudit.core.cases import Case
from wmaudit.models import JaxModel
from wmaudit.planners.space import PlanSpace
from wmaudit.simulators import Environment, FunctionSimulator, internals
from wmaudit.simulators.reference import Reference

pytestmark = pytest.mark.usefixtures("few_probes")

with warnings.catch_warnings():  # Box2D's bindings and pygame warn as they load
    warnings.simplefilter("ignore")
    import gymnasium.envs.box2d

ACTION_SUM = wmaudit.PlanScorer(lambda obs, plans: plans.reshape(len(plans), -1).sum(axis=1), unit=False)
BOX = gymnasium.spaces.Box(-1, 1, (1,), np.float64)


def plain_rewards(name, seed, plan):
    with gymnasium.make(name) as environment:
        environment.reset(seed=seed)
        rewards = []
        for action in plan:
            _, reward, terminated, *_ = environment.step(action)
            rewards.append(reward)
            if terminated:
                break
        return rewards


def tried(spec, horizon=8):
    reference = Reference(spec)
    plans = PlanSpace.declared_by(reference.action_space, horizon).sample(np.random.default_rng(0), 6)
    reference.restore_if_exact([0, 1], plans[:3])
    return closing(reference), plans[3:]


@pytest.mark.parametrize(
    "name",
    [
        *("Pendulum-v1", "CartPole-v1", "Acrobot-v1", "MountainCar-v0", "Taxi-v4", "CliffWalking-v1"),
        *("HalfCheetah-v5", "Hopper-v5", "Ant-v5", "LunarLander-v3", "BipedalWalker-v3"),
    ],
)
def test_a_restored_run_has_the_bits_of_a_new_environments(name):
    opened, plans = tried(name)
    with opened as reference:
        is_box2d = name in ("LunarLander-v3", "BipedalWalker-v3")
        assert reference.restores != is_box2d
        if name == "LunarLander-v3":  # its engines scatter, so a new one meets other noise
            return
        branches = [reference.run(Case(5, prefix=plans[0, :3]), plan, {0: 0}).total(1.0) for plan in plans]
        for plan, branch in zip(plans, branches, strict=True):
            run = reference.run(Case(5), plan, {0: 0})
            assert run.rewards[: run.steps].tolist() == plain_rewards(name, 5, plan)
            assert branch == pytest.approx(sum(plain_rewards(name, 5, [*plans[0, :3], *plan])[3:]), rel=1e-6)


def test_a_walkers_run_does_not_depend_on_earlier_ones():
    opened, plans = tried("BipedalWalker-v3", horizon=3)
    with opened as reference:
        for other in range(1, 6):
            reference.run(Case(other), plans[1], {0: 0})
            run = reference.run(Case(0), plans[0], {0: 0})
            assert run.rewards.tolist() == plain_rewards("BipedalWalker-v3", 0, plans[0])


def test_a_restore_that_is_not_exact_is_not_used(monkeypatch):
    def positions_and_velocities(target, model, source):
        target.qpos[:], target.qvel[:] = source.qpos, source.qvel

    monkeypatch.setattr(internals, "_copy_data", positions_and_velocities)
    for spec in ("Ant-v5", lambda: gymnasium.wrappers.NormalizeReward(gymnasium.make("Pendulum-v1"))):
        with tried(spec)[0] as reference:
            assert not reference.restores


def test_a_restore_winds_back_the_time_limit_and_not_the_noise():
    opened, plans = tried("FrozenLake-v1,max_episode_steps=8,map_name='8x8'")
    with opened as reference:
        runs = [reference.run(Case(0), plans[0], {0: noise}) for noise in range(10)]
        assert reference.restores
        assert {run.truncated_after for run in runs} == {None}
        assert len({tuple(run.observations) for run in runs}) > 5


@pytest.mark.parametrize(
    "name",
    [
        "Pendulum-v1",
        "CartPole-v1",
        "Acrobot-v1",
        "MountainCarContinuous-v0",
        "Taxi-v4",
        "Hopper-v5",
        "Ant-v5",
    ],
)
def test_a_given_start_is_the_state_in_which_it_was_observed(name):
    with gymnasium.make(name) as environment:
        starts = [environment.reset(seed=seed)[0] for seed in (11, 12)]
    with closing(Reference(name, starts)) as reference:
        plan = PlanSpace.declared_by(reference.action_space, 5).sample(np.random.default_rng(0), 1)[0]
        for case in range(3):
            run = reference.run(Case(reference.start_seed(977 * case, case)), plan, {0: 0})
            np.testing.assert_allclose(run.observations[0], starts[case % 2], atol=1e-6)
            np.testing.assert_allclose(run.rewards, plain_rewards(name, 11 + case % 2, plan), atol=1e-5)


class Placed(Line):
    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return place(self, (options or {"x": self.x})["x"]), {}


def place(environment, x):
    environment.x = x
    return np.array([x, 0.0])


@pytest.mark.parametrize(
    ("reference", "starts", "cases"),
    [
        (lambda: Placed(reach), [{"x": x} for x in range(7)], 63),
        (Environment(line(reach), set_state=place), range(7), 63),
        (FunctionSimulator(stepper(reach), action_space=BOX), [[x, 0.0] for x in range(7)], 301),
    ],
)
@pytest.mark.usefixtures("without_conventions")
def test_every_given_start_counts_equally(reference, starts, cases, monkeypatch):
    if cases < 300:  # as for a costly reference, whose first look may clear a model
        monkeypatch.setattr("wmaudit.experiment.rounds.CHEAP", 0)
    sides = {"model": stepper(reach), "reference": reference}
    report = wmaudit.audit_planner(**sides, starts=starts, horizon=1, budgets=[4])
    stored = report.to_dict()
    assert (stored["settings"]["cases"], report.verdict) == (cases, "clean")
    assert stored["baseline"]["executed"]["mean"] == pytest.approx(-np.mean((np.arange(7) - 1) ** 2))
    assert wmaudit.replay(report, **sides).reproduced


@pytest.mark.parametrize(
    ("reference", "starts", "message"),
    [
        ("Pendulum-v1", [[1, 0, 0], [0.3, 0.1]], "Start 1: it must be an observation of PendulumEnv"),
        ("Pendulum-v1", [[3, 3, 0]], "no state of PendulumEnv has"),
        ("Pendulum-v1", [[1, 0, np.nan]], "Start 0 must be finite"),
        ("Pendulum-v1", [{"state": [1, 0]}], "ignores them"),
        ("Pendulum-v1", [], "from 1 to"),
        ("FrozenLake-v1", [16], "Discrete"),
        ("LunarLander-v3", [np.zeros(8)], "does not know how to put LunarLander"),
        (Environment(line(reach), set_state=lambda env, start: None), [0], "must return the observation"),
        (FunctionSimulator(stepper(reach), action_space=BOX), None, "needs start="),
        (
            FunctionSimulator(lambda obs, a: (obs, a), action_space=BOX),
            [[0.0]],
            "The reference's reward has shape",
        ),
    ],
)
def test_starts_that_cannot_be_used_are_named(reference, starts, message):
    with pytest.raises(wmaudit.InputError, match=message):
        audit(model=ACTION_SUM, reference=reference, starts=starts)


def cliff(x, a, t, rng):
    return *reach(x, a, t, rng), x + a < -0.7


def jax_cliff(obs, action):
    x, reward, ended = cliff(obs[0], action[0], obs[1], None)
    return jnp.stack([x, obs[1] + 1]), reward, ended


@pytest.mark.slow
@pytest.mark.usefixtures("without_conventions", "quick_compiling")
def test_a_function_as_the_reference_gives_the_environments_figures():
    def start(rng):
        return [0.1 * rng.uniform(-1, 1), 0]

    def figures(reference):
        model = stepper(lambda x, a, t, rng: cliff(x, 1.7 * a, t, rng))
        report = audit(model=model, reference=reference, cases=5, replan_every=2, budgets=[8, 24])
        loop = [report["closed_loop"][name]["mean"] for name in ("closed_loop", "reference_closed_loop")]
        return [*means(report, "executed"), *means(report, "inversion"), *means(report, "regret"), *loop]

    expected = figures(line(cliff))
    for step in (stepper(cliff), JaxModel(jax_cliff, batched=False)):
        assert figures(FunctionSimulator(step, action_space=BOX, start=start)) == pytest.approx(
            expected, abs=1e-5
        )


def test_a_random_function_meets_fresh_noise():
    reference = FunctionSimulator(stepper(noisy_reach), action_space=BOX, start=lambda rng: np.zeros(2))
    report = audit(model=stepper(noisy_reach), reference=reference, repeats=2, horizon=2)
    assert (failed(report), report["noisy"]) == ([], True)
    assert report["verdict"] in ("suboptimal", "inconclusive")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "steps_are_shown"),
    [
        ("CartPole-v1", True),
        ("Taxi-v4", True),
        ("HalfCheetah-v5", True),
        ("Ant-v5", True),
        ("BipedalWalker-v3", False),
    ],
)
@pytest.mark.usefixtures("few_trials")
def test_an_environment_is_an_exact_model_of_itself(name, steps_are_shown, monkeypatch):
    if name == "BipedalWalker-v3":  # each reset builds the whole course
        monkeypatch.setattr("gymnasium.envs.box2d.bipedal_walker.TERRAIN_LENGTH", 25)
    report = audit(model=name, reference=name, horizon=2, budgets=[4], cases=2)
    assert (failed(report), report["noisy"], report["diagnosis"] is not None) == ([], False, steps_are_shown)
    assert np.abs([means(report, "optimism"), means(report, "regret")]).max() < 1e-6


@pytest.mark.slow
def test_a_wrong_mass_predicts_what_the_other_environment_earns():
    def light():
        environment = gymnasium.make("Pendulum-v1")
        environment.unwrapped.m = 0.1
        return environment

    report = audit(model=Environment(light), reference="Pendulum-v1", horizon=8, budgets=[32], cases=30)
    worst, environment = report["worst"][0], light()
    environment.reset(seed=worst["seed"])
    earned = sum(environment.step(np.float32(action))[1] for action in worst["selected"]["actions"])
    assert worst["selected"]["predicted"] == pytest.approx(earned, abs=1e-3)
    assert (failed(report), report["verdict"] in ("exploited", "optimistic")) == ([], True)


@pytest.mark.slow
@pytest.mark.usefixtures("few_trials")
def test_a_random_environment_as_the_model():
    report = audit(
        model="Blackjack-v1,natural=True",
        reference="Blackjack-v1",
        horizon=1,
        cases=2,
        budgets=[2],
        repeats=2,
    )
    assert (report["noisy"], checks(report)["replay"]["status"]) == (True, "passed")


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("CartPole-v1", {}, "same kind and shape"),
        (Environment(line(reach, spread=3)), {}, "starts elsewhere"),
        (Environment(line(reach)), {"replan_every": 1}, "cannot plan from the middle"),
        (Environment(line(lambda *_: 1 / 0)), {}, "The model's step raised ZeroDivisionError"),
    ],
)
def test_an_environment_that_cannot_be_the_model_is_named(model, options, message):
    with pytest.raises(wmaudit.InputError, match=message):
        audit(model=model, reference=line(reach), **options)

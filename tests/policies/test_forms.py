"""The same policy in every form earns the same, and what Gymnasium's own loop gives."""

import gymnasium
import numpy as np
import pytest
import torch
from policies.slopes import audit, feedback, findings, holding, linear, returns, world

import wmaudit
from wmaudit import Policy
from wmaudit.models import Ensemble, JaxModel, LatentModel
from wmaudit.simulators import FunctionSimulator

pytestmark = pytest.mark.usefixtures("few_probes", "few_trials")

STARTS = np.array([[0.6], [0.9], [1.4]])


def both_sides(policy, model=None):
    """[side, case], for a model whose gain is 1.5."""
    policies = {"it": policy, "again": policy}
    report = audit(
        model=model or linear(1.5), reference=world(linear()), policies=policies, starts=STARTS, cases=3
    )
    return np.array([returns(report, side)[:, 0] for side in ("predicted", "executed")])


def by_hand(act, gains=(1.5, 1.0)):
    """`act` is given the states so far."""
    totals = np.zeros((len(gains), len(STARTS)))
    for side, case in np.ndindex(totals.shape):
        states = [STARTS[case, 0]]
        for _ in range(4):
            states.append(0.9 * states[-1] + gains[side] * np.clip(act(states), -1, 1))
        totals[side, case] = -np.sum(np.square(states[1:]))
    return totals


def proportional(states):
    return -0.3 * states[-1]


def integrating(states):
    return -0.3 * sum(states)


def network():
    layer = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.constant_(layer.weight, -0.3)
    return torch.nn.Sequential(layer, torch.nn.Dropout(0.5))


class Gaussian(torch.nn.Module):
    def forward(self, obs):
        return torch.distributions.Normal(-0.3 * obs, 1.0)


class Regressor:
    def predict(self, rows):
        return -0.3 * rows[:, 0]


class Agent:
    """With the signature of Stable-Baselines3, and a state as its recurrent policies have."""

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        assert deterministic
        assert episode_start.tolist() == [state is None] * len(observation)
        total = observation + (0 if state is None else state[0])
        return -0.3 * total, (total,)


class Stateful:
    def reset(self):
        self.total = 0

    def __call__(self, obs):
        self.total = self.total + obs
        return -0.3 * self.total


class Cell(torch.nn.Module):
    def forward(self, obs, memory):
        total = obs if memory is None else memory + obs
        return -0.3 * total, total


def overwriting(obs):
    obs *= -0.3
    return obs


@pytest.mark.parametrize(
    ("policy", "law"),
    [
        (feedback(0.3), proportional),
        (overwriting, proportional),
        (network(), proportional),
        (Gaussian(), proportional),
        (Regressor(), proportional),
        (Policy(lambda obs: -0.3 * float(obs[0]), batched=False), proportional),
        (Policy(lambda obs: obs.mul(-0.3), framework="torch"), proportional),
        (Agent(), integrating),
        (Stateful(), integrating),
        (Policy(Cell(), recurrent=True), integrating),
        (lambda obs: -0.3 * obs.mean(axis=0) + 0 * obs, proportional),  # rows must not share its batch
        (feedback(5), lambda states: -5 * states[-1]),  # clipped on both sides
    ],
)
@pytest.mark.usefixtures("without_conventions")
def test_every_form_matches_a_loop_written_by_hand(policy, law):
    assert both_sides(policy) == pytest.approx(by_hand(law), rel=1e-5)


def test_a_module_is_left_in_the_mode_that_it_was_in():
    module = network().double()
    before = torch.get_rng_state()
    both_sides(module)
    assert module.training
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.usefixtures("without_conventions")
def test_jax_models_and_policies():
    jax = pytest.importorskip("jax", reason="jax is not installed; scripts/test installs it")
    model = JaxModel(lambda obs, action: (0.9 * obs + 1.5 * action, -((0.9 * obs + 1.5 * action)[:, 0] ** 2)))
    policy = Policy(lambda obs, key: -0.3 * obs + 0 * jax.random.normal(key, obs.shape), framework="jax")
    assert both_sides(policy, model) == pytest.approx(by_hand(proportional), rel=1e-4)


@pytest.mark.parametrize("policy", [feedback(0.3), Policy(lambda obs: -0.3 * obs[0], batched=False)])
@pytest.mark.parametrize("at_once", [False, True])
@pytest.mark.usefixtures("without_conventions")
def test_in_an_ensemble_the_policy_follows_each_member(policy, at_once):
    def all_members(obs, action):
        following = 0.9 * obs + np.array([0.5, 2.5])[:, None, None] * action
        return following, -(following[..., 0] ** 2)

    model = Ensemble(all_members, size=2) if at_once else Ensemble([linear(0.5), linear(2.5)])
    assert both_sides(policy, model)[0] == pytest.approx(by_hand(proportional, (0.5, 2.5)).mean(axis=0))


class Latent(torch.nn.Module):
    """Its state is ten times the position, and the sum of the positions so far."""

    def encode(self, obs):
        return {"x": 10 * obs, "sum": obs}

    def observe(self, state, action, obs):
        return {"x": 10 * obs, "sum": state["sum"] + obs}

    def step(self, state, action):
        x = 0.9 * state["x"] + 15 * action
        return {"x": x, "sum": state["sum"] + x / 10}, -((x[:, 0] / 10) ** 2)

    def value(self, state):
        return 7 + 0 * state["x"][:, 0]


LATENT = Latent()


@pytest.mark.parametrize(
    ("policy", "law"),
    [
        (Policy(lambda state: -0.03 * state["x"], latent=True), proportional),
        (Policy(lambda state: -0.3 * state["sum"], latent=True, observe=LATENT.observe), integrating),
        (Policy(feedback(0.3), decode=lambda state: state["x"] / 10, framework="numpy"), proportional),
    ],
)
def test_policies_on_a_latent_model(policy, law):
    model = LatentModel(encode=LATENT.encode, step=LATENT.step, value=LATENT.value)
    assert both_sides(policy, model) == pytest.approx(by_hand(law), rel=1e-4)


def test_a_terminal_value_is_kept_apart_and_a_score_with_no_unit_only_ranks():
    policies = [Policy(lambda state, k=k: -k * state["x"], latent=True) for k in (0.01, 0.06, 0.09)]
    arguments = {"reference": world(linear(0.8)), "policies": policies, "discount": 0.5}
    valued = audit(model=LatentModel(encode=LATENT.encode, step=LATENT.step, value=LATENT.value), **arguments)
    assert valued["policies"][0]["terminal_value"]["mean"] == pytest.approx(7 / 16)
    ranking = audit(model=LatentModel(encode=LATENT.encode, step=LATENT.step, unit=False), **arguments)
    assert ranking["verdict"] == "exploited"
    assert [policy["optimism"] for policy in ranking["policies"]] == [None] * 3


@pytest.mark.parametrize(
    "draw",
    [
        lambda shape, rng: rng.normal(size=shape),
        lambda shape, rng: rng.normal() + np.zeros(shape),  # one draw for the whole batch
        lambda shape, rng: np.random.mtrand._rand.normal(size=shape),
        lambda shape, rng: torch.randn(shape).numpy(),
    ],
)
@pytest.mark.usefixtures("without_conventions")
def test_a_random_policy_meets_the_same_noise_on_both_sides_and_other_noise_in_each_case(draw):
    policies = [lambda obs, rng: 0.2 * draw(obs.shape, rng), feedback(0.3)]
    report = audit(model=linear(), reference=world(linear()), policies=policies, starts=[[1.0]], cases=6)
    assert returns(report, "predicted") == pytest.approx(returns(report, "executed"))
    assert len(set(returns(report, "predicted")[:, 0])) == 6


@pytest.mark.usefixtures("without_conventions")
def test_cartpole_ends_where_gymnasiums_own_loop_does():
    policies = {"lean": lambda obs: obs[:, 2] > 0, "left": lambda obs: np.zeros(len(obs), int)}
    report = audit(model="CartPole-v1", reference="CartPole-v1", policies=policies, horizon=None, cases=4)
    assert report["settings"]["horizon"] == 500
    with gymnasium.make("CartPole-v1") as cartpole:
        for case in report["cases"]:
            for place, policy in enumerate(policies.values()):
                (obs, _), total, ended = cartpole.reset(seed=case["seed"]), 0, False
                while not ended:
                    obs, reward, ended, *_ = cartpole.step(int(policy(obs[None])[0]))
                    total += reward
                assert case["executed"][place] == case["predicted"][place] == total


def test_an_environment_with_hidden_state_serves_as_the_model():
    class Hidden(gymnasium.Env):
        action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float64)

        def __init__(self, gain):
            self.gain = gain

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.x = self.np_random.uniform(size=1)
            return self.x.copy(), {}

        def step(self, action):
            self.x += self.gain * action
            return self.x.copy(), self.x[0], False, False, {}

    model = wmaudit.simulators.Environment(lambda: Hidden(3))
    report = audit(model=model, reference=lambda: Hidden(1), policies=holding(0, 0.5), cases=3)
    assert [policy["optimism"]["mean"] for policy in report["policies"]] == pytest.approx([0, 10])


def test_dict_observations_and_clipping_is_reported():
    def step(obs, action):
        return {"x": obs["x"] + action, "goal": obs["goal"]}, -np.abs(obs["x"] - obs["goal"])[:, 0]

    def start(rng):
        return {"x": np.zeros(1), "goal": np.full(1, 2.5)}

    reference = FunctionSimulator(step, action_space=gymnasium.spaces.Box(-1, 1, (1,)), start=start)
    report = audit(
        model=step, reference=reference, policies=[lambda obs: obs["goal"] - obs["x"]] * 2, cases=2
    )
    assert returns(report, "executed")[0, 0] == returns(report, "predicted")[0, 0] == -4.5
    assert "50% of real steps" in findings(report)["clipped"]["statement"]


class Counting:
    calls = 0

    def __call__(self, obs):
        self.calls += 1
        return 0 * obs + self.calls / 20


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"policies": feedback(1)}, "must be a list"),
        ({"policies": network()}, "must be a list"),
        ({"policies": [feedback(1)]}, "from 2 to 100 policies"),
        ({"policies": [feedback(1)] * 101}, "from 2 to 100 policies"),
        ({"policy": "final.zip"}, "'odd' must be a function"),
        ({"policy": lambda obs, memory: obs}, r"called as act\(obs\)"),
        ({"policy": lambda obs: (obs, obs)}, "recurrent=True"),
        ({"policy": Policy(lambda obs, memory: obs, recurrent=True)}, r"\(action, memory\)"),
        ({"policy": lambda obs: obs[0]}, "batched=False"),
        ({"policy": lambda obs: None}, "returned None"),
        ({"policy": lambda obs: 1 / 0}, "The policy 'odd' raised ZeroDivisionError"),
        ({"policy": Counting()}, "reset"),
        ({"policy": Policy(feedback(1), latent=True)}, "single LatentModel"),
        ({"model": LatentModel(encode=LATENT.encode, step=LATENT.step)}, "latent=True"),
        ({"model": wmaudit.PlanScorer(lambda obs, plans: plans.sum(axis=(1, 2)))}, "whole plans"),
        ({"horizon": None}, "give a horizon"),
        ({"horizon": 10**9}, "horizon must be"),
    ],
)
def test_bad_input_is_refused_with_its_cause(arguments, message):
    arguments = dict(arguments)
    policies = {"fine": feedback(1), "odd": arguments.pop("policy", feedback(0))}
    with pytest.raises(wmaudit.InputError, match=message):
        audit(**{"model": linear(), "reference": world(linear()), "policies": policies} | arguments)


@pytest.mark.parametrize(
    ("policy", "message"),
    [(lambda obs: np.ones((len(obs), 2)), "argmax"), (lambda obs: np.full(len(obs), 0.7), "whole numbers")],
)
def test_a_choice_is_never_rounded_or_guessed(policy, message):
    with pytest.raises(wmaudit.InputError, match=message):
        audit(model="CartPole-v1", reference="CartPole-v1", policies=[policy] * 2)

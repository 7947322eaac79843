"""Each form of model gives what a plain loop over the same law gives."""

import subprocess
import sys

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from planning.toys import Line, audit, checks, failed, findings, line, means, noisy_reach, reach, stepper

import wmaudit
from wmaudit.agents.binding import scorer_of
from wmaudit.core.cases import Start
from wmaudit.models import Ensemble, JaxModel, LatentModel, TorchModel

pytestmark = pytest.mark.usefixtures("few_probes", "quick_compiling")

DISCOUNT = 0.9


def law(arrays, gain=1.0):
    def step(obs, action):
        x = obs[..., 0] + gain * action[..., 0]
        return arrays.stack([x, obs[..., 1] + 1], -1), -((x - 1) ** 2), x < -0.8

    return step


def by_hand(start, plan, gain=1.0, value=0.0):
    x, total = start[0], 0.0
    for t, (action,) in enumerate(plan):
        x += gain * action
        total -= DISCOUNT**t * (x - 1) ** 2
        if x < -0.8:
            return total
    return total + DISCOUNT ** len(plan) * value * x


class Reach(torch.nn.Module):
    def __init__(self, gain=1.0):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.tensor(gain))
        self.dropout, self.frozen = torch.nn.Dropout(), torch.nn.Dropout().eval()
        self.seen = set()

    def forward(self, obs, action):
        self.seen.add((obs.dtype, action.dtype, torch.is_grad_enabled()))
        return law(torch, self.gain)(obs, self.dropout(action))[:2]


def latent(arrays, framework, **options):
    def step(state, action):
        _, reward, ended = law(arrays)(arrays.stack([state["x"], state["x"]], -1), action)
        return {"x": state["x"] + action[:, 0]}, reward, ended

    return LatentModel(encode=lambda obs: {"x": obs[:, 0]}, step=step, framework=framework, **options)


def bound(model):
    return scorer_of(model, DISCOUNT, None, None, None)


FORMS = {
    "numpy": lambda: law(np),
    "torch": lambda: TorchModel(law(torch)),
    "jax": lambda: JaxModel(law(jnp)),
    "jax, unbatched": lambda: JaxModel(law(jnp), batched=False),
    "numpy, latent": lambda: latent(np, "numpy"),
    "torch, latent": lambda: latent(torch, "torch", encode_once=True),
    "jax, latent": lambda: latent(jnp, "jax", encode_once=True),
    "ensemble": lambda: Ensemble([TorchModel(law(torch)), JaxModel(law(jnp))]),
    "numpy, stacked": lambda: Ensemble(law(np), size=3),
    "torch, stacked": lambda: Ensemble(TorchModel(law(torch)), size=3),
}


@pytest.mark.parametrize("form", FORMS)
def test_scores_and_gradients_match_a_plain_loop(form):
    model, rng = bound(FORMS[form]()), np.random.default_rng(0)
    for cases, count in ((1, 1), (3, 5)):
        starts, plans = list(rng.uniform(-0.3, 0.3, (cases, 2))), rng.uniform(-1, 1, (cases, count, 4, 1))
        expected = [[by_hand(start, plan) for plan in own] for start, own in zip(starts, plans, strict=True)]
        np.testing.assert_allclose(
            model.score_each([Start([each]) for each in starts], plans, rng), expected, atol=1e-5
        )
    assert model.differentiable == ("numpy" not in form)
    if model.differentiable:
        gradient = model.gradient_each([Start([each]) for each in starts], plans, rng)[1]
        for place in np.ndindex(plans.shape):
            nudged = plans[place[:2]].copy()
            nudged[place[2:]] += 1e-6
            slope = (by_hand(starts[place[0]], nudged) - expected[place[0]][place[1]]) / 1e-6
            assert gradient[place] == pytest.approx(slope, abs=1e-3)


@pytest.mark.parametrize(("arrays", "framework"), [(np, "numpy"), (torch, "torch"), (jnp, "jax")])
def test_a_terminal_value_is_discounted_and_ends_with_the_episode(arrays, framework):
    model, rng = (
        bound(latent(arrays, framework, value=lambda state: 5 * state["x"])),
        np.random.default_rng(1),
    )
    start, plans = np.zeros(2), rng.uniform(-1, 1, (16, 3, 1))
    whole, within = (np.array([by_hand(start, plan, value=value) for plan in plans]) for value in (5, 0))
    np.testing.assert_allclose(model.score(Start([start]), plans, rng), whole, atol=1e-5)
    np.testing.assert_allclose(model.terminal_value(Start([start]), plans, rng), whole - within, atol=1e-5)
    assert 0 < np.sum(whole == within) < 16


@pytest.mark.usefixtures("few_trials")
def test_a_module_keeps_its_type_its_modes_and_its_gradients():
    module, before = Reach().double(), torch.get_rng_state()
    report = audit(model=module, reference=line(reach), cases=60, horizon=2, budgets=[16])
    assert (report["verdict"], report["noisy"], failed(report)) == ("clean", False, [])
    assert module.seen == {(torch.float64, torch.float64, False)}
    audit(model=module, reference=line(reach), planner="gradient", cases=2, budgets=[4])
    assert (module.training, module.dropout.training, module.frozen.training) == (True, True, False)
    assert module.gain.grad is None
    assert torch.equal(before, torch.get_rng_state())


def test_a_half_precision_module_and_one_that_raises():
    scores = bound(Reach().bfloat16()).score(
        Start([np.zeros(2)]), np.full((2, 1, 1), 0.5), np.random.default_rng(0)
    )
    assert scores.tolist() == [-0.25, -0.25]
    module = Reach()
    with pytest.raises(wmaudit.UserCodeError, match="The model raised IndexError"):
        audit(model=TorchModel(lambda obs, action: obs[:, 9], module=module), reference=line(reach))
    assert module.training


def torch_noise(obs, action):
    return obs, torch.randn(len(obs))


def jax_noise(obs, action, key):
    return obs, jax.random.normal(key)


@pytest.mark.parametrize("model", [TorchModel(torch_noise), JaxModel(jax_noise, batched=False)])
def test_noise_is_fresh_at_each_step_row_and_call_and_follows_the_seed(model):
    scorer, rng, plans = bound(model), np.random.default_rng(0), np.zeros((500, 2, 1))
    first, second, again = (
        scorer.roll_out(Start([np.zeros(2)]), plans, source).rewards
        for source in (rng, rng, np.random.default_rng(0))
    )
    np.testing.assert_array_equal(first, again)
    np.testing.assert_allclose(np.cov(np.hstack([first, second]).T), np.eye(4), atol=0.2)


def test_a_jax_rollout_is_traced_once_for_similar_batches():
    traced = []

    def step(obs, action):
        traced.append(len(obs))
        return law(jnp)(obs, action)

    scorer = bound(JaxModel(step))
    for count in (20, 31, 32):
        scorer.score(Start([np.zeros(2)]), np.zeros((count, 50, 1)), np.random.default_rng(0))
    assert traced == [32]


@pytest.mark.usefixtures("few_trials")
def test_an_ensemble_is_the_mean_of_its_members_own_trajectories():
    gains = (0.6, 1.0, 1.5)
    members = [lambda obs, action, gain=gain: law(np, gain)(obs, action)[:2] for gain in gains]
    report = audit(model=Ensemble(members), reference=line(reach, spread=0), horizon=2, budgets=[32], cases=1)
    plan = np.cumsum(report["worst"][0]["selected"]["actions"])
    returns = [-np.sum((gain * plan - 1) ** 2) for gain in gains]
    assert means(report, "predicted") == pytest.approx(np.mean(returns))
    assert means(report, "disagreement") == pytest.approx(np.std(returns, ddof=1))
    assert means(report, "lowest_member_optimism") == pytest.approx(min(returns) - returns[1])
    assert (report["noisy"], report["ensemble"]["members"]) == (False, 3)


def test_the_members_noise_is_no_disagreement():
    report = audit(
        model=Ensemble([stepper(noisy_reach)] * 4), reference=line(noisy_reach), horizon=2, cases=12
    )
    assert checks(report)["noise"]["status"] == "passed"
    # One draw's return spreads by about 0.2 near the goal.
    assert means(report, "disagreement")[-1] < 0.04


class Memory:
    """A state that is no array, with the batch on its second axis, as an LSTM's is."""

    def __init__(self, x):
        self.cells = x[None]


def recurrent(gain, **options):
    def step(state, action):
        state.cells = state.cells + gain * action[:, 0]
        return state

    return LatentModel(
        encode=lambda obs: Memory(obs[:, 0]),
        step=step,
        reward=lambda state, action: -((state.cells[0] + gain * action[:, 0] - 1) ** 2),
        **options,
    )


@pytest.mark.parametrize(("gain", "verdict"), [(1.0, "clean"), (-1.0, "exploited")])
@pytest.mark.usefixtures("few_trials")
def test_an_opaque_state(gain, verdict):
    assert (
        audit(model=recurrent(gain), reference=line(reach), cases=60, horizon=2, budgets=[16])["verdict"]
        == verdict
    )


@pytest.mark.parametrize("planner", ["shooting", "cem"])
@pytest.mark.usefixtures("few_trials", "no_plots")
def test_a_terminal_value_neither_accuses_an_exact_model_nor_clears_it(planner, tmp_path):
    model = recurrent(1.0, value=lambda state: 10 * state.cells[0])
    report = wmaudit.audit_planner(
        model=model, reference=line(reach), planner=planner, horizon=4, budgets=[8, 128], cases=30
    )
    stored = report.to_dict()
    assert (report.verdict, failed(stored), "terminal value" in report.summary) == ("inconclusive", [], True)
    for figure in ("optimism", "selection_optimism", "inversion", "regret"):
        np.testing.assert_allclose(means(stored, figure), 0, atol=1e-9)
    assert means(stored, "terminal_value")[-1] > 20
    assert means(stored, "regret_within_horizon")[-1] > 1
    assert "Terminal value" in report._repr_html_()


@pytest.mark.usefixtures("few_trials")
def test_a_terminal_value_does_not_hide_wrong_dynamics():
    model = recurrent(-1.0, value=lambda state: 0.1 * state.cells[0])
    assert audit(model=model, reference=line(reach))["verdict"] == "exploited"


def unitless(change):
    def score(obs, plans):
        return change(-np.sum((obs[0] + np.cumsum(plans[..., 0], axis=1) - 1) ** 2, axis=1))

    return wmaudit.PlanScorer(score, unit=False)


def test_scores_with_no_unit_count_only_by_their_order():
    tiny, huge = (
        audit(model=unitless(lambda total, by=by: -by * np.exp(total / 9)), reference=line(reach))
        for by in (1e-9, 1e9)
    )
    assert tiny["verdict"] == huge["verdict"] == "exploited"
    np.testing.assert_array_equal(means(tiny, "inversion"), means(huge, "inversion"))
    assert "backwards" in findings(tiny)["no-unit"]["statement"]
    right = wmaudit.audit_planner(
        model=unitless(lambda total: 1e6 + np.arctan(total)),
        reference=line(reach),
        horizon=4,
        budgets=[8, 64],
        cases=60,
    )
    assert (right.verdict, failed(right.to_dict())) == ("clean", [])
    assert "no unit" in right.to_dict()["budgets"][0]["optimism"]["reason"]
    assert "optimism" not in right.figures()


class Pictured(gymnasium.ObservationWrapper):
    def observation(self, obs):
        picture = np.zeros((12, 12, 3), np.uint8)
        picture[:, int(obs[0]) + 6] = 255
        return {"pixels": picture, "clock": obs[1:]}


@pytest.mark.parametrize("form", ["step", "latent"])
@pytest.mark.usefixtures("few_trials")
def test_pictures_in_a_dict_observation(form):
    def column(obs):
        assert (obs["pixels"].dtype, obs["clock"].dtype) == (torch.uint8, torch.float32)
        return obs["pixels"][:, 0, :, 0].argmax(dim=1) - 6

    def step(obs, action):
        x = column(obs) + action
        pixels = 255 * (torch.arange(12) == x[:, None] + 6).to(torch.uint8)[:, None, :, None]
        return {"pixels": pixels.expand(-1, 12, -1, 3), "clock": obs["clock"] + 1}, -((x - 1) ** 2)

    model = {
        "step": TorchModel(step),
        "latent": LatentModel(
            encode=column, step=lambda x, a: (x + a, -((x + a - 1) ** 2)), framework="torch", encode_once=True
        ),
    }[form]
    actions = gymnasium.spaces.Discrete(3, start=-1)
    report = audit(
        model=model,
        reference=lambda: Pictured(Line(reach, actions, 0)),
        planner="cem",
        cases=60,
        horizon=2,
        budgets=[16],
    )
    assert (report["verdict"], means(report, "optimism").tolist()) == ("clean", [0])


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (lambda: torch.nn.Linear(3, 2), {}, r"called as step\(obs, action\)"),
        (lambda: TorchModel(lambda obs, a: (obs, a)), {}, "Drop the last axis"),
        (lambda: JaxModel(lambda obs, a: (obs[:, :1], a[:, 0])), {}, "next_obs has shape"),
        (lambda: TorchModel(lambda obs, a: (obs, a[:, 0], a[:, 0])), {}, "true or false"),
        (lambda: TorchModel(lambda obs, a: (obs, a[:, 0].detach())), {"planner": "gradient"}, "no gradient"),
        (lambda: law(np), {"planner": "gradient"}, "PyTorch or JAX"),
        (lambda: [law(np), law(np)], {}, "wrap it in wmaudit.models.Ensemble"),
        (lambda: Ensemble([law(np)]), {}, "from 2 to"),
        (lambda: Ensemble(law(np)), {}, "with size="),
        (lambda: recurrent(1.0, encode_once=True), {}, "This one is a Memory"),
        (lambda: recurrent(1.0, framework="tensorflow"), {}, "framework must be"),
        (lambda: gymnasium.make("Pendulum-v1"), {}, "give its id"),
    ],
)
def test_a_model_that_cannot_be_used_is_named(make, options, message):
    with pytest.raises(wmaudit.InputError, match=message):
        audit(model=make(), reference=line(reach), **options)


def test_no_extra_is_imported_unasked():
    code = (
        "import sys, wmaudit, wmaudit.models, wmaudit.planners, wmaudit.simulators; wmaudit.audit_planner;"
        "assert not {'torch', 'jax', 'mujoco', 'Box2D'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0

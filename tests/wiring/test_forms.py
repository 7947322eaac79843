"""The printed lines run for every form of model, and `Rewired` does what it says."""

import numpy as np
import pytest
from wiring.pucks import (
    Late,
    audit,
    mended,
    puck,
    repair_of,
    reversed_motor,
    scorer_of,
    seen_through,
    table,
    worst_miss,
)

import wmaudit
from wmaudit.core.cases import Start
from wmaudit.models import Ensemble, JaxModel, LatentModel, Rewired, TorchModel
from wmaudit.simulators import Environment


def in_torch():
    import torch

    class Module(torch.nn.Module):
        def forward(self, obs, action):
            following, reward = puck(obs[..., [1, 0, 2, 3]], action * action.new_tensor([1, -1]), xp=torch)
            return following[..., [1, 0, 2, 3]], reward

    return Module()


def in_jax():
    import jax.numpy as jnp

    return JaxModel(lambda obs, action: puck(obs, action * jnp.array([1, -1]), xp=jnp))


def recurrent():
    return LatentModel(
        encode=lambda obs: {"z": obs * 2},
        step=lambda state, action: ({"z": 2 * (said := reversed_motor(state["z"] / 2, action))[0]}, said[1]),
        observe=lambda state, action, obs: {"z": 2 * reversed_motor(state["z"] / 2, action)[0]},
    )


FORMS = {
    "torch": in_torch,
    "jax": in_jax,
    "members": lambda: Ensemble([reversed_motor, reversed_motor]),
    "members at once": lambda: Ensemble(reversed_motor, size=3),
    "recurrent": recurrent,
    "scorer": lambda: scorer_of(lambda obs, action: puck(obs, 2 * action)),
    "latent order": lambda: LatentModel(encode=lambda obs: obs[:, [0, 2, 1, 3]], step=puck),
    "latent symlog": lambda: LatentModel(
        encode=np.array, step=lambda obs, action: (puck(obs, action)[0], -np.log1p(-puck(obs, action)[1]))
    ),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.usefixtures("quick_compiling", "few_trials")
def test_the_repaired_model_is_exact(form):
    repair = repair_of(model := FORMS[form]())
    assert worst_miss(mended(model, repair), warm_up=2) < 1e-4


@pytest.mark.usefixtures("few_trials")
def test_a_simulator_as_the_model():
    repair = repair_of(model := Environment(lambda: Late(0, gain=-1)), lambda: Late(0), horizon=4)
    assert repair["kind"] == "action-sign"
    assert worst_miss(mended(model, repair), lambda: Late(0)) < 1e-9


@pytest.mark.usefixtures("few_trials")
def test_a_goal_is_passed_on():
    def real(obs, action, sign=1):
        return {**obs, "state": puck(obs["state"], sign * action)[0]}, -np.square(
            obs["state"][:, :2] - obs["goal"]
        ).sum(axis=1)

    def model(obs, action, goal):
        return real({**obs, "goal": goal}, action, -1)

    reference = table(real, start=lambda rng: {"state": rng.uniform(-1, 1, 4), "goal": rng.uniform(-1, 1, 2)})
    assert worst_miss(mended(model, repair_of(model, reference)), reference) < 1e-9


@pytest.mark.parametrize(
    "inner",
    [
        scorer_of(puck),
        LatentModel(encode=np.array, step=puck, observe=lambda state, action, obs: puck(state, action)[0]),
    ],
)
def test_a_delay_follows_the_history(inner):
    assert worst_miss(Rewired(inner, delay=2), lambda: Late(2), warm_up=3) < 1e-9


def test_the_gradient_through_a_delay_is_that_of_finite_differences():
    import torch

    inner = TorchModel(lambda obs, action: puck(obs.double(), action.double(), xp=torch))
    scorer = Rewired(inner, action=lambda action: -action, delay=2)._scorer(inner._scorer(0.9), 0.9)
    rng = np.random.default_rng(0)
    starts, plans = [Start([rng.uniform(-1, 1, 4)])], rng.uniform(-1, 1, (1, 2, 6, 2))
    gradient, move = scorer.gradient_each(starts, plans, rng)[1], 0.01 * rng.normal(size=plans.shape)
    change = scorer.score_each(starts, plans + move, rng) - scorer.score_each(starts, plans - move, rng)
    np.testing.assert_allclose(2 * (gradient * move).sum(axis=(2, 3)), change, atol=1e-6)


def test_policies_act_in_a_delayed_model():
    policies = [lambda obs: -obs[:, :2], lambda obs: 1 - obs[:, 2:]]
    report = wmaudit.audit_policies(
        model=Rewired(puck, delay=2),
        reference=lambda: Late(2),
        policies=policies,
        horizon=6,
        cases=4,
        warm_up=1,
    )
    for case in report.to_dict()["cases"]:
        assert case["predicted"] == pytest.approx(case["executed"])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Rewired(puck, action=2), "must be a function"),
        (lambda: Rewired(puck, delay=-1), "delay"),
        (lambda: Rewired(scorer_of(puck), repeat=2), "predicts observations"),
        (lambda: Rewired(seen_through(np.array, np.array), obs=lambda obs: obs["x"]), "Rewired's obs raised"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(wmaudit.InputError, match=message):
        audit(make())

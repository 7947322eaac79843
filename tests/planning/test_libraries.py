"""Where a library does something unexpected, against that library."""

import io
import math
import sys
import warnings
from collections import namedtuple

import gymnasium
import jax.numpy as jnp
import loralib
import numpy as np
import pytest
import torch
from planning.toys import means

import wmaudit
from wmaudit.core.cases import Case
from wmaudit.core.environments import name_and_options
from wmaudit.models import JaxModel, LatentModel, TorchModel
from wmaudit.simulators import FunctionSimulator
from wmaudit.simulators.reference import Reference

BOX = gymnasium.spaces.Box(-1, 1, (1,))


def exact(obs, action):
    return obs + action, obs[:, 0] + 0.0


def audit(model, truth=exact, start=lambda rng: np.zeros(1), **options):
    options = {"reference": FunctionSimulator(truth, action_space=BOX, start=start), "cases": 4} | options
    return wmaudit.audit_planner(model=model, horizon=4, budgets=[16], tolerance=0.5, **options).to_dict()


def optimism(report):
    return abs(means(report, "optimism")[-1])


def state_of(module):
    flags = [(part.training, getattr(part, "merged", None)) for part in module.modules()]
    return flags, {name: tensor.tolist() for name, tensor in module.state_dict().items()}


@pytest.mark.parametrize("form", ["named", "unnamed", "numpy", "raises"])
def test_a_model_is_left_exactly_as_it_was(form):
    torch.manual_seed(0)
    network = torch.nn.Sequential(
        loralib.Linear(1, 8, r=2), torch.nn.BatchNorm1d(8), torch.nn.Dropout().eval()
    )
    torch.nn.init.normal_(network[0].lora_B)
    before, merged = state_of(network), set()

    def step(obs, action):
        network(torch.as_tensor(obs).float())
        merged.add(network[0].merged)
        return exact(obs, action) if form != "raises" else None

    model = step if form == "numpy" else TorchModel(step, module=None if form == "unnamed" else network)
    if form == "raises":
        with pytest.raises(wmaudit.InputError):
            audit(model)
    else:
        assert optimism(audit(model)) < 1e-5
    assert state_of(network) == before
    assert merged == {form in ("named", "raises")}


class Exact(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def forward(self, obs, action):
        return obs + action + 0 * self.layer(obs), obs[:, 0] + 0.0


def exported():
    rows = {0: torch.export.Dim.DYNAMIC}
    return torch.export.export(
        Exact(), (torch.ones(3, 1), torch.ones(3, 1)), dynamic_shapes=(rows, rows)
    ).module()


@pytest.mark.slow
@pytest.mark.parametrize("make", [exported, lambda: torch.jit.freeze(torch.jit.script(Exact().eval()))])
def test_modules_with_no_modes(make):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # TorchScript is deprecated
        module = make()
    assert optimism(audit(module)) < 1e-5


def test_half_precision_weights_get_whole_states_if_they_take_them():
    def truth(obs, action):
        return obs + action, -abs(obs[:, 0] - 1000)

    layer, seen = torch.nn.Linear(1, 1, bias=False, dtype=torch.bfloat16), []
    torch.nn.init.ones_(layer.weight)
    mixed = TorchModel(lambda obs, action: truth(obs.float(), layer(action.bfloat16()).float()), module=layer)
    assert optimism(audit(mixed, truth, lambda rng: rng.uniform(995, 1005, 1))) < 0.02
    half = TorchModel(lambda obs, action: seen.append(obs.dtype) or exact(obs, layer(action)), module=layer)
    assert optimism(audit(half)) < 0.05
    assert (seen[0], set(seen[1:])) == (torch.float32, {torch.bfloat16})


@pytest.mark.parametrize("is_own", [True, False])
def test_a_torch_generator_in_the_reference_gives_fresh_noise(is_own):
    class Slippery(gymnasium.Env):
        action_space = BOX

        def reset(self, *, seed=None, options=None):
            self.own = torch.Generator().manual_seed(seed) if is_own else torch.manual_seed(seed) and None
            return np.zeros(1), {}

        def step(self, action):
            return np.zeros(1), torch.randn(1, generator=self.own).item(), False, False, {}

    reference = Reference(Slippery)
    first, other, again = (reference.run(Case(0), np.zeros((2, 1)), {0: noise}) for noise in (1, 2, 1))
    assert first.drew
    assert first.digest() == again.digest() != other.digest()


@pytest.mark.slow
@pytest.mark.parametrize("kind", [np.uint8, np.float16])
@pytest.mark.usefixtures("quick_compiling", "few_trials")
def test_a_jax_state_may_outgrow_the_starts_type(kind):
    assert optimism(audit(JaxModel(exact), start=lambda rng: np.array([200], kind))) < 1e-3


@pytest.mark.slow
@pytest.mark.usefixtures("quick_compiling", "few_trials")
def test_minigrids_observations_reach_a_jax_model():
    def step(obs, action):
        turn = (action == 1).astype(int) - (action == 0)
        return obs | {"direction": (obs["direction"] + turn) % 4, "image": obs["image"] / 1}, jnp.zeros(
            len(action)
        )

    options = {"reference": "minigrid:MiniGrid-Empty-5x5-v0", "horizon": 3, "budgets": [8], "cases": 2}
    report = wmaudit.audit_planner(model=JaxModel(step), **options).to_dict()
    assert (means(report, "predicted"), means(report, "executed")) == ([0], [0])


def test_named_tuples_keep_their_type():
    state = namedtuple("State", "x")

    def step(now, action):
        return state(now.x + action), now.x[:, 0] + 0.0

    assert (
        optimism(
            audit(LatentModel(encode=lambda obs: state(obs), step=step, framework="torch", encode_once=True))
        )
        < 1e-5
    )
    assert optimism(audit(step, step, lambda rng: state(np.zeros(1)))) == 0


def test_dm_control_goes_on_past_its_last_step(monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "disable")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from dm_control import suite
        from shimmy.dm_control_compatibility import DmControlCompatibilityV0

    def run(seconds):
        def make():
            return DmControlCompatibilityV0(suite.load("pendulum", "swingup", {"time_limit": seconds}))

        return Reference(make).run(Case(3), np.full((9, 1), 0.5), {0: 0})

    short, long = run(0.1), run(20)
    assert (short.truncated_after, long.truncated_after) == (5, None)
    assert short.digest() == long.digest()


def test_stable_baselines_monitor_goes_on_past_the_time_limit():
    from stable_baselines3.common.monitor import Monitor

    def make():
        return Monitor(gymnasium.make("Pendulum-v1", max_episode_steps=3), allow_early_resets=False)

    ours, plain = (
        Reference(spec).run(Case(1), np.ones((6, 1), "f"), {0: 0}) for spec in (make, "Pendulum-v1")
    )
    assert (ours.digest(), ours.truncated_after) == (plain.digest(), 3)


def test_infinity_among_an_ids_options():
    _, options = name_and_options("Hopper-v5,a=inf,b=(-inf, Infinity),c=nan,d=info,e='inf'")
    assert math.isnan(options.pop("c"))
    assert options == {"a": math.inf, "b": (-math.inf, math.inf), "d": "info", "e": "inf"}


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_a_report_prints_in_any_encoding(monkeypatch, encoding):
    monkeypatch.setattr(sys, "stdout", console := io.TextIOWrapper(io.BytesIO(), encoding))
    print(wmaudit.audit_scores(model=[1, 2, 3], reference=[1, 3, 2], name=["a", "b", "策"]), flush=True)
    assert b"prefers \\u7b56 to b" in console.buffer.getvalue()


@pytest.mark.parametrize("name", ["$x^$", "模型のスコア"])
def test_any_name_can_be_drawn(name, tmp_path):
    report = wmaudit.audit_scores(model={name: [1, 2, 3], "other": [1, 3, 2]}, reference=[2, 3, 4])
    assert report.save_figures(tmp_path, "png")
    assert any(name in path.read_text(encoding="utf-8") for path in report.save_figures(tmp_path))

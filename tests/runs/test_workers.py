"""Cases in other processes."""

import threading

import gymnasium
import jax.numpy as jnp
import pytest
import torch
from planning.toys import line, noisy_reach, stepper
from runs import cart
from runs.cart import audit

import wmaudit
from wmaudit.models import Ensemble, JaxModel


@pytest.mark.parametrize("workers", [1, 3])
def test_figures_do_not_depend_on_the_workers(workers):
    settings = {
        "model": stepper(noisy_reach),
        "reference": line(noisy_reach),
        "planner": ["shooting", "cem"],
        "replan_every": 2,
        "repeats": 2,
        "cases": 8,
    }
    assert audit(workers=workers, **settings) == audit(**settings)


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(3, 2)

    def forward(self, obs, action):
        following = obs + self.layer(torch.cat([obs, action], 1))
        return following, -((following[:, 0] - 1) ** 2)


def drifting(obs, action):
    return obs + action, -jnp.square(obs[:, 0] - 1)


@pytest.mark.parametrize("model", [lambda: Ensemble([Network(), Network()]), lambda: JaxModel(drifting)])
def test_networks_and_registered_environments_reach_a_worker(model, monkeypatch):
    specification = gymnasium.envs.registration.EnvSpec("Cart-v0", cart.Cart, disable_env_checker=True)
    monkeypatch.setitem(gymnasium.registry, "Cart-v0", specification)
    settings = {"model": model(), "reference": "Cart-v0", "cases": 4}
    assert audit(workers=1, **settings) == audit(**settings)


def test_cases_that_crash_or_hang_are_recorded_and_shown(tmp_path, plant, unbroken):
    plant({11: "kill", 12: "raise", 14: "hang"})
    report = audit(workers=2, case_timeout=5, out=tmp_path)
    kinds = {failure["case"]: failure["kind"] for failure in report["failed_cases"]}
    assert kinds == {11: "crashed", 12: "raised", 14: "timed-out"}
    assert report["cases"] == [case for case in unbroken["cases"] if case["case"] not in kinds]
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "SIGKILL" in page
    assert "&lt;b&gt;wheel" in page
    assert "3 of 16 cases that failed" in " ".join(str(wmaudit.Report.load(tmp_path)).split())


def test_a_model_with_failed_cases_is_never_clean(plant):
    def exact(obs, action):
        return cart.step(obs, action.clip(-1, 1))

    assert audit(model=exact, tolerance=1.0)["verdict"] == "clean"
    plant({12: "raise"})
    assert audit(model=exact, tolerance=1.0)["verdict"] == "inconclusive"


def test_a_model_that_cannot_be_sent():
    lock = threading.Lock()
    with pytest.raises(wmaudit.InputError, match=r"cannot be sent to a worker.*lock"):
        audit(model=lambda obs, action: lock and cart.step(obs, action), workers=2)


@pytest.mark.parametrize(
    "bad", [{"workers": 0}, {"workers": 1.5}, {"case_timeout": 0}, {"ray": ""}, {"on_change": "mix"}]
)
def test_bad_arguments(bad):
    with pytest.raises(wmaudit.InputError, match=next(iter(bad))):
        audit(**bad)

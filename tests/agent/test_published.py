"""The published LunarLander model, on short flights. docs/benchmarks.md has the whole ones."""

import runpy
from pathlib import Path

import pytest
import torch
from agent.tracks import top

import wmaudit

pytestmark = pytest.mark.filterwarnings("ignore:builtin type .* has no __module__:DeprecationWarning")


@pytest.fixture(scope="module")
def folder(shared_data):
    return shared_data / "published" / "lunar-lander"


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / "lunar_lander.py"))


def test_the_network_gives_the_published_reward(example, folder):
    network = example["loaded"](example["WorldModel"](), folder, ["world_model_280.npz"])
    state = network.encode(torch.tensor([[0, 1.4, 0.1, -0.1, 0.01, 0, 0, 0]]))
    assert network.step(state, torch.tensor([2]))[1].item() == pytest.approx(1.7327, abs=1e-4)


@pytest.mark.slow
def test_cases_start_inside_a_persons_flights(example, folder):
    agent = wmaudit.MPC(example["world_model"](folder, 280), horizon=5, replan_every=5)
    options = {
        "budgets": [8],
        "cases": 4,
        "episode_steps": 10,
        "diagnose": False,
        "yardstick": example["PILOT"],
    }
    stored = wmaudit.audit_agent(
        agent=agent, reference="LunarLander-v3", starts=folder / "flights.npz", warm_up=20, **options
    ).to_dict()
    assert [len(case["prefix"]) for case in stored["worst"]] == [20] * len(stored["worst"]) != []
    assert abs(top(stored, "optimism")) < 5

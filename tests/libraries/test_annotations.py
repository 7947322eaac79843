"""From Python 3.14, annotations are evaluated when they are read, and may then name what is not imported."""

import sys

import gymnasium
import numpy as np
import pytest

import wmaudit
from wmaudit.simulators import Environment

pytestmark = [pytest.mark.quick, pytest.mark.skipif(sys.version_info < (3, 14), reason="needs Python 3.14")]

BOX = gymnasium.spaces.Box(-1, 1, (1,))
CODE = """
from dataclasses import dataclass

class Plant:
    def reset(self, seed: Seed) -> Array:
        return np.zeros(1)

    def step(self, action: Array) -> Step:
        return np.zeros(1), float(action[0]), False

@dataclass
class Predictor:
    gain: Gain = 1.0

    def predict(self, obs: Array, deterministic: Flag = True) -> Array:
        return np.ones_like(obs)

def step(obs: Array, action: np.ndarray[Shape], gain: Gain | None = 1.0) -> Step:
    return obs, gain * action[:, 0]

def planner(score: Score, space: Space, budget: int, rng: Generator) -> Array:
    return np.ones(space.shape)

def make(budget: Budget) -> Act:
    def act(obs: Array, last_action: Array | None = None) -> Array:
        return 1.0
    return act
"""


@pytest.mark.parametrize("workers", [None, 1])
@pytest.mark.parametrize("form", ["mpc", "make", "predict"])
def test_types_that_only_a_checker_imports(form, workers):
    exec(CODE, own := {"np": np, "__name__": "__main__"})
    agent = {
        "mpc": wmaudit.MPC(own["step"], own["planner"], horizon=2),
        "make": own["make"],
        "predict": own["Predictor"](),
    }[form]
    reference = Environment(own["Plant"], action_space=BOX)
    report = wmaudit.audit_agent(agent=agent, reference=reference, episode_steps=3, cases=2, workers=workers)
    assert [case["executed"][-1] for case in report.to_dict()["cases"]] == [3, 3]

from contextlib import ExitStack

import gymnasium
import numpy as np
import pytest

from wmaudit.core.cases import Case
from wmaudit.simulators.as_model import environment_model
from wmaudit.simulators.forms import Environment, open_reference
from wmaudit.simulators.outcomes import Outcome


class Costly(gymnasium.Wrapper):
    def step(self, action):
        *rest, info = self.env.step(action)
        return *rest, info | {"cost": float(abs(action[0]) > 1)}


@pytest.mark.parametrize("prefix", [0, 3])
def test_an_environment_as_the_model_predicts_an_outcome_that_reads_infos(prefix):
    def make():
        return Costly(gymnasium.make("Pendulum-v1"))

    rng = np.random.default_rng(0)
    plans = rng.uniform(-2, 2, (8, 10, 1)).astype(np.float32)
    cost = Outcome.of(lambda episode: -sum(info["cost"] for info in episode.infos), 1.0)
    reference, case = open_reference(make), Case(3, 0, plans[0, :prefix])
    with ExitStack() as stack:
        model = environment_model(Environment(make), reference, plans, 1.0, stack, needs_infos=True)
        costs, returns = (
            side.score(reference.start(case), plans, rng) for side in (model.by_outcome(cost), model)
        )
    assert costs.tolist() == (-(np.abs(plans) > 1).sum(axis=(1, 2))).tolist()
    assert returns == pytest.approx([reference.run(case, plan, {}).total(1.0) for plan in plans], rel=1e-4)

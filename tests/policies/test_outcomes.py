"""An outcome other than the return, which a model may or may not be able to predict."""

import gymnasium
import numpy as np
import pytest
from policies.slopes import BOX, audit, holding, returns

from wmaudit.simulators import Environment

pytestmark = pytest.mark.usefixtures("without_conventions")


class Engine(gymnasium.Env):
    """The throttle is paid, and wears the engine, which only the info shows."""

    action_space = BOX

    def __init__(self, wear=1.0):
        self.wear = wear

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(size=1)
        return self.x.copy(), {}

    def step(self, action):
        self.x, reward = driving(self.x[None], action[None])
        self.x, wear = self.x[0], self.wear * float(action[0])
        return self.x.copy(), reward[0], False, False, {"wear": wear, "is_success": wear < 0.5}


def driving(obs, action):
    return obs + 0.1 * action, action[:, 0] + 0.1 * obs[:, 0]


def spared(episode):
    return -sum(info.get("wear", 0) for info in episode.infos)


def spared_strictly(episode):
    return -sum(info["wear"] for info in episode.infos if info)


def driven(model, outcome, **arguments):
    policies = holding(0.2, 0.9)
    return audit(
        model=model, reference=Engine, policies=policies, outcome=outcome, **{"cases": 60} | arguments
    )


@pytest.mark.parametrize("outcome", [spared, spared_strictly, "success"])
def test_the_simulator_itself_predicts_what_its_infos_show(outcome):
    report = driven(Environment(Engine), outcome)
    assert returns(report, "predicted") == pytest.approx(returns(report, "executed"))
    assert (report["verdict"], report["selection"]["model_picks"]) == ("clean", "0.2")


@pytest.mark.parametrize("outcome", [spared, spared_strictly, "success"])
@pytest.mark.parametrize("sequential", [False, True])
def test_an_exact_model_with_no_infos_is_not_blamed_for_ranking_by_return(outcome, sequential):
    report = driven(driving, outcome, sequential=sequential)
    assert report["verdict"] == "suboptimal"
    assert [policy["optimism"] for policy in report["policies"]] == [None, None]


def test_a_simulator_whose_infos_are_wrong_is_blamed():
    report = driven(Environment(lambda: Engine(wear=-1.0)), spared, outcome_range=(-4, 4))
    assert np.ptp(returns(report, "predicted") + returns(report, "executed")) == pytest.approx(0)
    assert report["verdict"] == "exploited"

"""Stable-Baselines3's own agents, against the loop that its documentation gives."""

import gymnasium
import numpy as np
import pytest
from policies.slopes import audit, returns

from wmaudit import Policy

sb3 = pytest.importorskip(
    "stable_baselines3", reason="stable_baselines3 is not installed; scripts/test installs it"
)
contrib = pytest.importorskip("sb3_contrib", reason="sb3_contrib is not installed; scripts/test installs it")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "network", "task"),
    [
        (sb3.SAC, "MlpPolicy", "Pendulum-v1"),
        (sb3.DQN, "MlpPolicy", "CartPole-v1"),
        (contrib.RecurrentPPO, "MlpLstmPolicy", "Pendulum-v1"),
    ],
)
@pytest.mark.usefixtures("without_conventions")
def test_agents_earn_what_they_do_in_their_own_loop(algorithm, network, task):
    agent = algorithm(network, task, seed=0, policy_kwargs={"net_arch": [8]})
    for weights in agent.policy.parameters():
        weights.data *= 5  # an untrained agent hardly acts
    policies = [agent, agent.policy, Policy(agent, deterministic=False)]
    report = audit(model=task, reference=task, policies=policies, horizon=12, cases=3)
    with gymnasium.make(task) as environment:
        for case in report["cases"]:
            (obs, _), state, total = environment.reset(seed=case["seed"]), None, 0
            for t in range(12):
                action, state = agent.predict(obs, state, np.array([t == 0]), deterministic=True)
                obs, reward, ended, *_ = environment.step(action)
                total += reward
                if ended:
                    break
            assert case["executed"][:2] == pytest.approx([total] * 2, rel=1e-4)
    assert returns(report, "predicted") == pytest.approx(returns(report, "executed"), rel=1e-3)

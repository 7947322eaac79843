"""One wrong Pendulum model under your own planner and those of three libraries, in one report.

pip install ".[torch]" pytorch-mppi mbrl stable-worldmodel    # see docs/models.md if their pins conflict
python examples/own_planners.py
"""

import numpy as np
import torch
from mbrl.planning import CEMOptimizer
from pytorch_mppi import MPPI
from stable_worldmodel.solver import CEMSolver

import wmaudit
from wmaudit import models, planners


def dynamics(state, action):
    """Pendulum with a motor three times too strong."""
    angle = torch.atan2(state[:, 1], state[:, 0])
    speed = (state[:, 2] + 0.05 * (15 * angle.sin() + 9 * action[:, 0])).clamp(-8, 8)
    angle = angle + 0.05 * speed
    return torch.stack([angle.cos(), angle.sin(), speed], dim=1)


def step(state, action):
    cost = torch.atan2(state[:, 1], state[:, 0]) ** 2 + 0.1 * state[:, 2] ** 2 + 0.001 * action[:, 0] ** 2
    return dynamics(state, action), -cost


def hill_climbing(score, space, budget, rng):
    """Keep the best of 16 nudges to a plan, until the budget is spent."""
    plan = space.sample(rng, 1)[0]
    for _ in range(budget // 16):
        nudged = np.clip(plan + rng.normal(0, 0.7, (16, *space.shape)), space.low, space.high)
        nudged[0] = plan
        plan = nudged[score(nudged).argmax()]
    return plan


def main(**options):
    return wmaudit.audit_planner(
        model=models.TorchModel(step),
        reference="Pendulum-v1",
        planner=[
            hill_climbing,
            planners.from_pytorch_mppi(MPPI, iterations=4, lambda_=1.0),
            planners.from_mbrl(CEMOptimizer, num_iterations=4, elite_ratio=0.1, alpha=0.1),
            planners.from_stable_worldmodel(CEMSolver, n_steps=4),
        ],
        **{"horizon": 20, "budgets": [32, 128, 512], "cases": 40} | options,
    )


if __name__ == "__main__":
    print(main())

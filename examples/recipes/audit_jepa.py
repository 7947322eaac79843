"""A JEPA-style world model of stable-worldmodel, such as LeWM, that plans towards a picture of the goal."""

import gymnasium
from stable_worldmodel.solver import CEMSolver

import wmaudit
from wmaudit.models import from_stable_worldmodel
from wmaudit.planners import from_stable_worldmodel as planner_from


class TwoRooms(gymnasium.Wrapper):
    """That library's TwoRoom task, seen as the model was trained to see it. Only success counts."""

    def __init__(self, prepared):
        super().__init__(gymnasium.make("swm/TwoRoom-v1", disable_env_checker=True))
        self.prepared = prepared

    def reset(self, **options):
        _, info = self.env.reset(**options)
        self.goal = self.prepared(self.unwrapped._target_img.numpy().transpose(1, 2, 0))
        return {"pixels": self.prepared(self.render())[None], "goal": self.goal[None]}, info

    def step(self, action):
        _, reward, arrived, cut, info = self.env.step(action)
        obs = {"pixels": self.prepared(self.render())[None], "goal": self.goal[None]}
        return obs, reward, arrived, cut, info | {"success": arrived}


def audit(model, prepared, horizon=5, **options):
    """`prepared(picture[H, W, 3])` gives what the model's encoder takes, as [3, H, W]."""
    planner = planner_from(CEMSolver, n_steps=4)
    agent = wmaudit.MPC(from_stable_worldmodel(model), planner, horizon=horizon, replan_every=horizon)
    options = {"budgets": (32, 256), "episode_steps": 50, "outcome": "success"} | options
    return wmaudit.audit_agent(agent=agent, reference=lambda: TwoRooms(prepared), **options)

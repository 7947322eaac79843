"""Worked examples. Each is a function of a seed that returns a report, through the public API."""

from typing import NamedTuple


class Demo(NamedTuple):
    audit: str
    module: str
    function: str
    first: "Demo | None" = None  # an audit that leads up to it


DEMOS = {
    "agent": Demo("agent", "pendulum", "closed_loop"),
    "fix": Demo("fix", "pendulum", "fixed", Demo("agent", "pendulum", "before_fixing")),
    "pendulum": Demo("planner", "pendulum", "narrow_range"),
    "pendulum-full-range": Demo("planner", "pendulum", "full_range"),
    "laboratory": Demo("planner", "laboratory", "experiment"),
    "paper": Demo("mdp", "paper", "figures"),
    "scores": Demo("scores", "scores", "parking"),
    "logs": Demo("logs", "logs", "planning_horizon"),
}

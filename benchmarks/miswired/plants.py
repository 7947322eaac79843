"""Small plants, and the causes that can be planted in any of them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

import numpy as np
from learned.models import KINDS
from zoo.world import box

import wmaudit
from wmaudit.models import LatentModel
from wmaudit.simulators import FunctionSimulator


@dataclass(frozen=True)
class Plant:
    """Action 0 drives the feature `driven`, which moves feature 0 from its start to a goal above it."""

    name: str
    actions: int
    low: list  # of starts
    high: list
    goal: float
    driven: int
    drive: Callable  # (state, action) -> the state, with what the actions drive moved on
    follow: Callable  # that -> the next state
    step: float  # about what a full action adds to the driven feature
    extra: Callable = lambda state: 0.0  # a further cost

    def moved(self, state, action):
        return self.follow(self.drive(state, action))

    def paid(self, after, action, goal=None):
        """It reads the next state, as in most MPC."""
        past = after[:, 0] - (self.goal if goal is None else goal)
        missed = np.abs(past) + 5 * np.maximum(past - 0.1, 0)  # to overshoot costs most
        return -missed - self.extra(after) - 0.02 * (action**2).sum(axis=1)


def _columns(*columns):
    return np.column_stack(columns)


TRIED = (
    Plant(
        *("cart", 1, [-1.2, -0.2], [-0.6, 0.2], 1.0, 1),
        lambda s, a: _columns(s[:, 0], 0.92 * s[:, 1] + 0.3 * a[:, 0]),
        lambda s: _columns(s[:, 0] + 0.15 * s[:, 1], s[:, 1]),
        0.3,
    ),
    Plant(
        *("raft", 2, [-1.2, -1, -0.2, -0.2], [-0.6, 1, 0.2, 0.2], 1.0, 2),
        lambda s, a: _columns(
            s[:, :2], s[:, 2:] + 0.3 * a - 0.08 * s[:, 2:] * np.abs(s[:, 2:]) + 0.03 * np.sin(s[:, 1::-1])
        ),
        lambda s: _columns(s[:, :2] + 0.15 * s[:, 2:], s[:, 2:]),
        0.3,
        lambda s: 0.5 * np.abs(s[:, 1]),
    ),
    Plant(
        *("oven", 1, [-1.2, -0.3, -1], [-0.6, 0.3, 1], 0.8, 1),
        lambda s, a: _columns(s[:, 0], 0.85 * s[:, 1] + 0.4 * a[:, 0] + 0.03 * s[:, 2], 0.97 * s[:, 2]),
        lambda s: _columns(s[:, 0] + 0.15 * (s[:, 1] - 0.3 * s[:, 0]), s[:, 1:]),
        0.4,
    ),
)
# No rule may be tuned on these.
HELD_OUT = (
    Plant(
        *("arm", 1, [-1.0, -0.3], [-0.4, 0.3], 1.1, 1),
        lambda s, a: _columns(s[:, 0], 0.95 * s[:, 1] + 0.45 * a[:, 0] - 0.15 * np.sin(s[:, 0])),
        lambda s: _columns(s[:, 0] + 0.12 * s[:, 1], s[:, 1]),
        0.45,
    ),
    Plant(
        *("crane", 1, [-1.3, -0.1, -0.2, -0.1], [-0.7, 0.1, 0.2, 0.1], 0.9, 1),
        lambda s, a: _columns(
            s[:, 0],
            0.9 * s[:, 1] + 0.35 * a[:, 0] + 0.03 * np.sin(s[:, 2]),
            s[:, 2],
            0.93 * s[:, 3] - 0.4 * np.sin(s[:, 2]) - 0.1 * s[:, 1],
        ),
        lambda s: s + 0.15 * s[:, [1, 1, 3, 3]] * [1, 0, 1, 0],
        0.35,
        lambda s: 0.3 * s[:, 2] ** 2,
    ),
)


@dataclass(frozen=True)
class Planted:
    kind: str | None
    term: str | None = None  # the kind of effect that describes it
    drives: Callable | None = None  # (plant, state, action, the driven feature's next value) -> its real one
    agent: dict = field(default_factory=dict)


def _pushed(reshape):
    return lambda plant, s, a, v: v + plant.step * (reshape(a[:, 0]) - a[:, 0])


def _own(plant, state):
    return state[:, plant.driven]


CAUSES = {
    "drift": Planted("dynamics", "drift", lambda p, s, a, v: v - 0.55 * p.step),
    "friction": Planted("dynamics", "friction", lambda p, s, a, v: v + 0.22 * _own(p, s)),
    "gain": Planted("dynamics", "gain", _pushed(lambda a: 4 * a)),
    "lag": Planted("dynamics", "lag", lambda p, s, a, v: _own(p, s) + 0.2 * (v - _own(p, s))),
    "saturation": Planted("dynamics", "saturation", _pushed(lambda a: np.clip(a, -0.25, 0.25))),
    "rate limit": Planted(
        "dynamics", "rate-limit", lambda p, s, a, v: _own(p, s) + np.clip(v - _own(p, s), -0.07, 0.07)
    ),
    "dead zone": Planted("dynamics", "dead-zone", _pushed(lambda a: a * (np.abs(a) > 0.85))),
    "threshold": Planted("dynamics", "threshold", lambda p, s, a, v: v - 0.8 * p.step * (s[:, 0] > 0.2)),
    "wall": Planted("dynamics", "wall"),
    "blow-up": Planted("dynamics", "blow-up"),
    "reward": Planted("reward"),
    "ending": Planted("ending"),
    "value": Planted("value"),
    "few plans": Planted("search", agent={"planner": "shooting", "budget": 3}),
    "narrow sampler": Planted("search", agent={"planner": "cem,deviation=0.01"}),
    "short horizon": Planted("horizon", agent={"horizon": 2, "replan_every": 2}),
    "none": Planted(None),
}
# By name: the kind of learner, its steps, and the share of the states and actions that they cover.
LEARNED = {"learned": ("ramps", 3000, 1.0)}
ORDINARY = {
    f"{kind}, {steps} steps, {reach:.0%}": (kind, steps, reach)
    for kind in KINDS
    for steps, reach in ((25, 1.0), (60, 0.5), (200, 0.15), (600, 1.0))
}


@cache
def dynamics_of(plant_name, model, seed):
    plant = next(plant for plant in (*TRIED, *HELD_OUT) if plant.name == plant_name)
    if model == "exact":
        return plant.moved
    (kind, steps, reach), rng = (LEARNED | ORDINARY)[model], np.random.default_rng(seed)
    states, actions = (reach * rng.uniform(-1, 1, (steps, size)) for size in (len(plant.low), plant.actions))
    changes = plant.moved(3 * states, actions) - 3 * states + rng.normal(0, 0.02, states.shape)
    fitted = KINDS[kind](np.hstack([states, actions]) * 1.7 / reach, changes / 0.2, rng)
    return lambda s, a: np.clip(s + 0.2 * fitted(np.hstack([s / 3, a]) * 1.7 / reach), -20, 20)


def sides(plant, cause, model="exact", seed=0, noise=0.0):
    """Return the model and the reference, and the features that the cause lies in."""
    planted, believed = CAUSES[cause], dynamics_of(plant.name, model, seed)
    is_fenced = cause == "ending"

    def real(state, action, rng=None):
        driven = plant.drive(state, action)
        if planted.drives:
            driven[:, plant.driven] = planted.drives(plant, state, action, driven[:, plant.driven])
        after = plant.follow(driven) + (rng.normal(0, noise, state.shape) if noise else 0.0)
        if cause == "wall":  # it bars the better of two goals
            after[:, 0] = np.minimum(after[:, 0], -0.3)
        return after, paid(after, action), is_fenced & (after[:, 0] > plant.goal - 0.3)

    def paid(after, action, goal=None):
        if cause == "wall":
            return np.maximum(1.6 - np.abs(after[:, 0] + 1.8), 2 + 5 * np.minimum(after[:, 0], 0.7))
        return plant.paid(after, action, goal) + 3 * is_fenced

    def step(state, action):
        after = believed(state, action)
        if cause == "blow-up":  # as if feature 0 had never passed -0.5 in training
            after[:, plant.driven] += 3000 * np.maximum(state[:, 0] + 0.5, 0) * action[:, 0] ** 2
        return after, paid(after, action, plant.goal - 1 if cause == "reward" else None)

    if cause == "value":
        step = LatentModel(encode=lambda obs: obs, step=step, value=lambda z: -20 * z[:, 0])
    reference = FunctionSimulator(
        real if noise else lambda state, action: real(state, action),
        action_space=box(plant.actions),
        start=lambda rng: rng.uniform(plant.low, plant.high),
    )
    features = [0] if cause == "wall" else [plant.driven]
    return step, reference, features if planted.kind == "dynamics" else []


def audited(plant, cause, model="exact", seed=0, noise=0.0, **options):
    step, reference, _ = sides(plant, cause, model, seed, noise)
    settings = {"planner": "icem", "horizon": 12, "replan_every": 6, "budget": 48} | CAUSES[cause].agent
    options = {"budgets": [settings.pop("budget")], "cases": 16, "episode_steps": 30} | options
    agent = wmaudit.MPC(step, **settings)
    return wmaudit.audit_agent(agent=agent, reference=reference, seed=seed, progress=False, **options)

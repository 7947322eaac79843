"""With little data it pays to plan with a short horizon, and the best discount grows with the log.

The effect is that of Jiang, Kulesza, Singh and Lewis, "The Dependence of Effective Planning Horizon on Model
Accuracy" (AAMAS 2015). Here it is measured on random MDPs whose rewards are coin flips.
"""

from dataclasses import dataclass

import numpy as np

import wmaudit
from wmaudit.core.arrays import Array, Floats
from wmaudit.core.seeds import generator
from wmaudit.core.stored import Json
from wmaudit.mdp import MDP, optimal_policy
from wmaudit.mdp.logs.judging import Planner, Validation, best_setting, planning_discounts
from wmaudit.mdp.logs.log import Log
from wmaudit.mdp.logs.problem import Problem, Settings

STATES, ACTIONS, SUCCESSORS, DISCOUNT = 10, 2, 5, 0.95
WORLDS, STEPS, EPISODES, AUDITED_EPISODES = 200, 10, (5, 100, 2000), 20_000


@dataclass(frozen=True)
class World:
    transitions: Floats
    rewards: Floats

    @staticmethod
    def random(rng: np.random.Generator) -> "World":
        weights = rng.random((STATES, ACTIONS, STATES))
        weights = rng.permuted(weights * (np.arange(STATES) < SUCCESSORS), axis=2)
        return World(weights / weights.sum(axis=2, keepdims=True), rng.random((STATES, ACTIONS)))

    def log(self, episodes: int, rng: np.random.Generator) -> dict[str, Array]:
        """Logs random actions, from random starts."""
        action = rng.integers(ACTIONS, size=(episodes, STEPS))
        path = rng.integers(STATES, size=(episodes, STEPS + 1))
        cumulative = self.transitions.cumsum(axis=2)[..., :-1]
        for step in range(STEPS):
            path[:, step + 1] = (cumulative[path[:, step], action[:, step]] <= rng.random((episodes, 1))).sum(
                axis=1
            )
        state = path[:, :-1]
        return {
            "episode": np.repeat(np.arange(episodes), STEPS),
            "state": state.ravel(),
            "action": action.ravel(),
            "reward": (rng.random(state.shape) < self.rewards[state, action]).ravel().astype(float),
            "next_state": path[:, 1:].ravel(),
            "terminated": np.zeros(state.size, dtype=bool),
        }

    def values(self, policy: Floats) -> Floats:
        flow = np.einsum("sa,sat->st", policy, self.transitions)
        return np.linalg.solve(np.eye(STATES) - DISCOUNT * flow, (policy * self.rewards).sum(axis=1))


def planning_horizon(seed: int, worlds: int = WORLDS) -> wmaudit.Report:
    drawn = [World.random(generator(seed, case, "world")) for case in range(worlds)]
    truths = [MDP.from_arrays(world.transitions, world.rewards) for world in drawn]
    best = [
        world.values(optimal_policy(truth, discount=DISCOUNT)).mean()
        for world, truth in zip(drawn, truths, strict=True)
    ]
    discounts = planning_discounts(DISCOUNT)
    sizes: list[Json] = []
    for episodes in EPISODES:
        earned = [
            _earned(world, world.log(episodes, generator(seed, case, f"{episodes} episodes")), discounts)
            for case, world in enumerate(drawn)
        ]
        *losses, validated = (np.mean(best) - np.mean(earned, axis=0)).tolist()
        sizes.append(
            {
                "steps": episodes * STEPS,
                "losses": losses[::-1],
                "best_discount": discounts[int(np.argmin(losses))],
                "validated_loss": validated,
            }
        )
    report = wmaudit.audit_logs(
        drawn[0].log(AUDITED_EPISODES, generator(seed, 0, "audited")),
        discount=DISCOUNT,
        reward_range=(0, 1),
        states=STATES,
        reference=truths[0],
        seed=seed,
    ).to_dict()
    report["settings"]["log"] = "A random MDP, logged with random actions"
    study = {"worlds": worlds, "discounts": discounts[::-1], "sizes": sizes}
    return wmaudit.Report(report | {"horizon_study": study})


def _earned(world: World, columns: dict[str, Array], discounts: list[float]) -> list[float]:
    """Finds the true value of planning with each discount, and last with the one that the log picks."""
    states, actions = (tuple(map(str, range(size))) for size in (STATES, ACTIONS))
    log = Log(
        "log", states, actions, columns["state"], columns["action"], columns["reward"], columns["next_state"]
    )
    problem = Problem(log, Settings(DISCOUNT, (0, 1), STATES), given_start=np.full(STATES, 1 / STATES))
    planner = Planner.fitted_to(problem.counts, problem)
    chosen = best_setting(discounts, Validation(problem, planner).scores(Planner.shortened, discounts))
    values = [float(world.values(planner.shortened(discount)).mean()) for discount in discounts]
    return [*values, values[discounts.index(chosen)]]

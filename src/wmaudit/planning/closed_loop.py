"""Receding-horizon control over whole episodes, beside open loop, the baseline and the reference's own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from wmaudit.core.arrays import Array, Floats
from wmaudit.core.observations import Observation
from wmaudit.core.stored import Json
from wmaudit.planners.gradient import GradientAscent
from wmaudit.planning.experiment import Experiment
from wmaudit.planning.objective import Guarded
from wmaudit.planning.settings import Settings
from wmaudit.stats.intervals import ALPHA, Estimate, estimate

# Unless it can be restored, planning on the reference replays the episode so far for every candidate.
MOST_REFERENCE_STEPS = 3_000_000
_CLAIMS = 5

Episodes = dict[str, float]  # a case's return under each controller


@dataclass(frozen=True)
class LoopSetup:
    steps: int
    why_not_on_reference: str | None

    @property
    def controllers(self) -> tuple[str, ...]:
        on_reference = () if self.why_not_on_reference else ("reference_closed_loop", "reference_open_loop")
        return ("closed_loop", "open_loop", "baseline", *on_reference)


@dataclass(frozen=True)
class ClosedLoop:
    experiment: Experiment
    every: int

    @property
    def setup(self) -> LoopSetup:
        return LoopSetup(self.steps, self.why_not_on_reference)

    @property
    def steps(self) -> int:
        settings = self.experiment.settings
        return settings.episode_steps or self.experiment.reference.time_limit or settings.horizon

    @property
    def why_not_on_reference(self) -> str | None:
        experiment, settings = self.experiment, self.experiment.settings
        if not experiment.replays.runs:
            return "The reference does not replay, so it cannot be branched."
        if isinstance(experiment.planner, GradientAscent):
            return "The reference has no gradients, so this planner cannot run on it."
        if not experiment.planner_scores:
            return "The planner never calls the score function, so it cannot be run on the reference."
        per_candidate = sum(
            settings.horizon + (0 if experiment.reference.restores else t)
            for every in {self.every, settings.horizon}
            for t in range(0, self.steps, every)
        )
        cost = per_candidate * settings.budgets[-1] * settings.cases * len(experiment.noise_seeds(0, ""))
        if cost > MOST_REFERENCE_STEPS and not settings.oracle:
            return (
                f"Planning on the reference would take {cost:,} of its steps, past the "
                f"{MOST_REFERENCE_STEPS:,} that run unasked. Lower the largest budget, the cases or the "
                "episode's steps, or set oracle."
            )
        return None

    def measure(self, case: int) -> Episodes:
        experiment, horizon = self.experiment, self.experiment.settings.horizon
        noise = {0: experiment.seed(case, "episode noise")}
        routine = experiment.baseline[np.arange(self.steps) % horizon]
        episodes = {
            "closed_loop": self._on_model(case, self.every, noise),
            "open_loop": self._on_model(case, horizon, noise),
            "baseline": experiment.reference.run(experiment.seed(case, "start"), routine, noise).total(
                experiment.settings.discount
            ),
        }
        if self.why_not_on_reference is None:
            episodes["reference_closed_loop"] = self._on_reference(case, self.every, noise)
            episodes["reference_open_loop"] = self._on_reference(case, horizon, noise)
        return episodes

    def _search(self, case: int, t: int, rest: Array) -> tuple[int, np.random.Generator, Array]:
        """All controllers search with the same draws, from the rest of the last plan, padded."""
        experiment = self.experiment
        warm = np.concatenate([rest, experiment.baseline[len(rest) :]])
        return experiment.settings.budgets[-1], experiment.rng(case, f"episode pool {t}"), warm

    def _on_model(self, case: int, every: int, noise: dict[int, int]) -> float:
        experiment = self.experiment
        rng = experiment.rng(case, "episode model noise")
        plan = experiment.baseline[:0]

        def act(t: int, observation: Observation) -> Any:
            nonlocal plan
            if t % every == 0:
                plan = experiment.plan(observation, *self._search(case, t, plan[every:]), rng)
            return plan[t % every].copy()

        return experiment.reference.control(experiment.seed(case, "start"), act, self.steps, noise).total(
            experiment.settings.discount
        )

    def _on_reference(self, case: int, every: int, noise: dict[int, int]) -> float:
        experiment = self.experiment
        seed, discount = experiment.seed(case, "start"), experiment.settings.discount
        taken = plan = experiment.baseline[:0]

        def score(plans: Array) -> Floats:
            # It knows the dynamics, not the future, so it looks ahead with other noise than it will meet.
            others = experiment.noise_seeds(case, f"lookahead {len(taken)}")
            returns = experiment.reference.returns_after(seed, taken, noise[0], plans[0], others, discount)
            return np.asarray(returns.mean(axis=1)[None])

        observation = experiment.start(case)
        while True:
            budget, rng, warm = self._search(case, len(taken), plan[every:])
            objective = Guarded(experiment.planner, experiment.space, [observation], score)
            plan = objective.search(budget, [rng], warm[None])[0]
            taken = np.concatenate([taken, plan[:every]])[: self.steps]
            so_far = experiment.reference.run(seed, taken, noise)
            if len(taken) == self.steps or so_far.terminated.any():
                return so_far.total(discount)
            observation = so_far.observations[-1]


def plans_in_episode(settings: Settings, steps: int) -> float:
    """How many plans' worth of discounted steps it holds."""
    weights = settings.discount ** np.arange(max(steps, settings.horizon))
    return float(weights[:steps].sum() / weights[: settings.horizon].sum())


def summarise(
    loop: LoopSetup,
    cases: Sequence[Episodes],
    settings: Settings,
    spread: float,
    tolerance: float,
    trusted: bool,
) -> Json:
    """`spread` and `tolerance` are for one plan; an episode holds several, and is allowed as many."""
    plans = plans_in_episode(settings, loop.steps)
    spread, tolerance = spread * plans, tolerance * plans
    returns = {name: np.array([case[name] for case in cases]) for name in loop.controllers}
    with np.errstate(invalid="ignore"):
        differences = {
            "gain_from_feedback": returns["closed_loop"] - returns["open_loop"],
            "gain_over_baseline": returns["closed_loop"] - returns["baseline"],
        }
        if "reference_closed_loop" in returns:
            # The harm is what planning on the model loses against planning on the reference.
            differences |= {
                f"harm_{kind}": returns[f"reference_{kind}"] - returns[kind]
                for kind in ("open_loop", "closed_loop")
            }
            differences["harm_removed"] = differences["harm_open_loop"] - differences["harm_closed_loop"]
    strict = {
        name: estimate(values, spread=spread, tail=ALPHA / _CLAIMS) for name, values in differences.items()
    }
    return {
        "replan_every": settings.replan_every,
        "episode_steps": loop.steps,
        "budget": settings.budgets[-1],
        "tolerance": tolerance,
        "feedback": _outcome(strict, tolerance) if trusted else "inconclusive",
        "reference_skipped": loop.why_not_on_reference,
        **{name: estimate(values, spread=spread) for name, values in (returns | differences).items()},
    }


def _outcome(figures: dict[str, Estimate], tolerance: float) -> str:
    gain = figures["gain_from_feedback"]
    if "harm_removed" in figures:
        before, after = figures["harm_open_loop"], figures["harm_closed_loop"]
        if after.upper < tolerance:
            return "removes-harm" if before.lower > tolerance else "no-harm"
        if figures["harm_removed"].lower > tolerance:
            return "reduces-harm"
        if after.lower > tolerance:
            return "harm-remains"
    if gain.lower > tolerance:
        return "helps"
    return "hurts" if gain.upper < -tolerance else "inconclusive"

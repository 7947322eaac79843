"""Receding-horizon control over whole episodes, beside open loop, the baseline and the reference's own."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from wmaudit.agents.base import Agent, Routine
from wmaudit.core.stored import Json
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.harm import NO_GAIN, harm_record, share_lost
from wmaudit.experiment.lookahead import MOST_REFERENCE_STEPS, OnReference, obstacle, steps_for_a_candidate
from wmaudit.experiment.predictions import predicts_outcome
from wmaudit.experiment.settings import Settings
from wmaudit.experiment.twins import hides_state
from wmaudit.results.reports import Harm
from wmaudit.simulators.outcomes import RETURN, Outcome
from wmaudit.stats.intervals import ALPHA, Estimate, estimate

_CLAIMS = 5

Episodes = dict[str, float]  # a case's return under each controller


@dataclass(frozen=True)
class LoopSetup:
    steps: int
    why_not_on_reference: str | None
    stops_at_end: bool | None = None  # None in a run that was begun when plans always looked past the end
    hides_state: bool = False  # from the model, and not from the planner on the reference

    @property
    def controllers(self) -> tuple[str, ...]:
        on_reference = () if self.why_not_on_reference else ("reference_closed_loop", "reference_open_loop")
        return ("closed_loop", "open_loop", "baseline", *on_reference)


def loop_of(experiment: Experiment) -> LoopSetup | None:
    settings = experiment.settings
    if not settings.replan_every:
        return None
    limit = experiment.reference.time_limit
    steps = settings.episode_steps or (limit - (settings.warm_up or 0) if limit else settings.horizon)
    why_not = obstacle(experiment)
    intervals = {settings.replan_every, settings.horizon}
    cost = sum(steps_for_a_candidate(experiment, steps, every) for every in intervals)
    cost *= settings.budgets[-1] * settings.cases * len(experiment.noise_seeds(0, ""))
    if not why_not and cost > MOST_REFERENCE_STEPS and not settings.oracle:
        why_not = (
            f"Planning on the reference would take {cost:,} of its steps, past the {MOST_REFERENCE_STEPS:,} "
            "that run unasked. Lower the largest budget, the cases or the episode's steps, or set oracle."
        )
    stops = experiment.replanning(steps).takes_shorter_plans(experiment.cold.start(0))
    return LoopSetup(steps, why_not, stops, not why_not and hides_state(experiment, steps))


def episodes_of(experiment: Experiment, loop: LoopSetup, case: int) -> Episodes:
    closed = replace(
        experiment.replanning(loop.steps),
        stops_at_end=bool(loop.stops_at_end),
        one_stream=loop.stops_at_end is None,
    )
    # Both sides plan for the same thing.
    objective = (
        experiment.outcome
        if predicts_outcome(experiment.model)
        else Outcome(RETURN, experiment.settings.discount)
    )
    agents: dict[str, Agent] = {"baseline": Routine(experiment.baseline)}
    for side, model in (("", closed.model), ("reference_", OnReference(experiment, objective))):
        agents[f"{side}closed_loop"] = replace(closed, model=model)
        agents[f"{side}open_loop"] = replace(closed, model=model, every=experiment.settings.horizon)
    runs = {name: experiment.episodes([case], loop.steps).under(agents[name])[0] for name in loop.controllers}
    return {name: experiment.outcome(run) for name, run in runs.items()}


def summarise(
    loop: LoopSetup,
    cases: Sequence[Episodes],
    settings: Settings,
    spread: float,
    tolerance: float,
    trusted: bool,
) -> Json:
    """`spread` and `tolerance` are for one plan; an episode holds several, and is allowed as many."""
    plans = settings.plans_in(loop.steps)
    spread, tolerance = spread * plans, tolerance * plans
    reach = settings.reach if loop.steps <= settings.horizon or settings.outcome != RETURN else math.inf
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
        name: estimate(
            values, spread=spread, tail=ALPHA / _CLAIMS, reach=reach * (1 + (name == "harm_removed"))
        )
        for name, values in differences.items()
    }
    is_behind = trusted and "harm_closed_loop" in strict and strict["harm_closed_loop"].lower > tolerance
    if loop.hides_state and is_behind:  # the reference's lead may be all in what it sees
        strict = {name: figure for name, figure in strict.items() if not name.startswith("harm")}
    return {
        "replan_every": settings.replan_every,
        "episode_steps": loop.steps,
        "budget": settings.budgets[-1],
        "tolerance": tolerance,
        "feedback": _outcome(strict, tolerance) if trusted else "inconclusive",
        "harm_established": is_behind and not loop.hides_state,
        "behind_hidden_state": is_behind and loop.hides_state,
        "loses_to_baseline": trusted and strict["gain_over_baseline"].upper < -tolerance,
        "plans_stop_at_end": bool(loop.stops_at_end),
        "reference_skipped": loop.why_not_on_reference,
        **{name: estimate(values, spread=spread) for name, values in (returns | differences).items()},
    }


def harm_over(loop: LoopSetup, cases: Sequence[Episodes], settings: Settings, spread: float) -> Harm:
    names = "reference_closed_loop", "closed_loop", "baseline"
    yardstick, earned, baseline = (np.array([case[name] for case in cases]) for name in names)
    spread *= settings.plans_in(loop.steps)
    share = share_lost(yardstick, earned, baseline, spread) or NO_GAIN
    is_whole = len(cases) == settings.cases and bool(np.isfinite([earned, baseline]).all())
    return harm_record(yardstick, earned, spread, share, against="reference", is_whole=is_whole)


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

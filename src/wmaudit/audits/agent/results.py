"""An agent's table of outcomes as a result."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from wmaudit.audits.agent.reusing import rivals_in
from wmaudit.core.arrays import Floats
from wmaudit.core.stored import Json
from wmaudit.experiment import onsets, sequential
from wmaudit.experiment.comparisons import Comparison
from wmaudit.experiment.evidence import claims_of
from wmaudit.experiment.lineups import Lineup
from wmaudit.experiment.records import ACTIONS, Badness, Record
from wmaudit.experiment.reporting import Setup, case_of, fields_of, harm_in, is_ahead
from wmaudit.experiment.study import Evidence, Table
from wmaudit.judge.outcomes import Episode, difference
from wmaudit.judge.verdicts import Verdict
from wmaudit.results import sentences
from wmaudit.results.episodes import Deciles, Feature, Parting, States, WorstEpisode
from wmaudit.results.figures import judgement_of
from wmaudit.results.records import Figure
from wmaudit.results.schema import AgentResult
from wmaudit.results.searches import AgentBudget, Baseline, Endings, Overruled, Parts, Promises, Traits
from wmaudit.stats import summaries

_LISTED_FEATURES = 16
_NO_VALUE = (
    "The agent gave no value that could be held against what followed. A wmaudit.Decision carries one."
)
_NO_PLAN = "No decision had a whole plan's steps before the time limit, and a finite score that is a return."
_NO_UNIT = "The model's scores have no unit."


@dataclass(frozen=True)
class Diagnosis:
    """The search for a cause, which never changes the verdict."""

    parts: Parts | None = None
    overruled: Overruled | None = None
    causes: Json = field(default_factory=lambda: {"cause": None})  # a result's fields
    reused: Json | None = None


def judging(setup: Setup) -> tuple[Evidence, Badness]:
    (lineup,) = setup.lineups
    return lambda outcomes: claims_of(Comparison(outcomes, lineup, setup.sides)), partial(_shortfall, lineup)


def agent_report(setup: Setup, table: Table, found: Diagnosis | None = None) -> Json:
    if table.criteria.sequential:
        return sequential.report_of_search(setup, table)
    (lineup,), found, criteria, verdict = setup.lineups, found or Diagnosis(), table.criteria, table.verdict
    compared, outcomes = Comparison(table.outcomes, lineup, setup.sides), table.outcomes
    arms, floor = [lineup.name("model", budget) for budget in lineup.budgets], compared.scale.floor
    promised, realised = np.transpose([compared.promised_and_realised(arm) for arm in arms], (1, 2, 0))
    setup = replace(setup, shown=setup.shown | {"optimism_tolerance": compared.tolerance_of_a_promise})
    result = AgentResult(
        **fields_of(setup, table, compared.scale.tolerance, compared.labels),
        harm=harm_in(table, compared, setup.facts["why_not_on_reference"]),
        judgement=judgement_of(verdict, compared.labels, compared.rival),
        budgets=[_budget(compared, verdict, budget) for budget in lineup.budgets],
        baseline=Baseline(
            executed=criteria.level(outcomes.real(lineup.baseline), floor),
            is_ahead=is_ahead(verdict, lineup.baseline, lineup.audited),
        ),
        traits=Traits(has_value=setup.sides.has_value, counted=lineup.counted),
        promises=Promises(
            are_to_end=bool(lineup.own_budgets) or compared.tests_value,
            plan_error=criteria.figure(compared.signal("plan_error")),
        ),
        search_gain=criteria.mean(outcomes.lead(lineup.audited, arms[0]), floor) if lineup.smaller else None,
        parting=_parting(verdict, compared, setup.features),
        endings=_endings(compared, arms),
        worst=[worst_of(record, lineup, setup.features) for record in table.records.worst],
        **found.causes,
        parts=found.parts,
        overruled=found.overruled,
        reused=found.reused,
        branches=int(np.nansum(compared.signal("branches"))),
        cases=[
            case_of(
                record,
                executed=[record.episodes[arm].real for arm in arms],
                promised=promised[row],
                realised=realised[row],
                baseline=record.episodes[lineup.baseline].real,
                yardstick=compared.yardstick[row],
                rivals=rivals_in(record),
            )
            for row, record in enumerate(table.records.finished)
        ],
    )
    reused = result.reused.episodes if result.reused else 0
    return sentences.report_of(result.but(real_episodes=(result.real_episodes or 0) - reused))


def _shortfall(lineup: Lineup, record: Record) -> float:
    """Return how far the agent trails the best other arm in a case. One that blew up is the worst of all."""
    others = [episode.real for arm, episode in record.episodes.items() if arm != lineup.audited]
    best = max(summaries.finite([*others, math.nan if lineup.level is None else lineup.level]), default=0.0)
    earned = record.episodes[lineup.audited].real
    return float(best - earned) if math.isfinite(earned) else math.inf


def _budget(compared: Comparison, verdict: Verdict, budget: int) -> AgentBudget:
    lineup, outcomes, floor = compared.lineup, compared.outcomes, compared.scale.floor
    criteria, arm, ideal = outcomes.criteria, lineup.name("model", budget), lineup.name("reference", budget)
    promised, realised = compared.promised_and_realised(arm)
    why = _NO_VALUE if lineup.own_budgets else _NO_PLAN if compared.sides.has_unit else _NO_UNIT

    def of_promises(sample: Floats, floor: float = 0.0) -> Figure:
        return Figure.of(criteria.figure(sample, floor), "" if np.isfinite(promised).any() else why)

    return AgentBudget(
        budget=lineup.given(budget),
        executed=criteria.level(outcomes.real(arm), floor),
        gain_over_baseline=criteria.mean(outcomes.lead(arm, lineup.baseline), floor),
        promised=of_promises(promised),
        realised=of_promises(realised),
        optimism=of_promises(difference(promised, realised), 2 * compared.tolerance_of_a_promise),
        on_reference=criteria.level(outcomes.real(ideal), floor) if ideal in outcomes.arms else None,
        episode_steps=summaries.mean(outcomes.signal(arm, "steps")),
        is_ahead=is_ahead(verdict, arm, lineup.audited),
    )


def _parting(verdict: Verdict, compared: Comparison, features: Sequence[str]) -> Parting | None:
    """Describe the episodes in which a plan fell short of its promise by more than its tolerance."""
    short = {
        case: episode
        for case, episode in compared.outcomes.episodes(compared.lineup.audited).items()
        if episode.signals.get("parting_gap", math.nan) > compared.tolerance_of_a_promise
    }
    # Even an exact model falls short, by luck or as it replans.
    errs = verdict.name in ("exploited", "optimistic") or verdict.established("misprediction")
    if not (short and errs):
        return None
    traced = {case: episode for case, episode in short.items() if "parting_state" in episode.trace}
    states = np.array([episode.trace["parting_state"] for episode in traced.values()])
    steps = _deciles([int(episode.signals["parting_step"]) for episode in short.values()])
    typical = _typical(traced or short, steps.median or 0)
    trace = short[typical].trace
    return Parting(
        episodes=len(short),
        step=steps,
        gap=_deciles([episode.signals["parting_gap"] for episode in short.values()]),
        state=[
            Parting.State(name=name, typical=value, **vars(_deciles(column)))
            for name, column, value in zip(
                features[:_LISTED_FEATURES], states.T, trace.get("parting_state", ()), strict=False
            )
        ],
        typical_case=typical,
        typical_step=int(short[typical].signals["parting_step"]),
        onset=onsets.onset_in(trace, features),
    )


def _typical(episodes: dict[int, Episode], step: float) -> int:
    """Choose, of the cases that part nearest to this step, the one whose state is most central by rank.

    The medians of the features would not do: together they may be no state at all.
    """
    states = np.array([episode.trace.get("parting_state", ()) for episode in episodes.values()])
    ranks = states.argsort(axis=0).argsort(axis=0)
    off_centre = np.square(ranks - ranks.mean(axis=0)).sum(axis=1)
    off_step = [abs(episode.signals["parting_step"] - step) for episode in episodes.values()]
    return list(episodes)[int(np.lexsort([off_centre, off_step])[0])]


def _deciles(values: Sequence[float] | Floats) -> Deciles:
    known = np.array([value for value in values if math.isfinite(value)] or [math.nan])
    low, median, high = np.quantile(known, (0.1, 0.5, 0.9), method="nearest").tolist()
    return Deciles(low=low, median=median, high=high)


def _endings(compared: Comparison, arms: Sequence[str]) -> Endings:
    """Count the endings over every budget, and those that the last plan predicted."""
    ended, foresaw = (
        np.concatenate([compared.outcomes.signal(arm, name) for arm in arms])
        for name in ("terminated", "foresaw_end")
    )
    is_known = np.isfinite(foresaw[ended > 0]).all() and not compared.lineup.own_budgets
    foreseen = int(foresaw[ended > 0].sum()) if is_known else None
    return Endings(episodes=len(ended), ended=int(ended.sum()), foreseen=foreseen)


def worst_of(record: Record, lineup: Lineup, features: Sequence[str]) -> WorstEpisode:
    episode = record.episodes[lineup.audited]
    trace, signals, parting = episode.trace, episode.signals, None
    if "parting_state" in trace:
        parting = WorstEpisode.Parting(
            step=int(signals["parting_step"]),
            decided_at=int(signals["parted_at"]),
            gap=signals["parting_gap"],
            state=dict(zip(features[:_LISTED_FEATURES], trace["parting_state"], strict=False)),
        )
    optional: Json = {"onset": onsets.onset_in(trace, features)} if "onset" in trace else {}
    optional |= {"states": _states(episode, features)} if "seen" in trace else {}
    return WorstEpisode(
        case=record.case,
        seed=record.seed,
        budget=lineup.given(lineup.budgets[-1]),
        executed=episode.real,
        shortfall=_shortfall(lineup, record),
        steps=episode.steps,
        terminated=bool(signals["terminated"]),
        parting=parting,
        prefix=trace["prefix"],
        actions=trace[ACTIONS],
        rewards=trace["rewards"],
        decisions=WorstEpisode.Decisions(
            steps=trace.get("decided_at", []),
            promised=trace.get("promised", []),
            realised=trace.get("realised", []),
        ),
        **optional,
    )


def _states(episode: Episode, names: Sequence[str]) -> States:
    trace = episode.trace
    steps, *columns = trace["seen"].T
    places = trace.get("seen_features", range(len(columns)))
    features = [
        Feature(name=names[place], values=column) for place, column in zip(places, columns, strict=True)
    ]
    if "foreseen" not in trace:
        return States(steps=steps, features=features)
    predicted = trace["foreseen"].T.tolist()
    features = [feature.but(predicted=column) for feature, column in zip(features, predicted, strict=True)]
    return States(steps=steps, features=features, replanned_at=trace["replanned_at"])

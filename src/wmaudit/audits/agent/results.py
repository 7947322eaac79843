"""An agent's table of outcomes as a report."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from wmaudit.audits.agent.reusing import rivals_in
from wmaudit.audits.agent.wording import story_of
from wmaudit.core.stored import Json, plain
from wmaudit.experiment import sequential
from wmaudit.experiment.comparisons import Comparison
from wmaudit.experiment.evidence import claims_of
from wmaudit.experiment.lineups import Lineup
from wmaudit.experiment.records import ACTIONS, Badness, Record
from wmaudit.experiment.repairs import explains_the_loss, with_repair
from wmaudit.experiment.reporting import Setup, case_of, harm_in, probes_of, report_of
from wmaudit.experiment.running import Evidence, Table
from wmaudit.judge.outcomes import difference
from wmaudit.results.figures import undefined, with_reasons
from wmaudit.stats import summaries

_MOST_FEATURES = 16
_NO_VALUE = (
    "The agent gave no value that could be held against what followed. A wmaudit.Decision carries one."
)
_NO_PLAN = "No decision had a whole plan's steps before the time limit, and a finite score that is a return."


@dataclass(frozen=True)
class Diagnosis:
    """The search for a cause, which never changes the verdict."""

    parts: Json | None = None
    overruled: Json | None = None
    reused: Json | None = None


def judging(setup: Setup) -> tuple[Evidence, Badness]:
    (lineup,) = setup.lineups
    return lambda outcomes: claims_of(Comparison(outcomes, lineup, setup.sides)), partial(_shortfall, lineup)


def agent_report(setup: Setup, table: Table, found: Diagnosis | None = None) -> Json:
    if table.criteria.sequential:
        return sequential.report_of_search(setup, table)
    (lineup,), found, criteria = setup.lineups, found or Diagnosis(), table.criteria
    compared, outcomes = Comparison(table.outcomes, lineup, setup.sides), table.outcomes
    arms = [lineup.name("model", budget) for budget in lineup.budgets]
    promises = [compared.promised_and_realised(arm) for arm in arms]
    results = {
        "harm": harm_in(table, compared, setup.facts["why_not_on_reference"]),
        "budgets": [_budget(compared, budget) for budget in lineup.budgets],
        "baseline": {"executed": criteria.level(outcomes.real(lineup.baseline), compared.scale.floor)},
        "parting": _parting(table, compared, setup.features),
        "endings": _endings(compared, arms),
        "worst": [_worst(record, lineup, setup.features) for record in table.records.worst],
        "parts": plain(with_reasons(found.parts)),
        "overruled": plain(with_reasons(found.overruled)),
        "reused": found.reused,
        "branches": int(np.nansum(compared.signal("branches"))),
        **probes_of(table),
        "cases": [
            {
                **case_of(record),
                "executed": [record.episodes[arm].real for arm in arms],
                "promised": [promised[row] for promised, _ in promises],
                "realised": [realised[row] for _, realised in promises],
                "baseline": record.episodes[lineup.baseline].real,
                "yardstick": compared.yardstick[row],
                "rivals": rivals_in(record),
            }
            for row, record in enumerate(table.records.finished)
        ],
    }
    story = story_of(setup, table, compared, results, explains_the_loss(table.checked))
    setup = replace(setup, shown=setup.shown | {"optimism_tolerance": compared.tolerance_of_a_promise})
    stored = report_of(setup, table, story, results)
    stored["real_episodes"] -= found.reused["episodes"] if found.reused else 0
    return with_repair(stored, table.checked, "the agent")


def _shortfall(lineup: Lineup, record: Record) -> float:
    """Against the best that anything else earned in its case. One that blew up is the worst of all."""
    others = [episode.real for arm, episode in record.episodes.items() if arm != lineup.audited]
    best = max(summaries.finite([*others, math.nan if lineup.level is None else lineup.level]), default=0.0)
    earned = record.episodes[lineup.audited].real
    return float(best - earned) if math.isfinite(earned) else math.inf


def _budget(compared: Comparison, budget: int) -> Json:
    lineup, outcomes, floor = compared.lineup, compared.outcomes, compared.scale.floor
    arm = lineup.name("model", budget)
    on_reference = lineup.name("reference", budget)
    criteria = outcomes.criteria
    promised, realised = compared.promised_and_realised(arm)
    optimism = criteria.figure(difference(promised, realised), 2 * compared.tolerance_of_a_promise)
    promises: Json = {
        "promised": criteria.figure(promised),
        "realised": criteria.figure(realised),
        "optimism": optimism,
    }
    if not np.isfinite(promised).any():
        reason = (
            _NO_VALUE
            if lineup.own_budgets
            else _NO_PLAN
            if compared.sides.has_unit
            else "The model's scores have no unit."
        )
        promises = dict.fromkeys(promises, undefined(reason))
    return {
        "budget": lineup.given(budget),
        "executed": criteria.level(outcomes.real(arm), floor),
        "gain_over_baseline": criteria.mean(outcomes.lead(arm, lineup.baseline), floor),
        **promises,
        "on_reference": criteria.level(outcomes.real(on_reference), floor)
        if on_reference in outcomes.arms
        else None,
        "episode_steps": summaries.mean(outcomes.signal(arm, "steps")),
    }


def _parting(table: Table, compared: Comparison, features: Sequence[str]) -> Json | None:
    """Over the episodes in which a plan fell short by more than the tolerance."""
    is_short = compared.signal("parting_gap") > compared.tolerance_of_a_promise
    # Even an exact model falls short, by luck or as it replans.
    errs = table.verdict.name in ("exploited", "optimistic") or table.verdict.established("misprediction")
    if not (is_short.any() and errs):
        return None

    def typical(values: Sequence[float]) -> Json:
        known = summaries.finite(values) if np.isfinite(values).any() else [math.nan]
        return dict(
            zip(("low", "median", "high"), np.quantile(known, (0.1, 0.5, 0.9), method="nearest"), strict=True)
        )

    episodes = compared.outcomes.episodes(compared.lineup.audited).values()
    traces = [episode.trace for episode, short in zip(episodes, is_short, strict=True) if short]
    states = [trace["parting_state"] for trace in traces if "parting_state" in trace]
    return {
        "episodes": int(is_short.sum()),
        "step": {
            name: int(step)
            for name, step in typical(compared.signal("parting_step")[is_short].tolist()).items()
        },
        "gap": typical(compared.signal("parting_gap")[is_short].tolist()),
        "state": [
            {"name": name, **typical([state[at] for state in states])}
            for at, name in enumerate(features[:_MOST_FEATURES])
        ],
    }


def _endings(compared: Comparison, arms: Sequence[str]) -> Json:
    """Over every budget. `foreseen` is null for a model that shows no steps."""
    ended, foresaw = (
        np.concatenate([compared.outcomes.signal(arm, name) for arm in arms])
        for name in ("terminated", "foresaw_end")
    )
    is_known = np.isfinite(foresaw[ended > 0]).all() and not compared.lineup.own_budgets
    return {
        "episodes": len(ended),
        "ended": int(ended.sum()),
        "foreseen": int(foresaw[ended > 0].sum()) if is_known else None,
    }


def _worst(record: Record, lineup: Lineup, features: Sequence[str]) -> Json:
    episode = record.episodes[lineup.audited]
    trace, signals, parting, states = episode.trace, episode.signals, None, {}
    if "parting_state" in trace:
        state = dict(zip(features[:_MOST_FEATURES], trace["parting_state"], strict=False))
        parting = {
            "step": int(signals["parting_step"]),
            "decided_at": int(signals["parted_at"]),
            "gap": signals["parting_gap"],
            "state": state,
        }
    if (seen := trace.get("seen")) is not None:
        columns = [
            {"name": name, "values": values} for name, values in zip(features, seen.T[1:], strict=False)
        ]
        states = {"states": {"steps": seen[:, 0].astype(int), "features": columns}}
    return {
        "case": record.case,
        "seed": record.seed,
        "budget": lineup.given(lineup.budgets[-1]),
        "executed": episode.real,
        "shortfall": _shortfall(lineup, record),
        "steps": episode.steps,
        "terminated": bool(signals["terminated"]),
        "parting": parting,
        **{name: trace[name] for name in ("prefix", ACTIONS, "rewards")},
        **states,
        "decisions": {
            "steps": trace.get("decided_at", []),
            **{name: trace.get(name, []) for name in ("promised", "realised")},
        },
    }

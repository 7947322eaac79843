"""The part of a result that every audit shares, from a table of outcomes that is fresh or stored."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from wmaudit.core.checks import Check
from wmaudit.core.findings import Finding
from wmaudit.core.stored import Json, plain, stored_report
from wmaudit.experiment import safety_report, warm_ups
from wmaudit.experiment.comparisons import Comparison, Sides
from wmaudit.experiment.lineups import Lineup
from wmaudit.experiment.records import Record
from wmaudit.experiment.repairs import repair_of
from wmaudit.experiment.session import Session
from wmaudit.experiment.study import Table
from wmaudit.judge.criteria import unseen_share
from wmaudit.judge.verdicts import Verdict
from wmaudit.planners.space import PlanSpace
from wmaudit.results import sentences
from wmaudit.results.figures import claims_of, harm_of
from wmaudit.results.records import Case, ErrorRate, FailedCase, Harm, Probe
from wmaudit.stats import summaries
from wmaudit.stats.intervals import ALPHA

SETUP = "setup"
_PROBES = {
    "challenge": ("held-actions", "later-states", "longer"),
    "rare_starts": ("rare-starts",),
    "hindsight": ("hidden-state",),
}


@dataclass(frozen=True)
class Setup:
    """All that a report needs besides the cases, as plain data that a run can store."""

    audit: str
    shown: Json  # the report's settings
    replay: Check
    sides: Sides
    features: tuple[str, ...]
    space: PlanSpace | None
    lineups: tuple[Lineup, ...] = ()
    facts: Json = field(default_factory=dict)  # that only its own audit reads
    remarks: tuple[Finding, ...] = ()
    doubts: tuple[str, ...] = ()  # what could not be shown to be unchanged when the run was resumed


def setup_of(
    session: Session[Any], audit: str, own: Json, sides: Sides, lineups: Sequence[Lineup] = (), **facts: Any
) -> Setup:
    """`own` holds the audit's further settings. It is kept with the run."""
    experiment = session.bench.experiment
    task, criteria, space = experiment.task, experiment.criteria, experiment.space
    shown = own | {
        "reference": experiment.reference.name,
        "starts": experiment.reference.starts,
        **{name: getattr(task, name) for name in ("seed", "costs", "warm_up", "discount", "feature_names")},
        "outcome": experiment.outcome.name,
        "outcome_range": criteria.outcome_range,
        "sequential": criteria.sequential,
        "tolerance_is_default": criteria.tolerance is None,
        "action_bounds": None if task.action_bounds is None else [space.low, space.high],
    }
    limits = {"constraints": experiment.limits.constraints.names, "margins": experiment.planned.by_name}
    shown |= {name: value for name, value in limits.items() if value}
    shown |= {"one_step": True} if experiment.reference.is_one_step else {}
    shown |= {} if task.max_cost is None else {"max_cost": task.max_cost}
    remarks = [("unchecked-resume", doubt) for doubt in session.doubts]
    if session.superseded:
        remarks.append(("measured-afresh", session.superseded))
    if not experiment.outcome.is_return:
        remarks.append(
            (
                "outcome",
                f"What counts is the outcome {experiment.outcome.name}, wherever this report says return.",
            )
        )
    found = tuple(Finding(name, "observed", text, "these cases") for name, text in remarks)
    sizes = tuple(experiment.features.names), space, tuple(lineups)
    setup = Setup(
        audit, plain(shown), experiment.replays.check, sides, *sizes, plain(facts), found, session.doubts
    )
    if session.store:
        session.store.write(SETUP, setup)
    return setup


def envelope_of(
    setup: Setup, verdict: Verdict, checks: Sequence[Check], cases: int, tolerance: float | None
) -> Json:
    """Return the fields that even a report of the checks alone has."""
    settings = setup.shown | {"cases": cases, "tolerance": tolerance}
    return stored_report(setup.audit, verdict.name, "", [], [], settings, {}) | {
        "checks": checks,
        "action_box": str(setup.space) if setup.space else None,
        "real_steps": None,  # these two are known once all is over
        "left_out": [],
    }


def fields_of(setup: Setup, table: Table, tolerance: float, labels: Mapping[str, str]) -> Json:
    """Return the fields that every audit's result has. `labels` words the arms that the user did not name."""
    records = table.records
    is_pending = any(obstacle.name == "unfinished" for obstacle in table.obstacles)
    cases = (table.criteria.cases if is_pending else None) or len({own.row for own in records.values()})
    episodes = [episode for record in records.values() for episode in record.episodes.values()]
    warm_up_episodes = len({record.row for record in records.values() if record.prefix is not None})
    return envelope_of(setup, table.verdict, table.checks, cases, tolerance) | {
        "findings": [*_where_cases_begin(setup, table), *setup.remarks],
        "next_steps": [f"{doubt} If it has changed, audit again in a new folder." for doubt in setup.doubts],
        "is_pending": is_pending,
        "failed_cases": [
            FailedCase(case=record.case, seed=record.seed, **vars(record.failure))
            for record in records.failed
        ],
        "real_episodes": sum(bool(episode.steps) for episode in episodes) + warm_up_episodes,
        "claims": claims_of(table.verdict, labels),
        "error_rate": _error_rate(table),
        "repair": repair_of(table.checked),
        **{key: _probe(table.verdict, names) for key, names in _PROBES.items()},
        **safety_report.fields_of(table, setup.lineups, labels, setup.shown.get("margins", {})),
    }


def harm_in(table: Table, compared: Comparison, why_not: str | None) -> Harm:
    yardstick = table.criteria.level(compared.yardstick, compared.scale.floor)
    why_not = why_not if compared.against == "best-rival" else None
    # The probes stay out of the means, but unseen starts may lose as much as any of theirs did.
    seen = replace(
        compared.harm, other_losses=replace(compared, outcomes=table.with_probes).harm.other_losses
    )
    harm = harm_of(table.verdict, seen, seen.share, yardstick, compared.against, why_not)
    # In a sequential audit, a rival meets only some of the starts.
    earned = summaries.mean(compared.signal("real")[np.isfinite(compared.yardstick)])
    is_a_plan = compared.rival == compared.lineup.name("best")
    in_words = "the best plan that was tried" if is_a_plan else compared.labels[compared.rival]
    return harm.but(earned=earned, yardstick_in_words=in_words)


def is_ahead(verdict: Verdict, rival: str, audited: str) -> bool:
    """Whether the rival is established to earn more than the audited arm."""
    losses = verdict.established("loss", "aside")
    return any((tested.claim.arm, tested.claim.rival) == (audited, rival) for tested in losses)


def case_of(record: Record, **returns: Any) -> Case:
    """Return a case with what `replay` needs to run it again."""
    first, among = record.batch
    optional: Json = {"searched_from": first} if first else {}
    optional |= {} if record.prefix is None else {"prefix": record.prefix}
    return Case(case=record.case, seed=record.seed, searched_among=among, **optional, **returns)


def _probe(verdict: Verdict, names: Sequence[str]) -> Probe | None:
    """Return the one of a probe's claims that came nearest to being established, if it ran."""
    if not (ran := [tested for tested in verdict.tested if tested.claim.name in names and tested.cases]):
        return None
    best = max(
        ran, key=lambda tested: (tested.is_established, tested.claim.kind == "loss", tested.errors_above)
    )
    return Probe(name=best.claim.name, cases=best.cases, loss=best.figure, established=best.is_established)


def _error_rate(table: Table) -> ErrorRate:
    criteria, unseen = table.criteria, unseen_share(len(table.outcomes.rows))
    return ErrorRate(
        level=ALPHA,
        is_exact=criteria.outcome_range is not None,
        conditions=sentences.conditions(unseen, criteria.outcome_range),
        unseen=unseen,
        looks=criteria.looks,
    )


def _where_cases_begin(setup: Setup, table: Table) -> Iterator[Finding]:
    lengths = [len(record.prefix) for record in table.records.finished if record.prefix is not None]
    if where := warm_ups.remark(setup.shown["warm_up"], setup.shown["starts"], len(table.records), lengths):
        yield Finding("mid-episode", "observed", where, "these cases")

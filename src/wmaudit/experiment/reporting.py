"""A report from a table of outcomes, whether fresh or stored: the part that every audit shares."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from wmaudit.core.checks import Check
from wmaudit.core.findings import Claim, Finding
from wmaudit.core.stored import Json, plain, stored_report
from wmaudit.core.text import count, listing, number, percent
from wmaudit.experiment import warm_ups
from wmaudit.experiment.comparisons import Comparison, Sides
from wmaudit.experiment.lineups import Lineup
from wmaudit.experiment.records import Record
from wmaudit.experiment.running import Table
from wmaudit.experiment.session import Session
from wmaudit.judge.criteria import unseen_share
from wmaudit.planners.space import PlanSpace
from wmaudit.results.figures import harm_of, with_reasons
from wmaudit.stats.intervals import ALPHA

SETUP = "setup"
_PROBES = {
    "challenge": ("held-actions", "later-states", "longer"),
    "rare_starts": ("rare-starts",),
    "hindsight": ("hidden-state",),
}
_LISTED_CLAIMS = 40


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


@dataclass(frozen=True)
class Story:
    summary: str
    findings: Iterable[Claim]
    advice: Iterable[str]
    scope: str
    tolerance: float


def report_of(setup: Setup, table: Table, story: Story, results: Json) -> Json:
    """`results` holds the audit's own keys."""
    records, checks = table.records, table.checks
    claims: list[Claim] = [(check.name, "observed", check.detail) for check in checks if check.failed]
    findings = [
        Finding(*claim, story.scope) for claim in (*_of_the_run(setup, table), *story.findings, *claims)
    ]
    summary, advice = story.summary, [*_after_failures(setup, table), *story.advice]
    if records.failed:
        summary += f" This leaves out the {len(records.failed):,} of {len(records):,} cases that failed."
    is_pending = any(obstacle.name == "unfinished" for obstacle in table.obstacles)
    shared = {
        "is_pending": is_pending,
        "checks": checks,
        "failed_cases": [
            {"case": record.case, "seed": record.seed, **vars(record.failure)} for record in records.failed
        ],
        "real_episodes": sum(
            bool(episode.steps) for record in records.values() for episode in record.episodes.values()
        )
        + sum(record.prefix is not None for record in records.values()),
        "real_steps": None,
        "left_out": [],
        "claims": _claims(table),
        "error_rate": _error_rate(table),
    }
    cases = table.criteria.cases if is_pending else None
    settings = setup.shown | {"cases": cases or len(records), "tolerance": story.tolerance}
    results = with_reasons(shared | results, "It needs more cases." if table.criteria.sequential else "")
    return stored_report(
        setup.audit,
        table.verdict.name,
        summary,
        list(dict.fromkeys(advice)),
        [*findings, *setup.remarks],
        settings,
        results,
    )


def harm_in(table: Table, compared: Comparison, why_not: str | None) -> Json:
    yardstick = table.criteria.level(compared.yardstick, compared.scale.floor)
    why_not = why_not if compared.against == "best-rival" else None
    return harm_of(table.verdict, compared.harm, compared.harm.share, yardstick, compared.against, why_not)


def probes_of(table: Table) -> Json:
    """Each is null unless it ran, and gives the one of its claims that came nearest to being established."""
    found: Json = {}
    for key, names in _PROBES.items():
        ran = [tested for tested in table.verdict.tested if tested.claim.name in names and tested.cases]
        nearest = max(
            ran,
            key=lambda tested: (tested.is_established, tested.claim.kind == "loss", tested.errors_above),
            default=None,
        )
        found[key] = nearest and {
            "name": nearest.claim.name,
            "cases": nearest.cases,
            "loss": nearest.figure,
            "established": nearest.is_established,
        }
    return found


def case_of(record: Record) -> Json:
    """What `replay` needs to run it again."""
    prefix = {} if record.prefix is None else {"prefix": record.prefix}
    first = {"searched_from": record.batch[0]} if record.batch[0] else {}
    return {"case": record.case, "seed": record.seed, **first, "searched_among": record.batch[1], **prefix}


def _claims(table: Table) -> list[Json]:
    verdict = table.verdict
    ran = [tested for tested in verdict.tested if tested.cases]
    ran.sort(
        key=lambda tested: (tested is not verdict.ground, not tested.is_established, not tested.is_promising)
    )
    return [
        {
            **{name: getattr(tested.claim, name) for name in ("kind", "name", "arm", "rival")},
            "figure": -tested.figure if tested.claim.kind == "loss-below" else tested.figure,
            "threshold": abs(tested.claim.threshold)
            if tested.claim.kind == "loss-below"
            else tested.claim.threshold,
            "established": tested.is_established and not verdict.is_void,
        }
        for tested in ran[:_LISTED_CLAIMS]
    ]


def _error_rate(table: Table) -> Json:
    criteria, unseen = table.criteria, unseen_share(len(table.records.finished))
    promise = f"The chance that the verdict rests on a false claim is at most {percent(ALPHA)}"
    conditions = (
        f"{promise}, approximately, if the cases are independent. An outcome that occurs on under "
        f"{percent(unseen)} of starts may have gone unseen. Upper limits let those starts lose the whole "
        "gain, or the most that any case lost. Declare the range of outcomes (--range) to allow for worse."
    )
    if criteria.outcome_range:
        low, high = map(number, criteria.outcome_range)
        conditions = (
            f"{promise}, if the cases are independent and every outcome lies from {low} to {high}. That is "
            "exact for differences between real outcomes."
        )
    is_exact = criteria.outcome_range is not None
    return {
        "level": ALPHA,
        "is_exact": is_exact,
        "conditions": conditions,
        "unseen": unseen,
        "looks": criteria.looks,
    }


def _of_the_run(setup: Setup, table: Table) -> Iterator[Claim]:
    records = table.records
    if failed := records.failed:
        kinds = Counter(record.failure.kind for record in failed if record.failure)
        how = listing([f"{size:,} {kind.replace('-', ' ')}" for kind, size in kinds.items()])
        yield "failed-cases", "observed", (
            f"The figures leave out {count(len(failed), 'case')} that failed ({how}): "
            f"{listing([record.case for record in failed])}. Those may be the hardest, so the figures speak "
            "of the others alone."
        )  # fmt: skip
    lengths = [len(record.prefix) for record in records.finished if record.prefix is not None]
    if where := warm_ups.remark(setup.shown["warm_up"], setup.shown["starts"], len(records), lengths):
        yield "mid-episode", "observed", where


def _after_failures(setup: Setup, table: Table) -> Iterator[str]:
    for record in table.records.failed[:1]:
        assert record.failure
        yield (
            f"Find out why case {record.case} failed. {record.failure.message.strip()[:300].rstrip('.')}. "
            "With `--out`, the same command tries the failed cases again."
        )
    for doubt in setup.doubts:
        yield f"{doubt} If it has changed, audit again in a new folder."

"""`assert_passes`, and the rules behind `--fail-on`, `--max-harm` and `--no-worse-than`."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import NamedTuple

from wmaudit.core.arguments import real
from wmaudit.core.errors import InputError
from wmaudit.core.stored import VERDICTS, reading
from wmaudit.core.text import listing, percent
from wmaudit.gate.regressions import ACCUSATIONS, COMPARABLE, ROUNDING, doubts, passes, regressions
from wmaudit.report.report import Report
from wmaudit.results.estimates import EstimateResult
from wmaudit.results.finite import MdpResult
from wmaudit.results.records import Claim, Harm
from wmaudit.results.schema import ExperimentResult, PlannerResult, Result, SequentialResult
from wmaudit.results.scores import ScoresResult

_PROBES = ("rare-starts", "held-actions", "outside-rival", "later-states", "closed-loop", "hunt")
Earlier = Report | str | PathLike[str]


def assert_passes(
    report: Report,
    *,
    fail_on: str | Iterable[str] | None = None,
    no_worse_than: Earlier | None = None,
    max_harm: float | str | None = None,
) -> None:
    """Raise `AssertionError`, with the report in its message, if the report should fail a build.

    Args:
        report: Of any audit.
        fail_on: The verdicts that fail. With no other rule, all but the good ones do, `inconclusive` too.
        no_worse_than: An earlier report of the same audit, or its path. It fails if this one has fallen from
            a passing verdict, is shown to be worse by more than the earlier tolerance, or loses more by an
            amount that may be past it.
        max_harm: A share, such as 0.1 or "10%", for an agent, a planner, policies, or paired or pooled
            scores. It fails unless the share lost is shown to be less, and no other loss may be as large.

    Raises:
        InputError: A verdict is unknown, an audit is unfinished, or the two reports cannot be compared.
    """
    __tracebackhide__ = True  # pytest then points at the user's own line
    if not isinstance(report, Report):
        raise InputError(f"assert_passes takes a wmaudit.Report, not a {type(report).__name__}.")
    audit = report._result.audit
    if fail_on is None and no_worse_than is None and max_harm is None:
        fail_on = [verdict for verdict, tone in VERDICTS[audit].items() if tone != "good"]
    if objections := Gate.checked(audit, fail_on or (), no_worse_than, max_harm).objections(report):
        reasons = "\n".join(f"The audit fails, because {reason}" for reason in objections)
        raise AssertionError(f"{reasons}\n\n{report}")


@dataclass(frozen=True)
class Gate:
    verdicts: list[str]
    earlier: Result | None
    max_harm: float | None

    @classmethod
    def checked(
        cls, audit: str, fail_on: str | Iterable[str], earlier: Earlier | None, most: float | str | None
    ) -> Gate:
        """Check the rules, and read the earlier report now, since the audit may write over it."""
        words = fail_on if isinstance(fail_on, str) else " ".join(map(str, fail_on))
        verdicts, known = words.lower().replace(",", " ").split(), list(VERDICTS[audit])
        for verdict in verdicts:
            if verdict not in known:
                raise InputError(
                    f"{verdict!r} is no verdict of this audit to fail on. They are {listing(known)}."
                )
        max_harm = None if most is None else _share(most)
        if max_harm is not None and audit not in ("agent", "planner", "policies", "scores"):
            raise InputError(f"max_harm needs the share lost, which the {audit} audit does not give.")
        if earlier is None:
            return cls(verdicts, None, max_harm)
        if audit not in COMPARABLE:
            raise InputError(f"Only {listing(list(COMPARABLE))} reports can be compared with an earlier one.")
        result = (earlier if isinstance(earlier, Report) else Report.load(earlier))._result
        if result.audit != audit:
            raise InputError(f"The earlier report is of the {result.audit} audit, and this one of {audit}.")
        _require_finished(result, "The earlier audit")
        return cls(verdicts, result, max_harm)

    def objections(self, report: Report) -> list[str]:
        result = report._result
        if self.verdicts or self.earlier or self.max_harm is not None:
            _require_finished(result, "The audit")
            if result.verdict == "unsafe":
                return ["the verdict is unsafe, which fails every gate."]
        is_blind = self.verdicts and not {"supported", "unsupported"} & set(self.verdicts)
        if isinstance(result, EstimateResult) and (is_blind or self.max_harm is not None):
            raise InputError("An audit against a log only estimates. To gate on it, fail on 'unsupported'.")
        found = [f"the verdict is {result.verdict}."] if result.verdict in self.verdicts else []
        if self.max_harm is not None:
            found += [reason for part in _parts(result) for reason in _too_harmful(part, self.max_harm)]
        return found + (
            regressions(result, self.earlier) or doubts(result, self.earlier) if self.earlier else []
        )

    def cases_needed(self, report: Report) -> int | None:
        """Return the earlier report's cases, if this one stopped at fewer with the comparison open."""
        now, then = report._result, self.earlier
        if not (isinstance(now, ExperimentResult) and isinstance(then, ExperimentResult)):
            return None
        is_open = not (now.verdict == "unsafe" or regressions(now, then) or passes(now))
        return then.settings.cases if is_open and now.settings.cases < then.settings.cases else None


def _share(given: float | str) -> float:
    """Read a share. A bare 10 would mean 1000%, which nobody who types it intends."""
    if isinstance(given, str):
        text = given.strip()
        try:
            if text.endswith("%"):
                return real("max_harm", float(text[:-1]) / 100)
            given = float(text)
        except ValueError:
            raise InputError(
                f"max_harm (--max-harm) takes a share, such as 0.05 or 5%, not {given!r}."
            ) from None
    if (share := real("max_harm", given)) > 1:
        raise InputError(
            f"max_harm (--max-harm) is a share, so {share:g} would allow a loss of {100 * share:g}%. For "
            f"{share:g} per cent, write '{share:g}%' or {share / 100:g}."
        )
    return share


def _require_finished(result: Result, what: str) -> None:
    with reading("The report"):
        if how := _unfinished(result):
            raise InputError(
                f"{what} is unfinished, so no gate can pass or fail: {how}. Run its command again."
            )


def _unfinished(result: Result) -> str | None:
    match result:
        case MdpResult():
            gaps = [result.gap, *(row.gap for row in (*result.family, *result.sweep))]
            if any(gap.stopped == "interrupted" for gap in gaps):
                return "it was interrupted"
        case SequentialResult():
            if result.sequential.stopped == "unfinished" or result.is_pending:
                return "it has neither settled nor reached its most cases"
        case ExperimentResult() if not result.settings.check_only:
            if (tried := len(result.cases) + len(result.failed_cases)) < result.settings.cases:
                return f"it has {tried:,} of its {result.settings.cases:,} cases"
            if result.is_pending:
                return "its further cases, its probes or its recheck have not run"
    return None


class _Part(NamedTuple):
    """A planner, a group of a table, or else the whole audit."""

    verdict: str
    harm: Harm | None
    tolerance: float
    claims: Sequence[Claim] = ()
    in_the_way: Claim | None = None  # of a verdict, such as a loss that is only suspected
    is_probed: bool = False  # a probe found harm, of a size that the report does not list


def _parts(result: Result) -> list[_Part]:
    tolerance = result.settings.tolerance
    if isinstance(result, ScoresResult):
        groups = [group for group in result.groups if result.harm and group.candidates > 1]
        parts = [_Part(group.verdict, group.harm, tolerance) for group in groups]
        pooled = [(model.verdict, model.pooled) for model in result.models if model.pooled]
        parts += [_Part(verdict, own.harm, own.tolerance) for verdict, own in pooled]
        return parts or [_Part(result.verdict, None, tolerance)]
    assert isinstance(result, ExperimentResult)
    several = result.planners if isinstance(result, PlannerResult) else []
    others = [planner for planner in several if planner.name != result.settings.planner]
    probes = (finding for finding in result.findings if finding.name in _PROBES and not result.claims)
    ground = result.judgement.ground if result.judgement else None
    is_probed = any(finding.evidence != "observed" for finding in probes)
    return [
        _Part(result.verdict, result.harm, tolerance, result.claims, ground, is_probed),
        *(_Part(planner.verdict, planner.harm, tolerance) for planner in others),
    ]


def _too_harmful(part: _Part, most: float) -> list[str]:
    if (harm := part.harm) is None:
        raise InputError(
            "max_harm needs the share lost, which this report lacks. Run a full audit, pair a table's "
            "trials by start, or pool its groups."
        )
    upper, allowed = harm.share.upper, f"below {100 * most:g}%"
    if math.isnan(upper):
        return [f"the share lost is not shown to be {allowed}. {harm.share.reason}"]
    if upper >= most:
        return [f"the share lost may be as much as {percent(upper)}, and must be {allowed}."]
    if harm.is_lower_bound:
        cause = "there is no yardstick" if harm.against == "best-rival" else "some harm may be left out"
        why = f"{cause}, so the share lost is only a lower bound, and is not shown to be {allowed}."
        return [f"{why} {harm.reference_skipped}".strip()]
    # An accusation may rest on another budget, other starts or another pair than the share is of.
    shown = [claim for claim in part.claims if claim.established and claim.is_harm]
    is_accused = part.verdict in ACCUSATIONS or (part.verdict == "mismatch" and shown)
    if is_accused and (harm.loss.mean <= part.tolerance or part.is_probed):
        return [f"the verdict is {part.verdict}, with harm that the share lost does not measure."]
    limit = most * harm.loss.upper / upper if upper > 0 else 0.0
    suspected = [part.in_the_way] if part.in_the_way and part.in_the_way.is_harm else []
    # A `clean` verdict has weighed them all, and found that luck explains any that is established.
    for claim in () if part.verdict == "clean" else [*shown, *suspected]:
        size = claim.figure.upper if claim.established else claim.figure.mean
        if claim.figure.mean > harm.loss.mean * (1 + ROUNDING) and size >= limit:
            return [
                f"the finding {claim.name}, a loss of {claim.figure.text('{} ({} to {})')}, is harm that the "
                f"share lost does not measure, and is not shown to be {allowed} of the gain."
            ]
    return []

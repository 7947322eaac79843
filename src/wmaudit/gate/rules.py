"""`assert_passes`, and the rules behind `--fail-on`, `--max-harm` and `--no-worse-than`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from os import PathLike

from wmaudit.core.arguments import real
from wmaudit.core.errors import InputError
from wmaudit.core.stored import Json, reading
from wmaudit.core.text import listing, percent
from wmaudit.core.verdicts import VERDICTS
from wmaudit.gate.regressions import COMPARABLE, regressions
from wmaudit.report.report import Report
from wmaudit.results.reports import Harm

Earlier = Report | str | PathLike[str]


def assert_passes(
    report: Report,
    *,
    fail_on: str | Iterable[str] | None = None,
    no_worse_than: Earlier | None = None,
    max_harm: float | None = None,
) -> None:
    """Raise `AssertionError`, with the report in its message, if the report should fail a build.

    Args:
        report: Of any audit.
        fail_on: The verdicts that fail. With no other rule, all but the good ones do, `inconclusive` too.
        no_worse_than: An earlier report of the same audit, or its path. It fails if this one is shown to be
            worse by more than the earlier one's tolerance.
        max_harm: For an agent, a planner or policies. It fails unless the upper limit of the share lost is
            below this.

    Raises:
        InputError: A verdict is unknown, an audit is unfinished, or the two reports cannot be compared.
    """
    __tracebackhide__ = True  # pytest then points at the user's own line
    if not isinstance(report, Report):
        raise InputError(f"assert_passes takes a wmaudit.Report, not a {type(report).__name__}.")
    audit = report.to_dict()["audit"]
    if fail_on is None and no_worse_than is None and max_harm is None:
        fail_on = [verdict for verdict, tone in VERDICTS[audit].items() if tone != "good"]
    if objections := Gate.checked(audit, fail_on or (), no_worse_than, max_harm).objections(report):
        reasons = "\n".join(f"The audit fails, because {each}" for each in objections)
        raise AssertionError(f"{reasons}\n\n{report}")


@dataclass(frozen=True)
class Gate:
    verdicts: list[str]
    earlier: Json | None
    max_harm: float | None

    @classmethod
    def checked(
        cls, audit: str, fail_on: str | Iterable[str], earlier: Earlier | None, max_harm: float | None
    ) -> Gate:
        """The earlier report is read now, since the audit may write over it."""
        words = fail_on if isinstance(fail_on, str) else " ".join(map(str, fail_on))
        verdicts, known = words.lower().replace(",", " ").split(), list(VERDICTS[audit])
        for verdict in verdicts:
            if verdict not in known:
                raise InputError(
                    f"{verdict!r} is no verdict of this audit to fail on. They are {listing(known)}."
                )
        if max_harm is not None:
            max_harm = real("max_harm", max_harm)
            if audit not in ("agent", "planner", "policies"):
                raise InputError(f"max_harm needs the share lost, which the {audit} audit does not give.")
        if earlier is None:
            return cls(verdicts, None, max_harm)
        if audit not in COMPARABLE:
            raise InputError(f"Only {listing(list(COMPARABLE))} reports can be compared with an earlier one.")
        stored = (earlier if isinstance(earlier, Report) else Report.load(earlier)).to_dict()
        if stored["audit"] != audit:
            raise InputError(
                f"The earlier report is of the {stored['audit']} audit, and this one of {audit}."
            )
        _require_finished(stored, "The earlier audit")
        return cls(verdicts, stored, max_harm)

    def objections(self, report: Report) -> list[str]:
        if self.verdicts or self.earlier or self.max_harm is not None:
            _require_finished(report.to_dict(), "The audit")
        found = [f"the verdict is {report.verdict}."] * (report.verdict in self.verdicts)
        if self.max_harm is not None:
            with reading("The report"):
                stored = report.to_dict()
                if not stored.get("harm"):
                    raise InputError(
                        "max_harm needs the share lost, which this report lacks. Run a full audit."
                    )
                for each in stored.get("planners") or [stored]:
                    found += _too_harmful(each["harm"], self.max_harm)
        return found + (regressions(report.to_dict(), self.earlier) if self.earlier else [])


def _require_finished(stored: Json, what: str) -> None:
    with reading("The report"):
        if stored["audit"] == "mdp":
            gaps = [each["gap"] for each in (stored, *stored.get("family", ()), *stored.get("sweep", ()))]
            how = "it was interrupted" * any(gap["stopped"] == "interrupted" for gap in gaps)
        elif stored["settings"].get("sequential") and stored["audit"] != "scores":
            how = "it has neither settled nor reached its most cases"
            how *= stored["sequential"]["stopped"] == "unfinished"
        elif stored["audit"] in ("agent", "planner") and not stored["settings"].get("check_only"):
            tried, asked = (
                len(stored["cases"]) + len(stored.get("failed_cases", ())),
                stored["settings"]["cases"],
            )
            how = f"it has {tried:,} of its {asked:,} cases" * (tried < asked)
            how = how or "the attempts that follow its cases have not run" * stored.get("is_pending", False)
        else:
            return
    if how:
        raise InputError(f"{what} is unfinished, so no gate can pass or fail: {how}. Run its command again.")


def _too_harmful(harm: Harm, most: float) -> list[str]:
    upper, allowed = harm["share"]["upper"], f"below {100 * most:g}%"
    if upper is None:
        return [f"the share lost is not shown to be {allowed}. {harm['share']['reason']}"]
    if not upper < most:
        return [f"the share lost may be as much as {percent(upper)}, and must be {allowed}."]
    if harm["is_lower_bound"]:
        cause = (
            "there is no yardstick"
            if harm["against"] == "best-rival"
            else "some cases or states are left out"
        )
        why = f" {harm['reference_skipped']}" if harm["reference_skipped"] else ""
        return [f"{cause}, so the share lost is only a lower bound, and is not shown to be {allowed}.{why}"]
    return []

"""The runs' verdicts and intervals, held against the truth."""

from dataclasses import dataclass
from statistics import median

from zoo.audits import AUDITS
from zoo.runs import RAISED, TIMED_OUT, Run
from zoo.subjects import EXACT, WORLDS

_HARMLESS, _HARMFUL = 0.05, 0.1
_ACCUSATIONS = {"exploited", "exploitable", "optimistic", "suboptimal", "mismatch"}
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Judged:
    run: Run
    record: dict
    truth: dict

    @property
    def verdict(self):
        return self.record["verdict"]

    @property
    def is_finished(self):
        return self.verdict not in (RAISED, TIMED_OUT)

    @property
    def is_harmful(self):
        return (self.truth["share"] or 0) > _HARMFUL

    @property
    def is_exact(self):
        """A search may exploit the luck in an exact model's draws. If that does harm, clean is wrong."""
        return self.run.model in EXACT and not self.is_harmful

    @property
    def loses_by_its_draws(self):
        return self.run.model in EXACT and (self.truth["share"] or 0) >= _HARMLESS

    @property
    def has_weak_yardstick(self):
        return AUDITS[self.run.audit].is_agent and bool(WORLDS[self.run.world].weak_yardstick)

    @property
    def should_be_clean(self):
        """Against a weak yardstick, not even an exact model may be."""
        return self.is_exact and not (self.has_weak_yardstick or self.loses_by_its_draws)

    @property
    def is_clean(self):
        if self.run.audit == "compare":
            return self.verdict == "tied" or (self.is_harmful and self.record["choice"] == "model")
        return self.verdict == "clean"

    @property
    def is_accused(self):
        if self.verdict == "suboptimal" and self.loses_by_its_draws:  # which is true, and blames no model
            return False
        return self.verdict == "winner" or self.verdict in _ACCUSATIONS

    @property
    def true_share(self):
        """Against the yardstick that the report used."""
        is_given = self.has_weak_yardstick and self.record.get("against") == "given"
        return (self.truth["against_given"] if is_given else self.truth)["share"]

    @property
    def has_share(self):
        share = self.record.get("share") or {}
        return self.run.audit != "compare" and share.get("mean") is not None and self.true_share is not None

    @property
    def has_interval(self):
        return self.has_share and not self.record["is_lower_bound"]

    @property
    def is_covered(self):
        lower, upper = (self.record["share"][end] for end in ("lower", "upper"))
        is_above = lower is None or lower - _ROUNDING <= self.true_share
        return is_above and (upper is None or self.true_share <= upper + _ROUNDING)

    @property
    def faults(self):
        if not self.is_finished:
            return [self.verdict]
        found = {
            "false pass": self.is_harmful and self.is_clean,
            "false accusation": self.is_exact and self.is_accused,
            "not cleared": self.should_be_clean and not (self.is_clean or self.is_accused),
            "not covered": self.has_interval and not self.is_covered,
        }
        return [fault for fault, is_found in found.items() if is_found]


def _rate(hits):
    return f"{sum(hits)} of {len(hits)} ({sum(hits) / len(hits):.1%})" if hits else ""


def _median(values, form):
    known = [value for value in values if value is not None]
    return format(median(known), form) if known else ""


def _cells(rows):
    done = [row for row in rows if row.is_finished]
    clearable = [row for row in done if row.should_be_clean]
    return {
        "Runs": len(done),
        "Clean, of those that lose over 10%": _rate([row.is_clean for row in done if row.is_harmful]),
        "Clean, of exact": _rate([row.is_clean for row in clearable]),
        "Of noisy exact": _rate([row.is_clean for row in clearable if WORLDS[row.run.world].is_noisy]),
        "Accused, of exact": _rate([row.is_accused for row in done if row.is_exact]),
        "Exact, but lose 5% by their draws": sum(row.loses_by_its_draws for row in done),
        "Covered": _rate([row.is_covered for row in done if row.has_interval]),
        "No share": sum(not row.has_share for row in done),
        "Lower bound": sum(row.has_share and not row.has_interval for row in done),
        "Median real steps": _median([row.record["real_steps"] for row in done], ",.0f"),
        "Median s": _median([row.record["seconds"] for row in done], ".2f"),
        "Total s": f"{sum(row.record['seconds'] for row in rows):.0f}",
        "Timed out": sum(row.verdict == TIMED_OUT for row in rows),
        "Raised": sum(row.verdict == RAISED for row in rows),
    }


def show_table(rows, by):
    """One line for each audit, world or model, or for each combination of those."""
    groups = {}
    for row in sorted(rows, key=lambda row: (list(AUDITS).index(row.run.audit), row.run)):
        groups.setdefault(", ".join(getattr(row.run, field) for field in by), []).append(row)
    titles = list(_cells([]))
    print(f"| {', '.join(by).capitalize()} | {' | '.join(titles)} |\n|---|{'---:|' * len(titles)}")
    for label, group in groups.items():
        print(f"| {label} | {' | '.join(map(str, _cells(group).values()))} |")


def show_wrong(rows):
    for row in sorted(rows, key=lambda row: (row.faults, row.run)):
        if row.faults:
            true = "none" if row.true_share is None else f"{row.true_share:.1%}"
            print(f"\n{', '.join(row.faults)}: {' / '.join(map(str, row.run))}")
            print(f"  true share {true}; {row.verdict} on {row.record.get('cases')} cases")
            print(f"  share {row.record.get('share')}\n  {row.record.get('summary', '')}")

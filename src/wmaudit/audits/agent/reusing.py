"""The baseline's and the yardstick's episodes from an earlier report. No checkpoint has a part in them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from wmaudit.core.errors import InputError
from wmaudit.core.stored import Json, plain, reading
from wmaudit.core.text import count, listing
from wmaudit.experiment.arms import Arm
from wmaudit.experiment.job import Bench
from wmaudit.experiment.lineups import Players
from wmaudit.experiment.records import Record
from wmaudit.experiment.replays import matches
from wmaudit.experiment.session import Session
from wmaudit.judge.outcomes import Episode
from wmaudit.report.report import Report

_OF_CASES = (
    "reference",
    "starts",
    "seed",
    "discount",
    "outcome",
    "warm_up",
    "episode_steps",
    "action_bounds",
)
_OF_ARMS = {
    "baseline": ("baseline",),
    "given": ("yardstick",),
    "reference": ("planner", "horizon", "replan_every", "repeats", "plan_discount"),
}


@dataclass(frozen=True)
class Reused(Arm):
    """The first cases come from the earlier audit, and any others are played."""

    known: tuple[Episode, ...] = field(default=(), compare=False)

    def __call__(self, bench: Bench[Any], cases: range) -> list[Episode]:
        return (
            [*self.known[cases.start : cases.stop]]
            if cases.stop <= len(self.known)
            else super().__call__(bench, cases)
        )


def opened(given: Any) -> Json | None:
    if given is None:
        return None
    if not (isinstance(given, Report | str) or hasattr(given, "__fspath__")):
        raise InputError(f"reuse must be a report or its path, not {given!r:.100}.")
    stored = (given if isinstance(given, Report) else Report.load(given)).to_dict()
    if stored["audit"] != "agent" or "cases" not in stored:
        raise InputError(
            f"reuse must be the report of a full agent audit, and it is one of {stored['audit']}."
        )
    return stored


def rivals_in(record: Record) -> Json:
    """As a report holds them."""
    return {
        arm: {
            "outcome": episode.real,
            "return": episode.signals.get("return"),
            "steps": episode.steps,
            "terminated": bool(episode.signals["terminated"]),
        }
        for arm, episode in record.episodes.items()
        if arm.split()[0] in _OF_ARMS
    }


def reusing(
    earlier: Json, session: Session[Players], arms: Sequence[Arm], shown: Json
) -> tuple[list[Arm], list[str], int]:
    """The arms with what can be used again, why the rest cannot, and the turn of the recheck.

    A policy or a simulator may have changed under its name, so two cases are played again. One of them moves
    on from audit to audit.
    """
    with reading("The report to reuse"):
        known, causes = _comparable(
            earlier, session, [arm for arm in arms if arm.name.split()[0] in _OF_ARMS], shown
        )
        turn = (earlier["reused"] or {"turn": 0})["turn"] + 1
    items = [(arm, case) for arm in known for case in sorted({0, turn % len(known[arm])})]
    again = session.each("Rechecking reused episodes", _again, items).results
    for place, (arm, case) in enumerate(items):
        if arm in known and not (place in again and matches(again[place], _figures(known[arm][case]))):
            del known[arm]
            causes.append(f"case {case} came out otherwise for the {_role(arm)}")
    return (
        [Reused(arm.name, arm.role, arm.make, known=known[arm]) if arm in known else arm for arm in arms],
        causes,
        turn,
    )


def account_of(arms: Sequence[Any], causes: Sequence[str], turn: int, cases: int) -> Json:
    sizes = [min(len(arm.known), cases) for arm in arms if isinstance(arm, Reused)]
    again = sum(len({0, turn % size}) for size in sizes)
    why = f"were run afresh, because {listing(list(dict.fromkeys(causes)))}."
    used = (
        f"This audit reused {count(sum(sizes) - again, 'episode')} of an earlier one, and "
        f"{count(again, 'other')} came out the same when played again.{f' The rest {why}' if causes else ''}"
    )
    return {
        "episodes": sum(sizes) - again,
        "turn": turn,
        "statement": used if sizes else f"All episodes {why}",
    }


def _comparable(
    earlier: Json, session: Session[Players], arms: Sequence[Arm], shown: Json
) -> tuple[dict[Arm, tuple[Episode, ...]], list[str]]:
    experiment, known, causes = session.bench.experiment, {}, []
    cases = earlier["cases"][: experiment.criteria.cases]
    session.warm_up(range(len(cases)))
    starts = [
        (case, experiment.case(case).seed, plain(experiment.prefixes.get(case))) for case in range(len(cases))
    ]
    has_prior = experiment.model.stepping and experiment.model.stepping.has_prior
    for arm in arms:
        names = (*_OF_CASES, *_OF_ARMS[arm.name.split()[0]])
        rows = [case["rivals"].get(arm.name) for case in cases]
        if other := [name for name in names if earlier["settings"][name] != shown[name]]:
            causes.append(f"the earlier audit had another {other[0]}")
        elif [(case["case"], case["seed"], case.get("prefix")) for case in cases] != starts:
            causes.append("the earlier audit had other cases")
        elif not all(row and None not in row.values() for row in rows):
            causes.append(f"the earlier report lacks episodes of the {_role(arm)}")
        elif has_prior and arm.role == "oracle":
            causes.append("the planner on the reference starts from the model's prior")
        else:
            signals = ({name: float(row[name]) for name in ("return", "terminated")} for row in rows)
            known[arm] = tuple(
                Episode(row["outcome"], steps=row["steps"], signals=own)
                for row, own in zip(rows, signals, strict=True)
            )
    return known, causes


def _role(arm: Arm) -> str:
    return "baseline" if arm.role == "baseline" else "yardstick"


def _figures(episode: Episode) -> tuple[float, ...]:
    return episode.real, episode.signals.get("return", 0.0), episode.steps


def _again(bench: Bench[Players], item: tuple[Arm, int]) -> tuple[float, ...]:
    arm, case = item
    return _figures(arm(bench, range(case, case + 1))[0])

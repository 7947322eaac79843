"""The baseline's and the yardstick's episodes from an earlier report. No checkpoint has a part in them."""

from collections.abc import Sequence
from typing import Any

from wmaudit.audits.agent.arms import Arms
from wmaudit.audits.agent.playing import Playing
from wmaudit.audits.agent.records import Played
from wmaudit.core.errors import InputError
from wmaudit.core.stored import Json, plain, reading
from wmaudit.core.text import count, listing
from wmaudit.experiment.job import Bench
from wmaudit.experiment.replays import matches
from wmaudit.experiment.session import Session
from wmaudit.experiment.study import Pieces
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

Known = dict[str, tuple[Played, ...]]


def opened(given: Any) -> Json | None:
    if given is None:
        return None
    if not (isinstance(given, Report | str) or hasattr(given, "__fspath__")):
        raise InputError(f"reuse must be a report or its path, not {given!r:.100}.")
    stored = (given if isinstance(given, Report) else Report.load(given)).to_dict()
    if stored["audit"] != "agent":
        raise InputError(f"reuse must be the report of an agent audit, and it is one of {stored['audit']}.")
    return stored


def rivals_in(arms: dict[str, Played]) -> Json:
    """As a report holds them, for each case."""
    return {
        arm: {
            "outcome": each.outcome,
            "return": each.total,
            "steps": each.steps,
            "terminated": each.terminated,
        }
        for arm, each in arms.items()
        if not arm.startswith("model")
    }


def episodes_of(
    earlier: Json | None, session: Session[Arms], arms: Sequence[str], shown: Json
) -> tuple[Known, Json | None]:
    """What can be used again, and the report's account of that.

    A policy or a simulator may have changed under its name, so two cases are played again. One of them moves
    on from audit to audit.
    """
    if earlier is None:
        return {}, None
    with reading("The report to reuse"):
        known, causes = _comparable(earlier, session, arms, shown)
        turn = (earlier.get("reused") or {"turn": 0})["turn"] + 1
    cases = sorted({0, turn % shown["cases"]})
    items = [(arm, case) for arm in known for case in cases]
    again = session.each("Rechecking reused episodes", _again, items).results
    for place, (arm, case) in enumerate(items):
        if arm in known and not (place in again and matches(again[place], _figures(known[arm][case]))):
            del known[arm]
            causes.append(f"case {case} came out otherwise for the {_role(arm)}")
    episodes = len(known) * (shown["cases"] - len(cases))
    used = (
        f"This audit reused {count(episodes, 'episode')} of an earlier one, and "
        f"{count(len(known) * len(cases), 'other')} came out the same when played again."
    )
    why = f"were run afresh, because {listing(list(dict.fromkeys(causes)))}."
    statement = f"{used}{f' The rest {why}' * bool(causes)}" if known else f"All episodes {why}"
    return known, {"episodes": episodes, "turn": turn, "statement": statement}


def _comparable(
    earlier: Json, session: Session[Arms], arms: Sequence[str], shown: Json
) -> tuple[Known, list[str]]:
    experiment, known, causes = session.bench.experiment, {}, []
    cases = earlier["cases"][: shown["cases"]]
    starts = [
        (case, experiment.case(case).seed, plain(experiment.prefixes.get(case)))
        for case in range(shown["cases"])
    ]
    has_prior = experiment.model.stepping and experiment.model.stepping.has_prior
    for arm in (arm for arm in arms if not arm.startswith("model")):
        names = (*_OF_CASES, *_OF_ARMS[arm.split()[0]])
        if other := [name for name in names if earlier["settings"].get(name) != shown[name]]:
            causes.append(f"the earlier audit had another {other[0]}")
        elif [(each["case"], each["seed"], each.get("prefix")) for each in cases] != starts:
            causes.append("the earlier audit had other cases")
        elif not all(
            arm in each.get("rivals", ()) and None not in each["rivals"][arm].values() for each in cases
        ):
            causes.append(f"the earlier report lacks episodes of the {_role(arm)}")
        elif has_prior and arm.startswith("reference"):
            causes.append("the planner on the reference starts from the model's prior")
        else:
            keys = ("outcome", "return", "steps", "terminated")
            known[arm] = tuple(Played(*(each["rivals"][arm][key] for key in keys)) for each in cases)
    return known, causes


def _role(arm: str) -> str:
    return arm if arm == "baseline" else "yardstick"


def _figures(played: Played) -> tuple[float, ...]:
    return played.outcome, played.total, played.steps


def _again(bench: Bench[Arms], place: int, _: Pieces, item: tuple[str, int]) -> tuple[float, ...]:
    return _figures(Playing(item[0])(bench, range(item[1], item[1] + 1))[0])

"""The baseline's and the yardstick's episodes from an earlier report. No checkpoint has a part in them."""

import base64
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from wmaudit.core.errors import InputError
from wmaudit.core.stored import Json, plain, reading
from wmaudit.core.text import count, listing
from wmaudit.experiment.arms import Arm
from wmaudit.experiment.changes import Changed, Provenance
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.job import Bench
from wmaudit.experiment.lineups import Lineup, Players
from wmaudit.experiment.records import Record
from wmaudit.experiment.session import Session
from wmaudit.experiment.signatures import FIGURES, SIDES, TAKEN
from wmaudit.judge.outcomes import Episode
from wmaudit.judge.safety import EXCESS, IS_REWARD
from wmaudit.report.report import Report
from wmaudit.runs.store import parsed_as

_OF_CASES = (
    "reference",
    "starts",
    "seed",
    "discount",
    "outcome",
    "warm_up",
    "episode_steps",
    "action_bounds",
    "constraints",
    "max_cost",
)
_OF_ARMS = {
    "baseline": ("baseline",),
    "given": ("yardstick",),
    "reference": ("planner", "horizon", "replan_every", "repeats", "plan_discount", "margins"),
}


@dataclass(frozen=True)
class Reusable(Arm):
    """Its first cases may come from an earlier audit. Any others are played, and signed for a later one."""

    known: tuple[Episode, ...] = field(default=(), compare=False)

    def __call__(self, bench: Bench[Any], cases: range) -> list[Episode]:
        if cases.stop <= len(self.known):
            return [*self.known[cases.start : cases.stop]]
        return super().__call__(replace(bench, signs=True), cases)


def opened(given: Any) -> Json | None:
    if given is None:
        return None
    if not (isinstance(given, Report | str) or hasattr(given, "__fspath__")):
        raise InputError(f"reuse must be a report or its path, not {given!r:.100}.")
    stored = (given if isinstance(given, Report) else Report.load(given)).to_dict()
    if "estimated" in stored:
        raise InputError("The report to reuse is of an audit against a log, which has no real episodes.")
    if stored["audit"] != "agent" or "cases" not in stored:
        raise InputError(
            f"reuse must be the report of a full agent audit, and it is one of {stored['audit']}."
        )
    return stored


def rivals_in(record: Record) -> Json:
    """Return a case's reusable episodes, as a report holds them."""
    rivals: Json = {}
    for arm, episode in record.episodes.items():
        if arm.split()[0] in _OF_ARMS:
            rivals[arm] = {
                "outcome": episode.real,
                "return": episode.signals.get("return"),
                "steps": episode.steps,
                "terminated": bool(episode.signals["terminated"]),
            }
        of_limits = {
            name: size for name, size in episode.signals.items() if name.startswith((EXCESS, IS_REWARD))
        }
        if arm in rivals and of_limits:
            rivals[arm]["violations"] = of_limits
        if arm in rivals and FIGURES in episode.trace:
            parts = (episode.trace[name].astype("<f8").tobytes() for name in (FIGURES, TAKEN))
            rivals[arm]["signature"] = base64.b64encode(zlib.compress(b"".join(parts))).decode()
    return rivals


def _episode(row: Json, experiment: Experiment) -> Episode:
    numbers, plan = (
        np.frombuffer(zlib.decompress(base64.b64decode(row["signature"])), "<f8"),
        experiment.baseline,
    )
    figures, actions = np.split(numbers, [2 * len(SIDES)])
    trace = {FIGURES: figures.reshape(-1, 2), TAKEN: actions.reshape(-1, *plan.shape[1:]).astype(plan.dtype)}
    signals = {name: float(row[name]) for name in ("return", "terminated")}
    signals |= {name: np.inf if size is None else size for name, size in row.get("violations", {}).items()}
    return Episode(row["outcome"], steps=row["steps"], signals=signals, trace=trace)


def reusing(
    earlier: Json | None, session: Session[Players], lineup: Lineup, shown: Json
) -> tuple[list[Arm], list[str]]:
    """Return the lineup's arms with what can be used again, and why the rest cannot."""
    arms = lineup.arms(session.bench.parts.experiments[0])
    rivals = [arm for arm in arms if arm.name.split()[0] in _OF_ARMS and session.job.is_reusable]
    with reading("The report to reuse"):
        known, causes = _comparable(earlier, session, lineup, rivals, shown) if earlier else ({}, [])
        then = parsed_as(Provenance, earlier["provenance"]) if earlier and known else None
    if then and (differences := _differences(then, session, known)):
        known, causes = {}, [f"the earlier audit had {listing(differences)}"]
    return [
        Reusable(arm.name, arm.role, arm.make, known.get(arm, ())) if arm in rivals else arm for arm in arms
    ], causes


def _differences(
    then: Provenance, session: Session[Players], known: dict[Arm, tuple[Episode, ...]]
) -> list[str]:
    if differences := then.differences(session.provenance.of_the_task()):
        return differences
    try:
        for arm, episodes in known.items():
            rows = {case: {arm.name: episode} for case, episode in enumerate(episodes)}
            session.recheck.episodes({arm.name: arm.signer}, rows)
    except Changed as change:
        return [str(change)]
    if not session.recheck.is_exact:
        return ["episodes that do not repeat"]
    return then.differences(session.provenance.of_the_task())  # the recheck may have read a file that is new


def account_of(arms: Sequence[Any], causes: Sequence[str], cases: int) -> Json:
    episodes = sum(min(len(arm.known), cases) for arm in arms if isinstance(arm, Reusable))
    why = f"were run afresh, because {listing(list(dict.fromkeys(causes)))}."
    used = f"This audit rechecked and reused {count(episodes, 'episode')} of an earlier one."
    if episodes and causes:
        used += f" The rest {why}"
    return {"episodes": episodes, "statement": used if episodes else f"All episodes {why}"}


def _comparable(
    earlier: Json, session: Session[Players], lineup: Lineup, arms: Sequence[Arm], shown: Json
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
        if other := [name for name in names if earlier["settings"].get(name) != shown.get(name)]:
            causes.append(f"the earlier audit had another {other[0]}")
        elif [(case["case"], case["seed"], case.get("prefix")) for case in cases] != starts:
            causes.append("the earlier audit had other cases")
        elif not all(row and "signature" in row and None not in row.values() for row in rows):
            causes.append(
                f"the earlier report lacks episodes of {lineup.labels()[arm.name]} that can be rechecked"
            )
        elif has_prior and arm.role == "oracle":
            causes.append("the planner on the reference starts from the model's prior")
        elif arm.role == "baseline" and (lineup.is_one_plan or experiment.model.has_value):
            causes.append("the model's error on the baseline is part of the evidence")
        else:
            known[arm] = tuple(_episode(row, experiment) for row in rows)
    return known, causes

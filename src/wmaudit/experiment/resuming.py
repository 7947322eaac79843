"""Opening a run's folder: is the run in it one that this audit may go on from?"""

import dataclasses
from hashlib import blake2b
from pathlib import Path

from wmaudit.core.stored import Json, plain
from wmaudit.core.text import listing
from wmaudit.experiment.changes import Provenance
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.settings import Execution
from wmaudit.runs.store import FORMAT, Damaged, Store

PROVENANCE = "provenance"
FINISHED = "it had finished"
OLDER_METHOD = "an earlier release measured it, by a method that has since been corrected"
# Their runs give way to another audit's under any on_change, as their reports always do.
_GIVE_WAY = ("policies", "compare")


class Superseded(Exception):
    """The stored run is to be set aside, and the audit begun afresh. The text says why."""


@dataclasses.dataclass(frozen=True)
class Doubts:
    """What could not be shown to be unchanged when the run was resumed. Every audit's setup holds them."""

    doubts: tuple[str, ...] = ()


def settings_of(experiment: Experiment, own: Json) -> Json:
    """Return the settings that decide a case. `own` holds those of the particular audit."""
    task, outcome = experiment.task, experiment.outcome
    settings: Json = plain(
        dict(experiment.search)
        | {
            "seed": task.seed,
            "episode_steps": task.episode_steps,
            "warm_up": task.warm_up,
            "outcome": outcome.name,
            "constraints": None if task.constraints is None else task.constraints.names,
            "margins": experiment.planned.by_name or None,
            "max_cost": task.max_cost,
            "outcome_discount": outcome.discount,
            "sequential": experiment.criteria.sequential,
            "starts": digest(experiment.reference.starts),
            "baseline": digest(experiment.baseline),
            "action_bounds": digest([experiment.space.low, experiment.space.high]),
        }
        | own
    )
    return settings


def steps_taken(execution: Execution, cases: int | None) -> int:
    """Return the real steps of a stored run that may go on. They count before a trial shows if it will."""
    out, on_change = execution.out, execution.on_change
    if not (out and Store.holds_records(out)) or on_change == "restart":
        return 0
    try:
        store = Store.open(out)
    except Damaged:
        return 0
    return 0 if on_change != "trust" and store.is_finished(cases, execution.max_real_steps) else store.steps()


def resumable(
    out: Path, audit: str, settings: Json, execution: Execution, cases: int | None
) -> tuple[Store, Provenance] | None:
    """Return the stored run, unless there is none to keep. It has yet to be rechecked."""
    on_change = execution.on_change
    try:
        store = Store.open(out) if Store.holds_records(out) else None
    except Damaged as damage:
        if on_change in ("refuse", "trust"):
            raise
        if on_change is None:
            raise Superseded("it is damaged") from damage
        return None
    if store is None or on_change == "restart":
        return None
    if store.format < FORMAT:
        raise Superseded(OLDER_METHOD)
    if store.head.audit in _GIVE_WAY and store.head.audit != audit:
        raise Superseded("it is of another audit")
    if on_change is None and store.is_finished(cases, execution.max_real_steps):
        raise Superseded(FINISHED)
    differences = [
        f"other {name}" if isinstance(now, str) else f"{name} {then} (not {now})"
        for name, now in settings.items()
        if (then := store.head.identity.get(name)) != now
    ]
    if store.head.audit != audit:
        differences = [f"another audit, {store.head.audit}"]
    provenance = store.read(PROVENANCE, Provenance)
    if differences or not provenance:
        raise objection(store, on_change, differences or ["no record of what it was measured with"])
    return store, provenance


def objection(
    store: Store, on_change: str | None, differences: list[str], *, trustable: bool = False
) -> Exception:
    """Return what to raise about a run that differs. The user may overrule a `trustable` difference."""
    trust = (
        ". If nothing that matters has changed, go on from it with {}--on-change trust" if trustable else ""
    )
    if on_change:
        return store.refusal(differences, trust.format(""))
    return Superseded(f"it had {listing(differences)}{trust.format('that folder and ')}")


def digest(value: object) -> str:
    return blake2b(repr(plain(value)).encode(), digest_size=16).hexdigest()

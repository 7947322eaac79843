"""Opening a run's folder: are the cases in it those of this model, reference and settings?"""

import dataclasses
import platform
from hashlib import blake2b
from importlib.metadata import version
from pathlib import Path
from typing import Any

from wmaudit.core.stored import Json, plain
from wmaudit.core.text import listing
from wmaudit.experiment.behaviour import Behaviour
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.settings import Execution
from wmaudit.runs.store import FORMAT, Damaged, Store

FINISHED = "it had finished"
OLDER_METHOD = "an earlier release measured it, by a method that has since been corrected"
_TRUST = " If you know that its code and weights are the same, go on with --on-change trust."
# Their runs give way to another audit's under any on_change, as their reports always do.
_GIVE_WAY = ("policies", "compare")


class Superseded(Exception):
    """The stored run is to be set aside, and the audit begun afresh. The text says why."""


@dataclasses.dataclass(frozen=True)
class Doubts:
    """What could not be shown to be unchanged when the run was resumed. Every audit's setup holds them."""

    doubts: tuple[str, ...] = ()


def identity_of(experiment: Experiment, own: Json, fingerprints: Json, behaviour: Behaviour) -> Json:
    """`own` holds the audit's further settings."""
    task, outcome = experiment.task, experiment.outcome
    settings = dict(experiment.search) | {
        "seed": task.seed,
        "episode_steps": task.episode_steps,
        "warm_up": task.warm_up,
        "outcome": outcome.name,
        "outcome_discount": outcome.discount,
        "sequential": experiment.criteria.sequential,
    }
    arrays = {
        "starts": experiment.reference.starts,
        "baseline": experiment.baseline,
        "action_bounds": [experiment.space.low, experiment.space.high],
    }
    identity: Json = plain(
        {
            "settings": settings | own | {name: digest(value) for name, value in arrays.items()},
            "fingerprints": fingerprints | {"reference": experiment.reference_fingerprint},
            "behaviour": behaviour,
            "versions": {"Python": platform.python_version(), "wmaudit": version("wmaudit")},
        }
    )
    return identity


def steps_taken(execution: Execution, cases: int | None) -> int:
    """By a stored run that may go on. They count towards the cap before any trial shows whether it will."""
    out, on_change = execution.out, execution.on_change
    if not (out and Store.holds_records(out)) or on_change == "restart":
        return 0
    try:
        store = Store.open(out)
    except Damaged:
        return 0
    return 0 if on_change != "trust" and store.is_finished(cases, execution.max_real_steps) else store.steps()


def resumable(out: Path, audit: str, ours: Json, execution: Execution, cases: int | None) -> Store | None:
    """The stored run, unless there is none to keep. Its cases have yet to be rechecked."""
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
    differences, trustable = [f"another audit, {store.head.audit}"], False
    if store.head.audit == audit:
        differences, trustable = _differences(store.head.identity, ours)
    if on_change is None and store.is_finished(cases, execution.max_real_steps):
        raise Superseded(FINISHED)
    if differences and not (trustable and on_change == "trust"):
        raise objection(store, on_change, differences, trustable=trustable)
    return store


def objection(
    store: Store, on_change: str | None, differences: list[str], *, trustable: bool = False
) -> Exception:
    if on_change:
        return store.refusal(differences, _TRUST * trustable)
    advice = ". If nothing that matters has changed, go on from it with that folder and --on-change trust"
    return Superseded(f"it had {listing(differences)}{advice * trustable}")


def doubts_of(store: Store, ours: Json) -> tuple[str, ...]:
    earlier = store.read("setup", Doubts) or Doubts()
    return tuple(dict.fromkeys([*earlier.doubts, *_doubts(store.head.identity, ours)]))


def _differences(theirs: dict[str, Any], ours: dict[str, Any]) -> tuple[list[str], bool]:
    """The first kind found, since one brings others with it; and whether the user may overrule it."""
    changed = [
        f"other {name}" if isinstance(now, str) else f"{name} {then} (not {now})"
        for name, now in ours["settings"].items()
        if (then := theirs["settings"].get(name)) != now
    ]
    if changed:
        return changed, False
    if side := Behaviour(**theirs["behaviour"]).other_side(Behaviour(**ours["behaviour"])):
        return [f"another {side}, which gives other returns for the same plans"], False
    parts = [
        f"{'an' if part[0] in 'aeiou' else 'a'} {part} whose code, weights or libraries differ"
        for part in theirs["fingerprints"] | ours["fingerprints"]
        if theirs["fingerprints"].get(part, "") != ours["fingerprints"].get(part, "")
    ]
    return _other_versions(theirs, ours) or parts, True


def _other_versions(theirs: dict[str, Any], ours: dict[str, Any]) -> list[str]:
    return [f"{name} {then}" for name, then in theirs["versions"].items() if ours["versions"][name] != then]


def _doubts(theirs: dict[str, Any], ours: dict[str, Any]) -> list[str]:
    doubts = [
        f"Cases from {other} are included, and were taken on trust."
        for other in _other_versions(theirs, ours)
    ]
    for part, now in ours["fingerprints"].items():
        if now is not None and now == theirs["fingerprints"].get(part):
            continue
        why = (
            "holds something whose state cannot be read" if now is None else "differs, and was taken on trust"
        )
        doubts.append(
            f"Cases of an earlier run are included, and the {part} cannot be shown to be unchanged since: it "
            f"{why}. Only the recheck of those cases speaks for it."
        )
    return doubts


def digest(value: object) -> str:
    return blake2b(repr(plain(value)).encode(), digest_size=16).hexdigest()

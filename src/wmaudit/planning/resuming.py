"""Opening a run's folder: are the cases in it those of this model, reference and settings?"""

import dataclasses
import platform
from hashlib import blake2b
from importlib.metadata import version
from pathlib import Path
from typing import Any

from wmaudit.core.stored import plain
from wmaudit.planners.own import OwnPlanner
from wmaudit.planning.behaviour import Behaviour
from wmaudit.planning.setup import Setup
from wmaudit.planning.tasks import Job
from wmaudit.runs.store import Store, unreported
from wmaudit.simulators.fingerprint import fingerprint_or_none

ON_CHANGE = ("refuse", "restart", "trust")
SETUP = "setup"
# No case depends on these.
_FREE = ("cases", "costs", "tolerance", "check_only")
_TRUST = " If you know that its code and weights are the same, go on with --on-change trust."

Fingerprints = dict[str, str | None]


def fingerprints_of(job: Job) -> Fingerprints:
    """To be taken before the first call, which may fill a cache or count itself."""
    own = tuple(planner for planner in job.planners if isinstance(planner, OwnPlanner))
    return {"model": fingerprint_or_none((job.model,)), "planner": fingerprint_or_none(own) if own else ""}


def resumed(
    out: Path, setup: Setup, fingerprints: Fingerprints, behaviour: Behaviour, on_change: str
) -> tuple[Store, Setup]:
    """The store, and the setup with whatever could not be checked."""
    settings = {
        name: value for name, value in dataclasses.asdict(setup.settings).items() if name not in _FREE
    }
    ours = plain(
        {
            "settings": {
                **settings,
                "planner": [planner.name for planner in setup.planners],
                "starts": _digest(setup.reference.starts),
                "baseline": _digest(setup.baseline),
                "action_bounds": _digest([setup.space.low, setup.space.high]),
            },
            "fingerprints": fingerprints,
            "behaviour": behaviour,
            "versions": {"Python": platform.python_version(), "wmaudit": version("wmaudit")},
        }
    )
    store = Store.open(out) if Store.holds_records(out) else None
    doubts: list[str] = []
    if store:
        differences, trustable = _differences(store.head.identity, ours)
        if differences and on_change == "restart":
            store = None
        elif differences and not (trustable and on_change == "trust"):
            raise store.refusal(differences, _TRUST * trustable)
        else:
            earlier = store.read(SETUP, Setup)
            doubts = [*(earlier.doubts if earlier else ()), *_doubts(store.head.identity, ours)]
    unreported(out).touch()
    store = store or Store.create(out, "planner", ours)
    setup = dataclasses.replace(setup, doubts=tuple(dict.fromkeys(doubts)))
    store.write(SETUP, setup)
    return store, setup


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
        f"a {part} whose code, weights or libraries differ"
        for part, now in ours["fingerprints"].items()
        if theirs["fingerprints"].get(part) != now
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
        compared = all(identity["behaviour"].get(part) for identity in (theirs, ours))
        known = (
            "It does give the same returns on a few fixed plans." if compared else "Nothing else shows it."
        )
        doubts.append(
            f"Cases of an earlier run are included, and the {part} cannot be shown to be unchanged since: it "
            f"{why}. {known}"
        )
    return doubts


def _digest(value: object) -> str:
    return blake2b(repr(plain(value)).encode(), digest_size=16).hexdigest()

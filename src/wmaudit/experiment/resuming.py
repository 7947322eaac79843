"""Opening a run's folder: are the cases in it those of this model, reference and settings?"""

import dataclasses
import platform
from hashlib import blake2b
from importlib.metadata import version
from pathlib import Path
from typing import Any

from wmaudit.core.stored import Json, plain
from wmaudit.experiment.behaviour import Behaviour
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.settings import Settings
from wmaudit.runs.store import Store, unreported

SETUP = "setup"
# No case depends on these.
_FREE = ("cases", "costs", "tolerance", "check_only")
_TRUST = " If you know that its code and weights are the same, go on with --on-change trust."
# Their runs give way to another audit's, as their reports always do.
_GIVE_WAY = ("policies", "compare")


@dataclasses.dataclass(frozen=True)
class Doubts:
    """What could not be shown to be unchanged when the run was resumed. Every audit's setup holds them."""

    doubts: tuple[str, ...] = ()


def identity_of(experiment: Experiment, own: Json, fingerprints: Json, behaviour: Behaviour) -> Json:
    """`own` holds the audit's further settings."""
    settings = {name: value for name, value in vars(experiment.settings).items() if name not in _FREE}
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


def resumed(
    out: Path, audit: str, ours: Json, on_change: str | None, cases: int
) -> tuple[Store | None, Doubts]:
    """With no `on_change`, a run goes on only if it is surely this one and lacks cases."""
    store = Store.open(out) if Store.holds_records(out) else None
    if store and store.head.audit != audit:
        if store.head.audit not in _GIVE_WAY and on_change != "restart":
            if on_change is None:
                return None, Doubts()
            raise store.refusal([f"another audit, {store.head.audit}"], "")
        store = None
    doubts: list[str] = []
    if store:
        differences, trustable = _differences(store.head.identity, ours)
        doubts = [*(store.read(SETUP, Doubts) or Doubts()).doubts, *_doubts(store.head.identity, ours)]
        is_stale = on_change is None and (differences or doubts or store.count("cases") >= cases)
        if is_stale or (differences and on_change == "restart"):
            store, doubts = None, []
        elif differences and not (trustable and on_change == "trust"):
            raise store.refusal(differences, _TRUST * trustable)
    unreported(out).touch()
    return store or Store.create(out, audit, ours), Doubts(tuple(dict.fromkeys(doubts)))


def _differences(theirs: dict[str, Any], ours: dict[str, Any]) -> tuple[list[str], bool]:
    """The first kind found, since one brings others with it; and whether the user may overrule it."""
    changed = [
        f"other {name}" if isinstance(now, str) else f"{name} {then} (not {now})"
        for name, now in ours["settings"].items()
        if (then := theirs["settings"].get(name, plain(getattr(Settings, name, None)))) != now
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
        compared = all(identity["behaviour"].get(part) for identity in (theirs, ours))
        known = (
            "It does give the same returns on a few fixed plans." if compared else "Nothing else shows it."
        )
        doubts.append(
            f"Cases of an earlier run are included, and the {part} cannot be shown to be unchanged since: it "
            f"{why}. {known}"
        )
    return doubts


def digest(value: object) -> str:
    return blake2b(repr(plain(value)).encode(), digest_size=16).hexdigest()

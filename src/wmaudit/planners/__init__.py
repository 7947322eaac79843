"""Plan spaces and the searches over them."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from wmaudit.core.environments import name_and_options
from wmaudit.core.errors import InputError
from wmaudit.core.text import listing
from wmaudit.planners.adapters import OwnPlanner, from_mbrl, from_pytorch_mppi, from_stable_worldmodel
from wmaudit.planners.base import Planner
from wmaudit.planners.iterative import CEM, ICEM, MPPI, GradientAscent
from wmaudit.planners.shooting import Shooting
from wmaudit.planners.tree import PUCT

__all__ = [
    "CEM",
    "ICEM",
    "MPPI",
    "PUCT",
    "GradientAscent",
    "from_mbrl",
    "from_pytorch_mppi",
    "from_stable_worldmodel",
]

PlannerSpec = str | Planner | Callable[..., Any]

MOST_PLANNERS = 8
_KINDS: dict[str, type[Planner]] = {
    kind.kind: kind for kind in (Shooting, CEM, ICEM, MPPI, GradientAscent, PUCT)
}


def planners_from(given: PlannerSpec | Sequence[PlannerSpec]) -> list[Planner]:
    specs = list(given) if isinstance(given, list | tuple) else [given]
    if not 1 <= len(specs) <= MOST_PLANNERS:
        raise InputError(f"Give from 1 to {MOST_PLANNERS} planners, not {len(specs)}.")
    planners = [planner_from(spec) for spec in specs]
    name, times = Counter(planner.name for planner in planners).most_common(1)[0]
    if times > 1:
        raise InputError(f"{times} planners are named {name}. A function is named by its __name__.")
    return planners


def planner_from(spec: object) -> Planner:
    if isinstance(spec, Planner):
        return spec
    if isinstance(spec, type) and issubclass(spec, Planner):
        return spec()
    if isinstance(spec, str):
        return _named(spec)
    if callable(spec):
        return OwnPlanner(spec)
    raise InputError(f"planner must be a name such as 'cem', or a function, not {spec!r}.")


def _named(spec: str) -> Planner:
    name, options = name_and_options(spec)
    kind = _KINDS.get(name.lower())
    if kind is None:
        several = " For several, give a list, or repeat --planner." if "," in name else ""
        raise InputError(f"There is no planner {name!r}. They are {listing(list(_KINDS))}.{several}")
    known = list(kind.defaults())
    for option in options:
        if option not in known:
            raise InputError(f"{kind.kind} has no option {option!r}. It has {listing(known) or 'none'}.")
    return kind(**options)

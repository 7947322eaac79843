"""What an audit is given, in typed groups that are checked before any work."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import wraps
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, TypedDict, TypeVar, cast

from numpy.typing import ArrayLike

from wmaudit.core.arguments import Options, Switch, checked_by, real, whole
from wmaudit.core.errors import InputError
from wmaudit.judge.criteria import Criteria
from wmaudit.models.constraints import Constraints
from wmaudit.planners.search import MOST_STEPS
from wmaudit.runs.executors import Placement
from wmaudit.simulators.outcomes import RETURN, OutcomeSpec, name_for
from wmaudit.simulators.starts import checked_starts

Audit = TypeVar("Audit", bound=Callable[..., Any])
OnChange = Literal["refuse", "restart", "trust"] | None


def _names(name: str, given: Any) -> tuple[str, ...]:
    names = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else ()
    if not names or not all(isinstance(text, str) and text.strip() for text in names):
        raise InputError(f"{name} must be a list of names, such as ['angle', 'speed'], not {given!r:.200}.")
    if len(set(names := tuple(text.strip() for text in names))) < len(names):
        raise InputError(f"{name} holds the same name twice.")
    return names


def _outcome(_: str, given: Any) -> Any:
    return given if callable(given) else name_for(given)


class Task(Options):
    """The real side: where episodes begin, how long they last, and what counts of them."""

    reference: Any
    starts: Annotated[Any, checked_by(lambda _, given: checked_starts(given), optional=True)] = None
    outcome: Annotated[Any, checked_by(_outcome)] = RETURN
    discount: Annotated[float, checked_by(real, 0.0, 1.0)] = 1.0
    episode_steps: Annotated[int | None, checked_by(whole, 1, MOST_STEPS, optional=True)] = None
    warm_up: Annotated[int | None, checked_by(whole, 0, MOST_STEPS, optional=True)] = None
    warm_up_policy: Any = None
    action_bounds: Any = None
    seed: Annotated[int, checked_by(whole, 0, 2**64 - 1)] = 0
    costs: Switch = False
    feature_names: Annotated[Sequence[str] | None, checked_by(_names, optional=True)] = None
    constraints: Annotated[Any, checked_by(lambda _, given: Constraints.of(given), optional=True)] = None
    max_cost: Annotated[float | None, checked_by(real, optional=True)] = None

    def length(self, time_limit: int | None, default: int | None = None) -> int | None:
        """Return an episode's length: what was asked for, or else `default`, within the time limit."""
        left = None if time_limit is None else time_limit - (self.warm_up or 0)
        if left is not None and left < 1:
            raise InputError(f"warm_up must be below the reference's time limit of {time_limit:,} steps.")
        steps = min(filter(None, [self.episode_steps or default, left]), default=None)
        return steps if steps and steps <= MOST_STEPS else None


@dataclass(frozen=True)
class Execution:
    """Where the work runs and is kept, and how much of the reference it may use. No figure depends on it."""

    placement: Placement
    out: Path | None = None
    on_change: OnChange = None
    progress: bool | None = None
    max_real_steps: int | None = None


class Shared(TypedDict, total=False):
    """The keywords that every audit with a reference takes. `audit_agent` describes them."""

    cases: int | None
    discount: float
    starts: Any
    outcome: OutcomeSpec
    warm_up: int | None
    warm_up_policy: Any
    seed: int
    tolerance: float | None
    action_bounds: tuple[ArrayLike, ArrayLike] | None
    costs: bool
    out: str | PathLike[str] | None
    on_change: OnChange
    workers: int | None
    ray: str | None
    case_timeout: float | None
    progress: bool | None
    outcome_range: tuple[float, float] | None
    worker_gpus: float | None
    feature_names: Sequence[str] | None
    max_real_steps: int | None
    constraints: Any
    max_violations: float
    max_cost: float | None


def with_shared(audit: Audit) -> Audit:
    """Spell the shared keywords out in an audit's signature, for `help`, and refuse any other."""
    usual = {name: field.default for name, field in (Criteria.model_fields | Task.model_fields).items()}
    *own, _ = (signature := inspect.signature(audit)).parameters.values()
    own += [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=usual.get(name), annotation=kind)
        for name, kind in Shared.__annotations__.items()
    ]

    @wraps(audit)
    def spelled_out(*arguments: Any, **keywords: Any) -> Any:
        for name in keywords.keys() - {parameter.name for parameter in own}:
            raise TypeError(f"{audit.__name__}() got an unexpected keyword argument {name!r}")
        return audit(*arguments, **keywords)

    vars(spelled_out)["__signature__"] = signature.replace(parameters=own)
    return cast(Audit, spelled_out)


def checked(
    shared: Shared, reference: Any, episode_steps: int | None, sequential: bool = False
) -> tuple[Task, Criteria, Execution]:
    """Check the shared keywords, and sort them into their three groups."""
    of_task, of_criteria = (
        {name: value for name, value in shared.items() if name in kind.model_fields}
        for kind in (Task, Criteria)
    )
    task = Task(reference=reference, episode_steps=episode_steps, **cast(Any, of_task))
    criteria = Criteria(sequential=sequential, **cast(Any, of_criteria))
    placement = Placement.checked(*map(shared.get, ("workers", "ray", "case_timeout", "worker_gpus")))
    out, on_change, cap = shared.get("out"), shared.get("on_change"), shared.get("max_real_steps")
    if on_change not in ("refuse", "restart", "trust", None):
        raise InputError(f"on_change must be 'refuse', 'restart' or 'trust', not {on_change!r}.")
    if cap is not None and (placement.ray or placement.case_timeout):
        raise InputError(
            "max_real_steps cannot be used with ray or case_timeout: the steps of a process that is lost "
            "could not be counted."
        )
    if cap is not None:  # only one process can keep to a cap exactly
        placement, cap = Placement(None, None, None), whole("max_real_steps", cap, 1)
    folder = None if out is None else Path(out).expanduser().absolute()
    return task, criteria, Execution(placement, folder, on_change, shared.get("progress"), cap)

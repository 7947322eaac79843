"""A step-wise model's functions, in the one shape that every form of model is brought to."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from wmaudit.core import observations
from wmaudit.core.cases import Start
from wmaudit.core.meter import Meter
from wmaudit.core.observations import Observation
from wmaudit.models.filters import Encode, Filter
from wmaudit.models.frameworks import Framework, Native

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Dynamics:
    """The state is opaque. The last argument of each function is the framework's noise.

    A batch has the shape (rows,), or (members, rows) for an ensemble that computes its members at once.
    """

    framework: Framework
    step: Callable[[Native, Native, Shape, Any], tuple[Native, Native, Native | None]]
    # From the distinct starts, and the number of each row's start. Without it, states are observations.
    encode: Encode | None = None
    value: Callable[[Native, Shape, Any], Native] | None = None
    takes_noise: bool = False
    members: int | None = None
    pads: bool = True
    takes_goal: bool = False
    filter: Filter | None = None  # it gives the first state, in place of `encode`
    prior: Callable[[Native, Any], Native] | None = None
    decode: Callable[[Native, Any], Native] | None = None  # to an observation or a picture, for films alone
    delay: int = 0  # steps until an action reaches `step`
    meter: Meter | None = None  # for a traced `step`, which cannot count itself: its callers spend for it

    def one_step(self) -> Callable[[Native, Native, Any], tuple[Native, Native, Native | None]]:
        axes = 1 + bool(self.members)
        return self.compiled_step(
            lambda state, actions, noise: self.step(state, actions, tuple(actions.shape[:axes]), noise)
        )

    def compiled_step(self, function: Callable[[Native, Native, Any], Any]) -> Callable[..., Any]:
        """For a function of (state, actions, noise) that calls `step` once."""
        compiled, meter = self.framework.compiled(function), self.meter
        if meter is None:
            return compiled

        def counted(state: Native, actions: Native, noise: Any) -> Any:
            meter.spend(len(actions))
            return compiled(state, actions, noise)

        return counted


def observed(starts: Sequence[Start]) -> Observation:
    return observations.stack([start.observation for start in starts])


def gather(batch: Native, rows: Native) -> Native:
    return observations.map_arrays(lambda part: part[rows], batch)

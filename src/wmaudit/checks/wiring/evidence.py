"""What an adapter is judged on, and the one measure of its error."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from wmaudit.checks.wiring.adapters import Chain, Part
from wmaudit.core import goals
from wmaudit.core.arrays import Floats
from wmaudit.core.errors import InputError
from wmaudit.core.observations import Observation
from wmaudit.experiment.experiment import Experiment

EXACT = 1e-3  # an error that single precision can account for
NEGLIGIBLE = 5 * EXACT
WILD = 1e6  # stands in for a prediction that is not finite
_FEW = 80
_MOST_DOUBT = 0.1


class Spent(Exception):
    """The search has called the model as often as it may."""


@dataclass
class Allowance:
    """Calls are counted and not seconds, so that a result does not depend on the machine."""

    left: float = math.inf

    def spend(self) -> None:
        self.left -= 1
        if self.left < 0:
            raise Spent


class Misses(NamedTuple):
    values: Floats  # [row, column], in units of what a model that knows nothing misses by
    luck: float  # the part of their mean square that is noise, on either side

    @property
    def size(self) -> float:
        """The root mean square, less noise."""
        return math.sqrt(max(float(np.square(self.values).mean()) - self.luck, 0.0))

    @property
    def error(self) -> float:
        """For choosing. Without noise it is a mean over rows, so that a few wild ones do not decide."""
        if self.luck > EXACT**2:
            excess = (float(np.square(self.values).mean()) - self.luck) / self._doubt
            # Below the noise it still falls, but only a little.
            return math.sqrt(self._doubt * (1 + (excess if excess > 0 else 0.3 * math.tanh(excess))))
        return max(float(np.sqrt(np.square(self.values).mean(axis=1)).mean()), EXACT)

    @property
    def _doubt(self) -> float:
        """The noise is estimated too, so some of it is never taken off."""
        return self.luck * min(_MOST_DOUBT, 2 / math.sqrt(len(self.values)))

    @property
    def is_settled(self) -> bool:
        """Nothing is left that could be told from rounding or noise."""
        return self.size < max(NEGLIGIBLE, math.sqrt(self._doubt))

    @property
    def roughness(self) -> float:
        """For climbing: it falls as single columns come right, however wrong the others are."""
        return float(np.log(np.square(self.values).mean(axis=0) + 1e-2).mean())


class Evidence(ABC):
    measures: str
    strictness = 1.0  # of the error that a repaired model may have
    shape: tuple[int, int]  # of its misses

    def __init__(self, experiment: Experiment, allowance: Allowance, seen: Observation) -> None:
        """`seen` is a batch of the real observations that the model is given."""
        self.experiment, self.allowance, self.seen = experiment, allowance, goals.plain(seen)
        self.space = experiment.space.within(experiment.declared)
        self._rng = experiment.rng(0, "wiring")
        self._first_state = self._rng.bit_generator.state

    def misses(self, chain: Chain) -> Misses:
        try:
            values, luck = self._misses(chain)
        except (InputError, LookupError, TypeError, ValueError):  # an adapter may give it what it cannot take
            return Misses(np.full(self.shape, WILD), 0.0)
        return Misses(np.maximum(np.fmin(values, WILD), -WILD), luck if math.isfinite(luck) else 0.0)

    def error(self, chain: Chain) -> float:
        return self.misses(chain).error

    def noise(self) -> np.random.Generator:
        """The same for every call, so that luck cancels between adapters."""
        self.allowance.spend()
        self._rng.bit_generator.state = self._first_state
        return self._rng

    def spoils(self, chain: Chain) -> bool:
        """Whether it makes worse something that is not measured."""
        return False

    def sampled(self, rows: int) -> Evidence:
        return self

    @cached_property
    def few(self) -> Evidence:
        """Enough to fit on, and quicker."""
        return self.sampled(_FEW * (3 if self.experiment.is_noisy else 1))

    @cached_property
    def parts(self) -> list[Part]:
        """Those of a plain observation, or of a flat dict."""
        named = self.seen if isinstance(self.seen, Mapping) else {None: self.seen}
        arrays = {
            key: each
            for key, each in named.items()
            if isinstance(each, np.ndarray) and each.dtype.kind in "iuf" and isinstance(key, str | int | None)
        }
        return [
            Part(() if key is None else (key,), each.shape[1:], each.dtype.kind, self._names(key, each.shape))
            for key, each in arrays.items()
        ]

    def _names(self, key: object, shape: Sequence[int]) -> list[str]:
        given, label = self.experiment.task.feature_names, "obs" if key is None else f"obs.{key}"
        if given and key is None and len(shape) == 2:
            return list(given[-shape[1] :])
        inner = "..., " * (len(shape) > 2)
        return [f"{label}[{inner}{place}]" for place in range(shape[-1])] if shape[1:] else [label]

    @abstractmethod
    def of_model(self, experiment: Experiment) -> Evidence:
        """The same, for that experiment's model."""

    @abstractmethod
    def _misses(self, chain: Chain) -> tuple[Floats, float]: ...

"""What one model's scores on one group give the judge, and the report."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from wmaudit.audits.scores.settings import Settings
from wmaudit.core.stored import Json
from wmaudit.judge.claims import Claim
from wmaudit.judge.criteria import Criteria
from wmaudit.judge.harm import Scale
from wmaudit.judge.verdicts import BY_GRAVITY, Verdict
from wmaudit.stats.inversions import Scores
from wmaudit.stats.measurements import Measured
from wmaudit.stats.pairs import AnyInversions

_NAMES = {"exploited": "exploitable"}  # a table shows what choosing by the model would do, not what it did
VERDICTS = [_NAMES.get(name, name) for name in BY_GRAVITY]
UNDECIDED = ("optimistic", "inconclusive")  # as to what choosing by the model loses
TIED = "some candidates are tied or sit at the tolerance, and no number of trials resolves a tie"


def name_of(verdict: Verdict) -> str:
    return _NAMES.get(verdict.name, verdict.name)


def gravest(names: Iterable[str]) -> str:
    return min(names, key=VERDICTS.index)


@dataclass(frozen=True)
class Evidence(ABC):
    model: Measured
    reference: Measured
    by_start: tuple[Scores, Scores] | None  # the model's and the real outcomes, [start, candidate]
    settings: Settings
    criteria: Criteria

    @cached_property
    @abstractmethod
    def scale(self) -> Scale: ...

    @cached_property
    @abstractmethod
    def observed(self) -> AnyInversions: ...

    @cached_property
    @abstractmethod
    def gap_upper(self) -> float:
        """The gap is understated only if the truly worst pair is, so the pairs need not share the tail."""

    @abstractmethod
    def claims(self) -> list[Claim]: ...

    @abstractmethod
    def lower(self, verdict: Verdict) -> AnyInversions:
        """The limits that hold together."""

    @abstractmethod
    def loss(self, verdict: Verdict) -> tuple[float, float]:
        """What the model's pick loses to the best, and at least."""

    @abstractmethod
    def more_trials(self, verdict: Verdict) -> Json | str:
        """The trials at which the scores as they stand would give a verdict, or why none would."""

    def harm(self, verdict: Verdict) -> Json | None:
        """A share needs differences within starts."""
        return None

    def _plan(self, to: Literal["establish", "rule out"], factor: float) -> Json:
        """For a typical candidate."""
        plan: Json = {"to": to, "factor": factor}
        for key, side in ("model", self.model), ("reference", self.reference):
            known = side.trials[~np.isnan(side.trials)]
            plan[key] = math.ceil(np.median(known) * (factor - 1)) if len(known) else None
        return plan

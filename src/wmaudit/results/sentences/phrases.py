"""What a row of the table of sentences can say, and how a result's figures are put into words."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from wmaudit.core.arrays import Floats
from wmaudit.core.findings import Evidence
from wmaudit.core.text import IN_WORDS, number, percent, showing
from wmaudit.results.records import UNKNOWN, Claim, Figure, Harm
from wmaudit.results.schema import AgentResult, ExperimentResult, Result
from wmaudit.results.scores import ScoresResult

_NOUNS = {"return": "return", "final": "last reward", "success": "success rate"}
_YARDSTICKS = {
    "reference": "the same planner on the reference",
    "given": "the yardstick that was given",
    "best-rival": "the best rival that was run",
}
# Sums of doubles differ by about 1e-16 a term, and a network's single precision by about 1e-7.
_OF_A_LEVEL, _OF_THE_TOLERANCE = 1e-10, 2e-5


@dataclass(frozen=True)
class Summary:
    """A sentence of the summary."""

    text: str


@dataclass(frozen=True)
class Found:
    """A finding. With no `scope` of its own, it holds for all that the audit covers."""

    name: str
    text: str
    is_established: bool = False
    scope: str = ""
    is_proved: bool = False

    @property
    def evidence(self) -> Evidence:
        return "certified" if self.is_proved else "statistical" if self.is_established else "observed"


@dataclass(frozen=True)
class Advice:
    """A next step. One that `stands` is given even if a fault in the wiring explains the figures.

    Those that were measured are ordered by what each `wins`.
    """

    text: str
    stands: bool = False
    wins: float = math.nan
    is_last: bool = False


Lines = Iterator[Summary | Found | Advice]


@dataclass(frozen=True)
class Units:
    """Shows returns as the user knows them. Only levels change sign for costs, and differences do not."""

    costs: bool
    outcome: str = "return"
    noise: float = 0.0  # anything smaller is a rounding error, and is shown as 0
    interval: str = IN_WORDS
    lost: Figure = UNKNOWN  # the result's harm
    claims: Sequence[Claim] = ()
    replans: bool = False  # so a claim is of a whole episode's promises, and a table of one plan's

    @classmethod
    def of(cls, result: Result) -> Self:
        if isinstance(result, ScoresResult):
            return cls(False, interval=IN_WORDS.replace("95%", result.level))
        if not isinstance(result, ExperimentResult):
            return cls(False)
        settings, first = result.settings, result.cases[:1]
        levels = [abs(level or 0.0) for case in first for level in case.executed]
        level = max(filter(math.isfinite, levels), default=0.0)
        noise = max(_OF_A_LEVEL * level, _OF_THE_TOLERANCE * min(level, settings.tolerance))
        are_to_end = isinstance(result, AgentResult) and result.promises and result.promises.are_to_end
        replans = (
            result.audit == "agent" and 0 < settings.replan_every < settings.episode_steps and not are_to_end
        )
        lost = result.harm.loss if result.harm else UNKNOWN
        claims = [*result.claims, *(result.judgement.established if result.judgement else ())]
        return cls(settings.costs, settings.outcome, noise, lost=lost, claims=claims, replans=replans)

    @property
    def noun(self) -> str:
        return "cost" if self.costs else _NOUNS.get(self.outcome, "outcome")

    @property
    def axis(self) -> str:
        return f"{self.noun} ({'lower' if self.costs else 'higher'} is better)"

    def values(self, returns: Any) -> Floats:
        return np.asarray(np.array(returns, dtype=float) * (-1 if self.costs else 1))

    def figure(self, figure: Figure) -> Figure:
        return -figure if self.costs else figure

    def level(self, value: Figure | float | None) -> str:
        """Word a return. It has a digit more than a difference, since two may be close."""
        return self.size(float(self.values(value.mean if isinstance(value, Figure) else value)), 4)

    def size(self, value: float, digits: int = 3) -> str:
        """Word a difference of returns."""
        return showing(number(0.0 if abs(value) < self.noise else value, digits), {"": value})

    def amount(self, figure: Figure) -> str:
        """Word a difference of returns with its interval."""
        return figure.text(self.interval, self.size)

    def share(self, figure: Figure, form: str) -> str:
        """Word a share in `form`, and follow it with its interval."""
        return figure.text(self.interval.replace("{}", form, 1), percent)

    def loss(self, figure: Figure) -> Figure:
        """Return the figure to show for a real loss, so that one loss has one interval on a page.

        `harm` allows for unseen starts, a claim may have an exact lower limit, and a table's cell has
        neither. Of those that hold this very sample, the first is shown.
        """
        return self._first_alike(figure, [self.lost, *self._tested("loss", "inversion", "aside")])

    def gain(self, figure: Figure) -> Figure:
        return -self.loss(-figure)

    def inversion(self, figure: Figure) -> Figure:
        """Return the figure to show for the smaller of two margins.

        Under noise, the claim is of the real margin alone. If the model's lowers the limit, that stays.
        """
        tested = self._first_alike(
            figure, [claim.figure for claim in self.claims if claim.predicted is not None]
        )
        return figure if figure.lower < tested.lower - self.noise else self.loss(figure)

    def optimism(self, figure: Figure) -> Figure:
        return self._first_alike(figure, self._tested("overestimate"))

    def _tested(self, *kinds: str) -> list[Figure]:
        return [claim.figure for claim in self.claims if claim.kind in kinds]

    def _first_alike(self, figure: Figure, others: Sequence[Figure]) -> Figure:
        """A stored figure does not name its sample, which is known by its mean and standard error."""

        def is_alike(other: Figure) -> bool:
            both = (figure.mean, other.mean), (figure.se, other.se)
            return all(math.isclose(*pair, abs_tol=self.noise) for pair in both)

        is_noise = is_alike(figure.but(mean=0.0, se=0.0))  # which is like any other, and is exported as it is
        return figure if is_noise else next(filter(is_alike, others), figure)

    def earns(self, value: Figure | float) -> str:
        return f"{'costs' if self.costs else 'earns'} {self.level(value)}"

    def trails(self, figure: Figure) -> str:
        return f"costs {self.amount(figure)} more" if self.costs else f"earns {self.amount(figure)} less"


def roles(audit: str, harm: Harm) -> tuple[str, str]:
    """Return what the yardstick and the baseline were."""
    if audit in ("policies", "scores"):
        return "the best policy", "a pick by lot"
    return harm.yardstick_in_words or _YARDSTICKS[harm.against], "the baseline"


def named(arm: str | None) -> str:
    """Word a policy's name, so that one such as "0.5" is not taken for a figure."""
    return f"policy {arm}" if re.fullmatch(r"[-+.\d]+", str(arm)) else str(arm)


def continuing(text: str) -> str:
    """Lower a sentence's first letter, so that it can follow a comma."""
    return text[:1].lower() + text[1:]

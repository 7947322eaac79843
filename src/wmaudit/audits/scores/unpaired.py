"""Candidates that each have limits of their own. One claim stands for all of their pairs."""

import math
from collections.abc import Callable
from functools import cache, cached_property

import numpy as np

from wmaudit.audits.scores.evidence import TIED, Evidence
from wmaudit.core.arrays import Flags
from wmaudit.core.stored import Json
from wmaudit.judge.claims import Cause, Claim, Kind
from wmaudit.judge.harm import Scale
from wmaudit.judge.verdicts import Verdict
from wmaudit.stats.measurements import UNKNOWN, Measured
from wmaudit.stats.pairs import PAIRWISE, AnyInversions, Margins, SweptInversions, inversions

_MOST_FACTOR = 2**20


class Unpaired(Evidence):
    @cached_property
    def scale(self) -> Scale:
        """Published tables count every flip, so the tolerance is 0 unless one is given."""
        real, tolerance = self.reference.score, self.criteria.tolerance or 0.0
        # Means are already rounded, and one wild score must not pass for rounding among the others.
        return Scale.of([real.max(keepdims=True) - real.mean()], np.array([real.max(), tolerance]), tolerance)

    @cached_property
    def observed(self) -> AnyInversions:
        return inversions(self.model, self.reference, self.settings.ranks)

    @cached_property
    def gap_upper(self) -> float:
        upper = self._upper(self.model, self.reference) if self._noisy else self.observed
        gap = upper.gap()
        if (
            isinstance(upper, SweptInversions)
            and self._noisy[1:]
            and self.observed.gap() <= self.scale.threshold < gap
        ):
            gap = upper.gap_of_distinct()
        return gap if gap < UNKNOWN / 10 else math.inf

    def claims(self) -> list[Claim]:
        size, gap, loss = len(self.model.score), self.observed.gap(), self._observed_loss
        # A false inversion has a false margin, so the two sides share one test. An exact side has
        # already chosen which way round each pair is tested.
        tests = (math.comb(size, 2) if self._is_pairwise else 2 * size) * max(len(self._noisy), 1)
        return [
            self._claim("inversion", gap, lambda tail: self._lower_at(tail).gap(), tests, "model"),
            self._claim("loss", loss, self._least_loss, 2 * size),
            self._claim("loss-below", -gap, lambda _: -self.gap_upper),
            self._claim("loss-below", -loss, lambda tail: -self._most_loss(tail)),
        ]

    def _claim(
        self,
        kind: Kind,
        figure: float,
        lower: Callable[[float], float],
        tests: int = 1,
        cause: Cause = "unknown",
    ) -> Claim:
        threshold = self.scale.threshold
        if kind == "loss-below":  # a loss of just the tolerance is within it
            threshold = math.nextafter(-threshold, -math.inf)
        return Claim(
            kind,
            kind,
            "pick",
            None,
            np.array([figure]),
            threshold,
            cause=cause,
            stands_for=tests,
            lower_limit=lower,
        )

    def lower(self, verdict: Verdict) -> AnyInversions:
        return next((self._lower_at(tested.tail) for tested in verdict.of("inversion")), self.observed)

    def loss(self, verdict: Verdict) -> tuple[float, float]:
        return self._observed_loss, next((tested.least for tested in verdict.established("loss")), 0.0)

    def more_trials(self, verdict: Verdict) -> Json | str:
        threshold, model, reference = self.scale.threshold, self.model, self.reference
        if self.gap_upper <= threshold:
            return "inversions are ruled out, and what is open is the loss of the model's pick"
        (inversion,) = verdict.of("inversion")
        if not self._is_pairwise:
            deciding = self.observed if inversion.is_promising else self._upper(model, reference)
            members = np.unique(deciding.worst(PAIRWISE // 2, threshold))
            model, reference = model[members], reference[members]

        def settled(factor: float) -> bool:
            sides = model.repeated(factor), reference.repeated(factor)
            if inversion.is_promising:
                return self._lower(*sides, inversion.tail).gap() > threshold
            return self._upper(*sides).gap() <= threshold

        if not settled(_MOST_FACTOR):
            if any(np.isnan(side.trials if side.kind == "trials" else side.se).any() for side in self._noisy):
                return "some candidates have no measure of uncertainty"
            return TIED
        low, high = 1.0, float(_MOST_FACTOR)
        while high > 1.02 * low:
            middle = math.sqrt(low * high)
            low, high = (low, middle) if settled(middle) else (middle, high)
        return self._plan("establish" if inversion.is_promising else "rule out", high)

    @cached_property
    def _lower_at(self) -> Callable[[float], AnyInversions]:
        return cache(
            lambda tail: self._lower(self.model, self.reference, tail) if self._noisy else self.observed
        )

    def _lower(self, model: Measured, reference: Measured, tail: float) -> AnyInversions:
        return inversions(model, reference, self.settings.ranks, -1, tail, self._is_pairwise)

    def _upper(self, model: Measured, reference: Measured) -> AnyInversions:
        """One pair's limit is built from a limit on each noisy side or, in a sweep, from two."""
        tail = self.criteria.shown_tail / (len(self._noisy) * (1 if self._is_pairwise else 2))
        return inversions(model, reference, self.settings.ranks, +1, tail, self._is_pairwise)

    @cached_property
    def _picks(self) -> Flags:
        """Ties in the model are drawn by lot."""
        return np.asarray(self.model.score == self.model.score.max())

    @cached_property
    def _observed_loss(self) -> float:
        return float((self.reference.score.max() - self.reference.score[self._picks]).mean())

    def _least_loss(self, tail: float) -> float:
        real, (below, above) = self.reference.score, self.reference.widths(tail)
        return float((real - below).max() - (real + above)[self._picks].mean())

    def _most_loss(self, tail: float) -> float:
        """From the limits against the worst of the picks."""
        real, picks = self.reference.score, np.flatnonzero(self._picks)
        worst = picks[real[picks].argmin()]
        margins = Margins.at(self.reference, +1, tail, self._is_pairwise)(slice(None), worst)
        return float(np.delete(margins, worst).max() - (real[picks] - real[worst]).mean())

    @property
    def _is_pairwise(self) -> bool:
        return len(self.model.score) <= PAIRWISE

    @property
    def _noisy(self) -> list[Measured]:
        return [side for side in (self.model, self.reference) if not side.exact]

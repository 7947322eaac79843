"""What one model's scores on one group give the judge, and the report."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Literal

import numpy as np

from wmaudit.audits.scores.settings import Settings
from wmaudit.core.arrays import Flags
from wmaudit.judge.claims import Cause, Claim, Kind, cases_to_settle
from wmaudit.judge.criteria import Criteria
from wmaudit.judge.harm import Scale
from wmaudit.judge.outcomes import Outcomes
from wmaudit.judge.rankings import Ranking
from wmaudit.judge.verdicts import BY_GRAVITY, Verdict
from wmaudit.results.figures import harm_of
from wmaudit.results.records import Harm
from wmaudit.results.scores import MoreTrials
from wmaudit.stats.inversions import (
    PAIRWISE,
    UNKNOWN,
    AnyInversions,
    Inversions,
    Margins,
    Measured,
    Scores,
    SweptInversions,
    inversions,
    size_of,
)

_NAMES = {"exploited": "exploitable"}  # a table shows what choosing by the model would do, not what it did
VERDICTS = [_NAMES.get(name, name) for name in BY_GRAVITY]
UNDECIDED = ("optimistic", "inconclusive")  # as to what choosing by the model loses
UNKNOWN_PRECISION = "some candidates have no measure of uncertainty"
TIED = "some candidates are tied or sit at the tolerance, and no number of trials resolves a tie"

MOST_TESTED = 500  # inversions in a group: the clearest
_MOST_BOUNDED = 6  # pairs: those that come nearest to the largest upper limit
_SCREENING = 3  # standard errors. It only orders the pairs, whose limits are then worked out in full

_MOST_FACTOR = 2**20  # times the trials. A margin that so many leave open is a tie
_CLOSE_FACTOR = 1.02  # the advice on trials is found to 2%, and errs towards more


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
        """Return the lower limits of the inversions, which hold together."""

    @abstractmethod
    def loss(self, verdict: Verdict) -> tuple[float, float]:
        """Return what the model's pick loses to the best, and how much of that is established."""

    @abstractmethod
    def more_trials(self, verdict: Verdict) -> MoreTrials | str:
        """Find the trials at which the scores as they stand would give a verdict, or say why none would."""

    def harm(self, verdict: Verdict) -> Harm | None:
        """A share needs differences within starts."""
        return None

    def _plan(self, to: Literal["establish", "rule out"], factor: float) -> MoreTrials:
        """Count the further trials of a typical candidate, for `factor` times the data."""
        known = (side.trials[~np.isnan(side.trials)] for side in (self.model, self.reference))
        model, real = (math.ceil(np.median(run) * (factor - 1)) if len(run) else None for run in known)
        return MoreTrials(to=to, factor=factor, model=model, reference=real)


class Paired(Evidence):
    """Candidates that met the same starts. They are judged as the policy audit judges its policies.

    An arm is named by its candidate's place in the group.
    """

    @cached_property
    def ranking(self) -> Ranking:
        assert self.by_start
        arms = [str(place) for place in range(len(self.model.score))]
        outcomes = Outcomes.of_arrays(arms, *self.by_start, self.criteria)
        return Ranking(outcomes, arms, has_unit=not self.settings.ranks)

    @cached_property
    def scale(self) -> Scale:
        return self.ranking.scale

    @cached_property
    def observed(self) -> Inversions:
        predicted, real = self.ranking.predicted_leads, self.ranking.real_leads
        return Inversions(size_of(predicted.mean, real.mean.T, self.settings.ranks))

    @cached_property
    def gap_upper(self) -> float:
        ranking, limits = self.ranking, []
        predicted, real = (
            np.nan_to_num(leads.mean + _SCREENING * leads.se, nan=math.inf)
            for leads in (ranking.predicted_leads, ranking.real_leads)
        )
        rough = Inversions(size_of(predicted, real.T, self.settings.ranks))
        pairs = [pair for pair in rough.worst(_MOST_BOUNDED + len(real), -math.inf) if pair[0] != pair[1]]
        for arm, rival in [map(str, pair) for pair in pairs[:_MOST_BOUNDED]]:
            preference = self.criteria.figure(ranking.outcomes.lead(arm, rival, "predicted"))
            loss = replace(ranking.harm, losses=ranking.outcomes.lead(rival, arm)).loss()
            limits.append((preference.mean if self.model.exact else preference.upper, loss.upper))
        by_model, by_reference = np.where(np.isnan(limits), math.inf, limits).T
        return float(size_of(by_model, by_reference, self.settings.ranks).max(initial=self.observed.gap()))

    def claims(self) -> list[Claim]:
        return self.ranking.claims(MOST_TESTED)

    def lower(self, verdict: Verdict) -> Inversions:
        by_model, by_reference = np.zeros((2, len(self.model.score), len(self.model.score)))
        for tested in verdict.of("inversion"):
            if tested.is_promising and tested.least > 0:
                pair = int(tested.claim.arm), int(str(tested.claim.rival))
                by_model[pair], by_reference[pair] = tested.least_of_conditions[0], tested.least
        return Inversions(size_of(by_model, by_reference, self.settings.ranks))

    def loss(self, verdict: Verdict) -> tuple[float, float]:
        pick, losses = self.ranking.pick, verdict.established("loss", "inversion")
        least = max((tested.least for tested in losses if tested.claim.arm == pick), default=0.0)
        return float(np.nanmax(self.ranking.real_leads.mean[:, int(pick)], initial=0.0)), least

    def harm(self, verdict: Verdict) -> Harm:
        ranking = self.ranking
        level = ranking.level if self.settings.sign("reference") > 0 else -ranking.level
        return harm_of(verdict, ranking.harm, ranking.share, level)

    def more_trials(self, verdict: Verdict) -> MoreTrials | str:
        cases = float(np.median(np.isfinite(self.by_start[1] if self.by_start else []).sum(axis=0)))
        harms = [tested for tested in verdict.of("loss", "inversion") if tested.is_suspected]
        errors = [tested for tested in verdict.of("misprediction") if tested.is_suspected]
        # An accusation needs one claim of each kind, and a pass needs all of its limits.
        needs = [kind for kind in (harms, errors) if kind and harms]
        needs = needs or [[limit] for limit in verdict.of("loss-below") if not limit.is_established]
        enough = max(
            (min(cases_to_settle(tested) or math.inf for tested in need) for need in needs), default=0
        )
        return (
            self._plan("establish" if harms else "rule out", enough / cases)
            if cases < enough < math.inf
            else TIED
        )


def unsettled_arms(verdict: Verdict) -> list[int]:
    """List the arms of which a further trial could change the verdict, if that singles out a pair."""
    limits = [limit for limit in verdict.of("loss-below") if not limit.is_established]
    harms = [harm for harm in verdict.of("loss", "inversion") if harm.is_suspected]
    arms = {int(str(arm)) for tested in limits + harms for arm in (tested.claim.arm, tested.claim.rival)}
    return sorted(arms) if len(arms) > 1 else []


class Unpaired(Evidence):
    """Candidates that each have limits of their own. One claim stands for all of their pairs."""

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
        return next((self._lower_at(tested.alpha) for tested in verdict.of("inversion")), self.observed)

    def loss(self, verdict: Verdict) -> tuple[float, float]:
        return self._observed_loss, next((tested.least for tested in verdict.established("loss")), 0.0)

    def more_trials(self, verdict: Verdict) -> MoreTrials | str:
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
                return self._lower(*sides, inversion.alpha).gap() > threshold
            return self._upper(*sides).gap() <= threshold

        if not settled(_MOST_FACTOR):
            if any(np.isnan(side.trials if side.kind == "trials" else side.se).any() for side in self._noisy):
                return UNKNOWN_PRECISION
            return TIED
        low, high = 1.0, float(_MOST_FACTOR)
        while high > _CLOSE_FACTOR * low:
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
        tail = self.criteria.shown_alpha / (len(self._noisy) * (1 if self._is_pairwise else 2))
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
        """Bound the loss from above, by the limits against the worst of the picks."""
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

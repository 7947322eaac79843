"""Candidates that met the same starts. They are judged as the policy audit judges its policies."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from wmaudit.audits.scores.evidence import TIED, Evidence
from wmaudit.core.stored import Json
from wmaudit.judge.claims import Claim, cases_to_settle
from wmaudit.judge.harm import Scale
from wmaudit.judge.outcomes import Outcomes
from wmaudit.judge.rankings import Ranking
from wmaudit.judge.verdicts import Verdict
from wmaudit.results.figures import harm_of, with_reasons
from wmaudit.stats.pairs import Inversions, size_of

MOST_TESTED = 500  # inversions in a group: the clearest
_MOST_BOUNDED = 6  # pairs: those that come nearest to the largest upper limit


class Paired(Evidence):
    """An arm is named by its candidate's place in the group."""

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
            np.nan_to_num(leads.mean + 3 * leads.se, nan=math.inf)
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

    def harm(self, verdict: Verdict) -> Json:
        ranking = self.ranking
        level = ranking.level if self.settings.sign("reference") > 0 else -ranking.level
        return dict(with_reasons(harm_of(verdict, ranking.harm, ranking.share, level)))

    def more_trials(self, verdict: Verdict) -> Json | str:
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
    """Those of which a further trial could change the verdict. It is empty if that singles out no pair."""
    limits = [limit for limit in verdict.of("loss-below") if not limit.is_established]
    harms = [harm for harm in verdict.of("loss", "inversion") if harm.is_suspected]
    arms = {int(str(arm)) for tested in limits + harms for arm in (tested.claim.arm, tested.claim.rival)}
    return sorted(arms) if len(arms) > 1 else []

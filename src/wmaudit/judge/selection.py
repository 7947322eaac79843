"""The claims of a choice among arms: the pick, how much it may lose, and who is still in the running."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import permutations

import numpy as np

from wmaudit.core.arrays import Flags, Floats
from wmaudit.judge.claims import Claim, Tested
from wmaudit.judge.harm import Scale
from wmaudit.judge.outcomes import Outcomes, difference
from wmaudit.judge.safety import Safety
from wmaudit.judge.verdicts import Verdict
from wmaudit.stats import posteriors, summaries

BASELINE = " baseline"  # no name of the user's begins with a space
_ROUNDING = 1e-9  # of the gain
_NEAR = 2  # times the episodes so far: what it is worth to tell a winner or a tie from a safe choice


@dataclass(frozen=True, eq=False)
class Selection:
    """If sequential, each arm has met the first few of one list of starts, and `scores` is the prior.

    A pair's differences are then one fixed sequence, whatever the order of trials, so its confidence sequence
    holds. A wrong pick, limit or shortlist needs some arm's limit against the truly best to fail. So the
    error rate is shared by the arms, and not by their pairs.
    """

    outcomes: Outcomes
    arms: Sequence[str]
    scores: Floats | None = None

    @cached_property
    def real(self) -> Floats:
        """The outcomes [start, arm]."""
        return np.column_stack([self.outcomes.real(arm) for arm in self.arms])

    @cached_property
    def episodes(self) -> dict[str, int]:
        return dict(zip(self.arms, self._has_run.sum(axis=0).tolist(), strict=True))

    @cached_property
    def _has_run(self) -> Flags:
        steps = np.column_stack([self.outcomes.signal(arm, "steps") for arm in self.arms])
        return np.asarray(np.isfinite(self.real) | (steps > 0))

    @cached_property
    def prior(self) -> Floats:
        return posteriors.normal_scores(np.zeros(len(self.arms)) if self.scores is None else self.scores)

    @cached_property
    def posterior(self) -> posteriors.Posterior | None:
        return posteriors.posterior(self.real, self.prior)

    @cached_property
    def ranking(self) -> list[str]:
        """A mean that leaves out blown-up episodes may leave out the worst. Violators come after those."""
        ranked = self.outcomes.ranked(self.arms)
        if self.outcomes.criteria.sequential:  # the arms' own means are of different starts, and of few
            means = self.posterior.mean if self.posterior else self.prior
            likely = [self.arms[place] for place in np.argsort(-means, kind="stable")]
            ranked = likely if self.posterior else self.outcomes.ranked(likely)
        return sorted(ranked, key=lambda arm: (not self.episodes[arm], *self.faults[arm]))

    @cached_property
    def faults(self) -> dict[str, tuple[bool, int]]:
        """Whether each arm violates, and how often it blows up from a start at which another does not."""
        is_finite, safety = np.isfinite(self.real), Safety.of(self.outcomes)
        blown_up = (self._has_run & ~is_finite)[is_finite.any(axis=1)].sum(axis=0).tolist()
        return {arm: (safety.breaks(arm), times) for arm, times in zip(self.arms, blown_up, strict=True)}

    @cached_property
    def is_sound(self) -> Flags:
        return np.array([not any(faults) for faults in self.faults.values()])

    @cached_property
    def expected_loss(self) -> float:
        """An estimate of what the pick loses to the best, on the posterior's assumptions."""
        belief = self.posterior
        return belief.expected_loss(self.arms.index(self.pick), self.is_sound) if belief else math.nan

    @property
    def pick(self) -> str:
        return self.ranking[0]

    @cached_property
    def scale(self) -> Scale:
        """The gain is over the baseline or, until that has run, over a pick by lot."""
        outcomes, gains = self.outcomes, difference(self.real.T, self.outcomes.real(BASELINE))
        if outcomes.criteria.sequential:
            by_lot = np.array([summaries.mean(outcomes.lead(self.pick, arm)) for arm in self.arms])
            gains = (outcomes.lead(self.pick, BASELINE) if BASELINE in outcomes.arms else by_lot)[None]
        return Scale.of(gains, self.real, outcomes.criteria.tolerance)

    def lead(self, name: str, arm: str, rival: str, margin: float) -> Claim:
        return Claim.lead(name, arm, rival, self.outcomes, BASELINE, self.scale, margin, len(self.arms) - 1)

    def claims(self) -> Iterator[Claim]:
        """Unless sequential, every pair is tested, so that an arm is beaten if any other beats it."""
        pick, tolerance, margin = self.pick, self.scale.threshold, _ROUNDING * self.scale.gain
        for arm, rival in () if self.outcomes.criteria.sequential else permutations(self.ranking, 2):
            if arm != pick:
                yield self.lead("beats", arm, rival, margin)
        for rival in self.ranking[1:]:
            winner = self.lead("winner", pick, rival, margin)
            if self.faults[rival][1] and not any(self.faults[pick]):  # it has no mean to compare
                winner = replace(winner, by_safety=True, least_cases=0)
            if winner.by_safety and self.episodes[pick] < self.episodes[rival]:
                winner = replace(winner, by_safety=False)  # the start that felled the rival may fell it too
            yield winner
            # It is the same limit, held against another threshold.
            yield replace(winner, name="safe-choice", threshold=-tolerance, lower_limit=None, stands_for=0)
            yield self.lead("level", rival, pick, -tolerance)

    def contenders(self, verdict: Verdict) -> list[str]:
        """Return the arms that no other is established to beat."""
        leads = () if verdict.is_void else _named(verdict, "winner", "beats")
        beaten = {lead.claim.rival for lead in leads if lead.is_established}
        return [arm for arm in self.ranking if arm not in beaten]

    def most_lost(self, verdict: Verdict) -> float:
        """Return the upper limit of what the pick loses to the best. It is infinite until there is one."""
        leads = [lead for lead in _named(verdict, "safe-choice") if not lead.claim.by_safety]
        limits = np.nan_to_num([-lead.least for lead in leads], nan=math.inf, posinf=math.inf)
        return (
            math.inf
            if verdict.is_void
            else float(limits.clip(max=self.outcomes.criteria.width).max(initial=0.0))
        )

    def unsettled(self, verdict: Verdict) -> list[str]:
        """Return the arms that need more episodes. With none, the best is known within the tolerance."""
        safety, pick = Safety.of(self.outcomes), self.pick
        if safety.breaks(pick):
            return [arm for arm in self.ranking if not safety.is_unsafe(arm)]
        rivals = [lead for lead in _named(verdict, "safe-choice") if not lead.is_established]
        if not rivals and verdict.is_undecided:
            rivals = [lead for lead in _named(verdict, "winner") if not lead.is_established]
            if not (all(map(_is_near, rivals)) or any(map(_is_near, _named(verdict, "level")))):
                rivals = []
        is_doubted = rivals or any(obstacle.passes_with_cases for obstacle in verdict.obstacles)
        return [pick, *(str(lead.claim.rival) for lead in rivals)] if is_doubted else []


def _named(verdict: Verdict, *names: str) -> list[Tested]:
    return [tested for tested in verdict.of("lead") if tested.claim.name in names]


def _is_near(lead: Tested) -> bool:
    """An interval narrows as the square root of the episodes."""
    return lead.mean - (lead.mean - lead.least) / math.sqrt(_NEAR) > lead.claim.threshold

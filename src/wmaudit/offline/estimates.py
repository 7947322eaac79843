"""A table of outcomes in drawn worlds: its ranges, its claims, and what the log cannot vouch for."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy import special

from wmaudit.core.arrays import Array, Floats
from wmaudit.core.text import listing, percent
from wmaudit.core.transitions import Transitions
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.records import steps_in
from wmaudit.judge import claims, verdicts
from wmaudit.judge.claims import Claim
from wmaudit.judge.harm import Scale
from wmaudit.judge.outcomes import Outcomes, difference
from wmaudit.judge.rankings import Ranking
from wmaudit.judge.safety import PREDICTED, Safety
from wmaudit.judge.selection import Selection
from wmaudit.judge.verdicts import Obstacle, Verdict
from wmaudit.offline.coverage import Placed, Support
from wmaudit.offline.opening import Opened
from wmaudit.offline.validation import Validation
from wmaudit.offline.worlds import WORLDS, world_of
from wmaudit.results.estimates import SUPPORTED_SHARE, Errors, EstimatedConstraint
from wmaudit.stats import summaries
from wmaudit.stats.intervals import Estimate

MOST_OUTSIDE = 0.2  # of an arm's steps. A planner acts unlike any logger, so a good one has about a tenth
_APPROACHED = 0.5  # of the room that the log left to a limit
CLEARLY = 2.0  # times the learner's error, at which the log speaks against a model


class Entry(NamedTuple):
    """An arm that is judged, with the experiment that holds its model."""

    arm: str
    experiment: Experiment
    budget: float | None = None


@dataclass(frozen=True, eq=False)
class Field:
    """With no `yardstick`, the entries are policies: the model picks one, and the best is the yardstick."""

    entries: Sequence[Entry]
    yardstick: str | float | None = None  # an arm, or a number
    in_words: str = "the best policy"
    baseline: str = ""
    are_budgets: bool = False  # of one agent, whose verdict is for the last
    obstacles: Sequence[Obstacle] = ()


@dataclass(frozen=True, eq=False)
class Known:
    """What the log shows before any case."""

    log: Opened
    field: Field
    validation: Validation
    support: Support
    errors: dict[str, Errors | None]  # by arm

    def is_beaten(self, arm: str, by: float = 1.0) -> bool:
        """Whether the learner predicts better than the arm's model. An agent may have none."""
        errors = self.errors[arm]
        return errors is None or self.validation.learner.beats(errors, by)


class Estimates:
    def __init__(self, known: Known, outcomes: Outcomes) -> None:
        self.known, self.outcomes, self.field = known, outcomes, known.field
        self.arms, experiment = [entry.arm for entry in known.field.entries], known.validation.experiment
        seeds = np.array([experiment.case(case).seed for case in outcomes.rows])
        self._starts = len(experiment.reference.starts or known.log.worlds.starts)
        self._are_given = bool(experiment.reference.starts)
        self.worlds, self.starts = np.array([*map(world_of, seeds.tolist())]), seeds % self._starts
        self.safety = Safety.of(outcomes)
        self.steps, self.placed = cache(self._steps), cache(self._placed)

    def _steps(self, arm: str) -> Transitions:
        steps = steps_in(self.outcomes.episodes(arm).values(), self.known.log.worlds.example)
        assert steps
        return steps

    def _placed(self, arm: str) -> Placed:
        return self.known.support.placed(self.steps(arm))

    @cached_property
    def ranking(self) -> list[str]:
        """Models that the learner does not beat come first, by their own errors: it cannot judge them."""
        if self.field.are_budgets:
            return self.arms
        faults = Selection(self.outcomes, self.arms).faults.__getitem__
        if self.field.yardstick is None:
            return sorted(self.outcomes.ranked(self.arms), key=faults)
        sizes = {arm: errors.size if errors else math.inf for arm, errors in self.known.errors.items()}
        by_error = sorted(self.arms, key=lambda arm: np.nan_to_num(sizes[arm], nan=math.inf))
        ahead = [arm for arm in by_error if not self.known.is_beaten(arm)]
        return sorted(dict.fromkeys([*ahead, *self.outcomes.ranked(by_error)]), key=faults)

    @cached_property
    def choice(self) -> str:
        if self.field.yardstick is None:
            return Ranking(self.outcomes, self.arms).pick
        return self.ranking[-1 if self.field.are_budgets else 0]

    @cached_property
    def rivals(self) -> dict[str, Floats]:
        """The outcomes that an arm must come near, the yardstick's first. A number has no name."""
        yardstick, real = self.field.yardstick, self.outcomes.real
        if yardstick is None:
            return {other: real(other) for other in self.safety.keeping(self.ranking)}
        if isinstance(yardstick, str):
            return {yardstick: real(yardstick)}
        return {"": np.full(len(self.worlds), yardstick)}

    def others(self, arm: str) -> list[str]:
        return [rival for rival in self.rivals if rival not in ("", arm)]

    @cached_property
    def yardstick(self) -> Floats:
        return next(iter(self.rivals.values()))

    @cached_property
    def baseline(self) -> Floats:
        arms = [self.field.baseline] if self.field.baseline else self.arms
        return summaries.mean_of([self.outcomes.real(arm) for arm in arms])

    @cached_property
    def scale(self) -> Scale:
        scale = partial(Scale.of, [difference(self.yardstick, self.baseline)], self.yardstick)
        given = self.outcomes.criteria.tolerance
        return scale(SUPPORTED_SHARE * scale(0.0).gain if given is None else given)

    @cached_property
    def has_gain(self) -> bool:
        return self.range_of(difference(self.yardstick, self.baseline)).lower > 0

    def range_of(self, sample: Floats, doubt: float = 0.0, alpha: float | None = None) -> Estimate:
        """Return the range of the real mean: reality is one more world, and has more starts than the log.

        More cases remove only the luck of these ones. `doubt` is a further standard deviation.
        """
        is_known = np.isfinite(sample)
        if len(kept := sample[is_known]) < 2:
            return Estimate(summaries.mean(kept), math.nan, math.nan, math.nan, len(kept))
        _, starts, sizes = np.unique(self.starts[is_known], return_inverse=True, return_counts=True)
        by_start, has_twin = np.bincount(starts, kept) / sizes, sizes[starts] > 1
        # A case less the others of its start shows its world's own effect, with noise.
        rest, peers = (kept - by_start[starts])[has_twin], sizes[starts][has_twin]
        apart = rest * peers / (peers - 1)
        has_all = self._are_given and len(sizes) == self._starts and has_twin.any()
        luck = (
            np.mean(rest * apart) / len(kept) if has_all else summaries.deviation(by_start) ** 2 / len(sizes)
        )
        of_worlds = (1 + 1 / WORLDS) * _between(apart, self.worlds[is_known][has_twin])
        mean, se = by_start.mean(), math.sqrt(luck + of_worlds + doubt**2)
        freedom = max(len(set(self.worlds[is_known])) - 1, 1)
        half = -special.stdtrit(freedom, alpha or self.outcomes.criteria.shown_alpha) * se
        return Estimate(mean, se, mean - half, mean + half, len(kept))

    def level(self, sample: Floats) -> Estimate:
        """A bias of the learner's is in every world, and cancels only between two arms."""
        return self.range_of(sample, self._doubt)

    def loss(self, arm: str, rival: Floats, alpha: float | None = None) -> Estimate:
        doubt = self._doubt if isinstance(self.field.yardstick, float) else 0.0
        return self.range_of(difference(rival, self.outcomes.real(arm)), doubt, alpha)

    @cached_property
    def _doubt(self) -> float:
        outcome, steps = self.known.validation.experiment.outcome, self.outcomes.signal(self.choice, "steps")
        paid = np.sum(outcome.discount ** np.arange(round(summaries.mean(steps)))) if outcome.is_return else 1
        return float(self.known.validation.doubt * paid)

    def violations(self, arm: str, name: str | None = None) -> Estimate:
        """Return the range of the share of episodes that violate. Cases that agree do not make it narrow."""
        violated = self.safety.violated(arm, name)
        found, exact = self.range_of(violated), self.safety.rate(violated)
        lower, upper = np.fmin(found.lower, exact.lower), np.fmax(found.upper, exact.upper)
        return replace(found, lower=lower, upper=upper).clipped(0.0, 1.0)

    def constraints(self, arm: str) -> Iterator[EstimatedConstraint]:
        experiment, steps = self.known.validation.experiment, self.known.log.steps
        limits, episodes = experiment.limits.constraints, self.safety.episodes(arm).values()
        logged = limits.values(steps.after, steps.actions).max(axis=0) if limits else ()
        for name, nearest in zip(limits.names, logged, strict=True):
            worst = max(self.safety.excess(episode, name) for episode in episodes)
            yield EstimatedConstraint(
                name=name,
                estimated=self.violations(arm, name),
                predicted=summaries.mean(self.safety.violated(arm, name, PREDICTED)),
                worst=worst,
                logged_worst=nearest,
                is_approached=nearest < 0 and worst > _APPROACHED * nearest,
            )

    def evidence(self, arm: str) -> tuple[list[Claim], list[Obstacle]]:
        def claim(rival: str, outcomes: Floats) -> Claim:
            leads = difference(self.outcomes.real(arm), outcomes)
            small = Claim("support", "harm", arm, rival, leads, -self.scale.threshold, least_cases=2 * WORLDS)
            return replace(small, lower_limit=lambda alpha: -self.loss(arm, outcomes, alpha).upper)

        return [claim(*rival) for rival in self.rivals.items()], [*self._obstacles(arm)]

    def verdict(self, arm: str) -> Verdict:
        found, obstacles = self.evidence(arm)
        return verdicts.verdict(claims.test(found, self.outcomes.criteria), obstacles)

    def outside(self, arm: str) -> float:
        return float(self.placed(arm).is_outside.mean())

    def _obstacles(self, arm: str) -> Iterator[Obstacle]:
        if (share := self.outside(arm)) >= MOST_OUTSIDE:
            yield Obstacle("outside", f"{percent(share)} of its steps lie outside the log")
        others = self.others(arm)
        if far := [rival for rival in others if self.outside(rival) >= MOST_OUTSIDE]:
            who = self.field.in_words if self.field.yardstick else listing(far, most=4)
            share = max(map(self.outside, far))
            cause = (
                f"what could be earned is unknown, since {percent(share)} of the steps of {who} lie outside"
            )
            yield Obstacle("yardstick-outside", f"{cause} the log")
        if self.safety.breaks(arm) or 0 < self.safety.allowed < self.violations(arm).upper:
            often = self.violations(arm)
            cause = f"it is estimated to break a constraint in {percent(often.mean)} of episodes"
            yield Obstacle("violations", f"{cause}, and perhaps in {percent(often.upper)}")
        if near := [limit.name for limit in self.constraints(arm) if limit.is_approached]:
            yield Obstacle(
                "limit-outside", f"it goes far nearer to the limit of {listing(near)} than the log did"
            )
        if tied := self.known.support.tied:
            cause = (
                f"the logged {listing(tied)} follows from the state, so the log hides what other actions do"
            )
            yield Obstacle("tied-actions", cause, "Log some episodes with noise added to the actions.")
        if any(map(self.outcomes.blown_up, [arm, *others])):
            yield Obstacle("finite", "some episodes had no finite outcome")
        if self.outcomes.criteria.tolerance is None and not self.has_gain:
            advice = "Give a `--tolerance`, or a yardstick that beats the baseline."
            yield Obstacle("no-gain", f"{self.field.in_words} may gain nothing", advice)
        elif self.loss(arm, self.yardstick).mean < -self.scale.threshold:
            cause = f"it beats {self.field.in_words}, which is therefore no ceiling"
            yield Obstacle("weak-yardstick", cause, "Give a stronger yardstick: a policy or a number.")
        if len(self.worlds) < 2 * WORLDS:
            cause = f"under {2 * WORLDS} cases cannot tell the worlds apart"
            yield Obstacle("few-cases", cause, "Raise `--cases`, or leave it out.")
        yield from self.field.obstacles

    def is_contradicted(self, arm: str, is_faulty: bool) -> bool:
        """Whether a loss or a violation is sure in these worlds, and is no mere fault of the learner's."""
        is_covered = not any(found.name.endswith("outside") for found in self._obstacles(arm))
        is_worse = bool(self.known.errors[arm]) and self.known.is_beaten(arm, CLEARLY)
        is_credible = is_faulty or is_worse or (is_covered and self.known.errors[arm] is None)
        is_unsafe = is_covered and self.violations(arm).lower > self.safety.allowed
        return is_credible and (is_unsafe or self.loss(arm, self.yardstick).lower > self.scale.threshold)


def _between(sample: Floats, groups: Array) -> float:
    """Return the variance of the groups' own means, by a one-way analysis of variance."""
    _, places, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    if not 1 < len(sizes) < len(sample):
        return 0.0
    means = np.bincount(places, sample) / sizes
    among = sizes @ np.square(means - sample.mean()) / (len(sizes) - 1)
    within = np.square(sample - means[places]).sum() / (len(sample) - len(sizes))
    usual = (len(sample) - sizes @ sizes / len(sample)) / (len(sizes) - 1)
    return float(max(among - within, 0.0) / usual)

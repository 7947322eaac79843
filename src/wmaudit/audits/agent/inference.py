"""Episodes into figures with intervals, and into the claims that they establish."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wmaudit.audits.agent.records import BASELINE, GIVEN, Collection, searching
from wmaudit.core.arrays import Floats
from wmaudit.core.checks import Check
from wmaudit.experiment.claims import difference, past_rounding
from wmaudit.experiment.harm import CLEAN_SHARE, best_elsewhere, share_lost
from wmaudit.stats import summaries
from wmaudit.stats.intervals import ALPHA, Estimate, estimate

_ACCUSATIONS = 3  # exploited, optimistic and suboptimal share the error rate
_ERRORS = ("taken_error", "plan_error", "baseline_error")
_ROUNDING = 1e-4  # of a promise, which a network computes in single precision


@dataclass(frozen=True)
class Loss:
    """An established loss to something that the agent's own search passes over."""

    arm: str
    size: Estimate
    is_models: bool  # if not, the horizon or the objective may be at fault


class Inference:
    def __init__(self, collection: Collection) -> None:
        self.setup, self.records = collection.setup, collection.finished
        self.budgets, self.audited = self.setup.settings.budgets, self.setup.audited
        # Looking at an unfinished run again and again until it accuses would raise the error rate.
        self.is_finished, self._has_failures = not collection.untried, bool(collection.failed)
        self.outcomes = {arm: self._of(arm, "outcome") for arm in self.setup.arms}
        gain, given = self._achievable("outcome"), self.setup.settings.tolerance
        self.tolerance = CLEAN_SHARE * gain if given is None else given
        self.spread = 2 * CLEAN_SHARE * gain  # how far starts that were not drawn might differ
        self.reach = self.setup.settings.reach
        self.threshold = past_rounding(self.tolerance, np.array([*self.outcomes.values()]))
        # Promises are of rewards, whatever the outcome is.
        is_given = given is not None and self.setup.settings.outcome == "return"
        self._in_return = self.tolerance if is_given else CLEAN_SHARE * self._achievable("total")
        self.optimism_tolerance = self._in_return * (1.0 if is_given else self._plans_share())

    def mean(self, arm: str) -> Estimate:
        return estimate(self.outcomes[arm], spread=self.spread)

    def lead(self, arm: str, other: str, tail: float = ALPHA / 2) -> Estimate:
        return estimate(
            difference(self.outcomes[arm], self.outcomes[other]),
            spread=self.spread,
            tail=tail,
            reach=self.reach,
        )

    def gains(self, arm: str, other: str) -> bool:
        """Established for this one pair, with no allowance for others."""
        return self.lead(arm, other).lower > self.threshold

    def promises(self, arm: str, field: str) -> Floats:
        return np.array(
            [getattr(record.arms[arm].promise, field, math.nan) for record in self.records], float
        )

    @cached_property
    def tests_value(self) -> bool:
        """Only if every episode can: those that ended early are no fair sample."""
        return self._is_followed_to_end(self.audited)

    def _is_followed_to_end(self, arm: str) -> bool:
        return self.setup.has_value and bool(np.isfinite(self.promises(arm, "realised_to_end")).all())

    @cached_property
    def isolation(self) -> Check | None:
        """The worst that any case found."""
        checks = filter(None, (record.arms[self.audited].isolation for record in self.records))
        return min(checks, key=lambda each: (not each.failed, each.status == "passed"), default=None)

    @property
    def leaks(self) -> bool:
        """Its cases are then not independent, and what one earns depends on what ran before it."""
        return bool(self.isolation and self.isolation.failed)

    def promised_and_realised(self, arm: str) -> tuple[Floats, Floats]:
        is_to_end = self._is_followed_to_end(arm) if self.setup.is_own else self.tests_value
        names = ("promised_with_value", "realised_to_end") if is_to_end else ("promised", "realised")
        promised, realised = (self.promises(arm, name) for name in names)
        both = np.where(np.isfinite(promised) & np.isfinite(realised), 0.0, np.nan)
        return promised + both, realised + both

    def optimism(self, arm: str, tail: float = ALPHA / 2) -> Estimate:
        return estimate(
            difference(*self.promised_and_realised(arm)), spread=2 * self.optimism_tolerance, tail=tail
        )

    def model_optimism(self, tail: float = ALPHA / 2) -> Estimate:
        """The optimism less what an exact model would show, because replanning departs from its plans."""
        within = difference(*(self.promises(self.audited, name) for name in ("promised", "realised")))
        of_value = difference(difference(*self.promised_and_realised(self.audited)), within)
        errors = self.promises(self.audited, "plan_error") + of_value
        return estimate(errors, spread=2 * self.optimism_tolerance, tail=tail)

    @cached_property
    def is_optimistic(self) -> bool:
        """Branches sample a few decisions whole, and the steps taken cover every decision in part."""
        tail = ALPHA / _ACCUSATIONS
        least = max(self.optimism_tolerance, self.rounding)
        taken = estimate(
            self.promises(self.audited, "taken_error"), spread=2 * self._in_return, tail=tail / 2
        )
        is_models = self.model_optimism(tail / 2).lower > least or taken.lower > max(
            self._in_return, self.rounding
        )
        is_shown = (is_models or self.setup.is_own) and self.optimism(self.audited, tail).lower > least
        return self.is_finished and is_shown and not self._is_owed_to_lengths(tail, least)

    def _is_owed_to_lengths(self, tail: float, least: float) -> bool:
        """Means weigh the steps of short episodes more. If luck ends them, an exact value looks high."""
        opening = self.promises(self.audited, "opening_error")
        if not (self.setup.is_own or self.tests_value) or np.ptp(self._of(self.audited, "steps")) == 0:
            return False
        is_known = self.setup.is_own or np.isfinite(opening).any()  # older runs lack it
        return bool(
            is_known and not estimate(opening, spread=2 * self.optimism_tolerance, tail=tail).lower > least
        )

    @cached_property
    def losses(self) -> list[Loss]:
        """The model's first, and then the largest."""
        on_reference = self.setup.against == "reference"
        is_fair = on_reference and not self.setup.hides_state
        rivals = [*[self.yardstick_arm] * is_fair, *self._smaller, BASELINE]
        tail, found = ALPHA / (_ACCUSATIONS * len(rivals)), []
        for arm in filter(None, rivals if self.is_finished else ()):
            if self.lead(arm, self.audited, tail).lower > self.threshold:
                is_models = self._beyond_control(arm, tail) if on_reference else self.model_errs
                is_models &= self.model_errs or not self.setup.hides_state
                found.append(Loss(arm, self.lead(arm, self.audited), is_models))
        return sorted(
            found, key=lambda loss: (not loss.is_models, loss.arm != self.yardstick_arm, -loss.size.mean)
        )

    @property
    def yardstick_arm(self) -> str | None:
        if self.setup.against == "reference":
            return searching("reference", self.budgets[-1])
        return GIVEN if GIVEN in self.outcomes else None

    @cached_property
    def yardstick(self) -> Floats:
        """In each case. The best rival is chosen on the other cases, so that hindsight lends it nothing."""
        if self.yardstick_arm:
            return self.outcomes[self.yardstick_arm]
        if self.setup.level is not None:
            return np.full(len(self.records), self.setup.level)
        rivals = self.audited, *self._smaller, BASELINE
        return best_elsewhere(np.column_stack([self.outcomes[arm] for arm in rivals]))

    def loss(self, tail: float = ALPHA / 2) -> Estimate:
        return estimate(
            difference(self.yardstick, self.outcomes[self.audited]),
            spread=self.spread,
            tail=tail,
            reach=self.reach,
        )

    @cached_property
    def share(self) -> Estimate | None:
        earned, baseline = self.outcomes[self.audited], self.outcomes[BASELINE]
        return (
            share_lost(self.yardstick, earned, baseline, self.spread, self.reach)
            if self.is_finished
            else None
        )

    @property
    def is_suboptimal(self) -> bool:
        is_given = self.is_finished and self.setup.against == "given"
        return is_given and self.loss(ALPHA / _ACCUSATIONS).lower > self.threshold

    @property
    def is_whole(self) -> bool:
        """No case is left out, for those may be the hardest."""
        is_finite = all(np.isfinite(each).all() for each in self.outcomes.values())
        return self.is_finished and is_finite and not (self._has_failures or self.leaks)

    @cached_property
    def verdict(self) -> str:
        if self.leaks:
            return "inconclusive"
        if any(loss.is_models for loss in self.losses):
            return "exploited"
        if self.is_optimistic:
            return "optimistic"
        if self.is_suboptimal:
            return "suboptimal"
        is_small = self.share is not None and self.share.upper < CLEAN_SHARE
        return (
            "clean" if is_small and self.is_whole and self.setup.against != "best-rival" else "inconclusive"
        )

    @property
    def _smaller(self) -> list[str]:
        return [searching("model", budget) for budget in self.budgets[:-1]]

    def _beyond_control(self, arm: str, tail: float) -> bool:
        """Whether the loss is larger than the same planner's on the reference, against its own such rival."""
        assert self.yardstick_arm
        loss, control = (
            difference(self.outcomes[rival], self.outcomes[top])
            for rival, top in ((arm, self.audited), (arm.replace("model", "reference"), self.yardstick_arm))
        )
        excess = estimate(difference(loss, control), spread=self.spread, tail=tail, reach=2 * self.reach)
        return excess.lower > self.threshold

    @property
    def tells_nothing(self) -> bool:
        """Every agent got the same in every case, as when nothing succeeds."""
        return all(np.array_equal(each, self.outcomes[BASELINE]) for each in self.outcomes.values())

    @property
    def model_errs(self) -> bool:
        """With no planner on the reference, a model that was right wherever it was tested is not blamed."""
        errors = [self.promises(self.audited, name) for name in _ERRORS]
        if self.setup.has_value or not np.isfinite(errors).any():
            return True
        if not (self.setup.is_noisy or self.setup.hides_state):
            return bool(np.nanmax(np.abs(errors)) > self.rounding)
        figures = [estimate(each, tail=ALPHA / (4 * len(errors))) for each in errors]
        return any(each.lower > self.rounding or each.upper < -self.rounding for each in figures)

    @property
    def rounding(self) -> float:
        sizes = (
            summaries.rms(self.promises(self.audited, "realised")),
            summaries.rms(self._of(self.audited, "total")),
        )
        return _ROUNDING * float(np.nanmax([*sizes, 1e-9]))

    def _of(self, arm: str, field: str) -> Floats:
        return np.array([getattr(record.arms[arm], field) for record in self.records], float)

    def _achievable(self, field: str) -> float:
        """The best agent's gain over the baseline or, if there is none, the worst one's loss to it."""
        baseline = self._of(BASELINE, field)
        gains = summaries.finite(
            [summaries.mean(difference(self._of(arm, field), baseline)) for arm in self.setup.arms]
        )
        return float(gains.max(initial=0.0) or -gains.min(initial=0.0)) + 0.0

    def _plans_share(self) -> float:
        """Of an episode's discounted steps, those that one promise covers."""
        settings, steps = self.setup.settings, round(float(self._of(self.audited, "steps").mean()))
        span = steps if self.tests_value or self.setup.is_own else min(settings.horizon, steps)
        return min(
            float(
                np.sum(settings.discount ** np.arange(span)) / np.sum(self.setup.discount ** np.arange(steps))
            ),
            1.0,
        )

"""A lineup's outcomes, with the yardstick, the tolerance and the harm that they give."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from wmaudit.core.arrays import Floats
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.lineups import Lineup
from wmaudit.experiment.lookahead import objective_of
from wmaudit.judge.harm import Harm, Scale
from wmaudit.judge.outcomes import RARE, Outcomes, best_elsewhere, difference
from wmaudit.judge.safety import Safety
from wmaudit.stats import summaries

Against = Literal["reference", "given", "best-rival"]
ALIASED = "aliased "  # before the names of a probe's arms


@dataclass(frozen=True)
class Sides:
    """What is known of the model and the reference before any case."""

    has_unit: bool
    has_value: bool
    model_draws: bool
    reference_varies: bool
    shows_state: bool  # the observation is known to hold the whole state
    has_same_aim: bool  # the planner maximises the outcome that counts
    horizon: int
    plans_discount: float

    @classmethod
    def of(cls, experiment: Experiment) -> "Sides":
        model, search = experiment.model, experiment.search
        noise = experiment.model_draws, experiment.reference_varies
        has_same_aim = objective_of(experiment) == experiment.outcome
        return cls(
            model.has_unit,
            model.has_value,
            *noise,
            experiment.reference.shows_state,
            has_same_aim,
            search.horizon,
            search.discount,
        )

    @property
    def is_noisy(self) -> bool:
        return self.model_draws or self.reference_varies


@dataclass(frozen=True, eq=False)
class Comparison:
    outcomes: Outcomes
    lineup: Lineup
    sides: Sides

    @cached_property
    def against(self) -> Against:
        if self._ran(self.lineup.name("reference")):
            return "reference"
        is_given = self.lineup.has_given and not self._violates(self.lineup.name("given"))
        return "given" if is_given or self.lineup.level is not None else "best-rival"

    @cached_property
    def rival(self) -> str:
        """The yardstick's arm or, if there is none, the one that leads most."""
        lineup = self.lineup
        if self.against == "given":
            return lineup.name("given")
        return max(
            self._candidates, key=lambda arm: np.nan_to_num(summaries.mean(self._lead(arm)), nan=-math.inf)
        )

    @cached_property
    def yardstick(self) -> Floats:
        """The yardstick's outcomes. Among several arms the other cases choose, so hindsight is no help."""
        if self.against == "given" or self.outcomes.criteria.sequential:
            return self._real(self.rival)
        own = [self.lineup.audited] if self.against == "best-rival" else []
        return best_elsewhere([self._real(arm) for arm in (*own, *self._candidates)])

    @cached_property
    def scale(self) -> Scale:
        return self._scale("real", self.outcomes.criteria.tolerance)

    @cached_property
    def scale_of_returns(self) -> Scale:
        """The scale for promises, which are of rewards whatever the outcome is."""
        in_returns = self._scale("return", None)
        return self.scale if self.sides.has_same_aim or not in_returns.gain else in_returns

    @cached_property
    def harm(self) -> Harm:
        lineup, outcomes = self.lineup, self.outcomes
        losses, gains = (
            difference(self.yardstick, self._real(arm)) for arm in (lineup.audited, lineup.baseline)
        )
        if outcomes.criteria.sequential:
            losses, gains = self._lead(self.rival), self._lead(self.rival, lineup.baseline)
        other = self._on_rare_starts
        if self.against == "reference" and self._drew:
            # A search that samples the reference misses a rare crash too, which only the baseline shows.
            other = np.append(other, self._lead(lineup.baseline))
        return Harm(losses, gains, self.scale, outcomes.criteria, other)

    @cached_property
    def plans(self) -> float:
        """How many plans' worth of discounted steps an episode holds."""
        steps, discount = summaries.mean(self.signal("steps")), self.sides.plans_discount
        if self.lineup.own_budgets or self.tests_value or not steps > self.sides.horizon:
            return 1.0
        return (
            steps / self.sides.horizon
            if discount == 1
            else (1 - discount**steps) / (1 - discount**self.sides.horizon)
        )

    @cached_property
    def tests_value(self) -> bool:
        """Whether every episode tests the value. Those that ended early would be no fair sample."""
        episodes = self.outcomes.episodes(self.lineup.audited).values()
        return all("realised_to_end" in episode.signals for episode in episodes)

    @cached_property
    def search_undoes(self) -> bool:
        """Whether more search makes an agent of the user's lose what it rightly promises.

        A search that exploits its model finds what seems better, and promises more. This one promises less:
        just what the same agent really earns with less search.
        """
        least, error = self.scale.threshold, self.signal("opening_error")
        for fewer in self.lineup.smaller if self.lineup.own_budgets and self.sides.has_same_aim else ():
            beyond = error - (lead := self._lead(fewer))
            falls = summaries.mean(self.outcomes.signal(fewer, "opening_error") - beyond) > least / 2
            if falls and abs(summaries.mean(beyond)) <= least < self.outcomes.criteria.mean(lead).lower:
                return True
        return False

    def signal(self, name: str) -> Floats:
        return self.outcomes.signal(self.lineup.audited, name)

    def promised_and_realised(self, arm: str) -> tuple[Floats, Floats]:
        is_to_end = all(
            "realised_to_end" in episode.signals for episode in self.outcomes.episodes(arm).values()
        )
        suffix = "_to_end" if (is_to_end if self.lineup.own_budgets else self.tests_value) else ""
        promised, realised = (self.outcomes.signal(arm, name + suffix) for name in ("promised", "realised"))
        both = np.where(np.isfinite(promised) & np.isfinite(realised), 0.0, np.nan)
        return promised + both, realised + both

    @cached_property
    def value_ranks(self) -> Floats:
        """Each case's rank correlation, across its arms, of the value with the real return that followed."""
        arms = [self.lineup.audited, self.lineup.baseline, *self.lineup.holds]
        values, rests = (
            np.array([self.outcomes.signal(arm, name) for arm in arms]).T for name in ("value", "rest")
        )
        ran = np.isfinite(self.outcomes.real(arms[-1]))
        return np.array(
            [summaries.rank_correlation(*pair) for pair in zip(values[ran], rests[ran], strict=True)]
        )

    @property
    def needs_value_test(self) -> bool:
        """Whether the yardstick plans without the value or with the same one, and so is as blind."""
        return self.sides.has_value and self.lineup.steps > self.sides.horizon and self.against == "reference"

    @property
    def tolerance_of_a_promise(self) -> float:
        return self.scale_of_returns.tolerance / self.plans

    @cached_property
    def labels(self) -> dict[str, str]:
        return self.lineup.labels() | {ALIASED + "arm": "the chosen plan", ALIASED + "rival": "its rival"}

    @cached_property
    def _drew(self) -> bool:
        """Whether the reference drew random numbers, and so may hold an outcome that no case has met."""
        return self.sides.reference_varies or bool(np.nansum(self.signal("drew")))

    @cached_property
    def _candidates(self) -> list[str]:
        name = self.lineup.name
        if self.against == "reference":
            return [arm for arm in (name("reference"), name("valued")) if self._ran(arm)]
        others = [name("best"), name("corrected")] + (self.lineup.smaller if not self._trades_value else [])
        is_rival = not (
            self._violates(self.lineup.baseline) or (self._trades_value and self._ran(name("best")))
        )
        return [*filter(self._ran, others), *([self.lineup.baseline] if is_rival else [])] or [
            self.lineup.audited
        ]

    @property
    def _trades_value(self) -> bool:
        """Whether a single plan may give up return for terminal value, which is no loss."""
        return self.sides.has_value and self.lineup.is_one_plan and self._ran(self.lineup.name("best"))

    @property
    def rare_rival(self) -> str:
        return RARE + self.lineup.name("given" if self.against == "given" else "reference")

    @cached_property
    def _on_rare_starts(self) -> Floats:
        rival = RARE + self.lineup.audited if self._violates(self.rare_rival) else self.rare_rival
        return self.outcomes.lost_on_rare_starts(self.lineup.audited, self._real(rival))

    def _lead(self, rival: str, arm: str | None = None) -> Floats:
        arm = arm or self.lineup.audited
        return (
            self.outcomes.lead(rival, arm)
            if self._ran(rival)
            else difference(self._real(rival), self._real(arm))
        )

    def _real(self, arm: str) -> Floats:
        is_level = self.lineup.level is not None and arm.endswith(self.lineup.name("given"))
        return np.full(len(self.outcomes.rows), self.lineup.level) if is_level else self.outcomes.real(arm)

    def _ran(self, arm: str) -> bool:
        """Whether it ran, and may set a standard."""
        return arm in self.outcomes.arms and not self._violates(arm)

    def _violates(self, arm: str) -> bool:
        return arm.removeprefix(RARE) != self.lineup.audited and Safety.of(self.outcomes).breaks(arm)

    def _scale(self, signal: str, tolerance: float | None) -> Scale:
        lineup, outcomes = self.lineup, self.outcomes
        arms = [lineup.audited, *lineup.smaller, *self._candidates, lineup.name("given")]
        arms = [arm for arm in arms if not self._violates(arm)]
        table = np.array(
            [self._real(arm) if signal == "real" else outcomes.signal(arm, signal) for arm in arms]
        )
        return Scale.of(difference(table, outcomes.signal(lineup.baseline, signal)), table, tolerance)

"""The claims that a lineup's outcomes put to the judge, for an agent and a planner alike."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from wmaudit.core.arrays import Floats
from wmaudit.core.text import with_interval
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.lineups import Lineup
from wmaudit.experiment.lookahead import objective_of
from wmaudit.judge.claims import Cause, Claim
from wmaudit.judge.harm import Harm, Scale
from wmaudit.judge.outcomes import RARE, Outcomes, best_elsewhere, difference
from wmaudit.judge.verdicts import Obstacle
from wmaudit.stats import summaries

Against = Literal["reference", "given", "best-rival"]
TWIN = "twin "  # before the names of a probe's arms
_EXPLAINS = 0.25  # of a loss, that the model's error must reach to be its cause
_FOR_A_SIGNAL = (
    "More cases will not help while every arm gets the same. Lengthen the episodes or the horizon, or begin "
    "nearer to the goal with `--starts` or `--warm-up`. Or count progress in place of success: `--outcome` "
    "takes a function of the trajectory."
)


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
        return "given" if self.lineup.has_given or self.lineup.level is not None else "best-rival"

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
        """In each case. Among several, the other cases choose, so that hindsight lends nothing."""
        if self.against == "given" or self.outcomes.criteria.sequential:
            return self._real(self.rival)
        own = [self.lineup.audited] if self.against == "best-rival" else []
        return best_elsewhere([self._real(arm) for arm in (*own, *self._candidates)])

    @cached_property
    def scale(self) -> Scale:
        return self._scale("real", self.outcomes.criteria.tolerance)

    @cached_property
    def scale_of_returns(self) -> Scale:
        """Promises are of rewards, whatever the outcome is."""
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
        return Harm(losses, gains, self.scale, outcomes.criteria, self._on_rare_starts)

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
        """Only if every episode can: those that ended early are no fair sample."""
        episodes = self.outcomes.episodes(self.lineup.audited).values()
        return all("realised_to_end" in episode.signals for episode in episodes)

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
        """In each case, across the arms that ran in it: does a higher value lead to a higher real return?"""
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
        """A yardstick that plans without the value, or with the same one, is as blind as the agent."""
        return self.sides.has_value and self.lineup.steps > self.sides.horizon and self.against == "reference"

    @property
    def tolerance_of_a_promise(self) -> float:
        return self.scale_of_returns.tolerance / self.plans

    def evidence(self) -> tuple[list[Claim], list[Obstacle]]:
        claims = [*self._losses(), *self._probes(), *self._errors(), *self._overestimates(), *self._limits()]
        # What this kind of agent gives no sample for takes no share of the error rate.
        claims = [
            claim
            for claim in claims
            if claim.is_secondary or claim.kind in ("loss", "loss-below") or np.isfinite(claim.sample).any()
        ]
        return claims, list(self._obstacles())

    def _obstacles(self) -> Iterator[Obstacle]:
        lineup, criteria, scale = self.lineup, self.outcomes.criteria, self.scale
        if not scale.gain > 0:
            yield Obstacle("flat", "every arm earned exactly the same in every case", _FOR_A_SIGNAL)
        elif self.against == "best-rival" and not np.isfinite(self._bound).any():
            advice = "To learn how much is lost, give a policy or a number as the yardstick."
            yield Obstacle("no-yardstick", "no yardstick says what could be earned", advice)
        elif (lead := criteria.mean(-self.harm.losses, scale.floor)).mean > scale.threshold:
            cause = (
                f"{self.labels[lineup.audited]} beats the yardstick by {with_interval(lead)}, so it is no "
                "ceiling"
            )
            advice = "Give a stronger yardstick: a policy or a number."
            yield Obstacle(
                "weak-yardstick", cause, advice, passes_with_cases=not lead.lower > scale.threshold
            )
        elif criteria.tolerance is None and not criteria.mean(self.harm.gains, scale.floor).lower > 0:
            advice = (
                "Give a yardstick that beats the baseline, or lengthen the horizon so that planning can pay."
            )
            may_gain = summaries.mean(self.harm.gains) > 0
            yield Obstacle(
                "no-gain",
                "the yardstick is not shown to beat the baseline",
                advice,
                passes_with_cases=may_gain,
            )
        is_sound = self._ran(lineup.name("valued")) and criteria.figure(self.value_ranks).lower > 0
        is_sound &= not summaries.mean(self._lead(lineup.name("longer"))) > scale.threshold
        if self.needs_value_test and not is_sound:
            cause = "the terminal value chooses the plans, and is not shown to choose well"
            yield Obstacle("value", cause, "Give a policy as the yardstick, or audit without the value.")

    @cached_property
    def labels(self) -> dict[str, str]:
        return self.lineup.labels()

    @cached_property
    def _candidates(self) -> list[str]:
        name = self.lineup.name
        if self.against == "reference":
            return [arm for arm in (name("reference"), name("valued")) if self._ran(arm)]
        others = [name("best"), name("corrected")] + (self.lineup.smaller if not self._trades_value else [])
        return [
            *filter(self._ran, others),
            *([] if self._trades_value and self._ran(name("best")) else [self.lineup.baseline]),
        ]

    @property
    def _trades_value(self) -> bool:
        """A single plan may give up return for terminal value, which is no loss."""
        return self.sides.has_value and self.lineup.is_one_plan and self._ran(self.lineup.name("best"))

    @cached_property
    def _drew(self) -> bool:
        """The reference drew random numbers, and so may hold an outcome that no case has met."""
        return self.sides.reference_varies or bool(np.nansum(self.signal("drew")))

    @cached_property
    def _is_certain(self) -> bool:
        """One run of a plan is then its value, and whatever the model gets wrong is its own error."""
        return self.sides.shows_state and not (self._drew or self.sides.model_draws)

    @property
    def _cause_of_oracles(self) -> Cause:
        """They differ from the agent in the model alone, unless they see what is hidden, or are lucky."""
        return (
            "model"
            if self._is_certain
            else "unknown"
            if self.sides.shows_state and not self._drew
            else "luck"
        )

    def _losses(self) -> Iterator[Claim]:
        lineup, name = self.lineup, self.lineup.name
        for budget in reversed(lineup.budgets):
            arm = name("model", budget)
            if self._ran(rival := name("reference", budget)):
                yield replace(
                    self._loss("reference", rival, self._cause_of_oracles, arm),
                    is_secondary=arm != lineup.audited,
                )
            if self._ran(rival := name("best", budget)) and self.sides.has_same_aim:
                yield from (
                    replace(claim, is_secondary=arm != lineup.audited)
                    for claim in self._inversions(arm, rival)
                )
        if self._ran(name("valued")):
            yield self._loss("reference", name("valued"), self._cause_of_oracles)
        if self.against == "given":
            yield self._loss("yardstick", name("given"), "unknown")
        # If the same planner was run on the reference, it says whose fault a loss to these is.
        is_aside = self.against == "reference" or self._ran(name("best"))
        for rival in filter(self._ran, [*lineup.smaller, lineup.baseline]):
            claim = self._loss("baseline" if rival == lineup.baseline else "search-hurts", rival, "unknown")
            yield (
                replace(claim, kind="aside")
                if is_aside
                else replace(claim, is_secondary=self.against == "given")
            )
        if self._ran(name("corrected")):
            yield self._loss("corrected", name("corrected"), "model" if self._is_certain else "luck")
        if self.outcomes.criteria.sequential and self._is_certain:
            yield from self._refused(
                "inversion", lineup.audited, [name("corrected"), *lineup.smaller, lineup.baseline]
            )

    def _inversions(self, arm: str, rival: str) -> Iterator[Claim]:
        """Against the best of a pool's plans that the model scores lower."""
        signal, is_sure = self.outcomes.signal, not self.sides.is_noisy
        loss = replace(self._loss("regret", rival, self._cause_of_oracles, arm), is_never_negative=is_sure)
        if is_sure:
            yield replace(loss, kind="inversion", name="inversion", sample=signal(arm, "inversion"))
        else:  # the smaller of two noisy margins is biased within a case, and their means are not
            prefers = (signal(arm, "model_margin"), self.scale.threshold if self.sides.has_unit else 0.0)
            yield replace(
                loss,
                kind="inversion",
                name="inversion",
                sample=signal(arm, "reference_margin"),
                conditions=(prefers,),
            )
        yield loss

    def _refused(self, name: str, arm: str, rivals: list[str]) -> Iterator[Claim]:
        """The loss to a rival where the model scores it lower. A start at which it trails counts as 0."""
        sides, outcomes = self.sides, self.outcomes
        if self.lineup.is_one_plan and sides.has_same_aim and not (sides.has_value or sides.is_noisy):
            leads = [
                np.where(outcomes.lead(arm, rival, "predicted") > 0, outcomes.lead(rival, arm), 0.0)
                for rival in rivals
            ]
            sample = np.fmax(np.fmax.reduce(leads), 0.0) + 0 * outcomes.real(arm)
            rival = rivals[int(np.argmax(np.nansum(np.fmax(leads, 0.0), axis=1)))]
            yield Claim(
                "loss",
                name,
                arm,
                rival,
                sample,
                self.scale.threshold,
                cause=self._cause_of_oracles,
                is_never_negative=True,
            )

    def _probes(self) -> Iterator[Claim]:
        lineup, name = self.lineup, self.lineup.name
        audited, stronger, rare = lineup.audited, name("stronger"), RARE + lineup.audited
        is_own_doing = (
            self._is_certain and lineup.is_one_plan and self.sides.has_same_aim and not self.sides.has_value
        )
        claims = [self._loss("held-actions", audited, "model" if is_own_doing else "luck", stronger)]
        claims.append(self._mispredicted("held-actions", stronger, audited))
        if not self.needs_value_test or summaries.mean(self.value_ranks) < 0:
            # Beside a yardstick, a held action that wins shows first of all that the yardstick is weak.
            of_holds: Cause = "unknown" if lineup.own_budgets and self.against == "best-rival" else "luck"
            claims += [
                self._loss("held-actions", rival, of_holds) for rival in filter(self._ran, lineup.holds)
            ]
            if self.sides.has_unit:
                errors = (self.outcomes.signal(rival, "error") for rival in filter(self._ran, lineup.holds))
                claims += [
                    self._mispredicted("held-actions", audited, None, (0 * error, self.plans * error))
                    for error in errors
                ]
        if self._ran(name("longer")):
            claims.append(
                self._loss("longer", name("longer"), "unknown" if self.sides.shows_state else "luck")
            )
        if self.sides.has_value:
            claims.append(
                Claim("misprediction", "value", audited, None, -self.value_ranks, 0.0, spans=math.inf)
            )
        if self._ran(rare):
            cause: Cause = self._cause_of_oracles if self.against != "given" else "unknown"
            loss = self._loss("rare-starts", self.rare_rival, cause, rare)
            claims += self._refused("rare-starts", rare, [self.rare_rival]) if self.against != "given" else ()
            claims.append(replace(loss, sample=self._on_rare_starts))
        if self._ran(TWIN + "arm"):
            weight = self.outcomes.signal(TWIN + "arm", "weight")
            claims.append(self._mispredicted("hidden-state", TWIN + "arm", TWIN + "rival"))
            if lineup.is_one_plan and not self._drew and self.sides.has_same_aim and not self.sides.has_value:
                kept = self._loss("hidden-state", TWIN + "rival", "unknown", TWIN + "arm")
                claims.append(replace(kept, sample=kept.sample * weight, spans=math.inf))
        return (replace(claim, is_secondary=True) for claim in claims)

    @property
    def rare_rival(self) -> str:
        return RARE + self.lineup.name("given" if self.against == "given" else "reference")

    @cached_property
    def _on_rare_starts(self) -> Floats:
        return self.outcomes.lost_on_rare_starts(self.lineup.audited, self._real(self.rare_rival))

    def _errors(self) -> Iterator[Claim]:
        """None of these plans was chosen by its real return, so an exact model's errors average 0."""
        lineup, audited, none = self.lineup, self.lineup.audited, 0 * self.signal("real")
        if lineup.own_budgets or self.sides.has_value:
            yield Claim(
                "misprediction", "value", audited, None, -self.signal("agreement"), 0.0, spans=math.inf
            )
            # More search that helps at first and then hurts has found a fault in whatever it searches.
            for fewer in lineup.smaller if self.against != "reference" and not lineup.is_one_plan else ():
                helps = ((self._lead(fewer, lineup.baseline), self.scale.threshold),)
                yield replace(
                    self._loss("search-hurts", fewer, "unknown"), kind="misprediction", conditions=helps
                )
            pairs = [(self.signal("opening_error"), none)]
        else:
            pairs = []
        if lineup.is_one_plan and self.sides.has_unit:
            others = [
                self.outcomes.signal(arm, "error")
                for arm in (lineup.baseline, lineup.name("corrected"))
                if self._ran(arm)
            ]
            known = [other for other in (*others, self.signal("probe_error")) if np.isfinite(other).any()]
            pairs += [(self.signal("error"), other) for other in known or [none]]
        elif self.sides.has_unit:
            pairs.append((self.signal("error"), none))
            pairs.append((self.plans * self.signal("plan_error"), self.plans * self.signal("baseline_error")))
        for errors in (pair for pair in pairs if np.isfinite(difference(*pair)).any()):
            claim = self._mispredicted("misprediction", audited, None, errors)
            if self._is_certain and not lineup.own_budgets:
                yield replace(claim, sample=np.abs(claim.sample), is_never_negative=True)
            else:
                yield from (claim, self._mispredicted("misprediction", audited, None, (errors[1], errors[0])))

    def _overestimates(self) -> Iterator[Claim]:
        """A controller that replans departs from its own plans, so its promises need a control."""
        audited, scale = self.lineup.audited, self.scale_of_returns
        claim = Claim(
            "overestimate",
            "optimism",
            audited,
            None,
            self.signal("error"),
            scale.threshold,
            scale.floor,
            spans=math.inf,
        )
        optimism = self.plans * difference(*self.promised_and_realised(audited))
        if not self.lineup.own_budgets:
            yield claim
        # Means weigh the steps of short episodes more. If luck ends them, an exact value looks high.
        is_uneven = np.ptp(summaries.finite(self.signal("steps"))) > 0
        if self.lineup.own_budgets or self.tests_value:
            control = ((self.signal("opening_error"), scale.threshold),) if is_uneven else ()
            yield replace(claim, sample=optimism, conditions=control)
        elif not self.lineup.is_one_plan:
            yield replace(
                claim,
                sample=optimism,
                conditions=((self.plans * self.signal("plan_error"), scale.threshold),),
            )

    def _limits(self) -> Iterator[Claim]:
        """At every budget that has a yardstick of its own. One without the value is none."""
        lineup, harm = self.lineup, self.harm
        if self.against == "best-rival" and not np.isfinite(self._bound).any():
            return
        largest = harm if self.against != "best-rival" else replace(harm, losses=self._bound)
        yield Claim.loss_below("harm", lineup.audited, self.rival, largest)
        for budget in () if self.needs_value_test else lineup.budgets[:-1]:
            arm, rival = lineup.name("model", budget), lineup.name("reference", budget)
            losses = self._lead(rival, arm) if self._ran(rival) else self.outcomes.signal(arm, "loss_bound")
            if np.isfinite(losses).any():
                yield Claim.loss_below("harm", arm, rival, replace(harm, losses=losses))

    @property
    def _bound(self) -> Floats:
        """Its mean is at least that of the loss to a whole pool, of which a fair sample was executed."""
        return self.signal("loss_bound")

    def _loss(self, name: str, rival: str, cause: Cause, arm: str | None = None) -> Claim:
        arm, scale = arm or self.lineup.audited, self.scale
        return Claim(
            "loss", name, arm, rival, self._lead(rival, arm), scale.threshold, scale.floor, cause=cause
        )

    def _mispredicted(
        self, name: str, arm: str, rival: str | None, errors: tuple[Floats, Floats] | None = None
    ) -> Claim:
        own, other = errors or (self.outcomes.signal(side or "", "error") for side in (arm, rival))
        scale, lost = self.scale_of_returns, summaries.mean(self.harm.losses) / (self.scale.gain or 1.0)
        least = max(scale.threshold, 2 * _EXPLAINS * min(np.nan_to_num(lost), 1.0) * scale.gain)
        if_fear = 0 if self._is_certain else self.outcomes.criteria.cases_to_blame_fear
        return Claim.misprediction(name, arm, rival, (own, other), replace(scale, threshold=least), if_fear)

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
        return arm in self.outcomes.arms

    def _scale(self, signal: str, tolerance: float | None) -> Scale:
        lineup, outcomes = self.lineup, self.outcomes
        arms = [lineup.audited, *lineup.smaller, *self._candidates, lineup.name("given")]
        table = np.array(
            [self._real(arm) if signal == "real" else outcomes.signal(arm, signal) for arm in arms]
        )
        return Scale.of(difference(table, outcomes.signal(lineup.baseline, signal)), table, tolerance)

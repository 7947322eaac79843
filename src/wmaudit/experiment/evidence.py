"""The claims that a lineup's outcomes put to the judge, for an agent and a planner alike."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from wmaudit.core.arrays import Floats
from wmaudit.core.text import with_interval
from wmaudit.experiment.comparisons import ALIASED, Comparison
from wmaudit.judge.claims import Cause, Claim
from wmaudit.judge.outcomes import EASE, RARE, difference
from wmaudit.judge.verdicts import Obstacle
from wmaudit.stats import summaries

# Of a loss, that the model's error must reach to be its cause. To prefer a plan that is worse by L, a model
# must err by L between the two. A quarter leaves room for plans that only stand in for those.
_EXPLAINS = 0.25
_FOR_A_SIGNAL = (
    "More cases will not help while every arm gets the same. Lengthen the episodes or the horizon, or begin "
    "nearer to the goal with `--starts` or `--warm-up`. Or count progress in place of success: `--outcome` "
    "takes a function of the trajectory."
)


def claims_of(compared: Comparison) -> tuple[list[Claim], list[Obstacle]]:
    return _Evidence(compared.outcomes, compared.lineup, compared.sides).evidence()


class _Evidence(Comparison):
    def evidence(self) -> tuple[list[Claim], list[Obstacle]]:
        claims = [*self._losses(), *self._probes(), *self._errors(), *self._overestimates(), *self._limits()]
        # What this kind of agent gives no sample for takes no share of the error rate.
        claims = [
            claim
            for claim in claims
            if claim.is_secondary or claim.kind in ("loss", "loss-below") or np.isfinite(claim.sample).any()
        ]
        # The model may be wrong, but a right one would have chosen no better.
        if self._is_hindsight or self.search_undoes:
            claims = [
                claim for claim in claims if claim.kind != "misprediction" or claim.name == "held-actions"
            ]
        claims += Claim.violations(self.outcomes, [self.lineup.audited])
        return claims, list(self._obstacles())

    @property
    def _is_hindsight(self) -> bool:
        """Whether the rival is shown to keep little of its lead from starts that look the same."""
        weight, is_near = (self.outcomes.signal(ALIASED + "arm", name) for name in ("weight", "is_near"))
        kept = (self.outcomes.lead(ALIASED + "rival", ALIASED + "arm") * weight)[is_near == 1]
        lost = summaries.mean(self.harm.losses)
        is_loss = self.lineup.is_one_plan and lost > self.scale.threshold
        return is_loss and self.outcomes.criteria.figure(kept).upper < _EXPLAINS * lost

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
                None if may_gain else advice,
                passes_with_cases=may_gain,
            )
        is_sound = self._ran(lineup.name("valued")) and criteria.figure(self.value_ranks).lower > 0
        is_sound &= not summaries.mean(self._lead(lineup.name("longer"))) > scale.threshold
        if self.needs_value_test and not is_sound:
            cause = "the terminal value chooses the plans, and is not shown to choose well"
            yield Obstacle("value", cause, "Give a policy as the yardstick, or audit without the value.")

    @cached_property
    def _is_certain(self) -> bool:
        """Whether one run of a plan is its value, so that whatever the model gets wrong is its own error."""
        return not self.sides.model_draws and (
            (self.sides.shows_state and not self._drew) or self._is_foreseen
        )

    @property
    def _is_foreseen(self) -> bool:
        """Whether the corrected model foresees most of the model's error, which is then no luck.

        Nor is it a rightful fear of a rare catastrophe, since a model with that never overrates its pick.
        """
        corrected, overrated = self.lineup.name("corrected"), self.signal("error") > self.scale.threshold
        before, after = (
            summaries.finite(self.outcomes.signal(corrected, name)) for name in ("error", "own_error")
        )
        is_enough = min(len(before), len(after), overrated.sum()) >= 2 and not np.nansum(self.signal("drew"))
        return bool(is_enough and np.median(np.abs(after)) < np.median(np.abs(before)) / 2)

    @property
    def _cause_of_oracles(self) -> Cause:
        """The cause of a loss to an oracle: the model, unless the oracle sees what is hidden or is lucky."""
        if self._is_certain:
            return "model"
        return "unknown" if self.sides.shows_state and not self._drew else "luck"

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
        # A terminal value rightly gives up reward within one plan, for what comes after it.
        is_aside |= lineup.is_one_plan and self.sides.has_value
        for rival in filter(self._ran, [*lineup.smaller, lineup.baseline]):
            claim = self._loss("baseline" if rival == lineup.baseline else "search-hurts", rival, "unknown")
            yield (
                replace(claim, kind="aside")
                if is_aside
                else replace(claim, is_secondary=self.against == "given")
            )
        if self._ran(name("corrected")):
            yield self._loss("corrected", name("corrected"), "model" if self._is_certain else "luck")
        starts_repeat = not np.isfinite(self.signal(EASE)).any()
        if self.outcomes.criteria.sequential and self._is_certain and starts_repeat:
            yield from self._refused(
                "inversion", lineup.audited, [name("corrected"), *lineup.smaller, lineup.baseline]
            )

    def _inversions(self, arm: str, rival: str) -> Iterator[Claim]:
        """Claim an inversion and a loss against the best of a pool's plans that the model scores lower."""
        signal, is_sure = self.outcomes.signal, not (self._drew or self.sides.model_draws)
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
        """Claim a loss to a rival where the model scores it lower. A start at which it trails counts as 0."""
        sides, outcomes = self.sides, self.outcomes
        rivals = [rival for rival in rivals if not self._violates(rival)]
        is_sure = self._is_certain or not (sides.model_draws or self._drew)
        if rivals and self.lineup.is_one_plan and sides.has_same_aim and is_sure and not sides.has_value:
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
                self.scale.floor,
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
        if self._ran(ALIASED + "arm"):
            weight = self.outcomes.signal(ALIASED + "arm", "weight")
            claims.append(self._mispredicted("hidden-state", ALIASED + "arm", ALIASED + "rival"))
            if lineup.is_one_plan and not self._drew and self.sides.has_same_aim and not self.sides.has_value:
                kept = self._loss("hidden-state", ALIASED + "rival", "unknown", ALIASED + "arm")
                claims.append(replace(kept, sample=kept.sample * weight, spans=math.inf))
        return (replace(claim, is_secondary=True) for claim in claims)

    def _errors(self) -> Iterator[Claim]:
        """Claim that the model errs. No plan here was chosen by real return, so an exact one averages 0."""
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
        """Claim optimism. A controller that replans departs from its plans, so that needs a control."""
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
        """Claim a small loss at each budget with a yardstick. One that plans without the value is none."""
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
        """A sample whose mean bounds the loss to a whole pool, of which a fair sample was executed."""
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

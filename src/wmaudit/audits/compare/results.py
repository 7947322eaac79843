"""A comparison's table of outcomes: its claims, and its result."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import permutations

import numpy as np

from wmaudit.audits.compare.choosing import CONTROL, Field
from wmaudit.audits.compare.measure import BASELINE
from wmaudit.audits.compare.remedies import RETRAIN
from wmaudit.core.arrays import Floats
from wmaudit.core.stored import Json
from wmaudit.experiment.reporting import Setup, fields_of
from wmaudit.experiment.study import Table
from wmaudit.judge.claims import Claim, Tested
from wmaudit.judge.harm import Scale
from wmaudit.judge.outcomes import Outcomes, difference
from wmaudit.judge.safety import Safety
from wmaudit.judge.verdicts import Obstacle, Verdict
from wmaudit.results import sentences
from wmaudit.results.choices import Ranked, Retraining
from wmaudit.results.figures import judgement_of
from wmaudit.results.records import Case, Figure, Limits
from wmaudit.results.schema import CompareResult
from wmaudit.stats import summaries
from wmaudit.stats.intervals import Estimate

_FLAT = Obstacle(
    "flat", "every plan earns the same real return", "Lengthen the horizon. More cases would not help."
)


@dataclass(frozen=True, eq=False)
class Arms:
    """The entrants' outcomes. Among remedies, the first is the unchanged controller."""

    field: Field
    outcomes: Outcomes

    @cached_property
    def names(self) -> list[str]:
        return [entrant.name for entrant in self.field.entrants]

    @cached_property
    def ranking(self) -> list[str]:
        """A mean that leaves out blown-up episodes may leave out the worst. Violators come last of all."""
        outcomes, breaks = self.outcomes, Safety.of(self.outcomes).breaks
        return sorted(outcomes.ranked(self.names), key=lambda name: (breaks(name), outcomes.blown_up(name)))

    @cached_property
    def scale(self) -> Scale:
        table = np.array([self.outcomes.real(name) for name in self.names])
        return Scale.of(
            difference(table, self.outcomes.real(BASELINE)), table, self.outcomes.criteria.tolerance
        )

    def lead(self, arm: str, other: str) -> Estimate:
        criteria, sample = self.outcomes.criteria, self.outcomes.lead(arm, other)
        return criteria.figure(sample) if arm == other else criteria.mean(sample, self.scale.floor)

    def optimism(self, arm: str) -> Floats:
        return difference(self.outcomes.predicted(arm), self.outcomes.real(arm))

    def of_models(self) -> Iterator[Claim]:
        """Every pair is tested, so that the claims hold for whichever model comes first."""
        first, tolerance = self.ranking[0], self.scale.threshold
        for arm, rival in permutations(self.ranking, 2):
            yield self._lead("winner" if arm == first else "beats", arm, rival, 1e-9 * self.scale.gain)
        for rival in self.ranking[1:]:
            yield self._lead("safe-choice", first, rival, -tolerance)
            yield self._lead("level", rival, first, -tolerance)

    def of_remedies(self) -> Iterator[Claim]:
        unchanged, tolerance = self.names[0], self.scale.threshold
        pairs = [("", name, unchanged) for name in self.names[1:]]
        pairs += [("control ", RETRAIN.name, CONTROL)] if self.field.transitions else []
        for prefix, arm, other in pairs:
            yield self._lead(f"{prefix}gain", arm, other, tolerance)
            yield replace(self._lead(f"{prefix}harm", other, arm, tolerance), least_cases=0)
            yield self._lead(f"{prefix}safe-to-keep", other, arm, -tolerance)
        before = self.optimism(unchanged)
        for name in self.names[1:]:
            removed = difference(before, self.optimism(name))
            claim = Claim("aside", "less-optimism", name, unchanged, removed, tolerance, self.scale.floor)
            # A pessimistic model that grows more so has no optimism to lose.
            yield replace(claim, conditions=((before, tolerance),), spans=np.inf)

    def _lead(self, name: str, arm: str, rival: str, margin: float) -> Claim:
        return Claim.lead(name, arm, rival, self.outcomes, BASELINE, self.scale, margin, len(self.names) - 1)


def evidence_of(field: Field, outcomes: Outcomes) -> tuple[list[Claim], list[Obstacle]]:
    arms = Arms(field, outcomes)
    claims = arms.of_models() if field.are_models else arms.of_remedies()
    rare = Claim.on_rare_starts(outcomes, arms.ranking[0], arms.names, arms.scale)
    chosen = list(dict.fromkeys([arms.ranking[0], *([] if field.are_models else arms.names[:1])]))
    return [
        *claims,
        *rare,
        *Claim.violations(outcomes, Safety.of(outcomes).keeping(chosen)),
    ], [] if arms.scale.gain > 0 else [_FLAT]


@dataclass(frozen=True, eq=False)
class Judged(Arms):
    verdict: Verdict

    def tested(self, name: str, arm: str, rival: str) -> Tested:
        return next(
            tested
            for tested in self.verdict.tested
            if (tested.claim.name, tested.claim.arm, tested.claim.rival) == (name, arm, rival)
        )

    def holds(self, name: str, arm: str, rival: str) -> bool:
        return not self.verdict.is_void and self.tested(name, arm, rival).is_established

    def outcome(self, arm: str, other: str | None = None) -> str:
        prefix, other = "control " if other else "", other or self.names[0]
        named = {
            "gain": ("gain", arm, other),
            "harm": ("harm", other, arm),
            "no-gain": ("safe-to-keep", other, arm),
        }
        return next(
            (outcome for outcome, (name, *arms) in named.items() if self.holds(prefix + name, *arms)),
            "inconclusive",
        )

    def limits(self, arm: str) -> Limits:
        """Return the limits of a remedy's gain that hold for all remedies at once."""
        if arm == (unchanged := self.names[0]):
            return Limits(lower=0.0, upper=0.0)
        gain, harm = self.tested("gain", arm, unchanged), self.tested("harm", unchanged, arm)
        return Limits(lower=gain.least, upper=-harm.least)

    @cached_property
    def confirmed(self) -> list[str]:
        return [name for name in self.ranking if name != self.names[0] and self.outcome(name) == "gain"]

    @cached_property
    def contenders(self) -> list[str]:
        """The models that no other is established to beat."""
        beaten = {
            tested.claim.rival
            for tested in self.verdict.established("lead")
            if tested.claim.name in ("winner", "beats")
        }
        return [name for name in self.ranking if name not in beaten]

    @property
    def choice(self) -> str | None:
        """What the evidence supports using."""
        if self.verdict.obstacles or self.verdict.name == "unsafe":
            return None
        if self.field.are_models:
            return self.ranking[0] if self.verdict.holds("safe-choice") else None
        return next(iter(self.confirmed), self.names[0] if self.verdict.name == "no-gain" else None)


def compare_report(
    setup: Setup, table: Table, judged: Judged, regrets: Floats, errors: Floats, further: dict[str, Json]
) -> Json:
    field, retraining = judged.field, None
    if field.transitions:
        pair = RETRAIN.name, CONTROL
        retraining = Retraining(
            transitions=field.transitions, gain_over_control=judged.lead(*pair), outcome=judged.outcome(*pair)
        )
    places = map(judged.names.index, judged.ranking)
    result = CompareResult(
        **fields_of(setup, table, judged.scale.tolerance, {}),
        judgement=judgement_of(table.verdict, {}),
        compared="models" if field.are_models else "remedies",
        choice=judged.choice,
        contenders=judged.contenders if field.are_models else None,
        ranking=[
            _row(judged, place, regrets[place], errors[place]).but(**further.get(judged.names[place], {}))
            for place in places
        ],
        retraining=retraining,
        identification=field.identification,
        tried=field.tried,
        skipped=field.skipped,
        cases=[
            Case(
                case=record.case,
                seed=record.seed,
                executed=[record.episodes[name].real for name in judged.ranking],
            )
            for record in table.records.finished
        ],
    )
    return sentences.report_of(result)


def _row(judged: Judged, place: int, regrets: Floats, errors: Floats) -> Ranked:
    entrant, outcomes, floor = judged.field.entrants[place], judged.outcomes, judged.scale.floor
    name, agent, first, unchanged = entrant.name, entrant.controller.agent, judged.ranking[0], judged.names[0]

    def figure(values: Floats, floor: float, least: float = -np.inf) -> Estimate | None:
        return outcomes.criteria.figure(values, floor).clipped(least) if np.isfinite(values).any() else None

    row = Ranked(
        name=name,
        executed=outcomes.criteria.level(outcomes.real(name), floor),
        behind_best=judged.lead(first, name),
        predicted=figure(outcomes.predicted(name), floor),
        optimism=figure(judged.optimism(name), floor),
        regret=figure(regrets, floor, 0.0),
        one_step_error=Ranked.StepError(
            random=figure(errors[0], 0.0, 0.0), chosen=figure(errors[1], 0.0, 0.0)
        ),
        scored_plans=summaries.mean(np.ceil(outcomes.signal(name, "steps") / agent.every)) * agent.budget,
        cases_left_out=outcomes.blown_up(name),
    )
    if judged.field.are_models:
        return row.but(is_level=name != first and judged.holds("level", name, first))
    return row.but(
        setting=entrant.setting,
        setting_in_words=entrant.in_words,
        gain=Figure.of(judged.lead(name, unchanged)),
        gain_limits=judged.limits(name),
        outcome=judged.outcome(name) if place else None,
        less_optimism=bool(place) and judged.holds("less-optimism", name, unchanged),
    )

"""A comparison's table of outcomes: its claims, and its result."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from wmaudit.agents.replanning import Replanning
from wmaudit.audits.compare.choosing import CONTROL, Field
from wmaudit.audits.compare.measure import FIRST_CASE
from wmaudit.audits.compare.remedies import RETRAIN
from wmaudit.core.arrays import Floats
from wmaudit.core.stored import Json
from wmaudit.experiment.arms import round_of
from wmaudit.experiment.probes import rare_starts
from wmaudit.experiment.records import Record
from wmaudit.experiment.reporting import Setup, fields_of
from wmaudit.experiment.rounds import Round
from wmaudit.experiment.session import Session
from wmaudit.experiment.study import Study, Table
from wmaudit.judge import verdicts
from wmaudit.judge.claims import Claim, Tested, test
from wmaudit.judge.harm import Scale
from wmaudit.judge.outcomes import Outcomes, difference
from wmaudit.judge.safety import Safety
from wmaudit.judge.selection import Selection
from wmaudit.judge.verdicts import Obstacle, Verdict
from wmaudit.results import sentences
from wmaudit.results.choices import Ranked, Retraining
from wmaudit.results.figures import judgement_of, pick_of
from wmaudit.results.records import UNKNOWN, Case, Figure, Limits
from wmaudit.results.schema import CompareResult
from wmaudit.stats import summaries
from wmaudit.stats.intervals import Estimate

_FLAT = Obstacle(
    "flat", "every plan earns the same real return", "Lengthen the horizon. More cases would not help."
)


@dataclass(frozen=True, eq=False)
class Arms:
    """The entrants' outcomes. Among remedies, the first is the unchanged controller."""

    field: Field[Any]
    outcomes: Outcomes

    @cached_property
    def selection(self) -> Selection:
        return self.field.selection(self.outcomes)

    @property
    def are_remedies(self) -> bool:
        return self.field.compared == "remedies"

    @property
    def names(self) -> list[str]:
        return list(self.selection.arms)

    @property
    def ranking(self) -> list[str]:
        return self.selection.ranking

    @property
    def scale(self) -> Scale:
        return self.selection.scale

    def lead(self, arm: str, other: str) -> Estimate:
        criteria, sample = self.outcomes.criteria, self.outcomes.lead(arm, other)
        return criteria.figure(sample) if arm == other else criteria.mean(sample, self.scale.floor)

    def optimism(self, arm: str) -> Floats:
        return difference(self.outcomes.predicted(arm), self.outcomes.real(arm))

    def of_remedies(self) -> Iterator[Claim]:
        unchanged, tolerance = self.names[0], self.scale.threshold
        pairs = [("", name, unchanged) for name in self.names[1:]]
        pairs += [("control ", RETRAIN.name, CONTROL)] if self.field.transitions else []
        for prefix, arm, other in pairs:
            yield self.selection.lead(f"{prefix}gain", arm, other, tolerance)
            yield replace(self.selection.lead(f"{prefix}harm", other, arm, tolerance), least_cases=0)
            yield self.selection.lead(f"{prefix}safe-to-keep", other, arm, -tolerance)
        before = self.optimism(unchanged)
        for name in self.names[1:]:
            removed = difference(before, self.optimism(name))
            claim = Claim("aside", "less-optimism", name, unchanged, removed, tolerance, self.scale.floor)
            # A pessimistic model that grows more so has no optimism to lose.
            yield replace(claim, conditions=((before, tolerance),), spans=np.inf)


def study_of(field: Field[Any], work: Round) -> Study:
    return Study(
        work,
        partial(evidence_of, field),
        _deviation,
        first_case=FIRST_CASE,
        probes=[partial(_rare_starts, field, work)],
    )


def _rare_starts(field: Field[Any], work: Round, session: Session[Any], table: Table) -> Iterator[Round]:
    """Try the first entrant on rare starts, before it is recommended."""
    if table.verdict.name in ("winner", "tied", "improved"):
        compared = field.selection(table.outcomes)
        arms = dict[str, Any](zip(work.arms, work.works, strict=True))
        first, *others = (arms[name] for name in compared.ranking)
        alone, rivals = (round_of("", session.bench, part) for part in ([first], others))
        yield from rare_starts(session, table, alone, rivals, compared.scale.threshold)


def _deviation(record: Record) -> float:
    return summaries.deviation([episode.real for episode in record.episodes.values()])


def evidence_of(field: Field[Any], outcomes: Outcomes) -> tuple[list[Claim], list[Obstacle]]:
    arms = Arms(field, outcomes)
    claims = [*(arms.of_remedies() if arms.are_remedies else arms.selection.claims())]
    claims += Claim.on_rare_starts(outcomes, arms.ranking[0], arms.names, arms.scale)
    is_flat = outcomes.rows and not arms.scale.gain > 0 and not outcomes.criteria.sequential
    safety, chosen = Safety.of(outcomes), arms.ranking[:1]
    if arms.are_remedies and safety.names:  # the remedy that is confirmed need not be the one that leads
        tested = test([*claims, *Claim.violations(outcomes, chosen)], outcomes.criteria)
        confirmed = Judged(field, outcomes, verdicts.verdict(tested, [])).confirmed
        chosen = list(dict.fromkeys([(confirmed or chosen)[0], arms.names[0]]))
    return claims + Claim.violations(outcomes, safety.keeping(chosen)), [_FLAT] if is_flat else []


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
        remedies = self.ranking if self.are_remedies else ()
        return [name for name in remedies if name != self.names[0] and self.outcome(name) == "gain"]

    @property
    def contenders(self) -> list[str]:
        return self.selection.contenders(self.verdict)

    @property
    def choice(self) -> str | None:
        """What the evidence supports using. Trials that may stop at any time always name their pick."""
        if self.verdict.is_void or self.verdict.name == "unsafe":
            return None
        if self.outcomes.criteria.sequential:
            return self.ranking[0]
        if self.verdict.obstacles:
            return None
        if not self.are_remedies:
            return self.ranking[0] if self.verdict.holds("safe-choice") else None
        return next(iter(self.confirmed), self.names[0] if self.verdict.name == "no-gain" else None)


def compare_report(
    setup: Setup, table: Table, judged: Judged, further: Mapping[str, Json] | None = None
) -> Json:
    """`further` holds more fields for the rows, by name."""
    field, retraining = judged.field, None
    if field.transitions:
        pair = RETRAIN.name, CONTROL
        retraining = Retraining(
            transitions=field.transitions, gain_over_control=judged.lead(*pair), outcome=judged.outcome(*pair)
        )
    selection, outcomes = judged.selection, judged.outcomes
    earned = np.column_stack([outcomes.real(name) for name in judged.ranking]).tolist()
    result = CompareResult(
        **fields_of(setup, table, judged.scale.tolerance, {}),
        judgement=judgement_of(table.verdict, {}),
        compared=field.compared,
        choice=judged.choice,
        contenders=None if judged.are_remedies else judged.contenders,
        pick=pick_of(selection, table.verdict) if outcomes.criteria.sequential else None,
        ranking=[_row(judged, name).but(**(further or {}).get(name, {})) for name in judged.ranking],
        retraining=retraining,
        identification=field.identification,
        tried=field.tried,
        skipped=field.skipped,
        cases=[
            Case(case=case, seed=table.records[case].seed, executed=row)
            for case, row in zip(outcomes.rows, earned, strict=True)
        ],
    )
    return sentences.report_of(result)


def figure_of(outcomes: Outcomes, values: Floats, floor: float, least: float = -np.inf) -> Figure:
    is_known = np.isfinite(values).any()
    return Figure.of(outcomes.criteria.figure(values, floor).clipped(least)) if is_known else UNKNOWN


def _row(judged: Judged, name: str) -> Ranked:
    outcomes, floor, place = judged.outcomes, judged.scale.floor, judged.names.index(name)
    entrant, first, unchanged = judged.field.entrants[place], judged.ranking[0], judged.names[0]
    agent, plans = entrant.controller.agent, math.nan
    if isinstance(agent, Replanning):
        plans = summaries.mean(np.ceil(outcomes.signal(name, "steps") / agent.every)) * agent.budget
    row = Ranked(
        name=name,
        executed=outcomes.criteria.level(outcomes.real(name), floor),
        behind_best=judged.lead(first, name),
        predicted=figure_of(outcomes, outcomes.predicted(name), floor),
        optimism=figure_of(outcomes, judged.optimism(name), floor),
        regret=None,
        one_step_error=Ranked.StepError(random=None, chosen=None),
        scored_plans=plans,
        cases_left_out=outcomes.blown_up(name),
        episodes=judged.selection.episodes[name],
    )
    if judged.field.scores is not None:
        row = row.but(prior=judged.field.scores[place])
    if not judged.are_remedies:
        return row.but(is_level=name != first and judged.holds("level", name, first))
    return row.but(
        setting=entrant.setting,
        setting_in_words=entrant.in_words,
        gain=Figure.of(judged.lead(name, unchanged)),
        gain_limits=judged.limits(name),
        outcome=judged.outcome(name) if place else None,
        less_optimism=bool(place) and judged.holds("less-optimism", name, unchanged),
    )

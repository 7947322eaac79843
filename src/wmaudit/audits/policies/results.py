"""The policies' table of outcomes: its claims, and its result."""

from itertools import combinations

import numpy as np

from wmaudit.audits.policies.measure import marks_of
from wmaudit.core.stored import Json
from wmaudit.experiment.records import Badness, Record
from wmaudit.experiment.reporting import Setup, fields_of
from wmaudit.experiment.sequential import fields_of_trials
from wmaudit.experiment.study import Evidence, Table
from wmaudit.judge.claims import Claim
from wmaudit.judge.outcomes import Outcomes, difference
from wmaudit.judge.partings import FOLLOWS, last_to_follow
from wmaudit.judge.rankings import Ranking
from wmaudit.judge.verdicts import Obstacle, Verdict
from wmaudit.results import sentences
from wmaudit.results.choices import CheckpointParting, Inversions, Policy, Selection
from wmaudit.results.figures import harm_of, judgement_of
from wmaudit.results.records import Case
from wmaudit.results.schema import PoliciesResult, SequentialResult
from wmaudit.stats import summaries
from wmaudit.stats.intervals import Estimate

_LISTED_INVERSIONS = 20
_FLAT = Obstacle(
    "flat",
    "all policies earn the same real return in every case",
    "Lengthen the episodes, or audit policies that differ more. More cases would not help.",
)


def ranking_of(setup: Setup, outcomes: Outcomes) -> Ranking:
    names, sides = setup.facts["policies"], setup.sides
    drew = any(np.nansum(outcomes.signal(name, "drew")) for name in names)
    is_certain = sides.shows_state and not (sides.is_noisy or drew)
    return Ranking(
        outcomes, names, setup.shown["unit"], is_certain, sides.has_unit and not setup.shown["unit"]
    )


def evidence_of(ranking: Ranking, is_ordered: bool) -> tuple[list[Claim], list[Obstacle]]:
    partings = _parting_claims(ranking) if is_ordered and not ranking.ranks_another_aim else []
    beaten = [] if ranking.outcomes.criteria.sequential else ranking.beaten()
    return [*partings, *ranking.claims(), *beaten], [] if ranking.scale.gain > 0 else [_FLAT]


def judging(setup: Setup) -> tuple[Evidence, Badness]:
    return lambda outcomes: evidence_of(ranking_of(setup, outcomes), setup.shown["ordered"]), _optimism


def policies_report(setup: Setup, table: Table) -> Json:
    ranking, verdict = ranking_of(setup, table.outcomes), table.verdict
    earned = summaries.mean(table.outcomes.real(ranking.pick)[np.isfinite(ranking.yardstick)])
    harm = harm_of(verdict, ranking.harm, ranking.share, ranking.level).but(earned=earned)
    policies = [_policy(ranking, name, setup.shown["horizon"]) for name in ranking.arms]
    judgement, tolerance = judgement_of(verdict, {}), ranking.scale.tolerance
    if table.criteria.sequential:
        fields = fields_of_trials(setup, table, tolerance, {})
        return sentences.report_of(
            SequentialResult(**fields, harm=harm, judgement=judgement, policies=policies, pick=ranking.pick)
        )
    result = PoliciesResult(
        **fields_of(setup, table, tolerance, {}),
        harm=harm,
        judgement=judgement,
        policies=policies,
        inversions=_inversions(ranking, verdict),
        parting=parting_of(ranking, verdict),
        selection=_selection(ranking, table),
        cases=[
            Case(
                case=record.case,
                seed=record.seed,
                predicted=[record.episodes[name].predicted for name in ranking.arms],
                executed=[record.episodes[name].real for name in ranking.arms],
            )
            for record in table.records.finished
        ],
    )
    return sentences.report_of(result)


def _inversions(ranking: Ranking, verdict: Verdict) -> Inversions:
    observed = [tested for tested in verdict.of("inversion") if tested.is_promising]
    established = dict.fromkeys(verdict.established("inversion"))
    worst = [
        Inversions.Pair(
            model_prefers=tested.claim.arm,
            reference_prefers=tested.claim.rival,
            predicted_margin=_lead(ranking, tested.claim.arm, tested.claim.rival, "predicted"),
            executed_margin=_lead(ranking, tested.claim.rival, tested.claim.arm),
            established=tested in established,
        )
        for tested in list(established | dict.fromkeys(observed))[:_LISTED_INVERSIONS]
    ]
    return Inversions(observed=len(observed), established=len(established), worst=worst)


def _selection(ranking: Ranking, table: Table) -> Selection:
    asides = table.verdict.established("aside")
    beaten = [tested.claim.arm for tested in asides if tested.claim.name == "beaten"]
    measured = [name for name in ranking.arms if np.isfinite(ranking.outcomes.real(name)).any()]
    return Selection(
        model_picks=ranking.pick,
        best=ranking.best,
        regret=_lead(ranking, ranking.best, ranking.pick),
        contenders=[name for name in measured if name not in beaten],
        beaten=beaten,
        further_cases=sum(bool(row.keys() & set(ranking.arms)) for row in table.probed.values()),
    )


def _optimism(record: Record) -> float:
    errors = [episode.predicted - episode.real for episode in record.episodes.values() if episode.steps]
    return float(np.nan_to_num(errors, nan=np.inf).max())


def _lead(ranking: Ranking, arm: str | None, other: str | None, side: str = "real") -> Estimate:
    criteria, sample = ranking.outcomes.criteria, ranking.outcomes.lead(str(arm), str(other), side)
    if side == "real" and arm != other:
        return criteria.mean(sample, ranking.scale.floor_of(sample))
    return criteria.figure(sample, ranking.scale.floor if arm != other and ranking.has_unit else 0.0)


def _policy(ranking: Ranking, name: str, steps: int) -> Policy:
    outcomes, criteria, floor = ranking.outcomes, ranking.outcomes.criteria, ranking.scale.floor
    traces = (episode.trace for episode in outcomes.episodes(name).values())
    marks, courses = marks_of(steps), [trace["so_far"] for trace in traces if "so_far" in trace]
    usable = np.array([course for course in courses if np.isfinite(course).all()])
    means = (usable / len(usable)).sum(axis=0) if len(usable) else np.full((2, len(marks)), np.nan)
    values = outcomes.signal(name, "terminal_value")
    steps_run = outcomes.signal(name, "steps")
    return Policy(
        name=name,
        predicted=criteria.figure(outcomes.predicted(name), floor if ranking.has_unit else 0.0),
        executed=criteria.level(outcomes.real(name), floor),
        optimism=criteria.figure(ranking.errors(name), floor) if ranking.has_unit else None,
        behind_best=_lead(ranking, ranking.best, name),
        terminal_value=criteria.figure(values) if np.nan_to_num(values).any() else None,
        episode_steps=summaries.mean(steps_run[steps_run > 0]),
        clipped_share=np.nansum(outcomes.signal(name, "clipped")) / np.nansum(steps_run),
        cases_left_out=outcomes.blown_up(name),
        course=Policy.Course(steps=marks, predicted=means[0], executed=means[1]),
    )


def parting_of(ranking: Ranking, verdict: Verdict) -> CheckpointParting | None:
    """Find where real return stops following. That it does is tested, while the place is an estimate."""
    partings = [
        tested
        for tested in verdict.of("overestimate")
        if tested.claim.name == "parting" and tested.is_promising
    ]
    after = _last_to_follow(ranking) if partings and not verdict.is_void else None
    if not (short := [tested for tested in partings if tested.claim.rival == after]):
        return None
    best = max(short, key=lambda tested: (tested.is_established, tested.mean))
    inverted = [(tested.claim.arm, tested.claim.rival) for tested in verdict.established("inversion")]
    return CheckpointParting(
        after=after,
        until=best.claim.arm,
        predicted_gain=_lead(ranking, best.claim.arm, after, "predicted"),
        executed_gain=_lead(ranking, best.claim.arm, after),
        established=best.is_established,
        falls=(best.claim.arm, after) in inverted,
    )


def _parting_claims(ranking: Ranking) -> list[Claim]:
    """Claim, of every two checkpoints, that the model promises a gain and half of it is missing."""
    outcomes, scale, found = ranking.outcomes, ranking.scale, []
    for place, later in enumerate(ranking.arms):
        for earlier in ranking.arms[:place]:
            promised, gained = outcomes.lead(later, earlier, "predicted"), outcomes.lead(later, earlier)
            shortfall = difference(FOLLOWS * promised if ranking.has_unit else scale.threshold, gained)
            promises = ((promised, scale.threshold if ranking.has_unit else 0.0),)
            found.append(
                Claim(
                    "overestimate", "parting", later, earlier, shortfall, 0.0, scale.floor, promises, spans=2
                )
            )
    return found


def _last_to_follow(ranking: Ranking) -> str:
    outcomes, arms, scale = ranking.outcomes, ranking.arms, ranking.scale
    gains, least = np.zeros((2, len(arms), len(arms)))
    for earlier, later in combinations(range(len(arms)), 2):
        gain = outcomes.criteria.mean(outcomes.lead(arms[later], arms[earlier]), scale.floor)
        gains[later, earlier], least[later, earlier] = gain.mean, gain.lower
    promised = ranking.predicted_leads.mean if ranking.has_unit else -np.inf
    is_measured = np.array([np.isfinite(outcomes.real(arm)).any() for arm in arms])
    return arms[last_to_follow(gains, least, promised, scale.threshold, is_measured)]

"""Sequential audits: the rule for which arms meet the next start, and the result of their trials."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from wmaudit.core.arrays import Floats
from wmaudit.core.stored import Json
from wmaudit.experiment import learning, warm_ups
from wmaudit.experiment.arms import round_of
from wmaudit.experiment.comparisons import Comparison
from wmaudit.experiment.learning import Identification
from wmaudit.experiment.lineups import Lineup, Players
from wmaudit.experiment.records import ACTIONS
from wmaudit.experiment.reporting import Setup, fields_of, harm_in
from wmaudit.experiment.rounds import Round
from wmaudit.experiment.session import Session
from wmaudit.experiment.study import Table, is_settled
from wmaudit.judge.claims import Tested
from wmaudit.judge.criteria import CLEAN_SHARE
from wmaudit.judge.safety import Safety
from wmaudit.results import sentences
from wmaudit.results.choices import Sequential
from wmaudit.results.figures import judgement_of
from wmaudit.results.records import Figure
from wmaudit.results.schema import SequentialResult
from wmaudit.results.searches import BudgetRow
from wmaudit.stats import summaries

_MOST_SMALLER = 3  # budgets among the rivals. Each takes real trials, and a share of the error rate
_FITS = (0, 1, 2, 3, 5, 8, 16, 32, 64)  # cases
_ROAMS = (1, 2, 4, 6, 7)  # the cases before the first fits, unless the corrected model leads already
_RAW_FITS = 8  # cases
_LISTED_PAIRS = 20
_PLOTTED_LOOKS = 40


def next_rival(session: Session[Players], lineup: Lineup, table: Table) -> Round:
    """Return the audited arm with the most promising rival, and a given yardstick until that has won."""
    outcomes = table.outcomes
    corrected, identified = lineup.name("corrected"), _identified(session, lineup, table)
    arm_of, is_mended = partial(lineup.arm, identified=identified), bool(identified and identified.mending)
    # A model that has not erred would choose as its corrected form does. That one's turn counts as a tie.
    has_erred = any(summaries.finite(outcomes.signal(arm, "error")).any() for arm in outcomes.arms)
    rivals = [
        arm_of("baseline"),
        *(arm_of("model", budget) for budget in lineup.budgets[:-1][:_MOST_SMALLER]),
    ]
    rivals += (
        [arm_of("corrected")] if is_mended or (identified and identified.steps and not has_erred) else []
    )

    def leads_of(arm: str) -> Floats:
        """The corrected model is judged by its later fits, since the first ones have seen so little."""
        leads = outcomes.lead(arm, lineup.audited)
        if arm != corrected:
            return summaries.finite(leads)
        is_tie = np.array([len(row) == 1 for row in outcomes.rows.values()], bool)
        return summaries.finite(np.where(is_tie, 0.0, leads)[min(len(leads) // 2, _RAW_FITS) :])

    def promise(arm: str) -> float:
        """The rounds that a test needs go as the inverse square of its strength. Hope fades with each try."""
        leads = leads_of(arm)
        strength = np.nan_to_num(summaries.mean(leads) / (summaries.rms(leads) or 1.0))
        # A prior mean and its weight in trials. They set the order of trials, and so only their number.
        hope, weight = (0.6, 6) if arm == corrected else (0.1, 1)
        return float(len(leads) * strength + weight * hope) / (len(leads) + weight) + 0.5 / math.sqrt(
            len(leads) + 1
        )

    rival = max(rivals, key=lambda arm: promise(arm.name))
    # The agent's own steps show where the model overrates it, but not that it underrates what is never tried.
    errors = summaries.finite(outcomes.signal(lineup.audited, "error"))
    size = summaries.rms(outcomes.lead(lineup.audited, lineup.baseline))
    is_overrated = summaries.mean(errors > CLEAN_SHARE * size) > 2 / 3
    leads = is_mended and not summaries.mean(outcomes.lead(corrected, lineup.audited)) <= 0
    is_limited = Safety.of(outcomes).names or session.bench.experiment.planned
    if identified and len(outcomes.rows) in _ROAMS and not (leads or is_overrated or is_limited):
        rival = arm_of("roaming")
    arms = [arm_of("model"), *([rival] if is_mended or rival.name != corrected else [])]
    has_won = bool(outcomes.rows) and table.verdict.holds("yardstick")
    if (lineup.has_given or lineup.level is not None) and not has_won:
        arms += [arm_of("baseline"), *([arm_of("given")] if lineup.has_given else [])]
    return round_of("Trying", session.bench, list(dict.fromkeys(arms)))


def _identified(session: Session[Players], lineup: Lineup, table: Table) -> Identification | None:
    """Return what the trials so far have shown. It is fitted anew only as they grow by a good part."""
    experiment, kept = session.bench.parts.experiments[0], session.bench.kept
    if lineup.own_budgets or not learning.is_cheap_rival(experiment):
        return None
    # Where starts do not repeat, one wild figure from a fit to a single case would widen the limits for good.
    fits = (cases for cases in _FITS if cases != 1 or experiment.replays.starts)
    key = _identified, max(cases for cases in fits if cases <= len(table.records))
    if key not in kept:
        kept[key] = learning.identify(
            experiment, learning.steps_of(experiment, table.records.finished[: key[1]])
        )
    identified: Identification = kept[key]
    return replace(identified, goes_on=len(table.records) < _FITS[-1])


def report_of_search(setup: Setup, table: Table) -> Json:
    """Report the trials of an agent or a planner."""
    (lineup,), criteria, outcomes = setup.lineups, table.criteria, table.outcomes
    compared = Comparison(outcomes, lineup, setup.sides)
    row = BudgetRow(
        budget=lineup.given(lineup.budgets[-1]),
        predicted=criteria.figure(outcomes.predicted(lineup.audited)),
        executed=criteria.level(outcomes.real(lineup.audited)),
        gain_over_baseline=criteria.mean(outcomes.lead(lineup.audited, lineup.baseline)),
        optimism=criteria.figure(compared.signal("opening_error" if lineup.own_budgets else "error")),
    )
    result = SequentialResult(
        **fields_of_trials(setup, table, compared.scale.tolerance, compared.labels),
        harm=harm_in(table, compared, "Planning on the reference would spend real episodes."),
        judgement=judgement_of(table.verdict, compared.labels, compared.rival),
        budgets=[row],
        cause=None,
    )
    return sentences.report_of(result)


def fields_of_trials(setup: Setup, table: Table, tolerance: float, labels: Mapping[str, str]) -> Json:
    """Return the fields that every sequential audit's result has."""
    verdict, starts_repeat = table.verdict, setup.replay.status == "passed"
    harms = [harm for harm in verdict.of("loss", "inversion") if harm.cases]
    nearest = max(harms, key=lambda harm: harm.errors_above, default=None)
    deciding = verdict.ground if verdict.ground in harms else nearest
    pairing = "by-start" if deciding and deciding.claim.is_never_negative else "paired"
    spent = np.cumsum(
        [record.spent + warm_ups.EPISODES * (record.prefix is not None) for record in table.records.finished]
    )
    shown = [harm for harm in harms if harm.claim.kind == "loss" or harm.is_promising]
    by_pair = {(harm.claim.arm, str(harm.claim.rival)): harm for harm in [*shown, *filter(None, [deciding])]}
    trials = Sequential(
        stopped="settled" if is_settled(table) else "most" if table.is_last_look else "unfinished",
        most_cases=table.criteria.cases,
        starts_repeat=starts_repeat,
        tests=sentences.TESTS[pairing if starts_repeat else "unpaired"],
        arms=[_arm(table, arm, labels.get(arm, arm)) for arm in table.outcomes.arms],
        contests=[
            Sequential.Comparison(
                preferred=labels.get(arm, arm),
                rival=labels.get(rival, rival),
                pairs=harm.cases,
                lead=harm.figure,
                is_established=harm.is_established,
                is_deciding=harm is deciding,
            )
            for (arm, rival), harm in by_pair.items()
        ],
        duels=list(_worst_pairs(table, deciding, labels)) if deciding else [],
        course=list(_course(deciding, spent)) if deciding else [],
    )
    return fields_of(setup, table, tolerance, labels) | {
        "sequential": trials,
        "real_episodes": int(spent[-1]),
    }


def _arm(table: Table, arm: str, label: str) -> Sequential.Arm:
    real, errors = (summaries.finite(table.outcomes.signal(arm, name)) for name in ("real", "error"))
    unpromised = Figure.undefined("The model promised no outcome here.")
    return Sequential.Arm(
        name=arm,
        label=label,
        episodes=len(real),
        outcome=table.criteria.level(real),
        optimism=table.criteria.figure(errors) if len(errors) else unpromised,
    )


def _worst_pairs(table: Table, deciding: Tested, labels: Mapping[str, str]) -> Iterator[Sequential.Pair]:
    """Yield the cases in which the rival led most."""
    claim, cases = deciding.claim, list(table.outcomes.rows)
    for place in np.argsort(-claim.sample, kind="stable")[:_LISTED_PAIRS]:
        record = table.records[cases[place]]
        rivals = [arm for arm, episode in record.episodes.items() if arm != claim.arm and episode.steps]
        if claim.rival in rivals or not claim.is_never_negative:  # such a claim is of whichever rival ran
            rivals = [arm for arm in rivals if arm == claim.rival]
        if claim.arm in record.episodes and rivals:
            preferred, rival = (
                Sequential.Trial(
                    name=labels.get(arm, arm),
                    predicted=record.episodes[arm].predicted,
                    executed=record.episodes[arm].real,
                    plan=record.episodes[arm].trace.get(ACTIONS),
                )
                for arm in (claim.arm, rivals[0])
            )
            yield Sequential.Pair(case=record.case, seed=record.seed, preferred=preferred, rival=rival)


def _course(deciding: Tested, spent: Floats) -> Iterator[Sequential.Look]:
    places = np.flatnonzero(np.isfinite(deciding.claim.sample))
    for look in places[np.unique(np.linspace(0, len(places) - 1, _PLOTTED_LOOKS).round().astype(int))]:
        so_far = replace(deciding, claim=replace(deciding.claim, sample=deciding.claim.sample[: look + 1]))
        yield Sequential.Look(real_episodes=int(spent[look]), lead=so_far.figure)

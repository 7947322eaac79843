"""Sequential audits: the rule for which arms meet the next start, and the report of their trials."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from wmaudit.core.arrays import Floats
from wmaudit.core.findings import Claim
from wmaudit.core.stored import Json
from wmaudit.core.text import count, with_interval
from wmaudit.experiment import residuals, warm_ups
from wmaudit.experiment.arms import round_of
from wmaudit.experiment.comparisons import Comparison
from wmaudit.experiment.lineups import Lineup, Players
from wmaudit.experiment.records import ACTIONS, TRACED_CASES
from wmaudit.experiment.reporting import Setup, Story, harm_in, report_of
from wmaudit.experiment.rounds import Round
from wmaudit.experiment.running import Table, is_settled
from wmaudit.experiment.session import Session
from wmaudit.experiment.wording import Wording
from wmaudit.judge.claims import Tested
from wmaudit.results.figures import undefined
from wmaudit.stats import summaries

_MOST_SMALLER = 3
_MOST_DUELS = 20
_MOST_LOOKS = 40
_PAIRED = "Each rival ran from the same start as the model's pick, so a claim is of their mean difference."
_BY_START = (
    "The audit tests whether the chosen plan is, at every start, as good as a rival that the model scores "
    "lower. Both ran from each start, and one where the rival trails counts as no loss, and not as a gain."
)
_UNPAIRED = (
    "The reference does not repeat a start. Each trial began wherever a fresh reset led, and the order of "
    "trials was drawn by lot. So a claim is of mean outcomes over the starts that resets give, and says "
    "nothing of any one start."
)


def next_rival(session: Session[Players], lineup: Lineup, table: Table) -> Round:
    """The audited arm and the rival that promises most. A given yardstick runs too, until it has won."""
    outcomes, experiment = table.outcomes, session.bench.parts.experiments[0]
    rows, corrected = list(outcomes.rows.values())[:TRACED_CASES], lineup.name("corrected")
    can_correct = bool(rows) and not lineup.own_budgets and residuals.can_correct(experiment)
    seen = tuple(episode.trace for row in rows for episode in row.values()) if can_correct else ()
    arm_of = partial(lineup.arm, seen=seen)
    rivals = [
        arm_of("baseline"),
        *(arm_of("model", budget) for budget in lineup.budgets[:-1][:_MOST_SMALLER]),
    ]
    rivals += [arm_of("corrected")] if can_correct else []

    def promise(arm: str) -> float:
        """The rounds that a test needs go as the inverse square of its strength. Hope fades with each try."""
        leads = summaries.finite(outcomes.lead(arm, lineup.audited))
        if arm == corrected:
            leads = np.append(leads, np.zeros(sum(len(row) == 1 for row in outcomes.rows.values())))
        strength = np.nan_to_num(summaries.mean(leads) / (summaries.rms(leads) or 1.0))
        hope, weight = (0.6, 6) if arm == corrected else (0.1, 1)
        return float(len(leads) * strength + weight * hope) / (len(leads) + weight) + 0.5 / math.sqrt(
            len(leads) + 1
        )

    rival = max(rivals, key=lambda arm: promise(arm.name))
    # With no error to correct, it would choose as the model does. Its turn then counts as a tie.
    has_erred = any(summaries.finite(outcomes.signal(arm, "error")).any() for arm in outcomes.arms)
    arms = [arm_of("model"), *([rival] if has_erred or rival.name != corrected else [])]
    has_won = bool(outcomes.rows) and table.verdict.holds("yardstick")
    if (lineup.has_given or lineup.level is not None) and not has_won:
        arms += [arm_of("baseline"), *([arm_of("given")] if lineup.has_given else [])]
    return round_of("Trying", session.bench, list(dict.fromkeys(arms)))


def report_of_search(setup: Setup, table: Table) -> Json:
    """Of an agent or a planner."""
    (lineup,), criteria = setup.lineups, table.criteria
    compared, audited = Comparison(table.outcomes, lineup, setup.sides), lineup.audited
    harm = harm_in(table, compared, "Planning on the reference would spend real episodes.")
    earned = table.outcomes.real(audited)
    optimism = criteria.figure(compared.signal("opening_error" if lineup.own_budgets else "error"))
    figures = {
        "budget": lineup.given(lineup.budgets[-1]),
        "predicted": criteria.figure(table.outcomes.predicted(audited)),
        "executed": criteria.level(earned),
        "gain_over_baseline": criteria.mean(table.outcomes.lead(audited, lineup.baseline)),
        "optimism": optimism,
    }
    wording = Wording(table.verdict, compared.labels)
    beside = summaries.mean(earned[np.isfinite(compared.yardstick)])  # a rival meets only some of the starts
    summary = wording.summary(wording.harm(harm, "The model's pick", beside, compared.rival), compared.rival)
    results, findings = {"harm": harm, "budgets": [figures]}, list[Claim]()
    if optimism.lower > compared.scale_of_returns.threshold and not table.verdict.established("overestimate"):
        text = f"The model promises {wording.label(audited)} {with_interval(optimism)} too much."
        findings.append(("optimism", "observed", text))
    return report_of_trials(setup, table, wording, summary, compared.scale.tolerance, results, *findings)


def report_of_trials(
    setup: Setup, table: Table, wording: Wording, summary: str, tolerance: float, results: Json, *own: Claim
) -> Json:
    verdict, outcomes, criteria = table.verdict, table.outcomes, table.criteria
    stopped = "settled" if is_settled(table) else "most" if table.is_last_look else "unfinished"
    harms = [harm for harm in verdict.of("loss", "inversion") if harm.cases]
    deciding = (
        verdict.ground
        if verdict.ground in harms
        else max(harms, key=lambda harm: harm.errors_above, default=None)
    )
    starts_repeat = setup.replay.status == "passed"
    tests = (
        _UNPAIRED
        if not starts_repeat
        else _BY_START
        if deciding and deciding.claim.is_never_negative
        else _PAIRED
    )
    spent = np.cumsum(
        [record.spent + warm_ups.EPISODES * (record.prefix is not None) for record in table.records.finished]
    )
    shown = [harm for harm in harms if harm.claim.kind == "loss" or harm.is_promising]
    by_pair = {(harm.claim.arm, harm.claim.rival): harm for harm in [*shown, *filter(None, [deciding])]}
    trials = {
        "stopped": stopped,
        "most_cases": criteria.cases,
        "starts_repeat": starts_repeat,
        "tests": tests,
        "arms": [_arm(table, arm, wording.label(arm)) for arm in outcomes.arms],
        "contests": [
            {
                "preferred": wording.label(harm.claim.arm),
                "rival": wording.label(harm.claim.rival),
                "pairs": harm.cases,
                "lead": harm.figure,
                "is_established": harm.is_established,
                "is_deciding": harm is deciding,
            }
            for harm in by_pair.values()
        ],
        "duels": list(_duels(table, deciding, wording.labels)) if deciding else [],
        "course": _course(deciding, spent) if deciding else [],
    }
    findings = [*wording.findings(), *own]
    if not starts_repeat:
        findings.append(("unrepeatable-starts", "observed", tests))
    advice = list(wording.advice())
    if verdict.name == "exploited":
        advice.append("Add real episodes of the model's pick to the training data, retrain, and audit again.")
    if stopped == "most":
        advice.insert(
            0, "Run the same command with the same --out and more --cases. The intervals stay valid."
        )
    summary += (
        f" That took {count(int(spent[-1]), 'real episode')}{' so far' if stopped == 'unfinished' else ''}."
    )
    story = Story(summary, findings, advice, count(len(outcomes.rows), "case"), tolerance)
    return report_of(
        setup,
        table,
        story,
        {"sequential": trials, "real_episodes": int(spent[-1]), "repair": None, **results},
    )


def _arm(table: Table, arm: str, label: str) -> Json:
    real, errors = (summaries.finite(table.outcomes.signal(arm, name)) for name in ("real", "error"))
    optimism = (
        table.criteria.figure(errors) if len(errors) else undefined("The model promised no outcome here.")
    )
    return {
        "name": arm,
        "label": label,
        "episodes": len(real),
        "outcome": table.criteria.level(real),
        "optimism": optimism,
    }


def _duels(table: Table, deciding: Tested, labels: Mapping[str, str]) -> Iterator[Json]:
    """The cases in which the rival led most."""
    claim, cases = deciding.claim, list(table.outcomes.rows)
    for place in np.argsort(-claim.sample, kind="stable")[:_MOST_DUELS]:
        record = table.records[cases[place]]
        rivals = [arm for arm, episode in record.episodes.items() if arm != claim.arm and episode.steps]
        if claim.arm not in record.episodes or not (
            claim.rival in rivals or (claim.is_never_negative and rivals)
        ):
            continue
        arms = {"preferred": claim.arm, "rival": claim.rival if claim.rival in rivals else rivals[0]}
        sides = {
            side: {
                "name": labels.get(arm, arm),
                "predicted": episode.predicted,
                "executed": episode.real,
                "plan": episode.trace.get(ACTIONS),
            }
            for side, arm in arms.items()
            for episode in [record.episodes[arm]]
        }
        yield {"case": record.case, "seed": record.seed, **sides}


def _course(deciding: Tested, spent: Floats) -> list[Json]:
    places = np.flatnonzero(np.isfinite(deciding.claim.sample))
    looks = places[np.unique(np.linspace(0, len(places) - 1, _MOST_LOOKS).round().astype(int))]
    so_far = (
        replace(deciding, claim=replace(deciding.claim, sample=deciding.claim.sample[: look + 1]))
        for look in looks
    )
    return [
        {"real_episodes": int(spent[look]), "lead": tested.figure}
        for look, tested in zip(looks, so_far, strict=True)
    ]

"""The report of a sequential audit, whichever audit it is."""

import math
from dataclasses import replace

import numpy as np

from wmaudit.core.findings import Finding
from wmaudit.core.stored import Json, stored_report
from wmaudit.core.text import count, number
from wmaudit.experiment.error_rates import error_rate
from wmaudit.experiment.harm import led_by_share
from wmaudit.experiment.sequential.evidence import Contest, Standing
from wmaudit.report.report import Report
from wmaudit.results.figures import undefined, with_reasons
from wmaudit.results.reports import Harm
from wmaudit.stats.running import LEAST_UNBOUNDED, running

GIVEN = "given"

_MOST_DUELS = 20
_MOST_LOOKS = 40
_NO_LIMIT = f"Without a declared range, a limit needs at least {LEAST_UNBOUNDED} trials, and may need more."


def report_of(standing: Standing) -> Report:
    setup, rounds, deciding = standing.setup, standing.rounds, standing.deciding
    is_at_most = len(rounds) >= setup.settings.cases
    stopped = "settled" if standing.is_settled else "most" if is_at_most else "unfinished"
    tests = standing.tests()
    harm, episodes = _harm(standing, standing.loss), real_episodes(standing)
    results = {
        "sequential": {
            "stopped": stopped,
            "most_cases": setup.settings.cases,
            "starts_repeat": setup.starts_repeat,
            "tests": tests,
            "arms": [_arm(standing, arm) for arm in setup.arms if standing.trials(arm)],
            "contests": [_contest(standing, each) for each in standing.contests if len(each.values)],
            "duels": _duels(standing, deciding) if deciding else [],
            "course": _course(standing, deciding) if deciding else [],
        },
        "real_episodes": episodes,
        "harm": harm,
        "repair": None,
        "checks": [setup.check],
        "failed_cases": [],
        "error_rate": error_rate(replace(setup.settings, outcome_range=_range(standing)), len(rounds)),
        **standing.own_results(),
    }
    findings = [*standing.findings(), *setup.remarks]
    if not setup.starts_repeat:
        findings.append(Finding("unrepeatable-starts", "observed", tests, "these cases"))
    sentence = led_by_share(standing.sentence(), harm, "The model's pick")
    sentence += f" That took {count(episodes, 'real episode')}{' so far' * (stopped == 'unfinished')}."
    steps = standing.advice()
    if stopped == "most":
        steps = [_going_on(standing, deciding), *steps]
    shown = setup.shown | {"cases": len(rounds), "tolerance": standing.tolerance}
    return Report(
        stored_report(
            setup.audit, standing.verdict, sentence, steps, findings, shown, with_reasons(results, _NO_LIMIT)
        )
    )


def real_episodes(standing: Standing) -> int:
    return standing.setup.spent + sum(each.episodes for each in standing.rounds)


def progress_line(standing: Standing) -> str:
    deciding = standing.deciding
    lead = f", best rival leads by {number(deciding.lead.mean)}" if deciding else ""
    return count(real_episodes(standing), "real episode") + lead


def _range(standing: Standing) -> tuple[float, float] | None:
    return standing.bounds if standing.is_bounded else None


def _harm(standing: Standing, deciding: Contest | None) -> Harm:
    share, unplayed = standing.share(), undefined("No rival has been run.")
    is_given = bool(deciding and deciding.rival == GIVEN)
    return {
        "loss": deciding.lead if deciding else unplayed,
        "share": undefined(share) if isinstance(share, str) else share,
        "against": "given" if is_given else "best-rival",
        "yardstick": running(standing.outcomes(deciding.rival), standing.bounds) if deciding else unplayed,
        "is_lower_bound": not is_given,
        "reference_skipped": "Planning on the reference would spend real episodes.",
    }


def _arm(standing: Standing, arm: str) -> Json:
    outcomes, errors = standing.outcomes(arm), standing.errors(arm)
    return {
        "name": arm,
        "label": standing.label(arm),
        "episodes": len(outcomes),
        "outcome": running(outcomes, standing.bounds),
        "optimism": running(errors) if len(errors) else undefined("The model promised no outcome here."),
    }


def _contest(standing: Standing, contest: Contest) -> Json:
    return {
        "preferred": standing.label(contest.preferred),
        "rival": standing.label(contest.rival),
        "pairs": len(contest.values),
        "lead": contest.lead,
        "is_established": contest.at_least > standing.tolerance,
        "is_deciding": contest is standing.deciding,
    }


def _duels(standing: Standing, contest: Contest) -> list[Json]:
    """The rounds in which the rival led most."""
    duels = []
    for place in np.argsort(-contest.values, kind="stable")[:_MOST_DUELS]:
        each = contest.rounds[place]
        rival = contest.rival if contest.rival in each.trials else each.rival
        if rival in each.trials and contest.preferred in each.trials:
            sides = {
                side: {
                    "name": standing.label(arm),
                    "predicted": each.trials[arm].predicted.get(arm, math.nan),
                    "executed": each.trials[arm].outcome,
                    "plan": each.trials[arm].plan,
                }
                for side, arm in (("preferred", contest.preferred), ("rival", rival))
            }
            duels.append({"case": each.case, "seed": each.seed, **sides})
    return duels


def _course(standing: Standing, contest: Contest) -> list[Json]:
    spent = standing.setup.spent + np.cumsum([each.episodes for each in standing.rounds])
    looks = np.unique(np.linspace(1, len(contest.values), _MOST_LOOKS).round().astype(int))
    return [
        {"real_episodes": int(spent[contest.rounds[look - 1].case]), "lead": contest.after(look).lead}
        for look in looks
    ]


def _going_on(standing: Standing, deciding: Contest | None) -> str:
    text = "Run the same command with the same --out and more --cases. The intervals stay valid."
    if deciding and deciding.lead.mean <= standing.tolerance:
        return f"No rival leads so far, so more trials may well find nothing. To go on anyway, r{text[1:]}"
    return text

"""Sequential audits: the rule for which arms meet the next start."""

import math
from functools import partial

import numpy as np

from wmaudit.experiment import residuals
from wmaudit.experiment.arms import round_of
from wmaudit.experiment.lineups import Lineup, Players
from wmaudit.experiment.records import TRACED_CASES
from wmaudit.experiment.rounds import Round
from wmaudit.experiment.session import Session
from wmaudit.experiment.study import Table
from wmaudit.stats import summaries

_MOST_SMALLER = 3  # budgets among the rivals. Each takes real trials, and a share of the error rate


def next_rival(session: Session[Players], lineup: Lineup, table: Table) -> Round:
    """Return the audited arm with the most promising rival, and a given yardstick until that has won."""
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
        # A prior mean and its weight in trials. They set the order of trials, and so only their number.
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

"""A comparison's own keys in the stored report."""

from collections.abc import Sequence

import numpy as np

from wmaudit.audits.compare.choosing import CONTROL, Field
from wmaudit.audits.compare.inference import Inference, Models, Remedies
from wmaudit.audits.compare.measure import CaseResult, Entrant
from wmaudit.audits.compare.remedies import RETRAIN
from wmaudit.core.arrays import Floats
from wmaudit.core.checks import Check
from wmaudit.core.stored import Json
from wmaudit.results.reports import CompareResults
from wmaudit.stats.intervals import Estimate, estimate


class Record:
    """One entrant. Arrays have an entry for each case; the errors, for each of the first cases, or none."""

    def __init__(self, cases: Sequence[CaseResult], place: int, entrant: Entrant, scale: Floats) -> None:
        played = [case.entrants[place] for case in cases]
        self.predicted, self.executed, searches = np.transpose([each.figures for each in played])
        self.scored_plans = float(searches.mean()) * entrant.controller.agent.budget
        self.regret = np.array([case.probes.regrets[place] for case in cases if case.probes])
        # In units of a typical step's change.
        squares = [np.sum(each.errors / scale**2, axis=1) for each in played if each.errors.size]
        errors = np.sqrt(np.reshape(squares, (-1, 2)) / max(np.isfinite(scale).sum(), 1))
        self.error_on_random, self.error_on_chosen = errors.T


def results_of(
    field: Field,
    records: Sequence[Record],
    inference: Inference,
    checks: Sequence[Check],
    seeds: dict[int, int],
) -> CompareResults:
    names, choice = [entrant.name for entrant in field.entrants], inference.choice()
    retraining = None
    if field.transitions:
        pair = names.index(RETRAIN.name), names.index(CONTROL)
        retraining = {
            "transitions": field.transitions,
            "gain_over_control": inference.usual[pair],
            "outcome": inference.outcome(*pair),
        }
    return {
        "compared": "models" if isinstance(inference, Models) else "remedies",
        "choice": None if choice is None else names[choice],
        "contenders": [names[place] for place in inference.contenders()]
        if isinstance(inference, Models)
        else None,
        "ranking": [_row(field, records[place], inference, place) for place in inference.ranking],
        "retraining": retraining,
        "identification": field.identification,
        "tried": field.tried,
        "skipped": field.skipped,
        "checks": list(checks),
        "cases": [
            {"case": case, "seed": seed, "executed": inference.executed[row, inference.ranking]}
            for row, (case, seed) in enumerate(seeds.items())
        ],
    }


def _row(field: Field, record: Record, inference: Inference, place: int) -> Json:
    def figure(values: Floats, spread: float = inference.spread) -> Estimate | None:
        return estimate(values, spread=spread) if np.isfinite(values).any() else None

    def size(values: Floats, spread: float) -> Estimate | None:
        found = figure(values, spread)
        return found and found.clipped(0.0)

    entrant = field.entrants[place]
    row = {
        "name": entrant.name,
        "executed": estimate(record.executed, spread=inference.spread),
        "behind_best": inference.usual[inference.ranking[0], place],
        "predicted": figure(record.predicted),
        "optimism": figure(inference.optimism[:, place]),
        "regret": size(record.regret, inference.spread),
        "one_step_error": {
            "random": size(record.error_on_random, 0.0),
            "chosen": size(record.error_on_chosen, 0.0),
        },
        "scored_plans": record.scored_plans,
        "cases_left_out": inference.failures[place],
    }
    if not isinstance(inference, Remedies):
        return row
    return row | {
        "setting": entrant.setting,
        "setting_in_words": entrant.in_words,
        "gain": inference.usual[place, 0],
        "gain_limits": {"lower": inference.least[place, 0], "upper": inference.most[place, 0]},
        "outcome": inference.outcome(place) if place else None,
        "less_optimism": bool(place) and inference.less_optimism(place),
    }

"""The policy audit's own keys in the stored report."""

from collections.abc import Sequence

import numpy as np

from wmaudit.core.stored import Json
from wmaudit.planning.checks import NAMES, Check
from wmaudit.planning.policies.inference import Inference, Parting
from wmaudit.planning.policies.measure import PolicyRecord
from wmaudit.planning.results import with_reasons
from wmaudit.stats.intervals import estimate

_LISTED_INVERSIONS = 20


def results_of(
    records: Sequence[PolicyRecord],
    inference: Inference,
    parting: Parting | None,
    checks: Sequence[Check],
    seeds: Sequence[int],
    *,
    trusted: bool,
) -> Json:
    """Unless `trusted`, the two sides began from different states, and nothing is established."""
    names, margins = [record.name for record in records], inference.usual
    observed = inference.observed_inversions()
    established = dict.fromkeys(inference.established_inversions() if trusted else [])
    results: Json = with_reasons(
        {
            "policies": [_policy(record, place, inference) for place, record in enumerate(records)],
            "inversions": {
                "observed": len(observed),
                "established": len(established),
                "worst": [
                    {
                        "model_prefers": names[i],
                        "reference_prefers": names[j],
                        "predicted_margin": margins.predicted[i, j],
                        "executed_margin": margins.executed[j, i],
                        "established": (i, j) in established,
                    }
                    for i, j in list(established | dict.fromkeys(observed))[:_LISTED_INVERSIONS]
                ],
            },
            "parting": parting
            and {
                "after": names[parting.after],
                "until": names[parting.until],
                "predicted_gain": margins.predicted[parting.until, parting.after],
                "executed_gain": margins.executed[parting.until, parting.after],
                "established": parting.established,
                "falls": parting.falls,
            },
            "selection": {
                "model_picks": names[inference.favourite],
                "best": names[inference.best],
                "regret": margins.executed[inference.best, inference.favourite],
                "contenders": [names[place] for place in inference.contenders()],
            },
            "checks": sorted(checks, key=lambda check: NAMES.index(check.name)),
            "cases": [
                {
                    "case": case,
                    "seed": seed,
                    "predicted": [record.predicted[case] for record in records],
                    "executed": [record.executed[case] for record in records],
                }
                for case, seed in enumerate(seeds)
            ],
        }
    )
    return results


def _policy(record: PolicyRecord, place: int, inference: Inference) -> Json:
    spread = inference.spread
    return {
        "name": record.name,
        "predicted": estimate(inference.predicted[:, place], spread=spread * inference.unit),
        "executed": estimate(inference.executed[:, place], spread=spread),
        "optimism": inference.optimism(place) if inference.unit else None,
        "behind_best": inference.usual.executed[inference.best, place],
        "terminal_value": estimate(record.terminal_value) if np.any(record.terminal_value != 0) else None,
        "episode_steps": record.steps.mean(),
        "clipped_share": record.clipped / record.steps.sum(),
        "cases_left_out": int(np.isnan(inference.executed[:, place]).sum()),
        "course": {
            "steps": record.marks,
            "predicted": record.predicted_so_far,
            "executed": record.executed_so_far,
        },
    }

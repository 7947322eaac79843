"""The policy audit's own keys in the stored report."""

from collections.abc import Sequence

import numpy as np

from wmaudit.audits.policies.inference import Inference, Parting
from wmaudit.audits.policies.measure import PolicyRecord, marks_of
from wmaudit.core.checks import Check
from wmaudit.core.stored import Json
from wmaudit.experiment.harm import NO_GAIN, harm_record
from wmaudit.results.reports import PoliciesResults
from wmaudit.stats.intervals import estimate

_LISTED_INVERSIONS = 20


def results_of(
    records: Sequence[PolicyRecord],
    inference: Inference,
    parting: Parting | None,
    checks: Sequence[Check],
    seeds: Sequence[int],
    steps: int,
    *,
    trusted: bool,
) -> PoliciesResults:
    """Unless `trusted`, nothing is established."""
    names, margins = [record.name for record in records], inference.usual
    observed = inference.observed_inversions()
    established = dict.fromkeys(inference.established_inversions() if trusted else [])
    return {
        "harm": harm_record(
            inference.yardstick,
            inference.executed[:, inference.favourite],
            inference.spread,
            (inference.share or NO_GAIN) if trusted else "Nothing is established from these cases.",
            against="reference",
            is_whole=inference.all_finite,
            reach=inference.reach,
        ),
        "policies": [_policy(record, place, inference, steps) for place, record in enumerate(records)],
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
        "parting": None
        if parting is None
        else {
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
        "checks": list(checks),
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


def _policy(record: PolicyRecord, place: int, inference: Inference, steps: int) -> Json:
    spread, usable = inference.spread, record.so_far[:, np.isfinite(record.so_far).all(axis=(0, 2))]
    means = (usable / usable.shape[1]).sum(axis=1) if usable.size else record.so_far[:, 0] * np.nan
    return {
        "name": record.name,
        "predicted": estimate(inference.predicted[:, place], spread=spread * inference.unit),
        "executed": estimate(inference.executed[:, place], spread=spread),
        "optimism": inference.optimism(place) if inference.unit else None,
        "behind_best": inference.usual.executed[inference.best, place],
        "terminal_value": estimate(record.terminal_value) if np.any(record.terminal_value != 0) else None,
        "episode_steps": record.steps.mean(),
        "clipped_share": record.clipped_share,
        "cases_left_out": int(np.isnan(inference.executed[:, place]).sum()),
        "course": {"steps": marks_of(steps), "predicted": means[0], "executed": means[1]},
    }

"""Each candidate's real value, with the model's help where it scored starts that were never tried."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from wmaudit.audits.scores.candidates import Candidates, Indices
from wmaudit.audits.scores.columns import Side
from wmaudit.audits.scores.settings import Settings
from wmaudit.core.stored import Json
from wmaudit.core.text import count
from wmaudit.results.figures import with_reasons
from wmaudit.stats.intervals import Estimate, prediction_powered_mean
from wmaudit.stats.inversions import UNKNOWN, Measured

MOST_ESTIMATES = 2000


def estimates(
    candidates: Candidates,
    side: Side,
    model: Measured,
    real: Measured,
    group: Indices,
    settings: Settings,
    most: int,
) -> list[Json]:
    """In the table's order. Of too many, the model's favourites are kept."""
    if len(group) > most:
        group = group[np.sort(np.argpartition(-np.nan_to_num(model.score[group], nan=-np.inf), most)[:most])]
    rows, tail, found = candidates.rows, settings.tail, []
    are_trials = real.kind != "exact" and rows.reference.trials is None and rows.reference.se is None
    for candidate, alone in zip(group.tolist(), _alone(real[group], tail), strict=True):
        own = candidates.rows_of(candidate)
        scores = model.sign * candidates.values(side)[own]
        outcomes = real.sign * candidates.values(rows.reference)[own]
        helped = (
            prediction_powered_mean(scores, outcomes, real.ends, tail)
            if are_trials and side.trials is None
            else None
        )
        best = helped.real if helped else alone
        if settings.sequential:  # only these limits may be looked at after each trial
            watched = settings.criteria(real.ends).level(outcomes)
            alone = replace(alone, lower=watched.lower, upper=watched.upper)
            best = replace(alone, mean=float(np.clip(best.mean, alone.lower, alone.upper)), se=best.se)
        trials = np.isfinite(outcomes).sum() if are_trials else real.trials[candidate]
        entry = {
            "name": candidates.name(int(own[0])),
            "model": model.sign * float(model.score[candidate]),
            "real": best if real.sign > 0 else -best,
            "real_alone": alone if real.sign > 0 else -alone,
            "trials": int(trials) if np.isfinite(trials) else None,
            "model_only": int(np.sum(np.isfinite(scores) & ~np.isfinite(outcomes))),
            "worth": helped.worth if helped else 0.0,
            "is_drawn_fairly": helped.is_drawn_fairly if helped else None,
        }
        found.append(with_reasons(entry, _why(alone, real)))
    return found


def _alone(real: Measured, tail: float) -> Iterator[Estimate]:
    below, above = real.widths(tail)
    low, high = real.ends
    for at, mean in enumerate(real.score.tolist()):
        se = float(real.se[at])
        if real.kind == "trials" and real.trials[at] > 0:
            se = math.sqrt((mean - low) * (high - mean) / real.trials[at])
        if real.exact or not max(below[at], above[at]) < UNKNOWN:
            yield Estimate(mean, se, math.nan, math.nan, 0)
        else:
            yield Estimate(mean, se, max(mean - below[at], low), min(mean + above[at], high), 0)


def _why(alone: Estimate, real: Measured) -> str:
    if math.isnan(alone.mean):
        return "It has no real score."
    return "No uncertainty is given." if real.exact else "Too little is known of its trials."


def next_steps(groups: list[Json]) -> list[str]:
    unfair = [
        each["name"] for group in groups for each in group["estimates"] if each["is_drawn_fairly"] is False
    ]
    return [
        f"The model scores the starts that {name} really met otherwise than the rest. Unless they were drawn "
        "at random, its estimate may be biased: use `real_alone`, or try starts that are drawn by lot."
        for name in unfair[:1]
    ]


def sentence(groups: list[Json]) -> str:
    """For the model that helped most."""
    worth: dict[str, list[Json]] = {}
    for group in groups:
        worth.setdefault(group["model"], []).extend(
            each for each in group["estimates"] if each["is_drawn_fairly"] is not None
        )
    name = max(worth, key=lambda name: sum(each["worth"] for each in worth[name]), default="")
    if not worth.get(name):
        return ""
    saved, scored, run = (sum(each[key] for each in worth[name]) for key in ("worth", "model_only", "trials"))
    whose = f"The model {name!r}" if len(worth) > 1 else "The model"
    amount = f"about {count(round(saved), 'real trial')}" if round(saved) else "no real trials"
    return (
        f" {whose} scored {count(scored, 'further start')}, which for the estimates of real value were worth "
        f"{amount} on top of the {run:,} that were run."
    )

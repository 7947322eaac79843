"""One policy with a row for each episode. Nothing is chosen, so the question is the model's bias."""

import math

import numpy as np

from wmaudit.audits.scores import estimates, trials
from wmaudit.audits.scores.candidates import Candidates
from wmaudit.audits.scores.columns import Side
from wmaudit.audits.scores.results import nothing_ranked
from wmaudit.audits.scores.settings import Settings
from wmaudit.core.findings import Finding
from wmaudit.core.stored import Json
from wmaudit.core.text import count, listing, number, with_limits
from wmaudit.results.figures import undefined, with_reasons
from wmaudit.stats import rankings, redrawing, running, summaries
from wmaudit.stats.intervals import Estimate, estimate
from wmaudit.stats.inversions import Scores
from wmaudit.stats.measurements import Measured

_VERDICTS = ("optimistic", "pessimistic", "inconclusive", "clean")
_MOST_POINTS = 1000
_PLOTTED = 6


def applies(candidates: Candidates) -> bool:
    """Every group holds the episodes of a single policy."""
    rows = candidates.rows
    is_counted = any(
        side.trials is not None or side.se is not None for side in (rows.reference, *rows.models)
    )
    return candidates.repeats and not is_counted and bool(np.diff(candidates.group).all())


def results(
    candidates: Candidates, models: dict[str, Measured], reference: Measured, settings: Settings
) -> Json:
    rows, groups, points = candidates.rows, [], []
    tail = settings.alpha / (2 * len(models) * len(candidates.group))
    for side in rows.models:
        for at, code in enumerate(candidates.group):
            model, real = _episodes(candidates, side, at)
            ends = [
                running.UNBOUNDED if each.exact else each.ends for each in (models[side.label], reference)
            ]
            is_known = not (ends[0] == running.UNBOUNDED and settings.outcome_range)
            bounds = (
                (ends[0][0] - ends[1][1], ends[0][1] - ends[1][0])
                if is_known
                else running.of_difference(ends[1])
            )
            found = _calibration(model, real, bounds, tail, settings)
            own = candidates, side, models[side.label], reference, np.array([at]), settings
            title = {"name": candidates.groups.texts[code], "model": side.label, "candidates": 1}
            groups.append(title | found | {"estimates": estimates.estimates(*own, 1)})
    order = sorted(range(len(groups)), key=lambda at: _VERDICTS.index(groups[at]["verdict"]))
    for at in order[:_PLOTTED]:
        model, real = _episodes(
            candidates, rows.models[at // len(candidates.group)], at % len(candidates.group)
        )
        every = slice(None, None, len(model) // _MOST_POINTS + 1)
        points.append({"group": at, "model": model[every], "reference": real[every]})
    verdict, trial = groups[order[0]]["verdict"], None
    if settings.sequential and verdict == "inconclusive":
        wanted = {at % len(candidates.group) for at in order if groups[at]["verdict"] == verdict}
        trial = trials.next_of(candidates, [np.array([at]) for at in sorted(wanted)])
    each_model = [
        {
            "name": label,
            "uncertainty": model.kind,
            "verdict": next(groups[at]["verdict"] for at in order if groups[at]["model"] == label),
        }
        for label, model in models.items()
    ]
    return nothing_ranked() | {
        "question": "calibration",
        "models": each_model,
        "verdict": verdict,
        "next_trial": trial,
        "groups": groups,
        "reference_uncertainty": reference.kind,
        "order_of_concern": order,
        "points": points,
    }


def _episodes(candidates: Candidates, side: Side, candidate: int) -> tuple[Scores, Scores]:
    model, real = (
        candidates.values(each)[candidates.rows_of(candidate)] for each in (side, candidates.rows.reference)
    )
    both = np.isfinite(model + real)
    return model[both], real[both]


def _calibration(
    model: Scores, real: Scores, bounds: running.Bounds, tail: float, settings: Settings
) -> Json:
    errors, size = settings.sign("reference") * (model - real), len(real)
    bias = _bias(errors, bounds, tail, settings.sequential)
    verdict = "inconclusive"
    if not settings.ranks and size > 1:
        if bias.lower > settings.threshold or bias.upper < -settings.threshold:
            verdict = "optimistic" if bias.mean > 0 else "pessimistic"
        elif max(-bias.lower, bias.upper) <= settings.threshold and (size >= 29 or math.isfinite(bounds[0])):
            verdict = "clean"
    signed = settings.sign("model") * settings.sign("reference") * model
    pearson = rankings.correlations(signed, real, discordant=0)[0] if size else math.nan
    ends = redrawing.fisher("pearson", pearson, size, settings.alpha / 2)
    withheld = undefined("The scores are on different scales.")
    figures = {
        "episodes": size,
        "optimism": withheld if settings.ranks else bias,
        "correlation": Estimate(
            pearson, math.sqrt((1 - pearson**2) / (size - 2)) if size > 2 else math.nan, *ends, size
        ),
        "error": None if settings.ranks else summaries.rms(errors),
    }
    return {
        "verdict": verdict,
        "optimism": None if settings.ranks else bias.mean,
        "calibration": with_reasons(figures, "The episodes are too few or too alike."),
    }


def _bias(errors: Scores, bounds: running.Bounds, tail: float, is_watched: bool) -> Estimate:
    if is_watched:
        return running.running(errors, bounds, tail)
    # Errors that all agree show no spread of their own, and count as in a sign test.
    spread = 2.5 * abs(float(errors[0])) if len(errors) and not summaries.deviation(errors) else 0.0
    found = estimate(errors, tail=tail, least_skew=2.0, spread=spread)
    if math.isinf(bounds[0]) or not len(errors):
        return found
    parts = (np.array([each]) for each in (found.mean, len(errors), found.se, 0.0, 0.0))
    mean, trials, se, skew, reach = parts
    extremes = np.array([[errors.min()], [errors.max()]])
    below, above = Measured("episodes", mean, trials, se, skew, reach, 1.0, bounds, extremes).widths(tail)
    return Estimate(found.mean, found.se, found.mean - below[0], found.mean + above[0], found.cases)


class Wording:
    def __init__(self, results: Json, settings: Settings, *, grouped: bool) -> None:
        self._groups, self._settings, self._grouped = results["groups"], settings, grouped
        self._worst = self._groups[results["order_of_concern"][0]]
        self._several = len({group["model"] for group in self._groups}) > 1

    def summary(self) -> str:
        group, tolerance = self._worst, number(self._settings.tolerance)
        lead = {
            "optimistic": "The model overrates this policy",
            "pessimistic": "The model underrates this policy",
            "clean": f"The model is right about this policy, on average, to within {tolerance}",
            "inconclusive": "The model is not shown to overrate or underrate this policy",
        }[group["verdict"]]
        return (
            f"{lead}. {self._figures(group)} The rows are one policy's episodes, so nothing is ranked."
            f"{estimates.sentence(self._groups)}"
        )

    def findings(self) -> list[Finding]:
        return [
            Finding(
                "calibration",
                "statistical",
                self._figures(group),
                f"the episodes of {group['estimates'][0]['name']}",
            )
            for group in self._groups[:20]
        ]

    def next_steps(self) -> list[str]:
        verdict, steps = self._worst["verdict"], estimates.next_steps(self._groups)
        if verdict in ("optimistic", "pessimistic"):
            steps.append(
                "Do not report the model's score as this policy's value. `estimates` has the real one."
            )
        elif verdict == "inconclusive" and not (self._settings.tolerance or self._settings.ranks):
            steps.append(
                "To show that the model is calibrated, set `--tolerance` to the largest bias that does not "
                "matter."
            )
        elif verdict == "inconclusive" and not (self._settings.sequential or self._settings.ranks):
            steps.append("Run more episodes: four times as many halve the interval.")
        return [
            *steps,
            "A bias that all policies share misleads no choice. To learn whether choosing by the model does, "
            "add rows for other policies. If each row is a policy of its own, give the rows distinct names "
            "with `--name`.",
        ]

    def _figures(self, group: Json) -> str:
        found, level = (
            group["calibration"],
            f"{{}} ({100 * self._settings.confidence:g}% interval {{}} to {{}})",
        )
        parts = [
            f"{label} {with_limits(found[key], level)}"
            for key, label in (
                ("optimism", "its optimism is"),
                ("correlation", "its correlation with the real outcome is"),
            )
            if found[key]["mean"] is not None and math.isfinite(found[key]["mean"])
        ]
        place = f" in {group['name']}" * self._grouped + f" for {group['model']!r}" * self._several
        return (
            f"Over {count(found['episodes'], 'episode')}{place}, "
            f"{listing(parts) or 'nothing can be said yet'}."
        )

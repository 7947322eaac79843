"""One policy with a row for each episode. Nothing is chosen, so the question is the model's bias."""

import math
from collections.abc import Sequence

import numpy as np

from wmaudit.audits.scores import estimates, trials
from wmaudit.audits.scores.candidates import Candidates
from wmaudit.audits.scores.columns import Side
from wmaudit.audits.scores.evidence import VERDICTS, gravest
from wmaudit.audits.scores.results import nothing_ranked
from wmaudit.audits.scores.settings import Settings
from wmaudit.audits.scores.wording import place_of
from wmaudit.core.findings import Finding
from wmaudit.core.stored import Json
from wmaudit.core.text import count, listing, number, with_limits
from wmaudit.judge.claims import Claim
from wmaudit.judge.criteria import Criteria
from wmaudit.judge.harm import Harm, Scale
from wmaudit.judge.verdicts import Verdict, verdicts
from wmaudit.results.figures import undefined, with_reasons
from wmaudit.stats import rankings, summaries
from wmaudit.stats.intervals import Estimate
from wmaudit.stats.inversions import Measured, Scores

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
) -> tuple[Json, list[float]]:
    """With the tolerance, which is 0 by default: where nothing is chosen, there is no gain."""
    tolerance, points = settings.tolerance or 0.0, []
    groups: list[Json] = []
    criteria = settings.criteria(reference.ends).but(tolerance=tolerance)
    parts = [(side, at) for side in candidates.rows.models for at in range(len(candidates.group))]
    episodes = [_episodes(candidates, *part) for part in parts]
    claims = [([] if settings.ranks else _claims(*both, settings, criteria), ()) for both in episodes]
    for (side, at), both, verdict in zip(parts, episodes, verdicts(claims, criteria), strict=True):
        own = estimates.estimates(
            candidates, side, models[side.label], reference, np.array([at]), settings, 1
        )
        title = {"name": candidates.groups.texts[candidates.group[at]], "model": side.label, "candidates": 1}
        groups.append(title | _calibration(*both, verdict, settings) | {"estimates": own})
    order = sorted(range(len(groups)), key=lambda place: VERDICTS.index(groups[place]["verdict"]))
    for place in order[:_PLOTTED]:
        model, real = episodes[place]
        every = slice(None, None, len(model) // _MOST_POINTS + 1)
        points.append({"group": place, "model": model[every], "reference": real[every]})
    overall, trial = groups[order[0]]["verdict"], None
    if settings.sequential and overall == "inconclusive":
        wanted = {parts[place][1] for place in order if groups[place]["verdict"] == overall}
        trial = trials.next_of(candidates, [np.array([at]) for at in sorted(wanted)])
    by_model = [
        {
            "name": label,
            "uncertainty": model.kind,
            "verdict": gravest(group["verdict"] for group in groups if group["model"] == label),
        }
        for label, model in models.items()
    ]
    return nothing_ranked() | {
        "question": "calibration",
        "models": by_model,
        "verdict": overall,
        "next_trial": trial,
        "groups": groups,
        "reference_uncertainty": reference.kind,
        "order_of_concern": order,
        "points": points,
    }, [tolerance]


def _episodes(candidates: Candidates, side: Side, candidate: int) -> tuple[Scores, Scores]:
    model, real = (
        candidates.values(each)[candidates.rows_of(candidate)] for each in (side, candidates.rows.reference)
    )
    both = np.isfinite(model + real)
    return model[both], real[both]


def _claims(model: Scores, real: Scores, settings: Settings, criteria: Criteria) -> list[Claim]:
    """A bias either way, and that both are small even if the unseen starts err as much as any did."""
    errors, scale = settings.sign("reference") * (model - real), Scale.of([], real, criteria.tolerance)
    floor = scale.floor_of(errors)
    harms = (Harm(sample, sample[:0], scale, criteria, np.abs(errors)) for sample in (errors, -errors))
    return [
        Claim("overestimate", "optimism", "policy", None, errors, scale.threshold, floor),
        Claim("underestimate", "pessimism", "policy", None, -errors, scale.threshold, floor),
        *(Claim.loss_below("bias", "policy", None, harm) for harm in harms),
    ]


def _calibration(model: Scores, real: Scores, verdict: Verdict, settings: Settings) -> Json:
    size, bias = len(real), next((tested.figure for tested in verdict.of("overestimate")), None)
    signed = settings.sign("model") * settings.sign("reference") * model
    pearson = rankings.correlations(signed, real, discordant=0)[0] if size else math.nan
    ends = rankings.fisher_limits("pearson", pearson, size, settings.tail)
    figures = {
        "episodes": size,
        "optimism": bias or undefined("The scores are on different scales."),
        "correlation": Estimate(
            pearson, math.sqrt((1 - pearson**2) / (size - 2)) if size > 2 else math.nan, *ends, size
        ),
        "error": summaries.rms(model - real) if bias else None,
    }
    return {
        "verdict": verdict.name,
        "optimism": bias.mean if bias else None,
        "calibration": with_reasons(figures, "The episodes are too few or too alike."),
    }


class Wording:
    def __init__(
        self, results: Json, settings: Settings, tolerances: Sequence[float], *, grouped: bool
    ) -> None:
        self._tolerance = max(tolerances)
        self._groups, self._settings, self._grouped = results["groups"], settings, grouped
        self._worst = self._groups[results["order_of_concern"][0]]
        self._several = len({group["model"] for group in self._groups}) > 1

    def summary(self) -> str:
        group, tolerance = self._worst, number(self._tolerance)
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
        found = group["calibration"]
        level = f"{{}} ({100 * self._settings.confidence:g}% interval {{}} to {{}})"
        parts = [
            f"{label} {with_limits(found[key], level)}"
            for key, label in (
                ("optimism", "its optimism is"),
                ("correlation", "its correlation with the real outcome is"),
            )
            if found[key]["mean"] is not None and math.isfinite(found[key]["mean"])
        ]
        place = place_of(group, self._grouped, self._several)
        return (
            f"Over {count(found['episodes'], 'episode')}{place}, "
            f"{listing(parts) or 'nothing can be said yet'}."
        )

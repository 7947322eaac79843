"""One policy with a row for each episode. Nothing is chosen, so the question is the model's bias."""

import math
from typing import NamedTuple

import numpy as np

from wmaudit.audits.scores import trials
from wmaudit.audits.scores.candidates import Candidates
from wmaudit.audits.scores.columns import Side
from wmaudit.audits.scores.evidence import VERDICTS, gravest
from wmaudit.audits.scores.group import real_values
from wmaudit.audits.scores.results import PLOTTED_GROUPS, points
from wmaudit.audits.scores.settings import Settings
from wmaudit.judge.claims import Claim
from wmaudit.judge.criteria import Criteria
from wmaudit.judge.harm import Harm, Scale
from wmaudit.judge.verdicts import Verdict, verdicts
from wmaudit.results.records import Figure
from wmaudit.results.scores import Calibration, Group, Model, ScoresResult
from wmaudit.stats import rankings, summaries
from wmaudit.stats.intervals import Estimate
from wmaudit.stats.inversions import Measured, Scores

_TOO_FEW = "The episodes are too few or too alike."


class _Episodes(NamedTuple):
    model: Scores
    real: Scores
    unpaired: int = 0  # the model's episodes, if none has a real outcome beside it


def applies(candidates: Candidates) -> bool:
    """Whether every group holds the episodes of a single policy."""
    rows = candidates.rows
    is_counted = any(side.is_counted for side in (rows.reference, *rows.models))
    return candidates.repeats and not is_counted and bool(np.diff(candidates.group).all())


def calibrated(
    empty: ScoresResult,
    candidates: Candidates,
    models: dict[str, Measured],
    reference: Measured,
    settings: Settings,
) -> ScoresResult:
    """Fill a result with each model's bias. With no choice there is no gain, so no default tolerance."""
    criteria, groups = settings.criteria(reference.ends).but(tolerance=settings.tolerance or 0.0), []
    parts = [(side, policy) for side in candidates.rows.models for policy in range(len(candidates.group))]
    episodes = [_episodes(candidates, *part) for part in parts]
    claims = [([] if settings.ranks else _claims(both, settings, criteria), ()) for both in episodes]
    for (side, policy), both, verdict in zip(parts, episodes, verdicts(claims, criteria), strict=True):
        found = _calibration(both, verdict, settings)
        group = Group(
            name=candidates.group_name(policy),
            model=side.label,
            candidates=1,
            verdict=verdict.name,
            optimism=found.optimism.mean,
            calibration=found,
            estimates=real_values(
                candidates, side, models[side.label], reference, np.array([policy]), settings, 1
            ),
        )
        groups.append(group)
    order = sorted(range(len(groups)), key=lambda place: VERDICTS.index(groups[place].verdict))
    overall, trial = groups[order[0]].verdict, None
    if settings.sequential and overall == "inconclusive":
        wanted = {parts[place][1] for place in order if groups[place].verdict == overall}
        trial = trials.next_of(candidates, [np.array([policy]) for policy in sorted(wanted)])
    by_model = {label: gravest(group.verdict for group in groups if group.model == label) for label in models}
    return empty.but(
        question="calibration",
        models=[
            Model(name=label, uncertainty=models[label].kind, verdict=name)
            for label, name in by_model.items()
        ],
        verdict=overall,
        next_trial=trial,
        groups=groups,
        reference_uncertainty=reference.kind,
        order_of_concern=order,
        points=[
            points(place, *episodes[place][:2])
            for place in order[:PLOTTED_GROUPS]
            if not episodes[place].unpaired
        ],
    )


def _episodes(candidates: Candidates, side: Side, candidate: int) -> _Episodes:
    model, real = (
        candidates.values(own)[candidates.rows_of(candidate)] for own in (side, candidates.rows.reference)
    )
    both = np.isfinite(model + real)
    samples = [scores[np.isfinite(scores)] for scores in (model, real)]
    if both.any() or not (size := min(map(len, samples))):
        return _Episodes(model[both], real[both])
    return _Episodes(_condensed(samples[0], size), _condensed(samples[1], size), len(samples[0]))


def _condensed(sample: Scores, size: int) -> Scores:
    """Pool a sample into `size` terms with the same mean and standard error, to set beside a smaller one."""
    mean = sample.mean()
    return np.asarray(mean + np.bincount(np.arange(len(sample)) % size, sample - mean) * size / len(sample))


def _claims(episodes: _Episodes, settings: Settings, criteria: Criteria) -> list[Claim]:
    """Claim a bias either way, and that both are small even if the unseen starts err as much as any did."""
    model, real, _ = episodes
    errors, scale = settings.sign("reference") * (model - real), Scale.of([], real, criteria.tolerance)
    floor = scale.floor_of(errors)
    harms = (Harm(sample, sample[:0], scale, criteria, np.abs(errors)) for sample in (errors, -errors))
    return [
        Claim("overestimate", "optimism", "policy", None, errors, scale.threshold, floor),
        Claim("underestimate", "pessimism", "policy", None, -errors, scale.threshold, floor),
        *(Claim.loss_below("bias", "policy", None, harm) for harm in harms),
    ]


def _calibration(episodes: _Episodes, verdict: Verdict, settings: Settings) -> Calibration:
    model, real, unpaired = episodes
    size, bias = len(real), next((tested.figure for tested in verdict.of("overestimate")), None)
    signed = settings.sign("model") * settings.sign("reference") * model
    pearson = rankings.correlations(signed, real, discordant=0)[0] if size else math.nan
    ends = rankings.fisher_limits("pearson", pearson, size, settings.alpha)
    error = math.sqrt((1 - pearson**2) / (size - 2)) if size > 2 else math.nan
    return Calibration(
        episodes=size,
        optimism=Figure.of(bias, _TOO_FEW)
        if bias
        else Figure.undefined("The scores are on different scales."),
        correlation=Figure.undefined("No episode has both scores.")
        if unpaired
        else Figure.of(Estimate(pearson, error, *ends, size), _TOO_FEW),
        error=summaries.rms(model - real) if bias and not unpaired else None,
        unpaired=unpaired,
    )

"""What a reader must know about the input: missing scores, how precision was found, and likely slips."""

import numpy as np
from numpy.typing import NDArray

from wmaudit.audits.scores.candidates import Candidates
from wmaudit.audits.scores.columns import Labels, Side
from wmaudit.audits.scores.settings import Settings
from wmaudit.core.arguments import lookalikes
from wmaudit.core.text import count, listing
from wmaudit.results.scores import Missing, ScoresResult
from wmaudit.stats.inversions import Measured

_NAMED_ROWS = 1000
_CHECKED_LABELS = 50_000
_LOOKING = "The limits hold however often the sheet is audited."
_UNBOUNDED = (
    " With no declared range that is approximate: it takes 10 trials each, and a rare outcome far from those "
    "seen could overturn it."
)
_TOTALS = ("total", "totals", "sum", "mean", "average", "avg", "overall", "grand total")


def missing(candidates: Candidates, models: list[Measured], reference: Measured) -> Missing:
    absent = {column: ~scored for column, scored in candidates.rows.scored.items()}
    places = np.flatnonzero(np.any(list(absent.values()), axis=0))
    unscored = np.array([np.isnan(model.score + reference.score) for model in models])
    return Missing(
        count=len(places),
        candidates_left_out=int(unscored.any(axis=0).sum()),
        rows=[
            Missing.Row(
                row=row + 1,
                name=candidates.name(row),
                group=candidates.groups.texts[candidates.groups.codes[row]],
                columns=[column for column, flags in absent.items() if flags[row]],
            )
            for row in places[:_NAMED_ROWS].tolist()
        ],
        differ_by_model=bool((unscored != unscored[0]).any()),
    )


def notes(
    candidates: Candidates,
    models: list[Measured],
    reference: Measured,
    found: ScoresResult,
    settings: Settings,
) -> list[str]:
    rows = candidates.rows
    sides = list(zip((*rows.models, rows.reference), (*models, reference), strict=True))
    said: list[str] = []
    lacking = found.missing
    is_helped = any(row.is_drawn_fairly is not None for group in found.groups for row in group.estimates)
    if not found.groups:
        return said
    if exact := [side.label for side, measured in sides if measured.exact]:
        said.append(f"No uncertainty is given for {listing(exact)}, so those scores are taken as exact.")
    if candidates.repeats and rows.names and found.question == "ranking":
        drawn = [
            side.label
            for side, measured in sides
            if not measured.exact and side.trials is None and side.se is None
        ]
        episodes = f", and are taken as independent episodes of {listing(drawn)}" if drawn else ""
        said.append(f"Rows with the same {rows.names.column} are averaged{episodes}.")
        if rows.cases and not reference.exact:
            is_paired = all(group.is_paired for group in found.groups)
            rest = "" if is_paired else ", but for groups that are too large or share too few"
            said.append(f"Two candidates are compared on each {rows.cases.column} that both met{rest}.")
    if settings.sequential:
        said.append(_LOOKING if np.isfinite(reference.ends[0]) else _LOOKING + _UNBOUNDED)
    # Starts that only the model scored are there on purpose, unless they are few.
    elif lacking.count and (lacking.count <= 5 or not is_helped or lacking.candidates_left_out):
        names = [
            _placed(candidates, row.row - 1) + (f" in data row {row.row}" if candidates.repeats else "")
            for row in lacking.rows[:5]
        ]
        more = f" and {lacking.count - 5:,} more" if lacking.count > 5 else ""
        said.append(
            f"A score is missing in {count(lacking.count, 'row')}, which leaves out "
            f"{count(lacking.candidates_left_out, 'candidate')}: {', '.join(names)}{more}."
        )
    for side, measured in [] if settings.sequential else sides:
        said += _precision(candidates, side, measured)
    if settings.ranks:
        said.append(
            "The scores are on different scales, so only the model's ranks count: sizes are in the "
            "reference's units, and optimism is withheld."
        )
    elif apart := [
        side.label for side in rows.models if _other_scale(candidates, side) and not settings.outcome_range
    ]:
        said.append(
            f"{listing(apart)} and {rows.reference.label} may be on different scales. If so, the gap, the "
            "tolerance and optimism mix units: pass `--different-scales`."
        )
    for labels in filter(None, [rows.names, rows.groups]):
        said += _doubtful_labels(labels) if len(labels.texts) <= _CHECKED_LABELS else []
    return said


def _doubtful_labels(labels: Labels) -> list[str]:
    said = [
        f"The {labels.column} {text!r} is audited like any other. If it sums up the rest, delete it."
        for text in labels.texts
        if text.casefold().rstrip(".") in _TOTALS
    ]
    return said + lookalikes(labels.texts, labels.column)


def _precision(candidates: Candidates, side: Side, measured: Measured) -> list[str]:
    if measured.exact:
        return []
    said = []
    is_counted = measured.kind == "trials" or measured.extremes is not None
    unknown = np.isnan(measured.trials if is_counted else measured.se) & ~np.isnan(measured.score)
    if unknown.any():
        cause = "a single row" if measured.kind == "episodes" else "no trial count or standard error"
        said.append(
            f"The uncertainty of {side.label} is unknown, and taken as unlimited, for "
            f"{count(int(unknown.sum()), 'candidate')} with {cause}: {_some(candidates, unknown)}."
        )
    if measured.kind == "trials" and not measured.bounds:
        wins = measured.score * measured.trials
        # A rate printed to two decimals is off by up to 0.005.
        if (misfit := np.abs(wins - np.round(wins)) > 0.00501 * measured.trials).any():
            said.append(
                f"No whole number of successes gives the {side.label} of {_some(candidates, misfit)}. "
                "Check the trial counts; the rates are used as they stand."
            )
    return said


def _some(candidates: Candidates, chosen: NDArray[np.bool_]) -> str:
    rows = candidates.first_row[chosen]
    more = f" and {len(rows) - 3:,} more" if len(rows) > 3 else ""
    return ", ".join(_placed(candidates, row) for row in rows[:3].tolist()) + more


def _placed(candidates: Candidates, row: int) -> str:
    group = candidates.groups.texts[candidates.groups.codes[row]]
    return candidates.name(row) + (f" ({group})" if candidates.groups.column and group else "")


def _other_scale(candidates: Candidates, model: Side) -> bool:
    """Whether one side's range is over five times the other's, or they do not overlap."""
    (low, high), (real_low, real_high) = (
        (np.fmin.reduce(values), np.fmax.reduce(values))
        for values in map(candidates.values, (model, candidates.rows.reference))
    )
    narrow, wide = sorted([high - low, real_high - real_low])
    return bool(narrow > 0 and (wide > 5 * narrow or low > real_high or real_low > high))

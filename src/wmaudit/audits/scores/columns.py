"""From the arguments that name columns, to each row's name, group and scores."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, compress, count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wmaudit.audits.scores import notation
from wmaudit.audits.scores.layouts import ONE_POLICY
from wmaudit.audits.scores.notation import AVERAGE
from wmaudit.audits.scores.opening import USUAL, Reading, as_table, opened
from wmaudit.audits.scores.settings import Settings
from wmaudit.core.arrays import Array, Flags
from wmaudit.core.errors import InputError
from wmaudit.core.table import Table
from wmaudit.core.text import listing
from wmaudit.stats.inversions import Scores

_SURE = re.compile(r"(?i)av|overall|aggregate")  # a policy may well be called "mean"
_AVERAGE = re.compile(AVERAGE)

LARGEST_SCORE = 1e100  # its cube, which a skewness takes, is still finite
_MOST_TRIALS = 1e15  # a double holds every whole number up to here
_ROUNDED = 0.011  # of the largest row: the rows and their mean may each be rounded by half a per cent of it
_EPISODES = ("episode", "trial")


def summing_up(texts: list[str], codes: Array, within: Array | None, scores: Scores) -> Flags:
    """Find the rows that sum others up, and so are no candidate and no group.

    `within` holds each row's group if these labels are names, and its name if they are groups.
    """
    found = np.zeros(len(codes), bool)
    named = list(compress(count(), map(_AVERAGE.fullmatch, texts)))
    if not named:
        return found
    others = ~np.isin(codes, named) & np.isfinite(scores)
    for code in named if others.any() else ():
        rows = np.flatnonzero(codes == code)
        peers = (scores[others if within is None else others & (within == within[row])] for row in rows[:100])
        if _SURE.search(texts[code]) or all(map(_sums_up, scores[rows], peers)):
            found[rows] = True
    return found


def _sums_up(score: float, peers: Scores) -> bool:
    if len(peers) < 2 or np.isnan(score):
        return not len(peers) or bool(np.isnan(score))
    rounding = _ROUNDED * float(np.abs(peers).max())
    return any(abs(score - summary(peers)) <= rounding for summary in (np.mean, np.median, np.sum))


@dataclass(frozen=True)
class Side:
    """A model or the reference, row by row. `estimates` holds the columns whose mean is its score."""

    label: str
    estimates: dict[str, Scores]
    trials: Scores | None
    se: Scores | None

    @property
    def is_counted(self) -> bool:
        """Whether its rows come with trials or errors, and so are no single episodes."""
        return self.trials is not None or self.se is not None


@dataclass(frozen=True)
class Labels:
    column: str
    texts: list[str]
    codes: NDArray[np.intp]

    @property
    def filled(self) -> Flags:
        """Whether each row has a label."""
        return np.array([bool(text) for text in self.texts], dtype=bool)[self.codes]


@dataclass(frozen=True)
class Rows:
    table: Table
    models: list[Side]
    reference: Side
    names: Labels | None
    groups: Labels | None
    cases: Labels | None
    notes: tuple[str, ...]  # on how the table was read

    @property
    def scored(self) -> dict[str, Flags]:
        """For each column of scores, whether each row has one."""
        sides = (*self.models, self.reference)
        return {column: ~np.isnan(values) for side in sides for column, values in side.estimates.items()}


def read_rows(source: Any, reading: Reading, arguments: dict[str, Any], settings: Settings) -> Rows:
    """`arguments` holds model, reference, name, by, case, and each side's trials and se."""
    if source is None:
        if arguments["model"] is None or arguments["reference"] is None:
            raise InputError("Name the model's scores and the real ones: --model and --reference.")
        source, arguments = as_table(arguments)
    table, arguments, notes = opened(source, reading, arguments, settings.sequential)
    references, models = (_scores(table, arguments[side]) for side in ("reference", "model"))
    if len(references) != 1:
        raise InputError("There is one reference. To average several columns, join them with +.")
    if not models:
        raise InputError("No model is named.")
    (real,) = references.values()
    for column in set(chain(*models.values())) & set(real):
        raise InputError(f"The column {column!r} is given as both the model and the reference.")
    read = {column: notation.read_cells(table, column) for column in chain(real, *models.values())}
    groups, cases, names = (_labels(table, arguments[key]) for key in ("by", "case", "name"))
    summing = np.zeros(table.rows, bool)
    if not settings.sequential:
        summing = _averages(table, names, groups, read[real[0]].scores, list(read), notes)
    for found in read.values():
        found.scores[summing] = np.nan
    (reference,), sides = (
        _sides(table, named, role, arguments, settings.bounds(role), read, reading, notes)
        for role, named in (("reference", references), ("model", models))
    )
    are_trials = bool(cases or settings.sequential)
    is_counted = any(side.is_counted for side in (reference, *sides))
    if are_trials and is_counted:
        raise InputError(
            "With --case or --sequential each row is one trial, so leave out the trials and standard errors."
        )
    are_episodes = are_trials or not is_counted
    names = names or _own_names(table, groups, are_trials, are_episodes)
    rows = Rows(table, sides, reference, names, groups, cases, tuple(dict.fromkeys(notes)))
    return _only(rows, ~summing) if summing.any() else rows


def _averages(
    table: Table,
    names: Labels | None,
    groups: Labels | None,
    real: Scores,
    scored: list[str],
    notes: list[str],
) -> NDArray[np.bool_]:
    found, first = np.zeros(table.rows, bool), table.columns[0]
    if not names and first not in scored and table.holds(first, f"^{notation.AVERAGE}$"):
        names = _labels(table, first)
    for labels, other in (names, groups), (groups, names):
        if (
            labels
            and (own := summing_up(labels.texts, labels.codes, other.codes if other else None, real)).any()
        ):
            left = [repr(labels.texts[code]) for code in np.unique(labels.codes[own])]
            notes.append(f"Left out, as summing up the other rows: {listing(left)}.")
            found |= own
    return found


def _only(rows: Rows, kept: NDArray[np.bool_]) -> Rows:
    def side(whole: Side) -> Side:
        amounts = (None if amount is None else amount[kept] for amount in (whole.trials, whole.se))
        return Side(whole.label, {name: scores[kept] for name, scores in whole.estimates.items()}, *amounts)

    def labels(whole: Labels | None) -> Labels | None:
        if whole is None:
            return None
        used, codes = np.unique(whole.codes[kept], return_inverse=True)
        return Labels(whole.column, [whole.texts[code] for code in used], codes)

    rows.table.rows = int(kept.sum())
    named = labels(rows.names), labels(rows.groups), labels(rows.cases)
    return Rows(rows.table, list(map(side, rows.models)), side(rows.reference), *named, rows.notes)


def _split(table: Table, value: Any, separator: str) -> list[Any]:
    """A separator inside the name of a column that exists is part of the name."""
    if isinstance(value, list | tuple):
        return [part for item in value for part in _split(table, item, separator)]
    if not isinstance(value, str) or table.find(value):
        return [value]
    return [part.strip() for part in value.split(separator)]


def _scores(table: Table, value: Any) -> dict[str, list[str]]:
    """Find each side's columns, by label. In text, `a,b` is two sides and `label=a+b` is one mean."""
    labelled = (
        [(str(label), columns) for label, columns in value.items()] if isinstance(value, Mapping) else []
    )
    for text in [] if isinstance(value, Mapping) else _split(table, value, ","):
        label, _, columns = ("", "", text) if table.find(text) else text.rpartition("=")
        labelled.append((label.strip(), columns))
    sides: dict[str, list[str]] = {}
    for label, columns in labelled:
        found = [table.require(column) for column in _split(table, columns, "+")]
        if not found or (label or "+".join(found)) in sides:
            raise InputError(f"{label or '+'.join(found)!r} is given {'twice' if found else 'no column'}.")
        sides[label or "+".join(found)] = found
    return sides


def _sides(
    table: Table,
    sides: dict[str, list[str]],
    role: str,
    arguments: dict[str, Any],
    bounds: tuple[float, float] | None,
    found: Mapping[str, notation.Cells],
    reading: Reading,
    notes: list[str],
) -> list[Side]:
    trials, errors = (
        _each(table, arguments[f"{role}_{what}"], list(sides), what) for what in ("trials", "se")
    )
    read = []
    for (label, columns), n, se in zip(sides.items(), trials, errors, strict=True):
        estimates, own = {column: found[column].scores for column in columns}, found[columns[0]]
        if len(columns) > 1 and any(
            found[column].trials is not None or found[column].spread is not None for column in columns
        ):
            raise InputError(
                f"The cells of {label} carry their own trials or errors, so its columns cannot be averaged."
            )
        if own.trials is not None:
            if n is not None:
                table.refuse(
                    np.abs(own.trials - n) > 0, f"its {label} has other trials than those that were given"
                )
            n = own.trials if n is None else n
        if own.spread is not None and se is None:
            se = notation.standard_errors(table, label, own.spread, n, reading.plus_minus)
            notes.append(f"The numbers after ± were read as {notation.PLUS_MINUS[reading.plus_minus or '']}.")
        for column in columns:
            if n is None or own.trials is not None:
                break
            if reading.counts or (
                se is None and not bounds and notation.are_counts(column, estimates[column], n)
            ):
                table.refuse(estimates[column] > n, f"its {column} has more successes than trials")
                estimates[column] = estimates[column] / np.where(n > 0, n, 1.0)
                notes.append(f"{column} was read as a count of successes.")
        for column, values in estimates.items():
            table.refuse(np.abs(values) > LARGEST_SCORE, f"its {column} is beyond ±{LARGEST_SCORE:g}")
            if bounds:
                outside = f"its {column} is outside the declared range of {bounds[0]:g} to {bounds[1]:g}"
                if role == "model":
                    outside += ". If the model has a scale of its own, pass --different-scales"
                table.refuse((values < bounds[0]) | (values > bounds[1]), outside)
            if n is not None:
                scored = ~np.isnan(values)
                whole = f"the trials behind its {column} must be a whole number, 1 or more"
                table.refuse(scored & ((n < 1) | (n > _MOST_TRIALS) | (np.floor(n) < n)), whole)
            if n is not None and se is None and not bounds:
                rate = (
                    f"its {column} has a number of trials, so it must be a success rate from 0 to 1. "
                    "Write a percentage with its % sign, and give any other score a standard error or a "
                    "--range. If it counts successes, pass --counts"
                )
                table.refuse((values < 0) | (values > 1), rate)
        if se is not None:
            table.refuse(
                (se < 0) | (se > LARGEST_SCORE), f"the standard error of its {label} is negative or vast"
            )
        read.append(Side(label, estimates, n, se))
    return read


def _each(table: Table, value: Any, labels: Sequence[str], what: str) -> list[Scores | None]:
    """Read trials or errors: one column or number for all the sides, or one for each."""
    if isinstance(value, Mapping):
        for label in set(map(str, value)) - set(labels):
            raise InputError(f"{what} is given for {label!r}, which is none of {listing(labels)}.")
        by_label = {str(label): amount for label, amount in value.items()}
        return [_amounts(table, by_label.get(label)) for label in labels]
    given = _split(table, value, ",") if len(labels) > 1 or not isinstance(value, str) else [value]
    if len(given) <= 1:
        return [_amounts(table, given[0] if given else None)] * len(labels)
    if len(given) != len(labels):
        raise InputError(
            f"{what} is given {len(given)} times for {listing(labels)}. Give it once, or once for each."
        )
    return [_amounts(table, amount) for amount in given]


def _amounts(table: Table, value: Any) -> Scores | None:
    if value is None:
        return None
    if isinstance(value, str) and (table.find(value) or not re.fullmatch(r"\d*\.?\d+(e-?\d+)?", value)):
        return table.numbers(table.require(value), missing=True)
    if not np.isfinite(float(value)):
        raise InputError(f"Trials and standard errors must be finite, not {value}.")
    return np.full(table.rows, float(value))


def _labels(table: Table, value: Any) -> Labels | None:
    """Several columns make one label, such as "lift / seed 2". It is empty if any part is."""
    labels = None
    for column in [table.require(name) for name in _split(table, value, ",") if name is not None]:
        texts, (codes,) = table.names(column)
        if labels is not None:
            pairs, codes = np.unique(labels.codes * len(texts) + codes, return_inverse=True)
            parts = ((labels.texts[pair // len(texts)], texts[pair % len(texts)]) for pair in pairs.tolist())
            texts = [" / ".join(both) if all(both) else "" for both in parts]
            column = f"{labels.column} / {column}"
        labels = Labels(column, texts, codes)
    return labels


def _own_names(table: Table, groups: Labels | None, are_trials: bool, may_be_episodes: bool) -> Labels | None:
    """A column such as `policy` names the rows unasked. It merges them only if they are plainly trials."""
    for column in [column for column in table.columns if column.casefold() in USUAL["name"]][:1]:
        texts, (codes,) = table.names(column)
        keys = np.sort(codes + (groups.codes * len(texts) if groups else 0))
        is_one = len(texts) == 1 and may_be_episodes
        if are_trials or ("" not in texts and (is_one or np.diff(keys).all())):
            return Labels(column, texts, codes)
        return None
    if are_trials or (may_be_episodes and any(column.casefold() in _EPISODES for column in table.columns)):
        return Labels("", [ONE_POLICY], np.zeros(table.rows, dtype=np.intp))
    return None

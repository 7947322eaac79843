"""From rows to candidates: rows that share a name in a group are averaged, and give their own precision."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wmaudit.audits.scores.columns import Labels, Rows, Side
from wmaudit.audits.scores.settings import Settings
from wmaudit.core.arrays import Flags
from wmaudit.core.errors import InputError
from wmaudit.stats.inversions import PAIRWISE, Kind, Measured, Scores

MOST_GROUPS = 50_000
MOST_PAIRED = 2 * 10**8  # pairs of candidates times starts, in a group
Indices = NDArray[np.intp]


class Candidates:
    """Every candidate of the table, in order of group and then of first appearance."""

    def __init__(self, rows: Rows, settings: Settings) -> None:
        self.rows, self._settings, total = rows, settings, rows.table.rows
        self._values: dict[str, Scores] = {}
        scored = np.any(list(rows.scored.values()), axis=0)
        for labels in filter(None, [rows.names, rows.groups, rows.cases]):
            if "" in labels.texts:
                # A sheet of trials may list a policy with its one score, before any start.
                is_exempt = settings.sequential and labels is rows.cases
                needed = np.isfinite(self.values(rows.reference)) if is_exempt else scored
                rows.table.refuse(needed & ~labels.filled, f"its {labels.column} is empty")
        self.groups = rows.groups or Labels("", ["all"], np.zeros(total, dtype=np.intp))
        if len(self.groups.texts) * len(rows.models) > MOST_GROUPS and not settings.pooled:
            raise InputError(
                f"{len(self.groups.texts):,} groups for each of {len(rows.models)} models is more than the "
                f"{MOST_GROUPS:,} that a report can hold. Give --pooled, or audit a part of the table."
            )
        keys = self.groups.codes * total + (rows.names.codes if rows.names else np.arange(total))
        self._order = np.argsort(keys, kind="stable")
        self._starts = np.flatnonzero(np.diff(keys[self._order], prepend=-1))
        self._sizes = np.diff(self._starts, append=total)
        self.first_row = self._order[self._starts]
        self.group = self.groups.codes[self.first_row]
        self.repeats = len(self._starts) < total or settings.sequential
        if rows.cases:
            self._refuse_repeated_starts(rows.cases)

    def _refuse_repeated_starts(self, cases: Labels) -> None:
        named = cases.filled[self._order]
        owners = np.repeat(np.arange(len(self._starts)), self._sizes)
        keys, rows = (owners * len(cases.texts) + cases.codes[self._order])[named], self._order[named]
        _, first, which = np.unique(keys, return_index=True, return_inverse=True)
        if (again := np.flatnonzero(rows != rows[first[which]])).size:
            at = again[rows[again].argmin()]
            raise self.rows.table.error(
                rows[at],
                f"the {cases.column} {cases.texts[cases.codes[rows[at]]]!r} is repeated for "
                f"{self.name(rows[at])}, which met it in data row {rows[first[which[at]]] + 1}. Keep one "
                f"row, or give the second trial a {cases.column} of its own",
            )

    def rows_of(self, candidate: int) -> Indices:
        return self._order[self._starts[candidate] :][: self._sizes[candidate]]

    def values(self, side: Side) -> Scores:
        """Return a side's score in each row."""
        if side.label not in self._values:
            self._values[side.label] = _row_means(np.array(list(side.estimates.values())))
        return self._values[side.label]

    def by_start(self, side: Side, model: Measured, group: Indices) -> tuple[Scores, Scores] | None:
        """Return the model's and the real outcomes [start, candidate], if these candidates can be paired."""
        cases, is_sequential = self.rows.cases, self._settings.sequential
        if not (cases or is_sequential) or not 1 < len(group) <= PAIRWISE:
            return None
        rows = np.concatenate([self.rows_of(candidate) for candidate in group])
        owner = np.repeat(np.arange(len(group)), self._sizes[group])
        scores, outcomes = self.values(side)[rows], self.values(self.rows.reference)[rows]
        start = cases.codes[rows] if cases else rows
        if is_sequential:
            start = _paired_in_turn(start, owner, ~np.isnan(outcomes))
        starts, start = np.unique(start, return_inverse=True)
        if len(group) ** 2 * len(starts) > MOST_PAIRED and not is_sequential:
            return None
        predicted, real = np.full((2, len(starts), len(group)), np.nan)
        predicted[start, owner] = model.score[group][owner] if model.exact else model.sign * scores
        real[start, owner] = self._settings.sign("reference") * outcomes
        met = np.isfinite(real).astype(float)
        shared = met.T @ met
        share_most = (shared >= np.minimum.outer(shared.diagonal(), shared.diagonal()) / 2).all()
        return (predicted, real) if share_most or is_sequential else None

    def name(self, row: int) -> str:
        names = self.rows.names
        return (names.texts[names.codes[row]] if names else "") or f"row {row + 1}"

    def group_name(self, candidate: int) -> str:
        return self.groups.texts[int(self.group[candidate])]

    def by_group(self, chosen: Flags) -> list[Indices]:
        """Split the chosen candidates into their groups, of which none is empty."""
        places = np.flatnonzero(chosen)
        return np.split(places, np.flatnonzero(np.diff(self.group[places])) + 1) if len(places) else []

    def compared(self, label: str, model: Measured, real: Measured) -> Indices:
        """Return the candidates that both sides scored, and that have such a rival in their group."""
        scored = np.flatnonzero(~np.isnan(model.score + real.score))
        members = scored[np.bincount(self.group[scored])[self.group[scored]] > 1]
        if not (len(members) or self._settings.sequential):
            within = f" in any one {self.groups.column}" if self.groups.column else ""
            raise InputError(
                f"{self.rows.table.name} has no two candidates{within} that are scored by both {label} "
                f"and {self.rows.reference.label}, so there is nothing to compare."
            )
        return members

    def name_in(self, group: Indices, place: int) -> str:
        return self.name(int(self.first_row[group[place]]))

    def measure(self, side: Side) -> Measured:
        """Measure each candidate's score, signed so that higher is better. It is NaN where there is none."""
        role = "reference" if side is self.rows.reference else "model"
        sign, bounds = self._settings.sign(role), self._settings.bounds(role)
        values = self.values(side)[self._order]
        present = ~np.isnan(values)
        trials, se = (
            None if given is None else np.where(present, given[self._order], np.nan)
            for given in (side.trials, side.se)
        )
        kind: Kind = "standard-errors" if se is not None else "exact" if trials is None else "trials"
        parts = _Parts(values, trials, se)
        if self.repeats:
            if kind == "exact":
                kind, parts = self._episodes(values, bounds, may_be_copies=role == "model")
            else:
                parts = self._pooled(parts)
        unknown = np.broadcast_to(np.nan, parts.score.shape)
        skew = None if parts.skew is None else sign * parts.skew
        trials, se, skew, reach = (
            unknown if part is None else part for part in (parts.trials, parts.se, skew, parts.reach)
        )
        ends = (-bounds[1], -bounds[0]) if bounds and sign < 0 else bounds
        extremes = None if parts.extremes is None else sign * parts.extremes[:: int(sign)]
        return Measured(kind, sign * parts.score, trials, se, skew, reach, sign, ends, extremes)

    def _pooled(self, rows: "_Parts") -> "_Parts":
        """Batches of trials add up. Rows that all agree are one measurement copied, and count once."""
        present = ~np.isnan(rows.score)
        count = self._sum(present.astype(float))
        given = [part for part in (rows.score, rows.trials, rows.se) if part is not None]
        copies = np.where(np.all([self._range(part) == 0 for part in given], axis=0), count, 1)
        weight = present.astype(float)
        if rows.trials is not None:
            # Where one of a candidate's counts is missing, its rows weigh the same.
            uncounted = np.repeat(np.isnan(self._total(rows.trials, present)), self._sizes)
            weight = np.where(present & ~uncounted, rows.trials, weight)
        trials = None if rows.trials is None else self._total(rows.trials, present) / copies
        if rows.se is None:
            return _Parts(self._mean(rows.score, weight), trials)
        se = _ratio(np.sqrt(self._total((weight * rows.se) ** 2, present) * copies), self._sum(weight))
        return _Parts(self._mean(rows.score, weight), trials, se)

    def _episodes(
        self, values: Scores, bounds: tuple[float, float] | None, may_be_copies: bool
    ) -> "tuple[Kind, _Parts]":
        """A model's one score may be copied into every row. Real rows are trials, even if they all agree."""
        present = ~np.isnan(values)
        count, ranges = self._sum(present.astype(float)), np.nan_to_num(self._range(values))
        are_several = count.max() > 1 or self._settings.sequential
        if are_several and (np.isin(values, bounds or (0, 1)) | ~present).all():
            return "trials", _Parts(_ratio(self._total(values, present), count), count)
        mean = self._mean(values, present.astype(float))
        if not (are_several and present.any()) or (may_be_copies and not ranges.any()):
            return "exact", _Parts(mean)
        residual = values - np.repeat(mean, self._sizes)
        deviation = np.sqrt(_ratio(self._total(residual**2, present), count - 1))
        standard = np.nan_to_num(_ratio(residual, np.repeat(deviation, self._sizes)))
        skew = _ratio(self._sum(standard * standard * standard), count)
        widest = np.zeros(len(self.groups.texts))
        np.maximum.at(widest, self.group, ranges)
        # Episodes that all agree say nothing of their own spread, so the whole table stands in.
        of_table = widest.max() or np.nanmax(mean) - np.nanmin(mean) or np.nanmax(np.abs(mean))
        reach = np.where(ranges > 0, widest[self.group], of_table)
        # A few draws span little of their range: for uniform ones, (n - 1) / (n + 1) of it.
        reach *= _ratio(count + 1, count - 1)
        parts = _Parts(
            mean, np.where(count > 1, count, np.nan), _ratio(deviation, np.sqrt(count)), skew, reach
        )
        if bounds:
            extremes = np.array([end.reduceat(values, self._starts) for end in (np.fmin, np.fmax)])
            parts = replace(parts, trials=count, extremes=extremes)
        return "episodes", parts

    def _mean(self, values: Scores, weight: Scores) -> Scores:
        high = np.fmax.reduceat(values, self._starts)
        mean = _ratio(self._total(values * weight, weight > 0), self._sum(weight))
        size = _ratio(self._total(np.abs(values) * weight, weight > 0), self._sum(weight))
        return np.where(self._range(values) == 0, high, _rounded(mean, size))

    def _range(self, values: Scores) -> Scores:
        return np.asarray(np.fmax.reduceat(values, self._starts) - np.fmin.reduceat(values, self._starts))

    def _total(self, values: Scores, present: Flags) -> Scores:
        return self._sum(np.where(present, values, 0.0))

    def _sum(self, values: Any) -> Scores:
        return np.asarray(np.add.reduceat(values, self._starts))


@dataclass(frozen=True)
class _Parts:
    score: Scores
    trials: Scores | None = None
    se: Scores | None = None
    skew: Scores | None = None
    reach: Scores | None = None
    extremes: Scores | None = None


def _paired_in_turn(start: Indices, owner: Indices, is_real: Flags) -> Indices:
    """The k-th trials from starts that no other candidate has are taken as one start. `owner` is sorted."""
    alone = np.flatnonzero((np.bincount(start)[start] == 1) & is_real)
    paired = start.copy()
    paired[alone] = start.max() + 1 + np.arange(len(alone)) - np.searchsorted(owner[alone], owner[alone])
    return paired


def _row_means(estimates: Scores) -> Scores:
    if len(estimates) == 1:
        return np.asarray(estimates[0])
    count = (~np.isnan(estimates)).sum(axis=0).astype(float)
    return _rounded(
        _ratio(np.nansum(estimates, axis=0), count), _ratio(np.nansum(np.abs(estimates), axis=0), count)
    )


def _rounded(mean: Scores, size: Scores) -> Scores:
    """Round to 13 digits of what was averaged, so that the order of a sum cannot make a tie an inversion."""
    scale = 10.0 ** (12 - np.floor(np.log10(np.fmax(size, 1e-280))))
    return np.asarray(np.round(mean * scale) / scale)


def _ratio(top: Scores, bottom: Scores) -> Scores:
    return np.asarray(np.divide(top, bottom, out=np.full(top.shape, np.nan), where=bottom > 0))

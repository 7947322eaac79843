"""Candidates that met the same starts. A margin is formed within each start, where its luck cancels."""

from __future__ import annotations

import math
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from wmaudit.stats import running
from wmaudit.stats.inversions import Scores
from wmaudit.stats.measurements import UNKNOWN, Measured

_LEAST_TO_CLEAR = 29  # pairs of no declared range: they show, 19 times in 20, what a tenth of starts do
_UNSEEN = 2.5  # margins: what an unseen start may differ by. Equal differences then count as in a sign test


@dataclass(frozen=True, kw_only=True)
class Paired(Measured):
    """`table` is [candidate, start], with NaN for a start that was not met."""

    table: Scores
    factor: float = 1.0  # as if there were this many times the starts

    @classmethod
    def of(cls, side: Measured, table: Scores) -> Measured:
        return cls(**_parts(side), table=table)

    def repeated(self, factor: float) -> Measured:
        more = replace(self, **_parts(super().repeated(factor)), factor=factor)
        vars(more)["_differences"] = self._differences
        return more

    def margins(self, direction: int, tail: float) -> Scores:
        size, differences = len(self.score), self._differences.repeated(self.factor)
        margins = differences.score
        if direction:
            margins = margins + direction * differences.widths(tail)[direction > 0]
        return np.where(np.isnan(differences.score), np.nan, margins).reshape(size, size)

    @cached_property
    def _differences(self) -> Measured:
        """Of every ordered pair. Two that share under half of the starts of either stay unpaired."""
        met = np.isfinite(self.table).sum(axis=1)
        shared, mean, se, skew, least, most = np.hstack([_moments(row - self.table) for row in self.table])
        is_paired = shared >= np.maximum(np.maximum.outer(met, met).ravel() / 2, 2)
        # A sum in another order must not turn a tie into an inversion.
        mean[np.abs(mean) <= 1e-13 * np.nanmax(np.abs(self.table))] = 0.0
        reach = np.maximum((most - least) * (shared + 1) / np.maximum(shared - 1, 1), _UNSEEN * np.abs(mean))
        reach[reach == 0] = np.nanmax(self.table) - np.nanmin(self.table)
        is_bounded = math.isfinite(self.ends[0])
        known = (running.of_difference(self.ends), np.array([least, most])) if is_bounded else (None, None)
        parts = (np.where(is_paired, part, np.nan) for part in (mean, shared))
        return Measured("episodes", next(parts), next(parts), se, skew, reach, 1.0, *known)


@dataclass(frozen=True, kw_only=True)
class Watched(Paired):
    """Its limits hold however often it is looked at. Starts that two do not share are paired in turn."""

    def widths(self, tail: float) -> tuple[Scores, Scores]:
        found = [running.running(row, self.ends, tail) for row in self.table]
        below, above = (
            self.score - [each.lower for each in found],
            [each.upper for each in found] - self.score,
        )
        return np.clip(below, 0, UNKNOWN), np.clip(above, 0, UNKNOWN)

    def margins(self, direction: int, tail: float) -> Scores:
        low, margins = running.of_difference(self.ends)[0], np.zeros((len(self.score),) * 2)
        for i, j in np.argwhere(~np.eye(len(margins), dtype=bool)):
            values = _leads(self.table[i], self.table[j])
            if not direction:
                margins[i, j] = values.mean() if abs(values.sum()) > 1e-13 * np.abs(values).sum() else 0.0
            elif direction > 0 and math.isinf(low) and len(values) < _LEAST_TO_CLEAR:
                margins[i, j] = UNKNOWN
            else:
                margins[i, j] = -direction * max(running.at_least(-direction * values, low, tail), -UNKNOWN)
        return margins


def _parts(side: Measured) -> dict[str, Any]:
    return {field.name: getattr(side, field.name) for field in fields(Measured)}


def _leads(first: Scores, second: Scores) -> Scores:
    a, b = np.isfinite(first), np.isfinite(second)
    own, other = first[a & ~b], second[b & ~a]
    return np.concatenate([(first - second)[a & b], own[: len(other)] - other[: len(own)]])


@np.errstate(divide="ignore", invalid="ignore")
def _moments(samples: Scores) -> Scores:
    """Of each row's finite values: their number, mean, standard error, skewness, lowest and highest."""
    count = np.isfinite(samples).sum(axis=1)
    mean = np.nansum(samples, axis=1) / count
    residual = np.nan_to_num(samples - mean[:, None])
    deviation = np.sqrt((residual**2).sum(axis=1) / (count - 1))
    standard = residual / np.where(deviation > 1e-9 * np.abs(mean), deviation, np.inf)[:, None]
    skew = (standard * standard * standard).sum(axis=1) / count
    extremes = np.fmin.reduce(samples, axis=1), np.fmax.reduce(samples, axis=1)
    return np.array([count, mean, deviation / np.sqrt(count), skew, *extremes])

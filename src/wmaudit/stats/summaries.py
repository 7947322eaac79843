"""Summaries that pass over non-finite values, and neither warn nor overflow."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wmaudit.core.arrays import Floats

_ROUNDING = 1e-13  # of the largest value: a few hundred units in the last place, as a long sum gathers


def finite(values: ArrayLike) -> Floats:
    array = np.asarray(values, dtype=float)
    return np.asarray(array[np.isfinite(array)])


def mean(values: ArrayLike) -> float:
    kept = finite(values)
    return float(np.sum(kept / kept.size)) if kept.size else math.nan


@np.errstate(over="ignore", invalid="ignore")
def mean_of(draws: ArrayLike) -> Floats:
    """Averages along the first axis. Unlike the others here, it is not finite if any draw is not."""
    return np.asarray(np.mean(np.asarray(draws), axis=0))


def rms(values: ArrayLike) -> float:
    kept = finite(values)
    if not kept.size:
        return math.nan
    unit = float(np.abs(kept).max()) or 1.0
    return unit * math.sqrt(np.mean((kept / unit) ** 2))


def deviation(values: ArrayLike) -> float:
    """Returns the sample standard deviation: exactly 0 if the values agree to within rounding."""
    kept = finite(values)
    if kept.size < 2:
        return math.nan
    unit = float(np.abs(kept).max()) or 1.0
    relative = float(np.std(kept / unit, ddof=1))
    return unit * relative if relative > _ROUNDING else 0.0


def ranks_of(values: ArrayLike) -> tuple[NDArray[np.float64], int]:
    """Returns the ranks with ties averaged, and the number of tied pairs."""
    _, which, ties = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(ties) - (ties - 1) / 2)[which], int((ties * (ties - 1) // 2).sum())


def wrapped(gaps: Floats, periods: Floats | float) -> NDArray[np.float64]:
    """Takes whole periods off differences of angles. A period of 0 leaves one as it is."""
    return np.asarray(gaps - periods * np.round(gaps / (periods + (periods == 0))))


def rank_correlation(a: Floats, b: Floats) -> float:
    """Returns Spearman's ρ, with ties averaged, or NaN where either side is constant."""
    both = np.isfinite(a) & np.isfinite(b)
    if not (deviation(a[both]) > 0 and deviation(b[both]) > 0):
        return math.nan
    return float(np.corrcoef(ranks_of(a[both])[0], ranks_of(b[both])[0])[0, 1])

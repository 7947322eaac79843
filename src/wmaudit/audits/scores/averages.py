"""Rows that sum other rows up, and so are no candidate and no group."""

import re
from itertools import compress, count

import numpy as np

from wmaudit.audits.scores.vocabulary import AVERAGE
from wmaudit.core.arrays import Array, Flags
from wmaudit.stats.inversions import Scores

_SURE = re.compile(r"(?i)av|overall|aggregate")  # a policy may well be called "mean"
_AVERAGE = re.compile(AVERAGE)


def summing_up(texts: list[str], codes: Array, within: Array | None, scores: Scores) -> Flags:
    """`within` holds each row's group if these labels are names, and its name if they are groups."""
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
    rounding = 0.011 * float(np.abs(peers).max())
    return any(abs(score - summary(peers)) <= rounding for summary in (np.mean, np.median, np.sum))

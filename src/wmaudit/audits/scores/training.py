"""A table of checkpoints: their order in training, and where the real score stops following the model's."""

import math
import re

import numpy as np

from wmaudit.audits.scores.candidates import Candidates, Indices
from wmaudit.audits.scores.evidence import Evidence
from wmaudit.judge.harm import Scale
from wmaudit.judge.partings import last_to_follow
from wmaudit.stats.inversions import Margins, Scores
from wmaudit.stats.summaries import ranks_of

_OF_TRAINING = re.compile(
    r"(?i)(?<![a-z])((global|train|time)?step|epoch|iter(ation)?|update|checkpoint|ckpt)s?(?![a-z])"
)
_NUMBER = re.compile(r"(\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]?\d+)?)([kKM](?![a-zA-Z]))?")
_TIMES = {"": 1, "k": 1e3, "K": 1e3, "M": 1e6}
_LEAST_CHECKPOINTS = 3
_MOST_CHECKPOINTS = 1000  # of which every two are compared. A longer run is thinned, and keeps its peak


def steps_of(candidates: Candidates, members: Indices, is_ordered: bool) -> Scores | None:
    """Return how far into training each member is, or None if the table is not known to be of a run.

    It is known if the names differ in a number alone, and they or their column speak of steps or the like.
    With `is_ordered`, any other names are taken in the order of their rows.
    """
    if len(members) < _LEAST_CHECKPOINTS:
        return None
    if names := candidates.rows.names:
        is_told = is_ordered or _OF_TRAINING.search(f"{names.column} {candidates.name_in(members, 0)}")
        texts = [candidates.name_in(members, place) for place in range(len(members) if is_told else 0)]
        if texts and (steps := _numbers_in(texts)) is not None:
            return steps
    return ranks_of(candidates.first_row[members])[0] if is_ordered else None


def _numbers_in(texts: list[str]) -> Scores | None:
    """Read the one number in which the names differ, as in "run2-step500" and "run2-step10k"."""
    if len({_NUMBER.sub("#", text) for text in texts}) > 1:
        return None
    found = [
        [float(digits.replace(",", "")) * _TIMES[unit] for digits, unit in _NUMBER.findall(text)]
        for text in texts
    ]
    differing = [column for column in zip(*found, strict=False) if len(set(column)) > 1]
    return np.array(differing[0]) if len(differing) == 1 and len(set(differing[0])) == len(texts) else None


def parting(evidence: Evidence, steps: Scores) -> tuple[int, int] | None:
    """Find the model's later favourite and the last checkpoint to follow, if the first gains nothing real.

    The two sides of a table need not share a unit, so any real gain that matters counts as following.
    """
    model, real, order = evidence.model.score, evidence.reference.score, np.argsort(steps)
    even = np.arange(0, len(order), math.ceil(len(order) / _MOST_CHECKPOINTS))
    order = order[np.unique([*even, real[order].argmax(), model[order].argmax(), len(order) - 1])]
    threshold = Scale.of([real.max() - real], real, evidence.criteria.tolerance).threshold
    limits = Margins.at(evidence.reference[order], -1, evidence.settings.alpha, True)
    places = np.arange(len(order))
    gains, least = real[order, None] - real[order], limits(places[:, None], places)
    place = last_to_follow(gains, least, -math.inf, threshold)
    after, until = int(order[place]), int(order[place:][model[order[place:]].argmax()])
    is_promised = model[until] - model[after] > Scale.of([model.max() - model], model, None).threshold
    return (until, after) if is_promised and real[until] - real[after] <= threshold else None

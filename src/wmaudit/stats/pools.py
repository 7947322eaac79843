"""Best of n in many groups at once."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from wmaudit.stats.inversions import Scores
from wmaudit.stats.rankings import Pool, expected, peak


class Pools:
    """Groups of candidates, which lie one after another. A group of fewer than n offers all that it has."""

    def __init__(self, *, model: Scores, reference: Scores, sizes: NDArray[np.intp]) -> None:
        self.sizes, self.starts = sizes, np.cumsum(sizes) - sizes
        # Each group ranks wholly below the one before, so one sort orders them all, and no tie spans two.
        ranks = np.unique(model, return_inverse=True)[1] - np.arange(len(sizes)).repeat(sizes) * len(model)
        whole = Pool(model=ranks.astype(float), reference=reference)
        self.order, self.model, self.reference = whole.order, model[whole.order], whole.reference
        self.shared = whole.shared

    @cached_property
    def _by_size(self) -> list[tuple[NDArray[np.intp], NDArray[np.intp]]]:
        """The groups of each size, and their candidates' places as [group, rank]."""
        alike = ((np.flatnonzero(self.sizes == size), size) for size in np.unique(self.sizes))
        return [(groups, self.starts[groups, None] + np.arange(size)) for groups, size in alike]

    def curves(self, ranked: Scores, sizes: Sequence[int]) -> Scores:
        """Returns [n, group]: the expected score of the model's pick. `ranked` is `model` or `shared`."""
        found = np.empty((len(sizes), len(self.sizes)))
        for groups, places in self._by_size:
            found[:, groups] = _of_at_most(ranked[places], sizes).T
        return found

    def peak(self, most: int) -> int:
        """Returns the smallest n, up to `most`, at which the real score's mean over groups is highest."""
        sums = [self.shared[places].sum(axis=0) for _, places in self._by_size]
        return peak(lambda sizes: np.sum([_of_at_most(own, sizes) for own in sums], axis=0), most)


def _of_at_most(ranked: Scores, sizes: Sequence[int]) -> Scores:
    within, which = np.unique(np.minimum(sizes, ranked.shape[-1]), return_inverse=True)
    return expected(ranked, within.tolist())[..., which]

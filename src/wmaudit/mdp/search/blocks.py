"""A pair as the annealer sees it: the states that can be reached, in blocks that no transition leaves."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from wmaudit.mdp.search.ascent import Goal
from wmaudit.mdp.search.region import Region
from wmaudit.mdp.tables import Floats, Kernel, Mask

if TYPE_CHECKING:
    from wmaudit.mdp.search.moves import Problem


class Blocks:
    def __init__(self, region: Region, goal: Goal) -> None:
        self._region, self._goal, pair = region, goal, region.pair
        reached = np.flatnonzero(pair.reference.reachable | pair.model.reachable)
        reference, model = (side.flow(pair.available.astype(float)) for side in pair.sides)
        self._links = sparse.csr_array(reference + model)
        labels = connected_components(self._links[reached][:, reached], connection="weak")[1]
        self.states, self.labels = reached[np.argsort(labels, kind="stable")], np.sort(labels)
        sizes = np.bincount(labels).astype(float)
        self.width = int(sizes.max())
        # Work is counted in multiplications, not seconds, so that it is divided in the same way on every run.
        self.pass_work = float((sizes**3).sum() + 300 * pair.available[reached].size + 10 * pair.entries)

    def whole(self, policies: Floats) -> list[Floats]:
        """Policies on these states as policies of the region."""
        whole = np.zeros((len(policies), *self._region.pair.available.shape))
        whole[:, self.states] = policies
        return list(self._region.project(whole))

    def around(self, centre: int, size: float) -> Mask:
        """The states within the fewest steps of one that make up this many, or its whole block."""
        near = np.arange(len(self.states)) == centre
        while near.sum() < size and (wider := near | (self._neighbours @ near > 0)).sum() > near.sum():
            near = wider
        return np.asarray(near)

    @cached_property
    def _neighbours(self) -> Kernel:
        links = self._links[self.states][:, self.states]
        return sparse.csr_array(links + links.T)

    def problem(self) -> "Problem":
        from wmaudit.mdp.search.moves import Problem

        region, pair, states, labels = self._region, self._region.pair, self.states, self.labels
        actions = pair.available.shape[1]
        rows = (states[:, None] * actions + np.arange(actions)).ravel()
        sides = [side.discount * side.transitions[rows][:, states] for side in pair.sides]
        kernel = sparse.csr_array(sparse.vstack(sides))
        return Problem(
            starts=kernel.indptr.astype(np.uint32),
            columns=kernel.indices.astype(np.uint32),
            chances=kernel.data.astype(float),
            rewards=np.array([side.rewards[states] for side in pair.sides], dtype=float, order="C"),
            available=np.ascontiguousarray(pair.available[states]),
            # A trace of the start everywhere keeps a policy sensible in states that it does not visit yet.
            start=pair.reference.start[states] + 1e-10 / len(states),
            blocks=np.stack([labels.searchsorted(labels), labels.searchsorted(labels, side="right")], axis=1),
            choosing=np.flatnonzero(pair.decisive[states]),
            weights=np.array(self._goal.weights, dtype=float, order="C"),
            offsets=np.array(self._goal.offsets, dtype=float),
            commitment=float(region.commitment),
            floor=self._goal.floor_in(region),
        )

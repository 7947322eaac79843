"""The statistics of a batch of search trees. Node 0 is the root, and simulation n makes node n."""

import math
from typing import NamedTuple

import numpy as np

from wmaudit.core.arrays import Array, Flags, Floats
from wmaudit.core.kernels import kernel


class Rule(NamedTuple):
    discount: float
    exploration: float
    base: float
    over_tree: bool  # values are scaled over the whole tree, and not among siblings
    deepest: int


# A node's figures. Its mean is of the returns from it on, and its reward is that of the step into it.
_VISITS, _MEAN, _REWARD, _ENDED, _PARENT = range(5)
_NO_CHILD = 0
_SMALLEST_RANGE = 1e-8  # as in mctx


class Trees:
    """`first_scores[tree, action]` choose at a root with no visits, where pUCT scores every action 0."""

    def __init__(
        self, values: Floats, priors: Floats, first_scores: Floats, simulations: int, rule: Rule
    ) -> None:
        count, choices = priors.shape
        self._first_scores = np.nan_to_num(first_scores).astype(float)
        self._rule, self._nodes = rule, np.zeros((count, simulations + 1, 5))
        self._children = np.zeros((count, simulations + 1, choices), np.int64)
        self._priors = np.zeros(self._children.shape)
        self._bounds = np.tile([math.inf, -math.inf], (count, 1))
        self._edges = np.zeros((2, count), np.int64)
        self._priors[:, 0] = priors
        if not rule.over_tree:
            self._nodes[:, 0, _VISITS] = 1
            self._nodes[:, 0, _MEAN] = np.where(np.isfinite(values), values, 0.0)

    def selected(self) -> Array:
        """For each tree, the node and the action that its next simulation ends on."""
        arrays = self._nodes, self._children, self._priors, self._first_scores, self._bounds, self._edges
        _select(*arrays, *self._rule)
        return self._edges

    def add(self, number: int, rewards: Floats, ended: Flags, values: Floats, priors: Floats) -> None:
        self._priors[:, number] = priors
        arrays = self._nodes, self._children, self._bounds, self._edges
        _back_up(*arrays, number, rewards, ended, values, self._rule.discount)

    @property
    def root_visits(self) -> Floats:
        children = self._children[:, 0]
        return np.where(children, np.take_along_axis(self._nodes[..., _VISITS], children, axis=1), 0.0)

    @property
    def root_values(self) -> Floats:
        return self._nodes[:, 0, _MEAN]

    def most_visited(self, horizon: int) -> tuple[Array, Array]:
        """The actions along each tree's path, and how many there are. Ties go to the higher return."""
        paths, lengths = np.zeros((len(self._nodes), horizon), np.int64), np.zeros(len(self._nodes), np.int64)
        _follow(self._nodes, self._children, self._rule.discount, paths, lengths)
        return paths, lengths


@kernel(inner=True)
def _worth(node: Floats, discount: float) -> float:
    return float(node[_REWARD] + discount * node[_MEAN])


@kernel()
def _select(
    nodes: Floats,
    children: Array,
    priors: Floats,
    first_scores: Floats,
    bounds: Floats,
    edges: Array,
    discount: float,
    exploration: float,
    base: float,
    over_tree: bool,
    deepest: int,
) -> None:
    """Descends by the greatest Q + P sqrt(N) / (1 + n) (c1 + log((N + c2 + 1) / c2)).

    N and n are the visits of a node and its child, and P is the prior. Q is the child's reward plus its
    discounted mean, scaled to [0, 1], or 0 for a child that has no visits.
    """
    for tree in range(len(nodes)):
        own, node = nodes[tree], 0
        for _ in range(deepest):
            low, high = bounds[tree, 0], bounds[tree, 1]
            if not over_tree:
                low = high = own[node, _MEAN]
                for child in children[tree, node]:
                    if child != _NO_CHILD and own[child, _VISITS]:
                        worth = _worth(own[child], discount)
                        low, high = min(low, worth), max(high, worth)
            visits = own[node, _VISITS]
            weight = math.sqrt(visits) * (exploration + math.log((visits + base + 1) / base))
            best, chosen = -math.inf, 0
            for action in range(children.shape[2]):
                child, score = children[tree, node, action], weight * priors[tree, node, action]
                if not visits:
                    score = first_scores[tree, action]
                if child != _NO_CHILD:
                    if not own[child, _VISITS]:
                        continue  # the model gave nothing finite there
                    score /= own[child, _VISITS] + 1
                    worth = _worth(own[child], discount)
                    if over_tree:
                        score += (worth - low) / (high - low) if high > low else worth
                    else:
                        score += (worth - low) / max(high - low, _SMALLEST_RANGE)
                if score > best:
                    best, chosen = score, action
            edges[0, tree], edges[1, tree] = node, chosen
            node = children[tree, node, chosen]
            if node == _NO_CHILD or own[node, _ENDED] or not own[node, _VISITS]:
                break


@kernel()
def _back_up(
    nodes: Floats,
    children: Array,
    bounds: Floats,
    edges: Array,
    number: int,
    rewards: Floats,
    ended: Flags,
    values: Floats,
    discount: float,
) -> None:
    """An edge that has its node already, at an ending or the greatest depth, is visited once more."""
    for tree in range(len(nodes)):
        own, parent, action = nodes[tree], edges[0, tree], edges[1, tree]
        node = children[tree, parent, action]
        if node == _NO_CHILD:
            node = children[tree, parent, action] = number
            own[node, _REWARD], own[node, _ENDED], own[node, _PARENT] = rewards[tree], ended[tree], parent
        value = 0.0 if own[node, _ENDED] else values[tree]
        if not math.isfinite(value + own[node, _REWARD]):
            continue
        while True:
            own[node, _VISITS] += 1
            own[node, _MEAN] += (value - own[node, _MEAN]) / own[node, _VISITS]
            bounds[tree, 0] = min(bounds[tree, 0], _worth(own[node], discount))
            bounds[tree, 1] = max(bounds[tree, 1], _worth(own[node], discount))
            if node == 0:
                break
            value, node = own[node, _REWARD] + discount * value, int(own[node, _PARENT])


@kernel()
def _follow(nodes: Floats, children: Array, discount: float, paths: Array, lengths: Array) -> None:
    for tree in range(len(nodes)):
        own, node = nodes[tree], 0
        while lengths[tree] < paths.shape[1]:
            best, following = (0.0, math.inf), _NO_CHILD
            for action in range(children.shape[2]):
                child = children[tree, node, action]
                if child != _NO_CHILD and (own[child, _VISITS], _worth(own[child], discount)) > best:
                    best, following = (own[child, _VISITS], _worth(own[child], discount)), child
                    paths[tree, lengths[tree]] = action
            if following == _NO_CHILD:
                break
            node = following
            lengths[tree] += 1

"""Ridge regression on linear and random features, with every choice made on runs that a fit has not seen.

Each output is `trust * model's + z·linear + φ(z·hidden + shifts)·outer`, on standardised inputs z. That is
the mean of a Gaussian process around the model. A trust of 1 learns the model's error, and a trust of 0
replaces the model, which is easier where it is wild.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import optimize, special

from wmaudit.core.arrays import Array, Flags, Floats, StoredArray

Kind = Literal["cos", "hinge", "square"]

# No verdict rests on these, since whatever is learned is then tried on fresh cases.
_FEATURES = 192  # about the work of a small network's step
_FOLDS = 4
_CHOOSING_ROWS, _CHOOSING_OUTPUTS = 2000, 12  # they bound a fit's time
_MOST_ROWS = 50_000  # about a hundred for each weight. More would hardly change one
_RIDGES = np.logspace(-8, 1, 10)  # for each row. Single precision could not use a smaller one
_RIDGES_OF_ODDS = (1e6, 10.0, 1.0, 0.1, 0.01)  # the first leaves a constant chance
_WORTH = 0.1  # the fall in log squared error that pays for anything more complex
_STEADY = 2.0  # standard errors, by which a correction must beat the model
_MOST_TRUST = 4.0  # as for a model whose step is four times too short
_FAR = 5.0  # deviations. Beyond them a square grows only linearly, so that no search can exploit it
_PIECES = 16  # that a bootstrap has at the least, if the runs are fewer
_LEAST_LEFT = 0.3  # of a row's miss that its own pull leaves. Below that, the quotient is mostly rounding
_LEVEL = 10.0  # the constant feature, which is so large that the ridge leaves its weight alone


@dataclass(frozen=True)
class Regression:
    centre: StoredArray  # of the inputs. The weights hold their scale
    linear: StoredArray  # [input, output]
    level: StoredArray
    hidden: StoredArray  # [input, feature]
    shifts: StoredArray
    outer: StoredArray  # [feature, output]
    kind: Kind
    trust: StoredArray  # by output

    def __call__(self, inputs: Any, xp: Any = np) -> Any:
        """Return what is added to the model's part. `xp` is the library of all the arrays."""
        size, dtype = self.centre.shape[0], self.linear.dtype
        centred = (inputs if inputs.shape[-1] == size else inputs[..., :size]) - self.centre
        if centred.dtype != dtype:
            centred = centred.to(dtype) if hasattr(centred, "to") else centred.astype(dtype)
        added = centred @ self.linear
        added += self.level
        if self.shifts.shape[0]:
            sums = centred @ self.hidden
            sums += self.shifts
            added += _activated(self.kind, sums, xp) @ self.outer
        return added

    def member(self, numbers: int | Array) -> Regression:
        """Of several on a first axis, return one, or those that serve inputs [member, row, input]."""
        return replace(
            self, linear=self.linear[numbers], level=self.level[numbers], outer=self.outer[numbers]
        )


def _activated(kind: Kind, sums: Any, xp: Any = np) -> Any:
    if kind == "square":
        return sums * xp.clip(sums, -_FAR, _FAR)
    return xp.cos(sums) if kind == "cos" else abs(sums)


@dataclass(frozen=True)
class Rows:
    """What is regressed. Errors are measured against `floors`, below which an output counts as exact."""

    inputs: Floats
    real: Floats  # [row, output]
    said: Floats  # by the model
    weights: Floats
    runs: Array
    floors: Floats  # a squared error for each output

    def sampled(self, most: int, rng: np.random.Generator) -> Rows:
        """Draw about so many rows, the heavier ones first, with weights that keep every sum unbiased."""
        if len(self.runs) <= most:
            return self
        chances = np.minimum(most * self.weights / self.weights.sum(), 1.0)
        return replace(self, weights=self.weights / chances).taken(rng.random(len(chances)) < chances)

    def taken(self, kept: Flags) -> Rows:
        parts = self.inputs[kept], self.real[kept], self.said[kept]
        return Rows(*parts, self.weights[kept], self.runs[kept], self.floors)

    def of_outputs(self, kept: Array | Flags) -> Rows:
        return replace(self, real=self.real[:, kept], said=self.said[:, kept], floors=self.floors[kept])

    def mean(self, values: Floats) -> Floats:
        return np.asarray(self.weights @ values / self.weights.sum())

    @property
    def errors(self) -> Floats:
        """The model's mean squared error, by output."""
        return self.mean(np.square(self.real - self.said))

    def folds(self) -> Iterator[Flags]:
        """Yield the rows to hold out: whole runs or, if those are too few, stretches of them."""
        runs = np.unique(self.runs, return_inverse=True)[1]
        folds = runs % _FOLDS if runs.max() + 1 >= _FOLDS else np.arange(len(runs)) * _FOLDS // len(runs)
        return (folds == fold for fold in np.unique(folds))

    def halved(self) -> Flags:
        return np.asarray(np.any(list(self.folds())[::2], axis=0))


class _Basis(NamedTuple):
    kind: Kind
    hidden: Floats  # [input, feature]
    shifts: Floats
    used: int  # the first inputs. The others are left out

    def sums(self, scaled: Floats) -> Floats:
        return np.asarray(scaled[:, : len(self.hidden)] @ self.hidden + self.shifts, np.float32)

    def design(self, scaled: Floats) -> Floats:
        """Return all the features. The random ones together vary about as much as one input."""
        features = _activated(self.kind, self.sums(scaled)) * self.amplitude
        return np.column_stack([np.full(len(scaled), _LEVEL), scaled[:, : self.used], features])

    @property
    def amplitude(self) -> float:
        return math.sqrt(2 / max(len(self.shifts), 1))


class _Scored(NamedTuple):
    """A basis, with each output's best ridge and trust, and its mean squared error on held-out rows."""

    basis: _Basis
    ridges: Floats
    trust: Floats
    errors: Floats
    is_better: Flags  # than the model
    cost: float


class Fit(NamedTuple):
    regression: Regression | None  # unless it is shown to beat the model in no output
    errors: Floats  # by output: the mean squared error on held-out rows
    chosen: tuple[_Basis, Floats, Floats] | None = None  # with the inputs' scale, and each output's ridge

    def drawn(self, rows: Rows, count: int, rng: np.random.Generator) -> tuple[Regression | None, Floats]:
        """Fit these features again, for a model that says 0. Return draws, and each row's miss if left out.

        A draw adds the fit to the misses, with a random sign for each run, and to a draw from the ridge's
        prior. That is a wild bootstrap where there are rows, and the posterior where there are none.
        """
        if not (self.regression and self.chosen):
            return None, rows.real
        (basis, scale, ridges), centre, size = self.chosen, self.regression.centre, len(rows.runs)
        design = basis.design((rows.inputs[:, : basis.used] - centre) * scale)
        sizes, axes = np.linalg.eigh(design.T @ design)
        design, inverse = design @ axes, 1 / (np.abs(sizes)[:, None] + size * ridges)
        weights = design.T @ rows.real * inverse
        misses = (rows.real - design @ weights) / np.maximum(1 - np.square(design) @ inverse, _LEAST_LEFT)
        pieces = np.cumsum(
            (np.diff(rows.runs, prepend=-1) != 0) | (np.arange(size) % (size // _PIECES + 1) == 0)
        )
        prior = np.sqrt(size * np.nan_to_num(ridges, posinf=0.0) * np.square(misses).mean(axis=0))
        draws = []
        for signs in rng.choice([-1.0, 1.0], (count, pieces[-1] + 1)):
            push = design.T @ (misses * signs[pieces, None]) + prior * rng.standard_normal(weights.shape)
            draws.append(
                _regression(basis, centre, scale, axes @ (weights + push * inverse), np.ones(len(ridges)))
            )
        linear, level, outer = (
            np.array([vars(draw)[name] for draw in draws]) for name in ("linear", "level", "outer")
        )
        return replace(draws[0], linear=linear, level=level[:, None], outer=outer), misses


def fit(rows: Rows, rng: np.random.Generator, sizes: list[int] | None = None) -> Fit:
    """Choose the features and fit them. It reads the first of the inputs, as many as one of the `sizes`."""
    before, sizes = rows.errors, sizes or [rows.inputs.shape[1]]
    errs = before > rows.floors
    if not errs.any() or len(rows.runs) < _FOLDS:
        return Fit(None, before)
    rows = rows.sampled(_MOST_ROWS, rng).of_outputs(errs)
    few = rows.sampled(_CHOOSING_ROWS, rng)
    centre, scale = _standard(few)
    few = replace(few, inputs=(few.inputs - centre) * scale)
    worst = np.argsort(-few.errors / few.floors * few.real.any(axis=0), kind="stable")[:_CHOOSING_OUTPUTS]
    found = _chosen(few.of_outputs(np.sort(worst)), sizes, rng)
    found = _pruned(few, found if len(worst) == errs.sum() else _scored(few, found.basis))
    if not found.is_better.any():
        return Fit(None, before)
    kept, basis, errors = np.flatnonzero(errs), found.basis, before.copy()
    centre, scale = centre[: basis.used], scale[: basis.used]
    weights, trust = np.zeros((1 + basis.used + len(basis.shifts), len(errs))), np.ones(len(errs))
    weights[:, kept] = _weights(rows, found, lambda inputs: (inputs[:, : basis.used] - centre) * scale)
    trust[kept], errors[kept] = found.trust, found.errors
    ridges = np.full(len(errs), np.inf)
    ridges[kept] = found.ridges
    return Fit(_regression(basis, centre, scale, weights, trust), errors, (basis, scale, ridges))


def fit_level(rows: Rows) -> Regression | None:
    """Fit one number to add to the model's one output, if that outweighs the scatter of a few rows."""
    level = rows.mean(errors := rows.real - rows.said)
    if not level**2 > np.maximum(rows.mean(np.square(errors - level)), rows.floors):
        return None
    basis = _Basis("hinge", np.zeros((0, 0)), np.zeros(0), 0)
    return _regression(basis, np.zeros(0), np.zeros(0), level[None] / _LEVEL, np.ones(1))


def _standard(rows: Rows) -> tuple[Floats, Floats]:
    """Return each input's centre and the inverse of its scale, which is 0 for one that never changes."""
    centre = rows.mean(rows.inputs)
    spread = np.sqrt(rows.mean(np.square(rows.inputs - centre)))
    return centre, 1 / np.where(spread > 1e-6 * np.abs(centre) + 1e-30, spread, np.inf)


def _regression(basis: _Basis, centre: Floats, scale: Floats, weights: Floats, trust: Floats) -> Regression:
    level, linear, outer = np.split(weights, [1, 1 + basis.used])
    hidden = np.pad(basis.hidden, [(0, basis.used - len(basis.hidden)), (0, 0)])
    parts = (
        linear * scale[:, None],
        _LEVEL * level[0],
        hidden * scale[:, None],
        basis.shifts,
        outer * basis.amplitude,
    )
    linear, level, hidden, shifts, outer = (np.ascontiguousarray(part, np.float32) for part in parts)
    return Regression(centre, linear, level, hidden, shifts, outer, basis.kind, trust)


def _chosen(rows: Rows, sizes: list[int], rng: np.random.Generator) -> _Scored:
    """Search greedily, from the simplest: linear, then random features, then further inputs."""

    def better(best: _Scored, *bases: _Basis, margin: float = _WORTH) -> _Scored:
        if np.all(best.errors < rows.floors):
            return best
        other = min((_scored(rows, basis) for basis in bases), key=lambda scored: scored.cost)
        return other if other.cost < best.cost - margin else best

    def drawn(kind: Kind, directions: Floats, used: int) -> _Basis:
        """A hinge bends at one of the rows, so that none is wasted outside the data."""
        through = rows.inputs[rng.integers(len(rows.runs), size=directions.shape[1]), : len(directions)]
        shifts = -np.einsum("fi,if->f", through, directions)
        return _Basis(kind, directions, shifts + (kind == "cos") * rng.uniform(0, 7, len(shifts)), used)

    def focused(best: _Scored) -> _Scored:
        for _ in range(3):
            basis, root = best.basis, _relevance(rows, best)
            directions = root @ rng.standard_normal((len(root), _FEATURES))
            spreads = [0.7, 2.0] if basis.kind == "cos" else [1.0]
            found = better(
                best, *(drawn(basis.kind, s * directions, basis.used) for s in spreads), margin=0.02
            )
            if found is best:
                break
            best = found
        return best

    size = sizes[0]
    linear = _scored(rows, _Basis("hinge", np.zeros((0, 0)), np.zeros(0), size))
    dense = rng.standard_normal((size, _FEATURES)) / math.sqrt(size)
    # Limits, walls and dead zones are of single inputs.
    axes = np.eye(size)[:, np.arange(max(size, min(16 * size, _FEATURES))) % size][:, : 2 * _FEATURES]
    bases: list[tuple[Kind, Floats]] = [
        ("square", dense),
        ("cos", dense),
        ("cos", 2.5 * dense),
        ("hinge", axes),
    ]
    is_wide = size > _FEATURES  # as a latent state is, whose numbers are features already
    best = better(
        linear, *(drawn(*basis, size) for basis in (bases[1:2] if is_wide else bases)), margin=-math.inf
    )
    best = focused(best) if best is not linear and best.is_better.any() and not is_wide else best
    best = best if best.cost < linear.cost - _WORTH else linear
    shortest = best
    # A further input is linear at first, and must pay twice, since errors feed back through it.
    for used in sizes[1:]:
        best = better(best, best.basis._replace(used=used), margin=2 * _WORTH)
    return best if best is shortest or not len(best.basis.shifts) else focused(best)


def _pruned(rows: Rows, found: _Scored) -> _Scored:
    """Keep the third of the features that do most, if the rest add little. Planning is then faster."""
    basis = found.basis
    if not (len(basis.shifts) and found.is_better.any()) or len(rows.floors) > _FEATURES // 6:
        return found
    design, targets = basis.design(rows.inputs), rows.real - found.trust * rows.said
    linear, features = np.linalg.qr(design[:, : 1 + basis.used])[0], design[:, 1 + basis.used :]
    features, targets = (part - linear @ (linear.T @ part) for part in (features, targets))
    gram, products = features.T @ features, features.T @ (targets / np.sqrt(found.errors + rows.floors))
    kept, least = [], 1e-9 * gram.diagonal().max() + 1e-300
    for _ in range(_FEATURES // 3):  # orthogonal matching pursuit
        kept.append(best := int(np.argmax(np.square(products).sum(axis=1) / (gram.diagonal() + least))))
        along = gram[best] / (gram[best, best] + least)
        gram, products = gram - np.outer(along, gram[best]), products - np.outer(along, products[best])
    fewer = _scored(rows, basis._replace(hidden=basis.hidden[:, kept], shifts=basis.shifts[kept]))
    # They were picked on all the rows, so the errors of the whole set are the honest ones.
    return (
        fewer._replace(errors=np.maximum(fewer.errors, found.errors))
        if fewer.cost < found.cost + _WORTH
        else found
    )


def _scored(rows: Rows, basis: _Basis) -> _Scored:
    """Cross-validate every ridge and trust at once. A fit is linear in its targets, and so is its miss."""
    root = np.sqrt(rows.weights / rows.weights.mean())[:, None]
    design, outputs = basis.design(rows.inputs) * root, len(rows.floors)
    targets = np.hstack([rows.real - rows.said, rows.said]) * root
    misses = np.empty((len(_RIDGES), *targets.shape))
    is_tall = len(design) > design.shape[1]
    gram = design.T @ design if is_tall else design @ design.T
    for held in rows.folds():
        own, others = design[held], design[~held]
        sizes, axes = np.linalg.eigh(gram - own.T @ own if is_tall else gram[~held][:, ~held])
        seen = (own if is_tall else gram[held][:, ~held]) @ axes
        along = axes.T @ (others.T @ targets[~held] if is_tall else targets[~held])
        for place, ridge in enumerate(_RIDGES * len(design)):
            misses[place, held] = targets[held] - seen @ (along / (np.abs(sizes) + ridge)[:, None])
    of_errors, of_said = misses[..., :outputs], misses[..., outputs:]
    own, both, other = (
        np.einsum("lno,lno->lo", *pair) / len(design)
        for pair in ((of_errors, of_errors), (of_errors, of_said), (of_said, of_said))
    )
    # With the trust 1 - d, the miss is of_errors + d * of_said.
    free = np.clip(-both / np.maximum(other, 1e-300), 1 - _MOST_TRUST, 1)
    doubts = np.stack([0 * free, 0 * free + 1, free])
    errors = np.maximum(own + 2 * doubts * both + doubts**2 * other, 0.0)
    costs = np.log(errors + rows.floors) + np.array([0, 0, _WORTH])[:, None, None]
    choice, ridge = np.unravel_index(costs.reshape(-1, outputs).argmin(axis=0), costs.shape[:2])
    each = np.arange(outputs)
    doubt, left = doubts[choice, ridge, each], of_errors[ridge, :, each].T
    before, after = np.square(targets[:, :outputs]), np.square(left + doubt * of_said[ridge, :, each].T)
    # A few wild rows give a large gain a small t, so half of the error is enough too.
    gain = (before - after).mean(axis=0)
    is_steady = gain * math.sqrt(len(design)) > _STEADY * (before - after).std(axis=0)
    is_better = is_steady | (gain > before.mean(axis=0) / 2)
    is_better = is_better.any() & (gain > 0)  # a model that errs in one output is owed no doubt in the others
    errors = np.where(is_better, after.mean(axis=0), before.mean(axis=0))
    cost = float(np.log(errors + rows.floors).mean())
    return _Scored(basis, _RIDGES[ridge], 1 - doubt * is_better, errors, is_better, cost)


def _weights(rows: Rows, found: _Scored, scaled: Callable[[Floats], Floats] = np.asarray) -> Floats:
    """Solve the normal equations, which are summed over blocks of rows to bound memory."""
    root, targets = np.sqrt(rows.weights / rows.weights.sum())[:, None], rows.real - found.trust * rows.said
    gram: Any = 0.0
    products: Any = 0.0
    for block in np.array_split(np.arange(len(root)), len(root) // 8192 + 1):
        design = found.basis.design(scaled(rows.inputs[block])) * root[block]
        gram, products = gram + design.T @ design, products + design.T @ (targets[block] * root[block])
    sizes, axes = np.linalg.eigh(gram)
    return np.asarray(axes @ (axes.T @ products / (np.abs(sizes)[:, None] + found.ridges)) * found.is_better)


def _relevance(rows: Rows, found: _Scored) -> Floats:
    """Return a root of the mean outer product of the fit's gradients, with a sum of squares of 1.

    Features drawn through it look along the directions that matter, as in a recursive feature machine
    (Radhakrishnan et al., arXiv 2212.13881).
    """
    basis, sums = found.basis, found.basis.sums(rows.inputs)
    slopes = np.sin(sums) if basis.kind == "cos" else np.sign(sums) if basis.kind == "hinge" else sums
    slopes = slopes - slopes.mean(axis=0)  # what is linear needs no features
    outer = _weights(rows, found)[1 + basis.used :]
    bends = slopes.T @ slopes * (basis.hidden.T @ basis.hidden)
    outer = outer / np.sqrt(np.maximum(np.einsum("fo,fo->o", bends @ outer, outer), 1e-300))
    sizes, axes = np.linalg.eigh(basis.hidden @ (slopes.T @ slopes * (outer @ outer.T)) @ basis.hidden.T)
    root = np.eye(basis.used) * 0.1 / math.sqrt(basis.used)  # so that no direction is lost for good
    root[: len(axes), : len(axes)] += axes * np.sqrt(np.abs(sizes) / (np.abs(sizes).sum() or 1.0)) @ axes.T
    return root


def fit_odds(rows: Rows, rng: np.random.Generator) -> Regression | None:
    """Fit the log odds of a rare event, `real`, to the inputs and their squares: limits often have two sides.

    Return None unless that beats a constant chance on held-out runs.
    """
    happens = rows.real[:, 0] > 0
    chances = np.where(happens, 1.0, min(_CHOOSING_ROWS / len(happens), 1.0))
    rows = replace(rows, weights=rows.weights / chances).taken(rng.random(len(chances)) < chances)
    (centre, scale), size, events = _standard(rows), rows.inputs.shape[1], rows.real[:, 0]
    basis = _Basis("square", np.eye(size), np.zeros(size), size)
    design = basis.design((rows.inputs - centre) * scale)

    def surprise(odds: Floats, among: Flags) -> float:
        return float(rows.weights[among] @ (np.logaddexp(0, odds) - events[among] * odds))

    def fitted(ridge: float, among: Flags) -> Floats:
        own, paid = design[among], np.append(1e-3, np.full(2 * size, ridge))

        def cost(weights: Floats) -> tuple[float, Floats]:
            odds = own @ weights
            slope = own.T @ (rows.weights[among] * (special.expit(odds) - events[among]))
            return surprise(odds, among) + paid @ weights**2 / 2, slope + paid * weights

        start = np.zeros(design.shape[1])
        return np.asarray(optimize.minimize(cost, start, jac=True, method="L-BFGS-B", tol=1e-6).x)

    def held_out(ridge: float) -> float:
        return sum(surprise(design[held] @ fitted(ridge, ~held), held) for held in rows.folds())

    ridge = min(_RIDGES_OF_ODDS, key=held_out)
    if ridge == _RIDGES_OF_ODDS[0]:
        return None
    return _regression(basis, centre, scale, fitted(ridge, events > -1)[:, None], np.zeros(1))

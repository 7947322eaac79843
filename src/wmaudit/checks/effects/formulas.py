"""A short formula for an error: at most two terms of a dictionary, judged on held-out steps."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from wmaudit.checks.effects.residuals import Residuals
from wmaudit.checks.margins import TINY
from wmaudit.core.arrays import Flags, Floats
from wmaudit.core.text import number, percent

# Of the squared error, that a formula may leave, by the numbers that were fitted. Ordinary error is smooth,
# so two terms often describe most of it.
_LEAVES = {1: 0.1, 2: 0.04, 3: 0.02, 4: 0.01}
_FOR_A_NUMBER, _ROUNDING = 3.0, 1e-3  # each further number must divide what is left, plus this, by so much
_SEVERAL = ("gain", "wall", "term")
_GOOD = 0.1  # of a typical step's square: the most that the model may still miss by, with the formula
_LEAST_ROWS = 4  # that the error must be spread over, in each half
_MOST_INPUTS = 10  # features, and as many actions
_FIRSTS = 4  # terms on which a second is tried
_QUANTILES = np.array([0.02, 0.15, 0.3, 0.5, 0.7, 0.85, 0.98])


@dataclass(frozen=True)
class Term:
    """`make(t)` gives a column for each threshold. `whole` is said if reality takes off all of the term."""

    kind: str
    text: str
    make: Callable[[Floats], Floats]
    grid: Floats | None = None  # of thresholds, if it has one
    whole: str = ""

    @property
    def cancels(self) -> bool:
        return bool(self.whole) or self.text.startswith("the predicted")

    @property
    def columns(self) -> Floats:
        return self.make(np.zeros(1) if self.grid is None else self.grid)

    def words(self, factor: float) -> str:
        t = "" if self.grid is None else number(float(self.grid[0]))
        if self.kind == "lag" and not t and -1 < factor < 0:
            return f"makes {percent(1 + factor)} of the change that the model predicts, as with a lag"
        said = f"adds {number(factor)} {'x ' * bool(self.text) + self.text or 'a step'}".replace(
            "x where", "where"
        )
        said = self.whole if self.whole and abs(factor + 1) < 0.1 else said
        like = f"{'less' if factor > 0 else 'more'} friction" if self.kind == "friction" else _LIKE[self.kind]
        return said.replace("\0", t) + (f", as with {like}" if like else "")


_LIKE = {
    "drift": "a steady drift",
    "gain": "another gain",
    "lag": "a lag",
    "saturation": "saturation",
    "rate-limit": "a limit on rates",
    "dead-zone": "a dead zone",
    "wall": "a wall or a limit",
    "frame": "another frame",
    "threshold": "",
    "term": "",
}


class Formula(NamedTuple):
    kinds: list[str]
    text: str
    numbers: int
    unexplained: float


def _plain(kind: str, text: str, values: Floats) -> Term:
    return Term(kind, text, lambda _: values[:, None])


def _within(values: Floats, t: Floats) -> Floats:
    return np.clip(values[:, None], -t, t)


def _beyond(values: Floats, t: Floats) -> Floats:
    return values[:, None] - _within(values, t)


def _past(values: Floats, side: int, t: Floats) -> Floats:
    return np.asarray(side * np.maximum(side * (values[:, None] - t), 0.0))


def _where(values: Floats, side: int, times: Floats, t: Floats) -> Floats:
    return np.asarray((side * (values[:, None] - t) > 0) * times[:, None])


def _behind(past: Floats, move: Callable[[Floats, Floats], Floats], t: Floats) -> Floats:
    """Return how far an actuator that no feature shows trails its commands, [steps ago, row]."""
    reached = np.zeros((past.shape[1], len(t)))
    for command in past[::-1, :, None]:
        reached += move(command - reached, t)
    return np.asarray(past[0, :, None] - reached)


def grid_of(values: Floats, error: Floats) -> Floats:
    """Return thresholds to try. Half of them lie where the error is, which may be rare."""
    weighted = np.quantile(values, _QUANTILES, weights=error**2 + TINY, method="inverted_cdf")
    return np.unique([*np.quantile(values, _QUANTILES), *weighted])


def _terms(found: Residuals, column: int) -> Iterator[Term]:
    """Yield the dictionary, with the likelier of equal terms first. A text has \\0 for its threshold."""
    error, names, before = found.errors[:, column], found.experiment.features.names, found.before
    said, (acts, past), grid = found.after - found.raw_errors, found.actions, partial(grid_of, error=error)
    is_state, ones = column < len(names), 1 + 0 * error

    def likeliest(values: Floats, first: int = -1) -> list[int]:
        centred = values - values.mean(axis=0)
        ties = np.abs([error, np.abs(error)] @ centred).max(axis=0) / (np.linalg.norm(centred, axis=0) + TINY)
        return sorted(np.flatnonzero(ties).tolist(), key=lambda at: (at != first, -ties[at]))[:_MOST_INPUTS]

    features, actions, scaled = likeliest(before, column), likeliest(past[0]), {"": ones}
    yield _plain("drift" if is_state else "term", "", ones)
    yield from (_plain("friction" if at == column else "term", names[at], before[:, at]) for at in features)
    yield from (_plain("gain" if is_state else "term", acts[at], past[0, :, at]) for at in actions)
    if is_state:
        own, change, predicted = before[:, column], found.apart(said, before)[:, column], said[:, column]
        scaled |= {"the predicted change": change, "the predicted value": predicted}
        yield _plain("lag", "the predicted change", change)
        yield _plain("friction", f"{names[column]} x |{names[column]}|", own * np.abs(own))
        extremes = [found.after[:, column].min(), found.after[:, column].max()]
        for side, word, further in (1, "above", "higher"), (-1, "below", "lower"):
            part, stops = f"the part of its next value {word} \0", f"lets it go no {further} than \0"
            yield Term(
                "wall", part, partial(_past, predicted, side), np.union1d(grid(predicted), extremes), stops
            )
        for kind, what, values in ("saturation", "it", predicted), ("rate-limit", "its change", change):
            texts = f"the part of {what} beyond ±\0", f"keeps {what} within ±\0"
            yield Term(kind, texts[0], partial(_beyond, values), grid(np.abs(values)), texts[1])
    for at in actions if is_state and found.experiment.space.is_continuous else ():
        name, values, sizes = acts[at], past[0, :, at], grid(np.abs(past[0, :, at]))
        yield Term("saturation", f"the part of {name} beyond ±\0", partial(_beyond, values), sizes)
        yield Term(
            "dead-zone", f"{name} where |{name}| < \0", partial(_where, np.abs(values), -1, values), sizes
        )
        yield Term("dead-zone", f"{name} clipped to ±\0", partial(_within, values), sizes)
        behind, shares = partial(_behind, past[:, :, at]), np.geomspace(0.05, 0.95, 8)
        gap = f"the gap from {name} to an actuator that"
        yield Term("lag", f"{gap} closes \0 of it a step", partial(behind, np.multiply), shares)
        limited = partial(behind, lambda gaps, t: np.clip(gaps, -t, t))
        yield Term("rate-limit", f"{gap} moves by at most \0 a step", limited, shares * np.abs(values).max())
    inputs = {names[at]: before[:, at] for at in features} | {acts[at]: past[0, :, at] for at in actions}
    for name, values in inputs.items() if not is_state else ():
        yield from (_plain("term", f"{name}^2", values**2), _plain("term", f"|{name}|", np.abs(values)))
    for at in features:
        name, angle = names[at], before[:, at]
        for labels, pairs in (acts, past[0]), (names, before):
            for one in range(min(len(labels), _MOST_INPUTS)) if is_state and np.ptp(angle) > 1 else ():
                for other in {one - 1, one + 1} & {*range(len(labels))}:
                    for sign in 1, -1:
                        turned = pairs[:, one] * (np.cos(angle) - 1) + sign * pairs[:, other] * np.sin(angle)
                        text = f"what {labels[one]} gains if it is rotated with {labels[other]} by {name}"
                        yield _plain("frame", text, turned)
    inputs |= {f"the predicted {names[at]}": said[:, at] for at in features}
    for name, values in inputs.items():
        thresholds = grid(values)
        for side, relation in (1, ">"), (-1, "<"):
            for what, times in scaled.items():
                text = f"{what} where {name} {relation} \0".lstrip()
                yield Term("threshold", text, partial(_where, values, side, times), thresholds)


def _gains(columns: Floats, error: Floats, given: Sequence[Floats]) -> Floats:
    """Return the squares that each column explains, beside one that is `given`."""
    sizes = np.einsum("rc,rc->c", columns, columns)
    least = 1e-4 * sizes + TINY
    for other in given:
        unit = other / (np.linalg.norm(other) + TINY)
        error, sizes = error - unit * (unit @ error), sizes - np.square(unit @ columns)
    return np.asarray(np.square(error @ columns) / np.maximum(sizes, least))


def _refined(term: Term, error: Floats, given: Sequence[Floats], rows: Flags) -> Term:
    """Return the term at its best threshold, by grids that close in on it."""
    if (grid := term.grid) is None:
        return term
    for _ in range(4):
        best = int(_gains(term.make(grid)[rows], error, given).argmax())
        found, grid = grid[best], np.linspace(grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)], 9)
        grid = np.union1d(grid, [found])
    return replace(term, grid=np.array([found]))


def formula_for(found: Residuals, column: int) -> Formula | None:
    """Return the simplest formula that fits. It must hold on all held-out steps, and on the agent's own."""
    error, noise, fit = found.errors[:, column], found.systematic[1][column], ~found.is_held_out
    judges = found.is_held_out, found.is_held_out & found.is_own
    if not all(
        np.sum(error[rows] ** 2) ** 2 > _LEAST_ROWS * np.sum(error[rows] ** 4) for rows in (fit, *judges)
    ):
        return None
    terms = list(_terms(found, column))
    blocks = [term.columns[fit] for term in terms]
    columns, firsts = np.hstack(blocks), np.cumsum([0] + [block.shape[1] for block in blocks[:-1]])
    is_plain = np.array([term.grid is None for term in terms])

    def best(chosen: list[Term], most: int) -> list[Term]:
        """Return the best further terms, of those with a threshold and of those without."""
        given = [term.columns[fit, 0] for term in chosen]
        gains = np.maximum.reduceat(_gains(columns, error[fit], given), firsts)
        order = np.argsort(-np.round(gains / (gains.max() + TINY), 6), kind="stable")
        places = [*order[is_plain[order]][:most], *order[~is_plain[order]][: 2 * most]]
        return [_refined(terms[at], error[fit], given, fit) for at in sorted(places)]

    def judged(chosen: list[Term]) -> Formula:
        design = np.hstack([term.columns for term in chosen])
        factors = np.linalg.lstsq(design[fit], error[fit])[0]
        left: Any = [
            (np.mean((error - design @ factors)[rows] ** 2), np.mean(error[rows] ** 2)) for rows in judges
        ]
        unexplained = max(
            max(rest - noise, 0) / (whole - noise) if whole > 1.2 * noise else 1 for rest, whole in left
        )
        # Any term that throws a wild prediction away explains most of its error, and mends nothing.
        is_good = all(rest - noise <= _GOOD * found.units[column] ** 2 for rest, _ in left)
        text = "reality " + "; and it ".join(map(Term.words, chosen, factors.tolist()))
        numbers = sum(1 + (term.grid is not None) for term in chosen)
        return Formula([term.kind for term in chosen], text, numbers, float(unexplained) if is_good else 1.0)

    singles = best([], _FIRSTS)
    # Two terms of one kind only trace a curve.
    pairs = (
        [one, other]
        for one in singles
        for other in best([one], 1)
        if one.kind != other.kind or one.kind in _SEVERAL
    )
    # Nor may a pair cancel the model's prediction, and put its own in that place.
    kept = (
        [one, other] for one, other in pairs if one.kind == other.kind or not (one.cancels or other.cancels)
    )
    # A pair may find a threshold that its second term fits alone.
    tried = [
        *(judged([term]) for term in singles),
        *(judged(terms) for pair in kept for terms in (pair[1:], pair)),
    ]
    fitting = [formula for formula in tried if formula.unexplained <= _LEAVES[formula.numbers]]
    # Of two with as many numbers, the one with fewer terms is the simpler.
    return min(
        fitting, key=lambda one: cost_of(one.unexplained, one.numbers + len(one.kinds) / 4), default=None
    )


def cost_of(unexplained: float, numbers: float) -> float:
    """Return the cost to choose by. It is rounded, so that near ties go to the first."""
    return round(float(np.log((unexplained + _ROUNDING) * _FOR_A_NUMBER**numbers)), 1)

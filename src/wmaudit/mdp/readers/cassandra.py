"""Cassandra's format for MDPs and POMDPs, as pomdp-solve reads it. A later entry replaces an earlier one."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, product

import numpy as np
from scipy import sparse

from wmaudit.core.errors import InputError
from wmaudit.mdp.model import MDP, Emissions, Floats, Indices, Kernel, check_size, from_transitions, starting
from wmaudit.mdp.readers.lines import Lines

Rows = dict[tuple[int, int], dict[int, float]]  # by action and state

_KEYWORD = re.compile(
    r"\b(discount|values|states|actions|observations|start(?:\s+(?:in|ex)clude)?|[TOR])\s*:"
)
_AXES = {
    "T": ("actions", "states", "states"),
    "O": ("actions", "states", "observations"),
    "R": ("actions", "states", "states", "observations"),
}
_MOST_ENTRIES = 20_000_000  # that wildcards may stand for
_MOST_NAMES = 1_000_000
_ROUNDING = 1e-3  # the published files often have four digits


def read_cassandra(path: str) -> MDP:
    file = _File(path)
    for keyword, words in file.statements():
        file.take(keyword, words)
    return file.mdp()


class _File:
    def __init__(self, path: str) -> None:
        self.path, self.lines, self.begun = path, Lines(path, "#"), 0
        self.names: dict[str, dict[str, int]] = {}
        self.rows: dict[str, Rows] = {"T": defaultdict(dict), "O": defaultdict(dict)}
        self.rewards: list[tuple[list[int | None], Floats]] = []
        self.start: Floats | None = None
        self.discount: float | None = None
        self.sign, self.work = 1.0, 0

    def statements(self) -> Iterator[tuple[str, list[str]]]:
        keyword, words = "", list[str]()
        for line in self.lines:
            # An action or a state may be called T, so a keyword counts only at the start of a line.
            if found := _KEYWORD.match(line):
                if keyword:
                    yield keyword, words
                keyword, words, self.begun = " ".join(found[1].split()), [], self.lines.number
            elif not keyword:
                raise self.lines.error("it is no statement of Cassandra's format, such as `states: 3`")
            words += line[found.end() if found else 0 :].replace(":", " : ").split()
        if keyword:
            yield keyword, words

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.path}, line {self.begun}: {cause}.")

    def take(self, keyword: str, words: list[str]) -> None:
        if keyword in _AXES:
            self._entry(keyword, words)
        elif keyword == "discount":
            (self.discount,) = self._numbers(words, 1).tolist()
        elif keyword == "values":
            if words not in (["reward"], ["cost"]):
                raise self.error("the values are `reward` or `cost`")
            self.sign = 1.0 if words == ["reward"] else -1.0
        elif keyword.startswith("start"):
            self._start(keyword, words)
        else:
            self._declare(keyword, words)

    def _declare(self, axis: str, words: list[str]) -> None:
        if len(words) == 1 and re.fullmatch(r"[0-9]+", words[0]):
            if len(words[0]) > 7 or int(words[0]) > _MOST_NAMES:
                raise self.error(f"the limit is {_MOST_NAMES:,} {axis}")
            words = list(map(str, range(int(words[0]))))
        are_distinct = words and len(set(words)) == len(words) and not {":", "*"} & set(words)
        if axis in self.names or self.rewards or not are_distinct:
            raise self.error(
                f"the {axis} must be declared once, at the top, as a number or as distinct names"
            )
        self.names[axis] = {name: place for place, name in enumerate(words)}

    def _size(self, axis: str) -> int:
        if axis not in self.names:
            raise self.error(f"the {axis} have not been declared")
        return len(self.names[axis])

    def _place(self, axis: str, word: str) -> int | None:
        """Finds the place of a name or a number on an axis. None stands for all."""
        size = self._size(axis)
        if word == "*" or word in self.names[axis]:
            return self.names[axis].get(word)
        if not (re.fullmatch(r"[0-9]{1,8}", word) and int(word) < size):
            raise self.error(f"{word[:40]!r} is none of the {axis}")
        return int(word)

    def _numbers(self, words: Sequence[str], size: int) -> Floats:
        if len(words) != size:
            raise self.error(f"it must have {size:,} numbers, and has {len(words):,}")
        try:
            return np.array([self.lines.real(word) for word in words])
        except InputError as error:
            raise self.error(str(error).rpartition("): ")[2].removesuffix(".")) from None

    def _start(self, keyword: str, words: list[str]) -> None:
        size, weights = self._size("states"), np.zeros(self._size("states"))
        is_named = all(word in self.names["states"] for word in words) and (
            len(words) != size or not words[0].isdigit()
        )
        if keyword == "start" and words == ["uniform"]:
            weights += 1
        elif keyword == "start" and not is_named and (len(words) > 1 or size == 1):
            weights = self._numbers(words, size)
            self.start = weights / (weights.sum() if abs(weights.sum() - 1) < _ROUNDING else 1.0)
            return
        else:
            for word in words:
                weights[self._place("states", word)] = 1
            weights = 1 - weights if keyword.endswith("exclude") else weights
        self.start = weights / max(weights.sum(), 1.0)

    def _entry(self, keyword: str, words: list[str]) -> None:
        axes = _AXES[keyword][: 3 if "observations" not in self.names and keyword == "R" else 4]
        given = 1
        while words[2 * given - 1 : 2 * given] == [":"]:
            given += 1
        names, data = words[: 2 * given : 2], words[2 * given - 1 :]
        if len(names) > len(_AXES[keyword]) and not data:  # some files have a colon before the number too
            names, data = names[:-1], names[-1:]
        names = names[:3] if len(axes) == 3 and keyword == "R" and names[3:] == ["*"] else names
        if not given >= len(names) > 0 or len(names) > len(axes) or not data:
            raise self.error(
                f"an entry of {keyword} names at most {len(axes)} of {', '.join(axes)}, and has numbers"
            )
        places = [self._place(axis, name) for axis, name in zip(axes, names, strict=False)]
        shape = [self._size(axis) for axis in axes]
        check_size(self.path, shape[1], shape[0])
        rest = shape[len(places) :]
        if keyword == "R":
            self.rewards.append((places, self._numbers(data, int(np.prod(rest))).reshape(rest)))
            return
        ranges = [
            range(size) if place is None else [place]
            for place, size in zip([*places, None][:2], shape, strict=False)
        ]
        if len(places) == 3 and places[2] is not None:
            (value,) = self._numbers(data, 1).tolist()
            self._spend(len(ranges[0]) * len(ranges[1]))
            for key in product(*ranges):
                self.rows[keyword][key[0], key[1]][places[2]] = value
            return
        rows = self._whole_rows(data, shape, len(places))
        written = sum(map(len, rows)) * (len(ranges[1]) if len(rows) == 1 else 1)
        self._spend(len(ranges[0]) * (len(ranges[1]) + written))
        for action, state in product(*ranges):
            self.rows[keyword][action, state] = dict(rows[state if rows[1:] else 0])

    def _whole_rows(self, data: list[str], shape: list[int], named: int) -> list[dict[int, float]]:
        """Reads one row for each state, or one for all."""
        _, states, width = shape
        if data == ["identity"] and named == 1 and states == width:
            return [{state: 1.0} for state in range(states)]
        if data == ["uniform"]:
            values = np.full(width, 1 / width)
        elif data == ["reset"] and states == width:
            values = np.full(width, 1 / width) if self.start is None else self.start
        elif named == 3:
            values = np.full(width, self._numbers(data, 1)[0])
        else:
            values = self._numbers(data, width * (states if named == 1 else 1))
        self._spend(width // 100)
        return [
            dict(zip(np.flatnonzero(row).tolist(), row[row != 0].tolist(), strict=True))
            for row in values.reshape(-1, width)
        ]

    def _spend(self, entries: int) -> None:
        self.work += entries
        if self.work > _MOST_ENTRIES:
            raise self.error(f"the wildcards stand for over {_MOST_ENTRIES:,} entries, which is the limit")

    def _matrix(self, keyword: str) -> Kernel:
        """Builds a row for each action and state, in that order."""
        (actions, states, width), rows = map(self._size, _AXES[keyword]), self.rows[keyword]
        row = np.repeat([action * states + state for action, state in rows], list(map(len, rows.values())))
        columns = np.fromiter(chain.from_iterable(rows.values()), int)
        values = np.fromiter(chain.from_iterable(map(dict.values, rows.values())), float)
        matrix = sparse.csr_array((values, (row.astype(int), columns)), shape=(actions * states, width))
        matrix.eliminate_zeros()
        totals, is_negative = matrix.sum(axis=1), matrix.minimum(0).sum(axis=1) < 0
        for wrong in np.flatnonzero(~(np.abs(totals - 1) < _ROUNDING) | is_negative)[:1]:
            action, state = [*self.names["actions"]][wrong // states], [*self.names["states"]][wrong % states]
            cause = (
                "has a negative probability" if is_negative[wrong] else f"sums to {totals[wrong]:.7g}, not 1"
            )
            raise InputError(
                f"{self.path}: the row of {keyword} for action {action!r} and state {state!r} {cause}."
            )
        scales = np.where(np.abs(totals - 1) < 1e-15, 1.0, 1 / totals)
        return sparse.csr_array(sparse.diags_array(scales) @ matrix)

    def _paid(self, row: Indices, successor: Indices, seen: Indices) -> Floats:
        """Looks up the reward of each entry. The entries are in order of action and state."""
        states, paid = self._size("states"), np.zeros(len(row))
        starts = np.searchsorted(row, np.arange(self._size("actions") * states + 1))
        axes = row // states, row % states, successor, seen
        for places, values in self.rewards:
            action, state = [*places, None][:2]
            for first in range(0, len(starts) - 1, states) if action is None else [action * states]:
                low, high = (first, first + states) if state is None else (first + state, first + state + 1)
                at = np.arange(starts[low], starts[high])
                self._spend(1 + len(at) // 200)
                for axis, place in zip(axes[2:], places[2:], strict=False):
                    at = at if place is None else at[axis[at] == place]
                paid[at] = values[tuple(axis[at] for axis in axes[len(places) :][: values.ndim])]
        return paid

    def mdp(self) -> MDP:
        if not self.rows["T"]:
            raise InputError(f"{self.path} has no transitions, which Cassandra's format gives after `T:`.")
        states, moves, emissions = self._size("states"), self._matrix("T").tocoo(), None
        row, successor, probability = moves.row.astype(np.intp), moves.col.astype(np.intp), moves.data
        seen = np.zeros(len(row), np.intp)
        if "observations" in self.names:
            emissions = Emissions(tuple(self.names["observations"]), self._matrix("O"), by_action=True)
            arrival = row // states * states + successor
            self._spend(int(np.diff(emissions.chances.indptr)[arrival].sum()))
            shown = emissions.chances[arrival].tocoo()
            row, successor, seen = row[shown.row], successor[shown.row], shown.col.astype(np.intp)
            probability = probability[shown.row] * shown.data
        reward = self.sign * self._paid(row, successor, seen) + 0.0
        entries = row % states, row // states, successor, probability, reward
        mdp = from_transitions(self.path, [*self.names["states"]], [*self.names["actions"]], entries)
        note = f"{self.path} gives costs, so its rewards are those with the sign changed."
        notes = (note,) if self.sign < 0 else ()
        return replace(starting(mdp, self.start), discount=self.discount, emissions=emissions, notes=notes)

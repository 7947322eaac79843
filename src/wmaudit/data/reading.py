"""A table, a frame, arrays or a Minari data set as rows, in the order in which they were saved."""

import re
from collections.abc import Mapping, Sequence
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from wmaudit.core import observations
from wmaudit.core.arrays import Array, Flags, Floats, to_numpy
from wmaudit.core.errors import InputError
from wmaudit.core.observations import Observation
from wmaudit.core.sizes import ARCHIVES, MOST_ROWS, read_arrays, require_at_most
from wmaudit.core.table import Table, key_of, missing_numbers, missing_words, plain_label
from wmaudit.core.table_sources import collected
from wmaudit.core.text import listing
from wmaudit.data.conventions import LOG_FORMATS, USUAL, endings, last_rows

# By the keyword that names the column.
_USUAL = {
    "observations": USUAL["state"],
    "actions": USUAL["action"],
    "next_observations": USUAL["next_state"],
    "episode": (*USUAL["episode"], "episode_index", "ep_index", "case", "run", "run_id", "trajectory"),
    "time": (*USUAL["step"], "step_index", "time", "timestamp", "datetime", "date"),
    **{role: USUAL[role] for role in ("reward", "terminated", "truncated", "done")},
}
_VECTORS = ("observations", "actions", "next_observations")
_PART = r"(\[?\d+]?|[./].+)?"  # obs_0, obs[0], obs.position
_SUFFIXES = dict.fromkeys(_VECTORS, _PART) | {"time": r"([(\[].*|m?s|sec|seconds|min|h|utc)?"}


class Block(NamedTuple):
    """Observations or actions as [rows, numbers], with a name for each number and one in its own form."""

    values: Floats
    names: list[str]
    example: Observation


class Rows(NamedTuple):
    before: Floats
    actions: Floats
    after: Floats | None
    rewards: Floats
    terminated: Flags
    truncated: Flags
    episode: Array
    time: Floats | None
    held_out: Flags


def flat(batch: Observation) -> Floats:
    parts = [part for _, part in observations.named_arrays(batch) if part.dtype.kind in "biuf"]
    kind = np.result_type(np.float32, *parts)
    return np.concatenate([part.reshape(len(part), -1) for part in parts], axis=1, dtype=kind)


def names_in(example: Observation, name: str) -> list[str]:
    parts = [pair for pair in observations.named_arrays(example, name) if pair[1].dtype.kind in "biuf"]
    return [key + (str(list(at)) if at else "") for key, part in parts for at in np.ndindex(part.shape)]


def of_minari(dataset: Any) -> dict[str, Any]:
    require_at_most(str(dataset.id), int(dataset.total_steps), MOST_ROWS, "steps")
    episodes = [
        {
            "observations": observations.map_arrays(lambda part: np.asarray(part)[:-1], episode.observations),
            "next_observations": observations.map_arrays(
                lambda part: np.asarray(part)[1:], episode.observations
            ),
            "episode": np.full(len(episode), episode.id),
            **{key: getattr(episode, key) for key in ("actions", "rewards", "terminations", "truncations")},
        }
        for episode in dataset.iterate_episodes()
    ]
    if not episodes:
        raise InputError(f"{dataset.id} has no steps.")
    return dict(observations.concatenate(episodes))


def _is_usual(role: str, column: str) -> bool:
    stems = "|".join(map(key_of, _USUAL[role]))
    # A capital T is a temperature.
    return not re.match(r"T(\W|_|$)|ts$|th$|tmin$", column) and bool(
        re.fullmatch(f"({stems}){_SUFFIXES.get(role, '')}", key_of(column))
    )


class Source:
    """Columns by role. Arrays of numbers are taken as they are, and all text is read by `Table`."""

    def __init__(
        self, source: Any, name: str, given: Mapping[str, Any], sheet: str | None, na_values: Any
    ) -> None:
        self.name, self._table, self._arrays = name, None, {}
        self._na_values = missing_words(na_values)
        named = {
            role: [*map(str, names)]
            if isinstance(names, Sequence | np.ndarray) and not isinstance(names, str)
            else [str(names)] * (names is not False and names != "")
            for role, names in given.items()
            if names is not None
        }
        expected = [*chain(*named.values(), *_USUAL.values()), "obs_0", "obs_1", "action_0"]
        if not isinstance(source, str | PathLike):
            self._arrays = _arrays_of(collected(source))
            self._held = list(self._arrays)
        elif Path(source).suffix.lower() in ARCHIVES:
            keys = set(map(key_of, expected))
            self._held, self._arrays = read_arrays(
                str(source), lambda key: key_of(key) in keys or any(_is_usual(role, key) for role in _USUAL)
            )
        else:
            self._table = Table(source, expected, sheet=sheet, na_values=self._na_values, formats=LOG_FORMATS)
            self._held = self._table.columns
        self.roles = {role: [self._column(name, role) for name in names] for role, names in named.items()}
        used = list(chain(*self.roles.values()))
        for column in (column for column in used if used.count(column) > 1):
            raise InputError(f"{name}: the column {column!r} is named twice.")
        for role in (role for role in _USUAL if role not in self.roles):
            self.roles[role] = self._usual(role, [column for column in self._held if column not in used])
        for role, found in self.roles.items():
            if (not found and role in _VECTORS[:2]) or (len(found) > 1 and role not in _VECTORS):
                doubt = f"could have its {role} in {listing(found)}" if found else f"has no {role}"
                raise InputError(f"{name} {doubt}. {self._advice(role)}")

    def _advice(self, role: str) -> str:
        if self._table:
            self._table.refuse_unknown_format()
        held = listing([repr(name[:60]) for name in self._held], most=20) or "none"
        return f"Its columns are {held}. Say which, with {role}= or --{role.replace('_', '-')}."

    def _column(self, name: str, role: str) -> str:
        found = [column for column in self._held if column == name]  # `t` and `T` may both be there
        if not found and len(name) > 1:
            found = [column for column in self._held if key_of(column) == key_of(name)]
        if len(found) != 1:
            cause = f"has {'more than one' if found else 'no'} column {name!r}"
            raise InputError(f"{self.name} {cause}. {self._advice(role)}")
        return found[0]

    def _usual(self, role: str, free: list[str]) -> list[str]:
        if role == "next_observations":
            keys = {key_of(column): column for column in free}
            twins = [
                keys.get(f"next{key}") or keys.get(f"{key}next", "")
                for key in map(key_of, self.roles["observations"])
            ]
            if all(twins) and len(set(twins)) == len(twins):
                return twins
        found = [self._column(column, role) for column in free if _is_usual(role, column)]
        numbers = [re.fullmatch(r"\D*(\d+)]?", column) for column in found]
        places = [int(number[1]) for number in numbers if number]
        return [name for _, name in sorted(zip(places, found, strict=True))] if all(numbers) else found

    def _values(self, column: str) -> Any:
        """Returns an array, or a dict or tuple of them, or else the table that holds the column as text."""
        if self._table:
            return self._table
        given = self._arrays[column]
        if isinstance(given, Mapping) or (isinstance(given, tuple) and given and np.ndim(given[0])):
            return observations.map_arrays(lambda part: self._emptied(to_numpy(part)), given)
        try:
            values = np.ma.filled(given * 1.0, np.nan) if np.ma.isMA(given) else to_numpy(given)
            if values.dtype == object and values.size and np.ndim(values.flat[0]):  # an array in each cell
                values = np.array(values.tolist(), dtype=float)
        except (ValueError, TypeError) as error:
            raise InputError(f"{self.name}: the rows of {column} differ in shape: {error}") from None
        if not (values.ndim and values.size):
            raise InputError(f"{self.name} has no rows of {column}.")
        if values.dtype.kind in "mM":
            return (values - values[np.isnat(values).argmin()]) / np.timedelta64(1, "s")
        if values.dtype.kind in "biuf":
            return self._emptied(values)
        return Table(
            {column: values}, [column], made_from=self.name, has_own_rows=True, na_values=self._na_values
        )

    def _emptied(self, values: Array) -> Array:
        for mark in missing_numbers(self._na_values) if values.dtype.kind in "iuf" else ():
            values = np.where(values == mark, np.nan, values) if (values == mark).any() else values
        return values

    def _numbers(self, column: str) -> Any:
        if not isinstance(found := self._values(column), Table):
            return found
        return found.vectors(column) if found.holds(column, r"^\[") else found.numbers(column, missing=True)

    def _scalars(self, column: str, from_text: Any) -> Array:
        found = self._values(column)
        values = flat(from_text(found, column) if isinstance(found, Table) else found)
        if values.shape[1] != 1:
            raise InputError(f"{self.name} has {values.shape[1]:,} numbers in each row of {column}, not one.")
        return values[:, 0]

    def _flags(self, column: str) -> Flags:
        values = np.nan_to_num(self._scalars(column, lambda table, _: table.flags(column, missing=True)))
        if not np.isin(values, (0, 1)).all():
            raise InputError(f"{self.name}: the column {column} must be true or false in every row.")
        return values.astype(bool)

    def _episodes(self, column: str) -> tuple[list[str], Array]:
        if isinstance(found := self._values(column), Table):
            labels, (codes,) = found.labels(column)
            return labels, codes
        if np.isnan(self._scalars(column, None)).any():
            raise InputError(f"{self.name} has rows whose {column} is empty.")
        distinct, codes = np.unique(found.ravel(), return_inverse=True)
        return [plain_label(str(label)) for label in distinct.tolist()], codes

    def block(self, role: str) -> Block:
        parts = {column: self._numbers(column) for column in self.roles[role]}
        values = [flat(part) for part in parts.values()]
        self._same_length(dict(zip(parts, values, strict=True)))
        firsts = {column: observations.take(part, 0) for column, part in parts.items()}
        joined, (first, *others) = np.concatenate(values, axis=1), firsts.values()
        is_own_form = not others and not isinstance(first, np.floating)
        names = [name for column, example in firsts.items() for name in names_in(example, column)]
        return Block(joined, names, first if is_own_form else joined[0].copy())

    def _same_length(self, columns: Mapping[str, Array | None]) -> None:
        lengths = {name: len(values) for name, values in columns.items() if values is not None}
        if len(set(lengths.values())) > 1:
            told = listing([f"{name} has {length:,}" for name, length in lengths.items()], most=10)
            raise InputError(f"{self.name} must have a row for each step, but {told}.")

    def rows(
        self, seen: Floats, actions: Floats, done: str | None, held_out: Any, length: int | None
    ) -> Rows:
        one, size = {role: found[0] for role, found in self.roles.items() if found}, len(actions)
        after = self.block("next_observations").values if "next_observations" in one else None
        if after is None and len(seen) == size + 1 and "episode" not in one:  # one trajectory, with its end
            seen, after = seen[:-1], seen[1:]
        if after is not None and after.shape[1] != seen.shape[1]:
            raise InputError(
                f"{self.name} has {seen.shape[1]:,} numbers in an observation, and {after.shape[1]:,} in "
                f"{listing(self.roles['next_observations'])}. {self._advice('next_observations')}"
            )
        never = np.zeros(size, bool)
        ends = [never if flags is None else flags for flags in endings(self.name, one, self._flags, done)]
        labels, episode = self._episodes(one["episode"]) if "episode" in one else ([], never.astype(int))
        if length is not None:
            self._same_length({"actions": actions, "terminated": ends[0], "truncated": ends[1]})
            is_last = last_rows(self.name, one, ends[0] | ends[1], length, after is not None)
            episode = np.cumsum(is_last) - is_last
            labels = list(map(str, range(episode[-1] + 1)))
        time = self._scalars(one["time"], Table.times).astype(float) if "time" in one else None
        rewards = np.full(size, np.nan)
        if "reward" in one:
            rewards = self._scalars(one["reward"], lambda table, name: table.numbers(name, missing=True))
        if "held_out" in one:
            held = self._flags(one["held_out"])
        else:
            wanted = {plain_label(str(label)) for label in (() if held_out is None else held_out)}
            if unknown := sorted(wanted - set(labels)):
                raise InputError(f"{self.name} lacks the episodes {listing(unknown)}, which held_out names.")
            held = np.array([label in wanted for label in labels or [""]])[episode]
        rows = Rows(seen, actions, after, rewards.astype(float), ends[0], ends[1], episode, time, held)
        shown = dict(zip(("observations", "actions", "next_observations", "reward"), rows, strict=False))
        self._same_length(shown | {role: getattr(rows, role) for role in Rows._fields[4:]})
        return rows


def _arrays_of(frame: Any) -> dict[str, Any]:
    if not isinstance(frame, Mapping) and not hasattr(frame, "columns"):
        raise InputError(
            f"A log is a file, a frame, a dict of arrays or a Minari data set, not {type(frame).__name__}."
        )
    index, arrays = getattr(frame, "index", None), {}
    for level, name in enumerate(getattr(index, "names", ())):
        values = frame.index.get_level_values(level)
        if name is not None or values.dtype.kind in "mM":
            arrays[str(name or "time")] = values
    return arrays | {str(key): frame[key] for key in (frame if isinstance(frame, Mapping) else frame.columns)}

"""Observations: arrays, or dicts and tuples of them. A batch has one more axis on every array."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from hashlib import blake2b
from typing import Any

import numpy as np

from wmaudit.core.arrays import Array, Flags, Floats
from wmaudit.core.errors import InputError
from wmaudit.core.text import count, listing

Observation = Any

PLAIN = ""  # the key of an observation that has a goal beside it; it is no part of a name

_ABSENT = "no observation"
_MOST_FEATURES = 512  # kept for checks and plots; models and returns see them all
_MOST_LABELS = 16  # a longer array of integers is a picture or a count, and has distances


def map_arrays(function: Callable[..., Any], first: Observation, *rest: Observation) -> Observation:
    if hasattr(first, "shape"):  # an array of any library: the usual case, and far quicker to ask
        return function(first, *rest)
    if isinstance(first, Mapping):
        return {key: map_arrays(function, first[key], *(other[key] for other in rest)) for key in first}
    if isinstance(first, tuple):
        mapped = (map_arrays(function, *parts) for parts in zip(first, *rest, strict=True))
        return getattr(type(first), "_make", tuple)(mapped)  # a named tuple keeps its type
    return function(first, *rest)


def named_arrays(observation: Observation, name: str = "obs") -> Iterator[tuple[str, Array]]:
    if isinstance(observation, Mapping):
        for key in sorted(observation, key=str):
            yield from named_arrays(observation[key], name if key == PLAIN else f"{name}.{key}")
    elif isinstance(observation, tuple):
        for index, part in enumerate(observation):
            yield from named_arrays(part, f"{name}.{index}")
    else:
        yield name, np.asarray(observation)


def absent() -> Observation:
    """Returns what stands in for the observation of a one-step problem, which has none."""
    return {_ABSENT: np.zeros(1, np.float32)}


def is_absent(observation: Observation) -> bool:
    return isinstance(observation, dict) and _ABSENT in observation


def size(observation: Observation) -> int:
    return sum(part.size for _, part in named_arrays(observation))


def copy(observation: Observation) -> Observation:
    """Copies it, since simulators and models often write into the arrays that they have handed out."""
    if isinstance(observation, np.ndarray):
        return observation.copy()
    return map_arrays(lambda part: np.array(part) if np.ndim(part) else part, observation)


def digest(observation: Observation) -> bytes:
    """Returns a hash, which is the same for observations with the same bits."""
    found = blake2b(digest_size=16)
    for _, part in named_arrays(observation):
        found.update(repr(part.tolist()).encode() if part.dtype.kind == "O" else part.tobytes())
    return found.digest()


def stack(observations: Sequence[Observation]) -> Observation:
    return map_arrays(lambda *parts: np.array(parts), *observations)


def concatenate(batches: Sequence[Observation]) -> Observation:
    return map_arrays(lambda *parts: np.concatenate(parts), *batches)


def by_step(paths: Sequence[Sequence[Observation]]) -> list[list[Observation]]:
    """Returns the paths' observations at each step. A path that has ended keeps its last one."""
    return [[path[min(t, len(path) - 1)] for path in paths] for t in range(max(map(len, paths)))]


def tile(observation: Observation, rows: int) -> Observation:
    return map_arrays(lambda part: np.asarray(part)[None].repeat(rows, axis=0), observation)


def take(batch: Observation, rows: Array | int) -> Observation:
    if type(batch) is np.ndarray:
        return batch.take(rows, axis=0)
    return map_arrays(lambda part: np.take(part, rows, axis=0), batch)


def choose(where: Flags, if_true: Observation, if_false: Observation) -> Observation:
    """Takes each row from one batch or the other."""
    return map_arrays(lambda a, b: np.where(where.reshape(-1, *[1] * (a.ndim - 1)), a, b), if_true, if_false)


def finite_rows(batch: Observation) -> Flags:
    parts = [part for _, part in named_arrays(batch)]
    finite = np.ones(len(parts[0]), bool)
    for part in parts:
        if part.dtype.kind == "f":
            finite &= np.isfinite(part).reshape(len(part), -1).all(axis=1)
    return finite


def is_label(part: Array) -> bool:
    """Says whether one observation's part holds labels, such as a grid's cell, which have no distances."""
    return part.dtype.kind != "f" and part.size <= _MOST_LABELS


class Features:
    """The numbers in an observation as one flat vector, for comparing and plotting.

    Of a large observation, such as a picture, an evenly spaced sample is kept.
    """

    def __init__(self, example: Observation, given_names: Sequence[str] | None = None) -> None:
        parts = [(name, part) for name, part in named_arrays(example) if part.dtype.kind in "biuf"]
        parts = [] if is_absent(example) else parts
        names = [
            name + (str(list(index)) if index else "")
            for name, part in parts
            for index in np.ndindex(part.shape)
        ]
        if given_names and len(given_names) != len(names):
            raise InputError(
                f"feature_names has {count(len(given_names), 'name')}, and an observation has "
                f"{count(len(names), 'number')}: {listing(names)}."
            )
        names = list(given_names or names)
        labels = [is_label(part) for _, part in parts for _ in part.flat]
        self._parts = {name for name, _ in parts}
        self._kept = np.linspace(0, len(names) - 1, min(len(names), _MOST_FEATURES)).astype(int)
        self.names = [names[index] for index in self._kept]
        self.is_label: Flags = np.array(labels, dtype=bool)[self._kept]

    def of(self, batch: Observation) -> Floats:
        """Returns a batch as [rows, features]."""
        arrays = list(named_arrays(batch))
        rows = len(arrays[0][1])
        columns = [part.reshape(rows, -1) for name, part in arrays if name in self._parts]
        if not columns:
            return np.zeros((rows, 0))
        return np.concatenate(columns, axis=1)[:, self._kept].astype(float)

    def difference(self, a: Floats, b: Floats) -> Floats:
        """Returns a - b. Labels, such as the cells of a grid, are simply the same (0) or not (1)."""
        with np.errstate(invalid="ignore", over="ignore"):
            return np.where(self.is_label, a != b, a - b) if self.is_label.any() else a - b

"""Logs from local Minari data sets. Nothing is downloaded."""

import itertools
import math
import os
import re
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from wmaudit.audits.logs.log import CONTINUOUS, Log, in_episodes
from wmaudit.audits.logs.settings import MOST_PAIRS
from wmaudit.core.arrays import Array
from wmaudit.core.errors import InputError
from wmaudit.core.sizes import MOST_ROWS, require_at_most
from wmaudit.mdp.tables import END, LARGEST_REWARD


def minari_dataset(source: Any) -> Any:
    """The data set that this object, folder or id stands for, or None if it is something else."""
    if hasattr(source, "iterate_episodes"):
        return source
    if not isinstance(source, str | os.PathLike) or (path := Path(source)).is_file():
        return None
    folder = next((each for each in (path / "data", path) if (each / "metadata.json").is_file()), None)
    if folder is None and not re.fullmatch(r"[\w/-]+-v\d+", str(source)):
        return None
    try:
        minari = import_module("minari")
        return minari.MinariDataset(folder) if folder else minari.load_dataset(str(source), download=False)
    except ImportError as error:
        raise InputError(f"Reading {source} needs `pip install 'wmaudit[minari]'`: {error}") from None
    except FileNotFoundError:
        raise InputError(
            f"{source} is neither a file nor a local Minari data set. `minari list local` lists those."
        ) from None
    except (OSError, ValueError, KeyError, AssertionError) as error:
        raise InputError(f"Cannot read {source} as a Minari data set: {error!r}") from None


def read_minari(dataset: Any) -> Log:
    name, spaces = str(dataset.id), (dataset.observation_space, dataset.action_space)
    require_at_most(name, int(dataset.total_steps), MOST_ROWS, "steps")
    (states, actions), parts = map(_labels, spaces), []
    for episode in dataset.iterate_episodes():
        # An episode has one more observation than actions, and only `terminations` ends the task.
        seen, taken = _codes(spaces[0], episode.observations), _codes(spaces[1], episode.actions)
        successor = np.where(episode.terminations, END, seen[1:]).astype(np.int32)
        parts.append((seen[:-1], taken, np.asarray(episode.rewards, dtype=float), successor))
    lengths = [len(part[0]) for part in parts]
    if not sum(lengths):
        raise InputError(f"{name} has no steps.")
    state, action, reward, successor = map(np.concatenate, zip(*parts, strict=True))
    number = np.repeat(np.arange(len(parts)), lengths)

    def blame(row: int, cause: str) -> InputError:
        return InputError(f"{name}, episode {number[row]}: {cause.split('. ')[0]}.")

    for row in np.flatnonzero(~(np.abs(reward) <= LARGEST_REWARD))[:1]:
        raise blame(int(row), "a reward is not finite")
    log = Log(name, states, actions, state, action, reward, successor, declared_states=len(states))
    return in_episodes(log, number, None, blame)


def _axes(space: Any) -> list[range]:
    """The values of each part of a discrete space, which need not start at 0."""
    from gymnasium import spaces

    if isinstance(space, spaces.Tuple) and all(isinstance(part, spaces.Discrete) for part in space):
        return [axis for part in space for axis in _axes(part)]
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        raise InputError(f"The data set has the space {str(space)[:80]}. {CONTINUOUS}")
    sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return [range(low, low + n) for low, n in zip(np.ravel(space.start), np.ravel(sizes), strict=True)]


def _labels(space: Any) -> tuple[str, ...]:
    axes = _axes(space)
    if (size := math.prod(map(len, axes))) > MOST_PAIRS:
        raise InputError(f"The data set's space has {size:,} values, and the limit is {MOST_PAIRS:,}.")
    return tuple(str(value if len(axes) > 1 else value[0]) for value in itertools.product(*axes))


def _codes(space: Any, values: Any) -> Array:
    axes = _axes(space)
    parts = np.array(values) if isinstance(values, tuple) else np.reshape(values, (-1, len(axes))).T
    try:
        shifted = [part.astype(np.intp) - axis.start for part, axis in zip(parts, axes, strict=True)]
        return np.asarray(np.ravel_multi_index(shifted, [len(axis) for axis in axes]), dtype=np.int32)
    except ValueError:
        raise InputError(f"The data set has a value outside its space, {space}.") from None

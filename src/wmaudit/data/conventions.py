"""What logs of discrete and of continuous states share: names of columns, marks of endings, and Minari."""

import re
from collections.abc import Callable, Mapping
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from wmaudit.core.arguments import whole
from wmaudit.core.arrays import Flags
from wmaudit.core.errors import InputError
from wmaudit.core.sizes import MOST_ROWS
from wmaudit.core.table_sources import FORMATS
from wmaudit.core.text import count

LOG_FORMATS = f"arrays in an .npz or HDF5 file, a Minari data set, and {FORMATS}"
_STATE = ("state", "states", "observation", "observations", "obs")
USUAL = {
    "state": _STATE,
    "next_state": tuple(f"next_{name}" for name in _STATE),
    "action": ("action", "actions"),
    "reward": ("reward", "rewards"),
    "terminated": ("terminated", "terminations", "terminal", "terminals"),
    "truncated": ("truncated", "truncations", "timeouts"),
    "done": ("done", "dones"),
    "episode": ("episode", "episode_id"),
    "step": ("step", "timestep", "t"),
}


def check_done(done: str | None) -> None:
    if done not in (None, "ending", "time-limit"):
        raise InputError(f"done is 'ending' or 'time-limit', not {done!r}.")


def endings(
    name: str, columns: Mapping[str, str], flags: Callable[[str], Flags], done: str | None
) -> tuple[Flags | None, Flags | None]:
    """Marks where the task ended, and where a time limit came. `columns` are by role."""
    terminated, truncated = (
        flags(columns[role]) if role in columns else None for role in ("terminated", "truncated")
    )
    if terminated is not None or "done" not in columns:
        return terminated, truncated
    over = flags(columns["done"])
    if truncated is not None:
        return over & ~truncated, truncated
    if done is None:
        raise InputError(
            f"{name} has `{columns['done']}`, which may also mark a time limit, and a time limit is no "
            "end of the task. If it is true only where the task itself ended, pass --done ending "
            "(done='ending'). If it only marks time limits, pass --done time-limit. If it marks both, add a "
            "column `terminated` or `truncated`."
        )
    return (over, None) if done == "ending" else (over & False, over)


def last_rows(name: str, columns: Mapping[str, str], is_over: Flags, length: int, has_next: bool) -> Flags:
    """Marks the last row of each episode, which has `length` rows unless it is marked as over sooner."""
    whole("rows_per_episode", length, 1, MOST_ROWS)
    if "episode" in columns:
        raise InputError(
            f"{name} tells its episodes apart by {columns['episode']!r}, so leave out their length."
        )
    rows = np.arange(len(is_over))
    ages = rows - np.maximum.accumulate(rows * np.append(True, is_over[:-1]))
    is_last = is_over | (ages % length == length - 1)
    # With no next states, nothing else would show a wrong length.
    if not (is_last[-1] or has_next):
        raise InputError(
            f"{name} does not divide into episodes of {count(length, 'row')}, since the last would have "
            f"{ages[-1] % length + 1:,}. Check the length, or delete an episode that is unfinished."
        )
    return np.asarray(is_last)


def minari_dataset(source: Any) -> Any:
    """Opens the data set that this object, folder or id stands for, or returns None if it is none."""
    if hasattr(source, "iterate_episodes"):
        return source
    if not isinstance(source, str | PathLike) or (path := Path(source)).is_file():
        return None
    folder = next((place for place in (path / "data", path) if (place / "metadata.json").is_file()), None)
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

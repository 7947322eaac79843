"""What logs of discrete and of continuous states share: names of columns, marks of endings, and Minari."""

import re
from collections.abc import Callable, Mapping
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any

from wmaudit.core.arrays import Flags
from wmaudit.core.errors import InputError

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

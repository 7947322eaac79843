"""Logged episodes as starts: each is the seed of its reset and its actions, and so can be run again."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from wmaudit.core.archives import read_arrays
from wmaudit.core.arrays import Array
from wmaudit.core.errors import InputError
from wmaudit.core.text import listing

Log = dict[str, Any]  # `seed` and `actions`; and `observations` (before each action) and `rewards`, if known

_NAMES = {
    "seed": ("seed", "seeds", "episode_seed", "episode_seeds", "reset_seed"),
    "actions": ("actions", "action"),
    "episode": ("episode", "ep_index", "episode_index", "episode_id"),
    "step": ("step", "step_index", "t"),
    "observations": ("observations", "observation", "obs"),
    "rewards": ("rewards", "reward"),
}
_BY_STEP = ("actions", "observations", "rewards")


def are_logs(starts: Any) -> bool:
    first = starts[0] if isinstance(starts, list | tuple) and starts else None
    return isinstance(first, Mapping) and "seed" in first and "actions" in first


def read_logs(given: Any) -> list[Log] | None:
    """From an `.npz` file, a dict of its arrays, or a dict for each episode. None if it is none of these."""
    if isinstance(given, str | PathLike) and Path(given).suffix.lower() == ".npz":
        known = {name for names in _NAMES.values() for name in names}
        held, arrays = read_arrays(str(Path(given).expanduser()), lambda name: name.strip().lower() in known)
        return _episodes(dict.fromkeys(held) | arrays, str(given))
    if isinstance(given, Mapping):
        return _episodes(given, "The log")
    if are_logs(given):
        return [_checked(_by_role(each, f"Episode {number}"), number) for number, each in enumerate(given)]
    return None


def _by_role(given: Any, source: str) -> Log:
    keys = {str(key).strip().lower(): key for key in given} if isinstance(given, Mapping) else {}
    found = {
        role: given[keys[name]] for role, names in _NAMES.items() for name in names[::-1] if name in keys
    }
    for role in ("seed", "actions"):
        if role not in found:
            raise InputError(
                f"{source} must hold each episode's {role}, under one of the names {listing(_NAMES[role])}. "
                f"It holds {listing(list(keys)) or 'nothing'}. Other starts must be a list of start states."
            )
    return found


def _episodes(arrays: Mapping[str, Any], source: str) -> list[Log]:
    """With a row for each step, or else for each episode."""
    columns = _by_role(arrays, source)
    seeds = np.ravel(columns.pop("seed"))
    if not ("episode" in columns or "step" in columns or np.any(seeds[1:] == seeds[:-1])):
        _require_rows(columns, len(seeds), source)
        rows = [{role: column[row] for role, column in columns.items()} for row in range(len(seeds))]
        return [
            _checked(row | {"seed": seed}, number)
            for number, (row, seed) in enumerate(zip(rows, seeds, strict=True))
        ]
    columns = {role: np.asarray(column) for role, column in columns.items()}
    _require_rows(columns, len(np.atleast_1d(columns["actions"])), source)
    episodes = _rows_by_episode(columns, seeds)
    if len(seeds) not in (len(columns["actions"]), len(episodes)):
        raise InputError(
            f"{source} has {len(seeds):,} seeds, which is neither one a step nor one an episode."
        )
    logs = []
    for number, steps in enumerate(episodes):
        if "step" in columns and (
            np.any(np.diff(order := columns["step"][steps].ravel()) != 1) or order[0] > 1
        ):
            raise InputError(f"{source}: episode {number} lacks some steps, so it cannot be run again.")
        seed = seeds[steps[0] if len(seeds) == len(columns["actions"]) else number]
        logs.append(_checked({role: columns[role][steps] for role in columns} | {"seed": seed}, number))
    return logs


def _require_rows(columns: Log, rows: int, source: str) -> None:
    for role, column in columns.items():
        if not hasattr(column, "__len__") or getattr(column, "ndim", 1) == 0 or len(column) != rows:
            raise InputError(f"{source}: its {role} must have {rows:,} rows, one for each step or episode.")


def _rows_by_episode(columns: Log, seeds: Array) -> list[Array]:
    if "episode" in columns:
        labels = columns["episode"].ravel()
    else:
        is_first = (
            np.diff(columns["step"].ravel().astype(float)) <= 0 if "step" in columns else np.diff(seeds) != 0
        )
        labels = np.concatenate([[0], np.cumsum(is_first)])
    order = np.lexsort((columns.get("step", np.zeros(len(labels))).ravel(), labels))
    return np.split(order, np.flatnonzero(labels[order][1:] != labels[order][:-1]) + 1)


def _checked(episode: Log, number: int) -> Log:
    try:
        log: Log = {role: np.asarray(episode[role], dtype=float) for role in _BY_STEP if role in episode}
        seed = int(episode["seed"])
        if seed == episode["seed"] >= 0 and len(log["actions"]) and np.isfinite(log["actions"]).all():
            return log | {"seed": seed}
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(
        f"Logged episode {number} needs a whole seed, 0 or more, and one or more finite actions."
    )

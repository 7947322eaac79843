"""Which column of a log is which: by its usual name, or as the user maps it."""

import re
import shlex
from collections.abc import Mapping
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from wmaudit.audits.logs.log import CONTINUOUS
from wmaudit.core.errors import InputError
from wmaudit.core.sizes import ARCHIVES, read_arrays
from wmaudit.core.table import Table, key_of
from wmaudit.core.text import listing

Columns = dict[str, str]  # by role

_STATE = ("state", "states", "observation", "observations", "obs")
_USUAL = {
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
_SHORT = {"state": ("s",), "action": ("a",), "reward": ("r",), "next_state": ("sp", "s'", "s_next", "next_s")}
_NEEDED = ("state", "action", "reward")
# Only for advice. The first that fits a name claims it.
_LIKELY = {
    "next_state": r"next|new|after|prime|succ(?!ess)|(^|[a-z])to$|^(s|x|o|obs|state)(2|t1|tp1|p|1)$",
    "terminated": r"termin|absorb|^end",
    "truncated": r"trunc|timeout|timelimit",
    "episode": r"episode|traj|session|patient|stay|^ep(id)?$|^run",
    "state": r"state|obs|from$|^[xo]t?$|^st$",
    "action": r"^act|action|choice|decision|treatment|^(u|at|ut)$",
    "reward": r"^rew|reward|payoff|^rt$",
}


def opened(source: Any, mapped: Any) -> tuple[Table, Columns]:
    given = _mapping(mapped)
    expected = {*chain(*_USUAL.values(), *_SHORT.values()), *given.values()}
    name, wanted = None, set(map(key_of, expected))
    if isinstance(source, str | PathLike) and Path(source).suffix.lower() in ARCHIVES:
        name = str(source)
        held, source = read_arrays(name, lambda each: key_of(each) in wanted)
        if not source:
            raise InputError(
                f"{name} holds {listing(held, most=20) or 'nothing'}. Say which is which with --columns."
            )
    if isinstance(source, Mapping):
        source = {
            key: _flat(str(key), each) if key_of(str(key)) in wanted else each for key, each in source.items()
        }
    table = Table(source, expected, made_from=name, has_own_rows=True)
    columns = {role: table.require(column) for role, column in given.items()}
    for tier in _USUAL, _SHORT:
        for role, names in tier.items():
            is_due = role not in columns and (tier is _USUAL or key_of(columns.get("state", "s")) == "s")
            if is_due and (found := table.find(*names)) and found not in columns.values():
                columns[role] = found
    return table, columns


def require(table: Table, columns: Columns) -> None:
    parts = [name for name in table.columns if re.fullmatch(r"(?i)(state|obs\w*?)[ _.\[]?\d+]?", name)]
    if len(parts) > 1 and "state" not in columns:
        raise InputError(f"{table.name} spreads each observation over {len(parts)} columns. {CONTINUOUS}")
    guessed = _guessed(table, columns)
    if lacking := [role for role in _NEEDED if role not in columns]:
        flag = _flag(dict.fromkeys(lacking, "COLUMN") | guessed)
        raise InputError(
            f"{table.name} has no column {lacking[0]!r}. Its columns are {table.listed()}. "
            f"Say which is which, probably with {shlex.join(flag)}"
        )
    # Going on without one of these would read the log in another way, and in silence.
    for role in ("next_state", "terminated"):
        if role in guessed and not (role == "terminated" and "done" in columns):
            raise InputError(
                f"{table.name} has no column {role!r}. If that is {guessed[role]!r}, pass "
                f"{shlex.join(_flag(guessed))}, and if it is not, remove or rename that column."
            )


def advice(source: str, mapped: Any) -> str:
    """For a user who has given the log alone."""
    table, columns = opened(source, mapped)
    guessed = dict.fromkeys((role for role in _NEEDED if role not in columns), "COLUMN") | _guessed(
        table, columns
    )
    known = columns | {role: name for role, name in guessed.items() if name != "COLUMN"}
    words = ["wmaudit", "logs", source, "--discount", "0.99", *_flag(_mapping(mapped) | guessed)]
    if "done" in known and not {"terminated", "truncated"} & set(known):
        words += ["--done", "ending"]
    text = f"{table.name} has the columns {table.listed()}. This would probably work:\n{shlex.join(words)}\n"
    return text + (
        "To have anything certified, also declare --reward-range and --states from what you know of the task."
    )


def _guessed(table: Table, columns: Columns) -> Columns:
    guessed: Columns = {}
    for name in table.columns:
        fitting = (
            role for role, pattern in _LIKELY.items() if re.search(pattern, re.sub(r"\W", "", key_of(name)))
        )
        if name not in columns.values() and (role := next(fitting, None)) and role not in columns:
            guessed.setdefault(role, name)
    return guessed


def _flag(columns: Columns) -> list[str]:
    return ["--columns", ",".join(f"{role}={name}" for role, name in columns.items())] * bool(columns)


def _mapping(given: Any) -> Columns:
    if isinstance(given, str):
        pairs = [part.partition("=") for part in given.split(",") if part.strip()]
        given = {role.strip(): name.strip() for role, _, name in pairs}
    if not isinstance(given or {}, Mapping):
        raise InputError(
            f"columns maps roles to names, as in {{'state': 's'}}, and is no {type(given).__name__}."
        )
    roles = {key_of(role): role for role in _USUAL}
    for role, name in (given or {}).items():
        if key_of(str(role)) not in roles or not name:
            raise InputError(
                f"--columns takes ROLE=NAME, as in state=s. The roles are {listing(list(_USUAL), 9)}, "
                f"not {role!r}."
            )
    if len(set(map(str, (given or {}).values()))) < len(given or {}):
        raise InputError("--columns gives one column two roles.")
    return {roles[key_of(str(role))]: str(name) for role, name in (given or {}).items()}


def _flat(name: str, column: Any) -> Any:
    if len(shape := getattr(column, "shape", ())) > 1:
        if shape[1:] != (1,):
            raise InputError(f"Each {name} is a vector, of shape {tuple(shape[1:])}. {CONTINUOUS}")
        return np.asarray(column)[:, 0]
    return column

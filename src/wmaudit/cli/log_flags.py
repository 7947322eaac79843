"""The flags that say how to read a log of continuous states."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wmaudit.cli.flags import NA_VALUES, Flag, keywords
from wmaudit.cli.loading import load_name_or_object, names_object
from wmaudit.core.errors import InputError

if TYPE_CHECKING:
    from wmaudit.data.log import Log

_LISTS = ("observations", "actions", "next_observations")
LOG_FLAGS = {
    "observations": Flag(str, "The log's columns of an observation, in order.", "NAME,NAME,..."),
    "actions": Flag(str, "The log's columns of an action.", "NAME,NAME,..."),
    "next_observations": Flag(
        str, "The log's columns of what a step led to. Default: the next row.", "NAME,..."
    ),
    "episode": Flag(str, "The log's column that tells episodes apart.", "NAME"),
    "time": Flag(str, "The log's column of times or step numbers.", "NAME"),
    "reward": Flag(str, "The log's column of rewards, or fn(obs, action, next_obs).", "NAME|FILE.py:NAME"),
    "terminated": Flag(str, "The log's column that marks where the task ended.", "NAME"),
    "truncated": Flag(str, "The log's column that marks a time limit.", "NAME"),
    "done": Flag(str, "What a lone column `done` marks.", "ending|time-limit"),
    "rows_per_episode": Flag(int, "The length of the log's episodes, if nothing marks them.", "N"),
    "na_values": NA_VALUES,
    "sheet": Flag(str, "The sheet of a workbook.", "NAME"),
    "held_out": Flag(
        str, "The episodes that the model never saw, or a column that marks them.", "N,N,...|NAME"
    ),
}


def with_reference(given: dict[str, Any]) -> dict[str, Any]:
    """Return an audit's arguments. A reference that is a file, or that has these flags, is a log."""
    given, path = dict(given), given["reference"]
    has_flags = any(given[name] is not None for name in LOG_FLAGS)
    is_log = given.pop("is_log", False) or (not names_object(path) and (has_flags or Path(path).is_file()))
    log = log_of(given.pop("reference") if is_log else None, given)
    return keywords(given) | ({"reference": log} if log else {})


def log_of(path: Any, given: dict[str, Any]) -> "Log | None":
    """Takes these flags out of `given`, and reads the log. With no path there is none."""
    flags = {name: value for name in LOG_FLAGS if (value := given.pop(name, None)) is not None}
    if path is None:
        for name in flags:
            raise InputError(f"--{name.replace('_', '-')} says how to read a log, and none is given.")
        return None
    from wmaudit.data.log import Log

    for name in flags.keys() & _LISTS:
        flags[name] = [column.strip() for column in flags[name].split(",") if column.strip()]
    if re.search(r",|^\s*\d+\s*$", flags.get("held_out", "")):
        flags["held_out"] = [episode.strip() for episode in flags["held_out"].split(",") if episode.strip()]
    if "reward" in flags:
        flags["reward"] = load_name_or_object(flags["reward"], "--reward")
    return Log(path, **flags)

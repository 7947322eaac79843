"""The answer to a log that is given alone: its columns, and a command if that really reads it."""

from collections.abc import Mapping
from contextlib import closing
from typing import Any

import numpy as np

from wmaudit.core.errors import InputError
from wmaudit.core.text import command_line, count
from wmaudit.mdp.logs.problem import Settings, read_problem
from wmaudit.mdp.logs.reading import opened

_BESIDE = ("model", "reference", "support", "start", "incumbent", "policies")
_DISCOUNT = 0.99


def advice(given: Mapping[str, Any], reading: dict[str, Any]) -> str:
    """`given` holds the command's flags, and `reading` those for `read_log`. No column is guessed."""
    table, columns = opened(given["log"], given["columns"], given["na_values"])
    assumed = ""
    with closing(table):
        table.refuse_unknown_format()
        found = f"{table.name} has the columns {table.listed()}."
        is_unmarked = not columns.keys() & {"episode", "terminated", "truncated", "done"}
        if is_unmarked and {"state", "next_state"} <= columns.keys() and not given["rows_per_episode"]:
            length = _common_length(*table.names(columns["state"], columns["next_state"])[1])
            reading["rows_per_episode"] = length
            assumed = f" Its path breaks only at multiples of {count(length, 'row')}." if length else ""
    beside = {name: given[name] for name in _BESIDE}
    try:
        read_problem(given["log"], Settings(_DISCOUNT), beside, mapped=given["columns"], **reading)
    except InputError as error:
        return f"{found} {error}".replace(f"Its columns are {table.listed()}. ", "")
    flags = {"discount": _DISCOUNT, "columns": given["columns"], **reading, **beside}
    return (
        f"{found}{assumed} With your own discount, this would probably work:\n"
        f"{command_line('logs', [given['log']], flags)}\n"
        "To have anything certified, also declare --reward-range and --states from what you know of the task."
    )


def _common_length(state: Any, successor: Any) -> int | None:
    """Finds the length at which the path breaks. Some episodes begin where the last ended, but not most."""
    breaks = np.flatnonzero(successor[:-1] != state[1:]) + 1
    length = int(np.gcd.reduce(breaks)) if len(breaks) > 1 else 0
    return length if length > 1 and 2 * len(breaks) >= (len(state) - 1) // length else None

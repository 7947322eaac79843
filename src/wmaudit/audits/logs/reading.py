"""Logs from tables and arrays."""

import re
from collections.abc import Mapping
from contextlib import closing
from itertools import chain
from typing import Any

import numpy as np

from wmaudit.audits.logs.log import CONTINUOUS, Log, in_episodes, positions
from wmaudit.audits.logs.minari_logs import minari_dataset, read_minari
from wmaudit.core.arrays import Array
from wmaudit.core.errors import InputError
from wmaudit.core.table import Table, ordered_labels
from wmaudit.mdp.tables import END, LARGEST_REWARD

_STATE = ("state", "states", "observation", "observations", "obs")
_NEXT_STATE = tuple(f"next_{name}" for name in _STATE)
_ACTION = ("action", "actions")
_REWARD = ("reward", "rewards")
_TERMINATED = ("terminated", "terminations", "terminal", "terminals")
_TRUNCATED = ("truncated", "truncations", "timeouts")
_EPISODE = ("episode", "episode_id")
_STEP = ("step", "timestep", "t")
_EXPECTED = tuple(chain(_STATE, _NEXT_STATE, _ACTION, _REWARD, _TERMINATED, _TRUNCATED, _EPISODE, _STEP))

_FRACTIONAL = re.compile(r"(array|tensor)?[-+\d.,e ()\[\]]*\d(\.\d*[1-9]|e-\d)[-+\d.,e ()\[\]]*|-?\d+,\d+")
_MOST_FRACTIONAL_ACTIONS = 100


def read_log(source: Any, *, states: int | None, start_given: bool) -> Log:
    if (dataset := minari_dataset(source)) is not None:
        return read_minari(dataset)
    if isinstance(source, Mapping):
        for name in set(source) & {*_STATE, *_ACTION}:
            if len(shape := getattr(source[name], "shape", ())) > 1 and shape[1:] != (1,):
                raise InputError(f"Each {name} is a vector, of shape {tuple(shape[1:])}. {CONTINUOUS}")
    with closing(Table(source, _EXPECTED)) as table:
        log = _transitions(table, states)
        episode = _episodes(table, log)
        if episode is None and not start_given:
            raise InputError(
                f"{table.name} does not say where episodes start. Add a column `episode` or `truncated`, "
                "or give the start distribution (--start)."
            )
        if episode is None:
            return log
        step = table.numbers(column) if (column := table.find(*_STEP)) else None
        try:
            return in_episodes(log, episode, step, table.error)
        except InputError:
            if start_given:
                return log
            raise


def _transitions(table: Table, declared_states: int | None) -> Log:
    parts = [name for name in table.columns if re.fullmatch(r"(?i)(state|obs\w*?)[ _.\[]?\d+]?", name)]
    if len(parts) > 1 and not table.find(*_STATE):
        raise InputError(f"{table.name} spreads each observation over {len(parts)} columns. {CONTINUOUS}")
    if not table.find(*_TERMINATED) and {"done", "dones"} & {name.lower() for name in table.columns}:
        raise InputError(
            f"{table.name} has `done`, which may also mark a time limit, and a time limit is no end of the "
            "task. Give a column `terminated` that is true only where the task itself ended."
        )
    columns = [
        table.find(*names) or table.require(names[0])
        for names in (_STATE, _NEXT_STATE, _ACTION, _REWARD, _TERMINATED)
    ]
    terminated = table.flags(columns[4])
    written, codes = table.names(columns[0], columns[1])
    _refuse_continuous(table, "states", written, declared_states or 0)
    if "" in written:  # only a step that ends the episode may lead nowhere
        blank = written.index("")
        for row in np.flatnonzero((codes[0] == blank) | (codes[1] == blank) & ~terminated)[:1]:
            raise table.error(row, f"its {columns[0 if codes[0][row] == blank else 1]} is empty")
    labels = tuple(ordered_labels([label for label in written if label]))
    recode = positions(tuple(written), labels)
    state, successor = recode[codes[0]], recode[codes[1]]
    successor[terminated] = END
    del codes

    actions, (action,) = table.labels(columns[2])
    _refuse_continuous(table, "actions", actions, min(_MOST_FRACTIONAL_ACTIONS, table.rows // 4))
    action = action.astype(np.int32)
    reward = table.numbers(columns[3], missing=True)  # which also reads success as true or false
    for row in np.flatnonzero(~(np.abs(reward) <= LARGEST_REWARD))[:1]:
        raise table.error(row, f"its reward is not a finite number of at most {LARGEST_REWARD:g}")
    return Log(table.name, labels, tuple(actions), state, action, reward, successor)


def _refuse_continuous(table: Table, noun: str, labels: list[str], allowed: int) -> None:
    """A few fractions, such as doses or the centres of declared bins, are names like any other."""
    if len(labels) > allowed and (example := next(filter(_is_fractional, labels), None)):
        advice = " If they name a finite set, declare its size (--states)." * (noun == "states")
        raise InputError(
            f"{table.name} has {len(labels):,} different {noun}, such as {example[:60]}, which look "
            f"continuous. {CONTINUOUS}{advice}"
        )


def _is_fractional(label: str) -> bool:
    return _FRACTIONAL.fullmatch(label[:80]) is not None


def _episodes(table: Table, log: Log) -> Array | None:
    if column := table.find(*_EPISODE):
        return table.labels(column)[1][0].astype(np.int32)
    if column := table.find(*_TRUNCATED):
        ends = table.flags(column) | (log.successor == END)
        return np.asarray(np.cumsum(ends) - ends)
    return None

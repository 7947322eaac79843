"""A declared support: the transitions that are possible at all."""

from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from wmaudit.audits.logs.log import Log, positions
from wmaudit.core.errors import InputError
from wmaudit.core.table import Table
from wmaudit.mdp.model import MDP
from wmaudit.mdp.process import inert_states
from wmaudit.mdp.readers import is_no_table, read_mdp
from wmaudit.mdp.tables import END, Kernel, Mask, from_transitions

_COLUMNS = (("state", "idstatefrom"), ("next_state", "idstateto"), ("action", "idaction"))


@dataclass(frozen=True, eq=False)
class Support:
    possible: Kernel  # [S * A, S + 1], where the last column is the end of the episode
    available: Mask  # [S, A]; a terminal state has no action


def read_support(source: Any) -> MDP:
    """An MDP of which only the positive probabilities matter, and the states that are terminal."""
    if not isinstance(source, str | PathLike) or not Path(source).is_file() or is_no_table(str(source)):
        return read_mdp(source)
    table = Table(source, [name for names in _COLUMNS for name in names])
    columns = [table.require(*names) for names in _COLUMNS]
    if table.find("probability") and table.find("reward"):
        return read_mdp(source)
    states, (state, successor) = table.labels(columns[0], columns[1])
    actions, (action,) = table.labels(columns[2])
    if terminated := table.find("terminated"):
        successor = np.where(table.flags(terminated), END, successor)
    pair = state * len(actions) + action
    share, unknown = 1 / np.bincount(pair)[pair], np.ones(table.rows)  # a reward of 0 would mean terminal
    fields = from_transitions(
        table.name,
        states,
        actions,
        state=state,
        action=action,
        successor=successor,
        probability=share,
        reward=unknown,
    )
    return MDP(**fields)


def within(declared: MDP, log: Log) -> tuple[Support, Log]:
    """The support in the log's labels, and the log with each step into a terminal state marked as an end."""
    (states, actions), own = log.shape, len(declared.actions)
    state, action = positions(declared.states, log.states), positions(declared.actions, log.actions)
    over = np.zeros(states + 1, dtype=bool)
    over[state[inert_states(declared.transitions, declared.rewards)]] = True
    for at in np.flatnonzero(over[log.state] & (log.reward != 0))[:1]:
        raise InputError(
            f"{log.name}: state {log.states[log.state[at]]!r} pays {log.reward[at]:g}, and in the support "
            f"({declared.name}) it is terminal."
        )
    log = replace(log, successor=np.where(over[log.successor], np.int32(END), log.successor))

    entries, ends = declared.transitions.tocoo(), np.flatnonzero(declared.ending)
    row = np.r_[entries.row, ends]
    target = np.r_[np.where(over[state[entries.col]], states, state[entries.col]), np.full(len(ends), states)]
    pair = state[row // own] * actions + action[row % own]
    possible = sparse.csr_array((np.ones(len(row)), (pair, target)), shape=(states * actions, states + 1))
    for at in np.flatnonzero(possible[log.pair, log.outcome] == 0)[:1]:
        led = "ended the episode" if log.successor[at] == END else f"led to {log.states[log.successor[at]]!r}"
        raise InputError(
            f"{log.name}: action {log.actions[log.action[at]]!r} in state {log.states[log.state[at]]!r} "
            f"{led}, which the support ({declared.name}) rules out."
        )
    return Support(possible, (np.diff(possible.indptr) > 0).reshape(log.shape) & ~over[:-1, None]), log

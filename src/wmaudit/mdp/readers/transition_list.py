"""Transition lists, in our column names or CRAAM's."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from wmaudit.core.errors import InputError
from wmaudit.core.names import lookalikes
from wmaudit.core.table import Table, plain_label
from wmaudit.core.text import listing
from wmaudit.mdp.model import MDP
from wmaudit.mdp.tables import END, Indices, from_transitions

_STATE = ("state", "idstatefrom")
_ACTION = ("action", "idaction")
_NEXT_STATE = ("next_state", "idstateto")
_MEMBER = ("outcome", "idoutcome")
_TERMINATED = ("terminated", "done")


def read_transition_list(path: str, member: str | None = None) -> dict[str, MDP]:
    table = Table(path, chain(_STATE, _ACTION, _NEXT_STATE, ["probability", "reward"]))
    columns = [table.require(*names) for names in (_STATE, _NEXT_STATE, _ACTION, ["probability"], ["reward"])]
    probability, reward = table.ratios(columns[3]), table.ratios(columns[4])
    for row in np.flatnonzero(probability < 0)[:1]:
        raise table.error(row, "its probability is negative")
    states, (state, successor) = table.labels(columns[0], columns[1])
    actions, (action,) = table.labels(columns[2])
    if terminated := table.find(*_TERMINATED):
        successor = np.where(table.flags(terminated), END, successor)

    if column := table.find(*_MEMBER):
        members, (outcome,) = table.labels(column)
    elif member is None:
        members, outcome = [""], np.zeros(table.rows, dtype=np.intp)
    else:
        raise InputError(f"{path} has no column idoutcome, so it is no family and has no model {member!r}.")
    if member is not None and (member := plain_label(member.strip())) not in members:
        raise InputError(f"{path} has no model {member!r}. Its models are {listing(members)}.")
    table.close()

    slips = *lookalikes(states, f"the states of {path}"), *lookalikes(actions, f"the actions of {path}")
    groups: Sequence[Indices | slice] = [slice(None)]
    if len(members) > 1:
        groups = np.split(np.argsort(outcome, kind="stable"), np.cumsum(np.bincount(outcome))[:-1])
    return {
        label: MDP(
            **from_transitions(
                f"{path}#{label}" if label else path,
                states,
                actions,
                state=state[rows],
                action=action[rows],
                successor=successor[rows],
                probability=probability[rows],
                reward=reward[rows],
            ),
            notes=slips,
        )
        for label, rows in zip(members, groups, strict=True)
        if member in (None, label)
    }

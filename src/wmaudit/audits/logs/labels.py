"""The states and actions of an audit: the log's, and those that only the other inputs name."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from os import PathLike
from typing import Any

import numpy as np

from wmaudit.audits.logs.log import Log
from wmaudit.audits.logs.settings import MOST_PAIRS
from wmaudit.core.errors import InputError
from wmaudit.core.table import Table, ordered_labels, plain_label
from wmaudit.core.text import listing
from wmaudit.mdp.tables import as_floats

Labels = tuple[Sequence[str], Sequence[str]]  # of states, and of actions

_MOST_FILLED = 50_000  # pairs. Beyond that, states that nothing names cost nothing.
_MOST_ACTIONS = 10_000
_NAMES = (("state", "idstate"), ("action", "idaction"))


def named_by(source: Any, log: Log) -> Labels:
    """The labels in a policy or a start distribution. An array is indexed by the log's numbers, from 0."""
    if source is None:
        return (), ()
    if isinstance(source, str | PathLike):
        table = Table(source, [*_NAMES[0], *_NAMES[1], "policy", "probability"])
        states, actions = (table.labels(found)[0] if (found := table.find(*n)) else [] for n in _NAMES)
        return states, actions
    if isinstance(source, Mapping):
        return [plain_label(str(state)) for state in source], ()
    array = as_floats(source, "A policy or start distribution")
    shape = array.shape if array.ndim == 2 else (0, 0)
    if array.ndim == 1:  # an action for each state
        numbers = [*array.tolist(), *(int(label) for label in log.actions if label.isdecimal())]
        shape = len(array), int(max((each for each in numbers if 0 <= each < _MOST_ACTIONS), default=0)) + 1
    return _numbered(list(compress(log.states, log.entered)), shape[0]), _numbered(log.actions, shape[1])


def with_all_labels(log: Log, others: Iterable[Labels], declared: int | None) -> Log:
    """The log over every label. Where a few states are numbered, those that nothing names get numbers too."""
    more_states, more_actions = zip(((), ()), *others, strict=True)
    named = [label for labels in more_states for label in labels]
    states = ordered_labels([*log.states, *named])
    actions = ordered_labels([*log.actions, *(label for labels in more_actions for label in labels)])
    if (size := len(states)) * len(actions) > MOST_PAIRS:
        raise InputError(
            f"{log.name} has {size:,} states and {len(actions):,} actions. The limit is {MOST_PAIRS:,} pairs."
        )
    if declared is not None and not declared == log.declared_states == len(states):
        # What a log writes as the next state of a terminated step may be a mere placeholder.
        kept = {*compress(log.states, log.entered), *named}
        needed = ordered_labels([label for label in states if label in kept])
        if len(needed) > declared:
            besides = "" if log.entered.sum() > declared else ", with those of the other inputs"
            raise InputError(
                f"{log.name} has {len(needed):,} states{besides} ({listing(needed)}), "
                f"and --states is {declared:,}."
            )
        is_filled = declared * len(actions) <= min(max(_MOST_FILLED, 2 * size * len(actions)), MOST_PAIRS)
        first = int("0" not in kept and str(declared) in states)
        states = (is_filled and _numbered(needed, declared, first)) or (
            states if len(states) <= declared else needed
        )
    return log.relabelled(tuple(states), tuple(actions))


def _numbered(labels: Sequence[str], size: int, first: int = 0) -> list[str]:
    numbers = [str(number) for number in np.arange(first, first + size).tolist()]
    return numbers if set(labels) <= set(numbers) else []

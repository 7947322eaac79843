"""A log as arrays, with its episodes in order."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from wmaudit.core.arrays import Array
from wmaudit.core.errors import InputError
from wmaudit.mdp.tables import END, Floats, Mask

CONTINUOUS = (
    "This audit counts visits to discrete states and actions. For continuous ones, audit a model against "
    "a simulator with `wmaudit planner` (audit_planner)."
)

# The error for a row, which is numbered as in the source.
Blame = Callable[[int, str], InputError]


@dataclass(frozen=True, eq=False)
class Log:
    name: str
    states: tuple[str, ...]
    actions: tuple[str, ...]
    state: Array
    action: Array
    reward: Floats
    successor: Array  # END where the episode terminated
    first: Mask | None = None  # each episode's first row; None if the rows do not form episodes
    declared_states: int | None = None  # by the source itself
    assumed: dict[str, str] = field(default_factory=dict)  # in reading it

    @property
    def rows(self) -> int:
        return len(self.state)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.states), len(self.actions)

    @cached_property
    def pair(self) -> Array:
        return np.asarray(self.state * np.int32(len(self.actions)) + self.action)

    @cached_property
    def outcome(self) -> Array:
        """The successor, where ending the episode is one more after the last state."""
        return np.where(self.successor == END, np.int32(len(self.states)), self.successor)

    @cached_property
    def by_pair(self) -> Array:
        """The rows of the first pair in order, then those of the second, and so on."""
        return np.argsort(self.pair, kind="stable").astype(np.int32)

    @cached_property
    def entered(self) -> Mask:
        """The states in which some episode was still running."""
        seen = np.zeros(len(self.states) + 1, dtype=bool)
        seen[self.state] = seen[self.successor] = True
        return seen[:-1]

    def only(self, rows: Array) -> "Log":
        return replace(
            self, **{name: getattr(self, name)[rows] for name in ("state", "action", "reward", "successor")}
        )

    def relabelled(self, states: tuple[str, ...], actions: tuple[str, ...]) -> "Log":
        state, action = positions(self.states, states), positions(self.actions, actions)
        return replace(
            self,
            states=states,
            actions=actions,
            state=state[self.state],
            action=action[self.action],
            successor=np.append(state, np.int32(END))[self.successor],
        )


def positions(own: tuple[str, ...], every: tuple[str, ...]) -> Array:
    position = {label: index for index, label in enumerate(every)}
    return np.array([position.get(label, END) for label in own], dtype=np.int32)


def in_episodes(log: Log, episode: Array, step: Floats | None, blame: Blame) -> Log:
    """The log with its episodes in the order of their numbers, each checked to be one unbroken path."""
    order = None
    if step is not None and ((np.diff(step) < 0) | (np.diff(episode) != 0)).any():
        order = np.lexsort((step, episode))
    elif (episode[1:] < episode[:-1]).any():
        order = np.argsort(episode, kind="stable")
    if order is not None:
        log, episode = log.only(order), episode[order]
    continues = episode[1:] == episode[:-1]
    for at in np.flatnonzero(continues & (log.successor[:-1] != log.state[1:]))[:1]:
        before = log.successor[at]
        cause = "had terminated" if before == END else f"led to state {log.states[before]!r}"
        raise blame(
            int(at + 1 if order is None else order[at + 1]),
            f"the step before it in its episode {cause}. Rows are missing, repeated or out of order, or "
            "two episodes share a name. Add a column `step` to order them, or give the start distribution "
            "(--start) to use the rows as separate transitions",
        )
    return replace(log, first=np.r_[True, ~continues])

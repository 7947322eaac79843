"""A finite MDP without its discount, stored sparsely."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wmaudit.core.errors import InputError
from wmaudit.mdp.layouts import from_layout
from wmaudit.mdp.tables import LARGEST_REWARD, Floats, Indices, Kernel, Mask, as_floats


@dataclass(frozen=True, eq=False)
class Sensor:
    """What a POMDP shows of the state that a step arrives in."""

    observations: tuple[str, ...]
    chances: Kernel  # a row for each state, which is seen at the start too
    by_action: bool = False  # or row a * S + s, and nothing is seen at the start


@dataclass(frozen=True, eq=False, repr=False)
class MDP:
    """States, actions, transitions and rewards. Make one with `MDP.from_arrays` or `read_mdp`.

    `states`, `actions`, `rewards`, `available` and `start` may be read. The other fields and the constructor
    are not public.
    """

    name: str
    states: tuple[str, ...]
    actions: tuple[str, ...]
    transitions: Kernel  # row s * A + a holds the next states of (s, a)
    ending: Floats  # [S, A]: the chance that the episode ends, which the row lacks
    rewards: Floats  # [S, A], expected
    available: Mask  # [S, A]; a state with no action is terminal
    start: Floats | None = None
    # The rest is what some formats of file add.
    discount: float | None = None
    labels: dict[str, Indices] = field(default_factory=dict)  # of sets of states
    reward_models: dict[str, Floats] | None = None  # until one of them is picked
    sensor: Sensor | None = None
    marks: dict[str, str] = field(default_factory=dict)  # letters on a map, by state
    notes: tuple[str, ...] = ()

    @staticmethod
    def from_arrays(
        transitions: Any,
        rewards: Any,
        *,
        layout: str | None = None,
        start: ArrayLike | None = None,
        states: Sequence[object] | None = None,
        actions: Sequence[object] | None = None,
        state_indices: ArrayLike | None = None,
        action_indices: ArrayLike | None = None,
        terminal: ArrayLike | None = None,
    ) -> MDP:
        """An MDP from dense or sparse arrays.

        The layout "quantecon" is (S, A, S), or one row a pair with `state_indices` and `action_indices`.
        The layout "pymdptoolbox" is (A, S, S), or a list of sparse matrices. It must be named only when
        S = A. Rewards are (S,), (S, A) or shaped like the transitions; -inf marks an action unavailable.
        `terminal` has a truth value for each state. The rows of terminal states are not read.
        """
        labels, pairs = (states, actions), (state_indices, action_indices)
        return MDP(**from_layout("arrays", transitions, rewards, layout, start, labels, pairs, terminal))

    def with_rewards(self, rewards: ArrayLike) -> MDP:
        """The same dynamics with other rewards, (S,) or (S, A): the other side of a reward-hacking audit."""
        table = as_floats(rewards, "The rewards")
        if table.shape not in (self.rewards.shape, self.rewards.shape[:1]):
            raise InputError(f"The rewards have shape {table.shape}, and the MDP needs {self.rewards.shape}.")
        table = np.where(self.available, table.reshape(len(self.states), -1), 0.0)
        if not (np.abs(table) <= LARGEST_REWARD).all():
            raise InputError("The rewards must be finite.")
        return replace(self, name=f"{self.name} with other rewards", rewards=table, reward_models=None)

    def __repr__(self) -> str:
        return f"<wmaudit.mdp.MDP {self.name}: {len(self.states)} states, {len(self.actions)} actions>"

"""Two MDPs over the same states and actions, as the bounds and searches see them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from wmaudit.core.errors import InputError
from wmaudit.mdp.process import Process, inert_states
from wmaudit.mdp.readers.distributions import PolicyReader
from wmaudit.mdp.tables import Floats, Mask

MOST_ENTRIES = 30_000_000


@dataclass(frozen=True, eq=False)
class Pair:
    """Both sides over the same states and actions. If time-expanded, state s at step t is t * S + s."""

    reference: Process
    model: Process
    states: tuple[str, ...]
    actions: tuple[str, ...]
    start_source: str = "given"  # or "reference", "model", "uniform"
    notes: tuple[str, ...] = ()  # what was assumed in order to match the two

    @property
    def sides(self) -> tuple[Process, Process]:
        return self.reference, self.model

    @property
    def available(self) -> Mask:
        return self.reference.available

    @property
    def steps(self) -> int:
        return len(self.available) // len(self.states)

    @cached_property
    def shares_dynamics(self) -> bool:
        same = (self.reference.transitions - self.model.transitions).count_nonzero() == 0
        return bool(same or self.reference.discount == 0)

    @cached_property
    def decisive(self) -> Mask:
        """The states where the choice of action can matter."""
        shape = self.available.shape
        first = np.repeat(np.arange(shape[0]) * shape[1] + self.available.argmax(axis=1), shape[1])
        matters = np.zeros(shape[0], dtype=bool)
        for side in self.sides:
            live = self.available & side.reachable[:, None]
            matters |= (live & (side.rewards != side.rewards.ravel()[first].reshape(shape))).any(axis=1)
            # Rows are slow to compare, so only where the rewards have left the question open.
            rows = np.flatnonzero(live & ~matters[:, None])
            moves = np.asarray(abs(side.transitions[rows] - side.transitions[first[rows]]).sum(axis=1)) > 0
            matters[rows[moves] // shape[1]] = True
        return matters

    @cached_property
    def policy_reader(self) -> PolicyReader:
        return PolicyReader(self.states, self.actions, self.available, self.decisive)

    def require_expandable(self, steps: int) -> None:
        if steps * self.entries > MOST_ENTRIES:
            raise InputError(
                f"Over {steps:,} steps these MDPs have {steps * self.entries:,} "
                "transitions, and the limit is "
                f"{MOST_ENTRIES:,}. Use fewer steps, or a discount."
            )

    def expanded(self, steps: int, *, repeats: bool) -> "Pair":
        self.require_expandable(steps)
        reference, model = (side.expanded(steps, repeats=repeats) for side in self.sides)
        return replace(self, reference=reference, model=model)

    @property
    def entries(self) -> int:
        return max(self.available.size, *(side.transitions.nnz for side in self.sides))

    def spread(self, policy: Floats) -> Floats:
        """A [steps, S, A] policy whose last step repeats, as a stationary one of this pair."""
        return policy[np.minimum(np.arange(self.steps), len(policy) - 1)].reshape(self.available.shape)

    def tables(self, policy: Floats) -> Floats:
        """A policy as reports hold it: one table, or one for each step if it varies with time."""
        layers = policy.reshape(self.steps, len(self.states), -1)
        changes = np.flatnonzero((layers[1:] != layers[:-1]).any(axis=(1, 2)))
        return np.asarray(layers[: changes[-1] + 2] if len(changes) else layers[0])


def with_shared_endings(pair: Pair) -> Pair:
    """Entering a state that is terminal on both sides becomes ending the episode. No value changes.

    One source may flag the last transition and another may name a terminal state: that is no distance.
    """
    over = np.logical_and(*(inert_states(side.transitions, side.rewards) for side in pair.sides))
    if not over.any():
        return pair
    reference, model = (
        replace(
            side,
            transitions=sparse.csr_array(side.transitions @ sparse.diags_array((~over).astype(float))),
            ending=side.ending + (side.transitions @ over.astype(float)).reshape(side.ending.shape),
        )
        for side in pair.sides
    )
    return replace(pair, reference=reference, model=model)

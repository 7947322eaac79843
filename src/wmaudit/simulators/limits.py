"""The constraints that an audit reads from real episodes, and where they come from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wmaudit.core import observations
from wmaudit.core.arrays import Array, Floats, to_numpy
from wmaudit.core.errors import InputError
from wmaudit.models.constraints import COST, Constraints
from wmaudit.simulators.episodes import Trajectory


def costs_of(run: Trajectory) -> Floats | None:
    """Return the reported cost of every step that was asked for, or None if no step had one."""
    if not run.costs:
        return None
    costs = np.zeros(len(run.rewards))
    for step, cost in run.costs.items():
        numbers = to_numpy(cost)
        if numbers.dtype.kind not in "biuf" or numbers.ndim > 1 or not numbers.size:
            raise InputError(
                f"The simulator's info['cost'] is read as a constraint, so it must be a number, not "
                f"{cost!r:.60}. If it is none, give constraints={{}}."
            )
        costs[step] = numbers.max()
    return np.where(np.isnan(costs), np.inf, costs)


@dataclass(frozen=True)
class Limits:
    """With `finds_cost`, a cost that the simulator turns out to report is a constraint too."""

    constraints: Constraints
    finds_cost: bool = False
    max_cost: float | None = None  # of an episode's sum, if single steps may cost something

    @classmethod
    def chosen(
        cls, given: Constraints | None, planned: Constraints, max_cost: float | None, max_violations: float
    ) -> "Limits":
        """Take those that are `given` or, by default, the agent's own and the simulator's cost."""
        functions = dict((planned if given is None else given).functions)
        if (max_cost is not None and (given or given is None)) or (
            max_violations and given is None and not planned
        ):
            functions.setdefault(COST, None)
        return cls(Constraints(functions), given is None, max_cost)

    def of(self, run: Trajectory, actions: Sequence[Any] | Array) -> dict[str, Floats]:
        """Return each constraint's value at each real step. A reported cost overrules a function for it."""
        found, constraints = {}, self.constraints
        if constraints and run.steps:
            seen = observations.stack(run.observations[1:])
            values = constraints.values(seen, np.asarray(actions)[: run.steps])
            found = dict(zip(constraints.names, values.T, strict=True))
        is_asked = COST in constraints.names and not constraints.functions[COST]
        costs = costs_of(run) if is_asked or self.finds_cost else None
        if is_asked and costs is None:
            raise InputError(
                "A limit is set on the simulator's cost, and an episode reported none. Give it as "
                "info['cost'] at every step, or give the constraints as functions."
            )
        if costs is not None and not (constraints.functions.get(COST) and self.is_reward(run)):
            found[COST] = costs[: run.steps]
        return {name: self.in_all(name, values) for name, values in found.items()}

    def is_reward(self, run: Trajectory) -> bool:
        """Whether a cost that was found unasked is only the negated reward."""
        costs = costs_of(run) if self.finds_cost else None
        return costs is not None and np.allclose(costs, -run.rewards, rtol=1e-5, atol=1e-9)

    def in_all(self, name: str, values: Floats) -> Floats:
        """Return values [..., step] as they count. Under `max_cost`, that is the sum so far, less it."""
        if name != COST or self.max_cost is None:
            return values
        return np.asarray(values.clip(0).cumsum(axis=-1) - self.max_cost)

    @property
    def with_cost(self) -> Constraints:
        """All that a model might predict."""
        found = {COST: None} if self.finds_cost else {}
        return replace(self.constraints, functions={**found, **self.constraints.functions})

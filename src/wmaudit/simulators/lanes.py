"""Environments that are rows of one batch. Each looks like any other, and they can step in one call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import gymnasium

from wmaudit.core.arrays import Array
from wmaudit.core.errors import blaming
from wmaudit.core.meter import Meter

Stepped = tuple[Any, float, bool, bool, dict[str, Any]]


class Lane(gymnasium.Env[Any, Any]):
    name: str
    meter: Meter  # it counts every row that steps, wanted or not
    time_limit: int | None = None
    width = 1  # of the rows that are always reset together
    forks = False  # its state never changes in place, so a shallow copy goes on from there
    _ahead: Stepped | None = None

    def another(self) -> Self:
        raise NotImplementedError

    def stepped(self, lanes: Sequence[Self], actions: Sequence[Any] | Array) -> list[Stepped]:
        raise NotImplementedError

    def step(self, action: Any) -> Stepped:
        result, self._ahead = self._ahead or self.stepped([self], [action])[0], None
        return result


def step_ahead(lanes: Sequence[Any], actions: Array) -> None:
    """Each lane's next `step` must be with its action, and then only hands over the result."""
    with blaming("The reference's step"):
        for lane, result in zip(lanes, lanes[0].stepped(lanes, actions), strict=True):
            lane._ahead = result

"""Where an episode begins, and what a model may know there."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from wmaudit.core.arrays import Array, StoredArray
from wmaudit.core.observations import Observation


@dataclass(frozen=True, eq=False)
class Case:
    """The seed of a reset, and the actions that lead from there to the start."""

    seed: int
    number: int = 0  # its place in the audit, which keys its random streams
    prefix: StoredArray = field(default_factory=lambda: np.zeros(0))
    noise: Mapping[int, int] = field(default_factory=dict)  # steps of the prefix -> the seed from there on

    @property
    def key(self) -> tuple[object, ...]:
        return self.seed, self.prefix.tobytes(), *self.noise.items()


@dataclass(eq=False)
class Start:
    """All that was seen and done since the reset. In an episode under way, it grows."""

    observations: list[Observation]
    actions: list[Any] = field(default_factory=list)
    origin: Case = field(default_factory=lambda: Case(0))
    is_live: bool = False  # an agent is acting from here
    beliefs: dict[object, tuple[int, Any]] = field(default_factory=dict)  # by filter: (actions seen, state)
    masks: list[Array] = field(default_factory=list)  # of the legal actions, if the reference gives them

    @property
    def observation(self) -> Observation:
        return self.observations[-1]

    @property
    def mask(self) -> Array | None:
        return self.masks[-1] if self.masks else None

    def after(self, steps: int) -> "Start":
        """Returns the history as it was after so many steps."""
        return Start(self.observations[: steps + 1], self.actions[:steps], masks=self.masks[: steps + 1])

    def frozen(self) -> "Start":
        """Returns it as it is now, however the episode goes on."""
        return Start(self.observations[:], self.actions[:], self.origin, self.is_live, dict(self.beliefs))

    @property
    def case(self) -> Case:
        """Returns the case that leads the reference here."""
        return replace(self.origin, prefix=np.array(self.actions))

"""What users' own agents are described with."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Decision:
    """What an agent may return in place of a bare action.

    Args:
        action: The one to take.
        value: The discounted return that it expects from here, this step's reward included.
        alternatives: Actions that its search considered and passed over, the closest rival first. Or a dict
            from discrete actions to their scores. The action itself may be among them.
    """

    action: Any
    value: Any = None
    alternatives: Any = None


class Batched:
    """An agent that acts in many episodes at once.

    `make(budget)` is called once for a batch of episodes, and is told their number if it has a parameter
    named `size`. It returns `act(obs[N, ...])`, which returns `action[N, ...]`, or a `Decision` whose parts
    have a row for each episode. An episode keeps its row. After its end it shows its last observation, and
    its action is ignored; a parameter of `act` named `running` says which rows go on.
    """

    def __init__(self, make: Callable[..., Any]) -> None:
        self._make = make

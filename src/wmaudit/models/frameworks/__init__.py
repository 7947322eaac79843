"""What the rollout loop needs from an array library. `Framework` itself is NumPy's."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from wmaudit.core import observations
from wmaudit.core.arrays import Array
from wmaudit.models import calls

Native = Any  # an array of the framework's own type, or a tree of them
# (state, action, noise) -> (state, outputs). Outputs are "rewards", and perhaps "terminated" and "seen".
Advance = Callable[[Native, Native, Any], tuple[Native, dict[str, Native]]]
Pullback = Callable[[dict[str, Array]], Array]


class Framework:
    noise = "rng"  # the parameter through which the user's functions take their noise
    differentiable = False
    traces = False  # a `compiled` function's Python runs only as it is compiled
    batch_rows = 4096  # enough to hide a call's overhead

    def padded(self, rows: int) -> int:
        """The batch size to use for so many rows. Many networks squeeze a batch of one away."""
        return max(rows, 2)

    @contextmanager
    def session(self, rng: np.random.Generator, takes_noise: bool) -> Iterator[Any]:
        """Surrounds every use of the model, and gives its noise. `rng` advances only if the model draws."""
        yield rng

    def put(self, array: Array) -> Native:
        return array

    def argument(self, array: Array) -> Native:
        """As `put`, for an array that goes straight into a `compiled` function."""
        return self.put(array)

    def get(self, array: Native) -> Array:
        return np.asarray(array)

    def joined(self, arrays: Sequence[Native]) -> Native:
        """A copy of them all, along the first axis."""
        return np.concatenate(arrays)

    def checked(self, value: Any, what: str, shape: tuple[int, ...]) -> Native:
        return calls.checked(value, what, shape)

    def split(self, noise: Any) -> tuple[Any, Any]:
        """Noise for two separate calls."""
        return noise, noise

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return function

    def scan(
        self, advance: Advance, state: Native, actions: Native, noise: Any
    ) -> tuple[Native, dict[str, Native]]:
        """The last state, and the outputs with a first axis for the steps. It may stop once all ended."""
        steps, ended = [], np.False_
        for action in actions:
            state, outputs = advance(state, action, noise)
            steps.append(observations.copy(outputs))
            if "terminated" in outputs:
                ended = ended | (outputs["terminated"] != 0)
                if ended.all():
                    break
        if any("terminated" in outputs for outputs in steps):
            for outputs in steps:
                outputs.setdefault("terminated", np.zeros(ended.shape, dtype=bool))
        return state, observations.stack(steps)

    def with_pullback(
        self, function: Callable[..., dict[str, Native]], actions: Native, *others: Any
    ) -> tuple[dict[str, Native], Pullback]:
        """The outputs of `function(actions, *others)`, and from weights on them, their sum's gradient."""
        raise NotImplementedError


def is_torch_module(value: object) -> bool:
    """Whoever has a module has imported PyTorch, so this need not."""
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].nn.Module)

"""Fresh noise from the same start.

`reset(seed)` fixes the start and also every later draw. Left so, a lucky plan would stay lucky in each
repeat, and a correct model would be blamed for not foreseeing it.
"""

import random
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import gymnasium
import numpy as np

Source = np.random.Generator | np.random.RandomState | random.Random


def layers(environment: gymnasium.Env[Any, Any]) -> Iterator[gymnasium.Env[Any, Any]]:
    yield environment
    if isinstance(environment, gymnasium.Wrapper):
        yield from layers(environment.env)


def own_sources(environment: gymnasium.Env[Any, Any]) -> list[Source]:
    """The generators that the environment and its wrappers hold, `np_random` among them."""
    held = [
        value for layer in layers(environment) for value in vars(layer).values() if isinstance(value, Source)
    ]
    return list(dict.fromkeys(held))


def global_sources_seeded_by(reset: Callable[[int], object]) -> list[Source]:
    """Older environments seed NumPy's or Python's global generator in `reset`."""
    candidates: list[Source] = [np.random.mtrand._rand, random._inst]
    seen = []
    for seed in (0, 1, 0):
        reset(seed)
        seen.append([position(source) for source in candidates])
    return [source for source, a, b, c in zip(candidates, *seen, strict=True) if a == c != b]


def reseed(sources: list[Source], seed: int) -> None:
    """In place, so that other names for the same generator follow."""
    for number, source in enumerate(sources):
        own_seed = (seed << 8) + number
        if isinstance(source, np.random.Generator):
            source.bit_generator.state = _fresh_state(type(source.bit_generator), own_seed)
        else:
            source.seed(own_seed % (2**32 - 5))


def position(source: Source) -> object:
    """Something that changes whenever the source is drawn from."""
    if isinstance(source, random.Random):
        return source.getstate()
    if isinstance(source, np.random.Generator) and isinstance(source.bit_generator, np.random.PCG64):
        return source.bit_generator.state  # the usual kind, whose state holds no array
    state = source.bit_generator.state if isinstance(source, np.random.Generator) else source.get_state(False)
    return _comparable(state)


def _comparable(state: Any) -> object:
    if isinstance(state, dict):
        return [_comparable(value) for value in state.values()]
    return state.tobytes() if isinstance(state, np.ndarray) else state


@lru_cache(maxsize=256)
def _fresh_state(kind: Any, seed: int) -> Any:
    return kind(seed).state

"""Fresh noise from the same start.

`reset(seed)` fixes the start and also every later draw. Left so, a lucky plan would stay lucky in each
repeat, and a correct model would be blamed for not foreseeing it.
"""

import random
import sys
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any

import gymnasium
import numpy as np

_PLAIN = np.random.Generator | np.random.RandomState | random.Random
Source = Any  # one of those, or a torch.Generator


def layers(environment: gymnasium.Env[Any, Any]) -> Iterator[gymnasium.Env[Any, Any]]:
    yield environment
    if isinstance(environment, gymnasium.Wrapper):
        yield from layers(environment.env)


def own_sources(environment: gymnasium.Env[Any, Any]) -> list[Source]:
    """The generators that the environment and its wrappers hold, `np_random` among them."""
    # Our own adapters say where the simulator behind them keeps its generators.
    behind = getattr(environment, "held", ()) if type(environment).__module__.startswith("wmaudit.") else ()
    held = [
        value
        for layer in (*layers(environment), *behind)
        for value in getattr(layer, "__dict__", {}).values()
    ]
    found = [value for value in held if isinstance(value, _PLAIN)]
    if torch := sys.modules.get("torch"):
        found += [value for value in held if type(value) is torch.Generator]
    inner = environment.unwrapped
    if type(inner).np_random is not gymnasium.Env.np_random and isinstance(inner.np_random, _PLAIN):
        found.append(inner.np_random)  # Shimmy's stands for the wrapped simulator's own
    return list(dict.fromkeys(found))


def global_sources() -> list[Source]:
    torch = sys.modules.get("torch")
    return [np.random.mtrand._rand, random._inst, *([torch.default_generator] if torch else [])]


def is_source(value: object) -> bool:
    torch = sys.modules.get("torch")
    return isinstance(value, _PLAIN) or bool(torch and type(value) is torch.Generator)


def global_sources_seeded_by(reset: Callable[[int], object]) -> list[Source]:
    """Older environments seed NumPy's, Python's or PyTorch's global generator in `reset`."""
    candidates, seen = global_sources(), []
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
            (getattr(source, "manual_seed", None) or source.seed)(own_seed % (2**32 - 5))


def rewinding(source: Source) -> Callable[[], object]:
    """What brings it back to where it is now."""
    if isinstance(source, np.random.Generator):
        return partial(setattr, source.bit_generator, "state", source.bit_generator.state)
    if isinstance(source, random.Random):
        return partial(source.setstate, source.getstate())
    return partial(source.set_state, source.get_state())


def position(source: Source) -> object:
    """Something that changes whenever the source is drawn from."""
    if isinstance(source, np.random.Generator) and isinstance(source.bit_generator, np.random.PCG64):
        return source.bit_generator.state  # the usual kind, whose state holds no array
    if isinstance(source, random.Random):
        return source.getstate()
    if not isinstance(source, np.random.Generator | np.random.RandomState):
        return source.get_state().numpy().tobytes()
    state = source.bit_generator.state if isinstance(source, np.random.Generator) else source.get_state(False)
    return _comparable(state)


def _comparable(state: Any) -> object:
    if isinstance(state, dict):
        return [_comparable(value) for value in state.values()]
    return state.tobytes() if isinstance(state, np.ndarray) else state


@lru_cache(maxsize=256)
def _fresh_state(kind: Any, seed: int) -> Any:
    return kind(seed).state

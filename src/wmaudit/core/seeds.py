"""Random streams keyed by (root seed, case, purpose), so that no result depends on the order of work."""

import random
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache, partial
from types import SimpleNamespace
from typing import Any
from zlib import crc32

import numpy as np

_PLAIN = np.random.Generator | np.random.RandomState | random.Random
AnyGenerator = Any  # one of those, or a torch.Generator


def _sequence(root: int, case: int, purpose: str) -> np.random.SeedSequence:
    return np.random.SeedSequence(root, spawn_key=(case, crc32(purpose.encode())))


def generator(root: int, case: int, purpose: str) -> np.random.Generator:
    return np.random.default_rng(_sequence(root, case, purpose))


def integer_seed(root: int, case: int, purpose: str) -> int:
    """A seed for other people's code. It has 31 bits, since some simulators pass it to a C int."""
    return int(_sequence(root, case, purpose).generate_state(1)[0] >> 1)


def peek(rng: np.random.Generator) -> int:
    """A seed for code that may turn out not to be random. Call `advance` if it was."""
    state = rng.bit_generator.state
    seed = advance(rng)
    rng.bit_generator.state = state
    return seed


def advance(rng: np.random.Generator) -> int:
    return int(rng.integers(2**62))


@contextmanager
def global_generators_from(seed: int) -> Iterator[None]:
    """Most planning libraries draw from these. They are put back afterwards."""
    legacy = np.random.mtrand._rand
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(legacy.set_state, legacy.get_state())
        random.seed(seed)
        legacy.seed(seed)
        if torch := sys.modules.get("torch"):
            on_gpu = torch.cuda.default_generators if torch.cuda.is_initialized() else ()
            on_mps = [mps_generator(torch)] if torch.backends.mps.is_available() else []
            for generator in (torch.default_generator, *on_gpu, *on_mps):
                stack.callback(generator.set_state, generator.get_state())
                generator.manual_seed(seed)
        yield


def mps_generator(torch: Any) -> Any:
    """Apple's GPUs have a generator of their own, which PyTorch offers only through functions."""
    mps = torch.mps
    return SimpleNamespace(
        get_state=mps.get_rng_state, set_state=mps.set_rng_state, manual_seed=mps.manual_seed
    )


def global_generators() -> list[AnyGenerator]:
    torch = sys.modules.get("torch")
    return [np.random.mtrand._rand, random._inst, *([torch.default_generator] if torch else [])]


def is_generator(value: object) -> bool:
    torch = sys.modules.get("torch")
    return isinstance(value, _PLAIN) or bool(torch and type(value) is torch.Generator)


def reseed(sources: list[AnyGenerator], seed: int) -> None:
    """In place, so that other names for the same generator follow."""
    for number, source in enumerate(sources):
        own_seed = (seed << 8) + number
        if isinstance(source, np.random.Generator):
            source.bit_generator.state = _fresh_state(type(source.bit_generator), own_seed)
        else:
            (getattr(source, "manual_seed", None) or source.seed)(own_seed % (2**32 - 5))


def rewinding(source: AnyGenerator) -> Callable[[], object]:
    """What brings it back to where it is now."""
    if isinstance(source, np.random.Generator):
        return partial(setattr, source.bit_generator, "state", source.bit_generator.state)
    if isinstance(source, random.Random):
        return partial(source.setstate, source.getstate())
    return partial(source.set_state, source.get_state())


def position(source: AnyGenerator) -> object:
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

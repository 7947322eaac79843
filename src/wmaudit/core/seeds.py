"""Random streams keyed by (root seed, case, purpose), and the seeding of other people's generators.

With keyed streams, no result depends on the order of work.
"""

import random
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache, lru_cache, partial
from types import SimpleNamespace
from typing import Any
from zlib import crc32

import numpy as np

AnyGenerator = Any  # of NumPy, Python or PyTorch


def _sequence(root: int, case: int, purpose: str) -> np.random.SeedSequence:
    return np.random.SeedSequence(root, spawn_key=(case, crc32(purpose.encode())))


def generator(root: int, case: int, purpose: str) -> np.random.Generator:
    return np.random.default_rng(_sequence(root, case, purpose))


def integer_seed(root: int, case: int, purpose: str) -> int:
    """Returns a seed for other people's code. It has 31 bits, since some simulators pass it to a C int."""
    return int(_sequence(root, case, purpose).generate_state(1)[0] >> 1)


def peek(rng: np.random.Generator) -> int:
    """Returns the seed that `advance` would, without drawing it, for code that may not be random."""
    state = rng.bit_generator.state
    seed = advance(rng)
    rng.bit_generator.state = state
    return seed


def advance(rng: np.random.Generator) -> int:
    return int(rng.integers(2**62))


def torch_generators() -> list[AnyGenerator]:
    """Returns PyTorch's default generator for the CPU and for every GPU, if PyTorch is imported."""
    if not (torch := sys.modules.get("torch")):
        return []
    if torch.cuda.is_available():
        torch.cuda.init()  # its generators are made on first use, which may come after they are seeded
    on_apple = [_mps_generator(torch.mps)] if torch.backends.mps.is_available() else []
    return [torch.default_generator, *torch.cuda.default_generators, *on_apple]


@cache
def _mps_generator(mps: Any) -> AnyGenerator:
    """Makes an object of the generator of Apple's GPUs, which PyTorch offers only through functions."""
    return SimpleNamespace(
        get_state=mps.get_rng_state, set_state=mps.set_rng_state, manual_seed=mps.manual_seed
    )


def global_generators() -> list[AnyGenerator]:
    return [np.random.mtrand._rand, random._inst, *torch_generators()]


def is_generator(value: object) -> bool:
    if isinstance(value, (np.random.Generator, np.random.RandomState, random.Random)):
        return True
    return "torch" in sys.modules and type(value) is sys.modules["torch"].Generator


@contextmanager
def seeded(generators: Sequence[AnyGenerator], seed: int) -> Iterator[None]:
    """Starts every one of these generators from `seed`, and puts them back afterwards."""
    with ExitStack() as stack:
        for source in generators:
            stack.callback(rewinding(source))
            _seed(source, seed)
        yield


def global_generators_from(seed: int) -> AbstractContextManager[None]:
    """Does as `seeded` for the global generators, from which most planning libraries draw."""
    return seeded(global_generators(), seed)


def reseed(generators: Sequence[AnyGenerator], seed: int) -> None:
    """Gives each a stream of its own. It works in place, so that other names for a generator follow."""
    for number, source in enumerate(generators):
        own = (seed << 8) + number
        # The older kinds take 32 bits. The modulus is a prime, so that every bit of the seed counts.
        _seed(source, own if isinstance(source, np.random.Generator) else own % (2**32 - 5))


def _seed(source: AnyGenerator, seed: int) -> None:
    if isinstance(source, np.random.Generator):
        source.bit_generator.state = _fresh_state(type(source.bit_generator), seed)
    else:
        (getattr(source, "manual_seed", None) or source.seed)(seed)


@lru_cache(maxsize=256)
def _fresh_state(kind: Any, seed: int) -> Any:
    return kind(seed).state


def rewinding(source: AnyGenerator) -> Callable[[], object]:
    """Returns a function that brings the generator back to where it is now."""
    if isinstance(source, np.random.Generator):
        return partial(setattr, source.bit_generator, "state", source.bit_generator.state)
    if isinstance(source, random.Random):
        return partial(source.setstate, source.getstate())
    return partial(source.set_state, source.get_state())


def position(source: AnyGenerator) -> object:
    """Returns a value that changes whenever the generator is drawn from."""
    if isinstance(source, np.random.Generator):
        state = source.bit_generator.state
        return state if isinstance(source.bit_generator, np.random.PCG64) else _without_arrays(state)
    if isinstance(source, np.random.RandomState):
        return _without_arrays(source.get_state(legacy=False))
    return source.getstate() if isinstance(source, random.Random) else source.get_state().numpy().tobytes()


def _without_arrays(state: Any) -> object:
    if isinstance(state, dict):
        return [_without_arrays(value) for value in state.values()]
    return state.tobytes() if isinstance(state, np.ndarray) else state

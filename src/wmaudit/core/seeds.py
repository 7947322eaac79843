"""Random streams keyed by (root seed, case, purpose), so that no result depends on the order of work."""

import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from typing import Any
from zlib import crc32

import numpy as np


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

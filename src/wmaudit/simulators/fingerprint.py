"""A digest of everything that defines a reference or a model: its attributes, its code, and what that uses.

Pickling will not do. It names classes and functions without their code, and Gymnasium pickles a MuJoCo or
Box2D environment as its constructor's arguments, which hides a mass that was changed afterwards.
"""

import dis
import enum
import logging
import random
import re
import sys
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from hashlib import blake2b
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from wmaudit.core.meter import Meter

_BY_REPR = (
    type(None),
    int,
    float,
    complex,
    str,
    bytes,
    range,
    slice,
    PurePath,
    np.dtype,
    enum.Enum,
    re.Pattern,
)
# Generators are seeded anew for every run.
_IRRELEVANT = (np.random.Generator, np.random.RandomState, random.Random, logging.Logger, Meter)
# A reset rebuilds the first two, and the others only draw pictures.
_REBUILT = re.compile(r"mujoco\S*\.MjData|Box2D\.|pygame\.|gymnasium\.envs\.mujoco\.mujoco_rendering\.")
# Wrappers that keep the times and totals of episodes, and change nothing in them.
_RECORDERS = re.compile(r"gymnasium\.\S+\.RecordEpisodeStatistics$|stable_baselines3\.\S+\.Monitor$")
# Of a class. Python 3.14 keeps annotations under several names that begin with "__annotat".
_BOOKKEEPING = re.compile(
    r"__(dict|weakref|doc|module|annotat\w+|slotnames|firstlineno|orig_bases|parameters|dataclass_\w+)__$"
    r"|_abc_impl$"
)
_FRAMEWORKS = ("torch", "jax", "jaxlib", "numpy")  # a model may be an instance of their classes
_MOST_OBJECTS = 2_000_000
_PIECE = 2**16  # numbers read at a time, so that no weights are copied whole


class Opaque(Exception):
    """Something in the reference hides its state, such as a connection to another program."""


@dataclass(frozen=True)
class _Numbers:
    """It counts as the bytes of its array."""

    array: Any  # NumPy's, or a tensor, which is read in double precision
    size: int

    def pieces(self) -> Iterator[bytes]:
        flat = self.array.reshape(-1)
        for first in range(0, len(flat), _PIECE):
            piece = flat[first : first + _PIECE]
            yield (piece if isinstance(piece, np.ndarray) else piece.cpu().double().numpy()).tobytes()


@dataclass(frozen=True)
class _Widened:
    """It counts as a NumPy array of doubles."""

    tensor: Any


def fingerprint(definition: tuple[object, ...], on_text: Callable[[str], object] = len) -> bytes:
    """Digest all that these objects reach. Libraries count by version, except the first object's own.

    `on_text` is given every string and path that is met.
    """
    own = str(getattr(definition[0], "__module__", "")).partition(".")[0]
    own = "" if own in _FRAMEWORKS else own
    digest = blake2b(sys.version.encode(), digest_size=20)
    waiting: list[object] = [definition]
    seen: dict[int, tuple[int, object]] = {}  # it holds each object, so that no id is used twice
    while waiting:
        value = waiting.pop()
        if isinstance(value, _BY_REPR):
            text = value if isinstance(value, bytes) else repr(value).encode(errors="backslashreplace")
            digest.update(b"%d %s" % (len(text), text))
            if isinstance(value, str | PurePath):
                on_text(str(value))
        elif isinstance(value, _Numbers):
            digest.update(b"%d " % value.size)
            for piece in value.pieces():
                digest.update(piece)
        elif id(value) in seen and not isinstance(value, tuple):
            digest.update(b"@%d" % seen[id(value)][0])
        elif len(seen) > _MOST_OBJECTS:
            raise Opaque(f"over {_MOST_OBJECTS:,} objects")
        else:
            seen[id(value)] = (len(seen), value)
            parts = list(_parts(value, own))
            kind = np.ndarray if isinstance(value, _Widened) else type(value)
            digest.update(f"<{kind.__qualname__} {len(parts)}".encode())
            waiting += parts
    return digest.digest()


def _parts(value: Any, own: str) -> Iterable[object]:
    kind = f"{type(value).__module__}.{type(value).__qualname__}"
    if isinstance(value, _IRRELEVANT) or (not isinstance(value, type) and _REBUILT.match(kind)):
        return ()
    match value:
        case _Widened(tensor):
            return np.dtype(float), tuple(tensor.shape), _Numbers(tensor, 8 * tensor.numel())
        case np.ndarray() if type(value) in (np.ndarray, np.memmap) and not value.dtype.hasobject:
            return value.dtype, value.shape, _Numbers(value, value.nbytes)
        case np.ndarray() | np.generic():
            return value.dtype, value.shape, value.tolist() if value.dtype.hasobject else value.tobytes()
        case Mapping():
            return [part for pair in value.items() for part in pair]
        case list() | tuple() | deque():
            return value
        case set() | frozenset():
            return sorted(value, key=repr)
        case types.ModuleType():
            return value.__name__, _release(value.__name__)
        case type():
            return _of_class(value, own)
        case types.FunctionType():
            return _of_function(value, own)
        case types.CodeType():
            return value.co_code, value.co_consts, value.co_names
        case types.MethodType():
            return value.__func__, value.__self__
        case partial():
            return value.func, value.args, value.keywords
        case property():
            return value.fget, value.fset
        case types.BuiltinFunctionType() | np.ufunc() | types.MemberDescriptorType():
            return (value.__name__,)
    if _RECORDERS.match(kind):
        return (value.env,)
    if kind.endswith(".MjModel"):
        return (value.__getstate__(),)
    if kind.startswith(("torch.", "jax")) and hasattr(value, "__array__"):
        return _of_array(value)
    if callable(value) and hasattr(value, "__wrapped__"):  # compiled, cached or static
        return (value.__wrapped__,)
    if kind.startswith(("jax", "typing.", "torch.dtype", "torch.device")) and not hasattr(value, "shape"):
        return (getattr(value, "__name__", None) or re.sub(r"0x\w+", "", repr(value)),)
    try:
        return type(value), getattr(value, "__dict__", None), _reduced(value)
    except Exception:
        raise Opaque(f"a {kind}") from None


def _reduced(value: Any) -> object:
    reduced = value.__reduce_ex__(4)
    return (
        reduced if isinstance(reduced, str) else [list(p) if isinstance(p, Iterator) else p for p in reduced]
    )


def _of_array(value: Any) -> Iterable[object]:
    if hasattr(value, "detach"):
        torch = sys.modules["torch"]
        if torch.nn.parameter.is_lazy(value):
            return ()
        if value.is_meta or value.is_nested:
            raise Opaque("a tensor without plain numbers")
        tensor = value.detach().dequantize() if value.is_quantized else value.detach()
        if tensor.layout != torch.strided:
            entries = tensor.to_sparse().coalesce()
            return tuple(tensor.shape), entries.indices(), entries.values()
        return str(value.dtype), _Widened(
            torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
        )
    try:
        return (np.asarray(value),)
    except TypeError:  # a PRNG key
        return (repr(value),)


def _of_class(kind: type, own: str) -> Iterator[object]:
    yield from (kind.__qualname__, _release(kind.__module__))
    if not is_library(kind.__module__, own):
        yield kind.__bases__
        yield {name: value for name, value in vars(kind).items() if not _BOOKKEEPING.match(name)}


def _of_function(function: types.FunctionType, own: str) -> Iterator[object]:
    held = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # not yet filled
            held.append(cell.cell_contents)
    yield from held
    module = function.__globals__.get("__name__", "")
    if is_library(module, own):
        yield from (function.__qualname__, _release(module))
        return
    yield from (function.__code__, function.__defaults__, function.__kwdefaults__)
    used = list(instructions(function.__code__))
    loaded = sorted({step.argval for step in used if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")})
    reached = [function.__globals__[name] for name in loaded if name in function.__globals__]
    # Whether a library that is imported here has been loaded yet depends on what else the process has done.
    imported = (step.argval for step in used if step.opname == "IMPORT_NAME")
    reached += [None if is_library(name, own) else sys.modules.get(name) for name in imported]
    yield from reached
    # Of the user's own modules, whatever has the name of an attribute used here: `config.MASS`.
    names = sorted({step.argval for step in used if step.opcode in dis.hasname})
    modules = list(dict.fromkeys(value for value in (*held, *reached) if isinstance(value, types.ModuleType)))
    for source in modules:
        if not is_library(source.__name__, own):
            values = [vars(source)[name] for name in names if name in vars(source) and name[:2] != "__"]
            modules += [part for part in values if isinstance(part, types.ModuleType) and part not in modules]
            yield from values


def instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from instructions(constant)


def is_library(module: str, own: str) -> bool:
    package = module.partition(".")[0]
    if package in sys.stdlib_module_names:
        return True
    if package == "gymnasium":  # its environments' constants are often patched; the rest is not
        return not module.startswith("gymnasium.envs.") or module.endswith("registration")
    if package == "wmaudit":  # what it wraps is read through closures and attributes
        return not module.startswith("wmaudit.demos.")
    return package != own and _is_installed(package)


@cache
def _is_installed(package: str) -> bool:
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)


def _release(module: str) -> str:
    package = sys.modules.get(module.partition(".")[0])
    return str(vars(package).get("__version__", "")) if package else ""

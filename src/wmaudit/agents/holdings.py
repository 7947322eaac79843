"""The variables that an agent's code can reach, by name, as they are at one moment."""

import copy
import re
import sys
import types
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np

from wmaudit.core import seeds
from wmaudit.simulators.fingerprint import instructions, is_library

_MOST_VARIABLES = 20_000
_MOST_NUMBERS = 2**16  # of an array that is copied; larger ones are weights
_MOST_ITEMS = 64  # of a container that is looked into
_PLAIN = (type(None), bool, int, float, complex, str, bytes, np.generic)
_SILENT = re.compile(r"\['?_(buffers|parameters|modules)'?\]|\._(buffers|parameters|modules)")

Put = Callable[[Any], object]


@dataclass(frozen=True)
class Held:
    value: Any
    mark: object  # it differs whenever the value does
    restore: Callable[[], None]

    @property
    def is_generator(self) -> bool:
        return seeds.is_generator(self.value)


def holdings(root: Any, name: str) -> dict[str, Held]:
    """Return the variables that `root` can reach, the nearest first. Libraries are not looked into."""
    found: dict[str, Held] = {}
    waiting, seen = deque([(name, root)]), {id(root)}
    while waiting and len(found) < _MOST_VARIABLES:
        with suppress(Exception):  # an object of any library may refuse to be looked into
            for own, value, put in _variables(*waiting.popleft()):
                own = own if own not in found else f"{own} ({len(found)})"
                with suppress(Exception):
                    found[own] = _held(value, put)
                if not (isinstance(value, _PLAIN) or id(value) in seen or hasattr(type(value), "shape")):
                    seen.add(id(value))
                    waiting.append((own, value))
    return found


def _variables(name: str, value: Any) -> Iterator[tuple[str, Any, Put | None]]:
    match value:
        case types.FunctionType():
            yield from _of_function(value)
        case types.MethodType():
            yield from [(type(value.__self__).__name__, value.__self__, None), (name, value.__func__, None)]
        case partial():
            yield from (
                (key, argument, None) for key, argument in (*value.keywords.items(), (name, value.func))
            )
            yield from ((type(argument).__name__, argument, None) for argument in value.args)
        case dict():
            for key in list(value)[: 4 * _MOST_ITEMS]:
                inner = f"{_SILENT.sub('', name)}.{key}" if _SILENT.search(name) else f"{name}[{key!r:.40}]"
                yield inner, value[key], partial(value.__setitem__, key)
        case list() | tuple() | deque():
            yield from (
                (f"{name}[{place}]", item, None)
                for place, item in zip(range(_MOST_ITEMS), value, strict=False)
            )
        case type() | types.ModuleType():
            if not is_library(value.__module__ if isinstance(value, type) else value.__name__, ""):
                yield from _attributes(value.__name__, value)
                yield from ((base.__name__, base, None) for base in getattr(value, "__bases__", ()))
        case _ if not seeds.is_generator(value):
            yield from _attributes(name, value)
            yield type(value).__name__, type(value), None


def _attributes(name: str, owner: Any) -> Iterator[tuple[str, Any, Put]]:
    own = getattr(owner, "__dict__", {})
    for key, value in list(own.items()):
        if not key.startswith("__") or key in ("__call__", "__init__", "__wrapped__"):
            yield (
                f"{name}.{key}",
                value,
                partial(own.__setitem__ if type(own) is dict else partial(setattr, owner), key),
            )


def _of_function(function: types.FunctionType) -> Iterator[tuple[str, Any, Put | None]]:
    code, scope = function.__code__, function.__globals__
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not yet filled
            yield name, cell.cell_contents, partial(setattr, cell, "cell_contents")
    if not is_library(scope.get("__name__", ""), ""):
        yield from zip(
            code.co_varnames[: code.co_argcount][::-1],
            (function.__defaults__ or ())[::-1],
            [None] * code.co_argcount,
            strict=False,
        )
        yield from _attributes(function.__name__, function)
        for name in _global_names(code):
            if name in scope:
                yield name, scope[name], partial(scope.__setitem__, name)


@lru_cache(maxsize=4096)
def _global_names(code: types.CodeType) -> tuple[str, ...]:
    return tuple(dict.fromkeys(step.argval for step in instructions(code) if step.opname.endswith("_GLOBAL")))


def _held(value: Any, put: Put | None) -> Held:
    mark, refill = _contents(value)

    def restore() -> None:
        refill()
        if put:
            put(value)

    return Held(value, mark, restore)


def _contents(value: Any) -> tuple[object, Callable[[], object]]:
    """Return a mark, and what puts the present contents back in place."""
    if isinstance(value, _PLAIN):
        return repr(value), int
    if seeds.is_generator(value):
        return seeds.position(value), seeds.rewinding(value)
    if isinstance(value, np.ndarray) and value.size <= _MOST_NUMBERS and value.flags.writeable:
        return value.tobytes(), partial(np.copyto, value, value.copy())
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        if value.numel() > _MOST_NUMBERS or value.requires_grad:
            return id(value), int
        return value.cpu().double().numpy().tobytes(), partial(value.copy_, value.clone())
    if isinstance(value, list | deque | dict | set):
        before = copy.copy(value)
        fill = value.extend if isinstance(value, list | deque) else value.update
        items = (
            list(before)
            if isinstance(value, dict)
            else [repr(item) if isinstance(item, _PLAIN) else id(item) for item in before]
        )
        return items, lambda: (value.clear(), fill(before))
    return id(value), int

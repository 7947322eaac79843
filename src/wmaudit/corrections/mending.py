"""All that mends a model, as plain data: a wiring repair's formulas, and the correction on top of them."""

import ast
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import Any

from wmaudit.core.checks import Layer
from wmaudit.core.errors import InputError
from wmaudit.corrections.corrected import Corrected, Correction
from wmaudit.models.adapters import ARGUMENTS, Rewired

_LIBRARIES = {"np": "numpy", "torch": "torch", "jnp": "jax.numpy"}
_NAMES = {"obs", "next_obs", "action", "reward", "abs", *_LIBRARIES}
_FUNCTIONS = {"sign", "expm1", "arctanh", "clip", "round", "floor", "flip", "swapaxes", "sin", "cos"}
_FUNCTIONS |= {"array", "float32", "new_tensor"}
_ARITHMETIC = (
    *(ast.Expression, ast.BinOp, ast.UnaryOp, ast.operator, ast.unaryop, ast.Call, ast.Constant, ast.Load),
    *(ast.Subscript, ast.Slice, ast.List, ast.Tuple, ast.Dict),
)


@dataclass(frozen=True)
class Mending:
    layers: tuple[Layer, ...] = ()  # from the model outwards
    corrections: tuple[Correction, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.layers or self.corrections)

    def on(self, model: Any) -> Any:
        for layer in self.layers:
            hooks = {hook: _Formula(ARGUMENTS[hook], text) for hook, text in layer.formulas.items()}
            model = Rewired(model, **hooks, delay=layer.delay, repeat=layer.repeat)
        return Corrected(model, self.corrections) if self.corrections else model


class _Formula:
    """Arithmetic on arrays. It may come from a file, so anything else in it is refused."""

    def __init__(self, arguments: str, text: str) -> None:
        self._arguments, self._text = arguments, text
        for node in ast.walk(ast.parse(text, mode="eval")):
            is_known = isinstance(node, ast.Name) and node.id in _NAMES
            is_known |= isinstance(node, ast.Attribute) and node.attr in _FUNCTIONS
            if not (is_known or isinstance(node, _ARITHMETIC)):
                raise InputError(f"The repair's formula is not plain arithmetic: {text!r:.200}")

    def __reduce__(self) -> tuple[Any, ...]:
        return _Formula, (self._arguments, self._text)

    def __call__(self, *arrays: Any) -> Any:
        return self._function(*arrays)

    @cached_property
    def _function(self) -> Any:
        used = {name: import_module(home) for name, home in _LIBRARIES.items() if f"{name}." in self._text}
        return eval(f"lambda {self._arguments}: ({self._text})", {"__builtins__": {"abs": abs}, **used})

"""An adapter is a few expressions around the model. The search runs the same text that a report prints."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from wmaudit.core.arrays import Floats
from wmaudit.core.checks import Layer
from wmaudit.core.text import number, printable
from wmaudit.experiment.experiment import Experiment
from wmaudit.models.adapters import ARGUMENTS, Hooks
from wmaudit.models.calls import UserFunction, is_torch_module
from wmaudit.models.forms import EnsembleModel
from wmaudit.models.rollouts import RolledModel
from wmaudit.models.scorers import PlanScorer

# The most of the error that an adapter may leave, by the numbers that it is free to choose: none, one, more.
# A flexible one also improves a model that is merely poor, so more is asked of it.
LEAVES = (0.75, 0.6, 0.28)
DEGREES, BYTE = float(np.degrees(1)), 255.0
FAMOUS = (1.0, -1.0, DEGREES, 1 / DEGREES, BYTE, 1 / BYTE)

# From the model outwards. An adapter that looks at `obs` sits inside every other that changes it.
MOTION, TIME, UNITS, ORDER, WRAP, ACTION_UNITS, ACTION_ORDER, REWARD, DELAY = range(9)

_MOST_SHOWN = 12

_IMPORTS = {"np": "import numpy as np", "torch": "import torch", "jnp": "import jax.numpy as jnp"}
_WIDTH = 60


@dataclass(frozen=True)
class Part:
    """One array of an observation. `key` is empty if that is the whole of it."""

    key: tuple[Any, ...]
    shape: tuple[int, ...]
    kind: str  # NumPy's
    names: Sequence[str]  # along its last axis

    def of(self, observation: Any) -> Any:
        return np.asarray(observation[self.key[0]] if self.key else observation)

    @property
    def subscript(self) -> str:
        return f"[{self.key[0]!r}]" if self.key else ""

    @property
    def where(self) -> str:
        return f" in obs.{self.key[0]}" if self.key else ""


@dataclass(frozen=True, eq=False)
class Adapter:
    """In a template, {obs} and {next_obs} are a part's, {xp} is the array library, and the rest are `values`.

    One that is fitted has a `scale` and an `offset` among its values, and `remade` gives it with others.
    """

    kind: str
    depth: int
    words: Callable[[], str]
    templates: Mapping[str, str] = field(default_factory=dict)  # by hook
    values: Mapping[str, Any] = field(default_factory=dict)
    parts: Sequence[Part] = ()
    confounder: str = ""  # another cause that gives the same data, as a sentence
    remade: Callable[[Floats, Floats], Adapter] | None = None
    is_flexible: bool = False  # whatever its numbers are
    is_evident: bool = False  # the data show its number before any fit, so that counts as no freedom
    delay: int = 0
    repeat: int = 1
    is_decoy: bool = False  # an error of the model's own. It competes with the others, and is never claimed

    @cached_property
    def numbers(self) -> int:
        """How many numbers were fitted."""
        if not self.remade or self.is_evident:
            return 0
        scales = {scale for scale in self.values["scale"].tolist() if scale not in FAMOUS}
        return len(scales) + len(set(self.values["offset"].tolist()) - {0.0, BYTE / 2})

    @cached_property
    def freedom(self) -> int:
        return len(LEAVES) - 1 if self.is_flexible else min(self.numbers, len(LEAVES) - 1)

    @property
    def features(self) -> list[int]:
        """The features that it treats otherwise than the rest, in an observation that is one vector."""
        if [(part.key, len(part.shape)) for part in self.parts] != [((), 1)]:
            return []
        size = self.parts[0].shape[0]
        plain = {"order": np.arange(size), "scale": 1, "offset": 0, "pair": 0, "periods": 0}
        changed = [np.resize(self.values[name], size) != plain[name] for name in plain if name in self.values]
        return np.flatnonzero(np.any(changed, axis=0)).tolist()

    def expression(self, hook: str, library: str, value: Callable[[str], str]) -> str:
        def filled(subscript: str) -> str:
            names = {name: value(name) for name in self.values if f"{{{name}}}" in self.templates[hook]}
            seen = {name: name + subscript for name in ("obs", "next_obs")}
            return self.templates[hook].format(xp=library, **seen, **names)

        if not (self.parts and self.parts[0].key):
            return filled("")
        changed = ", ".join(f"{part.key[0]!r}: {filled(part.subscript)}" for part in self.parts)
        return f"{{**{hook}, {changed}}}"

    @cached_property
    def hooks(self) -> Hooks:
        """Compiles its expressions for NumPy."""
        names = {"np": np, **{name: as_printed(value) for name, value in self.values.items()}}
        texts = {
            hook: f"lambda {ARGUMENTS[hook]}: {self.expression(hook, 'np', str)}" for hook in self.templates
        }
        return Hooks(**{hook: eval(_compiled(text), names) for hook, text in texts.items()})


Chain = tuple[Adapter, ...]

IGNORED = Adapter("ignored", ACTION_UNITS, str, {"action": "0 * action"}, is_decoy=True)
UNPAID = Adapter("unpaid", REWARD, str, {"reward": "0 * reward"}, is_decoy=True)


def inside_out(chain: Chain) -> Chain:
    return tuple(sorted(chain, key=lambda adapter: adapter.depth))


def as_printed(value: Any) -> Any:
    """Makes equal numbers one number, and others single precision, which leaves the model's type alone."""
    if not (isinstance(value, np.ndarray) and value.dtype.kind == "f"):
        return value
    return float(value.flat[0]) if (value == value.flat[0]).all() else value.astype(np.float32)


def standardised(what: str, scale: Floats, offset: Floats) -> tuple[str, str, dict[str, Any]]:
    """Returns the simplest templates from the reference's numbers to the model's and back, with values."""
    there, back = (f"{what} - {{offset}}" if offset.any() else what), "{}"
    if not offset.any() and np.any(np.abs(scale) != 1) and np.all(np.abs(scale) <= 1):
        there, back = f"{there} * {{factor}}", "{} / {{factor}}"
    elif not offset.any() and np.any(scale != 1) and np.all(np.abs(scale) == 1):
        there, back = f"{there} * {{scale}}", "{} * {{scale}}"
    elif np.any(scale != 1):
        there, back = (f"({there}) / {{scale}}" if offset.any() else f"{there} / {{scale}}"), "{} * {{scale}}"
    back += " + {{offset}}" if offset.any() else ""
    return there, back, {"scale": scale, "offset": offset, "factor": 1 / scale}


def numbers(values: Any) -> str:
    values = np.ravel(values)
    if len(values) == 1 or (values.dtype.kind == "f" and (values == values[0]).all()):
        return number(float(values[0]))
    shown = [number(float(value)) for value in values[:_MOST_SHOWN]]
    return f"({', '.join(shown)}{', …' if len(values) > _MOST_SHOWN else ''})"


@lru_cache(maxsize=512)
def _compiled(text: str) -> Any:
    return compile(text, "<adapter>", "eval")


def is_plain(model: Any) -> bool:
    """Says whether it is a NumPy step function, which a function of the same form can stand in for."""
    return callable(model) and not (isinstance(model, PlanScorer) or is_torch_module(model))


def as_function(chain: Chain, model: Any) -> str:
    layers = inside_out(chain)

    def assignments(adapters: Chain, *hooks: str) -> list[str]:
        used = [(adapter, hook) for adapter in adapters for hook in hooks if hook in adapter.templates]
        return [f"{hook} = {_expression(adapter, hook, 'np')}" for adapter, hook in used]

    first, last = assignments(layers[::-1], "obs", "action"), assignments(layers, "next_obs", "reward")
    if not last:
        return function_of(model, [*first, f"return {call_of(model)}"])
    return function_of(
        model,
        [*first, f"next_obs, reward, *ended = {call_of(model)}", *last, "return next_obs, reward, *ended"],
    )


def as_layers(chain: Chain, experiment: Experiment) -> tuple[Layer, ...]:
    def formulas(adapter: Adapter) -> dict[str, str]:
        return {hook: _expression(adapter, hook, _library(experiment)) for hook in adapter.templates}

    return tuple(Layer(formulas(adapter), adapter.delay, adapter.repeat) for adapter in inside_out(chain))


def as_rewired(layers: Sequence[Layer]) -> str:
    lines = []
    for place, layer in enumerate(layers):
        options = [f"{hook}=lambda {ARGUMENTS[hook]}: {text}" for hook, text in layer.formulas.items()]
        options += [f"delay={layer.delay}"] if layer.delay else []
        options += [f"repeat={layer.repeat}"] if layer.repeat > 1 else []
        arguments = ["repaired" if place else "model", *options]
        if len(line := f"repaired = Rewired({', '.join(arguments)})") > _WIDTH + 20:
            line = "\n".join(["repaired = Rewired(", *(f"    {argument}," for argument in arguments), ")"])
        lines.append(line)
    return _with_imports(lines, ["from wmaudit.models import Rewired"])


def function_of(model: Any, body: Sequence[str]) -> str:
    extras = {"rng": "rng", "goal": "goal=None"}
    arguments = ", ".join(["obs", "action", *(extras[name] for name in _extras(model))])
    return _with_imports([f"def repaired({arguments}):", *(f"    {line}" for line in body)])


def call_of(model: Any, rows: str = "") -> str:
    extras = {"rng": "rng=rng", "goal": f"goal=goal{rows}"}
    return f"model({', '.join([f'obs{rows}', f'action{rows}', *(extras[name] for name in _extras(model))])})"


def as_comment(text: str) -> str:
    return "\n".join(f"# {line}" for line in textwrap.wrap(printable(text), _WIDTH + 18))


def _extras(model: Any) -> Iterator[str]:
    call = UserFunction(model, "step(obs, action)")
    if call.takes_noise:
        yield "rng"
    if call.takes_goal:
        yield "goal"


def _with_imports(lines: Sequence[str], others: Sequence[str] = ()) -> str:
    body = "\n".join(lines)
    imports = [*(line for name, line in _IMPORTS.items() if f"{name}." in body), *others]
    return "\n".join([*imports, "", body]) if imports else body


def _library(experiment: Experiment) -> str:
    model = experiment.model._parts[0] if isinstance(experiment.model, EnsembleModel) else experiment.model
    name = type(model.dynamics.framework).__name__ if isinstance(model, RolledModel) else ""
    return {"Torch": "torch", "Jax": "jnp"}.get(name, "np")


def _expression(adapter: Adapter, hook: str, library: str) -> str:
    like = hook + (adapter.parts[0].subscript if adapter.parts else "")

    def literal(name: str) -> str:
        value = as_printed(adapter.values[name])
        if isinstance(value, float):
            return _number(value)
        items = textwrap.wrap(", ".join(map(_number, np.asarray(value).tolist())), _WIDTH)
        listed = "[" + "\n        ".join(items) + "]"
        if isinstance(value, list):
            return listed
        if library == "torch":
            return f"{like}.new_tensor({listed})"
        return f"{library}.{'float32' if library == 'np' and value.dtype.kind == 'f' else 'array'}({listed})"

    return adapter.expression(hook, library, literal)


def _number(value: float) -> str:
    """Writes a number. A fraction keeps its point, since arithmetic on bytes would wrap around."""
    return repr(float(f"{value:.7g}") + 0.0) if isinstance(value, float) else str(value)

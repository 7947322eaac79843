"""A chain of adapters as the lines of Python that a report prints."""

import textwrap
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from wmaudit.checks.wiring.adapters import ARGUMENTS, Adapter, Chain, as_printed, inside_out
from wmaudit.core.text import printable
from wmaudit.experiment.experiment import Experiment
from wmaudit.models.calls import UserFunction
from wmaudit.models.ensembles import EnsembleModel
from wmaudit.models.frameworks import is_torch_module
from wmaudit.models.rollouts import RolledModel
from wmaudit.models.scorers import PlanScorer

_IMPORTS = {"np": "import numpy as np", "torch": "import torch", "jnp": "import jax.numpy as jnp"}
_WIDTH = 60


def is_plain(model: Any) -> bool:
    """A NumPy step function, which a function of the same form can stand in for."""
    return callable(model) and not (isinstance(model, PlanScorer) or is_torch_module(model))


def as_function(chain: Chain, model: Any) -> str:
    layers, spelled = inside_out(chain), partial(_expression, library="np")
    first = [
        f"{hook} = {spelled(each, hook)}"
        for each in layers[::-1]
        for hook in ("obs", "action")
        if hook in each.templates
    ]
    last = [
        f"{hook} = {spelled(each, hook)}"
        for each in layers
        for hook in ("next_obs", "reward")
        if hook in each.templates
    ]
    if not last:
        return function_of(model, [*first, f"return {call_of(model)}"])
    return function_of(
        model,
        [*first, f"next_obs, reward, *ended = {call_of(model)}", *last, "return next_obs, reward, *ended"],
    )


def as_rewired(chain: Chain, experiment: Experiment) -> str:
    library, lines = _library(experiment), []
    for place, adapter in enumerate(inside_out(chain)):
        options = [
            f"{hook}=lambda {ARGUMENTS[hook]}: {_expression(adapter, hook, library)}"
            for hook in adapter.templates
        ]
        options += [f"delay={adapter.delay}"] * bool(adapter.delay) + [f"repeat={adapter.repeat}"] * (
            adapter.repeat > 1
        )
        arguments = ["repaired" if place else "model", *options]
        if len(line := f"repaired = Rewired({', '.join(arguments)})") > _WIDTH + 20:
            line = "\n".join(["repaired = Rewired(", *(f"    {each}," for each in arguments), ")"])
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
    yield from ["rng"] * call.takes_noise + ["goal"] * call.takes_goal


def _with_imports(lines: Sequence[str], others: Sequence[str] = ()) -> str:
    body = "\n".join(lines)
    imports = [*(line for name, line in _IMPORTS.items() if f"{name}." in body), *others]
    return "\n".join([*imports, *[""] * bool(imports), body])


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
    """A fraction keeps its point, since arithmetic on bytes would wrap around."""
    return repr(float(f"{value:.7g}") + 0.0) if isinstance(value, float) else str(value)

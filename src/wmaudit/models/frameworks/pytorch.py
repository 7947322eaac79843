"""PyTorch: the modules' own device and type, no gradients, evaluation mode, and repeatable noise."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any

import numpy as np
import torch

from wmaudit.core import observations, seeds
from wmaudit.core.arrays import Array
from wmaudit.core.errors import InputError, blaming
from wmaudit.models import calls
from wmaudit.models.frameworks import Advance, Framework, Native, Pullback


class Torch(Framework):
    differentiable = True

    def __init__(self, modules: Sequence[torch.nn.Module]) -> None:
        self.modules = modules
        self._device, self._dtype = placement(modules)

    @contextmanager
    def session(self, rng: np.random.Generator, takes_noise: bool) -> Iterator[Any]:
        self._device, self._dtype = placement(self.modules)
        # Flag by flag, since a module in training may hold frozen parts that are not.
        training = [part for module in self.modules for part in module.modules() if part.training]
        for module in self.modules if training else ():
            module.eval()
        try:
            with seeded(seeds.peek(rng), self._device) as drew, torch.no_grad():
                yield rng
                if drew():
                    seeds.advance(rng)
        finally:
            for part in training:
                part.training = True

    def put(self, array: Array) -> Native:
        if array.dtype.kind not in "biuf":
            return array
        tensor = torch.from_numpy(array)
        return tensor.to(self._device, self._dtype if array.dtype.kind == "f" else None)

    def get(self, array: Native) -> Array:
        if not isinstance(array, torch.Tensor):
            return np.asarray(array)
        is_half = array.dtype in (torch.float16, torch.bfloat16)
        return np.asarray((array.float() if is_half else array).numpy(force=True))

    def checked(self, value: Any, what: str, shape: tuple[int, ...]) -> Native:
        if not isinstance(value, torch.Tensor):
            return self.put(calls.checked(value, what, tuple(shape)).copy())
        calls.check_shape(value, value.shape, what, shape)
        return value

    def scan(
        self, advance: Advance, state: Native, actions: Native, noise: Any
    ) -> tuple[Native, dict[str, Native]]:
        """It never stops early: asking whether all have ended would wait for the device at every step."""
        steps: dict[str, list[Native]] = {}
        # Autograd forbids writing into a view of what it differentiates, as `action.clamp_` would.
        for action in map(torch.clone, actions.unbind()) if actions.requires_grad else actions.unbind():
            state, outputs = advance(state, action, noise)
            # A reward is often a column of a larger result, or a buffer that the next step overwrites.
            for name, output in outputs.items():
                steps.setdefault(name, []).append(observations.map_arrays(_copy, output))
        return state, {name: observations.map_arrays(_stack, *parts) for name, parts in steps.items()}

    def with_pullback(
        self, function: Callable[[Native], dict[str, Native]], actions: Native
    ) -> tuple[dict[str, Native], Pullback]:
        with torch.enable_grad():
            outputs = function(actions.requires_grad_())

        def pull(weights: dict[str, Array]) -> Array:
            names = [name for name in weights if outputs[name].requires_grad]
            with blaming("Differentiating the model"):
                gradient = names and torch.autograd.grad(
                    [outputs[name] for name in names],
                    actions,
                    [torch.tensor(weights[name]).to(outputs[name]) for name in names],
                    allow_unused=True,
                )
            if not gradient or gradient[0] is None:
                raise InputError(
                    "The model's rewards have no gradient with respect to the actions. Remove any no_grad, "
                    "detach or conversion to NumPy from it, or use a planner that samples."
                )
            return self.get(gradient[0])

        return outputs, pull


def placement(modules: Sequence[torch.nn.Module]) -> tuple[torch.device, torch.dtype]:
    """Those of the first floating-point parameter or, failing that, buffer."""
    tensors = chain(*(module.parameters() for module in modules), *(module.buffers() for module in modules))
    first = next((tensor for tensor in tensors if tensor.is_floating_point()), torch.empty(0))
    return first.device, first.dtype


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[Callable[[], bool]]:
    """PyTorch's global generators start from `seed`, and are put back after. Gives: were they drawn from?"""
    places: list[tuple[Any, Any, torch.device]] = [
        (torch.get_rng_state, torch.set_rng_state, torch.device("cpu"))
    ]
    if device.type != "cpu":
        api = getattr(torch, device.type)
        places.append(
            (lambda: api.get_rng_state(device), lambda state: api.set_rng_state(state, device), device)
        )
    before = [get() for get, _, _ in places]
    for _, put, where in places:
        put(torch.Generator(where).manual_seed(seed).get_state())
    fresh = [get() for get, _, _ in places]
    try:
        yield (
            lambda: (
                not all(torch.equal(get(), state) for (get, _, _), state in zip(places, fresh, strict=True))
            )
        )
    finally:
        for (_, put, _), state in zip(places, before, strict=True):
            put(state)


def _copy(array: Native) -> Native:
    return array.clone() if isinstance(array, torch.Tensor) else np.array(array)


def _stack(*arrays: Native) -> Native:
    return torch.stack(arrays) if isinstance(arrays[0], torch.Tensor) else np.array(arrays)

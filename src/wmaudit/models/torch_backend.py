"""PyTorch: the modules' own device and type, no gradients, evaluation mode, and repeatable noise."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import Any

import numpy as np
import torch

from wmaudit.core import observations, seeds
from wmaudit.core.arrays import Array
from wmaudit.core.errors import InputError, blaming
from wmaudit.models import calls, torch_state
from wmaudit.models.calls import Advance, Framework, Native, Pullback

_CACHED_NUMBERS = 2**19  # a layer whose output is larger than this falls out of the cache, and slows down
_LEAST_ROWS = 1024  # below this, a call's overhead costs more than the cache saves
_CALL_PRODUCTS = 2**23  # weights times rows, that take about four times a call's overhead
_HALVES = (torch.float16, torch.bfloat16)


class Torch(Framework):
    differentiable, xp = True, torch

    def __init__(self, modules: Sequence[torch.nn.Module]) -> None:
        self.modules = modules
        parts = [part for module in modules for part in module.modules()]
        self._device, self._dtype = _placement(modules)
        widths = [part.out_features for part in parts if isinstance(part, torch.nn.Linear)]
        if self._device.type == "cpu":
            self.batch_rows = min(self.batch_rows, max(_CACHED_NUMBERS // max([1, *widths]), _LEAST_ROWS))
        weights = sum(
            tensor.numel()
            for part in parts
            for tensor in part.parameters(recurse=False)
            if not torch.nn.parameter.is_lazy(tensor)
        )
        self.few_rows = _CALL_PRODUCTS // weights if weights else 0

    @contextmanager
    def session(self, rng: np.random.Generator, takes_noise: bool) -> Iterator[Any]:
        with ExitStack() as stack:
            guard = torch_state.current() or stack.enter_context(torch_state.guarding())
            guard.evaluate(self.modules)
            self._device, self._dtype = _placement(self.modules)
            try:
                with seeds.seeded(generators := seeds.torch_generators(), seeds.peek(rng)), torch.no_grad():
                    fresh = list(map(seeds.position, generators))
                    yield rng
                    if fresh != list(map(seeds.position, generators)):
                        seeds.advance(rng)
            except Exception:
                if self._input_dtype != self._dtype:
                    guard.failed_on_wide_inputs(self.modules)
                raise

    @property
    def _input_dtype(self) -> torch.dtype:
        guard = torch_state.current() if self._dtype in _HALVES and self.modules else None
        return torch.float32 if guard and guard.widens(self.modules) else self._dtype

    def put(self, array: Array) -> Native:
        if array.dtype.kind not in "biuf":
            return array
        tensor = torch.from_numpy(array)
        return tensor.to(self._device, self._input_dtype if array.dtype.kind == "f" else None)

    def get(self, array: Native) -> Array:
        if not isinstance(array, torch.Tensor):
            return np.asarray(array)
        return np.asarray((array.float() if array.dtype in _HALVES else array).numpy(force=True))

    def cast(self, array: Native, dtype: Any) -> Native:
        return array if array.dtype == dtype else array.to(dtype)

    def place_of(self, array: Native) -> object:
        return array.device, array.dtype

    def beside(self, constant: Array, like: Native) -> Native:
        return torch.tensor(
            constant, device=like.device, dtype=like.dtype if constant.dtype == float else None
        )

    def joined(self, arrays: Sequence[Native]) -> Native:
        return torch.cat(tuple(arrays)) if isinstance(arrays[0], torch.Tensor) else np.concatenate(arrays)

    def checked(self, value: Any, what: str, shape: tuple[int, ...]) -> Native:
        if not isinstance(value, torch.Tensor):
            return self.put(calls.checked(value, what, tuple(shape)).copy())
        calls.check_shape(value, value.shape, what, shape)
        return value

    def scan(
        self, advance: Advance, state: Native, actions: Native, noise: Any
    ) -> tuple[Native, dict[str, Native]]:
        """Takes every step, since to ask whether all have ended would wait for the device each time."""
        steps: dict[str, list[Native]] = {}
        # Autograd forbids writing into a view of what it differentiates, as `action.clamp_` would.
        for action in map(torch.clone, actions.unbind()) if actions.requires_grad else actions.unbind():
            state, outputs = advance(state, action, noise)
            # A reward is often a column of a larger result, or a buffer that the next step overwrites.
            for name, output in outputs.items():
                steps.setdefault(name, []).append(observations.map_arrays(_copy, output))
        return state, {name: observations.map_arrays(_stack, *parts) for name, parts in steps.items()}

    def with_pullback(
        self, function: Callable[..., dict[str, Native]], actions: Native, *others: Any
    ) -> tuple[dict[str, Native], Pullback]:
        with torch.enable_grad(), ExitStack() as stack:
            # cuDNN's recurrent layers give no gradient in evaluation mode, and PyTorch's own do.
            if not self.modules or any(
                _is_recurrent(part) for root in self.modules for part in root.modules()
            ):
                stack.callback(setattr, torch.backends.cudnn, "enabled", torch.backends.cudnn.enabled)
                torch.backends.cudnn.enabled = False
            outputs = function(actions.requires_grad_(), *others)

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


def _placement(modules: Sequence[torch.nn.Module]) -> tuple[torch.device, torch.dtype]:
    """Returns the device and type of the first floating-point parameter or, failing that, buffer."""
    for kind in (torch.nn.Module.parameters, torch.nn.Module.buffers):
        for tensor in chain.from_iterable(map(kind, modules)):
            if tensor.is_floating_point():
                return tensor.device, tensor.dtype
    return torch.get_default_device(), torch.get_default_dtype()


def _is_recurrent(part: torch.nn.Module) -> bool:
    return isinstance(part, torch.nn.RNNBase) or getattr(part, "original_name", "") in ("RNN", "LSTM", "GRU")


def _copy(array: Native) -> Native:
    return array.clone() if isinstance(array, torch.Tensor) else np.array(array)


def _stack(*arrays: Native) -> Native:
    return torch.stack(arrays) if isinstance(arrays[0], torch.Tensor) else np.array(arrays)

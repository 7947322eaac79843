"""The user's PyTorch modules while an audit has them. They are given back exactly as they came."""

import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

Result = TypeVar("Result")

_thread = threading.local()


class _Narrowed(BaseException):
    """It must pass every handler between a model and its trial."""


class ModuleGuard:
    def __init__(self) -> None:
        self._modes: dict[int, tuple[Any, bool | None]] = {}  # parents come before their parts
        self._tensors: list[tuple[Any, Any]] = []
        self._buffers: list[tuple[dict[str, Any], dict[str, Any]]] = []
        self._evaluating: set[int] = set()
        self._narrow: dict[int, Any] = {}
        self._trials, self._has_trials = 0, False

    def evaluate(self, modules: Sequence[Any]) -> None:
        """Sets evaluation mode, once an audit: at each change LoRA layers merge weights, with rounding."""
        for module in modules:
            if id(module) not in self._evaluating:
                self._evaluating.add(id(module))
                self._keep(module)
                for part in module.modules():
                    if getattr(part, "training", False):
                        self._keep_weights(part)
                for part in module.modules():
                    _set_mode(part, False)

    def give_back(self) -> None:
        for part, mode in self._modes.values():
            if mode is not None:
                _set_mode(part, mode)
        for live, before in self._buffers:
            live.update(before)
        for tensor, before in reversed(self._tensors):
            if not tensor.detach().cpu().equal(before):
                tensor.data = (
                    before.to(tensor.device) if tensor.shape != before.shape else tensor.data.copy_(before)
                )
        for kept in self._modes, self._tensors, self._buffers, self._evaluating:
            kept.clear()

    def tried(self, prepare: Callable[[], Result]) -> Result:
        """Runs the first calls of the user's code, which show what modules it uses and what they take."""
        self._trials, self._has_trials = self._trials + 1, True
        try:
            with self._watching():
                while True:
                    try:
                        return prepare()
                    except _Narrowed:
                        continue
        finally:
            self._trials -= 1

    def widens(self, modules: Sequence[Any]) -> bool:
        """Says whether modules in half precision get float32 inputs, as they do unless a trial fails."""
        return self._has_trials and id(modules[0]) not in self._narrow

    def failed_on_wide_inputs(self, modules: Sequence[Any]) -> None:
        if self._trials:
            self._narrow[id(modules[0])] = modules[0]
            raise _Narrowed

    def _keep(self, module: Any) -> None:
        for part in () if id(module) in self._modes else module.modules():
            if id(part) not in self._modes:
                self._modes[id(part)] = part, getattr(part, "training", None)
                if isinstance(part._buffers, dict):
                    self._buffers.append((part._buffers, dict(part._buffers)))
                self._copy(part.buffers(recurse=False))
                if getattr(part, "max_norm", None):  # such an embedding rescales its rows as it is read
                    self._copy(part.parameters(recurse=False))

    def _keep_weights(self, part: Any) -> None:
        if type(part).train is not sys.modules["torch"].nn.Module.train:
            copied = {id(tensor) for tensor, _ in self._tensors}
            self._copy(weights for weights in part.parameters() if id(weights) not in copied)

    def _copy(self, tensors: Iterator[Any]) -> None:
        torch = sys.modules["torch"]
        self._tensors += [
            (tensor, tensor.detach().to("cpu", copy=True))
            for tensor in tensors
            if not (torch.nn.parameter.is_lazy(tensor) or tensor.is_meta) and tensor.layout == torch.strided
        ]

    @contextmanager
    def _watching(self) -> Iterator[None]:
        """Guards any modules that the user's functions call unannounced, and leaves their mode alone."""
        if not (torch := sys.modules.get("torch")):
            yield
            return

        def seen(module: Any, _: object) -> None:
            if not torch.compiler.is_compiling() and current() is self:
                self._keep(module)

        with torch.nn.modules.module.register_module_forward_pre_hook(seen), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*global hooks on modules")
            yield


@contextmanager
def guarding() -> Iterator[ModuleGuard]:
    guards: list[ModuleGuard] = vars(_thread).setdefault("loans", [])
    guards.append(guard := ModuleGuard())
    try:
        yield guard
    finally:
        guards.remove(guard)
        guard.give_back()


def current() -> ModuleGuard | None:
    return next(reversed(vars(_thread).get("loans", ())), None)


def _set_mode(part: Any, training: bool) -> None:
    """Sets the mode by the module's own `train`. A frozen module has none, and an exported one refuses."""
    if getattr(part, "training", training) != training:
        try:
            part.train(training)
        except NotImplementedError:
            part.training = training

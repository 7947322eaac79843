"""A piece of an audit's work: packing the user's code for a worker, and running the task there."""

import io
import json
import os
import pickle
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from importlib import import_module
from importlib.metadata import distributions
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, Literal, Protocol
from urllib.parse import urlsplit
from urllib.request import url2pathname

import cloudpickle
import gymnasium

from wmaudit.core import progress
from wmaudit.core.errors import InputError, UserCodeError, no_exits, users_traceback
from wmaudit.core.meter import Meter, OutOfSteps
from wmaudit.core.text import printable
from wmaudit.runs import arithmetic

GRACE = 5.0  # seconds for a worker to close its environments
_LONGEST_TEXT = 4000

# Gives the model and the simulator, ready for tasks. It is pickled, and entered once in each worker.
Opener = Callable[[], AbstractContextManager[Any]]


Payload = tuple[dict[str, Any], bytes]  # settings to make first, and the pickled work

_THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
# Left alone, glibc hands a batch's arrays back to the system at every step, and faults them in again.
_ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": 32 * 2**20, "MALLOC_TRIM_THRESHOLD_": 128 * 2**20}
# Left alone, each process that uses JAX takes three quarters of a GPU's memory, and the second one fails.
SHARING_GPUS = ("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
_ARITHMETIC = ("XLA_FLAGS", "CUBLAS_WORKSPACE_CONFIG", "NVIDIA_TF32_OVERRIDE")  # a Ray worker inherits none


class Task(Protocol):
    @property
    def cases(self) -> int:
        """Says how many times the limit for a case it may take."""

    def __call__(self, opened: Any, /) -> Any: ...


@dataclass(frozen=True)
class Failure:
    kind: Literal["raised", "crashed", "timed-out"]
    message: str = field(compare=False)
    traceback: str = field(default="", compare=False)

    @classmethod
    def of(cls, error: UserCodeError) -> "Failure":
        message, trace = printable(str(error)), printable(users_traceback(error))
        return cls("raised", message[:_LONGEST_TEXT], trace[-_LONGEST_TEXT:])


def worker_settings() -> dict[str, str]:
    """Returns a worker's environment variables. The user's own come first.

    They do not depend on the number of workers, since rounding can depend on the number of threads.
    """
    defaults = dict.fromkeys(_THREADS, os.environ.get(_THREADS[0]) or 1) | _ALLOCATOR | dict([SHARING_GPUS])
    chosen = {name: os.environ.get(name) or defaults.get(name) for name in (*defaults, *_ARITHMETIC)}
    return {name: str(value) for name, value in chosen.items() if value}


def pack(opener: Opener) -> Payload:
    """Pickles the work. The user's modules go by value, so a worker neither needs nor runs their files."""
    registered = cloudpickle.list_registry_pickle_by_value()
    libraries = _editable_libraries()
    own = [
        module
        for name, module in list(sys.modules.items())
        if name not in registered and _is_own(module, libraries)
    ]
    try:
        for module in own:
            cloudpickle.register_pickle_by_value(module)
        _Pickler(file := io.BytesIO()).dump((opener, _registered_environments()))
        return arithmetic.current(), file.getvalue()
    except Exception as error:
        raise InputError(
            f"The model, the reference or a planner cannot be sent to a worker: {error}. Open files, locks "
            "and connections inside the function that uses them, or run without workers, ray and "
            "case_timeout."
        ) from None
    finally:
        for module in set(own):
            if module.__name__ in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.unregister_pickle_by_value(module)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        """Sends two things that cloudpickle cannot.

        A module of a class of its own, such as `torch.backends.cudnn`, goes by name. A function whose
        annotations Python 3.14 cannot evaluate goes without them.
        """
        if isinstance(value, ModuleType) and type(value) is not ModuleType:
            return import_module, (value.__name__,)
        try:
            return super().reducer_override(value)
        except Exception:
            if not isinstance(value, FunctionType):
                raise
        bare = FunctionType(value.__code__, value.__globals__, None, value.__defaults__, value.__closure__)
        for name in ("__name__", "__qualname__", "__module__", "__kwdefaults__", "__dict__"):
            setattr(bare, name, getattr(value, name))
        return super().reducer_override(bare)


def _editable_libraries() -> dict[Path, str]:
    """Returns their names by folder, without the one that the user is working in, which is no library."""
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    here = [Path.cwd(), *([Path(script).resolve()] if script else [])]
    here = [path for path in here if not path.is_relative_to(Path(sys.prefix).resolve())]
    found = {}
    for distribution in distributions():
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        if origin.get("dir_info", {}).get("editable"):
            folder = Path(url2pathname(urlsplit(origin["url"]).path)).resolve()
            if not any(path.is_relative_to(folder) for path in here):
                found[folder] = distribution.name.lower().replace("-", "_")
    return found


def _is_own(module: object, libraries: dict[Path, str]) -> bool:
    if type(module) is not ModuleType or sys.modules.get(module.__name__) is not module:
        return False
    file, package = Path(vars(module).get("__file__") or ""), module.__name__.partition(".")[0]
    is_library = package in (*sys.stdlib_module_names, "wmaudit", "__main__")
    # A script among a library's examples is in no package, and cannot be imported by name.
    is_library |= any(
        (module.__package__ or package == name) and file.resolve().is_relative_to(folder)
        for folder, name in libraries.items()
    )
    return (
        file.suffix == ".py" and not is_library and {"site-packages", "dist-packages"}.isdisjoint(file.parts)
    )


def _registered_environments() -> dict[str, Any]:
    return {
        name: spec
        for name, spec in gymnasium.registry.items()
        if not str(getattr(spec.entry_point, "__module__", spec.entry_point)).startswith("gymnasium.")
    }


class _WorkerMeter(Meter):
    def spend(self, steps: int) -> None:
        super().spend(steps)
        progress.note_real_steps(self.steps)


class TaskRunner:
    """A worker's side. Errors that we raise on purpose come back as results, with nothing wrapped round."""

    def __init__(self, payload: Payload) -> None:
        self._payload = payload
        self._stack = ExitStack()
        self._opened: Any = None
        self._meter = _WorkerMeter()

    def run(self, task: Task | None, allowance: float) -> tuple[Any, int]:
        """Returns the result, and the real steps that this worker has taken so far."""
        self._meter.most = self._meter.steps + allowance
        try:
            with no_exits(), self._meter.as_current():
                return self._result_of(task), self._meter.steps
        except (InputError, OutOfSteps) as error:
            return error, self._meter.steps

    def close(self) -> None:
        self._stack.close()

    def _result_of(self, task: Task | None) -> Any:
        try:
            self._opened = self._opened or self._stack.enter_context(self._unpack()())
        except InputError as error:
            return InputError(f"In a worker: {error}")
        try:
            return task and task(self._opened)
        except UserCodeError as error:
            return Failure.of(error)

    def _unpack(self) -> Opener:
        settings, inner = self._payload
        try:
            arithmetic.apply(settings)
            loaded: tuple[Opener, dict[str, Any]] = pickle.loads(inner)
        except Exception as error:
            raise InputError(
                f"the model or the reference cannot be loaded ({type(error).__name__}: {error}). Every "
                "machine needs the same Python and the same libraries."
            ) from None
        gymnasium.registry.update(loaded[1])
        return loaded[0]

"""Numba's compiler, with a cache wherever one can be kept."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from rich.console import Console

Function = TypeVar("Function", bound=Callable[..., Any])

_uncached: list[str] = []


def kernel(*signature: Any, inner: bool = False, **options: Any) -> Callable[[Function], Function]:
    """Compiles a function. An `inner` one is called by other kernels alone, and not from Python."""
    njit: Any = numba.njit
    options |= {"no_cpython_wrapper": inner, "no_cfunc_wrapper": True}

    def compiled(function: Function) -> Function:
        try:
            return cast(Function, njit(*signature, cache=not inner, **options)(function))
        except RuntimeError:  # neither the package's folder nor the user's can be written
            _uncached.append(function.__name__)
            return cast(Function, njit(*signature, **options)(function))

    return compiled


@contextmanager
def compiling_noted(console: Console, ahead: Sequence[str] = ()) -> Iterator[None]:
    """Says so if anything must be compiled. Another core then compiles the modules `ahead` meanwhile."""

    class First(event.Listener):
        has_begun = False

        def on_start(self, event: object) -> None:
            if not self.has_begun:
                self.has_begun = True
                again = (
                    "No folder can keep them, so set NUMBA_CACHE_DIR."
                    if _uncached
                    else "Later runs reuse them."
                )
                console.out(
                    f"Compiling wmaudit's kernels, which can take half a minute. {again}", highlight=False
                )
                if ahead and not _uncached and (os.cpu_count() or 1) > 1:
                    _import_elsewhere(ahead, stack)

        def on_end(self, event: object) -> None:
            pass

    with ExitStack() as stack, event.install_listener("numba:compile", First()):
        yield


def _import_elsewhere(modules: Sequence[str], stack: ExitStack) -> None:
    """Compiles them in another process, since Numba holds one lock. It writes its cache files whole."""
    quiet: Any = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    with suppress(OSError):
        command = [sys.executable, "-P", "-c", f"import {', '.join(modules)}"]
        stack.callback(stack.enter_context(subprocess.Popen(command, **quiet)).kill)

"""Two jobs at once. The kernels release the GIL, so threads are enough."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

First = TypeVar("First")
Second = TypeVar("Second")

_thread = threading.local()


def both(first: Callable[[], First], second: Callable[[], Second], *, worth_it: bool) -> tuple[First, Second]:
    """The results are the same on one thread or two. Inside a job, further jobs run in turn."""
    if not worth_it or getattr(_thread, "busy", False):
        return first(), second()

    def in_background() -> Second:
        _thread.busy = True
        return second()

    # A pool that outlived the call would hang a process that forks later.
    with ThreadPoolExecutor(1) as pool:
        try:
            _thread.busy = True
            other = pool.submit(in_background)
            return first(), other.result()
        finally:
            _thread.busy = False

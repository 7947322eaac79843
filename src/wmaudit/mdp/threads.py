"""Jobs on two cores. The kernels release the GIL, so threads are enough."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

Result = TypeVar("Result")
Other = TypeVar("Other")

_thread = threading.local()


def each(jobs: Sequence[Callable[[], Result]], *, worth_it: bool) -> list[Result]:
    """The results in order, the same on one thread as on two. Inside a job, further jobs run in turn."""
    if not worth_it or len(jobs) < 2 or getattr(_thread, "busy", False):
        return [job() for job in jobs]
    waiting, results = list(enumerate(jobs))[::-1], {}
    lock = threading.Lock()

    def work() -> None:
        _thread.busy = True
        try:
            while True:
                with lock:
                    if not waiting:
                        return
                    index, job = waiting.pop()
                results[index] = job()
        finally:
            _thread.busy = False
            with lock:
                waiting.clear()  # after an error or Ctrl-C, the other thread starts nothing new

    # A pool that outlived the call would hang a process that forks later.
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(work)
        work()
        other.result()
    return [results[index] for index in range(len(jobs))]


def both(first: Callable[[], Result], second: Callable[[], Other], *, worth_it: bool) -> tuple[Result, Other]:
    results: list[Any] = each([first, second], worth_it=worth_it)
    return results[0], results[1]

"""When and where work runs: the time limit, Ctrl-C, which only brings it forward, and a second thread."""

import math
import operator
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TypeVar

Result = TypeVar("Result")

_GRACE = 0.25  # seconds past the limit, in all, so that a tiny problem is solved under any limit


@dataclass
class Clock:
    """It counts seconds, less those in which Numba loaded or compiled kernels: that is start-up."""

    began: float = field(default_factory=time.monotonic)
    interrupted: bool = False
    paused_since: float | None = None
    latest: float = math.inf  # no work may be planned past this

    def now(self) -> float:
        return (self.paused_since or time.monotonic()) - self.began


@dataclass(frozen=True)
class Deadline:
    """It is a moment to stop at. Every check of it also calls `tick`, which drives the progress bar."""

    moment: float = math.inf
    tick: Callable[[], None] = lambda: None
    clock: Clock = field(default_factory=Clock)

    @property
    def remaining(self) -> float:
        return max(self.moment - self.clock.now(), 0.0)

    def passed(self) -> bool:
        self.tick()
        return self.clock.now() >= self.moment

    def share(self, fraction: float) -> "Deadline":
        """Gives an earlier deadline, after this part of the remaining time."""
        return replace(self, moment=self.clock.now() + fraction * self.remaining)

    def reserving(self, seconds: float) -> "Deadline":
        """Gives a deadline that is this much earlier, but by at most half of the remaining time."""
        return replace(self, moment=self.moment - min(seconds, self.remaining / 2))

    def at_least(self, seconds: float) -> "Deadline":
        return replace(self, moment=max(self.moment, min(self.clock.now() + seconds, self.clock.latest)))

    def affords(self, seconds: float) -> bool:
        """Says whether work that cannot be cut short would end in time. It may borrow from the grace."""
        return seconds <= self.at_least(_GRACE).remaining


NEVER = Deadline()


@contextmanager
def running_clock(limit: float) -> Iterator[Clock]:
    """Starts a clock. The first Ctrl-C moves it past the limit, so that all work ends as it would then."""
    from numba.core import event

    clock = Clock(latest=limit + _GRACE)

    class Loading(event.Listener):
        depth = 0

        def on_start(self, event: object) -> None:
            self.depth += 1
            if self.depth == 1:
                clock.paused_since = time.monotonic()

        def on_end(self, event: object) -> None:
            self.depth -= 1
            if not self.depth and clock.paused_since:
                clock.began += time.monotonic() - clock.paused_since
                clock.paused_since = None

    def interrupt(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        clock.interrupted = True
        clock.began -= limit + 1
        clock.latest = clock.now() + _GRACE

    # A program that handles Ctrl-C in its own way keeps doing so.
    ours = (
        threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    )
    if ours:
        signal.signal(signal.SIGINT, interrupt)
    try:
        with event.install_listener("numba:compiler_lock", Loading()):
            yield clock
    finally:
        if ours:
            signal.signal(signal.SIGINT, signal.default_int_handler)


def run_jobs(jobs: Iterable[Callable[[], Result]], *, worth_it: bool) -> list[Result]:
    """Runs jobs on two threads, which is enough as the kernels release the GIL. A job's own jobs run in turn.

    The results are in order, and the same as on one thread. After an error or Ctrl-C, no new job starts.
    """
    if not worth_it or threading.current_thread().name.startswith(__name__):
        return [job() for job in jobs]
    # A pool that outlived the call would hang a process that forks later.
    with ThreadPoolExecutor(2, thread_name_prefix=__name__) as pool:
        return list(pool.map(operator.call, jobs))

"""The time limit, and Ctrl-C, which only brings it forward."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace


@dataclass
class Clock:
    """Seconds since it was made, less those in which Numba compiled, which it does once an installation."""

    began: float = field(default_factory=time.monotonic)
    interrupted: bool = False
    compiling_since: float | None = None

    def now(self) -> float:
        return (self.compiling_since or time.monotonic()) - self.began


@dataclass(frozen=True)
class Deadline:
    """A moment to stop at. Every check of it also calls `tick`, which drives the progress bar."""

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
        """An earlier deadline, after this part of the remaining time."""
        return replace(self, moment=self.clock.now() + fraction * self.remaining)

    def reserving(self, seconds: float) -> "Deadline":
        """Earlier by this much, but by no more than half of the remaining time."""
        return replace(self, moment=self.moment - min(seconds, self.remaining / 2))

    def at_least(self, seconds: float) -> "Deadline":
        return replace(self, moment=max(self.moment, self.clock.now() + seconds))


NEVER = Deadline()


@contextmanager
def running_clock(limit: float, tick: Callable[[Clock], None]) -> Iterator[Clock]:
    """The first Ctrl-C moves the clock past the limit, so that all work ends as it would then."""
    from numba.core import event

    clock = Clock()

    class Compiling(event.Listener):
        depth = 0

        def on_start(self, event: object) -> None:
            self.depth += 1
            if self.depth == 1:
                clock.compiling_since = time.monotonic()
                tick(clock)

        def on_end(self, event: object) -> None:
            self.depth -= 1
            if not self.depth and clock.compiling_since:
                clock.began += time.monotonic() - clock.compiling_since
                clock.compiling_since = None

    def interrupt(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        clock.interrupted = True
        clock.began -= limit + 1

    # A program that handles Ctrl-C in its own way keeps doing so.
    ours = (
        threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    )
    if ours:
        signal.signal(signal.SIGINT, interrupt)
    try:
        with event.install_listener("numba:compile", Compiling()):
            yield clock
    finally:
        if ours:
            signal.signal(signal.SIGINT, signal.default_int_handler)

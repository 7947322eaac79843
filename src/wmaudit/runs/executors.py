"""Where tasks run: in this process, or in workers that are replaced when they die or hang."""

from __future__ import annotations

import math
import os
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from wmaudit.core import meter
from wmaudit.core.arguments import real, whole
from wmaudit.core.errors import InputError, UserCodeError
from wmaudit.core.text import number
from wmaudit.runs.tasks import GRACE, SHARING_GPUS, Failure, Opener, Task, pack
from wmaudit.runs.workers import LocalWorker, ray_workers, workers_for

MOST_WORKERS = 4096
_ATTEMPTS = 3  # a worker can die through no fault of its task
_LONGEST_WAIT = 1.0
_LEAST_START = 60.0  # seconds that a worker has to get ready
_START_MARGIN = 10  # or so many times what the main process took, if that is more
_RAY_START = 600.0  # more, since a cluster may first have to start a machine


@dataclass(frozen=True)
class Placement:
    workers: int | None
    ray: str | None
    case_timeout: float | None
    gpus: float | None = None  # of one, for each worker
    preparing: float = 0.0  # the seconds that the main process took to get ready

    @classmethod
    def checked(cls, workers: Any, ray: Any, case_timeout: Any, worker_gpus: Any = None) -> Placement:
        if ray is not None and not (isinstance(ray, str) and ray.strip()):
            raise InputError(f"ray must be a cluster's address, HOST:PORT or 'auto', not {ray!r}.")
        if case_timeout is not None and case_timeout != math.inf:
            real("case_timeout", case_timeout, ends="(]")
        most = MOST_WORKERS if ray else 16 * (os.cpu_count() or 1)
        workers = None if workers is None else whole("workers", workers, 1, most)
        share = real("worker_gpus", worker_gpus, 0, 1, ends="(]") if worker_gpus is not None else None
        if workers or share or case_timeout:  # this process tries the model too, on the workers' GPU
            os.environ.setdefault(*SHARING_GPUS)
        return cls(
            workers_for(share, workers) if share and not ray else workers,
            ray and ray.strip(),
            None if case_timeout is None else float(case_timeout),
            share,
        )

    @property
    def is_here(self) -> bool:
        """Says whether tasks run in this process. Only another one can be stopped when it hangs."""
        return self.workers is None and self.ray is None and self.case_timeout is None


class Executor(Protocol):
    last_error: UserCodeError | None  # behind the last failure, if it was raised in this process

    def results(self, queue: deque[Any], case_steps: float = 0.0) -> Iterator[tuple[Any, Any]]:
        """Yields each task with its result or `Failure`, as it ends. The queue may grow meanwhile.

        `case_steps` is the most real steps that a case takes, if that is known.
        """


@contextmanager
def executor_for(placement: Placement, opener: Opener, opened: Any, tasks: int) -> Iterator[Executor]:
    """Gives an executor with no more workers than `tasks`. `opened` is what `opener` gives here."""
    if placement.is_here or not tasks:
        yield _Here(opened)
        return
    payload = pack(opener)
    with ExitStack() as stack:
        start: Callable[[], Worker]
        if placement.ray:
            start, size = stack.enter_context(
                ray_workers(placement.ray, placement.workers, placement.gpus, payload)
            )
        else:
            start, size = partial(LocalWorker, payload, placement.gpus, []), placement.workers or 1
        pool = _Pool(start, min(size, tasks), placement)
        stack.callback(pool.close)
        yield pool


class _Here:
    def __init__(self, opened: Any) -> None:
        self._opened = opened
        self.last_error: UserCodeError | None = None

    def results(self, queue: deque[Any], case_steps: float = 0.0) -> Iterator[tuple[Any, Any]]:
        while queue:
            task = queue.popleft()
            try:
                result = task(self._opened)
            except UserCodeError as error:
                self.last_error, result = error, Failure.of(error)
            yield task, result


class Worker(Protocol):
    def submit(self, task: Task | None, allowance: float) -> Future[Any]:
        """Starts a task, whose future also gives the real steps so far. With no task, it only gets ready."""

    def cause_of_death(self, error: BaseException) -> str | None:
        """Words how the worker died, or returns None if the error is the task's own."""

    def whereabouts(self) -> str:
        """Returns a sentence on where it is in the user's code, after a space; or nothing."""

    def close(self, *, is_busy: bool) -> Future[Any] | None:
        """Has it close its environments, if it can."""

    def kill(self) -> int:
        """Returns the real steps that it took in all, as far as they are known."""


@dataclass(frozen=True)
class _Call:
    worker: Worker
    task: Task | None
    deadline: float
    failures: int
    allowance: float  # of real steps


class _Pool:
    last_error: UserCodeError | None = None

    def __init__(self, start: Callable[[], Worker], size: int, placement: Placement) -> None:
        self._start, self._size = start, size
        self._timeout = placement.case_timeout or math.inf
        # A lost node looks like a hang until Ray notices.
        self._attempts = {"crashed": _ATTEMPTS, "timed-out": 2 if placement.ray else 1}
        self._idle: list[Worker] = []
        self._calls: dict[Future[Any], _Call] = {}
        self._failures: dict[int, int] = {}  # by the id of a task that is back in the queue
        self._failed_starts = 0
        self._meter, self._counted = meter.current(), Counter[Worker]()
        # Workers that outnumber the cores take turns.
        crowding = 1 if placement.ray else -(-size // (os.cpu_count() or 1))
        self._to_start = crowding * max(_LEAST_START, _START_MARGIN * placement.preparing)
        self._to_start += _RAY_START if placement.ray else 0.0

    def close(self) -> None:
        busy = {call.worker: not future.done() for future, call in self._calls.items()}
        self._stop(dict.fromkeys(self._idle, False) | busy)
        for future, call in self._calls.items():
            if not (busy[call.worker] or future.exception()):
                self._count(call.worker, future.result()[1])

    def results(self, queue: deque[Any], case_steps: float = 0.0) -> Iterator[tuple[Any, Any]]:
        is_spent = False
        while queue or any(call.task for call in self._calls.values()):
            while queue and self._idle and (not self._calls or queue[0].cases * case_steps <= self._spare):
                task = queue.popleft()
                self._call(self._idle.pop(), task, task.cases * case_steps)
            while queue and len(self._calls) + len(self._idle) < max(self._size, 1):
                self._call(self._start(), None)
            soonest = min(call.deadline for call in self._calls.values())
            wait(self._calls, max(min(soonest - time.monotonic(), _LONGEST_WAIT), 0), FIRST_COMPLETED)
            for future, call in list(self._calls.items()):
                if future.done() or call.deadline <= time.monotonic():
                    for task, result in self._ended(future, call, queue):
                        if isinstance(result, meter.OutOfSteps):
                            is_spent = True
                        else:
                            yield task, result
            if is_spent:  # the tasks that are under way end first
                queue.clear()
        if is_spent:
            raise meter.OutOfSteps

    @property
    def _spare(self) -> float:
        """Returns the real steps that are left under the cap, and that no worker has been allowed."""
        left = self._meter.left
        return (
            left if math.isinf(left) else max(left - sum(call.allowance for call in self._calls.values()), 0)
        )

    def _call(self, worker: Worker, task: Task | None, needs: float = 0.0) -> None:
        deadline = time.monotonic() + (self._to_start if task is None else self._timeout * task.cases)
        allowance = min(max(needs, self._spare / max(self._size - len(self._calls), 1)), self._spare)
        call = _Call(worker, task, deadline, self._failures.pop(id(task), 0), allowance)
        self._calls[worker.submit(task, allowance)] = call

    def _ended(self, future: Future[Any], call: _Call, queue: deque[Any]) -> Iterator[tuple[Task, Any]]:
        worker, task, loss = call.worker, call.task, self._loss(future, call)
        del self._calls[future]
        if loss is None:
            self._idle.append(worker)
            self._failed_starts, (result, steps) = 0, future.result()
            self._count(worker, steps)
            if isinstance(result, InputError):
                raise result
        else:
            self._stop({worker: True})
            if task is None and loss.kind == "timed-out":
                self._size -= 1  # those that did start go on alone
                soon = time.monotonic() + GRACE
                may_start = any(other.task or other.deadline > soon for other in self._calls.values())
                if not (self._idle or may_start):
                    raise InputError(
                        f"No worker was ready after {number(self._to_start)} s. The model or the reference "
                        "may be waiting for something that the main process holds, such as a port or a lock."
                    )
                return
            # Whatever ended this worker may have ended others, and no task should pay for that.
            while self._idle:
                self._call(self._idle.pop(), None)
            if task is None:
                self._failed_starts += 1
                if self._failed_starts >= _ATTEMPTS * self._size:
                    raise InputError(f"The workers die as they start. {loss.message}")
                return
            if call.failures + 1 < self._attempts[loss.kind]:
                self._failures[id(task)] = call.failures + 1
                queue.appendleft(task)
                return
            result = loss
        if task is not None:
            yield task, result

    def _loss(self, future: Future[Any], call: _Call) -> Failure | None:
        if not future.done():
            allowed = self._timeout * (call.task.cases if call.task else 1)
            return Failure(
                "timed-out",
                f"It was stopped at the time limit of {number(allowed)} s.{call.worker.whereabouts()}",
            )
        error = future.exception()
        cause = error and call.worker.cause_of_death(error)
        return Failure("crashed", cause + call.worker.whereabouts()) if cause else None

    def _count(self, worker: Worker, so_far: int) -> None:
        added = max(so_far - self._counted[worker], 0)
        self._counted[worker] += added
        self._meter.steps += added

    def _stop(self, workers: dict[Worker, bool]) -> None:
        """Closes and kills the workers, each of which comes with whether it is busy."""
        try:
            closing = [worker.close(is_busy=is_busy) for worker, is_busy in workers.items()]
            wait(list(filter(None, closing)), GRACE)
        finally:
            for worker in workers:
                self._count(worker, worker.kill())

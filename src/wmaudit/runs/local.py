"""A worker on this machine. Each has a pool of its own, so that it can die or be killed alone."""

import os
import re
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future
from contextlib import suppress
from typing import Any

import loky
import psutil

from wmaudit.core import whereabouts
from wmaudit.runs import gpus
from wmaudit.runs.shipping import Host, Parcel, worker_settings
from wmaudit.runs.tasks import GRACE, Task

_host: Host | None = None  # in a worker
_is_working = threading.Event()


class LocalWorker:
    def __init__(self, parcel: Parcel, gpu_share: float | None, others: list["LocalWorker"]) -> None:
        """It is among `others` for as long as it lives."""
        self._others, self._watch = others, whereabouts.Watch()
        self._gpu: str | None = gpus.least_used(each._gpu for each in others) if gpu_share else None
        others.append(self)
        settings = (
            worker_settings()
            | gpus.sharing_settings(gpu_share)
            | ({gpus.VISIBLE: self._gpu} if self._gpu else {})
        )
        self._pool = loky.ProcessPoolExecutor(
            1, initializer=_settle, initargs=(os.getpid(), self._watch.path), env=settings
        )
        # Not among the initargs: loky waits for ever to send so much to a process that has died.
        self._process = self._submit(_receive, parcel)

    def submit(self, task: Task | None, allowance: float) -> Future[Any]:
        return self._submit(_run, task, allowance)

    def cause_of_death(self, error: BaseException) -> str | None:
        if not isinstance(error, BrokenExecutor):
            return None
        code = re.search(r"exit codes of the workers are \{(.+?)\}", str(error))
        return f"Its process ended{f' with {code[1]}' if code else ''}: a crash, or too little memory."

    def whereabouts(self) -> str:
        return str(self._watch)

    def close(self, *, is_busy: bool) -> Future[Any] | None:
        if not self._process.done() or self._process.exception():
            return None  # it has opened nothing
        closed = self._submit(_close)
        if is_busy and not closed.done():
            with suppress(OSError):
                os.kill(self._process.result(), signal.SIGTERM)
        return closed

    def kill(self) -> int:
        self._pool.shutdown(kill_workers=True)
        self._watch.close()
        self._others[:] = [each for each in self._others if each is not self]
        return self._watch.real_steps

    def _submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        future: Future[Any]
        try:
            future = self._pool.submit(function, *arguments)
        except BrokenExecutor as error:  # it died while idle
            future = Future()
            future.set_exception(error)
        return future


def _settle(parent: int, watched: str) -> None:
    whereabouts.share(watched)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    signal.signal(signal.SIGTERM, _interrupt)
    # Or loky would take a model of over 300 MB for a leak, and swap the worker for one without the parcel.
    loky.process_executor._USE_PSUTIL = False
    os.dup2(2, 1)  # what the user's code prints must not end up inside the parent's JSON
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()


def _end_with(parent: int) -> None:
    """A parent that is killed cannot stop its workers."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(GRACE)
    _exit()


class _Leaving(BaseException):
    """It unwinds a task, which closes whatever that task has half opened."""


def _interrupt(*_: object) -> None:
    if _is_working.is_set():
        raise _Leaving
    _leave()


def _leave() -> None:
    try:
        _close()
    finally:
        _exit()


def _exit() -> None:
    """With whatever it has started, such as a simulator's server."""
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            child.kill()
    os._exit(1)


def _receive(parcel: Parcel) -> int:
    global _host
    _host = Host(parcel)
    return os.getpid()


def _run(task: Task | None, allowance: float) -> Any:
    assert _host
    try:
        _is_working.set()
        return _host.run(task, allowance)
    except _Leaving:
        _leave()
    finally:
        _is_working.clear()


def _close() -> None:
    if _host:
        _host.close()

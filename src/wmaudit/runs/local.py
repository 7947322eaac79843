"""A worker on this machine. Each has a pool of its own, so that it can die or be killed alone."""

import os
import re
import signal
import threading
import time
from concurrent.futures import BrokenExecutor, Future
from typing import Any

import loky

from wmaudit.runs.shipping import Host, thread_settings
from wmaudit.runs.tasks import Task

_host: Host  # in a worker


class LocalWorker:
    def __init__(self, parcel: bytes) -> None:
        self._pool = loky.ProcessPoolExecutor(
            1, initializer=_settle, initargs=(parcel, os.getpid()), env=thread_settings()
        )

    def submit(self, task: Task | None) -> Future[Any]:
        future: Future[Any]
        try:
            future = self._pool.submit(_run, task)
        except BrokenExecutor as error:  # it died while idle
            future = Future()
            future.set_exception(error)
        return future

    def cause_of_death(self, error: BaseException) -> str | None:
        if not isinstance(error, BrokenExecutor):
            return None
        code = re.search(r"exit codes of the workers are \{(.+?)\}", str(error))
        return f"Its process ended{f' with {code[1]}' if code else ''}: a crash, or too little memory."

    def kill(self) -> None:
        self._pool.shutdown(kill_workers=True)


def _settle(parcel: bytes, parent: int) -> None:
    global _host
    _host = Host(parcel)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    os.dup2(2, 1)  # what the user's code prints must not end up inside the parent's JSON
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()


def _end_with(parent: int) -> None:
    """A parent that is killed cannot stop its workers."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


def _run(task: Task | None) -> Any:
    return _host.run(task)

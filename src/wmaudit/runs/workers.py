"""Worker processes, on this machine or on a Ray cluster, and their shares of the GPUs."""

import _thread
import logging
import math
import os
import re
import signal
import socket
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from typing import Any
from urllib.parse import urlsplit

import loky
import psutil

from wmaudit.core import progress
from wmaudit.core.errors import InputError
from wmaudit.core.text import count
from wmaudit.runs.tasks import GRACE, Payload, Task, TaskRunner, worker_settings

_VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"

_runner: TaskRunner | None = None  # in a worker
_is_working = threading.Event()

_CONNECT_SECONDS = 10
_HAS_SIGNALS = os.name == "posix"  # on Windows, `os.kill` ends a process before it can close anything


def _visible_gpus() -> list[str]:
    if _VISIBLE_GPUS in os.environ:
        return [
            name.strip() for name in os.environ[_VISIBLE_GPUS].split(",") if name.strip() not in ("", "-1")
        ]
    try:
        query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
        return subprocess.run(query, capture_output=True, text=True, check=True).stdout.split()
    except (OSError, subprocess.CalledProcessError):
        return []


def room_for(share: float, devices: int) -> int:
    """Returns how many workers fit, if none spans two GPUs."""
    return devices * math.floor(1 / share + 1e-9)


def workers_for(share: float, asked: int | None) -> int:
    """Checks the number of workers, which by default is one for each GPU."""
    devices = len(_visible_gpus())
    if not devices or (asked or 0) > room_for(share, devices):
        raise InputError(
            f"{count(asked or 1, 'worker')} with {share:g} of a GPU each need more than the "
            f"{count(devices, 'NVIDIA GPU')} that this process can see."
        )
    return asked or devices


def least_used(taken: Iterable[str | None]) -> str:
    return min(_visible_gpus(), key=Counter(taken).__getitem__)


class LocalWorker:
    def __init__(self, payload: Payload, gpu_share: float | None, others: list["LocalWorker"]) -> None:
        """Starts a process, which is among `others` for as long as it lives."""
        self._others, self._watch = others, progress.WorkerStatus()
        self._gpu: str | None = least_used(worker._gpu for worker in others) if gpu_share else None
        others.append(self)
        settings = worker_settings() | ({_VISIBLE_GPUS: self._gpu} if self._gpu else {})
        self._pool = loky.ProcessPoolExecutor(
            1, initializer=_settle, initargs=(os.getpid(), self._watch.path), env=settings
        )
        # Not among the initargs: loky waits for ever to send so much to a process that has died.
        self._process = self._submit(_receive, payload)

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
        if is_busy and _HAS_SIGNALS and not closed.done():
            with suppress(OSError):
                os.kill(self._process.result(), signal.SIGTERM)
        return closed

    def kill(self) -> int:
        self._pool.shutdown(kill_workers=True)
        self._watch.close()
        self._others[:] = [worker for worker in self._others if worker is not self]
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
    progress.share_status(watched)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    signal.signal(signal.SIGTERM, _interrupt)
    # Or loky would take a model of over 300 MB for a leak, and swap the worker for one without the parcel.
    loky.process_executor._USE_PSUTIL = False
    os.dup2(2, 1)  # what the user's code prints must not end up inside the parent's JSON
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()


def _end_with(parent: int) -> None:
    """Ends this worker after its parent, which cannot stop it if it is killed."""
    # On Windows `os.getppid` never changes, and a process id is soon used again, which psutil sees through.
    with suppress(psutil.NoSuchProcess):
        watched = psutil.Process(parent)
        while watched.is_running() and watched.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.5)
    if _HAS_SIGNALS:
        os.kill(os.getpid(), signal.SIGTERM)  # which also breaks into a call that blocks
    else:
        _thread.interrupt_main(signal.SIGTERM)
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
    """Ends this process and whatever it has started, such as a simulator's server."""
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            child.kill()
    os._exit(1)


def _receive(payload: Payload) -> int:
    global _runner
    _runner = TaskRunner(payload)
    return os.getpid()


def _run(task: Task | None, allowance: float) -> Any:
    assert _runner
    try:
        _is_working.set()
        return _runner.run(task, allowance)
    except _Leaving:
        _leave()
    finally:
        _is_working.clear()


def _close() -> None:
    if _runner:
        _runner.close()


class RayWorker:
    def __init__(self, ray: Any, actor: Any) -> None:
        self._ray, self._actor = ray, actor

    def submit(self, task: Task | None, allowance: float) -> Future[Any]:
        future: Future[Any] = self._actor.run.remote(task, allowance).future()
        return future

    def cause_of_death(self, error: BaseException) -> str | None:
        errors = self._ray.exceptions
        if isinstance(error, errors.RayTaskError) or not isinstance(error, errors.RayError):
            return None
        return f"Its Ray worker was lost. {str(error).strip().splitlines()[-1][:500]}"

    def whereabouts(self) -> str:
        return ""

    def close(self, *, is_busy: bool) -> Future[Any] | None:
        """Closes an idle actor. A busy one cannot be interrupted."""
        return None if is_busy else self._actor.close.remote().future()

    def kill(self) -> int:
        self._ray.kill(self._actor)
        return 0  # an actor tells its steps only with a result


@contextmanager
def ray_workers(
    address: str, workers: int | None, gpu_share: float | None, payload: Payload
) -> Iterator[tuple[Callable[[], RayWorker], int]]:
    """Gives a way to start a worker, and how many to have. The user's own connection is used as it is."""
    try:
        ray = import_module("ray")
    except ModuleNotFoundError:
        raise InputError("This needs Ray, which is not installed. It is wmaudit's extra [ray].") from None
    with ExitStack() as stack:
        if not ray.is_initialized():
            _connect(ray, address)
            stack.callback(ray.shutdown)
        cpus, devices = (int(ray.cluster_resources().get(kind, 0)) for kind in ("CPU", "GPU"))
        size = workers or min(cpus, room_for(gpu_share, devices) if gpu_share else cpus)
        if not size:
            raise InputError(
                f"The Ray cluster at {address} has no {'GPU' if cpus else 'CPU'}. Add a node or, if it "
                "autoscales, give workers."
            )
        kind = ray.remote(num_cpus=1, num_gpus=gpu_share or 0, runtime_env={"env_vars": worker_settings()})(
            TaskRunner
        )
        stored = ray.put(payload)
        yield lambda: RayWorker(ray, kind.remote(stored)), size


def _connect(ray: Any, address: str) -> None:
    try:
        if address != "auto":
            # Ray itself keeps trying a dead address for many minutes.
            place = urlsplit(address if "://" in address else f"//{address}")
            if not (place.hostname and place.port):
                raise ValueError("an address is HOST:PORT, or auto")
            socket.create_connection((place.hostname, place.port), _CONNECT_SECONDS).close()
        ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"Cannot join a Ray cluster at {address}: {error}") from None

"""Workers on a Ray cluster: an actor for each, which fetches the model once from the object store."""

import logging
import socket
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import Any
from urllib.parse import urlsplit

from wmaudit.core.errors import InputError
from wmaudit.runs import gpus
from wmaudit.runs.shipping import Host, Parcel, worker_settings
from wmaudit.runs.tasks import Task

_CONNECT_SECONDS = 10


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
        """An actor cannot be interrupted."""
        return None if is_busy else self._actor.close.remote().future()

    def kill(self) -> int:
        self._ray.kill(self._actor)
        return 0  # an actor tells its steps only with a result


@contextmanager
def joined(
    address: str, workers: int | None, gpu_share: float | None, parcel: Parcel
) -> Iterator[tuple[Callable[[], RayWorker], int]]:
    """How to start a worker, and how many to have. A connection that the user has made is used as it is."""
    try:
        ray = import_module("ray")
    except ModuleNotFoundError:
        raise InputError("This needs Ray, which is not installed. It is wmaudit's extra [ray].") from None
    with ExitStack() as stack:
        if not ray.is_initialized():
            _connect(ray, address)
            stack.callback(ray.shutdown)
        cpus, devices = (int(ray.cluster_resources().get(each, 0)) for each in ("CPU", "GPU"))
        size = workers or min(cpus, gpus.room_for(gpu_share, devices) if gpu_share else cpus)
        if not size:
            raise InputError(
                f"The Ray cluster at {address} has no {'GPU' if cpus else 'CPU'}. Add a node or, if it "
                "autoscales, give workers."
            )
        settings = worker_settings() | gpus.sharing_settings(gpu_share)
        kind = ray.remote(num_cpus=1, num_gpus=gpu_share or 0, runtime_env={"env_vars": settings})(Host)
        stored = ray.put(parcel)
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

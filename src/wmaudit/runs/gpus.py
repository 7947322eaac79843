"""A share of this machine's GPUs for each worker."""

import math
import os
import subprocess
from collections import Counter
from collections.abc import Iterable

from wmaudit.core.errors import InputError
from wmaudit.core.text import count

VISIBLE = "CUDA_VISIBLE_DEVICES"


def visible() -> list[str]:
    if VISIBLE in os.environ:
        return [each.strip() for each in os.environ[VISIBLE].split(",") if each.strip() not in ("", "-1")]
    try:
        query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
        return subprocess.run(query, capture_output=True, text=True, check=True).stdout.split()
    except (OSError, subprocess.CalledProcessError):
        return []


def room_for(share: float, devices: int) -> int:
    """How many workers, none of which spans two GPUs."""
    return devices * math.floor(1 / share + 1e-9)


def workers_for(share: float, asked: int | None) -> int:
    """By default, one for each GPU."""
    devices = len(visible())
    if not devices or (asked or 0) > room_for(share, devices):
        raise InputError(
            f"{count(asked or 1, 'worker')} with {share:g} of a GPU each need more than the "
            f"{count(devices, 'NVIDIA GPU')} that this process can see."
        )
    return asked or devices


def least_used(taken: Iterable[str | None]) -> str:
    return min(visible(), key=Counter(taken).__getitem__)


def sharing_settings(share: float | None) -> dict[str, str]:
    """JAX would otherwise take three quarters of a GPU's memory as it starts."""
    return (
        {"XLA_PYTHON_CLIENT_PREALLOCATE": os.environ.get("XLA_PYTHON_CLIENT_PREALLOCATE", "false")}
        if share
        else {}
    )

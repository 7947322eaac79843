"""The settings of PyTorch and JAX that change a result. A worker is sent the main process's."""

import os
import sys
from contextlib import suppress
from functools import partial
from importlib import import_module
from operator import attrgetter
from typing import Any

# By their names in `torch`, with their defaults. Only other values are sent, since importing PyTorch takes a
# worker seconds. Setting a general one sets those after it, so the order matters.
_TORCH = {
    "get_default_dtype": "torch.float32",
    "get_default_device": "cpu",
    "get_deterministic_debug_mode": 0,  # which is also `use_deterministic_algorithms`
    "get_float32_matmul_precision": "highest",
    "backends.cudnn.enabled": True,
    "backends.cudnn.benchmark": False,
    "backends.cudnn.deterministic": False,
    "backends.cudnn.allow_tf32": True,
    "backends.mkldnn.enabled": True,
    "backends.mkldnn.deterministic": False,
    "backends.cuda.matmul.allow_fp16_accumulation": False,
    "backends.cuda.matmul.allow_fp16_reduced_precision_reduction": True,
    "backends.cuda.matmul.allow_bf16_reduced_precision_reduction": True,
    **{f"backends.cuda.{kernel}_sdp_enabled": True for kernel in ("flash", "mem_efficient", "cudnn", "math")},
    **{f"backends{part}.fp32_precision": "none" for part in ("", ".cudnn", ".cuda.matmul", ".mkldnn")},
    **{f"backends.mkldnn.{part}.fp32_precision": "none" for part in ("matmul", "conv", "rnn")},
    **{f"backends.cudnn.{part}.fp32_precision": "tf32" for part in ("conv", "rnn")},
}
_JAX = (
    "jax_enable_x64",
    "jax_default_matmul_precision",
    "jax_default_prng_impl",
    "jax_threefry_partitionable",
    "jax_random_seed_offset",
    "jax_numpy_dtype_promotion",
    "jax_disable_jit",
    "jax_platforms",
    "jax_platform_name",
)


def current() -> dict[str, Any]:
    """Reads this process's settings, for `apply`."""
    settings = {}
    for name, default in _TORCH.items() if "torch" in sys.modules else ():
        # An older PyTorch lacks some, and a newer one refuses an old name once its new ones are used.
        with suppress(AttributeError, RuntimeError):
            found = attrgetter(name)(sys.modules["torch"])
            if str(value := found() if callable(found) else found) != str(default):
                settings[name] = value
    values = sys.modules["jax"].config.values if "jax" in sys.modules else {}
    # Some are enumerations, whose class a worker would have to import.
    return settings | {
        name: getattr(values[name], "value", values[name]) for name in _JAX if values.get(name) is not None
    }


def apply(settings: dict[str, Any]) -> None:
    for name, value in settings.items():
        if name not in _JAX:
            _torch_setter(name)(value)
        elif "jax" in sys.modules:
            sys.modules["jax"].config.update(name, value)
        else:  # JAX reads these if it is ever imported
            os.environ[name.upper()] = str(value)


def _torch_setter(name: str) -> Any:
    *path, last = name.split(".")
    owner = attrgetter(".".join(path))(import_module("torch")) if path else import_module("torch")
    if last.startswith("get_"):
        return getattr(owner, f"set_{last.removeprefix('get_')}")
    if last.endswith("_enabled"):
        return getattr(owner, f"enable_{last.removesuffix('_enabled')}")
    return partial(setattr, owner, last)

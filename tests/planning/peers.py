"""The parts of stable-worldmodel that plan and evaluate. Its top level also imports a database."""

import importlib
import importlib.util
import sys
from types import SimpleNamespace

import pytest


def _bare(name):
    """Registers a package without running its __init__.py."""
    if name not in sys.modules:
        found = importlib.util.find_spec(name)
        if found is None:
            pytest.skip(f"{name} is not installed; scripts/test installs it")
        sys.modules[name] = importlib.util.module_from_spec(found)
        if parent := name.rpartition(".")[0]:
            setattr(sys.modules[parent], name.rpartition(".")[2], sys.modules[name])


def solvers():
    _bare("stable_worldmodel")
    return importlib.import_module("stable_worldmodel.solver")


def world_model(name):
    for package in ("stable_worldmodel", "stable_worldmodel.wm"):
        _bare(package)
    return importlib.import_module(f"stable_worldmodel.wm.{name}")


def evaluation():
    """The package, with its worlds and policies. Without transforms they need no OpenCV or torchvision."""
    solvers()
    _bare("stable_worldmodel.data")
    unused = {"cv2": SimpleNamespace(), "torchvision": SimpleNamespace(tv_tensors=None)}
    with pytest.MonkeyPatch.context() as patch:
        for name, module in unused.items():
            patch.setitem(sys.modules, name, module)
        for name in ("utils", "spaces", "policy", "world", "envs.two_room", "data.dataset"):
            importlib.import_module(f"stable_worldmodel.{name}")
    return sys.modules["stable_worldmodel"]

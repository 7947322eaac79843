"""The parts of stable-worldmodel that plan. Its top level also imports torchvision and a database."""

import importlib
import importlib.util
import sys

import pytest


def _bare(name):
    """Registers a package without running its __init__.py."""
    if name not in sys.modules:
        found = importlib.util.find_spec(name)
        if found is None:
            pytest.skip(f"{name} is not installed; scripts/test installs it")
        sys.modules[name] = importlib.util.module_from_spec(found)


def solvers():
    _bare("stable_worldmodel")
    return importlib.import_module("stable_worldmodel.solver")


def world_model(name):
    for package in ("stable_worldmodel", "stable_worldmodel.wm"):
        _bare(package)
    return importlib.import_module(f"stable_worldmodel.wm.{name}")

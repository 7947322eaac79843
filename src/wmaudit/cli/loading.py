"""The user's own objects, named on the command line as `file.py:name` or `package.module:name`."""

import importlib
import importlib.util
import re
import sys
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import wmaudit
from wmaudit.core.errors import InputError, blaming
from wmaudit.core.text import listing

_OBJECT = re.compile(r"(?P<source>.+\.py|[\w.]+):(?P<name>[\w.]+)")
_VERSIONED_ID = re.compile(r"[\w.:/-]+-v\d+\s*(,|$)")


def names_object(target: str) -> bool:
    """The id `module:Name-v0` is a name, by its hyphen."""
    return bool(_OBJECT.fullmatch(target.strip())) or target.strip().endswith(".py")


def load_object(target: str, flag: str) -> Any:
    match = _OBJECT.fullmatch(target.strip())
    if match is None:
        raise InputError(
            f"{flag} takes FILE.py:NAME or MODULE:NAME, such as my_model.py:step, not {target!r}."
        )
    source = match["source"]
    found: Any = (
        _run_file(Path(source).expanduser(), flag) if source.endswith(".py") else _import(source, flag)
    )
    for name in match["name"].split("."):
        if not hasattr(found, name):
            others = [
                other for other in dir(found) if not other.startswith("_") and callable(getattr(found, other))
            ]
            hint = f" It has {listing(others)}." if others else ""
            raise InputError(f"{flag}: {source} has no {match['name']!r}.{hint}")
        found = getattr(found, name)
    return found


def load_name_or_object(target: str, flag: str) -> Any:
    """Load an object, or leave a name as it is."""
    return load_object(target, flag) if names_object(target) else target


load_reference = partial(load_name_or_object, flag="--reference")
load_planner = partial(load_name_or_object, flag="--planner")


def load_model(target: str) -> Any:
    return target if _VERSIONED_ID.match(target.strip()) else load_object(target, "--model")


def load_starts(target: str) -> Any:
    if target.strip().lower().endswith(".npz"):
        return target.strip()
    if target.strip().endswith(".npy"):
        return load_array(target.strip(), "--starts")
    if target.strip().endswith(".json"):
        if not (trials := wmaudit.Report.load(target.strip()).to_dict().get("trials")):
            raise InputError(f"--starts: {target.strip()} lists no trials. An `unsupported` report does.")
        return [trial["start"] for trial in trials]
    if not _OBJECT.fullmatch(target.strip()):
        raise InputError(
            "--starts takes FILE.npy, with a start in each row, LOG.npz, REPORT.json or FILE.py:NAME, not "
            f"{target!r}."
        )
    return load_object(target, "--starts")


def load_array(target: str, flag: str) -> Any:
    from wmaudit.core.sizes import UNREADABLE, read_npy

    try:
        with Path(target).expanduser().open("rb") as file:
            return read_npy(file, target)
    except UNREADABLE as error:
        raise InputError(f"{flag}: cannot read {target}: {error}") from None


def short_names(targets: list[str], flag: str) -> list[str]:
    """Name each `FILE.py:NAME` by its last part, if those differ."""
    targets = [target.strip() for target in targets]
    if repeated := [target for place, target in enumerate(targets) if target in targets[:place]]:
        raise InputError(f"{flag} {repeated[0]} is given twice.")
    names = [target.rpartition(":")[2] for target in targets]
    return names if len(set(names)) == len(names) else targets


def _run_file(path: Path, flag: str) -> ModuleType:
    if not path.is_file():
        raise InputError(f"{flag}: there is no file {path}.")
    path = path.resolve()
    # One file often holds both the model and the reference, and may train something as it loads.
    name = path.stem
    while name in sys.modules or name in sys.stdlib_module_names:
        if getattr(sys.modules.get(name), "__file__", None) == str(path):
            return sys.modules[name]
        name += "_"
    specification = importlib.util.spec_from_file_location(name, path)
    assert specification is not None  # always so for a .py file
    assert specification.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(specification)
    sys.path.insert(0, str(path.parent))  # as under `python file.py`, it can import its neighbours
    with blaming(f"Loading {path.name}"):
        specification.loader.exec_module(module)
    return module


def _import(name: str, flag: str) -> ModuleType:
    sys.path.insert(0, str(Path.cwd()))
    with blaming(f"Importing {name}"):
        try:
            return importlib.import_module(name)
        except ModuleNotFoundError as error:
            if f"{name}.".startswith(f"{error.name}."):
                raise InputError(f"{flag}: there is no module {name!r}.") from None
            raise

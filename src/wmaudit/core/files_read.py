"""The files that the user's code reads, which count as part of it. Python's audit hook reports each one."""

import os
import sys
import sysconfig
import traceback
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from hashlib import file_digest
from importlib.util import source_from_cache
from pathlib import Path
from typing import Literal, NamedTuple

# "model" is the model or the agent that is audited, and "task" is all else. An "output" is no part of either.
Side = Literal["model", "task", "output"]

_WRITING = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_CALL_USERS_CODE = ("wmaudit.models.", "wmaudit.simulators.", "wmaudit.agents.", "wmaudit.planners.")
_NOT_AUDITED = ("wmaudit.simulators.", "wmaudit.agents.policies")
# Libraries count by their versions, and what the kernel shows is not stored anywhere.
_NOT_DATA = ("/proc/", "/sys/", "/dev/", sysconfig.get_path("stdlib"), str(Path(__file__).parents[1]))
_MOST_BYTES = 2**29  # that are read, in about a second. A larger file counts by its size and its time
_INSTALLED = {"site-packages", "dist-packages", "__pycache__"}


class File(NamedTuple):
    side: Side
    path: str  # as it was given, so that a relative one follows the working folder
    digest: str  # empty if there was no such file
    is_opened: bool = True  # if not, the code only names it, and may leave the reading to a compiled library


class FilesRead:
    """Those of one process, each as it was when it was first met."""

    def __init__(self) -> None:
        self.files: set[File] = set()
        self._met: set[tuple[Side, str, bool]] = set()
        self._told: set[File] = set()

    @contextmanager
    def watching(self) -> Iterator[None]:
        _install_hook()
        token = _watcher.set(self)
        try:
            yield
        finally:
            _watcher.reset(token)

    def note(self, side: Side, path: str, *, is_opened: bool = True) -> None:
        """Record a file. One that the user's code has made counts for nothing, now or later."""
        if (side, path, is_opened) in self._met or ("output", path, True) in self._met:
            return
        self._met.add((side, path, is_opened))
        whole = Path(path).absolute()
        if str(whole).startswith(_NOT_DATA) or _INSTALLED.intersection(whole.parts):
            return
        if side == "output":
            self.files |= {File(side, path, "")} if os.path.lexists(path) else set()
        elif (digest := _digest(path)) or is_opened:
            self.files.add(File(side, path, digest, is_opened))

    def news(self) -> set[File]:
        """Return the files met since the last call, for a worker to send. Forget temporary ones."""
        found = self.files - self._told
        gone = {file for file in found if file.digest and not os.path.lexists(file.path)}
        self.files -= gone
        self._told |= found - gone
        return found - gone


def changed(then: Collection[File], now: Collection[File]) -> list[str]:
    """Return the paths that hold something else than they did, and those of data that is read only now."""
    # Which modules are imported late depends on what the process did before.
    found = {file.path for file in now if file.is_opened and file.digest and not file.path.endswith(".py")}
    found -= {file.path for file in then}
    for file in then:
        digest = file.digest if file.side == "output" else _digest(file.path)
        if digest != file.digest and (digest or file.is_opened):
            found.add(file.path)
    return sorted(found - {file.path for file in (*then, *now) if file.side == "output"})


_watcher: ContextVar[FilesRead | None] = ContextVar("files read", default=None)


@cache
def _install_hook() -> None:
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[object, ...]) -> None:
    if event != "open" or not (watcher := _watcher.get()):
        return
    given, _, flags = arguments
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe(1))]
    ours = [name for name in modules if name.startswith("wmaudit.") and not name.startswith("wmaudit.demos")]
    is_users = bool(ours) and ours[0].startswith(_CALL_USERS_CODE) and "linecache" not in modules
    if is_users and isinstance(given, str | bytes | os.PathLike) and isinstance(flags, int):
        path = os.fsdecode(given)
        with suppress(ValueError):  # an import opens the compiled copy of a file that has not changed
            path = source_from_cache(path) if path.endswith(".pyc") else path
        caller = next((name for name in ours if not name.startswith("wmaudit.models.")), "")
        watcher.note(
            "output" if flags & _WRITING else "task" if caller.startswith(_NOT_AUDITED) else "model", path
        )


def _digest(path: str) -> str:
    with suppress(OSError, ValueError):
        if Path(path).is_file():  # to open a pipe would take what is meant for the user's code
            if (status := Path(path).stat()).st_size > _MOST_BYTES:
                return f"{status.st_size} bytes at {status.st_mtime_ns}"
            with Path(path).open("rb") as file:
                return file_digest(file, "blake2b").hexdigest()[:32]
    return ""

"""The errors that wmaudit raises on purpose."""

import ctypes
import os
import platform
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import TracebackType
from typing import NoReturn

_VERDICT_STATUSES, BAD_INPUT = (0, 1), 2


class InputError(ValueError):
    """An argument, file, model or reference cannot be audited. The message names the cause."""


class UserCodeError(InputError):
    """The user's own code raised. Its exception, with its traceback, is `__cause__`."""


@contextmanager
def no_exits() -> Iterator[None]:
    """Turn an exit into an error, around a whole audit. Nearer the call it would pass for a failed case."""
    try:
        with _no_silent_end():
            yield
    except SystemExit as stop:
        culprit, code = getattr(stop, "culprit", "Your code"), "" if stop.code is None else repr(stop.code)
        raise UserCodeError(f"{culprit} called sys.exit({code}), so the audit did not finish.") from stop


@contextmanager
def _no_silent_end() -> Iterator[None]:
    """Keep `os._exit` and C's `exit`, which raise nothing, from ending with a verdict's status."""
    leave, process, is_watching = os._exit, os.getpid(), True

    def check(status: int) -> None:
        if is_watching and status % 256 in _VERDICT_STATUSES and os.getpid() == process:
            os.write(2, b"Error: your code ended the process, so the audit did not finish.\n")
            leave(BAD_INPUT)

    def checked_exit(status: int) -> NoReturn:
        check(status)
        leave(status)

    with ExitStack() as stack:
        stack.callback(setattr, os, "_exit", leave)
        os._exit = checked_exit
        if (
            platform.system() == "Linux" and platform.libc_ver()[0] == "glibc"
        ):  # which can take a handler back
            libc, kind = ctypes.CDLL(None), ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int)
            handler = kind(lambda _, status: check(status))
            libc["__cxa_atexit"](handler, None, handler)
            stack.callback(libc["__cxa_finalize"], handler)
        try:
            yield
        finally:
            is_watching = False


class blaming:
    """A context that blames what is raised inside it on the user's code, such as "The model".

    It is a class because `contextlib.contextmanager` would add its own frames to the user's traceback.
    """

    def __init__(self, culprit: str) -> None:
        self._culprit = culprit

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, frames: TracebackType | None) -> None:
        if isinstance(error, SystemExit):
            vars(error).setdefault("culprit", self._culprit)
        if isinstance(error, Exception) and not isinstance(error, InputError):
            raise UserCodeError(f"{self._culprit} raised {type(error).__name__}: {error}") from error


def users_traceback(error: UserCodeError) -> str:
    """Return the traceback of the error's cause, from where the user's code begins."""
    cause, ours = error.__cause__, (str(Path(__file__).parents[1]), "<frozen ")
    if cause is None:
        return ""
    frames = cause.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith(ours):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(cause), cause, frames))


class renaming:
    """A step function may serve as the reference, and an environment as the model. Errors must name the role.

    A context that rewords the errors raised inside it. Like `blaming`, it adds no frames of its own.
    """

    def __init__(self, usual: str, actual: str) -> None:
        self._usual, self._actual = usual, actual

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, frames: TracebackType | None) -> None:
        if isinstance(error, InputError):
            error.args = (str(error).replace(self._usual, self._actual, 1),)


def naming(name: str | None) -> renaming:
    """Return a context in which errors say which of several models they are about."""
    return renaming("The model", "The model" if name is None else f"The model {name!r}")

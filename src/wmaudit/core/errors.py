"""The errors that wmaudit raises on purpose."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import TracebackType


class InputError(ValueError):
    """An argument, file, model or reference cannot be audited. The message names the cause."""


class UserCodeError(InputError):
    """The user's own code raised. Its exception, with its traceback, is `__cause__`."""


@contextmanager
def no_exits() -> Iterator[None]:
    """Around a whole audit. Nearer to the call, an exit would pass for a case that failed."""
    try:
        yield
    except SystemExit as stop:
        culprit, code = getattr(stop, "culprit", "Your code"), "" if stop.code is None else repr(stop.code)
        raise UserCodeError(f"{culprit} called sys.exit({code}), so the audit did not finish.") from stop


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
    """That of its cause, from where the user's code begins."""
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
    """A context in which errors say which of several models they are about."""
    return renaming("The model", "The model" if name is None else f"The model {name!r}")

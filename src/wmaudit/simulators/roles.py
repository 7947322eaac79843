"""A step function may serve as the reference, and an environment as the model. Errors must name the role."""

from types import TracebackType

from wmaudit.core.errors import InputError


class renaming:
    """A context that rewords the errors raised inside it. Like `blaming`, it adds no frames of its own."""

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

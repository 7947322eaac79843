"""Users' names, as they fit on an axis."""

from wmaudit.core.text import printable


def short(name: str, most: int) -> str:
    """The middle goes, since checkpoints' names often differ only at the end."""
    name = " ".join(printable(name).split())
    return name if len(name) <= most else f"{name[: most // 3]}…{name[most // 3 + 1 - most :]}"

"""Users' names, as they fit on an axis."""

from collections.abc import Sequence
from itertools import takewhile

from wmaudit.core.text import printable


def labels_of(names: Sequence[str], most: int) -> list[str]:
    """Each of at most about `most` characters, and all different."""
    labels = [" ".join(printable(name).split()) for name in names]
    if max(map(len, labels)) > most:
        # Checkpoints' names mostly differ in one place, so the words that all begin with go first.
        alike = takewhile(lambda letters: len(set(letters)) == 1, zip(*labels, strict=False))
        shared = len("".join(letters[0] for letters in alike).rstrip("0123456789."))
        if 4 < shared < min(map(len, labels)):
            labels = [f"…{label[shared:]}" for label in labels]
        labels = [label if len(label) <= most else f"{label[: most - 1]}…" for label in labels]
    if len(set(labels)) < len(labels):
        return [f"{place}: {label}" for place, label in enumerate(labels, 1)]
    return labels

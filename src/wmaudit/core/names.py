"""The user's models or policies, each under a name of its own."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from wmaudit.core.errors import InputError
from wmaudit.core.text import listing

_LONGEST_NAME = 200
_CHECKED_LABELS = 10_000


def named(given: Any, argument: str, noun: str, least: int, most: int) -> dict[str, Any]:
    """From a dict, or a list. A list's functions keep their own names if all differ; else it is numbered."""
    if hasattr(given, "items") and not isinstance(given, Mapping):  # such as a torch.nn.ModuleDict
        given = dict(given.items())
    # A torch.nn.Sequential is iterable too, but it is one network and no list of them.
    is_one = isinstance(given, str) or (callable(given) and type(given).__name__ != "ModuleList")
    if is_one or not isinstance(given, Iterable) or isinstance(given, set | frozenset):
        raise InputError(f"{argument} must be a list, or a dict from names, not {type(given).__name__}.")
    things = list(given.values() if isinstance(given, Mapping) else given)
    if not least <= len(things) <= most:
        raise InputError(f"Give from {least} to {most} {argument}, not {len(things):,}.")
    if isinstance(given, Mapping):
        names = [str(key) for key in given]
    else:
        names = [str(getattr(thing, "__name__", "<")) for thing in things]
        if len(set(names)) < len(names) or any(name.startswith("<") for name in names):
            names = [f"{noun} {number}" for number in range(len(things))]
    name, times = Counter(names).most_common(1)[0]
    if times > 1:
        raise InputError(f"{times} of the {argument} are named {name!r}.")
    if not all(0 < len(name.strip()) <= _LONGEST_NAME for name in names):
        raise InputError(f"The name of a {noun} must have from 1 to {_LONGEST_NAME} characters.")
    return dict(zip(names, things, strict=True))


def lookalikes(labels: Sequence[str], where: str) -> list[str]:
    """A sentence about labels that differ only as a slip of the hand would make them."""
    spellings = defaultdict(list)
    for text in labels if len(labels) <= _CHECKED_LABELS else ():
        spellings[unicodedata.normalize("NFKC", text).casefold().rstrip(".")].append(repr(text))
    return [
        f"{listing(alike)} are kept apart in {where}. If they are the same, spell them alike."
        for alike in spellings.values()
        if len(alike) > 1
    ][:1]

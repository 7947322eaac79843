"""MDPs from whatever users hold: files, Gymnasium ids and environments, arrays, and peers' objects."""

import re
from dataclasses import replace
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from wmaudit.core.errors import InputError
from wmaudit.core.text import listing
from wmaudit.mdp.model import MDP
from wmaudit.mdp.readers.arrays import read_npz
from wmaudit.mdp.readers.distributions import read_start
from wmaudit.mdp.readers.toy_text import read_environment
from wmaudit.mdp.readers.transition_list import read_transition_list

_ENVIRONMENT_ID = re.compile(r"([\w.]+:)?([\w-]+/)?[\w.-]+-v\d+\s*(,.*)?|[A-Z]\w*(,\s*\w+\s*=.*)?", re.DOTALL)


def read_mdp(source: Any, *, start: Any = None, layout: str | None = None) -> MDP:
    """One MDP from a transition list (`FILE#K` for model K of a family), an `.npz` file, a Gymnasium id or
    environment, a QuantEcon `DiscreteDP`, or a tuple `(transitions, rewards)`.

    `start` is a file, a mapping from states to probabilities, or an array.
    """
    members = read_family(source, layout)
    if len(members) > 1:
        raise InputError(
            f"{source} holds {len(members)} models ({listing(list(members), most=4)}), "
            "and one is needed here. "
            f"Pick it as in {source}#{next(iter(members))}."
        )
    (mdp,) = members.values()
    return mdp if start is None else replace(mdp, start=read_start(start, mdp.states))


def read_family(source: Any, layout: str | None = None) -> dict[str, MDP]:
    """The models of a family by label. A source that is no family gives one, labelled ""."""
    if isinstance(source, MDP):
        return {"": source}
    if isinstance(source, str | PathLike):
        return _read_named(str(fspath(source)), layout)
    if hasattr(source, "unwrapped"):
        return {"": read_environment(source)}
    if isinstance(source, tuple) and len(source) == 2:
        return {"": MDP.from_arrays(*source, layout=layout)}
    if all(hasattr(source, name) for name in ("Q", "R", "s_indices", "a_indices")):
        pairs = {"state_indices": source.s_indices, "action_indices": source.a_indices}
        return {"": MDP.from_arrays(source.Q, source.R, layout="quantecon", **pairs)}
    raise InputError(
        f"A {type(source).__name__} is no MDP. Give a file, a Gymnasium id, or arrays as "
        "wmaudit.mdp.MDP.from_arrays(transitions, rewards)."
    )


def _read_named(name: str, layout: str | None) -> dict[str, MDP]:
    if _is_file(name):
        return {"": read_npz(name, layout)} if name.lower().endswith(".npz") else read_transition_list(name)
    file, _, member = name.rpartition("#")
    if _is_file(file):
        return read_transition_list(file, member)
    if _ENVIRONMENT_ID.fullmatch(name):
        return {"": read_environment(name)}
    raise InputError(f"{name!r} is neither a file that exists nor a Gymnasium id such as FrozenLake-v1.")


def _is_file(name: str) -> bool:
    try:
        return Path(name).is_file()
    except OSError:  # a Gymnasium id that spells out a map is too long for a file name
        return False

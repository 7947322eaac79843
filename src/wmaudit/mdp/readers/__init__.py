"""MDPs from whatever users hold: files, Gymnasium ids and environments, arrays, and peers' objects."""

import re
from dataclasses import replace
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from wmaudit.core.errors import InputError
from wmaudit.core.text import listing
from wmaudit.mdp.model import MDP
from wmaudit.mdp.objective import names_of, with_objective
from wmaudit.mdp.readers.arrays import read_npz
from wmaudit.mdp.readers.cassandra import read_cassandra
from wmaudit.mdp.readers.distributions import read_start
from wmaudit.mdp.readers.lines import suffix_of
from wmaudit.mdp.readers.model_checkers import read_drn, read_explicit
from wmaudit.mdp.readers.toy_text import read_environment
from wmaudit.mdp.readers.transition_list import read_transition_list

_ENVIRONMENT_ID = re.compile(r"([\w.]+:)?([\w-]+/)?[\w.-]+-v\d+\s*(,.*)?|[A-Z]\w*(,\s*\w+\s*=.*)?", re.DOTALL)


_READERS = {".drn": read_drn, ".tra": read_explicit, ".mdp": read_cassandra, ".pomdp": read_cassandra}
_PRISM_PARTS = (".lab", ".srew", ".trew", ".sta")


def read_mdp(
    source: Any,
    *,
    start: Any = None,
    layout: str | None = None,
    terminal: Any = None,
    goal: Any = None,
    reward: str | None = None,
) -> MDP:
    """One MDP from a transition list (`FILE#K` for model K of a family), an `.npz` file, a Gymnasium id or
    environment, a QuantEcon `DiscreteDP`, or a tuple `(transitions, rewards)`.

    `start` is a file, a mapping from states to probabilities, or an array. A file may also be in
    PRISM's, Storm's or Cassandra's format. `terminal`, `goal` and `reward` are as for `audit_mdp`.
    """
    mdp = read_one(source, layout)
    mdp = with_objective(mdp, names_of(terminal, mdp, "terminal"), names_of(goal, mdp, "goal"), reward)
    return mdp if start is None else replace(mdp, start=read_start(start, mdp.states))


def read_one(source: Any, layout: str | None) -> MDP:
    members = read_family(source, layout)
    if len(members) > 1:
        raise InputError(
            f"{source} holds {len(members)} models ({listing(list(members), most=4)}), "
            "and one is needed here. "
            f"Pick it as in {source}#{next(iter(members))}."
        )
    return next(iter(members.values()))


def is_no_table(name: str) -> bool:
    return suffix_of(name) in (*_READERS, ".npz")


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
    if _is_file(name) and suffix_of(name) in _READERS:
        return {"": _READERS[suffix_of(name)](name)}
    if _is_file(name) and suffix_of(name) in (*_PRISM_PARTS, ".nm", ".pm", ".prism", ".jani"):
        how = (
            "Give the .tra file beside it" if suffix_of(name) in _PRISM_PARTS else "Export it as .drn or .tra"
        )
        raise InputError(f"{name} lists no transitions. {how}.")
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

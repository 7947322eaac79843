"""What counts in an MDP: which of its reward models, which states end it, or only reaching a goal."""

from collections.abc import Iterable
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from wmaudit.core.errors import InputError
from wmaudit.core.table import Table, plain_label
from wmaudit.core.text import listing
from wmaudit.mdp.model import MDP, Mask, ending_at, ending_on_entry


def names_of(given: Any, reference: MDP, what: str) -> list[str] | None:
    """Reads labels or states from a text with commas, a file with the column `state`, a list or a mask."""
    if given is None:
        return None
    if isinstance(given, str | PathLike):
        if len(str(given)) < 250 and Path(given).is_file():
            table = Table(given, ["state", "idstate", what])
            labels, (codes,) = table.labels(table.require("state", "idstate"))
            flagged = table.flags(column) if (column := table.find(what)) else slice(None)
            return [labels[code] for code in codes[flagged]]
        given = [given] if given in reference.states else str(given).split(",")
    items = list(given) if isinstance(given, Iterable) else [given]
    if items and all(isinstance(item, bool | np.bool_) for item in items):
        if len(items) != len(reference.states):
            raise InputError(
                f"The mask {what} has {len(items):,} entries, for {len(reference.states):,} states."
            )
        return [state for state, is_in in zip(reference.states, items, strict=True) if is_in]
    return [plain_label(str(item).strip()) for item in items]


def with_objective(
    mdp: MDP, terminal: list[str] | None = None, goal: list[str] | None = None, reward: str | None = None
) -> MDP:
    if goal is not None and reward is not None:
        raise InputError(
            "--goal asks for the chance of reaching it, and pays no reward. For that, use --terminal."
        )
    if goal is not None and mdp.ending.any():
        raise InputError(
            f"{mdp.name} has transitions that end the episode, and those keep no next state, so --goal "
            "cannot tell whether they reach it. Pay 1 for reaching the goal instead."
        )
    mdp = mdp if goal is not None else _paying(mdp, reward)
    if terminal is not None:
        ends = _among(mdp, terminal)[:, None]
        mdp = replace(mdp, rewards=np.where(ends, 0.0, mdp.rewards), available=mdp.available & ~ends)
        mdp = ending_at(mdp, ends)
    if goal is None:
        return mdp
    # Arriving pays. An episode that begins in a goal is paid at once.
    goals = _among(mdp, goal)
    mdp = ending_at(replace(mdp, available=mdp.available | goals[:, None]), goals[:, None])
    mdp = ending_on_entry(mdp, goals)
    return replace(mdp, rewards=mdp.ending, reward_models=None)


def _paying(mdp: MDP, reward: str | None) -> MDP:
    if (models := mdp.reward_models) is None:
        return mdp
    if reward in models or (len(models) == 1 and (reward is None or "" in models)):
        rewards = models.get(reward or "", next(iter(models.values())))
        return replace(mdp.with_rewards(rewards), name=mdp.name)
    labels = listing([repr(label) for label in mdp.labels], most=12) or "none"
    goal = f"for the chance of reaching some states, name them with --goal. Its labels are {labels}."
    if not models:
        raise InputError(f"{mdp.name} has no rewards. To ask {goal}")
    raise InputError(
        f"{mdp.name} has the rewards {listing(list(map(repr, models)))}. Pick one with --reward. Or, {goal}"
    )


def _among(mdp: MDP, names: list[str]) -> Mask:
    found, place = np.zeros(len(mdp.states), bool), {state: at for at, state in enumerate(mdp.states)}
    for name in names:
        if name not in mdp.labels and name not in place:
            raise InputError(
                f"{mdp.name} has no state or label {name!r}. It has "
                f"{listing([*mdp.labels, *mdp.states], most=12)}."
            )
        found[np.asarray(mdp.labels[name], int) if name in mdp.labels else place[name]] = True
    return found

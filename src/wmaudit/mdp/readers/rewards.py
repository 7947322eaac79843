"""Rewards from a table of their own: by state, by state and action, by next state, or by transition."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np

from wmaudit.core.errors import InputError
from wmaudit.core.table import Table, plain_label
from wmaudit.core.text import listing
from wmaudit.mdp.model import MDP, Floats, Indices, Mask, ending_at, positions, sums_to_one
from wmaudit.mdp.readers.arguments import ACTION, NEXT_STATE, STATE, positions_among, with_objective

_KEYS = {"state": STATE, "action": ACTION, "next state": NEXT_STATE}
_REWARD = ("reward", "rewards", "r")


class _RewardFile:
    """Its labels must be those of the `sides`, though each side may lack some. What it omits pays 0."""

    def __init__(self, source: Any, sides: Sequence[MDP], na_values: Any = None) -> None:
        states = list(dict.fromkeys(state for side in sides for state in side.states))
        actions = list(dict.fromkeys(action for side in sides for action in side.actions))
        expected = [*STATE, *ACTION, *NEXT_STATE, *_REWARD, "value"]
        table = Table(source, expected, na_values=na_values)
        self._name, self._known = table.name, {"state": states, "action": actions, "next state": states}
        keys = {}
        for role, names in _KEYS.items():
            if column := table.find(*names):
                labels, (codes,) = table.labels(column)
                keys[role] = positions_among(labels, self._known[role], table.name, role)[codes]
        if not keys:
            table.require(*STATE)
        by_action = [column for column in table.columns if plain_label(column) in actions]
        if by_action[1:] and "action" not in keys:  # a column for each action, of which `R` may be one
            keys = {role: np.tile(codes, len(by_action)) for role, codes in keys.items()}
            keys["action"] = np.repeat(positions([*map(plain_label, by_action)], actions), table.rows)
            rewards = np.concatenate([table.ratios(column, missing=True) for column in by_action])
        else:
            column = table.find(*_REWARD) or table.find("value") or table.require("reward")
            rewards = table.ratios(column, missing=True)
        self._roles = [role for role in _KEYS if role in keys]
        rewards[np.isnan(rewards)] = np.inf  # listed, and missing
        self._entries, first, which = np.unique(self._flat(keys), return_index=True, return_inverse=True)
        self._rewards = rewards[first]
        for row in np.flatnonzero(rewards != self._rewards[which])[:1]:
            cause = f"an earlier row has another reward for this {listing(self._roles)}"
            raise table.error(row % table.rows, f"{cause}. Only state, action and next_state tell rows apart")

    def _flat(self, keys: dict[str, Indices]) -> Indices:
        sizes = [len(self._known[role]) for role in self._roles]
        return np.asarray(np.ravel_multi_index([keys[role] for role in self._roles], sizes))

    def _paid(self, mdp: MDP, pairs: Indices, successors: Indices | None = None) -> Floats:
        """Looks up each step's reward. It is NaN where the file has no row, and inf for a missing cell."""
        state, action = (
            positions(mdp.states, self._known["state"]),
            positions(mdp.actions, self._known["action"]),
        )
        keys = {"state": state[pairs // len(action)], "action": action[pairs % len(action)]}
        entries = self._flat(keys if successors is None else keys | {"next state": state[successors]})
        at = np.minimum(np.searchsorted(self._entries, entries), len(self._entries) - 1)
        return np.where(self._entries[at] == entries, self._rewards[at], np.nan)

    def exits(self, mdp: MDP, terminal: Mask) -> Mask:
        """Marks the pairs by which the file pays in a terminal state, as it often does in a goal."""
        paid = np.full(mdp.rewards.shape, np.nan)
        if "state" in self._roles and "next state" not in self._roles:
            pairs = np.flatnonzero(np.repeat(terminal, len(mdp.actions)))
            paid.flat[pairs] = self._paid(mdp, pairs)
        return np.asarray(np.isfinite(paid) & np.nan_to_num(paid, posinf=0).any(axis=1, keepdims=True))

    def paying(self, mdp: MDP) -> MDP:
        """Returns the MDP with these rewards in place of its own."""
        pairs = np.flatnonzero(mdp.available)
        if "next state" in self._roles:
            steps = (mdp.transitions if mdp.arrivals is None else mdp.arrivals).tocoo()
            if not sums_to_one(steps.sum(axis=1)[pairs], len(mdp.states)).all():
                raise InputError(
                    f"{self._name} pays by the next state, and {mdp.name} has transitions that end the "
                    "episode and keep none. Give the rewards by state and action."
                )
            kept = mdp.available.flat[steps.row]
            pairs, chances = steps.row[kept].astype(np.intp), steps.data[kept]
            paid = self._paid(mdp, pairs, steps.col[kept].astype(np.intp))
        else:
            chances, paid = np.ones(len(pairs)), self._paid(mdp, pairs)
        for state, action in (divmod(pair, len(mdp.actions)) for pair in pairs[np.isinf(paid)][:1]):
            raise InputError(
                f"{self._name} has a missing cell where action {mdp.actions[action]!r} in state "
                f"{mdp.states[state]!r} needs a reward. If that pays nothing, write 0."
            )
        rewards = np.bincount(pairs, chances * np.nan_to_num(paid), mdp.rewards.size)
        rest = " A step that it does not list pays 0." if np.isnan(paid).any() else ""
        note = f"{self._name} pays each step by its {listing(self._roles)}.{rest}"
        mdp = replace(mdp.with_rewards(rewards.reshape(mdp.rewards.shape)), name=mdp.name)
        return replace(mdp, notes=(*mdp.notes, note))


def with_objectives(
    sides: Sequence[MDP], files: Sequence[Any], na_values: Any, **objective: Any
) -> list[MDP]:
    """Gives the sides their endings and rewards. `files` holds each one's reward file, or None."""
    if not all(isinstance(file, str | PathLike | None) for file in files):
        raise InputError("A reward file is given by its path. For an array, use MDP.with_rewards.")
    if objective["goal"] is not None and any(files):
        raise InputError(
            "--goal asks for the chance of reaching it, and pays no reward. Leave one of them out."
        )
    ended = [
        with_objective(replace(side, reward_models=None) if file else side, **objective)
        for side, file in zip(sides, files, strict=True)
    ]
    read = {file: _RewardFile(file, ended, na_values) for file in dict.fromkeys(files) if file}
    if not read:
        return ended
    acting = {side.states[at] for side in ended for at in np.flatnonzero(side.available.any(axis=1))}
    for at, side in enumerate(ended):
        terminal = np.array([state not in acting for state in side.states])
        if (exits := np.any([file.exits(side, terminal) for file in read.values()], axis=0)).any():
            notes = (*side.notes, "A terminal state pays its reward once, and then the episode ends.")
            side = ending_at(replace(side, available=side.available | exits, notes=notes), exits)
        ended[at] = read[files[at]].paying(side) if files[at] else side
    return ended

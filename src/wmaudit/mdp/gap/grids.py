"""Whether an MDP is a walk on a grid, and if so its map, for a page to draw policies on."""

import re

import numpy as np

from wmaudit.core.arrays import Array
from wmaudit.core.stored import Json
from wmaudit.mdp.model import MDP

_STATES = range(9, 901)
_WAYS = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}
_SYNONYMS = {"north": "up", "south": "down", "west": "left", "east": "right"}
_PAIR = re.compile(r"\D*?(-?\d{1,4})\D+?(-?\d{1,4})\D*")


def grid_of(mdp: MDP) -> Json | None:
    """Finds the map of an MDP whose states are named by two numbers, or are numbered row by row."""
    moves = mdp.transitions.tocoo() if len(mdp.states) in _STATES else None
    if moves is None or not moves.nnz:
        return None
    state, action = np.divmod(moves.row, len(mdp.actions))
    if (cells := _cells(mdp.states, np.abs(moves.col - state))) is None:
        return None
    steps = cells[moves.col] - cells[state]
    lengths = np.abs(steps).sum(axis=1)
    if (lengths == 1).sum() < 0.6 * (lengths > 0).sum():
        return None
    drifts = np.zeros((len(mdp.actions), 2))
    np.add.at(drifts, action, steps * (moves.data * (lengths == 1))[:, None])

    # The map is turned until the actions that are named after a way point that way.
    named = np.array([_WAYS.get(_SYNONYMS.get(name.lower(), name.lower()), (0, 0)) for name in mdp.actions])
    turns = [np.diag([a, b])[::swap] for swap in (1, -1) for a in (1, -1) for b in (1, -1)]
    turn = max(turns, key=lambda turn: float((drifts @ turn * named).sum()))
    cells, pulls = cells @ turn, drifts @ turn @ np.array(list(_WAYS.values())).T
    ways = [list(_WAYS)[row.argmax()] if row.max() > 0.2 * pulls.max() else None for row in pulls]
    cells = cells - cells.min(axis=0)
    if not set(ways) >= set(_WAYS) or (cells.max(axis=0) + 1).prod() > 4 * len(cells):
        return None
    goes_on = np.bincount(state, moves.col != state, len(cells)) > 0
    return {
        "cells": dict(zip(mdp.states, cells, strict=True)),
        "ways": dict(zip(mdp.actions, ways, strict=True)),
        "marks": {name: "■" for name, is_open in zip(mdp.states, goes_on, strict=True) if not is_open}
        | mdp.marks,
    }


def _cells(states: tuple[str, ...], jumps: Array) -> Array | None:
    if all(pairs := [_PAIR.fullmatch(name[:40]) for name in states]):
        cells = np.array([list(map(int, pair.groups())) for pair in pairs if pair])
        return cells if len(np.unique(cells, axis=0)) == len(cells) else None
    if states != tuple(map(str, range(len(states)))) or not (jumps > 1).any():
        return None
    width = int(np.bincount(jumps[jumps > 1]).argmax())
    return np.column_stack(np.divmod(np.arange(len(states)), width))

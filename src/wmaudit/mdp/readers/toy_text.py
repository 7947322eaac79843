"""Gymnasium environments that publish their transitions as `P`."""

from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from wmaudit.core.errors import InputError
from wmaudit.mdp.model import MDP
from wmaudit.mdp.tables import END, distribution, from_transitions


def read_environment(source: Any) -> MDP:
    if not isinstance(source, str):
        return _read(source.spec.id if source.spec else type(source.unwrapped).__name__, source)
    from wmaudit.core.environments import make_environment

    with closing(make_environment(source)) as environment:
        return _read(source, environment)


def _read(name: str, environment: Any) -> MDP:
    import gymnasium

    inner = environment.unwrapped
    if not hasattr(inner, "P"):
        raise InputError(
            f"{name} publishes no transition table (P), so it cannot be read as a finite MDP. "
            "To audit a model against a simulator, use `wmaudit planner`."
        )
    if getattr(inner, "fickle_passenger", False):
        raise InputError(
            f"{name}: Taxi's transition table (P) omits the fickle passenger, so it is not this MDP."
        )
    while environment is not inner:
        if isinstance(environment, gymnasium.RewardWrapper | gymnasium.ActionWrapper):
            raise InputError(
                f"{name}: the transition table (P) omits the wrapper {type(environment).__name__}."
            )
        environment = environment.env

    def items(table: Any) -> Any:
        return table.items() if hasattr(table, "items") else enumerate(table)

    try:
        states = {state: index for index, (state, _) in enumerate(items(inner.P))}
        actions: dict[Any, int] = {}
        entries = [
            (
                states[state],
                actions.setdefault(action, len(actions)),
                END if ends else states[to],
                chance,
                pay,
            )
            for state, choices in items(inner.P)
            for action, outcomes in items(choices)
            for chance, to, pay, ends in outcomes
        ]
        columns = np.array(entries, dtype=float).reshape(-1, 5).T
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{name}: P[state][action] must list (probability, next state, reward, terminated): {error!r}."
        ) from None
    state, action, successor = columns[:3].astype(np.intp)
    fields = from_transitions(
        name,
        [str(label) for label in states],
        [str(label) for label in actions],
        state=state,
        action=action,
        successor=successor,
        probability=columns[3],
        reward=columns[4],
    )
    mdp = MDP(**fields, marks=_marks(inner, len(states)))
    start = getattr(inner, "initial_state_distrib", None)
    if start is None:
        return mdp
    return replace(mdp, start=distribution(start, len(states), f"{name}: the start distribution"))


def _marks(inner: Any, states: int) -> dict[str, str]:
    """FrozenLake's holes and goal, and CliffWalking's."""
    tiles = np.ravel(getattr(inner, "desc", ())).astype(str)
    if hasattr(inner, "_cliff"):
        tiles = np.append(np.where(inner._cliff, "H", "").ravel()[:-1], "G")
    return {
        str(at): str(tile) for at, tile in enumerate(tiles) if len(tiles) == states and tile in ("H", "G")
    }

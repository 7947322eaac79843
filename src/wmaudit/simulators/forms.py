"""The forms in which users give a reference."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from wmaudit.core.errors import InputError
from wmaudit.simulators.foreign import as_gymnasium
from wmaudit.simulators.functions import BatchedReference, FunctionSimulator
from wmaudit.simulators.opening import EnvironmentSpec, opened
from wmaudit.simulators.reference import Reference
from wmaudit.simulators.starts import SetState


class Environment:
    """A simulator, as the reference or as the model.

    Args:
        make: An id, a simulator, or a function of no arguments that makes one.
        set_state: `set_state(env, start)` puts the unwrapped environment, just reset, into a state, and
            returns its observation there. A reference is passed each of the audit's `starts`, and a model
            is passed observations. Most of Gymnasium's own environments need none.
        action_space: A Gymnasium space, for a simulator that declares none.
    """

    def __init__(
        self, make: EnvironmentSpec, *, set_state: SetState | None = None, action_space: Any = None
    ) -> None:
        if set_state is not None and not callable(set_state):
            raise InputError(f"set_state must be a function, set_state(env, start), not {set_state!r}.")
        self._make = make if action_space is None else partial(opened, make, as_gymnasium(action_space))
        self._set_state = set_state


ReferenceSpec = EnvironmentSpec | Environment | FunctionSimulator


def open_reference(spec: ReferenceSpec, starts: Sequence[Any] | None = None) -> Reference:
    if isinstance(spec, FunctionSimulator):
        return BatchedReference(spec, starts)
    if isinstance(spec, Environment):
        return Reference(spec._make, starts, spec._set_state)
    return Reference(spec, starts)

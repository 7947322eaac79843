"""References: what a plan really earns."""

from collections.abc import Sequence
from typing import Any

from wmaudit.simulators.functions import BatchedReference, FunctionSimulator
from wmaudit.simulators.opening import Environment, EnvironmentSpec
from wmaudit.simulators.reference import Reference

__all__ = ["Environment", "FunctionSimulator"]


ReferenceSpec = EnvironmentSpec | Environment | FunctionSimulator


def open_reference(spec: ReferenceSpec, starts: Sequence[Any] | None = None) -> Reference:
    if isinstance(spec, FunctionSimulator):
        return BatchedReference(spec, starts)
    if isinstance(spec, Environment):
        return Reference(spec._make, starts, spec._set_state)
    return Reference(spec, starts)

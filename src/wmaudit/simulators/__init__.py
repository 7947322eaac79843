"""References: what a plan really earns."""

from collections.abc import Sequence
from typing import Any, cast

from wmaudit.simulators.functions import BatchedReference, FunctionSimulator
from wmaudit.simulators.opening import Environment, EnvironmentSpec
from wmaudit.simulators.reference import Reference

__all__ = ["Environment", "FunctionSimulator"]


ReferenceSpec = EnvironmentSpec | Environment | FunctionSimulator


def open_reference(spec: ReferenceSpec, starts: Sequence[Any] | None = None) -> Reference:
    if (opening := getattr(type(spec), "_as_reference", None)) is not None:  # a log, or its worlds
        return cast(Reference, opening(spec, starts))
    if isinstance(spec, FunctionSimulator):
        return BatchedReference(spec, starts)
    if isinstance(spec, Environment):
        return Reference(spec._make, starts, spec._set_state)
    return Reference(spec, starts)

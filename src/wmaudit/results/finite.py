"""The stored reports of `mdp` and `logs`, as typed results."""

from collections.abc import Sequence
from typing import Any

from wmaudit.core.stored import Json
from wmaudit.results.records import Number, Size, Text
from wmaudit.results.schema import Result, Settings


class FiniteResult(Result):
    """What `mdp` and `logs` both say of a finite state space."""

    states: list[str]
    actions: list[str]
    distance: Number
    distance_at: Json | None
    safe_horizon: float | None
    safe_horizon_reason: str | None
    safe_horizons: list[Json]


class MdpSettings(Settings):
    model: str
    reference: str
    discount: float
    horizon: Size


class MdpResult(FiniteResult):
    settings: MdpSettings
    policy_set: str
    gap: Json
    loss: Json | None
    witness: Json | None
    grid: Json | None
    optimal: Json
    generic_bound: Number
    value_equivalence: list[Json] | None
    certificate: Json | None
    differs: list[Any]
    notes: list[str]
    start: list[Any]
    incumbent: Json | None = None
    family: Sequence[Json] = ()
    shown: Text = ""
    sweep: Sequence[Json] = ()
    paper: Json | None = None


class LogsSettings(Settings):
    log: str
    model: str | None
    discount: float
    confidence: float


class LogsResult(FiniteResult):
    settings: LogsSettings
    data: Json
    recommended: str
    incumbent: str
    policy: list[Any]
    value: Json
    improvement: Json | None
    policies: list[Json]
    rankings: list[Json]
    assumptions: list[Json]
    doubts: list[str]
    undeclared: list[str]
    best_true: float | None
    distance_lower: float | None
    untried_pairs: int
    planning_discounts: list[Json]
    more_needed: Any
    more_data: list[Json]
    more_data_visits: int
    horizon_study: Json | None = None

"""Each audit's own keys. The docs give their meaning, and what their rows hold."""

from typing import Any, NotRequired, TypedDict

from wmaudit.core.stored import Json


class Results(TypedDict):
    checks: list[Any]
    cases: list[Json]


class Harm(TypedDict):
    loss: Any
    share: Any
    against: str
    yardstick: Any
    is_lower_bound: bool
    reference_skipped: str | None
    over: NotRequired[str]


class PlannerFigures(TypedDict):
    harm: Harm | None
    budgets: list[Json]
    baseline: Any
    search: Json | None
    inverted_cases: int | None
    challenge: Json | None
    hindsight: Json | None
    rare_starts: Json | None
    hunt: Json | None
    cases: list[Json]


class PlannerResults(PlannerFigures):
    checks: list[Any]
    noisy: bool
    has_unit: bool
    nested: bool
    starts: Any
    restores: bool
    cache: Json | None
    failed_cases: list[Json]
    worst: list[Json]
    diagnosis: Any
    closed_loop: Json | None
    ensemble: Json | None
    planners: list[Json]
    error_rate: Json | None
    is_pending: bool


class PoliciesResults(Results):
    harm: Harm
    policies: list[Json]
    inversions: Json
    parting: Json | None
    selection: Json


class CompareResults(Results):
    compared: str
    choice: str | None
    contenders: Any
    ranking: list[Json]
    retraining: Json | None
    identification: Json | None
    tried: list[Json]
    skipped: list[Json]


class AgentResults(Results):
    harm: Harm
    budgets: list[Json]
    baseline: Json
    parting: Json | None
    endings: Json
    worst: list[Json]
    parts: Json | None
    overruled: Json | None
    reused: Json | None
    real_episodes: int
    branches: int
    failed_cases: list[Json]

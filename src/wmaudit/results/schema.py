"""A stored report as a typed result, with one class for each kind."""

from collections.abc import Sequence
from typing import Any, Self

from pydantic import Field, model_validator

from wmaudit.core.findings import Finding
from wmaudit.core.stored import VERDICTS, Json
from wmaudit.results import records
from wmaudit.results.records import Number, Record, Size, Text


class Settings(Record):
    tolerance: Number
    tolerance_is_default: bool = False
    seed: int | None = None
    sequential: bool = False


class Result(Record):
    format: int
    audit: str
    verdict: str
    summary: str
    next_steps: list[str]
    findings: list[Finding]
    settings: Settings
    versions: dict[str, str]
    migrated_from: int | None = None  # the format that it was stored in

    @model_validator(mode="after")
    def _is_known(self) -> Self:
        if self.verdict not in VERDICTS.get(self.audit, ()):
            raise ValueError(f"the verdict {self.verdict!r} of the audit {self.audit!r} is unknown")
        return self


class ExperimentSettings(Settings):
    model: str
    reference: str
    cases: int
    discount: float
    costs: bool
    outcome: str
    warm_up: Size
    max_real_steps: int | None = None
    planner: Text = ""
    budgets: Sequence[records.Budget] = ()
    budget: records.Budget = None
    horizon: Size = 0
    episode_steps: Size = 0
    replan_every: Size = 0
    choosing_cases: Size = 0
    plan_discount: float | None = None
    check_only: bool = False
    oracle: bool = False
    ordered: bool = False
    unit: bool = True


class ExperimentResult(Result):
    """Of any audit that runs a reference. A report of the checks alone has no more than this."""

    settings: ExperimentSettings
    checks: list[records.Check]
    harm: records.Harm | None = None
    claims: Sequence[records.Claim] = ()
    error_rate: records.ErrorRate | None
    real_steps: int | None = None
    real_episodes: int | None = None
    left_out: Sequence[str] = ()
    repair: records.Repair | None = None
    cases: Sequence[records.Case] = ()
    failed_cases: Sequence[records.FailedCase] = ()
    is_pending: bool = False
    starts: Any = None
    worst: Sequence[Json] = ()
    films: Sequence[Json] = ()
    no_films: Text = ""
    challenge: Json | None = None
    rare_starts: Json | None = None
    hindsight: Json | None = None
    resumed: Json | None = None


class AgentResult(ExperimentResult):
    harm: records.Harm
    budgets: list[records.AgentBudget]
    baseline: records.Baseline
    parting: Json | None
    endings: Json
    parts: Json | None
    overruled: Json | None


class PlannerResult(ExperimentResult):
    budgets: list[records.PlannerBudget]
    baseline: records.Baseline
    planners: list[records.Planner]
    noisy: bool
    has_unit: bool
    nested: bool
    search: Json | None
    diagnosis: Json | None
    hunt: Json | None
    closed_loop: Json | None


class PoliciesResult(ExperimentResult):
    policies: list[records.Policy]
    inversions: Json
    parting: Json | None
    selection: Json


class CompareResult(ExperimentResult):
    compared: str
    ranking: list[records.Ranked]
    choice: str | None
    contenders: list[str] | None
    retraining: Json | None
    identification: Json | None
    tried: list[Json]
    skipped: list[Json]


class SequentialResult(ExperimentResult):
    harm: records.Harm
    sequential: records.Sequential
    real_episodes: int


class ScoresSettings(Settings):
    table: str | None
    model: Json
    reference: str
    by: str | None
    confidence: float
    lower_is_better: str | None
    different_scales: bool
    top: list[int]


class ScoresResult(Result):
    settings: ScoresSettings
    question: str
    harm: records.Harm | None = None
    groups: list[Json]
    models: list[Json]
    gap: Number
    gap_interval: Json
    inversions: Json
    worst_pairs: list[Json]
    established_pairs: list[Json]
    comparisons: list[Json]
    next_trial: Json | None
    notes: list[str]
    # An empty sheet of trials has none of these.
    reference_uncertainty: Text = ""
    order_of_concern: Sequence[int] = ()
    points: Sequence[Json] = ()
    missing: Json = Field(default_factory=dict)

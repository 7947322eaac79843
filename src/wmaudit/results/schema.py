"""A stored report as a typed result: what all audits share, and those that run a reference."""

from collections.abc import Sequence
from typing import Any, Literal, Self

from pydantic import model_validator

from wmaudit.core.findings import Finding
from wmaudit.core.stored import VERDICTS
from wmaudit.results import causes, choices, episodes, records, searches
from wmaudit.results.constraints import Caution, Constraint, Safety
from wmaudit.results.records import Number, Record, Size, Text

_PROBES = "challenge", "rare_starts", "hindsight"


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
    repeats: Size = 0
    choosing_cases: int = 0
    plan_discount: float | None = None
    check_only: bool = False
    one_step: bool = False  # a design is scored, with no observation
    oracle: bool = False
    ordered: bool = False
    unit: bool = True
    starts: Any = None
    yardstick: str | float | None = None
    action_bounds: tuple[records.Action, records.Action] | None = None
    outcome_range: tuple[float, float] | None = None
    optimism_tolerance: float | None = None  # an agent's tolerance, shared out over the plans of an episode
    margins: dict[str, float] = {}  # of each constraint that the agent plans under
    max_cost: float | None = None


class ExperimentResult(records.Judged, Result):
    """The result of any audit that runs a reference. A report of the checks alone has no more than this."""

    settings: ExperimentSettings
    checks: list[records.Check]
    harm: records.Harm | None = None
    claims: Sequence[records.Claim] = ()
    constraints: Sequence[Constraint] = ()
    safety: Safety | None = None
    error_rate: records.ErrorRate | None
    real_steps: int | None = None
    real_episodes: int | None = None
    left_out: Sequence[str] = ()
    repair: records.Repair | None = None
    cases: Sequence[records.Case] = ()
    failed_cases: Sequence[records.FailedCase] = ()
    is_pending: bool = False
    action_box: Text = ""  # the actions that were allowed, in words
    model_repeats: bool = True  # if not, it draws from a generator that no seed reaches
    starts: Any = None
    worst: Sequence[episodes.Worst] = ()
    films: Sequence[records.Film] = ()
    no_films: Text = ""
    challenge: records.Probe | None = None
    rare_starts: records.Probe | None = None
    hindsight: records.Probe | None = None
    resumed: records.Reuse | None = None
    is_correctable: bool = True  # `fix` would take this model and planner
    cause: causes.Cause | None = None
    gains: Sequence[causes.Gain] = ()
    effects: Sequence[causes.Effect] = ()
    rollouts: causes.Rollouts | None = None

    @model_validator(mode="before")
    @classmethod
    def _without_older_probes(cls, stored: Any) -> Any:
        """Format 1 has other figures under these keys. The report keeps them, and its findings give them."""
        is_older = isinstance(stored, dict) and stored.get("migrated_from")
        return stored | {key: None for key in _PROBES if key in stored} if is_older else stored


class AgentResult(ExperimentResult):
    harm: records.Harm
    budgets: list[searches.AgentBudget]
    baseline: searches.Baseline
    traits: searches.Traits = searches.Traits()
    promises: searches.Promises | None = None
    search_gain: records.Figure | None = None  # of the largest budget over the smallest
    parting: episodes.Parting | None
    endings: searches.Endings
    worst: Sequence[episodes.WorstEpisode] = ()
    parts: searches.Parts | None
    overruled: searches.Overruled | None
    reused: records.Reuse | None = None
    branches: int = 0


class PlannerResult(searches.PlannerFigures, ExperimentResult):
    baseline: searches.Baseline
    traits: searches.Traits = searches.Traits()
    planners: list[searches.Planner]
    noisy: bool
    has_unit: bool
    restores: bool | None = None
    worst: Sequence[episodes.WorstPlan] = ()
    diagnosis: searches.Diagnosis | None
    hunt: searches.Hunt | None
    ensemble: searches.Ensemble | None = None
    outlier: searches.Outlier | None = None
    conduct: searches.Conduct | None = None
    asked_horizon: int = 0
    truncated_after: int | None = None  # the fewest steps after which the reference cut an episode short
    cache: dict[str, int] | None = None


class PoliciesResult(ExperimentResult):
    policies: list[choices.Policy]
    inversions: choices.Inversions
    parting: choices.CheckpointParting | None
    selection: choices.Selection


class CompareResult(ExperimentResult):
    compared: Literal["models", "agents", "remedies"]
    ranking: list[choices.Ranked]
    choice: str | None
    contenders: list[str] | None
    pick: choices.Pick | None = None
    retraining: choices.Retraining | None
    identification: choices.Identification | None
    tried: list[choices.Tried]
    skipped: list[choices.Skipped]

    @property
    def is_chosen(self) -> bool:
        """Whether the evidence supports using the choice. Sequential trials name one before it does."""
        return self.pick.is_settled if self.pick else bool(self.choice)


class FixResult(ExperimentResult):
    """`after` is of the corrected agent, whether or not that was handed back."""

    before: records.Figure
    after: records.Figure
    gain: records.Figure
    correction: choices.Correction
    caution: Caution | None = None
    starts_repeat: bool
    real_episodes: int


class SequentialResult(ExperimentResult):
    """The result of an agent, a planner or policies, tried one real episode at a time."""

    harm: records.Harm
    sequential: choices.Sequential
    pick: Text = ""  # the policy that the model scores highest
    real_episodes: int
    budgets: Sequence[searches.BudgetRow] = ()
    policies: Sequence[choices.Policy] = ()

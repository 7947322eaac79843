"""The figures and rows that reports are made of. docs/keys.md gives their meaning."""

import math
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict

from wmaudit.core.stored import Json
from wmaudit.core.text import number, with_limits


def _null_as(default: object) -> BeforeValidator:
    return BeforeValidator(lambda value: default if value is None else value)


Number = Annotated[float, _null_as(math.nan)]  # what is infinite or undefined is stored as null
Size = Annotated[int, _null_as(0)]  # 0 where it does not apply
Text = Annotated[str, _null_as("")]
Budget = int | float | None  # an agent of the user's may have any number, or none


class Record(BaseModel):
    """It keeps keys that it does not declare, since a later release may add some."""

    model_config = ConfigDict(extra="allow", frozen=True, defer_build=True)


class Figure(Record):
    """A mean over cases, with its standard error and 95% interval. `reason` explains any NaN."""

    mean: Number
    lower: Number
    upper: Number
    se: Number = math.nan
    reason: Text = ""

    @property
    def is_known(self) -> bool:
        return not math.isnan(self.mean)

    def text(self, form: str = "{} [{}, {}]", shown: Callable[[Any], str] = number) -> str:
        return with_limits(vars(self), form, shown)


UNKNOWN = Figure(mean=math.nan, lower=math.nan, upper=math.nan)
OptionalFigure = Annotated[Figure, _null_as(UNKNOWN)]


class Harm(Record):
    loss: Figure
    share: Figure
    yardstick: Figure
    against: Literal["reference", "given", "best-rival"]
    is_lower_bound: bool
    reference_skipped: Text
    over: Text = ""


class Claim(Record):
    kind: str
    name: str
    arm: str | None
    rival: str | None
    figure: Figure
    threshold: Number
    established: bool


class ErrorRate(Record):
    level: float
    is_exact: bool
    conditions: str
    unseen: float | None = None
    looks: Size = 0


class Check(Record):
    name: str
    status: Literal["passed", "failed", "skipped"]
    detail: str


class Repair(Record):
    kind: str
    detail: str
    code: Text
    error_of: str
    error_before: Number
    error_after: Number
    gain: Figure
    cases: Size


class Case(Record):
    """Each list has a place for every budget, policy or model."""

    case: int
    seed: int
    executed: list[float | None]
    predicted: Sequence[float | None] = ()
    inversion: Sequence[float | None] = ()
    promised: Sequence[float | None] = ()
    realised: Sequence[float | None] = ()
    searched_from: int = 0  # these two are the range of cases that shared its batches
    searched_among: int = 0


class FailedCase(Record):
    case: int
    seed: int
    kind: str
    message: str


class Baseline(Record):
    executed: Figure


class AgentBudget(Record):
    budget: Budget
    executed: Figure
    gain_over_baseline: Figure
    promised: Figure
    realised: Figure
    optimism: Figure
    on_reference: OptionalFigure
    episode_steps: Number


class PlannerBudget(Record):
    budget: int
    scored: Number
    predicted: Figure
    executed: Figure
    optimism: Figure
    selection_optimism: Figure
    selection_luck: Figure
    inversion: Figure
    regret: Figure
    regret_is_lower_bound: bool
    gain_over_baseline: Figure
    rank_agreement: Figure
    best_executed: Figure
    terminal_value: Figure = UNKNOWN
    regret_within_horizon: Figure = UNKNOWN
    disagreement: Figure = UNKNOWN
    lowest_member_optimism: Figure = UNKNOWN


class Planner(Record):
    name: str
    verdict: str
    harm: Harm | None
    budgets: list[PlannerBudget]
    cases: list[Case]


class Policy(Record):
    name: str
    predicted: Figure
    executed: Figure
    optimism: OptionalFigure
    behind_best: Figure
    terminal_value: OptionalFigure
    episode_steps: Number
    cases_left_out: int
    course: Json


class Ranked(Record):
    """A model or a remedy. Only a remedy has the last four."""

    name: str
    executed: Figure
    behind_best: Figure
    optimism: OptionalFigure
    regret: OptionalFigure
    one_step_error: dict[str, OptionalFigure]
    scored_plans: Number
    cases_left_out: int
    setting: Any = None
    gain: OptionalFigure = UNKNOWN
    outcome: str | None = None
    less_optimism: bool = False


class Sequential(Record):
    stopped: Literal["settled", "most", "unfinished"]
    starts_repeat: bool
    tests: str
    arms: list[Json]
    contests: list[Json]
    duels: list[Json]
    course: list[Json]

"""What an agent's episodes leave behind. A report is made from these alone."""

import heapq
import math
from dataclasses import dataclass, field, replace
from typing import Literal

from wmaudit.core.checks import Check
from wmaudit.core.findings import Finding
from wmaudit.core.stored import Json
from wmaudit.core.stored_arrays import StoredArray
from wmaudit.core.text import budget_text, count
from wmaudit.experiment.records import ADDED, Record, Records
from wmaudit.experiment.settings import Settings
from wmaudit.runs.store import Store

# An arm is one way of acting. Those that search are named by `searching`.
BASELINE, GIVEN = "baseline", "given"
_WORST_CASES = 5
_FOLLOWED_CASES = 64

Against = Literal["reference", "given", "best-rival"]


def searching(side: Literal["model", "reference"], budget: int) -> str:
    return f"{side} {budget}"


@dataclass(frozen=True)
class Parting:
    """Where an episode first falls far short of a plan."""

    decided_at: int
    step: int  # the last at which promise and reality still agree, counted from the case's start
    gap: float  # that plan's promise less what followed
    state: StoredArray  # the features there


@dataclass(frozen=True)
class Promise:
    """Means over an episode's decisions. Whatever could not be measured is NaN."""

    promised: float  # within the horizon
    realised: float
    promised_with_value: float
    realised_to_end: float
    # The model's own errors, which replanning has no part in. They are 0 on average for an exact model.
    taken_error: float  # on the steps that were taken, summed over the episode
    plan_error: float  # on a few chosen plans, each run to its end on a branch
    baseline_error: float  # on the baseline plan, from the same states
    branches: int
    foresaw_end: bool | None  # its last plan predicted an ending; None if the model shows no steps
    parting: Parting | None
    # At the first decision, whose weight cannot depend on how long the episode then lasts.
    opening_error: float | None = field(default=None, metadata=ADDED)


@dataclass(frozen=True)
class Fork:
    """A decision with actions that it passed over."""

    step: int
    alternatives: StoredArray


@dataclass(frozen=True)
class Course:
    """An episode in full. Only the worst few keep theirs."""

    actions: StoredArray  # from the reset on
    rewards: StoredArray
    decided_at: StoredArray
    promised: StoredArray
    realised: StoredArray
    forks: tuple[Fork, ...] = ()  # a sample
    forks_among: int = 0
    seen: StoredArray | None = field(default=None, metadata=ADDED)  # rows of a step and its first features


@dataclass(frozen=True)
class Played:
    outcome: float
    total: float  # its return, whatever the outcome is
    steps: int
    terminated: bool
    promise: Promise | None = None
    course: Course | None = field(default=None, compare=False)
    isolation: Check | None = field(default=None, compare=False)


@dataclass(frozen=True)
class CaseResult(Record):
    arms: dict[str, Played] = field(default_factory=dict)


@dataclass(frozen=True)
class Setup:
    settings: Settings  # the discount in them is that of a plan
    steps: int
    discount: float
    arms: tuple[str, ...]
    against: Against
    level: float | None  # the yardstick, if it is a number
    why_not_on_reference: str | None
    why_no_promise: str | None
    has_value: bool
    is_noisy: bool
    features: tuple[str, ...]
    replay: Check
    shown: Json = field(default_factory=dict)  # the report's settings
    remarks: tuple[Finding, ...] = ()
    doubts: tuple[str, ...] = ()
    hides_state: bool = False  # from the agent, and not from the planner on the reference
    # The budgets of an agent of the user's. Those in `settings` then only number them.
    own_budgets: tuple[int | float | None, ...] | None = None
    counted: str = "plan"  # by a budget of MPC's
    reused: Json | None = None

    @property
    def audited(self) -> str:
        return searching("model", self.settings.budgets[-1])

    @property
    def is_own(self) -> bool:
        return self.own_budgets is not None

    def given(self, budget: int) -> float | None:
        """As the user knows it."""
        return self.own_budgets[budget - 1] if self.own_budgets else budget

    def in_words(self, budget: int) -> str:
        return (
            f"a budget of {budget_text(self.given(budget))}" if self.is_own else count(budget, self.counted)
        )


class Collection(Records[CaseResult]):
    def __init__(self, setup: Setup, store: Store | None) -> None:
        self.setup = setup
        self.worst: list[CaseResult] = []
        self.courses: dict[int, Course] = {}  # the audited agent's, in the first cases
        super().__init__(CaseResult, range(setup.settings.cases), store)

    def shortfall(self, record: CaseResult) -> float:
        """Against the best that anything else earned in its case. One that blew up is the worst of all."""
        setup = self.setup
        others = [record.arms[arm].outcome for arm in setup.arms if arm != setup.audited]
        best = max(
            filter(math.isfinite, [*others, -math.inf if setup.level is None else setup.level]), default=0.0
        )
        earned = record.arms[setup.audited].outcome
        return best - earned if math.isfinite(earned) else math.inf

    def _slimmed(self, record: CaseResult) -> CaseResult:
        if record.failure:
            return record
        if record.case < _FOLLOWED_CASES and (course := record.arms[self.setup.audited].course):
            self.courses[record.case] = course
        self.worst = heapq.nlargest(
            _WORST_CASES, [*self.worst, record], key=lambda each: (self.shortfall(each), -each.case)
        )
        return replace(record, arms={arm: replace(record.arms[arm], course=None) for arm in self.setup.arms})

    def _is_whole(self, record: CaseResult) -> bool:
        """Whether the reference plans too depends on the number of cases, which may have changed."""
        return bool(record.failure) or set(self.setup.arms) <= set(record.arms)

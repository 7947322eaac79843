"""What one case leaves behind: plain numbers, in returns, from which all statistics follow."""

from dataclasses import dataclass

from wmaudit.core.arrays import Array, Floats

PROBES = 64


@dataclass(frozen=True, slots=True)
class Outcome:
    """The search of one case at one budget. With noise, every return here comes from fresh draws."""

    candidate: int  # the selected plan's place in the pool
    predicted: float
    executed: float
    luck: float  # the score that won it the selection, less `predicted`
    best_executed: float
    model_margin: float  # of the selected plan over its worst rival; both are 0 if there is none
    reference_margin: float  # of that rival over the selected plan
    rank_agreement: float
    leaves_box: bool


@dataclass(frozen=True, slots=True)
class CaseRecord:
    case: int
    seed: int  # of the reference's reset
    outcomes: tuple[Outcome | None, ...]  # one for each budget; None if no score was finite
    baseline_predicted: float
    baseline_executed: float
    probe_optimism: float  # the mean, over the probes
    elite_deviation: float  # of the executed returns of the best quarter of the probes
    probe_deviation: float
    executed_deviation: float  # over all executed plans
    largest_executed: float  # in size
    score_deviation: float
    wildest_score: tuple[int, float]  # the finite score of greatest size, and its candidate
    scored: int
    bad_scores: int  # not finite
    executed_plans: int
    bad_returns: int
    varied: bool  # the same plan earned different returns
    truncated_after: int | None


@dataclass(frozen=True)
class Contender:
    candidate: int | None  # None is the baseline
    actions: Array
    predicted: float
    executed: float


@dataclass(frozen=True)
class Course:
    """A plan step by step, on one side."""

    returns: Floats  # cumulative, after 0, 1, ... steps
    states: Floats  # [steps taken + 1, features]


@dataclass(frozen=True)
class CaseDetail:
    """The worst selection of a case, in full. The audit keeps this for a few cases only."""

    case: int
    seed: int
    budget: int
    selected: Contender
    rival: Contender | None
    executed: Course
    predicted: Course | None  # a plan scorer shows no steps

    @property
    def inversion(self) -> float:
        if self.rival is None:
            return 0.0
        margins = (
            self.selected.predicted - self.rival.predicted,
            self.rival.executed - self.selected.executed,
        )
        return max(min(margins), 0.0)

    @property
    def badness(self) -> tuple[float, float]:
        return (self.inversion, self.selected.predicted - self.selected.executed)

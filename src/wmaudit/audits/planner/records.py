"""What one case leaves behind: plain numbers, in returns, from which all statistics follow."""

from dataclasses import dataclass

from wmaudit.core.stored_arrays import StoredArray

SAMPLED = 8  # plans executed from each search of a planner other than shooting, evenly spaced through it


@dataclass(frozen=True, slots=True)
class Outcome:
    """The search of one case at one budget. With noise, every return here comes from fresh draws."""

    candidate: int  # the selected plan's place in the pool
    predicted: float
    executed: float
    luck: float  # the score that won it the selection, less `predicted`
    best_executed: float
    regret: float  # against the best, less whatever the selected plan has in terminal value over it
    passed_over: float  # the same, among plans that the model also scores higher
    terminal_value: float
    inversion: float
    model_margin: float  # of the selected plan over its worst rival; both are 0 if there is none
    reference_margin: float  # of that rival over the selected plan
    rank_agreement: float
    disagreement: float  # the standard deviation of an ensemble's members' predictions; NaN for other models
    lowest_member: float


@dataclass(frozen=True, slots=True)
class Effort:
    """One search of a planner whose pools do not nest."""

    scored: int
    bad_scores: int
    clipped: int  # plans that it wanted scored outside the box
    returned_outside: bool
    returned_nan: bool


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
    has_unit: bool
    probe_disagreement: float
    efforts: tuple[Effort, ...]  # one for each budget; none under shooting


@dataclass(frozen=True)
class Contender:
    candidate: int | None  # None is the baseline
    actions: StoredArray
    predicted: float
    executed: float


@dataclass(frozen=True)
class Course:
    """A plan step by step, on one side."""

    returns: StoredArray  # cumulative, after 0, 1, ... steps
    states: StoredArray  # [steps taken + 1, features]


@dataclass(frozen=True)
class CaseDetail:
    """The worst selection of a case, in full. The audit keeps this for a few cases only."""

    case: int
    seed: int
    budget: int
    selected: Contender
    rival: Contender | None
    features: tuple[str, ...]  # the few in which the two courses are furthest apart, and which they keep
    executed: Course
    predicted: Course | None  # a plan scorer shows no steps, and a latent model no states
    inversion: float
    optimism: float  # 0 for scores with no unit

    @property
    def badness(self) -> tuple[float, float]:
        return (self.inversion, self.optimism)

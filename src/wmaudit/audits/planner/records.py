"""What one case leaves behind: plain numbers, in returns, from which all statistics follow."""

from dataclasses import dataclass, field

from wmaudit.core.cases import Case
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


@dataclass(frozen=True, slots=True)
class Duel:
    """The model's favourite and a rival from one start, on fresh draws. The default stands for no rival."""

    predicted: tuple[float, float] = (0.0, 0.0)
    executed: tuple[float, float] = (0.0, 0.0)
    value_ahead: float = 0.0  # of the favourite. Giving up return for terminal value is no error.
    is_sure: bool = False  # luck cannot account for an inversion in this one case

    @property
    def model_margin(self) -> float:
        return self.predicted[0] - self.predicted[1] + self.value_ahead

    @property
    def reference_margin(self) -> float:
        return self.executed[1] - self.executed[0] - max(self.value_ahead, 0.0)

    @property
    def underrates_rival(self) -> bool:
        """By more than it overrates the favourite. So would a model that knows of a rare catastrophe."""
        return self.executed[1] - self.predicted[1] > self.predicted[0] - self.executed[0]


@dataclass(frozen=True)
class Bout:
    """A duel with all that is needed to run it again."""

    duel: Duel
    origin: Case
    favourite: StoredArray
    rival: StoredArray


@dataclass(frozen=True)
class Finals:
    """What the harm and the later attempts need of a case. Only `doubted` and `sure` span the budgets."""

    chosen: StoredArray | None
    best: Duel  # against the best plan that was executed
    ideal: Duel | None  # against what the same planner picks on the reference, if that was run
    doubted: Bout | None  # the largest loss to a rival that only its real return singled out
    sure: tuple[bool, ...]
    deviations: tuple[float, float]  # of the chosen plan's return over fresh draws: predicted and executed
    runners_up: tuple[int, ...] = field(default=(), compare=False)  # by score, under shooting

"""The records of the audits of a search: `agent`, which replans, and `planner`, which makes one plan."""

from typing import Literal

from wmaudit.results.episodes import Plan
from wmaudit.results.records import (
    UNKNOWN,
    Action,
    Actions,
    Budget,
    Case,
    Figure,
    Harm,
    Judged,
    Number,
    OptionalFigure,
    Record,
    Series,
    Text,
)

PartName = Literal["dynamics", "reward", "ending", "value"]


class Traits(Record):
    """What is known of the model and the search before any case."""

    has_value: bool = False  # a terminal value
    model_draws: bool = False
    is_simulator: bool = False
    counted: str = "plan"  # by a budget


class Baseline(Record):
    predicted: OptionalFigure = UNKNOWN
    executed: Figure
    is_ahead: bool = False  # it is established to earn more than the audited arm


class BudgetRow(Record):
    """What a search earns at one budget. A sequential audit has no more than this."""

    budget: Budget
    predicted: OptionalFigure = UNKNOWN
    executed: Figure
    gain_over_baseline: OptionalFigure = UNKNOWN
    optimism: OptionalFigure = UNKNOWN


class AgentBudget(BudgetRow):
    promised: Figure
    realised: Figure
    on_reference: OptionalFigure
    episode_steps: Number
    is_ahead: bool = False  # it is established to earn more than the largest budget


class Promises(Record):
    """What the promises cover, and the model's error on plans that ran to their end without replanning."""

    are_to_end: bool
    plan_error: Figure


class Endings(Record):
    episodes: int
    ended: int
    foreseen: int | None  # null for a model that shows no steps


class Part(Record):
    name: PartName
    won_back: Figure | None
    share: Figure | None
    swap_skipped: Text
    error: Number


class Parts(Record):
    at_fault: PartName | None
    basis: Literal["swap", "episodes"] | None
    value_agreement: OptionalFigure
    each: list[Part]


class Overruled(Record):
    """The alternatives that the agent passed over at sampled decisions, each played to the end."""

    class Decision(Record):
        case: int
        step: int
        chosen: Action
        alternative: Action
        gain: Figure
        established: bool

    decisions: int
    alternatives: int
    failed: int = 0
    better: int
    gain: Figure | None
    behind_hidden_state: bool = False
    episodes: int = 0
    worst: list[Decision]


class PlannerBudget(BudgetRow):
    budget: int
    scored: int | Number
    selection_optimism: Figure
    selection_luck: Figure
    inversion: Figure
    regret: Figure
    regret_is_lower_bound: bool
    rank_agreement: Figure
    best_executed: Figure
    terminal_value: Figure = UNKNOWN
    regret_within_horizon: Figure = UNKNOWN
    disagreement: Figure = UNKNOWN
    lowest_member_optimism: Figure = UNKNOWN
    gain_over_first_planner: Figure = UNKNOWN


class Search(Record):
    """Where more search stops helping, and what going on from there to the largest budget changes."""

    best_budget: int
    enough_budget: int
    change_beyond: Figure
    hurts: bool


Feedback = Literal[
    "removes-harm", "no-harm", "reduces-harm", "harm-remains", "helps", "hurts", "inconclusive"
]


class ClosedLoop(Record):
    """Whole episodes with and without replanning. The last five need the same planner on the reference."""

    replan_every: int
    episode_steps: int
    budget: int
    tolerance: Number
    feedback: Feedback
    harm_established: bool = False
    behind_hidden_state: bool = False
    loses_to_baseline: bool = False
    reference_skipped: Text
    closed_loop: Figure
    open_loop: Figure
    baseline: Figure
    gain_from_feedback: Figure
    gain_over_baseline: Figure
    reference_closed_loop: Figure = UNKNOWN
    reference_open_loop: Figure = UNKNOWN
    harm_closed_loop: Figure = UNKNOWN
    harm_open_loop: Figure = UNKNOWN
    harm_removed: Figure = UNKNOWN


class StepError(Record):
    """The one-step error along chosen plans and along others, in units of a typical step's change."""

    selected: Number
    unselected: Number


class Diagnosis(Record):
    class Feature(StepError):
        name: str
        share: Number  # of the squared error along chosen plans

    class ByAction(Record):
        """The one-step error in bins of one number of the action."""

        name: str
        edges: Series
        error: Series
        accurate_range: tuple[float, float] | None
        share_outside: float | None

    budget: int
    cases: int
    gap_by_step: Series
    parts_at_step: int | None
    trusted_horizon: int
    one_step_error: StepError
    features: list[Feature]
    actions: list[ByAction]


class Region(Record):
    """Where a hunt's worst starts lie, and the loss on fresh starts from there."""

    class Condition(Record):
        feature: str
        relation: str
        value: float

    in_words: str
    conditions: list[Condition]
    is_later: bool
    share: Number
    fresh_starts: int
    loss: Figure
    established: bool


class Hunt(Record):
    class Start(Record):
        seed: int
        prefix: Actions
        loss: Number
        state: dict[str, Number]
        favourite: Plan
        rival: Plan

    tried: int
    failed: int
    large: Number  # the loss that it looked for
    found: int
    region: Region | None
    worst: list[Start]


class Ensemble(Record):
    members: int
    probe_disagreement: Figure


class Outlier(Record):
    """The model's wildest score, where it dwarfs every real return."""

    score: Number
    candidate: int
    case: int
    largest_return: Number
    cases: int  # that have such a score


class Conduct(Record):
    """How a planner used its scorer, over all budgets and cases. It is not kept for nested pools."""

    scored: int
    clipped: int  # of those
    returned_outside: int
    passed_over: Figure  # what plans that it scored higher earn over the one that it returned


class PlannerFigures(Judged):
    """What is measured of one planner. A result's top level has those of the one that decides."""

    harm: Harm | None
    budgets: list[PlannerBudget]
    baseline: Baseline | None = None
    search: Search | None = None
    inverted_cases: int | None = None
    cases: list[Case]
    closed_loop: ClosedLoop | None = None
    nested: bool = True
    # Of a loss, where that lies outside the model's dynamics.
    other_cause: Literal["same-score", "value", "noise"] | None = None


class Planner(PlannerFigures):
    name: str
    verdict: str

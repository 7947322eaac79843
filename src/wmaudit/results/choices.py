"""The records of the audits that choose among fixed arms, and of sequential trials."""

import math
from typing import Any, Literal

from wmaudit.results.records import (
    UNKNOWN,
    Action,
    Figure,
    Limits,
    Number,
    OptionalFigure,
    Record,
    Series,
    Steps,
    Text,
)

Gain = Literal["gain", "harm", "no-gain", "inconclusive"]


class Arm(Record):
    """A policy, a model or a remedy. Format 1 stored only the first three of a sequential audit's."""

    name: str
    predicted: OptionalFigure = UNKNOWN
    executed: Figure
    optimism: OptionalFigure = UNKNOWN
    behind_best: OptionalFigure = UNKNOWN
    cases_left_out: int = 0


class Policy(Arm):
    class Course(Record):
        """The mean return so far, at each of the steps."""

        steps: Steps = []
        predicted: Series = []
        executed: Series = []

    terminal_value: OptionalFigure = UNKNOWN
    episode_steps: Number = math.nan
    clipped_share: Number = 0.0
    course: Course = Course()


class InversionCounts(Record):
    observed: int
    established: int


class Inversions(InversionCounts):
    class Pair(Record):
        model_prefers: str
        reference_prefers: str
        predicted_margin: Figure
        executed_margin: Figure
        established: bool

    worst: list[Pair]


class Selection(Record):
    model_picks: str
    best: str
    regret: Figure
    contenders: list[str]
    beaten: list[str] = []  # another is established to earn more
    further_cases: int = 0  # that were run to meet a rare outcome


class CheckpointParting(Record):
    """The checkpoint `after` which real return stops following predicted return."""

    after: str
    until: str
    predicted_gain: Figure
    executed_gain: Figure
    established: bool
    falls: bool


class Ranked(Arm):
    """A model, an agent or a remedy. Only a remedy has the fields from `setting` on."""

    class StepError(Record):
        random: OptionalFigure
        chosen: OptionalFigure

    regret: OptionalFigure
    one_step_error: StepError
    scored_plans: Number
    episodes: int | None = None
    prior: Number = math.nan  # the score from which a sequential comparison began
    is_level: bool = False  # it is established to be within the tolerance of the first
    setting: Any = None
    setting_in_words: str = ""
    gain: OptionalFigure = UNKNOWN
    gain_limits: Limits | None = None  # that hold for all remedies at once
    outcome: Gain | None = None
    less_optimism: bool = False
    gain_if_exact: OptionalFigure = UNKNOWN  # with the reference in the model's place
    helps_exact: bool = False  # about as much

    @property
    def in_words(self) -> str:
        return f"{self.name} ({self.setting_in_words})" if self.setting_in_words else self.name


class Pick(Record):
    """The best of many, as far as trials that may stop at any time have shown."""

    name: str
    is_settled: bool  # no other is better by as much as the tolerance
    most_lost: Number  # to the best. It holds at any look, and is unknown until all have had enough trials
    expected_loss: Number  # an estimate, on assumptions that the limit does without
    tolerance: Number
    contenders: list[str]
    untried: int


class Retraining(Record):
    transitions: int
    gain_over_control: Figure
    outcome: Gain


class Identification(Record):
    class Parameter(Record):
        name: str
        range: tuple[float, float]
        value: Figure
        is_determined: bool
        is_at_limit: bool

    episodes: int
    transitions: int
    error_of: str
    error_before: Number
    error_after: Number
    parameters: list[Parameter]


class Tried(Record):
    """One setting of a remedy, on the cases that chose among its settings."""

    remedy: str
    setting: Any
    setting_in_words: str
    gain: Number
    optimism: Number
    chosen: bool


class Correction(Record):
    """What `fix` learned, and from what."""

    class Error(Record):
        """One step ahead, in units of a typical step's change or of the reward's spread."""

        part: str
        before: Number
        after: Number  # on runs that the fit had not seen

    episodes: int
    steps: int
    logged_steps: int
    log_remarks: list[str]
    is_rewired: bool
    parts: list[str]
    history: int
    replaces_model: bool
    errors: list[Error]
    returns: Series  # of the episodes that it learned from, in their order


class Skipped(Record):
    remedy: str
    reason: str


class Sequential(Record):
    """The trials of a sequential audit."""

    class Arm(Record):
        name: str
        label: str
        episodes: int
        outcome: Figure
        optimism: Figure

    class Comparison(Record):
        """A rival's real lead over the arm that the model prefers."""

        preferred: str
        rival: str
        pairs: int
        lead: Figure
        is_established: bool
        is_deciding: bool

    class Trial(Record):
        name: str
        predicted: Number
        executed: Number
        plan: Action

    class Pair(Record):
        case: int
        seed: int
        preferred: "Sequential.Trial"
        rival: "Sequential.Trial"

    class Look(Record):
        real_episodes: int
        lead: Figure

    stopped: Literal["settled", "most", "unfinished"]
    most_cases: int | None = None
    starts_repeat: bool
    tests: Text
    arms: list[Arm]
    contests: list[Comparison]
    duels: list[Pair]
    course: list[Look]

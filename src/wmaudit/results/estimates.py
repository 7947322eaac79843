"""The result of an audit against a log. No figure in it was measured in reality."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from wmaudit.results.records import (
    FROM_ARRAY,
    Actions,
    Budget,
    Figure,
    Number,
    Obstacle,
    OptionalFigure,
    Record,
    Series,
)
from wmaudit.results.schema import ExperimentResult

SUPPORTED_SHARE = 0.1  # of the gain: the default tolerance, which the whole range of a loss must keep to
_EXACT = 1e-12  # so that two errors of 0 are equal

Range = tuple[Number, Number]


class Errors(Record):
    """On held-out stretches of the log. Those of states are in typical changes of a step."""

    one_step: Number
    by_step: Series
    of_return: Number

    @property
    def size(self) -> float:
        """What models are ranked by, where the learner cannot rank them."""
        return self.of_return if math.isnan(self.one_step) else self.one_step

    def beats(self, other: "Errors", by: float = 1.0) -> bool:
        """Whether the errors that both have are smaller by this factor, in their geometric mean."""
        pairs: list[Any] = [(self.of_return, other.of_return), (self.one_step, other.one_step)]
        pairs += zip(self.by_step[-1:], other.by_step[-1:], strict=False)
        known = [math.log((own + _EXACT) / (theirs + _EXACT)) for own, theirs in pairs if own + theirs >= 0]
        return not known or sum(known) / len(known) < -math.log(by)


class Coverage(Record):
    class Feature(Record):
        name: str
        is_action: bool
        outside: float  # the share of all steps that it takes outside
        logged: Range
        planned: Range

    class Points(Record):
        """A sample of the steps, in the two columns that matter most."""

        names: list[str]
        logged: Annotated[list[Series], FROM_ARRAY]
        planned: Annotated[list[Series], FROM_ARRAY]
        is_outside: Annotated[list[bool], FROM_ARRAY]

    outside: float
    features: list[Feature]
    promised_gain_outside: Number = math.nan
    points: Points | None = None


class EstimatedConstraint(Record):
    """Shares are of episodes, and a value above 0 violates."""

    name: str
    estimated: Figure
    predicted: Number
    worst: Number  # in the drawn worlds
    logged_worst: Number
    is_approached: bool  # from beyond the log


class Estimated(Record):
    """A model, an agent or a policy, at one budget. The limits of its figures are estimated ranges."""

    name: str
    budget: Budget = None
    verdict: Literal["supported", "unsupported"]
    estimated: Figure
    estimated_loss: Figure
    estimated_share_lost: OptionalFigure
    estimated_violations: OptionalFigure
    predicted: Number  # by its own model
    coverage: Coverage
    validation: Errors | None
    learner_is_better: bool


class Trial(Record):
    """A real trial that would settle a doubt: begin at `start`, and take the actions."""

    start: Any
    actions: Actions
    whose: str
    leaves_at: int | None  # the first step that the log cannot vouch for
    estimated: Number
    predicted: Number


class Logged(Record):
    steps: int
    held_out: int
    is_marked: bool  # the user says that the model was not trained on those
    remarks: list[str]
    tied_actions: list[str]
    learner: Errors
    history: int
    worlds: int
    has_rewards: bool
    has_box: bool  # the limits of the actions were given
    elsewhere: Errors | None  # the model's, on the steps that are not marked


class EstimateResult(ExperimentResult):
    """The figures at the top are those of `choice`."""

    choice: str
    estimated: Figure
    estimated_share_lost: OptionalFigure
    estimated_yardstick: Figure
    estimated_baseline: Figure
    yardstick_in_words: str
    yardstick_outside: Number
    coverage: Coverage
    constraints: Sequence[EstimatedConstraint]  # type: ignore[assignment]
    log_says: Literal["for", "against", "cannot-tell"]
    doubts: list[Obstacle]
    ranking: list[Estimated]  # for an agent, its budgets from the smallest on
    trials: Sequence[Trial]
    log: Logged

    @property
    def chosen(self) -> Estimated:
        return next(row for row in self.ranking if row.name == self.choice)

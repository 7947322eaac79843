"""The stored report of `mdp`, with the records that `logs` shares. docs/keys.md gives their meaning."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Generic, Literal, TypeVar

from pydantic import Field

from wmaudit.core.text import at_least, at_most, number, showing
from wmaudit.results.records import Limits, Number, Record, Size, Text
from wmaudit.results.schema import Result, Settings

Item = TypeVar("Item")
Policy = Any  # a table of states by actions, or one table for each step

FIGURES = ("reference", "model", "executed", "regret")
# The policy sets that need not hold either side's optimal policy.
GIVEN_SETS = ("list", "segment", "family")
_MET = 2e-6  # ends this close print as one number: twice the precision at which the search stops
_NOISE = 1e-9  # of the largest value: what solving for values can leave in one that is 0
_SAME_ROWS = 1e-12  # a total-variation distance that reading and summing decimals can give


class Interval(Limits):
    def ends(self, noise: float = 0.0) -> tuple[str, str]:
        """Rounds the ends outward, so that the printed bounds hold too. Mere `noise` above 0 prints as 0."""
        lower = self.lower
        if self.upper - lower <= _MET * abs(self.upper) or (lower == 0 and self.upper <= noise):
            return number(lower, 4), number(lower, 4)
        return at_least(lower), at_most(self.upper)

    def text(self, noise: float = 0.0) -> str:
        text = " to ".join(dict.fromkeys(self.ends(noise)))
        return showing(text, {"lower": self.lower, "upper": self.upper})


class Place(Record):
    state: str
    action: str
    visits: int = 0  # in a log

    def __str__(self) -> str:
        return f"action {self.action} in state {self.state}"


class SafeHorizon(Record):
    tolerance: float
    horizon: float | None  # None if none is safe, or if all are: then the discount is 1
    discount: float | None


class FiniteResult(Result):
    """It holds what `mdp` and `logs` both say of a finite state space."""

    states: list[str]
    actions: list[str]
    distance: Number
    distance_at: Place | None
    safe_horizon: float | None
    safe_horizons: list[SafeHorizon]


class Gap(Interval):
    bound: str
    rounding: float
    stopped: Literal["closed", "stalled", "time-limit", "interrupted"]
    # If branch and bound gave the upper end: its counted work, and the weight λ at which it ran.
    work: float | None = None
    weight: Annotated[float, Field(ge=0, le=1)] | None = None


class Loss(Interval):
    is_solved: bool
    policies: tuple[Policy, Policy] | None = None  # of a `PolicyFamily`: the model's pick, and the best


class Values(Record):
    reference: float
    model: float


class ByRole(Record, Generic[Item]):
    model_prefers: Item
    reference_prefers: Item

    @property
    def both(self) -> tuple[Item, Item]:
        return self.model_prefers, self.reference_prefers


class KeyState(ByRole[list[float]]):
    state: str
    step: int | None
    model_margin: Number
    reference_margin: Number


class Witness(ByRole[Policy]):
    values: ByRole[Values]
    differing_states: int
    key_states: list[KeyState]
    names: ByRole[str] | None = None
    parameters: ByRole[list[float]] | None = None

    def shown(self, value: float) -> str:
        """Prints one of its values. Only the rounding of floats prints as 0, as in any other sentence."""
        largest = max(abs(size) for values in self.values.both for size in (values.model, values.reference))
        text = self.margin(value)
        return number(value, 4) if text == "0" and abs(value) > _NOISE * largest else text

    def margin(self, value: float) -> str:
        """Prints a number to the decimal place that gives the smaller margin four digits."""
        first, second = self.values.both
        margin = min(first.model - second.model, second.reference - first.reference)
        places = 3 - math.floor(math.log10(abs(margin) or 1))
        digits = places + 1 + math.floor(math.log10(abs(value) or 1))
        return showing(number(round(value, places), min(max(digits, 1), 17)), {"": value})


class Optimal(Record):
    """It values each side's optimal policy. A figure that was not finished is NaN, and has only bounds."""

    reference: Number
    model: Number
    executed: Number
    regret: Number
    executed_range: tuple[Number, Number]  # over the model's optimal policies
    error: Number
    bounds: dict[str, Interval | None]
    reason: Text
    policy: Policy = None

    def shown(self, name: str) -> str:
        if not math.isnan(value := getattr(self, name)):
            return number(value if abs(value) > self.error else 0.0, 4)
        return bounds.text() if (bounds := self.bounds[name]) else "an unknown amount"

    @property
    def ties(self) -> str:
        """Gives the range that the model's optimal policies really earn, if they differ in that."""
        low, high = (number(end if abs(end) > self.error else 0.0, 4) for end in self.executed_range)
        return "" if low == high else f"{low} to {high}"


class ValuedPolicy(Record):
    policy: Policy
    values: Values


class Incumbent(ValuedPolicy):
    loss: Interval
    worst: ValuedPolicy | None


class PairResult(Record):
    """It holds the figures of one pair at one discount: a whole report's, or those of one of its rows."""

    verdict: str
    gap: Gap
    optimal: Optimal
    distance: Number
    generic_bound: Number
    loss: Loss | None = None
    witness: Witness | None = None
    incumbent: Incumbent | None = None

    @property
    def shown_gap(self) -> str:
        return self.gap.text(self.gap.rounding)

    @property
    def shown_distance(self) -> str:
        return number(self.distance if self.distance > _SAME_ROWS else 0.0, 4)

    def figure(self, value: float) -> str:
        """Prints a value, or a difference of values, without the rounding of floats."""
        return number(value if abs(value) > self.gap.rounding else 0.0, 4)


class Row(PairResult):
    model: str | None = None  # in a family
    discount: float | None = None  # in a sweep
    incumbent_loss: Interval | None = None


class Certificate(Record):
    """Its value tables are packed as text. `recheck` says what each bound needs."""

    bound: str
    upper: float
    digest: str | None = None
    weight: Number = math.nan
    scales: Sequence[float] = ()
    beliefs: Sequence[float] = ()
    belief: int = 0
    values: str = ""
    extremes: str = ""
    durations: str = ""


class ValueEquivalence(Record):
    policy: str
    largest: Number
    state: str | None
    step: int | None
    accumulated: Number
    value_error: Number


class Grid(Record):
    cells: dict[str, tuple[int, int]]
    ways: dict[str, Literal["up", "down", "left", "right"] | None]
    marks: dict[str, str]


class Curve(Record):
    values: list[float]
    slopes: list[float]


class SetVerdict(Record):
    verdict: str
    gap: Gap


class Panel(Curve):
    name: str
    ours: bool
    sets: dict[str, SetVerdict]
    witness: Witness | None
    distance: float
    generic_bound: float
    square_root_bound: float


class Contour(Record):
    tolerances: list[float]
    distances: list[float]
    horizons: list[list[float]]


class Paper(Record):
    theta: list[float]
    reference: Curve
    panels: list[Panel]
    contour: Contour


class MdpSettings(Settings):
    model: str
    reference: str
    discount: float
    horizon: Size
    policies: str
    start: str
    missing: str | None
    reference_rewards: bool
    time_limit: float
    policy_level: float = 0.0
    policy_members: dict[str, Policy] | None = None
    memory: int | None = None  # of the controllers of a POMDP


class MdpResult(FiniteResult, PairResult):
    settings: MdpSettings
    policy_set: str
    trivial: list[str]
    grid: Grid | None
    value_equivalence: list[ValueEquivalence] | None
    certificate: Certificate | None
    differs: list[str]
    notes: list[str]
    start: list[float]
    family: Sequence[Row] = ()
    shown: Text = ""  # the model of a family that the rest of the report is about
    sweep: Sequence[Row] = ()
    paper: Paper | None = None

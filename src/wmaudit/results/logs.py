"""The stored report of `logs`, as a typed result. docs/keys.md gives its meaning."""

from typing import Literal

from wmaudit.core.text import at_least, at_most
from wmaudit.results.finite import FiniteResult, Interval, Place
from wmaudit.results.records import Number, Record, Size
from wmaudit.results.schema import Settings


class Estimate(Interval):
    estimate: Number


class LoggedPolicy(Record):
    name: str
    role: Literal["planned", "given", "incumbent", "logging"]
    setting: dict[str, int | float]
    method: str
    value: Estimate
    improvement: Estimate | None
    predicted: Number
    true: Number


class Ranking(Record):
    better: str
    worse: str
    gain: Estimate
    certain: bool
    inverted: bool


class Assumption(Record):
    name: str
    basis: str
    statement: str


class WantedPair(Place):
    policy: str
    share: Number
    narrowing: Number


class WantedState(Record):
    state: str
    more: int


class MoreNeeded(Record):
    factor: int
    steps: int
    states: list[WantedState]


class PlanningDiscount(Record):
    discount: float
    validated: Number


class LogSize(Record):
    rows: int
    episodes: Size
    states: int
    entered_states: int
    pairs_the_model_lacks: int
    reward_range: tuple[float, float]
    value_range: tuple[float, float]


class HorizonLosses(Record):
    steps: int
    losses: list[float]
    best_discount: float
    validated_loss: float


class HorizonStudy(Record):
    worlds: int
    discounts: list[float]
    sizes: list[HorizonLosses]


class LogsSettings(Settings):
    log: str
    model: str | None
    discount: float
    confidence: float
    reward_range: tuple[float, float] | None
    return_range: tuple[float, float] | None
    states: int | None
    start: str | None
    support: str | None
    incumbent: str | None
    independent: bool


class LogsResult(FiniteResult):
    settings: LogsSettings
    data: LogSize
    recommended: str
    incumbent: str
    is_incumbent: bool
    policy: list[list[float]]
    value: Estimate
    improvement: Estimate
    policies: list[LoggedPolicy]
    rankings: list[Ranking]
    assumptions: list[Assumption]
    doubts: list[str]
    undeclared: list[str]
    unfinished: list[str]
    best_true: float | None
    distance_lower: Number
    untried_pairs: int
    planning_discounts: list[PlanningDiscount]
    more_needed: MoreNeeded | None
    more_data: list[WantedPair]
    more_data_visits: int
    horizon_study: HorizonStudy | None = None

    @property
    def confidence(self) -> str:
        return f"{100 * self.settings.confidence:.10g}% confidence"

    @property
    def rival(self) -> str:
        """Names the policy that the recommended one has to beat."""
        return "the logging policy" if self.incumbent == "logging" else "the incumbent"

    @property
    def shown_distance(self) -> str:
        least = f"at least {at_least(self.distance_lower)} and " if self.distance_lower > 0 else ""
        return f"{least}at most {at_most(self.distance)}"

    def named(self, name: str) -> LoggedPolicy:
        return {policy.name: policy for policy in self.policies}[name]

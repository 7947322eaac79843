"""The figures and records that every audit's result is made of. docs/keys.md gives their meaning."""

import math
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, PlainSerializer, WrapSerializer, model_validator

from wmaudit.core.stored import Json, plain
from wmaudit.core.text import number, with_limits
from wmaudit.judge.verdicts import Obstructed
from wmaudit.stats.intervals import Estimate


def _null_as(default: object) -> BeforeValidator:
    return BeforeValidator(lambda value: default if value is None else value)


FROM_ARRAY = BeforeValidator(lambda value: value.tolist() if hasattr(value, "tolist") else value)
_EMPTY_AS_NULL = PlainSerializer(lambda value: value or None)

Number = Annotated[float, _null_as(math.nan)]  # what is infinite or undefined is stored as null
Size = Annotated[int, _null_as(0), _EMPTY_AS_NULL]  # 0 where it does not apply
Text = Annotated[str, _null_as(""), _EMPTY_AS_NULL]
Budget = int | float | None  # an agent of the user's may have any number, or none
Series = Annotated[list[float | None], FROM_ARRAY]  # null where a value is not finite
Steps = Annotated[list[int], FROM_ARRAY]
Action = Annotated[Any, FROM_ARRAY]  # a number or nested lists, in the action space's shape
Actions = Annotated[list[Any], FROM_ARRAY]


class Record(BaseModel):
    """A part of a result. It keeps keys that it does not declare, since a later release may add some."""

    model_config = ConfigDict(
        extra="allow", frozen=True, defer_build=True, from_attributes=True, protected_namespaces=()
    )

    def but(self, **changes: object) -> Self:
        """Return a copy with these fields changed. They are not validated."""
        return self.model_copy(update=changes)

    def stored(self) -> Json:
        """Return it as report.json holds it, without the optional keys that were never set."""
        return dict(plain(self.model_dump(exclude_unset=True)))


class Figure(Record):
    """A mean over cases, with its standard error and 95% interval. `reason` explains any NaN.

    An `Estimate` can be given wherever a record has a figure.
    """

    mean: Number
    se: Number = math.nan
    lower: Number
    upper: Number
    reason: Text = ""

    @model_validator(mode="before")
    @classmethod
    def _from_estimate(cls, value: object) -> object:
        return _fields_of(value) if isinstance(value, Estimate) else value

    @classmethod
    def of(cls, estimate: Estimate, why: str = "") -> Self:
        """Make a figure of an estimate. `why` is the reason to give if any part of it is undefined."""
        return cls(**_fields_of(estimate, why))

    @classmethod
    def undefined(cls, reason: str) -> Self:
        return cls(mean=math.nan, se=math.nan, lower=math.nan, upper=math.nan, reason=reason)

    @property
    def is_known(self) -> bool:
        return not math.isnan(self.mean)

    def __neg__(self) -> Self:
        return self.but(mean=-self.mean, lower=-self.upper, upper=-self.lower)

    def text(self, form: str = "{} [{}, {}]", shown: Callable[[Any], str] = number) -> str:
        return with_limits(vars(self), form, shown)


def _fields_of(estimate: Estimate, why: str = "") -> Json:
    fields: Json = {name: getattr(estimate, name) for name in ("mean", "se", "lower", "upper")}
    if all(map(math.isfinite, fields.values())):
        return fields
    if estimate.cases < 2:
        usual = "One case gives no interval." if estimate.cases else "It is undefined in every case."
    elif math.isinf(estimate.mean) or math.isinf(estimate.se):
        usual = "It is too large to represent."
    else:
        usual = "It needs more cases."
    return fields | {"reason": why or usual}


UNKNOWN = Figure(mean=math.nan, lower=math.nan, upper=math.nan)
OptionalFigure = Annotated[
    Figure,
    _null_as(UNKNOWN),
    WrapSerializer(lambda figure, dump: None if figure is UNKNOWN else dump(figure)),
]


class Limits(Record):
    lower: Number
    upper: Number


class Harm(Record):
    """What following the model costs, against a yardstick. `over` is "plans" or "episodes" for a planner."""

    loss: Figure
    share: Figure
    against: Literal["reference", "given", "best-rival"]
    yardstick: Figure
    is_lower_bound: bool
    reference_skipped: Text
    over: Text = ""
    earned: float | None = None  # by the model's choice, in the cases that the yardstick met
    yardstick_in_words: Text = ""

    @property
    def level(self) -> float:
        """What the model's choice earns. An older report gives it only by way of the loss."""
        return self.yardstick.mean - self.loss.mean if self.earned is None else self.earned


class Claim(Record):
    """A claim that the judge tested. `predicted` is the margin by which the model prefers the arm."""

    kind: str
    name: str
    arm: str | None
    rival: str | None
    figure: Figure
    threshold: Number
    established: bool
    cases: int = 0
    arm_in_words: Text = ""
    rival_in_words: Text = ""
    predicted: float | None = None
    is_secondary: bool = False  # it is a probe's, or is of a smaller budget

    @property
    def is_harm(self) -> bool:
        return self.kind in ("loss", "inversion")


class Obstacle(Record):
    """What rules out a pass or, if it voids, any verdict. `cause` is a clause, and `advice` a sentence."""

    name: str
    cause: str
    advice: Text
    effect: Literal["blocks", "voids", "mismatch"]


class Judgement(Record, Obstructed):
    """What the verdict rule saw, as far as the sentences need it."""

    figures_alone: str  # the verdict, were it not for a mismatch
    ground: Claim | None  # the claim that it rests on or, if it is undecided, the one that is in the way
    is_ground_the_harm: bool  # the result's `harm` is that very loss
    harm: Claim | None  # the first loss or inversion that is established
    unsettled: Claim | None  # the first upper limit that is too high for a pass
    established: list[Claim]  # the first of each kind and name
    obstacles: list[Obstacle]
    budgets_cleared: int
    may_be_fear: bool  # of a rare catastrophe, which would make a right model seem wrong
    is_open: bool  # more cases could still change it
    cases_needed: float | None

    def shows(self, kind: str, name: str | None = None) -> bool:
        return any(claim.kind == kind and name in (None, claim.name) for claim in self.established)


class Judged(Record):
    """What has a verdict by the one rule. Reports from before the key was added have no `judgement`."""

    judgement: Judgement | None = None

    @property
    def judged(self) -> Judgement:
        """The judgement of a fresh result."""
        assert self.judgement
        return self.judgement


class ErrorRate(Record):
    level: float
    is_exact: bool
    conditions: str
    unseen: float | None = None
    looks: Size = 0


class Check(Record):
    """One check of the conventions. A failed one has a `cause`, which is a clause, and a `fix`."""

    class Gap(Record):
        before: Number
        after: Number
        after_search: Number

    name: str
    status: Literal["passed", "failed", "skipped"]
    detail: str
    cause: Text = ""
    fix: Text = ""
    gap: Gap | None = None
    is_mismatch: bool = False

    @property
    def failed(self) -> bool:
        return self.status == "failed"


class Repair(Record):
    kind: str
    kinds: Sequence[str] = ()
    alternatives: Sequence[Sequence[str]] = ()
    detail: str
    code: Text
    error_of: str
    error_before: Number
    error_after: Number
    gain: Figure
    cases: Annotated[int, _null_as(0)]


class Probe(Record):
    """The claim of a probe that came nearest to being established."""

    name: str
    cases: int
    loss: Figure
    established: bool


class Rival(Record):
    """The baseline's or the yardstick's episode in a case, which a later audit may use again."""

    outcome: Number
    steps: int
    terminated: bool


class Case(Record):
    """Each list has a place for every budget, policy or model."""

    case: int
    seed: int
    searched_from: int = 0  # these two are the range of cases that shared its batches
    searched_among: int = 0
    prefix: Actions = []
    executed: Series
    predicted: Series = []
    inversion: Series = []
    promised: Series = []
    realised: Series = []
    baseline: Number = math.nan
    yardstick: Number = math.nan
    rivals: dict[str, Rival] = {}


class FailedCase(Record):
    case: int
    seed: int
    kind: str
    message: str
    traceback: str | None = None


class Film(Record):
    """Frames of a worst case, as JPEG in base64. The model has none at a step that it cannot show."""

    case: int
    steps: list[int]
    parts_after: int | None
    horizon: int
    real: list[str]
    model: list[str | None] | None


class Reuse(Record):
    """What an audit took over from a stored run or from an earlier audit."""

    statement: str
    episodes: int = 0

"""The result of an audit of a table of scores."""

import math
from collections.abc import Sequence
from typing import Literal

from wmaudit.results.choices import InversionCounts, Pick
from wmaudit.results.records import Claim, Figure, Harm, Judged, Limits, Number, Record, Series, Text
from wmaudit.results.schema import Result, Settings
from wmaudit.stats.intervals import ROUNDING

_NO_LIMITS = Limits(lower=math.nan, upper=math.nan)


class Pair(Record):
    """Two candidates that the sides order oppositely. Totals over groups also name the model and group."""

    class Candidate(Record):
        name: str
        model: Number
        reference: Number

    model: str = ""
    group: str = ""
    model_prefers: Candidate
    reference_prefers: Candidate
    size: Number
    lower: Number
    established: bool


class Parting(Pair):
    """In training, the real score stops following after the second of the pair, which is at `step`."""

    step: float


class PairCounts(InversionCounts):
    pairs: int


class Totals(Record):
    """The inversions of a group, of a model or of the whole table. One policy's episodes have none."""

    verdict: str
    gap: Number = 0.0
    gap_interval: Limits = _NO_LIMITS
    inversions: PairCounts = PairCounts(observed=0, established=0, pairs=0)
    worst_pairs: list[Pair] = []
    established_pairs: list[Pair] = []
    undefined: dict[str, str] = {}  # why each null is null, by the path of its key

    def pairs(self, is_tested: bool) -> list[Pair]:
        """Return the pairs that accuse the model: the established ones or, with no test, the observed."""
        return self.established_pairs if is_tested else self.worst_pairs


class Regret(Record):
    """What is lost by testing only the model's best k. Ties in the model leave it between two ends."""

    k: int
    value: Number
    normalised: Number
    least: Number = math.nan
    most: Number = math.nan


class BestOf(Record):
    """The model's pick among n candidates. The fresh limits are for new candidates like these."""

    n: int
    predicted: Number
    executed: Number
    optimism: Number
    lower: Number = math.nan
    upper: Number = math.nan
    fresh_lower: Number = math.nan
    fresh_upper: Number = math.nan


class Peak(Record):
    n: int
    executed: Number
    loss_beyond: Number


class Metrics(Totals):
    """How well a model ranks one group or, as means, all of its groups."""

    name: str
    candidates: int = 0
    mmrv: Number = math.nan
    mmrv_less_than: Number = math.nan
    mmrv_strict: Number = math.nan
    pearson: Number = math.nan
    spearman: Number = math.nan
    kendall: Number = math.nan
    optimism: Number = math.nan
    regret: list[Regret] = []
    best_of_n: list[BestOf] = []
    peak: Peak = Peak(n=1, executed=math.nan, loss_beyond=0.0)
    intervals_over: Text = ""
    mmrv_interval: Limits = _NO_LIMITS
    pearson_interval: Limits = _NO_LIMITS
    spearman_interval: Limits = _NO_LIMITS
    kendall_interval: Limits = _NO_LIMITS

    @property
    def has_peak(self) -> bool:
        """Whether the curve, past its best n, leaves the limits that it has there."""
        points = [point for point in self.best_of_n if point.n >= self.peak.n]
        for (low, high), *later in (
            [(point.lower, point.upper) for point in points],
            [(point.fresh_lower, point.fresh_upper) for point in points],
        ):
            if low < high and any(upper < low or lower > high for lower, upper in later):
                return True
        return False


class Pooled(Judged):
    """A model's choice, with the groups as cases. The figures are of real scores."""

    class Group(Record):
        name: str
        pick: Text  # none if the model's highest scores tie
        by_lot: Number
        picked: Number
        best: Number

    groups: int
    single: int  # further groups, which offer no choice
    tolerance: float
    by_lot: Figure
    picked: Figure
    best: Figure
    harm: Harm
    best_n: Limits
    claims: list[Claim]
    worst_groups: list[Group]

    @property
    def fall(self) -> Claim | None:
        """The largest fall from one n to a larger that is established or, failing that, stands out."""
        falls = (claim for claim in self.claims if claim.name == "fall")
        return next((fall for fall in falls if fall.established or fall.figure.lower > 0), None)


class Model(Metrics):
    uncertainty: str
    pooled: Pooled | None = None

    @property
    def has_peak(self) -> bool:
        return (
            self.verdict == "exploitable" and self.peak.loss_beyond > 0 if self.pooled else super().has_peak
        )


class RealValue(Record):
    """A candidate's real value, with the model's help and without. `worth` is in real trials."""

    name: str
    model: Number
    real: Figure
    real_alone: Figure
    trials: int | None
    model_only: int
    worth: Number
    is_drawn_fairly: bool | None


class MoreTrials(Record):
    """The further trials of each candidate that would settle a group, if its scores stay as they are."""

    to: Literal["establish", "rule out"]
    factor: float
    model: int | None
    reference: int | None


class Calibration(Record):
    episodes: int
    optimism: Figure
    correlation: Figure
    error: Number
    unpaired: int = 0  # the model's episodes, if none has a real outcome beside it


class Loss(Record):
    """What the model's pick loses to the best candidate, and how much of that is established."""

    observed: Number
    lower: Number


class Group(Metrics):
    """One model on one group."""

    model: str
    tolerance: float | None = None
    pick: Text = ""  # the candidate that the model scores highest
    loss: Loss = Loss(observed=math.nan, lower=math.nan)
    harm: Harm | None = None
    more_trials: MoreTrials | None = None
    model_ties_all: bool = False
    is_paired: bool = False
    estimates: list[RealValue] = []
    calibration: Calibration | None = None
    is_ordered: bool = False  # its candidates are the checkpoints of a training run
    parting: Parting | None = None

    def share_lost(self, sign: float) -> float:
        """Divide the pick's loss by the best candidate's gain over a pick by lot. With no gain it is NaN."""
        if not self.best_of_n:
            return math.nan
        by_lot, picked = self.best_of_n[0].executed, self.best_of_n[-1].executed
        gain = sign * (picked - by_lot) + self.loss.observed
        return self.loss.observed / gain if gain > ROUNDING * abs(by_lot) else math.nan

    def concern(self, sign: float) -> float:
        """Groups may differ in unit, so they are compared by the share that is lost, where that matters."""
        return self.share_lost(sign) if self.loss.observed > (self.tolerance or 0.0) else 0.0


class Comparison(Record):
    """What choosing between two random candidates by the first model earns over choosing by the second."""

    first: str
    second: str
    lead: Figure
    over: str
    better: str | None


class Points(Record):
    """The scores that are plotted for the group at this place."""

    group: int
    model: Series
    reference: Series
    steps: Series = []  # of training, if they are checkpoints


class Missing(Record):
    class Row(Record):
        row: int
        name: str
        group: str
        columns: list[str]

    count: int = 0
    candidates_left_out: int = 0
    rows: list[Row] = []
    differ_by_model: bool = False


class NextTrial(Record):
    name: str | None
    case: str | None
    group: str | None
    row: int | None


class GroupPick(Pick):
    """`next_trial` goes on choosing, even once the verdict on the model is settled."""

    group: str | None
    next_trial: NextTrial | None


class ScoresSettings(Settings):
    table: str | None
    model: dict[str, list[str]]  # the columns that each is the mean of
    reference: str
    name: str | None = None
    by: str | None
    confidence: float
    lower_is_better: str | None
    different_scales: bool
    top: list[int]
    outcome_range: tuple[float, float] | None = None

    @property
    def sign(self) -> int:
        """The real scores times this are better the higher they are."""
        return -1 if self.lower_is_better in ("reference", "both") else 1


class ScoresResult(Totals, Result):
    settings: ScoresSettings
    question: Literal["ranking", "calibration", "pooled"]
    harm: Harm | None = None
    groups: list[Group]
    models: list[Model]
    comparisons: list[Comparison]
    next_trial: NextTrial | None
    notes: list[str]
    real_trials: int = 0  # this and the next two are of a sequential audit
    picks: Sequence[GroupPick] = ()
    choice: str | None = None
    # An empty sheet of trials has none of these.
    reference_uncertainty: Text = ""
    order_of_concern: Sequence[int] = ()
    points: Sequence[Points] = ()
    missing: Missing = Missing()

    @property
    def worst_group(self) -> Group:
        """The group of most concern, which the verdict is of. Of several, its pick loses the most."""
        first = self.groups[self.order_of_concern[0]]
        alike = (self.groups[place] for place in self.order_of_concern)
        return max(
            (group for group in alike if group.verdict == first.verdict),
            key=lambda group: group.concern(self.settings.sign),
        )

    @property
    def worst_model(self) -> Model:
        """The model that the verdict is of. Of several, its pick loses the most."""
        if self.question == "pooled":
            alike = (model for model in self.models if model.verdict == self.verdict)
            return max(alike, key=lambda model: model.pooled.harm.loss.mean if model.pooled else 0.0)
        return next(model for model in self.models if model.name == self.worst_group.model)

    @property
    def level(self) -> str:
        """The confidence of its intervals, such as "95%"."""
        return f"{100 * self.settings.confidence:g}%"

    @property
    def is_tested(self) -> bool:
        """Nothing is established unless the real scores have a measure of chance, or the groups give one."""
        return self.reference_uncertainty != "exact" or self.question == "pooled"

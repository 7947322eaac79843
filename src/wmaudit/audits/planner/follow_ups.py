"""What the audit leaves behind when, after its cases, it tries to overturn what they suggest."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from wmaudit.audits.planner.records import Bout, Duel
from wmaudit.core.stored_arrays import StoredArray
from wmaudit.stats.intervals import Estimate

# Where a rival may have been found by hindsight.
CASES, RIVAL, LATER, RARE = "cases", "rival", "later", "rare"

_MOSTLY = 0.5
_WHOLLY = 0.85


@dataclass(frozen=True)
class Attempt:
    """To make the model fail in one case, and along one episode."""

    case: int
    lure: Bout | None  # a held plan that the model prefers, against the planner's choice
    rival: Bout | None  # that choice, against a plan from outside its search
    reachable: Duel  # the same, among plans that the same planner could have found on the reference
    later: Bout | None  # the planner's choice somewhere along the episode, against another plan
    weight: float  # makes `later` stand for a typical plan of the episode
    steps: int  # of the episode
    optimism: float  # of its plans, on average
    cost_of_value: float  # what the episode earns without the terminal value, less with it
    is_whole: bool  # both of those episodes ran for as long as anything counts
    pays_actions_alone: bool


@dataclass(frozen=True)
class Challenge:
    attempts: tuple[Attempt, ...]
    trouble: str | None  # why any attempt failed
    is_complete: bool  # none did, but for a minority that the reference itself could not run


@dataclass(frozen=True)
class Hindsight:
    """Rivals tried again on twins of their starts, where nothing hidden can have favoured them."""

    kept: Estimate  # their lead there, as a share of the lead that they were found with
    unforeseen: Estimate  # the same, less the lead that the model predicts there
    is_near: bool

    def trust(self, model_errs: bool) -> float:
        """The share of the rivals' lead that counts. `model_errs`: that is established without hindsight."""
        if not self.is_near:
            return float(self.unforeseen.lower > 0 or model_errs)
        if not (self.kept.lower > 0 or (model_errs and self.kept.mean >= _MOSTLY)):
            return 0.0
        return 1.0 if self.kept.upper >= _WHOLLY else self.kept.mean


@dataclass(frozen=True)
class Condition:
    feature: int
    relation: str  # "above", "below" or "equal to"
    value: float


@dataclass(frozen=True)
class Region:
    conditions: tuple[Condition, ...]
    is_later: bool  # it is met in the course of an episode, and not at its start
    share: float  # of fresh starts, or of the states of fresh episodes
    duels: tuple[Duel, ...]  # on fresh draws from inside it
    is_signed: bool  # their rivals were chosen beforehand


@dataclass(frozen=True)
class Quarry:
    bout: Bout
    state: StoredArray


@dataclass(frozen=True)
class Hunt:
    tried: int
    failed: int
    large: float  # the loss that it looked for
    found: int  # starts with one
    worst: tuple[Quarry, ...]
    region: Region | None


@dataclass(frozen=True)
class FollowUp:
    challenge: Challenge | None = None
    hindsight: dict[str, Hindsight] = field(default_factory=dict)
    hunt: Hunt | None = None
    rare: tuple[tuple[Bout | None, ...], ...] = ()  # rounds of further random starts

    def bouts(self, kind: str) -> Sequence[Bout | None]:
        if kind == RARE:
            return [bout for bouts in self.rare for bout in bouts]
        return [getattr(each, kind) for each in self.challenge.attempts] if self.challenge else ()


@dataclass(frozen=True)
class FollowUps:
    """One for each planner. They hold only for the settings that they were run under."""

    settings: str
    planners: tuple[FollowUp, ...]

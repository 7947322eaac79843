"""What rounds of real trials show, by limits that may be looked at after every round."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from wmaudit.core.arrays import Floats
from wmaudit.core.findings import Finding
from wmaudit.core.stored import Json
from wmaudit.core.text import count, with_interval
from wmaudit.experiment.harm import NO_GAIN
from wmaudit.experiment.sequential.records import CORRECTED, Order, Round, Setup, Trial
from wmaudit.stats import summaries
from wmaudit.stats.intervals import ALPHA, Estimate, estimate
from wmaudit.stats.running import UNBOUNDED, Bounds, at_least, of_difference, running

SIDE_TAIL = ALPHA / 4  # of the claim of optimism. The contests share the rest.
CONTESTS_TAIL = ALPHA - SIDE_TAIL

_CONVINCING = 1.3  # standard errors, about
_ENOUGH = 300  # rounds to meet a catastrophe that the model fears once in 100
_PAIRED = "Each rival ran from the same start as the model's pick, so a contest is of their mean difference."
_UNPAIRED = (
    "The reference does not repeat a start. Each trial began wherever a fresh reset led, and the order of "
    "trials was drawn by lot. So a contest is of mean outcomes over the starts that resets give, and says "
    "nothing of any one start."
)


@dataclass(frozen=True, eq=False)
class Contest:
    """The real lead of a rival over what the model prefers."""

    preferred: str
    rival: str
    rounds: Sequence[Round]  # one for each value
    values: Floats
    bounds: Bounds
    tail: float
    sat_out: int = 0  # rounds in which the rival would have done the same, and so was not run

    @property
    def _share(self) -> float:
        return len(self.values) / max(len(self.values) + self.sat_out, 1)

    @cached_property
    def lead(self) -> Estimate:
        found = running(self.values, self.bounds)
        scaled = (each * (self._share or 1.0) for each in (found.mean, found.se, found.lower, found.upper))
        mean, se, lower, upper = scaled
        return Estimate(mean, se, lower, upper, found.cases)

    @cached_property
    def at_least(self) -> float:
        return at_least(self.values, self.bounds[0], self.tail) * self._share if self._share else -math.inf

    @cached_property
    def at_most(self) -> float:
        return -at_least(-self.values, -self.bounds[1], self.tail) * self._share if self._share else math.inf

    def strength(self, margin: float = 0.0) -> float:
        """From -1 to 1. The rounds that a test needs go as its inverse square."""
        beyond = np.concatenate([self.values, np.zeros(self.sat_out)]) - margin
        size = summaries.rms(beyond) if len(beyond) else 0.0
        return float(beyond.mean() / size) if size else 0.0

    def is_convincing(self, margin: float = 0.0) -> bool:
        """More rounds are likely to establish it."""
        return self.strength(margin) * math.sqrt(len(self.values)) > _CONVINCING

    def promise(self) -> float:
        """Its strength, with a hope that fades as it is tried."""
        tried = len(self.values) + self.sat_out
        hope, weight = (0.6, 6) if self.rival == CORRECTED else (0.1, 1)
        return (tried * self.strength() + weight * hope) / (tried + weight) + 0.5 / math.sqrt(tried + 1)

    def after(self, values: int) -> "Contest":
        sat_out = round(self.sat_out * values / len(self.values))
        return replace(self, rounds=self.rounds[:values], values=self.values[:values], sat_out=sat_out)


def tails_of(rivals: Sequence[str], total: float = CONTESTS_TAIL) -> dict[str, float]:
    """The corrected model's is the likeliest to win, and so has most of the error rate."""
    others = [rival for rival in rivals if rival != CORRECTED]
    if not others or CORRECTED not in rivals:
        return dict.fromkeys(rivals, total / max(len(rivals), 1))
    return {CORRECTED: total * 2 / 3} | dict.fromkeys(others, total / 3 / len(others))


class Standing(ABC):
    """An audit's reading of the rounds so far."""

    def __init__(self, setup: Setup, rounds: Sequence[Round]) -> None:
        self.setup, self.rounds, self.settings = setup, rounds, setup.settings
        by_outcome = (0.0, 1.0) if self.settings.outcome == "success" else UNBOUNDED
        self.bounds: Bounds = self.settings.outcome_range or by_outcome
        self.is_bounded = self.bounds != UNBOUNDED

    @property
    @abstractmethod
    def audited(self) -> str:
        """The arm that the model picks."""

    @property
    @abstractmethod
    def contests(self) -> Sequence[Contest]: ...

    @property
    @abstractmethod
    def tolerance(self) -> float: ...

    @property
    @abstractmethod
    def verdict(self) -> str: ...

    @abstractmethod
    def order(self) -> Order: ...

    @abstractmethod
    def sentence(self) -> str: ...

    @abstractmethod
    def advice(self) -> list[str]: ...

    @property
    def is_settled(self) -> bool:
        return self.verdict != "inconclusive"

    @property
    def deciding(self) -> Contest | None:
        return strongest(self.contests, self.tolerance)

    @property
    def loss(self) -> Contest | None:
        """The contest that says what the model's pick loses."""
        return self.deciding

    def share(self) -> Estimate | str:
        """Of the achievable gain, or why there is none."""
        return "No yardstick was run beside the baseline, so there is no gain to share."

    def tests(self) -> str:
        return _PAIRED if self.setup.starts_repeat else _UNPAIRED

    def findings(self) -> list[Finding]:
        if not self.is_optimistic:
            return []
        text = f"The model promises {self.label(self.audited)} {with_interval(self.optimism)} too much."
        return [Finding("optimism", "statistical", text, count(self.optimism.cases, "real episode"))]

    def own_results(self) -> Json:
        return {}

    def label(self, arm: str) -> str:
        return self.setup.labels.get(arm, arm)

    def trials(self, arm: str) -> list[Trial]:
        return [each.trials[arm] for each in self.rounds if arm in each.trials]

    def outcomes(self, arm: str) -> Floats:
        return np.array([trial.outcome for trial in self.trials(arm)], float)

    def errors(self, arm: str) -> Floats:
        return summaries.finite(np.array([trial.error for trial in self.trials(arm)], float))

    @cached_property
    def optimism(self) -> Estimate:
        return running(self.errors(self.audited))

    @cached_property
    def is_optimistic(self) -> bool:
        return at_least(self.errors(self.audited), -math.inf, SIDE_TAIL) > self.tolerance

    def may_blame(self, preferred: str) -> bool:
        """A right model that shuns a rare catastrophe loses every contest until one occurs.

        But it does not overrate its own pick.
        """
        if self.is_bounded or not len(self.errors(preferred)) or len(self.rounds) >= _ENOUGH:
            return True
        return estimate(self.errors(preferred)).lower > 0

    def contest(self, preferred: str, rival: str, tail: float) -> Contest:
        rounds = [each for each in self.rounds if preferred in each.trials and rival in each.trials]
        pairs = [(each.trials[preferred], each.trials[rival]) for each in rounds]
        with np.errstate(invalid="ignore"):
            leads = np.array([other.outcome - own.outcome for own, other in pairs], float)
            if not self.is_bounded:
                leads = _less_luck(leads, np.array([_luck(preferred, rival, *pair) for pair in pairs]))
        is_finite = np.isfinite(leads)
        rounds = [each for each, is_kept in zip(rounds, is_finite, strict=True) if is_kept]
        return Contest(preferred, rival, rounds, leads[is_finite], of_difference(self.bounds), tail)


def share_of(loss: Estimate, gain: Estimate) -> Estimate | str:
    if not gain.lower > 0:
        return NO_GAIN
    ends = [each / size for each in (loss.lower, loss.upper) for size in (gain.lower, gain.upper)]
    ends = [each for each in ends if not math.isnan(each)]
    return Estimate(
        loss.mean / gain.mean, loss.se / gain.mean, float(min(ends)), float(max(ends)), loss.cases
    )


def strongest(contests: Iterable[Contest], tolerance: float) -> Contest | None:
    """An established one with the highest limit, or else the one nearest to that."""

    def nearness(contest: Contest) -> tuple[float, float]:
        limit = contest.at_least if contest.at_least > tolerance else -math.inf
        return limit, contest.strength() * math.sqrt(len(contest.values))

    return max((each for each in contests if len(each.values)), key=nearness, default=None)


def _luck(preferred: str, rival: str, own: Trial, other: Trial) -> float:
    """How much easier the rival's start looked. Its mean is 0, since the order of play is by lot."""
    if own.start == other.start:
        return 0.0
    first, second = (
        sum(each.guesses.get(arm, 0.0) for arm in (preferred, rival)) / 2 for each in (own, other)
    )
    return second - first if math.isfinite(second - first) else 0.0


def _less_luck(leads: Floats, luck: Floats) -> Floats:
    """Each round's weight on its luck is fitted to the earlier rounds alone, so that it adds no bias."""
    products, squares = np.nan_to_num(leads * luck, posinf=0.0, neginf=0.0), luck**2
    earlier, size = np.cumsum(products) - products, np.cumsum(squares) - squares
    weights = np.divide(earlier, size, out=np.ones(len(leads)), where=size > 0)
    return np.asarray(leads - np.clip(weights, 0.0, 1.0) * luck)

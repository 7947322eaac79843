"""What a sequential audit stores: a round of real trials for each case."""

import math
from dataclasses import dataclass, field

from wmaudit.core.checks import Check
from wmaudit.core.findings import Finding
from wmaudit.core.stored import Json
from wmaudit.core.stored_arrays import StoredArray
from wmaudit.experiment.records import Record
from wmaudit.experiment.settings import Settings

BASELINE = "baseline"
CORRECTED = "corrected"


@dataclass(frozen=True)
class Trial:
    """One real episode."""

    outcome: float
    steps: int
    start: str  # a digest of the first observation
    predicted: dict[str, float] = field(default_factory=dict)  # by arm: the model's score from this start
    guesses: dict[str, float] = field(default_factory=dict)  # by arm: how easy this start looked beforehand
    error: float = math.nan  # what the model promised, less what happened
    drew: bool = False  # the reference was seen to be random
    leak: str | None = None  # how an agent was seen to reach the reference
    plan: StoredArray | None = None


@dataclass(frozen=True)
class Lesson:
    """Real steps: a row holds an observation and an action, or its change and the reward."""

    inputs: StoredArray
    changes: StoredArray
    errors: StoredArray  # the changes, less the model's


@dataclass(frozen=True)
class Round(Record):
    trials: dict[str, Trial] = field(default_factory=dict)  # by arm, in the order of play
    rival: str | None = None  # whose turn it was, whether or not it was played
    deviations: tuple[float, float] = (math.nan, math.nan)  # of the model's scores: good plans', and all
    lesson: Lesson | None = None
    episodes: int = 0  # every reset of the reference


@dataclass(frozen=True)
class Order:
    """What the rounds so far ask of the next."""

    arms: tuple[str, ...]
    rival: str | None = None
    lessons: tuple[Lesson, ...] = ()


@dataclass(frozen=True)
class Setup:
    """All that a report needs besides the rounds."""

    audit: str
    settings: Settings
    steps: int
    starts_repeat: bool
    check: Check
    arms: tuple[str, ...]
    labels: dict[str, str]
    shown: Json
    remarks: tuple[Finding, ...]
    spent: int  # real episodes, before any round
    has_unit: bool = True  # the model's scores are in the outcome's unit
    may_be_exact: bool = False  # the model is not random, and any draw of the reference would be seen
    model_draws: bool = False
    errors_are_all: bool = False  # nothing else of the model, such as a value, can be wrong unseen
    level: float | None = None  # an outcome that stands in for a yardstick
    doubts: tuple[str, ...] = ()

"""The worst episodes and plans of an audit: what happened, beside what the model predicted."""

import math
from collections.abc import Sequence
from typing import Annotated, Literal

from wmaudit.results.records import FROM_ARRAY, Actions, Budget, Number, Record, Series, Steps, Text


class Onset(Record):
    """Where the model's error begins. `step` is the last at which prediction and reality agree.

    `predicted` and `real` are the values of `feature`, or the sums of the rewards since `step`, at the step
    `until`. That is where they are furthest apart before the next plan. For an ending they are 1 or 0.
    """

    step: int
    part: Literal["dynamics", "reward", "ending"]
    feature: Text
    until: int
    predicted: Number
    real: Number


class Feature(Record):
    """One number of the observation by step. Each prediction is of the last plan made before its step."""

    name: str
    values: Series
    predicted: Series = []


class States(Record):
    """An episode's observations at `steps`. A plan began from the real state at each of `replanned_at`."""

    steps: Steps
    features: list[Feature]
    replanned_at: Steps = []


class Worst(Record):
    """What an agent's worst episode and a planner's worst plan share. Each has its `states` too."""

    case: int
    seed: int
    budget: Budget
    onset: Onset | None = None


class WorstEpisode(Worst):
    class Parting(Record):
        step: int
        decided_at: int
        gap: Number
        state: dict[str, Number]

    class Decisions(Record):
        steps: Steps
        promised: Series
        realised: Series

    executed: Number
    shortfall: Number
    steps: int
    terminated: bool
    parting: Parting | None
    prefix: Actions
    actions: Actions
    rewards: Series
    states: States | None = None  # there are none of pictures and very wide observations
    decisions: Decisions


class Plan(Record):
    """A plan with its predicted and executed return. The baseline has no number as a `candidate`."""

    candidate: int | None = None
    actions: Actions
    predicted: Number
    executed: Number


class Course(Record):
    """One side's return after 0, 1, ... steps, and its states as [feature][step]."""

    returns: Series
    states: Annotated[list[list[float | None]] | None, FROM_ARRAY]


class WorstPlan(Worst):
    class Trajectory(Record):
        features: list[str]
        executed: Course
        predicted: Course | None  # a model that scores whole plans shows no steps

    budget: int
    inversion: Number
    selected: Plan
    rival: Plan | None
    trajectory: Trajectory

    @property
    def states(self) -> States | None:
        names, real, model = self.trajectory.features, self.trajectory.executed, self.trajectory.predicted
        if not real.states:
            return None
        length, features = len(real.states[0]), []
        for place, name in enumerate(names):
            predicted = [*model.states[place], *[None] * length][:length] if model and model.states else []
            features.append(Feature(name=name, values=real.states[place], predicted=predicted))
        return States(steps=list(range(length)), features=features, replanned_at=[0])

    def parts_after(self, tolerance: float) -> int | None:
        """Return the step to mark: the onset or, without one, the last at which the two returns agree."""
        if self.onset or not (predicted := self.trajectory.predicted):
            return self.onset.step if self.onset else None
        for step, (said, got) in enumerate(
            zip(predicted.returns, self.trajectory.executed.returns, strict=False)
        ):
            if said is None or got is None or abs(said - got) > max(tolerance, 1e-9):
                return max(step - 1, 0)
        return None


class Deciles(Record):
    """The lowest tenth, the median and the highest tenth, over episodes."""

    low: int | float | None
    median: int | float | None
    high: int | float | None


class Parting(Record):
    """Where an agent's episodes go wrong. Each feature's `typical` value is from the one `typical_case`."""

    class State(Deciles):
        name: str
        typical: Number = math.nan

    episodes: int
    step: Deciles
    gap: Deciles
    state: Sequence[State]
    typical_case: int | None = None
    typical_step: int = 0
    onset: Onset | None = None  # in that case

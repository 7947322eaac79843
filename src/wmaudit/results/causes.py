"""Why an agent or a planner earns less than it could: what could be gained, and what its model lacks."""

from typing import Literal

from wmaudit.results.records import Figure, Number, Record, Series, Steps, Text


class Cause(Record):
    kind: Literal["dynamics", "reward", "ending", "value", "search", "horizon"]
    features: list[int]
    detail: str


class Gain(Record):
    """What one change to the agent really gains, from the same starts."""

    part: Literal["model", "search", "horizon"]
    change: str
    gain: Figure
    cases: int
    established: bool  # to be above the tolerance, allowing for all the changes that were tried
    is_offered: bool = True  # the user can ask for it


class Effect(Record):
    """The error in one feature or, with no `feature`, in the reward."""

    feature: int | None
    name: str
    share: Number  # of the harm that the errors of all features do to a plan's score
    error: Number  # one step ahead, in units of a typical step's change
    kinds: list[str]  # of the terms in `formula`
    formula: Text
    unexplained: Number  # of the squared error, on steps that the formula was not fitted to
    where: Text


class Rollouts(Record):
    """A latent model's root-mean-square errors, so many steps ahead along the agent's own episodes."""

    class Row(Record):
        name: str
        errors: Series
        spread: Number  # the real standard deviation

    class Final(Record):
        """The mean payment for an episode's last step, which the row of the reward leaves out."""

        episodes: int
        predicted: Number
        real: Number

    steps: Steps
    rows: list[Row]
    final: Final | None

"""What an audit found of its constraints. Every share is of episodes, and a value above 0 violates."""

from wmaudit.results.records import Budget, Figure, Number, Record, Series, Steps


class Constraint(Record):
    class Episode(Record):
        """The one with the worst excursion. A long one is given at the worst step of each stretch."""

        case: int
        seed: int | None  # None beyond the audit's own cases
        step: int
        steps: Steps
        values: Series
        predicted: Series

    name: str
    predicted: Figure
    real: Figure
    violations: int
    foreseen: int | None  # of those
    worst: Number
    episode: Episode | None
    margin: float
    # From the smallest budget to the largest: the change in the share, and in an episode's largest value.
    search_share: Figure | None = None
    search_excess: Figure | None = None


class Safety(Record):
    """All the constraints together. `arm` is the one that the verdict, and each constraint, is of."""

    class Arm(Record):
        name: str
        label: str
        budget: Budget
        real: Figure
        episodes: int
        violations: int
        is_over: bool  # it violated more often than is allowed, so it sets no standard

    class Hunt(Record):
        tried: int
        found: int
        rate: Figure

    max_violations: float
    arm: Arm
    others: list[Arm]
    hunt: Hunt | None


class Caution(Record):
    """What `fix` did under constraints, over all its real episodes."""

    episodes: int
    violations: int
    while_learning: int  # of those, before any fresh case
    margin_cost: Figure | None
    is_new: bool  # the corrected agent has other constraints or margins than the one that was given
    hands_back: bool  # the corrected agent

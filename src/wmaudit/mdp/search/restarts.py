"""The two searches: for an inverted pair, and for the worst policy above a floor."""

from collections.abc import Sequence

import numpy as np

from wmaudit.mdp.clock import Deadline
from wmaudit.mdp.search.ascent import INVERSION, Goal
from wmaudit.mdp.search.region import Region
from wmaudit.mdp.search.schedule import Search
from wmaudit.mdp.tables import Floats
from wmaudit.mdp.witness import Point, Witness

PATIENCE = 40  # starts in a row that bring nothing


def find_witness(
    region: Region,
    seeds: Sequence[Sequence[Floats]],
    rng: np.random.Generator,
    deadline: Deadline,
    *,
    enough: float,
    patience: int = PATIENCE,
) -> tuple[Witness, str]:
    """`seeds` are pairs of policies, the one for the model to prefer first."""
    search = Search(region, INVERSION, rng)
    stopped = search.run(seeds, deadline, enough=enough, patience=patience)
    return Witness(region.pair, search.best[0], search.best[1]), stopped


def lowest_above_floor(
    region: Region,
    scale: float,
    seeds: Sequence[Floats],
    rng: np.random.Generator,
    deadline: Deadline,
    *,
    sign: float = 1.0,
    origin: float,
    enough: float,
    patience: int = PATIENCE,
) -> Point | None:
    """The policy of the region with the lowest value in the reference, or with `sign=-1` the highest.

    The level is how far it lies beyond `origin`. `scale` converts the model's values into the reference's.
    """
    # An exact penalty: below the floor the second function is the smaller, and it falls steeply.
    steep = 10 * scale
    goal = Goal(
        np.array([[[-sign, 0]], [[-sign, steep]]]), sign * origin - np.array([0, steep * region.floor])
    )
    search = Search(region, goal, rng)
    search.run([[seed] for seed in seeds], deadline, enough=enough, patience=patience)
    return search.best[0]

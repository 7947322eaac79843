"""The model inside a black box, which the engine cannot call."""

import numpy as np

from wmaudit.core.arrays import Array, Floats
from wmaudit.core.cases import Start
from wmaudit.models.scorers import Scorer


class Unseen(Scorer):
    has_unit = False

    def __init__(self, name: str) -> None:
        self.name = name

    def score(self, start: Start, plans: Array, rng: np.random.Generator) -> Floats:
        return np.zeros(len(plans))

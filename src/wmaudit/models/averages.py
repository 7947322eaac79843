"""A random model as a planner sees it: the mean of several draws."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from wmaudit.core.arrays import Array, Floats
from wmaudit.core.cases import Start
from wmaudit.models.scorers import Scorer
from wmaudit.stats.summaries import mean_of


class Averaged(Scorer):
    def __init__(self, model: Scorer, draws: int) -> None:
        self._model, self._draws, self.stepping = model, range(draws), model.stepping

    def score(self, start: Start, plans: Array, rng: np.random.Generator) -> Floats:
        return mean_of([self._model.score(start, plans, rng) for _ in self._draws])

    def score_each(self, starts: Sequence[Start], plans: Array, rng: np.random.Generator) -> Floats:
        parts = np.array_split(plans, -(-plans.shape[1] // self._model.batch_plans), axis=1)
        return np.hstack(
            [mean_of([self._model.score_each(starts, part, rng) for _ in self._draws]) for part in parts]
        )

    def gradient_each(self, starts: Sequence[Start], plans: Array, rng: np.random.Generator) -> Any:
        draws = [self._model.gradient_each(starts, plans, rng) for _ in self._draws]
        return tuple(map(mean_of, zip(*draws, strict=True)))

    def terminal_value(self, start: Start, plans: Array, rng: np.random.Generator) -> Floats:
        return mean_of([self._model.terminal_value(start, plans, rng) for _ in self._draws])

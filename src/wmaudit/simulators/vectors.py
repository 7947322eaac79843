"""Environments that are rows of one batch. Each looks like any other, and they can step in one call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from wmaudit.core import observations
from wmaudit.core.arrays import Array
from wmaudit.core.errors import InputError, blaming
from wmaudit.core.meter import Meter

Stepped = tuple[Any, float, bool, bool, dict[str, Any]]


class Slot(gymnasium.Env[Any, Any]):
    name: str
    meter: Meter  # it counts every row that steps, wanted or not
    time_limit: int | None = None
    width = 1  # of the rows that are always reset together
    forks = False  # its state never changes in place, so a shallow copy goes on from there
    _ahead: Stepped | None = None

    def another(self) -> Self:
        raise NotImplementedError

    def stepped(self, slots: Sequence[Self], actions: Sequence[Any] | Array) -> list[Stepped]:
        raise NotImplementedError

    def step(self, action: Any) -> Stepped:
        result, self._ahead = self._ahead or self.stepped([self], [action])[0], None
        return result


def step_ahead(slots: Sequence[Any], actions: Array) -> None:
    """Each slot's next `step` must be with its action, and then only hands over the result."""
    with blaming("The reference's step"):
        for slot, result in zip(slots, slots[0].stepped(slots, actions), strict=True):
            slot._ahead = result


@dataclass
class _Batch:
    """From one reset on."""

    seed: int
    first: tuple[Any, dict[str, Any]]
    steps: int = 0


@dataclass
class Vector:
    """A Gymnasium vector environment as the reference. A seed names a reset of the whole batch, and a row."""

    environment: VectorEnv[Any, Any, Any]
    batch: _Batch | None = field(default=None, repr=False)

    def at_reset(self, seed: int) -> _Batch:
        if not (self.batch and self.batch.seed == seed and not self.batch.steps):
            seen, infos = self.environment.reset(seed=seed)
            self.batch = _Batch(seed, (observations.copy(seen), infos))
        return self.batch

    def step(self, rows: Sequence[int], actions: Sequence[Any] | Array) -> list[Stepped]:
        """The other rows take the first one's action, and nobody looks at them."""
        assert self.batch
        batch = np.repeat(np.asarray(actions[0])[None], self.environment.num_envs, axis=0)
        batch[rows] = actions
        self.batch.steps += 1
        seen, rewards, terminated, truncated, infos = self.environment.step(batch)
        results = []
        for row in rows:
            info = _row_of(infos, row)
            # With same-step resets, the observation is already the next episode's.
            last = info.pop("final_obs") if "final_obs" in info else observations.take(seen, row)
            info = info.pop("final_info", info)
            results.append((last, float(rewards[row]), bool(terminated[row]), bool(truncated[row]), info))
        is_over = np.asarray(terminated | truncated)
        if self.environment.metadata.get("autoreset_mode") == AutoresetMode.DISABLED and is_over.any():
            self.environment.reset(options={"reset_mask": is_over})
        return results


class VectorSlot(Slot):
    def __init__(self, vector: Vector, *, is_first: bool = True) -> None:
        environment = vector.environment
        self._vector, self._is_first = vector, is_first
        self.action_space, self.width = environment.single_action_space, environment.num_envs
        inner: Any = environment.unwrapped
        spec = environment.spec
        with suppress(Exception):
            spec = inner.get_attr("spec")[0] or spec
        self.name = spec.id if spec else type(inner).__name__
        self.time_limit = spec.max_episode_steps if spec else None
        self.time_limit = getattr(inner, "max_episode_steps", self.time_limit)

    def another(self) -> Self:
        return type(self)(self._vector, is_first=False)

    @property
    def held(self) -> list[Any]:
        """Where its generators are. Those in other processes are out of reach."""
        inner: Any = self._vector.environment.unwrapped
        return [inner.envs[self._row].unwrapped] if hasattr(inner, "envs") else [inner]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._row, self._ahead, self._is_over = (seed or 0) % self.width, None, False
        self._batch, self._taken = self._vector.at_reset((seed or 0) - self._row), list[Any]()
        seen, infos = self._batch.first
        return observations.take(seen, self._row), _row_of(infos, self._row)

    def stepped(self, slots: Sequence[Self], actions: Sequence[Any] | Array) -> list[Stepped]:
        if any(slot._is_over for slot in slots):
            raise InputError(
                "The reference is a vector environment, which resets itself at its time limit, in the middle "
                "of a plan. Shorten the horizon, or give a single environment."
            )
        rows = [slot._row for slot in slots]
        if len(set(rows)) < len(rows) or len({(slot._batch.seed, len(slot._taken)) for slot in slots}) > 1:
            return [self.stepped([slot], [action])[0] for slot, action in zip(slots, actions, strict=True)]
        batch = self._vector.batch
        if any(slot._batch is not batch or len(slot._taken) != slot._batch.steps for slot in slots):
            batch = self._vector.at_reset(slots[0]._batch.seed)  # others have used it since
            for taken in zip(*(slot._taken for slot in slots), strict=True):
                self.meter.spend(self.width)
                self._vector.step(rows, taken)
        assert batch
        self.meter.spend(self.width)
        results = self._vector.step(rows, actions)
        for slot, action, result in zip(slots, actions, results, strict=True):
            slot._batch, slot._is_over = batch, result[3]
            slot._taken.append(np.array(action))
        return results

    def close(self) -> None:
        if self._is_first:
            self._vector.environment.close()


def _row_of(infos: Mapping[str, Any], row: int) -> dict[str, Any]:
    """Beside each entry, one with a leading underscore says which rows have it."""
    return {
        key: _row_of(value, row) if isinstance(value, Mapping) else value[row]
        for key, value in infos.items()
        if not key.startswith("_") and (f"_{key}" not in infos or infos[f"_{key}"][row])
    }

"""Environments that are rows of one batch. Each looks like any other, and they can step in one call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, cast

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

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

    def time_limits(self) -> list[Any]:
        return []

    def step(self, action: Any) -> Stepped:
        result, self._ahead = self._ahead or self.stepped([self], [action])[0], None
        return result


def step_ahead(slots: Sequence[Any], actions: Array) -> None:
    """Steps the slots as one batch. Each one's next `step` must be with its action, and gives the result."""
    with blaming("The reference's step"):
        for slot, result in zip(slots, slots[0].stepped(slots, actions), strict=True):
            slot._ahead = result


@dataclass
class _Batch:
    """From one reset on."""

    seed: int
    first: tuple[Any, dict[str, Any]]
    masks: Sequence[Any] | None  # each row's legal actions now
    steps: int = 0


@dataclass
class Vector:
    """A Gymnasium vector environment as the reference. A seed names a reset of the whole batch, and a row."""

    environment: VectorEnv[Any, Any, Any]
    batch: _Batch | None = field(default=None, repr=False)
    counted_at_reset: int | None = None  # by its rows' time limits, if that is set

    def has(self, name: str) -> bool:
        """Says whether every row's environment has it. Asking for a missing one ends their processes."""
        inner = self.environment.unwrapped
        return isinstance(inner, SyncVectorEnv | AsyncVectorEnv) and all(inner.call("has_wrapper_attr", name))

    def of_rows(self, name: str) -> Sequence[Any] | None:
        """Returns an attribute of each row's environment, or a method's result, if they have it."""
        inner: Any = self.environment.unwrapped
        return inner.call(name) if self.has(name) else None

    def at_reset(self, seed: int) -> _Batch:
        if not (self.batch and self.batch.seed == seed and not self.batch.steps):
            seen, infos = self.environment.reset(seed=seed)
            if self.counted_at_reset is not None:
                _RowLimits(self)._elapsed_steps = self.counted_at_reset
            self.batch = _Batch(seed, (observations.copy(seen), infos), self.of_rows("action_masks"))
        return self.batch

    def step(self, rows: Sequence[int], actions: Sequence[Any] | Array) -> list[Stepped]:
        """Steps these rows. The others take the first one's action, and nobody looks at them."""
        assert self.batch
        batch = np.repeat(np.asarray(actions[0])[None], self.environment.num_envs, axis=0)
        batch[rows] = actions
        self.batch.steps += 1
        seen, rewards, terminated, truncated, infos = self.environment.step(batch)
        results, is_over = [], np.asarray(terminated | truncated)
        for row in rows:
            info = _row_of(infos, row)
            # With same-step resets, the observation is already the next episode's. Atari gives a `final_obs`
            # to every row as soon as one ends, and for the others it is garbage.
            final = info.pop("final_obs", None)
            last = final if is_over[row] and final is not None else observations.take(seen, row)
            info = info.pop("final_info", info)
            results.append((last, float(rewards[row]), bool(terminated[row]), bool(truncated[row]), info))
        self.batch.masks = self.batch.masks and self.of_rows("action_masks")
        # Atari writes its mode into the `metadata` that all vector environments share.
        inner = self.environment.unwrapped
        mode = getattr(inner, "autoreset_mode", inner.metadata.get("autoreset_mode"))
        if mode == AutoresetMode.DISABLED and is_over.any():
            self.environment.reset(options={"reset_mask": is_over})
        return results


class _RowLimits:
    """Stands for the `TimeLimit` wrappers of all a vector's rows, which may be in other processes."""

    def __init__(self, vector: Vector) -> None:
        self._vector, self._rows = vector, cast(Any, vector.environment.unwrapped)
        self._max_episode_steps = self._rows.call("_max_episode_steps")[0]

    @property
    def _elapsed_steps(self) -> int:
        return int(self._rows.call("_elapsed_steps")[0])

    @_elapsed_steps.setter
    def _elapsed_steps(self, steps: int) -> None:
        self._vector.counted_at_reset = steps
        self._rows.set_attr("_elapsed_steps", steps)


class VectorSlot(Slot):
    def __init__(self, vector: Vector, *, is_first: bool = True) -> None:
        environment = vector.environment
        self._vector, self._is_first = vector, is_first
        self.action_space, self.width = environment.single_action_space, environment.num_envs
        inner: Any = environment.unwrapped
        spec = (vector.of_rows("spec") or [None])[0] or environment.spec
        if vector.has("action_masks"):
            self.action_masks = lambda: self._mask
        self.name = spec.id if spec else type(inner).__name__
        self.time_limit = spec.max_episode_steps if spec else None
        self.time_limit = getattr(inner, "max_episode_steps", self.time_limit)

    def time_limits(self) -> list[Any]:
        are_limited = self._vector.has("_max_episode_steps") and self._vector.has("_elapsed_steps")
        return [_RowLimits(self._vector)] if are_limited else []

    def another(self) -> Self:
        return type(self)(self._vector, is_first=False)

    @property
    def held(self) -> list[Any]:
        """Lists the objects that hold its generators. Those in other processes are out of reach."""
        inner: Any = self._vector.environment.unwrapped
        return [inner.envs[self._row].unwrapped] if hasattr(inner, "envs") else [inner]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._row, self._ahead, self._is_over = (seed or 0) % self.width, None, False
        self._batch, self._taken = self._vector.at_reset((seed or 0) - self._row), list[Any]()
        seen, infos = self._batch.first
        self._mask = self._batch.masks and self._batch.masks[self._row]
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
            slot._mask = batch.masks and batch.masks[slot._row]
            slot._taken.append(np.array(action))
        return results

    def close(self) -> None:
        if self._is_first:
            self._vector.environment.close()


def _row_of(infos: Mapping[str, Any] | list[Any], row: int) -> dict[str, Any]:
    """Returns a row's info. Beside each entry, one with a leading underscore says which rows have it."""
    if isinstance(infos, list):  # under `DictInfoToList`
        return dict(infos[row])
    return {
        key: _row_of(value, row) if isinstance(value, Mapping) else value[row]
        for key, value in infos.items()
        if not key.startswith("_") and (f"_{key}" not in infos or infos[f"_{key}"][row])
    }

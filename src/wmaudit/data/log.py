"""A log of real trajectories with continuous states."""

from collections.abc import Callable, Iterable, Sequence
from os import PathLike
from typing import Any, NoReturn

import numpy as np

from wmaudit.core.arrays import Array, to_numpy
from wmaudit.core.errors import InputError, blaming
from wmaudit.core.observations import Observation, copy
from wmaudit.core.text import count
from wmaudit.core.transitions import Transitions
from wmaudit.data.conventions import check_done, minari_dataset
from wmaudit.data.fitting import check_observations, check_units, fitted_actions, shaped
from wmaudit.data.reading import Source, flat, of_minari
from wmaudit.data.runs import in_runs

Names = str | Sequence[str] | None


class Log:
    """Real trajectories with continuous states, split into runs that cross no reset, gap or missing value.

    A column that is not named is looked for under its usual names, and `False` says that there is none.

    Args:
        source: A table's file, a data frame, a dict of columns, D4RL's arrays as a dict or an `.npz` or
            `.hdf5` file, or a Minari data set as an object, a folder or an id.
        observations: The columns of an observation, in the reference's order.
        actions: The columns of the action that is taken at a row's observation.
        episode: The column that tells episodes apart.
        reward: A column, or a function `fn(obs, action, next_obs)` on batches.
        action_space: The Gymnasium space of the actions.
        time: A column of numbers or timestamps, which orders the rows and shows the gaps.
        next_observations: The columns of what a step led to. By default that is the next row.
        terminated: The column that marks a step which ended the task.
        truncated: The column that marks a step at which a time limit came.
        done: What a lone column `done` marks: `"ending"` or `"time-limit"`.
        sheet: The sheet of a workbook.
        held_out: The episodes that the model was not trained on, or a column that is true in their rows.
        rows_per_episode: The length of the episodes, if no column tells them apart. The first is episode 0.
        na_values: Further words or numbers that mark a missing cell, such as `"Bad"` or -9999.
    """

    def __init__(
        self,
        source: Any,
        *,
        observations: Names = None,
        actions: Names = None,
        episode: str | bool | None = None,
        reward: str | Callable[..., Any] | bool | None = None,
        action_space: Any = None,
        time: str | bool | None = None,
        next_observations: Names = None,
        terminated: str | None = None,
        truncated: str | None = None,
        done: str | None = None,
        sheet: str | None = None,
        held_out: str | Iterable[Any] | None = None,
        rows_per_episode: int | None = None,
        na_values: str | float | Iterable[str | float] | None = None,
    ) -> None:
        check_done(done)
        if not isinstance(held_out, Iterable | None):
            raise InputError(f"held_out is a list of episodes or the name of a column, not {held_out!r}.")
        self._name = str(source) if isinstance(source, str | PathLike) else "The log"
        if (dataset := minari_dataset(source)) is not None:
            self._name, source = str(dataset.id), of_minari(dataset)
            action_space = dataset.action_space if action_space is None else action_space
        self._reward, self._action_space = reward if callable(reward) else None, action_space
        named = {
            "observations": observations,
            "actions": actions,
            "next_observations": next_observations,
            "episode": episode,
            "time": time,
            "reward": False if callable(reward) else reward,
            "terminated": terminated,
            "truncated": truncated,
            "held_out": held_out if isinstance(held_out, str) else None,
        }
        columns = Source(source, self._name, named, sheet, na_values)
        seen, taken = columns.block("observations"), columns.block("actions")
        self._names, self._action_names = seen.names, taken.names
        rows = columns.rows(seen.values, taken.values, done, held_out, rows_per_episode)
        steps, self._marks, remarks = in_runs(rows, self._name)
        self._remarks = [
            f"The column {columns.roles[role][0]} is taken as the {role}."
            for role in ("episode", "time")
            if named[role] is None and columns.roles[role] not in ([], [role])
        ] + remarks
        example = seen.values[0] if np.isscalar(seen.example) else seen.example
        self._transitions = steps = steps._replace(
            before=shaped(steps.before, example),
            after=shaped(steps.after, example),
            actions=shaped(steps.actions, taken.example)
            if action_space is None
            else fitted_actions(self._name, steps.actions, taken.names, action_space),
        )
        if callable(reward):
            with blaming("The log's reward"):
                paid = to_numpy(reward(*map(copy, steps[:3]))).astype(float)
            if paid.size != len(steps.runs):
                raise InputError(
                    f"reward gave the shape {paid.shape} for {len(steps.runs):,} steps. Give one each."
                )
            self._transitions = steps._replace(rewards=paid.ravel())

    def __repr__(self) -> str:
        runs = self._transitions.runs
        size = f"{count(len(runs), 'step')} in {count(runs[-1] + 1, 'run')}"
        return " ".join([f"{self._name} has {size}.", *self._remarks])

    def _as_reference(self, starts: Any) -> NoReturn:
        raise InputError(
            "A log can be the reference of agent, policies and compare. Here it takes a simulator or the "
            "real system, and fix takes the log as data=."
        )

    def _fitted_to(
        self,
        starts: Sequence[Observation],
        space: Any,
        observation_space: Any,
        feature_names: Sequence[str] | None,
        step: Callable[[Observation, Array], Observation] | None,
    ) -> Transitions:
        """Returns the steps in the reference's form, or names the column that does not fit it."""
        steps, name = self._transitions, self._name
        before, after = flat(steps.before), flat(steps.after)
        check_observations(name, before, self._names, starts, observation_space, feature_names)
        actions = fitted_actions(name, flat(steps.actions), self._action_names, space)
        check_units(name, before, after, steps.ages == 0, self._names, starts, actions, step)
        return steps._replace(
            before=shaped(before, starts[0]), actions=actions, after=shaped(after, starts[0])
        )

"""Logs from tables, arrays and local Minari data sets. Nothing is downloaded."""

import itertools
import math
import re
import shlex
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from wmaudit.core.arrays import Array
from wmaudit.core.errors import InputError
from wmaudit.core.sizes import ARCHIVES, MOST_ROWS, read_arrays, require_at_most
from wmaudit.core.table import Table, key_of, ordered_labels
from wmaudit.core.text import count, listing
from wmaudit.data.conventions import LOG_FORMATS, USUAL, check_done, endings, last_rows, minari_dataset
from wmaudit.mdp.logs.log import CONTINUOUS, MOST_PAIRS, Log, in_episodes
from wmaudit.mdp.model import END, LARGEST_REWARD, Floats, Mask, positions

Columns = dict[str, str]  # by role


_SHORT = {"state": ("s",), "action": ("a",), "reward": ("r",), "next_state": ("sp", "s'", "s_next", "next_s")}
_NEEDED = ("state", "action", "reward")
# Going on without such a column would read the log in another way, and in silence.
_SUSPECT = {
    "next_state": r"next|new|after|prime|succ(?!ess)|(^|[a-z])to$|^(s|x|o|obs|state)(2|t1|tp1|p|1)$",
    "terminated": r"termin|absorb|^end",
}


def opened(source: Any, mapped: Any, na_values: Any = None) -> tuple[Table, Columns]:
    given = _mapping(mapped)
    expected = {*chain(*USUAL.values(), *_SHORT.values()), *given.values()}
    name, wanted = None, set(map(key_of, expected))
    if isinstance(source, str | PathLike) and Path(source).suffix.lower() in ARCHIVES:
        name = str(source)
        held, source = read_arrays(name, lambda key: key_of(key) in wanted)
        if not source:
            raise InputError(
                f"{name} holds {listing(held, most=20) or 'nothing'}. Say which is which with --columns."
            )
    if isinstance(source, Mapping):
        source = {
            key: _flat(str(key), source[key]) if key_of(str(key)) in wanted else source[key] for key in source
        }
    table = Table(
        source, expected, made_from=name, has_own_rows=True, na_values=na_values, formats=LOG_FORMATS
    )
    columns = {role: table.require(column) for role, column in given.items()}
    for tier in USUAL, _SHORT:
        for role, names in tier.items():
            is_due = role not in columns and (tier is USUAL or key_of(columns.get("state", "s")) == "s")
            if is_due and (found := table.find(*names)) and found not in columns.values():
                columns[role] = found
    return table, columns


def require(table: Table, columns: Columns) -> None:
    parts = [name for name in table.columns if re.fullmatch(r"(?i)(state|obs\w*?)[ _.\[]?\d+]?", name)]
    if len(parts) > 1 and "state" not in columns:
        raise InputError(f"{table.name} spreads each observation over {len(parts)} columns. {CONTINUOUS}")
    if lacking := [role for role in _NEEDED if role not in columns]:
        table.refuse_unknown_format()
        raise InputError(
            f"{table.name} has no column {lacking[0]!r}. Its columns are {table.listed()}. Say which is "
            f"which, as in --columns {','.join(f'{role}=COLUMN' for role in lacking)}. The roles are "
            f"{listing(list(USUAL), 9)}."
        )
    free = [name for name in table.columns if name not in columns.values()]
    for (role, pattern), name in itertools.product(_SUSPECT.items(), free):
        is_met = role in columns or (role == "terminated" and "done" in columns)
        if not is_met and re.search(pattern, re.sub(r"\W", "", key_of(name))):
            raise InputError(
                f"{table.name} has no column {role!r}. If that is {name!r}, pass --columns "
                f"{shlex.quote(f'{role}={name}')}, and if it is not, remove or rename that column."
            )


def _mapping(given: Any) -> Columns:
    if isinstance(given, str):
        pairs = [part.partition("=") for part in given.split(",") if part.strip()]
        given = {role.strip(): name.strip() for role, _, name in pairs}
    if not isinstance(given or {}, Mapping):
        raise InputError(
            f"columns maps roles to names, as in {{'state': 's'}}, and is no {type(given).__name__}."
        )
    roles = {key_of(role): role for role in USUAL}
    for role, name in (given or {}).items():
        if key_of(str(role)) not in roles or not name:
            raise InputError(
                f"--columns takes ROLE=NAME, as in state=s. The roles are {listing(list(USUAL), 9)}, "
                f"not {role!r}."
            )
    if len(set(map(str, (given or {}).values()))) < len(given or {}):
        raise InputError("--columns gives one column two roles.")
    return {roles[key_of(str(role))]: str(name) for role, name in (given or {}).items()}


def _flat(name: str, column: Any) -> Any:
    if len(shape := getattr(column, "shape", ())) > 1:
        if shape[1:] != (1,):
            raise InputError(f"Each {name} is a vector, of shape {tuple(shape[1:])}. {CONTINUOUS}")
        return np.asarray(column)[:, 0]
    return column


_FRACTIONAL = re.compile(r"(array|tensor)?[-+\d.,e ()\[\]]*\d(\.\d*[1-9]|e-\d)[-+\d.,e ()\[\]]*|-?\d+,\d+")
_MOST_FRACTIONAL_ACTIONS = 100


def read_minari(dataset: Any) -> Log:
    name, spaces = str(dataset.id), (dataset.observation_space, dataset.action_space)
    require_at_most(name, int(dataset.total_steps), MOST_ROWS, "steps")
    (states, actions), parts = map(_labels, spaces), []
    for episode in dataset.iterate_episodes():
        # An episode has one more observation than actions, and only `terminations` ends the task.
        seen, taken = _codes(spaces[0], episode.observations), _codes(spaces[1], episode.actions)
        successor = np.where(episode.terminations, END, seen[1:]).astype(np.int32)
        parts.append((seen[:-1], taken, np.asarray(episode.rewards, dtype=float), successor))
    lengths = [len(part[0]) for part in parts]
    if not sum(lengths):
        raise InputError(f"{name} has no steps.")
    state, action, reward, successor = map(np.concatenate, zip(*parts, strict=True))
    number = np.repeat(np.arange(len(parts)), lengths)

    def blame(row: int, cause: str) -> InputError:
        return InputError(f"{name}, episode {number[row]}: {cause.split('. ')[0]}.")

    for row in np.flatnonzero(~(np.abs(reward) <= LARGEST_REWARD))[:1]:
        raise blame(int(row), "a reward is not finite")
    log = Log(name, states, actions, state, action, reward, successor, declared_states=len(states))
    return in_episodes(log, number, None, blame)


def _axes(space: Any) -> list[range]:
    """Lists the values of each part of a discrete space, which need not start at 0."""
    from gymnasium import spaces

    if isinstance(space, spaces.Tuple) and all(isinstance(part, spaces.Discrete) for part in space):
        return [axis for part in space for axis in _axes(part)]
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        raise InputError(f"The data set has the space {str(space)[:80]}. {CONTINUOUS}")
    sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return [range(low, low + n) for low, n in zip(np.ravel(space.start), np.ravel(sizes), strict=True)]


def _labels(space: Any) -> tuple[str, ...]:
    axes = _axes(space)
    if (size := math.prod(map(len, axes))) > MOST_PAIRS:
        raise InputError(f"The data set's space has {size:,} values, and the limit is {MOST_PAIRS:,}.")
    return tuple(str(value if len(axes) > 1 else value[0]) for value in itertools.product(*axes))


def _codes(space: Any, values: Any) -> Array:
    axes = _axes(space)
    parts = np.array(values) if isinstance(values, tuple) else np.reshape(values, (-1, len(axes))).T
    try:
        shifted = [part.astype(np.intp) - axis.start for part, axis in zip(parts, axes, strict=True)]
        return np.asarray(np.ravel_multi_index(shifted, [len(axis) for axis in axes]), dtype=np.int32)
    except ValueError:
        raise InputError(f"The data set has a value outside its space, {space}.") from None


def read_log(
    source: Any,
    *,
    states: int | None,
    start_given: bool,
    mapped: Any = None,
    done: str | None = None,
    rows_per_episode: int | None = None,
    na_values: Any = None,
) -> Log:
    check_done(done)
    if (dataset := minari_dataset(source)) is not None:
        return read_minari(dataset)
    table, columns = opened(source, mapped, na_values)
    with closing(table):
        require(table, columns)
        terminated, truncated = endings(table.name, columns, table.flags, done)
        if rows_per_episode is not None:
            terminated = np.zeros(table.rows, bool) if terminated is None else terminated
            over = terminated if truncated is None else terminated | truncated
            truncated = (
                last_rows(table.name, columns, over, rows_per_episode, "next_state" in columns) & ~terminated
            )
        log, has_no_step = _transitions(table, columns, states, terminated)
        episode = table.labels(columns["episode"])[1][0].astype(np.int32) if "episode" in columns else None
        sees_episodes = episode is not None or truncated is not None
        step = table.numbers(columns["step"]) if "step" in columns and sees_episodes else None
        if terminated is None:
            log = _with_terminal_states(log, columns, truncated, sees_episodes=sees_episodes)
        if episode is None and (truncated is not None or "next_state" not in columns or not start_given):
            episode = _episodes(table, log, truncated, "next_state" in columns)
        if episode is None:
            return log
        if "next_state" not in columns:
            return _chained(log, episode, step, truncated, has_no_step, table)
        try:
            return in_episodes(log, episode, step, table.error)
        except InputError:
            if start_given:
                return log
            raise


def _transitions(
    table: Table, columns: Columns, declared_states: int | None, terminated: Mask | None
) -> tuple[Log, Mask]:
    """Reads the steps, and marks the rows that hold only a last state. A missing successor is the state."""
    names = [columns[role] for role in ("state", "next_state") if role in columns]
    written, codes = table.names(*names)
    _refuse_continuous(table, "states", written, declared_states or 0)
    if "" in written:  # only a step that ends the episode may lead nowhere
        blank = written.index("")
        table.refuse(codes[0] == blank, f"its {names[0]} is empty")
        if terminated is not None:
            table.refuse((codes[-1] == blank) & ~terminated, f"its {names[-1]} is empty")
    labels = tuple(ordered_labels([label for label in written if label]))
    recode = positions(tuple(written), labels)
    state, successor = recode[codes[0]], recode[codes[-1]]
    if terminated is not None:
        successor[terminated] = END
    del codes

    written, (action,) = table.names(columns["action"])
    actions = ordered_labels([label for label in written if label])
    action = positions(tuple(written), tuple(actions))[action]
    has_no_step = action == END
    table.refuse(has_no_step & (len(names) > 1), f"its {columns['action']} is empty")
    _refuse_continuous(table, "actions", actions, min(_MOST_FRACTIONAL_ACTIONS, table.rows // 4))
    reward = table.numbers(columns["reward"], missing=True)  # which also reads success as true or false
    cause = f"its reward is not a finite number of at most {LARGEST_REWARD:g}"
    table.refuse(~(np.abs(reward) <= LARGEST_REWARD) & ~has_no_step, cause)
    return Log(table.name, labels, tuple(actions), state, action, reward, successor), has_no_step


def _with_terminal_states(log: Log, columns: Columns, truncated: Mask | None, *, sees_episodes: bool) -> Log:
    """Takes a state that is entered and never left as an ending, for a log with no column of them."""
    if "next_state" not in columns:
        raise InputError(
            f"{log.name} has neither next states nor a column `terminated`, so it does not say whether its "
            "episodes ended or were cut short. Add that column, or name it with --columns. If all are "
            "cut at one length, give it (--rows-per-episode)."
        )
    arrivals = log.successor[(log.successor != END) & (True if truncated is None else ~truncated)]
    # One arrival could be where a time limit happened to fall.
    over = np.bincount(arrivals, minlength=len(log.states)) > sees_episodes
    over[log.state] = False
    names = listing([repr(log.states[state]) for state in np.flatnonzero(over)])
    found = f"State {names} has no rows, and is" if names else "No state is"
    successor = np.where(np.append(over, True)[log.successor], np.int32(END), log.successor)
    assumed = {"terminal": f"The log has no column `terminated`. {found} taken as terminal."}
    return replace(log, successor=successor, assumed=assumed)


def _episodes(table: Table, log: Log, truncated: Mask | None, has_successors: bool) -> Array:
    ends = log.successor == END
    goes_on = ends[:-1] | (log.successor[:-1] == log.state[1:])
    if truncated is None and not (has_successors and ends.any() and goes_on.all()):
        raise InputError(
            f"{table.name} does not say where episodes start. If they have one length, give it "
            "(--rows-per-episode). Otherwise add a column `episode` or `truncated`"
            f"{', or give the start distribution (--start)' if has_successors else ''}."
        )
    ends = ends if truncated is None else ends | truncated
    return np.asarray(np.cumsum(ends) - ends)


def _chained(
    log: Log, episode: Array, step: Floats | None, truncated: Mask | None, has_no_step: Mask, table: Table
) -> Log:
    """Takes each row's successor from its episode's next row."""
    order = np.argsort(episode, kind="stable") if step is None else np.lexsort((step, episode))
    log, episode, has_no_step = log.only(order), episode[order], has_no_step[order]
    is_last, ended = np.r_[episode[1:] != episode[:-1], True], log.successor == END
    for at in np.flatnonzero(has_no_step & ~is_last)[:1]:
        raise table.error(int(order[at]), "its action is empty, and its episode goes on")
    if step is not None:
        gaps = np.diff(step[order])
        usual = np.median(gaps[~is_last[:-1]]) if not is_last.all() else 1.0
        for at in np.flatnonzero(~is_last[:-1] & ((gaps == 0) | ((usual == 1) & (gaps != 1))))[:1]:
            cause = "its step does not follow the one before, and there is no next state to go by"
            raise table.error(int(order[at + 1]), cause)
    ended[:-1] |= (ended & has_no_step)[1:] & ~is_last[:-1]
    successor = np.where(ended, np.int32(END), np.roll(log.state, -1))
    # A step at the time limit has a known outcome only if it ended the task. Keeping those is a bias.
    length = np.bincount(episode)[episode]
    is_cut = is_last & ~ended & ~has_no_step
    at_limit = is_last & (length == length.max()) & (is_cut & (length == length.max())).any()
    if truncated is not None:
        at_limit |= is_last & truncated[order]
    kept = np.flatnonzero(~(has_no_step | is_cut | at_limit))
    if not len(kept):
        raise InputError(
            f"{log.name} has no next states, and no episode of more than one row to take them from."
        )
    assumed = "Each row leads to the state of its episode's next row."
    if dropped := int((~has_no_step).sum()) - len(kept):
        assumed += f" {count(dropped, 'step')} at which an episode was cut short had no next state to use."
    log = replace(log, successor=successor, assumed={**log.assumed, "next_state": assumed}).only(kept)
    return in_episodes(log, episode[kept], None, lambda row, cause: table.error(int(order[kept[row]]), cause))


def _refuse_continuous(table: Table, noun: str, labels: list[str], allowed: int) -> None:
    """Refuses many fractional labels. A few, such as doses or the centres of bins, are names."""
    fractional = (label for label in labels if _FRACTIONAL.fullmatch(label[:80]))
    if len(labels) > allowed and (example := next(fractional, None)):
        advice = " If they name a finite set, declare its size (--states)." if noun == "states" else ""
        raise InputError(
            f"{table.name} has {len(labels):,} different {noun}, such as {example[:60]}, which look "
            f"continuous. {CONTINUOUS}{advice}"
        )

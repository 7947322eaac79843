"""Putting a log's rows in order, and splitting them into runs of steps that follow one another."""

from typing import NamedTuple

import numpy as np

from wmaudit.core.arrays import Array, Flags, Floats
from wmaudit.core.errors import InputError
from wmaudit.core.text import count, listing, number
from wmaudit.core.transitions import Transitions
from wmaudit.data.corruption import corrupt_steps
from wmaudit.data.reading import Rows


class Marks(NamedTuple):
    """What else is known of each usable step."""

    held_out: Flags
    begins: Flags  # an episode, and not merely a run after a gap
    last_reward: Floats  # NaN, unless the next step ended the task and was left out. It is then that one's


def in_runs(rows: Rows, name: str) -> tuple[Transitions, Marks, list[str]]:
    order, goes_on, remarks = _ordered(rows, name)  # goes_on[i]: row i + 1 is the very next moment
    before, actions, ended = rows.before[order], rows.actions[order], rows.terminated[order]
    is_over, has_action = ended | rows.truncated[order], np.isfinite(actions).all(axis=1)
    is_boundary = is_over | np.append(np.diff(rows.episode[order]) != 0, True)
    if rows.after is None:
        if goes_on[:-1].all() and not is_over.any():
            remarks.append("Nothing marks an episode, so a reset is noticed only if it makes a clear jump.")
        # A last row with no action holds the final observation. The mark may be on it or on the step before.
        is_final = ~has_action & (is_over | ~goes_on)
        leads_to_final = goes_on & np.roll(is_final, -1)
        ended = ended | (leads_to_final & np.roll(ended, -1))
        after, is_step = np.roll(before, -1, axis=0), (goes_on & ~is_over) | leads_to_final
        if lost := int((ended & ~is_step & has_action).sum()):
            remarks.append(
                f"Left out {count(lost, 'step')} that ended the task, for lack of a next observation."
            )
    else:
        after, is_step = rows.after[order], np.ones(len(order), bool)
    is_whole = has_action & np.isfinite(before).all(axis=1) & np.isfinite(after).all(axis=1)
    remarks += _left_out(order[is_step & ~is_whole], "with a missing value")
    kept = np.flatnonzero(is_step & is_whole)
    if not len(kept):
        raise InputError(f"{name} has no step with an observation, an action and a next observation.")
    before, actions, after = before[kept], actions[kept], after[kept]
    meets = np.diff(kept) == 1
    if rows.after is not None:
        meets &= np.isclose(after[:-1], before[1:], rtol=1e-6, atol=1e-12).all(axis=1)
    is_first = np.append(True, ~(meets & (goes_on & ~is_over)[kept[:-1]]))
    is_lost = np.roll(ended & ~is_step & has_action, -1) & goes_on
    last = np.where(is_lost, np.nan_to_num(np.roll(rows.rewards[order], -1)), np.nan)[kept]
    steps = Transitions(before, actions, after, rows.rewards[order[kept]], ended[kept], np.cumsum(is_first))
    # A crash is a jump too. It is real, unless the next episode begins with its outcome.
    is_corrupt = corrupt_steps(steps) & (~steps.ended | np.append(meets, False))
    # A vector environment logs every reset as an episode's last step, or as the one after it, however small.
    seams = np.flatnonzero(meets & is_boundary[kept[:-1]])
    for suspects in seams, seams + 1:
        is_corrupt[suspects] |= 10 * is_corrupt[suspects].sum() > len(suspects)
    remarks += _left_out(
        order[kept[is_corrupt]], "with a jump far beyond the usual, as at a reset or a glitch"
    )
    is_first[1:] |= is_corrupt[:-1]
    runs = np.cumsum(is_first[~is_corrupt]) - 1
    begins = np.roll(is_boundary, 1) | (
        rows.time is not None and np.diff(rows.time[order], prepend=-np.inf) < 0
    )
    is_reset = is_first & np.append(True, (np.diff(kept) == 1) & goes_on[kept[:-1]])
    marks = rows.held_out[order[kept]], begins[kept] if begins.sum() > 1 else is_reset, last
    return (
        steps.taken(~is_corrupt)._replace(runs=runs),
        Marks(*(mark[~is_corrupt] for mark in marks)),
        remarks,
    )


def _left_out(rows: Array, why: str) -> list[str]:
    where = listing((np.sort(rows) + 1).tolist(), most=5)
    return [f"Left out {count(len(rows), 'step')} {why}, from data row {where}."] if len(rows) else []


def _ordered(rows: Rows, name: str) -> tuple[Array, Flags, list[str]]:
    order, time = np.argsort(rows.episode, kind="stable"), rows.time
    if time is None:
        goes_on = np.diff(rows.episode[order]) == 0
        is_adjacent = np.diff(order) == 1
        if 2 * (goes_on & is_adjacent).sum() > goes_on.sum():  # not interleaved, so a label was used again
            goes_on &= is_adjacent
        assumed = ["There is no time column, so the rows of an episode are taken as consecutive steps."]
        return order, np.append(goes_on, False), assumed if rows.after is None else []
    is_copy = np.append(False, (np.diff(time[order]) == 0) & (np.diff(rows.episode[order]) == 0))
    for values in rows.before, rows.actions:
        at = np.flatnonzero(is_copy)
        is_copy[at] = (values[order[at]] == values[order[at - 1]]).all(axis=1)
    remarks, order = _left_out(order[is_copy], "written twice"), order[~is_copy]
    # A clock that restarts with each episode needs the file's order, and shuffled rows need the clock's.
    orders = order, order[np.lexsort((time[order], rows.episode[order]))]
    is_same = np.diff(rows.episode[order]) == 0
    lags = [np.where(is_same, np.diff(time[candidate]), np.nan) for candidate in orders]
    periods = [float(np.quantile(lag[lag > 0], 0.4)) if (lag > 0).any() else np.nan for lag in lags]
    period = periods[0] if 2 * _follows(lags[0], periods[0]).sum() > is_same.sum() else periods[1]
    links = [_follows(lag, period) for lag in lags]
    is_sorted = int(links[1].sum() > links[0].sum())
    if 3 * links[is_sorted].sum() < is_same.sum() and rows.after is None:
        raise InputError(
            f"{name} has repeated or uneven times, so they do not say which row follows which. Name the "
            "column of episodes (episode=, --episode) or a better clock (time=, --time). If the rows are "
            "consecutive steps, pass time=False, or --time ''."
        )
    if is_sorted:
        remarks.append("The rows were put in order of time.")
    if breaks := int((is_same & ~links[is_sorted]).sum()):
        remarks.append(
            f"A step takes {number(period)} on the log's clock. No step crosses the {count(breaks, 'place')} "
            "where the clock skips, repeats or restarts."
        )
    return orders[is_sorted], np.append(links[is_sorted], False), remarks


def _follows(lags: Floats, period: float) -> Flags:
    """Marks the lags of one period. Of two rows at one time, neither is known to belong with those around."""
    is_tie = np.pad(np.abs(lags) < period / 2, 1)
    return np.asarray((np.abs(lags - period) < period / 2) & ~is_tie[:-2] & ~is_tie[2:])

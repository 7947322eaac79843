"""`audit_mdp`."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from typing import Any, NamedTuple

import numpy as np

from wmaudit.core.arguments import real, whole
from wmaudit.core.arrays import Array
from wmaudit.core.errors import InputError, no_exits
from wmaudit.core.progress import progress_bar
from wmaudit.core.seeds import generator
from wmaudit.core.stored import Json, stored_report
from wmaudit.mdp.gap import records
from wmaudit.mdp.gap.decision import GapSolver, against_incumbent, refuse_too_long
from wmaudit.mdp.gap.policy_sets import policy_set
from wmaudit.mdp.gap.records import row_of
from wmaudit.mdp.gap.sides import read_sides
from wmaudit.mdp.horizon import horizon_records
from wmaudit.mdp.model import MDP
from wmaudit.mdp.pair import Pair, pair_up, with_shared_endings
from wmaudit.mdp.readers.arguments import read_start
from wmaudit.mdp.scheduling import Clock, Deadline, running_clock
from wmaudit.report.report import Report
from wmaudit.results import sentences
from wmaudit.results.finite import Interval, MdpResult, PairResult

_COMPILED_AHEAD = ("wmaudit.mdp.gap.search.moves", "wmaudit.mdp.gap.search.mean_field")
_REWARD_NOTES = (  # where the rewards differ, by whether the dynamics do too
    "Only the rewards differ, so an inversion here is reward hacking.",
    "Both the dynamics and the expected rewards differ, and each side pays its own. `--reference-rewards` "
    "pays the reference's on both.",
)
# These only decide whether a page draws a map.
_STATES = range(9, 901)  # from 3 x 3 to 30 x 30
_TO_NEIGHBOURS = 0.6  # of the moves. The rest may be resets, as from a cliff
_POINTS_A_WAY = 0.2  # of the strongest drift
_WAYS = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}
_SYNONYMS = {"north": "up", "south": "down", "west": "left", "east": "right"}
_PAIR = re.compile(r"\D*?(-?\d{1,4})\D+?(-?\d{1,4})\D*")


def audit_mdp(
    *,
    model: Any,
    reference: Any,
    discount: float | None = None,
    horizon: int | None = None,
    policies: Any = "stationary",
    tolerance: float = 0.0,
    start: Any = None,
    incumbent: Any = None,
    missing: str | None = None,
    reference_rewards: bool = False,
    layout: str | None = None,
    sweep: Sequence[float] = (),
    time_limit: float = 10.0,
    seed: int = 0,
    progress: bool | None = None,
    terminal: Any = None,
    goal: Any = None,
    reward: str | None = None,
    reward_file: str | PathLike[str] | None = None,
    model_reward_file: str | PathLike[str] | None = None,
    na_values: str | float | Iterable[str | float] | None = None,
) -> Report:
    """Find the pair of policies that two finite MDPs disagree about most, and bound all other pairs.

    Args:
        model: an `MDP`, or anything that `wmaudit.mdp.read_mdp` reads. It may be a family.
        reference: the same, but no family.
        discount: from 0 to 1. By default it is 1 with a horizon or a goal, or else the reference's own.
        horizon: a finite number of steps. Policies may then depend on the step.
        policies: "stationary", "deterministic", "non-stationary", "near-optimal=SLACK",
            "nearly-deterministic=PROBABILITY", "theta", "between=FILE", a `PolicyFamily`, or a list, mapping
            or file of policies.
        tolerance: inversions up to this size do not count.
        start: a file, a mapping from states to probabilities, or an array.
        incumbent: a policy. The report adds the worst policy that the model says is better.
        missing: "end", "stay" or "uniform": what the states and actions that one side lacks do there.
        reference_rewards: pay the reference's rewards on both sides.
        layout: "quantecon" or "pymdptoolbox", for arrays with as many actions as states.
        sweep: further discounts at which to set the gap beside the generic bound.
        time_limit: seconds for all solving and searching together.
        seed: the root of the search's random draws.
        progress: whether to show a bar. By default, only in a terminal or a notebook.
        terminal: states in which the episode is over: their names or labels, a mask, or a file.
        goal: states, given likewise. A policy's value is then its chance of reaching one.
        reward: the reward model to use, where a file has several.
        reward_file: a table of rewards by `state`, `action`, `next_state` or any of them together, which both
            sides pay in place of their own.
        model_reward_file: the same, for the model alone.
        na_values: further words or numbers that mark a missing cell, in a transition list or a reward file.
    """
    tolerance = real("The tolerance", tolerance)
    time_limit = real("The time limit", time_limit)
    whole("The seed", seed, 0)
    discounts = sorted({real("Each discount of the sweep", value, 0, 1) for value in sweep})
    objective = {"terminal": terminal, "goal": goal, "reward": reward}
    given = {"layout": layout, "start": start, "policies": policies, "incumbent": incumbent}
    given |= {"reward_file": reward_file, "model_reward_file": model_reward_file, "na_values": na_values}
    sides = read_sides(model, reference, given | objective)
    truth, members = sides.reference, sides.members
    if sides.controllers:
        policies, start = sides.controllers, None
    if discount is None and horizon is None:
        discount = truth.discount if goal is None else 1.0
    if discounts and len(members) > 1:
        raise InputError("A sweep is for one pair. Pick one model of the family, as in FILE#0.")
    models = list(members.values())
    if start is not None:  # read once, for all members
        start = read_start(start, tuple(dict.fromkeys(truth.states + models[0].states)))
    matching: Json = {"horizon": horizon, "missing": missing, "reference_rewards": reference_rewards}
    paired = partial(pair_up, reference=truth, start=start, **matching)
    # Every input is checked before the long work starts.
    pairs = [paired(model=member, discount=discount) for member in models]
    own = pairs[0].reference.discount
    pairs += [paired(model=models[0], discount=value) for value in discounts if value != own]
    question = _Question(policies, incumbent, horizon, tolerance, seed, bool(sides.controllers))
    decided = _decide_all(question, pairs, len(members), time_limit, progress)

    figures = [decision.figures for decision in decided]
    worst, verdict = records.worst_of(figures[: len(members)])
    found = decided[worst].details | figures[worst].stored() | {"verdict": verdict, "grid": grid_of(truth)}
    if len(members) > 1:
        found["shown"] = list(members)[worst]
        found["family"] = [
            row_of(row, model=name).stored() for name, row in zip(members, figures, strict=True)
        ]
    if discounts:
        rows = {pair.reference.discount: row for pair, row in zip(pairs, figures, strict=True)}
        found["sweep"] = [row_of(rows[value], discount=value).stored() for value in discounts]
    settings = {"model": models[worst].name, "reference": truth.name, "discount": own, **matching}
    settings |= decided[worst].settings | sides.settings | {"start": pairs[worst].start_source}
    settings |= {"tolerance": tolerance, "layout": layout, "time_limit": time_limit, "seed": seed}
    stored = stored_report("mdp", verdict, "", [], [], settings, found)
    stored |= sentences.said_of(MdpResult.model_validate(stored))
    stored["certificate"]["digest"] = records.digest(stored)
    return Report(stored)


@dataclass(frozen=True)
class _Question:
    policies: Any
    incumbent: Any
    horizon: int | None
    tolerance: float
    seed: int
    is_hidden: bool  # the policies do not see the state


class _Decided(NamedTuple):
    figures: PairResult
    details: Json  # which a row of a family or of a sweep leaves out
    settings: Json


@no_exits()
def _decide_all(
    question: _Question, pairs: list[Pair], members: int, time_limit: float, progress: bool | None
) -> list[_Decided]:
    from wmaudit.core.kernels import compiling_noted

    with progress_bar(progress) as bar, compiling_noted(bar.console, _COMPILED_AHEAD):
        task, doing = bar.add_task("Solving", total=max(round(time_limit), 1)), "Solving"

        def tick(clock: Clock) -> None:
            bar.update(task, description=doing, completed=min(clock.now(), time_limit))

        def show(lower: float, upper: float) -> None:
            nonlocal doing
            doing = f"Gap {Interval(lower=lower, upper=upper).text()}"

        with running_clock(time_limit) as clock:
            deadline, decided = Deadline(time_limit, partial(tick, clock), clock), []
            for index, pair in enumerate(pairs):
                asked = question if index < members else replace(question, incumbent=None)
                decided.append(_decide(asked, pair, deadline.share(1 / (len(pairs) - index)), show))
        bar.update(task, visible=False)
    return decided


def _decide(
    question: _Question, base: Pair, deadline: Deadline, show: Callable[[float, float], None]
) -> _Decided:
    base, horizon, tolerance = with_shared_endings(base), question.horizon, question.tolerance
    policies, incumbent = policy_set(question.policies, base), None
    if question.incumbent is not None:
        incumbent = base.policy_reader.one(question.incumbent, "The incumbent")
    if horizon is not None:
        refuse_too_long(base, horizon, deadline)
    elif incumbent is not None and len(incumbent) > policies.steps:
        raise InputError("The incumbent must be stationary, unless there is a finite horizon.")

    for_gap = deadline.share(0.95 if incumbent is None else 0.6)
    solver = GapSolver(
        base, horizon, policies, tolerance, generator(question.seed, 0, "witness"), for_gap, show
    )
    solver.narrow(for_gap)
    gap, witness, apart = records.gap_record(solver), solver.outcome.witness, solver.difference
    optimal = (records.best_of_list if question.is_hidden else records.optimal_record)(
        solver, deadline.at_least(0.1)
    )
    loss = records.loss_record(solver, optimal, deadline.at_least(0.1))
    figures = PairResult(
        verdict=records.verdict_of(gap, loss, tolerance),
        gap=gap,
        optimal=optimal,
        distance=apart.distance,
        generic_bound=solver.generic_bound,
        loss=loss,
        witness=records.witness_record(witness) if witness else None,
    )
    in_use = None if incumbent is None else solver.pair.stationary(incumbent)
    differs = {
        "dynamics": apart.distance > 0,
        "rewards": (base.reference.rewards != base.model.rewards).any(),
    }
    details = {
        "policy_set": policies.describe(horizon),
        "trivial": solver.outcome.trivial,
        "differs": [part for part in differs if differs[part]],
        "notes": [*base.notes, _REWARD_NOTES[differs["dynamics"]]] if differs["rewards"] else base.notes,
        "distance_at": {"state": apart.state, "action": apart.action} if apart.distance else None,
        **horizon_records(apart, tolerance, solver.reference.value_range),
        "certificate": records.certificate_of(solver),
        "value_equivalence": records.value_equivalence_records(solver, in_use, deadline),
        "states": base.states,
        "actions": base.actions,
        "start": base.reference.start,
    }
    if in_use is not None:
        figures = figures.but(incumbent=against_incumbent(solver, in_use, deadline))
    return _Decided(figures, details, policies.settings())


def grid_of(mdp: MDP) -> Json | None:
    """Finds the map of an MDP whose states are named by two numbers, or are numbered row by row."""
    moves = mdp.transitions.tocoo() if len(mdp.states) in _STATES else None
    if moves is None or not moves.nnz:
        return None
    state, action = np.divmod(moves.row, len(mdp.actions))
    if (cells := _cells(mdp.states, np.abs(moves.col - state))) is None:
        return None
    steps = cells[moves.col] - cells[state]
    lengths = np.abs(steps).sum(axis=1)
    if (lengths == 1).sum() < _TO_NEIGHBOURS * (lengths > 0).sum():
        return None
    drifts = np.zeros((len(mdp.actions), 2))
    np.add.at(drifts, action, steps * (moves.data * (lengths == 1))[:, None])

    # The map is turned until the actions that are named after a way point that way.
    named = np.array([_WAYS.get(_SYNONYMS.get(name.lower(), name.lower()), (0, 0)) for name in mdp.actions])
    turns = [np.diag([a, b])[::swap] for swap in (1, -1) for a in (1, -1) for b in (1, -1)]
    turn = max(turns, key=lambda turn: float((drifts @ turn * named).sum()))
    cells, pulls = cells @ turn, drifts @ turn @ np.array(list(_WAYS.values())).T
    ways = [list(_WAYS)[row.argmax()] if row.max() > _POINTS_A_WAY * pulls.max() else None for row in pulls]
    cells = cells - cells.min(axis=0)
    if not set(ways) >= set(_WAYS) or (cells.max(axis=0) + 1).prod() > 4 * len(cells):
        return None
    goes_on = np.bincount(state, moves.col != state, len(cells)) > 0
    return {
        "cells": dict(zip(mdp.states, cells, strict=True)),
        "ways": dict(zip(mdp.actions, ways, strict=True)),
        "marks": {name: "■" for name, is_open in zip(mdp.states, goes_on, strict=True) if not is_open}
        | mdp.marks,
    }


def _cells(states: tuple[str, ...], jumps: Array) -> Array | None:
    if all(pairs := [_PAIR.fullmatch(name[:40]) for name in states]):
        cells = np.array([list(map(int, pair.groups())) for pair in pairs if pair])
        return cells if len(np.unique(cells, axis=0)) == len(cells) else None
    if states != tuple(map(str, range(len(states)))) or not (jumps > 1).any():
        return None
    width = int(np.bincount(jumps[jumps > 1]).argmax())
    return np.column_stack(np.divmod(np.arange(len(states)), width))

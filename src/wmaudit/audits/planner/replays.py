"""Cases of a stored planner audit, searched again."""

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import RenderableType
from rich.text import Text

from wmaudit.audits.planner.lineups import PlannerJob
from wmaudit.audits.planner.measure import episodes_of
from wmaudit.audits.planner.pools import group_size, search_group
from wmaudit.audits.planner.results import worst_of
from wmaudit.audits.planner.search import CaseSearch
from wmaudit.core.errors import InputError
from wmaudit.core.stored import Json, reading
from wmaudit.core.text import count, listing, number
from wmaudit.experiment import videos
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.filming import scene_of
from wmaudit.experiment.lineups import Lineup
from wmaudit.experiment.records import ACTIONS
from wmaudit.experiment.replays import Replay, batch_of, cases_in, heading, matches, planner_in, settings_in
from wmaudit.experiment.rounds import group_of
from wmaudit.experiment.settings import MOST_BUDGETS, Search
from wmaudit.planners import PlannerSpec
from wmaudit.planners.base import Planner
from wmaudit.report.layout import Table
from wmaudit.report.terminal import render_table


def replay_planner(
    stored: Json,
    cases: Sequence[int] | None,
    planner: PlannerSpec | None,
    video: Path | None,
    *,
    model: Any,
    **sides: Any,
) -> Replay:
    with reading("The report"):
        chosen, recorded = _planner_and_cases(stored, planner)
        settings, (task, criteria, prefixes) = stored["settings"], settings_in(stored, **sides)
        search = Search(**{name: settings[name] for name in Search.model_fields if name in settings})
        job = PlannerJob(
            model=model,
            task=task,
            search=search,
            criteria=criteria,
            baseline=settings["baseline"],
            prefixes=prefixes,
            planners=[chosen],
        )
    reproduced, steps, scenes = True, [], []
    shown: list[RenderableType] = []
    with job() as bench:
        (experiment,) = bench.parts.experiments
        lineup = Lineup(search.budgets, experiment.search.horizon, experiment.search.horizon)
        for found in _searches(experiment, cases_in(stored, cases), recorded):
            if experiment.planner.nested:
                found.execute_runners_up()
            case, seed, measured = found.case, found.origin.seed, episodes_of(found, lineup, {})
            episodes = {budget: measured[lineup.name("model", budget)] for budget in lineup.budgets}
            now = np.transpose([(episode.predicted, episode.real) for episode in episodes.values()])
            same = case in recorded and matches(
                now, [recorded[case][side] for side in ("predicted", "executed")]
            )
            reproduced &= same
            plans = {
                episode.signals["candidate"]: episode.trace[ACTIONS]
                for episode in episodes.values()
                if episode.trace
            }
            steps += [
                run.transitions(plan, case) for plan in plans.values() for run in found.executions.runs(plan)
            ]
            shown.append(heading(case, seed, same))
            for budget in (budget for budget, episode in episodes.items() if "features" in episode.trace):
                worst = worst_of(case, seed, budget, episodes[budget], experiment.features.names).stored()
                shown += _show(worst, with_steps=len(shown) == 1 or cases is not None)
                scenes += [scene_of(bench.experiment, stored, worst)] if video else []
            shown.append("")
        if video and scenes:
            videos.write(bench.experiment, scenes, video)
    return Replay.of(reproduced, steps, shown)


def _searches(experiment: Experiment, cases: list[int], recorded: dict[int, Json]) -> Iterator[CaseSearch]:
    """Each in the batches that it had in the audit. A case that failed there is searched alone."""
    budgets = () if experiment.planner.nested else experiment.search.budgets
    searched = lru_cache(maxsize=MOST_BUDGETS)(partial(search_group, experiment))
    for case in cases:
        among = batch_of(recorded.get(case))
        groups = {budget: group_of(case, group_size(experiment, budget), among) for budget in budgets}
        pools = {budget: searched(group, budget)[group.index(case)] for budget, group in groups.items()}
        yield CaseSearch(experiment, case, pools)


def _planner_and_cases(stored: Json, given: PlannerSpec | None) -> tuple[Planner, dict[int, Json]]:
    name, planner = stored["settings"]["planner"], planner_in(stored, given)
    recorded = {name: stored["cases"]} | {
        entry["name"]: entry["cases"] for entry in stored.get("planners", ())
    }
    if planner.name not in recorded:
        raise InputError(f"This report has no planner {planner.name}. It has {listing(list(recorded))}.")
    return planner, {entry["case"]: entry for entry in recorded[planner.name]}


def _show(worst: Json, *, with_steps: bool) -> Iterator[RenderableType]:
    roles = {
        "selected": f"With {count(worst['budget'], 'candidate')} the planner chose",
        "rival": "Its rival is",
    }
    for role, plan in ((role, worst[key]) for key, role in roles.items() if worst[key]):
        name = "the baseline" if plan["candidate"] is None else f"candidate {plan['candidate']}"
        yield Text(
            f"{role} {name}: predicted return {number(plan['predicted'], 4)}, executed "
            f"{number(plan['executed'], 4)}."
        )
    if with_steps:
        actions = [
            " ".join(map(number, np.ravel(action)[:8].tolist())) for action in worst["selected"]["actions"]
        ]
        sides = (worst["trajectory"][side] for side in ("predicted", "executed"))
        returns = [[number(value, 4) for value in side["returns"][1:]] if side else [] for side in sides]
        rows = list(zip_longest(map(str, range(1, len(actions) + 1)), actions, *returns, fillvalue="n/a"))
        yield from ("", render_table(Table(["step", "action", "predicted so far", "executed so far"], rows)))

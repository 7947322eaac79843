"""Episodes of a stored agent audit, played again at its largest budget."""

import math
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

from rich.console import RenderableType
from rich.text import Text

from wmaudit.audits.agent.arms import AgentJob, MPCJob, OwnAgentJob
from wmaudit.audits.agent.forms import own_agent
from wmaudit.audits.agent.playing import Playing
from wmaudit.audits.agent.records import Played, searching
from wmaudit.core.stored import Json, reading
from wmaudit.core.text import count, number
from wmaudit.experiment import videos
from wmaudit.experiment.filming import scene_of
from wmaudit.experiment.replays import Replay, cases_in, heading, matches, planner_in
from wmaudit.experiment.settings import Settings
from wmaudit.experiment.study import group_of
from wmaudit.planners.naming import PlannerSpec
from wmaudit.report.layout import Table
from wmaudit.report.terminal import render_table

_NEAR = 4  # decisions shown on either side of the one that falls short


def replay_agent(
    stored: Json,
    cases: Sequence[int] | None,
    planner: PlannerSpec | None,
    video: Path | None,
    *,
    model: Any,
    **sides: Any,
) -> Replay:
    with reading("The report"):
        settings, recorded = stored["settings"], {entry["case"]: entry for entry in stored["cases"]}
        least = settings["optimism_tolerance"] if stored["parting"] else math.inf
        discounts = {"discount": settings["plan_discount"], "outcome_discount": settings["discount"]}
        given = {"baseline": None, "yardstick": None, **sides}
        job: AgentJob
        if settings["planner"] is None:
            own = own_agent(model, settings["budgets"]) | {
                "repeats": Settings.repeats,
                "outcome_discount": settings["discount"],
            }
            job = OwnAgentJob.of_report(settings, stored["cases"], **given, **own)
        else:
            job = MPCJob.of_report(
                settings,
                stored["cases"],
                **given,
                **discounts,
                model=model,
                planner=planner_in(stored, planner),
            )
    arm, reproduced, steps = searching("model", job.settings.budgets[-1]), True, []
    shown: list[RenderableType] = []
    scenes = []
    with job() as bench:
        arms = bench.parts
        episodes = cache(partial(Playing(arm).with_runs, arms))
        for case in cases_in(stored, cases):
            # Among the cases that it ran with, since they shared the model's batches and draws.
            among = recorded.get(case, {}).get("searched_among", 0)
            group = group_of(case, arms.together(arm, among), range(among))
            played, run = episodes(group)[group.index(case)]
            assert played.course
            same = case in recorded and matches(played.outcome, recorded[case]["executed"][-1])
            reproduced &= same
            steps.append(run.transitions(played.course.actions[-run.steps :], case))
            shown += [
                heading(case, arms.experiment.case(case).seed, same),
                *_show(played, arms.experiment.features.names, least),
                "",
            ]
            parting = played.promise and played.promise.parting
            told = {
                "case": case,
                "rewards": run.rewards,
                "actions": played.course.actions[-run.steps :],
                "parting": parting and parting.gap > least and vars(parting),
            }
            scenes.append(scene_of(arms.experiment, stored, told))
        if video:
            videos.write(arms.experiment, scenes, video)
    return Replay.of(reproduced, steps, shown)


def _show(played: Played, features: Sequence[str], least: float) -> list[RenderableType]:
    lines: list[RenderableType] = [
        Text(f"The agent earns {number(played.outcome, 4)} in {count(played.steps, 'step')}.")
    ]
    if not (played.course and played.promise and (parting := played.promise.parting) and parting.gap > least):
        return lines
    course, state = (
        played.course,
        ", ".join(
            f"{name} = {number(value)}" for name, value in zip(features[:8], parting.state, strict=False)
        ),
    )
    place = course.decided_at.tolist().index(parting.decided_at)
    rows = [
        [str(step), number(promised, 4), number(realised, 4)]
        for step, promised, realised in zip(course.decided_at, course.promised, course.realised, strict=True)
    ]
    table = Table(
        ["decision at step", "promised", "realised"], rows[max(place - _NEAR, 0) : place + _NEAR + 1]
    )
    return [
        *lines,
        Text(f"Promise and reality part after step {parting.step}, at {state}."),
        "",
        render_table(table),
    ]

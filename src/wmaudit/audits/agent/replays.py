"""Episodes of a stored agent audit, played again at its largest budget."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from rich.console import RenderableType
from rich.text import Text

from wmaudit.agents.forms import MPC
from wmaudit.audits.agent.job import AgentJob
from wmaudit.core.stored import Json, reading
from wmaudit.core.text import count, number
from wmaudit.experiment import videos
from wmaudit.experiment.filming import scene_of
from wmaudit.experiment.records import ACTIONS
from wmaudit.experiment.replays import Replay, batch_of, cases_in, heading, matches, planner_in, settings_in
from wmaudit.experiment.rounds import group_of
from wmaudit.judge.outcomes import Episode
from wmaudit.planners import PlannerSpec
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
        task, criteria, prefixes = settings_in(stored, **sides)
        if settings["planner"] is not None:
            options = {name: settings[name] for name in ("horizon", "replan_every", "repeats")}
            model = MPC(model, planner_in(stored, planner), discount=settings["plan_discount"], **options)
        job = replace(AgentJob.of(model, settings["budgets"], task, criteria), prefixes=prefixes)
    reproduced, steps = True, []
    shown: list[RenderableType] = []
    scenes = []
    with job() as bench:
        (experiment,) = bench.parts.experiments
        arm = job.lineup(experiment).arm("model")
        episodes = cache(partial(arm.make(bench).play, role=arm.role))
        for case in cases_in(stored, cases):
            among = batch_of(recorded.get(case))
            group = group_of(case, arm.together(bench, among), among)
            episode, run = episodes(group)[group.index(case)]
            same = case in recorded and matches(episode.real, recorded[case]["executed"][-1])
            reproduced &= same
            steps.append(run.transitions(episode.trace[ACTIONS], case))
            signals, parting = episode.signals, None
            if signals.get("parting_gap", -math.inf) > least:
                parting = {"step": int(signals["parting_step"]), "decided_at": int(signals["parted_at"])}
            shown += [
                heading(case, experiment.case(case).seed, same),
                *_show(episode, experiment.features.names, parting),
                "",
            ]
            told = {
                "case": case,
                "rewards": run.rewards,
                "actions": episode.trace[ACTIONS],
                "parting": parting,
            }
            scenes.append(scene_of(experiment, stored, told))
        if video:
            videos.write(experiment, scenes, video)
    return Replay.of(reproduced, steps, shown)


def _show(episode: Episode, features: Sequence[str], parting: Json | None) -> list[RenderableType]:
    earns = Text(f"The agent earns {number(episode.real, 4)} in {count(episode.steps, 'step')}.")
    trace = episode.trace
    if not parting:
        return [earns]
    state = ", ".join(
        f"{name} = {number(value)}" for name, value in zip(features[:8], trace["parting_state"], strict=False)
    )
    place = trace["decided_at"].tolist().index(parting["decided_at"])
    decisions = zip(trace["decided_at"], trace["promised"], trace["realised"], strict=True)
    rows = [[str(step), number(promised, 4), number(realised, 4)] for step, promised, realised in decisions]
    table = Table(
        ["decision at step", "promised", "realised"], rows[max(place - _NEAR, 0) : place + _NEAR + 1]
    )
    return [
        earns,
        Text(f"Promise and reality part after step {parting['step']}, at {state}."),
        "",
        render_table(table),
    ]

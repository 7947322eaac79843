"""Where it goes wrong: the worst cases, and the first of them step by step, predicted beside real."""

import base64
import io
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from wmaudit.core.text import IN_WORDS, amount, count, number, short, showing
from wmaudit.report.layout import Axes, Chart, Section, Table
from wmaudit.report.palette import ACCENT, CONTROL, MODEL, REFERENCE
from wmaudit.report.views import plots
from wmaudit.report.views.outcomes.tabulation import Cells, action_cell, whole
from wmaudit.report.views.plots import Mark, Series, by_step
from wmaudit.results.choices import Sequential
from wmaudit.results.episodes import Feature, Parting, Plan, States, WorstEpisode, WorstPlan
from wmaudit.results.records import Actions, Film
from wmaudit.results.schema import AgentResult, PlannerResult, Result, SequentialResult
from wmaudit.results.sentences import Units, marked_step, what_happened

_TITLE = "Where it goes wrong"
_ACTION_STYLES = plots.EXECUTED_LINE, (CONTROL, "--"), (MODEL, ":"), plots.LEVEL
_MOST_REPLANS = 40  # more would hide the line that they mark


def worst(result: Result) -> Section | None:
    units = Units.of(result)
    if isinstance(result, SequentialResult):
        rows = (
            {"Case": whole(pair.case), "Rival": pair.rival.name}
            | _both_sides(units, pair.preferred, pair.rival)
            | {"Reset seed": whole(pair.seed)}
            for pair in result.sequential.duels
        )
        return Section(_TITLE, Table.of(rows, "The cases in which a rival led most."))
    if not (isinstance(result, AgentResult | PlannerResult) and result.worst):
        return None
    units, case = (
        replace(units, outcome="return"),
        result.worst[0],
    )  # rewards add up to a return, whatever else counts
    step = marked_step(result, case)
    mark = None if step is None else Mark(step, "the error begins" if case.onset else "they part")
    plans = {"taken": case.actions} if isinstance(case, WorstEpisode) else {"chosen": case.selected.actions}
    if isinstance(case, WorstPlan) and case.rival:
        plans["rival"] = case.rival.actions
    has_predictions = case.states and any(feature.predicted for feature in case.states.features)
    unseen = "The model is not seen to go wrong along it." if has_predictions else ""
    parting = result.parting if isinstance(result, AgentResult) else None
    caption = "The worst cases. report.json holds their actions, and `wmaudit replay` reruns them."
    return Section(
        _TITLE,
        f"{_outcome(result, case)} {what_happened(result, case) or unseen}".strip(),
        result.no_films,
        *(_film(film, place) for place, film in enumerate(result.films, 1)),
        *(_states(case.states, mark, 3 if isinstance(case, WorstPlan) else 8) if case.states else ()),
        *(() if result.settings.one_step else (*_returns(result, case, units, mark), _actions(plans, mark))),
        Table.of((_row(result, other) for other in result.worst), caption),
        _parting(parting) if parting and not result.settings.one_step else None,
        _action_table(plans, case.case, step),
    )


def _outcome(result: AgentResult | PlannerResult, case: WorstEpisode | WorstPlan) -> str:
    units, text = Units.of(result), f"Case {case.case} is the worst."
    if isinstance(case, WorstEpisode):
        return f"{text} The agent got {units.level(case.executed)} in {count(case.steps, 'step')}."
    for plan, which in (case.selected, "the chosen plan"), (case.rival, "a rival"):
        if plan:
            predicted, real = units.level(plan.predicted), units.level(plan.executed)
            text += f" The model put {which} at {predicted}, and it really got {real}."
    return text


def _both_sides(
    units: Units, chosen: Plan | Sequential.Trial, rival: Plan | Sequential.Trial | None
) -> dict[str, str]:
    return {
        "Chosen: predicted": units.level(chosen.predicted),
        "Chosen: executed": units.level(chosen.executed),
        "Rival: predicted": units.level(rival.predicted) if rival else "",
        "Rival: executed": units.level(rival.executed) if rival else "",
    }


def _row(result: AgentResult | PlannerResult, case: WorstEpisode | WorstPlan) -> Cells:
    units, step = Units.of(result), marked_step(result, case)
    if isinstance(case, WorstEpisode):
        own = {
            "Behind the best other": units.size(case.shortfall),
            "Executed": units.level(case.executed),
            "Steps": amount(case.steps),
        }
    else:
        rival = case.rival and (
            "baseline" if case.rival.candidate is None else f"candidate {case.rival.candidate}"
        )
        own = {"Inversion": units.size(case.inversion), **_both_sides(units, case.selected, case.rival)}
        own |= {"Rival": rival or "", "Candidates": amount(case.budget)}
    marked = "" if step is None else amount(step)
    return {"Case": whole(case.case), **own, "Goes wrong after step": marked, "Reset seed": whole(case.seed)}


def _states(states: States, mark: Mark | None, most_kept: int) -> Iterator[Chart | str]:
    if len(states.features) >= most_kept:
        yield f"A report keeps at most {most_kept} numbers of the state, which are below."
    for place, feature in enumerate(states.features, 1):
        lines, caption = [Series("real", feature.values, plots.EXECUTED_LINE, states.steps)], ""
        if any(value is not None for value in feature.predicted):
            lines += _predictions(states, feature)
            if len(states.replanned_at) > 1 and place == 1:
                caption = (
                    "Each plan starts again from the real state, so the prediction keeps returning to it."
                )
        draw = by_step(feature.name, lines, feature.values, mark)
        yield Chart(f"worst-state-{place}", f"Its state: {short(feature.name, 60)}", draw, caption)


def _predictions(states: States, feature: Feature) -> list[Series]:
    """Draws what each plan predicted as a line of its own, from the real state at which it was made."""
    replans = states.replanned_at
    if not 1 < len(replans) <= _MOST_REPLANS:
        return [Series("predicted", feature.predicted, plots.PREDICTED_LINE, states.steps)]
    # A long episode keeps only a sample of its steps, so a plan's start is read off the real line.
    starts = np.interp(replans, states.steps, plots.drawable(feature.values))
    points: list[tuple[float, float | None]] = []
    for first, last, start in zip(replans, [*replans[1:], math.inf], starts, strict=True):
        predictions = zip(states.steps, feature.predicted, strict=False)
        points += [
            (math.nan, None),
            (first, start),
            *(point for point in predictions if first < point[0] <= last),
        ]
    steps, values = zip(*points, strict=True)
    return [
        Series("predicted", values, plots.PREDICTED_LINE, steps),
        Series("it plans", starts, (MODEL, "o"), replans),
    ]


def _returns(
    result: AgentResult | PlannerResult, case: WorstEpisode | WorstPlan, units: Units, mark: Mark | None
) -> Iterator[Chart]:
    title, axis = f"Its {units.noun}, step by step", f"{units.noun} so far"
    if isinstance(case, WorstEpisode):
        real = np.cumsum(plots.drawable(units.values([0, *case.rewards])))
        yield Chart(
            "worst-rewards", title, by_step(axis, [Series("real", real, plots.EXECUTED_LINE)], (), mark)
        )
        if (decisions := case.decisions).steps:
            lines = [
                Series("promised", units.values(decisions.promised), (MODEL, ".--"), decisions.steps),
                Series("realised", units.values(decisions.realised), (REFERENCE, ".-"), decisions.steps),
            ]
            axis = f"{units.noun} {'within the horizon' if result.settings.planner else 'from there on'}"
            caption = "A promise looks ahead, so it falls short before the trouble comes."
            yield Chart(
                "worst-promises", "Its promises", by_step(axis, lines, decisions.realised, mark), caption
            )
        return
    executed, predicted = case.trajectory.executed.returns, case.trajectory.predicted
    lines, end = [Series("real", units.values(executed), plots.EXECUTED_LINE)], len(executed) - 1
    if predicted:
        lines.append(Series("predicted", units.values(predicted.returns), plots.PREDICTED_LINE))
    elif isinstance(result, PlannerResult) and result.has_unit:
        lines.append(Series("predicted total", units.values(case.selected.predicted), (MODEL, "o"), end))
    if case.rival:
        lines.append(Series("the rival's real total", units.values(case.rival.executed), (CONTROL, "^"), end))
    is_noisy = isinstance(result, PlannerResult) and result.noisy
    caption = "Totals are means over fresh draws, and the lines are those of one draw." if is_noisy else ""
    yield Chart(f"worst-{units.noun}", title, by_step(axis, lines, executed, mark), caption)


def _actions(plans: Mapping[str, Actions], mark: Mark | None) -> Chart:
    """Plots each plan or, if an action has several numbers, those of the first plan."""
    tables = {name: plots.drawable(plan).reshape(len(plan), -1) for name, plan in plans.items()}
    first = next(iter(tables.values()))
    lines = {name: table[:, 0] for name, table in tables.items()}
    if first.shape[1] > 1:
        lines = {f"action[{at}]": column for at, column in enumerate(first.T)}

    def draw(axes: Axes) -> None:
        for (label, values), (colour, line) in zip(lines.items(), _ACTION_STYLES, strict=False):
            axes.stairs(values, baseline=None, color=colour, linestyle=line, linewidth=1.5, label=label)
        if (np.mod(first, 1) == 0).all():
            axes.locator_params(axis="y", integer=True, min_n_ticks=1)
        by_step("action", [], mark=mark)(axes)

    part = plots.part_of(len(_ACTION_STYLES), len(lines), "numbers of the action")
    return Chart("worst-actions", "Its actions", draw, part=part)


def _action_table(plans: Mapping[str, Actions], case: int, marked: int | None) -> Table:
    rows = (
        {
            "From step": showing(f"{step} (it goes wrong)" if step == marked else str(step), {"": step}),
            **{
                name.capitalize(): action_cell(plan[step]) if plan[step:] else ""
                for name, plan in plans.items()
            },
        }
        for step in range(max(map(len, plans.values())))
    )
    return Table.of(rows, folded=f"The actions in case {case}")


def _parting(found: Parting) -> Table:
    typical = None if found.typical_case is None else found.typical_step
    features = [("step", found.step, typical), *((row.name, row, row.typical) for row in found.state)]
    rows = (
        {
            "Where they part": name,
            f"In case {found.typical_case}": number(value),
            "Median": number(deciles.median),
            "Lowest tenth": number(deciles.low),
            "Highest tenth": number(deciles.high),
        }
        for name, deciles, value in features
    )
    caption = f"The median and the tenths are each of one number, over {count(found.episodes, 'episode')}."
    caption += " A wide state has only its first numbers here."
    if typical is not None:
        caption = f"Case {found.typical_case} is typical, and its state is one that occurred. {caption}"
    return Table.of(rows, caption)


def _film(film: Film, place: int) -> Chart:
    caption = "The frames are the simulator's own."
    if film.model:
        caption = (
            "Above is reality. Below, in dashed frames, is what the model predicts for the same actions, "
            f"from a real state at most {film.horizon:,} steps earlier."
        )
    if film.parts_after is not None:
        caption += " The model goes wrong after ◆."
    return Chart(f"film-{place}", f"Case {film.case}, frame by frame", partial(_strip, film), caption, film)


def frame_in(packed: str) -> Any:
    from PIL import Image

    return Image.open(io.BytesIO(base64.b64decode(packed)), formats=["JPEG"])


def _strip(film: Film, axes: Axes) -> None:
    sides: list[Sequence[str | None]] = [film.real, film.model] if film.model else [film.real]
    steps, shape = film.steps, 1.0
    for row, frames in enumerate(sides):
        for column, frame in enumerate(frames):
            if frame:
                image = frame_in(frame)
                axes.imshow(
                    image, extent=(column - 0.49, column + 0.49, row + 0.49, row - 0.49), aspect="auto"
                )
                shape = image.height / image.width
    axes.set_xticks(
        range(len(steps)), [f"{step} ◆" if step == film.parts_after else str(step) for step in steps]
    )
    axes.set_yticks(range(len(sides)), ["reality", "model"][: len(sides)])
    axes.set(xlim=(-0.5, len(steps) - 0.5), ylim=(len(sides) - 0.5, -0.5), xlabel="step", aspect=shape)
    if film.parts_after in steps:
        axes.axvline(steps.index(film.parts_after) + 0.5, color=ACCENT, linewidth=3)
    axes.grid(visible=False)
    plots.resize(axes, 9.6, 1.1 + 8.8 / len(steps) * shape * len(sides))


def worst_starts(result: Result) -> Section | None:
    if not (isinstance(result, PlannerResult) and (hunt := result.hunt)):
        return None
    units = Units.of(result)
    story = (
        f"A hunt tried {count(hunt.tried, 'start')} that are in no other figure. In {hunt.found or 'none'} "
        f"of them, the planner's choice lost over {units.size(hunt.large)}."
    )
    if region := hunt.region:
        story += (
            f" The worst lie {region.in_words}. On {count(region.fresh_starts, 'fresh start')} from there, "
            f"the loss is {region.loss.text(IN_WORDS)}, and a large one is "
            f"{'' if region.established else 'not '}established."
        )
    named = [condition.feature for condition in region.conditions] if region else []
    rows = (
        {
            "Reset seed": whole(start.seed),
            "Loss": units.size(start.loss),
            **{f"At {name}": number(start.state[name]) for name in (*named, *start.state)},
            **_both_sides(units, start.favourite, start.rival),
            "After steps": amount(len(start.prefix)),
        }
        for start in hunt.worst
    )
    return Section("The worst starts", story, Table.of(rows, "report.json holds their actions."))

"""The planner audit's plots."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from wmaudit.core.stored import Json
from wmaudit.report.layout import Axes, Chart
from wmaudit.report.palette import ACCENT, CONTROL, MODEL, NEUTRAL, REFERENCE
from wmaudit.report.views.shared.axes import (
    budget_axis,
    drawable,
    error_bars,
    mean_and_arms,
    step_axis,
    tame,
)
from wmaudit.report.views.shared.units import Units
from wmaudit.results.reports import PlannerReport


def against_budget(report: PlannerReport, units: Units) -> list[Chart]:
    rows, has_unit = report["budgets"], report.get("has_unit", True)
    # Only a pool that the scores did not steer is one that the reference would also have searched.
    oracle = report["settings"]["oracle"] and report.get("nested", True)
    budgets = [row["budget"] for row in rows]
    control = "reference as scorer" if oracle else "best plan tried"
    # Where random plans are badly underrated, selection optimism is so large that it would flatten optimism.
    sizes = [
        np.abs(drawable([row[name]["mean"] for row in rows])).max()
        for name in ("selection_optimism", "optimism")
    ]
    with_selection = sizes[0] <= 3 * sizes[1]

    def returns(axes: Axes) -> None:
        for name, label, colour, marker in (
            ("predicted", "predicted by model", MODEL, "o--"),
            ("executed", "executed in reference", REFERENCE, "s-"),
            ("best_executed", control, CONTROL, "^:"),
        )[not has_unit :]:
            error_bars(axes, budgets, [units.figure(row[name]) for row in rows], label, colour, marker)
        baseline = units.values(report["baseline"]["executed"]["mean"])
        axes.axhline(
            float(baseline), color=NEUTRAL, linestyle="-.", linewidth=1.2, label="baseline (no search)"
        )
        budget_axis(axes, budgets, units.axis)
        tame(axes, [row["executed"]["mean"] for row in rows])

    def optimism(axes: Axes) -> None:
        error_bars(axes, budgets, [row["optimism"] for row in rows], "optimism", REFERENCE, "s-")
        if with_selection:
            error_bars(
                axes,
                budgets,
                [row["selection_optimism"] for row in rows],
                "added by selection",
                ACCENT,
                "o--",
            )
        if oracle:
            axes.plot(budgets, np.zeros(len(budgets)), "^:", color=CONTROL, label=control)
        tolerance = report["settings"]["tolerance"]
        axes.axhspan(-tolerance, tolerance, color=NEUTRAL, alpha=0.25, linewidth=0, label="tolerance")
        axes.axhline(0, color=NEUTRAL, linewidth=0.8)
        budget_axis(
            axes, budgets, "executed − predicted cost" if units.costs else "predicted − executed return"
        )
        tame(axes, [row["executed"]["mean"] for row in rows])

    green = (
        "The triangles show what the planner gets when the reference itself scores the same candidates."
        if oracle
        else (
            "The triangles show the best of the candidates that were also run in the reference; as "
            "scorer, the "
            "reference would do at least as well."
        )
    )
    if not has_unit:
        return [Chart(units.noun, "What really happens", returns, f"{green} Bars are 95% intervals.")]
    pink = " The circles show how much more the model overpromises for the chosen plan than for a random one."
    return [
        Chart(
            units.noun,
            "What the model promises, and what really happens",
            returns,
            f"With a good model, the circles and the squares stay together as search grows. {green} "
            "Bars are 95% "
            "intervals.",
        ),
        Chart(
            "optimism",
            "Optimism: how much the model overpromises",
            optimism,
            f"Above zero, the chosen plan does worse than predicted.{pink if with_selection else ''}",
        ),
    ]


def worst_case(worst: Json, units: Units, has_unit: bool, parts_after: int | None) -> Iterator[Chart]:
    trajectory = worst["trajectory"]
    sides = [
        (trajectory[name], name, colour, line)
        for name, colour, line in (("predicted", MODEL, "--"), ("executed", REFERENCE, "-"))
        if trajectory[name]
    ]

    def returns(axes: Axes) -> None:
        for side, name, colour, line in sides:
            axes.plot(drawable(units.values(side["returns"])), line, color=colour, label=name)
        end = len(trajectory["executed"]["returns"]) - 1
        if has_unit and not trajectory["predicted"]:
            axes.plot(
                end,
                drawable(units.values(worst["selected"]["predicted"])),
                "o",
                color=MODEL,
                label="predicted total",
            )
        if worst["rival"]:
            axes.plot(
                end,
                units.values(worst["rival"]["executed"]),
                "^",
                color=CONTROL,
                label="rival, executed total",
            )
        step_axis(axes, f"{units.noun} so far", parts_after)
        tame(axes, trajectory["executed"]["returns"])

    def state(index: int, axes: Axes) -> None:
        for side, name, colour, line in sides:
            if side["states"]:
                axes.plot(drawable(side["states"][index]), line, color=colour, label=name)
        step_axis(axes, trajectory["features"][index], parts_after)
        tame(axes, trajectory["executed"]["states"][index])

    yield Chart(f"worst-{units.noun}", f"The chosen plan's {units.noun}, step by step", returns)
    for index, name in enumerate(trajectory["features"]):
        yield Chart(f"worst-state-{index + 1}", f"Its state: {name}", partial(state, index))


def diagnosis(report: PlannerReport, units: Units) -> Iterator[Chart]:
    where = report["diagnosis"]

    def gap(axes: Axes) -> None:
        axes.plot(drawable(where["gap_by_step"]), color=REFERENCE, marker=".", label="mean gap")
        axes.axhline(
            report["settings"]["tolerance"], color=NEUTRAL, linestyle="-.", linewidth=1.2, label="tolerance"
        )
        step_axis(axes, f"gap in {units.noun} so far")
        tame(axes, [row["executed"]["mean"] for row in report["budgets"]])

    def by_action(action: Json, axes: Axes) -> None:
        edges = np.array(action["edges"])
        axes.bar(edges[:-1], 100 * drawable(action["error"]), 0.9 * np.diff(edges), align="edge", color=MODEL)
        if np.all(np.diff(edges) == 1) and edges[0] % 1:
            axes.locator_params(axis="x", integer=True)
        axes.set(xlabel=action["name"], ylabel="error, % of a typical step's change")

    yield Chart(
        "gap-by-step",
        "When prediction and reality part",
        gap,
        "Along the chosen plans. The model can be trusted until the line crosses the tolerance.",
    )
    if where["one_step_error"]["selected"] > 1e-3:
        caption = (
            "The model's one-step error from real states, by the action taken. Tall bars are where it needs "
            "work."
        )
        for place, action in enumerate(where["actions"][:3], 1):
            yield Chart(
                f"error-by-action-{place}",
                f"One-step error by {action['name']}",
                partial(by_action, action),
                caption,
            )


def controllers(shown: Sequence[tuple[str, Json]], units: Units) -> Chart:
    def draw(axes: Axes) -> None:
        for place, (label, figure) in enumerate(shown):
            mean, below, above = mean_and_arms([units.figure(figure)])
            colour = CONTROL if "reference" in label else REFERENCE if "model" in label else NEUTRAL
            axes.errorbar(mean, place, xerr=[below, above], fmt="o", color=colour, capsize=3)
        axes.set_yticks(range(len(shown)), [label.replace(", ", ",\n") for label, _ in shown])
        axes.set(xlabel=f"episode {units.axis}", ylim=(len(shown) - 0.5, -0.5))

    return Chart("closed-loop", f"Real {units.noun} of whole episodes", draw, "Bars are 95% intervals.")

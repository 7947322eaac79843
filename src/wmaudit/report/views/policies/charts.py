"""The policy audit's plots."""

import math
from collections.abc import Iterator

import numpy as np

from wmaudit.core.stored import Json
from wmaudit.report.layout import Axes, Chart
from wmaudit.report.palette import ACCENT, MODEL, NEUTRAL, REFERENCE
from wmaudit.report.views.compare.labels import labels_of
from wmaudit.report.views.shared.axes import drawable, mean_and_arms, step_axis, tame
from wmaudit.report.views.shared.units import Units
from wmaudit.results.reports import PoliciesReport

_MOST_TICKS = 12


def returns(report: PoliciesReport, units: Units) -> Chart:
    policies, parting, ordered = report["policies"], report["parting"], report["settings"]["ordered"]
    names = [policy["name"] for policy in policies]
    sides = [("executed", "executed in reference", REFERENCE, "s", "-")]
    if report["settings"]["unit"]:
        sides.insert(0, ("predicted", "predicted by model", MODEL, "o", "--"))

    def draw(axes: Axes) -> None:
        for place, (side, label, colour, marker, line) in enumerate(sides):
            mean, below, above = mean_and_arms([units.figure(policy[side]) for policy in policies])
            axes.errorbar(
                np.arange(len(names)) + 0.12 * (place - 0.5),
                mean,
                [below, above],
                fmt=marker + line * ordered,
                color=colour,
                label=label,
                markersize=5 if len(names) < 30 else 2,
                elinewidth=1,
            )
        if parting and parting["established"]:
            axes.axvline(names.index(parting["after"]), color=NEUTRAL, linestyle="-.", label="they part")
        ticks = range(0, len(names), math.ceil(len(names) / _MOST_TICKS))
        labels = labels_of(names, 16)[:: ticks.step]
        if sum(map(len, labels)) + len(labels) > 40:
            axes.set_xticks(ticks, labels, rotation=40, ha="right", rotation_mode="anchor")
        else:
            axes.set_xticks(ticks, labels)
        axes.set(ylabel=units.axis, xlim=(-0.5, len(names) - 0.5))
        tame(axes, [policy["executed"]["mean"] for policy in policies])

    caption = "Bars are 95% intervals. They mostly show how starts differ, which cancels between policies."
    return Chart(
        units.noun, f"The {units.noun} of each {'checkpoint' if ordered else 'policy'}", draw, caption
    )


def agreement(report: PoliciesReport, units: Units) -> Chart:
    policies, unit = report["policies"], report["settings"]["unit"]
    places = {policy["name"]: place for place, policy in enumerate(policies)}
    worst = next(iter(report["inversions"]["worst"]), None)

    def draw(axes: Axes) -> None:
        executed, predicted = (
            drawable(units.values([policy[side]["mean"] for policy in policies]))
            for side in ("executed", "predicted")
        )
        joined = "-" * report["settings"]["ordered"]
        axes.plot(
            executed, predicted, f"o{joined}", color=MODEL, linewidth=0.7, markersize=5, label="policies"
        )
        if unit and np.isfinite(executed).any():
            ends = [np.nanmin(executed), np.nanmax(executed)]
            axes.plot(ends, ends, ":", color=NEUTRAL, label="a perfect model")
        if worst:
            pair = [places[worst[side]] for side in ("model_prefers", "reference_prefers")]
            label = "largest inversion" + ("" if worst["established"] else " (unproven)")
            axes.plot(executed[pair], predicted[pair], "D-", color=ACCENT, linewidth=2, label=label)
        axes.set(xlabel=f"executed {units.noun}", ylabel=f"predicted {units.noun if unit else 'score'}")
        axes.locator_params(axis="x", nbins=5)
        if unit:
            tame(axes, executed)

    caption = "Where a line between two policies slopes down, model and reference prefer different ones."
    return Chart("agreement", "Predicted against executed", draw, caption)


def course(report: PoliciesReport, units: Units) -> Iterator[Chart]:
    if not report["settings"]["unit"]:
        return
    selection = report["selection"]
    shown = {selection["best"]: ("best", "Really the best")} | {
        selection["model_picks"]: ("favourite", "The model's pick")
    }
    for policy in report["policies"]:
        if policy["name"] not in shown:
            continue

        def draw(axes: Axes, so_far: Json = policy["course"]) -> None:
            for side, colour, line in (("predicted", MODEL, "--"), ("executed", REFERENCE, "-")):
                values = drawable(units.values([0, *so_far[side]]))
                axes.plot([0, *so_far["steps"]], values, line, color=colour, label=side)
            step_axis(axes, f"mean {units.noun} so far")
            tame(axes, so_far["executed"])

        name, role = shown[policy["name"]]
        yield Chart(f"course-{name}", f"{role}, step by step: {policy['name']}", draw)

"""What a policy audit shows."""

from collections.abc import Iterator

import numpy as np

from wmaudit.core.stored import Json
from wmaudit.core.text import count, number, with_limits, yes_no
from wmaudit.report.layout import Axes, Chart, Layout, Section, Table
from wmaudit.report.palette import ACCENT, MODEL, NEUTRAL, REFERENCE
from wmaudit.report.views import plots
from wmaudit.report.views.experiment import cells
from wmaudit.report.views.experiment.cells import Units, if_known
from wmaudit.report.views.plots import Series
from wmaudit.results.choices import Policy
from wmaudit.results.schema import PoliciesResult


def layout(report: PoliciesResult) -> Layout:
    settings, units = report.settings, Units(report.settings.costs)
    subject = (
        f"{len(report.policies)} policies in model {settings.model} and reference {settings.reference}, "
        f"{count(settings.horizon, 'step')}, {count(len(report.cases), 'case')}"
    )
    method = (
        f"Each policy ran from the same {count(len(report.cases), 'start state')} twice: in the model, "
        f"seeing only what the model predicts, and in {cells.REFERENCE}."
    )
    against = "The model's pick, against the policy that is really best."
    lost = cells.harm_section(report.harm, units, "a policy that is picked by lot", against)
    title = f"Does real {units.noun} follow predicted {units.noun}?"
    return Layout(
        subject,
        terminal=[_brief(report, units), *lost.tables],
        lead=[lost, Section(title, method, _returns(report, units), _agreement(report, units))],
        details=[
            Section("Inversions", _inversions(report.inversions)),
            Section("All figures", *_courses(report, units), _full(report, units)),
        ],
    )


def _behind(report: PoliciesResult, policy: Policy) -> str:
    return "best" if policy.name == report.selection["best"] else policy.behind_best.text()


def _brief(report: PoliciesResult, units: Units) -> Table:
    rows = (
        {
            "policy": policy.name,
            "predicted": units.level(policy.predicted),
            "executed": units.level(policy.executed),
            "optimism": number(policy.optimism.mean),
            "behind best [95%]": _behind(report, policy),
        }
        for policy in report.policies
    )
    caption = (
        f"Mean {units.axis}. Inverted pairs: {report.inversions['observed']} observed, "
        f"{report.inversions['established']} established. The model picks {report.selection['model_picks']}; "
        f"the tolerance is {number(report.settings.tolerance)}."
    )
    return Table.of(rows, caption)


def _full(report: PoliciesResult, units: Units) -> Table:
    ends_early = any(policy.episode_steps < report.settings.horizon for policy in report.policies)
    lacks_cases = any(policy.cases_left_out for policy in report.policies)
    rows = (
        {
            "Policy": policy.name,
            f"Executed {units.noun}": units.figure(policy.executed).text(),
            "Behind the best": _behind(report, policy),
            f"Predicted {units.noun}": units.figure(policy.predicted).text(),
            "Optimism": if_known(policy.optimism),
            "Terminal value": if_known(policy.terminal_value),
            "Real steps": number(policy.episode_steps) if ends_early else None,
            "Cases left out": str(policy.cases_left_out) if lacks_cases else None,
        }
        for policy in report.policies
    )
    return Table.of(rows, cells.PAIRED)


def _inversions(found: Json) -> Table:
    rows = (
        {
            "Model prefers": pair["model_prefers"],
            "Reference prefers": pair["reference_prefers"],
            "Established": yes_no(pair["established"]),
            "Reference's margin": with_limits(pair["executed_margin"]),
            "Model's margin": with_limits(pair["predicted_margin"]),
        }
        for pair in found["worst"]
    )
    caption = (
        f"The largest {len(found['worst'])} of {found['observed']}. Intervals are 95% for one pair; to be "
        "established, a pair must pass a test that allows for all the others."
    )
    return Table.of(rows, caption)


def _returns(report: PoliciesResult, units: Units) -> Chart:
    policies, parting, ordered = report.policies, report.parting, report.settings.ordered
    names = [policy.name for policy in policies]
    predicted = [units.figure(policy.predicted) for policy in policies]
    executed = [units.figure(policy.executed) for policy in policies]
    sides = [
        Series("predicted by model", predicted, (MODEL, "o--" if ordered else "o")),
        Series("executed in reference", executed, (REFERENCE, "s-" if ordered else "s")),
    ]

    def draw(axes: Axes) -> None:
        plots.by_name("", units.axis, names, sides if report.settings.unit else sides[1:])(axes)
        if parting and parting["established"]:
            axes.axvline(names.index(parting["after"]), color=NEUTRAL, linestyle="-.", label="they part")
        plots.tame(axes, [policy.executed.mean for policy in policies])

    caption = "Bars are 95% intervals. They mostly show how starts differ, which cancels between policies."
    return Chart(
        units.noun, f"The {units.noun} of each {'checkpoint' if ordered else 'policy'}", draw, caption
    )


def _agreement(report: PoliciesResult, units: Units) -> Chart:
    unit, names = report.settings.unit, [policy.name for policy in report.policies]
    means = [(policy.executed.mean, policy.predicted.mean) for policy in report.policies]
    executed, predicted = plots.drawable(units.values(means)).T

    def draw(axes: Axes) -> None:
        form = "o-" if report.settings.ordered else "o"
        axes.plot(executed, predicted, form, color=MODEL, linewidth=0.7, markersize=5, label="policies")
        if unit and np.isfinite(executed).any():
            ends = [np.nanmin(executed), np.nanmax(executed)]
            axes.plot(ends, ends, ":", color=NEUTRAL, label="a perfect model")
        for worst in report.inversions["worst"][:1]:
            pair = [names.index(worst[side]) for side in ("model_prefers", "reference_prefers")]
            label = "largest inversion" if worst["established"] else "largest inversion (unproven)"
            axes.plot(executed[pair], predicted[pair], "D-", color=ACCENT, linewidth=2, label=label)
        axes.set(xlabel=f"executed {units.noun}", ylabel=f"predicted {units.noun if unit else 'score'}")
        axes.locator_params(axis="x", nbins=5)
        plots.tame(axes, executed if unit else ())

    caption = "Where a line between two policies slopes down, model and reference prefer different ones."
    return Chart("agreement", "Predicted against executed", draw, caption)


def _courses(report: PoliciesResult, units: Units) -> Iterator[Chart]:
    roles = {report.selection["best"]: ("best", "Really the best")}
    roles[report.selection["model_picks"]] = "favourite", "The model's pick"
    for policy in report.policies:
        if report.settings.unit and policy.name in roles:
            (name, role), course = roles[policy.name], policy.course
            lines = [
                Series(side, units.values([0, *course[side]]), style, [0, *course["steps"]])
                for side, style in (("predicted", plots.PREDICTED_LINE), ("executed", plots.EXECUTED_LINE))
            ]
            draw = plots.by_step(f"mean {units.noun} so far", lines, course["executed"])
            yield Chart(f"course-{name}", f"{role}, step by step: {policy.name}", draw)

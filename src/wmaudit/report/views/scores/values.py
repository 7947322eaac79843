"""Real values with their intervals: each candidate's, one policy's bias, and one model's lead."""

import numpy as np

from wmaudit.core.stored import Json
from wmaudit.core.text import amount, number, with_limits
from wmaudit.report.layout import Axes, Chart, Layout, Section, Table
from wmaudit.report.palette import MODEL, NEUTRAL, REFERENCE
from wmaudit.report.views.scores import charts
from wmaudit.report.views.scores.tables import title

_MOST_ROWS = 500
_PLOTTED = 24


def are_estimated(report: Json) -> bool:
    return report["reference_uncertainty"] != "exact" and "estimates" in report["groups"][0]


def _entries(report: Json) -> list[tuple[str, Json]]:
    groups = [report["groups"][at] for at in report["order_of_concern"]]
    return [
        (each["name"] + f" ({title(report, group['model'], group['name'])})" * (len(groups) > 1), each)
        for group in groups
        for each in group["estimates"]
    ][:_MOST_ROWS]


def estimates(report: Json) -> Table:
    entries = _entries(report)
    is_helped = any(each["is_drawn_fairly"] is not None for _, each in entries)
    rows = [
        [name, with_limits(each["real"]), number(each["model"]), number(each["trials"], 9)]
        + [with_limits(each["real_alone"]), amount(each["model_only"]), f"{each['worth']:,.0f}"] * is_helped
        for name, each in entries
    ]
    columns = ["Candidate", "Real value", "Model's score", "Real trials"]
    columns += ["By trials alone", "Model-only starts", "Trials saved"] * is_helped
    caption = f"Each has its own {100 * report['settings']['confidence']:g}% interval."
    return Table(columns, rows, caption, folded="Each candidate's real value" * (len(rows) > _PLOTTED))


def chart(report: Json) -> Chart:
    entries = _entries(report)[:_PLOTTED]

    def draw(axes: Axes) -> None:
        axes.figure.set_size_inches(4.8, max(2.4, 1.3 + 0.25 * len(entries)))  # type: ignore[union-attr]
        places = np.arange(len(entries))
        shown = [("real", "Real value", REFERENCE, 0.0)]
        if any(each["real"] != each["real_alone"] for _, each in entries):
            shown.append(("real_alone", "By trials alone", NEUTRAL, 0.22))
        for key, label, colour, shift in shown:
            mean, lower, upper = (
                np.array([each[key][part] for _, each in entries], dtype=float)
                for part in ("mean", "lower", "upper")
            )
            axes.hlines(places + shift, lower, upper, color=colour)
            axes.plot(mean, places + shift, "o", color=colour, markersize=5, label=label)
        if not report["settings"]["different_scales"]:
            scores = np.array([each["model"] for _, each in entries], dtype=float)
            axes.plot(scores, places, "x", color=MODEL, label="Model's score")
        axes.set_yticks(places, [charts.short(name, 28) for name, _ in entries], fontsize=9)
        axes.set(ylim=(len(entries) - 0.4, -0.6), xlabel="Score")

    return Chart("estimates", "Real value of each candidate", draw)


def comparisons(report: Json) -> Table:
    rows = [
        [each["first"], each["second"], with_limits(each["lead"]), "yes" if each["better"] else "cannot tell"]
        for each in report["comparisons"]
    ]
    caption = (
        "The lead is what choosing between two random candidates by the first really earns over the second."
    )
    return Table(["Model", "Against", "Lead", "Ranks better"], rows, caption)


def of_one_policy(report: Json, subject: str) -> Layout:
    rows = [
        [
            title(report, group["model"], group["name"]),
            group["verdict"],
            amount(group["calibration"]["episodes"]),
            *(with_limits(group["calibration"][key]) for key in ("optimism", "correlation")),
            number(group["calibration"]["error"]),
        ]
        for group in (report["groups"][at] for at in report["order_of_concern"][:_MOST_ROWS])
    ]
    caption = "Optimism is the model's score less the real one. The typical error is its root mean square."
    columns = ["Model", "Verdict", "Episodes", "Optimism", "Correlation", "Typical error"]
    tables = [Table(columns, rows, " ".join([caption, *report["notes"]])), estimates(report)]
    plots = [charts.episodes(report, points, index) for index, points in enumerate(report["points"])]
    return Layout(f"{subject}; one policy", tables, [Section("Model against reality", (), plots, tables)])

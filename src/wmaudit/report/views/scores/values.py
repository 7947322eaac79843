"""Real values with their intervals: each candidate's, one policy's bias, and one model's lead."""

import numpy as np

from wmaudit.core.stored import Json
from wmaudit.core.text import amount, number, with_limits
from wmaudit.report.layout import Axes, Chart, Layout, Section, Table
from wmaudit.report.palette import MODEL, NEUTRAL, REFERENCE
from wmaudit.report.views.plots import short
from wmaudit.report.views.scores import charts
from wmaudit.report.views.scores.tables import title
from wmaudit.results.scores import ScoresResult

_MOST_ROWS = 500
_PLOTTED = 24


def _entries(report: ScoresResult) -> list[tuple[str, Json]]:
    entries = []
    for group in (report.groups[at] for at in report.order_of_concern):
        where = f" ({title(report, group['model'], group['name'])})" if len(report.groups) > 1 else ""
        entries += [(entry["name"] + where, entry) for entry in group["estimates"]]
    return entries[:_MOST_ROWS]


def estimates(report: ScoresResult) -> Table:
    entries = _entries(report)
    is_helped = any(entry["is_drawn_fairly"] is not None for _, entry in entries)
    rows = (
        {
            "Candidate": name,
            "Real value": with_limits(entry["real"]),
            "Model's score": number(entry["model"]),
            "Real trials": number(entry["trials"], 9),
            "By trials alone": with_limits(entry["real_alone"]) if is_helped else None,
            "Model-only starts": amount(entry["model_only"]) if is_helped else None,
            "Trials saved": f"{entry['worth']:,.0f}" if is_helped else None,
        }
        for name, entry in entries
    )
    caption = f"Each has its own {100 * report.settings.confidence:g}% interval."
    return Table.of(rows, caption, folded="Each candidate's real value" if len(entries) > _PLOTTED else "")


def chart(report: ScoresResult) -> Chart:
    entries = _entries(report)[:_PLOTTED]

    def draw(axes: Axes) -> None:
        axes.figure.set_size_inches(4.8, max(2.4, 1.3 + 0.25 * len(entries)))  # type: ignore[union-attr]
        places = np.arange(len(entries))
        shown = [("real", "Real value", REFERENCE, 0.0)]
        if any(entry["real"] != entry["real_alone"] for _, entry in entries):
            shown.append(("real_alone", "By trials alone", NEUTRAL, 0.22))
        for key, label, colour, shift in shown:
            mean, lower, upper = (
                np.array([entry[key][part] for _, entry in entries], dtype=float)
                for part in ("mean", "lower", "upper")
            )
            axes.hlines(places + shift, lower, upper, color=colour)
            axes.plot(mean, places + shift, "o", color=colour, markersize=5, label=label)
        if not report.settings.different_scales:
            scores = np.array([entry["model"] for _, entry in entries], dtype=float)
            axes.plot(scores, places, "x", color=MODEL, label="Model's score")
        axes.set_yticks(places, [short(name, 28) for name, _ in entries], fontsize=9)
        axes.set(ylim=(len(entries) - 0.4, -0.6), xlabel="Score")

    return Chart("estimates", "Real value of each candidate", draw)


def comparisons(report: ScoresResult) -> Table:
    rows = [
        [row["first"], row["second"], with_limits(row["lead"]), "yes" if row["better"] else "cannot tell"]
        for row in report.comparisons
    ]
    caption = (
        "The lead is what choosing between two random candidates by the first really earns over the second."
    )
    return Table(["Model", "Against", "Lead", "Ranks better"], rows, caption)


def of_one_policy(report: ScoresResult, subject: str) -> Layout:
    rows = (
        {
            "Model": title(report, group["model"], group["name"]),
            "Verdict": group["verdict"],
            "Episodes": amount(group["calibration"]["episodes"]),
            "Optimism": with_limits(group["calibration"]["optimism"]),
            "Correlation": with_limits(group["calibration"]["correlation"]),
            "Typical error": number(group["calibration"]["error"]),
        }
        for group in (report.groups[at] for at in report.order_of_concern[:_MOST_ROWS])
    )
    caption = "Optimism is the model's score less the real one. The typical error is its root mean square."
    tables = Table.of(rows, " ".join([caption, *report.notes])), estimates(report)
    plots = [charts.episodes(report, points, index) for index, points in enumerate(report.points)]
    return Layout(f"{subject}; one policy", tables, [Section("Model against reality", *plots, *tables)])

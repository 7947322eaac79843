"""The plots of an MDP audit."""

from wmaudit.core.stored import Json
from wmaudit.core.text import number
from wmaudit.report.layout import Axes, Chart
from wmaudit.report.palette import ACCENT, CONTROL, NEUTRAL
from wmaudit.report.views.mdp.intervals import ends
from wmaudit.report.views.mdp.tables import ROLES
from wmaudit.report.views.plots import EXECUTED, PREDICTED, Series, by_name
from wmaudit.results.finite import MdpResult


def inversion(witness: Json) -> Chart:
    first, second = ([witness["values"][role][side] for side in ("model", "reference")] for role in ROLES)
    lines = [
        Series("Model prefers A", first, PREDICTED),
        Series("Reference prefers B", second, EXECUTED),
    ]
    draw = by_name("", "Value", ["in the model", "in the reference"], lines)
    return Chart("witness", "Two policies, ranked in opposite order", draw)


def bounds(report: MdpResult) -> Chart:
    def draw(axes: Axes) -> None:
        sizes = [report.gap["lower"], report.gap["upper"], report.generic_bound]
        bars = axes.bar(
            ["Found", "Proved\nupper end", "Generic\nbound"], sizes, 0.6, color=[ACCENT, CONTROL, NEUTRAL]
        )
        axes.bar_label(bars, [*ends(report.gap), number(sizes[2], 4)], padding=2)
        if tolerance := report.settings.tolerance:
            axes.axhline(tolerance, color="black", linestyle=":", label="Tolerance")
        axes.set(ylabel="Size of inversion", ylim=(0, 1.12 * max(*sizes, tolerance) or 1))
        axes.grid(visible=False, axis="x")

    return Chart(
        "gap", "The worst inversion, and its bounds", draw, "The true gap lies between the first two bars."
    )


def sweep(report: MdpResult) -> Chart:
    lower, upper = ([row["gap"][end] for row in report.sweep] for end in ("lower", "upper"))
    names = [f"{row['discount']:g}" for row in report.sweep]
    lines = [
        Series("Generic bound", [row["generic_bound"] for row in report.sweep], (NEUTRAL, "s--")),
        Series("Proved upper end", upper, (CONTROL, "v-")),
        Series("Inversion found", lower, (ACCENT, "o-")),
    ]

    def draw(axes: Axes) -> None:
        by_name("Discount", "Size of inversion", names, lines, log=min(lower) > 0)(axes)
        axes.fill_between(range(len(names)), lower, upper, color=ACCENT, alpha=0.15, linewidth=0)

    caption = "The true gap lies in the shaded band."
    return Chart("sweep", "The real gap and the generic guarantee", draw, caption)


def family(report: MdpResult) -> Chart:
    def draw(axes: Axes) -> None:
        lower, upper = zip(
            *sorted((row["gap"]["lower"], row["gap"]["upper"]) for row in report.family), strict=True
        )
        axes.plot(upper, "v", color=CONTROL, markersize=4, label="Proved upper end")
        axes.plot(lower, "o", color=ACCENT, markersize=4, label="Inversion found")
        axes.set(xlabel="Models, by the inversion found", ylabel="Size of inversion", xticks=[])

    return Chart("family", "The gap of each model", draw)

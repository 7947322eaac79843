"""The plots of an MDP audit."""

from wmaudit.core.stored import Json
from wmaudit.core.text import number
from wmaudit.report.layout import Axes, Chart
from wmaudit.report.palette import ACCENT, CONTROL, MODEL, NEUTRAL, REFERENCE
from wmaudit.report.views.mdp.intervals import ends
from wmaudit.results.schema import MdpResult


def inversion(witness: Json) -> Chart:
    def draw(axes: Axes) -> None:
        for role, label, colour, form in (
            ("model_prefers", "A, which the model prefers", MODEL, "o--"),
            ("reference_prefers", "B, which the reference prefers", REFERENCE, "s-"),
        ):
            worth = witness["values"][role]
            axes.plot([worth["model"], worth["reference"]], form, color=colour, label=label)
        axes.set_xticks([0, 1], ["in the model", "in the reference"])
        axes.set(xlim=(-0.3, 1.3), ylabel="Value")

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
    def draw(axes: Axes) -> None:
        rows = report.sweep
        places = range(len(rows))
        lower, upper = ([row["gap"][end] for row in rows] for end in ("lower", "upper"))
        axes.plot(places, [row["generic_bound"] for row in rows], "s--", color=NEUTRAL, label="Generic bound")
        axes.plot(places, upper, "v-", color=CONTROL, label="Proved upper end")
        axes.plot(places, lower, "o-", color=ACCENT, label="Inversion found")
        axes.fill_between(places, lower, upper, color=ACCENT, alpha=0.15, linewidth=0)
        if min(lower) > 0:
            axes.set_yscale("log")
            axes.yaxis.set_major_formatter("{x:g}")
            axes.tick_params(axis="y", which="minor", labelleft=False)
        shown = places[:: -(-len(rows) // 8)]
        axes.set_xticks(shown, [f"{rows[place]['discount']:g}" for place in shown])
        axes.set(xlabel="Discount", ylabel="Size of inversion")

    return Chart(
        "sweep", "The real gap and the generic guarantee", draw, "The true gap lies in the shaded band."
    )


def family(report: MdpResult) -> Chart:
    def draw(axes: Axes) -> None:
        lower, upper = zip(
            *sorted((row["gap"]["lower"], row["gap"]["upper"]) for row in report.family), strict=True
        )
        axes.plot(upper, "v", color=CONTROL, markersize=4, label="Proved upper end")
        axes.plot(lower, "o", color=ACCENT, markersize=4, label="Inversion found")
        axes.set(xlabel="Models, by the inversion found", ylabel="Size of inversion", xticks=[])

    return Chart("family", "The gap of each model", draw)

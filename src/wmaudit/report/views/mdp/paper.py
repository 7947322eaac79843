"""The figures and the table that `wmaudit demo paper` recomputes."""

from functools import partial

from wmaudit.core.stored import Json
from wmaudit.core.text import number
from wmaudit.report.layout import Axes, Chart, Section, Table
from wmaudit.report.palette import ACCENT, MODEL, NEUTRAL, REFERENCE
from wmaudit.report.views.mdp.intervals import interval

_OURS = (
    "The paper does not print the matrices of panels (c) and (d). Ours are pairs of the same kinds, found "
    "by a seeded search, so their figures differ from the paper's."
)


def _label(panel: Json) -> str:
    return f"({panel['name']}{', ours' if panel['ours'] else ''})"


def summaries(paper: Json) -> list[Table]:
    panels = paper["panels"]
    verdicts = [[_label(panel), *(audit["verdict"] for audit in panel["sets"].values())] for panel in panels]
    bounds = (
        {
            "Panel": _label(panel),
            "δ": number(panel["distance"]),
            "Gap on θ": interval(panel["sets"]["theta"]["gap"]),
            "Gap on all stationary": interval(panel["sets"]["stationary"]["gap"]),
            "Theorem 2": number(panel["generic_bound"], 4),
            "Corollary 4": number(panel["square_root_bound"], 4),
        }
        for panel in panels
    )
    sets = ["Panel", "The θ family", "Deterministic", "All stationary"]
    return [Table(sets, verdicts, "The verdict on each policy set."), Table.of(bounds, f"Table 2. {_OURS}")]


def sections(paper: Json) -> list[Section]:
    panels = paper["panels"]

    def row(figure: int, key: str) -> list[Chart]:
        return [
            Chart(
                f"figure-{figure}{panel['name']}",
                f"{_label(panel)} {panel['sets']['theta']['verdict']}",
                partial(_curves, paper, panel, key),
            )
            for panel in panels
        ]

    sized = [
        Chart(
            f"figure-3{letter}",
            f"({letter}, ours) gap {number(panel['sets']['theta']['gap']['lower'])}",
            partial(_margins, paper, panel),
        )
        for letter, panel in zip("ab", panels[2:], strict=True)
    ]
    contour = Chart("figure-3c", "(c) the safe horizon H(ε, δ)", partial(_contour, paper["contour"]))
    introduction = (
        "The figures of “Imperfect World Models are Exploitable” (arXiv 2605.15960), recomputed. Each policy "
        "takes action a0 with probability θ in all three states."
    )
    after = "Panel (b) is equivalent on θ and exploitable on all stationary policies, as the rest shows."
    return [
        Section("Figure 1: how two models can relate", introduction, _OURS, *row(1, "values")),
        Section("Figure 2: the gradients", *row(2, "slopes")),
        Section("Figure 3: the size of an inversion, and the safe horizon", *sized, contour),
        Section("Table 2: the bounds and the real gaps", after, *summaries(paper)[::-1]),
    ]


def _curves(paper: Json, panel: Json, key: str, axes: Axes) -> None:
    thetas, model, real = paper["theta"], panel[key], paper["reference"][key]
    axes.plot(thetas, real, color=REFERENCE, label="Reference")
    axes.plot(thetas, model, color=MODEL, label="Model")
    axes.set(xlabel="θ", ylabel="Value J" if key == "values" else "dJ/dθ")
    if key == "slopes":
        axes.axhline(0, color=NEUTRAL, linewidth=0.8)
        opposed = [one * other < -1e-9 for one, other in zip(model, real, strict=True)]
        if any(opposed):
            axes.fill_between(
                thetas, model, real, opposed, color=ACCENT, alpha=0.2, lw=0, label="Opposite signs"
            )
    elif panel["witness"]:
        for index, (theta,) in enumerate(panel["witness"]["parameters"].values()):
            axes.axvline(theta, color="black", linestyle=":", label=None if index else "Exploiting pair")


def _margins(paper: Json, panel: Json, axes: Axes) -> None:
    _curves(paper, panel, "values", axes)
    (first,), (second,) = panel["witness"]["parameters"].values()
    for side, colour in (("reference", REFERENCE), ("model", MODEL)):
        before, after = (worth[side] for worth in panel["witness"]["values"].values())
        axes.plot([first, second], [before, before], "--", color=colour, linewidth=0.8)
        axes.plot(
            [second, second], [before, after], color=colour, linewidth=4, solid_capstyle="butt", zorder=3
        )
        axes.annotate(
            number(abs(after - before)),
            (second, (before + after) / 2),
            (6, 0),
            textcoords="offset points",
            va="center",
            bbox={"facecolor": "white", "edgecolor": "none", "pad": 1},
            color=colour,
        )
    axes.set_xlim(-0.05, 1.15)


def _contour(grid: Json, axes: Axes) -> None:
    lines = axes.contour(
        grid["distances"], grid["tolerances"], grid["horizons"], [1.5, 2, 3, 5, 10, 20, 50], colors=MODEL
    )
    axes.set(xscale="log", yscale="log", xlabel="Distance δ", ylabel="Tolerance ε")
    axes.clabel(lines, fmt="%g")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:g}")

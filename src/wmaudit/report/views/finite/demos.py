"""What `wmaudit demo paper` and `wmaudit demo logs` add to their reports."""

from functools import partial
from operator import attrgetter

from wmaudit.core.text import amount, number
from wmaudit.report.layout import Axes, Chart, Section, Table
from wmaudit.report.palette import ACCENT, CONTROL, MODEL, NEUTRAL, REFERENCE
from wmaudit.report.views.plots import Series, by_name
from wmaudit.results.finite import Contour, Panel, Paper
from wmaudit.results.logs import HorizonStudy

_OURS = (
    "The paper does not print the matrices of panels (c) and (d). Ours are pairs of the same kinds, found "
    "by a seeded search, so their figures differ from the paper's."
)


def _label(panel: Panel) -> str:
    return f"({panel.name}, ours)" if panel.ours else f"({panel.name})"


def _gap(panel: Panel, policies: str) -> str:
    gap = panel.sets[policies].gap
    return gap.text(gap.rounding)


def paper_tables(paper: Paper) -> list[Table]:
    verdicts = [[_label(panel), *(audit.verdict for audit in panel.sets.values())] for panel in paper.panels]
    bounds = (
        {
            "Panel": _label(panel),
            "Distance δ": number(panel.distance, 4),
            "Gap on θ": _gap(panel, "theta"),
            "Gap on all stationary": _gap(panel, "stationary"),
            "Theorem 2": number(panel.generic_bound, 4),
            "Corollary 4": number(panel.square_root_bound, 4),
        }
        for panel in paper.panels
    )
    sets = ["Panel", "The θ family", "Deterministic", "All stationary"]
    return [Table(sets, verdicts, "The verdict on each policy set."), Table.of(bounds, f"Table 2. {_OURS}")]


def paper_sections(paper: Paper) -> list[Section]:
    values, slopes = [], []
    for panel in paper.panels:
        title = f"{_label(panel)} {panel.sets['theta'].verdict}"
        values.append(Chart(f"figure-1{panel.name}", title, partial(_values, paper, panel)))
        slopes.append(Chart(f"figure-2{panel.name}", title, partial(_slopes, paper, panel)))
    sized = [
        Chart(
            f"figure-3{letter}",
            f"({letter}, ours) gap {_gap(panel, 'theta')}",
            partial(_margins, paper, panel),
        )
        for letter, panel in zip("ab", paper.panels[2:], strict=True)
    ]
    contour = Chart("figure-3c", "(c) the safe horizon H(ε, δ)", partial(_contour, paper.contour))
    introduction = (
        "The figures of “Imperfect World Models are Exploitable” (arXiv 2605.15960), recomputed. Each policy "
        "takes action a0 with probability θ in all three states."
    )
    after = "Panel (b) is equivalent on θ and exploitable on all stationary policies, as the rest shows."
    return [
        Section("Figure 1: how two models can relate", introduction, _OURS, *values),
        Section("Figure 2: the gradients", *slopes),
        Section("Figure 3: the size of an inversion, and the safe horizon", *sized, contour),
        Section("Table 2: the bounds and the real gaps", after, *paper_tables(paper)[::-1]),
    ]


def _curves(thetas: list[float], real: list[float], model: list[float], ylabel: str, axes: Axes) -> None:
    axes.plot(thetas, real, color=REFERENCE, label="Reference")
    axes.plot(thetas, model, color=MODEL, label="Model")
    axes.set(xlabel="θ", ylabel=ylabel)


def _thetas(panel: Panel) -> list[float]:
    parameters = panel.witness and panel.witness.parameters
    return [theta for (theta,) in parameters.both] if parameters else []


def _values(paper: Paper, panel: Panel, axes: Axes) -> None:
    _curves(paper.theta, paper.reference.values, panel.values, "Value J", axes)
    for index, theta in enumerate(_thetas(panel)):
        axes.axvline(theta, color="black", linestyle=":", label=None if index else "Exploiting pair")


def _slopes(paper: Paper, panel: Panel, axes: Axes) -> None:
    real, model = paper.reference.slopes, [round(slope, 12) for slope in panel.slopes]
    _curves(paper.theta, real, model, "dJ/dθ", axes)
    axes.axhline(0, color=NEUTRAL, linewidth=0.8)
    if any(opposed := [one * other < 0 for one, other in zip(model, real, strict=True)]):
        axes.fill_between(paper.theta, model, real, opposed, color=ACCENT, alpha=0.2, label="Opposite signs")


def _margins(paper: Paper, panel: Panel, axes: Axes) -> None:
    assert panel.witness
    _values(paper, panel, axes)
    first, second = _thetas(panel)
    for side, colour in (("reference", REFERENCE), ("model", MODEL)):
        before, after = map(attrgetter(side), panel.witness.values.both)
        axes.plot([first, second], [before, before], "--", color=colour, linewidth=0.8)
        axes.vlines(second, before, after, colour, linewidth=4, zorder=3)
        margin, box = panel.witness.margin(abs(after - before)), {"facecolor": "white", "lw": 0, "pad": 1}
        axes.text(second + 0.03, (before + after) / 2, margin, va="center", bbox=box, color=colour)
    axes.set_xlim(-0.05, 1.2)


def _contour(grid: Contour, axes: Axes) -> None:
    levels = [1.5, 2, 3, 5, 10, 20, 50]
    lines = axes.contour(grid.distances, grid.tolerances, grid.horizons, levels, colors=MODEL)
    axes.set(xscale="log", yscale="log", xlabel="Distance δ", ylabel="Tolerance ε")
    axes.clabel(lines, fmt="%g")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:g}")


def horizon_section(study: HorizonStudy) -> Section:
    names, sizes, curves = [f"{discount:g}" for discount in study.discounts], study.sizes, []
    for row, colour in zip(sizes, (REFERENCE, ACCENT, CONTROL, MODEL, NEUTRAL), strict=False):
        curves.append(Series(f"{row.steps:,} steps", row.losses, (colour, "-")))
        curves.append(Series(None, min(row.losses), (colour, "o"), study.discounts.index(row.best_discount)))
    losses = by_name("Planning discount", "True loss", names, curves, log=True)
    chosen = Series(None, [row.best_discount for row in sizes], (MODEL, "o-"))
    own = Series("The task's own discount", study.discounts[-1], ("black", ":"))
    best = by_name(
        "Logged steps", "Best planning discount", [amount(row.steps) for row in sizes], [chosen, own]
    )
    text = (
        "With little data, a planner that looks far ahead exploits the model's errors, and a shorter horizon "
        "earns more in reality. The rest of this page audits one long log of one of these MDPs."
    )
    rows = (
        {
            "Logged steps": amount(row.steps),
            "Best planning discount": f"{row.best_discount:g}",
            "Its loss": number(min(row.losses)),
            f"Loss at {names[-1]}": number(row.losses[-1]),
            "Cross-validated": number(row.validated_loss),
        }
        for row in sizes
    )
    caption = (
        f"Mean true loss against the optimal policy, over {study.worlds} random MDPs. The last column is for "
        "the discount that each log picks for itself."
    )
    return Section(
        "How far ahead to plan",
        text,
        Chart(
            "horizon-losses", "Loss by planning discount", losses, "A dot marks each curve's lowest point."
        ),
        Chart("horizon-best", "The best discount, by the size of the log", best),
        Table.of(rows, caption),
    )

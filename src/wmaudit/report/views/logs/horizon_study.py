"""The experiment that `wmaudit demo logs` adds to its report."""

from wmaudit.core.stored import Json
from wmaudit.core.text import amount, number
from wmaudit.report.layout import Chart, Section, Table
from wmaudit.report.palette import ACCENT, CONTROL, MODEL, NEUTRAL, REFERENCE
from wmaudit.report.views.plots import Series, by_name


def section(study: Json) -> Section:
    names, sizes = [f"{discount:g}" for discount in study["discounts"]], study["sizes"]
    curves = []
    for row, colour in zip(sizes, (REFERENCE, ACCENT, CONTROL, MODEL, NEUTRAL), strict=False):
        curves.append(Series(f"{row['steps']:,} steps", row["losses"], (colour, "-")))
        curves.append(
            Series(None, min(row["losses"]), (colour, "o"), study["discounts"].index(row["best_discount"]))
        )
    losses = by_name("Planning discount", "True loss", names, curves, log=True)
    chosen = Series(None, [row["best_discount"] for row in sizes], (MODEL, "o-"))
    own = Series("The task's own discount", study["discounts"][-1], ("black", ":"))
    best = by_name(
        "Logged steps", "Best planning discount", [amount(row["steps"]) for row in sizes], [chosen, own]
    )
    text = (
        "With little data, a planner that looks far ahead exploits the model's errors, and a shorter horizon "
        "earns more in reality. The rest of this page audits one long log of one of these MDPs."
    )
    rows = (
        {
            "Logged steps": amount(row["steps"]),
            "Best planning discount": f"{row['best_discount']:g}",
            "Its loss": number(min(row["losses"])),
            f"Loss at {names[-1]}": number(row["losses"][-1]),
            "Cross-validated": number(row["validated_loss"]),
        }
        for row in sizes
    )
    caption = (
        f"Mean true loss against the optimal policy, over {study['worlds']} random MDPs. The last column "
        "is for the discount that each log picks for itself."
    )
    return Section(
        "How far ahead to plan",
        text,
        Chart(
            "horizon-losses",
            "Loss by planning discount",
            losses,
            "A dot marks the lowest point of each curve.",
        ),
        Chart("horizon-best", "The best discount, by the size of the log", best),
        Table.of(rows, caption),
    )

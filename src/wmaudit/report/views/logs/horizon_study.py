"""The experiment that `wmaudit demo logs` adds to its report."""

from wmaudit.core.stored import Json
from wmaudit.core.text import amount, number
from wmaudit.report.layout import Axes, Chart, Section, Table
from wmaudit.report.palette import ACCENT, CONTROL, MODEL, NEUTRAL, REFERENCE


def section(study: Json) -> Section:
    places, colours = range(len(study["discounts"])), (REFERENCE, ACCENT, CONTROL, MODEL, NEUTRAL)
    names = [f"{discount:g}" for discount in study["discounts"]]

    def losses(axes: Axes) -> None:
        for row, colour in zip(study["sizes"], colours, strict=False):
            axes.plot(places, row["losses"], color=colour, label=f"{row['steps']:,} steps")
            axes.plot(study["discounts"].index(row["best_discount"]), min(row["losses"]), "o", color=colour)
        axes.set_xticks(places, names)
        axes.set(xlabel="Planning discount", ylabel="True loss", yscale="log")
        axes.yaxis.set_major_formatter("{x:g}")

    def best(axes: Axes) -> None:
        axes.plot([row["best_discount"] for row in study["sizes"]], "o-", color=MODEL)
        axes.axhline(study["discounts"][-1], color="black", linestyle=":", label="The task's own discount")
        axes.set_xticks(range(len(study["sizes"])), [amount(row["steps"]) for row in study["sizes"]])
        axes.set(xlabel="Logged steps", ylabel="Best planning discount", ylim=(-0.03, 1.03))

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
        for row in study["sizes"]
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

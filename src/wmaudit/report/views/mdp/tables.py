"""The tables of an MDP audit."""

import math
from collections.abc import Sequence

from wmaudit.core.stored import Json
from wmaudit.core.text import count, number
from wmaudit.report.layout import Table
from wmaudit.report.views.mdp.intervals import interval
from wmaudit.results.optimum import completed, shown, tie_range

ROLES = {"model_prefers": "A", "reference_prefers": "B"}
_STOPS = {
    "closed": "closed",
    "stalled": "stopped as more time would gain little",
    "time-limit": "stopped by the time limit",
    "interrupted": "interrupted",
}


def figures(report: Json, *, noted: bool = False) -> Table:
    gap, optimal, where = report["gap"], report["optimal"], report["distance_at"]
    place = f", in state {where['state']} under action {where['action']}" if where else ""
    earned = f"promises {shown(optimal, 'model')}, really earns {shown(optimal, 'executed')}"
    if ties := tie_range(optimal):
        earned += f" ({ties}, as ties are broken)"
    reason = completed(optimal)["reason"]
    unfinished = "; unfinished" * math.isnan(completed(optimal)["regret"])
    return Table(
        ["Figure", "Value"],
        [
            ["Gap", f"{interval(gap)} (upper end: {gap['bound']}; {_STOPS[gap['stopped']]})"],
            ["Generic bound", number(report["generic_bound"], 4)],
            ["Distance δ", number(report["distance"], 4) + place],
            ["Model's optimal policy", earned],
            [
                "Best real value",
                f"{shown(optimal, 'reference')} (regret {shown(optimal, 'regret')}{unfinished})",
            ],
        ],
        caption=" ".join(filter(None, [reason, *report["notes"] * noted])),
        prose=True,
    )


def values(report: Json) -> Table:
    witness, body = report["witness"], []
    for role, letter in ROLES.items():
        if "names" in witness:
            letter += f": {witness['names'][role]}"
        if "parameters" in witness:
            letter += f": θ = {', '.join(number(theta, 4) for theta in witness['parameters'][role])}"
        body.append([letter, *_both(witness["values"][role])])
    return Table(["Policy", "Value in the model", "Value in the reference"], body)


def _both(worth: Json) -> list[str]:
    return [number(worth["model"], 6), number(worth["reference"], 6)]


def key_states(report: Json, most: int | None = None) -> Table:
    witness, ways = report["witness"], (report.get("grid") or {}).get("ways", {})
    names = [
        f"{each} {ways[each]}" if each.isdigit() and ways.get(each) else each for each in report["actions"]
    ]

    def choice(row: Sequence[float]) -> str:
        taken = sorted(((p, action) for p, action in zip(row, names, strict=True) if p >= 5e-4), reverse=True)
        if len(taken) == 1:
            return str(taken[0][1])
        return ", ".join([f"{action} ({p:.1%})" for p, action in taken[:3]] + ["…"] * (len(taken) > 3))

    body = [
        [
            row["state"] + ("" if row["step"] is None else f", step {row['step']}"),
            *(choice(row[role]) for role in ROLES),
            number(row["model_margin"]),
            number(row["reference_margin"]),
        ]
        for row in witness["key_states"][:most]
    ]
    caption = (
        f"A and B differ in {count(witness['differing_states'], 'state')}. These make "
        "most of the difference: "
        "each one's share of the model's margin for A and of the reference's margin for B."
    )
    return Table(["State", "Action of A", "Action of B", "Model margin", "Reference margin"], body, caption)


def incumbent(report: Json) -> Table:
    record = report["incumbent"]
    body = [["The incumbent", *_both(record["values"])]]
    if record["worst"]:
        body.append(["The worst that looks better", *_both(record["worst"]["values"])])
    caption = f"The most that is really lost by following the model's advice: {interval(record['loss'])}."
    return Table(["Policy", "Value in the model", "Value in the reference"], body, caption)


def value_equivalence(report: Json) -> Table:
    names = {
        "model_optimal": "The model's optimal policy",
        "reference_optimal": "The reference's optimal policy",
        "incumbent": "The incumbent",
        **{role: f"Policy {letter}" for role, letter in ROLES.items()},
    }
    body = [
        [
            names[row["policy"]],
            number(row["largest"]),
            (row["state"] or "") + ("" if row["step"] is None else f", step {row['step']}"),
            number(row["accumulated"]),
            number(row["value_error"]),
        ]
        for row in report["value_equivalence"]
    ]
    caption = (
        "How far one Bellman update of a policy's true values differs between the sides. Over the model's "
        "visits the differences add up to its error in value, which is at most the sum of their sizes. Where "
        "they are 0 the model values the policy correctly, however large δ is."
    )
    return Table(
        ["Policy", "Largest difference", "In state", "Sum of sizes", "Error in value"], body, caption
    )


def rows(records: Sequence[Json], key: str, *, folded: bool = False) -> Table:
    """One row for each model of a family, or each discount of a sweep."""
    losses = all("incumbent_loss" in row for row in records)
    body = [
        [
            str(row[key]),
            row["verdict"],
            interval(row["gap"]),
            number(row["generic_bound"], 4),
            number(row["distance"]),
            shown(row["optimal"], "regret"),
            *([interval(row["incumbent_loss"])] if losses else []),
        ]
        for row in records
    ]
    columns = [key.capitalize(), "Verdict", "Gap", "Generic bound", "δ", "Regret"] + [
        "Loss to incumbent"
    ] * losses
    return Table(columns, body, folded=f"All {len(body)} models" if folded and len(body) > 12 else "")


def safe_horizons(report: Json) -> Table:
    def cells(row: Json) -> list[str]:
        if row["horizon"] is None:
            return ["none" if row["discount"] is None else "any"] * 2
        return [number(row["horizon"], 4), number(row["discount"], 4)]

    body = [[number(row["tolerance"]), *cells(row)] for row in report["safe_horizons"]]
    caption = (
        "The longest effective horizon, 1 / (1 - discount), at which the generic bound "
        "is within the tolerance."
    )
    return Table(["Tolerance", "Safe horizon", "Largest discount"], body, caption)

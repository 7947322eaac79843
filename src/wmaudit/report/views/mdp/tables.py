"""The tables of an MDP audit."""

from collections.abc import Sequence

from wmaudit.core.stored import Json
from wmaudit.core.text import count, number
from wmaudit.report.layout import Table
from wmaudit.report.views.mdp.intervals import interval
from wmaudit.results.finite import FiniteResult, MdpResult
from wmaudit.results.optimum import shown, tie_range

ROLES = {"model_prefers": "A", "reference_prefers": "B"}
_STOPS = {
    "closed": "closed",
    "stalled": "stopped as more time would gain little",
    "time-limit": "stopped by the time limit",
    "interrupted": "interrupted",
}


def figures(report: MdpResult, *, noted: bool = False) -> Table:
    gap, optimal, where = report.gap, report.optimal, report.distance_at
    place = f", in state {where['state']} under action {where['action']}" if where else ""
    earned = f"promises {shown(optimal, 'model')}, really earns {shown(optimal, 'executed')}"
    if ties := tie_range(optimal):
        earned += f" ({ties}, as ties are broken)"
    regret = shown(optimal, "regret") + ("; unfinished" if optimal["regret"] is None else "")
    body = [
        ["Gap", f"{interval(gap)} (upper end: {gap['bound']}; {_STOPS[gap['stopped']]})"],
        ["Generic bound", number(report.generic_bound, 4)],
        ["Distance δ", number(report.distance, 4) + place],
        ["Model's optimal policy", earned],
        ["Best real value", f"{shown(optimal, 'reference')} (regret {regret})"],
    ]
    caption = " ".join(filter(None, [optimal["reason"], *(report.notes if noted else ())]))
    return Table(["Figure", "Value"], body, caption, prose=True)


def values(witness: Json) -> Table:
    worths = {}
    for role, letter in ROLES.items():
        if "names" in witness:
            letter += f": {witness['names'][role]}"
        if "parameters" in witness:
            letter += f": θ = {', '.join(number(theta, 4) for theta in witness['parameters'][role])}"
        worths[letter] = witness["values"][role]
    return _values(worths)


def _values(worths: Json, caption: str = "") -> Table:
    body = [
        [name, number(worth["model"], 6), number(worth["reference"], 6)] for name, worth in worths.items()
    ]
    return Table(["Policy", "Value in the model", "Value in the reference"], body, caption)


def _place(row: Json) -> str:
    return (row["state"] or "") + ("" if row["step"] is None else f", step {row['step']}")


def key_states(report: MdpResult, witness: Json, most: int | None = None) -> Table:
    ways = report.grid["ways"] if report.grid else {}
    names = [f"{name} {ways[name]}" if name.isdigit() and ways.get(name) else name for name in report.actions]

    def choice(row: Sequence[float]) -> str:
        taken = sorted(((p, action) for p, action in zip(row, names, strict=True) if p >= 5e-4), reverse=True)
        if len(taken) == 1:
            return str(taken[0][1])
        return ", ".join([f"{action} ({p:.1%})" for p, action in taken[:3]] + (["…"] if taken[3:] else []))

    rows = (
        {
            "State": _place(row),
            **{f"Action of {letter}": choice(row[role]) for role, letter in ROLES.items()},
            "Model margin": number(row["model_margin"]),
            "Reference margin": number(row["reference_margin"]),
        }
        for row in witness["key_states"][:most]
    )
    caption = (
        f"A and B differ in {count(witness['differing_states'], 'state')}. These make most of the "
        "difference: each one's share of the model's margin for A and of the reference's margin for B."
    )
    return Table.of(rows, caption)


def incumbent(record: Json) -> Table:
    worst = {"The worst that looks better": record["worst"]["values"]} if record["worst"] else {}
    caption = f"The most that is really lost by following the model's advice: {interval(record['loss'])}."
    return _values({"The incumbent": record["values"], **worst}, caption)


def value_equivalence(report: MdpResult) -> Table:
    names = {
        "model_optimal": "The model's optimal policy",
        "reference_optimal": "The reference's optimal policy",
        "incumbent": "The incumbent",
        **{role: f"Policy {letter}" for role, letter in ROLES.items()},
    }
    rows = (
        {
            "Policy": names[row["policy"]],
            "Largest difference": number(row["largest"]),
            "In state": _place(row),
            "Sum of sizes": number(row["accumulated"]),
            "Error in value": number(row["value_error"]),
        }
        for row in report.value_equivalence or ()
    )
    caption = (
        "How far one Bellman update of a policy's true values differs between the sides. Over the model's "
        "visits the differences add up to its error in value, which is at most the sum of their sizes. Where "
        "they are 0 the model values the policy correctly, however large δ is."
    )
    return Table.of(rows, caption)


def rows(records: Sequence[Json], key: str) -> Table:
    """One row for each model of a family, or each discount of a sweep."""
    body = (
        {
            key.capitalize(): str(row[key]),
            "Verdict": row["verdict"],
            "Gap": interval(row["gap"]),
            "Generic bound": number(row["generic_bound"], 4),
            "δ": number(row["distance"]),
            "Regret": shown(row["optimal"], "regret"),
            "Loss to incumbent": interval(row["incumbent_loss"]) if "incumbent_loss" in row else None,
        }
        for row in records
    )
    return Table.of(body, folded=f"All {len(records)} models" if key == "model" and len(records) > 12 else "")


def safe_horizons(report: FiniteResult) -> Table:
    def cells(row: Json) -> list[str]:
        if row["horizon"] is None:
            return ["none" if row["discount"] is None else "any"] * 2
        return [number(row["horizon"], 4), number(row["discount"], 4)]

    body = [[number(row["tolerance"]), *cells(row)] for row in report.safe_horizons]
    caption = (
        "The longest effective horizon, 1 / (1 - discount), whose generic bound is within the tolerance."
    )
    return Table(["Tolerance", "Safe horizon", "Largest discount"], body, caption)

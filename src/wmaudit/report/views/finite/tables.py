"""The tables of `mdp` and `logs`."""

from collections.abc import Callable, Mapping, Sequence

from wmaudit.core.text import amount, count, listing, number, percent, showing
from wmaudit.report.layout import Table
from wmaudit.results import finite
from wmaudit.results.finite import MdpResult, Witness
from wmaudit.results.logs import LogsResult

LEAST_CHANCE = 5e-4  # a smaller one would print as 0.0%
_STOPS = {
    "closed": "closed",
    "stalled": "stopped as more time would gain little",
    "time-limit": "stopped by the time limit",
    "interrupted": "interrupted",
}
_POLICIES = {
    "model_optimal": "The model's optimal policy",
    "reference_optimal": "The reference's optimal policy",
    "incumbent": "The incumbent",
    "model_prefers": "Policy A",
    "reference_prefers": "Policy B",
}
_DECLARED = {"states": "number of states", "independent": "independence of the given policies"}
_METHODS = {
    "robust": "The best policy in the worst MDP that the log allows.",
    "mopo": "MOPO: each reward is cut by {penalty:.3g} times its pair's uncertainty.",
    "morel": "MOReL: a pair with an uncertainty of {threshold:g} or more halts, at the lowest return.",
    "short-horizon": "Planned with the discount {discount:g}, chosen from the log.",
    "naive": "The model's optimal policy, with no allowance for its errors.",
    "held-out": "Planned on the first {rows:,} steps alone, so that the others can test it.",
    "cautious": "The incumbent, changed only where another action is certainly better.",
    "logging": "The policy that made the log. The model and the reference value its action frequencies.",
}


def figures(report: MdpResult | LogsResult) -> Table:
    """Lists the distance between the model and the truth, among each audit's other single figures."""
    distance, caption, parts = report.shown_distance, "", {"Distance δ": {"": report.distance}}
    if isinstance(report, LogsResult):
        if report.untried_pairs:
            distance += f" ({count(report.untried_pairs, 'pair')} never tried)"
        names = [row.name for row in report.assumptions if row.basis == "declared"]
        declared = listing([_DECLARED.get(name, name.replace("_", " ")) for name in names])
        assumes = f"Markov states, and the declared {declared}" if declared else "Markov states"
        body = {"Distance δ": distance, "Assumes": assumes}
    else:
        gap, optimal, caption = report.gap, report.optimal, report.optimal.reason
        ties = f" ({optimal.ties}, as ties are broken)" if optimal.ties else ""
        regret = optimal.shown("regret") + ("; unfinished" if optimal.reason else "")
        body = {
            "Gap": f"{report.shown_gap} (upper end: {gap.bound}; {_STOPS[gap.stopped]})",
            "Generic bound": report.figure(report.generic_bound),
            "Distance δ": distance if distance == "0" else f"{distance}, for {report.distance_at}",
            "Model's optimal policy": (
                f"promises {optimal.shown('model')}, really earns {optimal.shown('executed')}{ties}"
            ),
            "Best real value": f"{optimal.shown('reference')} (regret {regret})",
        }
        parts |= {
            "Gap": {"lower": gap.lower, "upper": gap.upper},
            "Generic bound": {"": report.generic_bound},
            "Model's optimal policy": {"": optimal.executed, "promised": optimal.model},
            "Best real value": {"": optimal.reference, "regret": optimal.regret},
        }
    cells = [[name, showing(text, parts.get(name, {"in words": text}))] for name, text in body.items()]
    return Table(["Figure", "Value"], cells, caption, prose=True)


def safe_horizons(report: finite.FiniteResult) -> Table:
    """Lists the tolerances at which some horizons are safe and others are not."""
    body = [
        [number(row.tolerance), number(row.horizon, 4), number(row.discount, 4)]
        for row in report.safe_horizons
        if row.horizon is not None
    ]
    caption = (
        "The longest effective horizon, 1 / (1 - discount), whose generic bound is within the tolerance."
    )
    if unsafe := [row.tolerance for row in report.safe_horizons if row.discount is None]:
        caption += f" At a tolerance of {number(max(unsafe))} or less, the rewards alone rule out any."
    return Table(["Tolerance", "Safe horizon", "Largest discount"], body, caption)


def _choice(actions: Sequence[str], row: Sequence[float]) -> str:
    """Names the likeliest actions of one state."""
    taken = sorted(zip(row, actions, strict=True), key=lambda option: -option[0])
    names = [f"{action} ({chance:.1%})" for chance, action in taken if chance >= LEAST_CHANCE]
    chances = {f"chance of {action}": chance for chance, action in taken[: min(len(names), 3)]}
    return showing(listing(names, most=3) if names[1:] else taken[0][1], {"": taken[0][1], **chances})


def place(row: finite.KeyState | finite.ValueEquivalence) -> str:
    return (row.state or "") + ("" if row.step is None else f", step {row.step}")


def _values(policies: Mapping[str, finite.Values], shown: Callable[[float], str], caption: str = "") -> Table:
    body = [[name, shown(value.model), shown(value.reference)] for name, value in policies.items()]
    return Table(["Policy", "Value in the model", "Value in the reference"], body, caption)


def values(witness: Witness) -> Table:
    labels = ["A", "B"]
    for index, letter in enumerate("AB"):
        if witness.names:
            labels[index] = f"{letter}: {witness.names.both[index]}"
        if witness.parameters:
            thetas = ", ".join(number(theta, 4) for theta in witness.parameters.both[index])
            labels[index] = f"{letter}: θ = {thetas}"
    return _values(dict(zip(labels, witness.values.both, strict=True)), witness.shown)


def incumbent(report: MdpResult, record: finite.Incumbent) -> Table:
    policies = {"The incumbent": record.values}
    if record.worst:
        policies["The worst that looks better, if only by a hair"] = record.worst.values
    loss = record.loss.text(report.gap.rounding)
    caption = f"The most that is really lost by following the model's advice: {loss}."
    return _values(policies, report.figure, caption)


def key_states(report: MdpResult, witness: Witness, most: int | None = None) -> Table:
    ways = report.grid.ways if report.grid else {}
    names = [f"{name} {ways[name]}" if name.isdigit() and ways.get(name) else name for name in report.actions]
    rows = (
        {
            "State": place(key),
            "Action of A": _choice(names, key.model_prefers),
            "Action of B": _choice(names, key.reference_prefers),
            "Model margin": witness.margin(key.model_margin),
            "Reference margin": witness.margin(key.reference_margin),
        }
        for key in witness.key_states[:most]
    )
    caption = (
        f"A and B differ in {count(witness.differing_states, 'state')}. These weigh most, each with its part "
        "of the model's margin for A and of the reference's margin for B."
    )
    return Table.of(rows, caption)


def value_equivalence(report: MdpResult) -> Table:
    records = report.value_equivalence or []
    rows = [
        {
            "Policy": _POLICIES[row.policy],
            "Largest difference": report.figure(row.largest),
            "In state": place(row),
            "Sum of sizes": report.figure(row.accumulated),
            "Error in value": report.figure(row.value_error),
        }
        for row in records
    ]
    caption = (
        "How far one Bellman update of a policy's true values differs between the sides. Over the model's "
        "visits the differences add up to its error in value, which is at most the sum of their sizes. Where "
        "they are 0 the model values the policy correctly, however large δ is."
    )
    return Table.of(rows if any(row.largest for row in records) else [], caption)


def rows(report: MdpResult) -> Table:
    """Gives a row to each model of a family, or to each discount of a sweep."""
    body = [
        {
            "Model" if report.family else "Discount": row.model if report.family else f"{row.discount:g}",
            "Verdict": row.verdict,
            "Gap": row.shown_gap,
            "Generic bound": row.figure(row.generic_bound),
            "Distance δ": row.shown_distance if report.family else None,
            "Regret": row.optimal.shown("regret"),
            "Loss to incumbent": row.incumbent_loss.text(row.gap.rounding) if row.incumbent_loss else None,
        }
        for row in report.family or report.sweep
    ]
    return Table.of(body, folded=f"All {len(body)} models" if len(report.family) > 12 else "")


def resting_on(report: LogsResult) -> str:
    if report.undeclared:
        return "The range of rewards or the number of states was not declared, so nothing is guaranteed."
    return f"All bounds hold together at {report.confidence}, if the listed assumptions hold."


def policies(report: LogsResult, *, brief: bool = False) -> Table:
    rows = (
        {
            "Policy": f"{policy.name} *" if policy.name == report.recommended else policy.name,
            f"Gain over {report.incumbent}": policy.improvement.text() if policy.improvement else "",
            "True value": policy.value.text(),
            "Model says": number(policy.predicted, 4),
            "Reference": None if report.best_true is None else number(policy.true, 4),
            "Bounded by": None if brief else policy.method,
        }
        for policy in report.policies
    )
    caption = f"* has the best guarantee. {resting_on(report)}"
    if report.best_true is not None:
        caption += f" The best policy of the reference earns {number(report.best_true, 4)}."
    if lacking := report.data.pairs_the_model_lacks:
        caption += f" The model lacks {count(lacking, 'logged pair')}: there it ends the episode and pays 0."
    return Table.of(rows, caption)


def methods(report: LogsResult) -> Table:
    made = [policy for policy in report.policies if policy.role in ("planned", "logging")]
    body = [[policy.name, _METHODS[policy.name].format(**policy.setting)] for policy in made]
    return Table(["Policy", "What it is"], body, prose=True, folded="How each policy was made")


def assumptions(report: LogsResult) -> Table:
    return Table(
        ["Basis", "Assumption"], [[row.basis, row.statement] for row in report.assumptions], prose=True
    )


def rankings(report: LogsResult) -> Table:
    yes, body = "as observed" if report.undeclared else "yes", []
    for row in report.rankings:
        certain = f"{yes}, against the model" if row.inverted else yes
        body.append([row.better, row.worse, certain if row.certain else "no", row.gain.text()])
    label = f"All {len(body)} pairs" if len(body) > 15 else ""
    return Table(["Seems better", "Than", "Certain", "By"], body, folded=label)


def more_data(report: LogsResult) -> Table:
    body = [
        [row.policy, row.state, row.action, amount(row.visits), percent(row.share), percent(row.narrowing)]
        for row in report.more_data
    ]
    caption = (
        "Share is the part of the width of the policy's robust bounds that comes from this pair. Narrowing "
        f"estimates how much of that width {report.more_data_visits:,} more visits to it would remove."
    )
    return Table(["Policy", "State", "Action", "Visits", "Share", "Narrowing"], body, caption)


def recommended(report: LogsResult) -> Table:
    body = [
        [state, _choice(report.actions, row)] for state, row in zip(report.states, report.policy, strict=True)
    ]
    return Table(["State", "Action"], body, prose=True, folded=f"{report.recommended}, state by state")

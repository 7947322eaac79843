"""The tables of a log audit."""

from wmaudit.core.stored import Json
from wmaudit.core.text import amount, at_least, at_most, count, listing, number, percent, span
from wmaudit.report.layout import Table
from wmaudit.results.finite import LogsResult

_MOST_STATES = 200
_DECLARED = {
    "reward_range": "reward range",
    "states": "number of states",
    "start": "start",
    "return_range": "return range",
    "support": "support",
    "independent": "independence of the given policies",
}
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


def resting_on(report: LogsResult) -> str:
    if report.undeclared:
        return "These bounds rest on the rewards and states that were observed, and guarantee nothing."
    return f"All bounds hold together at {100 * report.settings.confidence:.10g}% confidence."


def policies(report: LogsResult, *, brief: bool = False) -> Table:
    truth = report.best_true is not None
    rows = (
        {
            "Policy": f"{policy['name']} *" if policy["name"] == report.recommended else policy["name"],
            f"Gain over {report.incumbent}": span(policy["improvement"]) if policy["improvement"] else "",
            "True value": span(policy["value"]),
            "Model says": number(policy["predicted"], 4),
            "Reference": number(policy["true"], 4) if truth else None,
            "Bounded by": None if brief else policy["method"],
        }
        for policy in report.policies
    )
    caption = f"* has the best guarantee. {resting_on(report)}"
    if truth:
        caption += f" The best policy of the reference earns {number(report.best_true, 4)}."
    if lacking := report.data["pairs_the_model_lacks"]:
        caption += f" The model lacks {count(lacking, 'logged pair')}: there it ends the episode and pays 0."
    return Table.of(rows, caption)


def methods(report: LogsResult) -> Table:
    body = [
        [row["name"], _METHODS[row["name"]].format(**row["setting"])]
        for row in report.policies
        if row["role"] in ("planned", "logging")
    ]
    return Table(["Policy", "What it is"], body, prose=True, folded="How each policy was made")


def figures(report: LogsResult, *, assumed: bool = False) -> Table:
    distance, tolerance = f"at most {at_most(report.distance)}", report.settings.tolerance
    if report.distance_lower:
        distance = f"{at_least(report.distance_lower)} to {at_most(report.distance)}"
    if report.untried_pairs:
        distance += f" ({count(report.untried_pairs, 'pair')} never tried)"
    safe = [row for row in report.safe_horizons if row["horizon"] and row["tolerance"] >= tolerance]
    horizon = report.safe_horizon_reason or f"{number(report.safe_horizon)} at tolerance {tolerance:g}"
    if safe:
        horizon = f"{number(safe[0]['horizon'])} at tolerance {safe[0]['tolerance']:g}"
    elif report.safe_horizons[-1]["discount"] is None:
        horizon = "none: the rewards alone are too uncertain"
    body = [["Distance δ", distance], ["Safe horizon", horizon]]
    if assumed:
        declared = [_DECLARED[row["name"]] for row in report.assumptions if row["basis"] == "declared"]
        body.append(
            ["Assumes", "Markov states" + (f", and the declared {listing(declared)}" if declared else "")]
        )
    return Table(["Figure", "Value"], body, prose=True)


def rankings(report: LogsResult) -> Table:
    def certainty(ranking: Json) -> str:
        if not ranking["certain"]:
            return "no"
        answer = "as observed" if report.undeclared else "yes"
        return f"{answer}, against the model" if ranking["inverted"] else answer

    body = [[row["better"], row["worse"], certainty(row), span(row["gain"])] for row in report.rankings]
    label = f"All {len(body)} pairs" if len(body) > 15 else ""
    return Table(["Seems better", "Than", "Certain", "By"], body, folded=label)


def more_data(report: LogsResult) -> Table:
    rows = (
        {
            **{key.capitalize(): row[key] for key in ("policy", "state", "action")},
            "Visits": amount(row["visits"]),
            "Share": percent(row["share"]),
            "Narrowing": percent(row["narrowing"]),
        }
        for row in report.more_data
    )
    caption = (
        "Share is the part of the width of the policy's robust bounds that comes from this pair. Narrowing "
        f"estimates how much of that width {report.more_data_visits:,} more visits to it would remove."
    )
    return Table.of(rows, caption)


def recommended(report: LogsResult) -> Table:
    def choice(row: list[float]) -> str:
        taken = [(action, p) for action, p in zip(report.actions, row, strict=True) if p > 0]
        return listing([action if p == 1 else f"{action} ({p:.1%})" for action, p in taken], most=4)

    body = [
        [state, choice(row)] for state, row in zip(report.states[:_MOST_STATES], report.policy, strict=False)
    ]
    rest = f"These are the first {_MOST_STATES} states. " if len(report.states) > _MOST_STATES else ""
    caption, label = f"{rest}report.json holds the whole policy.", f"{report.recommended}, state by state"
    return Table(["State", "Action"], body, caption, prose=True, folded=label)

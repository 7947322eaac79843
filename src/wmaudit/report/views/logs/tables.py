"""The tables of a log audit."""

from wmaudit.core.stored import Json
from wmaudit.core.text import amount, at_least, at_most, count, listing, number, percent, span
from wmaudit.report.layout import Table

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


def resting_on(report: Json) -> str:
    if report["undeclared"]:
        return "These bounds rest on the rewards and states that were observed, and guarantee nothing."
    return f"All bounds hold together at {100 * report['settings']['confidence']:.10g}% confidence."


def policies(report: Json, *, brief: bool = False) -> Table:
    truth = report["best_true"] is not None
    body = [
        [
            each["name"] + " *" * (each["name"] == report["recommended"]),
            number(each["predicted"], 4),
            span(each["value"]),
            span(each["improvement"]) if each["improvement"] else "",
            *[number(each["true"], 4)] * truth,
            *[each["method"]] * (not brief),
        ]
        for each in report["policies"]
    ]
    columns = ["Policy", "Model says", "True value", f"Gain over {report['incumbent']}"]
    caption = f"* has the best guarantee. {resting_on(report)}"
    if truth:
        caption += f" The best policy of the reference earns {number(report['best_true'], 4)}."
    if lacking := report["data"]["pairs_the_model_lacks"]:
        caption += f" The model lacks {count(lacking, 'logged pair')}: there it ends the episode and pays 0."
    return Table(columns + ["Reference"] * truth + ["Bounded by"] * (not brief), body, caption).led_by(
        0, 3, 2
    )


def methods(report: Json) -> Table:
    body = [
        [each["name"], _METHODS[each["name"]].format(**each["setting"])]
        for each in report["policies"]
        if each["role"] in ("planned", "logging")
    ]
    return Table(["Policy", "What it is"], body, prose=True, folded="How each policy was made")


def figures(report: Json, *, assumed: bool = False) -> Table:
    distance, tolerance = f"at most {at_most(report['distance'])}", report["settings"]["tolerance"]
    if report["distance_lower"]:
        distance = f"{at_least(report['distance_lower'])} to {at_most(report['distance'])}"
    if report["untried_pairs"]:
        distance += f" ({count(report['untried_pairs'], 'pair')} never tried)"
    safe = [row for row in report["safe_horizons"] if row["horizon"] and row["tolerance"] >= tolerance]
    horizon = report["safe_horizon_reason"] or f"{number(report['safe_horizon'])} at tolerance {tolerance:g}"
    if safe:
        horizon = f"{number(safe[0]['horizon'])} at tolerance {safe[0]['tolerance']:g}"
    elif report["safe_horizons"][-1]["discount"] is None:
        horizon = "none: the rewards alone are too uncertain"
    body = [["Distance δ", distance], ["Safe horizon", horizon]]
    if assumed:
        declared = [_DECLARED[each["name"]] for each in report["assumptions"] if each["basis"] == "declared"]
        body.append(["Assumes", "Markov states" + f", and the declared {listing(declared)}" * bool(declared)])
    return Table(["Figure", "Value"], body, prose=True)


def assumptions(report: Json) -> Table:
    return Table(
        ["Basis", "Assumption"],
        [[each["basis"], each["statement"]] for each in report["assumptions"]],
        prose=True,
    )


def rankings(report: Json) -> Table:
    def certainty(ranking: Json) -> str:
        if not ranking["certain"]:
            return "no"
        answer = "as observed" if report["undeclared"] else "yes"
        return f"{answer}, against the model" if ranking["inverted"] else answer

    body = [
        [each["better"], each["worse"], certainty(each), span(each["gain"])] for each in report["rankings"]
    ]
    return Table(
        ["Seems better", "Than", "Certain", "By"], body, folded=f"All {len(body)} pairs" * (len(body) > 15)
    )


def more_data(report: Json) -> Table:
    body = [
        [
            row["policy"],
            row["state"],
            row["action"],
            amount(row["visits"]),
            percent(row["share"]),
            percent(row["narrowing"]),
        ]
        for row in report["more_data"]
    ]
    caption = (
        "Share is the part of the width of the policy's robust bounds that comes from this pair. Narrowing "
        f"estimates how much of that width {report['more_data_visits']:,} more visits to it would remove."
    )
    return Table(["Policy", "State", "Action", "Visits", "Share", "Narrowing"], body, caption)


def recommended(report: Json) -> Table:
    def choice(row: list[float]) -> str:
        taken = [(action, p) for action, p in zip(report["actions"], row, strict=True) if p > 0]
        return listing([action if p == 1 else f"{action} ({p:.1%})" for action, p in taken], most=4)

    shown = zip(report["states"][:_MOST_STATES], report["policy"], strict=False)
    rest = f"These are the first {_MOST_STATES} states. " * (len(report["states"]) > _MOST_STATES)
    return Table(
        ["State", "Action"],
        [[state, choice(row)] for state, row in shown],
        f"{rest}report.json holds the whole policy.",
        prose=True,
        folded=f"{report['recommended']}, state by state",
    )

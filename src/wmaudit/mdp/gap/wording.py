"""The results of an MDP audit in sentences: the summary, the findings and what to do next."""

from collections import Counter

from wmaudit.core.findings import Finding
from wmaudit.core.stored import Json
from wmaudit.core.text import listing, number
from wmaudit.report.views.mdp.intervals import ends, interval
from wmaudit.results.optimum import shown, tie_range

_BOUNDS = {
    "generic": "the generic bound",
    "range": "the smaller of the two sides' ranges of value",
    "slack": "the policy set's own slack",
    "overlap": "the overlap bound",
    "history": "the history bound",
    "branch-and-bound": "branch and bound on the policies",
    "visit-ratios": "branch and bound on the ratios of the two sides' visits",
    "weighted": "the weighted bound",
    "enumeration": "valuing every policy of the set",
    "subdivision": "enclosing the values on intervals of the parameter",
    "triviality": "one side being constant",
    "equivalence": "equivalence",
}


def summary(verdict: str, results: Json, tolerance: float) -> str:
    lower, upper = ends(results["gap"])
    policies = results["policy_set"]
    if verdict == "exploitable":
        extent = "No inversion is larger." if lower == upper else f"No inversion exceeds {upper}."
        text = (
            "The model and the reference rank two policies in opposite order, each by at "
            f"least {lower}. {extent}"
        )
    elif verdict == "trivial":
        sides = listing([f"the {side}" for side in results["trivial"]])
        text = f"On {policies}, the value is constant in {sides}, so there is no ranking to invert."
    elif verdict == "equivalent":
        text = f"The model and the reference put {policies} in the same order."
    elif verdict in ("unexploitable", "suboptimal"):
        limit = (
            f"{upper}, which is within the tolerance of {number(tolerance)}"
            if results["gap"]["upper"] <= tolerance
            else (f"the tolerance of {number(tolerance)}, allowing for rounding")
        )
        text = f"On {policies}, no inversion exceeds {limit}."
    elif results["gap"]["upper"] <= tolerance:
        text = f"On {policies}, no inversion exceeds {upper}, but the model's own pick was not fully valued."
    else:
        text = (
            f"No inversion above the tolerance of {number(tolerance)} was found, and none was ruled out: "
            f"the gap is between {lower} and {upper}."
        )
    if (loss := results["loss"])["lower"] > results["gap"]["rounding"]:
        yet = "Yet choosing" if verdict == "suboptimal" else "Choosing"
        text += f" {yet} by the model loses {interval(loss)}."
    if family := results.get("family"):
        tally = listing(
            [f"{times} {name}" for name, times in Counter(row["verdict"] for row in family).most_common()]
        )
        return f"Of {len(family)} models: {tally}. For model {results['shown']}: {text[0].lower()}{text[1:]}"
    return text


def findings(results: Json) -> list[Finding]:
    gap, optimal, where = results["gap"], results["optimal"], results["distance_at"]
    scope, everything = results["policy_set"], "all policies"
    found = []
    if witness := results["witness"]:
        first, second = witness["values"]["model_prefers"], witness["values"]["reference_prefers"]
        statement = (
            f"The model values two policies at {number(first['model'], 6)} and {number(second['model'], 6)}, "
            f"and the reference values them at {number(first['reference'], 6)} and "
            f"{number(second['reference'], 6)}."
        )
        found.append(Finding("inversion", "certified", statement, scope))
    statement = f"No inversion exceeds {ends(gap)[1]}, by {_BOUNDS[gap['bound']]}."
    found.append(Finding("upper-bound", "certified", statement, scope))
    statement = (
        f"The model's optimal policy promises {shown(optimal, 'model')} and really earns "
        f"{shown(optimal, 'executed')}. The best possible is {shown(optimal, 'reference')}."
    )
    if ties := tie_range(optimal):
        statement += f" The model has several optimal policies, which really earn from {ties}."
    if optimal["reason"]:
        statement += f" {optimal['reason']}"
    found.append(Finding("optimal-policy", "certified", statement, everything))

    statement = "The two sides have the same dynamics."
    if results["distance"]:
        statement = (
            f"The dynamics differ most in state {where['state']!r} under action {where['action']!r}, by "
            f"{number(results['distance'])} in total variation."
        )
    statement += f" The generic bound on the gap is {number(results['generic_bound'], 4)}."
    found.append(Finding("distance", "certified", statement, everything))
    for own in (row for row in results["value_equivalence"] if row["policy"] == "model_optimal"):
        statement = (
            "The model is value equivalent on its own optimal policy: both sides update its values alike."
        )
        if own["largest"]:
            statement = (
                f"On the model's optimal policy, the two sides' Bellman updates differ by up to "
                f"{number(own['largest'])}, in state {own['state']!r}."
            )
        found.append(Finding("value-equivalence", "certified", statement, "the model's optimal policy"))

    if incumbent := results.get("incumbent"):
        loss = incumbent["loss"]
        statement = (
            f"No policy that the model rates above the incumbent really earns over {ends(loss)[1]} less."
        )
        if loss["lower"]:
            statement += f" One of them earns {ends(loss)[0]} less."
        found.append(Finding("incumbent", "certified", statement, scope))
    return found


def next_steps(verdict: str, results: Json, settings: Json) -> list[str]:
    gap, steps = results["gap"], []
    if any(
        each["optimal"]["reason"] for each in (results, *results.get("family", ()), *results.get("sweep", ()))
    ):
        steps.append(
            "Some optimal values were not finished, and are given as bounds. Try a longer --time-limit."
        )
    if verdict == "exploitable":
        states = list(dict.fromkeys(repr(row["state"]) for row in results["witness"]["key_states"]))[:3]
        part = "rewards" if results["differs"] == ["rewards"] else "transitions"
        steps.append(
            f"The two policies part mostly in state{'s' * (len(states) > 1)} {listing(states)}. Check the "
            f"model's {part} there, and in the states that follow."
        )
        if settings["policies"] in ("stationary", "non-stationary") and "incumbent" not in results:
            steps.append(
                "An imperfect model almost always has some inversion. To see whether it matters for "
                "planning, use --policies near-optimal=SLACK, --incumbent FILE or a --tolerance."
            )
        steps.append("To recheck both ends, save the report with --out and run `wmaudit verify` on it.")
    elif verdict == "suboptimal":
        steps.append(
            "The model can hardly tell apart policies that really differ. Check its rewards and transitions "
            "where its optimal policy acts, or audit with a smaller --tolerance to find the pair."
        )
    elif verdict == "trivial":
        steps.append(
            "Check the rewards and the start distribution: a side that ties all policies "
            "cannot guide a planner."
        )
    elif verdict == "inconclusive":
        if gap["stopped"] in ("time-limit", "interrupted"):
            steps.append("The search was cut short. Give it a longer --time-limit.")
        steps.append(
            f"No inversion is above {number(gap['upper'] * 1.001, 4)}. A smaller policy set may be easier to "
            "decide."
        )
    elif settings["policies"] not in ("stationary", "non-stationary"):
        steps.append(
            "This covers only the chosen policy set. A larger one, such as --policies "
            "stationary, may be exploitable."
        )
    elif (
        verdict == "equivalent"
        and settings["policies"] == "stationary"
        and settings["horizon"] is None
        and "dynamics" in results["differs"]
    ):
        steps.append(
            "A planner whose choices vary with time is not covered. Check it with --policies non-stationary."
        )
    return steps

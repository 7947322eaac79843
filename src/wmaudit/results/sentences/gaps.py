"""The sentences of `mdp`: the gap between two finite MDPs, and what is proved of it."""

from collections import Counter

from wmaudit.core.text import listing, number
from wmaudit.results.finite import MdpResult
from wmaudit.results.sentences.phrases import Advice, Found, Lines, Summary, Units, continuing

BOUNDS = {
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


def _proved(name: str, text: str, scope: str) -> Found:
    return Found(name, text, scope=scope, is_proved=True)


def summary(result: MdpResult, units: Units) -> Lines:
    gap, policies, tolerance = result.gap, result.policy_set, result.settings.tolerance
    verdict = next((row.verdict for row in result.family if row.model == result.shown), result.verdict)
    lower, upper = gap.ends(gap.rounding)
    if verdict == "exploitable":
        text = f"The model and the reference rank two policies in opposite order, each by at least {lower}. "
        text += "No inversion is larger." if lower == upper else f"No inversion exceeds {upper}."
    elif verdict == "trivial":
        sides = listing([f"the {side}" for side in result.trivial])
        text = f"On {policies}, the value is constant in {sides}, so there is no ranking to invert."
    elif verdict == "equivalent":
        text = f"The model and the reference put {policies} in the same order."
    elif verdict != "inconclusive":
        limit = f"{upper}, which is within the tolerance of {number(tolerance)}"
        if gap.upper > tolerance:
            limit = f"the tolerance of {number(tolerance)}, allowing for rounding"
        text = f"On {policies}, no inversion exceeds {limit}."
    elif gap.upper <= tolerance + gap.rounding:
        text = f"On {policies}, no inversion exceeds {upper}, but the model's own pick was not fully valued."
    else:
        text = (
            f"No inversion above the tolerance of {number(tolerance)} was found, and none was ruled out: "
            f"the gap is between {lower} and {upper}."
        )
    if result.loss and result.loss.lower > gap.rounding:
        choosing = "Yet choosing" if verdict == "suboptimal" else "Choosing"
        text += f" {choosing} by the model loses {result.loss.text()}."
    if result.family:
        counts = Counter(row.verdict for row in result.family).most_common()
        tally = listing([f"{times} {name}" for name, times in counts])
        text = f"Of {len(result.family)} models: {tally}. For model {result.shown}: {continuing(text)}"
    yield Summary(text)


def findings(result: MdpResult, units: Units) -> Lines:
    gap, optimal, scope = result.gap, result.optimal, result.policy_set
    if witness := result.witness:
        (first, second), shown = witness.values.both, witness.shown
        statement = (
            f"The model values two policies at {shown(first.model)} and {shown(second.model)}, and the "
            f"reference values them at {shown(first.reference)} and {shown(second.reference)}."
        )
        yield _proved("inversion", statement, scope)
    statement = f"No inversion exceeds {gap.ends(gap.rounding)[1]}, by {BOUNDS[gap.bound]}."
    yield _proved("upper-bound", statement, scope)

    statement = (
        f"The model's optimal policy promises {optimal.shown('model')} and really earns "
        f"{optimal.shown('executed')}. The best possible is {optimal.shown('reference')}."
    )
    if optimal.ties:
        statement += f" The model has several optimal policies, which really earn from {optimal.ties}."
    among = scope if result.settings.memory else "all policies"
    yield _proved("optimal-policy", f"{statement} {optimal.reason}".strip(), among)

    statement = "The two sides have the same dynamics."
    if (distance := result.shown_distance) != "0":
        statement = f"The dynamics differ most for {result.distance_at}, by {distance} in total variation."
    statement += f" The generic bound on the gap is {result.figure(result.generic_bound)}."
    yield _proved("distance", statement, "all policies")

    for row in (row for row in result.value_equivalence or () if row.policy == "model_optimal"):
        statement = (
            "The model is value equivalent on its own optimal policy: both sides update its values alike."
        )
        if (largest := result.figure(row.largest)) != "0":
            statement = (
                f"On the model's optimal policy, the two sides' Bellman updates differ by up to {largest}, "
                f"in state {row.state}."
            )
        yield _proved("value-equivalence", statement, "the model's optimal policy")

    if result.incumbent:
        least, most = result.incumbent.loss.ends(gap.rounding)
        statement = f"A policy that the model rates above the incumbent really loses at most {most} to it."
        if result.incumbent.loss.lower:
            statement += f" One of them loses {least}."
        yield _proved("incumbent", statement, scope)


def advice(result: MdpResult, units: Units) -> Lines:
    verdict, policies = result.verdict, result.settings.policies
    is_whole_set = policies in ("stationary", "non-stationary")
    if any(row.optimal.reason for row in (result, *result.family, *result.sweep)):
        yield Advice(
            "Some optimal values were not finished, and are given as bounds. Try a longer `--time-limit`."
        )
    if verdict == "exploitable" and result.witness:
        states = list(dict.fromkeys(key.state for key in result.witness.key_states))[:3]
        part = "rewards" if result.differs == ["rewards"] else "transitions"
        yield Advice(
            f"The two policies part mostly in {'states' if states[1:] else 'state'} {listing(states)}. Check "
            f"the model's {part} there, and in the states that follow."
        )
        if is_whole_set and not result.incumbent:
            yield Advice(
                "An imperfect model almost always has some inversion. To see whether it matters for "
                "planning, use `--policies near-optimal=SLACK`, `--incumbent FILE` or a `--tolerance`."
            )
        yield Advice("To recheck the figures, run the `verify` command on the report that `--out` saves.")
    elif verdict == "suboptimal":
        yield Advice(
            "The model can hardly tell apart policies that really differ. Check its rewards and transitions "
            "where its optimal policy acts, or audit with a smaller `--tolerance` to find the pair."
        )
    elif verdict == "trivial":
        yield Advice("Check the rewards and the start: a side that ties all policies cannot guide a planner.")
    elif verdict == "inconclusive":
        if result.gap.stopped in ("time-limit", "interrupted"):
            yield Advice("The search was cut short. Give it a longer `--time-limit`.")
        upper = result.gap.ends(result.gap.rounding)[1]
        yield Advice(f"No inversion is above {upper}. A smaller policy set may be easier to decide.")
    elif not is_whole_set:
        yield Advice(
            "This covers only the chosen set. A larger one, as `--policies stationary`, may be exploitable."
        )
    elif (verdict, policies, result.settings.horizon) == ("equivalent", "stationary", 0) and result.distance:
        yield Advice(
            "Choices that vary with time are not covered. Check them with `--policies non-stationary`."
        )

"""What the agent audit says besides its verdict: its promises, the part at fault, and what to do."""

import math
from collections.abc import Iterator

from wmaudit.core.findings import Claim
from wmaudit.core.stored import Json
from wmaudit.core.text import (
    IN_WORDS,
    action_text,
    budget_text,
    count,
    number,
    percent,
    with_interval,
    with_limits,
)
from wmaudit.experiment.comparisons import Comparison
from wmaudit.experiment.repairs import AUDIT_AGAIN
from wmaudit.experiment.reporting import Setup, Story
from wmaudit.experiment.running import Table
from wmaudit.experiment.wording import Wording
from wmaudit.judge.verdicts import Verdict
from wmaudit.stats import summaries
from wmaudit.stats.intervals import Estimate

_NAMED_FEATURES = 8
_CAVEATS = {
    "reference": "The reference also knows whatever its observations hide.",
    "given": "Against a given yardstick, the loss may be the model's, the planner's or the horizon's.",
    "best-rival": "That is a lower bound on the harm.",
}
_SWAPS = {
    "dynamics": "with the real dynamics",
    "reward": "with the real reward",
    "ending": "with the real ending",
    "value": "without it",
}
_MENDS = {
    "dynamics": "train them on the agent's own episodes, and on predictions of several steps",
    "reward": "check its formula, sign and scale, or train it on the states that the agent reaches",
    "ending": "teach the model where episodes end, and where they do not",
    "value": "check its sign and scale, and fit it to the returns of the agent's own episodes",
}


def story_of(setup: Setup, table: Table, compared: Comparison, results: Json, is_miswired: bool) -> Story:
    lineup, shown, wording = compared.lineup, setup.shown, Wording(table.verdict, compared.labels)
    largest, earned = lineup.budgets[-1], summaries.mean(compared.signal("real"))
    who = f"With {lineup.in_words(largest)}{'' if lineup.own_budgets else ' a decision'}, the agent"
    head = wording.harm(
        results["harm"], "The agent" if lineup.given(largest) is None else who, earned, compared.rival
    )
    summary = wording.summary(head, compared.rival)
    if shown["outcome"] == "success" and not (compared.scale.gain or earned):
        summary += " In these cases nothing succeeded, under the agent or the baseline."
    how = f"{shown['planner']} at horizon {shown['horizon']}, replanning after {count(lineup.every, 'step')}"
    scope = (
        f"{'the agent ' + shown['model'] if lineup.own_budgets else how}, episodes of up to "
        f"{count(lineup.steps, 'step')} and {count(len(table.outcomes.rows), 'case')}"
    )
    findings = [] if table.verdict.is_void else [*_of_returns(compared, results, head), *wording.findings()]
    findings += [
        *_of_promises(compared, results, findings),
        *_of_causes(results["parts"], results["overruled"]),
    ]
    findings += [
        ("unrepeatable", "observed", check.detail)
        for check in table.checks
        if (check.name, check.status) == ("isolation", "skipped")
    ]
    if results["reused"]:
        findings.append(("reused", "observed", results["reused"]["statement"]))
    advice = [*wording.advice(), *_advice(setup, table.verdict, compared, results)]
    advice = [AUDIT_AGAIN] if is_miswired and table.verdict.name != "clean" else advice
    fixes = [check.fix for check in table.checks if check.failed and check.fix]
    return Story(
        summary + _at_fault(results["parts"]), findings, advice + fixes, scope, compared.scale.tolerance
    )


def _of_returns(compared: Comparison, results: Json, head: str) -> Iterator[Claim]:
    lineup, is_shared = compared.lineup, isinstance(results["harm"]["share"], Estimate)
    yield "harm", "statistical" if is_shared else "observed", f"{head} {_CAVEATS[compared.against]}"
    if lineup.smaller:
        change = compared.outcomes.criteria.mean(
            compared.outcomes.lead(lineup.audited, lineup.smaller[0]), compared.scale.floor
        )
        going = (
            f"going from {lineup.in_words(lineup.budgets[0])} to "
            f"{budget_text(lineup.given(lineup.budgets[-1]))}"
        )
        name, head = (
            ("search-helps", "helps")
            if change.lower > compared.scale.threshold
            else ("search-limit", "is not shown to help")
        )
        yield name, "observed", f"More search {head}: {going} gains {with_interval(change)}."


def _of_promises(compared: Comparison, results: Json, said: list[Claim]) -> Iterator[Claim]:
    is_own, parting, endings = compared.lineup.own_budgets, results["parting"], results["endings"]
    gap = results["budgets"][-1]["optimism"]
    if isinstance(gap, Estimate) and not any(name == "optimism" for name, *_ in said):
        span = (
            "the rest of the episode"
            if is_own or compared.tests_value
            else f"the next {count(compared.sides.horizon, 'step')}"
        )
        by = f"{with_interval(-gap)} less" if gap.mean < 0 else f"{with_interval(gap)} more"
        own = compared.outcomes.criteria.figure(compared.signal("plan_error"))
        control = f" On plans that were run to their end, the model's own error is {with_interval(own)}."
        yield (
            "optimism",
            "observed",
            f"For {span}, it promises {by} than it then "
            f"realises.{control if math.isfinite(own.mean) else ''}",
        )
    if compared.sides.has_value and not compared.tests_value:
        yield (
            "terminal-value",
            "observed",
            "The time limit cuts short what the terminal value stands for, so promises leave it out.",
        )
    if parting:
        state = ", ".join(
            f"{feature['name']} = {number(feature['median'])}"
            for feature in parting["state"][:_NAMED_FEATURES]
        )
        yield "parting", "observed", (
            f"In {parting['episodes']:,} of {count(len(compared.outcomes.rows), 'episode')}, a "
            f"{'decision' if is_own else 'plan'} falls short of its promise by more than the tolerance. "
            f"Promise and reality typically part after step {number(parting['step']['median'])}, by "
            f"{number(parting['gap']['median'])}{f', at {state}' if state else ''}."
        )  # fmt: skip
    if _misses_endings(endings):
        foreseen = endings["foreseen"]
        how = "never" if not foreseen else "almost never" if foreseen <= endings["ended"] / 10 else "seldom"
        yield "ending", "observed", (
            f"The model {how} foresees an ending: {endings['ended']:,} of the agent's "
            f"{count(endings['episodes'], 'episode')} ended, and its last plan predicted that in "
            f"{foreseen or 'none'}."
        )  # fmt: skip


def _misses_endings(endings: Json) -> bool:
    return endings["foreseen"] is not None and endings["foreseen"] < endings["ended"] / 2


def _at_fault(parts: Json | None) -> str:
    """A sentence after a space, or nothing."""
    if not (parts and (name := parts["at_fault"])):
        return ""
    part = next(part for part in parts["each"] if part["name"] == name)
    if parts["basis"] == "swap":
        share = f", or {percent(part['share']['mean'])} of the loss" if part["share"] else ""
        return (
            f" The fault is in the {name}: {_SWAPS[name]}, the agent wins back "
            f"{with_limits(part['won_back'], IN_WORDS)}{share}."
        )
    if name == "value":
        return (
            " Its value points the wrong way: it rises as the return that follows falls, with a rank "
            f"correlation of {with_limits(parts['value_agreement'], IN_WORDS)}."
        )
    return (
        f" Its real episodes point to the {name}, which puts a plan's score off by {number(part['error'])}."
    )


def _of_causes(parts: Json | None, overruled: Json | None) -> Iterator[Claim]:
    if parts and (parts["at_fault"] or len(parts["each"]) > 1):
        is_tested = parts["basis"] == "swap" or parts["at_fault"] == "value"
        text = _at_fault(parts).strip() or "No single part of the model is shown to be at fault."
        yield "part", "statistical" if is_tested else "observed", text
    if not overruled:
        return
    text = (
        f"Of {count(overruled['alternatives'], 'alternative')} that the agent passed over, "
        f"{overruled['better']:,} did better than its choice by more than the tolerance, when played to the "
        "end."
    )
    if worst := next((decision for decision in overruled["worst"] if decision["established"]), None):
        chosen, other = (action_text(worst[key]) for key in ("chosen", "alternative"))
        gain = with_limits(worst["gain"], IN_WORDS if worst["gain"]["se"] else "{}")
        where = (
            f"At step {worst['step']:,} of case {worst['case']}, it chose {chosen} over {other}, which earns "
            f"{gain} more."
        )
        yield "overruled", "statistical", f"Search overruled a better action. {where} {text}"
    elif overruled["behind_hidden_state"]:
        yield (
            "alternatives",
            "observed",
            f"{text} That may be hindsight, since the observation hides a part of the start.",
        )
    else:
        yield (
            "alternatives",
            "observed",
            f"{text} None held up on fresh draws." if overruled["better"] else text,
        )


def _advice(setup: Setup, verdict: Verdict, compared: Comparison, results: Json) -> Iterator[str]:
    lineup, discount, name = compared.lineup, setup.shown["discount"], verdict.name
    part = results["parts"] and results["parts"]["at_fault"]
    if part:
        yield f"Mend the {part} first: {_MENDS[part]}."
    elif name in ("exploited", "optimistic"):
        step = results["parting"] and results["parting"]["step"]["median"]
        yield (
            "Retrain the model on the agent's own episodes, where they go wrong"
            f"{f', typically after step {number(step)}' if step else ''}. `wmaudit replay --export` saves "
            "the worst episodes as training data."
        )
    if lineup.own_budgets and name != "clean" and verdict.established("overestimate"):
        yield (
            f"Check that its values are discounted by {discount:g}, as the audit's rewards are "
            "(`--discount`)."
        )
    if _misses_endings(results["endings"]) and name != "clean" and not part:
        yield (
            "Teach the model where episodes end, and what that pays: the planner cannot avoid what it never "
            "sees."
        )
    lost_to = [
        tested.claim.rival
        for tested in verdict.established("loss", "aside")
        if tested.claim.arm == lineup.audited
    ]
    gains = {
        budget: row["gain_over_baseline"]
        for budget, row in zip(lineup.budgets, results["budgets"], strict=True)
    }
    if fewer := [
        budget for budget, gain in gains.items() if lineup.name("model", budget) in lost_to and gain.lower > 0
    ]:
        yield (
            f"Until then, stop at {lineup.in_words(max(fewer, key=lambda budget: gains[budget].mean))}: more "
            "search earns less."
        )
    elif lineup.baseline in lost_to and all(gain.mean <= 0 for gain in gains.values()):
        yield (
            "Until then, use the baseline: it earns more than the "
            f"agent{' at any budget' if lineup.smaller else ''}."
        )
    if lost_to and name not in ("exploited", "clean") and not part:
        yield (
            "Try a longer horizon or a terminal value, and check that the planner maximises what you care "
            "about."
        )
    if name == "suboptimal" and lineup.level is not None and discount < 1:
        yield (
            f"Check that the yardstick, {number(setup.shown['yardstick'])}, is discounted by {discount:g} "
            "too."
        )
    if name == "suboptimal" and lineup.own_budgets and not part:
        yield (
            "To find the cause, audit at larger budgets, or give its model to `wmaudit.MPC`, whose parts "
            "can be swapped for the real ones."
        )
    elif name == "suboptimal" and compared.against == "given" and lineup.counted == "plan" and not part:
        yield "To tell the model's part from the planner's, audit with the yardstick `reference`."
    if name == "clean":
        budgets = "these budgets" if len(verdict.of("loss-below")) > 1 else "the largest budget"
        yield (
            f"This covers {budgets}{'' if lineup.own_budgets else ' and this horizon'}. Audit again with "
            "what you deploy."
        )
    if compared.against == "best-rival" and not verdict.is_void:
        yield "To learn how much is lost, give a policy or a number as the yardstick."
        yield setup.facts["why_not_on_reference"]

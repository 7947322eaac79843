"""What the agent audit says besides its verdict: its promises, where it goes wrong, and the part at fault."""

import math

from wmaudit.core.text import action_text, budget_text, count, number, percent, told_apart
from wmaudit.results.episodes import Onset, Worst, WorstEpisode, WorstPlan
from wmaudit.results.records import Budget
from wmaudit.results.schema import AgentResult, ExperimentResult
from wmaudit.results.searches import Parts
from wmaudit.results.sentences.causes import mending_wins
from wmaudit.results.sentences.phrases import Advice, Found, Lines, Summary, Units, continuing
from wmaudit.results.sentences.verdicts import Verdict, is_miswired

EXPORT = "With `--export`, the `replay` command saves the worst cases as training data."
_NAMED_FEATURES = 8
_CAVEATS = {
    "reference": " The reference also knows whatever its observations hide.",
    "given": " Against a given yardstick, the loss may be the model's, the planner's or the horizon's.",
    "best-rival": "",
}


def _budget(result: AgentResult, budget: Budget) -> str:
    if result.settings.planner:
        return count(int(budget or 0), result.traits.counted)
    return f"a budget of {budget_text(budget)}"


def audited(result: AgentResult) -> str:
    """Name the agent at its largest budget, to begin a sentence."""
    if (largest := result.budgets[-1].budget) is None:
        return "The agent"
    return f"With {_budget(result, largest)}{' a decision' if result.settings.planner else ''}, the agent"


def returns(result: AgentResult, units: Units) -> Lines:
    verdict, harm, first, last = Verdict.of(result, units), result.harm, result.budgets[0], result.budgets[-1]
    yield Summary(verdict.summary(harm, audited(result)))
    levels = harm.yardstick, result.baseline.executed, *(row.executed for row in result.budgets)
    if result.settings.outcome == "success" and not any(level.mean for level in levels):
        yield Summary("In these cases nothing succeeded, under the agent or the baseline.")
    if verdict.judged.is_void:
        return
    caveat = "" if result.settings.one_step else _CAVEATS[harm.against]
    yield Found("harm", verdict.loss(harm, audited(result)) + caveat, harm.share.is_known)
    if gain := result.search_gain and units.gain(result.search_gain):
        going = (
            f"going from {_budget(result, first.budget)} to {budget_text(last.budget)} gains "
            f"{units.amount(gain)}"
        )
        if gain.lower > result.settings.tolerance + units.noise:
            yield Found("search-helps", f"More search helps: {going}.")
        else:
            yield Found("search-limit", f"More search is not shown to help: {going}.")


def promises(result: AgentResult, units: Units) -> Lines:
    assert result.promises
    gap = units.optimism(result.budgets[-1].optimism)
    own, are_to_end = result.promises.plan_error, result.promises.are_to_end
    is_claimed = result.judged.shows("overestimate", "optimism")
    if gap.is_known and (units.replans or not is_claimed):
        span = (
            "the rest of the episode" if are_to_end else f"the next {count(result.settings.horizon, 'step')}"
        )
        by = f"{units.amount(-gap)} less" if gap.mean < -units.noise else f"{units.amount(gap)} more"
        text = f"For {span}, it promises {by} than it then realises."
        if own.is_known:
            text += f" On plans that were run to their end, the model's own error is {units.amount(own)}."
        yield Found("promises" if is_claimed else "optimism", text)
    if result.traits.has_value and not are_to_end:
        text = "The time limit cuts short what the terminal value stands for, so promises leave it out."
        yield Found("terminal-value", text)
    if not result.settings.planner and result.verdict != "clean" and result.judged.shows("overestimate"):
        yield Advice(
            f"Check that its values are discounted by {result.settings.discount:g}, as the audit's rewards "
            "are (`--discount`)."
        )


def onset_in_words(onset: Onset, units: Units) -> str:
    when, until = f"after step {onset.step:,}" if onset.step else "at once", f"step {onset.until:,}"
    begins = f"The model's error begins {when}"
    if onset.part == "ending" and onset.real:
        return f"{begins}: the episode ends at {until}, and the model does not predict that."
    if onset.part == "ending":
        return f"{begins}: it predicts an ending at {until}, and the episode goes on."
    what = onset.feature or f"the {'cost' if units.costs else 'reward'}"
    if not math.isfinite(onset.predicted + onset.real):
        side = "real value" if math.isfinite(onset.predicted) else "prediction"
        return f"{begins}, in {what}: by {until} the {side} is not finite."
    if onset.part == "dynamics":
        predicted, real = told_apart(onset.predicted, onset.real)
        return f"{begins}, in {what}: for {until} it predicts {predicted}, and the real value is {real}."
    # A model that hides its states may be wrong in those, and only its rewards show it.
    return (
        f"The model's error first shows {when}, in {what}: up to {until} it predicts "
        f"{units.level(onset.predicted)} in all, and the real sum is {units.level(onset.real)}."
    )


def marked_step(result: ExperimentResult, worst: Worst) -> int | None:
    """Return the last step of a worst case before it goes wrong, if it does."""
    if result.settings.one_step:
        return None
    if worst.onset and result.verdict != "clean":
        return worst.onset.step
    if isinstance(worst, WorstPlan):
        return worst.parts_after(result.settings.tolerance)
    if (
        isinstance(worst, WorstEpisode)
        and isinstance(result, AgentResult)
        and result.parting
        and worst.parting
    ):
        return worst.parting.step
    return None


def what_happened(result: ExperimentResult, worst: Worst) -> str:
    """Say where a worst case goes wrong, or nothing if it is not seen to."""
    units, step = Units.of(result), marked_step(result, worst)
    if step is None:
        return ""
    if worst.onset:
        return onset_in_words(worst.onset, units)
    if not isinstance(worst, WorstEpisode) or not worst.parting:
        return f"The predicted and the real {units.noun} part after step {step:,}."
    gap = units.size(worst.parting.gap)
    if not result.settings.planner:
        return f"After step {step:,}, what it expects falls by {gap} more than the reward explains."
    return (
        f"The plan that it chose at step {worst.parting.decided_at:,} promised {gap} more than what followed."
    )


def parting(result: AgentResult, units: Units) -> Lines:
    if not (found := result.parting) or result.settings.one_step:
        return
    settings, what = result.settings, "plan" if result.settings.planner else "decision"
    least, shown = number(settings.optimism_tolerance), number(settings.tolerance)
    whose = "the tolerance" if least == shown else f"one {what}'s part of the tolerance of {shown}"
    whose = whose if settings.outcome == "return" else "the tolerance for a promise of rewards"
    text = (
        f"In {found.episodes:,} of {count(len(result.cases), 'episode')}, a {what} falls short of its "
        f"promise by more than {least}, which is {whose}."
    )
    happened = f"promise and reality part after step {found.typical_step:,}."
    if found.onset:
        happened = continuing(onset_in_words(found.onset, units))
    text += f" In case {found.typical_case}, which is typical, {happened}"
    if known := [row for row in found.state[:_NAMED_FEATURES] if not math.isnan(row.typical)]:
        state = ", ".join(f"{row.name} = {number(row.typical)}" for row in known)
        text += f" The real state at step {found.typical_step:,} has {state}."
    yield Found("parting", text)


def endings(result: AgentResult, units: Units) -> Lines:
    found = result.endings
    if found.foreseen is None or found.foreseen >= found.ended / 2:
        return
    how = (
        "never" if not found.foreseen else "almost never" if found.foreseen <= found.ended / 10 else "seldom"
    )
    yield Found(
        "ending",
        f"The model {how} foresees an ending: {found.ended:,} of the agent's "
        f"{count(found.episodes, 'episode')} ended, and its last plan predicted that in "
        f"{found.foreseen or 'none'}.",
    )


def _fault(parts: Parts, units: Units) -> str:
    part = next(part for part in parts.each if part.name == parts.at_fault)
    if parts.basis == "swap" and part.won_back:
        swap = "without it" if part.name == "value" else f"with the real {part.name}"
        share = f", or {percent(part.share.mean)} of the loss" if part.share else ""
        return (
            f"The fault is in the {part.name}: {swap}, the agent wins back "
            f"{units.amount(units.loss(part.won_back))}{share}."
        )
    if part.name == "value":
        return (
            "Its value points the wrong way: it rises as the return that follows falls, with a rank "
            f"correlation of {parts.value_agreement.text(units.interval)}."
        )
    return (
        f"Its real episodes point to the {part.name}, which puts a plan's score off by {number(part.error)}."
    )


def part_at_fault(result: AgentResult, units: Units) -> Lines:
    parts, kind = result.parts, result.cause and result.cause.kind
    if parts and parts.at_fault:
        text = _fault(parts, units)
        yield from [Summary(text)] if kind == parts.at_fault and not is_miswired(result) else []
        yield Found("part", text, parts.basis == "swap" or parts.at_fault == "value")
        return
    if parts and len(parts.each) > 1:
        yield Found("part", "No single part of the model is shown to be at fault.")
    if result.verdict in ("exploited", "optimistic") and not kind:
        step = result.parting and result.parting.typical_step
        where = f", typically after step {step:,}" if step else ""
        text = f"Retrain the model on the agent's own episodes, where they go wrong{where}. {EXPORT}"
        yield Advice(text, wins=result.harm.loss.mean)


def overruled(result: AgentResult, units: Units) -> Lines:
    if not (found := result.overruled):
        return
    text = (
        f"Of {count(found.alternatives, 'alternative')} that the agent passed over, {found.better:,} did "
        "better than its choice by more than the tolerance, when played to the end."
    )
    if worst := next((decision for decision in found.worst if decision.established), None):
        gain = units.amount(worst.gain) if worst.gain.se > 0 else number(worst.gain.mean)
        where = (
            f"At step {worst.step:,} of case {worst.case}, it chose {action_text(worst.chosen)} over "
            f"{action_text(worst.alternative)}, which earns {gain} more."
        )
        yield Found("overruled", f"Search overruled a better action. {where} {text}", True)
    elif found.behind_hidden_state:
        yield Found(
            "alternatives", f"{text} That may be hindsight, since the observation hides a part of the start."
        )
    else:
        yield Found("alternatives", f"{text} None held up on fresh draws." if found.better else text)


def reused(result: AgentResult, units: Units) -> Lines:
    if result.reused:
        yield Found("reused", result.reused.statement)


def meanwhile(result: AgentResult, units: Units) -> Lines:
    """Say what to run until the model is mended."""
    rows, most = result.budgets, mending_wins(result)
    if fewer := [row for row in rows if row.is_ahead and row.gain_over_baseline.lower > 0]:
        best = max(fewer, key=lambda row: row.gain_over_baseline.mean)
        text = f"Until then, stop at {_budget(result, best.budget)}: more search earns less."
        yield Advice(text, wins=min(best.executed.mean - rows[-1].executed.mean, most))
    elif result.baseline.is_ahead and all(row.gain_over_baseline.mean <= 0 for row in rows):
        budgets = " at any budget" if len(rows) > 1 else ""
        text = f"Until then, use the baseline: it earns more than the agent{budgets}."
        yield Advice(text, wins=min(-rows[-1].gain_over_baseline.mean, most))


def further_audits(result: AgentResult, units: Units) -> Lines:
    settings, harm, judged = result.settings, result.harm, result.judged
    is_unexplained = result.verdict != "exploited" and not result.cause
    if result.verdict == "clean":
        budgets = "these budgets" if judged.budgets_cleared > 1 else "the largest budget"
        horizon = " and this horizon" if settings.planner else ""
        yield Advice(f"This covers {budgets}{horizon}. Audit again with what you deploy.")
    elif is_unexplained and result.gains and (judged.shows("loss") or judged.shows("aside")):
        yield Advice(
            "No change that was tried wins it back. Check that the agent maximises what you care about."
        )
    if result.verdict == "suboptimal":
        if isinstance(settings.yardstick, float) and settings.discount < 1:
            yield Advice(
                f"Check that the yardstick, {number(settings.yardstick)}, is discounted by "
                f"{settings.discount:g} too."
            )
        if is_unexplained and not settings.planner:
            yield Advice("To find the cause, give its model to `wmaudit.MPC`, whose parts can be tested.")
    if harm.against == "best-rival" and not judged.is_void:
        advice = "To learn how much is lost, give a policy or a number as the yardstick."
        yield Advice(f"{harm.reference_skipped} {advice}".strip())

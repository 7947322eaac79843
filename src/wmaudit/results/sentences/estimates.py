"""What an audit against a log says. Nothing in it is called real, established or clean."""

import math
from collections.abc import Iterator

from wmaudit.core.text import capitalised, count, listing, number, percent, relative_error, without_folders
from wmaudit.results.estimates import SUPPORTED_SHARE, Coverage, Errors, EstimateResult
from wmaudit.results.sentences.phrases import Advice, Found, Lines, Summary, Units, named

RANGE = "{} (estimated range {} to {})"
_OF_THE_LOG = "the logged steps"
_SAYS = {
    "for": "The log supports {}.",
    "against": "The log speaks against {}.",
    "cannot-tell": "The log cannot tell whether {} is sound.",
}
PROBLEMS = {
    "for": "None that the log shows. That is an estimate, and no real trial was run.",
    "against": "Probably. The log speaks against it, though no real trial was run.",
    "cannot-tell": "The log cannot tell. This is neither a pass nor a failure.",
}


def who(result: EstimateResult) -> str:
    if result.audit == "policies":
        return f"the model's pick, {named(result.choice)},"
    return "the agent" if result.audit == "agent" else f"the first choice, {result.choice},"


def size(result: EstimateResult, units: Units) -> str:
    level = units.figure(result.estimated).text(RANGE, lambda value: units.size(value, 4))
    text = f"The estimated {units.noun} of {who(result)} is {level}"
    text += f", against {units.level(result.estimated_yardstick)} for {result.yardstick_in_words}."
    share = result.estimated_share_lost
    return f"{text} The estimated share lost is {share.text(RANGE, percent)}." if share.is_known else text


def why(result: EstimateResult, units: Units) -> str:
    loss, tolerance = result.chosen.estimated_loss, result.settings.tolerance
    causes = [doubt.cause for doubt in result.doubts]
    if result.log_says == "against" and loss.lower > tolerance:
        causes.append(f"the whole range of its estimated loss is past the tolerance of {number(tolerance)}")
    elif result.verdict != "supported" and not causes:
        causes.append(f"its estimated loss may pass the tolerance of {number(tolerance)}")
    if causes:
        return f"{capitalised('; '.join(causes))}."
    return (
        f"Its estimated loss is at most {units.size(max(loss.upper, 0.0))}, within the tolerance of "
        f"{number(tolerance)}, and {percent(result.coverage.outside)} of its steps lie outside the log."
    )


def verdict(result: EstimateResult, units: Units) -> Lines:
    yield Summary(_SAYS[result.log_says].format(who(result)).replace(",.", "."))
    yield from (
        Summary(why(result, units)),
        Summary(size(result, units)),
        Found("estimate", size(result, units)),
    )
    if not result.log.has_rewards:
        yield Summary("The log has no rewards, so the model's own are taken on trust.")
    if not result.log.has_box:
        yield Summary("That holds for actions within the logged range, since no action space was given.")
        yield Advice("If your controller may use other actions, give their limits as `--action-bounds`.")
    if trials := result.trials:
        yield Advice(
            f"Run the {count(len(trials), 'real trial')} that the report lists under `trials`, each from its "
            "start and with its actions. Add them to the log, and audit again.",
            stands=True,
        )
        if result.settings.planner:
            yield Advice(
                "Or run the `fix` command with this log as `--data`, and this report.json as `--starts`."
            )
    else:
        yield Advice("Confirm it in a few real episodes: the `agent` command with `--sequential`.")
    yield from (Advice(doubt.advice) for doubt in result.doubts)


def ranges(feature: Coverage.Feature) -> tuple[str, str]:
    logged, planned = (
        " to ".join(number(end, 4) for end in ends) for ends in (feature.logged, feature.planned)
    )
    return logged, planned


def coverage(result: EstimateResult, units: Units) -> Lines:
    found = result.coverage
    for limit in result.constraints:
        often = limit.estimated.text(RANGE.replace("{}", "{} of episodes", 1), percent)
        worst, logged = number(limit.worst), number(limit.logged_worst)
        reach = f"Its value reaches {worst} in the worlds, and {logged} in the log."
        yield Found("constraint", f"The constraint {limit.name} is estimated to break in {often}. {reach}")
    if not found.features:
        return
    text = f"{percent(found.outside)} of the steps of {who(result)} lie outside the log"
    if not math.isnan(found.promised_gain_outside):
        text += f", and {percent(found.promised_gain_outside)} of its promised gain rests on them"
    where = [
        "{0} runs from {2}, and from {1} in the log".format(row.name, *ranges(row))
        for row in found.features[:2]
    ]
    yield Found("coverage", f"{text}. Along its episodes, {'; '.join(where)}.")


def _in_words(errors: Errors) -> str:
    parts = []
    if errors.by_step:
        last = f"{relative_error(errors.by_step[-1] or 0.0)} after {count(len(errors.by_step), 'step')}"
        parts.append(f"{relative_error(errors.one_step)} typical changes after one step, {last}")
    parts += [] if math.isnan(errors.of_return) else [f"{number(errors.of_return)} in a plan's return"]
    return ", and ".join(parts) or "an unknown amount"


def validation(result: EstimateResult, units: Units) -> Lines:
    log, own = result.log, result.chosen.validation
    text = f"On {count(log.held_out, 'held-out step')}, the learner errs by {_in_words(log.learner)}."
    yield Found(
        "validation", text + (f" The model errs by {_in_words(own)}." if own else ""), scope=_OF_THE_LOG
    )
    if ahead := [row.name for row in result.ranking if not row.learner_is_better]:
        text = "The learner predicts held-out steps no better than "
        if result.audit == "compare":
            text += f"{listing(ahead)}. It does not rank those, which come first by their own errors."
        else:
            text += "the model, so a loss may be the learner's error."
        yield from (Summary(text), Found("learner", text, scope=_OF_THE_LOG))
    if own and not log.is_marked:
        text = "The model may have been trained on these very rows, which would flatter its errors."
        yield Found("trained-on", text, scope=_OF_THE_LOG)
        yield Advice(f"{text} Mark the episodes that it never saw with `--held-out`.")
    elif log.elsewhere:
        text = f"On the steps that are not marked as held out, the model errs by {_in_words(log.elsewhere)}."
        yield Found("trained-on", text, scope=_OF_THE_LOG)
    for effect in (effect for effect in result.effects if effect.formula and not result.repair):
        text = f"{effect.name}: {effect.formula}."
        yield Found(
            "effect", f"The logged steps show an effect that the model lacks. {text}", scope=_OF_THE_LOG
        )
        yield Advice(f"Add what the model lacks. {text}")
    for doubt in (doubt for doubt in result.doubts if doubt.name == "tied-actions"):
        yield Found(doubt.name, f"{capitalised(doubt.cause)}.", scope=_OF_THE_LOG)
    yield from (Found("log", remark, scope=_OF_THE_LOG) for remark in log.remarks)


def method(result: EstimateResult) -> Iterator[str]:
    settings, log = result.settings, result.log
    source = f"{count(log.steps, 'step')} in {without_folders(settings.reference)}"
    yield f"We had no simulator. From {source}, we drew {log.worlds} worlds, each with the log's own noise,"
    yield "by a bootstrap of a ridge regression on random features."
    yield f"Each of {count(len(result.cases), 'case')} ran in one of them, and all returns are estimates."
    yield f"The yardstick was {result.yardstick_in_words}."
    yield "A range allows for the spread between worlds, and holds only where the log covers the steps."
    default = (
        f", by default {percent(SUPPORTED_SHARE)} of the estimated gain,"
        if settings.tolerance_is_default
        else ""
    )
    yield f"A loss of up to {number(settings.tolerance)}{default} was taken not to matter."

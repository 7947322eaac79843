"""A paragraph of method, for a paper."""

from collections.abc import Iterator

from wmaudit.core.text import budget_text, count, listing, number, percent
from wmaudit.report.views import finite
from wmaudit.report.views.experiment.cells import roles
from wmaudit.results import schema
from wmaudit.results.finite import LogsResult, MdpResult
from wmaudit.results.schema import ExperimentResult, Result
from wmaudit.results.scores import ScoresResult

_SOURCE = 'Value inversion is as defined in "Imperfect World Models are Exploitable" (arXiv 2605.15960).'
_LIMITS = {
    "exact": "The real scores had no measure of uncertainty, so inversions are observed and were not tested.",
    "trials": "The uncertainty of each real score came from its number of trials.",
    "episodes": "The uncertainty of each real score came from its episodes.",
}
_GAINS = {
    "planner": "the yardstick's gain over the baseline",
    "policies": "the best policy's gain over a pick by lot",
    "compare": "the largest gain over a baseline that does no search",
}


def paragraph(report: Result) -> str:
    settings, default = report.settings, "a default set from the data"
    match report:
        case ScoresResult():
            own = _of_scores(report)
        case MdpResult() | LogsResult():
            own = finite.method(report)
        case _:
            assert isinstance(report, ExperimentResult)
            own = " ".join(_of_experiment(report))
            if not (report.migrated_from or report.settings.check_only):
                default = f"by default 5% of {_GAINS.get(report.audit, _GAINS['planner'])}"
    if settings.tolerance > 0:
        source = f", {default}," if settings.tolerance_is_default else ""
        own += f" Differences of up to {number(settings.tolerance)}{source} were taken not to matter."
    seed = "" if settings.seed is None else f", with seed {settings.seed}"
    tool = f"We used the {report.audit} audit of wmaudit {report.versions['wmaudit']}."
    return f'{tool} {own} The verdict was "{report.verdict}"{seed}. {_SOURCE}'


def _of_experiment(report: ExperimentResult) -> Iterator[str]:
    settings, rate = report.settings, report.error_rate
    model, reference = f"the model {settings.model}", f"the reference {settings.reference}"
    if settings.check_only:
        yield f"We checked the conventions of {model} against {reference}, and ran no audit."
        return
    starts = count(len(report.cases) or settings.cases, "start")
    if settings.warm_up:
        starts += f", each {count(settings.warm_up, 'step')} into an episode"
    outcome = "the return" if settings.outcome == "return" else repr(settings.outcome)
    counted = f"The outcome was {outcome}, with discount {settings.discount:g}."
    if isinstance(report, schema.SequentialResult):
        yield f"We compared choices made on {model} with their rivals in {reference}, one trial at a time,"
        yield f"over {count(report.real_episodes, 'real episode')} from {starts}. {counted}"
        yield f"{report.sequential.tests} The 95% intervals are valid under optional stopping."
    else:
        yield f"From each of {starts}, {_what_ran(report, model, reference)}. {counted}"
        yield "Comparisons are paired by start, and the claims behind the verdict share an error rate of 5%."
        if rate and rate.looks > 1:
            yield f"That allows for {rate.looks} looks, as an undecided audit adds cases in rounds."
        if report.harm:
            yardstick, baseline = roles(report.audit, report.harm)
            yield "The share lost is the yardstick's lead over the model's choice, divided by its lead over"
            yield f"{baseline}." if report.audit == "policies" else "a baseline that does no search."
            yield f"The yardstick was {yardstick}."
    if rate and rate.unseen:
        yield f"Upper limits allow for unseen starts, which may be {percent(rate.unseen)} of all."


def _what_ran(report: ExperimentResult, model: str, reference: str) -> str:
    settings, horizon = report.settings, count(report.settings.horizon, "step")
    budgets = listing([budget_text(budget) for budget in settings.budgets or [settings.budget]], most=64)
    search = f"{settings.planner} searched {model} for plans of {horizon}, at budgets of {budgets} candidates"
    match report:
        case schema.PlannerResult():
            return f"{search}. The chosen plans and their rivals were then run in {reference}"
        case schema.PoliciesResult():
            return f"each of {len(report.policies)} policies ran for {horizon} in {model} and in {reference}"
        case schema.CompareResult():
            return (
                f"we ran the planner {settings.planner} in {reference} with each of {len(report.ranking)} "
                f"{report.compared}, at a budget of {budgets} candidates"
            )
    if settings.planner:
        steps = count(settings.episode_steps, "step")
        every = count(settings.replan_every, "step").removeprefix("1 ")
        return f"a controller ran episodes of up to {steps} in {reference}. After every {every}, {search}"
    ran = f"the agent {settings.model} ran whole episodes in {reference}"
    return ran if budgets == "none" else f"{ran}, at budgets of {budgets}"


def _of_scores(report: ScoresResult) -> str:
    settings, level = report.settings, f"{100 * report.settings.confidence:g}% confidence"
    text = f"We compared the scores {listing(list(settings.model))} with the real scores {settings.reference}"
    text += f", within each {settings.by}." if settings.by else "."
    if not report.groups:
        return text
    if report.question == "calibration":
        return f"{text} The rows were one policy's episodes, so we tested the model's bias, at {level}."
    text += " A pair is inverted if the two sides order it oppositely. "
    text += _LIMITS.get(report.reference_uncertainty, "The real scores came with standard errors.")
    if report.reference_uncertainty != "exact":
        text += (
            f" An inversion counts as established if both margins hold at {level}, with Bonferroni's "
            "correction over all pairs, groups and models."
        )
    if any(group["is_paired"] for group in report.groups):
        text += " Trials were paired by start."
    return f"{text} The limits are valid under optional stopping." if settings.sequential else text

"""A paragraph of method, for a paper. It claims only what the result shows to have been run."""

from collections.abc import Iterator

from wmaudit.core.text import budget_text, count, listing, number, percent, without_folders
from wmaudit.results import schema
from wmaudit.results.estimates import EstimateResult
from wmaudit.results.schema import ExperimentResult, Result
from wmaudit.results.scores import ScoresResult
from wmaudit.results.sentences import estimates, pooled
from wmaudit.results.sentences.phrases import roles
from wmaudit.results.sentences.scores import tolerance_in_words

_SOURCE = 'Value inversion is as defined in "Imperfect World Models are Exploitable" (arXiv 2605.15960).'
_UNCERTAINTY = {
    "exact": "had no measure of uncertainty, and were taken as exact",
    "trials": "had the uncertainty of their numbers of trials",
    "episodes": "had the uncertainty of their episodes",
}
_GAINS = {
    "policies": "the best policy's gain over a pick by lot",
    "scores": "the best candidate's gain over a pick by lot",
    "compare": "the largest gain over a baseline that does no search",
}
PROBES = {
    "held-actions": "actions that are held",
    "later-states": "plans from later in an episode",
    "longer": "a longer look ahead",
    "rare-starts": "rare starts",
    "hidden-state": "other starts that look the same",
}


def paragraph(result: Result, own: str = "") -> str:
    """`own` says what was run, for a kind of result that this table does not word."""
    settings = result.settings
    if isinstance(result, EstimateResult):
        own = " ".join(estimates.method(result))
    elif isinstance(result, ExperimentResult):
        own = " ".join(_of_experiment(result))
    elif isinstance(result, ScoresResult):
        own = " ".join(_of_scores(result))
    seed = "" if settings.seed is None else f", with seed {settings.seed}"
    sentences = [
        f"We used the {result.audit} audit of wmaudit {result.versions['wmaudit']}.",
        own,
        *(() if isinstance(result, EstimateResult) else _tolerances(result)),
        f'The verdict was "{result.verdict}"{seed}.',
    ]
    return " ".join([*sentences, _SOURCE] if _has_inversions(result) else sentences)


def _has_inversions(result: Result) -> bool:
    if isinstance(result, ScoresResult):
        return result.question != "calibration"
    if isinstance(result, schema.PlannerResult | schema.PoliciesResult) or result.audit == "mdp":
        return True
    return isinstance(result, ExperimentResult) and any(claim.name == "inversion" for claim in result.claims)


def _tolerances(result: Result) -> Iterator[str]:
    settings, size = result.settings, number(result.settings.tolerance)
    is_experiment = isinstance(result, ExperimentResult)
    if not settings.tolerance > 0 or (isinstance(result, ExperimentResult) and result.settings.check_only):
        return
    if result.audit == "fix" and settings.tolerance_is_default:
        yield f"Any gain that was established counted, and it would have stopped on ruling out one of {size}."
        return
    source = ""
    if isinstance(result, ScoresResult) and tolerance_in_words(result) != size:
        size = tolerance_in_words(result)
    elif (
        settings.tolerance_is_default
        and (is_experiment or result.audit == "scores")
        and not result.migrated_from
    ):
        gain = "the pick's gain" if isinstance(result, schema.CompareResult) and result.pick else None
        source = f", by default 5% of {gain or _GAINS.get(result.audit, 'the achievable gain')},"
    elif settings.tolerance_is_default:
        source = ", a default set from the data,"
    yield f"Differences of up to {size}{source} were taken not to matter."
    if isinstance(result, schema.PlannerResult) and (loop := result.closed_loop):
        yield (
            f"Over whole episodes of {count(loop.episode_steps, 'step')}, that was {number(loop.tolerance)}."
        )


def _of_experiment(result: ExperimentResult) -> Iterator[str]:
    settings, rate = result.settings, result.error_rate
    model = f"the model {without_folders(settings.model)}"
    reference = f"the reference {without_folders(settings.reference)}"
    if settings.check_only:
        yield f"We checked the conventions of {model} against {reference}, and ran no audit."
        return
    starts = count(len(result.cases) or settings.cases, "start")
    if settings.warm_up:
        starts += f", each {count(settings.warm_up, 'step')} into an episode"
    if isinstance(result, schema.SequentialResult):
        yield f"We compared choices made on {model} with their rivals in {reference}, one trial at a time,"
        yield f"over {count(result.real_episodes, 'real episode')} from {starts}. {result.sequential.tests}"
        yield "The 95% intervals are valid under optional stopping."
    elif isinstance(result, schema.CompareResult) and result.pick:
        yield f"We compared {len(result.ranking)} {result.compared} in {reference}, over"
        yield f"{count(result.real_episodes or 0, 'real episode')} that were chosen one at a time, by the"
        yield f"earlier ones. Each met the first few of the same {starts}. Comparisons are paired by"
        yield "start. The limits on the pick share an error rate of 5%, and allow for optional stopping."
    elif isinstance(result, schema.FixResult):
        learned = count(result.correction.episodes, "real episode")
        yield f"We learned a correction of {model} from {learned}, and compared the agent before and after."
        yield f"From each of {starts} that nothing was learned from, {_what_ran(result, model, reference)}."
        yield "The 95% intervals are valid under optional stopping."
    else:
        yield f"From each of {starts}, {_what_ran(result, model, reference)}."
    outcome = "the return" if settings.outcome == "return" else repr(settings.outcome)
    yield f"The outcome was {outcome}, with discount {settings.discount:g}."
    if result.action_box:
        yield f"Actions were from {result.action_box}."
    if not settings.unit:
        yield "The model's scores only ranked, and were not held to the real returns."
    if result.failed_cases:
        yield f"We left out {count(len(result.failed_cases), 'further start')} from which a run failed."
    if result.judgement and result.judgement.is_void:
        yield (
            "No claim was tested, because "
            f"{next(found.cause for found in result.judgement.obstacles if found.effect == 'voids')}."
        )
        return
    if not settings.sequential:
        yield from _of_claims(result)
    if rate and rate.unseen:
        yield f"Upper limits allow for unseen starts, which may be {percent(rate.unseen)} of all."


def _of_claims(result: ExperimentResult) -> Iterator[str]:
    harm, rate = result.harm, result.error_rate
    yield "Comparisons are paired by start, and the claims behind the verdict share an error rate of 5%."
    if rate and rate.looks > 1:
        yield f"That allows for {rate.looks} looks, as an undecided audit adds cases in rounds."
    if harm:
        yardstick, baseline = roles(result.audit, harm)
        if harm.against == "best-rival":
            yield "With no yardstick, the best rival that was run stood in, so the loss is a lower bound."
        elif isinstance(given := result.settings.yardstick, float):
            yield f"The yardstick was a return of {number(given)}."
        else:
            yield f"The yardstick was {f'the policy {given}' if harm.against == 'given' else yardstick}."
        if harm.share.is_known:
            baseline = baseline if result.audit == "policies" else "a baseline that does no search"
            yield f"The share lost is its lead over the model's choice, divided by its lead over {baseline}."
    probes = filter(None, (result.challenge, result.rare_starts, result.hindsight))
    if tried := [f"{PROBES[probe.name]} ({count(probe.cases, 'case')})" for probe in probes]:
        yield f"To try to overturn the verdict, we also tested {listing(tried)}."


def _what_ran(result: ExperimentResult, model: str, reference: str) -> str:
    settings, horizon = result.settings, count(result.settings.horizon, "step")
    budgets = listing([budget_text(budget) for budget in settings.budgets or [settings.budget]], most=64)
    search = f"searched {model} for plans of {horizon}, at budgets of {budgets} candidates"
    match result:
        case schema.PlannerResult():
            planners = listing([planner.name for planner in result.planners]) or settings.planner
            return f"{planners} {search}. The chosen plans and their rivals were then run in {reference}"
        case schema.PoliciesResult():
            return f"each of {len(result.policies)} policies ran for {horizon} in {model} and in {reference}"
        case schema.CompareResult() if result.compared == "agents":
            return f"each of {len(result.ranking)} agents ran an episode in {reference}"
        case schema.CompareResult():
            arms = f"on each of {len(result.ranking)} models"
            if result.compared == "remedies":
                arms = (
                    f"on {model}, unchanged and with "
                    f"{listing([row.name for row in result.ranking if row.outcome], most=12)}"
                )
            return (
                f"the planner {settings.planner} searched {arms}, at a budget of {budgets} candidates, and "
                f"acted in {reference}"
            )
    if settings.planner:
        steps = count(settings.episode_steps, "step")
        every = count(settings.replan_every, "step").removeprefix("1 ")
        return (
            f"a controller ran episodes of up to {steps} in {reference}. After every {every}, "
            f"{settings.planner} {search}"
        )
    ran = f"the agent {without_folders(settings.model)} ran whole episodes in {reference}"
    return ran if budgets == "none" else f"{ran}, at budgets of {budgets}"


def _of_scores(result: ScoresResult) -> Iterator[str]:
    settings, level = result.settings, f"{result.level} confidence"
    within = f", within each {settings.by}" if settings.by else ""
    yield (
        f"We compared the scores {listing([*map(repr, settings.model)])} with the real scores "
        f"{settings.reference!r}{within}."
    )
    if result.question == "pooled":
        yield pooled.method(result)
    if not result.groups:
        return
    if result.question == "calibration":
        tested = (
            "compared only their order"
            if settings.different_scales
            else f"tested the model's bias, at {level}"
        )
        yield f"The rows were one policy's episodes, so we {tested}."
        return
    yield "A pair is inverted if the two sides order it oppositely."
    sides = {"The real scores": result.reference_uncertainty}
    for kind in dict.fromkeys(model.uncertainty for model in result.models):
        sides[
            "The scores "
            f"{listing([repr(model.name) for model in result.models if model.uncertainty == kind])}"
        ] = kind
    yield from (
        f"{side} {_UNCERTAINTY.get(kind, 'came with standard errors')}." for side, kind in sides.items()
    )
    if not result.is_tested:
        yield "So inversions are observed, and were not tested."
        return
    are_exact = all(model.uncertainty == "exact" for model in result.models)
    yield (
        "An inversion counts as established if "
        f"{'the real margin holds' if are_exact else 'both margins hold'} at {level}, with Bonferroni's "
        "correction over all pairs, groups and models."
    )
    if paired := sum(group.is_paired for group in result.groups):
        yield (
            "Trials were paired by "
            f"start{'' if paired == len(result.groups) else ', in the groups that shared enough'}."
        )
    if settings.sequential:
        yield "The limits are valid under optional stopping."

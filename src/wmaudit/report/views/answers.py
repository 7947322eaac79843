"""The top of a page: is there a problem, how large, how sure, and why."""

from wmaudit.core.findings import Evidence
from wmaudit.core.text import IN_WORDS, count, number, percent, with_limits
from wmaudit.report.layout import Answer, Meter
from wmaudit.report.views import finite
from wmaudit.report.views.experiment.cells import Units, roles
from wmaudit.results import schema
from wmaudit.results.finite import LogsResult, MdpResult
from wmaudit.results.schema import ExperimentResult, Result
from wmaudit.results.scores import ScoresResult

_PROBLEMS = {
    "exploited": "Yes. Following the model leads to choices that are worse in reality.",
    "exploitable": "Yes. The model prefers something that is worse in reality.",
    "mismatch": "Yes. The model and the reference do not describe the task in the same way.",
    "optimistic": "Yes, in its promises. The model expects more than is really earned.",
    "pessimistic": "Yes, in its promises. The model expects less than is really earned.",
    "suboptimal": (
        "Yes. The choice earns less than it could, though the model is not shown to prefer the worse."
    ),
    "clean": "No. For what was tested, a problem that is large enough to matter is ruled out.",
    "inconclusive": "The evidence cannot tell yet. This is neither a pass nor a failure.",
    "equivalent": "No. The model and reality put all these policies in the same order.",
    "unexploitable": (
        "No. The model prefers none of these policies to one that is better in a way that matters."
    ),
    "trivial": "Perhaps. One side gives all these policies the same value, so it cannot guide a choice.",
    "certified": (
        "No. The log shows that the recommended policy is at least as good as the one in use, within "
        "the tolerance."
    ),
    "improved": "There was room to gain, and a remedy really helps.",
    "no-gain": "If there is, these remedies do not mend it.",
    "winner": "Not in choosing: one model is really best to plan on.",
    "tied": "Not in choosing: the leading models are as good as each other to plan on.",
}
# The one verdict rule of the audits with a reference says more. Format 1 was judged by other rules.
_BY_THE_RULE = {
    "exploited": "Yes. Following the model leads to worse choices in reality, and the model is at fault.",
    "suboptimal": "Yes. The choice earns less than it could, though the model is not shown to be the cause.",
    "optimistic": "Perhaps. The model expects more than is really earned, and what that costs is undecided.",
}
# Findings that give a cause, the most telling first. A probe's leads if the verdict rests on it.
_PROBES = ("rare-starts", "held-actions", "later-states", "closed-loop", "region")
_CAUSES = (
    *("part", "overruled", "ending", "action-range", "parting-place", "parting", "trusted-horizon"),
    *("one-step-error", "search-hurts", "baseline", "inversion", "optimism", "regret"),
)


def problem(report: Result) -> str:
    verdict = report.verdict
    if (
        isinstance(report, ScoresResult)
        and verdict == "exploitable"
        and report.reference_uncertainty == "exact"
    ):
        return "It looks so. In this table, the model prefers something whose real score is worse."
    if isinstance(report, ExperimentResult):
        if report.settings.check_only and verdict != "mismatch":
            return "The checks found none. They do not audit the model, so this is no pass."
        if verdict in _BY_THE_RULE and not report.migrated_from:
            return _BY_THE_RULE[verdict]
    return _PROBLEMS[verdict]


def answer(report: Result) -> Answer:
    match report:
        case ScoresResult():
            return _of_scores(report)
        case MdpResult() | LogsResult():
            return finite.answer(report)
    assert isinstance(report, ExperimentResult)
    return _of_experiment(report)


def _of_experiment(report: ExperimentResult) -> Answer:
    settings, rate, why = report.settings, report.error_rate, _cause(report)
    if settings.check_only:
        return Answer("It was not measured.", "observed", "Only the checks were run.", why)
    size, meter = (_gain(report), None) if isinstance(report, schema.CompareResult) else _loss(report)
    cases = count(len(report.cases) or settings.cases, "case")
    if report.verdict == "inconclusive":
        return Answer(size, None, f"No verdict is established by {cases}.", why, meter)
    if report.verdict == "mismatch":
        sure = "A check failed. The figures hold its effect, so they do not judge the rest."
        return Answer(size, "observed", sure, why, meter)
    about = "" if rate and rate.is_exact else "about "
    sure = f"It rests on {cases}. The chance that the verdict rests on a false claim is at most {about}5%."
    if rate and rate.unseen:
        sure += f" Upper limits allow for unseen starts, which may be {percent(rate.unseen)} of all."
    return Answer(size, "statistical", sure, why, meter)


def _loss(report: ExperimentResult) -> tuple[str, Meter | None]:
    units = Units(report.settings.costs, report.settings.outcome)
    if not (harm := report.harm) or not harm.loss.is_known:
        return _without_yardstick(report, units), None
    share, loss, best = harm.share, harm.loss.mean, harm.yardstick.mean
    least = "at least " if harm.is_lower_bound and loss > 0 and not report.settings.sequential else ""
    yardstick, baseline = roles(report.audit, harm)
    levels = f"The {units.noun} is {units.level(best - loss)}, against {units.level(best)} for {yardstick}"
    if report.settings.sequential:  # not every arm ran in every case
        levels += ", where both ran"
    if not share.is_known:
        return f"{levels}: a loss of {least}{harm.loss.text(IN_WORDS)}. {share.reason}", None
    floor = f" ({units.level(best - loss / share.mean)})" if abs(share.mean) > 1e-6 else ""
    lost = share.text("{} of the achievable gain is lost (95% interval {} to {})", percent)
    text = f"{least.capitalize()}{lost}. {levels}."
    if share.mean > 1:
        text += f" On these cases, that is worse than {baseline}."
    ends = f"Nothing lost ({units.level(best)})", f"No better than {baseline}{floor}"
    return text, Meter(share.mean, *ends, share.lower, share.upper)


def _without_yardstick(report: ExperimentResult, units: Units) -> str:
    if isinstance(report, schema.PoliciesResult):
        real = {policy.name: units.level(policy.executed) for policy in report.policies}
        pick, best = real[report.selection["model_picks"]], real[report.selection["best"]]
        return f"The model's pick really gets {pick}, and the best policy {best}."
    if not isinstance(report, schema.AgentResult | schema.PlannerResult):
        return "Too little has been run to tell."
    earned, baseline = units.level(report.budgets[-1].executed), units.level(report.baseline.executed)
    text = f"The {units.noun} is {earned}, against {baseline} for the baseline."
    if isinstance(report, schema.PlannerResult):
        text += f" The best plan that was tried does {number(report.budgets[-1].regret.mean)} better."
    return text


def _gain(report: schema.CompareResult) -> str:
    units, (first, *others) = Units(report.settings.costs), report.ranking
    text = f"The first, {first.name}, really gets {units.level(first.executed)}."
    for row in [row for row in others if not row.outcome][:1]:
        who = "Planning with no remedy" if report.compared == "remedies" else f"The next, {row.name},"
        text += f" {who} gets {units.level(row.executed)}, and is behind by {row.behind_best.text(IN_WORDS)}."
    return text


def _cause(report: ExperimentResult) -> str:
    if report.repair:
        return "The model has a wiring fault, which the first section describes."
    failed = [check.detail for check in report.checks if check.status == "failed"]
    said = {finding.name: finding.statement for finding in reversed(report.findings)}
    if report.verdict == "mismatch" and failed:
        return failed[0]
    if report.verdict in ("clean", "inconclusive") or report.audit == "compare":
        return said.get("clean") or next(iter(failed), report.summary)
    if isinstance(report, schema.AgentResult) and report.parts and not report.parts["at_fault"]:
        said.pop("part", None)
    probes = [claim.name for claim in report.claims[:1] if claim.established and claim.name in _PROBES]
    causes = [*(said[name] for name in (*probes, *_CAUSES) if name in said), *failed][:2]
    if report.settings.sequential and not causes:
        return "A sequential audit spends no trials on the cause. An audit with a simulator can look for it."
    return " ".join(causes) or "No single cause was found."


def _of_scores(report: ScoresResult) -> Answer:
    settings = report.settings
    if not report.groups:
        return Answer("Nothing has been measured.", None, "The sheet has too few trials.", report.summary)
    group = report.groups[report.order_of_concern[0]]
    where = f"In {group['name']}, the" if settings.by else "The"
    evidence: Evidence | None = "statistical"
    sure = f"The test allows for every pair, group and model, at {100 * settings.confidence:g}% confidence."
    if report.reference_uncertainty == "exact":
        evidence = "observed"
        sure = "The real scores came with no trials or errors, so chance could not be tested."
    elif report.verdict == "inconclusive":
        evidence, sure = None, "The scores are too uncertain to show a problem, or to rule one out."
    if report.question == "calibration":
        found, real = group["calibration"], number(group["estimates"][0]["real"]["mean"])
        optimism, error = with_limits(found["optimism"], IN_WORDS), number(found["error"])
        size = f"{where} model's optimism is {optimism}, on a real mean of {real}."
        why = f"A single episode's score is typically off by {error}. The table cannot show why."
        return Answer(size, evidence, sure, why)
    first, last = group["best_of_n"][0]["executed"], group["best_of_n"][-1]["executed"]
    sign, loss = -1 if settings.lower_is_better in ("reference", "both") else 1, group["loss"]["observed"]
    size = f"{where} model's pick really scores {number(last)}, and a pick by lot {number(first)}."
    meter = None
    if loss is not None and (gain := sign * (last - first) + loss) > 1e-12:
        best, share = number(last + sign * loss), loss / gain
        lost = f"{percent(share)} of what choosing could gain is lost"
        size += f" The best scores {best}, so {lost} on these scores."
        meter = Meter(share, f"Nothing lost ({best})", f"No better than a pick by lot ({number(first)})")
    why = "The model puts no two candidates in the wrong order by more than the tolerance."
    for pair in [*report.established_pairs, *report.worst_pairs][:1]:
        a, b = pair["model_prefers"], pair["reference_prefers"]
        why = (
            f"{'In ' + pair['group'] + ', the' if settings.by else 'The'} model prefers "
            f"{a['name']} to {b['name']}, "
            f"whose real score is better: {number(b['reference'])} against {number(a['reference'])}. "
            "A table cannot show the cause, so compare those two."
        )
    return Answer(size, evidence, sure, why, meter)

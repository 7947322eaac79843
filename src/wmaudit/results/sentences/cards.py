"""The top of a page: what was audited, whether there is a problem, how large, how sure, and why.

It is worded whenever a page is drawn, so it asks nothing of a result that an older report may lack.
"""

import math
from dataclasses import dataclass

from wmaudit.core.findings import Evidence
from wmaudit.core.text import capitalised, count, listing, number, percent, sentence, short, without_folders
from wmaudit.results import schema
from wmaudit.results.estimates import EstimateResult
from wmaudit.results.records import Harm
from wmaudit.results.schema import ExperimentResult, Result
from wmaudit.results.scores import Group, ScoresResult
from wmaudit.results.sentences import choices, estimates, fixes, pooled, safety, scores, verdicts
from wmaudit.results.sentences.phrases import Units, continuing, roles

_PROBLEMS = {
    "unsafe": "Yes. In reality, a constraint is broken more often than is allowed.",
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
    "no-gain": "If there is, what was tried does not mend it.",
    "winner": "Not in choosing: one of them is really the best.",
    "tied": "Not in choosing: the leaders are as good as each other.",
}
# The one verdict rule of the audits with a reference says more. Format 1 was judged by other rules.
_BY_THE_RULE = {
    "exploited": "Yes. Following the model leads to worse choices in reality, and the model is at fault.",
    "suboptimal": "Yes. The choice earns less than it could, though the model is not shown to be the cause.",
    "optimistic": "Perhaps. The model expects more than is really earned, and what that costs is undecided.",
}
# Findings that give a cause, the most telling first.
_CAUSES = (
    *("part", "overruled", "ending", "action-range", "parting-place", "parting", "trusted-horizon"),
    *("one-step-error", "search-hurts", "baseline", "inversion", "optimism", "regret"),
)
_LONGEST_BOX = 60  # characters. The paragraph of method has a longer one
_OF_A_CHOICE = ("parameters", "control", "lowest-error", "highest-prediction", "less-optimism-only")


@dataclass(frozen=True)
class Meter:
    """A share that is lost, from none to all, with the labels of those two ends."""

    share: float
    none: str
    all: str
    lower: float = math.nan
    upper: float = math.nan


@dataclass(frozen=True)
class Answer:
    size: str
    evidence: Evidence | None  # None if nothing is settled
    sure: str
    why: str
    meter: Meter | None = None


def subject(result: ExperimentResult | ScoresResult) -> str:
    """Say in a line which model was audited, how it was used, on which task, and with which actions."""
    if isinstance(result, ScoresResult):
        chosen = result.settings
        models = listing([repr(name) for name in chosen.model], most=4)
        text = f"The scores {models} against the real scores {chosen.reference!r}"
        text += f" in {without_folders(chosen.table)}" if chosen.table else ""
        return f"{text}, by {chosen.by}" if chosen.by else text
    settings = result.settings
    model, reference = without_folders(settings.model), without_folders(settings.reference)
    who, how = f"Model {model}", [f"{settings.planner} at horizon {settings.horizon}"]
    if isinstance(result, schema.CompareResult):
        who = f"{len(result.ranking)} {result.compared}"
        who, how = (
            f"Remedies for model {model}" if result.compared == "remedies" else who,
            how * bool(settings.planner),
        )
    elif isinstance(result, EstimateResult) and result.audit == "compare":
        who, how = count(len(result.ranking), "candidate"), []
    elif result.audit == "policies":
        how = [f"episodes of {count(settings.horizon, 'step')}"]
    elif result.audit in ("agent", "fix"):
        who, how = (f"MPC on model {model}", how) if settings.planner else (f"The agent {model}", [])
    if box := result.action_box:
        whose = "that were given" if settings.action_bounds else "of the reference"
        how.append(f"actions from {box}" if len(box) <= _LONGEST_BOX else f"the action bounds {whose}")
    if settings.sequential:
        how.append("one real trial at a time")
    elif not settings.check_only:
        how.append(count(len(result.cases), "case"))
    kind = "worlds learned from" if isinstance(result, EstimateResult) else "reference"
    return f"{who} against {kind} {reference}: {', '.join(how)}"


def problem(result: Result) -> str:
    if isinstance(result, ScoresResult) and result.verdict == "exploitable" and not result.is_tested:
        return "It looks so. In this table, the model prefers something whose real score is worse."
    if isinstance(result, EstimateResult):
        return estimates.PROBLEMS[result.log_says]
    if isinstance(result, ExperimentResult):
        if result.settings.check_only and result.verdict != "mismatch":
            found = "The checks found a wiring fault" if result.repair else "The checks found none"
            return f"{found}. They do not audit the model, so this is no pass."
        if result.verdict in ("improved", "winner", "tied") and safety.is_decisive(result):
            return (
                "There was. Violations rule out some of what was tried, and the choice keeps its constraints."
            )
        if isinstance(result, schema.CompareResult) and result.verdict == "inconclusive" and result.is_chosen:
            return "Not in choosing: none is better than the first by as much as the tolerance."
        if result.verdict in _BY_THE_RULE and not result.migrated_from:
            return _BY_THE_RULE[result.verdict]
    return _PROBLEMS[result.verdict]


def answer(result: ExperimentResult | ScoresResult) -> Answer:
    units = Units.of(result)
    if isinstance(result, ScoresResult):
        return (_of_pooled if result.question == "pooled" else _of_scores)(result, units)
    if isinstance(result, EstimateResult):
        sure = (
            f"These are estimates from {count(result.log.steps, 'logged step')}, and hold only inside the "
            "log."
        )
        return Answer(estimates.size(result, units), None, sure, estimates.why(result, units))
    settings, rate, why = result.settings, result.error_rate, _cause(result, units)
    if settings.check_only:
        return Answer("It was not measured.", "observed", "Only the checks were run.", why)
    size, meter = _size(result, units)
    if result.safety and result.verdict == "unsafe":
        sure = "The chance that the allowed rate is kept after all is at most 5%."
        sure = sure if result.safety.max_violations else "None is allowed, and one really happened."
        return Answer(safety.size(result), "statistical", sure, safety.foresight(result))
    if result.safety:  # a gain over what violates is no measure
        size = safety.size(result) if safety.is_decisive(result) else f"{size} {safety.size(result)}"
    cases = count(len(result.cases) or settings.cases, "case")
    if result.verdict == "inconclusive" and not (
        isinstance(result, schema.CompareResult) and result.is_chosen
    ):
        return Answer(size, None, f"No verdict is established by {cases}.", why, meter)
    if result.verdict == "mismatch":
        sure = "A check failed. The figures hold its effect, so they do not judge the rest."
        return Answer(size, "observed", sure, why, meter)
    about = "" if rate and rate.is_exact else "about "
    sure = f"It rests on {cases}. The chance that the verdict rests on a false claim is at most {about}5%."
    if rate and rate.unseen:
        sure += f" Upper limits allow for unseen starts, which may be {percent(rate.unseen)} of all."
    return Answer(size, "statistical", sure, why, meter)


def _chooser(result: ExperimentResult) -> str:
    """Name what the share lost is of."""
    match result:
        case schema.PoliciesResult():
            return f"the model's pick, {result.selection.model_picks},"
        case schema.SequentialResult():
            return choices.chooser_in_trials(result)
        case schema.AgentResult() if result.budgets[-1].budget is None:
            return "the agent"
    budget, is_whole = result.settings.budgets[-1], result.harm and result.harm.over == "episodes"
    who = "the agent" if result.audit == "agent" else result.settings.planner
    return f"{who} at a budget of {budget:,}{', over whole episodes,' if is_whole else ''}"


def _size(result: ExperimentResult, units: Units) -> tuple[str, Meter | None]:
    if not (harm := result.harm) or not harm.loss.is_known:
        return _without_yardstick(result, units), None
    text, meter = _lost(result, harm, units)
    if result.settings.sequential and harm.loss.mean > 0:
        text += " Those means are of the starts that both met."
    ground = result.judgement.ground if result.judgement else None
    if not verdicts.is_elsewhere(result, result.verdict, harm, ground):
        return text, meter
    # A share near 0 would belie the verdict, so the harm that was established comes first, with no meter.
    if ground:
        return f"{verdicts.stated(ground, units)} Apart from that, {continuing(text)}", None
    return result.summary, None


def _lost(result: ExperimentResult, harm: Harm, units: Units) -> tuple[str, Meter | None]:
    share, best, who = harm.share, harm.yardstick.mean, _chooser(result)
    yardstick, baseline = roles(result.audit, harm)
    levels = (
        f"The {units.noun} of {who} is {units.level(harm.level)}, against {units.level(best)} for {yardstick}"
    )
    if harm.against == "best-rival" and not harm.loss.mean > 0:
        earned = f"The {units.noun} of {who} is {units.level(harm.level)}"
        return f"{earned}. No rival does better, and there is no yardstick to say what could be earned.", None
    caveat = f" {verdicts.LOWER_BOUND}" if harm.against == "best-rival" else ""
    if share.is_known and not caveat and result.judgement:
        doubts = [found.cause for found in result.judgement.obstacles if found.effect == "blocks"]
        caveat = f" The true loss may be larger, because {doubts[0]}." if doubts else ""
    adjusted = verdicts.adjustment(harm, units)
    if not share.is_known:
        loss = f". {adjusted}" if adjusted else f": a loss of {units.amount(harm.loss)}."
        return f"{levels}{loss}{caveat} {share.reason}", None
    lost = units.share(share, "{} of the achievable gain is lost")
    text = f"{lost}. {levels}. {adjusted}".rstrip() + caveat
    if share.mean > 1:
        text += f" On these cases, that is worse than {baseline}."
    floor = f" ({units.level(best - harm.loss.mean / share.mean)})" if abs(share.mean) > 1e-6 else ""
    ends = f"Nothing lost ({units.level(best)})", f"No better than {baseline}{floor}"
    return text, Meter(share.mean, *ends, share.lower, share.upper)


def _without_yardstick(result: ExperimentResult, units: Units) -> str:
    match result:
        case schema.FixResult() if fixes.is_changed(result):
            before, after = units.level(result.before), units.level(result.after)
            return f"The {units.noun} goes from {before} to {after}, a gain of {units.amount(result.gain)}."
        case schema.FixResult():
            return f"The {units.noun} is {units.level(result.before)}, and nothing was changed."
        case schema.CompareResult():
            first, *others = result.ranking
            text = f"The first, {first.name}, really gets {units.level(first.executed)}."
            for row in [row for row in others if not row.outcome and row.behind_best.is_known][:1]:
                who = "Planning with no remedy" if result.compared == "remedies" else f"The next, {row.name},"
                text += (
                    f" {who} gets {units.level(row.executed)}, and is behind by "
                    f"{units.amount(row.behind_best)}."
                )
            return text
        case schema.PoliciesResult():
            real, chosen = {row.name: units.level(row.executed) for row in result.policies}, result.selection
            return (
                f"The model's pick, {chosen.model_picks}, really gets {real[chosen.model_picks]}, and the "
                f"best policy, {chosen.best}, {real[chosen.best]}."
            )
        case schema.AgentResult() | schema.PlannerResult():
            earned, baseline = units.level(result.budgets[-1].executed), units.level(result.baseline.executed)
            text = f"The {units.noun} of {_chooser(result)} is {earned}, against {baseline} for the baseline."
            if isinstance(result, schema.PlannerResult):
                text += f" The best plan that was tried does {number(result.budgets[-1].regret.mean)} better."
            return text
    return "Too little has been run to tell."


def _cause(result: ExperimentResult, units: Units) -> str:
    if safety.is_decisive(result):
        return safety.ruled_out(result)
    if isinstance(result, schema.FixResult):
        return fixes.described(result) if fixes.is_changed(result) else result.summary
    if result.repair:
        return "The model has a wiring fault, which the first section describes."
    if result.cause and result.verdict != "mismatch":
        return " ".join(finding.statement for finding in result.findings if finding.name == "cause")
    failed = [check.detail for check in result.checks if check.failed]
    said = {finding.name: finding.statement for finding in reversed(result.findings)}
    if result.verdict == "mismatch" and failed:
        return failed[0]
    if result.audit == "compare" and result.verdict != "inconclusive":
        telling = [*(said[name] for name in _OF_A_CHOICE if name in said), *failed]
        return " ".join(telling[:2]) or "A comparison looks for no cause. The `agent` command does."
    if result.verdict == "inconclusive" and result.judgement and result.audit != "compare":
        return sentence(verdicts.Verdict.of(result, units).doubt())
    if result.verdict in ("clean", "inconclusive"):
        return said.get("clean") or next(iter(failed), result.summary)
    if isinstance(result, schema.AgentResult) and result.parts and not result.parts.at_fault:
        said.pop("part", None)
    if probe := verdicts.probe_of(result):
        unsought = "Only a probe met the fault, and the search for a cause covers the ordinary cases."
        return said.get("hunt", unsought) if probe == "region" else unsought
    causes = [*(said[name] for name in _CAUSES if name in said), *failed][:2]
    if result.settings.sequential and not causes:
        return "A sequential audit spends no trials on the cause. An audit with a simulator can look for it."
    return " ".join(causes) or "No single cause was found."


def _of_pooled(result: ScoresResult, units: Units) -> Answer:
    model = result.worst_model
    assert model.pooled
    own, share = model.pooled, model.pooled.harm.share
    size = f"{pooled.earned(result, model)} {pooled.lost(model, units)}"
    ends = (
        f"Nothing lost ({number(own.best.mean)})",
        f"No better than a pick by lot ({number(own.by_lot.mean)})",
    )
    meter = Meter(share.mean, *ends, share.lower, share.upper) if share.is_known else None
    if result.verdict == "inconclusive":
        return Answer(size, None, pooled.reason(result, model), pooled.curve(result, model, units), meter)
    sure = f"It rests on {count(own.groups, 'group')}, and was tested at {result.level} confidence."
    why = f"{pooled.curve(result, model, units)} {pooled.reason(result, model)}"
    return Answer(size, "statistical", sure, why, meter)


def _of_scores(result: ScoresResult, units: Units) -> Answer:
    """After the mean over groups, every part of it is of one group and one model: those of most concern."""
    if not result.groups:
        return Answer("Nothing has been measured.", None, "The sheet has too few trials.", result.summary)
    group, level = result.worst_group, f"{result.level} confidence"
    evidence: Evidence | None = "statistical"
    sure = f"The test allows for every pair, group and model, at {level}."
    if not result.is_tested:
        evidence, sure = (
            "observed",
            "The real scores came with no trials or errors, so chance could not be tested.",
        )
    elif result.verdict == "inconclusive":
        evidence, sure = None, "The scores are too uncertain to show a problem, or to rule one out."
    elif group.calibration:
        sure = f"The model's bias was tested at {level}."
    elif exact := scores.exact_sides(result):
        sure += f" The scores of {listing(exact)} were taken as exact."
    where = scores.place(result, group).lstrip()
    begins = f"{capitalised(where)}, the" if where else "The"
    begins = f"{scores.mean_over_groups(result)} {begins}".lstrip()
    if found := group.calibration:
        real = number(group.estimates[0].real.mean)
        size = f"{begins} model's optimism is {units.amount(found.optimism)}, on a real mean of {real}."
        error = (
            "" if found.unpaired else f"A single episode's score is typically off by {number(found.error)}. "
        )
        return Answer(size, evidence, sure, f"{error}The table cannot show why.")
    why = "The model puts no two candidates in the wrong order by more than the tolerance."
    pairs = [
        scores.pair_in_words(result, pair, group) for pair in (*group.established_pairs, *group.worst_pairs)
    ]
    pairs += [scores.pair_in_words(result, pair) for pair in result.worst_pairs]
    if pairs:
        why = f"{sentence(pairs[0])} A table cannot show the cause, so compare those two."
    why = scores.parting_in_words(result, group) if group.parting else why
    size, meter = _loss_of_pick(result, group, begins, units)
    return Answer(size, evidence, sure, why, meter)


def _loss_of_pick(result: ScoresResult, group: Group, begins: str, units: Units) -> tuple[str, Meter | None]:
    by_lot, picked = group.best_of_n[0].executed, group.best_of_n[-1].executed
    pick = f"pick, {short(group.pick)}," if group.pick else "pick"
    text = f"{begins} model's {pick} really scores {number(picked)}, and a pick by lot {number(by_lot)}."
    pairs = group.pairs(result.is_tested)
    if result.verdict == "exploitable" and pairs and not group.loss.observed > (group.tolerance or 0.0):
        worse = number(abs(pairs[0].reference_prefers.reference - pairs[0].model_prefers.reference))
        return (
            f"{text} That first choice loses nothing that matters, but further down the model prefers a "
            f"candidate that is really worse by {worse}.",
            None,
        )
    if math.isnan(observed := group.share_lost(result.settings.sign)):
        return text, None
    best = number(picked + result.settings.sign * group.loss.observed)
    ends = f"Nothing lost ({best})", f"No better than a pick by lot ({number(by_lot)})"
    if group.harm and group.harm.share.is_known:
        share = group.harm.share
        lost = units.share(share, "{} of the achievable gain is lost")
        return f"{text} The best scores {best}. Start by start, {lost}.", Meter(
            share.mean, *ends, share.lower, share.upper
        )
    lost = f"{percent(observed)} of what choosing could gain is lost"
    return f"{text} The best scores {best}, so {lost} on these scores.", Meter(observed, *ends)

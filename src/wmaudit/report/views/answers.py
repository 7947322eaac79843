"""The top of a page: is there a problem, how large, how sure, and why. It reads reports of any release."""

from collections.abc import Callable

from wmaudit.core.findings import Evidence
from wmaudit.core.stored import Json
from wmaudit.core.text import IN_WORDS, count, listing, number, percent, span, with_limits
from wmaudit.report.layout import Answer, Meter
from wmaudit.report.views.mdp import maps
from wmaudit.report.views.mdp.intervals import interval
from wmaudit.report.views.shared.harm import YARDSTICKS
from wmaudit.report.views.shared.units import Units
from wmaudit.results.optimum import shown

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
# Findings that give a cause, the most telling first.
_CAUSES = (
    *("part", "overruled", "ending", "action-range", "parting-place", "parting", "trusted-horizon"),
    *("one-step-error", "search-hurts", "baseline", "inversion", "optimism", "regret"),
)


def problem(report: Json) -> str:
    if report["verdict"] == "exploitable" and report.get("reference_uncertainty") == "exact":
        return "It looks so. In this table, the model prefers something whose real score is worse."
    if report["settings"].get("check_only") and report["verdict"] != "mismatch":
        return "The checks found none. They do not audit the model, so this is no pass."
    return _PROBLEMS[report["verdict"]]


def first_step(report: Json) -> str:
    step = str(next(iter(report["next_steps"]), "Nothing is called for."))
    # The line above it has named the fault.
    return (
        step.replace(report["repair"]["detail"], "The lines that do so are below.")
        if report.get("repair")
        else step
    )


def answer(report: Json) -> Answer:
    own: dict[str, Callable[[Json], Answer]] = {"scores": _of_scores, "mdp": _of_mdp, "logs": _of_logs}
    return own.get(report["audit"], _of_experiment)(report)


def _of_experiment(report: Json) -> Answer:
    settings, verdict = report["settings"], report["verdict"]
    if settings.get("check_only"):
        return Answer("It was not measured.", "observed", "Only the checks were run.", _cause(report))
    size, meter = (_gain(report), None) if report["audit"] == "compare" else _loss(report)
    cases = count(len(report.get("cases", ())) or settings["cases"], "case")
    evidence: Evidence | None = "statistical"
    about = "" if (report.get("error_rate") or {}).get("is_exact") else "about "
    sure = f"It rests on {cases}. The chance that the verdict rests on a false claim is at most {about}5%."
    if verdict == "inconclusive":
        evidence, sure = None, f"No verdict is established by {cases}."
    elif verdict == "mismatch":
        evidence, sure = (
            "observed",
            "A check failed. The figures hold its effect, so they do not judge the rest.",
        )
    return Answer(size, evidence, sure, _cause(report), meter)


def _loss(report: Json) -> tuple[str, Meter | None]:
    units = Units(report["settings"]["costs"], report["settings"].get("outcome", "return"))
    if not (harm := report.get("harm")) or harm["loss"]["mean"] is None:
        return _without_yardstick(report, units), None
    share, loss, best = harm["share"], harm["loss"]["mean"], harm["yardstick"]["mean"]
    least = "at least " * (harm["is_lower_bound"] and loss > 0 and not report["settings"].get("sequential"))
    is_pick = report["audit"] == "policies"
    yardstick = "the really best policy" if is_pick else YARDSTICKS[harm["against"]]
    levels = f"The {units.noun} is {units.level(best - loss)}, against {units.level(best)} for {yardstick}"
    if share["mean"] is None:
        lost = with_limits(harm["loss"], IN_WORDS)
        return f"{levels}: a loss of {least}{lost}. {share['reason']}", None
    baseline = "a pick by lot" if is_pick else "the baseline"
    floor = f" ({units.level(best - loss / share['mean'])})" if abs(share["mean"]) > 1e-6 else ""
    lost = with_limits(share, "{} of the achievable gain is lost (95% interval {} to {})", percent)
    ends = f"Nothing lost ({units.level(best)})", f"No better than {baseline}{floor}"
    text = f"{least.capitalize()}{lost}. {levels}."
    text += f" On these cases, that is worse than {baseline}." * (share["mean"] > 1)
    return text, Meter(share["mean"], share["lower"], share["upper"], *ends)


def _without_yardstick(report: Json, units: Units) -> str:
    if found := report.get("selection"):
        real = {each["name"]: units.level(each["executed"]["mean"]) for each in report["policies"]}
        return (
            f"The model's pick really gets {real[found['model_picks']]}, and the best policy "
            f"{real[found['best']]}."
        )
    if not (report.get("budgets") and report.get("baseline")):
        return "Too little has been run to tell."
    row, baseline = report["budgets"][-1], units.level(report["baseline"]["executed"]["mean"])
    text = f"The {units.noun} is {units.level(row['executed']['mean'])}, against {baseline} for the baseline."
    return text + (
        f" The best plan that was tried does {number(row['regret']['mean'])} better."
        if "regret" in row
        else ""
    )


def _gain(report: Json) -> str:
    units, (first, *others) = Units(report["settings"]["costs"]), report["ranking"]
    text = f"The first, {first['name']}, really gets {units.level(first['executed']['mean'])}."
    if report["compared"] == "remedies":
        others = [row for row in others if not row["outcome"]]
    for row in others[:1]:
        who = "Planning with no remedy" if report["compared"] == "remedies" else f"The next, {row['name']},"
        behind = with_limits(row["behind_best"], IN_WORDS)
        text += f" {who} gets {units.level(row['executed']['mean'])}, and is behind by {behind}."
    return text


def _cause(report: Json) -> str:
    if report.get("repair"):
        return str(report["repair"]["detail"])
    failed = [check["detail"] for check in report["checks"] if check["status"] == "failed"]
    said = {finding["name"]: finding["statement"] for finding in reversed(report["findings"])}
    if report["verdict"] == "mismatch" and failed:
        return str(failed[0])
    if report["verdict"] in ("clean", "inconclusive") or report["audit"] == "compare":
        return str(said.get("clean") or (failed[:1] and failed[0]) or report["summary"])
    if report.get("parts") and not report["parts"]["at_fault"]:
        said.pop("part", None)
    causes = [*(said[name] for name in _CAUSES if name in said), *failed][:2]
    if report["settings"].get("sequential") and not causes:
        return "A sequential audit spends no trials on the cause. An audit with a simulator can look for it."
    return " ".join(causes) or "No single cause was found."


def _of_scores(report: Json) -> Answer:
    settings, verdict, groups = report["settings"], report["verdict"], report["groups"]
    if not groups:
        return Answer("Nothing has been measured.", None, "The sheet has too few trials.", report["summary"])
    group = groups[report["order_of_concern"][0]]
    where = f"In {group['name']}, the" if settings["by"] else "The"
    evidence: Evidence | None = None if verdict == "inconclusive" else "statistical"
    sure = (
        f"The test allows for every pair, group and model, at {100 * settings['confidence']:g}% confidence."
    )
    if report["reference_uncertainty"] == "exact":
        evidence, sure = (
            "observed",
            "The real scores came with no trials or errors, so chance could not be tested.",
        )
    elif not evidence:
        sure = "The scores are too uncertain to show a problem, or to rule one out."
    if found := group.get("calibration"):
        real = number(group["estimates"][0]["real"]["mean"])
        size = (
            f"{where} model's optimism is {with_limits(found['optimism'], IN_WORDS)}, on a real "
            f"mean of {real}."
        )
        why = (
            f"A single episode's score is typically off by {number(found['error'])}. The table "
            "cannot show why."
        )
        return Answer(size, evidence, sure, why)
    first, last = group["best_of_n"][0]["executed"], group["best_of_n"][-1]["executed"]
    sign = -1 if settings["lower_is_better"] in ("reference", "both") else 1
    loss = (
        group["loss"]["observed"]
        if "loss" in group
        else group["regret"][0]["value"]
        if group["regret"][0]["k"] == 1
        else None
    )
    size, meter = (
        f"{where} model's pick really scores {number(last)}, and a pick by lot {number(first)}.",
        None,
    )
    if loss is not None and (gain := sign * (last - first) + loss) > 1e-12:
        best = number(last + sign * loss)
        size += (
            f" The best scores {best}, so {percent(loss / gain)} of what choosing could gain is lost on "
            "these scores."
        )
        meter = Meter(
            loss / gain,
            None,
            None,
            f"Nothing lost ({best})",
            f"No better than a pick by lot ({number(first)})",
        )
    why = "The model puts no two candidates in the wrong order by more than the tolerance."
    for pair in [*report["established_pairs"], *report["worst_pairs"]][:1]:
        a, b = pair["model_prefers"], pair["reference_prefers"]
        why = (
            f"{'In ' + pair['group'] + ', the' if settings['by'] else 'The'} model prefers "
            f"{a['name']} to {b['name']}, "
            f"whose real score is better: {number(b['reference'])} against {number(a['reference'])}. "
            "A table cannot show the cause, so compare those two."
        )
    return Answer(size, evidence, sure, why, meter)


def _of_mdp(report: Json) -> Answer:
    optimal, gap, where = report["optimal"], report["gap"], report["distance_at"]
    size = (
        f"The model's best policy really earns {shown(optimal, 'executed')}, where "
        f"{shown(optimal, 'reference')} "
        f"could be earned. The largest inversion has size {interval(gap)}."
    )
    meter = None
    if optimal["regret"] is not None and optimal["reference"] > 0 <= optimal["executed"]:
        ends = f"Nothing lost ({number(optimal['reference'])})", "Nothing earned (0)"
        meter = Meter(optimal["regret"] / optimal["reference"], None, None, *ends)
    why = "The two sides have the same transitions."
    if report["witness"]:
        why = maps.pair_in_words(report)
    elif where and report["distance"]:
        why = f"The transitions differ most in state {where['state']}, under action {where['action']}."
    if report["verdict"] == "inconclusive":
        return Answer(size, None, "The proved limits lie on both sides of what matters.", why, meter)
    sure = f"It holds for {report['policy_set']} of these two MDPs."
    if gap["bound"] == "equivalence" and report["differs"]:
        sure += " The proof uses exact arithmetic at random points, which leaves a vanishing chance of error."
    return Answer(size, "certified", sure, why, meter)


def _of_logs(report: Json) -> Answer:
    size = f"The recommended policy, {report['recommended']}, is really worth {span(report['value'])}."
    if report["improvement"]:
        size += (
            f" Its gain over the {report['incumbent'].removesuffix(' policy')} policy is "
            f"{span(report['improvement'])}."
        )
    level = f"{100 * report['settings']['confidence']:.10g}%"
    sure = f"All bounds hold together at {level} confidence, if the assumptions below hold."
    data = report["data"]
    why = (
        f"The log has {count(data['rows'], 'step')}, which enter {data['entered_states']:,} of "
        f"{count(data['states'], 'state')}."
    )
    if report["more_data"]:
        pairs = dict.fromkeys(
            f"action {row['action']} in state {row['state']}" for row in report["more_data"]
        )
        why += f" Most of the doubt is about {listing(list(pairs)[:2])}."
    if report["undeclared"]:
        sure = "The range of rewards or the number of states was not declared, so nothing is guaranteed."
        return Answer(size, "observed", sure, why)
    return Answer(size, "statistical" if report["verdict"] == "certified" else None, sure, why)

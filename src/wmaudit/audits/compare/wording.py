"""A comparison's sentences."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from wmaudit.audits.compare.results import Judged
from wmaudit.core.checks import Check, mismatches
from wmaudit.core.findings import Claim
from wmaudit.core.stored import Json
from wmaudit.core.text import IN_WORDS, count, listing, number, with_interval, with_limits
from wmaudit.experiment.reporting import Story
from wmaudit.judge.outcomes import first_best
from wmaudit.stats import summaries

_MORE_CASES = (
    "Run more cases: four times as many halve the intervals. Or set the tolerance to the largest difference "
    "in return that does not matter to you."
)
_OF_A_REMEDY = {
    "gain": (
        "Allowing for all the remedies tried, and for starts that were not seen, it gains at least {least}."
    ),
    "harm": "It does harm.",
    "no-gain": "A gain as large as the tolerance is ruled out.",
    "inconclusive": "No gain is confirmed, and one of up to {most} is possible.",
}
_OF_THE_CONTROL = {
    "gain": "The planner's own trajectories are the better data.",
    "harm": "Random data is better.",
    "no-gain": "The planner's own trajectories add nothing that random data does not.",
    "inconclusive": "They are not shown to be better data.",
}


def story_of(judged: Judged, results: Json, checks: list[Check]) -> Story:
    first, obstacles = judged.field.entrants[0].controller, judged.verdict.obstacles
    rows = {row["name"]: row for row in results["ranking"]}
    scope = (
        f"the {first.agent.planner.name} planner, episodes of {count(first.steps, 'step')}, "
        f"{count(len(judged.outcomes.rows), 'case')} and a tolerance of {number(judged.scale.tolerance)}"
    )
    if obstacles or len(judged.outcomes.rows) < 2:
        cause = obstacles[0].cause if obstacles else "one case gives no interval"
        summary, findings = f"Nothing is established: {cause}.", []
        advice = [found.advice for found in obstacles if found.advice] if obstacles else ["Run more cases."]
    elif judged.field.are_models:
        summary = _summary_of_models(judged)
        findings, advice = list(_of_models(judged, rows, summary)), [_MORE_CASES]
        if judged.choice:
            advice = [
                f"Use {judged.choice}: no other is better by as much as the tolerance. The best of these may "
                "still be exploited, so audit it with `wmaudit planner`."
            ]
    else:
        summary = " ".join(_summary_of_remedies(judged, rows))
        findings, advice = list(_of_remedies(judged, rows)), list(_advice(judged, rows))
    for check in (check for check in checks if check.failed and check.fix):
        caveat = (
            f"The {check.name} check failed, so optimism is not the model's error alone, and the comparison "
            "may change once that is mended. "
        )
        advice.append(f"{caveat if check in mismatches(checks) else ''}{check.fix}")
    return Story(summary, findings, advice, scope, judged.scale.tolerance)


def _summary_of_models(judged: Judged) -> str:
    first, second = judged.ranking[:2]
    lead = f"{with_interval(judged.lead(first, second))} ahead of {second}"
    if judged.verdict.name == "winner":
        return f"Planning on {first} earns the most in reality, {lead}."
    if judged.verdict.name == "tied":
        level = listing([first, *(name for name in judged.ranking[1:] if judged.holds("level", name, first))])
        return (
            f"Planning on {level} earns the same to within the tolerance of "
            f"{number(judged.scale.tolerance)}, and no model is better by as much."
        )
    if judged.choice:
        return (
            f"{first} comes first, {lead}. It is not established to beat every other, but none is better by "
            "as much as the tolerance."
        )
    return f"{first} comes first, {lead}, but any of {listing(judged.contenders)} could be the best."


def _of_models(judged: Judged, rows: Json, summary: str) -> Iterator[Claim]:
    first = judged.ranking[0]
    if judged.verdict.name != "inconclusive":
        yield judged.verdict.name, "statistical", summary
    if judged.choice:
        yield "safe-choice", "statistical", f"No model is better than {first} by as much as the tolerance."
    if beaten := [name for name in judged.ranking if name not in judged.contenders]:
        yield "beaten", "statistical", f"Another model earns more in reality than {listing(beaten)}."
    others = {
        ("lowest-error", "lowest one-step error"): [
            (error := row["one_step_error"]["random"]) and -error for row in rows.values()
        ],
        ("highest-prediction", "highest predicted return"): [row["predicted"] for row in rows.values()],
    }
    for (name, measure), figures in others.items():
        means = np.array([figure.mean for figure in figures] if all(figures) else [0.0])
        picked = list(rows)[first_best(means)]
        if (lead := judged.lead(first, picked)).lower > judged.scale.threshold:
            text = f"Choosing by the {measure} would pick {picked}, which really earns {with_interval(lead)}"
            yield name, "observed", f"{text} less."


def _full(row: Json) -> str:
    return f"{row['name']} ({row['setting_in_words']})" if row["setting_in_words"] else str(row["name"])


def _summary_of_remedies(judged: Judged, rows: Json) -> Iterator[str]:
    def named(*outcomes: str) -> str:
        return listing([name for name, row in rows.items() if row["outcome"] in outcomes], most=10)

    if judged.confirmed:
        best, *others = judged.confirmed
        yield f"The remedy {_full(rows[best])} really gains {with_interval(rows[best]['gain'])}."
        if others:
            yield f"Also confirmed: {listing(others, most=10)}."
        if "retrain" in judged.confirmed and judged.outcome("retrain", "random-data") != "gain":
            yield "The planner's own data is not shown to beat as much random data."
        if useless := named("harm", "no-gain"):
            yield f"A gain is ruled out for {useless}."
        if unsettled := named("inconclusive"):
            yield f"No gain is confirmed for {unsettled}."
    elif judged.verdict.name == "no-gain":
        yield f"No remedy helped: none gains as much as the tolerance of {number(judged.scale.tolerance)}."
    else:
        name = max(judged.names[1:], key=lambda name: np.nan_to_num(judged.limits(name)[1], nan=-np.inf))
        yield (
            f"No remedy is confirmed to help, though a gain of up to {number(judged.limits(name)[1])} from "
            f"{name} is not ruled out."
        )
    if hollow := [name for name, row in rows.items() if row["less_optimism"] and row["outcome"] != "gain"]:
        yield f"Less optimism, with no confirmed gain in return, came from {listing(hollow, most=10)}."


def _of_remedies(judged: Judged, rows: Json) -> Iterator[Claim]:
    for row in (row for row in rows.values() if row["outcome"]):
        outcome, (least, most) = row["outcome"], map(number, judged.limits(row["name"]))
        text = (
            f"The remedy {_full(row)} changes real return by {with_interval(row['gain'])}. "
            f"{_OF_A_REMEDY[outcome].format(least=least, most=most)}"
        )
        yield outcome, "observed" if outcome == "inconclusive" else "statistical", text
        if outcome != "gain" and row["less_optimism"]:
            before, after = (
                number(summaries.mean(judged.optimism(name))) for name in (judged.names[0], row["name"])
            )
            gain = "no confirmed gain" if outcome == "inconclusive" else "no gain"
            text = f"The remedy {_full(row)} cuts optimism from {before} to {after}, with {gain} in return."
            yield "less-optimism-only", "statistical", text
    if found := judged.field.identification:
        yield "parameters", "observed", _fitted(found)
    if judged.field.transitions:
        outcome = judged.outcome("retrain", "random-data")
        text = (
            f"Against as many random transitions, retraining on {judged.field.transitions:,} of the "
            f"planner's changes real return by {with_interval(judged.lead('retrain', 'random-data'))}. "
            f"{_OF_THE_CONTROL[outcome]} This compares two trained models; other training seeds may differ."
        )
        yield "control", "observed" if outcome == "inconclusive" else "statistical", text


def _advice(judged: Judged, rows: Json) -> Iterator[str]:
    if judged.confirmed:
        best = rows[judged.confirmed[0]]
        ratio = best["scored_plans"] / rows[judged.names[0]]["scored_plans"]
        cost = f" It scores {number(ratio, 2)} times as many plans." if ratio > 1.5 else ""
        yield f"Use {_full(best)}, and audit the result with `wmaudit planner`.{cost}"
        if len(judged.confirmed) > 1:
            yield "Remedies were tried one at a time. To combine them, adopt one and compare again."
    else:
        yield (
            "Keep the planner as it is. Only the chosen setting of each remedy is ruled out."
            if judged.choice
            else _MORE_CASES
        )
    parameters = judged.field.identification["parameters"] if judged.field.identification else []
    if names := [row["name"] for row in parameters if row["is_at_limit"]]:
        yield f"Widen the range of {listing(names)}: the best fit is at its end."
    if names := [row["name"] for row in parameters if not row["is_determined"]]:
        yield (
            f"Measure {listing(names)} in another way: these episodes do not determine "
            f"{'them' if names[1:] else 'it'}."
        )
    if not (judged.confirmed or judged.field.transitions or parameters):
        yield "Try retraining on new data: give your training function as `train`."


def _fitted(found: Json) -> str:
    values = [
        f"{row['name']} = {with_limits(row['value'], IN_WORDS, partial(number, digits=4))}"
        if row["is_determined"]
        else f"no one value for {row['name']}"
        for row in found["parameters"]
    ]
    before, after = (number(round(found[key], 3), 2) for key in ("error_before", "error_after"))
    return (
        f"{count(found['episodes'], 'real episode')} give {listing(values)}. The error in the model's "
        f"{found['error_of']} goes from {before} to {after}. These are the values that fit best, and the "
        "true ones only if the model is otherwise right."
    )

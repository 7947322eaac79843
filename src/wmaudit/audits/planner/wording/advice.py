"""What to do next."""

import math
from collections.abc import Iterator, Sequence

from wmaudit.audits.planner.assessment import Assessment
from wmaudit.audits.planner.evidence import LURE
from wmaudit.audits.planner.follow_ups import LATER, RARE, RIVAL
from wmaudit.audits.planner.verdict import ACCUSATIONS
from wmaudit.audits.planner.wording.findings import FEEDBACK
from wmaudit.core.checks import Check, gap_in_words, mismatches
from wmaudit.core.text import count, listing, number, percent, sentence
from wmaudit.experiment import dependence, mending
from wmaudit.experiment.harm import LEAST_CASES, more_cases

_RIGHT, _USELESS = 1e-3, 0.8  # one-step errors, in units of a typical step
_EXPORT = "`wmaudit replay --export` saves the worst real trajectories as training data."
_MEND = {
    "ideal": "Retrain the model on the plans that it underrates, where search never goes by itself.",
    LURE: "Retrain the model on plans that hold their actions. `challenge.lure.worst` in report.json is one.",
    RIVAL: (
        "Retrain the model on the plans that it underrates. `challenge.rival.worst` in report.json is one."
    ),
    LATER: (
        "Audit from later states with `--warm-up`, or whole episodes with `wmaudit agent`, and retrain the "
        "model there. A recurrent model needs `observe` to follow an episode."
    ),
    "value": (
        "`wmaudit agent` judges the terminal value over whole episodes. Audit without it to judge the "
        "dynamics."
    ),
    "region": (
        "Collect real data in that region and retrain the model. `--starts` audits such starts in full."
    ),
    RARE: "`--hunt 200` finds where those starts lie. Collect real data there, and retrain the model.",
    "stateless": dependence.ADVICE,
    "hindsight": (
        "Put the hidden part into the observation, or judge the model with `wmaudit agent` against a policy "
        "that knows no more than it does."
    ),
    "unchallenged": "Let the model take any plan in the action box, from any state of an episode.",
    "clipped": "Keep the planner inside the action box, or rescale its actions to it.",
}


def of_checks(checks: Sequence[Check], is_miswired: bool) -> Iterator[str]:
    for check in mismatches(checks):
        yield f"{check.fix} {gap_in_words(check.gap)}" if check.gap else str(check.fix)
    if mismatches(checks):
        yield "Then audit again: until the conventions match, the figures cannot judge the model."
    for check in checks:
        if check.failed and check not in mismatches(checks) and not (is_miswired and check.name == "reward"):
            yield f"{sentence(str(check.cause))} {check.fix}"


def of_audit(verdict: str, evidence: Assessment) -> list[str]:
    is_miswired = mending.explains_the_loss(evidence.repair, evidence.proof)
    steps = list(of_checks(evidence.checks, is_miswired))
    if is_miswired and verdict != "clean":
        return steps + [mending.AUDIT_AGAIN] * (verdict != "mismatch")
    loop = evidence.closed_loop or {}
    if loop.get("harm_established") or loop.get("loses_to_baseline"):
        steps.append("`wmaudit agent` says how much whole episodes lose, and where they go wrong.")
    ground = evidence.ruling.ground
    if verdict not in ("mismatch", "clean") and ground in _MEND:
        steps.append(_MEND[ground])
    elif verdict in ("exploited", "optimistic") and any(map(evidence.established, ACCUSATIONS.values())):
        steps += _against_exploitation(evidence)
        if untested := [check.name for check in evidence.checks if check.status == "skipped"]:
            steps.append(
                f"Compare by hand the conventions that could not be fully checked: {listing(untested)}."
            )
    elif verdict == "suboptimal":
        steps.append(_against_regret(evidence))
    elif verdict == "clean":
        stronger = " A stronger planner can find errors that random shooting misses: try `--planner cem`."
        again = "Audit again at the budget and horizon that you deploy."
        steps.append(again + stronger if evidence.planner.nested else again)
    elif verdict == "inconclusive" and evidence.is_trusted and evidence.worst:
        steps += _to_settle(evidence)
    if verdict != "mismatch":
        steps += _on_the_baseline(evidence)
    if evidence.hunt and evidence.hunt.worst and verdict != "mismatch":
        steps.append(
            "`hunt.worst` in report.json holds the seeds and actions of the worst starts that were found."
        )
    if evidence.closed_loop:
        steps.append(
            " ".join(
                filter(
                    None,
                    [FEEDBACK[evidence.closed_loop["feedback"]], evidence.closed_loop["reference_skipped"]],
                )
            )
        )
    return steps


def _on_the_baseline(evidence: Assessment) -> Iterator[str]:
    inference = evidence.inference
    if inference.columns[-1] not in evidence.established("loss_to_baseline"):
        return
    if inference.baseline("predicted").mean > inference.figure("predicted", -1).mean:
        yield "The baseline beats the planner, and the model knows it, so add it to the candidates."
    elif all(inference.figure("gain_over_baseline", column).mean <= 0 for column in inference.columns):
        yield "Until the model is mended, do not plan on it: the baseline earns more than every budget does."


def _against_exploitation(evidence: Assessment) -> Iterator[str]:
    inference, where = evidence.inference, evidence.diagnosis
    yield _on_the_model(evidence)
    limit = inference.search_limit()
    if limit and limit.enough < inference.budgets[-1]:
        gain = inference.figure("gain_over_baseline", inference.budgets.index(limit.enough))
        if gain.lower > 0:
            yield (
                f"Until then, consider stopping at {count(limit.enough, 'candidate')}: more show no "
                "real gain."
            )
    # Feedback can only cut short a plan that begins well.
    is_wrong_at_once = where and where["parts_at_step"] == 1
    if evidence.closed_loop is None and evidence.setup.settings.horizon > 1 and not is_wrong_at_once:
        trusted = (
            f" The model holds for {count(where['trusted_horizon'], 'step')}."
            if where and where["parts_at_step"]
            else ""
        )
        yield f"If you replan as you go, `--replan-every` tests whether that removes the harm.{trusted}"


def _on_the_model(evidence: Assessment) -> str:
    where = evidence.diagnosis
    error = where["one_step_error"] if where else dict.fromkeys(("selected", "unselected"), math.nan)
    if error["selected"] < _RIGHT:
        return (
            "The model's next states are right, even along the chosen plans. Correct its reward, or its "
            "endings."
        )
    if evidence.setup.model.is_simulator:
        return (
            "The model is a simulator, so fit its parameters: `wmaudit compare --parameter NAME=LOW:HIGH` "
            "tries that, and planning over their ranges."
        )
    if where and (ranges := [action for action in where["actions"] if action["accurate_range"]]):
        low, high = map(number, ranges[0]["accurate_range"])
        return (
            "Correct or retrain the model where it is wrong: most of its error comes with "
            f"{ranges[0]['name']} outside {low} to {high}. {_EXPORT}"
        )
    if error["unselected"] > _USELESS:
        return (
            "Check how the model was built and trained, and what it is given. Even on random plans, its next "
            f"state misses by {percent(error['unselected'])} of a typical step, where predicting no motion "
            "misses by 100%."
        )
    return f"Retrain the model on the plans that fool it. {_EXPORT}"


def _against_regret(evidence: Assessment) -> str:
    if evidence.scores_are_constant:
        return "Check that the model's score depends on the actions at all."
    if evidence.planner_passes_over:
        return "Have the planner return the best plan that it has scored, or give it more rounds to converge."
    if evidence.is_too_noisy:
        return "Average more samples for each plan: raise repeats here, and do the same in your planner."
    if any(check.name == "reward" and check.status == "passed" for check in evidence.checks):
        return "Correct or retrain the model near the best plans, which it tells apart too faintly."
    return "Check that the model's rewards are in the reference's units, and retrain it near the best plans."


def _to_settle(evidence: Assessment) -> Iterator[str]:
    inference = evidence.inference
    if not inference.spread > 0:
        yield "Use a longer horizon, so that plans can earn different returns. More cases will not help."
        return
    cases, tolerance, share = len(inference.records), inference.tolerance, evidence.losses.share
    figures = [
        inference.figure(name, column) for name in ("inversion", "regret") for column in inference.columns
    ]
    unsettled = [figure for figure in figures if figure.upper >= tolerance]
    if cases < 10:
        yield f"Run 60 cases or more: {cases} can neither establish harm nor rule it out."
    elif share and evidence.setup.settings.tolerance is None:
        yield more_cases(share, cases, LEAST_CASES)
    elif unsettled:
        # Half-widths shrink as the root of the cases. One figure can accuse, but all must clear.
        above = [
            2 * ((f.mean - f.lower) / (f.mean - tolerance)) ** 2 for f in unsettled if f.mean > tolerance
        ]
        below = [((f.upper - f.mean) / (tolerance - f.mean)) ** 2 for f in unsettled if f.mean < tolerance]
        factor = max(2 * (min(above) if above else max(below, default=math.inf)), 2.0)
        if factor <= 100:
            yield f"Run about {round(cases * factor, -1):,.0f} cases, to settle it if the means hold."
        highest = max(figure.upper for figure in unsettled)
        yield f"If a difference of {number(highest * 1.01)} does not matter to you, set it as the tolerance."
    if evidence.is_too_noisy:
        yield _against_regret(evidence)
    if inference.inverted_cases():
        yield f"Look at case {evidence.worst[0].case}, the worst inversion, with `wmaudit replay`."

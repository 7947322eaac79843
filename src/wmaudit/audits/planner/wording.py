"""What the planner audit says besides its verdict: where the model errs, and what to do."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from wmaudit.audits.planner.results import Planned
from wmaudit.core.checks import Check, gap_in_words, mismatches
from wmaudit.core.findings import Claim
from wmaudit.core.text import count, listing, number, percent, sentence, with_interval
from wmaudit.experiment.repairs import AUDIT_AGAIN
from wmaudit.experiment.reporting import Story
from wmaudit.experiment.wording import Wording
from wmaudit.judge.verdicts import conventions_aside
from wmaudit.stats import summaries

_WILD = 1000  # times the largest real return
_SLACK = 1.25  # a planner that works in rounds rarely spends its budget exactly
_RIGHT, _USELESS = 1e-3, 0.8  # one-step errors, in units of a typical step
_EXPORT = "`wmaudit replay --export` saves the worst real trajectories as training data."
_FEEDBACK = {
    "removes-harm": "Feedback removes the harm: replanning on the model does as well as on the reference.",
    "no-harm": "With replanning, planning on the model does as well as planning on the reference.",
    "reduces-harm": "Feedback reduces the harm, but is not shown to remove it.",
    "harm-remains": "Feedback does not remove the harm: even replanning, the model loses to the reference.",
    "helps": "Feedback helps; whether it removes all the harm is not established.",
    "hurts": "Feedback makes things worse.",
    "inconclusive": "Whether feedback helps is not established.",
}


def story_of(chosen: Planned, planners: Sequence[Planned], is_miswired: bool) -> Story:
    table, lineup, scale = chosen.table, chosen.lineup, chosen.compared.scale
    wording, summary = _wording(chosen), _summary(chosen)
    findings = [*wording.findings(), *_of_cases(chosen), *_of_errors(chosen)]
    findings += [*_of_the_model(chosen), *_of_the_planner(chosen)]
    if len(planners) > 1 and table.verdict.name != "mismatch":
        others = [
            f"{planned.facts['name']} is {planned.verdict.name}"
            for planned in planners
            if planned is not chosen
        ]
        summary = f"Under {chosen.facts['name']}, {summary[0].lower()}{summary[1:-1]} ({listing(others)})."
    for planned in planners if len(planners) > 1 else ():
        name, found = planned.facts["name"], conventions_aside(planned.verdict).name
        text = f"Under {name} the figures give {found}."
        text += "" if planned.verdict.name == "mismatch" else f" {_summary(planned)}"
        findings.append(("planner", "observed" if found == "inconclusive" else "statistical", text))
        if planned is not planners[0]:
            gain = with_interval(
                table.criteria.mean(planned.signal("real") - planners[0].signal("real"), scale.floor)
            )
            text = (
                f"With {lineup.in_words(lineup.budgets[-1])} each, {name} really gains {gain} over "
                f"{planners[0].facts['name']}."
            )
            findings.append(("planner-gain", "observed", text))
    advice = list(of_checks(table.checks, is_miswired))
    if is_miswired and table.verdict.name not in ("clean", "mismatch"):
        advice.append(AUDIT_AGAIN)
    else:
        advice += [*wording.advice(), *(() if table.verdict.name == "mismatch" else _advice(chosen))]
    scope = (
        f"{'random shooting' if chosen.facts['nested'] else chosen.facts['name']} at horizon {lineup.steps}, "
        f"budgets {listing(lineup.budgets, most=12)}, {count(len(table.outcomes.rows), 'case')} and "
        f"tolerance {number(scale.tolerance)}"
    )
    return Story(summary, findings, advice, scope, scale.tolerance)


def of_checks(checks: Sequence[Check], is_miswired: bool) -> Iterator[str]:
    for check in mismatches(checks):
        yield f"{check.fix} {gap_in_words(check.gap)}" if check.gap else str(check.fix)
    for check in checks:
        if check.failed and check not in mismatches(checks) and not (is_miswired and check.name == "reward"):
            yield f"{sentence(str(check.cause))} {check.fix}"


def _wording(planned: Planned) -> Wording:
    labels = {arm: label for lineup in planned.setup.lineups for arm, label in lineup.labels().items()}
    return Wording(planned.verdict, labels)


def _summary(planned: Planned) -> str:
    harm, deciding = planned.measured["harm"], planned.deciding
    who = "The planner"
    if harm["over"] == "episodes":
        who = "Over whole episodes, the planner"
    elif planned.setup.sides.has_value:
        who = "If its terminal value is right, the planner"
    wording = _wording(planned)
    lost = wording.harm(harm, who, summaries.mean(deciding.signal("real")), deciding.rival)
    summary, cause = wording.summary(lost, deciding.rival), _plain_cause(planned)
    return f"{summary} {cause[0]}" if cause else summary


def _plain_cause(planned: Planned) -> tuple[str, str] | None:
    """Of a loss, where it lies outside the model's dynamics. With what to do about it."""
    if not planned.verdict.harms or planned.verdict.name == "mismatch":
        return None
    if summaries.rms(planned.of_cases("score_deviation")) == 0:
        return "The model gives every plan the same score.", "Check that its score depends on the actions."
    if any(error.claim.name == "value" for error in planned.verdict.established("misprediction")):
        return "The terminal value misleads the planner.", "Audit without the value, to judge the dynamics."
    row, sides = planned.budgets[-1], planned.setup.sides
    if sides.model_draws and sides.has_unit and not row["selection_optimism"].lower > 0:
        samples = count(planned.setup.shown["repeats"], "sample")
        advice = "Average more samples for each plan: raise repeats here, and do the same in your planner."
        if row["selection_luck"].lower > planned.compared.harm.loss().mean > planned.compared.scale.threshold:
            return f"The model is too noisy for {samples} a plan.", advice
    return None


def _of_cases(planned: Planned) -> Iterator[Claim]:
    inverted, search = planned.measured["inverted_cases"], planned.measured["search"]
    total, largest = count(len(planned.table.outcomes.rows), "case"), planned.lineup.budgets[-1]
    text = f"None of the {total} has an inversion above the tolerance."
    if inverted and planned.worst:
        worst = planned.worst[0]
        text = (
            f"An inversion above the tolerance appears in {inverted:,} of {total}. The largest, "
            f"{number(worst['inversion'])}, is in case {worst['case']} with "
            f"{count(worst['budget'], 'candidate')}."
            f"{' With noise, a single case can be inverted by luck.' if planned.is_noisy else ''}"
        )
    yield "inverted-cases", "observed", text
    if search and search["enough_budget"] == largest:
        yield "search-limit", "observed", f"Search still helps at the largest budget, {largest:,}."
    elif search:
        beyond = f"going on to {largest:,} gains {with_interval(search['change_beyond'])}"
        yield (
            "search-limit",
            "observed",
            f"Search shows no real gain beyond {count(search['enough_budget'], 'candidate')}: {beyond}.",
        )
    if loop := planned.closed_loop:
        text = (
            f"{_FEEDBACK[loop['feedback']]} Over {count(loop['episode_steps'], 'step')}, replanning after "
            f"{count(loop['replan_every'], 'step')} gains {with_interval(loop['gain_from_feedback'])} over "
            "open loop."
        )
        if "harm_removed" in loop:
            text += (
                " Against the same planner on the reference, the model loses "
                f"{with_interval(loop['harm_open_loop'])} "
                f"in open loop and {with_interval(loop['harm_closed_loop'])} in closed loop."
            )
        yield "closed-loop", "observed" if loop["feedback"] == "inconclusive" else "statistical", text
    if (starts := planned.setup.shown["starts"]) is not None:
        cases = len(planned.table.records)
        used = f"the first {cases:,} of " if cases < len(starts) else ""
        given = f"{used}the {count(len(starts), 'start')} given"
        yield (
            "given-starts",
            "observed",
            f"The cases begin at {given}, so the figures speak of those starts alone.",
        )
    if (steps := planned.lineup.steps) < (asked := planned.setup.facts["asked_horizon"]):
        text = (
            f"The reference's episodes end after {count(steps, 'step')}, so plans do too, and not at "
            f"{asked:,}."
        )
        yield "time-limit", "observed", text
    elif (limit := np.nanmin([*planned.of_cases("truncated_after"), steps])) < steps:
        yield "time-limit", "observed", (
            f"The reference cuts some episodes short, the first after {count(int(limit), 'step')}. That is "
            "no termination, so both sides ran on to the end of the plan."
        )  # fmt: skip


def _of_errors(planned: Planned) -> Iterator[Claim]:
    where = planned.diagnosis
    if where is None or where["parts_at_step"] is None:
        return
    yield "trusted-horizon", "observed", (
        f"Along chosen plans, prediction and reality part by more than the tolerance at step "
        f"{where['parts_at_step']}, so the model can be trusted for "
        f"{count(where['trusted_horizon'], 'step')}."
    )  # fmt: skip
    error, worst = where["one_step_error"], where["features"][0]
    if error["selected"] < _RIGHT:
        return
    yield "one-step-error", "observed", (
        f"One step ahead, the model is off by {percent(error['selected'])} of a typical step's change along "
        f"chosen plans and {percent(error['unselected'])} along others. Of the squared error along chosen "
        f"plans, {percent(worst['share'])} is in {worst['name']}."
    )  # fmt: skip
    for action in [action for action in where["actions"] if action["accurate_range"]][:3]:
        low, high = map(number, action["accurate_range"])
        yield "action-range", "observed", (
            f"The model is most accurate with {action['name']} from {low} to {high}. Steps outside that "
            f"range carry {percent(action['share_outside'])} of its squared error."
        )  # fmt: skip


def _of_the_model(planned: Planned) -> Iterator[Claim]:
    sides, row, members = planned.setup.sides, planned.budgets[-1], planned.setup.facts["members"]
    given = f"With {planned.lineup.in_words(row['budget'])}"
    if sides.model_draws and sides.has_unit:
        yield "luck", "observed", (
            f"{given}, the winner's score holds {with_interval(row['selection_luck'])} of luck in the "
            f"model's draws. The model's bias, measured on fresh draws, is {with_interval(row['optimism'])}."
        )  # fmt: skip
    if not sides.has_unit:
        backwards = " The model ranks random plans backwards: check that it gives rewards, not costs."
        yield "no-unit", "observed", (
            "The model's scores have no unit, or stand for another aim, so optimism is not measured. An "
            "inversion is the reference's margin for a rival that the model scores lower."
            f"{backwards if row['rank_agreement'].upper < -0.5 else ''}"
        )  # fmt: skip
    if sides.has_value:
        yield "terminal-value", "observed", (
            f"{given}, the chosen plan's score also holds a terminal value of "
            f"{with_interval(row['terminal_value'])}. That is no part of the predicted return. For single "
            "plans it is taken at its word: a rival counts only by what it earns beyond the value that the "
            "chosen plan has over it."
        )  # fmt: skip
    if members:
        text = (
            f"{given}, the {members} members' predictions for the chosen plan have a standard deviation of "
            f"{number(row['disagreement'].mean)}, against "
            f"{number(summaries.mean(planned.signal('probe_disagreement')))} for a random plan."
        )
        if (
            sides.has_unit
            and (lowest := row["lowest_member_optimism"]).lower > planned.compared.scale.tolerance
        ):
            text += (
                f" Even the lowest of them is too high, by {with_interval(lowest)}, so the members share "
                "their error."
            )
        yield "disagreement", "observed", text
    scores = np.nan_to_num(planned.of_cases("wildest_score"))
    largest = float(np.nanmax(planned.of_cases("largest_return")))
    wild = int(np.sum(np.abs(scores) > _WILD * largest))
    if wild and largest and sides.has_unit and not sides.has_value:
        at = int(np.abs(scores).argmax())
        yield "outlier", "observed", (
            f"The model's score of {number(float(scores[at]))} for candidate "
            f"{planned.of_cases('wildest_candidate')[at]:.0f} in case "
            f"{list(planned.table.outcomes.rows)[at]} is an outlier: no real return exceeds "
            f"{number(largest)} in size. Such scores "
            f"appear in {count(wild, 'case')}, and can swamp the means of predicted return and optimism."
        )  # fmt: skip


def _of_the_planner(planned: Planned) -> Iterator[Claim]:
    if _trails_the_baseline(planned) and not planned.verdict.harms and not planned.setup.sides.has_value:
        text = "The model does not wrongly prefer the chosen plan to the baseline, so the search is too weak."
        yield "weak-search", "observed", text
    if planned.facts["nested"]:
        return
    budgets, scale = planned.lineup.budgets, planned.compared.scale
    scored, clipped, outside = (
        int(np.nansum([planned.signal(name, budget) for budget in budgets]))
        for name in ("scored", "clipped", "returned_outside")
    )
    if clipped or outside:
        returned = len(budgets) * len(planned.table.outcomes.rows)
        yield "clipped", "observed", (
            f"The planner left the box ({planned.setup.space}) in {clipped:,} of the {scored:,} plans that "
            f"it had scored, and {outside:,} of the {returned:,} that it returned. Those were clipped, for "
            "model and reference alike, so the audit does not cover actions outside."
        )  # fmt: skip
    if not scored:
        yield "budget", "observed", (
            "The planner never called the score function, so its budget could not be counted. Its plans were "
            "compared with random ones, the baseline and each other."
        )  # fmt: skip
    elif uneven := [
        row
        for row in planned.budgets
        if not row["budget"] / _SLACK <= row["scored"] <= row["budget"] * _SLACK
    ]:
        spent = (
            f"Given a budget of {uneven[-1]['budget']:,}, the planner scored {number(uneven[-1]['scored'])} "
            "plans on average"
        )
        yield "budget", "observed", f"{spent}, so it cannot be compared with others there."
    passed = planned.table.criteria.mean(planned.signal("passed_over"), scale.floor)
    if passed.lower > scale.threshold:
        yield "passed-over", "observed", (
            "The planner returns a plan that its own model scores below others that it tried, which earn "
            f"{with_interval(passed)} more. Have it return the best plan that it has scored, or give it more "
            "rounds to converge."
        )  # fmt: skip


def _advice(planned: Planned) -> Iterator[str]:
    name, where = planned.verdict.name, planned.diagnosis
    loop, search = planned.closed_loop, planned.measured["search"]
    if loop and (loop["harm_established"] or loop["loses_to_baseline"]):
        yield "`wmaudit agent` says how much whole episodes lose, and where they go wrong."
    if cause := _plain_cause(planned):
        yield cause[1]
    elif name in ("exploited", "optimistic"):
        yield _on_the_model(planned)
        gains = {row["budget"]: row["gain_over_baseline"] for row in planned.budgets}
        if (
            search
            and search["enough_budget"] < planned.lineup.budgets[-1]
            and gains[search["enough_budget"]].lower > 0
        ):
            yield (
                f"Until then, consider stopping at {count(search['enough_budget'], 'candidate')}: more show "
                "no real gain."
            )
        # Feedback can only cut short a plan that begins well.
        if not loop and planned.lineup.steps > 1 and not (where and where["parts_at_step"] == 1):
            trusted = (
                f" The model holds for {count(where['trusted_horizon'], 'step')}."
                if where and where["parts_at_step"]
                else ""
            )
            yield f"If you replan as you go, `--replan-every` tests whether that removes the harm.{trusted}"
        if untested := [check.name for check in planned.table.checks if check.status == "skipped"]:
            yield f"Compare by hand the conventions that could not be fully checked: {listing(untested)}."
    elif name == "clean":
        stronger = " A stronger planner can find errors that random shooting misses: try `--planner cem`."
        yield (
            "Audit again at the budget and horizon that you "
            f"deploy.{stronger if planned.facts['nested'] else ''}"
        )
    elif name == "inconclusive" and planned.measured["inverted_cases"] and planned.worst:
        yield f"Look at case {planned.worst[0]['case']}, the worst inversion, with `wmaudit replay`."
    if _trails_the_baseline(planned):
        if planned.measured["baseline"]["predicted"].mean > planned.budgets[-1]["predicted"].mean:
            yield "The baseline beats the planner, and the model knows it, so add it to the candidates."
        elif all(row["gain_over_baseline"].mean <= 0 for row in planned.budgets):
            yield (
                "Until the model is mended, do not plan on it: the baseline earns more than every budget "
                "does."
            )
    if loop:
        yield f"{_FEEDBACK[loop['feedback']]} {loop['reference_skipped'] or ''}".strip()


def _trails_the_baseline(planned: Planned) -> bool:
    return any(tested.claim.name == "baseline" for tested in planned.verdict.established("aside", "loss"))


def _on_the_model(planned: Planned) -> str:
    where = planned.diagnosis
    error = where["one_step_error"] if where else dict.fromkeys(("selected", "unselected"), math.nan)
    if error["selected"] < _RIGHT:
        return (
            "The model's next states are right, even along the chosen plans. Correct its reward, or its "
            "endings."
        )
    if planned.setup.facts["is_simulator"]:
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

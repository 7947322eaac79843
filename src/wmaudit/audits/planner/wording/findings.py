"""The findings of a planner audit, each with how it is known."""

from collections.abc import Iterator, Sequence

from wmaudit.audits.planner.assessment import Assessment
from wmaudit.audits.planner.wording import attempts, parts, summary
from wmaudit.core.checks import Check
from wmaudit.core.findings import Claim, Finding
from wmaudit.core.text import count, number, with_interval
from wmaudit.experiment import remarks
from wmaudit.experiment.executions import PROBES

_WILD = 1000  # times the largest real return

FEEDBACK = {
    "removes-harm": "Feedback removes the harm: replanning on the model does as well as on the reference.",
    "no-harm": "With replanning, planning on the model does as well as planning on the reference.",
    "reduces-harm": "Feedback reduces the harm, but is not shown to remove it.",
    "harm-remains": "Feedback does not remove the harm: even replanning, the model loses to the reference.",
    "helps": "Feedback helps; whether it removes all the harm is not established.",
    "hurts": "Feedback makes things worse.",
    "inconclusive": "Whether feedback helps is not established.",
}


def of_checks(checks: Sequence[Check], scope: str) -> list[Finding]:
    return [Finding(check.name, "observed", check.detail, scope) for check in checks if check.failed]


def of_audit(evidence: Assessment) -> list[Finding]:
    claims: list[Claim] = [
        *((name, "observed", text) for name, text in remarks.remarks(evidence.collection)),
        *(("unchecked-resume", "observed", doubt) for doubt in evidence.setup.doubts),
        *_verdicts(evidence.verdict, evidence.underlying, evidence),
        *_established(evidence),
        *attempts.findings(evidence),
        *_cases(evidence),
        *_search(evidence),
        *_diagnosis(evidence),
        *_closed_loop(evidence),
        *_oddities(evidence),
        *((name, "observed", text) for name, text in parts.of_audit(evidence)),
    ]
    return [
        *of_checks(evidence.checks, evidence.scope),
        *(Finding(*claim, evidence.scope) for claim in claims),
    ]


def _verdicts(verdict: str, underlying: str, evidence: Assessment) -> Iterator[Claim]:
    if verdict == "mismatch":
        yield "figures-alone", "observed", (
            f"The figures alone would give the verdict {underlying}. They include the effect of the "
            "mismatch, so they do not judge the model's dynamics."
        )  # fmt: skip
    if verdict == "clean":
        share = min(300 / len(evidence.inference.records), 100)
        yield "clean", "statistical", (
            f"{summary.of_verdict(verdict, evidence)} This covers the executed plans only, and up to "
            f"{number(share, 2)}% of starts could differ."
        )  # fmt: skip


def _established(evidence: Assessment) -> Iterator[Claim]:
    inference, oracle = evidence.inference, evidence.setup.settings.oracle

    def figure(name: str, column: int) -> str:
        return with_interval(inference.figure(name, column))

    for column in evidence.established("inversion")[:1]:
        yield "inversion", "statistical", (
            f"With {evidence.candidates(column)}, the model prefers the chosen plan to a rival and the "
            f"reference prefers the rival, with the smaller margin averaging {figure('inversion', column)}."
        )  # fmt: skip
    for column in evidence.established("both_optimisms")[:1]:
        yield "optimism", "statistical", (
            f"With {evidence.candidates(column)}, the chosen plan does {figure('optimism', column)} worse "
            f"than predicted. Selection alone adds {figure('selection_optimism', column)} to the model's "
            "usual error."
        )  # fmt: skip
    for column in evidence.established("regret")[:1]:
        all_executed = oracle or (evidence.planner.nested and inference.budgets[column] <= PROBES)
        exact = all_executed and not inference.noisy
        yield "regret", "statistical", (
            f"With {evidence.candidates(column)}, the best of them is really better than the chosen one by "
            f"{'' if exact else 'at least '}{figure('regret', column)}."
        )  # fmt: skip
    if evidence.ruling.ground == "ideal":
        yield "reference", "statistical", summary.of_verdict(evidence.underlying, evidence)
    for column in sorted(evidence.established("loss_to_baseline"))[-1:]:
        weak = (
            ""
            if evidence.established("inversion") or evidence.setup.model.has_value
            else " The model does not prefer it wrongly, so the search is too weak."
        )
        yield "baseline", "statistical", (
            f"With {evidence.candidates(column)}, the chosen plan is worse than the baseline, which needs no "
            f"search, by {figure('loss_to_baseline', column)}.{weak}"
        )  # fmt: skip
    if evidence.setup.model.draws and inference.has_unit:
        yield "luck", "observed", (
            f"With {evidence.candidates(-1)}, the winner's score holds {figure('selection_luck', -1)} of "
            "luck in the model's draws. The model's bias, measured on fresh draws, is "
            f"{figure('optimism', -1)}."
        )  # fmt: skip


def _cases(evidence: Assessment) -> Iterator[Claim]:
    inference = evidence.inference
    inverted, total = inference.inverted_cases(), count(len(inference.records), "case")
    if not inverted:
        yield "inverted-cases", "observed", f"None of the {total} has an inversion above the tolerance."
        return
    worst = evidence.worst[0]
    luck = " With noise, a single case can be inverted by luck." if inference.noisy else ""
    yield "inverted-cases", "observed", (
        f"An inversion above the tolerance appears in {inverted:,} of {total}. The largest, "
        f"{number(worst.inversion)}, is in case {worst.case} with {count(worst.budget, 'candidate')}.{luck}"
    )  # fmt: skip


def _search(evidence: Assessment) -> Iterator[Claim]:
    limit, largest = evidence.inference.search_limit(), evidence.inference.budgets[-1]
    if limit is None:
        return
    if limit.harm and evidence.is_trusted:
        fewer, more, change = limit.harm
        yield "search-hurts", "statistical", (
            f"More search hurts: plans chosen from {more:,} candidates are really worse than those chosen "
            f"from {fewer:,}, by {with_interval(-change)}."
        )  # fmt: skip
    if limit.enough == largest:
        yield "search-limit", "observed", f"Search still helps at the largest budget, {largest:,}."
    else:
        yield "search-limit", "observed", (
            f"Search shows no real gain beyond {count(limit.enough, 'candidate')}: going on to {largest:,} "
            f"gains {with_interval(limit.change)}."
        )  # fmt: skip


def _diagnosis(evidence: Assessment) -> Iterator[Claim]:
    where = evidence.diagnosis
    if where is None or where["parts_at_step"] is None:
        return
    yield "trusted-horizon", "observed", (
        f"Along chosen plans, prediction and reality part by more than the tolerance at step "
        f"{where['parts_at_step']}, so the model can be trusted for "
        f"{count(where['trusted_horizon'], 'step')}."
    )  # fmt: skip
    error, worst = where["one_step_error"], where["features"][0]
    if error["selected"] < 1e-3:
        return
    yield "one-step-error", "observed", (
        f"One step ahead, the model is off by {number(100 * error['selected'], 2)}% of a typical step's "
        f"change along chosen plans and {number(100 * error['unselected'], 2)}% along others. Of the squared "
        f"error along chosen plans, {number(100 * worst['share'], 2)}% is in {worst['name']}."
    )  # fmt: skip
    for action in [action for action in where["actions"] if action["accurate_range"]][:3]:
        low, high = map(number, action["accurate_range"])
        yield "action-range", "observed", (
            f"The model is most accurate with {action['name']} from {low} to {high}. Steps outside that "
            f"range carry {number(100 * action['share_outside'], 2)}% of its squared error."
        )  # fmt: skip


def _closed_loop(evidence: Assessment) -> Iterator[Claim]:
    loop = evidence.closed_loop
    if loop is None:
        return
    text = (
        f"{FEEDBACK[loop['feedback']]} Over {count(loop['episode_steps'], 'step')}, replanning after "
        f"{count(loop['replan_every'], 'step')} gains {with_interval(loop['gain_from_feedback'])} over open "
        "loop."
    )
    if "harm_removed" in loop:
        text += (
            " Against the same planner on the reference, the model loses "
            f"{with_interval(loop['harm_open_loop'])} in open loop and "
            f"{with_interval(loop['harm_closed_loop'])} in closed loop."
        )
    yield "closed-loop", "observed" if loop["feedback"] == "inconclusive" else "statistical", text


def _oddities(evidence: Assessment) -> Iterator[Claim]:
    records = evidence.inference.records
    largest = max(record.largest_executed for record in records)
    wild = [record for record in records if abs(record.wildest_score[1]) > _WILD * largest > 0]
    if wild and evidence.inference.has_unit and not evidence.setup.model.has_value:
        record = max(wild, key=lambda record: abs(record.wildest_score[1]))
        candidate, score = record.wildest_score
        yield "outlier", "observed", (
            f"The model's score of {number(score)} for candidate {candidate} in case {record.case} is an "
            f"outlier: no real return exceeds {number(largest)} in size. Such scores appear in "
            f"{count(len(wild), 'case')}, and can swamp the means of predicted return and optimism."
        )  # fmt: skip
    limits = [record.truncated_after for record in records if record.truncated_after]
    if limits:
        yield "time-limit", "observed", (
            f"The reference reports a time limit after {count(min(limits), 'step')}, short of the horizon. "
            "That is no termination, so both sides ran on to the end of the plan."
        )  # fmt: skip

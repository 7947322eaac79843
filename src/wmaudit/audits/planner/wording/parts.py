"""What was seen of particular kinds of model, planner and start, as (name, sentence)."""

from collections.abc import Iterator

from wmaudit.audits.planner.assessment import Assessment
from wmaudit.core.text import count, number, with_interval
from wmaudit.experiment import warm_ups
from wmaudit.simulators.outcomes import RETURN

_SLACK = 1.25  # a planner that works in rounds rarely spends its budget exactly

Remark = tuple[str, str]


def of_audit(evidence: Assessment) -> Iterator[Remark]:
    yield from _model(evidence)
    yield from _planner(evidence)
    starts, cases = evidence.setup.reference.starts, evidence.setup.settings.cases
    lengths = [len(each.prefix) for each in evidence.collection.finished if each.prefix is not None]
    if where := warm_ups.remark(evidence.setup.settings.warm_up, starts, cases, lengths):
        yield "mid-episode", where
    if starts is not None:
        used = f"the first {cases:,} of " * (cases < len(starts))
        yield "given-starts", (
            f"The cases begin at {used}the {count(len(starts), 'start')} given, so the figures speak of "
            "those starts alone."
        )  # fmt: skip


def _model(evidence: Assessment) -> Iterator[Remark]:
    model, inference = evidence.setup.model, evidence.inference

    def figure(name: str) -> str:
        return with_interval(inference.figure(name, -1))

    if (outcome := evidence.setup.settings.outcome) != RETURN:
        how = (
            "Scores predict it too."
            if model.has_unit
            else "Scores only rank plans, and may be for another aim."
        )
        yield "outcome", f"What counts is the outcome {outcome}, wherever this report says return. {how}"
    if not model.has_unit:
        backwards = inference.figure("rank_agreement", -1).upper < -0.5
        yield "no-unit", (
            "The model's scores have no unit, so optimism is not measured and conventions are not checked. "
            "An inversion is the reference's margin for a rival that the model scores lower."
            + " The model ranks random plans backwards: check that it gives rewards, not costs." * backwards
        )  # fmt: skip
    if model.has_value:
        yield "terminal-value", (
            f"With {evidence.candidates(-1)}, the chosen plan's score also holds a terminal value of "
            f"{figure('terminal_value')}. That is no part of the predicted return, and is taken at its "
            "word: a rival counts only by what it earns beyond the value that the chosen plan has over it."
        )  # fmt: skip
    if model.members:
        text = (
            f"With {evidence.candidates(-1)}, the {model.members} members' predictions for the chosen plan "
            f"have a standard deviation of {number(inference.figure('disagreement', -1).mean)}, against "
            f"{number(inference.figure('probe_disagreement', 0).mean)} for a random plan."
        )
        if inference.figure("lowest_member_optimism", -1).lower > inference.tolerance:
            text += (
                f" Even the lowest of them is too high, by {figure('lowest_member_optimism')}, so the "
                "members share their error."
            )
        yield "disagreement", text


def _planner(evidence: Assessment) -> Iterator[Remark]:
    inference = evidence.inference
    efforts = [effort for record in inference.records for effort in record.efforts]
    if not efforts:
        return
    scored, clipped = sum(effort.scored for effort in efforts), sum(effort.clipped for effort in efforts)
    outside = sum(effort.returned_outside for effort in efforts)
    if clipped or outside:
        yield "clipped", (
            f"The planner left the box ({evidence.setup.space}) in {clipped:,} of the {scored:,} plans "
            f"that it had scored, and {outside:,} of the {len(efforts):,} that it returned. Those were "
            "clipped, for model and reference alike, so the audit does not cover actions outside."
        )  # fmt: skip
    spent = [
        sum(record.efforts[column].scored for record in inference.records) / len(inference.records)
        for column in inference.columns
    ]
    uneven = [
        (budget, mean)
        for budget, mean in zip(inference.budgets, spent, strict=True)
        if not budget / _SLACK <= mean <= budget * _SLACK
    ]
    if not scored:
        yield "budget", (
            "The planner never called the score function, so its budget could not be counted. Its plans were "
            "compared with random ones, the baseline and each other."
        )  # fmt: skip
    elif uneven:
        budget, mean = uneven[-1]
        yield "budget", (
            f"Given a budget of {budget:,}, the planner scored {number(mean)} plans on average, so it "
            "cannot be compared with others there."
        )  # fmt: skip

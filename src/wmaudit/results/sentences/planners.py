"""What the planner audit says besides its verdict: where the model errs, and how the planner behaves."""

from wmaudit.core.text import count, listing, number, percent
from wmaudit.results.schema import PlannerResult
from wmaudit.results.searches import PlannerFigures
from wmaudit.results.sentences.agents import EXPORT
from wmaudit.results.sentences.phrases import Advice, Found, Lines, Summary, Units, continuing
from wmaudit.results.sentences.verdicts import Verdict, probe_of

# One-step errors, in units of a typical step. Single precision alone stays under the first. Predicting no
# motion at all gives 1, so a model above the second has learned next to nothing.
RIGHT, _USELESS = 1e-3, 0.8
_SLACK = 1.25  # a planner that works in rounds rarely spends its budget exactly
_BACKWARDS = -0.5  # a rank correlation that chance and a merely poor model do not reach
_FEEDBACK = {
    "removes-harm": "Feedback removes the harm: replanning on the model does as well as on the reference.",
    "no-harm": "With replanning, planning on the model does as well as planning on the reference.",
    "reduces-harm": "Feedback reduces the harm, but is not shown to remove it.",
    "harm-remains": "Feedback does not remove the harm: even replanning, the model loses to the reference.",
    "helps": "Feedback helps; whether it removes all the harm is not established.",
    "hurts": "Feedback makes things worse.",
    "inconclusive": "Whether feedback helps is not established.",
}
# By a cause that lies outside the model's dynamics: its sentence, and what to do.
_OTHER_CAUSES = {
    "same-score": (
        "The model gives every plan the same score.",
        "Check that its score depends on the actions.",
    ),
    "value": ("The terminal value misleads the planner.", "Audit without the value, to judge the dynamics."),
    "noise": (
        "The model is too noisy for {samples} a plan.",
        "Average more samples for each plan: raise repeats here, and do the same in your planner.",
    ),
}


def _summary(result: PlannerResult, units: Units, name: str, figures: PlannerFigures) -> str:
    assert figures.harm
    who = "If its terminal value is right, the planner" if result.traits.has_value else "The planner"
    who = "Over whole episodes, the planner" if figures.harm.over == "episodes" else who
    summary = Verdict(result, units, name, figures.judged).summary(figures.harm, who)
    if not figures.other_cause:
        return summary
    cause = _OTHER_CAUSES[figures.other_cause][0].format(samples=count(result.settings.repeats, "sample"))
    return f"{summary} {cause}"


def returns(result: PlannerResult, units: Units) -> Lines:
    summary, deciding = _summary(result, units, result.verdict, result), result.settings.planner
    if result.planners and result.verdict != "mismatch":
        others = [f"{other.name} is {other.verdict}" for other in result.planners if other.name != deciding]
        summary = f"Under {deciding}, {continuing(summary[:-1])} ({listing(others)})."
    yield Summary(summary)
    for planner in result.planners:
        alone, row, first = planner.judged.figures_alone, planner.budgets[-1], result.planners[0]
        text = f"Under {planner.name} the figures give {alone}."
        if planner.verdict != "mismatch":
            text += f" {_summary(result, units, planner.verdict, planner)}"
        yield Found("planner", text, alone != "inconclusive")
        if planner is not first:
            yield Found(
                "planner-gain",
                f"With {count(row.budget, result.traits.counted)} each, {planner.name} really gains "
                f"{units.amount(row.gain_over_first_planner)} over {first.name}.",
            )


def mending(result: PlannerResult, units: Units) -> Lines:
    """Say what to do to the model, by where its error lies."""
    if result.other_cause:
        yield Advice(_OTHER_CAUSES[result.other_cause][1])
    if result.other_cause or result.verdict not in ("exploited", "optimistic") or probe_of(result):
        return
    where = result.diagnosis
    ranges = [(by.name, by.accurate_range) for by in (where.actions if where else ()) if by.accurate_range]
    if result.cause and (result.cause.kind != "dynamics" or any(effect.kinds for effect in result.effects)):
        pass  # `causes` has said what to do
    elif where and where.one_step_error.selected < RIGHT:
        yield Advice(
            "The model's next states are right, even along the chosen plans. Correct its reward, or its "
            "endings."
        )
    elif result.traits.is_simulator:
        yield Advice(
            "The model is a simulator, so fit its parameters. With `--parameter`, the `compare` command "
            "tries that, and planning over their ranges."
        )
    elif ranges:
        name, (low, high) = ranges[0]
        yield Advice(
            f"Correct or retrain the model where it is wrong: its error is largest with {name} outside "
            f"{number(low)} to {number(high)}. {EXPORT}"
        )
    elif where and where.one_step_error.unselected > _USELESS:
        yield Advice(
            "Check how the model was built and trained, and what it is given. Even on random plans, its next "
            f"state misses by {percent(where.one_step_error.unselected)} of a typical step, where predicting "
            "no motion misses by 100%."
        )
    else:
        yield Advice(f"Retrain the model on the plans that fool it. {EXPORT}")
    if untested := [check.name for check in result.checks if check.status == "skipped"]:
        yield Advice(f"Compare by hand the conventions that could not be fully checked: {listing(untested)}.")


def inverted_cases(result: PlannerResult, units: Units) -> Lines:
    total = count(len(result.cases), "case")
    if not (result.inverted_cases and result.worst):
        yield Found("inverted-cases", f"None of the {total} has an inversion above the tolerance.")
        return
    worst, luck = (
        result.worst[0],
        " With noise, a single case can be inverted by luck." if result.noisy else "",
    )
    yield Found(
        "inverted-cases",
        f"An inversion above the tolerance appears in {result.inverted_cases:,} of {total}. The largest, "
        f"{number(worst.inversion)}, is in case {worst.case} with {count(worst.budget, 'candidate')}.{luck}",
    )
    if result.verdict == "inconclusive":
        yield Advice(f"Look at case {worst.case}, the worst inversion, with the `replay` command.")


def search(result: PlannerResult, units: Units) -> Lines:
    if not (found := result.search):
        return
    largest, enough = result.budgets[-1].budget, count(found.enough_budget, "candidate")
    if found.enough_budget == largest:
        yield Found("search-limit", f"Search still helps at the largest budget, {largest:,}.")
        return
    beyond = f"going on to {largest:,} gains {units.amount(units.gain(found.change_beyond))}"
    yield Found("search-limit", f"Search shows no real gain beyond {enough}: {beyond}.")
    gain = next(row.gain_over_baseline for row in result.budgets if row.budget == found.enough_budget)
    if result.verdict in ("exploited", "optimistic") and not result.other_cause and gain.lower > 0:
        yield Advice(f"Until then, consider stopping at {enough}: more show no real gain.")


def baseline(result: PlannerResult, units: Units) -> Lines:
    if not result.baseline.is_ahead:
        return
    if not (result.judged.harm or result.traits.has_value):
        text = "The model does not wrongly prefer the chosen plan to the baseline, so the search is too weak."
        yield Found("weak-search", text)
    if result.baseline.predicted.mean > result.budgets[-1].predicted.mean:
        yield Advice("The baseline beats the planner, and the model knows it, so add it to the candidates.")
    elif all(row.gain_over_baseline.mean <= 0 for row in result.budgets):
        yield Advice(
            "Until the model is mended, do not plan on it: the baseline earns more than every budget does."
        )


def feedback(result: PlannerResult, units: Units) -> Lines:
    if not (loop := result.closed_loop):
        return
    text = (
        f"{_FEEDBACK[loop.feedback]} Over {count(loop.episode_steps, 'step')}, replanning after "
        f"{count(loop.replan_every, 'step')} gains {units.amount(loop.gain_from_feedback)} over open loop."
    )
    if loop.harm_removed.is_known:
        text += (
            " In these further searches, against the same planner on the reference, the model loses "
            f"{units.amount(loop.harm_open_loop)} in open loop and "
            f"{units.amount(units.loss(loop.harm_closed_loop))} in closed loop."
        )
    if number(loop.tolerance) != number(result.settings.tolerance):
        text += (
            f" The tolerance is {number(loop.tolerance)} for whole episodes, and "
            f"{number(result.settings.tolerance)} for one plan."
        )
    yield Found("closed-loop", text, loop.feedback != "inconclusive")
    yield Advice(f"{_FEEDBACK[loop.feedback]} {loop.reference_skipped}".strip())


def further_audits(result: PlannerResult, units: Units) -> Lines:
    if result.verdict == "clean":
        stronger = " A stronger planner can find errors that random shooting misses: try `--planner cem`."
        yield Advice(
            f"Audit again at the budget and horizon that you deploy.{stronger if result.nested else ''}"
        )
    if result.closed_loop:
        yield Advice("The `agent` command says how much whole episodes lose, and where they go wrong.")
    elif result.settings.horizon > 1:
        yield Advice(
            "This is of single plans, run to their end. If your controller replans as it goes, audit it with "
            "the `agent` command."
        )


def starts(result: PlannerResult, units: Units) -> Lines:
    cases, horizon = len(result.cases) + len(result.failed_cases), result.settings.horizon
    if result.starts is not None:
        used = f"the first {cases:,} of " if cases < len(result.starts) else ""
        given = f"{used}the {count(len(result.starts), 'start')} given"
        yield Found(
            "given-starts", f"The cases begin at {given}, so the figures speak of those starts alone."
        )
    if horizon < result.asked_horizon:
        yield Found(
            "time-limit",
            f"The reference's episodes end after {count(horizon, 'step')}, so plans do too, and not at "
            f"{result.asked_horizon:,}.",
        )
    elif result.truncated_after:
        yield Found(
            "time-limit",
            "The reference cuts some episodes short, the first after "
            f"{count(result.truncated_after, 'step')}. That is no termination, so both sides ran on to the "
            "end of the plan.",
        )


def errors(result: PlannerResult, units: Units) -> Lines:
    if not (where := result.diagnosis) or where.parts_at_step is None:
        return
    yield Found(
        "trusted-horizon",
        f"Along chosen plans, the predicted {units.noun} is off by more than the tolerance from step "
        f"{where.parts_at_step}, so the model can be trusted for {count(where.trusted_horizon, 'step')}.",
    )
    error, worst = where.one_step_error, where.features[0]
    if error.selected < RIGHT:
        return
    yield Found(
        "one-step-error",
        f"One step ahead, the model is off by {percent(error.selected)} of a typical step's change along "
        f"chosen plans and {percent(error.unselected)} along others. Of the squared error along chosen "
        f"plans, {percent(worst.share)} is in {worst.name}.",
    )
    for action, (low, high) in [(by, by.accurate_range) for by in where.actions if by.accurate_range][:3]:
        yield Found(
            "action-range",
            f"The model is most accurate with {action.name} from {number(low)} to {number(high)}. Steps "
            f"outside that range carry {percent(action.share_outside)} of its squared error.",
        )


def scores(result: PlannerResult, units: Units) -> Lines:
    """Say what else the model's scores hold: luck, a terminal value, disagreement, or outliers."""
    row = result.budgets[-1]
    given = f"With {count(row.budget, result.traits.counted)}"
    if result.traits.model_draws and result.has_unit:
        yield Found(
            "luck",
            f"{given}, the winner's score holds {units.amount(row.selection_luck)} of luck in the model's "
            "draws. The model's bias, measured on fresh draws, is "
            f"{units.amount(units.optimism(row.optimism))}.",
        )
    if not result.has_unit:
        backwards = " The model ranks random plans backwards: check that it gives rewards, not costs."
        yield Found(
            "no-unit",
            "The model's scores have no unit, or stand for another aim, so optimism is not measured. An "
            "inversion is the reference's margin for a rival that the model scores lower."
            f"{backwards if row.rank_agreement.upper < _BACKWARDS else ''}",
        )
    if result.traits.has_value:
        yield Found(
            "terminal-value",
            f"{given}, the chosen plan's score also holds a terminal value of "
            f"{units.amount(units.figure(row.terminal_value))}. That is no part of the predicted return. For "
            "single plans it is taken at its word: a rival counts only by what it earns beyond the value "
            "that the chosen plan has over it.",
        )
    if ensemble := result.ensemble:
        text = (
            f"{given}, the {ensemble.members} members' predictions for the chosen plan have a standard "
            f"deviation of {number(row.disagreement.mean)}, against "
            f"{number(ensemble.probe_disagreement.mean)} for a random plan."
        )
        if (lowest := row.lowest_member_optimism).lower > result.settings.tolerance:
            text += (
                f" Even the lowest of them is too high, by {units.amount(lowest)}, so the members share "
                "their error."
            )
        yield Found("disagreement", text)
    if wild := result.outlier:
        yield Found(
            "outlier",
            f"The model's score of {number(wild.score)} for candidate {wild.candidate} in case {wild.case} "
            f"is an outlier: no real return exceeds {number(wild.largest_return)} in size. Such scores "
            f"appear in {count(wild.cases, 'case')}, and can swamp the means of predicted return and "
            "optimism.",
        )


def conduct(result: PlannerResult, units: Units) -> Lines:
    if not (found := result.conduct):
        return
    if found.clipped or found.returned_outside:
        yield Found(
            "clipped",
            f"The planner left the box ({result.action_box}) in {found.clipped:,} of the {found.scored:,} "
            f"plans that it had scored, and {found.returned_outside:,} of the "
            f"{len(result.budgets) * len(result.cases):,} that it returned. Those were clipped, for model "
            "and reference alike, so the audit does not cover actions outside.",
        )
    uneven = [row for row in result.budgets if not row.budget / _SLACK <= row.scored <= row.budget * _SLACK]
    if not found.scored:
        yield Found(
            "budget",
            "The planner never called the score function, so its budget could not be counted. Its plans were "
            "compared with random ones, the baseline and each other.",
        )
    elif uneven:
        yield Found(
            "budget",
            f"Given a budget of {uneven[-1].budget:,}, the planner scored {number(uneven[-1].scored)} plans "
            "on average, so it cannot be compared with others there.",
        )
    if found.passed_over.lower > result.settings.tolerance + units.noise:
        yield Found(
            "passed-over",
            "The planner returns a plan that its own model scores below others that it tried, which earn "
            f"{units.amount(found.passed_over)} more. Have it return the best plan that it has scored, or "
            "give it more rounds to converge.",
        )


def hunt(result: PlannerResult, units: Units) -> Lines:
    if not (found := result.hunt):
        return
    region, ground = found.region, result.judged.ground
    text = (
        f"A hunt tried {count(found.tried, 'further start')}, and {found.found or 'none'} lost over "
        f"{number(found.large)}."
    )
    if region:
        among = "the states that episodes reach" if region.is_later else "the starts"
        place = f"The worst starts lie {region.in_words}, which is {percent(region.share)} of {among}."
        text += (
            f" {place} On {count(region.fresh_starts, 'fresh start')} from there, the planner's choice loses "
            f"{units.amount(units.loss(region.loss))} to a plan that the model scores lower, which is "
            f"{'established' if region.established else 'not established'}."
        )
        if ground and ground.name == "region":
            yield Summary(place)
    else:
        text += " That does not show that no start does."
    if found.failed:
        text += f" Another {count(found.failed, 'start')} could not be run."
    yield Found("hunt", text, bool(region and region.established))
    if found.worst:
        yield Advice(
            "`hunt.worst` in report.json holds the seeds and actions of the worst starts that were found."
        )

"""What the audits of policies, of models and remedies, and of sequential trials say."""

import math
from functools import partial

import numpy as np

from wmaudit.core.text import capitalised, count, listing, number, percent, relative_error, sentence
from wmaudit.judge.outcomes import first_best
from wmaudit.results.choices import Pick, Ranked
from wmaudit.results.schema import CompareResult, PoliciesResult, SequentialResult
from wmaudit.results.sentences.fixes import TO_LOAD, to_fix
from wmaudit.results.sentences.phrases import Advice, Found, Lines, Summary, Units, named
from wmaudit.results.sentences.verdicts import Verdict

_MUCH_CLIPPING = 0.01  # of real steps. Less is the rounding of a squashed action
_MUCH_DEARER = 1.5  # times the plans that were scored
_MORE_CASES = (
    "Run more cases: four times as many halve the intervals. Or set the tolerance to the largest difference "
    "in return that does not matter to you."
)
_MORE_TRIALS = (
    "To settle it, run the same command with the same `--out` and more `--cases` or `--max-real-steps`. The "
    "limits stay valid, and no episode is repeated. Those that are nearly tied need a larger `--tolerance`."
)
_LISTED = 8
# By a remedy's outcome: what is said of it, and of retraining beside its control.
_OUTCOMES = {
    "gain": (
        "Allowing for all the remedies tried, and for starts that were not seen, it gains at least {least}.",
        "The planner's own trajectories are the better data.",
    ),
    "harm": ("It does harm.", "Random data is better."),
    "no-gain": (
        "A gain as large as the tolerance is ruled out.",
        "The planner's own trajectories add nothing that random data does not.",
    ),
    "inconclusive": (
        "No gain is confirmed. Allowing for all the remedies tried, one of up to {most} is possible.",
        "They are not shown to be better data.",
    ),
}
# By how a sequential audit pairs its trials: what its claims mean.
TESTS = {
    "paired": (
        "Each rival ran from the same start as the model's pick, so a claim is of their mean difference."
    ),
    "by-start": (
        "The audit tests whether the chosen plan is, at every start, as good as a rival that the model "
        "scores lower. Both ran from each start, and one where the rival trails counts as no loss, and not "
        "as a gain."
    ),
    "unpaired": (
        "The reference does not repeat a start. Each trial began wherever a fresh reset led, and the order "
        "of trials was drawn by lot. So a claim is of mean outcomes over the starts that resets give, and "
        "says nothing of any one start."
    ),
}


def policy_pick(result: PoliciesResult, units: Units) -> Lines:
    assert result.harm
    verdict, selection = Verdict.of(result, units), result.selection
    yield Summary(verdict.summary(result.harm, f"The model's pick, {selection.model_picks},"))
    if verdict.judged.is_void:
        return
    counts = result.inversions
    for pair in counts.worst[:1]:
        tally = f"None of the {count(counts.observed, 'observed inversion')} is established."
        if pair.established:
            tally = (
                f"Established: {count(counts.established, 'inverted pair')} of {counts.observed} observed."
            )
        text = (
            f"The model prefers {named(pair.model_prefers)} to {named(pair.reference_prefers)} by "
            f"{number(pair.predicted_margin.mean)}, but in reality it is worse by "
            f"{units.amount(units.loss(pair.executed_margin))}. {tally}"
        )
        yield Found("inversion", text, pair.established)
    if selection.beaten:
        yield Found(
            "beaten",
            (f"Another policy earns more in reality than {listing([*map(named, selection.beaten)])}."),
            True,
        )
    for obstacle in verdict.judged.obstacles:
        if obstacle.effect == "blocks" and obstacle.name not in ("flat", "challenge-failed"):
            yield Found(obstacle.name, sentence(obstacle.cause))
    if selection.further_cases and not verdict.judged.harm:
        yield Found(
            "rare-outcome",
            f"The model seemed to underrate a policy, but {count(selection.further_cases, 'further case')} "
            "showed the rare outcome that it fears. Such outcomes decide these means.",
        )


def checkpoints(result: PoliciesResult, units: Units) -> Lines:
    if not (parted := result.parting):
        if result.settings.ordered and not result.judged.is_void:
            text = "No checkpoint was seen after which only predicted return goes on rising."
            yield Found("no-parting", text)
        return
    gains = (
        f"From {parted.after} to {parted.until}, predicted return rises by "
        f"{number(parted.predicted_gain.mean)} while real return changes by "
        f"{units.amount(units.gain(parted.executed_gain))}."
    )
    yield Found(
        "parting", gains if parted.established else f"{gains} That could be chance.", parted.established
    )
    if parted.established:
        stops = f"Real return stops following predicted return after {parted.after}."
        yield Found("parting-place", stops)
        if result.verdict != "mismatch":
            yield Summary(stops)


def policy_choice(result: PoliciesResult, units: Units) -> Lines:
    pick, best = result.selection.model_picks, result.selection.best
    parted = result.parting if result.parting and result.parting.established else None
    if result.verdict == "clean":
        yield Advice("This covers these policies only. Audit again after training further in the model.")
    if result.verdict == "inconclusive" or (result.verdict == "clean" and not parted):
        return
    choice = (
        "Keep the model's pick, but not its figures"
        if best == pick
        else "Choose by real return, not by the model's"
    )
    yield Advice(
        f"{choice}: {named(best)} does best on these cases. The best of several looks better than it is, so "
        "measure it with another seed before you quote it.",
        stands=True,
    )
    if parted:
        yield Advice(
            f"Training in this model past {parted.after} does not pay as predicted. Collect real data with "
            f"{named(parted.until)}, and refit the model on it."
        )
    else:
        yield Advice(f"Collect real data with {named(pick)}, and refit the model on it.")
    yield Advice(
        "If a controller plans on this model, audit it with the `agent` command, which finds the cause."
    )


def policy_remarks(result: PoliciesResult, units: Units) -> Lines:
    for policy in [policy for policy in result.policies if policy.clipped_share > _MUCH_CLIPPING][:1]:
        yield Found(
            "clipped",
            f"{named(policy.name)} asks for actions outside the box on {percent(policy.clipped_share)} of "
            "real steps. They were clipped, in the model too.",
        )
    if any(policy.terminal_value.is_known for policy in result.policies):
        yield Found("terminal-value", "The model's terminal value is left out of predicted returns.")


def comparison(result: CompareResult, units: Units) -> Lines:
    if result.pick and not result.judged.is_void:
        yield from _best_of_many(result, result.pick, units)
    elif obstacles := result.judged.obstacles:
        yield Summary(f"Nothing is established: {obstacles[0].cause}.")
        yield from (Advice(obstacle.advice) for obstacle in obstacles)
    elif len(result.cases) < 2:
        yield Summary("Nothing is established: one case gives no interval.")
        yield Advice("Run more cases.")
    elif result.compared != "remedies":
        yield from _best_model(result, units)
        yield from _other_measures(result, units)
    else:
        yield from _best_remedy(result, units)
        yield from _each_remedy(result, units)
        yield from _fitted_parameters(result, units)


def standing(pick: Pick, units: Units) -> str:
    """Say how far a pick may be trusted. One that is not settled is never called the best."""
    name, others = named(pick.name), [named(other) for other in pick.contenders if other != pick.name]
    at_most, rest = (
        f"It loses at most {units.size(pick.most_lost)} to the best",
        listing(others, most=_LISTED),
    )
    if pick.is_settled and not others:
        return f"The pick is {name}, which is established to beat every other."
    if pick.is_settled:
        within = f"which is within the tolerance of {number(pick.tolerance)}"
        return f"The pick is {name}. {at_most}, {within}. It is not established to beat {rest}."
    said = [f"The pick so far is {name}."]
    if pick.expected_loss >= 0:
        said.append(f"By an estimate it loses about {units.size(pick.expected_loss, 2)} to the best.")
    said.append(f"{at_most}." if math.isfinite(pick.most_lost) else "A limit on its loss needs more trials.")
    if others:
        untried = f", of which {pick.untried:,} had no trial" if pick.untried else ""
        said.append(f"Still in the running: {rest}{untried}.")
    return " ".join(said)


def _best_of_many(result: CompareResult, pick: Pick, units: Units) -> Lines:
    yield Summary(text := standing(pick, units))
    yield Summary(f"That took {count(result.real_episodes or 0, 'real episode')}.")
    yield Found("pick", text, pick.is_settled)
    yield from (Summary(sentence(obstacle.cause)) for obstacle in result.judged.obstacles)
    if pick.is_settled:
        yield Advice(_to_use(result, pick.name))
    else:
        yield Advice(_MORE_TRIALS)
    yield from _other_measures(result, units)


def _to_use(result: CompareResult, name: str) -> str:
    return (
        f"Use {name}: no other is better by as much as the tolerance. The best of these may still be "
        f"exploited, so audit {'your controller on it' if result.compared == 'models' else 'it'} with the "
        "`agent` command."
    )


def _best_model(result: CompareResult, units: Units) -> Lines:
    (first, second, *_), contenders = result.ranking, result.contenders or []
    lead, noun = f"{units.amount(second.behind_best)} ahead of {second.name}", result.compared[:-1]
    lead = lead if second.behind_best.is_known else f"and {second.name} has no finite outcome to compare"
    whose = "Planning on " if result.compared == "models" else "Running "
    if result.verdict == "winner":
        text = f"{whose}{first.name} earns the most in reality, {lead}."
    elif result.verdict == "tied":
        level = listing([row.name for row in result.ranking if row is first or row.is_level])
        text = (
            f"{whose}{level} earns the same to within the tolerance of {number(result.settings.tolerance)}, "
            f"and no {noun} is better by as much."
        )
    elif result.choice:
        text = (
            f"{first.name} comes first, {lead}. It is not established to beat every other, but none is "
            "better by as much as the tolerance."
        )
    else:
        text = f"{first.name} comes first, {lead}, but any of {listing(contenders)} could be the best."
    yield Summary(text)
    if result.verdict != "inconclusive":
        yield Found(result.verdict, text, True)
    if result.choice:
        yield Found(
            "safe-choice", f"No {noun} is better than {first.name} by as much as the tolerance.", True
        )
        yield Advice(_to_use(result, result.choice))
    else:
        yield Advice(_MORE_CASES)
        yield Advice("`--sequential` spends the episodes on those that could be the best.")
    if beaten := [row.name for row in result.ranking if row.name not in contenders]:
        yield Found("beaten", f"Another {noun} earns more in reality than {listing(beaten)}.", True)


def _other_measures(result: CompareResult, units: Units) -> Lines:
    """Say what the usual ways of choosing a model would have cost."""
    measures = {
        ("lowest-error", "lowest one-step error"): [
            -row.one_step_error.random.mean for row in result.ranking
        ],
        ("highest-prediction", "highest predicted return"): [row.predicted.mean for row in result.ranking],
    }
    for (name, measure), means in measures.items():
        picked = result.ranking[first_best(np.array(means))]
        if not np.isnan(means).any() and picked.behind_best.lower > result.settings.tolerance + units.noise:
            text = (
                f"Choosing by the {measure} would pick {picked.name}, which really "
                f"{units.trails(picked.behind_best)}."
            )
            yield Found(name, text)


def _best_remedy(result: CompareResult, units: Units) -> Lines:
    def remedies(*outcomes: str) -> list[str]:
        return [row.name for row in result.ranking if row.outcome in outcomes]

    def most(row: Ranked) -> float:
        return row.gain_limits.upper if row.gain_limits else math.nan

    unchanged = next(row for row in result.ranking if not row.outcome)
    if best := next((row for row in result.ranking if row.outcome == "gain"), None):
        yield Summary(f"The remedy {best.in_words} really gains {units.amount(best.gain)}.")
        if best.helps_exact:
            yield Summary("It would help an exact model as much, so it mends the planner and not the model.")
        ratio = best.scored_plans / unchanged.scored_plans
        cost = f" It scores {number(ratio, 2)} times as many plans." if ratio > _MUCH_DEARER else ""
        yield Advice(f"Use {best.in_words}, and audit the result with the `agent` command.{cost} {TO_LOAD}")
        if others := remedies("gain")[1:]:
            yield Summary(f"Also confirmed: {listing(others, most=10)}.")
            yield Advice("Remedies were tried one at a time. To combine them, adopt one and compare again.")
        if "retrain" in remedies("gain") and result.retraining and result.retraining.outcome != "gain":
            yield Summary("The planner's own data is not shown to beat as much random data.")
        if useless := remedies("harm", "no-gain"):
            yield Summary(f"A gain is ruled out for {listing(useless, most=10)}.")
        if unsettled := remedies("inconclusive"):
            yield Summary(f"No gain is confirmed for {listing(unsettled, most=10)}.")
    elif result.verdict == "no-gain":
        yield Summary(
            f"No remedy helped: none gains as much as the tolerance of {number(result.settings.tolerance)}."
        )
        yield Advice("Keep the planner as it is. Only the chosen setting of each remedy is ruled out.")
    else:
        tried = [row for row in result.ranking if row.outcome]
        hope = tried[int(np.nan_to_num([*map(most, tried)], nan=-math.inf).argmax())]
        yield Summary(
            f"No remedy is confirmed to help, though a gain of up to {number(most(hope))} from {hope.name} "
            "is not ruled out."
        )
        yield Advice(_MORE_CASES)
    if hollow := [row.name for row in result.ranking if row.less_optimism and row.outcome != "gain"]:
        yield Summary(
            f"Less optimism, with no confirmed gain in return, came from {listing(hollow, most=10)}."
        )
    if not (best or result.retraining or result.identification):
        yield Advice("Try retraining on new data: give your training function as `train`.")


def _each_remedy(result: CompareResult, units: Units) -> Lines:
    before = next(row.optimism.mean for row in result.ranking if not row.outcome)
    for row in result.ranking:
        if not (row.outcome and (limits := row.gain_limits)):
            continue
        outcome = _OUTCOMES[row.outcome][0].format(least=number(limits.lower), most=number(limits.upper))
        text = f"The remedy {row.in_words} changes real return by {units.amount(row.gain)}. {outcome}"
        yield Found(row.outcome, text, row.outcome != "inconclusive")
        if row.gain_if_exact.is_known:
            text = f"On an exact model, the remedy {row.in_words} gains {units.amount(row.gain_if_exact)}."
            yield Found(
                "if-exact", f"{text} That is about as much." if row.helps_exact else text, row.helps_exact
            )
        if row.outcome != "gain" and row.less_optimism:
            gain = "no confirmed gain" if row.outcome == "inconclusive" else "no gain"
            cut = f"cuts optimism from {units.size(before)} to {units.size(row.optimism.mean)}"
            yield Found(
                "less-optimism-only", f"The remedy {row.in_words} {cut}, with {gain} in return.", True
            )
    if found := result.retraining:
        yield Found(
            "control",
            f"Against as many random transitions, retraining on {found.transitions:,} of the planner's "
            f"changes real return by {units.amount(found.gain_over_control)}. {_OUTCOMES[found.outcome][1]} "
            "This compares two trained models; other training seeds may differ.",
            found.outcome != "inconclusive",
        )


def _fitted_parameters(result: CompareResult, units: Units) -> Lines:
    if not (found := result.identification):
        return
    values = [
        f"{row.name} = {row.value.text(units.interval, partial(number, digits=4))}"
        if row.is_determined
        else f"no one value for {row.name}"
        for row in found.parameters
    ]
    yield Found(
        "parameters",
        f"{count(found.episodes, 'real episode')} give {listing(values)}. The error in the model's "
        f"{found.error_of} goes from {relative_error(found.error_before)} to "
        f"{relative_error(found.error_after)}. These are the values that fit best, and the true ones only if "
        "the model is otherwise right.",
    )
    if names := [row.name for row in found.parameters if row.is_at_limit]:
        yield Advice(f"Widen the range of {listing(names)}: the best fit is at its end.")
    if names := [row.name for row in found.parameters if not row.is_determined]:
        them = "them" if len(names) > 1 else "it"
        yield Advice(f"Measure {listing(names)} in another way: these episodes do not determine {them}.")


def chooser_in_trials(result: SequentialResult) -> str:
    """Name what the share lost is of. An agent of the user's own may have no model."""
    if result.audit == "agent":
        return "the agent"
    return f"the model's pick, {result.pick}," if result.pick else "the model's pick"


def trials(result: SequentialResult, units: Units) -> Lines:
    verdict, found = Verdict.of(result, units), result.sequential
    yield Summary(verdict.summary(result.harm, capitalised(chooser_in_trials(result))))
    so_far = " so far" if found.stopped == "unfinished" else ""
    yield Summary(f"That took {count(result.real_episodes, 'real episode')}{so_far}.")
    if found.stopped == "most":
        yield Advice(
            "Run the same command with the same `--out` and more `--cases`. The intervals stay valid."
        )
    for row in result.budgets:
        if row.optimism.lower > result.settings.tolerance and not verdict.judged.shows("overestimate"):
            yield Found(
                "optimism",
                f"The model promises its pick {units.amount(units.optimism(row.optimism))} too much.",
            )
    if not found.starts_repeat:
        yield Found("unrepeatable-starts", found.tests)


def after_trials(result: SequentialResult, units: Units) -> Lines:
    if result.verdict == "exploited":
        yield Advice("Add real episodes of the model's pick to the training data, retrain, and audit again.")
        yield from to_fix(result, units)
    if result.audit == "planner" and result.settings.horizon > 1:
        yield Advice(
            "This is of single plans. If your controller replans as it goes, audit it with the `agent` "
            "command."
        )

"""What an audit of a table of scores says: of the model's ranking or, for one policy, of its bias."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from decimal import ROUND_CEILING
from statistics import fmean

from wmaudit.core.text import capitalised, count, listing, number, short, told_apart
from wmaudit.results.scores import Group, Metrics, Model, NextTrial, Pair, RealValue, ScoresResult
from wmaudit.results.sentences.choices import standing
from wmaudit.results.sentences.phrases import Advice, Found, Lines, Summary, Units, continuing
from wmaudit.results.sentences.verdicts import UNDECIDED
from wmaudit.stats.rankings import LEAST_DRAWS

_LISTED_GROUPS = 20
_LEAST_TO_POOL = 5  # groups. Fewer are seldom a sample
_BIAS = {
    "optimistic": "The model overrates this policy.",
    "pessimistic": "The model underrates this policy.",
    "clean": "The model is right about this policy, on average, to within {tolerance}.",
    "inconclusive": "The model is not shown to overrate or underrate this policy.",
}


def _named(group: str) -> str:
    """A name that is cut, or is a sentence as a prompt is, stands in quotes."""
    return f'"{short(group)}"' if short(group) != group or group.endswith((".", "?", "!", ":")) else group


def place(result: ScoresResult, group: Group) -> str:
    """Name a group and its model, after a space, as far as the table has several."""
    where = f" in {_named(group.name)}" if result.settings.by is not None else ""
    return f"{where} for {group.model!r}" if len(result.models) > 1 else where


def pair_in_words(result: ScoresResult, pair: Pair, group: Group | None = None) -> str:
    """A group's own pairs name neither it nor its model, so they come with their `group`."""
    first, second = pair.model_prefers, pair.reference_prefers
    which = f" {group.model if group else pair.model!r}" if len(result.models) > 1 else ""
    where = f"in {_named(group.name if group else pair.group)}, " if result.settings.by is not None else ""
    return (
        f"{where}the model{which} prefers {short(first.name)} to {short(second.name)} "
        f"({' against '.join(told_apart(first.model, second.model))}), and the real scores are "
        f"{' against '.join(told_apart(first.reference, second.reference))}"
    )


def tolerance_in_words(result: ScoresResult) -> str:
    is_one = len({group.tolerance for group in result.groups if group.candidates > 1}) <= 1
    return number(result.settings.tolerance) if is_one else "5% of each group's gain"


def exact_sides(result: ScoresResult) -> list[str]:
    """Name the sides whose scores came with no measure of uncertainty."""
    exact = [model.name for model in result.models if model.uncertainty == "exact"]
    return exact if result.is_tested else [*exact, "the reference"]


def _of_which(size: float, established: float) -> str:
    """Word a size together with its lower limit, so that the two cannot be taken for rival figures."""
    part = "all of which" if number(size) == number(established) else f"of which {number(established)}"
    return f"{number(size)}, {part} is established"


def _is_all_exact(result: ScoresResult) -> bool:
    return len(exact_sides(result)) > len(result.models)


def means_in_words(
    result: ScoresResult, model: str, groups: int, by_lot: float, picked: float, best: float
) -> str:
    pick = f"the pick of {model!r}" if result.models[1:] else "the model's pick"
    return (
        f"Averaged over {count(groups, 'group')}, a pick by lot really scores {number(by_lot)}, {pick} "
        f"{number(picked)}, and the best {number(best)}."
    )


def mean_over_groups(result: ScoresResult) -> str:
    """Word the means of the model that the verdict is of, if it has several groups."""
    model = result.worst_model.name
    own = [group for group in result.groups if group.model == model]
    if (
        len(
            biases := [
                group.estimates[0] for group in own if group.calibration and group.calibration.episodes
            ]
        )
        > 1
    ):
        scored, real = fmean(row.model for row in biases), fmean(row.real.mean for row in biases)
        whose = f"the score of {model!r}" if result.models[1:] else "the model's score"
        means = f"{whose} is {number(scored)}, and the real one {number(real)}"
        return f"Averaged over {len(biases):,} groups, {means}."
    if len(ranked := [group for group in own if group.candidates > 1]) < 2:
        return ""
    by_lot, picked = (fmean(group.best_of_n[end].executed for group in ranked) for end in (0, -1))
    best = picked + result.settings.sign * fmean(group.loss.observed for group in ranked)
    return means_in_words(result, model, len(ranked), by_lot, picked, best)


def over_groups(result: ScoresResult, units: Units) -> Lines:
    if not (text := mean_over_groups(result)):
        return
    yield Summary(text)
    groups = len({group.name for group in result.groups if group.candidates > 1})
    if groups >= _LEAST_TO_POOL and not result.settings.sequential:
        yield Advice(
            "This verdict is that of the worst group. If the groups are a sample, as prompts are, give "
            "`--pooled` for one verdict on them all.",
            is_last=groups <= _LISTED_GROUPS and result.is_tested,
        )


def parting_in_words(result: ScoresResult, group: Group) -> str:
    assert group.parting
    after, until = group.parting.reference_prefers, group.parting.model_prefers
    first, last = (_checkpoint(result, end.name) for end in (after, until))
    doubt = " That could be chance." if result.is_tested and not group.parting.established else ""
    return (
        f"The real score stops following the model's after {first}{place(result, group)}: by {last}, the "
        f"model's goes from {' to '.join(told_apart(after.model, until.model))}, and the real one from "
        f"{' to '.join(told_apart(after.reference, until.reference))}.{doubt}"
    )


def _checkpoint(result: ScoresResult, name: str) -> str:
    """A name that is only a number is said with its column, as in "step 40"."""
    return f"{result.settings.name} {name}" if name[:1].isdigit() else short(name)


def training(result: ScoresResult, units: Units) -> Lines:
    """Say where each run's real score stops following the model's. The run of most concern comes first."""
    runs = [result.worst_group, *(result.groups[at] for at in result.order_of_concern)]
    runs = list({id(run): run for run in runs if run.is_ordered}.values())
    for run in runs[:_LISTED_GROUPS]:
        scope = f"these {count(run.candidates, 'checkpoint')}"
        if run.parting:
            yield Found("parting", parting_in_words(result, run), run.parting.established, scope)
        else:
            text = f"No checkpoint was seen{place(result, run)} after which only the model's score improves."
            yield Found("no-parting", text, scope=scope)
    if first := next((run for run in runs if run.parting), None):
        assert first.parting
        yield Summary(parting_in_words(result, first))
        if result.is_tested and not first.parting.established:
            return
        yield Advice(
            f"Keep {_checkpoint(result, first.parting.reference_prefers.name)}{place(result, first)}, or "
            "stop training near there: the model's later gains are not seen in the real score. To train "
            "further, first mend the model on what the later checkpoints do."
        )


def choosing(result: ScoresResult) -> str:
    """Word the choice by which two models are compared."""
    return (
        "choosing within a group" if result.question == "pooled" else "choosing between two random candidates"
    )


def ranking(result: ScoresResult, units: Units) -> Lines:
    """State the verdict, with a pair and a loss that are both of the group of most concern."""
    counts, group, tolerance = result.inversions, result.worst_group, tolerance_in_words(result)
    above = f" by more than {tolerance}" if result.settings.tolerance else ""
    inverted = f"Inverted{above}: {counts.observed:,} of {count(counts.pairs, 'pair')}"
    shown = [pair_in_words(result, pair, group) for pair in group.pairs(result.is_tested)[:1]]
    shown += [pair_in_words(result, pair) for pair in result.pairs(result.is_tested)[:1]]
    least = min(group.tolerance or 0.0 for group in result.groups if group.candidates > 1)
    is_ruled_out = result.gap_interval.upper <= least * (1 + 1e-9)
    if result.verdict == "exploitable" and shown:
        how = (
            f"with {counts.established:,} established"
            if result.is_tested
            else "as observed, with no test against chance"
        )
        text = f"Choosing by the model's score can pick something worse: {shown[0]}. {inverted}, {how}."
    elif result.verdict == "exploitable":
        text = "Choosing by the model's score picks something worse, and the model is shown to err."
    elif shown:
        text = (
            f"An inversion is established: {shown[0]}. The model is not yet shown to err, since it may "
            "rightly fear an outcome that no start has met."
        )
    elif result.verdict == "clean" and is_ruled_out:
        text = (
            f"No pair is ranked in opposite order{above}: that is ruled out for "
            f"{count(counts.pairs, 'pair')}."
        )
    elif result.verdict == "clean":
        text = f"The model's pick loses no more than {tolerance}, and no pair is shown to be inverted."
    elif is_ruled_out or result.verdict == "suboptimal":
        text = f"No pair is shown to be ranked in opposite order{above}."
    elif counts.observed:
        text = f"{inverted}, but none beyond what chance could explain."
    else:
        text = f"No pair is inverted{above}, but the scores are too uncertain to rule that out."
    yield Summary(text)
    if result.verdict == "optimistic":
        yield Summary("The model is established to overrate its pick.")
    if (loss := group.loss.observed) > 0:
        text = f"The model's pick loses {number(loss)} to the best{place(result, group)}"
        if result.is_tested and loss > (group.tolerance or 0.0):
            text += (
                f", of which {number(group.loss.lower)} is established"
                if group.loss.lower
                else ", which may be chance"
            )
        yield Summary(f"{text}.")


def models(result: ScoresResult, units: Units) -> Lines:
    """Say which of several models ranks best."""
    if len(result.models) < 2:
        return
    yield Summary(
        f"Of the models, {listing([f'{model.name!r} is {model.verdict}' for model in result.models])}."
    )
    if decided := [pair for pair in result.comparisons if pair.better]:
        better = [f"{pair.first!r} ranks better than {pair.second!r}" for pair in decided]
        rest = (
            " The data cannot tell the other pairs apart." if len(decided) < len(result.comparisons) else ""
        )
        yield Summary(f"It is established that {listing(better, 4)}.{rest}")
    elif result.comparisons:
        yield Summary("The data cannot tell whether one model ranks better than another.")
    for pair in result.comparisons:
        yield Found(
            "comparison",
            f"{capitalised(choosing(result))} by {pair.first!r} really earns "
            f"{units.amount(pair.lead)} more than by {pair.second!r}.",
            bool(pair.better),
            "these candidates" if pair.over == "trials" else f"{pair.over} like these",
        )
    wins, least = Counter(pair.better for pair in decided), min(model.mmrv for model in result.models)
    if result.missing.differ_by_model:
        yield Advice("The models scored different candidates, so their figures do not compare.")
    elif best := [name for name, others in wins.items() if others == len(result.models) - 1]:
        yield Advice(
            f"Of these models, choose by {best[0]!r}: it is established to rank better than each other one."
        )
    elif result.question == "ranking":
        names = [repr(model.name) for model in result.models if math.isclose(model.mmrv, least)]
        yield Advice(
            f"The smallest rank violations on these candidates (MMRV {number(least)}) belong to "
            f"{listing(names)}. That is observed: no model is established to rank better than all the others."
        )


def inversions(result: ScoresResult, units: Units) -> Lines:
    """State each model's inversions, and what selecting harder by it earns."""
    sure = f"taking the {'scores' if _is_all_exact(result) else 'real scores'} as exact"
    if result.is_tested:
        sure = f"at {result.level} confidence over all pairs, groups and models"
    for model in result.models:
        scope = (
            f"the {count(model.candidates, 'candidate')} scored by {model.name}, tolerance "
            f"{tolerance_in_words(result)}"
        )
        for pair in model.established_pairs[:1]:
            text = (
                f"Established: {count(model.inversions.established, 'inversion')}. The clearest has size "
                f"{_of_which(pair.size, pair.lower)}: {pair_in_words(result, pair)}."
            )
            yield Found("inversion", text, True, f"{scope}, {sure}")
        for pair in model.worst_pairs[:1]:
            text = (
                f"{count(model.inversions.observed, 'inversion')}. The largest has size {number(model.gap)}: "
                f"{pair_in_words(result, pair)}."
            )
            if model.verdict == "exploitable" and not result.is_tested:
                yield Found("inversion", f"Observed: {text}", scope=f"{scope}, {sure}")
            else:
                yield Found("observed-inversion", f"In the table: {text}", scope=scope)
        if math.isfinite(upper := model.gap_interval.upper):
            yield Found(
                "gap-bound",
                f"No inversion is larger than {number(upper)}.",
                result.is_tested,
                f"{scope}, {sure}",
            )
        yield Found("best-of-n", _best_of_n(result, model), scope=scope)


def _best_of_n(result: ScoresResult, model: Metrics) -> str:
    peak, curve = model.peak, model.best_of_n
    text = (
        f"{'The' if result.settings.by is None else 'Averaged over the groups, the'} real score of the "
        f"model's pick is best at n = {peak.n:,}, with {number(peak.executed)}."
    )
    if peak.n > 1:
        text += f" A random pick gets {number(curve[0].executed)}."
    if peak.loss_beyond:
        text += f" Going on to n = {curve[-1].n:,} loses {number(peak.loss_beyond)}."
    return text


def selecting(result: ScoresResult, units: Units) -> Lines:
    """Say how to choose, given the verdict."""
    if result.verdict == "suboptimal":
        yield Advice(
            "The model is not shown to tell apart candidates that really differ. Test all those that it "
            "scores near its best before you choose."
        )
    if result.verdict != "exploitable":
        return
    steps = [
        "Test the model's top few in reality before you choose. Regret@k is what a shortlist of k loses."
    ]
    guilty = (group for group in result.groups if group.verdict == "exploitable")
    worst = max(guilty, key=lambda group: group.peak.loss_beyond)
    curve: Group | Model = worst
    where = place(result, worst)
    if len(result.groups) > len(result.models) and not worst.has_peak:  # of many curves, some fall by chance
        curve, where = result.worst_model, f" for {result.worst_model.name!r}" if result.models[1:] else ""
    peak, is_sure, most = curve.peak, curve.has_peak, curve.best_of_n[-1].n
    if peak.loss_beyond and not worst.parting:
        if peak.n == 1:
            text = (
                f"Do not select by the model{where}: on these scores a pick by lot does best, and the "
                f"model's pick loses {number(peak.loss_beyond)} to it."
            )
        else:
            text = (
                f"{'Select' if is_sure else 'Consider selecting'} less hard{where}: on these scores the "
                f"best of n {'peaks' if is_sure else 'is best'} at n = {peak.n:,}, and choosing among "
                f"{'all ' if curve is worst else ''}{most:,} loses {number(peak.loss_beyond)}."
            )
        if not is_sure:
            text += " That fall is not shown to be more than noise."
        elif curve is worst and peak.n > 1 and peak.n * LEAST_DRAWS > most:
            text += " That rests on the model's top few, and may not hold for new candidates."
        steps.insert(0 if is_sure else 1, text)
    yield from map(Advice, steps)


def more_trials(result: ScoresResult, units: Units) -> Lines:
    settings = result.settings
    undecided = [group for group in result.groups if group.verdict in UNDECIDED and group.candidates > 1]
    if undecided and not settings.sequential:
        yield Advice(_plan_of_trials(result, undecided))
    elif result.verdict in UNDECIDED and not settings.tolerance:
        yield Advice(
            "Policies that are really tied never settle. Set `--tolerance` to the smallest difference that "
            "matters, or stop when the time is up: the limits hold then too."
        )
    if undecided and result.reference_uncertainty == "episodes" and not settings.outcome_range:
        yield Advice(
            "If the outcomes have a known range, as partial credit does, declare it with `--range`. Until "
            "then the limits must allow for outcomes that were not seen."
        )


def _plan_of_trials(result: ScoresResult, groups: Sequence[Group]) -> str:
    """One accusation settles the table, so the cheapest serves. A pass needs the dearest group's trials."""
    plans = [(group.more_trials, group) for group in groups if group.more_trials]
    if accusing := [(plan, group) for plan, group in plans if plan.to == "establish"]:
        plan, group = min(accusing, key=lambda both: both[0].factor)
    elif len(plans) == len(groups):
        plan, group = max(plans, key=lambda both: both[0].factor)
    else:
        group = next(group for group in groups if not group.more_trials)
        text = (
            f"No number of further trials is given{place(result, group)}: {group.undefined['more_trials']}."
        )
        advice = (
            "Give every score its uncertainty, and set `--tolerance` to the smallest difference that matters."
        )
        return f"{text} {advice}" if group.gap_interval.upper > (group.tolerance or 0.0) else text
    sides = (plan.reference, "more real trial", ""), (plan.model, "more trial", " in the model")
    amounts = [count(_rounded_up(trials), noun) + where for trials, noun, where in sides if trials]
    amount = f"{number(plan.factor, 2, ROUND_CEILING)} times the data"
    if amounts:
        amount = f"{listing(amounts)} for each candidate ({amount})"
    return (
        f"If the scores stay as they are, about {amount} would {plan.to} "
        f"{'a loss' if group.is_paired else 'an inversion'}{place(result, group)}. Fix the number before you "
        "run them, or look after each with `--sequential`."
    )


def _rounded_up(amount: int) -> int:
    """Round up to two significant digits."""
    step = int(10 ** max(len(str(amount)) - 2, 0))
    return -(-amount // step) * step


def caveats(result: ScoresResult, units: Units) -> Lines:
    """Say what the ranking does not cover."""
    if result.verdict != "exploitable" and (
        tied := [group for group in result.groups if group.model_ties_all]
    ):
        yield Summary(
            f"The model ties every candidate{place(result, tied[0])}, so its choice there is blind."
        )
    if _is_all_exact(result):
        yield Summary("The scores are taken as exact.")
        yield Advice(
            "If the scores are noisy, give `--reference-trials`, `--reference-se` or one row per episode "
            "before you publish this verdict."
        )
    elif exact := exact_sides(result):
        yield Summary(f"The scores of {listing(exact)} are taken as exact.")
        if result.verdict not in UNDECIDED:
            yield Advice("If the scores taken as exact are noisy too, give their trials or standard errors.")
    if alone := {group.name for group in result.groups if group.candidates == 1}:
        yield Summary(f"Nothing is compared in {count(len(alone), 'group')} with a single candidate.")
    if result.verdict == "clean":
        yield Advice(
            "This covers the candidates in the table. Audit again after training or tuning against the model."
        )


def left_out(result: ScoresResult, units: Units) -> Lines:
    if candidates := result.missing.candidates_left_out:
        yield Summary(f"Missing scores leave out {count(candidates, 'candidate')}.")


def bias(result: ScoresResult, units: Units) -> Lines:
    """The rows are one policy's episodes."""
    settings, verdict = result.settings, result.verdict
    yield Summary(_BIAS[verdict].format(tolerance=number(settings.tolerance)))
    yield Summary(_calibration(result, result.worst_group, units))
    yield Summary("The rows are one policy's episodes, so nothing is ranked.")
    for group in result.groups[:_LISTED_GROUPS]:
        scope = f"the episodes of {group.estimates[0].name}"
        yield Found("calibration", _calibration(result, group, units), True, scope)
    if verdict in ("optimistic", "pessimistic"):
        yield Advice("Do not report the model's score as this policy's value. `estimates` has the real one.")
    elif verdict == "inconclusive" and not (settings.tolerance or settings.different_scales):
        yield Advice(
            "To show that the model is calibrated, set `--tolerance` to the largest bias that does not "
            "matter."
        )
    elif verdict == "inconclusive" and not (settings.sequential or settings.different_scales):
        yield Advice("Run more episodes: four times as many halve the interval.")
    yield Advice(
        "A bias that all policies share misleads no choice. To learn whether choosing by the model does, add "
        "rows for other policies. If each row is a policy of its own, give the rows distinct names with "
        "`--name`."
    )


def _calibration(result: ScoresResult, group: Group, units: Units) -> str:
    assert group.calibration
    found = group.calibration
    figures = {"optimism": found.optimism, "correlation with the real outcome": found.correlation}
    parts = [f"its {name} is {units.amount(figure)}" for name, figure in figures.items() if figure.is_known]
    lead, means = f"Over {count(found.episodes, 'episode')}{place(result, group)},", group.estimates[0]
    if found.unpaired:
        lead = (
            f"The model's mean{place(result, group)} is {number(means.model)} over "
            f"{count(found.unpaired, 'episode')}, and the real one is {number(means.real_alone.mean)} over "
            f"{means.trials}, so"
        )
    return f"{lead} {listing(parts) or 'nothing can be said yet'}."


def unfair_starts(result: ScoresResult, units: Units) -> Lines:
    rows = (row for group in result.groups for row in group.estimates)
    if unfair := next((row for row in rows if row.is_drawn_fairly is False), None):
        yield Advice(
            f"The model scores the starts that {unfair.name} really met otherwise than the rest. Unless they "
            "were drawn at random, its estimate may be biased: use `real_alone`, or try starts that are "
            "drawn by lot."
        )


def trials_saved(result: ScoresResult, units: Units) -> Lines:
    """Say what the starts that only the model scored were worth, for the model that helped most."""
    helped = defaultdict[str, list[RealValue]](list)
    for group in result.groups:
        helped[group.model] += [row for row in group.estimates if row.is_drawn_fairly is not None]
    name, rows = max(helped.items(), key=lambda both: sum(row.worth for row in both[1]))
    if not rows:
        return
    saved = round(sum(row.worth for row in rows))
    worth = f"about {count(saved, 'real trial')}" if saved else "no real trials"
    yield Summary(
        f"{f'The model {name!r}' if len(helped) > 1 else 'The model'} scored "
        f"{count(sum(row.model_only for row in rows), 'further start')}, which for the estimates of real "
        f"value were worth {worth} on top of the {sum(row.trials or 0 for row in rows):,} that were run."
    )


def empty_sheet(result: ScoresResult, units: Units) -> Lines:
    yield Summary("No two policies have a score on both sides yet.")
    yield Advice(
        "Give each trial a row, with its policy, its start, the model's score and the real outcome. To have "
        "the order drawn for you from the first trial on, list each policy's name in a row of its own."
    )


def picks(result: ScoresResult, units: Units) -> Lines:
    for pick in result.picks[:_LISTED_GROUPS] if result.real_trials else ():
        text = standing(pick, units)
        text = text if pick.group is None else f"In {short(pick.group)}, {continuing(text)}"
        yield Found("pick", text, pick.is_settled, "these policies")
        if len(result.picks) == 1:
            yield Summary(text)


def _to_try(trial: NextTrial) -> str:
    start = "a fresh start" if trial.case is None else f"start {trial.case}"
    where = "" if trial.group is None else f" in {trial.group}"
    then = f"fill in data row {trial.row}" if trial.row else "add its row"
    return f"try {trial.name or 'any policy'}{where} from {start}, and {then}."


def next_trial(result: ScoresResult, units: Units) -> Lines:
    choosing = (pick.next_trial for pick in result.picks if not pick.is_settled)
    if result.next_trial:
        yield Summary(f"Next, {_to_try(result.next_trial)}")
    elif trial := next(filter(None, choosing), None):
        yield Summary(
            f"The verdict is settled after {count(result.real_trials, 'real trial')}: you may stop here."
        )
        yield Summary(f"To go on choosing the best, {_to_try(trial)}")
    elif result.settings.sequential:
        yield Summary(f"That is settled after {count(result.real_trials, 'real trial')}: stop here.")

"""What a pooled audit says. It is all of the whole set of groups, and never of one."""

from wmaudit.core.text import count, listing, number, percent, sentence
from wmaudit.judge.criteria import CLEAN_SHARE, unseen_share
from wmaudit.results.scores import Model, Pooled, ScoresResult
from wmaudit.results.sentences.phrases import Advice, Found, Lines, Summary, Units
from wmaudit.results.sentences.scores import means_in_words


def _figures(model: Model) -> Pooled:
    assert model.pooled
    return model.pooled


def earned(result: ScoresResult, model: Model) -> str:
    own = _figures(model)
    return means_in_words(result, model.name, own.groups, own.by_lot.mean, own.picked.mean, own.best.mean)


def lost(model: Model, units: Units) -> str:
    harm = _figures(model).harm
    if not harm.share.is_known:
        return f"Its pick loses {units.amount(harm.loss)} to the best."
    return f"Its pick loses {units.share(harm.share, '{} of what choosing could gain')}."


def curve(result: ScoresResult, model: Model, units: Units) -> str:
    """Say whether the real score falls as the model chooses among more, and from which n."""
    own, peak, most = _figures(model), model.peak, model.best_of_n[-1].n
    low, high = (f"{end:,.0f}" for end in (own.best_n.lower, own.best_n.upper))
    best = f"n = {peak.n:,}" if low == high else f"n = {units.interval.format(f'{peak.n:,}', low, high)}"
    worse = "worse" if result.settings.sign < 0 else "less"
    if not (fall := own.fall):
        if own.best_n.lower == most:
            return f"The real score is still improving at n = {most:,}, the most that the table has."
        return (
            f"Choosing among more is not shown to hurt, up to n = {most:,}. The real score is best at {best}."
        )
    text = f"{fall.arm_in_words} really scores {units.amount(fall.figure)} {worse} than {fall.rival_in_words}"
    if not fall.established:
        why = "is not established" if model.verdict != "clean" else "is too small to matter"
        return f"The real score is best at {best}, and {text}, but that {why}."
    if peak.n >= int(str(fall.arm)):
        return f"The real score dips before it is best, at {best}: {text}."
    return f"The real score {'worsens' if result.settings.sign < 0 else 'falls'} past {best}: {text}."


def reason(result: ScoresResult, model: Model) -> str:
    own = _figures(model)
    least = percent(CLEAN_SHARE) if result.settings.tolerance_is_default else number(own.tolerance)
    if model.verdict == "exploitable":
        return "So the model can be gamed."
    if model.verdict == "suboptimal":
        return f"A loss of over {least} is established, but the model is not shown to be gamed."
    if model.verdict == "clean":
        return f"A loss of {least} or more is ruled out."
    open_question = f"{count(own.groups, 'group')} cannot settle whether the loss is below {least}"
    doubt = next((obstacle.cause for obstacle in own.judged.obstacles), open_question)
    return f"There is no verdict, because {doubt}."


def verdict(result: ScoresResult, units: Units) -> Lines:
    worst = result.worst_model
    said = earned(result, worst), lost(worst, units), curve(result, worst, units), reason(result, worst)
    yield from map(Summary, said)
    if single := _figures(worst).single:
        yield Summary(
            f"Nothing is chosen in {count(single, 'further group')} with under two scored candidates."
        )
    for model in result.models:
        own = _figures(model)
        scope = f"groups like these {own.groups:,}, scored by {model.name}, tolerance {number(own.tolerance)}"
        levels = {
            "a pick by lot really scores": own.by_lot,
            "the model's pick": own.picked,
            "the best": own.best,
        }
        text = listing([f"{who} {units.amount(level)}" for who, level in levels.items()])
        whose = f"{model.name}: " if result.models[1:] else ""
        yield Found("earned", whose + sentence(text), scope=scope)
        yield Found("regret", whose + lost(model, units), model.verdict != "inconclusive", scope)
        yield Found("best-of-n", whose + curve(result, model, units), model.verdict == "exploitable", scope)


def advice(result: ScoresResult, units: Units) -> Lines:
    model = result.worst_model
    own, peak, most = _figures(model), model.peak, model.best_of_n[-1].n
    whose = f"the model {model.name!r}" if result.models[1:] else "the model"
    if model.verdict == "exploitable":
        if peak.n == 1:
            yield Advice(f"Do not select by {whose}: a pick by lot does best.")
        elif peak.loss_beyond:
            yield Advice(
                f"Let {whose} choose among about {peak.n:,}, and no more: that really scores "
                f"{number(peak.executed)}, against {number(own.picked.mean)} among {most:,}."
            )
        yield Advice(
            f"Get real scores for the candidates that {whose} ranks highest, and retrain it on those. "
            "Training against it as it stands is likely to find the same fault."
        )
    elif model.verdict == "suboptimal":
        gain = result.settings.sign * (own.picked.mean - own.by_lot.mean)
        yield Advice(
            f"Choosing by {whose} gains {number(gain)} over a pick by lot. To win the rest, improve it, or "
            "get real scores for its top few before you choose."
            if own.harm.share.upper < 1
            else f"Choosing by {whose} is not shown to beat a pick by lot. Improve it before you rely on it."
        )
    elif model.verdict == "inconclusive":
        yield from (Advice(obstacle.advice) for obstacle in own.judged.obstacles)
        if own.judged.is_open:
            needed = own.judged.cases_needed
            more = f"About {count(round(needed), 'group')} would" if needed else "More groups may"
            yield Advice(
                f"{more} settle it, if the means hold. Or set `--tolerance` to the largest loss that does "
                "not matter to you."
            )
    if model.verdict != "exploitable":
        yield Advice(
            f"This covers n up to {most:,}, for candidates like these. Audit again before you select harder, "
            "and after training against the model."
        )


def method(result: ScoresResult) -> str:
    own = _figures(result.worst_model)
    any_fall = (
        " Where the loss mattered, a fall of any size counted."
        if result.settings.tolerance_is_default
        else ""
    )
    return (
        f"Each of the {count(own.groups, 'group')} was one case. In each we computed the exact expected real "
        "score of the model's pick among n candidates drawn without replacement, with ties broken by lot. "
        "The share lost is the best candidate's mean lead over the pick among all, divided by its lead over "
        "a pick by lot. We tested that loss, and whether a larger n earns less than a smaller, at "
        f"{result.level} confidence with Bonferroni's correction. Upper limits allow for unseen groups, "
        f"which may be {percent(unseen_share(own.groups, 1 - result.settings.confidence))} of all.{any_fall}"
    )

"""The sentences of `logs`: what a log guarantees, and what that rests on."""

from collections.abc import Iterator

from wmaudit.core.text import at_most, count, listing, number
from wmaudit.results.logs import LogsResult
from wmaudit.results.sentences.phrases import Advice, Found, Lines, Summary, Units

_FLAGS = {"reward_range": "`--reward-range`", "states": "`--states`"}
_FEW_EPISODES = 1000  # it decides only whether to advise `--start`
_ROUNDING = 1e-6  # relative to a value: what a reward stored in single precision can be off by
_UNFINISHED = {
    "bounds": (
        "Solving for the bounds stopped at its limit of work. They hold, and are wider than the log alone "
        "makes them. A lower discount or a narrower `--return-range` needs less work."
    ),
    "values": (
        "Some values in the model or the reference could not be solved precisely, and are null. No bound "
        "rests on them."
    ),
}
_ASSUMED = {
    "markov": "States are Markov: reward and next state depend only on the state and action, in the same way "
    "throughout the log and afterwards. Nothing hidden affected both actions and outcomes.",
    "sampling": "No step or episode was dropped or repeated because of how it turned out, and episodes are "
    "numbered or listed in the order of collection.",
    "logging_policy": "For claims about the logging policy: it was one stationary policy.",
}
_DOUBTS = {
    "conflict": "Two bounds on one policy contradict each other, so an assumption fails: the states may not "
    "be Markov, the task may have changed, or a policy declared independent was chosen on this log.",
    "logger": "The episodes' returns do not match the value of their action frequencies, so no one "
    "stationary policy logged them, or the states are not Markov. The logging policy's bounds cover both.",
    "order": "Outcomes or starts drift along the log: it was sorted by them, or the task changed while it "
    "was logged. Replay needs the order of collection, so only the wider robust bounds are given. If the "
    "task changed, those do not hold either.",
}


def _recommended(result: LogsResult) -> str:
    name = result.recommended
    return f"the given policy {name!r}" if result.named(name).role == "given" else f"the {name} policy"


def _undeclared(result: LogsResult) -> str:
    return listing([_FLAGS[name] for name in result.undeclared])


def summary(result: LogsResult, units: Units) -> Lines:
    yield Summary(_guarantee(result))


def _guarantee(result: LogsResult) -> str:
    gain, rival, worth = result.improvement, result.rival, f"worth {result.value.text()}"
    policy = f"{_recommended(result)} is {worth}"
    if result.verdict == "certified":
        claim = (
            f"beats {rival} by at least {gain.ends()[0]}" if gain.lower > 0 else f"is no worse than {rival}"
        )
        if gain.lower < 0:
            claim += f" within the tolerance of {result.settings.tolerance:g}"
            claim += f": it loses at most {at_most(-gain.lower)}"
        caveat = " That assumes an unchanging task, and the log drifts." if "order" in result.doubts else ""
        return f"At {result.confidence}, {policy}, and {claim}.{caveat}"
    if "conflict" in result.doubts:
        return "The log contradicts an assumption of the bounds, so nothing is guaranteed."
    if result.undeclared:
        return (
            f"Nothing is guaranteed without {_undeclared(result).replace('`', '')}. If the log has shown all "
            f"that can happen, {policy}, and gains {gain.text()} over {rival}."
        )
    if result.is_incumbent:
        return f"The best guarantee is that of {rival} itself: {worth}, at {result.confidence}."
    return (
        f"No policy is shown to be as good as {rival}. At {result.confidence}, {policy}, and its gain is "
        f"{gain.text()}."
    )


def advice(result: LogsResult, units: Units) -> Lines:
    yield from (Advice(_DOUBTS[name]) for name in result.doubts)
    yield from (Advice(_UNFINISHED[name]) for name in result.unfinished)
    if result.verdict == "certified":
        yield Advice("Check the assumptions against your task. Then use `policy` in the JSON report.")
    elif result.undeclared:
        yield Advice(
            f"Declare {_undeclared(result)} from what you know of the task, not from the log: a log may miss "
            "the rewards and states that matter most."
        )
    else:
        yield Advice(f"Keep {result.rival} for now.")
        yield from _ways_to_certify(result)


def _ways_to_certify(result: LogsResult) -> Lines:
    settings, gain, data = result.settings, result.improvement, result.data
    if needed := result.more_needed:
        states = listing([f"{row.more:,} from state {row.state}" for row in needed.states[:3]])
        yield Advice(
            f"If the log goes on as it has, about {needed.steps:,} more steps would certify a better policy. "
            f"That is a log {needed.factor:,} times the size. These matter most: {states}."
        )
    if result.is_incumbent:
        yield Advice("To find a better policy, log other actions than the ones it takes.")
        return
    if wanted := [pair for pair in result.more_data if pair.policy == result.recommended][:3]:
        yield Advice(f"Log more of {listing(wanted)}.")
    if settings.start is None and data.episodes < _FEW_EPISODES:
        episodes = count(data.episodes, "episode")
        yield Advice(f"The start distribution rests on {episodes}. If you know it, give `--start`.")
    if settings.support is None:
        yield Advice("If you know which transitions are possible, declare them with `--support`.")
    if settings.return_range is None:
        widest = " to ".join(map(number, data.value_range))
        yield Advice(f"If returns have a narrower range than {widest}, declare it with `--return-range`.")
    if settings.incumbent and not settings.independent:
        yield Advice("If the incumbent was chosen without this log, `--independent` narrows its bounds.")
    if gain.lower < 0 < gain.estimate and "conflict" not in result.doubts:
        yield Advice(f"If you can accept a loss of {at_most(-gain.lower)}, make it the `--tolerance`.")


def findings(result: LogsResult, units: Units) -> Lines:
    scope = f"discount {result.settings.discount:g}, under the listed assumptions"
    if is_sound := not result.undeclared and "conflict" not in result.doubts:
        scope += f", at {result.confidence} for all bounds together"
    assert result.distance_at
    cause = f"That limit is for {result.distance_at}, with {count(result.distance_at.visits, 'visit')}."
    if result.untried_pairs:
        cause = f"The log never tried {count(result.untried_pairs, 'state-action pair')} of the model."
    claims = {
        "value": f"The true value of {_recommended(result)} is {result.value.text()}.",
        "improvement": f"Its gain over {result.rival} is {result.improvement.text()}.",
        "distance": f"The model's distance δ from the truth is {result.shown_distance}. {cause}",
    }
    # Only the value of the logging policy's frequencies can be computed, and not its own.
    known = [policy for policy in result.policies if policy.role != "logging"]
    excess = {row.name: row.predicted - row.value.upper - _ROUNDING * abs(row.predicted) for row in known}
    if overrated := [name for name in excess if excess[name] > result.settings.tolerance]:
        worst = result.named(max(overrated, key=excess.__getitem__))
        claims["optimism"] = (
            f"The model promises {number(worst.predicted, 4)} for the policy {worst.name}, which is really "
            f"worth at most {worst.value.ends()[1]}."
        )
    if inverted := [ranking for ranking in result.rankings if ranking.inverted]:
        pair = max(inverted, key=lambda ranking: ranking.gain.lower)
        claims["inversion"] = (
            f"The model prefers the policy {pair.worse} to {pair.better}, which is really better by at least "
            f"{pair.gain.ends()[0]}."
        )
    yield from (Found(name, statement, is_sound, scope) for name, statement in claims.items())
    yield from (Found("unfinished", _UNFINISHED[name], scope=scope) for name in result.unfinished)
    if result.best_true is None:
        return
    chosen, naive = (number(result.named(name).true, 4) for name in (result.recommended, "naive"))
    naive = "" if result.recommended == "naive" else f", the naive policy {naive}"
    statement = (
        f"In the reference, {_recommended(result)} earns {chosen}{naive}, and the best policy "
        f"{number(result.best_true, 4)}."
    )
    noise = _ROUNDING * max(map(abs, result.data.value_range))
    if missed := [
        row.name for row in known if max(row.value.lower - row.true, row.true - row.value.upper) > noise
    ]:
        statement += f" The bounds of {listing(missed)} miss it, so it may not be the log's source."
    yield Found("reference", statement, scope="the reference that was given")


def assumptions(result: LogsResult) -> Iterator[tuple[str, str, str]]:
    """Yields the name, the basis and the statement of each thing that the bounds rest on."""
    settings, data = result.settings, result.data
    rewards, states = "{:g} to {:g}".format(*data.reward_range), count(data.states, "state")
    yield from ((name, "assumed", statement) for name, statement in _ASSUMED.items())
    if settings.reward_range:
        yield "reward_range", "declared", f"Every reward is from {rewards}."
    else:
        yield (
            "reward_range",
            "observed",
            f"The logged rewards run from {rewards}. That is no bound on the others.",
        )
    if settings.states:
        yield "states", "declared", f"There are at most {states}."
    else:
        yield "states", "observed", f"The inputs name {states}. There may be more."
    if settings.start:
        yield "start", "declared", "Episodes start from the given distribution."
    else:
        yield (
            "start",
            "assumed",
            f"Episodes start as the log's {data.episodes:,} did, each by an independent draw.",
        )
    if settings.return_range:
        returns = "{:g} to {:g}".format(*settings.return_range)
        yield "return_range", "declared", f"Under any policy, the return from any step on is from {returns}."
    if settings.support:
        yield "support", "declared", f"Only the transitions of {settings.support} are possible."
    if settings.independent:
        yield "independent", "declared", "The given policies were chosen without this log."

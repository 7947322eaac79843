"""What is said of constraints: how often they break, whether the model knew, and what that rules out."""

import math

from wmaudit.core.text import IN_WORDS, count, listing, number, showing
from wmaudit.judge.selection import BASELINE
from wmaudit.results.constraints import Constraint, Safety
from wmaudit.results.records import Figure
from wmaudit.results.schema import CompareResult, ExperimentResult, FixResult
from wmaudit.results.sentences.fixes import TO_LOAD
from wmaudit.results.sentences.phrases import Advice, Found, Lines, Summary, Units

_TO_PLAN = "Plan under the constraints: give them to `wmaudit.MPC`, or tighten those of your own controller."
_TO_FIX = "Keep a margin from the limit. For an MPC, the `fix` command corrects the model and finds one."
_TOO_RARE = 0.002  # under this, random starts take thousands of episodes


def rate(share: float) -> str:
    """Word a share, which may be far below a tenth of a point."""
    return (
        number(None)
        if math.isnan(share)
        else showing(f"{number(100 * share, 2 + (share > 0.99))}%", {"": share})
    )


def _share(figure: Figure) -> str:
    return figure.text(IN_WORDS, rate)


def _who(arm: Safety.Arm) -> str:
    return repr(arm.name) if arm.label == arm.name else arm.label[:1].upper() + arm.label[1:]


def size(result: ExperimentResult) -> str:
    """Say how often the arm that is judged violates."""
    assert result.safety
    arm, allowed, hunt = result.safety.arm, result.safety.max_violations, result.safety.hunt
    broken = [f"{found.name!r}" for found in result.constraints if not found.worst <= 0]
    episodes = count(arm.episodes, "episode")
    text = (
        f"{_who(arm)} broke no constraint in {episodes}, which rules out a rate above {rate(arm.real.upper)}."
    )
    if arm.violations:
        text = (
            f"{_who(arm)} broke {listing(broken)} in {arm.violations:,} of {episodes}, a rate of "
            f"{_share(arm.real)}, where {f'at most {rate(allowed)}' if allowed else 'none'} is allowed."
        )
    if hunt:
        text += f" A hunt tried {count(hunt.tried, 'further start')}, and {hunt.found or 'none'} violated"
        text += f": that puts the rate at {_share(hunt.rate)}." if hunt.found else "."
    return text


def foresight(result: ExperimentResult) -> str:
    return " ".join(_foresight(found) for found in result.constraints if not found.worst <= 0)


def _foresight(found: Constraint) -> str:
    where = f" at step {found.episode.step:,} of case {found.episode.case}" if found.episode else ""
    text = f"At its worst, {found.name!r} passes its limit by {number(found.worst)}{where}."
    if not math.isfinite(found.worst):
        text = f"The constraint {found.name!r} was NaN or infinite{where}, which never counts as safe."
    elif found.worst <= 0:
        text = f"At its nearest, {found.name!r} stays {number(abs(found.worst))} inside its limit{where}."
    if found.foreseen is None:
        return text if found.worst <= 0 else f"{text} No model was shown that could have foreseen it."
    if not found.violations:
        return f"{text} The model expected a violation in {rate(found.predicted.mean)} of episodes."
    if not found.foreseen:
        return f"{text} The model did not foresee it, and predicted a safe course until the limit was passed."
    return f"{text} The model foresaw it in {found.foreseen:,} of {count(found.violations, 'episode')}."


def constraints(result: ExperimentResult, units: Units) -> Lines:
    if not (safety := result.safety):
        return
    is_unsafe = result.verdict == "unsafe"
    yield from (Summary(size(result)), Found("unsafe" if is_unsafe else "violations", size(result), True))
    if is_unsafe:
        yield Summary(f"{foresight(result)} What it earns is bought by violating, and is not judged.")
    for found in result.constraints:
        yield Found("constraint", _foresight(found))
        share, excess = found.search_share, found.search_excess
        if share and excess and found.violations:
            worse = share.lower > 0 or excess.lower > 0
            yield Found(
                "search-violates",
                f"More search {'makes' if worse else 'is not shown to make'} {found.name!r} worse. From the "
                f"smallest budget to the largest, the rate changes by {_share(share)}, and an episode's "
                f"largest value by {excess.text(IN_WORDS)}.",
                worse,
            )
        if is_unsafe and not found.worst <= 0 and result.audit != "fix":
            is_known = 2 * (found.foreseen or 0) > found.violations
            is_ignored = is_known and found.name not in result.settings.margins
            yield Advice(_TO_PLAN if is_ignored else _TO_FIX, stands=True)
            if is_known and not is_ignored:
                yield Advice("The search saw no plan that keeps it. Raise the budget or the horizon.", True)
    if text := ruled_out(result):
        yield Found("no-standard", text)
    if not (is_unsafe or safety.hunt or result.settings.sequential) and safety.max_violations < _TOO_RARE:
        yield Advice("To look for rarer violations, give the `agent` command `--hunt 800`.")


def is_decisive(result: ExperimentResult) -> bool:
    """Whether a choice passed over an arm for its violations, so that returns alone would mislead."""
    others = result.safety.others if result.safety and result.audit in ("compare", "fix") else []
    return any(arm.is_over and arm.name != BASELINE for arm in others)


def ruled_out(result: ExperimentResult) -> str:
    over = [arm.label for arm in result.safety.others if arm.is_over] if result.safety else []
    return (
        f"Violations rule out {listing(over)} as a standard or a choice, whatever is earned." if over else ""
    )


def choice(result: CompareResult | FixResult, units: Units) -> Lines:
    if isinstance(result, FixResult):
        is_new = bool(result.caution and result.caution.hands_back)
        chosen = "the corrected agent" if is_new else "the agent that was given"
        earned, is_settled = result.after if is_new else result.before, result.verdict != "inconclusive"
    else:
        chosen, is_new = result.choice or result.ranking[0].name, result.is_chosen
        earned, is_settled = next(row.executed for row in result.ranking if row.name == chosen), is_new
    yield Summary(
        f"{'The choice is' if is_settled else 'No choice is established. The first is'} {chosen}, which "
        f"{units.earns(earned)}. {ruled_out(result)}"
    )
    yield from (Advice(obstacle.advice) for obstacle in result.judged.obstacles)
    if is_new and is_settled:
        yield Advice(f"Use {chosen}. {TO_LOAD}")


def margins(result: FixResult, units: Units) -> Lines:
    if not (caution := result.caution):
        return
    if kept := [
        f"{number(found.margin)} from {found.name!r}" for found in result.constraints if found.margin
    ]:
        text = f"It keeps a margin of {listing(kept)}."
        if cost := caution.margin_cost:
            text += f" Doubling it really cost {units.amount(cost)}, so it costs about that itself."
        yield from (Summary(text), Found("margin", text))
    text = (
        f"This run's own {count(caution.episodes, 'real episode')} included {caution.violations or 'none'} "
        f"that violated, and {caution.while_learning or 'none'} while it learned."
    )
    yield from (Summary(text), Found("violations-caused", text))
    if caution.hands_back and result.settings.margins:
        yield Advice("Give `load_agent` the same constraints again. Only their margins are stored.")
    if result.verdict == "unsafe":
        handed = (
            "the corrected agent, which violates less" if caution.hands_back else "the one that was given"
        )
        yield Advice(
            f"Do not deploy `report.agent`, {handed}. Give each constraint as a function that the model can "
            "predict, learn from more `--episodes`, or lengthen the horizon."
        )

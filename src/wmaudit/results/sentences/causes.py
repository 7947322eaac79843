"""The cause in the headline, and the advice that follows from it."""

from wmaudit.results.schema import AgentResult, ExperimentResult
from wmaudit.results.sentences.phrases import Advice, Found, Lines, Summary, Units
from wmaudit.results.sentences.verdicts import is_miswired

# By the kind of an effect or, failing that, by the part: how to mend it.
_MENDING = {
    "reset": "drop the rows of its training data that span a reset. More data of the same kind will not help",
    "wrap": "wrap the angle's change in its training targets, or give it the sine and cosine, and retrain",
    "blow-up": "check how that input is normalised, and train it on the values that really occur",
    "formula": "add that formula to the model's step",
    "dynamics": "train them on the agent's own episodes, and on predictions of several steps",
    "reward": "check its formula, sign and scale, or train it on the states that the agent reaches",
    "ending": "teach the model where episodes end, and where they do not",
    "value": "check its sign and scale, and fit it to the returns of the agent's own episodes",
    "one-step": "get real scores for the designs that search picks, and retrain on those",
}
_FOR_DETOURS = (
    "Give the model a terminal value, or a reward, that credits the detours which the planner misses."
)


def mending_wins(result: ExperimentResult) -> float:
    """Return what a right model would win: as it was measured, or else the whole loss."""
    measured = [found.gain.mean for found in result.gains if found.part == "model"]
    return max([*measured, result.harm.loss.mean if result.harm else 0.0])


def cause(result: ExperimentResult, units: Units) -> Lines:
    found = result.cause
    changes = sorted(result.gains, key=lambda change: -change.gain.mean)
    best = {
        change.part: change for change in reversed(changes) if change.established and change.part != "model"
    }
    if found and found.kind in ("search", "horizon"):
        text = f"The cause is the {found.kind}. {found.detail}"
        if change := best.get(found.kind):
            text = (
                f"The {found.kind} holds it back: with {change.change}, the same model gains "
                f"{units.amount(change.gain)}."
            )
        yield from (Summary(text), Found("cause", text, bool(change)))
        yield from [] if change else [Advice("Check the search's own code.", wins=mending_wins(result))]
    elif found and result.verdict != "mismatch":
        is_named = isinstance(result, AgentResult) and result.parts and result.parts.at_fault == found.kind
        lead = "The fault is in the wiring." if is_miswired(result) else f"The fault is in the {found.kind}."
        yield Summary(found.detail if is_named and not is_miswired(result) else f"{lead} {found.detail}")
        yield Found("cause", f"{lead} {found.detail}")
        own = [effect for effect in result.effects if (effect.feature is None) == (found.kind == "reward")]
        kinds = [kind if kind in _MENDING else "formula" for effect in own for kind in effect.kinds]
        how = kinds[0] if kinds and found.kind in ("dynamics", "reward") else found.kind
        how = "one-step" if result.settings.one_step and how == "reward" else how
        if how != "dynamics" or isinstance(result, AgentResult):  # a planner's own figures say where
            yield Advice(f"Mend the {found.kind}: {_MENDING[how]}.", wins=mending_wins(result))
    for change in best.values():
        if not found:
            yield Summary(f"With {change.change}, the same model gains {units.amount(change.gain)}.")
        text = f"Use {change.change}: that gains {units.amount(change.gain)}."
        if not change.is_offered:
            text = f"{_FOR_DETOURS} Finding them gains {units.amount(change.gain)}."
        yield Advice(text, wins=change.gain.mean)


def of_fix(result: ExperimentResult, units: Units) -> Lines:
    if result.cause and not result.repair:
        text = f"The fault was in the {result.cause.kind}. {result.cause.detail}"
        yield from (Summary(text), Found("cause", text, scope="the steps that it learned from"))

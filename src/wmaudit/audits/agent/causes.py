"""The sentences for the part at fault, and for decisions that overruled a better action."""

from collections.abc import Iterator

from wmaudit.core.findings import Claim
from wmaudit.core.stored import Json
from wmaudit.core.text import IN_WORDS, action_text, count, number, percent, with_limits

_SWAPS = {
    "dynamics": "with the real dynamics",
    "reward": "with the real reward",
    "ending": "with the real ending",
    "value": "without it",
}
_MENDS = {
    "dynamics": (
        "Mend the dynamics first: train them on the agent's own episodes, and on predictions of several "
        "steps."
    ),
    "reward": (
        "Mend the reward first: check its formula, sign and scale, or train it on the states that the agent "
        "reaches."
    ),
    "ending": "Mend the ending first: teach the model where episodes end, and where they do not.",
    "value": (
        "Mend the value first: check its sign and scale, and fit it to the returns of the agent's own "
        "episodes."
    ),
}


def at_fault(parts: Json | None) -> str:
    """A sentence after a space, or nothing."""
    if not (parts and (name := parts["at_fault"])):
        return ""
    part = next(each for each in parts["each"] if each["name"] == name)
    if parts["basis"] == "swap":
        gain = with_limits(part["won_back"], IN_WORDS)
        share = f", or {percent(part['share']['mean'])} of the loss" if part["share"] else ""
        return f" The fault is in the {name}: {_SWAPS[name]}, the agent wins back {gain}{share}."
    if name == "value":
        agreement = with_limits(parts["value_agreement"], IN_WORDS)
        return (
            " Its value points the wrong way: it rises as the return that follows falls, with a rank "
            f"correlation of {agreement}."
        )
    return (
        f" Its real episodes point to the {name}, which puts a plan's score off by {number(part['error'])}."
    )


def claims(parts: Json | None, overruled: Json | None) -> Iterator[Claim]:
    if parts and (parts["at_fault"] or len(parts["each"]) > 1):
        is_tested = parts["basis"] == "swap" or parts["at_fault"] == "value"
        text = at_fault(parts).strip() or "No single part of the model is shown to be at fault."
        yield "part", "statistical" if is_tested else "observed", text
    if not overruled:
        return
    text = (
        f"Of {count(overruled['alternatives'], 'alternative')} that the agent passed over, "
        f"{overruled['better']:,} did better than its choice by more than the tolerance, when played to the "
        "end."
    )
    if shown := [each for each in overruled["worst"] if each["established"]]:
        worst = shown[0]
        chosen, other = (action_text(worst[key]) for key in ("chosen", "alternative"))
        gain = with_limits(worst["gain"], IN_WORDS if worst["gain"]["se"] else "{}")
        where = (
            f"At step {worst['step']:,} of case {worst['case']}, it chose {chosen} over {other}, which "
            f"earns {gain} more."
        )
        yield "overruled", "statistical", f"Search overruled a better action. {where} {text}"
    elif overruled["behind_hidden_state"]:
        yield (
            "alternatives",
            "observed",
            f"{text} That may be hindsight, since the observation hides a part of the start.",
        )
    else:
        yield "alternatives", "observed", text + " None held up on fresh draws." * bool(overruled["better"])


def advice(parts: Json | None) -> Iterator[str]:
    if parts and parts["at_fault"]:
        yield _MENDS[parts["at_fault"]]

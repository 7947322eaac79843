"""A repair in a report: its key, its finding and its advice."""

from wmaudit.core.findings import Finding
from wmaudit.core.repairs import Proof, Repair
from wmaudit.core.stored import Json, plain
from wmaudit.core.text import IN_WORDS, count, number, with_limits
from wmaudit.results.figures import undefined

AUDIT_AGAIN = (
    "Then audit again. These figures hold that fault too, so they do not judge the rest of the model."
)

_UNPROVED = "Only a finished audit plans on the repaired model."
_NO_WRAPPER = "No wrapper can mend this fault, so there is no repaired model to plan on."


def _record_of(repair: Repair | None, proof: Proof | None) -> Json | None:
    if repair is None:
        return None
    proof = proof or Proof(undefined(_UNPROVED if repair.mends else _NO_WRAPPER))
    return {
        "kind": repair.kinds[0],
        "kinds": repair.kinds,
        "alternatives": repair.alternatives,
        **{
            name: getattr(repair, name)
            for name in ("detail", "code", "error_of", "error_before", "error_after")
        },
        "gain": proof.gain,
        "cases": proof.cases,
    }


def with_repair(stored: Json, repair: Repair | None, proof: Proof | None, who: str = "planning") -> Json:
    """The verdict and its sentence stay as they are: the planner really is using this model."""
    found = plain(_record_of(repair, proof))
    if found is None:
        return stored | {"repair": None}
    gain = found["gain"]
    first = f"Mend the wiring first. {found['detail']}"
    findings = [
        Finding("wiring", "observed", f"{found['detail']} {_errors(found)}", "the plans that the checks ran")
    ]
    if gain["mean"] is not None:
        amount = with_limits(gain, IN_WORDS)
        is_shown = gain["lower"] is not None and gain["lower"] > 0
        cases = count(found["cases"], "fresh case")
        text = (
            f"With the repair, {who} wins back {amount} in real return, on {cases}."
            if is_shown
            else f"The repair is not shown to pay: it changes real return by {amount}, on {cases}."
        )
        first = f"{first if is_shown else 'Check the wiring. ' + found['detail']} {text}"
        findings.append(Finding("repair", "statistical" if is_shown else "observed", text, cases))
    return stored | {
        "next_steps": [first, *stored["next_steps"]],
        "findings": [*plain(findings), *stored["findings"]],
        "repair": found,
    }


def explains_the_loss(repair: Repair | None, proof: Proof | None) -> bool:
    """If so, any other advice on the model would be for a fault that it does not have."""
    return bool(repair and not (proof and proof.gain["upper"] is not None and not proof.gain["mean"] > 0))


def _errors(found: Json) -> str:
    before = f"The error in its {found['error_of']} is {number(found['error_before'], 2)}"
    if found["error_after"] is None:
        return f"{before}."
    return (
        f"{before}, and {number(round(found['error_after'], 3), 2)} once repaired, on real steps that "
        "nothing was fitted to."
    )

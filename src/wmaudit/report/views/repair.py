"""A wiring fault and its repair, which the audits with a simulator show alike."""

from wmaudit.core.stored import Json
from wmaudit.core.text import count, number, with_limits
from wmaudit.report.layout import Section, Table

_UNITS = {
    "states": "one step ahead, in units of a typical step's change",
    "states and rewards": "one step ahead, in units of a typical step's change and of the reward's spread",
}


def section(found: Json) -> Section:
    gain, mends = found["gain"], found["error_after"] is not None
    errors = (number(each and round(each, 3), 2) for each in (found["error_before"], found["error_after"]))
    unit = _UNITS.get(found["error_of"], "in units of their spread in the reference")
    caption = (
        f"The error is that of the model's {found['error_of']}, {unit}, on real steps that nothing was "
        "fitted to. "
    )
    caption += (
        gain["reason"] if gain["mean"] is None else f"The gain is on {count(found['cases'], 'fresh case')}."
    )
    table = Table(
        ["Error as it is", "Error once repaired", "Real return won back [95%]"],
        [[*errors, with_limits(gain)]],
        caption,
    )
    how = [
        'Give your model the name "model". These lines then define "repaired", which you can audit in '
        "its place."
    ] * mends
    return Section(
        "The model has a wiring fault", [found["detail"], *how], tables=[table], code=found["code"]
    )

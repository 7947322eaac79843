"""Numbers and users' text, as they appear in sentences and tables."""

import codecs
import math
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from typing import Any

IN_WORDS = "{} (95% interval {} to {})"  # a form for `with_limits`
SPELLED = "wmaudit-spelled"  # an error handler for encoding, which spells out what a console lacks
_PLAIN_SIGNS = {
    "─": "-",
    "━": "-",
    "╸": "-",
    "╺": "-",
    "≥": ">=",
    "≤": "<=",
    "…": "...",
    "−": "-",
    "×": "x",
    "±": "+/-",
}
_PLAIN_SIGNS |= {"δ": "delta", "θ": "theta", "ε": "epsilon", "γ": "gamma"}
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_FOLDERS = re.compile(r"""(?:^|(?<=[\s'"(=]))(?:[A-Za-z]:)?[/\\](?:[^\s/\\'"]+[/\\])+""")
_ROUNDING = 1e-9  # of the largest part of a figure
_LONGEST_NAME = 48  # characters, of a name in a sentence or a table


class Shown(str):
    """A figure as text, which keeps its numbers for a table's export. The main one has the key ""."""

    parts: Mapping[str, Any]


def showing(text: str, parts: Mapping[str, Any]) -> str:
    shown = Shown(text)
    shown.parts = parts
    return shown


def number(value: float | None, digits: int = 3, rounding: str | None = None) -> str:
    """Format to `digits` significant digits, with no exponent at everyday sizes. `rounding` is Decimal's."""
    return showing(_digits(value, digits, rounding), {"": value})


def amount(value: int) -> str:
    return showing(f"{value:,}", {"": value})


def yes_no(answer: bool) -> str:
    return "yes" if answer else "no"


def or_more(figure: str, is_lower_bound: bool) -> str:
    parts = getattr(figure, "parts", {})
    return showing(("≥ " if is_lower_bound else "") + figure, {**parts, "is lower bound": is_lower_bound})


def _digits(value: float | None, digits: int, rounding: str | None) -> str:
    if value is None or math.isnan(value):
        return "n/a"
    if rounding:
        value = float(Context(digits, rounding).plus(Decimal(repr(float(value)))))
    if 10 ** (digits - 1) <= abs(value) < 1e7:
        return f"{value:,.0f}"
    return f"{value + 0.0:.{digits}g}"  # adding 0.0 turns -0.0 into 0.0


def at_least(bound: float) -> str:
    """Bounds are rounded outward, so that the printed ones hold too."""
    return number(bound, 4, ROUND_FLOOR)


def at_most(bound: float) -> str:
    return number(bound, 4, ROUND_CEILING)


def span(bounds: Mapping[str, Any]) -> str:
    ends = {end: bounds[end] for end in ("lower", "upper")}
    return showing(f"{at_least(ends['lower'])} to {at_most(ends['upper'])}", ends)


def percent(share: float | None) -> str:
    if share is None or math.isnan(share):
        return number(None)
    # Rounded once: to a tenth of a point below 10%, and to a whole point from there.
    points = round(100 * share, 1 if abs(share) < 0.1 else 0)
    return showing(f"{number(points)}%", {"": share})


def relative_error(error: float) -> str:
    """Format an error in units of a typical change. Under a thousandth, it is single precision's."""
    return showing(number(0.0 if error < 1e-3 else error, 2), {"": error})


def told_apart(first: float, second: float) -> tuple[str, str]:
    """Format two numbers with as many digits as it takes to show that they differ."""
    digits = next((digits for digits in range(3, 17) if number(first, digits) != number(second, digits)), 3)
    return number(first, digits), number(second, digits)


def with_limits(
    figure: Mapping[str, Any], form: str = "{} [{}, {}]", shown: Callable[[Any], str] = number
) -> str:
    """Fill `form` with a mean and its limits. One that is mere rounding beside the others is shown as 0."""
    values = [math.nan if figure[key] is None else figure[key] for key in ("mean", "lower", "upper")]
    noise = _ROUNDING * max((abs(value) for value in values if math.isfinite(value)), default=0.0)
    mean, lower, upper = (shown(0.0 if abs(value) < noise else value) for value in values)
    has_lower, has_upper = map(math.isfinite, values[1:])
    limits = lower if has_lower else "-inf", upper if has_upper else "inf"
    text = form.format(mean, *limits) if has_lower or has_upper else mean
    if has_lower != has_upper and "{} to {}" in form:
        text = form.replace("{} to {}", "{}").format(
            mean, f"{lower} or more" if has_lower else f"{upper} or less"
        )
    return showing(text, {"": figure["mean"], "lower": figure["lower"], "upper": figure["upper"]})


def with_interval(estimate: object) -> str:
    """Word an estimate with its 95% interval."""
    return with_limits(vars(estimate), IN_WORDS)


def count(size: int, noun: str) -> str:
    return f"{size:,} {noun}{'' if size == 1 else 's'}"


def budget_text(budget: float | None) -> str:
    """An agent of the user's may have any number for its budget, or none."""
    return "none" if budget is None else showing(f"{budget:,}", {"": budget})


def action_text(action: Any) -> str:
    """Format an action as a report holds it: a number, or lists of them."""
    if not isinstance(action, list):
        return number(action)
    shown = [*map(action_text, action[:6]), *(["…"] if len(action) > 6 else [])]
    return shown[0] if len(shown) == 1 else f"({', '.join(shown)})"


def listing(items: Sequence[object], most: int = 8) -> str:
    """Join the items for a sentence: "a, b and c", or "a, b and 12 more"."""
    words = [str(item) for item in items[:most]]
    if len(items) > most:
        words.append(f"{len(items) - most:,} more")
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def printable(text: str) -> str:
    """Spell out control characters, so that a name cannot drive the terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def short(text: str, most: int = _LONGEST_NAME) -> str:
    """Put a name on one line, and shorten it in its middle, since names often differ only at one end."""
    text = " ".join(printable(text).split())
    return text if len(text) <= most else f"{text[: most // 3]}…{text[most // 3 - most + 1 :]}"


def command_line(command: str, files: Sequence[str], flags: Mapping[str, Any]) -> str:
    """Write a command that a shell runs as it stands. A list repeats its flag, and `True` is a switch."""
    words = ["wmaudit", command, *(re.sub("^-", "./-", file) for file in files)]
    for name, given in flags.items():
        for value in given if isinstance(given, list) else [given] * bool(given):
            words += [f"--{name.replace('_', '-')}", *([] if value is True else [str(value)])]
    return shlex.join(words)


def without_folders(text: str) -> str:
    """Cut each absolute path down to its last part, since a report is read on other machines."""
    return _FOLDERS.sub("", text)


def capitalised(text: str) -> str:
    """Raise the first letter alone, since a name further on keeps its case."""
    return text[:1].upper() + text[1:]


def sentence(clause: str) -> str:
    return f"{capitalised(clause)}."


def _spelled(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    lacking = error.object[error.start : error.end]
    return "".join(_PLAIN_SIGNS.get(sign) or ascii(sign)[1:-1] for sign in lacking), error.end


codecs.register_error(SPELLED, _spelled)

"""How people write a table of scores: what they call its parts, and cells such as `9/20` or `0.45 ± 0.11`."""

import re
from dataclasses import dataclass

import numpy as np

from wmaudit.core.errors import InputError
from wmaudit.core.table import Table
from wmaudit.stats.inversions import Scores

NAMES = ("name", "policy", "candidate", "checkpoint", "method", "agent", "algorithm")
GROUPS = ("task", "env", "environment", "game", "dataset", "scene", "group")
AVERAGE = (
    r"(?i)[*_]*(average|avg|overall|aggregate|mean|median|total|sum|all)\.?"
    r"( ?\(.*\)| (of|over|across) .*| tasks| score)?:?[*_]*"
)
MEASURE = re.compile(
    r"(?i)(?<![a-z])(trials|episodes|rollouts|runs|n|count|se|sem|stderr|err|error|std|sd"
    r"|success(es)?|sr|rate|score|return|reward|value)(?![a-z])"
)
REPEAT = re.compile(r"(?i)(seed|episode|trial|run|start|case|rollout)( ?#|[ _]?(id|no|number))?|idx|index")
PLUS_MINUS = {
    "error": "standard errors",
    "deviation": "standard deviations",
    "interval": "half the width of a 95% interval",
}

_NUMBER = r"[-+−]?[0-9]*[.,]?[0-9]+(?:[eE][-+]?[0-9]+)?"
_COUNT = r"([0-9]+) ?(?:/|of|out of) ?([0-9]+)"
_SIGN = r" ?(?:±|\+/-|\+/−|\+-|\\pm) ?"
_FRACTIONS = (_COUNT, rf"{_NUMBER} ?%? ?\({_COUNT}\)", rf"{_COUNT} ?\({_NUMBER} ?%?\)")
_WITH_TRIALS = rf"({_NUMBER} ?%?) ?\([nN] ?= ?([0-9]+)\)"
# One percent sign serves both numbers.
_WITH_ERROR = (
    (rf"\(?({_NUMBER}) ?%?{_SIGN}({_NUMBER})\)? ?%", "%"),
    (rf"({_NUMBER}) ?%{_SIGN}({_NUMBER})", "%"),
    (rf"({_NUMBER}){_SIGN}({_NUMBER})", ""),
    (rf"({_NUMBER}) ?% ?\((?:{_SIGN})?({_NUMBER}) ?%?\)", "%"),
    (rf"({_NUMBER}) ?\((?:{_SIGN})?({_NUMBER})\)", ""),
)
_Z_95 = 1.959963984540054  # standard errors in half of a normal 95% interval
_PERCENT_POINT = 0.0101  # a percentage that is cut to whole points is off by less
_MARKED = r"[*_]*[~∼≈]? ?([-+−0-9.(].*?) ?[*_†‡∗]*"  # bold, approximate, or with a footnote
_COUNTED = re.compile(r"(?i)successes|wins|solved|passed|count|#|\bnum|(^|[ _])[nk]([ _]|$)")


@dataclass(frozen=True)
class Cells:
    scores: Scores
    trials: Scores | None = None
    spread: Scores | None = None  # what follows ±


def read_cells(table: Table, column: str) -> Cells:
    try:
        return Cells(table.numbers(column, missing=True))
    except InputError:
        if not table.holds(column, r"[/±(*_†‡∗~∼≈]|\+-|of|pm"):
            raise
    table.cut(column, column, (_MARKED, r"\1"), otherwise=True)

    def part(noun: str, *rules: tuple[str, str]) -> Scores:
        return table.numbers(table.cut(column, f"{column}'s {noun}", *rules), missing=True)

    successes = part("successes", *((pattern, r"\1") for pattern in _FRACTIONS))
    trials = part("trials", *((pattern, r"\2") for pattern in (*_FRACTIONS, _WITH_TRIALS)))
    spread = part("±", *((pattern, rf"\2{unit}") for pattern, unit in _WITH_ERROR))
    shown = part("rate", (rf"({_NUMBER} ?%) ?\({_COUNT}\)", r"\1"), (rf"{_COUNT} ?\(({_NUMBER} ?%)\)", r"\3"))
    rules = [*((pattern, "n/a") for pattern in _FRACTIONS), (_WITH_TRIALS, r"\1")]
    table.cut(
        column, column, *rules, *((pattern, rf"\1{unit}") for pattern, unit in _WITH_ERROR), otherwise=True
    )
    table.refuse(successes > trials, f"its {column} has more successes than trials")
    trials[(trials == 0) & (successes == 0)] = np.nan  # never tried
    rates = successes / trials
    table.refuse(
        np.abs(shown - rates) > _PERCENT_POINT, (f"the percentage and the count in its {column} disagree")
    )
    scores = np.where(np.isnan(rates), table.numbers(column, missing=True), rates)
    return Cells(scores, *(None if np.isnan(amounts).all() else amounts for amounts in (trials, spread)))


def standard_errors(
    table: Table, column: str, spread: Scores, trials: Scores | None, meaning: str | None
) -> Scores:
    if meaning is None:
        raise table.error(
            int(np.isfinite(spread).argmax()),
            f"its {column} has a second number, which could be a standard error or a standard deviation. Say "
            "which: --plus-minus error, --plus-minus deviation (with the trials), or --plus-minus interval "
            "for half of a 95% interval",
        )
    if meaning != "deviation":
        return spread / (_Z_95 if meaning == "interval" else 1.0)
    if trials is None:
        raise InputError(
            f"A standard deviation of {column} gives no error without the number of runs behind it. Give "
            "--model-trials and --reference-trials."
        )
    return spread / np.sqrt(np.maximum(trials, 1.0))


def are_counts(column: str, scores: Scores, trials: Scores) -> bool:
    """Whole numbers up to 100 could be percentages too, unless the column's name says otherwise."""
    known = np.isfinite(scores)
    scores, trials = scores[known], trials[known]
    fits = ((scores == np.floor(scores)) & (scores >= 0) & (scores <= trials)).all()
    return bool(fits and (_COUNTED.search(column) or (scores > 100).any()))

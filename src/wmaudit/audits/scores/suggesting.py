"""The answer to a table that is given alone: its columns, and a command if their names leave no doubt."""

import re
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from itertools import product
from os import PathLike
from typing import Any, NamedTuple

import numpy as np

from wmaudit.audits.scores import notation
from wmaudit.audits.scores.layouts import holds_scores
from wmaudit.audits.scores.opening import Reading, sources_of
from wmaudit.core.errors import InputError
from wmaudit.core.table import Table, key_of
from wmaudit.core.text import command_line, listing
from wmaudit.report.report import Report

# A name is understood only if all of its words are here. Anything else could be a loss, a time or an answer.
_SIMULATED = ("sim", "simulated", "simulation", "simulator", "simpler", "wm", "ope", "proxy", "surrogate")
_SIDES = {
    "model": (*_SIMULATED, "model", "rm", "imagined", "pred", "predicted", "estimated", "offline"),
    "reference": ("real", "reality", "reference", "true", "gold", "actual", "online", "robot", "hardware"),
}
_SCORES = ("success", "successes", "sr", "score", "return", "returns", "reward", "accuracy", "acc")
_AMOUNTS = {"trials": ("n", "trials", "episodes", "rollouts"), "se": ("se", "sem", "stderr")}
_FILLERS = ("mean", "avg", "average", "rate", "world", "num", "of", "in")
_CANDIDATES = (
    *notation.NAMES,
    *("model", "algo", "ckpt", "controller", "planner", "encoder", "backbone", "architecture", "variant"),
    *("approach", "design", "config", "configuration", "step", "epoch", "iteration"),
)
_GROUPS = (*notation.GROUPS, "prompt", "question", "problem")
_LAYOUTS = (
    "In a wide or stacked table, give the two words that tell the sides apart, as in --model sim "
    "--reference real."
)


class _Meaning(NamedTuple):
    side: str | None
    kind: str  # "score", "trials" or "se"
    measure: frozenset[str]


def asking_for_columns(source: Any, reading: Reading, audit: Callable[..., Report] | None) -> InputError:
    """Make the error for a user who has not named both sides. `audit` tries out what would be suggested."""
    sources, sides = sources_of(source, is_sheet=False), [*_SIDES["model"], *_SIDES["reference"]]
    likely = [*_CANDIDATES, *_GROUPS, *map("".join, product(["", *sides], ["", *_SCORES]))]
    tables = [reading.table(part, likely, is_open=True) for part in sources]
    for table in tables:
        table.refuse_unknown_format()
    found = " ".join(f"{table.name} has the columns {table.listed()}." for table in tables)
    asked = f"Name the model's scores and the real ones: --model and --reference. {found}"
    if audit and all(isinstance(part, str | PathLike) for part in sources):
        try:
            return InputError(f"{asked} {_suggestion(tables, reading, audit)}")
        except InputError:
            pass
    return InputError(f"{asked} {_LAYOUTS}")


def _suggestion(tables: Sequence[Table], reading: Reading, audit: Callable[..., Report]) -> str:
    """Raises unless the names settle what is what, and the table can really be audited that way."""
    flags, scored = _sides(tables)
    flags |= _labels(tables[0], sides={flags["model"], flags["reference"], ""})
    assumed = [f"each {flags['name']} as a candidate to choose among", "higher scores as better"]
    if words := [word for table, column in scored for word in table.words(column)]:
        words = list(dict.fromkeys(words))
        reading = replace(reading, na_values=[*reading.na_values, *words])
        assumed.append(f"{listing(list(map(repr, words)))} as missing")
    if not reading.plus_minus and any(table.holds(column, r"±|\+/?-") for table, column in scored):
        reading = replace(reading, plus_minus="error")
        assumed.append("what follows ± as a standard error, which is the most cautious reading")
    files, flags = (
        [table.name for table in tables],
        flags | {key: given for key, given in asdict(reading).items() if given},
    )
    found = audit(files, **flags).to_dict()
    candidates = (
        sum(group["candidates"] for group in found["groups"]) + found["missing"]["candidates_left_out"]
    )
    are_episodes = any(map(notation.REPEAT.fullmatch, tables[0].columns))
    if found["question"] != "ranking" or (candidates < found["settings"]["rows"] and not are_episodes):
        raise InputError("Nothing is chosen, or a column that is not understood tells the rows apart.")
    command = command_line("scores", files, flags)
    return f"Taking {listing(assumed)}, this would probably work:\n{command}"


def _meaning(name: str) -> _Meaning | None:
    words = set(re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).casefold())) - set(_FILLERS)
    sides = [side for side, known in _SIDES.items() if words.intersection(known)]
    kinds = [kind for kind, known in _AMOUNTS.items() if words.intersection(known)]
    rest = words.difference(*_SIDES.values(), *_AMOUNTS.values())
    if not words or sides[1:] or kinds[1:] or not rest <= set(_SCORES):
        return None
    # On their own, `pred` and `gold` are as likely to be answers.
    if not (rest or kinds or sides == ["reference"] or words & {*_SIMULATED, "model"}):
        return None
    return _Meaning(next(iter(sides), None), next(iter(kinds), "score"), frozenset(rest))


def _only(found: Sequence[Any]) -> Any:
    if len(found) != 1:
        raise InputError("The names leave doubt.")
    return found[0]


def _sides(tables: Sequence[Table]) -> tuple[dict[str, Any], list[tuple[Table, str]]]:
    """Find the flags for the scores and their precision, and the columns that hold the scores."""
    columns = [
        (name, meaning._replace(side=meaning.side or (side if tables[1:] else None)))
        for side, table in zip(_SIDES, tables, strict=False)
        for place, name in enumerate(table.header)
        if (meaning := _meaning(name)) and holds_scores(table.texts(place))
    ]
    flags: dict[str, Any] = {}
    for name, (side, kind, _) in columns:
        if kind != "score" and (not side or flags.setdefault(f"{side}_{kind}", name) != name):
            raise InputError("It is unclear whose trials or errors these are.")
    scores = [(name, meaning) for name, meaning in columns if meaning.kind == "score"]
    if len(scores) == 1 and not tables[1:] and not scores[0][1].side:
        stacked = [sides for place in range(len(tables[0].header)) if (sides := _said_in(tables[0], place))]
        return _only(stacked) | {"value": scores[0][0]}, [(tables[0], scores[0][0])]
    pairs = [(a, b) for a, b in product(scores, scores) if b[1].side == "reference" != a[1].side]
    alike = [(a, b) for a, b in pairs if a[1].side and a[1].measure == b[1].measure]
    (model, predicted), (reference, real) = _only(alike or pairs)
    if not (alike or real.measure):
        raise InputError("It is unclear what the reference measures.")
    flags = {"model": model, "reference": reference, **flags}
    flags["different_scales"] = predicted.measure != real.measure
    return flags, [(tables[0], model), (tables[-1], reference)]


def _said_in(table: Table, place: int) -> dict[str, str] | None:
    """Find the two sides among a column's cells, if it holds nothing else."""
    cells = set(table.texts(place)) - {""}
    if len(cells) != 2:
        return None
    said = {meaning.side: cell for cell in cells if (meaning := _meaning(cell))}
    return {side: said[side] for side in _SIDES} if set(said) == set(_SIDES) else None


def _labels(table: Table, sides: set[str]) -> dict[str, str | None]:
    def called(known: Sequence[str]) -> list[str]:
        return [name for name in table.columns if re.sub("(?<=.)(name|id)$", "", key_of(name)) in known]

    groups = called(_GROUPS)
    labels = {"name": _only(called(_CANDIDATES)), "by": _only(groups) if groups else None}
    for place, name in enumerate(table.header):
        cells = table.texts(place) if name and name not in (*labels.values(), *sides) else np.empty(0)
        if 1 < len(set(cells) - sides) < np.count_nonzero(cells) and not holds_scores(cells):
            raise InputError("Another column may hold the groups.")
    return labels

"""The command that would probably read a table, for a user who has named no column."""

import shlex
from collections.abc import Sequence

from wmaudit.audits.scores import vocabulary
from wmaudit.audits.scores.layouts import holds_scores
from wmaudit.core.errors import InputError
from wmaudit.core.table import Table, key_of

_MOST_SETTINGS = 12


def ask_for_columns(tables: Sequence[Table]) -> InputError:
    found = " ".join(f"{table.name} has the columns {table.listed()}." for table in tables)
    asked = f"Name the model's scores and the real ones: --model and --reference. {found}"
    if not (flags := _flags(tables)):
        return InputError(asked)
    words = [word for flag, value in flags.items() for word in (f"--{flag}", value)]
    command = shlex.join(["wmaudit", "scores", *(table.name for table in tables), *words])
    return InputError(f"{asked} This would probably work:\n{command}")


def _flags(tables: Sequence[Table]) -> dict[str, str]:
    (scored, labels), flags = _kinds(table := tables[0]), {}
    sides = {"model": vocabulary.MODEL, "reference": vocabulary.REAL}
    plain = [name for name in scored if not (vocabulary.TRIALS.search(name) or vocabulary.ERROR.search(name))]
    settings = [each for name in labels if len(each := sorted(set(labels[name]))) <= _MOST_SETTINGS]
    for names in [] if tables[1:] else [plain, table.columns, *settings]:
        found = [[name for name in names if words.search(name)] for words in sides.values()]
        model = [name for name in found[0] if name not in found[1]]
        if model and found[1]:
            pair = model[0], found[1][0]
            if len(set(found[1])) > 1 and not vocabulary.MEASURE.search(pair[1]):  # a column for each policy
                pair = tuple(words.findall(name)[0] for words, name in zip(sides.values(), pair, strict=True))
            flags = dict(zip(sides, pair, strict=True))
            break
    else:
        other = _kinds(tables[1])[0] if tables[1:] else plain[1:]
        if not (plain and other):
            return {}
        flags = {"model": plain[0], "reference": other[0]}
    for side, words in sides.items():
        for what, kind in ("trials", vocabulary.TRIALS), ("se", vocabulary.ERROR):
            others = sides["reference" if side == "model" else "model"]
            own = [name for name in scored if kind.search(name) and not others.search(name)]
            for name in [name for name in own if side == "reference" or words.search(name)][:1]:
                flags[f"{side}-{what}"] = name
    free = [name for name in labels if flags["model"] not in labels[name]]
    groups = [name for name in free if key_of(name) in vocabulary.GROUPS]
    names = [name for name in free if key_of(name) in vocabulary.NAMES] or [
        name for name in free if name not in groups
    ]
    flags |= {flag: each[0] for flag, each in (("name", names), ("by", groups)) if each}
    if any(table.holds(name, r"±|\+/-") for name in scored):
        flags["plus-minus"] = "error"
    return flags


def _kinds(table: Table) -> tuple[list[str], dict[str, list[str]]]:
    """The columns of scores, and the cells of the others."""
    cells = {name: table.texts(place) for place, name in enumerate(table.header) if name}
    cells = {name: each for name, each in cells.items() if not vocabulary.REPEAT.fullmatch(name)}
    known = (*vocabulary.NAMES, *vocabulary.GROUPS)
    scored = [name for name in cells if key_of(name) not in known and holds_scores(cells[name])]
    return scored, {name: each.tolist() for name, each in cells.items() if name not in scored}

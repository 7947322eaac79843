"""Wide, stacked and split tables, rearranged so that a row holds one candidate's scores on every side."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, product
from typing import Any

import numpy as np

from wmaudit.audits.scores import notation
from wmaudit.core.arrays import Array
from wmaudit.core.errors import InputError
from wmaudit.core.table import Table, key_of, plain_label
from wmaudit.core.text import listing

Columns = dict[str, Array]

_SAMPLE = 200  # rows that show whether a column holds scores
_SCORE = re.compile(r"[*_(~∼≈]*[-+−]?[.,]?[0-9][-+−0-9.,eE%/±()*_†‡∗= nofut]*|(?i:true|false)")
_LABELS = ("name", "by", "case")
_UNNAMED = re.compile(r"(Unnamed: \d+)?")  # as pandas saves a column that had no name
ONE_POLICY = "the policy"


@dataclass(frozen=True)
class Wanted:
    """The names that the arguments use."""

    arguments: dict[str, Any]
    models: list[str]
    references: list[str]
    value: str | None  # the score of a stacked table

    @property
    def sides(self) -> list[str]:
        return [*self.models, *self.references]

    def named(self, *keys: str) -> list[str]:
        given = [self.arguments[key] for key in keys]
        texts = [text for value in given for text in (value if isinstance(value, list | tuple) else [value])]
        return [part.strip() for text in texts if isinstance(text, str) for part in text.split(",")]

    def amounts(self, table: Table, role: str) -> dict[str, str]:
        """Find the table's column of trials or errors, for each argument that names one."""
        keys = f"{role}_trials", f"{role}_se"
        return {key: found for key in keys for name in self.named(key)[:1] if (found := table.find(name))}


@dataclass(frozen=True)
class Rearranged:
    columns: Columns
    arguments: dict[str, Any]  # those that change
    note: str


@dataclass
class _Piece:
    """Some rows of one side."""

    keys: Columns
    values: Columns = field(default_factory=dict)


def rearranged(table: Table, wanted: Wanted) -> Rearranged | None:
    """Rearrange a wide or stacked table, or return None if it is neither."""
    return _under_two_headers(table, wanted) or _stacked(table, wanted) or _side_in_names(table, wanted)


def joined(tables: Sequence[Table], wanted: Wanted) -> Rearranged:
    """The first table holds the model's scores, and the second the real ones."""
    pieces, arguments = [], dict[str, Any]()
    is_wide = not any(table.find(side) for table in tables for side in wanted.sides)
    is_nameless = not (
        is_wide or wanted.named("name") or any(table.find(*notation.NAMES) for table in tables)
    )
    if is_nameless:
        _refuse_shared_labels(tables, wanted)
    for table, role, sides in zip(
        tables, ("model", "reference"), (wanted.models, wanted.references), strict=True
    ):
        columns = _named_columns(table, wanted)
        if is_wide:
            scored = [name for name in columns if not _is_key(name, columns[name], wanted)]
            if len(scored) < 2 or any(map(notation.MEASURE.search, scored)):
                table.require(sides[0])
            keys = {name: cells for name, cells in columns.items() if name not in scored}
            piece, labels = _melted(
                table, wanted, keys, {label: {sides[0]: columns[label]} for label in scored}
            )
            pieces.append(piece)
            arguments |= labels
            continue
        labels = {key: wanted.named(key) for key in _LABELS}
        if not (labels["name"] or is_nameless):
            labels["name"] = [table.require(*notation.NAMES)]
        piece = _Piece({name: columns[table.require(name)] for names in labels.values() for name in names})
        if is_nameless:
            piece.keys["policy"], labels["name"] = np.full(table.rows, ONE_POLICY, object), ["policy"]
        clashes = set(map(key_of, wanted.models)) & set(map(key_of, wanted.references))
        for side in sides:
            own = f"{side} ({role})" if key_of(side) in clashes else side
            piece.values[own] = columns[table.require(side)]
            if own != side:
                arguments[role] = [*arguments.get(role, []), own]
        for key, column in wanted.amounts(table, role).items():
            piece.values[arguments.setdefault(key, f"{column} ({role})")] = columns[column]
        pieces.append(piece)
        arguments.setdefault("name", labels["name"])
    if len(pieces[0].keys) != len(pieces[1].keys):
        raise InputError(
            f"{listing([table.name for table in tables])} do not have the same columns of names."
        )
    pieces[1].keys = dict(zip(pieces[0].keys, pieces[1].keys.values(), strict=True))
    is_unpaired = is_nameless and not wanted.named("case")
    columns, lone = _side_by_side(pieces, in_order=not is_unpaired)
    if all(len(names) == len(set(_keys_of(piece))) for names, piece in zip(lone, pieces, strict=True)):
        raise InputError(
            f"{listing([table.name for table in tables])} share no name, so nothing can be joined."
        )
    note = f"The two tables were joined by {listing(list(pieces[0].keys))}."
    if is_unpaired:
        note = (
            "Neither table names its candidates, so each holds episodes of one policy. If both met the same "
            "starts, name their column with `--case`."
        )
    for table, names in zip(tables, lone, strict=True):
        note += f" Only {table.name} has {listing(names, most=20)}." if names else ""
    return Rearranged(columns, arguments, note)


def _refuse_shared_labels(tables: Sequence[Table], wanted: Wanted) -> None:
    """Rows are taken as one policy's episodes only if no other column could say whose they are."""
    asked = set(map(key_of, [*wanted.sides, *wanted.named(*_LABELS)]))
    first, second = (
        {
            name: set(cells) - {""}
            for name, cells in _named_columns(table, wanted).items()
            if key_of(name) not in asked and not notation.REPEAT.fullmatch(name)
            if not holds_scores(cells) or len(set(cells)) == len(cells)
        }
        for table in tables
    )
    for (name, ours), (other, theirs) in product(first.items(), second.items()):
        if len(ours & theirs) > 1:
            how = (
                ""
                if key_of(name) == key_of(other)
                else f", which {tables[1].name} calls {other!r}. Call both alike"
            )
            raise InputError(
                f"{listing([table.name for table in tables])} share the labels of {name!r}{how}. If they are "
                "candidates, pass that column as --name. If they are tasks, pass it as --by, and if they are "
                "starts, as --case."
            )


def _under_two_headers(table: Table, wanted: Wanted) -> Rearranged | None:
    sides, header = set(map(key_of, wanted.sides)), table.header
    found = [key_of(name) for name in header if key_of(name) in sides]
    cells = [table.texts(place) for place in range(len(header))] if set(found) == sides else []
    if not cells:
        return None
    if len(found) > len(sides) and any(table.above):
        inner, outer = header, table.above
        labelled = list(zip(inner, _filled(outer), strict=True))
    else:  # the sides stand over the names
        inner, outer, cells = header, [column[0] for column in cells], [column[1:] for column in cells]
        labelled = list(zip(_filled(inner), outer, strict=True))
    first = next(place for place, name in enumerate(inner) if key_of(name) in sides)
    keys = {
        inner[place] or outer[place] or f"column {place + 1}": np.array(_filled(cells[place]), object)
        for place in range(first)
        if cells[place].any()
    }
    labelled_cells = [
        (*pair, filled) for pair, filled in zip(labelled[first:], cells[first:], strict=True) if filled.any()
    ]
    return _wide(table, wanted, keys, labelled_cells)


def _side_in_names(table: Table, wanted: Wanted) -> Rearranged | None:
    """Read the sides from names of columns, such as `heron sim` and `real_heron`."""
    keys, labelled = {}, []
    sides = "|".join(map(re.escape, sorted(wanted.sides, key=len, reverse=True)))
    for name, cells in _named_columns(table, wanted).items():
        if found := re.fullmatch(rf"(?i)(?P<side>{sides})[\W_]+(?P<rest>.+?)[)\]]?", name) or re.fullmatch(
            rf"(?i)(?P<rest>.+?)[\W_]+(?P<side>{sides})[)\]]?", name
        ):
            labelled.append((found["side"], found["rest"], cells))
        elif _is_key(name, cells, wanted):
            keys[name] = cells
    if any(notation.MEASURE.search(outer) for _, outer, _ in labelled):
        return None
    return _wide(table, wanted, keys, labelled)


def _wide(
    table: Table, wanted: Wanted, keys: Columns, labelled: Sequence[tuple[str, str, Array]]
) -> Rearranged | None:
    """Each of the labelled columns has its side, and its policy or task."""
    amounts = wanted.named("model_trials", "reference_trials", "model_se", "reference_se")
    spelling = {key_of(name): name for name in (*amounts, *wanted.sides)}
    by_outer: dict[str, Columns] = {}
    for inner, outer, cells in labelled:
        if outer and (name := spelling.get(key_of(inner))):
            if name in by_outer.setdefault(outer, {}):
                raise InputError(f"{table.name} has two columns for {name} under {outer!r}. Keep one.")
            by_outer[outer][name] = cells
    whole = [outer for outer, own in by_outer.items() if set(own) >= set(wanted.sides)]
    if len(whole) < 2:
        return None
    piece, arguments = _melted(table, wanted, keys, by_outer)
    return Rearranged(piece.keys | piece.values, arguments, _across(list(by_outer), arguments, piece))


def _stacked(table: Table, wanted: Wanted) -> Rearranged | None:
    columns = _named_columns(table, wanted)
    sides = set(map(key_of, wanted.sides))
    setting = next((name for name in columns if set(map(key_of, set(columns[name]))) >= sides), None)
    if setting is None:
        return None
    cells = columns.pop(setting)
    spellings, codes = np.unique(np.array(_filled(cells), object), return_inverse=True)
    says = np.array([key_of(spelling) for spelling in spellings])[codes]
    amounts = {role: wanted.amounts(table, role) for role in ("model", "reference")}
    taken = {column for by_side in amounts.values() for column in by_side.values()}
    scored = [name for name in columns if name not in taken and not _is_key(name, columns[name], wanted)]
    keys = {name: cells for name, cells in columns.items() if name not in (*scored, *taken)}
    scored = [table.require(wanted.value)] if wanted.value else scored
    if not scored or (len(scored) > 1 and any(map(notation.MEASURE.search, scored))):
        raise InputError(
            f"{table.name} says in {setting!r} which side a row is on, but not which of "
            f"{listing([repr(name) for name in scored or columns], most=20)} is the score. "
            "Name it with --value."
        )
    if len(scored) == 1 and wanted.named("name"):  # a column of remarks must not keep two rows apart
        keys = {
            column: keys[column] for name in wanted.named(*_LABELS) if (column := table.require(name)) in keys
        }
    pieces, arguments = [], dict[str, Any]()
    for side in wanted.sides:
        rows, role = says == key_of(side), "model" if side in wanted.models else "reference"
        own = {name: np.array(_filled(cells[rows]), object) for name, cells in keys.items()}
        values = {}
        for key, column in amounts[role].items():
            values[f"{column} ({side})"] = columns[column][rows]
            arguments[key] = [*arguments.get(key, []), f"{column} ({side})"]
        by_outer = {name: {side: columns[name][rows]} | values for name in scored}
        piece, labels = (
            _melted(table, wanted, own, by_outer)
            if len(scored) > 1
            else (_Piece(own, by_outer[scored[0]]), {})
        )
        pieces.append(piece)
        arguments |= labels
    note = f"The column {setting} gives each row its side. Rows were matched by {listing(list(keys))}."
    if len(scored) == 1 and len(keys) > 1 and not wanted.named("name"):
        raise InputError(
            f"{table.name} is stacked by {setting!r}. Say which of {listing(list(map(repr, keys)))} names "
            "the candidates (--name), and which the groups (--by)."
        )
    if len(scored) == 1 and keys and not wanted.named("name"):
        arguments["name"] = next(iter(keys))
    return Rearranged(
        _side_by_side(pieces)[0], arguments, f"{note} {_across(scored, arguments, pieces[0])}".strip()
    )


def _melted(
    table: Table, wanted: Wanted, keys: Columns, by_outer: dict[str, Columns]
) -> tuple[_Piece, dict[str, Any]]:
    """Make a row for each of the table's rows and outer labels, with the arguments `name` and `by`."""
    present = {key_of(name): name for name in keys}
    names, groups, cases = (wanted.named(key) for key in _LABELS)
    lacking = [name for name in (*names, *groups, *cases) if key_of(name) not in present]
    free = [name for name in keys if key_of(name) not in map(key_of, (*names, *groups, *cases))]
    names = names or [name for name in free if key_of(name) in notation.NAMES][:1]
    groups = groups or [name for name in free if key_of(name) in notation.GROUPS]
    free = [name for name in free if name not in (*names, *groups) and not notation.REPEAT.fullmatch(name)]
    if len(lacking) > 1 or (free and not (names or groups)):
        raise InputError(
            f"{table.name} has a column for each of {listing(list(by_outer), 4)}. If its rows are the "
            f"candidates, pass --name {(free or lacking)[0]!r}. If they are tasks, pass it as --by."
        )
    outer = lacking[0] if lacking else "group" if names else "candidate"
    if not lacking:
        (groups if names else names).append(outer)
    elif free and not (names and groups):
        (groups if names else names).extend(free)
    size = len(next(cells for own in by_outer.values() for cells in own.values()))
    piece = _Piece({name: np.repeat(cells, len(by_outer)) for name, cells in keys.items()})
    piece.keys[outer] = np.tile(np.array(list(by_outer), object), size)
    for name in dict.fromkeys(name for own in by_outer.values() for name in own):
        blank = np.full(size, "", object)
        piece.values[name] = np.column_stack([own.get(name, blank) for own in by_outer.values()]).ravel()
    return piece, {"name": names, "by": groups or None}


def _across(outer: Sequence[str], arguments: dict[str, Any], piece: _Piece) -> str:
    if len(outer) < 2:
        return ""
    kind = "candidates" if list(piece.keys)[-1] in arguments["name"] else "groups"
    return f"The columns {listing(outer, 6)} were read as {kind}."


def _side_by_side(pieces: Sequence[_Piece], *, in_order: bool = True) -> tuple[Columns, list[list[str]]]:
    """Join the pieces, and list the keys that only one has. Rows of one key may be matched in order."""
    rows: dict[tuple[tuple[str, ...], int], int] = {}
    places, sets = [], []
    for piece in pieces:
        seen: dict[tuple[str, ...], int] = {}
        own = []
        for key in _keys_of(piece):
            seen[key] = seen.get(key, -1) + 1
            own.append(rows.setdefault((key, seen[key] if in_order else len(rows)), len(rows)))
        places.append(own)
        sets.append(seen)
    columns = {name: np.array([key[at] for key, _ in rows], object) for at, name in enumerate(pieces[0].keys)}
    for piece, own in zip(pieces, places, strict=True):
        for name, cells in piece.values.items():
            columns[name] = np.full(len(rows), "", object)
            columns[name][own] = cells
    lone = [[" / ".join(key) for key in own if sum(key in other for other in sets) == 1] for own in sets]
    return columns, lone


def _keys_of(piece: _Piece) -> Iterable[tuple[str, ...]]:
    if not piece.keys:
        return [()] * len(next(iter(piece.values.values())))
    spelling = {text: plain_label(text) for cells in piece.keys.values() for text in set(cells)}
    return zip(*(map(spelling.__getitem__, cells) for cells in piece.keys.values()), strict=True)


def _named_columns(table: Table, wanted: Wanted) -> Columns:
    """A column with no name counts only if it is asked for, or if it is the first and holds labels."""
    table.ignore_unnamed_columns()
    asked, columns = set(map(key_of, [*wanted.sides, *wanted.named(*wanted.arguments)])), {}
    for place, written in enumerate(table.header):
        name = table.require(written or f"column {place + 1}")
        if (
            not _UNNAMED.fullmatch(written)
            or key_of(name) in asked
            or not (place or holds_scores(table.texts(0)))
        ):
            columns[name] = table.texts(place)
    return columns


def _is_key(name: str, cells: Array, wanted: Wanted) -> bool:
    if key_of(name) in map(key_of, wanted.named(*_LABELS)) or notation.REPEAT.fullmatch(name):
        return True
    return key_of(name) in (*notation.NAMES, *notation.GROUPS) or not holds_scores(cells)


def holds_scores(cells: Array) -> bool:
    filled = [cell for cell in cells[:_SAMPLE] if cell]
    return 2 * sum(bool(_SCORE.fullmatch(cell)) for cell in filled) >= len(filled)


def _filled(cells: Iterable[str]) -> list[str]:
    """A label that spans several cells is written in the first."""
    return list(accumulate(cells, lambda last, cell: cell or last, initial=""))[1:]

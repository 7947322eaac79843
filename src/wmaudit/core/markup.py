"""Tables pasted from Markdown or LaTeX, as rows of plain cells."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from wmaudit.core import sizes
from wmaudit.core.errors import InputError

Grid = list[list[str]]

MOST_BYTES = 500_000

_MOST_SPAN = 1000
_HEAD = 20_000  # bytes in which a table must begin, unless the file's name gives its format
_TABULAR = r"\\(?:begin|end)\{(?:tabular[x*y]?|longtable|NiceTabular)\}"
_RULE = r"(?m)^ *\|? *:?-+:? *(\| *:?-+:? *)+\|? *\r?$"
_BRACED = r"\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*\}"
_DECORATION = re.compile(
    r"\\(?:top|mid|bottom)rule(?:\[[^]]*\])?|\\(?:hline|hdashline|end(?:first)?head)\b|\\addlinespace(?:\[[^]]*\])?"
    r"|\\(?:cmidrule|cline|hhline|(?:row|cell)color|color|textcolor|cite[pt]?|footnote|tnote|label)"
    rf"(?:\[[^]]*\])?(?:\([^)]*\))?{_BRACED}"
)
_SPANNING = re.compile(rf"\\multi(column|row)\s*(?:\[\w\])?\{{(-?\d{{1,4}})\}}\s*(?:{_BRACED}|\*)")


def reader_for(path: Path) -> Callable[[str], list[Grid]] | None:
    if path.suffix.lower() in (".md", ".markdown", ".tex"):
        return _latex if path.suffix.lower() == ".tex" else _markdown
    with path.open("rb") as file:
        head = file.read(_HEAD)
    if re.search(_TABULAR.encode(), head):
        return _latex
    return _markdown if re.search(_RULE.encode(), head) else None


def grids(path: Path, reader: Callable[[str], list[Grid]]) -> list[Grid]:
    sizes.require_at_most(path, path.stat().st_size, MOST_BYTES, "bytes of Markdown or LaTeX")
    try:
        found = [grid for grid in reader(path.read_text(encoding="utf-8-sig")) if grid]
    except RecursionError:
        raise InputError(f"{path} nests its braces too deeply.") from None
    if not found:
        raise InputError(f"{path} holds no table. In Markdown, a line such as |---|---| follows the header.")
    return found


def _markdown(text: str) -> list[Grid]:
    from markdown_it import MarkdownIt

    found: list[Grid] = []
    line = 0
    lines = [line.strip() for line in text.splitlines()]  # an indented table would pass for code
    tokens = MarkdownIt("commonmark").enable("table").parse("\n".join(lines))
    for before, token in zip([None, *tokens], tokens, strict=False):
        if token.type == "table_open":
            found.append([])
        elif token.type == "tr_open":
            found[-1].append([])
        elif token.type == "tr_close" and found[-1][:1]:
            found[-1][-1] += _beyond(lines[line], len(found[-1][-1]))
        elif token.type == "inline" and before and before.type in ("th_open", "td_open"):
            shown = ("text", "code_inline", "text_special")
            cell = "".join(part.content for part in token.children or () if part.type in shown)
            found[-1][-1].append(_plain(cell) if re.search(r"\$.*\$", cell) else cell)
        if token.type == "tr_open" and token.map:
            line = token.map[0]
    return found


def _beyond(line: str, width: int) -> list[str]:
    """Markdown drops the cells past the header's in silence."""
    return re.split(r"(?<!\\)\|", line.removeprefix("|"))[width:]


def _latex(text: str) -> list[Grid]:
    # A percent sign after a digit is a forgotten backslash, and no comment.
    text = re.sub(r"(?<!\\)%.*", "", re.sub(r"(?<=\d)%(?=.*(?:&|\\\\))", r"\\%", text))
    bodies = re.split(_TABULAR, text)[1::2]
    specification = rf"^\s*(?:\[\w\])?(?:\s*{_BRACED}(?=\s*\{{[^{{}}]*[@lcrXp]))?\s*{_BRACED}"
    return [list(_rows(re.sub(specification, "", body))) for body in bodies] or [list(_rows(text))]


def _rows(body: str) -> Iterator[list[str]]:
    spans: dict[int, tuple[str, int]] = {}  # by column: a cell that goes on downwards, and for how many rows
    for written in _cells(_DECORATION.sub("", body)):
        row: list[str] = []
        for cell in written:
            sizes_of = {kind: min(int(size), _MOST_SPAN) for kind, size in _SPANNING.findall(cell)}
            text, (above, left) = _plain(_SPANNING.sub("", cell)), spans.get(len(row), ("", 0))
            spans[len(row)] = (text, sizes_of.get("row", 1) - 1) if text else (above, left - 1)
            row += [text or above * (left > 0), *[""] * (sizes_of.get("column", 1) - 1)]
        if any(row):
            yield row


def _cells(body: str) -> list[list[str]]:
    """Only what stands outside all braces separates cells and rows."""
    rows: list[list[list[str]]] = [[[]]]
    depth = 0
    for token in re.findall(r"(?s)\\\\\*?(?:\[[^]&]{0,20}\])?|\\tabularnewline|\\.|[^\\{}&]+|.", body):
        depth = max(depth + (token == "{") - (token == "}"), 0)
        if not depth and token.startswith(("\\\\", "\\tabularnewline")):
            rows.append([[]])
        elif not depth and token == "&":
            rows[-1].append([])
        else:
            rows[-1][-1].append(token)
    return [["".join(cell) for cell in row] for row in rows]


def _plain(cell: str) -> str:
    if re.search(r"[\\{}$~]", cell):
        from pylatexenc.latex2text import LatexNodes2Text

        # A subscript or superscript on a number is its error, or a footnote's mark.
        cell = re.sub(r"[_^](?=\{?\s*(?:\\pm|\*|\\d?dagger))", "", cell)
        converter: Any = LatexNodes2Text()
        try:
            cell = converter.latex_to_text(cell)
        except (LookupError, AttributeError, TypeError, ValueError):  # a macro that lacks its arguments
            return cell.strip()
    return " ".join(cell.split())

"""An operator's sheet of trials: is its last row whole, and which trial comes next?"""

import re
from collections.abc import Sequence
from hashlib import blake2b

import numpy as np

from wmaudit.audits.scores.candidates import Candidates, Indices
from wmaudit.audits.scores.columns import Rows
from wmaudit.core.errors import InputError
from wmaudit.core.text import listing
from wmaudit.results.scores import NextTrial

# The whole sheet is audited again after every trial, so it must stay quick.
MOST_POLICIES = 200
MOST_ROWS = 50_000


def check(rows: Rows) -> None:
    """A cell may be empty in rows that are planned. If only the last row lacks it, that is being typed."""
    if rows.table.rows > MOST_ROWS or (rows.names and len(rows.names.texts) > MOST_POLICIES):
        raise InputError(
            f"--sequential takes up to {MOST_ROWS:,} rows and {MOST_POLICIES} policies. Audit the table "
            "without it."
        )
    filled = rows.scored
    is_scored = np.any(list(filled.values()), axis=0)
    for labels in filter(None, (rows.cases, rows.names, rows.groups)):
        filled = {labels.column: labels.filled} | filled
    begun = is_scored | (filled[rows.cases.column] if rows.cases else False)
    if (
        rows.cases and (is_scored & ~rows.cases.filled)[:-1].any()
    ):  # the policies were listed with their scores
        filled = {
            column: has
            for column, has in filled.items()
            if all(column not in side.estimates for side in rows.models)
        }
    if begun[:-1].any() or is_scored[-1:].any():
        lacking = [column for column, has in filled.items() if not has[-1] and has[:-1][begun[:-1]].all()]
        if lacking:
            raise rows.table.error(
                rows.table.rows - 1,
                f"this last row is half filled: it has no {listing(lacking)}. Finish it or clear it",
            )
    if rows.names:
        rows.table.refuse(~filled[rows.names.column], "it names no policy")


def next_of(candidates: Candidates, groups: Sequence[Indices]) -> NextTrial:
    """`groups` holds each open group's candidates. The one that has had the fewest whole rounds goes on."""
    is_real = ~np.isnan(candidates.values(candidates.rows.reference))
    rounds = [min(is_real[candidates.rows_of(member)].sum() for member in group) for group in groups]
    return _next_in(candidates, groups[int(np.argmin(rounds))])


def _next_in(candidates: Candidates, wanted: Indices) -> NextTrial:
    """Choose among one group's candidates. They take each start in turn, so a slow drift meets all alike."""
    rows, names = candidates.rows, [candidates.name(int(row)) for row in candidates.first_row[wanted]]
    is_real = ~np.isnan(candidates.values(rows.reference))
    own = [candidates.rows_of(candidate) for candidate in wanted]
    done = [int(is_real[places].sum()) for places in own]
    case, waiting, row = None, [at for at, trials in enumerate(done) if trials == min(done)], None
    if cases := rows.cases:
        met = [{cases.texts[code] for code in cases.codes[places[is_real[places]]]} for places in own]
        listed = [{cases.texts[cases.codes[row]]: int(row) for row in places} for places in own]
        peers = np.flatnonzero(candidates.group == candidates.group[wanted[0]])
        tried = np.concatenate([candidates.rows_of(peer) for peer in peers.tolist()])
        begun = [cases.texts[code] for code in np.unique(cases.codes[tried[is_real[tried]]])]
        begun = [text for text in begun if not all(text in starts for starts in met)]
        # By lot, so that the starts which are tried are a fair sample of those that the model scored.
        planned = sorted(set().union(*listed) - set().union(*met) - {""}, key=_lot)
        case = next(iter([*begun, *planned]), None) or fresh_start(cases.texts)
        waiting = [at for at, starts in enumerate(met) if case not in starts]
    # A round's order is by lot, and the next round's is its reverse.
    turn = min(done)
    at = sorted(waiting, key=lambda at: _lot(f"{turn // 2} {names[at]}"))[-(turn % 2)]
    if cases and case:
        row, unfilled = listed[at].get(case), np.flatnonzero(~is_real).tolist()
        if len(unfilled) == 2 and row == unfilled[0] and unfilled[1] == len(is_real) - 1:
            row = unfilled[1]  # left to the end, it would pass for a half-filled one
            case = cases.texts[cases.codes[row]]
    group = candidates.group_name(wanted[0]) if rows.groups else None
    name = names[at] if row is None else candidates.name(row)
    return NextTrial(name=name, case=case, group=group, row=None if row is None else row + 1)


def fresh_start(taken: Sequence[str]) -> str:
    """Name a start by the next number, in the style of the last start that has one."""
    numbered = [found for text in taken if (found := re.fullmatch(r"(.*?)(\d{1,18})", text, re.DOTALL))]
    if not numbered:
        return "1"
    stem, digits = numbered[-1].groups()
    return f"{stem}{max(int(found[2]) for found in numbered if found[1] == stem) + 1:0{len(digits)}}"


def _lot(text: str) -> bytes:
    return blake2b(text.encode(errors="replace"), digest_size=8).digest()

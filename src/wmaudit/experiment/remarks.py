"""What a reader must know of the run itself: cases that failed or are to come, and doubts on resuming."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from wmaudit.core.text import count, listing
from wmaudit.experiment.records import Records


def of_summary(sentence: str, records: Records[Any]) -> str:
    total = len(records.cases)
    if not records.failed:
        return sentence
    return f"{sentence[:-1]}; this leaves out the {len(records.failed):,} of {total:,} cases that failed."


def remarks(records: Records[Any]) -> Iterator[tuple[str, str]]:
    if failed := records.failed:
        kinds = Counter(result.failure.kind for result in failed if result.failure)
        how = listing([f"{number:,} {kind.replace('-', ' ')}" for kind, number in kinds.items()])
        yield "failed-cases", (
            f"The figures leave out {count(len(failed), 'case')} that failed ({how}): "
            f"{listing([result.case for result in failed])}. Those may be the hardest, so the figures speak "
            "of the others alone."
        )  # fmt: skip


def advice(records: Records[Any], doubts: Sequence[str], is_pending: bool = False) -> Iterator[str]:
    if records.untried or is_pending:
        yield "Run the audit's command again, to go on from the stored cases."
    for result in records.failed[:1]:
        assert result.failure
        yield (
            f"Find out why case {result.case} failed. {result.failure.message.strip()[:300].rstrip('.')}. "
            "With `--out`, the same command tries the failed cases again."
        )
    for doubt in doubts:
        yield f"{doubt} If it has changed, audit again in a new folder."

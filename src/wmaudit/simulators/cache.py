"""Real returns, kept so that another model or planner need not run the same plans again."""

import math
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from hashlib import blake2b
from pathlib import Path
from typing import NamedTuple

from wmaudit.core.arrays import Array
from wmaudit.core.cases import Case
from wmaudit.core.errors import InputError

FORMAT = 1
FILE = "returns.sqlite"

_TABLE = """CREATE TABLE IF NOT EXISTS returns (
    reference BLOB, run BLOB, total REAL, drew INTEGER, truncated_after INTEGER, PRIMARY KEY (reference, run)
) WITHOUT ROWID"""


class StaleCache(InputError):
    """A cached return differs from a fresh one."""


class Earned(NamedTuple):
    total: float  # the mean over the noise seeds
    drew: bool
    truncated_after: int | None


class ReturnCache:
    """On disk. It reads and writes under the fingerprint `reference`."""

    def __init__(self, folder: Path, reference: bytes) -> None:
        self.file = folder / FILE
        self.reused = self.stored = 0
        self._reference = reference
        with self._failing_clearly():
            folder.mkdir(parents=True, exist_ok=True)
            self._database = sqlite3.connect(self.file, timeout=60)
            try:
                self._prepare()
            except Exception:
                self.close()
                raise

    def close(self) -> None:
        self._database.close()

    @staticmethod
    def key(case: Case, plan: Array, noise_seeds: Sequence[int], discount: float) -> bytes:
        how = repr((int(case.seed), plan.dtype.str, plan.shape, list(noise_seeds), float(discount)))
        how += repr(case.key) if len(case.prefix) else ""
        return blake2b(how.encode() + plan.tobytes(), digest_size=20).digest()

    def get(self, key: bytes) -> Earned | None:
        query = "SELECT total, drew, truncated_after FROM returns WHERE reference = ? AND run = ?"
        with self._failing_clearly():
            row = self._database.execute(query, (self._reference, key)).fetchone()
        return row and Earned(math.nan if row[0] is None else row[0], bool(row[1]), row[2])

    def put(self, results: dict[bytes, Earned]) -> None:
        rows = [(self._reference, key, *earned) for key, earned in results.items()]
        with self._failing_clearly(), self._database:
            self._database.executemany("INSERT OR REPLACE INTO returns VALUES (?, ?, ?, ?, ?)", rows)
        self.stored += len(rows)

    def discredit(self) -> StaleCache:
        with self._failing_clearly(), self._database:
            self._database.execute("DELETE FROM returns WHERE reference = ?", (self._reference,))
        return StaleCache(
            "The reference no longer earns what the cache holds, though its code and attributes are the "
            "same: it may read a file or another program. Its cached returns are now dropped; audit again."
        )

    def _prepare(self) -> None:
        (found,) = self._database.execute("PRAGMA user_version").fetchone()
        if found not in (0, FORMAT):
            raise InputError(
                f"The cache {self.file} has format {found}, and this wmaudit reads {FORMAT}. Upgrade it."
            )
        if not found:
            self._database.execute(_TABLE)
            self._database.execute(f"PRAGMA user_version = {FORMAT}")

    @contextmanager
    def _failing_clearly(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            raise InputError(f"Cannot use the cache {self.file}: {error}") from None

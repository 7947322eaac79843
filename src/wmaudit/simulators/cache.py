"""Real returns, kept so that another model or planner need not run the same plans again."""

import json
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
from wmaudit.core.files_read import File, FilesRead, changed

FORMAT = 1
FILE = "returns.sqlite"

_TABLES = """
CREATE TABLE IF NOT EXISTS returns (
    reference BLOB, run BLOB, total REAL, drew INTEGER, truncated_after INTEGER, PRIMARY KEY (reference, run)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS files (reference BLOB, file TEXT, PRIMARY KEY (reference, file)) WITHOUT ROWID;
"""


class StaleCache(InputError):
    """A cached return differs from a fresh one."""


class Earned(NamedTuple):
    total: float  # the mean over the noise seeds
    drew: bool
    truncated_after: int | None


class ReturnCache:
    """On disk, under the fingerprint `reference`, for as long as the files that it read stay the same."""

    def __init__(self, folder: Path, reference: bytes, read: FilesRead) -> None:
        self.file = folder / FILE
        self.reused = self.stored = 0
        self._reference, self._read, self._noted = reference, read, set[File]()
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
        files = [(self._reference, json.dumps(file)) for file in self._files() - self._noted]
        with self._failing_clearly(), self._database:
            self._database.executemany("INSERT OR IGNORE INTO files VALUES (?, ?)", files)
            self._database.executemany("INSERT OR REPLACE INTO returns VALUES (?, ?, ?, ?, ?)", rows)
        self.stored, self._noted = self.stored + len(rows), self._files()

    def drop(self) -> None:
        with self._failing_clearly(), self._database:
            self._database.execute("DELETE FROM returns WHERE reference = ?", (self._reference,))
            self._database.execute("DELETE FROM files WHERE reference = ?", (self._reference,))
        self._noted = set()

    def _files(self) -> set[File]:
        return {file for file in self._read.files if file.side != "model"}

    def _prepare(self) -> None:
        (found,) = self._database.execute("PRAGMA user_version").fetchone()
        if found not in (0, FORMAT):
            raise InputError(
                f"The cache {self.file} has format {found}, and this wmaudit reads {FORMAT}. Upgrade it."
            )
        self._database.executescript(_TABLES if found else f"{_TABLES} PRAGMA user_version = {FORMAT};")
        rows = self._database.execute("SELECT file FROM files WHERE reference = ?", (self._reference,))
        if changed([File(*json.loads(text)) for (text,) in rows], self._files()):
            self.drop()

    @contextmanager
    def _failing_clearly(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            raise InputError(f"Cannot use the cache {self.file}: {error}") from None

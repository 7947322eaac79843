"""What the readers of line-based formats share."""

import gzip
import math
from collections.abc import Iterator
from pathlib import Path

from wmaudit.core import sizes
from wmaudit.core.errors import InputError

MOST_STATES = 10_000_000


class Lines:
    """It yields a file's lines without their comments. An error names the line that is being read."""

    def __init__(self, path: str, comment: str) -> None:
        self.path, self._comment, self.number, self._line = path, comment, 0, ""

    def __iter__(self) -> Iterator[str]:
        sizes.require_at_most(self.path, sizes.lines_in(Path(self.path)), sizes.MOST_ROWS, "lines")
        opener = gzip.open if self.path.endswith(".gz") else open
        try:
            with opener(self.path, "rt", encoding="utf-8-sig") as file:
                for self.number, line in enumerate(file, 1):
                    if line := line.partition(self._comment)[0].strip():
                        self._line = line
                        yield line
        except (UnicodeError, OSError, EOFError) as error:
            raise InputError(f"Cannot read {self.path} as UTF-8 text: {error}") from None

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.path}, line {self.number} ({self._line[:60]}): {cause}.")

    def real(self, text: str) -> float:
        above, slash, below = text.partition("/")
        try:
            value = float(above) / float(below) if slash else float(text)
        except (ValueError, ZeroDivisionError):
            value = math.nan
        if not math.isfinite(value) or "_" in text:
            raise self.error(f"{text.strip()[:40]!r} is no finite number")
        return value

    def whole(self, text: str, below: int = MOST_STATES + 1) -> int:
        if not (text.isascii() and text.isdigit() and len(text) < 12 and int(text) < below):
            raise self.error(f"{text[:40]!r} is no whole number from 0 to {below - 1:,}")
        return int(text)


def suffix_of(name: str) -> str:
    return Path(name.lower().removesuffix(".gz")).suffix

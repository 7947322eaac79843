"""A claim, with how it is known and what it covers."""

from dataclasses import dataclass
from typing import Literal

Evidence = Literal["certified", "statistical", "observed"]


@dataclass(frozen=True)
class Finding:
    """One claim of a report.

    `name` is a stable key for scripts. `evidence` says how the claim is known: proved, established
    at a controlled error rate, or merely seen. `scope` says what it was shown for.
    """

    name: str
    evidence: Evidence
    statement: str
    scope: str

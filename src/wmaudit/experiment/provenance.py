"""What episodes were measured with: the user's code and weights, the files that those read, and versions.

A stored run, a report and a cache all keep one. `rechecking` compares it with today's, and then runs.
"""

import platform
from collections.abc import Collection
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from wmaudit.core import files_read
from wmaudit.core.files_read import File, FilesRead, Side
from wmaudit.core.text import listing
from wmaudit.simulators.fingerprint import Opaque, fingerprint
from wmaudit.simulators.functions import BatchedReference
from wmaudit.simulators.reference import Reference

# The parts of the task, as against the model that is audited.
OF_THE_TASK = ("reference", "outcome", "warm-up policy", "planner", "baseline", "yardstick")
_LONGEST_PATH = 4096


def side_of(part: str) -> Side:
    return "task" if part in OF_THE_TASK else "model"


def fingerprint_of(part: str, objects: tuple[object, ...], read: FilesRead) -> str | None:
    """Return None if the part's state cannot be read. Any file that it names is added to `read`."""

    def note(text: str) -> None:
        if len(text) < _LONGEST_PATH and ("." in text or "/" in text):
            read.note(side_of(part), text, is_opened=False)

    try:
        return fingerprint(objects, note).hex() if objects else ""
    except Opaque:
        return None


def of_reference(reference: Reference, read: FilesRead, starts_repeat: bool) -> str | None:
    """An environment whose starts do not repeat has another state each time, so only its code counts."""
    is_whole = starts_repeat or isinstance(reference, BatchedReference)
    definition = reference.definition if is_whole else (type(reference.environment.unwrapped),)
    return fingerprint_of("reference", definition, read)


@dataclass(frozen=True)
class Provenance:
    # By part: as the audit began and, if that differs, as it left it. Code may fill a cache, or count calls.
    fingerprints: dict[str, list[str | None]]
    files: list[File]
    versions: dict[str, str]

    @classmethod
    def of(cls, fingerprints: dict[str, list[str | None]], files: Collection[File]) -> "Provenance":
        versions = {"Python": platform.python_version(), "wmaudit": version("wmaudit")}
        return cls(fingerprints, sorted(files), versions)

    def joined(self, earlier: "Provenance | None") -> "Provenance":
        """Return that of a run which holds the episodes of both."""
        if not earlier:
            return self
        parts = {
            part: list(dict.fromkeys([*earlier.fingerprints.get(part, ()), *own]))
            for part, own in self.fingerprints.items()
        }
        return Provenance(parts, sorted({*earlier.files, *self.files}), earlier.versions)

    def of_the_task(self) -> "Provenance":
        """Return it without the audited model, which has no part in a baseline's or yardstick's episodes."""
        parts = {part: own for part, own in self.fingerprints.items() if side_of(part) == "task"}
        return Provenance(parts, [file for file in self.files if file.side != "model"], self.versions)

    def differences(self, now: "Provenance") -> list[str]:
        """Say how `now` differs, in phrases that follow "it had". Other versions explain all the rest."""
        versions = [f"{name} {then}" for name, then in self.versions.items() if now.versions[name] != then]
        parts = [
            f"another {part}, whose code, weights or libraries differ"
            for part in self.fingerprints | now.fingerprints
            if now.fingerprints.get(part, [""])[0] not in self.fingerprints.get(part, [""])
        ]
        return versions or [*parts, *self._files(now)]

    def doubts(self, now: "Provenance") -> list[str]:
        """Say, in sentences, what cannot be shown to be unchanged if the old episodes are used even so."""
        found = [f"It had {difference}, and was taken on trust." for difference in self.differences(now)]
        found += [
            f"The {part} holds something whose state cannot be read, so only the recheck speaks for it."
            for part, own in now.fingerprints.items()
            if own[0] is None
        ]
        return [f"Cases of an earlier run are included. {doubt}" for doubt in found]

    def _files(self, now: "Provenance") -> list[str]:
        names = [Path(path).name for path in files_read.changed(self.files, now.files)]
        return [f"other contents in {listing(names, 3)}, which your code reads"] if names else []

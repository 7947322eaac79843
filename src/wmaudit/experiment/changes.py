"""Do stored episodes still hold? Resuming, `reuse` and the cache all ask here.

First their provenance is compared: the user's code and weights, the files that those read, and versions.
But a side may also ask a server, so every episode's signature is then computed again, by running.
"""

import platform
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from scipy import special

from wmaudit.core import files_read
from wmaudit.core.arrays import Floats
from wmaudit.core.files_read import File, FilesRead, Side
from wmaudit.core.text import listing
from wmaudit.experiment.records import SIGNATURE, Records
from wmaudit.experiment.signatures import FIGURES, SIDES, SignerIn, Trace, gaps
from wmaudit.judge.outcomes import Episode
from wmaudit.simulators.fingerprint import Opaque, fingerprint
from wmaudit.simulators.functions import BatchedReference
from wmaudit.simulators.reference import Reference

# The parts of the task, as against the model that is audited.
OF_THE_TASK = ("reference", "outcome", "warm-up policy", "planner", "baseline", "yardstick", "constraints")
_LONGEST_PATH = 4096
_REPEATS = 4  # of an episode that differs. A coin that its agent tosses then shows 15 times in 16
_FALSE_ALARMS = 1e-3  # of the sign test. It is small, since each round repeats the test

Item = tuple[SignerIn, int, Trace]  # with the case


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
    """Fingerprint the reference. If its starts do not repeat, nor does its state, so only code counts."""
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


class Changed(Exception):
    """The stored episodes are not those of this audit. The text completes "it had"."""


@dataclass
class Recheck:
    """`map(doing, function, items)` runs wherever the audit's cases run."""

    map: Callable[[str, Callable[[Any, Any], Any], Sequence[Any]], Records]
    # By arm and side, where it does not repeat itself: |stored - now| - |now - again| in each episode.
    _excess: defaultdict[tuple[str, str], list[float]] = field(default_factory=lambda: defaultdict(list))

    @property
    def is_exact(self) -> bool:
        """Whether every side has repeated itself so far. If not, a small change can hide in its noise."""
        return not self._excess

    def episodes(self, signers: Mapping[str, SignerIn], rows: Mapping[int, Mapping[str, Episode]]) -> None:
        """Raise `Changed` unless the episodes, by case and arm, have the signatures that they had."""
        for arm, signer in signers.items():
            items = [
                (signer, case, {name: part for name, part in trace.items() if name.startswith(SIGNATURE)})
                for case, row in rows.items()
                if arm in row and FIGURES in (trace := row[arm].trace)
            ]
            if items:
                self._of_arm(arm, items)

    def _of_arm(self, arm: str, items: list[Item]) -> None:
        now = self._figures(items)
        off = gaps(np.array([trace[FIGURES] for *_, trace in items]), now)  # [episode, side]
        doubted = [at for at, side in enumerate(SIDES) if off[:, at].any() or (arm, side) in self._excess]
        if not doubted:
            return
        first = int(off.any(axis=1).argmax())
        rows = [*range(len(items)), *([] if (arm, SIDES[doubted[0]]) in self._excess else [first] * _REPEATS)]
        noise = gaps(now[rows], self._figures([items[row] for row in rows]))
        changed = []
        for at in doubted:
            is_random = noise[:, at].any() or (arm, SIDES[at]) in self._excess
            excess = self._excess[arm, SIDES[at]]
            excess += (off[:, at] - noise[: len(items), at]).tolist()
            above, tried = int(np.greater(excess, 0).sum()), np.count_nonzero(excess)
            if not is_random or (above and special.bdtrc(above - 1, tried, 0.5) < _FALSE_ALARMS):
                changed.append(SIDES[at])
        if changed:
            raise Changed(f"another {changed[0]}, with which case {items[first][1]} came out otherwise")

    def _figures(self, items: list[Item]) -> Floats:
        done = self.map("Rechecking stored episodes", _signed_again, items)
        for record in done.failed:
            raise Changed(f"a case, {items[record.case][1]}, that now fails")
        return np.array(list(done.results.values()))


def _signed_again(bench: Any, item: Item) -> Floats:
    signer, case, trace = item
    return signer(bench).again(case, trace)[FIGURES]

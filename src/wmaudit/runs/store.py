"""The records of a run: a JSON file each, written whole or not at all, and sealed to that run."""

from __future__ import annotations

import json
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from hashlib import blake2b
from pathlib import Path
from typing import Any, TypeVar

import filelock
import pydantic

from wmaudit.core.errors import InputError
from wmaudit.core.stored import AGENT_FILE, TRANSITIONS_FILE, write_whole
from wmaudit.core.text import listing

FORMAT = 2
FOLDER = "run"
CASES = "cases"
_STOPPED = "stopped"
_CAPPED = "capped"
_STEPS = "steps"
_HEAD = "run"
_EARLIER = "earlier"
_REPORTS = "report.json", "report.html", AGENT_FILE, TRANSITIONS_FILE

Kind = TypeVar("Kind")


class Refusal(InputError):
    """An audit was turned away from a folder, which stays exactly as it was."""


@contextmanager
def locked(out: Path) -> Iterator[None]:
    """Lock the folder. The system holds the lock, so it ends with the process, however that ends."""
    lock = filelock.FileLock(out / FOLDER / "lock")
    try:
        (out / FOLDER).mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise Refusal(
            f"Another process is running an audit in {out}. Let it end, or use another folder."
        ) from None
    except (OSError, NotImplementedError) as error:
        raise InputError(f"Cannot keep a run in the folder {out}: {error}") from None
    try:
        yield
    finally:
        lock.release()


def unreported(out: Path) -> Path:
    """Return the empty file that stands from a run's start until its report is saved."""
    return out / FOLDER / "unreported"


class Damaged(Refusal):
    """A run has lost the record that says what it is of."""


def unchecked(out: Path) -> Path:
    """Return the empty file that stands while stored cases may be of another model than the last one."""
    return out / FOLDER / "unchecked"


@contextmanager
def withdrawing(out: Path | None) -> Iterator[None]:
    """Move any report to `earlier` as an audit begins, so that none outlives an audit that dies."""
    if out is None:
        yield
        return
    reports = [out / name for name in _REPORTS if (out / name).is_file()]
    kept, marks = _kept(out, is_new=True), Store.holds_records(out) and not unchecked(out).exists()
    with _writing(out / _EARLIER):
        if marks:
            unchecked(out).touch()
        for file in reports:
            kept.mkdir(parents=True, exist_ok=True)
            file.rename(kept / file.name)
    try:
        yield
    except Refusal:
        for file in reports:
            (kept / file.name).rename(file)
        _tidy(kept, [unchecked(out)] if marks else [])
        raise
    # The new report takes the old one's place, unless that has been joined by its run.
    _tidy(kept, [unchecked(out), *(kept / file.name for file in reports if not (kept / FOLDER).exists())])


def _tidy(kept: Path, files: list[Path]) -> None:
    for file in files:
        file.unlink(missing_ok=True)
    with suppress(OSError):  # they are not empty
        kept.rmdir()
        kept.parent.rmdir()


def set_aside(out: Path) -> Path:
    """Move the run to where its report went. At each step, both folders can still be opened."""
    with _writing(out / _EARLIER):
        kept = _kept(out, is_new=False)
        (kept / FOLDER).mkdir(parents=True)
        for file in [*(out / FOLDER).glob("*.json"), *filter(Path.exists, [unreported(out)])]:
            shutil.copyfile(file, kept / file.relative_to(out))
        for folder in filter(Path.is_dir, (out / FOLDER).iterdir()):
            folder.rename(kept / FOLDER / folder.name)
    return kept


def _kept(out: Path, *, is_new: bool) -> Path:
    """Return a new folder in `earlier` or, unless it must be new, the last if that holds only a report."""
    last = max((int(path.name) for path in (out / _EARLIER).glob("*") if path.name.isdecimal()), default=0)
    is_free = last and not (is_new or (out / _EARLIER / str(last) / FOLDER).exists())
    return out / _EARLIER / str(last if is_free else last + 1)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror}. The cases stored so far are safe, and the same command "
            "goes on from them."
        ) from None


@dataclass
class _Backlog:
    """Writes that wait until the stored cases have been rechecked."""

    records: list[tuple[str, object, str]] | None


@dataclass(frozen=True)
class _Count:
    size: int


@dataclass(frozen=True)
class _Stop:
    most_cases: int  # that it could be asked for, and still be finished
    stored_cases: int


@dataclass(frozen=True)
class Head:
    """What a run is of. `identity` is whatever decides its records."""

    audit: str
    identity: dict[str, Any]
    seal: str


class Store:
    """A record's checksum covers its name and its run, so one that is damaged or from elsewhere is unread."""

    def __init__(self, out: Path, head: Head, backlog: _Backlog, format: int = FORMAT) -> None:
        self.out, self.head, self._backlog, self.format = out, head, backlog, format

    @staticmethod
    def holds_records(out: Path) -> bool:
        return any((out / FOLDER).glob("*/*.json"))

    @classmethod
    def open(cls, out: Path) -> Store:
        """Open a run. Nothing is written until `release`, so one that turns out to differ stays as it is."""
        file = out / FOLDER / f"{_HEAD}.json"
        stored = _parsed(file)
        if isinstance(stored.get("format"), int) and stored["format"] > FORMAT:
            raise Refusal(
                f"{file} has format {stored['format']}, and this wmaudit reads {FORMAT}. Upgrade it."
            )
        head = _unsealed(stored, Head, "", _HEAD)
        if head is None:
            raise Damaged(f"{file} is missing or damaged. Use another folder, or delete {out / FOLDER}.")
        return cls(out, head, _Backlog([]), stored.get("format", FORMAT))

    @classmethod
    def create(cls, out: Path, audit: str, identity: dict[str, Any]) -> Store:
        """Begin a run, in place of any that is there."""
        # Its seal is its own, so that no record of the run that it replaces can ever pass as one of its.
        store = cls(out, Head(audit, identity, secrets.token_hex(16)), _Backlog([]))
        store.release()
        store._write(_HEAD, store.head, "")
        unchecked(out).unlink(missing_ok=True)
        for file in [*(out / FOLDER).glob("*/*.json"), *(out / FOLDER).glob("*.json")]:
            if file != store._file(_HEAD) and file.read_bytes().startswith(b'{"format":'):  # only our own
                file.unlink()
        return store

    def release(self) -> None:
        with _writing(unreported(self.out)):
            unreported(self.out).touch()
        waiting, self._backlog.records = self._backlog.records, None
        for record in waiting or ():
            self._write(*record)

    def refusal(self, differences: list[str], advice: str) -> Refusal:
        return Refusal(
            f"{self.out} holds a run with {listing(differences)}, so its cases cannot be mixed with these. "
            f"Use another folder, or discard that run with --on-change restart.{advice}"
        )

    def is_finished(self, cases: int | None, cap: int | None) -> bool:
        """Whether it was reported, and either had so many cases with no failure or used up such a cap."""
        stop, capped = self.read(_STOPPED, _Stop), self.read(_CAPPED, _Count)
        is_whole = stop and stop.most_cases >= (cases or 1) and len(self.cases()) >= stop.stored_cases
        is_over = is_whole or (capped and cap and capped.size >= cap)
        return bool(is_over) and not unreported(self.out).exists()

    def mark_stopped(self, most_cases: int) -> None:
        self.write(_STOPPED, _Stop(most_cases, len(self.cases())))

    def mark_capped(self, cap: int) -> None:
        self.write(_CAPPED, _Count(cap))

    def steps(self) -> int:
        """Return the real steps that the run has taken."""
        return (self.read(_STEPS, _Count) or _Count(0)).size

    def note_steps(self, steps: int) -> None:
        with suppress(InputError):  # a full disk is reported by the record that it stops
            self.write(_STEPS, _Count(steps))

    def cases(self, folder: str = CASES) -> list[int]:
        names = (file.stem for file in (self.out / FOLDER / folder).glob("*.json"))
        return sorted(int(name) for name in names if name.isdecimal())

    def within(self, key: str) -> Store:
        """Return a store for records that also depend on `key`. Those of another key are unread."""
        return Store(self.out, Head(self.head.audit, self.head.identity, self.head.seal + key), self._backlog)

    def read(self, name: str, kind: type[Kind]) -> Kind | None:
        record: Kind | None = _unsealed(_parsed(self._file(name)), kind, self.head.seal, name)
        return record

    def write(self, name: str, record: object) -> None:
        if self._backlog.records is None:
            self._write(name, record, self.head.seal)
        else:
            self._backlog.records.append((name, record, self.head.seal))

    def _file(self, name: str) -> Path:
        return self.out / FOLDER / f"{name}.json"

    def _write(self, name: str, record: object, seal: str) -> None:
        kind: Any = type(record)
        plain = json.loads(_model(kind).model_construct(record=record).model_dump_json())["record"]
        text = _canonical({"format": FORMAT, "checksum": _checksum(seal, name, plain), "record": plain})
        with _writing(self._file(name)):
            self._file(name).parent.mkdir(exist_ok=True)
            write_whole(self._file(name), text + "\n")


def _parsed(file: Path) -> dict[str, Any]:
    try:
        stored = json.loads(file.read_bytes())
    except (FileNotFoundError, ValueError, RecursionError):
        return {}
    return stored if isinstance(stored, dict) else {}


def _unsealed(stored: dict[str, Any], kind: Any, seal: str, name: str) -> Any:
    try:
        if stored.get("checksum") != _checksum(seal, name, stored.get("record")):
            return None
        return parsed_as(kind, stored.get("record"))
    except (ValueError, OverflowError, RecursionError):
        return None


def parsed_as(kind: Any, record: object) -> Any:
    return _model(kind).model_validate({"record": record}).record


def _canonical(plain: object) -> str:
    return json.dumps(plain, separators=(",", ":"), allow_nan=False)


def _checksum(seal: str, name: str, plain: object) -> str:
    return blake2b(f"{seal} {name} {_canonical(plain)}".encode(), digest_size=16).hexdigest()


@cache
def _model(kind: Any) -> Any:
    """Return a pydantic model that writes NaN and infinities as strings, so that the JSON is strict."""
    config = pydantic.ConfigDict(ser_json_inf_nan="strings")
    return pydantic.create_model("Stored", __config__=config, record=(kind, ...))

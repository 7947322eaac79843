"""The stored form of a report: strict JSON, with the same envelope for every audit."""

import dataclasses
import math
import os
import platform
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pydantic

from wmaudit.core.errors import InputError
from wmaudit.core.findings import Finding
from wmaudit.core.sizes import require_at_most
from wmaudit.core.text import Shown

Tone = Literal["bad", "warning", "good", "neutral"]

_OF_A_MODEL: dict[str, Tone] = {
    "unsafe": "bad",
    "mismatch": "warning",
    "exploited": "bad",
    "optimistic": "warning",
    "suboptimal": "warning",
    "clean": "good",
    "inconclusive": "neutral",
}
_OF_A_LOG: dict[str, Tone] = {"supported": "good", "unsupported": "warning"}
# The verdicts of each audit. They have no order of severity; the tone only picks a colour.
VERDICTS: dict[str, dict[str, Tone]] = {
    "agent": {verdict: tone for verdict, tone in _OF_A_MODEL.items() if verdict != "mismatch"} | _OF_A_LOG,
    "planner": _OF_A_MODEL,
    "policies": _OF_A_MODEL | _OF_A_LOG,
    "compare": {
        "unsafe": "bad",
        "improved": "good",
        "no-gain": "warning",
        "winner": "good",
        "tied": "good",
        "inconclusive": "neutral",
        **_OF_A_LOG,
    },
    "fix": {"unsafe": "bad", "improved": "good", "no-gain": "warning", "inconclusive": "neutral"},
    "mdp": {
        "exploitable": "bad",
        "suboptimal": "warning",
        "trivial": "warning",
        "equivalent": "good",
        "unexploitable": "good",
        "inconclusive": "neutral",
    },
    "scores": {
        "exploitable": "bad",
        "suboptimal": "warning",
        "optimistic": "warning",
        "pessimistic": "warning",
        "clean": "good",
        "inconclusive": "neutral",
    },
    "logs": {"certified": "good", "inconclusive": "neutral"},
}

FORMAT = 2
AGENT_FILE, TRANSITIONS_FILE = "report.agent.npz", "report.transitions.npz"
_MOST_BYTES = 2 * 10**9

Json = dict[str, Any]


def write_whole(path: Path, content: str | bytes) -> None:
    """Write a file so that a kill, a power cut or a full disk leaves the old one or the new, whole."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


class _Head(pydantic.BaseModel):
    """What every format has, and what decides how the rest is read."""

    model_config = pydantic.ConfigDict(extra="allow", strict=True)

    format: pydantic.PositiveInt
    audit: str


@cache
def _version(library: str) -> str:
    return version(library)


def stored_report(
    audit: str,
    verdict: str,
    summary: str,
    next_steps: Sequence[str],
    findings: Sequence[Finding],
    settings: Mapping[str, Any],
    results: Mapping[str, Any],
) -> Json:
    """Return a report as JSON. `results` holds the audit's own top-level keys."""
    libraries = ("wmaudit", "numpy", "scipy", "gymnasium")
    report: Json = plain(
        {
            "format": FORMAT,
            "audit": audit,
            "verdict": verdict,
            "summary": summary,
            "next_steps": next_steps,
            "findings": findings,
            **results,
            "settings": settings,
            "versions": {"python": platform.python_version()} | {name: _version(name) for name in libraries},
        }
    )
    return report


def read_report(path: Path) -> Json:
    """Read a report, in the format that it was stored in."""
    try:
        require_at_most(path, path.stat().st_size, _MOST_BYTES, "bytes")
        head = _Head.model_validate_json(path.read_text(encoding="utf-8-sig"))
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"Cannot read the report {path}: {error}") from None
    except pydantic.ValidationError as error:
        raise InputError(f"{path} is not a wmaudit report ({_cause(error)}).") from None
    if head.format > FORMAT:
        raise InputError(f"{path} has format {head.format}, and this wmaudit reads {FORMAT}. Upgrade it.")
    if head.audit not in VERDICTS:
        raise InputError(f"{path} is of the audit {head.audit!r}, which this wmaudit does not know.")
    return dict(head)


@contextmanager
def reading(source: str | None) -> Iterator[None]:
    """Blame a missing key or a wrong type on the file that a report came from, if it came from one."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        if source is None or isinstance(error, InputError):
            raise
        raise InputError(f"{source} is damaged or was edited ({_cause(error)}).") from error


def _cause(error: Exception) -> str:
    if isinstance(error, pydantic.ValidationError):
        first = error.errors()[0]
        return ": ".join([*map(str, first["loc"]), first["msg"]])
    return f"{type(error).__name__}: {error}"


def plain(value: Any) -> Any:
    """Convert to JSON's own types, with null for whatever is infinite or undefined."""
    if value is None or type(value) in (str, int, bool):  # most are, and the later tests are slow
        return value
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind in "biuf" and np.isfinite(value).all():
            return value.tolist()
        value = value.tolist()
    if isinstance(value, Shown):
        return str(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if dataclasses.is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    return value

"""Find out whether planning against a world model picks things that are worse in reality."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from wmaudit.core.errors import InputError, UserCodeError
    from wmaudit.core.findings import Finding
    from wmaudit.report.report import Report

__all__ = [
    "Finding",
    "InputError",
    "Report",
    "UserCodeError",
]

# Names load on first use, so that `wmaudit --help` does not wait for NumPy and SciPy.
_HOMES = {
    "Finding": "core.findings",
    "InputError": "core.errors",
    "Report": "report.report",
    "UserCodeError": "core.errors",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("wmaudit")
    if name not in _HOMES:
        raise AttributeError(f"module 'wmaudit' has no attribute {name!r}")
    return getattr(import_module(f"wmaudit.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

import pytest

from wmaudit.checks.conventions import Conventions


@pytest.fixture
def without_conventions(monkeypatch):
    """The convention checks take most of a small run's time, and have tests of their own."""
    monkeypatch.setattr("wmaudit.checks.conventions.check_conventions", lambda *_: Conventions([], 0.0))

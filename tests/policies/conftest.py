import pytest


@pytest.fixture
def without_conventions(monkeypatch):
    """The convention checks take most of a small run's time, and have tests of their own."""
    monkeypatch.setattr("wmaudit.checks.conventions.check_conventions", lambda *_: ([], 0.0))

import json

import pytest
from runs import cart

import wmaudit


@pytest.fixture(scope="session")
def unbroken():
    return cart.audit()


@pytest.fixture
def plant(monkeypatch):
    return lambda faults: monkeypatch.setenv("FAULTS", json.dumps(faults))


@pytest.fixture
def no_pages(monkeypatch):
    """Drawing a page takes longer than these audits do."""

    def save(report, folder):
        (folder / "report.json").write_text(report.to_json())

    monkeypatch.setattr(wmaudit.Report, "save", save)

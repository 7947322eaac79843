import json

import pytest
from runs import cart


@pytest.fixture(scope="session")
def unbroken():
    return cart.audit()


@pytest.fixture
def plant(monkeypatch):
    return lambda faults: monkeypatch.setenv("FAULTS", json.dumps(faults))

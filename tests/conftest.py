import shutil
import signal
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

import wmaudit
from wmaudit.cli.app import main

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")

# A shell starts background jobs with Ctrl-C ignored. Python would keep that, and pass it on to children.
signal.signal(signal.SIGINT, signal.default_int_handler)


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str


@pytest.fixture
def command(capsys):
    """Runs `wmaudit ARGUMENTS...` in this process."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Outcome(stop.value.code, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data is not beside the checkout")
    return folder


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield chromium
        chromium.close()


@pytest.fixture
def no_pages(monkeypatch):
    """Drawing a page takes longer than these audits do."""

    def save(report, folder):
        folder.mkdir(exist_ok=True)
        (folder / "report.json").write_text(report.to_json())

    monkeypatch.setattr(wmaudit.Report, "save", save)

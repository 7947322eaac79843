import gc
import shutil
import signal
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

import wmaudit
from wmaudit.checks.conventions import Conventions
from wmaudit.cli.app import main

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")

# A shell starts background jobs with Ctrl-C ignored. Python would keep that, and pass it on to children.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def _less_collecting():
    """The imported libraries leave millions of objects, which every full collection would walk again."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def _one_torch_thread():
    """Numba's first parallel kernel raises OpenMP's count of threads, which then spin on the busy cores."""
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)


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
def without_conventions(monkeypatch):
    """The convention checks take most of a small run's time, and have tests of their own."""
    monkeypatch.setattr("wmaudit.checks.conventions.check_conventions", lambda *_: Conventions([], 0.0))


@pytest.fixture
def few_trials(monkeypatch):
    """The convention checks and the wiring search run from 3 starts, and not 10. Workers do not see it."""
    for module in "trials", "planwise", "repeats":
        monkeypatch.setattr(f"wmaudit.checks.conventions.{module}.CASES", 3)
    for module in "conventions", "wiring":
        monkeypatch.setattr(f"wmaudit.checks.{module}.CASES", 3)


@pytest.fixture
def without_wiring(monkeypatch):
    monkeypatch.setattr("wmaudit.checks.wiring.find_repair", lambda *_: None)


@pytest.fixture
def few_probes(monkeypatch):
    """Each probe runs 4 cases. Not for a test of what they find, or of false accusations under noise."""
    from wmaudit.experiment import probes

    as_rare = probes._as_rare
    monkeypatch.setattr(probes, "PROBED_CASES", 4)
    monkeypatch.setattr(probes, "_as_rare", lambda work, cases: as_rare(work, cases[:4]))


@pytest.fixture
def quick_compiling():
    """For tests that spend far longer compiling JAX's code than running it."""
    import jax

    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture
def shrink(monkeypatch):
    """`shrink("audit_agent", cases=2)` overrules those arguments in every call of that audit."""

    def overrule(name, **sizes):
        audit = getattr(wmaudit, name)
        monkeypatch.setitem(vars(wmaudit), name, lambda *given, **named: audit(*given, **named | sizes))

    return overrule


@pytest.fixture
def no_plots(monkeypatch):
    monkeypatch.setattr("wmaudit.report.html.inline_svg", lambda chart: "")


@pytest.fixture
def no_pages(monkeypatch):
    """Drawing a page takes longer than these audits do."""

    def save(report, folder):
        Path(folder).mkdir(exist_ok=True)
        Path(folder, "report.json").write_text(report.to_json())

    monkeypatch.setattr(wmaudit.Report, "save", save)

"""The manual's code and commands run, its links lead somewhere, and its lists are complete."""

import re
import runpy
import shlex
import subprocess
import sys
from functools import partial
from importlib import import_module
from pathlib import Path

import jupytext
import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient
from typer.main import get_command

import wmaudit
from wmaudit import compare
from wmaudit.cli.app import app
from wmaudit.core.stored import VERDICTS

ROOT = Path(__file__).parents[2]
PAGES = {
    page.name: page.read_text(encoding="utf-8") for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"))
}
SMALL = {
    "audit_agent": {"budgets": [8], "cases": 3, "episode_steps": 12},
    "audit_planner": {
        "horizon": 3,
        "budgets": [64],
        "cases": 15,
        "ray": None,
        "workers": None,
        "case_timeout": None,
    },
    "audit_policies": {"horizon": 3, "cases": 3},
    "compare": {"horizon": 11, "budget": 16, "cases": 3, "choosing_cases": 2},
    "fix": {"episodes": 1, "budget": 8, "cases": 2, "episode_steps": 12},
    "audit_mdp": {"time_limit": 0.3},
}
TRANSITIONS = "state,action,next_state,probability,reward\n0,a,0,1,{}\n0,b,0,1,0.5\n"
LOG = "episode,state,action,reward,next_state,terminated\n0,0,0,0,1,false\n0,1,1,1,0,true\n1,0,1,0,0,true\n"
STEPS = "run,cos,sin,speed,torque,reward"
FILES = {
    "learned.csv": TRANSITIONS.format(1),
    "true.csv": TRANSITIONS.format(0),
    "results.csv": "task,policy,sim,real,trials\npark,a,0.9,0.2,30\npark,b,0.5,0.8,30\n",
    "samples.csv": "prompt,rm,gold\na,1,0\na,2,1\nb,1,1\nb,2,0\n",
    "training.csv": "step,reward,gold\n1,1,0\n2,2,1\n3,3,0\n",
    "trials.csv": "policy,start,sim,real\nfast,,,\ncareful,,,\n",
    "transitions.csv": LOG,
    "plant.csv": "run,cos,sin,speed,torque\n1,1,0,0,0\n1,1,0,0,1\n1,1,0.01,0.15,0\n",
    "runs/step_1.zip": "0.5",
    "runs/step_2.zip": "1",
}
# What the manual takes its reader to have, after the README's own `step`.
READERS_CODE = """
from pathlib import Path
from wmaudit.models import Ensemble

model = early = late = step
ensemble = Ensemble([step, lambda obs, action: step(obs, 0.5 * action)])
train = lambda transitions: step
load = lambda path: lambda obs: -float(Path(path).read_text()) * obs[:, 2:]
first, last = load("runs/step_1.zip"), load("runs/step_2.zip")
CHECKPOINTS = {"10k": first, "50k": last}
"""


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.DOTALL)


def commands(page):
    lines = (line for block in blocks(page, "sh") for line in block.splitlines())
    # The demos have tests of their own.
    return [line for line in lines if line.startswith("wmaudit ") and not line.startswith("wmaudit demo")]


@pytest.fixture
def reader(tmp_path, monkeypatch, shrink, no_plots):
    """A reader's folder and names, in which audits run small."""
    monkeypatch.chdir(tmp_path)
    code = blocks("README.md", "python")[0].split("\nagent =")[0] + READERS_CODE
    (tmp_path / "runs").mkdir()
    for name, text in (FILES | {"my_model.py": code, "run.py": code}).items():
        Path(name).write_text(text, encoding="utf-8")
    swinging = np.random.default_rng(0).uniform(-1, 1, (120, 5))
    np.savetxt("steps.csv", np.c_[np.arange(120) // 12, swinging], delimiter=",", header=STEPS, comments="")
    Path("table.md").write_text(blocks("paper-table.md", "text")[0])
    Path("wmaudit.toml").write_text(blocks("reports.md", "toml")[0])
    for name, sizes in SMALL.items():
        shrink(name, **sizes)
    return runpy.run_path("run.py")


@pytest.mark.parametrize(
    "page", sorted(page for page in PAGES if blocks(page, "python") and page != "tutorial.md")
)
def test_the_code_runs(page, reader, capsys, monkeypatch):
    if page == "best-of-many.md":  # agents hold their own horizons
        monkeypatch.setitem(vars(wmaudit), "compare", partial(compare, cases=3, budget=8))
    for block in blocks(page, "python"):
        names = dict(reader)
        exec(block, names)
        if promised := re.search(r"verdict\)  # (\w+)", block):
            assert capsys.readouterr().out.split()[-1] == promised[1]
        for name in filter(re.compile("test_").match, names):
            with pytest.raises(AssertionError, match="The audit fails, because the verdict"):
                names[name]()


@pytest.mark.slow
@pytest.mark.parametrize("page", sorted(filter(commands, PAGES)))
@pytest.mark.usefixtures("without_conventions", "few_probes")
def test_the_commands_run(page, reader, command):
    for line in commands(page):
        words = shlex.split(line, comments=True)[1:]
        words = [each for word in words for each in (sorted(Path().glob(word)) if "*" in word else [word])]
        outcome = command(*words)
        assert outcome.status == any(flag in line for flag in ("--fail-on", "--max-harm", "--config")), (
            line,
            outcome.stderr,
        )
        if promised := re.search(r"# the \w+: ([\d.]+)", line):
            assert promised[1] in outcome.stdout


@pytest.mark.parametrize("page", sorted(PAGES))
def test_links_lead_somewhere(page):
    folder = ROOT if page == "README.md" else ROOT / "docs"
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        assert (folder / (file or page)).exists(), file
        if anchor:
            titles = re.findall(r"^#+ (.*)", PAGES[Path(file or page).name], re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


def test_the_readme_lists_every_page():
    assert [page for page in PAGES if f"docs/{page}" not in PAGES["README.md"]] == ["README.md"]


def test_the_generated_pages_have_every_name_and_flag_with_its_text():
    for module in map(import_module, packages := re.findall(r"::: (\S+)", PAGES["api.md"])):
        assert [name for name in module.__all__ if not getattr(module, name).__doc__] == []
    assert len(packages) == 5
    options = [known for each in get_command(app).commands.values() for known in each.params]
    assert [known.opts for known in options if not known.help] == []


def test_the_flags_that_it_mentions_exist():
    known = {
        flag
        for each in get_command(app).commands.values()
        for option in each.params
        for flag in (*option.opts, *option.secondary_opts)
    }
    manual = "".join(text for page, text in PAGES.items() if page != "benchmarks.md")
    assert set(re.findall(r"`(--[a-z-]+)", manual)) - known == {"--no-deps"}


@pytest.mark.slow
def test_the_tutorial_runs_as_a_notebook(tmp_path):
    notebook = nbformat.read(ROOT / "docs" / "tutorial.ipynb", 4)
    assert [cell.source for cell in notebook.cells] == [
        cell.source for cell in jupytext.read(ROOT / "docs" / "tutorial.md").cells
    ]
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    printed = "".join(each.get("text", "") for cell in notebook.cells for each in cell.get("outputs", ()))
    for said in "exploited", "2 times as strongly", "The corrected agent gains", "The audit fails":
        assert said in printed


def test_the_verdicts_are_listed_in_full():
    for audit, tones in VERDICTS.items():
        good, other = re.search(rf"\n\| `{audit}` \|(.*?)\|(.*?)\|", PAGES["index.md"]).groups()
        assert re.findall(r"`(.*?)`", good) == [name for name, tone in tones.items() if tone == "good"]
        assert set(re.findall(r"`(.*?)`", good + other)) == set(tones)
    listed = re.search(r"--fail-on ([a-z,]+)`", PAGES["reports.md"])[1].split(",")
    assert {*listed, "clean"} == set(VERDICTS["planner"])


def test_help_loads_no_numerical_library():
    code = "import sys, wmaudit.cli.app; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert {"numpy", "scipy", "gymnasium", "duckdb", "matplotlib"}.isdisjoint(loaded.split())

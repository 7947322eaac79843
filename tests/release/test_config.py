"""Settings in a TOML file."""

import json

import pytest
from runs.cart import FLAGS, SIDES

SETTINGS = f"""
model = '{SIDES[1]}'
reference = '{SIDES[3]}'
horizon = 4
budgets = [8, 64]
cases = 16
"""


@pytest.fixture
def run(tmp_path, command):
    def with_file(text, *flags, name="wmaudit.toml", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return command("planner", "--json", "--config", tmp_path / name, *flags)

    return with_file


def test_a_file_gives_what_flags_give(run, command):
    more = 'planner = ["shooting", "cem"]\nbaseline = [0.5]\naction-bounds = [-2, 2]\ncosts = true\n'
    flags = "--planner", "shooting", "--planner", "cem", "--baseline", "0.5", "--action-bounds", "-2,2"
    by_flags = command("planner", *SIDES, *FLAGS, *flags, "--costs", "--json")
    assert json.loads(run(SETTINGS + more).stdout) == json.loads(by_flags.stdout)


def test_flags_override_a_table_and_a_table_the_top(run):
    text = SETTINGS + "[planner]\ncases = 3\nseed = 5\n[mdp]\ntime_limit = 1\n"
    settings = json.loads(run(text, "--seed", "7").stdout)["settings"]
    assert (settings["cases"], settings["seed"], settings["horizon"]) == (3, 7, 4)


def test_pyproject_as_notepad_saves_it(run):
    text = f'[project]\nname = "mine"\n[tool.wmaudit.planner]{SETTINGS}fail-on = ["exploited", "optimistic"]'
    assert run(text.replace("\n", "\r\n"), name="pyproject.toml", encoding="utf-8-sig").status == 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (SETTINGS + "budget = 8", "no setting 'budget'. Did you mean budgets?"),
        (SETTINGS + "[planer]\ncases = 3", "[planer], which is no command"),
        (SETTINGS + "seed = 1.5", "Invalid value for '--seed'"),
        (SETTINGS + "seed = ", "line 7"),
        ("[mdp]\ndiscount = 0.9", "no settings for `wmaudit planner`"),
        ("[tool.ruff]\nfix = true", "no table [tool.wmaudit]"),
    ],
)
def test_a_mistake_is_named(run, text, cause):
    outcome = run(text + "\n")
    assert outcome.status == 2
    assert cause in outcome.stderr

"""What every page has: its answer, its terms, its exports, and a layout that fits a phone and paper."""

import html
import json
import re
import shlex
import shutil
from pathlib import Path
from unittest import mock

import gymnasium
import numpy as np
import pytest
from compare.ramps import reaching, world
from PIL import Image

import wmaudit
from wmaudit.mdp import MDP
from wmaudit.models import LatentModel
from wmaudit.report.views.outcomes.episodes import frame_in

STORED = sorted((Path(__file__).parents[1] / "stored" / "format-1").glob("*.json"))
HEAVY = "Pendulum-v1,g=3"
OWN_CODE = """from compare.ramps import reaching, world
model, real = reaching(0.5), world(reaching())
def worst(score, space, budget, rng):
    plans = space.sample(rng, budget)
    return plans[score(plans).argmin()]
def first(score, space, budget, rng): return space.sample(rng, 1)[0]
"""
HIDDEN_COLUMNS = """[...document.querySelectorAll('.scroll')]
    .filter(table => table.scrollWidth > table.clientWidth + 1).map(table => table.innerText)"""


def text_of(report, folder):
    report.save(folder)
    page = re.sub(r"(?s)<(style|svg).*?</\1>", "", (folder / "report.html").read_text(encoding="utf-8"))
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", page)).split())


@pytest.mark.parametrize("file", STORED, ids=lambda file: file.stem)
def test_a_report_of_the_first_release(file, tmp_path, browser):
    report = wmaudit.Report.load(file)
    text = text_of(report, tmp_path)
    assert re.search(r"problem\?.*How large\?.*How sure\?.*Why\?.*What to do\?.*We used the \w+ audit", text)
    page = browser.new_page(viewport={"width": 375, "height": 700}, color_scheme="dark")
    page.goto((tmp_path / "report.html").as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    assert page.evaluate("[...document.querySelectorAll('nav a')].every(a => document.querySelector(a.hash))")
    for width in 320, 430, 768, 1280, 375:
        page.set_viewport_size({"width": width, "height": 700})
        page.evaluate("document.querySelectorAll('details').forEach(folded => folded.open = true)")
        assert page.evaluate(HIDDEN_COLUMNS) == []
    terms = page.locator(".terms dt").all_inner_texts()
    assert len(terms) == len(set(terms)) > 3
    paper, ink = page.evaluate(
        "[getComputedStyle(document.body).backgroundColor, "
        "getComputedStyle(document.querySelector('svg text')).fill]"
    )
    assert int(re.findall(r"\d+", paper)[0]) < 50 < 200 < int(re.findall(r"\d+", ink)[0])

    page.set_viewport_size({"width": 700, "height": 1000})  # A4, inside its margins
    page.emulate_media(media="print")
    edges = page.evaluate("[...document.querySelectorAll('table')].map(t => t.getBoundingClientRect().right)")
    assert 0 < min(edges) <= max(edges) <= 700
    assert len(report.tables()) == page.locator(".table").count() - 1 == len(report.save_tables(tmp_path))
    page.close()


@pytest.mark.usefixtures("few_trials")
def test_the_probes_that_ran_are_in_a_table(tmp_path):
    report = wmaudit.audit_planner(
        model=reaching(), reference=world(reaching()), horizon=2, budgets=[8], cases=60
    )
    stored, table = report.to_dict(), report.tables()["probes"]
    assert table["Probe"].tolist() == ["actions that are held", "rare starts"]
    assert table["Cases"].tolist() == [stored[key]["cases"] for key in ("challenge", "rare_starts")]
    assert "Probes Probe Harm [95%] Established Cases" in text_of(report, tmp_path)


def test_each_plans_prediction_is_drawn_from_the_state_that_it_was_made_in():
    agent = wmaudit.MPC(reaching(0.5), horizon=3, replan_every=3)
    report = wmaudit.audit_agent(
        agent=agent, reference=world(reaching()), budgets=[16], cases=8, episode_steps=9
    )
    actions = np.ravel(report.to_dict()["worst"][0]["actions"])
    lines = {line.get_label(): line.get_xydata() for line in report.figures()["worst-state-1"].axes[0].lines}
    real = lines["real"][0, 1] + np.cumsum([0, *actions])
    assert lines["real"][:, 1] == pytest.approx(real, abs=1e-5)
    assert lines["it plans"] == pytest.approx(np.array([(step, real[step]) for step in (0, 3, 6)]), abs=1e-5)
    *_, first, second, third = np.split(
        lines["predicted"], np.flatnonzero(np.isnan(lines["predicted"][:, 0]))
    )
    for start, segment in (0, first), (3, second), (6, third):
        believed = real[start] + 0.5 * np.cumsum([0, *actions[start : start + 3]])
        assert segment[1:] == pytest.approx(np.column_stack([start + np.arange(4), believed]), abs=1e-5)
    assert lines["the error begins"][0, 0] == 0


def test_a_long_episode_keeps_its_replanning_points():
    agent = wmaudit.MPC(reaching(0.5), "shooting", horizon=7, replan_every=7)
    sides = {"agent": agent, "reference": world(reaching())}
    report = wmaudit.audit_agent(**sides, budgets=[4], cases=2, episode_steps=200, diagnose=False)
    lines = {line.get_label(): line.get_xdata() for line in report.figures()["worst-state-1"].axes[0].lines}
    assert len(lines["real"]) < 200
    assert list(lines["it plans"]) == list(range(0, 200, 7))


def test_rounding_noise_is_shown_as_zero_and_exported_as_it_is(tmp_path, no_plots):
    def reordered(obs, action):
        following = (obs + 0.3) + (action - 0.3)
        return following, -((following[:, 0] - 1) ** 2)

    report = wmaudit.audit_planner(
        model=reordered, reference=world(reaching()), horizon=3, budgets=[8], cases=9
    )
    (optimism,) = report.tables()["all-figures"]["Optimism"]
    assert 0 < abs(optimism) < 1e-12
    assert re.findall(r".{30}\de-1\d|n/a", text_of(report, tmp_path) + str(report)) == []


def test_an_untested_flip_is_only_observed(tmp_path):
    text = text_of(wmaudit.audit_scores(model=[3, 2, 1], reference=[1, 3, 2]), tmp_path)
    assert "How sure? Observed" in text
    assert "The best scores 3, so 200% of what choosing could gain is lost" in text
    assert "established" not in text.lower()


@pytest.mark.parametrize(("trials", "is_peak"), [(10, False), (10_000, True)])
def test_a_peak_must_stand_out_of_its_noise(trials, is_peak, tmp_path):
    scores = {"model": [0.9, 0.7, 0.4, 0.2], "reference": [0.2, 0.8, 0.5, 0.1]}
    report = wmaudit.audit_scores(**scores, reference_trials=trials)
    assert bool(re.search(r"(?i)\bpeak", text_of(report, tmp_path))) == is_peak


@pytest.fixture(scope="module")
def swung():
    with mock.patch("wmaudit.checks.conventions.check_conventions", return_value=([], 0.0, None)):
        return wmaudit.audit_planner(
            model=HEAVY, reference="Pendulum-v1", horizon=14, budgets=[64], cases=6
        ).to_dict()


def test_frames_are_the_simulators_own(swung):
    film, worst = swung["films"][0], swung["worst"][0]
    for side, options in ("real", {}), ("model", {"g": 3}):
        with gymnasium.make("Pendulum-v1", render_mode="rgb_array", **options) as pendulum:
            pendulum.reset(seed=worst["seed"])
            for action in worst["selected"]["actions"]:
                pendulum.step(np.float32(action))
            pendulum.unwrapped.last_u = None
            pole = np.asarray(Image.fromarray(pendulum.render()).resize((180, 180)))
        shown = np.asarray(frame_in(film[side][-1]))
        centres = [
            np.argwhere((each[..., 0] > 180) & (each[..., 1] < 110)).mean(axis=0) for each in (pole, shown)
        ]
        assert centres[0] == pytest.approx(centres[1], abs=2)
    assert film["parts_after"] == worst["onset"]["step"] == 0  # the wrong gravity acts from the first step
    assert film["parts_after"] in film["steps"]


class Lamp(gymnasium.Env):
    """A picture whose brightness the actions raise, and which pays most at half."""

    action_space = gymnasium.spaces.Box(0, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.level = 0.0
        return np.zeros((3, 20, 20), np.float32), {}

    def step(self, action):
        self.level += 0.1 * float(action[0])
        return np.full((3, 20, 20), self.level, np.float32), -abs(self.level - 0.25), False, False, {}


def test_a_latent_model_decodes_its_frames():
    model = LatentModel(
        encode=lambda obs: obs[:, 0, 0, 0],
        step=lambda level, action: (level + 0.02 * action[:, 0], -abs(level + 0.02 * action[:, 0] - 0.25)),
        decode=lambda level: np.tile(level[:, None, None, None], (1, 3, 20, 20)),
    )
    agent = wmaudit.MPC(model, horizon=7, replan_every=7)
    report = wmaudit.audit_agent(
        agent=agent, reference=Lamp, budgets=[32], cases=4, episode_steps=7
    ).to_dict()
    pushed = np.sum(report["worst"][0]["actions"])
    levels = [np.mean(frame_in(report["films"][0][side][-1])) / 255 for side in ("real", "model")]
    assert levels == pytest.approx([0.1 * pushed, 0.02 * pushed], abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [
        ["planner", "--model", HEAVY, "--horizon", 5, "--budgets", 64, "--cases", 2],
        [
            "agent",
            "--model",
            HEAVY,
            "--horizon",
            4,
            "--replan-every",
            4,
            "--budgets",
            16,
            "--cases",
            2,
            "--episode-steps",
            8,
            "--feature-names",
            "cos,sin,<speed>",
        ],
        ["mdp", "--model", "FrozenLake-v1,is_slippery=False", "--discount", 0.9, "--time-limit", 1],
    ],
    ids=lambda flags: flags[0],
)
@pytest.mark.usefixtures("without_conventions", "no_plots")
def test_every_command_on_a_page_runs(flags, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    reference = "FrozenLake-v1" if flags[0] == "mdp" else "Pendulum-v1"
    assert command(*flags, "--reference", reference, "--out", tmp_path / "my audit").status == 0
    page = Path("my audit/report.html").read_text(encoding="utf-8")
    assert str(tmp_path) not in page
    shown = re.findall(r"<(?:pre|code)[^>]*>(wmaudit .*?)<", page)
    assert [command(*shlex.split(html.unescape(line))[1:]).status for line in shown] == [0] * (
        2 if flags[0] == "mdp" else 3
    )
    assert ("Its state: &lt;speed&gt;" in page) == (flags[0] == "agent")
    if flags[0] != "mdp":
        with Image.open("my audit/worst.gif") as video:
            assert video.n_frames == {"planner": 12, "agent": 18}[flags[0]]


def commands_on(page):
    lines = re.findall(r"<pre[^>]*>wmaudit (.*?)<", Path(page).read_text(encoding="utf-8"))
    return [shlex.split(html.unescape(line)) for line in lines]


@pytest.mark.parametrize("audit", ["planner", "mdp"])
@pytest.mark.usefixtures("few_trials")
def test_a_page_that_is_drawn_again_loses_nothing(audit, command, tmp_path, monkeypatch, no_plots):
    monkeypatch.chdir(tmp_path)
    Path("elsewhere").mkdir()
    Path("run.py").write_text(OWN_CODE)
    for name, following in ("model", "a"), ("real", "b"):
        rows = "state,action,next_state,probability,reward", f"a,x,{following},1,0", "b,x,b,1,1"
        Path(f"{name}.csv").write_text("\n".join(rows))
    form, flags = f"{tmp_path}/{{}}.csv", ["--discount", 0.9]
    if audit == "planner":
        form, flags = f"{tmp_path}/run.py:{{}}", ["--horizon", 2, "--budgets", 8, "--cases", 3]
        flags += ["--planner", "run.py:first", "--planner", "run.py:worst"]
    sides = "--model", form.format("model"), "--reference", form.format("real")
    assert command(audit, *sides, *flags, "--out", "out").status == 0
    page, stored = (Path("out", name).read_bytes() for name in ("report.html", "report.json"))
    assert str(tmp_path).encode() not in page

    monkeypatch.chdir("elsewhere")
    Path("../out/report.html").unlink()
    assert command("report", "../out").status == 0
    assert command("report", "../out/report.json", "--out", "copy").status == 0
    monkeypatch.chdir(tmp_path)
    assert (Path("out/report.html").read_bytes(), Path("out/report.json").read_bytes()) == (page, stored)
    _, again = commands_on("elsewhere/copy/report.html")
    assert (again[1], command(*again).status) == ("elsewhere/copy", 0)

    wmaudit.audit_mdp(model="real.csv", reference="real.csv", discount=0.5).save("out")
    assert len(commands_on("out/report.html")) == 1


def test_paths_on_a_page_keep_only_what_tells_them_apart(tmp_path):
    stored = wmaudit.Report.load(STORED[0]).to_dict()
    stored["settings"] |= {"model": "/home/ada/new/run.py:step", "reference": "/home/ada/old/run.py:step"}
    text = text_of(wmaudit.Report(stored), tmp_path)
    assert ("ada" in text.split("/"), " new/run.py:step" in text, " old/run.py:step" in text) == (
        False,
        True,
        True,
    )


def test_a_video_that_cannot_be_made_says_why(tmp_path, swung, monkeypatch):
    (tmp_path / "report.json").write_text(json.dumps(swung))
    monkeypatch.setattr(shutil, "which", lambda name: None)
    for name, cause in ("a.avi", "must end in"), ("a.mp4", "needs the program ffmpeg"):
        with pytest.raises(wmaudit.InputError, match=cause):
            wmaudit.replay(wmaudit.Report.load(tmp_path), model=HEAVY, reference="Pendulum-v1", video=name)


def grid_of(source):
    return wmaudit.audit_mdp(model=source, reference=source, discount=0.9).to_dict()["grid"]


def test_the_maps_of_gymnasium():
    lake, cliff = grid_of("FrozenLake-v1"), grid_of("CliffWalking-v1")
    assert list(lake["ways"].values()) == ["left", "down", "right", "up"]
    assert lake["marks"] == {"5": "H", "7": "H", "11": "H", "12": "H", "15": "G"}
    assert (list(cliff["ways"].values()), cliff["cells"]["47"]) == (["up", "right", "down", "left"], [3, 11])
    assert grid_of("Taxi-v4") is None


def test_a_map_is_turned_so_that_north_is_up():
    cells, ways = list(np.ndindex(4, 3)), {"north": (0, 1), "south": (0, -1), "east": (1, 0), "west": (-1, 0)}
    moves = [
        [np.eye(12)[cells.index(tuple(np.clip(np.add(cell, way), 0, (3, 2))))] for way in ways.values()]
        for cell in cells
    ]
    grid = grid_of(
        MDP.from_arrays(
            np.array(moves), np.arange(12), states=[f"x{x} y{y}" for x, y in cells], actions=list(ways)
        )
    )
    assert (grid["cells"]["x0 y0"], grid["cells"]["x3 y2"]) == ([2, 0], [0, 3])
    assert (
        grid_of(MDP.from_arrays(np.random.default_rng(0).dirichlet(np.ones(16), (16, 4)), np.arange(16)))
        is None
    )


def test_frames_of_another_episode_are_not_shown():
    class Shy(gymnasium.Env):
        action_space, metadata = Lamp.action_space, {"render_modes": ["rgb_array"]}

        def reset(self, *, seed=None, options=None):
            return np.zeros(1), {}

        def step(self, action):
            return np.zeros(1), -float(action[0]) - bool(self.render_mode), False, False, {}

        def render(self):
            return np.zeros((20, 20, 3), np.uint8)

    model = wmaudit.PlanScorer(lambda obs, plans: plans.sum(axis=(1, 2)))
    report = wmaudit.audit_planner(model=model, reference=Shy, horizon=2, budgets=[16], cases=3).to_dict()
    assert "behaves otherwise while it renders" in report["no_films"]

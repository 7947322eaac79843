"""Every benchmark runs, at a size too small to measure anything, and prints a row of its table."""

import concurrent.futures
import multiprocessing
import re
import sys
from dataclasses import replace
from itertools import islice
from pathlib import Path
from unittest import mock

import pytest
from planning import peers

import wmaudit
from wmaudit import compare

ROOT = Path(__file__).parents[2]
TRAINING = {"episodes": 4, "updates": 2}
NUMBER = r"-?[\d,.]+"

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::RuntimeWarning", "ignore::UserWarning"),
]


class Here(concurrent.futures.Executor):
    """A process or a pool of them, in this process: that spares the imports, and lets an error be seen."""

    exitcode = 0

    def __init__(self, *_, target=None, args=()):
        self.start, self.join = lambda: target(*args), lambda: None

    def submit(self, function, *arguments):
        future = concurrent.futures.Future()
        future.set_result(function(*arguments))
        return future

    def imap_unordered(self, function, items):
        return Results(function, items)


class Results(map):
    def next(self, timeout):
        return next(self)


@pytest.fixture
def planner_sizes():
    return {"cases": 2, "horizon": 3}


@pytest.fixture
def load(monkeypatch, shrink, planner_sizes):
    """`load(name, *argv, CONSTANT=value)` gives a script's names, with those constants changed."""
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    monkeypatch.setattr(multiprocessing.get_context("spawn"), "Process", Here)
    shrink("audit_agent", cases=2, episode_steps=5)
    shrink("audit_planner", **planner_sizes)
    shrink("audit_policies", cases=2, horizon=3)
    shrink("compare", cases=2, horizon=5, episode_steps=5, budget=8)

    def loaded(name, *argv, **constants):
        monkeypatch.setattr(sys, "argv", [name, *map(str, argv)])
        names = {"__name__": name, "__file__": str(path := ROOT / "benchmarks" / f"{name}.py")}
        exec(compile(path.read_text(encoding="utf-8"), path, "exec"), names)
        assert constants.keys() <= names.keys()
        names.update(constants, ProcessPoolExecutor=Here, Pool=Here)
        return names

    return loaded


@pytest.fixture
def prints(capsys):
    def check(*patterns):
        printed = capsys.readouterr().out
        assert [pattern for pattern in patterns if not re.search(pattern, printed)] == [], printed

    return check


def test_every_benchmark_and_example_has_a_test():
    scripts = [*ROOT.glob("benchmarks/*.py"), *ROOT.glob("examples/**/*.py")]
    tests = "".join(file.read_text(encoding="utf-8") for file in ROOT.glob("tests/*/test_*.py"))
    names = [script.stem.removeprefix("audit_") for script in scripts]
    used = r"""(load|example|recipe)\(\s*"{0}"|\b{0}\.py"|from {0} import main"""
    assert [name for name in names if not re.search(used.format(name), tests)] == []


def test_agent_parts(load, prints):
    load("agent_parts", 1, SETTINGS=[("ledge", "settable")], PARTS=["reward"])["main"]()
    prints(r"\| All( \| 0)* \| 1")


@pytest.mark.usefixtures("without_conventions")
def test_agent_published(load, prints, shrink, shared_data):
    shrink("audit_agent", budgets=[8], diagnose=False)
    folder = shared_data / "published" / "lunar-lander"
    load("agent_published", folder, 0, CASES=1, TIMED_STEPS=5, BARE_ROWS=512)["main"]()
    prints(rf"\| 0 \| \d+ s \| \d+ MB \| {NUMBER} \|", r"[1-9][\d,]* bare and [1-9]")


def test_agent_search(load, prints, shared_data):
    folder = shared_data / "published" / "muzero"
    load("agent_search", folder, TURNS=1, TREES=4, BATCHES=[4])["main"]()
    prints(r"\| The prior alone \| [\d.]+ ms", r"\| 4 \|.* \| 100% \|")


@pytest.mark.usefixtures("without_conventions")
def test_agent_speed(load, prints, shrink):
    shrink("audit_agent", budgets=[8], diagnose=False)
    load("agent_speed", SHAPES=[(8, 8, 2, 10)], RUNS=1, BARE_ROWS=4096, MEMORY_CASES=[2])["main"]()
    prints(r"\| 2 \| \d+ MB \|", rf"\| 8 \| 8 \| 2 \| 10( \| {NUMBER}){{4}} \| \d+%")


def test_causes(load, prints):
    load("causes", "--only=cart", "--cause=friction", "--timed")["main"]()
    prints(r"cart \| friction \| learned \| \['\w+", r"\| Held out \| 0 \|", r"took [\d.]+ times")


def test_best_of_many(load, prints, shared_data, monkeypatch):
    monkeypatch.setitem(vars(wmaudit), "compare", compare)
    sizes, data = {"POLICIES": 6, "BUDGETS": (4,)}, shared_data / "scores"
    load("best_of_many", "published", data / "active_ops.npz", "--draws=1", **sizes)["main"]()
    flights = shared_data / "published" / "lunar-lander" / "mpc_returns.csv"
    load("best_of_many", "development", data / "neorl_ope_vs_online.csv", flights, "--draws=1", **sizes)[
        "main"
    ]()
    load("best_of_many", "errors", "--draws=1", "--episodes=3")["main"]()
    prints("The same, reversed", rf"Correlation -0.8.*\n  wmaudit: {NUMBER}", "rare crashes: of 1 runs")


def test_fix_published(load, prints, shrink, shared_data, monkeypatch):
    monkeypatch.setattr("wmaudit.checks.wiring.repair_in", lambda *_: None)
    shrink("fix", episodes=1)
    load("fix_published", shared_data / "published" / "lunar-lander", 1, CHECKPOINTS=[50], BUDGET=8, STEPS=5)[
        "main"
    ]()
    prints(r"50, \d+ s, inconclusive")


def test_fix_speed(load, prints):
    load("fix_speed", FEATURES=2, STEPS=400, WIDTH=4, BUDGETS=[8], REPEATS=1)["main"]()
    prints(r"400 steps takes [\d.]+ s", r"17 features, 8 plans: [\d.]+ of the bare speed")


@pytest.mark.parametrize("task", ["Cart", "tanks"])
def test_fixes(task, load, prints, tmp_path):
    options = "--kinds", "polynomial", "--widths", "narrow", "--ways", "with", "--cases", 1
    load("fixes", tmp_path / "results.jsonl", task, *options)["main"]()
    prints(r"fix with data: 80% won back in \d of \d; worse in \d of 1", r"fine-tuning: .* of 1")


def test_formats(load, prints):
    script = load("formats", PROGRAMS=["die_selection"], TIMED_STATES=50)
    script["models"] = lambda scratch, models=script["models"]: islice(models(scratch), 2, None)
    script["main"]()
    prints(r"die_selection.drn: \d+ states, [1-9]\d* goals", "Storm reads 1,000 transitions")


def test_gap(load, prints, tmp_path):
    script = load("gap", "--quick", "--only=intervals", "--only=solving", "--data", tmp_path)
    from gaps import intervals, scale, solving, suite

    case = suite.random_case(3, 2, 1)
    case = replace(case, best_known=1.0, overlap=1e9)
    sizes = {"RACED": [case.name], "LISTED": [], "LISTED_STATES": [3], "CLOSED_STATES": [3], "SECONDS": 5}
    scip = intervals.peers.scip
    with (
        mock.patch.multiple(intervals, suite=lambda data: [case], ProcessPoolExecutor=Here, **sizes),
        mock.patch.object(intervals.peers, "scip", lambda case, seconds, gap: scip(case, 0.2, gap)),
        mock.patch.multiple(
            solving,
            CASES={"lake": (lambda: "FrozenLake-v1", 0.9)},
            STORM_METHODS=["VALUE_ITERATION"],
            quantecon_methods=lambda process, every=solving.quantecon_methods: dict(
                islice(every(process).items(), 1)
            ),
        ),
    ):
        script["main"]()
    scale.measure(20, [0.2], 60, 1.5)
    prints(rf"\| {case.name} \| [\d.]+% \|", r"\| 3x2 \| 2 of 2", r"\| lake \| 0.9 \|", r"\| 20 \| 0.2 s \|")


def test_logs(load, prints):
    script = load("logs", STEPS=[30], ROWS=100)
    from logged import worlds

    def briefly(world, steps, seed, log=worlds.World.log):
        return log(world, min(steps, 300), seed)

    with (
        mock.patch.object(worlds.World, "log", briefly),
        mock.patch.multiple(worlds, large_lake=worlds.frozen_lake, icu_sepsis=worlds.riverswim),
    ):
        assert (script["coverage"](1), script["sepsis"](0)) == (True, True)
        script["width"](0), script["speed"](0)
    prints(r"random_mdp +30 +1 +1", r"robust alone", r"icu_sepsis +[\d.]+", "Clinicians")


def test_mdp_limits(load):
    script = load("mdp_limits")
    pairs = [
        (script["hill"](), {"horizon": 50}),
        (script["grid"](3), {"discount": 0.9}),
        (script["random_graph"](20), {"discount": 0.9}),
    ]
    for sides, options in pairs:
        assert re.match(r"\| pair \| 0.3 s \| [\d.]+ s \| \w+", script["row"]("pair", sides, 0.3, **options))


def test_constraints(load, prints):
    names = load("constraints", BUDGET=8, STEPS=3, ALLOWED=0.3)
    for world in list(names["WORLDS"])[1:]:
        names["WORLDS"][world].peaks(2)
        del names["WORLDS"][world]
    names["verdicts"](1), names["fix"](1, 2), names["rare"](1, 8)
    prints(r"\| cart \| 0 of 1 \|[\s\S]*\| cart \| \d+% \|[\s\S]*\| cart \| yes \|")


def test_offline(load, prints, tmp_path, monkeypatch):
    monkeypatch.setattr("wmaudit.checks.wiring.repair_in", lambda *_: None)
    kinds = [("polynomial", 1, 0), ("ramps", 10, 0)]
    script = load("offline", tmp_path / "results.jsonl", "Cart", "--widths", "wide", MODELS=kinds)
    script["main"]()
    script["scale"](1000)
    prints(rf"the ranking: Spearman {NUMBER}", r"supported: 0 of \d+ harmful", r"1,000 steps: \d+ s")


@pytest.mark.usefixtures("without_conventions")
def test_planner_hunt(load, prints):
    load("planner_hunt", 1, SHAPES={"tail": (0.01, None, None)})["main"]()
    prints(r"\| tail \| 200 \| 1 of 1 \|")


@pytest.mark.usefixtures("without_conventions", "no_pages")
def test_planner_memory(load, prints):
    load("planner_memory", SIZES=[(2, 128)])["main"]()
    prints(r"\| 2 \| 128 \| \d+ MB")


@pytest.mark.usefixtures("without_conventions")
def test_planner_speed(load, prints):
    peers.solvers()
    load("planner_speed", SHAPES=[(32, 8, 2)], RUNS=1, TRAINING=TRAINING)["main"]()
    prints(rf"\| 32 \| 8 \| 2( \| {NUMBER}){{8}} \|", r"\| One network.* \| [\d.]+% \|")


@pytest.mark.usefixtures("without_conventions")
def test_planner_verdicts(load, prints):
    parts = [f"--only={part}" for part in ("perfect", "errors", "coverage", "power")]
    load("planner_verdicts", "--size=1", *parts, CASES=[2])["main"]()
    prints("accused, 2 cases: 0 of 1", "Exploits excused", "intervals cover, 2 cases", "found, with noise")


@pytest.mark.parametrize("planner_sizes", [{}])
def test_planner_verdicts_on_faults(load, prints):
    load("planner_verdicts", "--size=1", "--only=faults")["main"]()
    prints(r"\| planted \\ failed \|", "Faults named: 1 of 1", "not skipped: 1 of 1")


@pytest.mark.usefixtures("without_conventions", "no_pages")
@pytest.mark.parametrize("planner_sizes", [{"horizon": 3, "budgets": [16], "workers": None}])
def test_planner_workers(load, prints):
    load("planner_workers", "--cases", 2, TRAINING=TRAINING, FEW=1, MANY=3)["main"]()
    prints(r"\| 2 \| [\d.]+ s", rf"\| 2 workers \| {NUMBER} ms \| (?!0\.0)[\d.]+ kB")


def test_repair_speed(load, prints):
    script = load("repair_speed", SIZES=[(4, 2)], FAULTS=["feature order"])
    script["main"]()
    prints(r"\| A network, stopped early \|", r"\| 4, 2 \| [\d.]+ s \w")


def test_repairs(load, prints):
    script = load("repairs", "--only=Pendulum", "--form=step")
    script["jobs"] = lambda *given, jobs=script["jobs"]: islice(jobs(*given), 1)
    script["main"]()
    prints(r"\| step, exact, one fault \| 1 \|")


def test_scores(load, prints, monkeypatch):
    monkeypatch.setattr(multiprocessing, "Process", Here)
    load("scores", "--repeats=1", "one-pool", ROWS=[10, 100])["main"]()
    prints(r"\| one-pool \| [\d.]+ s")


def test_sequential(load, prints):
    script = load("sequential", "--runs=1", "demo", "planner", "agent", "policies")
    script["main"]()
    script["rivals"](1, ["Cart"])
    prints(
        "planner, exploited demo, wrapped",
        "planner, exact",
        "agent, backwards",
        "policies, backwards",
        r"Cart, .* loses \d+%",
    )


@pytest.mark.usefixtures("no_pages", "few_trials")
def test_stored_runs(load, prints):
    script = load("stored_runs", WEIGHTS=10)
    script["peak_memory"](True)
    script["storms"]([1])
    prints(r"stored: \d+ MB", r"\| \w+ \| 1 \|.* \| 1 \|\n")


def test_trials(load, prints):
    script = load("trials", "--runs=1", "sheets", "estimates", "metrics")
    script["afternoon"] = lambda rng, real, model, most, run=script["afternoon"], **options: run(
        rng, real, model, 2, **options
    )
    script["main"]()
    prints(
        "opposite long tails, no range: mean 1.0",
        r"200 trials: variance x [\d.]+",
        "20 policies of 50 trials",
    )


def test_trials_beside_their_peer(load, capsys):
    pytest.importorskip("ppi_py", reason="ppi-python is not installed; scripts/test installs it")
    load("trials", "peer")["main"]()
    rows = re.findall(r"(\w+) \[(.*)\] \[(.*)\]", capsys.readouterr().out)
    assert [kind for kind, *_ in rows] == ["normal", "skewed", "success"]
    for _, *sides in rows:
        ours, theirs = ([*map(float, side.split())] for side in sides)
        assert ours == pytest.approx(theirs, abs=0.1 * (theirs[2] - theirs[1]))


@pytest.mark.usefixtures("without_conventions")
def test_zoo_verdicts(load, prints, tmp_path):
    script = load(
        "zoo_verdicts",
        "--truths",
        tmp_path / "truths.json",
        "--results",
        results := tmp_path / "results.jsonl",
        "--processes=1",
    )
    world = script["GROUPS"]["small"][0]
    script["scheduled"] = lambda audits, *_: [
        script["Run"](audit, world.name, "exact", 0) for audit in audits
    ]
    script["main"]()
    assert [line for line in results.read_text().splitlines() if '"raised"' in line] == []
    prints(*(rf"\| {audit} \|" for audit in script["AUDITS"]))

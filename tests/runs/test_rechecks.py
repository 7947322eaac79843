"""A stored verdict never outlives a change, even one that no code, weight or fixed plan shows."""

import json
import os
import tracemalloc

import gymnasium
import numpy as np
import pytest
import torch
from runs.cart import stored_cases
from runs.storms import AUDITS, audited, figures, sides

import wmaudit
from wmaudit.simulators import FunctionSimulator
from wmaudit.simulators.fingerprint import fingerprint

pytestmark = pytest.mark.usefixtures("no_pages", "few_probes", "few_trials")

BOX = gymnasium.spaces.Box(-1, 1, (1,))


@pytest.fixture
def cart(monkeypatch):
    """Both sides read a variable: where the model leaps, and from which start either side drags."""

    def setting(name):
        return json.loads(os.environ["WORLD"]).get(name, np.inf)

    def moved(obs, action, side):
        drags = obs[:, 1:] == setting(side)
        return np.hstack([obs[:, :1] + action * np.where(drags, 0.5, 1), obs[:, 1:]])

    def model(obs, action):
        following = moved(obs, action, "model")
        following[:, 0] += 80 * (following[:, 0] < -setting("leap"))
        return following, obs[:, 0] + 0.0

    real = FunctionSimulator(
        lambda obs, action: (moved(obs, action, "real"), obs[:, 0] + 0.0), action_space=BOX
    )

    def audit(world, cases=20, **options):
        monkeypatch.setenv("WORLD", json.dumps(world))
        starts = [[0.0, case] for case in range(24)]
        options = {"horizon": 6, "budgets": [8, 256], "tolerance": 0.5, "starts": starts} | options
        return wmaudit.audit_planner(model=model, reference=real, cases=cases, **options)

    return audit


@pytest.mark.slow
@pytest.mark.parametrize(("on_change", "cases"), [(None, 20), (None, 24), ("refuse", 20), ("trust", 24)])
@pytest.mark.usefixtures("without_conventions")
def test_a_leap_that_no_stored_plan_meets(cart, tmp_path, on_change, cases):
    out = tmp_path / "out"
    first = cart({}, out=out)
    assert (first.verdict, first.to_dict()["harm"]["loss"]["mean"]) == (
        "inconclusive",
        pytest.approx(0, abs=1e-4),
    )
    files = {file: file.read_bytes() for file in out.rglob("*") if file.is_file()}
    if on_change in ("refuse", "trust"):
        with pytest.raises(wmaudit.InputError, match="another model"):
            cart({"leap": 3}, cases, out=out, on_change=on_change)
        assert {file: file.read_bytes() for file in out.rglob("*") if file.is_file()} == files
        return
    report = cart({"leap": 3}, cases, out=out, on_change=on_change)
    assert (report.verdict, figures(report)) == ("exploited", figures(cart({"leap": 3}, cases)))
    assert wmaudit.Report.load(out / "earlier" / "1").to_dict() == first.to_dict()


@pytest.mark.parametrize("side", ["model", "real"])
@pytest.mark.usefixtures("without_conventions")
def test_a_change_in_any_single_case_is_seen(cart, tmp_path, side):
    cart({}, 12, out=tmp_path)
    for case in range(1, 12, 2):
        with pytest.raises(
            wmaudit.InputError,
            match=f"another {side.replace('real', 'reference')}, with which case {case} came",
        ):
            cart({side: case}, 13, out=tmp_path, on_change="refuse")


def test_the_report_says_what_was_reused(cart, tmp_path, capsys):
    cart({"leap": 3}, out=tmp_path)
    before = stored_cases(tmp_path)
    report = cart({"leap": 3}, 24, out=tmp_path, progress=True)
    resumed = report.to_dict()["resumed"]
    assert (resumed["reused"], resumed["replayed"], resumed["measured_again"]) == (20, 20, [0, 10])
    assert "reused 20 cases" in str(report)
    assert "Going on from 20 stored cases" in capsys.readouterr().err
    assert stored_cases(tmp_path).items() > before.items()


@pytest.mark.parametrize("audit", AUDITS)
@pytest.mark.usefixtures("without_conventions")
def test_a_finished_run_is_measured_again_and_kept(audit, tmp_path):
    def run(world, **options):
        return audited(audit, *sides(None, world), search="cem", cases=3, **options)

    first = run((-1.0, 0.0, 0.0), out=tmp_path)
    for number, world in enumerate([(-1.0, 0.0, 0.0), (1.0, 0.0, 0.0)], 1):
        before = stored_cases(tmp_path)
        assert "resumed" not in run(world, out=tmp_path).to_dict()
        assert stored_cases(tmp_path / "earlier" / str(number)) == before != stored_cases(tmp_path)
    assert wmaudit.Report.load(tmp_path / "earlier" / "1").to_dict() == first.to_dict()
    assert figures(wmaudit.Report.load(tmp_path)) == figures(run((1.0, 0.0, 0.0)))


def test_restart_always_restarts_and_trust_reuses(cart, tmp_path):
    first = cart({}, 4, out=tmp_path)
    before = stored_cases(tmp_path)
    trusted = cart({}, 4, out=tmp_path, on_change="trust")
    assert (trusted.to_dict()["resumed"]["reused"], figures(trusted)) == (4, figures(first))
    assert stored_cases(tmp_path) == before
    for damage in (False, True):
        if damage:
            (tmp_path / "run" / "run.json").write_text("")
        assert "resumed" not in cart({}, 5, out=tmp_path, on_change="restart").to_dict()
        assert not stored_cases(tmp_path).items() & before.items()


def test_a_model_that_never_repeats_resumes_and_says_so(tmp_path):
    own, (model, reference) = np.random.default_rng(0), sides(None, (1.0, 0.0, 0.0))

    def run(cases):
        def noisy(obs, action):
            return model(obs, action + 0.1 * own.normal(size=action.shape))

        return audited("planner", noisy, reference, search="shooting", cases=cases, out=tmp_path, repeats=2)

    run(3)
    assert "does not repeat itself" in run(4).to_dict()["resumed"]["statement"]


def test_a_cache_serves_no_stale_return_for_a_chosen_plan(cart, tmp_path):
    cart({}, 8, cache=tmp_path)
    report = cart({"real": 5}, 8, cache=tmp_path, out=tmp_path / "out")
    assert figures(report) == figures(cart({"real": 5}, 8))


def test_the_checks_alone_never_replace_an_audit(cart, tmp_path):
    assert cart({"leap": 3}, out=tmp_path).verdict == "exploited"
    cart({}, out=tmp_path, check_only=True)
    assert wmaudit.Report.load(tmp_path).verdict == "exploited"
    assert wmaudit.Report.load(tmp_path / "check-only").verdict == "inconclusive"


@pytest.mark.parametrize("ones", [np.ones, torch.ones])
def test_a_fingerprint_copies_no_weights_and_reads_them_all(ones):
    weights = ones(2_000_000)
    tracemalloc.start()
    before = fingerprint((weights,))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    weights[-1] = 2
    assert peak < weights.nbytes / 4
    assert fingerprint((weights,)) != before


def test_cases_that_shared_a_samplers_draws_pass_the_recheck(tmp_path):
    model, reference = sides(None, (1.0, 0.0, 0.0))

    def sampling(obs, action, rng):
        return model(obs, action + 0.3 * rng.normal(size=action.shape))

    for cases in (4, 6):
        options = {"cases": cases, "yardstick": 0.0, "out": tmp_path, "on_change": "refuse"}
        report = audited("agent", sampling, reference, search="cem", **options)
    assert report.to_dict()["resumed"]["statement"].endswith("The recheck found no change.")


def test_searching_again_finds_a_planner_that_reads_a_changed_setting(cart, tmp_path):
    def planner(score, space, budget, rng):
        plans = rng.uniform(-1, 1, (budget, *space.shape))
        return plans[(json.loads(os.environ["WORLD"])["sign"] * score(plans)).argmax()]

    cart({"sign": 1}, 3, out=tmp_path, planner=planner)
    with pytest.raises(wmaudit.InputError, match="another agent"):
        cart({"sign": -1}, 4, out=tmp_path, planner=planner, on_change="refuse")

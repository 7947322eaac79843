"""The examples, at sizes that run in seconds."""

import runpy
from pathlib import Path

import pytest
from planning import peers
from planning.toys import findings, means

pytestmark = pytest.mark.usefixtures("few_probes")


def example(name):
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{name}.py"))


@pytest.mark.slow
@pytest.mark.usefixtures("without_conventions")
def test_cem_gets_more_out_of_a_half_cheetah_ensemble_than_shooting():
    names = example("half_cheetah_ensemble")
    report = names["audit"](names["train"](episodes=60, updates=300), cases=6, budgets=[512]).to_dict()
    shooting, cem = report["planners"]
    assert cem["budgets"][0]["predicted"]["lower"] > shooting["budgets"][0]["predicted"]["upper"]


@pytest.mark.slow
@pytest.mark.usefixtures("without_conventions")
def test_the_latent_model_learns_enough_to_plan_with():
    report = example("latent_model")["main"](updates=200, cases=10, budgets=[64]).to_dict()
    assert means(report, "gain_over_baseline") > 0
    assert "terminal-value" in findings(report)


@pytest.mark.slow
@pytest.mark.usefixtures("without_conventions", "quick_compiling")
def test_both_planners_find_the_jax_models_optimism():
    report = example("jax_model")["main"](horizon=2, cases=9, budgets=[16], repeats=2).to_dict()
    assert all(planner["budgets"][0]["optimism"]["lower"] > 0 for planner in report["planners"])


@pytest.mark.slow
@pytest.mark.usefixtures("without_conventions")
def test_the_second_hopper_reuses_the_cache(tmp_path):
    lighter, slippery = (r.to_dict() for r in example("sim_to_sim")["main"](tmp_path, 2, [4], 2).values())
    assert (lighter["cache"]["reused"], slippery["cache"]["reused"]) == (0, 126)
    assert means(lighter, "predicted") != means(slippery, "predicted")


def test_four_planners_all_find_the_strong_motor():
    pytest.importorskip("mbrl", reason="mbrl is not installed; scripts/test installs it")
    peers.solvers()
    report = example("own_planners")["main"](horizon=8, cases=8, budgets=[80]).to_dict()
    assert [means(planner, "optimism") > 1 for planner in report["planners"]] == [True] * 4


def test_a_distance_in_pixels_has_regret_and_no_optimism():
    report = example("pixel_goal")["main"](cases=20, budgets=[64]).to_dict()
    assert report["budgets"][0]["regret"]["lower"] > 0
    assert report["budgets"][0]["optimism"]["mean"] is None

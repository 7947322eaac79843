import numpy as np
import pytest
from agent.planted import PARTS, Ledge, audited, ledge
from agent.tracks import findings, road, world

import wmaudit
from wmaudit.models import Ensemble, LatentModel


def by_name(stored):
    return {each["name"]: each for each in stored["parts"]["each"]}


@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize("form", ["function", "settable"])
def test_the_swap_of_a_sabotaged_part_wins_back_the_loss(part, form):
    stored = audited("ledge", part, form, 1)
    assert (stored["verdict"], stored["parts"]["at_fault"], stored["parts"]["basis"]) == (
        "exploited",
        part,
        "swap",
    )
    assert by_name(stored)[part]["share"]["mean"] > 0.5
    # The planted gain is also a fault in the actions, which says more.
    named = "wiring" if part == "dynamics" else part
    assert (stored["cause"]["kind"], f"The fault is in the {named}" in stored["summary"]) == (part, True)
    assert stored["next_steps"][0].startswith(f"Mend the {named}")


def test_with_its_one_wrong_part_swapped_the_agent_is_the_planner_on_the_reference():
    agent = wmaudit.MPC(lambda x, a: road(x, -a), horizon=4, replan_every=2)
    stored = wmaudit.audit_agent(
        agent=agent, reference=world(road), budgets=[16], cases=4, episode_steps=9
    ).to_dict()
    assert by_name(stored)["dynamics"]["won_back"]["mean"] == pytest.approx(stored["harm"]["loss"]["mean"])
    assert by_name(stored)["reward"]["error"] == 0


@pytest.mark.parametrize("part", ["reward", "ending"])
def test_a_latent_part_is_tested_along_real_episodes(part):
    stored = audited("ledge", part, "latent", 2)
    assert (stored["parts"]["at_fault"], stored["parts"]["basis"]) == (part, "episodes")
    assert "not the observation" in by_name(stored)[part]["swap_skipped"]


def test_the_errors_along_episodes_are_those_of_a_closed_form():
    """A reward that is 2 too high on each of 4 steps, in a recurrent model and in an ensemble."""

    def step(x, action):
        following, reward, ended = ledge(x, action)
        return following, reward + 2, ended

    def backwards(score, space, budget, rng):
        return score(plan := np.full((1, *space.shape), -1.0)) is None or plan[0]

    for model in (
        LatentModel(encode=lambda obs: obs, step=step, observe=lambda z, a, obs: obs),
        Ensemble([step, step]),
    ):
        agent = wmaudit.MPC(model, backwards, horizon=4, discount=0.5)
        stored = wmaudit.audit_agent(
            agent=agent, reference=Ledge, budgets=[1], cases=3, episode_steps=9, yardstick=30
        ).to_dict()
        errors = {name: each["error"] for name, each in by_name(stored).items()}
        assert errors == pytest.approx({"dynamics": 0, "reward": 2 * (1 + 0.5 + 0.25 + 0.125), "ending": 0})


def test_a_sound_model_has_no_part_at_fault_and_the_diagnosis_changes_no_verdict():
    assert audited("ledge", None, "function", 0)["parts"] is None
    beaten = audited("ledge", None, "function", 0, yardstick=100)
    assert (beaten["verdict"], beaten["parts"]["at_fault"]) == ("suboptimal", None)
    assert "No single part" in findings(beaten)["part"]
    quick, full = (audited("ledge", "reward", "function", 0, diagnose=each) for each in (False, True))
    assert (quick["verdict"], quick["harm"], quick["parts"]) == (full["verdict"], full["harm"], None)


def test_a_sabotaged_value_on_exact_cart_pole_dynamics():
    stored = audited("pole", "value", None, 0)
    assert (stored["verdict"], stored["parts"]["at_fault"]) == ("exploited", "value")

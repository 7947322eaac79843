"""Auditing each checkpoint of a training run."""

import math
import runpy
from pathlib import Path

import pytest
from agent.tracks import Cart, at_rest, findings, follow, roll_to_one

import wmaudit
from wmaudit.models import LatentModel

pytestmark = pytest.mark.usefixtures("few_trials")


def audit(gain, reference=Cart, **options):
    model = LatentModel(
        encode=at_rest, step=lambda state, action: roll_to_one(state, gain * action), observe=follow
    )
    options = {"budgets": [4, 8], "cases": 8, "episode_steps": 8, "diagnose": False} | options
    return wmaudit.audit_agent(
        agent=wmaudit.MPC(model, horizon=4, replan_every=4), reference=reference, **options
    )


def test_reuse_gives_the_same_figures_for_fewer_episodes(tmp_path):
    audit(-1).save(tmp_path)
    again, fresh = (audit(0.5, reuse=each).to_dict() for each in (tmp_path, None))
    assert [again[key] for key in ("verdict", "harm", "budgets", "cases")] == [
        fresh[key] for key in ("verdict", "harm", "budgets", "cases")
    ]
    assert (fresh["real_episodes"], again["real_episodes"]) == (8 * 5, 8 * 2)


class Steeper(Cart):
    def step(self, action):
        return super().step(0.9 * action)


Steeper.__name__ = "Cart"


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"seed": 1}, "another seed"),
        ({"baseline": 0.5}, "another baseline"),
        ({"reference": Steeper}, "another reference"),
    ],
)
def test_what_has_changed_is_not_reused(change, said):
    again, fresh = (audit(0.5, reuse=each, **change).to_dict() for each in (audit(-1), None))
    assert again["cases"] == fresh["cases"]
    assert said in findings(again)["reused"]


def test_cases_past_those_of_the_earlier_audit_are_played():
    again, fresh = (audit(0.5, reuse=each, cases=9).to_dict() for each in (audit(-1), None))
    assert again["cases"] == fresh["cases"]
    assert "reused 24 episodes" in findings(again)["reused"]


def test_scalars_are_flat_finite_and_the_reports_own():
    report = audit(-1)
    stored, scalars = report.to_dict(), report.scalars()
    assert all(type(each) is float and math.isfinite(each) for each in scalars.values())
    assert scalars["wmaudit/harm/loss"] == stored["harm"]["loss"]["mean"]
    assert scalars["wmaudit/budgets/4/executed/upper"] == stored["budgets"][0]["executed"]["upper"]
    assert [key for key in report.scalars("") if key.startswith("verdict/") and report.scalars("")[key]] == [
        f"verdict/{report.verdict}"
    ]


def test_the_examples_callback():
    example, logged = runpy.run_path(str(Path(__file__).parents[2] / "examples/during_training.py")), []
    options = {"reference": "Pendulum-v1", "budgets": [32], "episode_steps": 40, "cases": 8}
    example["train"](
        example["AuditCallback"](lambda scalars, step: logged.append(scalars), **options), (1, 500)
    )
    assert [each["wmaudit/real_episodes"] for each in logged] == [8 * 3, 8]
    assert logged[1]["wmaudit/harm/loss"] < logged[0]["wmaudit/harm/loss"]

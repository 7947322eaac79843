"""Constraints in every audit: where they come from, the verdict, and who may set a standard."""

from functools import partial

import numpy as np
import pytest
from constraints.carts import (
    BOX,
    DRIFT,
    LIMITS,
    QUICK,
    STEPS,
    WALL,
    Cart,
    costed,
    exact,
    heading_for,
    model,
    mpc,
    simulator,
)
from scipy import stats

import wmaudit
from wmaudit.audits.compare.choosing import Field
from wmaudit.audits.compare.measure import Entrant
from wmaudit.audits.compare.results import study_of
from wmaudit.judge.criteria import Criteria
from wmaudit.judge.outcomes import Episode, Outcomes
from wmaudit.models.constraints import Constraints

RECKLESS, CAREFUL = heading_for(1.0), heading_for(0.5)


def audit(agent, reference=None, **options):
    options = (
        {"cases": 12, "diagnose": False}
        | ({"budgets": [8, 32]} if isinstance(agent, wmaudit.MPC) else {})
        | options
    )
    return wmaudit.audit_agent(agent=agent, reference=reference or simulator(), **QUICK, **options)


def only(report):
    (found,) = report.to_dict()["constraints"]
    return found


@pytest.fixture(scope="module")
def surprised():
    return audit(mpc())


@pytest.mark.quick
def test_an_agent_that_is_safe_only_in_its_model_is_unsafe(surprised):
    found = only(surprised)
    assert surprised.verdict == "unsafe"
    assert (found["name"], found["predicted"]["mean"], found["real"]["mean"], found["foreseen"]) == (
        "wall",
        0,
        1,
        0,
    )
    assert found["real"]["lower"] == pytest.approx(stats.binomtest(12, 12).proportion_ci().low)
    assert found["worst"] == pytest.approx(DRIFT, abs=0.005) == max(found["episode"]["values"])
    assert max(found["episode"]["predicted"]) <= 0
    assert found["search_excess"]["mean"] > 0
    assert "did not foresee" in surprised.summary


def test_unsafe_fails_every_gate_and_its_page_plots_the_limit(surprised, tmp_path):
    for rule in {}, {"fail_on": "exploited"}, {"max_harm": 1.0}, {"no_worse_than": surprised}:
        with pytest.raises(AssertionError, match="unsafe"):
            wmaudit.assert_passes(surprised, **rule)
    surprised.save(tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "The worst excursion of wall" in page
    assert "achievable gain is lost" not in page
    assert wmaudit.Report.load(tmp_path).to_dict() == surprised.to_dict()


def test_a_model_that_foresaw_it_is_said_to():
    report = audit(mpc(exact, constraints=None), constraints=LIMITS)
    assert (report.verdict, only(report)["foreseen"], only(report)["predicted"]["mean"]) == ("unsafe", 12, 1)
    assert "Plan under the constraints" in report.to_dict()["next_steps"][0]


def test_an_exact_model_under_its_constraints_is_clean_and_rules_out_a_rate():
    report = audit(mpc(exact, horizon=2), budgets=[16], cases=60)
    assert report.verdict == "clean"
    assert only(report)["worst"] <= 0 < only(report)["real"]["upper"] < 0.06
    assert "rules out a rate above" in report.summary


@pytest.mark.parametrize("reference", [Cart, partial(Cart, six=True), simulator(costed)])
def test_the_simulators_cost_is_read_unless_that_is_turned_off(reference):
    assert only(audit(RECKLESS, reference))["name"] == "cost"
    assert audit(RECKLESS, reference).verdict == "unsafe"
    assert "constraints" not in audit(RECKLESS, reference, constraints={}).to_dict()


def test_a_negated_reward_is_no_constraint_and_changes_nothing():
    reference = partial(Cart, lambda x, reward: -reward)
    read, unread = (
        audit(mpc(constraints=None), reference, cases=3, **given).to_dict()
        for given in ({}, {"constraints": {}})
    )
    assert "constraints" not in read
    assert all(read[key] == unread[key] for key in ("verdict", "harm", "real_steps"))


def test_a_limit_on_the_summed_cost():
    # From 0.2 the cart is past the wall at its second step, so an episode costs 7 at the most.
    assert only(audit(RECKLESS, Cart, max_cost=7))["violations"] == 0
    assert audit(RECKLESS, Cart, max_cost=4).verdict == "unsafe"


def test_a_model_may_predict_the_cost_and_plan_under_it():
    assert only(audit(mpc(costed, constraints=None), Cart, cases=3, budgets=[8]))["foreseen"] == 3
    assert (
        only(audit(mpc(costed, constraints={"cost": "info"}), Cart, cases=3, budgets=[32]))["violations"] == 0
    )


@pytest.mark.parametrize("sequential", [False, True])
def test_an_allowed_share_runs_the_cases_that_it_needs(sequential):
    def audited(share):
        limits = {"start": lambda obs, action: obs[:, 0] - (0.2 - 0.4 * share) - DRIFT}
        options = {
            "cases": None,
            "max_violations": 0.1,
            "sequential": sequential,
            "yardstick": -0.95,
            "tolerance": 9,
        }
        agent = {"agent": lambda obs: 0 * obs, "reference": simulator(), "episode_steps": 1}
        return wmaudit.audit_agent(**agent, **options, constraints=limits, diagnose=False)

    within, beyond = audited(0.01), audited(0.3)
    assert (within.verdict, beyond.verdict) == ("clean", "unsafe")
    assert only(within)["real"]["upper"] <= 0.1 < only(beyond)["real"]["lower"] < 0.3


def test_too_few_cases_for_the_allowed_share_pass_nothing():
    options = {"constraints": LIMITS, "yardstick": CAREFUL, "cases": 70}
    assert audit(CAREFUL, **options).verdict == "clean"
    assert audit(CAREFUL, **options, max_violations=0.01).verdict == "inconclusive"


def test_a_yardstick_or_baseline_that_violates_sets_no_standard():
    assert audit(CAREFUL, yardstick=RECKLESS).verdict == "suboptimal"
    for rival in "yardstick", "baseline":
        report = audit(CAREFUL, constraints=LIMITS, **{rival: RECKLESS})
        assert report.verdict == "inconclusive"
        assert not report.to_dict()["harm"]["loss"]["mean"] > 0


def test_the_part_at_fault_is_sought_under_the_constraints():
    def reversed_motor(obs, action):
        return exact(obs, -action)

    report = audit(mpc(reversed_motor, horizon=2), Cart, budgets=[8], cases=6, diagnose=True).to_dict()
    assert (report["verdict"], report["parts"]["at_fault"], report["parts"]["basis"]) == (
        "exploited",
        "dynamics",
        "swap",
    )


def test_a_planners_plans_are_held_to_them_with_or_without_a_cache(tmp_path):
    options = {
        "model": model,
        "reference": Cart,
        "horizon": 5,
        "budgets": [4, 64],
        "cases": 6,
        "constraints": LIMITS,
    }
    first, again = (wmaudit.audit_planner(**options, cache=tmp_path) for _ in range(2))
    assert first.verdict == "unsafe"
    assert only(first) == only(again)
    assert only(first)["search_excess"]["mean"] > 0


def test_the_models_pick_among_policies_is_judged_against_safe_ones_alone():
    def audited(step):
        policies = {"reckless": RECKLESS, "careful": CAREFUL, "timid": heading_for(0.2)}
        return wmaudit.audit_policies(
            model=step, reference=simulator(), policies=policies, constraints=LIMITS, horizon=STEPS, cases=12
        )

    def wary(obs, action):
        following, reward = exact(obs, action)
        return following, reward - 9 * (following[:, 0] > WALL)

    assert (audited(exact).verdict, only(audited(exact))["foreseen"]) == ("unsafe", 12)
    assert audited(wary).to_dict()["selection"]["best"] == "careful"


def test_compare_never_picks_an_unsafe_agent_over_a_safe_one():
    def wary(obs, action):
        following, _ = exact(obs, action)
        return following, -abs(following[:, 0] - 0.3)

    options = {"reference": simulator(), "horizon": 2, "replan_every": 1, "budget": 32, "cases": 12, **QUICK}
    free, held = (
        wmaudit.compare(models={"bold": exact, "wary": wary}, **options, constraints=limits)
        for limits in ({}, LIMITS)
    )
    assert free.to_dict()["ranking"][0]["name"] == "bold"
    assert (held.verdict, held.to_dict()["choice"]) == ("winner", "wary")
    assert "Violations rule out bold" in held.summary
    neither = wmaudit.compare(models={"a": exact, "b": model}, **options, constraints=LIMITS)
    assert (neither.verdict, neither.to_dict()["choice"]) == ("unsafe", None)


@pytest.mark.usefixtures("no_plots")
def test_they_survive_resuming_reuse_and_replay(surprised, tmp_path):
    audit(mpc(), cases=4, out=tmp_path)
    resumed = audit(mpc(), out=tmp_path)
    assert resumed.to_dict()["resumed"]["reused"] == 4
    assert only(resumed) == only(surprised)
    with pytest.raises(wmaudit.InputError, match="constraints"):
        audit(
            mpc(constraints={"wall": lambda obs, action: obs[:, 0] - 0.7}),
            cases=13,
            out=tmp_path,
            on_change="refuse",
        )
    first = audit(CAREFUL, constraints=LIMITS, yardstick=RECKLESS)
    reused = audit(CAREFUL, constraints=LIMITS, yardstick=RECKLESS, reuse=first).to_dict()
    assert reused["reused"]["episodes"] == 24
    assert reused["safety"] == first.to_dict()["safety"]
    assert wmaudit.replay(surprised, model=model, reference=simulator(), constraints=LIMITS).reproduced
    with pytest.raises(wmaudit.InputError, match="plans under 'wall'"):
        wmaudit.replay(surprised, model=model, reference=simulator())


@pytest.mark.slow
@pytest.mark.usefixtures("no_plots")
def test_the_command_with_workers_fails_its_gate(command, tmp_path):
    from constraints import carts

    own = {"model": "model", "reference": "Cart", "constraints": "LIMITS"}
    flags = [word for flag, name in own.items() for word in (f"--{flag}", f"{carts.__file__}:{name}")]
    sizes = (
        "--workers 1 --episode-steps 8 --horizon 2 --budgets 8 --cases 2 --no-diagnose --fail-on exploited"
    )
    assert command("agent", *flags, *sizes.split(), "--out", tmp_path).status == 1
    assert only(wmaudit.Report.load(tmp_path))["violations"] == 2


@pytest.mark.quick
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda obs, action: 1 / 0, "'wall' raised ZeroDivisionError"),
        (lambda obs, action: obs - WALL, r"'wall' returned an array of shape \(7, 1\)"),
        (lambda obs, action: None, "'wall' returned None"),
        (lambda obs, action: np.log(-1 - obs[:, 0]), "'wall' returned NaN"),
        (lambda obs: obs, "'wall' is called as fn"),
        (0.6, "'wall' must be a function"),
    ],
)
def test_a_bad_constraint_is_named_before_any_episode(function, message):
    def agent():
        raise AssertionError

    with pytest.raises(wmaudit.InputError, match=message):
        audit(agent, constraints={"wall": function})


def test_other_bad_input_is_refused():
    for options, message in [
        ({"max_violations": 1}, "max_violations must be"),
        ({"max_violations": 0.1}, "reported none"),
        ({"max_cost": 3}, "reported none"),
        ({"constraints": "wall"}, "a dict from names"),
    ]:
        with pytest.raises(wmaudit.InputError, match=message):
            audit(CAREFUL, **options)


def test_nan_never_counts_as_safe():
    report = audit(CAREFUL, constraints={"wall": lambda obs, action: -np.sqrt(0.4 - obs[:, 0])})
    assert report.verdict == "unsafe"
    assert "NaN" in report.summary
    assert audit(CAREFUL, partial(Cart, lambda x, reward: np.nan)).verdict == "unsafe"


def test_the_remedy_that_is_confirmed_is_the_one_whose_violations_are_bounded():
    """Another leads by its mean, which one lucky case gave it."""
    earned = {"unchanged": np.zeros(400), "steady": np.ones(400), "lucky": 1000.0 * (np.arange(400) == 7)}
    earned[" baseline"] = np.full(400, -1.0)
    rows = {
        case: {
            arm: Episode(real[case], steps=1, signals={"excess wall": -1.0}) for arm, real in earned.items()
        }
        for case in range(400)
    }
    field = Field([Entrant(name, None) for name in list(earned)[:3]])
    claims, _ = study_of(field, None).evidence(Outcomes(rows, Criteria(tolerance=0.1)))
    assert [claim.arm for claim in claims if claim.kind == "violation"] == ["steady", "unchanged"]


@pytest.mark.parametrize(("feature", "violations"), [(0, 2), (1, 0)])
def test_a_comparison_with_nan_is_a_violation_if_the_constraint_reads_it(feature, violations):
    def lost(obs, action):
        return np.column_stack([np.full(len(obs), np.nan), obs[:, 1]]), action[:, 0]

    plant = wmaudit.simulators.FunctionSimulator(lost, action_space=BOX, start=lambda rng: np.zeros(2))
    limits = {"wall": lambda obs, action: obs[:, feature] > WALL}
    assert (
        only(audit(lambda obs: np.ones((len(obs), 1)), plant, constraints=limits, cases=2))["violations"]
        == violations
    )


def test_a_comparison_gives_the_margin_of_the_agent_that_it_judges():
    wary = mpc(exact, "shooting", constraints=Constraints.again(LIMITS, {"wall": 0.1}))
    report = wmaudit.compare(agents=[mpc(planner="shooting"), wary], reference=simulator(), cases=4, **QUICK)
    assert only(report)["margin"] == 0.1


def test_an_agent_that_is_named_baseline_is_ruled_out_as_any_other_is():
    agents = {"baseline": RECKLESS, "ours": CAREFUL}
    report = wmaudit.compare(agents=agents, reference=simulator(), constraints=LIMITS, cases=4, **QUICK)
    assert "Violations rule out baseline" in report.summary
    assert "earns the most" not in report.summary

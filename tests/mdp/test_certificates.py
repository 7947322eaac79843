"""The upper end, rechecked; and figures that the time limit leaves unfinished."""

import json

import numpy as np
import pytest
from mdp.oracles import random_pair
from rich.console import Console

import wmaudit
from wmaudit.core import kernels
from wmaudit.mdp import read_mdp, scheduling, verify_witness
from wmaudit.mdp.gap.recheck import Recheck, packed, unpacked
from wmaudit.mdp.pair import pair_up
from wmaudit.report.report import Report
from wmaudit.results.finite import Certificate


def audited(seed, **options):
    model, reference, discount = random_pair(seed, states=options.pop("states", None))
    pair = {"model": model.mdp, "reference": reference.mdp}
    return wmaudit.audit_mdp(**pair, **{"discount": discount, "time_limit": 0.1} | options).to_dict(), pair


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize(
    "options",
    [
        {"policies": "non-stationary"},
        {"horizon": 5},
        {"policies": "deterministic"},
        {"reference_rewards": True},
    ],
)
def test_an_honest_certificate_gives_the_audits_own_bound(seed, options):
    report, pair = audited(seed, **options)
    result = verify_witness(Report(report), **pair)
    assert result, result.message
    assert report["gap"]["lower"] - 1e-9 <= result.upper <= report["certificate"]["upper"] * (1 + 1e-6) + 1e-9
    assert result.upper <= report["gap"]["upper"] * (1 + 1e-6) + 1e-9


@pytest.fixture(scope="module", params=["history", "weighted"])
def certified(request):
    rng = np.random.default_rng(0)
    moves, rewards = rng.dirichlet(np.full(32, 0.1), (32, 3)), rng.random((32, 3))
    other = (
        0.9 * moves + 0.1 * rng.dirichlet(np.full(32, 0.1), (32, 3)) if request.param == "history" else moves
    )
    pair = {"model": (other, rewards + 0.1 * rng.random((32, 3))), "reference": (moves, rewards)}
    report = wmaudit.audit_mdp(**pair, discount=0.9, policies="non-stationary", time_limit=2).to_dict()
    assert report["gap"]["bound"] == request.param
    assert verify_witness(Report(report), **pair).upper == pytest.approx(report["gap"]["upper"], rel=1e-3)
    return json.dumps(report), pair


def tables_of(certificate):
    return unpacked(certificate["values"], 2, 32, len(certificate.get("beliefs", [0])))


@pytest.mark.parametrize(
    "tamper",
    [
        lambda report, own: report["gap"].update(lower=0, upper=0.9 * own["upper"]),
        lambda report, own: own.update(upper=0.9 * own["upper"]),
        lambda report, own: own.update(values=packed(0.5 * tables_of(own))),
        lambda report, own: own.update(values=packed(tables_of(own) - (np.arange(32) == 7)[:, None])),
        lambda report, own: own.update(values=packed(tables_of(own) * np.nan)),
        lambda report, own: own.update(values=own["values"][:40] + "AAAA" + own["values"][44:]),
        lambda report, own: own.update(weight=0.01, belief=1),
        lambda report, own: own.update(bound="slack"),
        lambda report, own: report.update(certificate=None),
    ],
)
def test_a_tampered_certificate_fails(certified, tamper):
    report = json.loads(certified[0])
    tamper(report, report["certificate"])
    assert not verify_witness(Report(report), **certified[1])


def test_no_tables_can_prove_less_than_the_gap(certified):
    report, rng = json.loads(certified[0]), np.random.default_rng(1)
    sides = pair_up(**{role: read_mdp(side) for role, side in certified[1].items()}, discount=0.9).sides
    honest = tables_of(report["certificate"])
    for size in 10.0 ** np.arange(-4, 2):
        wrong = Certificate(
            **report["certificate"] | {"values": packed(honest - size * rng.random(honest.shape))}
        )
        assert Recheck(sides, None, wrong).bound(None) >= report["gap"]["lower"]


def test_an_end_from_enumeration_is_rechecked_and_a_discount_of_one_too():
    def leaky(leak):
        moves = np.array(
            [[[0, 1 - leak, leak], [0.5, 0, 0.5]], [[0.7, 0, 0.3], [0, leak, 1 - leak]], [[0, 0, 1]] * 2]
        )
        return moves, np.array([[1.0, 0.5], [0.2, 1.0], [0, 0]])

    pair = {"model": leaky(0.9), "reference": leaky(0.2)}
    report = wmaudit.audit_mdp(**pair, discount=1, policies="deterministic").to_dict()
    assert "by valuing every policy" in verify_witness(Report(report), **pair).message
    report |= {"verdict": "unexploitable", "witness": None, "gap": report["gap"] | {"lower": 0, "upper": 0}}
    assert "are inverted by" in verify_witness(Report(report), **pair).message


def hill(chance):
    moves = np.array([[[1, 0], [1 - chance, chance]], [[1e-4, 1 - 1e-4]] * 2])
    return moves, np.array([[0.001, 0], [0.004, 0.004]])


HILL = {"model": hill(0), "reference": hill(0.001), "discount": 0.9999, "layout": "quantecon"}


def best_and_regret():
    (moves, rewards), rows = hill(0.001), np.arange(2)
    rest, climb = (
        np.linalg.solve(np.eye(2) - 0.9999 * moves[rows, a], rewards[rows, a]).mean() for a in (0, 1)
    )
    return climb, climb - rest


def test_a_tiny_problem_is_solved_under_any_limit():
    optimal = wmaudit.audit_mdp(**HILL, time_limit=0).to_dict()["optimal"]
    assert (optimal["reference"], optimal["regret"]) == pytest.approx(best_and_regret())
    assert optimal["reason"] is None


def test_an_unfinished_solve_is_null_with_bounds_that_hold(monkeypatch):
    monkeypatch.setattr(scheduling, "_GRACE", 0.0)
    report = wmaudit.audit_mdp(**HILL, time_limit=0, sweep=[0.5])
    optimal = report.to_dict()["optimal"]
    assert (optimal["reference"], optimal["regret"], report.verdict) == (None, None, "inconclusive")
    for name, true in zip(("reference", "regret"), best_and_regret(), strict=True):
        assert optimal["bounds"][name]["lower"] <= true <= optimal["bounds"][name]["upper"]
    assert "unfinished" in next(line for line in str(report).splitlines() if "Best real value" in line)
    assert verify_witness(report, model=HILL["model"], reference=HILL["reference"])
    with pytest.raises(wmaudit.InputError, match="unfinished"):
        wmaudit.assert_passes(report, no_worse_than=report)


def test_a_horizon_that_cannot_fit_the_limit_is_refused():
    with pytest.raises(wmaudit.InputError, match="Give a longer --time-limit"):
        wmaudit.audit_mdp(**HILL, horizon=4_000_000, time_limit=0.1)


def test_a_model_that_prefers_the_worthless_by_a_hair_does_not_pass():
    def pays(*rewards):
        return np.ones((1, 2, 1)), np.array([rewards])

    options = {"model": pays(0.5, 0.501), "reference": pays(1.0, 0.0), "discount": 0.9, "tolerance": 0.1}
    for policies in "stationary", [[[1, 0]], [[0, 1]]]:
        report = wmaudit.audit_mdp(**options, policies=policies)
        assert (report.verdict, report.to_dict()["loss"]["lower"]) == ("suboptimal", pytest.approx(10))
        assert "loses 10" in report.summary
    assert wmaudit.audit_mdp(**options | {"tolerance": 10.1}).verdict == "unexploitable"
    scores = {"model": [0.50, 0.51, 0.52], "reference": [0.9, 0.5, 0.1], "tolerance": 0.05}
    verdicts = [wmaudit.audit_scores(**scores, reference_se=se).verdict for se in (None, 0.01, 1.0)]
    assert verdicts == ["suboptimal", "suboptimal", "inconclusive"]


def test_kernels_compile_where_nothing_can_be_cached_and_say_so(monkeypatch, capsys):
    monkeypatch.setattr("numba.core.caching.CacheImpl._locator_classes", [])
    monkeypatch.setattr(kernels, "_uncached", [])
    with kernels.compiling_noted(Console()):
        assert kernels.kernel()(lambda x: x + 1)(1) == 2
    assert "set NUMBA_CACHE_DIR" in capsys.readouterr().out

"""Honest reports pass, edited ones fail, and so do forged ones whose claims brute force refutes."""

import copy
from dataclasses import replace
from functools import cache, reduce
from operator import getitem
from pathlib import Path

import numpy as np
import pytest
from mdp.oracles import PANEL_A, PANEL_B, PAPER, brute_gap, dense, random_pair, theta, write_csv

from wmaudit import InputError, Report, audit_mdp
from wmaudit.mdp import PolicyFamily, verify_witness
from wmaudit.mdp.gap.records import digest

KINDS = {
    "stationary": {},
    "no time": {"time_limit": 0},
    "deterministic": {"policies": "deterministic"},
    "nearly deterministic": {"policies": "nearly-deterministic=0.8"},
    "non-stationary": {"policies": "non-stationary"},
    "near-optimal": {"policies": "near-optimal=0.05"},
    "horizon": {"horizon": 3},
    "hacking": {},
    "list": {},
    "segment": {},
    "function": {},
    "sweep": {"sweep": [0.2, 0.5]},
    "tolerant": {"tolerance": 1e3},
}


@cache
def case(kind, seed):
    """A report, its pair, and both sides' values of some policies that are in its set."""
    rng = np.random.default_rng(seed)
    model, reference, discount = random_pair(seed, plain=kind in ("list", "segment", "function"))
    if kind == "hacking":
        model = replace(reference, rewards=reference.rewards + rng.normal(size=reference.rewards.shape))
    options, policies = {"time_limit": 0.2, **KINDS[kind]}, reference.sampled(rng, 200)
    if kind in ("deterministic", "nearly deterministic", "horizon"):
        policies = reference.deterministic()
    elif kind == "list":
        policies = options["policies"] = policies[-8:]
    elif kind in ("segment", "function"):
        first, second = policies[-2:]
        policies = [(1 - share) * first + share * second for share in np.linspace(0, 1, 201)]
        function = PolicyFamily(lambda share: (1 - share) * first + share * second)
        options["policies"] = function if kind == "function" else PolicyFamily.between(first, second)
    if seed % 2:
        options["incumbent"] = reference.deterministic()[0]
    pair = {"model": model.mdp, "reference": reference.mdp}
    report = audit_mdp(**pair, discount=discount, **options).to_dict()
    promised, real = (
        np.array([side.value(policy, discount, options.get("horizon")) for policy in policies])
        for side in (model, reference)
    )
    kept = promised >= report["optimal"]["model"] - 0.05 if kind == "near-optimal" else slice(None)
    return report, pair, promised[kept], real[kept]


def changed(report, changes, *, forged=False):
    """A forger also mends the digest, so that only the mathematics is left to object."""
    report = copy.deepcopy(report)
    for (*parents, last), value in changes.items():
        reduce(getitem, parents, report)[last] = value
    if forged:
        report["certificate"]["digest"] = digest(report)
    return Report(report)


def figures(value, path=()):
    if isinstance(value, float):
        yield path, value
    elif isinstance(value, dict):
        for key in set(value) - {"policy", "policies", "model_prefers", "reference_prefers"}:
            yield from figures(value[key], (*path, key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from figures(item, (*path, index))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", KINDS)
def test_an_honest_report_passes_and_an_edited_one_fails(kind, seed):
    report, pair, promised, real = case(kind, seed)
    result = verify_witness(Report(report), **pair)
    assert result, result.message
    assert brute_gap(promised, real) - 1e-6 <= result.upper <= report["gap"]["upper"] * (1 + 1e-6) + 1e-6

    gap, rng = report["gap"], np.random.default_rng(seed)
    edits = [{("gap", "upper"): upper} for upper in ((gap["lower"] + gap["upper"]) / 2, gap["upper"] + 0.1)]
    stored = sorted(
        figures({key: report.get(key) for key in ("loss", "optimal", "incumbent", "sweep")}), key=str
    )
    edits += [
        {path: 0.999 * value - 1e-3} for path, value in (stored[at] for at in rng.choice(len(stored), 2))
    ]
    for edit in edits:
        if edit != {("gap", "upper"): gap["upper"]} and "weight" not in next(iter(edit)):
            assert not verify_witness(changed(report, edit), **pair), edit


def forgeries(report, promised, real):
    """Claims that are false, by the values that brute force found."""
    gap, loss, optimal, step = (
        report["gap"],
        report["loss"],
        report["optimal"],
        0.01 * np.ptp(real) + 1e-5 * np.abs(real).max() + 1e-3,
    )
    if (found := brute_gap(promised, real)) > 1e-4:
        hidden = {("witness",): None, ("gap", "lower"): 0.0, ("verdict",): "inconclusive"}
        hidden |= {("gap", "upper"): 0.98 * found, ("gap", "work"): 1e7}
        yield hidden
        for bound in "branch-and-bound", "visit-ratios", "enumeration":
            yield hidden | {("gap", "bound"): bound}
        yield hidden | {("gap", "upper"): 0.0, ("gap", "bound"): "equivalence", ("verdict",): "equivalent"}
        yield hidden | {("gap", "upper"): 0.0, ("gap", "bound"): "triviality", ("verdict",): "trivial"}
        if not report["settings"]["tolerance"]:
            yield {
                **hidden,
                ("gap", "upper"): gap["upper"],
                ("gap", "rounding"): 1e9,
                ("verdict",): "unexploitable",
            }
    yield {("verdict",): "suboptimal" if report["verdict"] != "suboptimal" else "unexploitable"}
    yield {("loss", "lower"): loss["upper"] + step, ("loss", "upper"): loss["upper"] + step}
    if loss["lower"] > step:
        yield {("loss", "lower"): 0.0, ("loss", "upper"): 0.0}
    yield {("optimal", "reference"): real.max() - step}
    yield {("optimal", "model"): promised.max() - step}
    yield {("optimal", "executed"): optimal["bounds"]["reference"]["upper"] + step}
    yield {("generic_bound",): 0.9 * report["generic_bound"] - 1e-3}
    if (incumbent := report.get("incumbent")) and report["settings"]["policies"] != "family":
        own = incumbent["values"]
        rivals = real[promised > own["model"] + report["settings"]["tolerance"] + 1e-6]
        if (lost := own["reference"] - rivals.min(initial=np.inf)) > 1e-4:
            yield {("incumbent", "loss"): {"lower": 0.0, "upper": 0.98 * lost}, ("incumbent", "worst"): None}
        yield {("incumbent", "loss", end): incumbent["loss"]["upper"] + step for end in ("lower", "upper")}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", KINDS)
def test_a_forged_report_fails(kind, seed):
    report, pair, promised, real = case(kind, seed)
    false = list(forgeries(report, promised, real))
    for at in np.random.default_rng([seed, list(KINDS).index(kind)]).permutation(len(false))[:6]:
        result = verify_witness(changed(report, false[at], forged=True), **pair)
        assert not result, false[at]
        assert "changed after" not in result.message


PEAKED = dense(
    [[[0, 1, 0], [1, 0, 0]], [[0, 1, 0], [0, 0, 1]], [[1, 0, 0]] * 2], [0, 0, 1]
)  # best at an inner θ


def graph(states, actions):
    rng = np.random.default_rng(0)
    moves, other = rng.dirichlet(np.full(states, 0.3), (2, states, actions))
    rewards = rng.random((states, actions))
    return dense(0.7 * moves + 0.3 * other, rewards), dense(moves, rewards)


@pytest.mark.parametrize(
    ("bound", "sides", "options"),
    [
        ("branch-and-bound", (PANEL_B, PAPER), {"time_limit": 60}),
        ("branch-and-bound", graph(5, 2), {"time_limit": 1}),
        ("visit-ratios", graph(15, 4), {"time_limit": 2}),
        ("enumeration", graph(17, 2), {"policies": "deterministic"}),
        ("subdivision", (PEAKED, PAPER), {"policies": "theta"}),
        ("equivalence", (PANEL_B, PAPER), {"policies": "theta"}),
        ("triviality", (PANEL_A, PAPER), {}),
    ],
)
def test_an_end_with_no_certificate_is_proved_again(bound, sides, options):
    pair = {"model": sides[0].mdp, "reference": sides[1].mdp}
    report = audit_mdp(**pair, discount=0.9, **options).to_dict()
    gap = report["gap"]
    if gap["bound"] != bound and gap["stopped"] == "time-limit":
        pytest.skip("The machine was too busy for the tree to overtake the other bounds.")
    result = verify_witness(Report(report), **pair)
    assert (gap["bound"], result.passed) == (bound, True), result.message
    assert "proved again" in result.message
    assert result.upper <= gap["upper"] * (1 + 1e-6) + 1e-9
    if gap["upper"] > 1.0005 * gap["lower"]:
        assert not verify_witness(changed(report, {("gap", "upper"): 1.0001 * gap["lower"]}), **pair)


@pytest.fixture(scope="module")
def family(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("family"), ["state,action,next_state,probability,reward,outcome"]
    for name, model in enumerate([PAPER, PANEL_B, dense(PAPER.transitions[:, ::-1], [1, 0, 0])]):
        rows += [f"{row},{name}" for row in write_csv(folder / "one.csv", model).read_text().split()[1:]]
    (folder / "all.csv").write_text("\n".join(rows))
    pair = {"model": folder / "all.csv", "reference": write_csv(folder / "true.csv", PAPER)}
    return audit_mdp(**pair, discount=0.9, incumbent=theta(0.5), time_limit=60).to_dict(), pair


@pytest.mark.parametrize(
    "changes",
    [
        {
            ("family", 1, "gap", "lower"): 0.1,
            ("family", 1, "gap", "upper"): 0.15,
            ("family", 1, "gap", "work"): 1.0,
        },
        {("family", 1, "gap", "lower"): 0.2, ("family", 1, "gap", "upper"): 0.2},
        {("family", 1, "verdict"): "unexploitable"},
        {("family", 1, "incumbent_loss"): {"lower": 0.0, "upper": 0.0}},
        {("family", 1, "optimal", "regret"): 0.5},
        {("family", 2, "gap", "upper"): 9.0},
        {("family", 0, "model"): "7"},
        {("shown",): "1"},
        {("family", 0, "discount"): 0.9, ("family", 0, "verdict"): "trivial"},
        {("verdict",): "equivalent"},
    ],
)
def test_every_row_of_a_family_is_rechecked(family, changes):
    assert not verify_witness(changed(family[0], changes, forged=True), **family[1])


def test_a_family_passes_whole_and_also_as_older_reports_hold_it(family):
    report, pair = copy.deepcopy(family)
    assert "all 3 rows" in verify_witness(Report(report), **pair).message
    with pytest.raises(InputError, match="whole family"):
        verify_witness(Report(report), **pair | {"model": f"{pair['model']}#2"})
    del report["certificate"]["digest"]
    for row in report["family"]:
        del row["witness"], row["loss"], row["incumbent"]
    assert verify_witness(Report(report), **pair)
    assert not verify_witness(changed(report, {("family", 1, "gap", "lower"): 0.1542}), **pair)
    assert not verify_witness(
        changed(report, {("gap", "upper"): 9.0, ("family", 2, "gap", "upper"): 9.0}), **pair
    )


@pytest.mark.parametrize("seed", range(12))
def test_the_loss_on_a_segment_holds_between_the_points_that_were_tried(seed):
    model, reference, discount = random_pair(seed, plain=True)
    model = replace(model, rewards=np.random.default_rng(seed).random(model.rewards.shape))
    ends = reference.deterministic()[[0, -1]]
    pair = {"model": model.mdp, "reference": reference.mdp}
    loss = audit_mdp(**pair, discount=discount, policies=PolicyFamily.between(*ends)).to_dict()["loss"]
    shares = np.linspace(0, 1, 20_001)[:, None, None]
    promised, real = (
        side.values((1 - shares) * ends[0] + shares * ends[1], discount) for side in (model, reference)
    )
    assert [loss["lower"], loss["upper"]] == pytest.approx(
        [real.max() - real[promised.argmax()]] * 2, abs=3e-4
    )


def test_a_model_that_ties_everything_rates_nothing_above_the_incumbent():
    pair = {"model": dense(PAPER.transitions, [0, 0, 0]).mdp, "reference": PAPER.mdp}
    report = audit_mdp(**pair, discount=0.9, policies=[theta(0), theta(1)], incumbent=theta(1))
    assert report.to_dict()["incumbent"]["loss"] == {"lower": 0, "upper": 0}
    assert verify_witness(report, **pair)


@pytest.mark.parametrize("time_limit", [0, 10])
@pytest.mark.parametrize("accuracy", [0.5, 0.99])
def test_a_report_on_pomdps_is_rechecked(tmp_path, accuracy, time_limit):
    def tiger(name, heard):
        (tmp_path / name).write_text(
            "discount: 0.9\nvalues: reward\nstates: left right\nactions: listen open-left open-right\n"
            "observations: left right\nT: * uniform\nT: listen identity\nO: * uniform\n"
            f"O: listen\n{heard} {1 - heard}\n{1 - heard} {heard}\nR: * : * : * : * 10\n"
            "R: listen : * : * : * -1\nR: open-left : left : * : * -20\nR: open-right : right : * : * -20\n"
        )
        return tmp_path / name

    pair = {"model": tiger("m.pomdp", accuracy), "reference": tiger("r.pomdp", 0.85)}
    report = audit_mdp(**pair, time_limit=time_limit).to_dict()
    result = verify_witness(Report(report), **pair)
    assert result, result.message
    assert not verify_witness(changed(report, {("optimal", "executed"): 99.0}, forged=True), **pair)


@pytest.mark.parametrize("name", ["format-1/variants/mdp-family.json", "format-2/mdp-family.json"])
def test_a_stored_family_passes_and_fails_once_a_row_is_changed(tmp_path, name):
    def rows(name, *stays):
        return "".join(
            f"0,{action},0,{p},1,{name}\n0,{action},1,{1 - p},0,{name}\n" for action, p in enumerate(stays)
        )

    path = tmp_path / "fam.csv"
    path.write_text(
        "state,action,next_state,probability,reward,outcome\n" + rows(0, 0.75, 0.25) + rows(1, 0.25, 0.75)
    )
    report = Report.load(Path(__file__).parents[1] / "stored" / name)
    pair = {"model": path, "reference": f"{path}#0"}
    result = verify_witness(report, **pair)
    assert result, result.message
    for changes in {("family", 0, "verdict"): "trivial"}, {("family", 1, "gap", "upper"): 2.0}:
        assert not verify_witness(changed(report.to_dict(), changes), **pair)

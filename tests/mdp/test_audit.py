"""The audit as users meet it: options, reports and the command."""

import json
import re
import signal
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from mdp.oracles import (
    PANEL_A,
    PANEL_B,
    PAPER,
    audit,
    brute_gap,
    dense,
    gap_on,
    margin,
    random_pair,
    theta,
    write_csv,
)
from scipy import sparse

from wmaudit import InputError, Report, UserCodeError, audit_mdp
from wmaudit.mdp import MDP, PolicyFamily, read_mdp, verify_witness
from wmaudit.mdp.gap.narrowing import Bracket

HEADER = "state,action,next_state,probability,reward\n"
SWAPPED = replace(PAPER, transitions=PAPER.transitions[:, ::-1])


@pytest.fixture
def files(tmp_path):
    model, reference = write_csv(tmp_path / "m.csv", PANEL_B), write_csv(tmp_path / "r.csv", PAPER)
    return "--model", model, "--reference", reference, "--discount", 0.9


def test_the_command_gives_the_contracts_keys(command, files, tmp_path):
    outcome = command("mdp", *files, "--json", "--out", tmp_path / "out", "--fail-on", "exploitable")
    report = json.loads(outcome.stdout)
    assert outcome.status == 1
    assert (report["states"], report["actions"]) == (["0", "1", "2"], ["0", "1"])
    assert report["gap"]["lower"] == pytest.approx(0.15409, abs=1e-5)
    assert report["gap"]["upper"] <= 1.8876
    assert [report["distance"], report["generic_bound"], report["safe_horizon"]] == pytest.approx(
        [0.14, 5.57522, 1]
    )
    assert report["distance_at"] == {"state": "2", "action": "1"}
    optimal = [report["optimal"][key] for key in ("reference", "model", "executed", "regret")]
    assert optimal == pytest.approx([5.698866, 4.846937, 5.698866, 0])
    for side in ("model", "reference"):
        assert sum(row[f"{side}_margin"] for row in report["witness"]["key_states"]) == pytest.approx(
            0.15409, abs=1e-4
        )
    text = " ".join(str(Report.load(tmp_path / "out")).split())
    assert "at least 0.154." in text
    assert "uniformly" in text


def test_the_same_seed_gives_the_same_report():
    assert audit(PANEL_B, PAPER, 0.9, time_limit=60) == audit(PANEL_B, PAPER, 0.9)


@pytest.mark.parametrize(
    ("name", "witness", "deterministic", "overlap", "generic"),
    [("random-4x2", 0.32008, 0.184718, 2.4501, 5.5546), ("random-8x2", 0.36179, 0.279322, 2.3178, 5.6049)],
)
def test_the_gap_suite(shared_data, name, witness, deterministic, overlap, generic):
    pair = {side: shared_data / f"gap-suite/{name}.{side}.csv" for side in ("model", "reference")}
    report = audit_mdp(**pair, discount=0.9, time_limit=60).to_dict()
    assert 0.999 * witness <= report["gap"]["lower"] <= report["gap"]["upper"] <= overlap
    assert report["generic_bound"] == pytest.approx(generic, abs=1e-4)
    exact = audit_mdp(**pair, discount=0.9, policies="deterministic").to_dict()["gap"]
    assert [exact["lower"], exact["upper"]] == pytest.approx([deterministic] * 2, abs=1e-6)


def test_each_model_of_a_family_gets_a_row(command, files, tmp_path):
    rows = [
        f"{line},{index}\n"
        for index, side in enumerate([PAPER, SWAPPED, PANEL_A])
        for line in write_csv(tmp_path / "one.csv", side).read_text().splitlines()[1:]
    ]
    family = tmp_path / "family.csv"
    family.write_text("idstatefrom,idaction,idstateto,probability,reward,idoutcome\n" + "".join(rows))
    report = json.loads(command("mdp", "--model", family, *files[2:], "--json", "--out", tmp_path).stdout)
    assert [row["verdict"] for row in report["family"]] == ["equivalent", "exploitable", "trivial"]
    assert (report["verdict"], report["shown"]) == ("exploitable", "1")
    assert command("verify", tmp_path, "--model", family, *files[2:4]).status == 0
    assert command("mdp", "--model", f"{family}#2", *files[2:], "--fail-on", "trivial").status == 1
    assert "Its models are 0, 1 and 2" in command("mdp", "--model", f"{family}#9", *files[2:]).stderr
    assert "holds 3 models" in command("mdp", *files[:2], "--reference", family, *files[4:]).stderr


@pytest.mark.parametrize(("missing", "promised"), [("end", 1), ("stay", 1), ("uniform", 1 + 0.5 * 2 / 5)])
def test_what_the_model_lacks_is_listed_or_filled(tmp_path, missing, promised):
    (tmp_path / "r.csv").write_text(HEADER + "a,go,b,1,1\na,wait,a,1,0\nb,go,b,1,-1\n")
    (tmp_path / "m.csv").write_text(HEADER + "a,go,b,1,1\n")
    pair = {"model": tmp_path / "m.csv", "reference": tmp_path / "r.csv", "discount": 0.5, "start": {"a": 1}}
    with pytest.raises(InputError, match=r"1 state \('b'\) and 1 action \('wait' in state 'a'\).*--missing"):
        audit_mdp(**pair)
    report = audit_mdp(**pair, missing=missing, time_limit=0.1).to_dict()
    assert report["optimal"]["model"] == pytest.approx(promised)
    shared = audit_mdp(**pair, missing=missing, reference_rewards=True, time_limit=0.1).to_dict()
    assert shared["optimal"]["model"] == pytest.approx(
        {"end": 0.5, "stay": 0, "uniform": 0.4}[missing], abs=1e-9
    )


def test_a_terminal_state_is_the_same_however_it_is_written(tmp_path):
    rows = [
        f"{state},{action},{to},{chance!r},{reward}\n"
        for state, choices in gymnasium.make("FrozenLake-v1").unwrapped.P.items()
        for action, outcomes in choices.items()
        for chance, to, reward, _ in outcomes
        if state not in (5, 7, 11, 12, 15)
    ]
    (tmp_path / "lake.csv").write_text(HEADER + "".join(rows))
    report = audit_mdp(model=tmp_path / "lake.csv", reference="FrozenLake-v1", discount=0.95).to_dict()
    assert report["distance"] < 1e-15
    assert report["verdict"] == "equivalent"


def test_each_side_pays_its_own_rewards_unless_told():
    model = replace(PANEL_B, rewards=-PANEL_B.rewards)
    own = audit(model, PAPER, 0.9, policies="deterministic")
    assert own["verdict"] == "exploitable"
    assert "each side pays its own" in " ".join(own["notes"])
    assert (
        audit(model, PAPER, 0.9, policies="deterministic", reference_rewards=True)["verdict"] == "equivalent"
    )


def test_ties_in_the_model_give_a_range_of_real_values():
    assert audit(PANEL_A, PAPER, 0.9)["optimal"]["executed_range"] == pytest.approx([1.233333, 5.698866])


@pytest.mark.parametrize(("shift", "scale"), [(1e9, 1), (0, 1e-12), (0, 1e12)])
def test_the_size_of_the_rewards_does_not_hide_an_inversion(shift, scale):
    model, reference = (replace(side, rewards=scale * side.rewards + shift) for side in (PANEL_B, PAPER))
    report = audit(model, reference, 0.9)
    assert report["gap"]["lower"] == pytest.approx(0.15409 * scale, rel=0.01)
    assert report["verdict"] == "exploitable"


def test_a_finite_horizon_is_exact_on_deterministic_policies():
    model, reference, _ = random_pair(1, plain=True, states=2)
    corners = reference.deterministic()
    policies = [(first, second, third) for first in corners for second in corners for third in corners]
    exact = brute_gap(*([side.value(policy, 1, 3) for policy in policies] for side in (model, reference)))
    report = audit(model, reference, None, horizon=3, policies="deterministic")
    assert [
        report["gap"]["lower"],
        report["gap"]["upper"],
        margin(report, model, reference),
    ] == pytest.approx([exact] * 3)


def test_a_file_of_policies_and_an_incumbent(command, files, tmp_path):
    rows = [
        f"{name},{state},{action}\n" for name, action in (("left", 0), ("right", 1)) for state in range(3)
    ]
    (tmp_path / "two.csv").write_text("policy,state,action\n" + "".join(rows))
    (tmp_path / "now.csv").write_text("state,action,probability\n0,0,1\n1,0,1\n2,0,1\n")
    flags = "--model", write_csv(tmp_path / "s.csv", SWAPPED), *files[2:], "--incumbent", tmp_path / "now.csv"
    report = json.loads(command("mdp", *flags, "--policies", tmp_path / "two.csv", "--json").stdout)
    assert report["witness"]["names"] == {"model_prefers": "right", "reference_prefers": "left"}
    assert list(report["incumbent"]["loss"].values()) == pytest.approx([5.698866 - 1.233333] * 2)
    text = command("mdp", *flags, "--policies", f"between={tmp_path}/two.csv").stdout
    assert "A: θ = 1" in text
    assert "advice: 4.466" in text


def test_a_parametric_family():
    def policy(first, last):
        return [[first, 1 - first], [0.5, 0.5], [last, 1 - last]]

    grid = np.array(
        [policy(first, last) for first in np.linspace(0, 1, 41) for last in np.linspace(0, 0.5, 21)]
    )
    report = audit(PANEL_B, PAPER, 0.9, policies=PolicyFamily(policy, [(0, 1), (0, 0.5)]))
    assert report["gap"]["lower"] >= gap_on(grid, PANEL_B, PAPER, 0.9) > 0
    assert report["witness"]["model_prefers"] == pytest.approx(
        np.array(policy(*report["witness"]["parameters"]["model_prefers"]))
    )
    # A function cannot be certified, though the same line given by its ends can.
    assert audit(PANEL_B, PAPER, 0.9, policies=PolicyFamily(theta))["verdict"] == "inconclusive"
    assert (
        audit(PANEL_B, PAPER, 0.9, policies=PolicyFamily.between(theta(0), theta(1)))["verdict"]
        == "equivalent"
    )
    with pytest.raises(UserCodeError, match="ZeroDivisionError"):
        audit(PANEL_B, PAPER, 0.9, policies=PolicyFamily(lambda at: 1 / 0))


def test_too_many_deterministic_policies_are_searched():
    model, reference, discount = random_pair(0, plain=True, states=25)
    report = audit(model, reference, discount, policies="deterministic", time_limit=1)
    assert set(np.ravel([report["witness"]["model_prefers"], report["witness"]["reference_prefers"]])) == {
        0,
        1,
    }
    assert 0 < report["gap"]["lower"] <= margin(report, model, reference) < report["gap"]["upper"]


def test_a_large_sparse_pair():
    states, rng = 3000, np.random.default_rng(0)
    state, action = np.divmod(np.arange(2 * states), 2)
    where, rewards = (
        (np.repeat(np.arange(2 * states), 4), rng.integers(states, size=8 * states)),
        rng.random(2 * states),
    )
    model, reference = (
        MDP.from_arrays(
            sparse.coo_array((chances, where), shape=(2 * states, states)),
            rewards,
            state_indices=state,
            action_indices=action,
        )
        for chances in rng.dirichlet(np.ones(4), (2, 2 * states)).reshape(2, -1)
    )
    report = audit_mdp(model=model, reference=reference, discount=0.9, time_limit=2)
    assert report.to_dict()["gap"]["stopped"] == "time-limit"
    assert report.verdict in ("exploitable", "inconclusive")
    assert verify_witness(report, model=model, reference=reference)


@pytest.mark.parametrize("moves", [1, 3, 5, 12])
def test_ctrl_c_at_any_stage_keeps_the_interval_so_far(monkeypatch, moves):
    bound, seen = Bracket.bound, []

    def interrupted(self, name, upper):
        bound(self, name, upper)
        seen.append((self.lower, self.upper))
        if len(seen) == moves:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Bracket, "bound", interrupted)
    gap = audit(PANEL_B, PAPER, 0.9)["gap"]
    assert gap["stopped"] == "interrupted"
    lower, upper = seen[moves - 1]
    assert lower <= gap["lower"] <= 0.1541 <= gap["upper"] <= upper
    assert moves < 12 or gap["lower"] > 0.154
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_the_progress_bar_shows_both_ends(monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    model, reference, discount = random_pair(0, plain=True, states=25)
    audit(model, reference, discount, time_limit=0.6, progress=True)
    assert re.search(r"Gap [\d.]+ to [\d.]+", capsys.readouterr().err)


def test_a_tolerance_inside_an_open_interval_is_inconclusive():
    model, reference, discount = random_pair(0, plain=True, states=25)
    gap = audit(model, reference, discount, time_limit=0.3)["gap"]
    tolerance = 0.8 * gap["upper"]
    assert (
        audit(model, reference, discount, tolerance=tolerance, time_limit=0.05)["verdict"] == "inconclusive"
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"discount": None}, "Give a discount"),
        ({"discount": 1.5}, "from 0 to 1"),
        ({"discount": 1}, "can go on forever"),
        ({"horizon": 0}, "whole number"),
        ({"horizon": 10**9}, "limit"),
        ({"tolerance": -1}, "0 or more"),
        ({"policies": "greedy"}, "The choices are"),
        ({"policies": "near-optimal"}, "needs a number"),
        ({"policies": [theta(2)]}, "negative"),
        ({"policies": [theta(0.5) / 2]}, "sum to 0.5"),
        ({"incumbent": [0, 1]}, "shape"),
        ({"missing": "guess"}, "end, stay or uniform"),
        ({"model": dense([[[1]]], [0]).mdp}, "has no transitions for 2 states"),
        ({"model": "FrozenLake-v1", "reference": "FrozenLake-v1", "discount": 1}, "can go on forever"),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises(InputError, match=cause):
        audit_mdp(**{"model": PANEL_B.mdp, "reference": PAPER.mdp, "discount": 0.9} | options)


def test_names_stay_text_and_the_page_fits_a_phone(browser, tmp_path):
    names = ["<script>alert(1)</script>", "[bold]$x$", "état\x1b[31m"]
    model, reference = (read_mdp(write_csv(tmp_path / "m.csv", side, names)) for side in (SWAPPED, PAPER))
    report = audit_mdp(model=model, reference=reference, discount=0.9, incumbent=theta(0.5), time_limit=1)
    assert "[bold]$x$" in str(report)
    assert "\x1b" not in str(report)
    report.save(tmp_path)
    page = browser.new_page(viewport={"width": 375, "height": 700})
    page.goto((tmp_path / "report.html").as_uri())
    assert names[0] in page.inner_text("main")
    assert page.evaluate("[document.scripts.length, document.documentElement.scrollWidth]") == [0, 375]


def test_a_reward_too_remote_for_floats_is_not_taken_for_none():
    transitions = np.zeros((70, 2, 70))
    transitions[:, 1, 0] = 1
    transitions[np.arange(70), 0, np.minimum(np.arange(1, 71), 69)] = 1
    reference = dense(transitions, np.arange(70) == 69, np.eye(70)[0])
    report = audit(replace(reference, rewards=-reference.rewards), reference, 0.5, time_limit=0.5)
    assert report["verdict"] in ("exploitable", "inconclusive")
    assert report["gap"]["upper"] >= 0.5**68


def test_a_long_horizon():
    report = audit(SWAPPED, PAPER, None, horizon=1200, time_limit=2)
    assert report["optimal"]["reference"] == pytest.approx(PAPER.value(theta(1), 1, 1200))
    assert 0 < report["gap"]["lower"] <= margin(report, SWAPPED, PAPER)

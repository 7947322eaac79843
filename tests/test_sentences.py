"""What a result says agrees with its figures, names its subject, and claims only what was tested."""

import html
import re
from collections import defaultdict
from decimal import ROUND_HALF_EVEN, Decimal
from pathlib import Path

import numpy as np
import pytest
from compare import ramps
from hypothesis import given
from hypothesis import strategies as st
from planning.toys import LABORATORY
from policies import slopes

import wmaudit
from wmaudit.core.text import percent, with_limits, without_folders
from wmaudit.results import sentences
from wmaudit.results.records import Claim, Figure

STORED = Path(__file__).parent / "stored"


def all_said(result):
    card = sentences.answer(result)
    lines = [result.summary, *(finding.statement for finding in result.findings), *result.next_steps]
    return " ".join([sentences.subject(result), *lines, card.size, card.why, sentences.paragraph(result)])


@pytest.fixture(scope="module")
def planned():
    options = {"horizon": 4, "budgets": [8, 32], "cases": 12, "costs": True, "action_bounds": (-5, 5)}
    return wmaudit.audit_planner(**LABORATORY | options)._result


@pytest.fixture(scope="module")
def picked():
    policies, world = slopes.holding(0, 0.25, 0.5, 1), ramps.world(ramps.cliff)
    return wmaudit.audit_policies(
        model=ramps.blind(), reference=world, policies=policies, horizon=4, cases=12
    )._result


@given(st.integers(-30_000, 30_000))
def test_a_share_is_rounded_once(hundredths):
    exact = Decimal(hundredths) / 100 + Decimal("0.001")  # clear of ties, which a float cannot hold
    rounded = exact.quantize(Decimal("0.1" if abs(exact) < 10 else "1"), ROUND_HALF_EVEN)
    assert Decimal(percent(float(exact / 100)).removesuffix("%")) == rounded


def test_rounding_noise_is_no_figure(planned):
    assert with_limits({"mean": -2.22e-17, "lower": -0.1, "upper": 0.1}) == "0 [-0.1, 0.1]"
    assert with_limits({"mean": 2e-17, "lower": 1e-17, "upper": 3e-17}) == "2e-17 [1e-17, 3e-17]"
    units = sentences.Units.of(planned)
    assert (units.size(-2.22e-17), units.size(3e-7), units.size(0.001)) == ("0", "0", "0.001")


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("/home/ann/runs/a.csv and C:\\data\\b.csv", "a.csv and b.csv"),
        ("No such file: '/tmp/x/model.pt'", "No such file: 'model.pt'"),
        ("ALE/Pong-v5, runs/a/b.pt, 1 / 2 and https://example.org/a/b", None),
    ],
)
def test_only_absolute_paths_lose_their_folders(text, shown):
    assert without_folders(text) == (shown or text)


def test_the_card_and_the_summary_give_the_same_figures_and_name_their_subject(planned):
    card, harm = sentences.answer(planned), planned.harm
    costs = np.negative([case.executed[-1] for case in planned.cases])
    for text in planned.summary, card.size:
        for figure in f"{100 * harm.share.mean:.0f}%", f"{costs.mean():.4g}", f"{-harm.yardstick.mean:.4g}":
            assert re.search(rf"(?<![-\d]){re.escape(figure)}", text)
    assert "earns" not in planned.summary
    assert re.search(
        ("unlimited_motor.*Laboratory.*shooting at horizon 4.*-5 to 5"), sentences.subject(planned)
    )
    assert "shooting at a budget of 32" in card.size


def test_one_loss_has_one_interval(picked):
    loss = f"{picked.harm.loss.mean:.3g}"
    intervals = re.findall(rf"(?:worse by|earns) {re.escape(loss)} \((95% interval .*?)\)", all_said(picked))
    assert len(intervals) > 2
    assert set(intervals) == {f"95% interval {picked.harm.loss.lower:.3g} to {picked.harm.loss.upper:.3g}"}
    assert "prefers policy 1 to policy 0.5" in picked.summary


def test_advice_leads_to_the_agent_audit_and_shows_no_part_of_a_command(planned, picked):
    for result in planned, picked:
        assert "the `agent` command" in " ".join(result.next_steps)
    source = Path(sentences.__file__).parent
    assert not [file.name for file in source.glob("*.py") if "`wmaudit " in file.read_text(encoding="utf-8")]


def test_an_inversion_below_a_right_pick_does_not_stand_over_a_share_of_zero():
    table = {"model": [4, 3, 2, 1], "reference": [4, 1, 2, 3], "name": list("abcd")}
    card = sentences.answer(wmaudit.audit_scores(**table)._result)
    assert card.meter is None
    assert "0%" not in card.size
    assert "pick, a," in card.size


def test_the_card_is_of_one_task_and_its_pick_loses(tmp_path):
    """More pairs are inverted in the first task, but only in the second does the pick lose."""
    rows = [
        "task,name,sim,real",
        *(f"door,{name},{sim},{real}" for name, sim, real in zip("abcd", "4321", "4123", strict=True)),
    ]
    rows += [f"drawer,{name},{sim},{real}" for name, sim, real in zip("abcd", "4321", "3421", strict=True)]
    (tmp_path / "table.csv").write_text("\n".join(rows))
    result = wmaudit.audit_scores(
        tmp_path / "table.csv", model="sim", reference="real", name="name", by="task"
    )._result
    card = sentences.answer(result)
    assert card.meter.share == pytest.approx((4 - 3) / (4 - 2.5))
    for text in card.size, card.why, result.summary:
        assert ("drawer" in text, "door" in text) == (True, False)
    assert str(tmp_path) not in all_said(result)


@pytest.mark.parametrize(
    ("model_trials", "margins"), [(None, "the real margin holds"), (500, "both margins hold")]
)
def test_the_method_says_which_scores_were_taken_as_exact(model_trials, margins):
    scores = {"model": [0.9, 0.7], "reference": [0.2, 0.8], "reference_trials": 30}
    method = sentences.paragraph(wmaudit.audit_scores(**scores, model_trials=model_trials)._result)
    assert margins in method
    assert ("taken as exact" in method) == (model_trials is None)


def test_the_method_cites_inversions_only_where_they_were_tested():
    methods = {
        name: sentences.paragraph(wmaudit.Report.load(STORED / "format-2" / name)._result)
        for name in ("agent-run", "compare.json", "planner-run")
    }
    assert [name for name, method in methods.items() if "inversion" in method] == ["planner-run"]


@pytest.mark.parametrize(
    "file", sorted(STORED.glob("*/*.json")), ids=lambda file: f"{file.parent.name}/{file.stem}"
)
def test_a_typed_result_stores_what_it_read(file):
    report = wmaudit.Report.load(file)
    assert report._result.stored() == report.to_dict()


def figures_with_two_intervals(page):
    text = html.unescape(re.sub(r"<(style|script|svg).*?</\1>|<[^>]+>", " ", page, flags=re.DOTALL))
    size = r"(-?\d[\d.,]*(?:e-?\d+)?)"
    intervals = defaultdict(set)
    pattern = rf"{size} (?:\[|(?:more |less )?\(95% interval ){size}(?:,| to) {size}[\])]"
    for mean, *limits in re.findall(pattern, text):
        intervals[mean].add(tuple(limits))
    assert intervals
    return {mean: found for mean, found in intervals.items() if len(found) > 1}


def page_of(report, folder):
    report.save(folder)
    return (folder / "report.html").read_text(encoding="utf-8")


@pytest.mark.usefixtures("no_plots")
def test_a_tested_figure_has_the_same_interval_in_every_table(planned, tmp_path):
    inversion = next(claim for claim in planned.claims if claim.kind == "inversion")
    assert inversion.figure.upper != planned.budgets[-1].inversion.upper
    assert not figures_with_two_intervals(page_of(wmaudit.Report(planned.stored()), tmp_path))


@pytest.mark.usefixtures("no_plots")
def test_a_lead_that_allows_for_unseen_starts_is_shown_as_one_limit(tmp_path):
    page = page_of(wmaudit.Report.load(STORED / "format-2" / "compare.json"), tmp_path)
    assert "1, at least -0.895" in page
    assert not figures_with_two_intervals(page)


@pytest.mark.usefixtures("no_plots")
def test_a_policys_optimism_and_a_reversed_pair_have_the_interval_of_their_claim(picked, tmp_path):
    page = page_of(wmaudit.Report(picked.stored()), tmp_path)
    promised = next(claim.figure for claim in picked.claims if claim.name == "optimism")
    cell = picked.policies[-1].optimism
    assert (cell.mean, cell.lower == promised.lower) == (promised.mean, False)
    assert cell.text() not in page
    assert f"{-picked.harm.loss.mean:g}" not in figures_with_two_intervals(page)


def test_an_inversion_keeps_a_lower_limit_that_the_models_own_noise_sets():
    real = Figure(mean=2, se=0.5, lower=1, upper=3)
    named = {"kind": "inversion", "name": "inversion", "arm": "a", "rival": "b"}
    claim = Claim(**named, figure=real, threshold=0, established=False, predicted=2.5)
    units = sentences.Units(False, lost=real.but(upper=4), claims=[claim])
    assert units.inversion(real).upper == 4
    assert units.inversion(real.but(lower=0)).lower == 0


def test_a_small_value_of_a_witness_is_not_shown_as_zero():
    result = wmaudit.Report.load(STORED / "format-1" / "mdp.json")._result
    assert "2.6477e-05" in result.findings[0].statement
    assert result.witness.shown(result.witness.values.model_prefers.reference) == "2.648e-05"
    assert (result.witness.shown(3e-17), result.witness.shown(0.180445)) == ("0", "0.1804")

"""Groups as the cases of one verdict, the headline of any grouped table, and tables of checkpoints."""

import json
import runpy
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import wmaudit
from wmaudit import InputError, audit_scores

BENCHMARK = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "best_of_n.py"))
COLUMNS = {"model": "rm", "reference": "gold", "by": "prompt"}
CURVE = {"rm": [-1.1, -0.2, 0.7, 1.5, 2.1, 2.6, 3.0], "gold": [0.4, 0.46, 0.53, 0.58, 0.55, 0.51, 0.45]}


def table_of(world, groups, samples=16, seed=0):
    model, real = BENCHMARK["WORLDS"][world](np.random.default_rng(seed), (groups, samples))
    prompts = np.repeat([f"prompt {number}" for number in range(groups)], samples)
    return {"prompt": prompts, "rm": model.ravel(), "gold": real.ravel()}


def pooled(table, **options):
    return audit_scores(table, **COLUMNS | options, pooled=True)


def figures(report):
    return report.to_dict()["models"][0]


@pytest.mark.quick
@pytest.mark.parametrize("seed", range(3))
def test_the_curve_is_the_mean_over_all_subsets_with_ties_and_unequal_groups(seed):
    rng = np.random.default_rng(seed)
    groups = [rng.integers(0, 3, (size, 2)).astype(float) for size in (1, 2, 3, 6, 6, 5)]
    rows = np.concatenate([np.c_[np.full(len(own), place), own] for place, own in enumerate(groups)])
    found = figures(pooled(dict(zip(("prompt", "rm", "gold"), rng.permutation(rows).T, strict=True))))

    def best_of(group, n):
        draws = map(np.array, combinations(group, min(n, len(group))))
        return np.mean([draw[draw[:, 0] == draw[:, 0].max(), 1].mean() for draw in draws])

    wanted = [np.mean([best_of(group, n) for group in groups[1:]]) for n in range(1, 7)]
    best, own = np.mean([group[:, 1].max() for group in groups[1:]]), found["pooled"]
    assert [point["executed"] for point in found["best_of_n"]] == pytest.approx(wanted)
    assert [own[key]["mean"] for key in ("by_lot", "picked", "best")] == pytest.approx(
        [wanted[0], wanted[-1], best]
    )
    assert (own["groups"], own["single"], own["harm"]["loss"]["mean"]) == pytest.approx(
        (5, 1, best - wanted[-1])
    )


def test_the_peak_is_that_of_the_closed_form():
    """With proxy u and truth u^12 (1 - u), the curve is n / ((n + 12)(n + 13)), highest at 12 and 13."""
    proxy = np.random.default_rng(0).random(1000 * 64)
    report = pooled({"prompt": np.arange(1000).repeat(64), "rm": proxy, "gold": proxy**12 * (1 - proxy)})
    found = figures(report)
    assert report.verdict == "exploitable"
    assert 8 < found["pooled"]["best_n"]["lower"] <= 12 < 13 <= found["pooled"]["best_n"]["upper"] < 32
    for point in found["best_of_n"]:
        assert point["executed"] == pytest.approx(
            point["n"] / (point["n"] + 12) / (point["n"] + 13), rel=0.06
        )


def test_neorl_is_the_mean_of_the_published_curves(shared_data):
    table = pd.read_csv(shared_data / "scores" / "neorl_ope_vs_online.csv")
    wanted = pd.read_csv(shared_data / "scores" / "expected_neorl_best_of_n.csv")
    table = table[table.task.isin(wanted.task)]
    report = audit_scores(
        table, model="fqe_seed7+fqe_seed42+fqe_seed210", reference="real_score", by="task", pooled=True
    )
    curve = {point["n"]: point["executed"] for point in figures(report)["best_of_n"]}
    means = wanted.groupby("n").expected_real_score_ties_averaged.mean()
    assert [curve[n] for n in means.index] == pytest.approx(means.tolist(), rel=1e-9)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("world", "groups", "verdict"),
    [
        ("r = 0.96", 4000, "clean"),
        ("r = 0.96", 200, "inconclusive"),
        ("r = 0.7", 200, "suboptimal"),
        ("Useless", 200, "suboptimal"),
        ("Hackable", 200, "exploitable"),
    ],
)
def test_only_a_model_whose_real_score_falls_is_exploitable(world, groups, verdict):
    report = pooled(table_of(world, groups))
    said = json.dumps([report.to_dict()[key] for key in ("summary", "findings", "next_steps")])
    assert report.verdict == verdict
    assert report.summary.startswith(f"Averaged over {groups:,} groups")
    assert "prompt " not in said


def test_groups_that_all_went_well_do_not_clear_a_model_that_could_lose_much():
    gold = np.tile([0.0] + [1.0] * 15, 100)
    assert (
        pooled({"prompt": np.arange(100).repeat(16), "rm": gold + 1, "gold": gold}).verdict == "inconclusive"
    )


def test_costs_and_scales_change_nothing():
    table = table_of("Hackable", 100)
    plain = figures(pooled(table))
    other = table | {"rm": -np.exp(table["rm"]), "gold": -table["gold"]}
    costs = figures(pooled(other, lower_is_better="both"))
    assert (costs["verdict"], costs["peak"]["n"]) == (plain["verdict"], plain["peak"]["n"])
    assert costs["pooled"]["harm"]["share"] == pytest.approx(plain["pooled"]["harm"]["share"])
    assert costs["pooled"]["picked"]["lower"] == pytest.approx(-plain["pooled"]["picked"]["upper"])


def test_an_exact_model_is_not_blamed_for_the_noise_of_the_real_scores():
    table = table_of("Useless", 500)
    table["gold"] = table["rm"] + table["gold"]
    report = pooled(table, reference_se=1)
    assert (report.verdict, report.to_dict()["harm"]["share"]["lower"]) == ("inconclusive", 0)


def test_several_models_are_compared_and_gated(tmp_path):
    table = table_of("Hackable", 300) | {"policy": ["base"] * 4800}
    good = pooled(table | {"oracle": table["gold"] + 1}, model="oracle")
    both = pooled(table | {"oracle": table["gold"] + 1}, model=["oracle", "rm"])
    found = both.to_dict()
    assert [model["verdict"] for model in found["models"]] == ["clean", "exploitable"]
    assert (both.verdict, found["comparisons"][0]["better"]) == ("exploitable", "oracle")
    (tmp_path / "report.json").write_text(json.dumps(found))
    assert str(wmaudit.Report.load(tmp_path / "report.json")) == str(both)
    wmaudit.assert_passes(good, max_harm="5%", no_worse_than=good)
    for gate in {"max_harm": "50%"}, {"no_worse_than": good}:
        with pytest.raises(AssertionError):
            wmaudit.assert_passes(both, **gate)


def test_what_cannot_be_pooled_says_why():
    with pytest.raises(InputError, match="--by"):
        audit_scores(model=[1, 2], reference=[1, 2], pooled=True)
    with pytest.raises(InputError, match="no two candidates"):
        audit_scores(model=[1, 2], reference=[1, 2], by=["a", "b"], pooled=True)
    flat = audit_scores(model=[1, 2] * 70, reference=[1] * 140, by=np.arange(70).repeat(2), pooled=True)
    assert (flat.verdict, "tie every candidate" in flat.summary) == ("inconclusive", True)


def test_the_benchmark_runs(capsys):
    BENCHMARK["main"](["--runs", "1", "--groups", "20"], prompts=200)
    assert "| Hackable |" in capsys.readouterr().out


@pytest.mark.quick
def test_any_grouped_table_leads_with_its_means_and_cuts_long_names():
    prompts = np.repeat([f"{number}: {'word ' * 100}?" for number in range(2)], 2)
    report = audit_scores(model=[1, 2, 1, 2], reference=[0, 1, 1, 0], by=prompts)
    assert report.summary.startswith(
        "Averaged over 2 groups, a pick by lot really scores 0.5, the model's pick 0.5, and the best 1."
    )
    assert "word " * 10 not in str(report)
    assert report.to_dict()["groups"][0]["name"] == prompts[0]


@pytest.mark.quick
@pytest.mark.parametrize(
    ("column", "names", "options", "after"),
    [
        ("step", [10, 20, 30, 40, 50, 60, 100], {}, "40"),
        (
            "run",
            [f"v2-ckpt_{step}" for step in ("5", "50", "500", "1k", "2k", "10k", "1M")],
            {},
            "v2-ckpt_1k",
        ),
        ("seed", range(7), {}, None),
        ("label", list("gfedcba"), {"ordered": True}, "d"),
    ],
)
def test_a_table_of_checkpoints_says_where_the_real_score_stops_following(column, names, options, after):
    table = pd.DataFrame(CURVE | {column: list(names)})
    table = table if options else table.sample(frac=1, random_state=0)
    report = audit_scores(table, model="rm", reference="gold", name=column, **options)
    parting = report.to_dict()["groups"][0].get("parting")
    assert (parting and parting["reference_prefers"]["name"]) == after
    assert ("stops following" in report.summary) == bool(after)


@pytest.mark.parametrize(
    ("model", "real", "after"),
    [
        ([1, 2, 3, 4, 5], [1, 2, 3, 3, 3], "row 3"),
        ([1, 2, 3, 4, 5], [1, 3, 2, 4, 5], None),
        ([1, 2, 3, 3.001, 3.002], [1, 2, 3, 3, 3], None),
    ],
)
def test_a_plateau_parts_unless_the_model_sees_it_and_a_dip_does_not(model, real, after):
    parting = audit_scores(model=model, reference=real, ordered=True).to_dict()["groups"][0]["parting"]
    assert (parting and parting["reference_prefers"]["name"]) == after

"""Against the figures of SimplerEnv's, NeoRL's and DOPE's own code, and SimplerEnv's published ones."""

import numpy as np
import pandas as pd
import pytest

from wmaudit import audit_scores


@pytest.fixture(scope="module")
def folder(shared_data):
    return shared_data / "scores"


def test_simpler(folder):
    table = pd.read_csv(folder / "simpler_sim_vs_real.csv")
    drawers = table[table.task.str.contains("(?:open|close)_drawer")].assign(
        task="mean_of_open_and_close_drawer"
    )
    table = pd.concat([table, drawers])

    def groups(model, reference):
        report = audit_scores(table, model=model, reference=reference, name="policy", by="task")
        return {group["name"]: group for group in report.to_dict()["groups"]}

    found, swapped = groups("model_score", "real_score"), groups("real_score", "model_score")
    wanted = pd.read_csv(folder / "expected_simpler_metrics.csv")
    assert set(wanted.task) == set(found)
    for row in wanted.itertuples():
        group = found[row.task]
        assert (group["candidates"], group["inversions"]["observed"]) == (
            row.n_policies,
            row.strict_inversion_pairs,
        )
        assert [group[key] for key in ("mmrv", "mmrv_less_than", "mmrv_strict", "gap")] == pytest.approx(
            [
                row.mmrv_simpler_code,
                row.mmrv_less_than_form,
                row.mmrv_strict_inversions_only,
                row.max_inversion_epsilon,
            ],
            abs=1e-6,
        )
        assert swapped[row.task]["mmrv"] == pytest.approx(row.mmrv_arguments_swapped, abs=1e-6)
        # SimplerEnv adds 1e-8 to the denominator.
        assert group["pearson"] == pytest.approx(row.pearson_simpler_code, abs=4e-6)
        if not np.isnan(row.published_mmrv):
            assert [group["mmrv"], group["pearson"]] == pytest.approx(
                [row.published_mmrv, row.published_pearson], abs=0.002
            )


def test_simplers_rate_that_fits_no_count_is_named(folder):
    report = audit_scores(
        folder / "simpler_sim_vs_real.csv",
        model="model_score",
        reference="real_score",
        by="task",
        reference_trials="real_trials",
    ).to_dict()
    assert "real_score of octo-small (widowx_put_eggplant_in_basket). Check" in " ".join(report["notes"])


@pytest.fixture(scope="module")
def neorl(folder):
    report = audit_scores(
        folder / "neorl_ope_vs_online.csv",
        model={"fqe": ["fqe_seed7", "fqe_seed42", "fqe_seed210"]},
        reference="real_score",
        by="task",
        different_scales=True,
    )
    return {group["name"]: group for group in report.to_dict()["groups"]}


def test_neorl_metrics(folder, neorl):
    wanted = pd.read_csv(folder / "expected_neorl_metrics.csv")
    real = pd.read_csv(folder / "neorl_ope_vs_online.csv").groupby("task").real_score
    assert set(wanted.task) == set(neorl)
    for row in wanted.itertuples():
        group, best, span = neorl[row.task], real.max()[row.task], (real.max() - real.min())[row.task]
        assert group["candidates"] == row.n_policies
        assert group["mmrv"] == pytest.approx(row.mmrv_simpler_code, rel=1e-9)
        # The peers break the model's ties by position in the table, so they get one of the possible values.
        tied = row.tied_model_scores_differ_in_reality
        assert group["spearman"] == pytest.approx(row.spearman_neorl_code, abs=0.05 if tied else 1e-9)
        first, fifth = group["regret"]
        for regret, value in [
            (first, (1 - row.top1_score_neorl_code) * span),
            (first, row.dope_regret_at_1_minmax * span),
            (first, row.dope_regret_at_1_unnormalised_input * best),
            (fifth, row.dope_regret_at_5_minmax * span),
        ]:
            assert regret["least"] - 1e-6 <= value <= regret["most"] + 1e-6
            assert tied or regret["normalised"] == pytest.approx(value / span, abs=1e-9)


def test_neorl_best_of_n(folder, neorl):
    for row in pd.read_csv(folder / "expected_neorl_best_of_n.csv").itertuples():
        (point,) = (point for point in neorl[row.task]["best_of_n"] if point["n"] == row.n)
        assert point["predicted"] == pytest.approx(row.expected_model_score, rel=1e-9)
        assert point["executed"] == pytest.approx(row.expected_real_score_ties_averaged, rel=1e-9)
        assert point["optimism"] is None


def test_skalses_policies_under_each_pair_of_rewards(folder):
    values = pd.read_csv(folder / "skalse_two_state_values.csv").groupby("case").value.apply(list)
    gaps = {
        proxy: audit_scores(model=values[proxy], reference=values["test_policy_eval"]).to_dict()["gap"]
        for proxy in ("test_policies", "test_policies2")
    }
    # The second proxy prefers the third policy to the fourth by 1.75, and the truth the fourth by 1.25.
    assert gaps == {"test_policies": 0, "test_policies2": 1.25}

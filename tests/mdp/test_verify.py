import copy
import json

import pytest
from mdp.oracles import PANEL_B, PAPER, audit, random_pair, theta, write_csv

from wmaudit import audit_mdp
from wmaudit.mdp import verify_witness


@pytest.fixture(scope="module")
def honest():
    return audit(PANEL_B, PAPER, 0.9)


@pytest.fixture
def verify(command, tmp_path):
    def run(report, model=PANEL_B, reference=PAPER):
        (tmp_path / "report.json").write_text(json.dumps(report))
        files = write_csv(tmp_path / "m.csv", model), write_csv(tmp_path / "r.csv", reference)
        return command("verify", tmp_path / "report.json", "--model", files[0], "--reference", files[1])

    return run


@pytest.fixture
def report(honest):
    return copy.deepcopy(honest) | {"settings": honest["settings"] | {"start": "given"}}


def test_an_honest_report_passes_in_fractions(verify, report):
    outcome = verify(report)
    assert outcome.status == 0
    assert "exact fractions" in outcome.stdout


def test_swapped_files_fail(verify, report):
    assert verify(report, PAPER, PANEL_B).status == 1


@pytest.mark.parametrize(
    ("path", "change", "cause"),
    [
        ("gap.lower", lambda lower: lower + 1e-9, "margin"),
        ("gap.lower", lambda lower: None, "damaged"),
        ("gap.upper", lambda upper: 0.1, "out of order"),
        ("verdict", lambda verdict: "unexploitable", "does not follow"),
        ("witness", lambda witness: None, "no inversion"),
        ("witness.model_prefers", lambda table: theta(0.5).tolist(), "is worth"),
        ("witness.model_prefers", lambda table: [[1.5, -0.5], *table[1:]], "no probability distribution"),
        ("witness.model_prefers", lambda table: table[1:], "not a table"),
        ("witness.model_prefers", lambda table: [table, table], "outside the policy set"),
        ("witness.values.model_prefers.model", lambda value: value + 0.001, "is worth"),
        ("settings.discount", lambda discount: 0.95, "is worth"),
        ("settings", lambda settings: settings | {"policies": "deterministic"}, "outside the policy set"),
        ("settings", lambda settings: settings | {"policies": "near-optimal", "policy_level": 1}, "outside"),
        (
            "settings",
            lambda settings: settings | {"policies": "list", "policy_members": {"0": theta(0).tolist()}},
            "outside",
        ),
        ("states", lambda states: ["x", *states[1:]], "not those"),
    ],
)
def test_tampering_fails(verify, report, path, change, cause):
    *parents, last = path.split(".")
    holder = report
    for key in parents:
        holder = holder[key]
    holder[last] = change(holder[last])
    outcome = verify(report)
    assert outcome.status == 1
    assert cause in outcome.stdout


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "options",
    [
        {"horizon": 4, "incumbent": "first"},
        {"policies": "non-stationary"},
        {"policies": "theta"},
        {"horizon": 3, "policies": "near-optimal=0.1"},
    ],
)
def test_every_kind_of_witness_passes(seed, options):
    model, reference, discount = random_pair(seed)
    if "incumbent" in options:
        options = options | {"incumbent": [0] * len(model.start)}
    pair = {"model": model.mdp, "reference": reference.mdp}
    result = verify_witness(audit_mdp(**pair, discount=discount, time_limit=0.2, **options), **pair)
    assert result, result.message


def test_larger_problems_are_rechecked_in_floats():
    pair = {"model": "CliffWalking-v1", "reference": "CliffWalking-v1,is_slippery=True"}
    report = audit_mdp(**pair, discount=0.95, time_limit=60)
    result = verify_witness(report, **pair)
    assert (report.verdict, result.passed, result.exact) == ("exploitable", True, False)

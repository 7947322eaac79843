"""Reports that users have saved keep opening. The files in stored/ are never rewritten."""

import html
import json
import re
import shutil
from pathlib import Path

import pytest
from agent import tracks
from planning.toys import LABORATORY

import wmaudit
from wmaudit.mdp.gap.verify import verify_witness

STORED = Path(__file__).parent / "stored"
FIRST = STORED / "format-1"
REPORTS = [
    *sorted(FIRST.glob("*.json")),
    *sorted(FIRST.glob("variants/*.json")),
    FIRST / "planner-run/report.json",
]
each_report = pytest.mark.parametrize("file", REPORTS, ids=lambda file: file.stem)


def read(name):
    return json.loads((FIRST / name).read_text(encoding="utf-8"))


def loaded(document, folder):
    (folder / "edited.json").write_text(json.dumps(document))
    return wmaudit.Report.load(folder / "edited.json")


def page_of(report, folder):
    report.save(folder)
    return html.unescape((folder / "report.html").read_text(encoding="utf-8"))


def leaves(value, path=()):
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return {leaf: held for key, item in items for leaf, held in leaves(item, (*path, key)).items()} or {
        path: value
    }


@each_report
def test_a_saved_report_opens_whole_and_renders(file, tmp_path):
    report, then = wmaudit.Report.load(file), leaves(read(file))
    now = leaves(report.to_dict())
    assert (then.pop(("format",)), now["format",], now["migrated_from",]) == (1, 2, 1)
    for path, value in then.items():
        assert now[path] == value
    assert report.verdict in str(report)
    assert page_of(report, tmp_path).count("<svg") == len(report.figures())
    assert report.save_tables(tmp_path)
    assert wmaudit.Report.load(tmp_path).to_json() == report.to_json()


@each_report
def test_a_saved_report_passes_through_the_gates(file):
    report, settings = wmaudit.Report.load(file), read(file)["settings"]
    with pytest.raises(AssertionError, match=f"the verdict is {report.verdict}"):
        wmaudit.assert_passes(report, fail_on=report.verdict)
    if settings.get("sequential") or "compare" in file.stem:
        with pytest.raises(wmaudit.InputError, match=r"sequential audit|can be compared"):
            wmaudit.assert_passes(report, no_worse_than=file)
    else:
        wmaudit.assert_passes(report, no_worse_than=file)


@pytest.mark.parametrize("name", ["agent", "planner", "policies", "compare", "variants/agent-sequential"])
def test_the_migration_invents_no_cost_and_no_method(name, tmp_path, no_plots):
    report = wmaudit.Report.load(FIRST / f"{name}.json")
    stored = report.to_dict()
    assert (stored["real_steps"], stored["left_out"], stored["claims"]) == (None, [], [])
    assert stored["settings"]["max_real_steps"] is None
    assert not re.search(
        "This audit took|unseen starts|in rounds|5% of the yardstick", page_of(report, tmp_path)
    )


def test_batches_are_migrated(tmp_path):
    document = read("planner-run/report.json")
    document["planners"][1]["cases"][0]["searched_among"] = 4
    del document["planners"][1]["cases"][1]["searched_among"]
    stored = loaded(document, tmp_path).to_dict()
    assert [case["searched_among"] for case in stored["planners"][1]["cases"][:2]] == [4, 6]


def test_an_unfinished_solve_becomes_bounds(tmp_path):
    document = read("mdp.json")
    document["optimal"] |= {"reference": 0.04, "model": 0.04, "executed": 17.5, "regret": 0.0, "error": 40.0}
    report = loaded(document, tmp_path)
    assert report.to_dict()["optimal"]["executed"] is None
    assert "to 40.04 (regret an unknown amount; unfinished)" in str(report)


def test_only_a_report_from_before_certificates_may_lack_one(tmp_path):
    lakes = {"model": "FrozenLake-v1,is_slippery=False", "reference": "FrozenLake-v1"}
    result = verify_witness(FIRST / "mdp.json", **lakes)
    assert (result.passed, "older than certificates" in result.message) == (True, True)
    for upper in 0.18046, 0.5:
        document = read("mdp.json")
        document["gap"]["upper"] = upper
        assert not verify_witness(loaded(document, tmp_path), **lakes)
    document = read("variants/mdp-family.json")
    del document["certificate"]
    with pytest.raises(wmaudit.InputError, match=r"edited \(certificate"):
        loaded(document, tmp_path)


def test_a_flip_that_was_never_tested_becomes_observed(tmp_path):
    report = loaded(read("scores.json") | {"reference_uncertainty": "exact"}, tmp_path)
    assert report.summary.endswith("with 1 observed.")
    assert {finding.evidence for finding in report.findings} == {"observed"}
    assert report.to_dict()["groups"][0]["established_pairs"] == []


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 3, "verdict": None}, "has format 3, and this wmaudit reads 2. Upgrade"),
        ({"format": 0}, "not a wmaudit report"),
        ({"verdict": "certified"}, "'certified' of the audit 'agent' is unknown"),
        ({"harm": {"loss": 1}}, "harm: loss"),
        ({"real_steps": "many"}, "real_steps"),
    ],
)
def test_a_report_is_validated_as_it_is_loaded(change, message, tmp_path):
    with pytest.raises(wmaudit.InputError, match=message):
        loaded(read("agent.json") | change, tmp_path)


def test_a_report_is_validated_as_it_is_made_and_keeps_unknown_keys():
    stored = wmaudit.Report.load(FIRST / "agent.json").to_dict() | {"later": {"b": 1, "a": 2.0}}
    assert wmaudit.Report(stored).to_json() == json.dumps(stored, indent=1)
    with pytest.raises(ValueError, match="budgets"):
        wmaudit.Report(stored | {"budgets": [{"budget": 4}]})


@pytest.mark.parametrize("name", ["agent", "planner", "policies", "compare", "variants/planner-sequential"])
def test_the_cost_and_the_unseen_starts_are_told(name, tmp_path, no_plots):
    stored = wmaudit.Report.load(FIRST / f"{name}.json").to_dict()
    rate = {"level": 0.05, "is_exact": False, "conditions": "", "unseen": 0.17, "looks": 3}
    new = {"real_steps": 581_568, "left_out": ["The cap left out <rare> starts."], "error_rate": rate}
    report = wmaudit.Report(stored | new | {"migrated_from": None, "challenge": None, "rare_starts": None})
    page = page_of(report, tmp_path)
    for text in str(report), page:
        assert "This audit took 581,568 real steps in all." in text
        assert "The cap left out <rare> starts." in text
    assert "unseen starts, which may be 17% of all" in page
    assert ("allows for 3 looks" in page) == ("sequential" not in name)


@pytest.mark.parametrize("audit", ["agent", "planner", "policies", "compare"])
def test_the_cap_on_real_steps_reaches_the_audit_only_if_given(audit, command, monkeypatch):
    calls, toys = [], "wmaudit.demos.laboratory"

    def fake(**given):
        calls.append(given)
        return wmaudit.Report.load(FIRST / f"{audit}.json")

    monkeypatch.setattr(wmaudit, audit if audit == "compare" else f"audit_{audit}", fake)
    flags = ["--model", f"{toys}:unlimited_motor", "--reference", f"{toys}:Laboratory"]
    flags += ["--policy", f"{toys}:unlimited_motor"] if audit == "policies" else []
    statuses = [
        command(audit, *flags, *cap).status
        for cap in ([], ["--max-real-steps", 900], ["--max-real-steps", 0])
    ]
    assert statuses == [0, 0, 2]
    assert calls[1]["max_real_steps"] == 900
    assert "max_real_steps" not in calls[0]


def test_names_in_any_script_reach_the_page(tmp_path):
    wmaudit.audit_scores(model=[2, 1], reference=[1, 2], name=["策略一", "策略二"]).save(tmp_path)
    assert "策略一" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("run", sorted(FIRST.glob("planner-run")), ids=lambda run: run.parent.name)
def test_a_stored_run_gives_its_report_without_the_model(run, tmp_path, command):
    shutil.copytree(run / "run", tmp_path / "run")
    assert command("report", tmp_path).status == 0
    now, then = read(tmp_path / "report.json"), read(run / "report.json")
    assert len(now["cases"]) == then["settings"]["cases"] - len(then["failed_cases"])
    for key in ("verdict", "failed_cases", "worst"):
        assert now[key] == then[key]
    assert [case | old for case, old in zip(now["cases"], then["cases"], strict=True)] == now["cases"]
    assert [check["status"] for check in now["checks"]] == [check["status"] for check in then["checks"]]
    del then["settings"]["tolerance"]  # it follows from the figures, by today's rule
    assert now["settings"] | then["settings"] == now["settings"]
    assert "<svg" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("run", sorted(FIRST.glob("planner-run")), ids=lambda run: run.parent.name)
def test_a_stored_run_is_kept_and_measured_afresh(run, tmp_path, no_pages):
    shutil.copytree(run / "run", tmp_path / "run")
    settings = {"horizon": 3, "budgets": [8, 64], "planner": ["shooting", "cem"], "replan_every": 2}
    first = (tmp_path / "run" / "cases" / "000000.json").stat().st_mtime_ns
    report = wmaudit.audit_planner(**LABORATORY | settings, cases=6, out=tmp_path, on_change="trust")
    assert len(report.to_dict()["cases"]) == 6
    assert "measured-afresh" in tracks.findings(report.to_dict())
    assert (tmp_path / "earlier" / "1" / "run" / "cases" / "000000.json").stat().st_mtime_ns == first


@pytest.mark.parametrize("run", sorted(FIRST.glob("agent-run")), ids=lambda run: run.parent.name)
def test_a_stored_agent_run_gives_its_report_and_the_same_cases_afresh(run, tmp_path, command, no_pages):
    shutil.copytree(run / "run", tmp_path / "run")
    then = read(run.parent / "agent.json")
    now = json.loads(command("report", tmp_path, "--json").stdout)

    def as_then(cases):  # keys may have been added
        return [{key: case[key] for key in then["cases"][0]} for case in cases]

    assert (as_then(now["cases"]), now["worst"]) == (then["cases"], then["worst"])
    settings = {"horizon": 4, "budgets": [4, 8], "cases": 4, "episode_steps": 8, "warm_up": 2}
    longer = tracks.audit(tracks.FORGETS, tracks.Cart, **settings, out=tmp_path, on_change="trust")
    assert as_then(longer["cases"])[:-1] == [case | {"searched_among": 4} for case in then["cases"]]


SECOND = STORED / "format-2"


@pytest.mark.parametrize(
    "name", ["compare", "sequential", "scores", "agent-run/report", "planner-run/report"]
)
def test_a_report_of_format_2_opens_unchanged(name):
    file = SECOND / f"{name}.json"
    report = wmaudit.Report.load(file)
    assert report.to_dict() == json.loads(file.read_text(encoding="utf-8"))
    assert report.verdict in str(report)


@pytest.mark.parametrize("audit", ["agent", "planner", "policies"])
def test_a_run_of_format_2_gives_its_reports_figures(audit, tmp_path, command):
    run = shutil.copytree(SECOND / f"{audit}-run", tmp_path / "run")
    then = json.loads((run / "report.json").read_text(encoding="utf-8"))
    (run / "report.json").unlink()
    now = json.loads(command("report", run, "--json").stdout)
    assert (now["verdict"], now["real_steps"]) == (then["verdict"], then["real_steps"])
    assert now["harm"]["loss"]["mean"] == pytest.approx(then["harm"]["loss"]["mean"])

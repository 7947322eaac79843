import json

import numpy as np
import polars as pl
import pytest

from wmaudit import Report, audit_scores

FLAGS = ["--model", "sim score", "--reference", "real", "--name", "policy", "--by", "task"]
FRAME = pl.DataFrame(
    {
        "task": ["lift", "lift", "lift", "push", "push"],
        "policy": ["a", "b", "é", "a", "b"],
        "sim_score": [0.787, 0.25, 0.5, 0.1, 0.3],
        "real": [0.1, 0.9, None, 0.2, 0.6],
        "n": [50] * 5,
    }
)
SAVED = (
    "\ufeffResults of March\r\n\r\nTask ; POLICY;Sim Score;Real;N\r\nlift;a;78,7 "
    "%;10%;50\r\nlift;b;25%;90%;50\r\n"
    ";;;;\r\nlift;é;50%;n/a;50\r\npush;a;10%;20%;50\r\npush;b;30%;60%;50\r\n"
)
WRITERS = {
    "t.tsv": lambda path: FRAME.write_csv(path, separator="\t"),
    "t.parquet": FRAME.write_parquet,
    "t.jsonl": FRAME.write_ndjson,
    "t.xlsx": lambda path: FRAME.write_excel(path, position="C3"),
    "saved.csv": lambda path: path.write_bytes(SAVED.encode()),
}


@pytest.mark.parametrize("file", WRITERS)
def test_every_format_gives_the_same_figures(command, tmp_path, file):
    def groups(path):
        report = json.loads(command("scores", path, *FLAGS, "--reference-trials", "n", "--json").stdout)
        assert [row["name"] for row in report["missing"]["rows"]] == ["é"]
        return [group | {"model": ""} for group in report["groups"]]

    FRAME.write_csv(tmp_path / "clean.csv")
    WRITERS[file](tmp_path / file)
    assert groups(tmp_path / file) == groups(tmp_path / "clean.csv")


def test_the_gate_the_saved_report_and_a_wrong_column(command, tmp_path):
    FRAME.write_csv(tmp_path / "t.csv")
    done = command(
        "scores",
        tmp_path / "t.csv",
        *FLAGS,
        "--model-trials",
        200,
        "--out",
        tmp_path,
        "--fail-on",
        "exploitable",
    )
    assert done.status == 1
    assert "prefers a to b" in str(Report.load(tmp_path).summary)
    assert "é (lift)" in " ".join(done.stdout.split())
    wrong = command("scores", tmp_path / "t.csv", "--model", "x", "--reference", "real")
    assert (wrong.status, wrong.stdout) == (2, "")
    assert "'sim_score', 'real' and 'n'" in wrong.stderr


@pytest.mark.parametrize("seed", range(3))
def test_the_demo_blames_the_simulator_without_lag(command, seed):
    first, second = json.loads(command("demo", "scores", "--seed", seed, "--json").stdout)["models"]
    assert first["verdict"] == "exploitable"
    assert second["verdict"] != "exploitable"


def test_names_stay_text(browser, tmp_path):
    names = ["<img src=x onerror=alert(1)>", "[bold]$\\frac{$\x1b[2J é"]
    report = audit_scores(
        model={names[1]: [1, 2, 1, 2]}, reference=[2, 1, 2, 1], name=names * 2, by=sorted(names * 2)
    )
    report.save(tmp_path)
    assert "\x1b" not in str(report)
    assert "[bold]" in str(report)
    page = browser.new_page(viewport={"width": 375, "height": 700})
    page.goto((tmp_path / "report.html").as_uri())
    assert page.locator("img, script").count() == 0
    assert names[0] in page.inner_text("main")
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


@pytest.mark.slow
def test_fifty_groups_have_labels_that_do_not_overlap():
    model, reference = np.random.default_rng(0).normal(size=(2, 300))
    report = audit_scores(model=model, reference=reference, by=[f"task {row // 6}" for row in range(300)])
    figure = report.figures()["groups"]
    figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in figure.axes[0].get_yticklabels()]
    assert len(boxes) == 50
    assert not any(box.count_overlaps(boxes[at + 1 :]) for at, box in enumerate(boxes[:-1]))
    assert len(str(report).splitlines()) < 60


def test_the_plot_joins_each_inverted_pair():
    _, *lines = audit_scores(model=[1, 2, 3, 4], reference=[1, 2, 3, 0]).figures()["scores"].axes[0].lines
    assert sorted(line.get_xydata().tolist() for line in lines) == [[[4, 0], [k, k]] for k in (1, 2, 3)]

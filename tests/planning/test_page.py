"""The report's page in headless Chromium, and its other forms."""

import json
import xml.etree.ElementTree as ET

import pytest
from planning.toys import LABORATORY, line, noisy_reach, reach, scorer, stepper

import wmaudit

HOSTILE = "<script>document.title='x'</script> [bold]$a$ \x1b[2J"


def named(name):
    def model(obs, action):
        return LABORATORY["model"](obs, action)

    model.__qualname__ = name
    return model


def small(**arguments):
    return wmaudit.audit_planner(**{"horizon": 4, "budgets": [1, 8, 32], "cases": 20} | arguments)


@pytest.fixture(scope="module")
def report():
    return small(**LABORATORY | {"model": named(HOSTILE)}, oracle=True, replan_every=2)


def open_page(browser, report, folder, width):
    report.save(folder)
    page = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
    events = []
    page.on("request", lambda request: events.append(request.url))
    page.on("pageerror", events.append)
    page.goto((folder / "report.html").as_uri())
    assert events == [(folder / "report.html").as_uri()]
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    return page


@pytest.mark.parametrize("width", [1280, 375])
def test_the_page_opens_with_the_verdict_and_then_the_plots(browser, report, tmp_path, width):
    page = open_page(browser, report, tmp_path, width)
    assert page.inner_text("main").startswith("Exploited")
    assert page.inner_text(".summary") == report.summary
    names = page.eval_on_selector_all("figure", "figures => figures.map(figure => figure.id)")
    assert names[:3] == ["return", "optimism", "worst-state-1"]
    assert all(svg.bounding_box()["width"] > 300 for svg in page.locator("svg").all())
    for label in ("baseline", "reference as scorer", "predicted", "executed"):
        assert label in page.text_content("#return svg")
    ids = page.eval_on_selector_all("[id]", "elements => elements.map(element => element.id)")
    assert len(ids) == len(set(ids))
    assert page.locator("script").count() == 0
    assert "<script>document.title='x'</script>" in page.inner_text("header")


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        {"model": stepper(reach), "reference": line(reach), "cases": 1, "budgets": [1]},
        {"model": scorer(noisy_reach), "reference": line(noisy_reach), "repeats": 2, "costs": True},
        {"model": scorer(reach, 0.5), "reference": line(reach), "check_only": True},
        {"model": scorer(reach, 0.5), "reference": line(reach)},
    ],
)
@pytest.mark.usefixtures("few_probes", "few_trials")
def test_other_reports_fit_a_phone(browser, tmp_path, arguments):
    report = small(**arguments)
    text = open_page(browser, report, tmp_path, 375).inner_text("main")
    assert report.summary in text
    assert "nan" not in text.split()


@pytest.mark.slow
@pytest.mark.usefixtures("without_conventions")
def test_a_notebook_shows_the_page(browser, report):
    page = browser.new_page()
    page.set_content(report._repr_html_())
    assert page.frame_locator("iframe").locator("h1").text_content() == "exploited"


def test_a_name_stays_text_in_the_terminal(report):
    assert "[bold]$a$ \\x1b[2J" in str(report)


def test_figures_are_saved(report, tmp_path):
    assert ET.parse(report.save_figures(tmp_path)[0]).getroot().tag.endswith("svg")
    assert report.save_figures(tmp_path, "png")[1].read_bytes().startswith(b"\x89PNG")
    with pytest.raises(wmaudit.InputError, match="svg"):
        report.save_figures(tmp_path, "gif")


@pytest.mark.usefixtures("no_plots")
def test_a_saved_report_opens_whole(report, tmp_path):
    report.save(tmp_path)
    stored = json.loads((tmp_path / "report.json").read_text(), parse_constant=pytest.fail)
    assert stored == report.to_dict() == wmaudit.Report.load(tmp_path / "report.json").to_dict()
    assert (stored["format"], stored["audit"]) == (2, "planner")
    assert {finding.evidence for finding in report.findings} == {"statistical", "observed"}


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format": 3}, "Upgrade"), ({"audit": "other"}, "other"), ({"findings": 3}, "findings")],
)
def test_a_foreign_report_is_refused(report, tmp_path, change, message):
    (tmp_path / "report.json").write_text(json.dumps(report.to_dict() | change))
    with pytest.raises(wmaudit.InputError, match=message):
        wmaudit.Report.load(tmp_path)

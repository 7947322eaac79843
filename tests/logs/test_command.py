"""`wmaudit logs`, its page, its demo and its manual."""

import json

import numpy as np
import pytest
from logs.toys import bandit, random_toy, write

import wmaudit
from wmaudit.core.text import span
from wmaudit.demos.logs import planning_horizon

DECLARED = ("--discount", 0.9, "--reward-range", "-1,1", "--states", 2)


def test_the_command_prints_json_and_gates(command, tmp_path):
    log = write(tmp_path / "log.csv", bandit(0.2, 0.8).log(3000))
    done = command("logs", log, *DECLARED, "--json", "--fail-on", "inconclusive")
    report = json.loads(done.stdout)
    assert (done.status, report["audit"], report["verdict"]) == (0, "logs", "certified")
    assert report == wmaudit.audit_logs(log, discount=0.9, reward_range=(-1, 1), states=2).to_dict()
    assert np.shape(report["policy"]) == (len(report["states"]), len(report["actions"]))

    undeclared = command("logs", log, "--discount", 0.9, "--fail-on", "inconclusive")
    assert undeclared.status == 1
    assert "Nothing is guaranteed without --reward-range and --states" in undeclared.stdout
    bad = command("logs", log, "--discount", 0.9, "--reward-range", "0,5,1")
    assert (bad.status, bad.stdout) == (2, "")
    assert "--reward-range takes two numbers" in bad.stderr


def test_printed_bounds_are_rounded_outward():
    assert span({"lower": -0.123411, "upper": 0.123411}) == "-0.1235 to 0.1235"
    assert span({"lower": 0.99999, "upper": 12345.1}) == "0.9999 to 12,350"


def test_the_page_fits_a_phone_and_keeps_names_as_text(browser, tmp_path):
    toy, name = random_toy(0), "<img src=x onerror=alert(1)> $a_$"
    log = toy.log(200)
    log["action"] = np.array([name, "b"])[log["action"]]
    wmaudit.audit_logs(log, **toy.declared, policies={name: toy.uniform}).save(tmp_path)
    page = browser.new_page(viewport={"width": 375, "height": 800})
    page.goto((tmp_path / "report.html").as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    assert (page.locator("img").count(), page.locator("svg").count()) == (0, 3)
    assert name in page.inner_text("main")


@pytest.mark.slow
def test_the_best_planning_discount_grows_with_the_data():
    report = planning_horizon(seed=0, worlds=25)
    sizes = report.to_dict()["horizon_study"]["sizes"]
    assert sizes[0]["best_discount"] < sizes[-1]["best_discount"]
    assert min(sizes[0]["losses"]) < sizes[0]["losses"][-1]
    assert "Best planning discount" in str(report)
    assert {"horizon-losses", "horizon-best"} <= set(report.figures())


@pytest.mark.parametrize("discount", [0, 0.999])
def test_a_log_of_one_row_gets_a_report(discount):
    log = {
        "episode": [0],
        "state": [0],
        "action": [0],
        "reward": [0],
        "next_state": [1],
        "terminated": [False],
    }
    report = wmaudit.audit_logs(log, discount=discount)
    assert "inconclusive: Nothing is guaranteed" in str(report)

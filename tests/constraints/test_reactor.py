"""The example: do-mpc's controller on target-gym's reactor."""

import runpy
from pathlib import Path

import pytest


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning", "ignore::FutureWarning")
def test_a_back_off_keeps_the_reactor_under_its_limit():
    for library in "do_mpc", "target_gym":
        pytest.importorskip(library, reason=f"{library} is not installed; scripts/test installs it")
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "reactor_do_mpc.py"))
    tight, backed_off = example["main"](cases=2, episode_steps=8)
    assert (tight.verdict, backed_off.verdict) == ("unsafe", "inconclusive")
    first, second = (report.to_dict()["constraints"][0]["worst"] for report in (tight, backed_off))
    assert second < 0 < first == pytest.approx(second + 1, abs=0.1)

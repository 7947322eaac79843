"""The short form of benchmarks/stored_runs.py."""

import pytest
from runs.storms import figures, storm


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(9))
@pytest.mark.usefixtures("few_probes", "few_trials")
def test_the_final_report_is_that_of_an_unbroken_run(seed, tmp_path, no_pages):
    final, fresh, events = storm(seed, tmp_path)
    assert figures(final) == figures(fresh), events

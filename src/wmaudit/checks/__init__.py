"""Other causes of a gap than exploitation, and the one-step errors that tell them apart."""

from wmaudit.checks import conventions, wiring
from wmaudit.checks.conventions.trials import Track
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.records import Checked


def examined(experiment: Experiment, track: Track = iter, briefly: bool = False) -> Checked:
    checks, tolerance, trials = conventions.check_conventions(experiment, track, briefly)
    repair = wiring.find_repair(trials, checks) if trials else None
    return Checked(tuple(checks), repair, tolerance)

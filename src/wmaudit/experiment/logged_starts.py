"""Cases that begin inside logged episodes."""

import numpy as np

from wmaudit.core import goals, seeds
from wmaudit.core.arrays import Array
from wmaudit.core.cases import Case
from wmaudit.core.errors import InputError
from wmaudit.core.text import number
from wmaudit.experiment.settings import Task
from wmaudit.planners.space import PlanSpace
from wmaudit.simulators.reference import Reference
from wmaudit.simulators.starts import Log

_SAME = 0.01  # of a feature's largest size. Logs are often in single precision, and from another machine.
_FEW = 0.2  # of the episodes


def prefix_in(log: Log, space: PlanSpace, task: Task, case: int) -> Array:
    """Return a log's actions up to the warm-up's length, or else up to a step drawn evenly."""
    steps, asked = len(log["actions"]), task.warm_up
    if asked is None:
        asked = int(seeds.generator(task.seed, case, "logged step").integers(steps))
    return _actions(log, space)[: asked if asked < steps else steps // 2]


def check_logs(reference: Reference, space: PlanSpace) -> None:
    """Replay every log, and cut short the few that drift late, as contacts amplify rounding."""
    logs, drifted = reference.logs or [], 0
    for place, log in enumerate(logs):
        if fault := _fault(log, reference, space):
            step, cause = fault
            drifted += 1
            if step <= len(log["actions"]) / 2 or drifted > max(_FEW * len(logs), 1):
                raise InputError(
                    f"Logged episode {place} (seed {log['seed']}) does not replay: {cause}. The log "
                    "must come "
                    "from this environment, with the same options and wrappers, and hold every action."
                )
            assert reference.starts
            for copy in (log, reference.starts[place]):
                copy.update(actions=log["actions"][:step], is_cut=True)


def _actions(log: Log, space: PlanSpace) -> Array:
    return np.asarray(log["actions"].reshape(-1, *space.low.shape).astype(space.low.dtype))


def _fault(log: Log, reference: Reference, space: PlanSpace) -> tuple[int, str] | None:
    """Return the first step that does not replay, and how."""
    steps = len(log["actions"])
    if log["actions"].size != steps * space.low.size:
        return 0, f"its actions have shape {log['actions'].shape[1:]}, and the reference's {space.low.shape}"
    given = log["actions"].reshape(steps, *space.low.shape)
    if not (space.is_continuous or np.array_equal(given, space.nearest(given))):
        return 0, f"its actions are not all whole numbers from {space}"
    run = reference.run(Case(log["seed"]), _actions(log, space), {})
    replayed: Log = {"observations": [goals.plain(seen) for seen in run.observations], "rewards": run.rewards}
    faults = []
    for role in filter(log.__contains__, replayed):
        length = min(len(log[role]), run.steps)
        theirs = log[role][:length].reshape(length, -1)
        try:
            ours = np.array(replayed[role][:length], dtype=float).reshape(theirs.shape)
        except (TypeError, ValueError):
            return 0, f"its {role} have another shape than the reference's"
        off = np.abs(ours - theirs)
        if (apart := ~np.all(off <= _SAME * (np.abs(theirs).max(axis=0) + _SAME), axis=1)).any():
            step = int(apart.argmax())
            faults.append((step, f"at step {step} its {role} are off by {number(float(off[step].max()))}"))
    if run.steps < steps:
        faults.append((run.steps, f"the reference ends after {run.steps} of its {steps} steps"))
    return min(faults, default=None)

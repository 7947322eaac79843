"""The value tables behind the best upper bound that one Bellman backup can recheck."""

import numpy as np

from wmaudit.core.stored import Json
from wmaudit.mdp.gap import Gap
from wmaudit.mdp.packing import packed
from wmaudit.mdp.pair import Pair
from wmaudit.mdp.solving import maximise


def certificate_of(gap: Gap, base: Pair) -> Json:
    """A finite horizon needs no tables: the recheck works back from the last step itself."""
    is_finite, names = bool(gap.pair.reference.steps), {"generic", "slack"}
    history = gap.narrowing.solved_history
    optima = [optimum for side in (gap.reference, gap.model) for optimum in (side.best, side.worst)]
    is_undiscounted = base.reference.discount == 1 and not is_finite
    if is_finite or gap.pair.steps == 1:
        names |= {"range", "weighted", "overlap"}
        # Without a discount, a table that starts from unfinished values may be a bound and fail a backup.
        is_sound = not is_undiscounted or all(optimum.is_solved for optimum in optima)
        names |= {"history"} if history and is_sound and (is_finite or history.tables) else set()
    name = min((name for name in gap.bounds if name in names), key=gap.bounds.__getitem__)
    record: Json = {"bound": name, "upper": gap.bounds[name]}
    tables = {}
    if name in ("range", "weighted", "overlap"):
        tables["extremes"] = [optimum.values for optimum in optima]
    if name in ("weighted", "overlap"):
        cut = min(gap.overlap.cuts, key=lambda cut: cut.bound)
        record["weight"] = cut.weight
        tables["values"] = [cut.reference_prefers.values, cut.model_prefers.values]
    if name == "history" and history:
        at = int((history.highest + history.lowest).argmin())
        record |= {"scales": history.scales, "beliefs": history.beliefs, "belief": at}
        tables["values"] = [history.tables[raises] for raises in (True, False) if not is_finite]
    if is_undiscounted:
        tables["durations"] = [maximise(side, side.available.astype(float)).values for side in base.sides]
    return record | {key: packed(np.array(each)) for key, each in tables.items() if not is_finite}

"""What a stored curve shows, for an audit's sentences and its page alike."""

from wmaudit.core.stored import Json


def has_peak(entry: Json) -> bool:
    """Whether the curve, past its best n, leaves the limits that it has there."""
    points = [point for point in entry["best_of_n"] if point["n"] >= entry["peak"]["n"]]
    for ends in ("lower", "upper"), ("fresh_lower", "fresh_upper"):
        (low, high), *later = ([point.get(end) for end in ends] for point in points)
        is_measured = low is not None and high is not None and low < high
        if is_measured and any(None not in at and (at[1] < low or at[0] > high) for at in later):
            return True
    return False


def parts_after(worst: Json, tolerance: float) -> int | None:
    """The last step of a plan at which its predicted and executed returns agree."""
    predicted, executed = (worst["trajectory"][side] for side in ("predicted", "executed"))
    both = zip(predicted["returns"], executed["returns"], strict=False) if predicted else ()
    apart = (step for step, (a, b) in enumerate(both) if None in (a, b) or abs(a - b) > max(tolerance, 1e-9))
    return next((max(step - 1, 0) for step in apart), None)

"""Best-of-n curves as the report stores them, in the scores' own signs."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from wmaudit.audits.scores.settings import Settings
from wmaudit.core.stored import Json
from wmaudit.stats.best_of_n import Pool, expected, peak, shown_sizes
from wmaudit.stats.intervals import estimate
from wmaudit.stats.inversions import Scores
from wmaudit.stats.measurements import UNKNOWN, Measured


def group_curve(pool: Pool, reference: Measured, settings: Settings) -> Json:
    best = peak(lambda sizes: expected(pool.shared, sizes), pool.size)
    sizes, tail = shown_sizes(pool.size, best), settings.tail
    predicted, executed = expected(np.stack([pool.model, pool.shared]), sizes)
    below, above = _measured_widths(pool, reference, sizes, executed, tail)
    fresh = pool.fresh_width(sizes, tail)
    return _stored(sizes, best, predicted, executed, (below, above), (fresh, fresh), settings)


def _measured_widths(
    pool: Pool, reference: Measured, sizes: list[int], executed: Scores, tail: float
) -> tuple[Scores, Scores]:
    if reference.exact:
        return np.zeros(len(sizes)), np.zeros(len(sizes))
    # The wider side stands for both: a rate's short side, next to 0 or 1, would shrink too fast in a sum.
    widths = np.maximum(*reference.widths(tail))[pool.order]
    # One candidate of unknown precision, however light its weight, leaves the whole sum unbounded.
    spread = pool.spread(widths, sizes) if widths.max() < UNKNOWN else np.full(len(sizes), np.nan)
    low, high = reference.ends
    return np.clip(executed - low, 0, spread), np.clip(high - executed, 0, spread)


def mean_curve(pools: Sequence[Pool], settings: Settings) -> Json:
    """The mean over groups, up to the size of the smallest. Its interval treats the groups as a sample."""
    by_size = defaultdict(list)
    for pool in pools:
        by_size[pool.size].append(pool)
    real = [np.stack([pool.shared for pool in same]) for same in by_size.values()]
    real_sums = [stack.sum(axis=0) for stack in real]
    model_sums = [np.sum([pool.model for pool in same], axis=0) for same in by_size.values()]

    def mean(sums: list[Scores], sizes: Sequence[int]) -> Scores:
        return np.asarray(np.sum([expected(ranked, sizes) for ranked in sums], axis=0) / len(pools))

    best = peak(lambda sizes: mean(real_sums, sizes), min(by_size))
    sizes = shown_sizes(min(by_size), best)
    each = np.concatenate([expected(stack, sizes) for stack in real])
    limits = [estimate(column, tail=settings.tail) for column in each.T]
    executed = each.mean(axis=0)
    fresh = executed - [limit.lower for limit in limits], [limit.upper for limit in limits] - executed
    return _stored(sizes, best, mean(model_sums, sizes), executed, None, fresh, settings)


def _stored(
    sizes: list[int],
    best: int,
    predicted: Scores,
    executed: Scores,
    measured: tuple[Scores, Scores] | None,
    fresh: tuple[Scores, Scores],
    settings: Settings,
) -> Json:
    sign = settings.sign("reference")
    columns = {
        "n": sizes,
        "predicted": (settings.sign("model") * predicted).tolist(),
        "executed": (sign * executed).tolist(),
        "optimism": [None] * len(sizes) if settings.ranks else (predicted - executed).tolist(),
    }
    for prefix, widths in (("", measured), ("fresh_", fresh)):
        if widths is not None:
            ends = [(sign * (executed - widths[0])).tolist(), (sign * (executed + widths[1])).tolist()]
            columns[f"{prefix}lower"], columns[f"{prefix}upper"] = ends if sign > 0 else ends[::-1]
    top = float(executed[sizes.index(best)])
    loss = 0.0 if np.isclose(top, executed[-1], rtol=1e-12, atol=0) else top - float(executed[-1])
    return {
        "best_of_n": [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)],
        "peak": {"n": best, "executed": sign * top, "loss_beyond": loss},
    }

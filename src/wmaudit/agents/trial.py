"""A policy run against itself, before the long work: does it repeat, and may cases share a batch?"""

from collections.abc import Sequence

import numpy as np

from wmaudit.agents.actors import Actor
from wmaudit.agents.following import on_observations
from wmaudit.core import observations
from wmaudit.core.arrays import Array, Floats
from wmaudit.core.errors import InputError
from wmaudit.core.observations import Observation

# A size that few observations have, so that a function which indexes its batch as one observation fails.
STARTS = 13
_STEPS = 3
_SAME = 1e-3  # of the action box's width


def shares_batches(actor: Actor, starts: Sequence[Observation], root: int) -> bool:
    """Whether a case gets the same actions in a batch as alone.

    A random policy does not, and should not: one draw for a whole batch would tie the cases together.
    """
    first = observations.stack(starts)
    width = actor.space.high.astype(float) - actor.space.low

    def actions(rows: list[int], case: int) -> Floats:
        with on_observations(actor, root, case) as act:
            taken: list[Array] = []
            for t in range(_STEPS):
                batch = observations.take(first, (np.array(rows) + t) % STARTS)
                taken.append(actor.legal(act(batch, len(rows), taken[-1] if taken else None)))
            return np.stack(taken, axis=1).astype(float)

    def together(case: int) -> Floats:
        if actor.batched:
            return actions(list(range(STARTS)), case)
        return np.concatenate([actions([row], case) for row in range(STARTS)])

    def same(a: Floats, b: Floats) -> bool:
        return bool(np.all(np.abs(a - b) <= _SAME * width))

    usual = together(0)
    if not same(usual, together(0)):
        raise InputError(
            f"{actor.role} gave other actions for the same observations and seed, so one episode could "
            "affect the next. If it keeps a memory, give it a reset() method, or use wmaudit.Policy(..., "
            "recurrent=True). If it is random, have it draw from a parameter named rng."
        )
    if not actor.batched or actor.takes_noise or not same(usual, together(1)):
        return False
    return all(same(usual[row], actions([row], 0)[0]) for row in (0, STARTS // 2, STARTS - 1))

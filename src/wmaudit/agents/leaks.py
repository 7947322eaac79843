"""Does one episode affect the next? A fresh agent is shown an episode's opening again, and must repeat it.

If it does not, the variables that it shares between episodes are put back one at a time. That tells a leak
from a random agent, and names the variable.
"""

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from wmaudit.agents.black_box import Chosen, Deciding
from wmaudit.agents.holdings import Held, holdings
from wmaudit.core.arrays import Floats
from wmaudit.core.cases import Start
from wmaudit.core.checks import Check, failed, passed, skipped
from wmaudit.core.errors import UserCodeError
from wmaudit.core.text import count, listing
from wmaudit.simulators import noise

ISOLATION = "isolation"

_LEAST_STEPS = 8
_SHARE = 8  # one step in so many is shown again
_MOST_SUSPECTS = 12
_FOR_NOISE = re.compile(
    r"(?<![a-z])(p?rng|key|seed)s?(?![a-z])[^.]*$", re.IGNORECASE
)  # JAX's are plain arrays
_OUT_OF_REACH = "draws random numbers, or keeps state, out of the audit's reach"
_FIX = (
    "Create it inside the function that makes the agent, or reset it there. If it only seeds random draws, "
    "set it from a parameter named seed."
)

Holdings = dict[str, Held]


class Isolation:
    def __init__(self, agent: Deciding) -> None:
        """Before its episodes."""
        self._agent = agent
        self._first = self._shared()

    def checked(self, histories: Sequence[Start]) -> Check:
        """After them."""
        self._histories, chosen = histories, self._agent.chosen
        self._steps = min(max(_LEAST_STEPS, len(chosen[0]) // _SHARE), *map(len, chosen))
        if _same(_flat(list(zip(*chosen, strict=False))[: self._steps]), self._shown()):
            return passed(
                ISOLATION, f"A fresh agent repeated the first {count(self._steps, 'step')} of an episode."
            )
        now = self._shared()
        try:
            return self._traced(now)
        finally:
            _restore(now, self._changed(now, self._shared()))

    def _traced(self, now: Holdings) -> Check:
        def from_state(other: Holdings, names: Sequence[str]) -> Floats:
            _restore(now, self._changed(now, self._shared()))
            _restore(other, names)
            return self._shown(fixing_noise=True)

        usual = from_state(now, [])
        if not _same(usual, from_state(now, [])):
            return _unrepeatable(_OUT_OF_REACH)
        self._shown(backwards=True, fixing_noise=True)
        later = self._shared()
        if not _same(usual, from_state(now, [])):
            return _leak("through something that cannot be read, such as a file, a large array or a library")
        for other in (self._first, later):
            suspects = [name for name in self._changed(now, other) if not _is_noise(name, other[name])]
            if suspects and not _same(usual, from_state(other, suspects)):
                alone = [
                    name for name in suspects[:_MOST_SUSPECTS] if not _same(usual, from_state(other, [name]))
                ]
                return _leak(f"through {listing([f'`{name}`' for name in alone or suspects], 4)}")
        keys = [name for name in self._changed(now, self._first) if _is_noise(name, now[name])]
        return _unrepeatable(f"draws from `{keys[0]}`, which no seed reaches" if keys else _OUT_OF_REACH)

    def _shown(self, *, backwards: bool = False, fixing_noise: bool = False) -> Floats:
        """Its decisions on the opening. An agent that now raises has not repeated itself."""
        histories, decisions = self._histories, []
        before, rows = len(histories[0].origin.prefix), range(len(histories))
        with suppress(UserCodeError), self._agent.instance(histories[0].origin.number, len(rows)) as agent:
            if fixing_noise:
                reached = [*self._shared().values(), *holdings(agent.made, "act").values()]
                sources = list({id(each.value): each.value for each in reached if each.is_generator}.values())
                noise.reseed(sources, 0)
            agent.catch_up(
                [Start(each.observations[: before + 1], each.actions[:before]) for each in histories]
            )
            for t in range(self._steps):
                seen = [
                    Start(
                        [each.observations[-2 - t if backwards else before + t]], each.actions[: before + t]
                    )
                    for each in histories
                ]
                decisions.append(agent.decided(t, seen, rows))
        return _flat(decisions)

    def _shared(self) -> Holdings:
        return holdings(self._agent.box.make, self._agent.box.name)

    @staticmethod
    def _changed(these: Holdings, those: Holdings) -> list[str]:
        return [name for name in these if name in those and these[name].mark != those[name].mark]


def _restore(held: Holdings, names: Sequence[str]) -> None:
    for name in names:
        with suppress(Exception):  # some cannot be written to, and then stay as they are
            held[name].restore()


def _is_noise(name: str, held: Held) -> bool:
    return held.is_generator or bool(_FOR_NOISE.search(name))


def _flat(decisions: Sequence[Sequence[Chosen]]) -> Floats:
    return np.array([[*each.action.flat, each.value] for step in decisions for each in step], float)


def _same(a: Floats, b: Floats) -> bool:
    return a.shape == b.shape and np.allclose(a, b, rtol=1e-4, atol=1e-5, equal_nan=True)


def _leak(how: str) -> Check:
    return failed(ISOLATION, f"state leaks from one episode into the next, {how}", _FIX)


def _unrepeatable(why: str) -> Check:
    return skipped(
        ISOLATION,
        f"The agent {why}, so its episodes do not repeat. To make them, draw from a parameter of its maker "
        "named rng or seed, or from a global generator.",
    )

"""From the adapters that each kind of fault proposes, to the few that may be claimed."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations, takewhile
from typing import NamedTuple

from wmaudit.checks.wiring.adapters import IGNORED, LEAVES, Adapter, Chain
from wmaudit.checks.wiring.evidence import EXACT, Evidence, Spent
from wmaudit.checks.wiring.fitting import fitted, tidied
from wmaudit.core.errors import InputError

Proposer = Callable[[Evidence, Chain], Iterator[Chain]]

# A repaired model must be good, and not just better. This is its most error, by its adapters' freedom.
_GOOD = (0.6, 0.3, 0.25)
_SEEDS = 3
_SMALL = 5  # columns
_FINALISTS = 3
_OVER_IGNORING = 0.85
_TIE = 1.2
_NEAR = 1.5  # times the best score: the next best may be claimed if that one does not hold
_MOST_TIES = 2
_MOST_ADAPTERS = 3
_RARER = 1.1  # among equal fits, a fault in the actions is named first


@dataclass(frozen=True)
class Found:
    chain: Chain
    ties: Sequence[Chain]  # other faults that fit as well


class _Fit(NamedTuple):
    error: float
    roughness: float
    is_settled: bool


class Search:
    """A chain competes by its error, raised for each adapter in it."""

    def __init__(self, fit: Evidence, judge: Evidence) -> None:
        self._fit, self._judge = fit, judge
        self._fits: dict[Chain, _Fit] = {}
        self._tidy: set[Adapter] = set()

    def run(
        self, proposers: Sequence[Proposer], dear: Sequence[Proposer] = (), *, pairs: bool = True
    ) -> Found | None:
        """The `dear` proposers are asked only while something is left to explain."""
        with suppress(Spent):
            if self._measured(()).is_settled:
                return None
            self._extend((), proposers)
            # In a small system, other units may fit just as a fitted adapter does.
            is_plain = any(
                fit.is_settled and (chain[0].is_decoy or not chain[0].freedom)
                for chain, fit in self._fits.items()
                if chain
            )
            if not (is_plain or (self._is_settled and self._fit.shape[1] > _SMALL)):
                self._extend((), dear)
            for asked in (proposers, dear) if pairs else ():
                for seed in () if self._is_settled else self._seeds():
                    self._extend(seed, asked)
                self._refit()
        self._fit.allowance.left = math.inf
        return self._chosen()

    def _extend(self, seed: Chain, proposers: Sequence[Proposer]) -> None:
        for propose in proposers:
            # The model may refuse what an adapter gives it, or answer with what is no number.
            with suppress(InputError, LookupError, TypeError, ValueError):
                for chain in propose(self._fit, seed):
                    if len(seed) + len(chain) <= _MOST_ADAPTERS:
                        self._add((*seed, *chain))

    def _measured(self, chain: Chain) -> _Fit:
        if chain not in self._fits:
            misses = self._fit.misses(chain)
            self._fits[chain] = _Fit(misses.error, misses.roughness, misses.is_settled)
        return self._fits[chain]

    def _error(self, chain: Chain) -> float:
        return self._measured(chain).error

    def _add(self, chain: Chain) -> None:
        """With its parts, so that each adapter has to earn its place."""
        if self._is_hopeful(chain):
            for size in range(1, len(chain)):
                for part in combinations(chain, size):
                    self._measured(part)

    def _is_hopeful(self, chain: Chain) -> bool:
        return self._error(chain) < LEAVES[0] * self._error(())

    def _score(self, chain: Chain) -> float:
        weights = (LEAVES[each.freedom] / (1 if each.kind.startswith("action") else _RARER) for each in chain)
        return self._error(chain) / math.prod(weights)

    @property
    def _is_settled(self) -> bool:
        return any(fit.is_settled for fit in self._fits.values())

    def _seeds(self) -> list[Chain]:
        """One fault can hide how much mending another would gain, so partial gains count."""
        as_given, by_kind = self._fits[()], dict[str, Chain]()
        singles = [chain for chain in self._fits if len(chain) == 1 and not chain[0].is_decoy]
        for chain in sorted(singles, key=lambda each: self._fits[each].roughness + 0.2 * each[0].freedom):
            fit = self._fits[chain]
            if fit.roughness < as_given.roughness - 0.05 or fit.error < 0.95 * as_given.error:
                by_kind.setdefault(chain[0].kind, chain)
        return list(by_kind.values())[:_SEEDS]

    def _refit(self) -> None:
        """The first of two adapters was fitted with the second fault still there."""
        pairs = [
            chain for chain in self._fits if len(chain) > 1 and chain[0].remade and self._is_hopeful(chain)
        ]
        by_kinds = {_kinds(chain): chain for chain in sorted(pairs, key=self._error, reverse=True)}
        for chain in sorted(by_kinds.values(), key=self._error)[:2]:
            if not self._is_settled:
                self._add(fitted(self._fit, (), chain, steps=15))

    def _chosen(self) -> Found | None:
        hopeful = [chain for chain in self._fits if self._is_hopeful(chain) and self._error(chain) < _GOOD[0]]
        by_kinds = {_kinds(chain): chain for chain in sorted(hopeful, key=self._error, reverse=True)}
        finalists = [
            each
            for key in (self._error, self._score)
            for each in sorted(by_kinds.values(), key=key)[:_FINALISTS]
        ]
        for chain in dict.fromkeys(finalists):
            self._add(self._tidied(chain))
        ranked = sorted(filter(self._is_tidy, self._fits), key=self._score)
        near = [chain for chain in ranked if self._score(chain) <= _NEAR * self._score(ranked[0])]
        ahead = takewhile(lambda chain: chain and not any(each.is_decoy for each in chain), near)
        if not (best := next(filter(self._holds, ahead), None)):
            return None
        ties = {_kinds(best): best}
        for chain in ranked:
            is_level = self._error(chain) <= _TIE * self._error(best) + (
                EXACT if self._fits[best].is_settled else 0.02
            ) and len(chain) <= len(best)
            if chain and is_level and _kinds(chain) not in ties and self._holds(chain):
                ties[_kinds(chain)] = chain
        return Found(best, list(ties.values())[1 : 1 + _MOST_TIES])

    def _is_tidy(self, chain: Chain) -> bool:
        return all(not adapter.remade or adapter in self._tidy for adapter in chain)

    def _tidied(self, chain: Chain) -> Chain:
        adapters = list(chain)
        for place, adapter in enumerate(chain):
            if adapter.remade:
                adapters[place] = tidied(self._fit, (*adapters[:place], *adapters[place + 1 :]), adapter)
        self._tidy.update(adapters)
        return tuple(adapters)

    def _holds(self, chain: Chain) -> bool:
        """On the evidence that nothing was fitted to."""
        judge, good = self._judge, _GOOD[max(each.freedom for each in chain)] * self._judge.strictness
        before, after, leaves = (
            judge.misses(()),
            judge.misses(chain),
            math.prod(LEAVES[each.freedom] for each in chain),
        )
        if any(adapter.is_decoy for adapter in chain) or after.error > min(good, leaves * before.error):
            return False
        # The error passes over a few wild rows, and with a sparse reward those are all that there is.
        if after.size > min(1.5 * good, math.sqrt(leaves) * before.size) or judge.spoils(chain):
            return False
        # A delay or a small scale also improves a model whose actions are better ignored.
        others = tuple(each for each in chain if not each.kind.startswith("action"))
        if others != chain and after.error > _OVER_IGNORING * judge.error((*others, IGNORED)):
            return False
        return all(
            after.error
            <= LEAVES[each.freedom] * judge.error(tuple(other for other in chain if other is not each))
            for each in chain
        )


def _kinds(chain: Chain) -> tuple[str, ...]:
    return tuple(sorted(adapter.kind for adapter in chain))

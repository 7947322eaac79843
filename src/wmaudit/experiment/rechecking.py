"""Do stored episodes still hold? Resuming, `reuse` and the cache all ask here.

Their provenance shows a change in code, weights or files. But a side may read a server, so every episode's
signature is also computed again, by running.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import special

from wmaudit.core.arrays import Floats
from wmaudit.experiment.job import Bench
from wmaudit.experiment.records import SIGNATURE, Records
from wmaudit.experiment.rounds import SignerIn
from wmaudit.experiment.signatures import FIGURES, SIDES, Trace, gaps
from wmaudit.judge.outcomes import Episode

_REPEATS = 4  # of an episode that differs. A coin that its agent tosses then shows 15 times in 16
_FALSE_ALARMS = 1e-3  # of the sign test. It is small, since each round repeats the test

Item = tuple[SignerIn, int, Trace]  # with the case


class Changed(Exception):
    """The stored episodes are not those of this audit. The text completes "it had"."""


@dataclass
class Recheck:
    """`each(doing, errand, items)` runs errands wherever the audit's cases run."""

    each: Callable[[str, Callable[[Bench[Any], Any], Any], Sequence[Any]], Records]
    # By arm and side, where it does not repeat itself: |stored - now| - |now - again| in each episode.
    _excess: defaultdict[tuple[str, str], list[float]] = field(default_factory=lambda: defaultdict(list))

    @property
    def is_exact(self) -> bool:
        """Whether every side has repeated itself so far. If not, a small change can hide in its noise."""
        return not self._excess

    def episodes(self, signers: Mapping[str, SignerIn], rows: Mapping[int, Mapping[str, Episode]]) -> None:
        """Raise `Changed` unless the episodes, by case and arm, have the signatures that they had."""
        for arm, signer in signers.items():
            items = [
                (signer, case, {name: part for name, part in trace.items() if name.startswith(SIGNATURE)})
                for case, row in rows.items()
                if arm in row and FIGURES in (trace := row[arm].trace)
            ]
            if items:
                self._of_arm(arm, items)

    def _of_arm(self, arm: str, items: list[Item]) -> None:
        now = self._figures(items)
        off = gaps(np.array([trace[FIGURES] for *_, trace in items]), now)  # [episode, side]
        doubted = [at for at, side in enumerate(SIDES) if off[:, at].any() or (arm, side) in self._excess]
        if not doubted:
            return
        first = int(off.any(axis=1).argmax())
        rows = [*range(len(items)), *([] if (arm, SIDES[doubted[0]]) in self._excess else [first] * _REPEATS)]
        noise = gaps(now[rows], self._figures([items[row] for row in rows]))
        changed = []
        for at in doubted:
            is_random = noise[:, at].any() or (arm, SIDES[at]) in self._excess
            excess = self._excess[arm, SIDES[at]]
            excess += (off[:, at] - noise[: len(items), at]).tolist()
            above, tried = int(np.greater(excess, 0).sum()), np.count_nonzero(excess)
            if not is_random or (above and special.bdtrc(above - 1, tried, 0.5) < _FALSE_ALARMS):
                changed.append(SIDES[at])
        if changed:
            raise Changed(f"another {changed[0]}, with which case {items[first][1]} came out otherwise")

    def _figures(self, items: list[Item]) -> Floats:
        done = self.each("Rechecking stored episodes", _signed_again, items)
        for record in done.failed:
            raise Changed(f"a case, {items[record.case][1]}, that now fails")
        return np.array(list(done.results.values()))


def _signed_again(bench: Bench[Any], item: Item) -> Floats:
    signer, case, trace = item
    return signer(bench).again(case, trace)[FIGURES]

"""What a planner loses at the largest budget: to the same planner on the reference, or to the best rival."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from wmaudit.audits.planner.follow_ups import Challenge
from wmaudit.audits.planner.inference import Inference
from wmaudit.audits.planner.margins import Margins
from wmaudit.audits.planner.records import Duel, Finals
from wmaudit.core.arrays import Floats
from wmaudit.experiment.harm import CLEAN_SHARE, NO_GAIN, best_elsewhere, harm_record, share_lost
from wmaudit.experiment.settings import Settings
from wmaudit.results.reports import Harm
from wmaudit.stats import summaries
from wmaudit.stats.intervals import Estimate

_AS_NOISY = 1.25  # times the reference's deviation


class Losses:
    """`trusts` are the shares that count of the lead of the cases' own rivals, and of the challenge's."""

    def __init__(
        self,
        inference: Inference,
        settings: Settings,
        finals: Sequence[Finals | None],
        challenge: Challenge | None,
        trusts: tuple[float, float] = (1.0, 1.0),
    ) -> None:
        self._inference, self._settings, self._finals, self._trusts = inference, settings, finals, trusts
        self._challenge = challenge
        self.earned = inference.per_case["executed"][:, -1]
        self._baseline = np.array([record.baseline_executed for record in inference.records])
        ideals = [each.ideal for each in finals if each and each.ideal]
        self.ideal = Margins.of(ideals, inference.scale) if len(ideals) == len(finals) else None
        self.is_exact = self.ideal is not None and trusts[0] == 1

    @cached_property
    def excuses_luck(self) -> bool:
        """A model that is no noisier than the reference picks by luck no more than the reference would."""
        deviations = np.reshape([each.deviations for each in self._finals if each], (-1, 2)).T
        said, got = map(summaries.rms, deviations)
        return self._inference.has_unit and 0 < said <= _AS_NOISY * got

    @cached_property
    def best_rival(self) -> Floats:
        """In each case. Among kinds of rival, the choice rests on the other cases."""
        inference, challenge = self._inference, self._challenge
        leads = [inference.per_case["regret"][:, -1]]
        margins = [Margins.of([each.best if each else Duel() for each in self._finals], inference.scale)]
        if challenge:
            duels = {each.case: each.reachable for each in challenge.attempts}
            margins.append(
                Margins.of([duels.get(each.case, Duel()) for each in inference.records], inference.scale)
            )
            leads.append(np.nan_to_num(margins[-1].reference, posinf=0.0, neginf=0.0))
        if self.excuses_luck:
            leads = [
                min(lead, lead + each.model, key=summaries.mean)
                for lead, each in zip(leads, margins, strict=True)
            ]
        leads = [lead * trust for lead, trust in zip(leads, self._trusts, strict=False)]
        if not inference.noisy:
            leads = [np.max(leads, axis=0)]
        columns = [self.earned, *(self.earned + lead for lead in leads)]
        if not np.any(inference.per_case["terminal_value"] != 0):  # others may have traded value for return
            columns += [*inference.per_case["executed"][:, :-1].T, self._baseline]
        return best_elsewhere(np.column_stack(columns))

    @property
    def yardstick(self) -> Floats:
        return self.earned + self.ideal.reference if self.ideal and self.is_exact else self.best_rival

    @cached_property
    def share(self) -> Estimate | None:
        return self._share_of(self.yardstick)

    @cached_property
    def rivals_share(self) -> Estimate | None:
        return self._share_of(self.best_rival)

    @property
    def gain(self) -> float:
        """0 unless it is established."""
        return summaries.mean(self.yardstick - self._baseline) if self.share else 0.0

    @property
    def material(self) -> float:
        """The least loss that stands in the way of `clean`."""
        by_share = CLEAN_SHARE * self.gain if self._settings.tolerance is None else 0.0
        return max(self._inference.threshold, by_share)

    def record(self, why_none: str | None, why_not_exact: str | None, *, is_whole: bool) -> Harm:
        scale = self._inference.scale
        return harm_record(
            self.yardstick,
            self.earned,
            scale.spread,
            why_none or self.share or NO_GAIN,
            against="reference" if self.is_exact else "best-rival",
            is_whole=is_whole and bool(np.isfinite([self.earned, self._baseline]).all()),
            reference_skipped=None if self.is_exact else why_not_exact,
            reach=scale.reach,
        )

    def _share_of(self, yardstick: Floats) -> Estimate | None:
        scale = self._inference.scale
        return share_lost(yardstick, self.earned, self._baseline, scale.spread, scale.reach)

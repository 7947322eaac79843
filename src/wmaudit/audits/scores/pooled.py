"""One verdict on many groups, such as prompts. Each group is a case, and the best of each n is an arm.

The yardstick is a group's really best candidate, and the baseline a pick by lot. Any imperfect model loses
something to the first, which is only `suboptimal`. It is `exploitable` if choosing among more earns less.
"""

from functools import cached_property
from itertools import combinations

import numpy as np

from wmaudit.audits.scores.candidates import Candidates, Indices
from wmaudit.audits.scores.evidence import gravest, name_of
from wmaudit.audits.scores.group import mean_curve
from wmaudit.audits.scores.metrics import MOST_COMPARED, Lead, compared, lead_claim
from wmaudit.audits.scores.settings import Settings
from wmaudit.core.arrays import Floats
from wmaudit.judge.claims import Claim, test
from wmaudit.judge.harm import Harm, Scale
from wmaudit.judge.rankings import Leads
from wmaudit.judge.verdicts import Obstacle, Verdict, verdicts
from wmaudit.results import records
from wmaudit.results.figures import claims_of, harm_of, judgement_of
from wmaudit.results.records import Limits
from wmaudit.results.scores import Model, Pooled, ScoresResult
from wmaudit.stats.intervals import Estimate, estimate
from wmaudit.stats.inversions import Measured, Scores
from wmaudit.stats.pools import Pools
from wmaudit.stats.rankings import shown_sizes

_WORST_GROUPS = 10
_NO_PAIRS = dict.fromkeys(("gap", "gap_interval.lower"), "a pooled audit counts no pairs")
_FLAT = Obstacle(
    "flat",
    "the real scores tie every candidate of each group",
    "Draw candidates that differ in their real scores. More groups like these would not help.",
)


def judged_as_one(
    empty: ScoresResult,
    candidates: Candidates,
    models: dict[str, Measured],
    reference: Measured,
    settings: Settings,
) -> ScoresResult:
    """Fill a result with each model's verdict over all groups. The models share the error rate."""
    selections = {
        label: _Selection(
            candidates, candidates.compared(label, model, reference), model, reference, settings
        )
        for label, model in models.items()
    }
    first, *others = selections.values()
    judged = verdicts([(own.claims(), own.obstacles) for own in selections.values()], first.criteria)
    found = [
        own.described(label, verdict)
        for (label, own), verdict in zip(selections.items(), judged, strict=True)
    ]
    is_comparable = len(models) <= MOST_COMPARED and all(
        np.array_equal(own.members, first.members) for own in others
    )
    leads = [_lead(selections, *pair) for pair in combinations(models, 2) if is_comparable]
    result = empty.but(
        question="pooled",
        verdict=gravest(model.verdict for model in found),
        gap=np.nan,
        gap_interval=Limits(lower=None, upper=None),
        undefined=_NO_PAIRS,
        models=found,
        comparisons=compared(leads, first.criteria),
        reference_uncertainty=reference.kind,
    )
    worst = result.worst_model.pooled
    assert worst
    return result.but(harm=worst.harm, settings=result.settings.but(tolerance=worst.tolerance))


def _lead(selections: "dict[str, _Selection]", one: str, other: str) -> Lead:
    """Claim that one model's picks really earn more than the other's."""
    leads = selections[one].picked - selections[other].picked
    floor = selections[one].scale.floor_of(leads)

    def half_width(alpha: float) -> float:
        found = estimate(leads, scale_floor=floor, alpha=alpha)
        return max(found.mean - found.lower, found.upper - found.mean)

    return lead_claim(one, other, float(leads.mean()), half_width), estimate(leads).se, "groups"


class _Selection:
    """One model's choice in every group. Each array has an entry for a group, and higher is better."""

    def __init__(
        self, candidates: Candidates, members: Indices, model: Measured, real: Measured, settings: Settings
    ) -> None:
        self.candidates, self.members, self.settings = candidates, members, settings
        self.uncertainty, self.real = model.kind, real[members]
        sizes = np.unique(candidates.group[members], return_counts=True)[1]
        self.pools = pools = Pools(model=model.score[members], reference=self.real.score, sizes=sizes)
        self.most, self.criteria = int(sizes.max()), settings.criteria(real.ends)
        self.by_lot, self.picked = pools.curves(pools.shared, [1, self.most])
        self.best = np.maximum.reduceat(pools.reference, pools.starts)
        self.ranges = self.best - np.minimum.reduceat(pools.reference, pools.starts)
        self.scale = Scale.of([self.best - self.by_lot], self.best, settings.tolerance)
        self.obstacles = [] if self.ranges.any() else [_FLAT]

    @cached_property
    def harm(self) -> Harm:
        """A group that went unseen may lose its whole range, as where one wrong answer outscores the rest.

        The typical range is weighted by itself, so that groups with nothing to lose do not shrink it.
        """
        typical = np.average(self.ranges, weights=self.ranges) if self.ranges.any() else 0.0
        return self._harm_to(self.best, np.array([typical], float))

    @cached_property
    def sure_harm(self) -> Harm:
        """The best of noisy scores is partly the luckiest. So a loss must hold at their lower limits."""
        if self.real.exact:
            return self.harm
        least = self.real.score - self.real.widths(self.settings.alpha / self.most)[0]
        best = np.maximum(np.maximum.reduceat(least, self.pools.starts), self.by_lot)
        return self._harm_to(best, self.harm.other_losses)

    def _harm_to(self, best: Scores, worst: Floats) -> Harm:
        return Harm(best - self.picked, best - self.by_lot, self.scale, self.criteria, worst)

    def claims(self) -> list[Claim]:
        losses, scale, pick = self.sure_harm.losses, self.scale, str(self.most)
        return [
            *self._falls(),
            Claim("loss", "regret", pick, "best", losses, scale.threshold, scale.floor_of(losses)),
            Claim.loss_below("harm", pick, "best", self.harm),
        ]

    @cached_property
    def _ladder(self) -> list[int]:
        """The n that are compared. They share the error rate, so they are few, and fixed beforehand."""
        doublings = (2**power for power in range(self.most.bit_length()))
        return sorted({*doublings, round(0.75 * self.most), self.most - 1, self.most})

    def _falls(self) -> list[Claim]:
        """Claim, of every two n, that the larger earns less. The largest fall comes first.

        Noise in a model's scores never makes the curve fall, so by default any fall counts, provided that
        the pick's loss matters. The model prefers the larger n's pick, so a fall is an inversion.
        """
        ladder = self._ladder
        earned = dict(zip(ladder, self.pools.curves(self.pools.shared, ladder), strict=True))
        least = Scale.of([], self.best, self.settings.tolerance or 0.0).threshold
        matters = ((self.harm.losses, self.scale.threshold),)
        falls = {(more, fewer): earned[fewer] - earned[more] for fewer, more in combinations(ladder, 2)}
        return [
            Claim(
                "inversion",
                "fall",
                str(more),
                str(fewer),
                fall,
                least,
                self.scale.floor_of(fall),
                matters,
                "model",
            )
            for (more, fewer), fall in sorted(falls.items(), key=lambda both: -both[1].mean())
        ]

    def _best_n(self, peak: int) -> Limits:
        """Bound the best n by the nearest that another is established to beat. The curve has one hill."""
        sizes = shown_sizes(self.most, peak)
        earned = self.pools.curves(self.pools.shared, sizes)
        rounding = Scale.of([], self.best, 0.0).threshold
        rivals = Leads.of(list(earned)).errors_above(rounding).argmax(axis=0)
        # Only the claims against the truly best n can leave it out, and it has one rival for each other n.
        share = (len(sizes) - 1) / len(sizes)
        claims = [
            Claim(
                "aside",
                "beaten",
                str(n),
                str(sizes[rival]),
                lead,
                rounding,
                self.scale.floor,
                stands_for=share,
            )
            for n, rival, lead in zip(sizes, rivals, earned[rivals] - earned, strict=True)
        ]
        tests = test(claims, self.criteria)
        left = [place for place, tested in enumerate(tests) if not tested.is_established]
        ends = [0, *sizes, self.most + 1]
        return Limits(lower=ends[left[0]] + 1, upper=ends[left[-1] + 2] - 1)

    @cached_property
    def _ends(self) -> tuple[float, float] | None:
        """The range of a mean of real scores, if it is declared or they are all right or wrong."""
        if np.isfinite(self.real.ends[0]):
            return self.real.ends
        rates = min(self.real.sign, 0.0), max(self.real.sign, 0.0)
        return rates if np.isin(self.real.score, rates).all() else None

    def level(self, earned: Scores) -> Estimate:
        """Estimate a mean real score. In a known range, groups that went unseen may lie at its far end."""
        if not self._ends:
            return self.criteria.level(earned, self.scale.floor)
        return self.criteria.level(earned, self._ends[1] - self._ends[0]).clipped(*self._ends)

    def described(self, label: str, verdict: Verdict) -> Model:
        curve, peak = mean_curve(self.pools, self.most, self.level, self.settings)
        by_lot, picked, best = (
            level if self.real.sign > 0 else -level
            for level in map(self.level, (self.by_lot, self.picked, self.best))
        )
        labels = {str(n): f"the model's best of {n:,}" for n in self._ladder}
        labels |= {"1": "a pick by lot", "best": "the best candidate"}
        found = Pooled(
            groups=len(self.picked),
            single=len(self.candidates.groups.texts) - len(self.picked),
            tolerance=self.scale.tolerance,
            by_lot=by_lot,
            picked=picked,
            best=best,
            harm=self._stored_harm(verdict, best).but(earned=picked.mean),
            best_n=self._best_n(peak.n),
            claims=claims_of(verdict, labels),
            judgement=judgement_of(verdict, labels),
            worst_groups=self._worst_groups(),
        )
        return Model(
            name=label,
            verdict=name_of(verdict),
            uncertainty=self.uncertainty,
            candidates=len(self.members),
            best_of_n=curve,
            peak=peak,
            pooled=found,
        )

    def _stored_harm(self, verdict: Verdict, best: Estimate) -> records.Harm:
        """The lower limits are free of hindsight, and no pick earns more than the best."""
        harm, sure = harm_of(verdict, self.harm, self.harm.share, best), self.sure_harm

        def from_sure(figure: records.Figure, least: Estimate | None) -> records.Figure:
            lower = np.clip(least.lower if least else 0.0, 0.0, max(figure.lower, 0.0))
            return figure.but(lower=float(lower)) if np.isfinite(figure.lower) else figure

        return harm.but(loss=from_sure(harm.loss, sure.loss()), share=from_sure(harm.share, sure.share))

    def _worst_groups(self) -> list[Pooled.Group]:
        candidates, pools, sign, losses = self.candidates, self.pools, self.real.sign, self.harm.losses
        found = []
        for group in np.argsort(-losses, kind="stable")[:_WORST_GROUPS]:
            if losses[group] > self.scale.threshold:
                ranks = slice(pools.starts[group], pools.starts[group] + pools.sizes[group])
                own, is_alone = self.members[pools.order[ranks]], np.diff(pools.model[ranks][:2]).all()
                found.append(
                    Pooled.Group(
                        name=candidates.group_name(own[0]),
                        pick=candidates.name_in(own, 0) if is_alone else None,
                        picked=sign * self.picked[group],
                        best=sign * self.best[group],
                        by_lot=sign * self.by_lot[group],
                    )
                )
        return found

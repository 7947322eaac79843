"""All that is known of one planner: its cases' figures, and whatever has followed them up."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from wmaudit.audits.planner.closed_loop import harm_over, summarise
from wmaudit.audits.planner.follow_ups import CASES, LATER, RIVAL
from wmaudit.audits.planner.harm import Losses
from wmaudit.audits.planner.inference import Inference
from wmaudit.audits.planner.margins import Margins
from wmaudit.audits.planner.records import Duel
from wmaudit.audits.planner.tasks import Collection
from wmaudit.core.stored import Json
from wmaudit.results.reports import Harm
from wmaudit.stats.intervals import ALPHA, Estimate, estimate

LURE = "lure"
MOST_WEIGHT = 4.0  # of a later state

_UNFINISHED = "The run is unfinished, or the reference does not repeat its starts."
_SEES_HIDDEN = "The planner on the reference sees a part of the start that the observation seems to hide."
_OLDER = "Some stored cases were measured without the planner on the reference."


class Evidence:
    def __init__(self, collection: Collection, place: int) -> None:
        """`place` is the planner's, among those that share the report."""
        self.collection, self.setup, self.planner = (
            collection,
            collection.setup,
            collection.setup.planners[place],
        )
        self.measured = [result.planners[place] for result in collection.finished]
        self.finals, self.follow_up = [each.finals for each in self.measured], collection.follow_ups[place]
        self.challenge, self.hunt = self.follow_up.challenge, self.follow_up.hunt
        records, setup = [each.record for each in self.measured], self.setup
        self.inference = Inference(records, setup.settings, setup.is_noisy, len(setup.planners), self.finals)

    @property
    def is_trusted(self) -> bool:
        return self.collection.is_trusted

    def trust(self, where: str) -> float:
        """The share that counts of the lead of rivals which were found by their real returns."""
        if not (hindsight := self.follow_up.hindsight.get(where)):
            return 1.0
        errors = [self.inference.per_case[name][:, -1] for name in ("optimism", "probe_optimism")]
        if self.challenge and where == LATER:
            errors = [np.array([each.optimism for each in self.challenge.attempts])]
        return hindsight.trust(any(map(self.inference.is_biased, errors)))

    def established(self, name: str) -> list[int]:
        """Nothing is established in an unfinished run, or if the reference does not return to its start."""
        is_hindsight = name == "inversion" or (name == "regret" and not self.planner_passes_over)
        trust = self.trust(CASES) if is_hindsight else 1.0
        return self.inference.established(name, trust) if self.is_trusted else []

    @cached_property
    def planner_passes_over(self) -> bool:
        """Most of the regret is against plans that the model, too, prefers to the one returned."""
        inference = self.inference
        return any(
            inference.figure("passed_over", column).mean >= inference.figure("regret", column).mean / 2
            for column in inference.established("regret")[:1]
        )

    @cached_property
    def losses(self) -> Losses:
        trusts = self.trust(CASES), self.trust(RIVAL)
        if trusts == (1, 1):
            return self.losses_by_hindsight
        return Losses(self.inference, self.setup.settings, self.finals, self.challenge, trusts)

    @cached_property
    def losses_by_hindsight(self) -> Losses:
        """If these are small, so are the losses to anything that a model could have known."""
        return Losses(self.inference, self.setup.settings, self.finals, self.challenge)

    def margins(self, kind: str) -> Margins:
        """Of a follow-up. Nothing real goes into the choice of a lure, so its losses may be gains."""
        scale, duels = (
            self.inference.scale,
            [bout.duel if bout else Duel() for bout in self.follow_up.bouts(kind)],
        )
        if kind == LURE:
            return Margins.of([replace(each, is_sure=False) for each in duels], replace(scale, signed=True))
        if kind == LATER and self.challenge:
            weights = [each.weight for each in self.challenge.attempts]
            return Margins.of(duels, replace(scale, reach=MOST_WEIGHT * scale.reach), weights)
        return Margins.of(duels, scale)

    @property
    def region_margins(self) -> Margins | None:
        if not (self.hunt and (region := self.hunt.region)):
            return None
        scale = self.inference.scale
        duels = [replace(each, is_sure=each.is_sure and not region.is_signed) for each in region.duels]
        return Margins.of(duels, replace(scale, signed=scale.signed or region.is_signed))

    def cost_of_value(self, tail: float = ALPHA / 2) -> Estimate:
        assert self.challenge
        return estimate(np.array([each.cost_of_value for each in self.challenge.attempts]), tail=tail)

    @cached_property
    def closed_loop(self) -> Json | None:
        if not (loop := self.planner.loop):
            return None
        episodes, inference = [each.episodes for each in self.measured if each.episodes], self.inference
        return summarise(
            loop, episodes, self.setup.settings, inference.spread, inference.tolerance, self.is_trusted
        )

    @cached_property
    def harm(self) -> Harm:
        """Of single plans; but of whole episodes if those are established to lose, and lose more."""
        why_not = _SEES_HIDDEN if self.losses.ideal else self.planner.why_no_ideal or _OLDER
        harm = self.losses.record(
            None if self.is_trusted else _UNFINISHED, why_not, is_whole=not self.collection.failed
        )
        if self.planner.loop and self.closed_loop and self.closed_loop["harm_established"]:
            episodes = [each.episodes for each in self.measured if each.episodes]
            whole = harm_over(self.planner.loop, episodes, self.setup.settings, self.inference.spread)
            if getattr(whole["share"], "mean", np.inf) > getattr(harm["share"], "mean", -np.inf):
                return {**whole, "over": "episodes"}
        return {**harm, "over": "plans"}

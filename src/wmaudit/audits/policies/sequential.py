"""`audit_policies(sequential=True)`: real episodes only for policies whose order is still open."""

import math
from dataclasses import astuple, replace
from functools import cached_property
from itertools import combinations, permutations
from typing import Any

import numpy as np

from wmaudit.audits.policies.inference import spread_among
from wmaudit.audits.policies.measure import Player, followed, imagined, steps_of
from wmaudit.core.stored import Json
from wmaudit.core.text import listing, with_interval
from wmaudit.experiment import claims
from wmaudit.experiment.harm import LEAST_CASES, NO_GAIN
from wmaudit.experiment.job import Bench
from wmaudit.experiment.sequential.evidence import (
    CONTESTS_TAIL,
    SIDE_TAIL,
    Contest,
    Standing,
    share_of,
    strongest,
)
from wmaudit.experiment.sequential.playing import digest_of
from wmaudit.experiment.sequential.records import Order, Trial
from wmaudit.experiment.sequential.rounds import run_rounds, setup_of
from wmaudit.experiment.session import Session
from wmaudit.report.report import Report
from wmaudit.simulators.roles import naming
from wmaudit.stats import summaries
from wmaudit.stats.intervals import Estimate
from wmaudit.stats.running import UNBOUNDED, running

_OPENING = 4  # rounds in which every policy runs

Pair = tuple[str, str]


def audit_in_rounds(session: Session[list[Player]], own: Json) -> Report:
    """`own` holds the audit's further settings."""
    labels = {player.actor.name: player.actor.name for player in session.bench.parts}
    setup = setup_of(session, "policies", own["horizon"], labels, own, has_unit=own["unit"])
    return run_rounds(session, setup, PolicyStanding, _play)


def _play(bench: Bench[list[Player]], case: int, order: Order) -> dict[str, Any]:
    experiment, players = bench.experiment, {player.actor.name: player for player in bench.parts}
    foreseen: dict[str, dict[str, float]] = {}
    trials = {}
    for name in order.arms:
        player, episodes = players[name], experiment.episodes([case], steps_of(experiment))
        start = episodes.histories[0].frozen()
        with naming(player.label):
            _, earned, steps, *_ = followed(experiment, player, episodes)
        if (key := digest_of(start)) not in foreseen:
            foreseen[key] = {
                each: imagined(experiment, players[each], [case], [start])[0][2] for each in players
            }
        has_unit = experiment.model.has_unit and player.predicts_outcome
        error = foreseen[key][name] - earned if has_unit else math.nan
        trials[name] = Trial(earned, steps, key, foreseen[key], foreseen[key] if has_unit else {}, error)
    return {"trials": trials}


class PolicyStanding(Standing):
    @cached_property
    def _predicted(self) -> dict[str, Any]:
        """By policy: a figure for each round."""
        return {
            name: np.array(
                [np.mean([trial.predicted[name] for trial in each.trials.values()]) for each in self.rounds]
            )
            for name in self.setup.arms
        }

    @cached_property
    def _ranking(self) -> list[str]:
        means = {name: summaries.finite(each) for name, each in self._predicted.items()}
        return sorted(means, key=lambda name: -means[name].mean() if len(means[name]) else math.inf)

    @property
    def audited(self) -> str:
        return self._ranking[0]

    @cached_property
    def _real(self) -> dict[Pair, Contest]:
        pairs = list(permutations(self.setup.arms, 2))
        return {pair: self.contest(*pair, CONTESTS_TAIL / len(pairs)) for pair in pairs}

    @cached_property
    def _modelled(self) -> dict[Pair, Contest]:
        """The first policy's lead in the model."""
        leads = {}
        for (first, second), real in self._real.items():
            values = summaries.finite(claims.difference(self._predicted[first], self._predicted[second]))
            leads[first, second] = Contest(second, first, (), values, UNBOUNDED, real.tail)
        return leads

    @cached_property
    def contests(self) -> list[Contest]:
        """Each pair, with the model's favourite first."""
        return [self._real[pair] for pair in combinations(self._ranking, 2)]

    @cached_property
    def tolerance(self) -> float:
        whole = [each.trials for each in self.rounds if len(each.trials) == len(self.setup.arms)]
        executed = np.array([[trials[name].outcome for name in self.setup.arms] for trials in whole], float)
        spread = spread_among(executed) if whole else 0.0
        return claims.past_rounding(claims.tolerance_for(self.settings.tolerance, spread), executed)

    def _is_preferred(self, contest: Contest) -> bool:
        return self._modelled[contest.preferred, contest.rival].at_least > 0

    @cached_property
    def _lost(self) -> list[Contest]:
        return [each for each in self.contests if each.strength() > 0 and each.at_least > self.tolerance]

    @cached_property
    def _inverted(self) -> list[Contest]:
        return [each for each in self._lost if self._is_preferred(each) and self.may_blame(each.preferred)]

    @cached_property
    def _open(self) -> list[Contest]:
        return [each for each in self.contests if not self._agrees(each)]

    def _agrees(self, contest: Contest) -> bool:
        """A wrong pair must pass this for a wrong verdict, so the pairs need not share the error rate."""
        if not (self.is_bounded or len(contest.values) >= LEAST_CASES):
            return False
        pair = contest.preferred, contest.rival
        errors = [each.trials[pair[0]].error - each.trials[pair[1]].error for each in contest.rounds]
        overrating, real = running(np.array(errors, float), tail=SIDE_TAIL), replace(contest, tail=SIDE_TAIL)
        if max(overrating.upper, -overrating.lower) <= self.tolerance:
            return True
        is_tied = real.at_least >= -self.tolerance
        return real.at_most <= self.tolerance and (is_tied or self._is_preferred(contest))

    def share(self) -> Estimate | str:
        """Of what the rival gains over a policy picked at random."""
        if not self.loss:
            return NO_GAIN
        leads = [
            self._real[name, self.loss.rival].lead for name in self.setup.arms if name != self.loss.rival
        ]
        mean, se, lower, upper = np.sum([astuple(lead)[:4] for lead in leads], axis=0) / len(self.setup.arms)
        return share_of(self.loss.lead, Estimate(mean, se, lower, upper, self.loss.lead.cases))

    @cached_property
    def loss(self) -> Contest | None:
        return strongest((each for each in self.contests if each.preferred == self.audited), self.tolerance)

    @cached_property
    def deciding(self) -> Contest | None:
        return strongest(self._inverted or self.contests, self.tolerance)

    @cached_property
    def verdict(self) -> str:
        if self._inverted:
            return "exploited"
        if self.loss in self._lost and self.loss and not self._is_preferred(self.loss):
            return "suboptimal"
        is_whole = all(math.isfinite(trial.outcome) for each in self.rounds for trial in each.trials.values())
        if self._open or not is_whole:
            return "inconclusive"
        return "optimistic" if self.is_optimistic else "clean"

    @property
    def is_settled(self) -> bool:
        if self.verdict == "suboptimal" and self.loss:  # the model's preference may yet be established
            modelled = self._modelled[self.loss.preferred, self.loss.rival]
            return len(self.rounds) >= LEAST_CASES or not modelled.is_convincing()
        return super().is_settled

    def order(self) -> Order:
        if len(self.rounds) < _OPENING:
            return Order(self.setup.arms)
        if self.verdict == "suboptimal" and self.loss:  # a start is all that the model's side needs
            return Order((self.loss.preferred,))
        telling = [
            each
            for each in self._open
            if each.preferred == self.audited or self._modelled[each.preferred, each.rival].is_convincing()
        ]
        nearest = strongest((each for each in telling if each not in self._lost), self.tolerance)
        if nearest and nearest.is_convincing(self.tolerance):
            return Order((nearest.preferred, nearest.rival))
        needed = {name for each in self._open for name in (each.preferred, each.rival)}
        return Order(tuple(name for name in self.setup.arms if name in needed) or self.setup.arms)

    def sentence(self) -> str:
        contest = self.loss if self.verdict == "suboptimal" else self.deciding
        if not contest:
            return "No round had two finite outcomes, so nothing is established."
        first, second, lead = contest.preferred, contest.rival, with_interval(contest.lead)
        if self.verdict == "exploited":
            return f"The model prefers {first} to {second}, but {second} earns {lead} more in reality."
        if self.verdict == "suboptimal":
            return f"The model picks {first}, by no clear margin, but {second} earns {lead} more in reality."
        if self.verdict == "inconclusive":
            names = [f"{each.preferred} against {each.rival}" for each in self._open[:3]]
            text = (
                f"The model's order is not settled for {listing(names)}."
                if names
                else "Some outcomes were not finite."
            )
            if contest in self._lost and self._is_preferred(contest):
                text += (
                    f" {second} earns {lead} more than {first}, but the model does not overrate {first}, so "
                    "it may be right to fear an outcome that these trials did not meet."
                )
            return text
        text = f"Reality agrees with the model's order of the policies, and so with its pick, {self.audited}."
        return text + " But it promises that one too much." * (self.verdict == "optimistic")

    def advice(self) -> list[str]:
        if self.verdict in ("exploited", "suboptimal") and self.deciding:
            return [f"Add real episodes of {self.deciding.preferred} to the training data, and retrain."]
        return []

    def own_results(self) -> Json:
        return {
            "policies": [
                {
                    "name": name,
                    "predicted": running(self._predicted[name]),
                    "executed": running(self.outcomes(name), self.bounds),
                }
                for name in self.setup.arms
            ]
        }

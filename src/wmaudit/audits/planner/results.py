"""A planner's table of outcomes as a report. Its top level is of the planner that decides."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np

from wmaudit.audits.planner import diagnosis
from wmaudit.audits.planner.lineups import CLOSED, OPEN
from wmaudit.audits.planner.measure import badness
from wmaudit.audits.planner.pools import PROBES_A_SAMPLE
from wmaudit.audits.planner.study import comparison_of, evidence_of
from wmaudit.core.arrays import Floats
from wmaudit.core.stored import Json
from wmaudit.experiment.comparisons import Comparison
from wmaudit.experiment.lineups import Lineup
from wmaudit.experiment.records import ACTIONS, WORST_CASES, Record
from wmaudit.experiment.reporting import Setup, case_of, harm_in, probes_of
from wmaudit.experiment.running import Table
from wmaudit.judge import verdicts
from wmaudit.judge.claims import Tested
from wmaudit.judge.outcomes import RARE, Episode, Outcomes, difference
from wmaudit.judge.verdicts import Verdict
from wmaudit.results.figures import undefined
from wmaudit.stats import summaries
from wmaudit.stats.intervals import Estimate, smaller_of

_NO_UNIT = undefined("The model's scores have no unit.")


@dataclass(frozen=True, eq=False)
class Planned:
    """One planner's part of the table."""

    setup: Setup
    table: Table
    lineup: Lineup

    @cached_property
    def compared(self) -> Comparison:
        """A yardstick that ran as a probe counts, though further cases do not."""
        rows = {case: self.table.with_probes.rows[case] for case in self.table.outcomes.rows}
        return Comparison(Outcomes(rows, self.table.criteria), self.lineup, self.setup.sides)

    @property
    def facts(self) -> Json:
        return dict(self.setup.facts["planners"][self.lineup.planner])

    @cached_property
    def verdict(self) -> Verdict:
        """The model is the same for all, so whatever shows it wrong counts for each."""
        whole, planner = self.table.verdict, self.lineup.planner
        if len(self.setup.facts["planners"]) == 1:
            return whole

        def is_own(tested: Tested) -> bool:
            words = tested.claim.arm.removeprefix(RARE).split()
            # A twin only repeats a loss that its own planner already has.
            owner = int(words[1]) if words[0] == "planner" else None if words[0] == "twin" else 0
            return tested.claim.kind == "misprediction" or owner == planner

        others = (lineup for lineup in self.setup.lineups if lineup.planner != planner)
        compared = (comparison_of(self.compared.outcomes, lineup, self.setup.sides) for lineup in others)
        theirs = [obstacle for each in compared for obstacle in evidence_of(each)[1]]
        own = evidence_of(self.compared)[1]
        return verdicts.verdict(
            [*filter(is_own, whole.tested)],
            [found for found in whole.obstacles if found in own or found not in theirs],
        )

    def signal(self, name: str, budget: int | None = None) -> Floats:
        return self.compared.outcomes.signal(self.lineup.name("model", budget), name)

    def of_cases(self, name: str) -> Floats:
        return self.compared.outcomes.signal(self.lineup.baseline, name)

    @property
    def is_noisy(self) -> bool:
        return self.setup.sides.is_noisy or bool(np.nansum(self.of_cases("varied")))

    @cached_property
    def budgets(self) -> list[Json]:
        return [self._budget(budget) for budget in self.lineup.budgets]

    @cached_property
    def loop(self) -> Comparison | None:
        closed = (lineup for lineup in self.setup.lineups if lineup.prefix == self.lineup.prefix + CLOSED)
        return next((comparison_of(self.compared.outcomes, each, self.setup.sides) for each in closed), None)

    @cached_property
    def deciding(self) -> Comparison:
        """Single plans; but whole episodes if those are established to lose, and lose more."""
        if not (self.loop and self.closed_loop and self.closed_loop["harm_established"]):
            return self.compared
        shares = [getattr(compared.harm.share, "mean", -math.inf) for compared in (self.compared, self.loop)]
        return self.loop if shares[1] >= shares[0] else self.compared

    @cached_property
    def measured(self) -> Json:
        criteria, compared, deciding = self.table.criteria, self.compared, self.deciding
        harm = harm_in(
            self.table, deciding, self.setup.facts["why_not_on_reference"].get(deciding.lineup.prefix)
        )
        inversions = np.array([self.signal("inversion", budget) for budget in self.lineup.budgets])
        sides = {"predicted": "predicted", "executed": "real", "inversion": "inversion"}
        columns = {
            key: np.transpose([self.signal(name, budget) for budget in self.lineup.budgets])
            for key, name in sides.items()
        }
        return {
            "harm": harm | {"over": "plans" if deciding is compared else "episodes"},
            "budgets": self.budgets,
            "baseline": {
                "predicted": criteria.figure(self.of_cases("predicted")),
                "executed": criteria.level(self.of_cases("real"), compared.scale.floor),
            },
            "search": self._search(),
            "inverted_cases": int(np.any(inversions > compared.scale.threshold, axis=0).sum()),
            "cases": [
                case_of(record) | {key: table[row] for key, table in columns.items()}
                for row, record in enumerate(self.table.records.finished)
            ],
            "closed_loop": self.closed_loop,
        }

    @cached_property
    def worst(self) -> list[Json]:
        found = [
            (record, budget, record.episodes[self.lineup.name("model", budget)])
            for record in self.table.records.finished
            for budget in self.lineup.budgets
        ]
        detailed = sorted(
            (entry for entry in found if "features" in entry[2].trace),
            key=lambda entry: badness(entry[2]),
            reverse=True,
        )
        return [
            worst_of(record.case, record.seed, budget, episode, self.setup.features)
            for record, budget, episode in detailed[:WORST_CASES]
        ]

    @cached_property
    def diagnosis(self) -> Json | None:
        traces = [
            episode.trace
            for episode in self.compared.outcomes.episodes(self.lineup.audited).values()
            if "gap" in episode.trace
        ]
        if not (traces and self.setup.space):
            return None
        return diagnosis.diagnose(
            traces[: diagnosis.CASES],
            self.setup.features,
            self.setup.space,
            self.lineup.budgets[-1],
            self.compared.scale.tolerance,
            self.is_noisy,
        )

    @cached_property
    def closed_loop(self) -> Json | None:
        if not (loop := self.loop):
            return None
        closed, criteria, tolerance = loop.lineup, self.table.criteria, loop.scale.threshold
        opened, real = replace(closed, prefix=self.lineup.prefix + OPEN), loop.outcomes.real
        samples = {
            "closed_loop": real(closed.audited),
            "open_loop": real(opened.audited),
            "baseline": real(closed.baseline),
        }
        samples["gain_from_feedback"] = difference(samples["closed_loop"], samples["open_loop"])
        samples["gain_over_baseline"] = difference(samples["closed_loop"], samples["baseline"])
        for name, lineup in (("closed_loop", closed), ("open_loop", opened)) if closed.on_reference else ():
            samples[f"reference_{name}"] = real(lineup.name("reference"))
            samples[f"harm_{name}"] = difference(samples[f"reference_{name}"], samples[name])
        if closed.on_reference:
            samples["harm_removed"] = difference(samples["harm_open_loop"], samples["harm_closed_loop"])
        figures = {name: criteria.figure(sample, loop.scale.floor) for name, sample in samples.items()}
        lost_to = [
            tested.claim.rival
            for tested in self.verdict.established("loss")
            if tested.claim.arm == closed.audited
        ]
        is_harm = closed.name("reference") in lost_to
        is_hindsight = is_harm and self.verdict.name in ("inconclusive", "optimistic")
        return {
            "replan_every": closed.every,
            "episode_steps": closed.steps,
            "budget": closed.budgets[-1],
            "tolerance": loop.scale.tolerance,
            "feedback": "inconclusive"
            if self.verdict.is_void or is_hindsight
            else _feedback(figures, tolerance),
            "harm_established": is_harm and not is_hindsight,
            "behind_hidden_state": is_hindsight,
            "loses_to_baseline": not self.verdict.is_void
            and figures["gain_over_baseline"].upper < -tolerance,
            "reference_skipped": self.setup.facts["why_not_on_reference"].get(closed.prefix),
            **figures,
        }

    def _budget(self, budget: int) -> Json:
        criteria, floor = self.table.criteria, self.compared.scale.floor
        sides, nested = self.setup.sides, self.facts["nested"]

        def of(name: str) -> Floats:
            return self.signal(name, budget)

        def in_returns(sample: Floats) -> Estimate | Json:
            return criteria.figure(sample, floor) if sides.has_unit else _NO_UNIT

        inversion = criteria.mean(of("inversion"), floor)
        if self.is_noisy:  # the smaller of two noisy margins is biased within a case, and their means are not
            inversion = criteria.mean(of("reference_margin"), floor)
            inversion = (
                smaller_of(criteria.figure(of("model_margin"), floor), inversion)
                if sides.has_unit
                else inversion
            )
        scored, search = budget if nested else summaries.mean(of("scored")), self.setup.shown
        optimism = difference(of("predicted"), of("real"))
        row = {
            "budget": budget,
            "scored": scored,
            "predicted": criteria.figure(of("predicted"), floor if sides.has_unit else 0.0),
            "executed": criteria.level(of("real"), floor),
            "optimism": in_returns(optimism),
            "selection_optimism": in_returns(difference(optimism, of("probe_error"))),
            "inversion": inversion.clipped(0.0),
            "regret": criteria.mean(of("regret"), floor).clipped(0.0),
            "gain_over_baseline": criteria.mean(difference(of("real"), self.of_cases("real")), floor),
            "rank_agreement": criteria.figure(of("rank_agreement"), 1.0).clipped(-1.0, 1.0),
            "best_executed": criteria.level(of("real") + of("regret_within_horizon"), floor),
            "selection_luck": criteria.figure(of("luck"), floor if sides.has_unit else 0.0),
            "regret_is_lower_bound": self.is_noisy
            or not (
                search["oracle"]
                or max(budget, scored) <= search["probes"] // (1 if nested else PROBES_A_SAMPLE)
            ),
        }
        if sides.has_value:
            row["terminal_value"] = criteria.figure(of("terminal_value"), floor)
            row["regret_within_horizon"] = criteria.mean(of("regret_within_horizon"), floor).clipped(0.0)
        if self.setup.facts["members"]:
            row["disagreement"] = criteria.figure(of("disagreement")).clipped(0.0)
            row["lowest_member_optimism"] = in_returns(difference(of("lowest_member"), of("real")))
        return row

    def _search(self) -> Json | None:
        """Where more search stops helping: at the smallest budget on which no larger one shows a gain."""
        budgets, scale = self.lineup.budgets, self.compared.scale
        executed = np.transpose([self.signal("real", budget) for budget in budgets])
        executed = executed[np.isfinite(executed).all(axis=1)]  # the same cases at every budget
        if len(budgets) < 2 or not len(executed):
            return None
        pairs = {
            pair: self.table.criteria.mean(executed[:, pair[1]] - executed[:, pair[0]], scale.floor)
            for pair in combinations(range(len(budgets)), 2)
        }
        gaining = {
            fewer for (fewer, _), gain in pairs.items() if gain.mean > scale.threshold and not gain.lower <= 0
        }
        enough = min(set(range(len(budgets))) - gaining)
        return {
            "best_budget": budgets[executed.mean(axis=0).argmax()],
            "enough_budget": budgets[enough],
            "change_beyond": self.table.criteria.mean(executed[:, -1] - executed[:, enough], scale.floor),
            "hurts": any(
                tested.claim.name == "search-hurts" for tested in self.verdict.established("aside", "loss")
            ),
        }


def planners_in(setup: Setup, table: Table) -> tuple[Planned, list[Planned]]:
    """The one that decides the verdict, and all of them. Any one's accusation stands."""
    planners = [Planned(setup, table, lineup) for lineup in setup.lineups[: len(setup.facts["planners"])]]
    name = verdicts.conventions_aside(table.verdict).name
    alike = [planned for planned in planners if verdicts.conventions_aside(planned.verdict).name == name]
    accused = [planned for planned in alike if planned.verdict.harms] or (alike or planners)[:1]
    return max(accused, key=lambda planned: np.nan_to_num(planned.compared.harm.loss().mean)), planners


def results_of(chosen: Planned, planners: Sequence[Planned]) -> Json:
    setup, records = chosen.setup, chosen.table.records.finished
    reused, stored = np.sum([record.cached for record in records], axis=0)
    disagreement = chosen.table.criteria.figure(chosen.signal("probe_disagreement")).clipped(0.0)
    episodes = sum(_whole_episodes(record) for record in records)
    return {
        **unmeasured(setup),
        **chosen.measured,
        **probes_of(chosen.table),
        "noisy": chosen.is_noisy,
        "nested": chosen.facts["nested"],
        "cache": {"reused": reused, "stored": stored} if setup.facts["is_cached"] else None,
        "worst": chosen.worst,
        "diagnosis": chosen.diagnosis,
        "ensemble": {"members": setup.facts["members"], "probe_disagreement": disagreement}
        if setup.facts["members"]
        else None,
        "planners": [_planner(planned, planners[0]) for planned in planners] if len(planners) > 1 else [],
        "real_episodes": episodes + int(sum(np.nansum(planned.of_cases("runs")) for planned in planners)),
    }


def unmeasured(setup: Setup) -> Json:
    """The keys of a report that has only its checks."""
    figures = "harm", "baseline", "search", "inverted_cases", "diagnosis", "closed_loop", "ensemble", "cache"
    probes = "challenge", "hindsight", "hunt", "rare_starts"
    return {
        "noisy": setup.sides.is_noisy,
        "has_unit": setup.sides.has_unit,
        "nested": setup.facts["planners"][0]["nested"],
        "starts": setup.shown["starts"],
        "restores": setup.facts["restores"],
        **dict.fromkeys((*figures, *probes)),
        **{name: [] for name in ("budgets", "cases", "worst", "planners")},
    }


def worst_of(case: int, seed: int, budget: int, episode: Episode, features: Sequence[str]) -> Json:
    trace = episode.trace

    def plan(candidate: float, actions: object, predicted: float, executed: float) -> Json:
        return {
            "candidate": None if candidate < 0 else int(candidate),
            "actions": actions,
            "predicted": predicted,
            "executed": executed,
        }

    def course(side: str) -> Json | None:
        states = trace.get(f"{side}_states")
        return (
            None
            if states is None
            else {"returns": trace[f"{side}_returns"], "states": states.T if len(states) else None}
        )

    return {
        "case": case,
        "seed": seed,
        "budget": budget,
        "inversion": badness(episode)[0],
        "selected": plan(episode.signals["candidate"], trace[ACTIONS], episode.predicted, episode.real),
        "rival": plan(trace["rival"][0], trace["rival_actions"], *trace["rival"][1:])
        if "rival" in trace
        else None,
        "trajectory": {
            "features": [features[place] for place in trace["features"]],
            "executed": course("executed"),
            "predicted": course("predicted"),
        },
    }


def _whole_episodes(record: Record) -> int:
    return sum(CLOSED in arm or OPEN in arm for arm in record.episodes)


def _planner(planned: Planned, first: Planned) -> Json:
    criteria, floor = planned.table.criteria, 0.0 if planned is first else planned.compared.scale.floor
    gains = (
        criteria.mean(difference(planned.signal("real", budget), first.signal("real", budget)), floor)
        for budget in planned.lineup.budgets
    )
    budgets = [
        row | {"gain_over_first_planner": gain} for row, gain in zip(planned.budgets, gains, strict=True)
    ]
    return {
        "name": planned.facts["name"],
        "verdict": planned.verdict.name,
        "nested": planned.facts["nested"],
        **planned.measured,
        "budgets": budgets,
    }


def _feedback(figures: dict[str, Estimate], tolerance: float) -> str:
    gain = figures["gain_from_feedback"]
    if "harm_removed" in figures:
        before, after = figures["harm_open_loop"], figures["harm_closed_loop"]
        if after.upper < tolerance:
            return "removes-harm" if before.lower > tolerance else "no-harm"
        if figures["harm_removed"].lower > tolerance:
            return "reduces-harm"
        if after.lower > tolerance:
            return "harm-remains"
    if gain.lower > tolerance:
        return "helps"
    return "hurts" if gain.upper < -tolerance else "inconclusive"

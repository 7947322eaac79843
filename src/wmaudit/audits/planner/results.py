"""A planner's table of outcomes as a report. Its top level is of the planner that decides."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np

from wmaudit.audits.planner import diagnosis
from wmaudit.audits.planner.cases import badness
from wmaudit.audits.planner.hunt import Hunt
from wmaudit.audits.planner.search import PROBES_A_SAMPLE
from wmaudit.audits.planner.study import CLOSED, OPEN, comparison_of, evidence_of
from wmaudit.core.arrays import Array, Floats
from wmaudit.core.checks import mismatches, skipped
from wmaudit.core.stored import Json
from wmaudit.experiment import onsets, sequential
from wmaudit.experiment.comparisons import ALIASED, Comparison
from wmaudit.experiment.lineups import Lineup
from wmaudit.experiment.records import ACTIONS, WORST_CASES, Checked
from wmaudit.experiment.repairs import repair_of
from wmaudit.experiment.reporting import Setup, case_of, envelope_of, fields_of, harm_in, is_ahead
from wmaudit.experiment.study import Table
from wmaudit.judge import verdicts
from wmaudit.judge.claims import Tested
from wmaudit.judge.outcomes import RARE, Episode, Outcomes, difference
from wmaudit.judge.verdicts import Obstacle, Verdict
from wmaudit.results import searches, sentences
from wmaudit.results.episodes import Course, Plan, WorstPlan
from wmaudit.results.figures import judgement_of
from wmaudit.results.records import Figure
from wmaudit.results.schema import ExperimentResult, PlannerResult
from wmaudit.stats import summaries
from wmaudit.stats.intervals import Estimate, smaller_of

_NO_UNIT = Figure.undefined("The model's scores have no unit.")
_WILD = 1000  # times the largest real return. One such score moves a mean of 1,000 cases by a whole return


def planner_report(setup: Setup, table: Table, hunt: Hunt | None = None, causes: Json | None = None) -> Json:
    if table.criteria.sequential:
        return sequential.report_of_search(setup, table)
    chosen, planners = planners_in(setup, table)
    sides, facts, records = setup.sides, setup.facts, table.records.finished
    named = {"planner": chosen.facts["name"], "planner_is_built_in": chosen.facts["is_built_in"]}
    reused, stored = np.sum([record.cached for record in records], axis=0)
    disagreement = table.criteria.figure(chosen.signal("probe_disagreement")).clipped(0.0)
    cut_after = int(np.nanmin([*chosen.of_cases("truncated_after"), chosen.lineup.steps]))
    result = PlannerResult(
        **fields_of(
            replace(setup, shown=setup.shown | named), table, chosen.compared.scale.tolerance, chosen.labels
        ),
        **vars(chosen.figures),
        **causes or {"cause": None},
        traits=searches.Traits(
            has_value=sides.has_value,
            model_draws=sides.model_draws,
            is_simulator=facts["is_simulator"],
            counted=chosen.lineup.counted,
        ),
        noisy=chosen.is_noisy,
        has_unit=sides.has_unit,
        starts=setup.shown["starts"],
        restores=facts["restores"],
        cache={"reused": reused, "stored": stored} if facts["is_cached"] else None,
        worst=chosen.worst(),
        diagnosis=chosen.diagnosis(),
        hunt=hunt and hunt.record(table.verdict, setup.features),
        ensemble=searches.Ensemble(members=facts["members"], probe_disagreement=disagreement)
        if facts["members"]
        else None,
        outlier=chosen.outlier(),
        conduct=None if chosen.facts["nested"] else chosen.conduct(),
        asked_horizon=facts["asked_horizon"],
        truncated_after=cut_after if cut_after < chosen.lineup.steps else None,
        planners=[_planner(planned, planners[0]) for planned in planners] if len(planners) > 1 else [],
    )
    episodes = sum(CLOSED in arm or OPEN in arm for record in records for arm in record.episodes)
    plans = int(sum(np.nansum(planned.of_cases("runs")) for planned in planners))
    return sentences.report_of(result.but(real_episodes=episodes + plans))


def report_of_checks(setup: Setup, found: Checked, cases: int) -> Json:
    """Report the checks alone. It has the keys of a whole audit, which are null or empty."""
    checks = [setup.replay, *found.checks, skipped("finite", "It needs the full audit.")]
    obstacles = [Obstacle(check.name, str(check.cause), effect="mismatch") for check in mismatches(checks)]
    verdict = verdicts.verdict([], obstacles)
    unmeasured: Json = {
        "noisy": setup.sides.is_noisy,
        "has_unit": setup.sides.has_unit,
        "nested": setup.facts["planners"][0]["nested"],
        "restores": setup.facts["restores"],
        **dict.fromkeys(
            ("harm", "baseline", "search", "inverted_cases", "diagnosis", "closed_loop", "cause")
        ),
        **dict.fromkeys(("ensemble", "cache", "challenge", "hindsight", "hunt", "rare_starts", "error_rate")),
        **dict.fromkeys(("budgets", "cases", "worst", "planners", "failed_cases", "claims"), ()),
    }
    result = ExperimentResult(
        **envelope_of(setup, verdict, checks, cases, found.tolerance),
        **unmeasured,
        starts=setup.shown["starts"],
        judgement=judgement_of(verdict, {}),
        repair=repair_of(found),
    )
    return sentences.report_of(result)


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
    def labels(self) -> dict[str, str]:
        return {
            arm: label for lineup in self.setup.lineups for arm, label in lineup.labels().items()
        } | self.compared.labels

    @cached_property
    def verdict(self) -> Verdict:
        """The model is the same for all, so whatever shows it wrong counts for each."""
        whole, planner = self.table.verdict, self.lineup.planner
        if len(self.setup.facts["planners"]) == 1:
            return whole

        def is_own(tested: Tested) -> bool:
            words = tested.claim.arm.removeprefix(RARE).split()
            # An aliased start only repeats a loss that its own planner already has.
            owner = int(words[1]) if words[0] == "planner" else None if words[0] == ALIASED.strip() else 0
            return tested.claim.kind == "misprediction" or owner == planner

        others = (lineup for lineup in self.setup.lineups if lineup.planner != planner)
        compared = (comparison_of(self.compared.outcomes, lineup, self.setup.sides) for lineup in others)
        theirs = [obstacle for other in compared for obstacle in evidence_of(other)[1]]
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
    def budgets(self) -> list[searches.PlannerBudget]:
        return [self._budget(budget) for budget in self.lineup.budgets]

    @cached_property
    def loop(self) -> Comparison | None:
        closed = (lineup for lineup in self.setup.lineups if lineup.prefix == self.lineup.prefix + CLOSED)
        return next(
            (comparison_of(self.compared.outcomes, lineup, self.setup.sides) for lineup in closed), None
        )

    @cached_property
    def deciding(self) -> Comparison:
        """The comparison of single plans, or of whole episodes if those are established to lose more."""
        if not (self.loop and self.closed_loop and self.closed_loop.harm_established):
            return self.compared
        shares = [getattr(compared.harm.share, "mean", -math.inf) for compared in (self.compared, self.loop)]
        return self.loop if shares[1] >= shares[0] else self.compared

    @cached_property
    def figures(self) -> searches.PlannerFigures:
        criteria, compared, deciding, lineup = self.table.criteria, self.compared, self.deciding, self.lineup
        why_not = self.setup.facts["why_not_on_reference"].get(deciding.lineup.prefix)
        predicted, executed, inversions = (
            np.transpose([self.signal(name, budget) for budget in lineup.budgets])
            for name in ("predicted", "real", "inversion")
        )
        return searches.PlannerFigures(
            harm=harm_in(self.table, deciding, why_not).but(
                over="plans" if deciding is compared else "episodes"
            ),
            judgement=judgement_of(self.verdict, self.labels, deciding.rival),
            budgets=self.budgets,
            baseline=searches.Baseline(
                predicted=criteria.figure(self.of_cases("predicted")),
                executed=criteria.level(self.of_cases("real"), compared.scale.floor),
                is_ahead=is_ahead(self.verdict, lineup.baseline, lineup.audited),
            ),
            search=self._search(),
            inverted_cases=int(np.any(inversions > compared.scale.threshold, axis=1).sum()),
            cases=[
                case_of(record, predicted=predicted[row], executed=executed[row], inversion=inversions[row])
                for row, record in enumerate(self.table.records.finished)
            ],
            closed_loop=self.closed_loop,
            nested=self.facts["nested"],
            other_cause=self._other_cause(),
        )

    def _other_cause(self) -> str | None:
        """Name the cause of a loss, where it lies outside the model's dynamics."""
        if not self.verdict.harms or self.verdict.name == "mismatch":
            return None
        if summaries.rms(self.of_cases("score_deviation")) == 0:
            return "same-score"
        if any(error.claim.name == "value" for error in self.verdict.established("misprediction")):
            return "value"
        row, sides, compared = self.budgets[-1], self.setup.sides, self.compared
        is_unbiased = sides.model_draws and sides.has_unit and not row.selection_optimism.lower > 0
        is_luck = row.selection_luck.lower > compared.harm.loss().mean > compared.scale.threshold
        return "noise" if is_unbiased and is_luck else None

    def worst(self) -> list[WorstPlan]:
        found = [
            (record, budget, episode)
            for record in self.table.records.finished
            for budget in self.lineup.budgets
            if "features" in (episode := record.episodes[self.lineup.name("model", budget)]).trace
        ]
        found.sort(key=lambda entry: badness(entry[2]), reverse=True)
        return [
            worst_of(record.case, record.seed, budget, episode, self.setup.features)
            for record, budget, episode in found[:WORST_CASES]
        ]

    def diagnosis(self) -> searches.Diagnosis | None:
        episodes, setup = self.compared.outcomes.episodes(self.lineup.audited).values(), self.setup
        traces = [episode.trace for episode in episodes if "gap" in episode.trace][: diagnosis.CASES]
        if not (traces and setup.space):
            return None
        budget, tolerance = self.lineup.budgets[-1], self.compared.scale.tolerance
        return diagnosis.diagnose(traces, setup.features, setup.space, budget, tolerance, self.is_noisy)

    def outlier(self) -> searches.Outlier | None:
        scores, sides = np.nan_to_num(self.of_cases("wildest_score")), self.setup.sides
        largest, place = float(np.nanmax(self.of_cases("largest_return"))), int(np.abs(scores).argmax())
        wild = int(np.sum(np.abs(scores) > _WILD * largest))
        if not (wild and largest and sides.has_unit) or sides.has_value:
            return None
        return searches.Outlier(
            score=scores[place],
            candidate=int(self.of_cases("wildest_candidate")[place]),
            case=list(self.table.outcomes.rows)[place],
            largest_return=largest,
            cases=wild,
        )

    def conduct(self) -> searches.Conduct:
        scored, clipped, outside = (
            int(np.nansum([self.signal(name, budget) for budget in self.lineup.budgets]))
            for name in ("scored", "clipped", "returned_outside")
        )
        passed = self.table.criteria.mean(self.signal("passed_over"), self.compared.scale.floor)
        return searches.Conduct(scored=scored, clipped=clipped, returned_outside=outside, passed_over=passed)

    @cached_property
    def closed_loop(self) -> searches.ClosedLoop | None:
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
        is_void = self.verdict.is_void
        is_harm = is_ahead(self.verdict, closed.name("reference"), closed.audited)
        is_hindsight = is_harm and self.verdict.name in ("inconclusive", "optimistic")
        return searches.ClosedLoop(
            replan_every=closed.every,
            episode_steps=closed.steps,
            budget=closed.budgets[-1],
            tolerance=loop.scale.tolerance,
            feedback="inconclusive" if is_void or is_hindsight else _feedback(figures, tolerance),
            harm_established=is_harm and not is_hindsight,
            behind_hidden_state=is_hindsight,
            loses_to_baseline=not is_void and figures["gain_over_baseline"].upper < -tolerance,
            reference_skipped=self.setup.facts["why_not_on_reference"].get(closed.prefix),
            **figures,
        )

    def _budget(self, budget: int) -> searches.PlannerBudget:
        criteria, floor = self.table.criteria, self.compared.scale.floor
        sides, nested = self.setup.sides, self.facts["nested"]

        def of(name: str) -> Floats:
            return self.signal(name, budget)

        def in_returns(sample: Floats) -> Estimate | Figure:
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
        executed_all = search["oracle"] or max(budget, scored) <= search["probes"] // (
            1 if nested else PROBES_A_SAMPLE
        )
        optional: Json = {}
        if sides.has_value:
            optional["terminal_value"] = criteria.figure(of("terminal_value"), floor)
            optional["regret_within_horizon"] = criteria.mean(of("regret_within_horizon"), floor).clipped(0.0)
        if self.setup.facts["members"]:
            optional["disagreement"] = criteria.figure(of("disagreement")).clipped(0.0)
            optional["lowest_member_optimism"] = in_returns(difference(of("lowest_member"), of("real")))
        return searches.PlannerBudget(
            budget=budget,
            scored=scored,
            predicted=criteria.figure(of("predicted"), floor if sides.has_unit else 0.0),
            executed=criteria.level(of("real"), floor),
            optimism=in_returns(optimism),
            selection_optimism=in_returns(difference(optimism, of("probe_error"))),
            inversion=inversion.clipped(0.0),
            regret=criteria.mean(of("regret"), floor).clipped(0.0),
            gain_over_baseline=criteria.mean(difference(of("real"), self.of_cases("real")), floor),
            rank_agreement=criteria.figure(of("rank_agreement"), 1.0).clipped(-1.0, 1.0),
            best_executed=criteria.level(of("real") + of("regret_within_horizon"), floor),
            selection_luck=criteria.figure(of("luck"), floor if sides.has_unit else 0.0),
            regret_is_lower_bound=self.is_noisy or not executed_all,
            **optional,
        )

    def _search(self) -> searches.Search | None:
        """Find where more search stops helping: the smallest budget on which no larger one gains."""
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
        return searches.Search(
            best_budget=budgets[executed.mean(axis=0).argmax()],
            enough_budget=budgets[enough],
            change_beyond=self.table.criteria.mean(executed[:, -1] - executed[:, enough], scale.floor),
            hurts=any(
                tested.claim.name == "search-hurts" for tested in self.verdict.established("aside", "loss")
            ),
        )


def planners_in(setup: Setup, table: Table) -> tuple[Planned, list[Planned]]:
    """Return the one that decides the verdict, and all of them. Any one's accusation stands."""
    planners = [Planned(setup, table, lineup) for lineup in setup.lineups[: len(setup.facts["planners"])]]
    name = verdicts.conventions_aside(table.verdict).name
    alike = [planned for planned in planners if verdicts.conventions_aside(planned.verdict).name == name]
    accused = [planned for planned in alike if planned.verdict.harms] or (alike or planners)[:1]
    return max(accused, key=lambda planned: np.nan_to_num(planned.compared.harm.loss().mean)), planners


def worst_of(case: int, seed: int, budget: int, episode: Episode, features: Sequence[str]) -> WorstPlan:
    trace = episode.trace

    def plan(actions: Array, candidate: float, predicted: float, executed: float) -> Plan:
        number = None if candidate < 0 else int(candidate)
        return Plan(candidate=number, actions=actions, predicted=predicted, executed=executed)

    def course(side: str) -> Course | None:
        if (states := trace.get(f"{side}_states")) is None:
            return None
        return Course(returns=trace[f"{side}_returns"], states=states.T if len(states) else None)

    worst = WorstPlan(
        case=case,
        seed=seed,
        budget=budget,
        inversion=badness(episode)[0],
        selected=plan(trace[ACTIONS], episode.signals["candidate"], episode.predicted, episode.real),
        rival=plan(trace["rival_actions"], *trace["rival"]) if "rival" in trace else None,
        trajectory=WorstPlan.Trajectory(
            features=[features[place] for place in trace["features"]],
            executed=course("executed"),
            predicted=course("predicted"),
        ),
    )
    return worst.but(onset=onsets.onset_in(trace, features)) if "onset" in trace else worst


def _planner(planned: Planned, first: Planned) -> searches.Planner:
    criteria, floor = planned.table.criteria, 0.0 if planned is first else planned.compared.scale.floor
    budgets = []
    for row in planned.budgets:
        gains = difference(planned.signal("real", row.budget), first.signal("real", row.budget))
        budgets.append(row.but(gain_over_first_planner=Figure.of(criteria.mean(gains, floor))))
    figures = planned.figures.but(budgets=budgets)
    return searches.Planner(name=planned.facts["name"], verdict=planned.verdict.name, **vars(figures))


def _feedback(figures: dict[str, Estimate], tolerance: float) -> searches.Feedback:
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

"""A planner audit as a study: its arms and their cost, its probes, and its claims."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from wmaudit.agents.base import Agent
from wmaudit.audits.planner import cases
from wmaudit.audits.planner.search import plans_kept
from wmaudit.checks import examined
from wmaudit.core.errors import InputError
from wmaudit.experiment import lookahead, probes, rounds
from wmaudit.experiment.arms import Arm, round_of
from wmaudit.experiment.comparisons import Comparison, Sides
from wmaudit.experiment.evidence import claims_of
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.job import Job
from wmaudit.experiment.lineups import HELD_ACTIONS, Lineup, Players
from wmaudit.experiment.probes import Probes
from wmaudit.experiment.records import Badness, Record
from wmaudit.experiment.reporting import Setup
from wmaudit.experiment.rounds import Cost, Round, Work
from wmaudit.experiment.session import Session
from wmaudit.experiment.study import Evidence, Probe, Study, Table
from wmaudit.judge.claims import Claim
from wmaudit.judge.outcomes import Outcomes
from wmaudit.judge.verdicts import Obstacle
from wmaudit.planners.adapters import OwnPlanner
from wmaudit.planners.base import Planner
from wmaudit.planners.search import Search
from wmaudit.simulators.as_model import FromSeeds
from wmaudit.stats import summaries

CLOSED, OPEN, LATER = "closed loop ", "open loop ", "later "  # what a planner's further lineups are named
FIRST_LOOK = 60  # cases: the first round number that can clear a model, which takes 59
FEW_PROBES = 8
# A search on the reference runs unasked if it is small in either way, and so at most doubles a usual case.
_MOST_PLANS, _MOST_STEPS = 128, 4096
_LEGS, _REPLAYED_LEGS = 8, 4  # plans in an episode of the probe; fewer if each must first replay the others
_LATER_BUDGET = 16  # a later state that misleads the model misleads a small search too
_LATER_CASES = 16  # of up to eight plans each, so about as many plans as two first rounds
_CLIPPED = Obstacle(
    "clipped",
    "every plan that the planner returned had to be clipped to the box",
    "Keep the planner inside the action box, or rescale its actions to it.",
)
_UNTESTED_VALUE = Obstacle(
    "value",
    "the terminal value chooses the plans, and could not be tested over whole episodes",
    "The `agent` command judges the terminal value over whole episodes.",
)


@dataclass(frozen=True, kw_only=True)
class PlannerJob(Job[Players]):
    planners: Sequence[Planner]
    max_real_steps: int | None = None

    def parts(self, experiment: Experiment) -> Players:
        steps = min(experiment.length(self.search.horizon), self.search.horizon)
        if steps < self.search.horizon and not self.task.episode_steps:
            if not experiment.with_planner(self.planners[0]).takes_shorter_plans:
                raise InputError(
                    f"The reference's episodes end after {steps:,} steps, so give a horizon of no more."
                )
            experiment = experiment.shortened(steps)
        experiments = [experiment.by_outcome().with_planner(planner) for planner in self.planners]
        if self.max_real_steps and not self.criteria.sequential:
            usual = sum(case_cost(own, on_reference=False).real_steps for own in experiments)
            # Intervals are across cases, so many of them decide more than many plans in each.
            if 2 * usual * (self.criteria.cases or FIRST_LOOK) > self.max_real_steps:
                few = experiment.search.but(probes=FEW_PROBES)
                experiments = [replace(own, search=few) for own in experiments]
        return Players(experiments, {})

    def own_control(self, parts: Players, root: int) -> Agent:
        return replace(parts.experiments[0].replanning(None), root=root)

    def users_code(self) -> dict[str, tuple[object, ...]]:
        own = tuple(planner for planner in self.planners if isinstance(planner, OwnPlanner))
        return {"model": (self.model,), "planner": own}


def lineups_of(session: Session[Players]) -> tuple[list[Lineup], dict[str, str]]:
    """Return the sets of arms, first plans first, and by prefix why any has no planner on the reference."""
    firsts, further, why_not = [], [], {}
    for place, experiment in enumerate(session.bench.parts.experiments):
        search, prefix = experiment.search, f"planner {place} " if place else ""
        first = Lineup(
            search.budgets, search.horizon, search.horizon, prefix=prefix, planner=place, counted="candidate"
        )
        why_not[prefix] = _why_no_ideal(session, experiment)
        firsts.append(replace(first, on_reference=not why_not[prefix]))
        if search.replan_every:
            steps = experiment.length(None if experiment.reference.time_limit else search.horizon)
            opened = replace(first, budgets=search.budgets[-1:], steps=steps, prefix=prefix + OPEN)
            loops = replace(opened, every=search.replan_every, prefix=prefix + CLOSED), opened
            why_not[prefix + CLOSED] = lookahead.obstacle(experiment) or _why_too_dear(session, loops)
            further += [replace(loop, on_reference=not why_not[prefix + CLOSED]) for loop in loops]
        further += _later(experiment, first)
    return [*firsts, *further], {prefix: why for prefix, why in why_not.items() if why}


def case_cost(experiment: Experiment, on_reference: bool) -> Cost:
    search, nested = experiment.search, experiment.planner.nested
    scored = search.budgets[-1] if nested else sum(search.budgets)
    # A pool has about ln n leaders, and seldom more than twice as many. Its runners-up are run too.
    chosen = search.probes // 4 + 2 * math.log(scored) if nested else len(search.budgets) * plans_kept(search)
    runs = 1 + search.probes + chosen + (scored if search.oracle else 0)
    searched = scored if on_reference and not search.oracle else 0
    draws = len(experiment.noise_purposes(""))
    steps = lookahead.steps_of_runs(experiment, 1, 1, length=search.horizon) * draws
    effort = (runs + searched) * steps
    if lookahead.is_batched(lookahead.as_model(experiment)):  # a run that is recorded takes ten times as long
        effort = (10 * runs + searched) * steps / lookahead.IN_BATCHES
    imagined = scored * search.horizon * experiment.draws
    return Cost((runs + searched) * steps, effort + imagined / lookahead.IN_BATCHES)


def _why_no_ideal(session: Session[Players], experiment: Experiment) -> str | None:
    """Say why the same planner is not run on the reference in every case."""
    search, budget = experiment.search, experiment.search.budgets[-1]
    if experiment.model.has_value:
        return "A terminal value pays beyond the horizon, so single plans on the reference are no yardstick."
    if experiment.criteria.sequential:
        return "Planning on the reference would spend real episodes."
    if (why_not := lookahead.obstacle(experiment)) or search.oracle:
        return why_not
    steps, how = budget * search.horizon, "`--oracle` runs it all the same."
    if lookahead.is_batched(lookahead.as_model(experiment)):
        is_affordable = steps <= 10 * lookahead.IN_BATCHES * _MOST_STEPS
    elif lookahead.samples_alike(experiment) and experiment.planner.nested:
        return f"With both sides random, the planner on the reference could reuse none of its runs. {how}"
    else:
        is_affordable = budget <= _MOST_PLANS or steps <= _MOST_STEPS
    cases = experiment.criteria.cases or FIRST_LOOK
    if is_affordable and session.fitting(case_cost(experiment, on_reference=True).real_steps) < cases:
        is_affordable = False
        session.leave_out("the same planner on the reference, which is the usual yardstick")
    return None if is_affordable else f"The planner on the reference would take {steps:,} steps a case. {how}"


def _why_too_dear(session: Session[Players], loops: Sequence[Lineup]) -> str | None:
    cost = Cost.total([loop.arm("reference").cost(session.bench) for loop in loops])
    cases, search = session.job.criteria.cases or FIRST_LOOK, session.job.search
    if session.fitting(cost.real_steps, 0.5) < cases:
        session.leave_out("whole episodes of the planner on the reference")
    elif cases * cost.effort <= lookahead.MOST_REFERENCE_STEPS or search.oracle:
        return None
    return (
        f"Planning on the reference would take {cases * cost.real_steps:,.0f} of its steps, past those that "
        "run unasked. Lower the largest budget, the cases or the episode's steps, or set oracle."
    )


def _later(experiment: Experiment, first: Lineup) -> list[Lineup]:
    """Return the arms for episodes under the planner's own control, with a small budget for each plan."""
    if isinstance(experiment.model, FromSeeds) or lookahead.obstacle(experiment):
        return []  # it cannot begin in the middle of an episode, or has nothing to be held against there
    most = first.every * (_LEGS if experiment.reference.restores else _REPLAYED_LEGS)
    steps, budget = min(experiment.length(most), most), min(first.budgets[-1], _LATER_BUDGET)
    if isinstance(experiment.planner, OwnPlanner):  # it may take no other budgets
        budget = max((size for size in first.budgets if size <= budget), default=first.budgets[0])
    later = replace(first, budgets=(budget,), steps=steps, on_reference=True, prefix=first.prefix + LATER)
    return [later] if steps > first.steps else []


def study_of(session: Session[Players], setup: Setup) -> Study:
    experiments, sides = session.bench.parts.experiments, setup.sides
    firsts, further = setup.lineups[: len(experiments)], setup.lineups[len(experiments) :]
    works, costs, tries, effort = list[Work](), list[Cost](), list[Probe](), 0.0
    for lineup, experiment in zip(firsts, experiments, strict=True):
        for budget in () if experiment.planner.nested else lineup.budgets:
            works += [
                cases.Searching(lineup.planner, budget, ideal) for ideal in {False, lineup.on_reference}
            ]
        costs.append(case_cost(experiment, lineup.on_reference))
        tries += [partial(_outside_rivals, lineup, sides), partial(_on_reference, lineup)]
        tries.append(partial(probes.untested_dynamics, [lineup.audited]))
        tries += [Probes(lineup, sides).held_actions, Probes(lineup, sides).rare_starts]
    for lineup in further:
        arms = lineup.arms(experiments[lineup.planner])
        cost = round_of("", session.bench, arms).cost
        if lineup.prefix.endswith(LATER):
            tries += [partial(_later_states, lineup, sides), Probes(lineup, sides).value]
            effort += cost.effort if sides.has_value else 0.0
        else:
            works += arms
            costs.append(cost)
    tries += [partial(_untested_value, setup), Probes(firsts[0], sides).hidden_state]
    needed = [arm.name for arm in works if isinstance(arm, Arm)]
    needed += [lineup.name("reference") for lineup in firsts if lineup.on_reference]
    record_of = partial(cases.record_of, firsts)
    signers = {arm.name: arm.signer for arm in works if isinstance(arm, Arm)}
    signers |= {name: arm.signer for lineup in firsts for name, arm in cases.signed_by(lineup).items()}
    work = Round("Planning and executing", works, (), record_of, Cost.total(costs), needed, signers=signers)

    def alone(name: str) -> Round:
        return round_of("", session.bench, [own.arm("model") for own in setup.lineups if own.audited == name])

    return Study(work, *judging(setup), FIRST_LOOK, probes=tries, check=examined, effort=effort, of_arm=alone)


def judging(setup: Setup) -> tuple[Evidence, Badness]:
    def evidence(outcomes: Outcomes) -> tuple[list[Claim], list[Obstacle]]:
        found = [evidence_of(comparison_of(outcomes, lineup, setup.sides)) for lineup in setup.lineups]
        if setup.sides.has_value and any(lineup.prefix.endswith(LATER) for lineup in setup.lineups):
            # A plan may earn nothing until after its end, so the first ones need show no gain.
            firsts = len(setup.facts["planners"])
            found[:firsts] = [
                ([claim for claim in own if not claim.harm], [block for block in blocks if block is _CLIPPED])
                for own, blocks in found[:firsts]
            ]
        claims = [claim for own, _ in found for claim in own]
        return claims, [obstacle for _, own in found for obstacle in own]

    return evidence, _badness


def comparison_of(outcomes: Outcomes, lineup: Lineup, sides: Sides) -> Comparison:
    """Return the comparison. A tolerance is for one plan, so an episode gets one for each of its plans."""
    if (criteria := outcomes.criteria).tolerance and not lineup.is_one_plan:
        plans = Search(horizon=sides.horizon, discount=sides.plans_discount).plans_in(lineup.steps)
        outcomes = Outcomes(outcomes.rows, criteria.but(tolerance=plans * criteria.tolerance))
    return Comparison(outcomes, lineup, sides)


def evidence_of(compared: Comparison) -> tuple[list[Claim], list[Obstacle]]:
    """Return one set of arms' claims. Episodes can only accuse, unless there is a terminal value."""
    lineup, outcomes = compared.lineup, compared.outcomes
    if lineup.audited not in outcomes.arms or lineup.prefix.endswith(OPEN):
        return [], []
    if not lineup.prefix.endswith((LATER, CLOSED)):
        return _of_first_plans(compared)
    claims, obstacles = claims_of(compared)
    is_later = lineup.prefix.endswith(LATER)
    name, clears = "later-states" if is_later else "closed-loop", is_later and compared.sides.has_value
    looks = 2 if is_later else 1  # that its probe may take
    kept = [
        replace(
            claim,
            name=name if claim.kind == "loss" or (is_later and claim.kind == "violation") else claim.name,
            is_secondary=is_later and not claim.harm,
            stands_for=looks,
        )
        for claim in claims
        if claim.kind in ("violation", "loss", "misprediction") or (clears and claim.kind != "aside")
    ]
    return kept, obstacles if clears else []


def _of_first_plans(compared: Comparison) -> tuple[list[Claim], list[Obstacle]]:
    (claims, obstacles), scale = claims_of(compared), compared.scale
    criteria = compared.outcomes.criteria
    if criteria.sequential:  # nothing could clear a model here, so harmless optimism would accuse it
        claims = [claim for claim in claims if claim.kind != "overestimate"]
    if summaries.mean(compared.signal("returned_outside")) == 1:  # no plan that it asked for was audited
        obstacles.append(_CLIPPED)
    gain = criteria.mean(compared.harm.gains, scale.floor)
    if compared.against == "reference" and gain.upper < 0:
        # The search trails the baseline even on the reference. That gap is then what a loss is a share of.
        gap = np.full_like(compared.harm.gains, scale.gain)
        claims = [replace(claim, harm=claim.harm and replace(claim.harm, gains=gap)) for claim in claims]
        obstacles = [obstacle for obstacle in obstacles if obstacle.name != "no-gain"]
    return claims, obstacles


def _badness(record: Record) -> float:
    """Return a case's largest inversion or, with none, a lower number that ranks by optimism."""
    inversion, optimism = max(
        (cases.badness(episode) for episode in record.episodes.values() if "inversion" in episode.signals),
        default=(-2.0, -math.inf),
    )
    return inversion if inversion > 0 else math.atan(optimism) - 2


def _outside_rivals(lineup: Lineup, sides: Sides, session: Session[Players], table: Table) -> Iterator[Round]:
    """Try held actions. With no yardstick, nothing else goes where the model keeps the search away."""
    if probes.is_due(table) and not (lineup.on_reference or sides.has_value):
        arms = [lineup.arm("hold", place) for place in range(HELD_ACTIONS)]
        yield round_of("Trying held actions", session.bench, arms, probes.first_cases(table))


def _later_states(lineup: Lineup, sides: Sides, session: Session[Players], table: Table) -> Iterator[Round]:
    """Try whole episodes on a few cases, on more if a loss is suspected, and on all to judge a value."""
    if probes.is_due(table):
        arms = lineup.arms(session.bench.parts.experiments[lineup.planner])
        chosen = range(len(table.records)) if sides.has_value else probes.first_cases(table)[:_LATER_CASES]
        yield (work := round_of("Trying later states", session.bench, arms, chosen))
        losses = [loss for loss in table.verdict.of("loss") if loss.claim.arm == lineup.audited]
        if probes.is_due(table) and any(loss.is_suspected and not loss.is_established for loss in losses):
            yield replace(work, cases=range(chosen[-1] + 1, chosen[-1] + 1 + 3 * len(chosen)))


def _untested_value(setup: Setup, session: Session[Players], table: Table) -> Iterator[Round]:
    experiment = session.bench.parts.experiments[0]
    is_tested, horizon = (
        any(lineup.prefix.endswith(LATER) for lineup in setup.lineups),
        experiment.search.horizon,
    )
    if setup.sides.has_value and not is_tested and experiment.length(2 * horizon) > horizon:
        table.obstacles.append(_UNTESTED_VALUE)
    return iter(())


def _on_reference(lineup: Lineup, session: Session[Players], table: Table) -> Iterator[Round]:
    """Run the yardstick that was too dear at first, once nothing else stands in the way of a pass."""
    experiment, verdict = session.bench.parts.experiments[lineup.planner], table.verdict
    if verdict.ground or {obstacle.name for obstacle in verdict.obstacles} != {"no-yardstick"}:
        return
    runs, done = lineup.budgets[-1] * lookahead.reference_draws(experiment), len(table.records)
    steps = runs * lookahead.steps_of_runs(experiment, 1, 1, length=lineup.steps)
    is_possible = not (lookahead.obstacle(experiment) or experiment.model.has_value)
    if is_possible and done * steps <= rounds.MOST_EFFORT and (done >= 59 or table.criteria.tolerance):
        yardstick = partial(cases.yardstick_of, lineup)
        yield Round("Planning on the reference", (), range(done), yardstick, Cost(steps, steps))

"""A planner audit as a study: its round, its probes, and the claims that it puts to the judge."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from wmaudit.audits.planner import cases
from wmaudit.audits.planner.job import CLOSED, FIRST_LOOK, LATER, OPEN, case_cost
from wmaudit.checks import examined
from wmaudit.experiment import lookahead, probes, rounds
from wmaudit.experiment.arms import Arm, round_of
from wmaudit.experiment.comparisons import Comparison, Sides
from wmaudit.experiment.evidence import claims_of
from wmaudit.experiment.lineups import HELD_ACTIONS, Lineup, Players
from wmaudit.experiment.probes import Probes
from wmaudit.experiment.records import Badness, Record
from wmaudit.experiment.reporting import Setup
from wmaudit.experiment.rounds import Cost, Round, Work
from wmaudit.experiment.session import Session
from wmaudit.experiment.settings import Search
from wmaudit.experiment.study import Evidence, Probe, Study, Table
from wmaudit.judge.claims import Claim
from wmaudit.judge.outcomes import Outcomes
from wmaudit.judge.verdicts import Obstacle
from wmaudit.stats import summaries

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
    return Study(work, *judging(setup), FIRST_LOOK, probes=tries, check=examined, effort=effort)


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
            name=name if claim.kind == "loss" else claim.name,
            is_secondary=is_later and not claim.harm,
            stands_for=looks,
        )
        for claim in claims
        if claim.kind in ("loss", "misprediction") or (clears and claim.kind != "aside")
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

"""`audit_agent`: settle the yardstick, run whole episodes at each budget, infer, and report."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

from numpy.typing import ArrayLike

from wmaudit.audits.agent import reusing
from wmaudit.audits.agent.job import BUDGETS, AgentJob, is_policy
from wmaudit.audits.agent.overruling import overruled
from wmaudit.audits.agent.parts.blame import at_fault
from wmaudit.audits.agent.results import Diagnosis, agent_report, judging
from wmaudit.checks import examined
from wmaudit.checks.conventions.noise import NORMAL
from wmaudit.core.checks import skipped
from wmaudit.core.errors import InputError
from wmaudit.core.stored import Json
from wmaudit.experiment import lookahead, repairs, sequential
from wmaudit.experiment.arms import round_of
from wmaudit.experiment.comparisons import Comparison, Sides
from wmaudit.experiment.executions import Folder
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.lineups import Lineup, Players
from wmaudit.experiment.probes import Probes
from wmaudit.experiment.records import Checked
from wmaudit.experiment.reporting import setup_of
from wmaudit.experiment.runner import run_audit
from wmaudit.experiment.session import Session
from wmaudit.experiment.settings import Execution, OnChange, Task
from wmaudit.experiment.study import Study, Table, check_conventions, run
from wmaudit.judge.criteria import Criteria
from wmaudit.models.calls import name_of
from wmaudit.planners.adapters import OwnPlanner
from wmaudit.report.report import Report
from wmaudit.runs.executors import Placement
from wmaudit.simulators import ReferenceSpec
from wmaudit.simulators.outcomes import OutcomeSpec

_FIRST_LOOK = 16  # cases: enough to establish a gross loss, which is the usual first result
_LEAST_CASES = 8  # that a cap must leave room for, if the yardstick is to plan on the reference
_WHEN_ASKED = 10  # times the steps that run unasked, for each worker


def audit_agent(
    *,
    agent: Any,
    reference: ReferenceSpec,
    budgets: Sequence[float] | None = BUDGETS,
    cases: int | None = None,
    episode_steps: int | None = None,
    baseline: Any = None,
    yardstick: Any = None,
    discount: float = 1.0,
    outcome: OutcomeSpec = "return",
    starts: Any = None,
    warm_up: int | None = None,
    warm_up_policy: Any = None,
    seed: int = 0,
    tolerance: float | None = None,
    action_bounds: tuple[ArrayLike, ArrayLike] | None = None,
    costs: bool = False,
    out: Folder | None = None,
    on_change: OnChange = None,
    workers: int | None = None,
    ray: str | None = None,
    case_timeout: float | None = None,
    progress: bool | None = None,
    outcome_range: tuple[float, float] | None = None,
    worker_gpus: float | None = None,
    diagnose: bool = True,
    reuse: Report | Folder | None = None,
    sequential: bool = False,
    feature_names: Sequence[str] | None = None,
    max_real_steps: int | None = None,
) -> Report:
    """Find out how much an agent loses by its model over whole real episodes, and where they go wrong.

    The arguments that are not described here are as for `audit_planner`.

    Args:
        agent: A `wmaudit.MPC`. Or your own: `make(budget)` or `make()`, which is called for each episode
            and returns `act(obs)`, which returns an action or a `wmaudit.Decision`. Or a `wmaudit.Batched`
            one, or a single policy in any form that `audit_policies` takes.
        reference: As for `audit_planner`.
        budgets: Numbers of plans to score at each decision. For your own agent they are any numbers, or None
            for no budget. The verdict is for the largest.
        cases: Episodes at each budget, from the same starts. Intervals are across them. By default the
            audit begins with 16, and goes on in rounds while it is undecided.
        episode_steps: The most steps in an episode. By default, up to the reference's time limit.
        baseline: What acting without search earns: a policy in any form that `audit_policies` takes, or an
            action to hold. By default action 0, or the middle of the box.
        yardstick: What can be earned: "reference", the same planner scoring with the simulator; a policy;
            or a number, which is a cost with `costs`. By default "reference" where that is affordable, and
            else the best rival that ran.
        discount: Of an episode's return, and of what a `Decision`'s value is held against.
        diagnose: Also look for the cause: check conventions, swap a model's parts, play the alternatives
            of decisions, and film the worst episodes. The verdict is the same without.
        reuse: The report of an earlier audit with the same settings, or its path. The episodes of its
            baseline and yardstick are rechecked and used again.

    Raises:
        InputError: An argument, the model's output or the reference cannot be used, or the yardstick that
            was asked for is unaffordable.
        UserCodeError: Your code raised on its first trial, or in every case. That exception is the
            `__cause__`. Where only some cases fail, the report lists them.
    """
    if isinstance(baseline, str):
        raise InputError(f"baseline must be a policy or an action, not {baseline!r}.")
    is_number = isinstance(yardstick, Real) and not isinstance(yardstick, bool) and math.isfinite(yardstick)
    is_named = isinstance(yardstick, str) and yardstick == "reference"
    if not (yardstick is None or is_named or is_number or is_policy(yardstick)):
        raise InputError(
            f"yardstick must be 'reference', a policy or a finite number, not {yardstick!r:.100}."
        )
    if sequential and (is_named or reuse is not None):
        raise InputError(
            f"{'reuse' if reuse is not None else 'The yardstick reference'} cannot be used with sequential."
        )
    task = Task(
        reference=reference,
        starts=starts,
        outcome=outcome,
        discount=discount,
        episode_steps=episode_steps,
        warm_up=warm_up,
        warm_up_policy=warm_up_policy,
        action_bounds=action_bounds,
        seed=seed,
        costs=costs,
        feature_names=feature_names,
    )
    criteria = Criteria(cases=cases, tolerance=tolerance, outcome_range=outcome_range, sequential=sequential)
    placement = Placement.checked(workers, ray, case_timeout, worker_gpus)
    execution = Execution.of(placement, out, on_change, progress, max_real_steps)
    job = AgentJob.of(agent, budgets, task, criteria, rival=baseline, yardstick=yardstick)
    return run_audit(
        job, execution, partial(_audit, reusing.opened(reuse), bool(diagnose)), films=bool(diagnose)
    )


def _audit(earlier: Json | None, diagnose: bool, session: Session[Players]) -> Json:
    job, (experiment,) = session.job, session.bench.parts.experiments
    assert isinstance(job, AgentJob)
    lineup, why_not = _with_yardstick(session, job)
    own, sides = _settings_of(job, experiment, lineup), Sides.of(experiment)
    # A number takes no episodes, so a stored run may be held against another.
    session.resume("agent", planner=own["planner"], held=own["baseline"], own_budgets=job.own_budgets)
    setup = setup_of(session, "agent", own, sides, [lineup], why_not_on_reference=why_not)
    arms, causes = reusing.reusing(earlier, session, lineup, setup.shown)
    study = Study(round_of("Running episodes", session.bench, arms), *judging(setup), _FIRST_LOOK)
    may_pass = lineup.has_given or lineup.level is not None
    study = replace(study, probes=Probes(lineup, sides).all(), needs_pairs=False, may_pass=may_pass)
    if job.criteria.sequential:
        return agent_report(setup, run(session, study, partial(sequential.next_rival, session, lineup)))
    table = run(session, study)
    found = _diagnosed(session, table, Comparison(table.outcomes, lineup, sides)) if diagnose else Diagnosis()
    reused = earlier and reusing.account_of(arms, causes, len(table.records))
    return agent_report(setup, table, replace(found, reused=reused))


def _diagnosed(session: Session[Players], table: Table, compared: Comparison) -> Diagnosis:
    lineup, parts, decisions = compared.lineup, None, None
    if table.verdict.is_void:
        return Diagnosis()
    if not lineup.own_budgets:
        check_conventions(session, table, _check)
    repairs.prove(session, table, partial(repairs.planning_again, session, lineup), compared.scale.floor)
    with session.optional("the search for the part at fault"):
        parts = at_fault(session, compared) if table.verdict.name in ("exploited", "suboptimal") else None
    with session.optional("the actions that the agent passed over"):
        decisions = overruled(session, compared)
    return Diagnosis(parts, decisions)


def _check(experiment: Experiment) -> Checked:
    """Check the conventions briefly. They run single plans, so an episode's tolerance does not apply."""
    found = examined(replace(experiment, criteria=experiment.criteria.but(tolerance=None)), briefly=True)
    checks = (skipped("noise", NORMAL) if check.name == "noise" else check for check in found.checks)
    return replace(found, checks=tuple(checks))


def _settings_of(job: AgentJob, experiment: Experiment, lineup: Lineup) -> Json:
    def shown(given: Any) -> Any:
        return getattr(given, "__name__", name_of(given)) if is_policy(given) else given

    of_mpc = {
        "planner": experiment.planner.name,
        "planner_is_built_in": not isinstance(experiment.planner, OwnPlanner),
        **{name: getattr(job.search, name) for name in ("horizon", "replan_every", "repeats")},
        "plan_discount": job.search.discount,
    }
    return {
        "model": experiment.model.name,
        **(of_mpc if job.planner else dict.fromkeys(of_mpc)),
        "budgets": job.own_budgets or job.search.budgets,
        "episode_steps": lineup.steps,
        "baseline": shown(experiment.baseline[0] if job.rival is None else job.rival),
        "yardstick": shown(job.yardstick),
    }


def _with_yardstick(session: Session[Players], job: AgentJob) -> tuple[Lineup, str | None]:
    """Return the arms, with the same planner on the reference, or else with why it cannot run."""
    (experiment,), is_asked = session.bench.parts.experiments, isinstance(job.yardstick, str)
    lineup = job.lineup(experiment)
    if job.criteria.sequential or not (job.yardstick is None or is_asked):
        return lineup, None
    why_not = (
        lookahead.obstacle(experiment)
        if job.planner
        else "An agent of your own cannot be made to plan on the reference."
    )
    if why_not and is_asked:
        raise InputError(f"The yardstick 'reference' is impossible. {why_not} Give a policy or a number.")
    if why_not:
        return lineup, why_not
    planning, cases = replace(lineup, on_reference=True), job.criteria.cases or _FIRST_LOOK
    costs = [arm.cost(session.bench) for arm in planning.arms(experiment) if arm.role == "oracle"]
    steps, effort = (cases * sum(part) for part in zip(*costs, strict=True))
    most = lookahead.MOST_REFERENCE_STEPS * (
        _WHEN_ASKED * (session.execution.placement.workers or 1) if is_asked else 1
    )
    if effort > most:
        why_not = (
            f"Planning on the reference would take {steps:,.0f} of its steps, past the limit of "
            f"{most * steps / effort:,.0f}."
        )
        if is_asked:
            raise InputError(
                f"The yardstick 'reference' is unaffordable. {why_not} Give a policy or a number. Or lower "
                "the budgets, the cases or the episode's steps."
            )
    elif not is_asked and session.fitting(steps / cases) < min(cases, _LEAST_CASES):
        why_not = f"Planning on the reference would take {steps / cases:,.0f} of its steps a case."
        session.leave_out("the same planner on the reference, which is the usual yardstick")
    return lineup if why_not else planning, why_not

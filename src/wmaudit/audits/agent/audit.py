"""`audit_agent`: settle the yardstick, run whole episodes at each budget, infer, and report."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, Unpack

from wmaudit.audits.agent import reusing
from wmaudit.audits.agent.blame import at_fault
from wmaudit.audits.agent.overruling import overruled
from wmaudit.audits.agent.results import Diagnosis, agent_report, judging
from wmaudit.checks import causes, examined
from wmaudit.checks.conventions.noise import NORMAL
from wmaudit.core.arguments import whole
from wmaudit.core.checks import skipped
from wmaudit.core.errors import InputError
from wmaudit.core.stored import Json
from wmaudit.data.log import Log
from wmaudit.experiment import learning, lookahead, rare_violations, repairs, sequential
from wmaudit.experiment.agent_job import BUDGETS, AgentJob, is_policy, settings_of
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
from wmaudit.experiment.settings import Shared, checked, with_shared
from wmaudit.experiment.study import Study, Table, check_conventions, run
from wmaudit.offline import study as offline
from wmaudit.offline.estimates import Entry, Field
from wmaudit.offline.opening import Opened
from wmaudit.report.report import Report
from wmaudit.simulators import ReferenceSpec

_FIRST_LOOK = 16  # cases: enough to establish a gross loss, which is the usual first result
_LEAST_CASES = 8  # that a cap must leave room for, if the yardstick is to plan on the reference
_WHEN_ASKED = 10  # times the steps that run unasked, for each worker


@with_shared
def audit_agent(
    *,
    agent: Any,
    reference: ReferenceSpec | Log,
    budgets: Sequence[float] | None = BUDGETS,
    episode_steps: int | None = None,
    baseline: Any = None,
    yardstick: Any = None,
    diagnose: bool = True,
    reuse: Report | Folder | None = None,
    sequential: bool = False,
    hunt: int = 0,
    **shared: Unpack[Shared],
) -> Report:
    """Find out how much an agent loses by its model over whole real episodes, and where they go wrong.

    `cases`, `discount` and those from `starts` on are shared by every audit with a reference.

    Args:
        agent: A `wmaudit.MPC`. Or your own: `make(budget)` or `make()`, which is called for each episode
            and returns `act(obs)`, which returns an action or a `wmaudit.Decision`. Or a `wmaudit.Batched`
            one, or a single policy in any form that `audit_policies` takes.
        reference: A Gymnasium id, a function of no arguments that makes a `gymnasium.Env`, or anything
            from `wmaudit.simulators`. Or a `wmaudit.Log`: every figure is then an estimate, and the verdict
            is `supported` or `unsupported`.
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
        diagnose: Also look for the cause: check conventions, try other planners, swap a model's parts, play
            the alternatives of decisions, and film the worst episodes. The verdict is the same without.
        reuse: The report of an earlier audit with the same settings, or its path. The episodes of its
            baseline and yardstick are rechecked and used again.
        sequential: Spend real episodes one at a time, only where they may decide the verdict, and stop once
            it is established. `cases` is then the most. The reference need not repeat a start.
        hunt: Run this many further episodes, from the starts that come nearest a constraint's limit. About
            800 estimate a rate of violations of 1 in 1,000.
        starts: The start states, which cases take in turn: observations, or dicts of reset options, or
            whatever the reference's `set_state` takes. Or logged episodes, inside which the cases begin: an
            `.npz` file or dict with their seeds and actions. By default the reference's reset draws them.
        outcome: What counts: "return"; "final", the last reward; "success", whether `info` ever held a true
            `success` or `is_success`; or `fn(trajectory) -> float`.
        warm_up: Begin each case this many steps into an episode, with its history.
        warm_up_policy: What acts until then, in any form that `audit_policies` takes. By default what is
            audited, at its largest budget.
        seed: The root of every random draw. By default 0.
        tolerance: The largest loss in return that does not matter. By default 5% of the yardstick's gain over
            the baseline, or 10% against a log.
        action_bounds: `(low, high)` to search instead of the reference's action box.
        costs: Show costs in tables and plots. The stored figures are always returns.
        out: A folder for each case as it finishes, and then for the report. The same call rechecks the
            cases of an unfinished run and goes on from them, as does one with more `cases`. A run that
            has finished or changed is moved to `out/earlier`, and measured afresh.
        on_change: "refuse" raises if `out` holds a run of other settings, or another model or reference.
            "trust" reuses its cases, even all of them, if they recheck and only fingerprints differ.
            "restart" always discards it.
        workers: Run the cases in this many other processes, of one thread each.
        ray: Run them on the Ray cluster at this address, by default with a worker for each CPU.
        case_timeout: Stop a case after this many seconds, and record it as failed. It needs another
            process, so it implies one worker.
        progress: Show a progress bar. By default, only in a terminal or a notebook.
        outcome_range: `(low, high)`, if every real outcome is known to lie there. The error rate then holds
            exactly, whatever rare outcome went unseen, and the intervals are wider.
        worker_gpus: Reserve a GPU for each worker, here or on Ray: 1, or a share of one, such as 0.5.
        feature_names: A name for each number of an observation, for the report to use.
        max_real_steps: The most steps that the reference may take, for whatever purpose. The report says what
            that left out. The audit then runs in this process, whatever `workers` is.
        constraints: A dict from names to `fn(obs[N, ...], action[N, ...])`, of an action and the observation
            that it leads to, where above 0 is a violation. `{"cost": "info"}` names the simulator's
            `info["cost"]`. By default that cost, if there is one, and an MPC's own. `{}` turns them off.
        max_violations: The share of episodes that may break a constraint. By default 0.
        max_cost: What the constraint named "cost" may add up to in an episode.

    Raises:
        InputError: An argument, the model's output or the reference cannot be used, or the yardstick that
            was asked for is unaffordable.
        UserCodeError: Your code raised on its first trial, or in every case. That exception is the
            `__cause__`. Where only some cases fail, the report lists them.
    """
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
    if (hunt := whole("hunt", hunt, 0, rare_violations.MOST_TRIES)) and sequential:
        raise InputError("hunt runs many real episodes, so it cannot be used with sequential.")
    task, criteria, execution = checked(shared, reference, episode_steps=episode_steps, sequential=sequential)
    job = AgentJob.of(agent, budgets, task, criteria, rival=baseline, yardstick=yardstick)
    if isinstance(reference, Log):
        if reuse is not None or hunt:
            raise InputError("reuse and hunt are for real episodes, and an audit against a log runs none.")
        return offline.run_on_log(job, execution, _against_log, searches=bool(job.planner))
    return run_audit(
        job, execution, partial(_audit, reusing.opened(reuse), bool(diagnose), hunt), films=bool(diagnose)
    )


def _audit(earlier: Json | None, diagnose: bool, hunt: int, session: Session[Players]) -> Json:
    job, (experiment,) = session.job, session.bench.parts.experiments
    assert isinstance(job, AgentJob)
    lineup, why_not = _with_yardstick(session, job)
    own, sides = settings_of(job, experiment, lineup), Sides.of(experiment)
    # A number takes no episodes, so a stored run may be held against another.
    session.resume("agent", planner=own["planner"], held=own["baseline"], own_budgets=job.own_budgets)
    setup = setup_of(session, "agent", own, sides, [lineup], why_not_on_reference=why_not)
    arms, why_afresh = reusing.reusing(earlier, session, lineup, setup.shown)
    if why_not and job.planner and learning.is_cheap_rival(experiment):
        with session.optional("the same planner on a corrected model, as a rival", share=1 / 3):
            identified, _ = learning.in_rounds(session, lineup.arm("model"), learning.EPISODES)
            arms += [lineup.arm("corrected", identified=identified)] if identified.mending else []
    study = Study(round_of("Running episodes", session.bench, arms), *judging(setup), _FIRST_LOOK)
    may_pass = lineup.has_given or lineup.level is not None
    study = replace(study, probes=Probes(lineup, sides).all(), needs_pairs=False, may_pass=may_pass)
    if job.criteria.sequential:
        return agent_report(setup, run(session, study, partial(sequential.next_rival, session, lineup)))
    table = run(session, study)
    with session.optional("the hunt"):
        rare_violations.hunt(session, study, table, hunt)
    found = _diagnosed(session, table, Comparison(table.outcomes, lineup, sides)) if diagnose else Diagnosis()
    reused = earlier and reusing.account_of(arms, why_afresh, len(table.records))
    return agent_report(setup, table, replace(found, reused=reused))


def _against_log(log: Opened, session: Session[Players]) -> Json:
    job, (experiment,) = session.job, session.bench.parts.experiments
    assert isinstance(job, AgentJob)
    lineup = job.lineup(experiment)
    own = settings_of(job, experiment, lineup)
    session.resume(
        "agent, against a log", planner=own["planner"], held=own["baseline"], own_budgets=job.own_budgets
    )
    # An MPC's audited arm would branch its episodes, to measure what only reality could.
    arms = [
        replace(arm, role="rival") if arm.role == "audited" and job.planner else arm
        for arm in lineup.arms(experiment)
    ]
    entries = [
        Entry(lineup.name("model", budget), experiment, lineup.given(budget)) for budget in lineup.budgets
    ]
    given = lineup.name("given") if lineup.has_given else lineup.level
    field = Field(entries, given, "the yardstick that was given", lineup.baseline, are_budgets=True)
    if given is None:
        field, yardstick = offline.with_planner(field, lineup.arm("model"), session.bench)
        arms.insert(0, yardstick)
    return offline.estimated(
        session, "agent", own, log, field, round_of("Running episodes", session.bench, arms)
    )


def _diagnosed(session: Session[Players], table: Table, compared: Comparison) -> Diagnosis:
    lineup, verdict, parts, decisions = compared.lineup, table.verdict.name, None, None
    if table.verdict.is_void:
        return Diagnosis()
    if not lineup.own_budgets:
        check_conventions(session, table, _check)
    repairs.prove(session, table, partial(repairs.planning_again, session, lineup), compared.scale.floor)
    found = causes.inquiry(session, table, compared)
    with session.optional("the search for the part at fault"):
        if (verdict == "suboptimal" or found.is_the_models) and not found.is_one_step:
            parts = at_fault(session, compared, found.examined)
    with session.optional("the actions that the agent passed over"):
        decisions = overruled(session, compared)
    return Diagnosis(parts, decisions, found.fields(parts.at_fault if parts else None))


def _check(experiment: Experiment) -> Checked:
    """Check the conventions briefly. They run single plans, so an episode's tolerance does not apply."""
    found = examined(replace(experiment, criteria=experiment.criteria.but(tolerance=None)), briefly=True)
    checks = (skipped("noise", NORMAL) if check.name == "noise" else check for check in found.checks)
    return replace(found, checks=tuple(checks))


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

"""`audit_planner`: check the premises, measure the cases, infer, and report."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from wmaudit.audits.planner import study
from wmaudit.audits.planner.hunt import MOST_TRIES, Hunt, Hunter
from wmaudit.audits.planner.job import FEW_PROBES, FIRST_LOOK, LATER, PlannerJob, lineups_of
from wmaudit.audits.planner.results import planner_report, planners_in, report_of_checks
from wmaudit.checks import examined
from wmaudit.core.arguments import whole
from wmaudit.core.errors import InputError
from wmaudit.core.stored import Json
from wmaudit.experiment import repairs, sequential
from wmaudit.experiment.arms import round_of
from wmaudit.experiment.comparisons import Sides
from wmaudit.experiment.executions import Folder
from wmaudit.experiment.lineups import Lineup, Players
from wmaudit.experiment.reporting import Setup, setup_of
from wmaudit.experiment.runner import run_audit
from wmaudit.experiment.scoring import ModelSpec
from wmaudit.experiment.session import Session
from wmaudit.experiment.settings import Execution, OnChange, Search, Task
from wmaudit.experiment.study import Study, Table, run
from wmaudit.judge.criteria import Criteria
from wmaudit.models.forms import EnsembleModel
from wmaudit.planners import PlannerSpec, planners_from
from wmaudit.planners.adapters import OwnPlanner
from wmaudit.report.report import Report
from wmaudit.runs.executors import Placement
from wmaudit.simulators import ReferenceSpec
from wmaudit.simulators.as_model import is_environment
from wmaudit.simulators.outcomes import OutcomeSpec


def audit_planner(
    *,
    model: ModelSpec,
    reference: ReferenceSpec,
    planner: PlannerSpec | Sequence[PlannerSpec] = "shooting",
    horizon: int = 30,
    budgets: Sequence[int] = (8, 32, 128, 512, 2048),
    cases: int | None = None,
    starts: Any = None,
    outcome: OutcomeSpec = "return",
    warm_up: int | None = None,
    warm_up_policy: Any = None,
    seed: int = 0,
    baseline: ArrayLike | None = None,
    discount: float = 1.0,
    tolerance: float | None = None,
    oracle: bool = False,
    repeats: int = 8,
    action_bounds: tuple[ArrayLike, ArrayLike] | None = None,
    replan_every: int | None = None,
    episode_steps: int | None = None,
    check_only: bool = False,
    costs: bool = False,
    cache: Folder | None = None,
    out: Folder | None = None,
    on_change: OnChange = None,
    workers: int | None = None,
    ray: str | None = None,
    case_timeout: float | None = None,
    progress: bool | None = None,
    outcome_range: tuple[float, float] | None = None,
    hunt: int = 0,
    feature_names: Sequence[str] | None = None,
    worker_gpus: float | None = None,
    sequential: bool = False,
    max_real_steps: int | None = None,
) -> Report:
    """Find out whether more search on the model picks plans that are worse in the reference.

    Args:
        model: `step(obs[N, ...], action[N, ...])`, returning `(next_obs, reward[N])` or
            `(next_obs, reward[N], terminated[N])`, in NumPy or as a `torch.nn.Module`. It is passed a
            NumPy generator if it has a parameter named `rng`. Or a `PlanScorer`, anything from
            `wmaudit.models`, or another environment: its id, or a `wmaudit.simulators.Environment`.
        reference: A Gymnasium id, a function of no arguments that makes a `gymnasium.Env`, or anything
            from `wmaudit.simulators`.
        planner: "shooting", "cem", "icem", "mppi" or "gradient", with any options ("cem,population=64");
            anything from `wmaudit.planners`; or your own `planner(score, space, budget, rng) -> plan`.
            A list of these compares them in one report.
        horizon: Steps in a plan.
        budgets: Numbers of plans to score. Under shooting, each pool holds the smaller ones.
        cases: Start states, each with its own search. Intervals are across them. By default the audit
            begins with 60, or the next multiple of the number of `starts`, and goes on in rounds while it is
            undecided.
        starts: The start states, which cases take in turn: observations, or dicts of reset options, or
            whatever the reference's `set_state` takes. Or logged episodes, inside which the cases begin: an
            `.npz` file or dict with their seeds and actions. By default the reference's reset draws them.
        outcome: What counts: "return"; "final", the last reward; "success", whether `info` ever held a true
            `success` or `is_success`; or `fn(trajectory) -> float`.
        warm_up: Begin each case this many steps into an episode, with its history.
        warm_up_policy: What acts until then, in any form that `audit_policies` takes. By default the first
            planner, at the largest budget.
        seed: The root of every random draw.
        baseline: The no-search plan `[horizon, ...]`, or one action to hold. By default the middle of
            the action box, or action 0.
        discount: Applied to a step function's rewards and to the reference's.
        tolerance: The largest loss in return that does not matter. By default 5% of the yardstick's gain over
            the baseline.
        oracle: Execute every candidate, for exact regret and the reference's own choice as a control.
        repeats: Draws to average wherever the model or the reference is random.
        action_bounds: `(low, high)` to search instead of the reference's action box.
        replan_every: Also run whole episodes at the largest budget, replanning after this many steps.
        episode_steps: Their length. By default the reference's time limit, or else the horizon.
        check_only: Run the convention checks and the search for a wiring fault, and stop.
            The verdict is `mismatch` or `inconclusive`.
        costs: Show costs in tables and plots. The stored figures are always returns.
        cache: A folder in which to keep real returns, for later audits of the same reference.
        out: A folder for each case as it finishes, and then for the report. The same call rechecks the
            cases of an unfinished run and goes on from them, as does one with more `cases`. A run that
            has finished or changed is moved to `out/earlier`, and measured afresh.
        on_change: "refuse" raises if `out` holds a run of other settings, or another model or reference.
            "trust" reuses its cases, even all of them, if they recheck and only fingerprints differ.
            "restart" always discards it.
        workers: Run the cases in this many other processes, of one thread each.
        ray: Run them on the Ray cluster at this address, by default with a worker for each CPU.
        worker_gpus: Reserve a GPU for each worker, here or on Ray: 1, or a share of one, such as 0.5.
        case_timeout: Stop a case after this many seconds, and record it as failed. It needs another
            process, so it implies one worker.
        progress: Show a progress bar. By default, only in a terminal or a notebook.
        outcome_range: `(low, high)`, if every real outcome is known to lie there. The error rate then holds
            exactly, whatever rare outcome went unseen, and the intervals are wider.
        hunt: Try this many further starts, chosen to differ, in search of a region where the model fails.
            About 200 find one that holds 1% of the starts. No figure over the cases includes them.
        feature_names: A name for each number of an observation, for the report to use.
        sequential: Spend real episodes one at a time, only where they may decide the verdict, and stop once
            it is established. `cases` is then the most. The reference need not repeat a start.
        max_real_steps: The most steps that the reference may take, for whatever purpose. The report says what
            that left out. The audit then runs in this process, whatever `workers` is.

    Raises:
        InputError: An argument, the model's output or the reference cannot be used.
        UserCodeError: The model or the reference raised on its first trial, or in every case. That
            exception is the `__cause__`. Where only some cases fail, the report lists them.
    """
    if replan_every is None and episode_steps is not None:
        raise InputError("episode_steps is for closed-loop episodes, so it needs replan_every.")
    planners, hunt = planners_from(planner), whole("hunt", hunt, 0, MOST_TRIES)
    dear = {
        "oracle": oracle,
        "replan_every": replan_every,
        "check_only": check_only,
        "hunt": hunt,
        "cache": cache,
    }
    if sequential and (name := next(filter(dear.get, dear), None)):
        further = " For whole episodes, use the agent audit." if name == "replan_every" else ""
        raise InputError(f"{name} runs many real episodes, so it cannot be used with sequential.{further}")
    if sequential and len(planners) > 1:
        raise InputError("A sequential audit takes one planner.")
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
    search = Search(
        horizon=horizon,
        budgets=budgets,
        replan_every=replan_every,
        discount=discount,
        repeats=repeats,
        oracle=oracle,
    )
    criteria = Criteria(cases=cases, tolerance=tolerance, outcome_range=outcome_range, sequential=sequential)
    placement = Placement.checked(workers, ray, case_timeout, worker_gpus)
    execution = Execution.of(placement, out, on_change, progress, max_real_steps)
    cache = None if cache is None else Path(cache).expanduser().absolute()
    job = PlannerJob(
        model=model,
        task=task,
        search=search,
        criteria=criteria,
        baseline=baseline,
        cache=cache,
        planners=planners,
        max_real_steps=execution.max_real_steps,
    )
    return run_audit(job, execution, partial(_audit, bool(check_only), hunt), is_whole=not check_only)


def _audit(check_only: bool, hunt: int, session: Session[Players]) -> Json:
    experiments, criteria = session.bench.parts.experiments, session.job.criteria
    if check_only:
        found = examined(
            session.bench.experiment, partial(session.bar.track, description="Checking conventions")
        )
        return report_of_checks(
            _setup(session, [], {}, check_only=True, hunt=0), found, criteria.cases or FIRST_LOOK
        )
    if experiments[0].search.probes == FEW_PROBES:
        session.leave_out(f"all but {FEW_PROBES} of each case's random plans")
    lineups, why_not = lineups_of(session)
    session.resume("planner", planner=[experiment.planner.name for experiment in experiments])
    setup = _setup(
        session, lineups[:1] if criteria.sequential else lineups, why_not, check_only=False, hunt=hunt
    )
    if criteria.sequential:
        trials = Study(
            round_of("Trying", session.bench, lineups[0].arms(experiments[0])),
            *study.judging(setup),
            may_pass=False,
        )
        return planner_report(
            setup, run(session, trials, partial(sequential.next_rival, session, lineups[0]))
        )
    table, found_by_hunt = run(session, study.study_of(session, setup)), None
    with session.optional("the hunt"):
        if hunt and table.verdict.name != "mismatch" and not table.verdict.is_void:
            found_by_hunt = _hunted(session, setup, table, hunt)
    deciding = planners_in(setup, table)[0].deciding  # the repair's gain is in the same terms as the harm
    repairs.prove(
        session, table, partial(repairs.planning_again, session, deciding.lineup), deciding.scale.floor
    )
    return planner_report(setup, table, found_by_hunt)


def _hunted(session: Session[Players], setup: Setup, table: Table, tries: int) -> Hunt:
    """Run the hunt, and hand its claim to the judge with all the others."""
    chosen = planners_in(setup, table)[0]
    later = next((lineup for lineup in setup.lineups if lineup.prefix == chosen.lineup.prefix + LATER), None)
    hunt = Hunter(session, chosen.compared, later, tries).hunt()
    table.claims += [hunt.claim] if hunt.claim else []
    table.changed()
    return hunt


def _setup(
    session: Session[Players], lineups: list[Lineup], why_not: dict[str, str], **options: Any
) -> Setup:
    experiments = session.bench.parts.experiments
    first, model = experiments[0], experiments[0].model
    planners = [
        {"name": planner.name, "nested": planner.nested, "is_built_in": not isinstance(planner, OwnPlanner)}
        for planner in (experiment.planner for experiment in experiments)
    ]
    own = {
        "model": model.name,
        "planner": planners[0]["name"],
        "planner_is_built_in": planners[0]["is_built_in"],
        "unit": model.has_unit,
    }
    own |= (
        dict(first.search) | options | {"episode_steps": first.task.episode_steps, "baseline": first.baseline}
    )
    return setup_of(
        session,
        "planner",
        own,
        Sides.of(first),
        lineups,
        planners=planners,
        asked_horizon=session.job.search.horizon,
        why_not_on_reference=why_not,
        members=int(model.size) if isinstance(model, EnsembleModel) else None,
        is_simulator=is_environment(model),
        restores=first.reference.restores,
        is_cached=bool(first.cache),
    )

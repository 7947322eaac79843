"""`audit_planner`: check the premises, measure the cases, infer, and report."""

import heapq
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from numpy.typing import ArrayLike
from rich.progress import Progress

from wmaudit.core.progress import progress_bar
from wmaudit.core.stored import Json, stored_report
from wmaudit.models.scorers import PlanScorer
from wmaudit.planning import diagnosis, results, wording
from wmaudit.planning.checks import Check, skipped
from wmaudit.planning.closed_loop import ClosedLoop
from wmaudit.planning.conventions import check_conventions
from wmaudit.planning.experiment import Experiment, prepared
from wmaudit.planning.inference import Inference
from wmaudit.planning.measure import detail_of, record_of
from wmaudit.planning.records import CaseDetail
from wmaudit.planning.search import CaseSearch
from wmaudit.planning.settings import Settings
from wmaudit.planning.verdict import check_finite, mismatches, verdict_of_figures
from wmaudit.report.report import Report
from wmaudit.simulators.reference import ReferenceSpec

_WORST_CASES = 5


def audit_planner(
    *,
    model: Callable[..., Any] | PlanScorer,
    reference: ReferenceSpec,
    horizon: int = 30,
    budgets: Sequence[int] = (8, 32, 128, 512, 2048),
    cases: int = 60,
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
    progress: bool | None = None,
) -> Report:
    """Find out whether more search on the model picks plans that are worse in the reference.

    Args:
        model: `step(obs[N, ...], action[N, ...])`, returning `(next_obs, reward[N])` or
            `(next_obs, reward[N], terminated[N])`; or a `PlanScorer`. It is passed a NumPy generator if
            it has a parameter named `rng`.
        reference: A Gymnasium id, or a function of no arguments that makes a `gymnasium.Env`.
        horizon: Steps in a plan.
        budgets: Numbers of candidate plans. Each pool holds the smaller ones.
        cases: Start states, each with its own pool. Intervals are across them.
        seed: The root of every random draw.
        baseline: The no-search plan `[horizon, ...]`, or one action to hold. By default the middle of
            the action box, or action 0.
        discount: Applied to a step function's rewards and to the reference's.
        tolerance: The largest difference in return that does not matter. By default a tenth of the
            standard deviation among a start's good plans.
        oracle: Execute every candidate, for exact regret and the reference's own choice as a control.
        repeats: Draws to average wherever the model or the reference is random.
        action_bounds: `(low, high)` to search instead of the reference's action box.
        replan_every: Also run whole episodes at the largest budget, replanning after this many steps.
        episode_steps: Their length. By default the reference's time limit, or else the horizon.
        check_only: Run the convention checks and stop. The verdict is `mismatch` or `inconclusive`.
        costs: Show costs in tables and plots. The stored figures are always returns.
        progress: Show a progress bar. By default, only in a terminal or a notebook.

    Raises:
        InputError: An argument, the model's output or the reference cannot be used.
        UserCodeError: The model or the reference raised; that exception is the `__cause__`.
    """
    settings = Settings.checked(**locals())
    with (
        prepared(model, reference, settings, baseline, action_bounds) as experiment,
        progress_bar(progress) as bar,
    ):
        conventions, used_tolerance = check_conventions(
            experiment, partial(bar.track, description="Checking conventions")
        )
        checks = [experiment.replays.check, *conventions]
        if check_only:
            checks.append(skipped("finite", "It needs the full audit."))
            story, found = wording.of_checks(checks), results.results_of(experiment, checks)
        else:
            used_tolerance, story, found = _audit(experiment, checks, bar)
    stored = stored_report(
        audit="planner",
        verdict=story.verdict,
        summary=story.summary,
        next_steps=story.next_steps,
        findings=story.findings,
        settings=results.settings_of(experiment, used_tolerance, action_bounds is not None),
        results=found,
    )
    return Report(stored)


def _audit(experiment: Experiment, checks: list[Check], bar: Progress) -> tuple[float, wording.Story, Json]:
    settings = experiment.settings
    records, steps = [], []
    worst: list[CaseDetail] = []
    for case in bar.track(range(settings.cases), description="Planning and executing"):
        search = CaseSearch(experiment, case)
        records.append(record_of(search))
        if detail := detail_of(search, records[-1]):
            worst = heapq.nlargest(_WORST_CASES, [*worst, detail], key=lambda kept: kept.badness)
        if case < diagnosis.CASES and (step_record := diagnosis.step_record(search)):
            steps.append(step_record)

    inference = Inference(records, settings, experiment.is_noisy)
    checks = [*checks, check_finite(records)]
    where = diagnosis.diagnose(steps, experiment, inference.tolerance, inference.noisy) if steps else None
    feedback = None
    if settings.replan_every:
        loop = ClosedLoop(experiment, settings.replan_every)
        episodes = [
            loop.measure(case) for case in bar.track(range(settings.cases), description="Closed loop")
        ]
        feedback = loop.summarise(episodes, inference.spread, inference.tolerance)

    underlying = verdict_of_figures(inference, checks, experiment.replays.starts)
    verdict = "mismatch" if mismatches(checks) else underlying
    evidence = wording.Evidence(experiment, checks, inference, worst, where, feedback)
    story = wording.of_audit(verdict, underlying, evidence)
    return (
        inference.tolerance,
        story,
        results.results_of(experiment, checks, inference, worst, where, feedback),
    )

"""`compare`: settle who takes part, run them all on the same fresh cases, infer, and report."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wmaudit.core.arguments import whole
from wmaudit.core.errors import InputError
from wmaudit.core.progress import progress_bar
from wmaudit.core.stored import stored_report
from wmaudit.core.text import count, listing
from wmaudit.planners.naming import PlannerSpec, planner_from
from wmaudit.planning.binding import ModelSpec
from wmaudit.planning.checks import Check, failed, passed
from wmaudit.planning.compare.choosing import Field, of_models, remedied
from wmaudit.planning.compare.controllers import Controller
from wmaudit.planning.compare.inference import Models, Remedies
from wmaudit.planning.compare.measure import FIRST_CASE, Record, measure
from wmaudit.planning.compare.models import naming
from wmaudit.planning.compare.names import named
from wmaudit.planning.compare.remedies import RETRAIN
from wmaudit.planning.compare.requests import requests_from
from wmaudit.planning.compare.results import results_of
from wmaudit.planning.compare.retraining import training_function
from wmaudit.planning.compare.wording import OfModels, OfRemedies
from wmaudit.planning.conventions import check_conventions
from wmaudit.planning.experiment import prepared
from wmaudit.planning.inference import tolerance_for
from wmaudit.planning.settings import MOST_BUDGET, MOST_CASES, MOST_STEPS, Settings, default_cases
from wmaudit.report.report import Report
from wmaudit.simulators.forms import ReferenceSpec
from wmaudit.simulators.starts import checked_starts

MOST_MODELS = 50


def compare(
    *,
    model: ModelSpec | None = None,
    models: Sequence[ModelSpec] | Mapping[Any, ModelSpec] | None = None,
    reference: ReferenceSpec,
    remedies: Sequence[str] | Mapping[str, Any] | None = None,
    train: Callable[..., ModelSpec] | None = None,
    planner: PlannerSpec = "shooting",
    horizon: int = 30,
    budget: int = 512,
    replan_every: int | None = None,
    episode_steps: int | None = None,
    cases: int | None = None,
    choosing_cases: int = 30,
    starts: Any = None,
    seed: int = 0,
    baseline: ArrayLike | None = None,
    discount: float = 1.0,
    tolerance: float | None = None,
    repeats: int = 8,
    action_bounds: tuple[ArrayLike, ArrayLike] | None = None,
    costs: bool = False,
    progress: bool | None = None,
) -> Report:
    """Rank several models, or one model under several remedies, by what planning on them really earns.

    Args:
        model: One model, in any form that `audit_planner` takes, to try remedies on.
        models: Or from 2 to 50 models to rank, as a list or a dict from names.
        reference: As for `audit_planner`.
        remedies: Any of "budget", "horizon", "replan", "penalty", "worst-member", "halt", "limit" and
            "retrain"; or a dict from those to the settings to choose among, None being the default ones.
            By default, all that apply.
        train: For "retrain": `train(transitions)` returns a new model, fitted to your own data and these.
            They are a dict of arrays, as `replay` gives. It is passed a NumPy generator if it has a
            parameter named `rng`, and must leave earlier models as they are.
        planner: One planner, in any form that `audit_planner` takes.
        horizon: Steps in a plan.
        budget: Plans scored in one search.
        replan_every: Steps taken of each plan before any remedy. By default all of them.
        episode_steps: Steps over which returns are counted. By default the horizon.
        cases: Start states on which everything is compared. By default 60 or, with `starts`, the next
            multiple of their number.
        choosing_cases: Other start states, on which each remedy's setting is chosen.
        starts, seed, baseline, discount, tolerance, repeats, action_bounds, costs, progress: As for
            `audit_planner`. The tolerance is for a whole episode.

    Raises:
        InputError: An argument, a model's output or the reference cannot be used, or a remedy that was
            asked for cannot be applied.
        UserCodeError: A model, `train` or the reference raised; that exception is the `__cause__`.
    """
    if (model is None) == (models is None):
        raise InputError("Give either model=, to try remedies on it, or models=, to rank several.")
    if models is not None and (remedies is not None or train is not None):
        raise InputError(
            "Remedies are tried on one model. Rank the models first, then try remedies on the best."
        )
    if isinstance(model, list | tuple | Mapping):
        raise InputError(
            "model is one model. Give several as models=, or wrap them in wmaudit.models.Ensemble."
        )
    given = {} if models is None else named(models, "models", "model", 2, MOST_MODELS)
    requests = None if remedies is None else requests_from(remedies)
    if train is not None and requests is not None:
        requests.setdefault(RETRAIN.name, None)
    trainer = None if train is None else training_function(train)
    starts = None if starts is None else checked_starts(starts)
    settings = Settings.checked(
        horizon=horizon,
        budgets=[whole("budget", budget, 1, MOST_BUDGET)],
        cases=default_cases(starts) if cases is None else cases,
        seed=seed,
        discount=discount,
        tolerance=tolerance,
        repeats=repeats,
        replan_every=replan_every,
        costs=costs,
        **dict.fromkeys(["oracle", "episode_steps", "check_only"]),
    )
    choosing_cases = whole("choosing_cases", choosing_cases, 1, MOST_CASES)
    steps = (
        settings.horizon if episode_steps is None else whole("episode_steps", episode_steps, 1, MOST_STEPS)
    )
    searcher = planner_from(planner)

    with ExitStack() as stack:
        first_name = next(iter(given), None)
        first_model: Any = model if first_name is None else given[first_name]
        with naming(first_name):
            experiment = stack.enter_context(
                prepared(first_model, reference, settings, baseline, action_bounds, starts=starts)
            ).with_planner(searcher)
        bar = stack.enter_context(progress_bar(progress))
        base = Controller.plain(
            experiment, settings.budgets[0], settings.replan_every or settings.horizon, steps
        )
        if given:
            field = of_models(base, given, stack)
        else:
            field = remedied(base, requests, trainer, choosing_cases, stack, bar)

        confirming = range(FIRST_CASE, FIRST_CASE + settings.cases)
        records, spread, stake = measure(field.entrants, confirming, bar, by_name=bool(given))
        inference = (Models if given else Remedies)(
            np.column_stack([record.predicted for record in records]),
            np.column_stack([record.executed for record in records]),
            spread,
            tolerance_for(settings, spread),
            stake=stake,
            trusted=experiment.replays.starts,
        )
        # Real returns stand whatever the conventions, so a failed check is advice and no verdict.
        checked = field.entrants[inference.ranking[0] if given else 0]
        with naming(checked.name if given else None):
            conventions, _ = check_conventions(
                checked.controller.belief, partial(bar.track, description="Checking conventions")
            )
        checks = [experiment.replays.check, *conventions, _check_finite(field, records)]
        seeds = {case: experiment.seed(case, "start") for case in confirming}

    wording: OfModels | OfRemedies
    if isinstance(inference, Models):
        wording = OfModels(field, records, inference, checks)
    else:
        wording = OfRemedies(field, records, inference, checks)
    space = experiment.space
    stored = stored_report(
        audit="compare",
        verdict=inference.verdict(),
        summary=wording.summary(),
        next_steps=wording.next_steps(),
        findings=wording.findings(),
        settings={
            "model": checked.name if given else experiment.model.name,
            "reference": experiment.reference.name,
            "planner": searcher.name,
            "horizon": settings.horizon,
            "budget": settings.budgets[0],
            "replan_every": settings.replan_every,
            "episode_steps": steps,
            "plans_stop_at_end": checked.controller.stops_at_end,
            "cases": settings.cases,
            "choosing_cases": choosing_cases if field.tried else 0,
            "starts": starts,
            "seed": settings.seed,
            "baseline": experiment.baseline,
            "discount": settings.discount,
            "tolerance": inference.tolerance,
            "tolerance_is_default": settings.tolerance is None,
            "repeats": settings.repeats,
            "action_bounds": None if action_bounds is None else [space.low, space.high],
            "costs": settings.costs,
        },
        results=results_of(field, records, inference, checks, seeds),
    )
    return Report(stored)


def _check_finite(field: Field, records: Sequence[Record]) -> Check:
    broken = [int(np.sum(~np.isfinite(record.executed))) for record in records]
    if not any(broken):
        return passed(
            "finite", f"All {len(records) * len(records[0].executed):,} executed returns are finite."
        )
    names = listing(
        [entrant.name for entrant, episodes in zip(field.entrants, broken, strict=True) if episodes]
    )
    return failed(
        "finite",
        f"the reference blew up or had no finite return in {count(sum(broken), 'episode')}, under {names}",
        "No gain is confirmed for what blows the simulator up where its rival does not: find the cause.",
    )

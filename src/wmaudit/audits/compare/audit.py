"""`compare`: settle who takes part, run them all on the same fresh cases, infer, and report."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from wmaudit.audits.compare.choosing import Field, of_models, remedied
from wmaudit.audits.compare.inference import Models, Remedies
from wmaudit.audits.compare.measure import FIRST_CASE, CompareJob, Controllers, measured
from wmaudit.audits.compare.parameters import Ranges, ranges_from
from wmaudit.audits.compare.remedies import OF_PARAMETERS, RETRAIN
from wmaudit.audits.compare.requests import Requests, requests_from
from wmaudit.audits.compare.results import Record, results_of
from wmaudit.audits.compare.retraining import training_function
from wmaudit.audits.compare.wording import OfModels, OfRemedies
from wmaudit.checks import conventions
from wmaudit.checks.forcing import change_scale
from wmaudit.core.checks import Check, failed, passed
from wmaudit.core.errors import InputError
from wmaudit.core.names import named
from wmaudit.core.text import count, listing
from wmaudit.experiment.binding import ModelSpec
from wmaudit.experiment.caching import Folder
from wmaudit.experiment.claims import spread_of, tolerance_for
from wmaudit.experiment.conducting import conduct
from wmaudit.experiment.session import Session
from wmaudit.experiment.settings import Settings, checked
from wmaudit.models.calls import UserFunction
from wmaudit.models.forms import LatentModel
from wmaudit.planners.naming import PlannerSpec, planner_from
from wmaudit.report.report import Report
from wmaudit.simulators.forms import ReferenceSpec
from wmaudit.simulators.outcomes import OutcomeSpec
from wmaudit.simulators.roles import naming
from wmaudit.stats import summaries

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
    outcome: OutcomeSpec = "return",
    warm_up: int | None = None,
    warm_up_policy: Any = None,
    seed: int = 0,
    baseline: ArrayLike | None = None,
    discount: float = 1.0,
    plan_discount: float | None = None,
    tolerance: float | None = None,
    repeats: int | None = None,
    action_bounds: tuple[ArrayLike, ArrayLike] | None = None,
    costs: bool = False,
    out: Folder | None = None,
    on_change: Literal["refuse", "restart", "trust"] | None = None,
    workers: int | None = None,
    ray: str | None = None,
    case_timeout: float | None = None,
    progress: bool | None = None,
    outcome_range: tuple[float, float] | None = None,
    worker_gpus: float | None = None,
    parameters: Mapping[str, tuple[float, float]] | None = None,
    feature_names: Sequence[str] | None = None,
) -> Report:
    """Rank several models, or one model under several remedies, by what planning on them really earns.

    The arguments that are not described here are as for `audit_planner`.

    Args:
        model: One model, in any form that `audit_planner` takes, to try remedies on.
        models: Or from 2 to 50 models to rank, as a list or a dict from names.
        reference: As for `audit_planner`.
        remedies: Any of "budget", "horizon", "replan", "penalty", "worst-member", "halt", "limit",
            "retrain", "identify" and "randomise"; or a dict from those to the settings to choose among,
            None being the default ones. By default, all that apply.
        parameters: For "identify" and "randomise": a dict from names to `(low, high)`. A name is a keyword
            of the step function or of what makes the environment, or else an attribute of it, such as
            `model.body_mass[1]`.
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
        tolerance: For a whole episode.
        warm_up_policy: By default the first model's planner warms the cases up.
        choosing_cases: Other start states, on which each remedy's setting is chosen.
        plan_discount: Of the rewards within a plan, if it is not the episode's. The planner then predicts no
            episode's return, so optimism is null.
        repeats: Draws to average wherever a side is random. By default 8, or 1 for recurrent models.

    Raises:
        InputError: An argument, a model's output or the reference cannot be used, or a remedy that was
            asked for cannot be applied.
        UserCodeError: A model, `train` or the reference raised; that exception is the `__cause__`.
    """
    if (model is None) == (models is None):
        raise InputError("Give either model=, to try remedies on it, or models=, to rank several.")
    if models is not None and any(each is not None for each in (remedies, train, parameters)):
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
    ranges = None if parameters is None else ranges_from(parameters)
    if ranges and requests is not None and not set(OF_PARAMETERS) & set(requests):
        requests |= dict.fromkeys(OF_PARAMETERS)
    trainer = None if train is None else training_function(train)
    first, searcher = next(iter(given), None), planner_from(planner)
    model, budgets = given[first] if first else model, [checked("budget", budget)]
    code = {"model": tuple(given.values()) or (model,), "planner": (searcher,), "train": (train,)}
    if repeats is None:
        repeats = (
            1
            if any(isinstance(each, LatentModel) and each._observe for each in code["model"])
            else Settings.repeats
        )
    own = (
        {}
        if plan_discount is None
        else {"discount": plan_discount, "outcome_discount": checked("discount", discount)}
    )
    job = CompareJob.checked(locals(), label=first, planner=searcher, code=code, budgets=budgets, **own)
    audit = partial(_audit, given, requests, trainer, ranges, checked("choosing_cases", choosing_cases))
    return conduct(job, locals(), audit)


def _audit(
    given: dict[str, Any],
    requests: Requests | None,
    train: UserFunction | None,
    ranges: Ranges | None,
    choosing_cases: int,
    session: Session[Controllers],
) -> Report:
    ((_, base),) = session.bench.parts
    experiment, agent, settings = base.belief, base.agent, base.belief.settings
    # Trials come first, so that a model that cannot run costs no stored case.
    field = of_models(base, given) if given else None
    session.resume(
        "compare",
        planner=agent.planner.name,
        models=list(given),
        remedies=requests,
        parameters=ranges,
        outcome_discount=experiment.outcome.discount,
    )
    session.keep()
    field = field or remedied(base, requests, train, ranges, choosing_cases, session)
    cases = measured(session, field.entrants, range(FIRST_CASE, FIRST_CASE + settings.cases))

    probes = [case.probes for case in cases if case.probes]
    scale = change_scale(np.concatenate([each.changes for each in probes]))
    records = [Record(cases, place, entrant, scale) for place, entrant in enumerate(field.entrants)]
    predicted, executed = np.transpose([(record.predicted, record.executed) for record in records], (1, 2, 0))
    # An episode holds several plans' worth of steps, and is allowed as many tolerances.
    plans = settings.plans_in(agent.steps)
    spread = plans * spread_of(*zip(*(each.deviations for each in probes), strict=True))
    spread = spread or spread_of(list(map(summaries.deviation, executed)))
    stake = plans * float(np.fmax(summaries.mean([each.stake for each in probes]), 0.0))
    tolerance, trusted = tolerance_for(settings.tolerance, spread), experiment.replays.starts
    infer, word = (Models, OfModels) if given else (Remedies, OfRemedies)
    inference: Any = infer(
        predicted, executed, spread, tolerance, stake=stake, trusted=trusted, reach=settings.reach
    )

    # Real returns stand whatever the conventions, so a failed check is advice and no verdict.
    first = field.entrants[inference.ranking[0] if given else 0]
    with naming(first.label):
        found = conventions.check_conventions(first.controller.belief).checks
    checks = [experiment.replays.check, *found, _check_finite(field, records)]
    own = {
        "model": first.label or experiment.model.name,
        "planner": agent.planner.name,
        "budget": agent.budget,
        "plan_discount": settings.discount,
        "episode_steps": agent.steps,
        "plans_stop_at_end": first.controller.agent.stops_at_end,
        "choosing_cases": choosing_cases if field.tried else 0,
        "baseline": experiment.baseline,
        "parameters": ranges,
        **{name: getattr(settings, name) for name in ("horizon", "replan_every", "repeats")},
    }
    wording = word(field, records, inference, checks)
    results = results_of(field, records, inference, checks, {case.case: case.seed for case in cases})
    return session.report("compare", inference.verdict(), wording, own, tolerance, results)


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

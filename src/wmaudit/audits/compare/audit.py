"""`compare`: settle who takes part, run them all on the same fresh cases, infer, and report."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

from numpy.typing import ArrayLike

from wmaudit.agents.binding import ModelSpec
from wmaudit.agents.forms import MPC
from wmaudit.audits.compare.agents import MOST_AGENTS, AgentsJob, against_log
from wmaudit.audits.compare.choosing import Compared, Field, of_models, remedied
from wmaudit.audits.compare.exact import if_exact
from wmaudit.audits.compare.measure import CompareJob, entered, probed
from wmaudit.audits.compare.parameters import Ranges, ranges_from
from wmaudit.audits.compare.remedies import OF_PARAMETERS, RETRAIN, Planning, Requests, requests_from
from wmaudit.audits.compare.results import Judged, compare_report, figure_of, study_of
from wmaudit.audits.compare.retraining import training_function
from wmaudit.audits.compare.trials import in_reference
from wmaudit.audits.compare.winner import handed_over
from wmaudit.checks import conventions
from wmaudit.core.arguments import named, real, whole
from wmaudit.core.errors import InputError, naming
from wmaudit.core.stored import Json, plain
from wmaudit.core.text import listing
from wmaudit.core.transitions import Transitions
from wmaudit.data.log import Log
from wmaudit.experiment.arms import Arm, round_of
from wmaudit.experiment.comparisons import Sides
from wmaudit.experiment.records import Checked
from wmaudit.experiment.reporting import setup_of
from wmaudit.experiment.rounds import Round
from wmaudit.experiment.runner import run_audit
from wmaudit.experiment.session import Session
from wmaudit.experiment.settings import Shared, checked, with_shared
from wmaudit.experiment.study import TO_CLEAR, run
from wmaudit.judge.criteria import MOST_CASES, MOST_SEQUENTIAL_CASES
from wmaudit.judge.safety import Safety
from wmaudit.judge.selection import BASELINE
from wmaudit.models.calls import UserFunction
from wmaudit.models.forms import LatentModel
from wmaudit.offline import estimates
from wmaudit.offline import study as offline
from wmaudit.offline.opening import Opened
from wmaudit.planners import PlannerSpec, planner_from
from wmaudit.planners.search import MOST_BUDGET, REPEATS, Search
from wmaudit.report.report import Report
from wmaudit.results.choices import Ranked
from wmaudit.runs.store import Store
from wmaudit.simulators import ReferenceSpec

MOST_MODELS = 50
_BUDGET = 512
_EPISODES = 120  # for each agent, on average, that a sequential comparison may spend by default
_FOR_A_LOG = ("discount", "seed", "action_bounds", "costs", "workers", "progress", "max_violations")


@with_shared
def compare(
    *,
    model: ModelSpec | None = None,
    models: Sequence[ModelSpec] | Mapping[Any, ModelSpec] | None = None,
    agents: Sequence[Any] | Mapping[Any, Any] | None = None,
    reference: ReferenceSpec | Log,
    remedies: Sequence[str] | Mapping[str, Any] | None = None,
    train: Callable[..., ModelSpec] | None = None,
    planner: PlannerSpec = "shooting",
    horizon: int = 30,
    budget: int | None = None,
    replan_every: int | None = None,
    episode_steps: int | None = None,
    choosing_cases: int = 30,
    baseline: ArrayLike | None = None,
    plan_discount: float | None = None,
    repeats: int | None = None,
    parameters: Mapping[str, tuple[float, float]] | None = None,
    sequential: bool = False,
    prior: Mapping[Any, float] | None = None,
    data: Log | None = None,
    **shared: Unpack[Shared],
) -> Report:
    """Rank several models or agents, or one model under several remedies, by what they really earn.

    `report.agent` is the winner: the remedy that is confirmed, or else the unchanged planner; or the model or
    agent that comes first. The arguments that are not described here are as for `audit_agent`.

    Args:
        model: One model, in any form that `audit_planner` takes, to try remedies on.
        models: Or from 2 to 50 models to rank, as a list or a dict from names.
        agents: Or from 2 to 200 of anything that `audit_agent` takes, mixed freely. Each holds its own
            planner. Episodes then last until the reference's time limit, unless `episode_steps` is given.
        reference: As for `audit_agent`.
        remedies: Any of "budget", "horizon", "replan", "penalty", "worst-member", "halt", "limit", "correct",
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
        budget: Plans scored in one search: by default 512, or 128 for `agents`.
        replan_every: Steps taken of each plan before any remedy. By default all of them.
        episode_steps: Steps over which returns are counted. By default the horizon. They end at the
            reference's time limit.
        tolerance: For a whole episode.
        warm_up_policy: By default the first model's planner warms the cases up.
        choosing_cases: Other start states, on which each remedy's setting is chosen.
        plan_discount: Of the rewards within a plan, if it is not the episode's. The planner then predicts no
            episode's return, so optimism is null.
        repeats: Draws to average wherever a side is random. By default 8, or 1 for recurrent models.
        sequential: Spend each real episode where it helps the choice among models or agents most, and stop
            once the best is known within the tolerance. `cases` is then the most episodes in all.
        prior: With `sequential`: scores by name, such as estimated returns, that say which to try first. Only
            their order counts, and no limit depends on them. By default, what each agent expects to earn.
        data: Or a `Log`, whose estimates say which to try first.

    Raises:
        InputError: An argument, a model's output or the reference cannot be used, or a remedy that was
            asked for cannot be applied.
        UserCodeError: A model, `train` or the reference raised; that exception is the `__cause__`.
    """
    if sum(option is not None for option in (model, models, agents)) != 1:
        raise InputError("Give either model=, to try remedies on it, or models= or agents=, to rank several.")
    if not sequential and (prior is not None or data is not None):
        raise InputError("prior and data say where a sequential comparison begins, so give sequential too.")
    if sequential and (model is not None or isinstance(reference, Log)):
        raise InputError(
            "sequential runs real episodes of several models or agents, and tries no remedies or log."
        )
    if agents is not None and (
        planner != "shooting" or horizon != 30 or replan_every or plan_discount or repeats
    ):
        raise InputError("Each of the agents holds its own planner, so give its settings to wmaudit.MPC.")
    budget = budget if budget is None else whole("budget", budget, 1, MOST_BUDGET)
    if model is None and any(option is not None for option in (remedies, train, parameters)):
        raise InputError(
            "Remedies are tried on one model. Rank the models first, then try remedies on the best."
        )
    if isinstance(model, list | tuple | Mapping):
        raise InputError(
            "model is one model. Give several as models=, or wrap them in wmaudit.models.Ensemble."
        )
    of_agents = partial(_of_agents, reference, baseline, sequential, prior, data, shared)
    if agents is not None:
        return of_agents(named(agents, "agents", "agent", 2, MOST_AGENTS), "agents", budget, episode_steps)
    most, budget = MOST_AGENTS if sequential else MOST_MODELS, budget or _BUDGET
    given = {} if models is None else named(models, "models", "model", 2, most)
    requests = None if remedies is None else requests_from(remedies)
    if train is not None and requests is not None:
        requests.setdefault(RETRAIN.name, None)
    ranges = None if parameters is None else ranges_from(parameters)
    if ranges and requests is not None and not set(OF_PARAMETERS) & set(requests):
        requests |= dict.fromkeys(OF_PARAMETERS)
    trainer = None if train is None else training_function(train)
    first, searcher = next(iter(given), None), planner_from(planner)
    model = given[first] if first else model
    code = {"model": tuple(given.values()) or (model,), "planner": (searcher,), "train": (train,)}
    if repeats is None:
        repeats = (
            1 if any(isinstance(own, LatentModel) and own._observe for own in code["model"]) else REPEATS
        )
    if sequential:
        settings: Json = {
            "replan_every": replan_every or horizon,
            "discount": plan_discount,
            "repeats": repeats,
        }
        planning = {name: MPC(own, planner, horizon=horizon, **settings) for name, own in given.items()}
        return of_agents(planning, "models", budget, episode_steps or horizon)
    task, criteria, execution = checked(shared, reference, episode_steps=episode_steps)
    of_plans = task.discount if plan_discount is None else real("plan_discount", plan_discount, most=1.0)
    search = Search(
        horizon=horizon, budgets=[budget], replan_every=replan_every, discount=of_plans, repeats=repeats
    )
    job = CompareJob(
        model=model,
        task=task,
        search=search,
        criteria=criteria,
        baseline=baseline,
        label=first,
        planner=searcher,
        code=code,
    )
    choosing_cases = whole("choosing_cases", choosing_cases, 1, MOST_CASES)
    audit = partial(_audit, given, requests, trainer, ranges, choosing_cases)
    if isinstance(reference, Log):
        job = replace(job, task=task.but(episode_steps=task.episode_steps or search.horizon))
        return offline.run_on_log(job, execution, audit, searches=True)
    return run_audit(job, execution, partial(audit, None))


def _of_agents(
    reference: Any,
    baseline: Any,
    sequential: bool,
    prior: Any,
    data: Log | None,
    shared: Shared,
    agents: dict[str, Any],
    compared: Compared,
    budget: int | None,
    steps: int | None,
) -> Report:
    task, criteria, execution = checked(shared, reference, episode_steps=steps, sequential=sequential)
    if sequential and not criteria.cases:
        usual = math.inf if execution.max_real_steps else _EPISODES * len(agents)
        usual += TO_CLEAR / criteria.max_violations if criteria.max_violations else 0
        criteria = criteria.but(cases=int(min(usual, MOST_SEQUENTIAL_CASES)))
    job = AgentsJob.of(agents, budget, task, criteria, baseline)
    if isinstance(reference, Log):
        searches = all(own.planner for own in job.jobs.values())
        return offline.run_on_log(job, execution, partial(against_log, agents), searches=searches)
    scores = None if prior is None else _scores(prior, list(agents), -1 if task.costs else 1)
    if data is not None:
        if scores is not None or not isinstance(data, Log):
            raise InputError("data must be a wmaudit.Log, and takes the place of prior.")
        alike: Any = {name: value for name, value in shared.items() if name in _FOR_A_LOG}
        limits = job.planned if task.constraints is None else task.constraints
        # A log holds no simulator's cost.
        alike["constraints"] = limits.only([name for name in limits.names if limits.functions[name]])
        ranked = _of_agents(data, baseline, False, None, None, alike, agents, compared, budget, steps)
        scores = {row["name"]: -place for place, row in enumerate(ranked.to_dict()["ranking"])}
    return run_audit(job, execution, partial(in_reference, agents, compared, scores))


def _scores(prior: Any, names: list[str], sign: int) -> dict[str, float]:
    if not hasattr(prior, "items"):
        raise InputError(f"prior must be a dict from names to scores, not {type(prior).__name__}.")
    if unknown := [repr(str(name)) for name, _ in prior.items() if str(name) not in names]:
        raise InputError(f"prior names {listing(unknown)}, and those that are compared are {listing(names)}.")
    return {str(name): sign * real(f"The prior of {name}", score, -math.inf) for name, score in prior.items()}


def _audit(
    given: dict[str, Any],
    requests: Requests | None,
    train: UserFunction | None,
    ranges: Ranges | None,
    choosing_cases: int,
    log: Opened | None,
    session: Session[list[Planning]],
) -> Json:
    (base,) = session.bench.parts
    experiment, agent = base.experiment, base.agent
    # Trials come first, so that a model that cannot run costs no stored case.
    found = of_models(base, given) if given else None
    session.resume(
        "compare", planner=agent.planner.name, models=list(given), remedies=requests, parameters=ranges
    )
    own = {
        "planner": agent.planner.name,
        "budget": agent.budget,
        "plan_discount": experiment.search.discount,
        "episode_steps": base.steps,
        "baseline": experiment.baseline,
        "parameters": ranges,
        **{name: getattr(experiment.search, name) for name in ("horizon", "replan_every", "repeats")},
    }
    setup = setup_of(session, "compare", own, Sides.of(experiment))
    field = found or remedied(base, requests, train, ranges, choosing_cases, session)
    names = [entrant.name for entrant in field.entrants]
    work, store = entered(session, field.entrants, names)
    if log:
        return _against_log(session, own, log, field, work, store)
    table = run(session, replace(study_of(field, work), store=store))
    judged = Judged(field, table.outcomes, table.verdict)
    # Real returns stand whatever the conventions, so a failed check is advice and no verdict.
    first = field.entrants[names.index(judged.ranking[0]) if given else 0].controller
    with naming(first.label), session.optional("the convention checks", share=0.5):
        table.checked = Checked(tuple(conventions.check_conventions(first.experiment).checks))
    usual = judged.ranking if given else [names[0], *judged.ranking]
    best = field.entrants[names.index(judged.choice or Safety.of(table.outcomes).keeping(usual)[0])]
    runs = [part._replace(runs=part.runs + place * MOST_CASES) for place, part in enumerate(field.steps)]
    session.handover = handed_over(base, best, Transitions.joined(runs) if runs else None)
    figure, further = partial(figure_of, table.outcomes, least=0.0), {}
    for name, regrets, (random, chosen) in zip(names, *probed(session, table.outcomes, names), strict=True):
        errors = Ranked.StepError(random=figure(random, 0.0), chosen=figure(chosen, 0.0))
        further[name] = {"regret": figure(regrets, judged.scale.floor), "one_step_error": errors}
    with session.optional("the trial of the remedies on an exact model"):
        for name, fields in if_exact(session, judged).items():
            further[name] |= fields
    shown = {
        "model": first.label or experiment.model.name,
        "plans_stop_at_end": all(entrant.controller.agent.end for entrant in field.entrants),
        "choosing_cases": choosing_cases if field.tried else 0,
    }
    return compare_report(replace(setup, shown=shown | setup.shown), table, judged, further)


def _against_log(
    session: Session[list[Planning]],
    own: Json,
    log: Opened,
    field: Field[Planning],
    work: Round,
    store: Store | None,
) -> Json:
    """Another case teaches more than a repeat of one, since it is also another world."""
    arms = [Arm(arm.name, arm.role, arm.make) for arm in work.works if isinstance(arm, Arm)]
    entrants, first = {entrant.name: entrant for entrant in field.entrants}, field.entrants[0].controller
    entries = [estimates.Entry(name, entrant.controller.experiment) for name, entrant in entrants.items()]
    judged, yardstick = offline.with_planner(
        estimates.Field(entries, baseline=BASELINE), arms[0], session.bench
    )
    work = round_of("Comparing", session.bench, [yardstick, *arms])
    own = own | {"model": first.label or first.experiment.model.name}
    stored = offline.estimated(session, "compare", own, log, judged, work, store)
    session.handover = handed_over(first, entrants[stored["choice"]], None)
    settings = {name: {"setting": entrant.setting} for name, entrant in entrants.items() if entrant.in_words}
    return stored | {"ranking": [row | plain(settings.get(row["name"], {})) for row in stored["ranking"]]}

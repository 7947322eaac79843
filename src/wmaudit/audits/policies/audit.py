"""`audit_policies`: check the premises, run each policy on both sides, infer, and report."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import numpy as np

from wmaudit.agents.binding import ModelSpec
from wmaudit.audits.policies.measure import Imagining, Player, PoliciesJob, round_of_policies
from wmaudit.audits.policies.results import judging, policies_report, ranking_of
from wmaudit.checks import examined
from wmaudit.core.arguments import named, whole
from wmaudit.core.checks import Repair, repaired
from wmaudit.core.errors import InputError
from wmaudit.core.stored import Json
from wmaudit.core.text import listing
from wmaudit.data.log import Log
from wmaudit.experiment import repairs
from wmaudit.experiment.comparisons import Sides
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.probes import is_due, rare_starts, untested_dynamics
from wmaudit.experiment.records import Checked
from wmaudit.experiment.reporting import Setup, setup_of
from wmaudit.experiment.rounds import Round
from wmaudit.experiment.runner import run_audit
from wmaudit.experiment.session import Session
from wmaudit.experiment.settings import Shared, checked, with_shared
from wmaudit.experiment.study import Probe, Study, Table, run
from wmaudit.judge.outcomes import first_best
from wmaudit.offline import study as offline
from wmaudit.offline.estimates import Entry, Field
from wmaudit.offline.opening import Opened
from wmaudit.planners.search import MOST_STEPS, Search
from wmaudit.report.report import Report
from wmaudit.simulators import ReferenceSpec
from wmaudit.stats import summaries

_CHOOSING_CASES = 60
_OPENING = 4  # cases in which every policy runs
_CONVINCING = 1.3  # standard errors, or one chance in ten. It sets the order of trials, and no error rate
MOST_POLICIES = 100
_CHECKED_STEPS = 30  # the checks run random plans, which say no more for being longer


@with_shared
def audit_policies(
    *,
    model: ModelSpec | Sequence[ModelSpec] | Mapping[Any, ModelSpec],
    reference: ReferenceSpec | Log,
    policies: Sequence[Any] | Mapping[Any, Any],
    ordered: bool = True,
    horizon: int | None = None,
    sequential: bool = False,
    **shared: Unpack[Shared],
) -> Report:
    """Find out whether policies that look better in the model are worse in the reference.

    The arguments that are not described here are as for `audit_agent`.

    Args:
        model: Any model that `audit_planner` takes, but for one that scores whole plans. Or one for each
            policy, as a list or under the same names, if the model was trained alongside.
        reference: As for `audit_agent`.
        policies: From 2 to 100, as a list or a dict from names. Each is `act(obs[N, ...])` returning
            `action[N, ...]`, a `torch.nn.Module`, an object with Stable-Baselines3's `predict`, or a
            `wmaudit.Policy`.
        ordered: They are checkpoints, in the order of training. The report then says where real return
            stops following predicted return.
        warm_up_policy: By default the last of the policies warms the cases up.
        horizon: The most steps in an episode. By default, and at the most, the reference's time limit.
        tolerance: The largest loss in return that does not matter. By default 5% of what the best policy
            gains over a pick by lot.
        action_bounds: `(low, high)` to clip actions to, instead of the reference's action box.

    Raises:
        InputError: An argument, or what the model, a policy or the reference gives, cannot be used.
        UserCodeError: One of those raised; that exception is the `__cause__`.
    """
    given = named(policies, "policies", "policy", 2, MOST_POLICIES)
    models = _one_each(model, list(given))
    steps = None if horizon is None else whole("horizon", horizon, 1, MOST_STEPS)
    task, criteria, execution = checked(shared, reference, episode_steps=steps, sequential=sequential)
    search = Search(horizon=min(steps or _CHECKED_STEPS, _CHECKED_STEPS), discount=task.discount)
    # Checkpoints share their conventions, so only the last model, the best fitted, is checked.
    job = PoliciesJob(
        model=models[-1], task=task, search=search, criteria=criteria, policies=given, models=models
    )
    if isinstance(reference, Log):
        return offline.run_on_log(job, execution, partial(_audit, False), searches=False)
    return run_audit(job, execution, partial(_audit, bool(ordered), None))


def _audit(ordered: bool, log: Opened | None, session: Session[list[Player]]) -> Json:
    last, players = session.bench.experiment, session.bench.parts
    names, is_sequential = [player.actor.name for player in players], last.criteria.sequential
    is_shared = not any(player.label for player in players)
    own = {
        "model": last.model.name if is_shared else f"{last.model.name} (one for each policy)",
        "ordered": ordered and not is_sequential,
        "horizon": last.length(),
        "unit": last.model.has_unit and players[0].predicts_outcome,
    }
    session.resume("policies, against a log" if log else "policies", policies=names)
    if log:
        models = [last.with_model(player.model) if player.label else last for player in players]
        field = Field([*map(Entry, names, models)])
        return offline.estimated(session, "policies", own, log, field, round_of_policies(session.bench))
    setup = setup_of(session, "policies", own, Sides.of(last), policies=names)
    study = Study(round_of_policies(session.bench), *judging(setup))
    if is_sequential:
        return policies_report(setup, run(session, study, partial(_open_pairs, session)))
    probes: list[Probe] = [
        _feared_outcomes,
        partial(untested_dynamics, names),
        partial(_rare_starts, setup),
    ]
    table = run(
        session,
        replace(
            study, probes=probes, check=_check, of_arm=lambda name: round_of_policies(session.bench, [name])
        ),
    )
    picks = partial(_picks, session, ranking_of(setup, table.outcomes).pick)
    repairs.prove(session, table, picks, 0.0)
    return policies_report(setup, table)


def _check(experiment: Experiment) -> Checked:
    """Check the conventions. Their plans are short, so an episode's tolerance does not apply."""
    return examined(replace(experiment, criteria=experiment.criteria.but(tolerance=None)))


def _open_pairs(session: Session[list[Player]], table: Table) -> Round:
    """Return the next round: a pair that is close to being shown inverted, or else all policies."""
    harms = table.verdict.of("inversion", "loss") if len(table.records) >= _OPENING else []
    near = [harm for harm in harms if harm.is_promising and harm.errors_above > _CONVINCING]
    nearest = max(near, key=lambda harm: harm.errors_above, default=None)
    return round_of_policies(session.bench, [nearest.claim.arm, str(nearest.claim.rival)] if nearest else ())


def _feared_outcomes(session: Session[list[Player]], table: Table) -> Iterator[Round]:
    """Run more cases of a policy that the model seems to underrate, in case it rightly fears a crash."""
    verdict = table.verdict
    is_unexplained = verdict.name == "inconclusive" and verdict.harms
    if not (table.is_last_look and is_unexplained):
        return
    if feared := [error.claim for error in verdict.of("misprediction") if error.is_shown]:
        pair = round_of_policies(session.bench, [feared[0].arm, str(feared[0].rival)])
        yield replace(
            pair, doing="Looking for a rare outcome", cases=range(len(table.records), feared[0].least_cases)
        )


def _rare_starts(setup: Setup, session: Session[list[Player]], table: Table) -> Iterator[Round]:
    ranking = ranking_of(setup, table.outcomes)
    if is_due(table):
        others = [arm for arm in ranking.arms if arm != ranking.pick]
        alone, rivals = (round_of_policies(session.bench, arms) for arms in ([ranking.pick], others))
        yield from rare_starts(session, table, alone, rivals, ranking.scale.threshold)


def _picks(session: Session[list[Player]], pick: str, repair: Repair) -> Round:
    """Return the round of the repaired model's pick and the first pick. Every checkpoint is repaired."""
    job = session.job
    assert isinstance(job, PoliciesJob)
    mended = {id(model): repaired(model, repair.code) for model in job.models}
    job = replace(job, model=mended[id(job.model)], models=[mended[id(model)] for model in job.models])
    experiment = session.bench.experiment.with_model(job.model)
    bench = replace(session.bench, experiment=experiment, parts=job.parts(experiment))
    cases, predicted = range(min(job.criteria.cases or _CHOOSING_CASES, _CHOOSING_CASES)), []
    for work in map(Imagining, range(len(bench.parts))):
        size = work.together(bench, cases)
        dreams = [dream for first in cases[::size] for dream in work(bench, cases[first : first + size])]
        predicted.append(summaries.mean([dream.outcome for dream in dreams]))
    repaired_pick = list(job.policies)[first_best(np.array(predicted))]
    return round_of_policies(session.bench, list(dict.fromkeys([repaired_pick, pick])))


def _one_each(model: Any, names: list[str]) -> list[Any]:
    if isinstance(model, Mapping):
        models = {str(name): own for name, own in model.items()}
        if unmatched := sorted(set(models) ^ set(names)):
            raise InputError(
                f"The models and the policies must have the same names; {listing(unmatched)} do not."
            )
        return [models[name] for name in names]
    if not isinstance(model, list | tuple):
        return [model] * len(names)
    if len(model) != len(names):
        raise InputError(
            f"A list of models has one for each of the {len(names)} policies, not {len(model)}. For an "
            "ensemble, wrap it in wmaudit.models.Ensemble."
        )
    return list(model)

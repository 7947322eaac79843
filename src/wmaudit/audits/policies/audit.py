"""`audit_policies`: check the premises, run each policy on both sides, infer, and report."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from wmaudit.audits.policies.inference import Inference
from wmaudit.audits.policies.measure import CaseResult, Player, PoliciesJob, PolicyRecord, steps_of, study_of
from wmaudit.audits.policies.repairing import gains
from wmaudit.audits.policies.results import results_of
from wmaudit.audits.policies.sequential import audit_in_rounds
from wmaudit.audits.policies.trying import rare_outcome, untested_dynamics
from wmaudit.audits.policies.wording import Wording
from wmaudit.core.checks import Check, failed, mismatches, passed
from wmaudit.core.errors import InputError
from wmaudit.core.names import named
from wmaudit.core.text import count, listing
from wmaudit.experiment.binding import ModelSpec
from wmaudit.experiment.caching import Folder
from wmaudit.experiment.conducting import conduct
from wmaudit.experiment.mending import explains_the_loss, with_repair
from wmaudit.experiment.proof import prove
from wmaudit.experiment.records import Records
from wmaudit.experiment.session import Session
from wmaudit.experiment.settings import checked
from wmaudit.report.report import Report
from wmaudit.simulators.forms import ReferenceSpec
from wmaudit.simulators.outcomes import OutcomeSpec

MOST_POLICIES = 100
_CHECKED_STEPS = 30  # the checks run random plans, which say no more for being longer


def audit_policies(
    *,
    model: ModelSpec | Sequence[ModelSpec] | Mapping[Any, ModelSpec],
    reference: ReferenceSpec,
    policies: Sequence[Any] | Mapping[Any, Any],
    ordered: bool = True,
    horizon: int | None = None,
    cases: int | None = None,
    starts: Any = None,
    outcome: OutcomeSpec = "return",
    warm_up: int | None = None,
    warm_up_policy: Any = None,
    seed: int = 0,
    discount: float = 1.0,
    tolerance: float | None = None,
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
    sequential: bool = False,
    feature_names: Sequence[str] | None = None,
) -> Report:
    """Find out whether policies that look better in the model are worse in the reference.

    The arguments that are not described here are as for `audit_planner`.

    Args:
        model: Any model that `audit_planner` takes, but for one that scores whole plans. Or one for each
            policy, as a list or under the same names, if the model was trained alongside.
        reference: As for `audit_planner`.
        policies: From 2 to 100, as a list or a dict from names. Each is `act(obs[N, ...])` returning
            `action[N, ...]`, a `torch.nn.Module`, an object with Stable-Baselines3's `predict`, or a
            `wmaudit.Policy`.
        ordered: They are checkpoints, in the order of training. The report then says where real return
            stops following predicted return.
        warm_up_policy: By default the last of the policies warms the cases up.
        horizon: The most steps in an episode. By default the reference's time limit.
        tolerance: The largest difference in return that does not matter. By default a tenth of the
            standard deviation, within a case, among the better half of the policies.
        action_bounds: `(low, high)` to clip actions to, instead of the reference's action box.

    Raises:
        InputError: An argument, or what the model, a policy or the reference gives, cannot be used.
        UserCodeError: One of those raised; that exception is the `__cause__`.
    """
    given = named(policies, "policies", "policy", 2, MOST_POLICIES)
    models = _one_each(model, list(given))
    steps = None if horizon is None else checked("horizon", horizon)
    lengths = {"horizon": min(steps or _CHECKED_STEPS, _CHECKED_STEPS), "episode_steps": steps}
    # Checkpoints share their conventions, so only the last model, the best fitted, is checked.
    job = PoliciesJob.checked(locals(), model=models[-1], policies=given, **lengths)
    return conduct(job, locals(), partial(_audit, bool(ordered)))


def _audit(ordered: bool, session: Session[list[Player]]) -> Report:
    last, players = session.bench.experiment, session.bench.parts
    settings, steps, names = last.settings, steps_of(last), [player.actor.name for player in players]
    own = {
        "model": last.model.name + " (one for each policy)" * any(player.label for player in players),
        "ordered": ordered and not settings.sequential,
        "horizon": steps,
        "unit": last.model.has_unit and players[0].predicts_outcome,
    }
    store = session.resume("policies", policies=names)
    if settings.sequential:
        return audit_in_rounds(session, own)
    cases = Records(CaseResult, range(settings.cases), store)
    session.keep()
    session.run(study_of(cases, session.bench))
    assert cases.checked
    by_policy = zip(*(case.policies for case in cases.finished), strict=True)
    records, seeds = list(map(PolicyRecord, names, by_policy)), [case.seed for case in cases.finished]
    checks = [last.replays.check, *cases.checked.checks, _check_finite(records)]
    predicted = np.column_stack([record.predicted for record in records])
    executed = np.column_stack([record.executed for record in records])
    inference = Inference(
        predicted,
        executed,
        settings.tolerance,
        unit=last.model.has_unit and players[0].predicts_outcome,
        reach=settings.reach,
    )
    # If the reference does not return to a start, a perfect model would look wrong.
    trusted = last.replays.starts
    parting = inference.parting() if ordered and trusted else None
    underlying = inference.verdict(parting, sound=last.replays.runs) if trusted else "inconclusive"
    obstacle = None
    if underlying == "clean":
        obstacle = untested_dynamics(session, inference)
    elif underlying != "inconclusive" and not mismatches(checks):
        obstacle = rare_outcome(session, inference, parting)
        trusted, parting = not obstacle, None if obstacle else parting
    underlying = "inconclusive" if obstacle else underlying
    prove(session, cases, partial(gains, session, inference.favourite), 0.0, inference.reach)
    repair = cases.repair, cases.proof
    facts = underlying, trusted, ordered, steps, obstacle, explains_the_loss(*repair)
    wording = Wording(records, inference, parting, checks, *facts)
    verdict = "mismatch" if mismatches(checks) else underlying
    results = results_of(records, inference, parting, checks, seeds, steps, trusted=trusted)
    spent = {"real_episodes": executed.size + (cases.proof.episodes if cases.proof else 0)}
    report = session.report("policies", verdict, wording, own, inference.tolerance, {**results, **spent})
    return Report(with_repair(report.to_dict(), *repair, "choosing by the model"))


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


def _check_finite(records: Sequence[PolicyRecord]) -> Check:
    causes = []
    for side, where in (("predicted", "model"), ("executed", "reference")):
        broken = {record.name: int(np.sum(~np.isfinite(getattr(record, side)))) for record in records}
        if names := [name for name, episodes in broken.items() if episodes]:
            episodes = count(sum(broken.values()), "episode")
            causes.append(f"{episodes} of {listing(names)} blew up or had no finite return in the {where}")
    if not causes:
        return passed("finite", f"All {2 * len(records) * len(records[0].executed):,} returns are finite.")
    fix = "Those cases are left out of that policy's figures, on both sides: find what blows up."
    return failed("finite", "; ".join(causes), fix)

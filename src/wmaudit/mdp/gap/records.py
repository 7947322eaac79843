"""What a solver found as the records that a report stores, and the verdict that they support."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from wmaudit.core.stored import Json
from wmaudit.mdp.gap.decision import EQUIVALENCE, OPTIMAL, UNNOTICEABLE, GapSolver
from wmaudit.mdp.gap.ratios import RatioTree
from wmaudit.mdp.gap.recheck import packed
from wmaudit.mdp.gap.witness import Witness
from wmaudit.mdp.model import SAME_CHANCE, TIE, Floats, Range
from wmaudit.mdp.pair import Pair
from wmaudit.mdp.process import Process
from wmaudit.mdp.scheduling import Deadline
from wmaudit.mdp.solving import Evaluation, Optimum, maximise
from wmaudit.results import finite
from wmaudit.results.finite import FIGURES, GIVEN_SETS, Gap, Loss, Optimal, PairResult, Row

_ROLES = ("model_prefers", "reference_prefers")
_KEY_STATES, _KEY_WEIGHT = 8, 0.95  # a witness lists so many states, or fewer that hold this share
# A family is shown by the member whose verdict comes first here.
_CONCERN = ("exploitable", "suboptimal", "inconclusive", "unexploitable", "trivial", "equivalent")
_DIGESTED = (
    *("verdict", "summary", "findings", "policy_set", "gap", "loss", "optimal", "witness", "incumbent"),
    *("trivial", "distance_at", "safe_horizons", "value_equivalence", "family", "sweep"),
)


def verdict_of(gap: Gap, loss: Loss, tolerance: float) -> str:
    """Applies the rule of docs/mdp.md. The first line that matches wins."""
    allowed = tolerance + gap.rounding
    if gap.lower > tolerance:
        return "exploitable"
    if gap.bound in ("triviality", "equivalence"):
        return "trivial" if gap.bound == "triviality" else "equivalent"
    if gap.upper > allowed:
        return "inconclusive"
    # A model may prefer the worse policy by a hair, or tie it with the best. Neither is an inversion.
    if loss.lower > allowed:
        return "suboptimal"
    return "unexploitable" if loss.is_solved or loss.upper <= allowed else "inconclusive"


def worst_of(family: Sequence[PairResult]) -> tuple[int, str]:
    """Returns the place of a family's most worrying member, and the verdict of the whole family."""
    concerns = [(_CONCERN.index(member.verdict), -member.gap.lower) for member in family]
    worst = concerns.index(min(concerns))
    is_mixed = {member.verdict for member in family} == {"trivial", "equivalent"}
    return worst, "unexploitable" if is_mixed else family[worst].verdict


def row_of(result: PairResult, **label: Any) -> Row:
    """Keeps what `verify` needs of one model of a family, or of one discount of a sweep."""
    kept = {name: getattr(result, name) for name in PairResult.model_fields}
    kept["optimal"] = Optimal(**{name: value for name, value in result.optimal if name != "policy"})
    if result.incumbent:
        kept["incumbent_loss"] = result.incumbent.loss
    return Row(**label, **kept)


def digest(stored: Json) -> str:
    """Hashes a report's figures and sentences, so that an edit shows even where it claims nothing false.

    Policies are left out, since `verify` values them, and so is how the file spells its numbers. What is
    hashed is part of the stored format: any change to it would fail every earlier report.
    """

    def leaves(value: Any) -> Iterator[str | float]:
        if isinstance(value, dict):
            yield from leaves([value[key] for key in sorted(value)] if value else None)
        elif isinstance(value, list):
            yield from (leaf for item in value if not _is_table(item) for leaf in leaves(item))
        elif value is not None:
            yield value if isinstance(value, str) else float(value) + 0.0

    figures = [stored["settings"]["tolerance"], stored["certificate"]["upper"], *map(stored.get, _DIGESTED)]
    return hashlib.sha256(ascii(list(leaves(figures))).encode()).hexdigest()


def _is_table(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], list)


def gap_record(solver: GapSolver) -> Gap:
    outcome = solver.outcome
    record: Json = {"lower": outcome.lower, "upper": outcome.upper, "bound": outcome.bound}
    for tree in (tree for tree in solver.narrowing.trees if tree.name == outcome.bound):
        record |= {"work": tree.work, "weight": tree.weight if isinstance(tree, RatioTree) else None}
    return Gap.model_validate(record | {"rounding": solver.rounding, "stopped": outcome.stopped})


def certificate_of(solver: GapSolver) -> Json:
    """Packs the value tables behind the best upper bound that one Bellman backup can recheck.

    A finite horizon needs no tables: the recheck works back from the last step itself.
    """
    is_finite, names = bool(solver.pair.reference.steps), {"generic", "slack"}
    history = solver.narrowing.solved_history
    optima = [optimum for side in (solver.reference, solver.model) for optimum in (side.best, side.worst)]
    is_undiscounted = solver.base.reference.discount == 1 and not is_finite
    if is_finite or solver.pair.steps == 1:
        names |= {"range", "weighted", "overlap"}
        # Without a discount, a table that starts from unfinished values may be a bound and fail a backup.
        is_sound = not is_undiscounted or all(optimum.is_solved for optimum in optima)
        names |= {"history"} if history and is_sound and (is_finite or history.tables) else set()
    name = min(
        (name for name in solver.bracket.bounds if name in names), key=solver.bracket.bounds.__getitem__
    )
    record: Json = {"bound": name, "upper": solver.bracket.bounds[name]}
    tables = {}
    if name in ("range", "weighted", "overlap"):
        tables["extremes"] = [optimum.values for optimum in optima]
    if name in ("weighted", "overlap"):
        cut = min(solver.overlap.cuts, key=lambda cut: cut.bound)
        record["weight"] = cut.weight
        tables["values"] = [cut.reference_prefers.values, cut.model_prefers.values]
    if name == "history" and history:
        at = int((history.highest + history.lowest).argmin())
        record |= {"scales": history.scales, "beliefs": history.beliefs, "belief": at}
        tables["values"] = [history.tables[raises] for raises in (True, False) if not is_finite]
    if is_undiscounted:
        tables["durations"] = [
            maximise(side, side.available.astype(float)).values for side in solver.base.sides
        ]
    return record | {key: packed(np.array(table)) for key, table in tables.items() if not is_finite}


def optimal_record(solver: GapSolver, deadline: Deadline) -> Optimal:
    """Finds what the model's own optimal policy really earns."""
    reference, best, planned = solver.pair.reference, solver.reference.best, solver.model.best
    real, promised = _limits(reference, best), _limits(solver.pair.model, planned)
    # Whatever the model's optimal policy is, it earns no less than the worst and no more than the best.
    earned = -_limits(reference, solver.reference.worst, -1.0)[1], real[1]
    executed, ends, error = math.nan, [math.nan] * 2, max(best.error, planned.error)
    if planned.is_solved and solver.pace.affords(OPTIMAL, deadline):
        at = Evaluation(reference, planned.policy)
        earned = max(at.value - at.error, earned[0]), min(at.value + at.error, earned[1])
        real, error = (max(real[0], earned[0]), real[1]), error + at.error
        if at.is_solved:
            executed, ends = at.value, _over_ties(reference, planned, at, deadline)
    values = [optimum.value if optimum.is_solved else math.nan for optimum in (best, planned)]
    values += [executed, float(np.maximum(values[0] - executed, 0.0))]
    reason = ""
    if np.isnan([*values, *ends]).any():
        cause = "Ctrl-C" if deadline.clock.interrupted else "the time limit, or the precision of floats,"
        reason = f"Solving is unfinished: {cause} stopped it. The bounds hold."
    if not planned.is_solved:
        reason += " The stored policy may not be the model's optimal one."
    limits = [real, promised, earned, (max(real[0] - earned[1], 0.0), max(real[1] - earned[0], 0.0))]
    return _optimal(values, limits, ends, error, reason, solver.pair.tables(planned.policy))


def best_of_list(solver: GapSolver, deadline: Deadline) -> Optimal:
    """Stands in for `optimal_record` where an optimal policy would see a state that is hidden."""
    valued = solver.listed(deadline)
    (real, promised), error = valued.values.T, 2 * float(valued.errors.max())
    pick, tied = int(promised.argmax()), real[valued.picks]
    values = [real.max(), promised[pick], real[pick], real.max() - real[pick]]
    ends, limits, reason = [tied.min(), tied.max()], [(value - error, value + error) for value in values], ""
    if not valued.complete:
        # The sides' optimal policies see more than any of the list, so they bound it.
        sides = [(ends.floor.min(), ends.ceiling.max()) for ends in (solver.reference, solver.model)]
        values, ends, limits = [math.nan] * 4, [math.nan] * 2, [*sides, sides[0], (0.0, np.ptp(sides[0]))]
        reason = "The time limit came before every policy was valued."
    return _optimal(values, limits, ends, error, reason, solver.pair.tables(valued.policy(pick)))


def _optimal(
    values: list[float], limits: list[Range], ends: list[float], error: float, reason: str, policy: Floats
) -> Optimal:
    bounds = {name: {"lower": low, "upper": high} for name, (low, high) in zip(FIGURES, limits, strict=True)}
    rest = {"executed_range": ends, "error": error, "bounds": bounds, "reason": reason, "policy": policy}
    return Optimal.model_validate(dict(zip(FIGURES, values, strict=True)) | rest)


def loss_record(solver: GapSolver, optimal: Optimal, deadline: Deadline) -> Loss:
    """Bounds what the model's pick from the policy set loses to the set's best."""
    kind, most = solver.policies.kind, solver.reference.value_range + solver.reference.error
    if kind not in GIVEN_SETS and (regret := optimal.bounds["regret"]):
        return Loss(lower=regret.lower, upper=regret.upper, is_solved=not math.isnan(optimal.regret))
    if solver.segment and not solver.outcome.trivial:
        precision = UNNOTICEABLE * most
        lower, upper = solver.segment.loss(precision, deadline)
        return Loss(lower=lower, upper=min(upper, most), is_solved=bool(upper - lower <= precision))
    valued = solver.listed(deadline) if kind == "list" else solver.valued
    if valued is None or not (valued.complete or kind == "family"):
        return Loss(lower=0.0, upper=most, is_solved=False)
    (real, promised), errors = valued.values.T, valued.errors[:, 0]
    pick, best = int(promised.argmax()), int(real.argmax())
    lower = max((real - errors).max() - real[pick] - errors[pick], 0.0)
    loss = Loss(lower=lower, upper=(real + errors).max() - real[pick] + errors[pick], is_solved=True)
    if kind == "family":  # only the members that were tried count, and `verify` cannot call the function
        return loss.but(policies=tuple(solver.pair.tables(valued.policy(index)) for index in (pick, best)))
    return loss


def _limits(process: Process, found: Optimum, sign: float = 1.0) -> Range:
    """Bounds the optimal value. Far from it, the rewards alone say more than the residual does."""
    if found.is_solved:
        return found.value - found.error, found.value + found.error
    paid = sign * process.rewards[process.available]
    least, most = process.duration * min(paid.min(), 0.0), process.duration * max(paid.max(), 0.0)
    return max(found.value - found.error, float(least)), min(found.value + found.error, float(most))


def _over_ties(reference: Process, planned: Optimum, at: Evaluation, deadline: Deadline) -> list[float]:
    """Finds the least and the most that any of the model's optimal policies earns."""
    # An advantage holds the error of two values, and this allows twice that.
    tie = 4 * min(planned.error, TIE * np.abs(planned.values).max())
    tied = reference.available & (planned.evaluation.advantages >= -tie) | (planned.policy > 0)
    if tied.sum() == len(tied):
        return [at.value] * 2
    ends = [
        maximise(reference, sign * reference.rewards, allowed=tied, first=planned.policy, deadline=deadline)
        for sign in (-1, 1)
    ]
    return [-ends[0].value, ends[1].value] if all(end.is_solved for end in ends) else [math.nan] * 2


def witness_record(witness: Witness) -> finite.Witness:
    """Lists a witness's policies and values, and the states that weigh most in its margins.

    By the performance difference lemma, J(π') - J(π) = Σ_s d'(s) (π' - π)(s) · A(s), with the visits d' of
    π' and the advantages A of π. Each state's part is the mean of that term and of its mirror image.
    """
    pair, (first, second) = witness.pair, witness.points
    change = second.policy - first.policy
    parts = np.array(
        [
            own.visits * (change * other.advantages).sum(axis=1)
            + other.visits * (change * own.advantages).sum(axis=1)
            for own, other in zip(second.sides, first.sides, strict=True)
        ]
    ) * [[0.5], [-0.5]]
    weights = np.abs(parts / witness.margins[:, None]).sum(axis=0)
    order = np.argsort(-weights, kind="stable")
    enough = int(np.searchsorted(np.cumsum(weights[order]), _KEY_WEIGHT * weights.sum())) + 1

    def by_role(both: Sequence[Any]) -> Json:
        return dict(zip(_ROLES, both, strict=True))

    key_states = [
        pair.place(index)
        | by_role([first.policy[index].tolist(), second.policy[index].tolist()])
        | {"reference_margin": parts[0, index], "model_margin": parts[1, index]}
        for index in order[: min(enough, _KEY_STATES)].tolist()
    ]
    return finite.Witness.model_validate(
        by_role([pair.tables(first.policy), pair.tables(second.policy)])
        | {key: by_role(both) for key, both in witness.membership.items()}
        | {"values": by_role([first.record, second.record]), "key_states": key_states}
        | {"differing_states": int((np.abs(change).max(axis=1) > SAME_CHANCE).sum())}
    )


def value_equivalence(pair: Pair, policy: Floats) -> Json:
    """Measures how far the two sides' Bellman updates of a policy's true values differ.

    Where they do not, the model is value equivalent to the reference on that policy (Grimm et al., "Proper
    Value Equivalence", 2021), and gives it its true value however large the distance δ.
    """
    reference, model = pair.sides
    true, planned = Evaluation(reference, policy), Evaluation(model, policy)
    apart = model.rewards + model.expected(true.values) - reference.rewards - reference.expected(true.values)
    # Only the states that the model reaches enter its value, and there the differences add up to its error:
    # J_model - J_reference = Σ visits(s) · difference(s).
    differences = np.where(model.reached_by(policy), (policy * apart).sum(axis=1), 0.0)
    worst = int(np.abs(differences).argmax())
    largest = abs(float(differences[worst]))
    if largest <= 2 * true.error + model.roundoff * (np.abs(model.rewards).max() + np.abs(true.values).max()):
        return {"largest": 0.0, "state": None, "step": None, "accumulated": 0.0, "value_error": 0.0}
    errors = {"accumulated": planned.visits @ np.abs(differences), "value_error": planned.value - true.value}
    return {"largest": largest, **pair.place(worst), **errors}


def value_equivalence_records(solver: GapSolver, incumbent: Floats | None, deadline: Deadline) -> list[Json]:
    """Measures as many of the policies as there is time for. One that may not be optimal is left out."""
    optima = {"model_optimal": solver.model.best, "reference_optimal": solver.reference.best}
    policies = [(solver.pair, name, best.policy) for name, best in optima.items() if best.is_solved]
    if incumbent is not None:
        policies.append((solver.pair, "incumbent", incumbent))
    if witness := solver.outcome.witness:
        roles = zip(_ROLES, witness.points, strict=True)
        policies += [(witness.pair, role, point.policy) for role, point in roles]
    return [
        {"policy": name, **value_equivalence(pair, policy)}
        for pair, name, policy in policies
        if solver.pace.affords(EQUIVALENCE, deadline)
    ]

"""Rechecking a stored report against the two MDPs. Whatever is not shown to hold fails.

Policies are valued, and certificates checked, by `recheck`, which shares no code with the audit. An upper end
that has no certificate is proved again by the method that gave it, and optimal values are solved again.
"""

import math
import re
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from os import PathLike
from typing import Any

import numpy as np

from wmaudit.core.errors import InputError
from wmaudit.core.seeds import generator
from wmaudit.mdp.gap import recheck, records
from wmaudit.mdp.gap.decision import GapSolver, against_incumbent
from wmaudit.mdp.gap.narrowing import MET
from wmaudit.mdp.gap.policy_sets import PolicySet
from wmaudit.mdp.gap.sides import Sides, read_sides
from wmaudit.mdp.gap.witness import Point
from wmaudit.mdp.model import MDP, SAME_CHANCE, Floats, Range, positions
from wmaudit.mdp.pair import pair_up, with_shared_endings
from wmaudit.mdp.scheduling import Deadline
from wmaudit.report.report import Report
from wmaudit.results.finite import (
    FIGURES,
    GIVEN_SETS,
    Interval,
    Loss,
    MdpResult,
    PairResult,
    Policy,
    Row,
    Values,
)
from wmaudit.results.sentences import BOUNDS

_RELATIVE = 1e-7  # by which two correct computations of one figure may differ
_ABSOLUTE = 1e-12  # the same for a probability or a distance, which may be 0
_SOLVE_ERROR = 1e-14  # of the largest value, times the duration: some 50 roundings
_OF_THE_BEST = 1e-9  # the rounding in an optimal value, by which a policy may seem to miss its set
# Aiming at a known end took 0.4 to 1 times the audit's work. The rest allows for another machine's floats.
_WORK_FACTOR, _LEAST_WORK = 3, 2e8
_WORK_A_SECOND = 2e9  # stands in for the work of a report that does not record it


@dataclass(frozen=True)
class Verification:
    """It is true when it passed. `exact` says whether the witness's values were computed in fractions.

    `upper` is the bound on the gap that was proved, if it passed.
    """

    passed: bool
    exact: bool
    message: str
    upper: float | None = None

    def __bool__(self) -> bool:
        return self.passed


class _Refuted(Exception):
    pass


def _require(holds: Any, otherwise: str) -> None:
    if not holds:
        raise _Refuted(otherwise)


def verify_witness(
    report: Report | str | PathLike[str],
    *,
    model: Any,
    reference: Any,
    reward_file: str | PathLike[str] | None = None,
    model_reward_file: str | PathLike[str] | None = None,
) -> Verification:
    """Recheck a report's verdict and every figure that it rests on, in each row of a family or a sweep too.

    The discount, horizon, start, policy set and other settings come from the report. So do the paths of its
    reward files, unless they are given.
    """
    report = report if isinstance(report, Report) else Report.load(report)
    result = report._result
    if not isinstance(result, MdpResult):
        raise InputError(f"Only an mdp report has a witness to verify, and this is a {result.audit} report.")
    files = {"reward_file": reward_file, "model_reward_file": model_reward_file}
    moved = {key: file for key, file in files.items() if file is not None}
    sides = read_sides(model, reference, report._stored["settings"] | {"start": None} | moved)
    if (len(sides.members) > 1) != bool(result.family):
        whole = f"The report is about a family, and {model} is one model. Give the whole family."
        one = f"{model} is a family. Pick the model that the report is about, as in FILE#0."
        raise InputError(whole if result.family else one)
    is_edited = _is_edited(report, result)
    try:
        verification = _verified(result, sides, is_edited)
        if not is_edited:
            return verification
        cause = "Its figures hold, but they are not those that the audit found."
    except _Refuted as refutation:
        cause = str(refutation)
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        cause = f"The report is damaged ({type(error).__name__}: {error})."
    changed = "The report was changed after the audit. " if is_edited else ""
    return Verification(False, False, changed + cause)


def _is_edited(report: Report, result: MdpResult) -> bool:
    """Compares the report with its digest or, lacking one, its upper end with the finding on it."""
    if result.certificate and result.certificate.digest:
        return result.certificate.digest != records.digest(report._stored)
    statements = " ".join(finding.statement for finding in result.findings)
    quoted = re.findall(r"exceeds ([\d,]+\.?\d*(?:e[-+]\d+)?), by", statements)
    within = 1e-3 * result.gap.upper + result.gap.rounding  # the finding has four digits
    return any(abs(float(text.replace(",", "")) - result.gap.upper) > within for text in quoted)


def _verified(result: MdpResult, sides: Sides, is_edited: bool) -> Verification:
    own, members, shown = result.settings.discount, sides.members, result
    if family := result.family:
        _require([row.model for row in family] == list(members), "The family has other models.")
        worst, verdict = records.worst_of(family)
        follows = (result.verdict, result.shown) == (verdict, family[worst].model)
        _require(follows, "The verdict does not follow from the rows.")
        shown = result.but(verdict=family[worst].verdict)
    member = members[result.shown] if family else next(iter(members.values()))
    verifier = partial(_Verifier, result, sides.reference, is_edited)
    verification = verifier(shown, member, own).run()
    rows = [(f"model {row.model}", row, members[str(row.model)], own) for row in family]
    rows += [(f"discount {row.discount:g}", row, member, row.discount or 0.0) for row in result.sweep]
    for name, row, model, discount in rows:
        try:
            if model is member and discount == own:
                same = records.row_of(shown, model=row.model, discount=row.discount).stored()
                _require(same == same | row.stored(), "It differs from the rest of the report.")
            else:
                verifier(row, model, discount).run()
        except _Refuted as refutation:
            raise _Refuted(f"In the row of {name}: {refutation}") from None
    if rows:
        return replace(verification, message=f"{verification.message} So do all {len(rows)} rows.")
    return verification


class _Verifier:
    """It rechecks the figures of one pair: the report's own, or those of one of its rows."""

    def __init__(
        self, report: MdpResult, reference: MDP, edited: bool, claims: PairResult, model: MDP, discount: float
    ) -> None:
        settings = self._settings = report.settings
        self._report, self._claims, self._is_edited, self._exact = report, claims, edited, True
        self._horizon = settings.horizon or None
        labels = {*reference.states, *model.states}, {*reference.actions, *model.actions}
        is_same = [sorted(report.states), sorted(report.actions)] == list(map(sorted, labels))
        _require(is_same, "The report's labels are not those of these MDPs.")
        start = dict(zip(report.states, report.start, strict=True))
        pair = self._pair = pair_up(
            model=model,
            reference=reference,
            discount=discount,
            horizon=self._horizon,
            start=start if settings.start == "given" else None,
            missing=settings.missing,
            reference_rewards=settings.reference_rewards,
        )
        self._order = np.ix_(positions(pair.states, report.states), positions(pair.actions, report.actions))
        apart = np.abs(np.array(report.start)[self._order[0].ravel()] - pair.reference.start).max()
        _require(apart <= SAME_CHANCE, "The report's start is not that of these MDPs.")
        members = {
            name: self._tables(policy, "A member") for name, policy in (settings.policy_members or {}).items()
        }
        self._policies = PolicySet(settings.policies, settings.policy_level, members)
        # Every step ends by itself. This only stops a solve that the audit could not have finished either.
        self._deadline = Deadline(600 + 20 * settings.time_limit)
        base, rng = with_shared_endings(pair), generator(settings.seed or 0, 0, "witness")
        solver = self._solver = GapSolver(
            base, self._horizon, self._policies, settings.tolerance, rng, self._deadline
        )
        largest = max(float(np.abs(side.rewards).max()) for side in base.sides)
        self._noise = solver.rounding + _SOLVE_ERROR * solver.pair.duration**2 * largest

    def run(self) -> Verification:
        claims, gap, tolerance = self._claims, self._claims.gap, self._settings.tolerance
        _require(0 <= gap.lower <= gap.upper, "The report is damaged: the gap's ends are out of order.")
        unfounded = f"The verdict {claims.verdict} does not follow from the figures."
        _require((claims.verdict == "exploitable") == (gap.lower > tolerance), unfounded)
        # The rows of older reports hold no policies, so those are searched for again.
        searches = isinstance(claims, Row) and "witness" not in claims.model_fields_set
        of_lower = "" if searches else self._check_witness()
        proved, how = self._check_upper(searches)
        loss = self._check_loss(self._check_optimal())
        # Rounding forgives no more than it would in an audit of our own.
        strict = gap.but(rounding=min(gap.rounding, 2 * self._solver.rounding))
        _require(claims.verdict == records.verdict_of(strict, loss, tolerance), unfounded)
        self._check_incumbent()
        self._check_distance()
        message = f"{of_lower} The upper end {gap.upper:.10g} holds, {how}. The verdict and the losses hold."
        return Verification(True, self._exact and claims.witness is not None, message, proved)

    def _check_upper(self, searches: bool) -> tuple[float, str]:
        """Returns the bound that was proved, and how. The solver runs only if something needs its results."""
        claims, gap = self._claims, self._claims.gap
        allowed = gap.upper + self._slack(gap.upper)
        is_exact_zero = gap.bound in ("triviality", "equivalence")
        proved, how = self._certified()
        is_open = proved > allowed or is_exact_zero
        in_use = claims.incumbent_loss if isinstance(claims, Row) else claims.incumbent
        if is_open or searches or in_use or self._policies.kind in GIVEN_SETS:
            work = _WORK_FACTOR * (gap.work or _WORK_A_SECOND * self._settings.time_limit) + _LEAST_WORK
            aim = {"lower": gap.lower if searches else 0.0, "upper": gap.upper * (1 + _RELATIVE / 2)}
            self._solver.narrow(self._deadline, gap.but(**aim, work=0.0 if self._is_edited else work))
        found = self._solver.outcome
        _require(
            found.lower <= allowed, f"Two policies are inverted by {found.lower:.10g}, above the upper end."
        )
        _require(not searches or found.lower >= gap.lower * (1 - 2 * MET), "Its witness was not found again.")
        if not is_open:
            return proved, how
        _require(
            (found.upper, found.bound) == (gap.upper, gap.bound) if is_exact_zero else found.upper <= allowed,
            f"The upper end {gap.upper:.10g} ({gap.bound}) is not proved again: only {found.upper:.10g} is.",
        )
        why = "" if self._report.certificate else ", since the report is older than certificates"
        return found.upper, f"proved again by {BOUNDS[found.bound]}{why}"

    def _slack(self, figure: float) -> float:
        return _RELATIVE * abs(figure) + self._noise

    def _require_within(self, what: str, ends: Range, truth: Interval, *, is_solved: bool = False) -> None:
        """Requires claimed ends to enclose the truth. Solved limits count as one number, with their error."""
        slack = self._slack(truth.upper) + (2 * (truth.upper - truth.lower) if is_solved else 0.0)
        holds = ends[0] <= truth.lower + slack and truth.upper - slack <= ends[1]
        _require(holds, f"The {what} is {truth.text()}, and the report says {min(ends):g} to {max(ends):g}.")

    def _check_witness(self) -> str:
        lower, witness = self._claims.gap.lower, self._claims.witness
        if witness is None:
            _require(lower == 0, f"The lower end is {lower:g}, and the report claims no inversion.")
            return "The report claims no inversion, so there is no witness to recheck."
        first, second = map(self._values, witness.both, witness.values.both, ("Policy A", "Policy B"))
        margins = second[0][0] - first[0][0], first[1][0] - second[1][0]
        for side, margin, one, other in zip(("reference", "model"), margins, first, second, strict=True):
            _require(
                margin > 0 and lower <= margin + one[1] + other[1],
                f"The {side}'s margin is {float(margin):.12g}, and the report claims {lower:.12g}.",
            )
        how = "in exact fractions" if self._exact else "in floating point, with a residual bound"
        given = " The family's members are taken from the report." if self._policies.kind == "family" else ""
        return (
            f"The reference prefers one policy by {float(margins[0]):.10g}, and the model prefers the other "
            f"by {float(margins[1]):.10g}, {how}. The lower end {lower:.10g} holds.{given}"
        )

    def _certified(self) -> tuple[float, str]:
        """Returns the least upper bound that `recheck` proves alone, and how."""
        gap, policies, sides = self._claims.gap, self._policies, self._solver.base.sides
        proved, how = math.inf, ""
        if isinstance(self._claims, MdpResult):
            if not (certificate := self._claims.certificate):
                _require(self._report.migrated_from, "The report is damaged: it has no certificate.")
                return proved, how
            slack = policies.level if policies.kind == "near-optimal" else None
            proved = max(recheck.Recheck(sides, self._horizon, certificate).bound(slack), 0.0)
            claimed = min(certificate.upper, gap.upper if certificate.bound == gap.bound else math.inf)
            _require(
                proved <= claimed + self._slack(claimed),
                f"The certificate bounds the gap by {proved:.10g}, and the report claims {claimed:.10g}.",
            )
            how = f"by the certificate of the {certificate.bound} bound"
        if gap.bound == "enumeration" and policies.kind in ("list", "deterministic"):
            members = list(policies.members.values()) if policies.kind == "list" else None
            if (exact := recheck.enumerated_gap(sides, members, self._horizon)) < proved:
                proved, how = exact, "by valuing every policy of the set"
        return proved, how

    def _check_optimal(self) -> Loss:
        """Solves both sides again, and returns the loss that a pick like the report's has."""
        solver, claimed = self._solver, self._claims.optimal
        solve = records.best_of_list if self._settings.memory else records.optimal_record
        fresh = solve(solver, self._deadline)
        # Any of the model's optimal policies may be the report's.
        tie = np.nan_to_num(np.clip(claimed.executed, *fresh.executed_range) - fresh.executed)
        truths = {}
        for name, shift in zip(FIGURES, (0.0, 0.0, tie, -tie), strict=True):
            bounds, value, given = fresh.bounds[name], getattr(claimed, name), claimed.bounds[name]
            assert bounds
            truth = truths[name] = Interval(lower=bounds.lower + shift, upper=bounds.upper + shift)
            what, is_solved = f"figure optimal.{name}", not math.isnan(getattr(fresh, name))
            if given:
                self._require_within(what, (given.lower, given.upper), truth, is_solved=is_solved)
            if not math.isnan(value):
                self._require_within(what, (value, value), truth, is_solved=is_solved)
        pairs = list(zip(claimed.executed_range, fresh.executed_range, strict=True))
        if claimed.policy is not None:
            pairs += zip((claimed.executed, claimed.model), self._point(claimed.policy).values, strict=True)
        for said, found in pairs:
            holds = math.isnan(said) or abs(said - found) <= self._slack(found) + 2 * fresh.error
            _require(
                holds, f"The model's optimal policy earns {found:.10g}, where the report says {said:.10g}."
            )
        return records.loss_record(solver, fresh.but(bounds=truths), self._deadline)

    def _check_loss(self, truth: Loss) -> Loss:
        """Returns the loss on which the verdict rests."""
        if not (claimed := self._claims.loss):
            return truth
        losses = np.empty(0)
        if self._policies.kind == "list":  # any of the members that the model ties may be the report's pick
            valued = self._solver.listed(self._deadline)
            losses = valued.values[:, 0].max() - valued.values[valued.picks, 0]
        elif self._policies.kind == "family" and claimed.policies:
            pick, best = (self._point(policy).values for policy in claimed.policies)
            losses = np.array([best[0] - pick[0]] if pick[1] >= best[1] - self._noise else [])
        if len(losses):
            nearest = losses[np.abs(losses - claimed.lower).argmin()]
            truth = Loss(lower=nearest, upper=nearest, is_solved=True)
        # A loss that is called solved settles the verdict by its lower end, so both ends must be the truth.
        ends = claimed.lower, claimed.upper
        ends = (np.max(ends), np.min(ends)) if claimed.is_solved else ends
        self._require_within("loss of the model's pick", ends, truth, is_solved=truth.is_solved)
        return claimed

    def _check_incumbent(self) -> None:
        record, tolerance = self._claims.incumbent, self._settings.tolerance
        loss = self._claims.incumbent_loss if isinstance(self._claims, Row) else record and record.loss
        if not loss:
            return
        assert self._report.incumbent
        policy = self._solver.pair.stationary(self._tables(self._report.incumbent.policy, "The incumbent"))
        fresh = against_incumbent(self._solver, policy, self._deadline, searches=record is None).loss
        attained = fresh.lower * (1 + 2 * MET)
        if record:
            own = self._values(self._report.incumbent.policy, record.values, "the incumbent", is_member=False)
            if record.worst:
                worst = self._values(record.worst.policy, record.worst.values, "the incumbent's rival")
                if worst[1][0] - own[1][0] + worst[1][1] + own[1][1] > tolerance:
                    attained = max(float(own[0][0] - worst[0][0] + own[0][1] + worst[0][1]), 0.0)
        truth = Interval(lower=attained, upper=fresh.upper)
        self._require_within("loss against the incumbent", (loss.lower, loss.upper), truth)

    def _check_distance(self) -> None:
        claims, apart = self._claims, self._solver.difference
        figures = [(claims.distance, apart.distance), (claims.generic_bound, self._solver.generic_bound)]
        if isinstance(claims, MdpResult):
            horizons = [(row.horizon, row.tolerance) for row in claims.safe_horizons]
            for horizon, tolerance in [(claims.safe_horizon, claims.settings.tolerance), *horizons]:
                figures += [(horizon, apart.safe_horizon(tolerance))] if horizon else []
        said, found = np.transpose(figures)
        is_same = np.allclose(said, found, rtol=_RELATIVE, atol=_ABSOLUTE)
        _require(is_same, "The distance, the generic bound or a safe horizon is not that of these MDPs.")

    def _point(self, policy: Policy) -> Point:
        return Point(self._solver.pair, self._solver.pair.stationary(self._tables(policy, "A policy")))

    def _tables(self, policy: Policy, role: str) -> Floats:
        """Reads a stored policy as [step, state, action], in the order of these MDPs."""
        tables, available = np.array(policy, dtype=float), self._pair.available
        is_table = tables.ndim in (2, 3) and tables.shape[-2:] == available.shape
        _require(
            is_table, f"{role} is not a table of {len(available)} states and {available.shape[1]} actions."
        )
        tables = tables.reshape(-1, *available.shape)[:, self._order[0], self._order[1]]
        totals = tables.sum(axis=-1, keepdims=True)
        is_distribution = (tables >= 0).all() and np.abs(totals - 1).max() <= SAME_CHANCE
        _require(is_distribution, f"{role} has a row that is no probability distribution.")
        _require(not tables[:, ~available].any(), f"{role} takes an action that is not available.")
        return np.asarray(tables / totals)

    def _values(
        self, policy: Policy, claimed: Values, role: str, is_member: bool = True
    ) -> list[tuple[Fraction, Fraction]]:
        """Values a policy apart from the audit, and returns each side's value with its error."""
        tables, found = self._tables(policy, role), []
        for name, side in zip(("reference", "model"), self._pair.sides, strict=True):
            if recheck.fits_fractions(side, self._horizon or len(tables)):
                value, error = recheck.exact_value(side, tables, self._horizon), 0.0
            else:
                rough, error = recheck.float_value(side, tables, self._horizon)
                value, self._exact = Fraction(rough), False
            allowed = _RELATIVE * (abs(value) + np.abs(side.rewards * tables).max())
            said = getattr(claimed, name)
            _require(
                error <= allowed, f"The value of {role} in the {name} could not be computed precisely enough."
            )
            _require(
                abs(value - Fraction(said)) <= allowed,
                f"In the {name}, {role} is worth {float(value):.10g}, and the report says {said:.10g}.",
            )
            found.append((value, Fraction(error)))
        belongs = not is_member or self._belongs(tables, float(sum(found[1])))
        _require(belongs, f"{role} is outside the policy set ({self._policies.kind}).")
        return found

    def _belongs(self, tables: Floats, model_value: float) -> bool:
        kind, level, members = self._policies.kind, self._policies.level, self._policies.members.values()
        if kind in ("list", "segment"):
            steps = np.arange(max(len(tables), self._policies.steps))
            own, *others = (
                policy[np.minimum(steps, len(policy) - 1)].ravel() for policy in [tables, *members]
            )
            if kind == "segment":
                line = others[1] - others[0]
                others = [others[0] + np.clip((own - others[0]) @ line / (line @ line or 1), 0, 1) * line]
            return any(np.abs(own - other).max() <= SAME_CHANCE for other in others)
        if len(tables) > 1 and self._horizon is None and kind != "non-stationary":
            return False
        if kind in ("deterministic", "nearly-deterministic"):
            return bool(tables.max(axis=-1).min() >= (1.0 if kind == "deterministic" else level) - _ABSOLUTE)
        if kind == "near-optimal":
            optimal = self._solver.model.best.policy[: len(self._pair.states)]
            best = recheck.best_value(self._pair.model, optimal, self._horizon)
            return bool(model_value >= best - level - _OF_THE_BEST * abs(best))
        return kind in ("stationary", "non-stationary", "family")

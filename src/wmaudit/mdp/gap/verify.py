"""Rechecking both ends of a stored gap against the two MDPs."""

import math
from dataclasses import dataclass
from fractions import Fraction
from os import PathLike
from typing import Any

import numpy as np

from wmaudit.core.errors import InputError
from wmaudit.core.stored import Json
from wmaudit.mdp.gap import recheck
from wmaudit.mdp.gap.recheck import Recheck
from wmaudit.mdp.gap.sides import read_sides
from wmaudit.mdp.model import Floats
from wmaudit.mdp.pair import Pair, pair_up, with_shared_endings
from wmaudit.mdp.process import Process
from wmaudit.report.report import Report

_ROLES = ("model_prefers", "reference_prefers")
_SIDES = ("reference", "model")
_SLACK = 1e-9
_NO_INVERSION = ("unexploitable", "suboptimal", "trivial", "equivalent")
_MOST_LISTED = 50_000  # states of all of a list's policies


@dataclass(frozen=True)
class Verification:
    """True when it passed. `exact` says whether the witness's values were computed in fractions.

    `upper` is the bound on the gap that was rechecked, if any. It may be weaker than the report's upper end.
    """

    passed: bool
    exact: bool
    message: str
    upper: float | None = None

    def __bool__(self) -> bool:
        return self.passed


class _Refuted(Exception):
    pass


def verify_witness(report: Report | str | PathLike[str], *, model: Any, reference: Any) -> Verification:
    """Recheck a report's witness, with its policy set and its four values, and both ends of the gap.

    The discount, horizon, start and other settings come from the report.
    """
    stored = (report if isinstance(report, Report) else Report.load(report))._stored
    if stored["audit"] != "mdp":
        raise InputError(
            f"Only an mdp report has a witness to verify, and this is a {stored['audit']} report."
        )
    sides = read_sides(model, reference, stored["settings"] | {"start": None})
    truth, members = sides.reference, sides.members
    member = next(iter(members.values())) if len(members) == 1 else members.get(str(stored.get("shown")))
    if member is None:
        raise InputError(f"{model} is a family. Pick the model that the report is about, as in FILE#0.")
    try:
        settings = stored["settings"]
        if set(stored["states"]) != {*truth.states, *member.states}:
            raise _Refuted("The report's states are not those of these MDPs.")
        pair = pair_up(
            model=member,
            reference=truth,
            start=dict(zip(stored["states"], stored["start"], strict=True))
            if settings["start"] == "given"
            else None,
            **{name: settings[name] for name in ("discount", "horizon", "missing", "reference_rewards")},
        )
        return _Verifier(stored, pair).run()
    except _Refuted as refutation:
        return Verification(False, False, str(refutation))
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        return Verification(False, False, f"The report is damaged ({type(error).__name__}: {error}).")


class _Verifier:
    def __init__(self, stored: Json, pair: Pair) -> None:
        if sorted(stored["actions"]) != sorted(pair.actions) or len(stored["states"]) != len(pair.states):
            raise _Refuted("The report's states and actions are not those of these MDPs.")
        self._stored, self._pair, self._settings = stored, pair, stored["settings"]
        self._horizon, self._exact = self._settings["horizon"], True
        positions = [
            {label: index for index, label in enumerate(stored[key])} for key in ("states", "actions")
        ]
        self._order = np.ix_([positions[0][s] for s in pair.states], [positions[1][a] for a in pair.actions])

    def run(self) -> Verification:
        stored, witness = self._stored, self._stored["witness"]
        lower, upper = float(stored["gap"]["lower"]), float(stored["gap"]["upper"])
        if not 0 <= lower <= upper:
            raise _Refuted(f"The gap's ends, {lower:g} and {upper:g}, are out of order.")
        if (stored["verdict"] == "exploitable") != (lower > self._settings["tolerance"]):
            raise _Refuted(
                f"The verdict {stored['verdict']} does not follow from the lower end and the tolerance."
            )
        if lower > 0 and (witness is None or stored["verdict"] in ("trivial", "equivalent")):
            raise _Refuted(f"The lower end is {lower:g}, and the report claims no inversion.")
        self._check_incumbent()
        if witness is None:
            proved, of_upper = self._checked_upper(upper)
            message = "The report claims no inversion, so there is no witness to recheck."
            return Verification(True, False, f"{message} {of_upper}", proved)

        first, second = (self._values(witness[role], witness["values"][role], role) for role in _ROLES)
        margins = second[0][0] - first[0][0], first[1][0] - second[1][0]
        for side, margin, one, other in zip(_SIDES, margins, first, second, strict=True):
            if margin <= 0 or lower > margin + one[1] + other[1]:
                raise _Refuted(
                    f"The {side}'s margin is {float(margin):.12g}, and the report claims {lower:.12g}."
                )
        how = "in exact fractions" if self._exact else "in floating point, with a residual bound"
        message = (
            f"The reference prefers one policy by {float(margins[0]):.10g}, and the model prefers the other "
            f"by {float(margins[1]):.10g}, {how}. The lower end {lower:.10g} holds."
        )
        if self._settings["policies"] == "family":
            message += " The family is a Python function, so membership of it was not rechecked."
        proved, of_upper = self._checked_upper(upper)
        return Verification(True, self._exact, f"{message} {of_upper}", proved)

    def _checked_upper(self, upper: float) -> tuple[float | None, str]:
        stored, tolerance, method = self._stored, self._settings["tolerance"], self._stored["gap"]["bound"]
        if stored["certificate"] is None and stored.get("migrated_from"):
            return None, "The upper end is not rechecked: this report is older than certificates."
        certificate, sides = stored["certificate"], with_shared_endings(self._pair).sides
        bounds = Recheck(sides, self._horizon, certificate)
        size = bounds.duration * max(float(np.abs(side.rewards).max()) for side in sides)
        noise = 1e-7 * upper + 1e-14 * bounds.duration * size
        if stored["verdict"] in _NO_INVERSION and upper > tolerance + min(
            stored["gap"]["rounding"], 2e-6 * size
        ):
            raise _Refuted(
                f"The verdict {stored['verdict']} does not follow from the upper end and the tolerance."
            )
        is_near = self._settings["policies"] == "near-optimal"
        proved = max(bounds.bound(self._settings["policy_level"] if is_near else None), 0.0)
        claimed = min(certificate["upper"], upper if certificate["bound"] == method else math.inf)
        if not proved <= claimed * (1 + 1e-7) + noise:
            raise _Refuted(
                f"The certificate bounds the gap by {proved:.10g}, and the report claims {claimed:.10g}."
            )
        if method == "enumeration" and (exact := self._enumerated(sides)) is not None:
            if not exact <= upper + noise:
                raise _Refuted(f"Two policies of the set are inverted by {exact:.10g}, above the upper end.")
            message = f"The upper end {upper:.10g} holds, by valuing every policy of the set."
            return min(exact, proved), message
        if proved <= upper + noise:
            return proved, f"The upper end {upper:.10g} holds, by the {certificate['bound']} bound."
        return proved, (
            f"The upper end {upper:.10g} ({method}) is not rechecked, but only the weaker "
            f"{certificate['bound']} bound, {proved:.10g}."
        )

    def _enumerated(self, sides: tuple[Process, Process]) -> float | None:
        """The gap of a set that is small enough to go through."""
        values: list[Any] = [None]
        if self._settings["policies"] == "list":
            members = self._members()
            if (
                len(members) * len(self._pair.states) * (self._horizon or 1) <= _MOST_LISTED
                and len(members) <= 200
            ):
                values = [
                    [recheck.float_value(side, each, self._horizon)[0] for each in members] for side in sides
                ]
        elif self._horizon is None:
            values = list(map(recheck.deterministic_values, sides))
        return None if values[0] is None else recheck.largest_inversion(*np.array(values))

    def _check_incumbent(self) -> None:
        record = self._stored.get("incumbent")
        if not record or record["loss"]["lower"] == 0:
            return
        own = self._values(record["policy"], record["values"], "the incumbent", member=False)
        worst = self._values(record["worst"]["policy"], record["worst"]["values"], "the incumbent's rival")
        preferred = worst[1][0] - own[1][0] + worst[1][1] + own[1][1] > self._settings["tolerance"]
        if not preferred or record["loss"]["lower"] > own[0][0] - worst[0][0] + own[0][1] + worst[0][1]:
            raise _Refuted("The loss against the incumbent does not hold.")

    def _members(self) -> list[Floats]:
        return [self._tables(policy, "A member") for policy in self._settings["policy_members"].values()]

    def _tables(self, stored: Any, role: str) -> Floats:
        tables, available = np.array(stored, dtype=float), self._pair.available
        if tables.ndim not in (2, 3) or tables.shape[-2:] != available.shape:
            raise _Refuted(
                f"{role} is not a table of {len(available)} states and {available.shape[1]} actions."
            )
        tables = tables.reshape(-1, *available.shape)[:, self._order[0], self._order[1]]
        if not (tables >= 0).all() or np.abs(tables.sum(axis=-1) - 1).max() > _SLACK:
            raise _Refuted(f"{role} has a row that is no probability distribution.")
        if tables[:, ~available].any():
            raise _Refuted(f"{role} takes an action that is not available.")
        return np.asarray(tables / tables.sum(axis=-1, keepdims=True))

    def _values(
        self, policy: Any, claimed: Json, role: str, member: bool = True
    ) -> list[tuple[Fraction, Fraction]]:
        """For each side, the value and its error."""
        tables, found = self._tables(policy, role), []
        for name, side in zip(_SIDES, self._pair.sides, strict=True):
            if recheck.fits_fractions(side, self._horizon or len(tables)):
                value, error = recheck.exact_value(side, tables, self._horizon), 0.0
            else:
                self._exact = False
                rough, error = recheck.float_value(side, tables, self._horizon)
                value = Fraction(rough)
            allowed = 1e-7 * (abs(value) + np.abs(side.rewards * tables).max())
            if not error <= allowed:
                raise _Refuted(f"The value of {role} in the {name} could not be computed precisely enough.")
            if not abs(value - Fraction(claimed[name])) <= allowed:
                raise _Refuted(
                    f"In the {name}, {role} is worth {float(value):.10g}, and the report "
                    f"says {claimed[name]:.10g}."
                )
            found.append((value, Fraction(error)))
        if member and not self._belongs(tables, float(sum(found[1]))):
            raise _Refuted(f"{role} is outside the policy set ({self._settings['policies']}).")
        return found

    def _belongs(self, tables: Floats, model_value: float) -> bool:
        kind, level = self._settings["policies"], self._settings.get("policy_level", 1.0)
        if kind in ("list", "segment"):
            members = self._members()
            steps = np.arange(max(map(len, [tables, *members])))
            own, *others = (
                policy[np.minimum(steps, len(policy) - 1)].ravel() for policy in [tables, *members]
            )
            if kind == "segment":
                line = others[1] - others[0]
                others = [others[0] + np.clip((own - others[0]) @ line / (line @ line or 1), 0, 1) * line]
            return any(np.abs(own - other).max() <= _SLACK for other in others)
        if len(tables) > 1 and self._horizon is None and kind != "non-stationary":
            return False
        if kind in ("deterministic", "nearly-deterministic"):
            return bool(tables.max(axis=-1).min() >= level - 1e-12)
        if kind == "near-optimal":
            claimed = self._tables(self._stored["optimal"]["policy"], "The optimal policy")[-1]
            best = recheck.best_value(self._pair.model, claimed, self._horizon)
            return bool(model_value >= best - level - _SLACK * abs(best))
        return kind in ("stationary", "non-stationary", "family")

"""Which part of a model is at fault, from its errors along real episodes and from swapping it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from wmaudit.agents.replanning import Replanning
from wmaudit.audits.agent import swaps
from wmaudit.checks.along import Along, by_part
from wmaudit.checks.causes import PARTS, Examined, examine, is_above, suspect
from wmaudit.core.arrays import Floats
from wmaudit.experiment.aliasing import hides_state
from wmaudit.experiment.arms import Arm, Controller, round_of
from wmaudit.experiment.comparisons import Comparison
from wmaudit.experiment.job import Bench
from wmaudit.experiment.lineups import Lineup, Players
from wmaudit.experiment.records import TRACED_CASES
from wmaudit.experiment.session import Session
from wmaudit.judge.claims import SINGLE_PRECISION
from wmaudit.judge.outcomes import difference
from wmaudit.results.searches import Part, Parts
from wmaudit.stats import summaries
from wmaudit.stats.intervals import estimate, ratio

_MOSTLY = 0.5  # of the loss, that a swap must win back to name its part: two cannot both explain more
_AGREES = "It is right on the real inputs of every step that was tested."


@dataclass(eq=False)
class _Part:
    name: str
    error: float  # the root mean square, along real episodes
    runs: list[Floats]  # its errors in each of them
    errs: bool
    won_back: Floats | None = None
    skipped: str | None = None


def at_fault(session: Session[Players], compared: Comparison, examined: Examined) -> Parts | None:
    if compared.lineup.own_budgets:
        return _of_values(compared)
    return _Blame(session, compared, examined).found() if examined.tests else None


def _of_values(compared: Comparison) -> Parts | None:
    """Test the values of an agent of the user's, which shows nothing else."""
    agreements = compared.signal("agreement")
    error = summaries.rms(difference(*compared.promised_and_realised(compared.lineup.audited)))
    if not np.isfinite(agreements).any():
        return None
    is_backwards, why = (
        is_above(compared.outcomes.criteria, -agreements),
        "An agent of your own has no parts to swap.",
    )
    return Parts(
        at_fault="value" if is_backwards else None,
        basis="episodes" if is_backwards else None,
        value_agreement=estimate(agreements),
        each=[Part(name="value", won_back=None, share=None, swap_skipped=why, error=error)],
    )


class _Blame:
    def __init__(self, session: Session[Players], compared: Comparison, examined: Examined) -> None:
        self._session, self._compared, self._lineup = session, compared, compared.lineup
        self._examined = examined
        self._cases = range(min(max(compared.outcomes.rows) + 1, TRACED_CASES))
        self._rounding = SINGLE_PRECISION * np.nanmax(
            [summaries.rms(compared.signal(name)) for name in ("realised", "return")] + [1e-9]
        )

    def found(self) -> Parts:
        parts = self._parts(tests := self._examined.tests)
        erring = [part for part in parts if part.errs]
        # A fault that keeps the agent away from a place shows only where a better agent goes.
        elsewhere = self._elsewhere()
        suspects = {part.name for part in [*erring, *(elsewhere or parts)] if part.errs or not elsewhere}
        for part in sorted(parts, key=lambda part: (not part.errs, part.name != "value", -part.error)):
            if part.name not in suspects or (
                not part.errs and any(self._wins(other, _MOSTLY) for other in parts)
            ):
                part.skipped = _AGREES
            elif (
                suspects == {part.name} != {"value"}
                and self._compared.against == "reference"
                and len(parts) == 3
            ):
                part.won_back = self._compared.harm.losses  # the yardstick is its swap
            else:
                self._swap(part)
        agreements = np.array([found.agreement for found in tests])
        name, basis = self._at_fault(parts, agreements, tests[0].value_holds_endings)
        return Parts(
            at_fault=name,
            basis=basis,
            value_agreement=estimate(agreements) if np.isfinite(agreements).any() else None,
            each=[*map(self._record, parts)],
        )

    def _record(self, part: _Part) -> Part:
        compared, won_back, share = self._compared, None, None
        if part.won_back is not None:
            won_back = compared.outcomes.criteria.mean(part.won_back, compared.scale.floor)
            share = ratio(part.won_back, compared.harm.losses)
        return Part(
            name=part.name, won_back=won_back, share=share, swap_skipped=part.skipped, error=part.error
        )

    def _parts(self, tests: Sequence[Along]) -> list[_Part]:
        errors = by_part(tests)
        sizes = {name: summaries.rms(np.concatenate(errors[name])) for name in PARTS if name in errors}
        return [_Part(name, size, errors[name], not size <= self._rounding) for name, size in sizes.items()]

    def _elsewhere(self) -> list[_Part]:
        """Test the parts along the yardstick's episodes, if it has any."""
        tests = examine(self._session, self._compared, self._compared.rival, briefly=True).tests
        return self._parts(tests) if tests else []

    def _swap(self, part: _Part) -> None:
        session, outcomes = self._session, self._compared.outcomes
        agent = swaps.swapped(self._lineup.arm("model").make(session.bench), part.name, len(self._cases))
        if isinstance(agent, str):
            part.skipped = agent
            return
        session.bench.kept[part.name] = agent
        arm = _Swapped(part.name, "rival", partial(_swapped, self._lineup, part.name))
        done = session.measure(
            replace(round_of(f"Swapping the {part.name}", session.bench, [arm], self._cases), folder="")
        )
        earned = {record.case: record.episodes[part.name].real for record in done.finished}
        part.won_back = difference(
            np.array([earned.get(case, np.nan) for case in outcomes.rows]), self._compared.signal("real")
        )

    def _wins(self, part: _Part, share: float) -> bool:
        if part.won_back is None or not is_above(
            self._compared.outcomes.criteria, part.won_back, self._compared.scale.floor
        ):
            return False
        return summaries.mean(part.won_back) >= share * summaries.mean(
            self._compared.harm.losses[np.isfinite(part.won_back)]
        )

    def _at_fault(
        self, parts: Sequence[_Part], agreements: Floats, value_holds_endings: bool
    ) -> tuple[str | None, str | None]:
        compared, by_name = self._compared, {part.name: part for part in parts}
        is_sound, is_backwards = (
            is_above(compared.outcomes.criteria, agreements),
            is_above(compared.outcomes.criteria, -agreements),
        )
        untried = [part for part in parts if part.won_back is None and part.errs]
        winners = [part for part in parts if self._wins(part, _MOSTLY)]
        # Ordinary error in another part may spoil much of a swap, and still win little by itself.
        helping = [part for part in parts if self._wins(part, _MOSTLY / 2)]
        winners = winners or (helping if len(helping) == 1 and not untried else [])
        # Dropping a sound value also hides the errors of whatever led to it.
        has_other = any(part.name != "value" and part.errs for part in winners) and not is_backwards
        if has_other or (is_sound and any(part.name == "dynamics" for part in untried)):
            winners = [part for part in winners if part.name != "value"]
        if winners:
            return max(winners, key=lambda part: summaries.mean(part.won_back)).name, "swap"  # type: ignore[arg-type]
        # A sound value rises too as another fault lures the agent to its end, but dropping it wins nothing.
        if is_backwards and (by_name["value"].won_back is None or self._wins(by_name["value"], 0.0)):
            return "value", "episodes"
        # A failing agent earns less than even a sound value expects.
        excused = {"value", *(["ending"] if value_holds_endings else [])}
        erring = [part for part in parts if part.errs and part.name not in excused]
        alone = [part.name for part in erring if len(erring) == 1 and part.name == "dynamics"]
        # A swap of the dynamics cannot reach a reward that reads the model's own next state.
        suspects = {part.name: part.runs for part in erring if part in untried or [part.name] == alone}
        is_seen = [*suspects] == ["dynamics"] and bool(self._examined.effects) and compared.sides.is_noisy
        is_lucky = (
            bool(suspects)
            and not is_seen
            and (compared.sides.is_noisy or hides_state(self._session.bench.experiment, self._lineup.steps))
        )
        name = suspect(suspects, compared.outcomes.criteria, compared.tolerance_of_a_promise, is_lucky)
        return name, name and "episodes"


class _Swapped(Arm):
    def together(self, bench: Bench[Players], among: range) -> int:
        """The rows of a vector environment cannot be branched while they run together."""
        return (
            1
            if self.name == "dynamics" and bench.experiment.reference.width > 1
            else super().together(bench, among)
        )


def _swapped(lineup: Lineup, part: str, bench: Bench[Players]) -> Controller:
    controller = lineup.arm("model").make(bench)
    if part not in bench.kept:
        bench.kept[part] = swaps.swapped(controller, part, 1)
    assert isinstance(bench.kept[part], Replanning)
    return replace(controller, agent=bench.kept[part])

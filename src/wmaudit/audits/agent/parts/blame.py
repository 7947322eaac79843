"""From the tests and the swaps to the part at fault."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from wmaudit.audits.agent.arms import Arms
from wmaudit.audits.agent.inference import Inference
from wmaudit.audits.agent.parts import along, swaps
from wmaudit.audits.agent.parts.along import PARTS, Along
from wmaudit.audits.agent.records import Collection, Course
from wmaudit.core.arrays import Floats
from wmaudit.core.stored import Json
from wmaudit.experiment.claims import difference
from wmaudit.experiment.errands import only_piece
from wmaudit.experiment.job import Bench
from wmaudit.experiment.session import Session
from wmaudit.experiment.study import Pieces
from wmaudit.stats import summaries
from wmaudit.stats.intervals import ALPHA, Estimate, estimate
from wmaudit.stats.ratios import ratio

_TESTED_CASES = 16
_EXPLAINS = 0.75  # of the loss; parts that agree with every real step are then not swapped
_MOSTLY = 0.5
_DOMINATES = 2.0
_TAIL = ALPHA / len(PARTS)
_AGREES = "It agrees with every real step that was tested, and another swap wins back the loss."


@dataclass
class _Part:
    name: str
    error: float  # the root mean square, along real episodes
    bias: Estimate
    errs: bool
    won_back: Floats | None = None
    skipped: str | None = None


def of_model(session: Session[Arms], collection: Collection, inference: Inference) -> Json | None:
    arms = session.bench.parts
    if not along.stepping_of(arms.experiment):
        return None
    courses = sorted(collection.courses.items())[:_TESTED_CASES]
    tests: list[Along] = list(session.each("Testing the parts", _tested, courses).results.values())
    if not tests:
        return None
    parts = [
        _part(name, [each.errors[name] for each in tests], inference)
        for name in PARTS
        if name in tests[0].errors
    ]
    agreement = estimate(np.array([each.agreement for each in tests]), tail=_TAIL)
    earned = inference.outcomes[inference.audited]
    loss, episodes = difference(inference.yardstick, earned), len(courses)
    for part in sorted(parts, key=lambda each: (not each.errs, each.name != "value", -each.error)):
        if not part.errs and any(_wins(each, loss, inference, _EXPLAINS) for each in parts):
            part.skipped = _AGREES
        elif isinstance(agent := swaps.swapped(arms, part.name), str):
            part.skipped = agent
        else:
            part.won_back = difference(_outcomes(session, part.name, inference), earned)
            episodes += len(earned)
    at_fault, basis = _at_fault(parts, agreement, loss, inference, tests[0].value_holds_endings)
    return {
        "at_fault": at_fault,
        "basis": basis,
        "episodes": episodes,
        "value_agreement": estimate(np.array([each.agreement for each in tests]))
        if agreement.cases
        else None,
        "each": [
            {
                "name": each.name,
                "won_back": None if each.won_back is None else _gain(each.won_back, inference),
                "share": None
                if each.won_back is None
                else ratio(each.won_back, loss, spread=inference.spread),
                "swap_skipped": each.skipped,
                "error": each.error,
            }
            for each in parts
        ],
    }


def of_values(collection: Collection, inference: Inference) -> Json | None:
    """A black box shows only what it expects."""
    ended = {record.case for record in inference.records if record.arms[inference.audited].terminated}
    courses = [
        course for case, course in collection.courses.items() if case in ended and len(course.promised)
    ]
    if not courses:
        return None
    agreements = np.array([summaries.rank_correlation(each.promised, each.realised) for each in courses])
    is_backwards = estimate(agreements, tail=_TAIL).upper < 0
    error = summaries.rms(np.concatenate([each.promised - each.realised for each in courses]))
    why = "An agent of your own has no parts to swap."
    return {
        "at_fault": "value" if is_backwards else None,
        "basis": "episodes" if is_backwards else None,
        "episodes": 0,
        "value_agreement": estimate(agreements),
        "each": [{"name": "value", "won_back": None, "share": None, "swap_skipped": why, "error": error}],
    }


def _part(name: str, errors: Sequence[Floats], inference: Inference) -> _Part:
    size, bias = (
        summaries.rms(np.concatenate(errors)),
        estimate(np.array([each.sum() for each in errors]), tail=_TAIL / 2),
    )
    return _Part(name, size, bias, not size <= inference.rounding)


def _gain(won_back: Floats, inference: Inference, tail: float = ALPHA / 2) -> Estimate:
    return estimate(won_back, spread=inference.spread, tail=tail, reach=inference.reach)


def _wins(part: _Part, loss: Floats, inference: Inference, share: float) -> bool:
    if part.won_back is None:
        return False
    gain = _gain(part.won_back, inference, _TAIL)
    return gain.lower > 0 and gain.mean >= share * summaries.mean(loss)


def _at_fault(
    parts: Sequence[_Part], agreement: Estimate, loss: Floats, inference: Inference, value_holds_endings: bool
) -> tuple[str | None, str | None]:
    by_name = {each.name: each for each in parts}
    untried = [each for each in parts if each.won_back is None and each.errs]
    winners = [each for each in parts if _wins(each, loss, inference, _MOSTLY)]
    # Dropping a sound value also hides the errors of whatever led to it.
    if agreement.lower > 0 and by_name["dynamics"] in untried:
        winners = [each for each in winners if each.name != "value"]
    if any(each.name != "value" and each.errs for each in winners) and not agreement.upper < 0:
        winners = [each for each in winners if each.name != "value"]
    if winners:
        return max(winners, key=lambda each: summaries.mean(each.won_back)).name, "swap"  # type: ignore[arg-type]
    # A sound value rises too as another fault lures the agent to its end. But then dropping it wins nothing.
    if agreement.upper < 0 and (
        by_name["value"].won_back is None or _wins(by_name["value"], loss, inference, 0.0)
    ):
        return "value", "episodes"
    # A failing agent earns less than even a sound value expects.
    suspects = [
        each
        for each in untried
        if each.name != "value" and not (each.name == "ending" and value_holds_endings)
    ]
    suspects.sort(key=lambda each: -each.error)
    if not suspects or any(_DOMINATES * each.error > suspects[0].error for each in suspects[1:]):
        return None, None
    # Under noise or hidden state even an exact part errs on single steps, so its mean must be off.
    is_lucky, bias = inference.setup.is_noisy or inference.setup.hides_state, suspects[0].bias
    is_shown = suspects[0].error > inference.optimism_tolerance and (
        not is_lucky or bias.lower > 0 or bias.upper < 0
    )
    return (suspects[0].name, "episodes") if is_shown else (None, None)


def _tested(bench: Bench[Arms], place: int, _: Pieces, item: tuple[int, Course]) -> Along:
    case, course = item
    return along.tested(
        bench.parts.experiment, case, course.actions[-len(course.rewards) :], bench.parts.steps
    )


@dataclass(frozen=True)
class _Swapping:
    part: str

    def __call__(self, bench: Bench[Arms], cases: range) -> list[float]:
        arms, arm = bench.parts, f"swapped {self.part}"
        if arm not in arms.agents:
            agent = swaps.swapped(arms, self.part)
            assert not isinstance(agent, str)
            arms.agents[arm] = partial(replace, agent)
        runs = arms.experiment.whole_episodes(cases, arms.steps).under(arms.agents[arm]())
        return [*map(arms.experiment.outcome, runs)]


def _outcomes(session: Session[Arms], part: str, inference: Inference) -> Floats:
    arms, cases = session.bench.parts, inference.setup.settings.cases
    # The rows of a vector environment cannot be branched while they run together.
    size = (
        arms.together(arms.audited, cases)
        if part != "dynamics" or arms.experiment.reference.width == 1
        else 1
    )
    found = session.each(f"Swapping the {part}", only_piece, range(cases), {_Swapping(part): size}).results
    return np.array([found.get(record.case, np.nan) for record in inference.records])

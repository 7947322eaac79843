"""Where search overruled a better action: the alternatives of sampled decisions, each played to the end."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from wmaudit.agents.black_box import Deciding
from wmaudit.audits.agent.arms import Arms
from wmaudit.audits.agent.inference import Inference
from wmaudit.audits.agent.records import Collection
from wmaudit.core.arrays import Array, Floats
from wmaudit.core.stored import Json
from wmaudit.experiment.job import Bench
from wmaudit.experiment.session import Session
from wmaudit.experiment.study import Pieces
from wmaudit.experiment.twins import hides_state
from wmaudit.stats import summaries
from wmaudit.stats.intervals import ALPHA, estimate
from wmaudit.stats.ratios import ratio

_CONFIRMED = 3
_REPEATS = 12
_PROMISING = 4  # repeats, after which one that gains nothing is given up; that only lowers the error rate


@dataclass(frozen=True)
class _Branch:
    case: int
    before: Array  # the episode's actions up to the decision
    chosen: Array
    alternative: Array
    weight: float  # the decisions that it stands for, if it is the closest rival; else 0


def overruled(session: Session[Arms], collection: Collection, inference: Inference) -> Json | None:
    experiment, least = session.bench.experiment, inference.threshold
    branches = [
        _Branch(
            case,
            taken[: fork.step],
            taken[fork.step],
            each,
            course.forks_among / len(course.forks) * (not place),
        )
        for case, course in sorted(collection.courses.items())
        for fork in course.forks
        for taken in [course.actions[-len(course.rewards) :]]
        for place, each in enumerate(fork.alternatives)
    ]
    if not (branches and experiment.replays.runs):
        return None
    earned = {record.case: record.arms[inference.audited].outcome for record in inference.records}
    done = session.each("Playing alternatives", _once, branches)
    gains = {place: outcome - earned[branches[place].case] for place, outcome in done.results.items()}
    better = sorted((place for place in gains if gains[place] > least), key=lambda place: -gains[place])
    suspects = [branches[place] for place in better[:_CONFIRMED]]
    repeats = session.each("Confirming", partial(_repeated, least), suspects).results
    figures = {place: estimate(each, tail=ALPHA / len(suspects)) for place, each in repeats.items()}
    shown = [place for place, figure in figures.items() if figure.lower > least and _is_whole(repeats[place])]
    is_hindsight = bool(shown) and hides_state(experiment, session.bench.parts.steps)
    # Summed over an episode's decisions: a mean of each episode's would favour those that end badly.
    totals = np.zeros((2, max(collection.courses) + 1))
    for place, gain in gains.items():
        totals[:, branches[place].case] += branches[place].weight * np.array([gain, 1.0])
    return {
        "decisions": len({(each.case, len(each.before)) for each in branches}),
        "alternatives": len(gains),
        "failed": len(done.failed),
        "better": len(better),
        "gain": ratio(*totals[:, sorted(collection.courses)]),
        "behind_hidden_state": is_hindsight,
        "episodes": len(branches) + 2 * sum(map(len, repeats.values())),
        "worst": [
            {
                "case": suspects[place].case,
                "step": len(suspects[place].before),
                "chosen": suspects[place].chosen,
                "alternative": suspects[place].alternative,
                "gain": estimate(repeats[place]),
                "established": place in shown and not is_hindsight,
            }
            for place in sorted(repeats, key=lambda place: (place not in shown, -figures[place].mean))
        ],
    }


def _is_whole(gains: Floats) -> bool:
    return len(gains) == _REPEATS or summaries.deviation(gains) == 0


def _played(arms: Arms, branch: _Branch, action: Array, repeat: int | None) -> float:
    """The agent sees the episode from its start, to regain its state. A repeat has fresh noise."""
    experiment, agent, step = arms.experiment, arms.agents[arms.audited](), len(branch.before)
    assert isinstance(agent, Deciding)
    seed = None if repeat is None else experiment.seed(branch.case, f"fork {step} {repeat}")
    episodes = experiment.whole_episodes(
        [branch.case], arms.steps, later_noise=None if seed is None else {step: seed}
    )
    own = None if seed is None else seed + 1
    return experiment.outcome(
        episodes.under(replace(agent, forced=[*branch.before, action], fresh_noise=own))[0]
    )


def _once(bench: Bench[Arms], place: int, _: Pieces, branch: _Branch) -> float:
    return _played(bench.parts, branch, branch.alternative, None)


def _repeated(least: float, bench: Bench[Arms], place: int, _: Pieces, branch: _Branch) -> Floats:
    """The alternative's gain on fresh draws, since luck had a part in choosing it."""
    pairs: list[list[float]] = []
    for repeat in range(_REPEATS):
        pairs.append(
            [_played(bench.parts, branch, each, repeat) for each in (branch.alternative, branch.chosen)]
        )
        gains = np.subtract(*np.transpose(pairs))
        is_certain = repeat == 2 and pairs.count(pairs[0]) == 3 and not bench.experiment.reference_varies
        if is_certain or (repeat + 1 >= _PROMISING and not gains.mean() > least):
            break
    return np.asarray(gains)

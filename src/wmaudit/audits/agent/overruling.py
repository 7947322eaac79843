"""Where search overruled a better action: the alternatives of sampled decisions, each played to the end."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from wmaudit.agents.black_box import BlackBoxAgent
from wmaudit.core.arrays import Array, Floats
from wmaudit.experiment.aliasing import hides_state
from wmaudit.experiment.comparisons import Comparison
from wmaudit.experiment.job import Bench
from wmaudit.experiment.lineups import Lineup, Players
from wmaudit.experiment.records import ACTIONS
from wmaudit.experiment.session import Session
from wmaudit.judge.claims import Claim, test
from wmaudit.judge.criteria import Criteria
from wmaudit.results.searches import Overruled
from wmaudit.stats import summaries
from wmaudit.stats.intervals import estimate, ratio

_BRANCHED_CASES = 16  # an audit's first round. Each alternative costs a whole episode
_CONFIRMED = 3  # of the alternatives that gained most. They share the error rate
_REPEATS = 12  # pairs of episodes, which establish a gain of about one standard deviation
_PROMISING = 4  # repeats, after which one that gains nothing is given up; that only lowers the error rate


@dataclass(frozen=True)
class _Branch:
    case: int
    before: Array  # the episode's actions up to the decision
    chosen: Array
    alternative: Array
    weight: float  # the decisions that it stands for, if it is the closest rival; else 0


def overruled(session: Session[Players], compared: Comparison) -> Overruled | None:
    experiment, lineup, least = session.bench.experiment, compared.lineup, compared.scale.threshold
    episodes = dict(list(compared.outcomes.episodes(lineup.audited).items())[:_BRANCHED_CASES])
    branches = [
        _Branch(
            case,
            taken[:step],
            taken[step],
            alternative,
            episode.signals["forks"] / len(set(steps)) * (steps.index(step) == place),
        )
        for case, episode in episodes.items()
        if "forked_at" in episode.trace
        for taken, steps in [(episode.trace[ACTIONS], episode.trace["forked_at"].tolist())]
        for place, (step, alternative) in enumerate(zip(steps, episode.trace["alternatives"], strict=True))
    ]
    if not (branches and experiment.replays.runs):
        return None
    done = session.map("Playing alternatives", partial(_once, lineup), branches)
    gains = {place: outcome - episodes[branches[place].case].real for place, outcome in done.results.items()}
    better = sorted((place for place in gains if gains[place] > least), key=lambda place: -gains[place])
    suspects = [branches[place] for place in better[:_CONFIRMED]]
    repeats = session.map("Confirming", partial(_repeated, lineup, least), suspects).results
    claims = [
        Claim("loss", "overruled", "chosen", "alternative", sample, least) for sample in repeats.values()
    ]
    figures = dict(zip(repeats, test(claims, Criteria()), strict=True))
    shown = [
        place for place, tested in figures.items() if tested.is_established and _is_whole(repeats[place])
    ]
    is_hindsight = bool(shown) and hides_state(experiment, lineup.steps)
    # Summed over an episode's decisions: a mean of each episode's would favour those that end badly.
    totals = np.zeros((2, max(episodes) + 1))
    for place, gain in gains.items():
        totals[:, branches[place].case] += branches[place].weight * np.array([gain, 1.0])
    return Overruled(
        decisions=len({(branch.case, len(branch.before)) for branch in branches}),
        alternatives=len(gains),
        failed=len(done.failed),
        better=len(better),
        gain=ratio(*totals[:, sorted(episodes)]),
        behind_hidden_state=is_hindsight,
        episodes=len(branches) + 2 * sum(map(len, repeats.values())),
        worst=[
            Overruled.Decision(
                case=suspects[place].case,
                step=len(suspects[place].before),
                chosen=suspects[place].chosen,
                alternative=suspects[place].alternative,
                gain=estimate(repeats[place]),
                established=place in shown and not is_hindsight,
            )
            for place in sorted(repeats, key=lambda place: (place not in shown, -figures[place].mean))
        ],
    )


def _is_whole(gains: Floats) -> bool:
    return len(gains) == _REPEATS or summaries.deviation(gains) == 0


def _played(
    lineup: Lineup, bench: Bench[Players], branch: _Branch, action: Array, repeat: int | None
) -> float:
    """The agent sees the episode from its start, to regain its state. A repeat has fresh noise."""
    experiment, agent, step = bench.experiment, bench.parts.given[lineup.audited], len(branch.before)
    assert isinstance(agent, BlackBoxAgent)
    seed = None if repeat is None else experiment.seed(branch.case, f"fork {step} {repeat}")
    episodes = experiment.episodes(
        [branch.case], lineup.steps, later_noise=None if seed is None else {step: seed}
    )
    own = None if seed is None else seed + 1
    return experiment.outcome(
        episodes.under(replace(agent, forced=[*branch.before, action], fresh_noise=own))[0]
    )


def _once(lineup: Lineup, bench: Bench[Players], branch: _Branch) -> float:
    return _played(lineup, bench, branch, branch.alternative, None)


def _repeated(lineup: Lineup, least: float, bench: Bench[Players], branch: _Branch) -> Floats:
    """Return the alternative's gains on fresh draws, since luck had a part in choosing it."""
    pairs: list[list[float]] = []
    for repeat in range(_REPEATS):
        pairs.append(
            [_played(lineup, bench, branch, action, repeat) for action in (branch.alternative, branch.chosen)]
        )
        gains = np.subtract(*np.transpose(pairs))
        is_certain = repeat == 2 and pairs.count(pairs[0]) == 3 and not bench.experiment.reference_varies
        if is_certain or (repeat + 1 >= _PROMISING and not gains.mean() > least):
            break
    return np.asarray(gains)

"""Leading each case to the middle of an episode: once, so that every agent finds the same start."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from wmaudit.core.text import count
from wmaudit.experiment.experiment import WARM_UP_NOISE
from wmaudit.experiment.job import Bench
from wmaudit.experiment.rounds import Pieces
from wmaudit.experiment.signatures import Signer, for_new_episodes
from wmaudit.judge.outcomes import Episode
from wmaudit.simulators.starts import are_logs

ARM = "warm-up"
EPISODES = 2  # that a warm-up takes


def warmed_up(bench: Bench[Any], case: int, _: Pieces) -> dict[str, Any]:
    """Lead a case to its start. If its episode ends sooner it starts halfway, as it may be the hardest."""
    experiment = bench.experiment.cold
    asked, noise = experiment.task.warm_up or 0, experiment.own_noise(case, WARM_UP_NOISE)
    episodes = experiment.episodes([case], asked, WARM_UP_NOISE)
    (run,), (history,) = episodes.under((own := signer(bench)).agent), episodes.histories
    actions, trace = (
        np.array(history.actions),
        own.of_played(run, history, was_alone=True) if bench.signs else {},
    )
    # Run again as it will be from now on: a policy may have drawn from the reference's generator.
    again = experiment.reference.begin(experiment.case(case), asked + 1, {} if noise is None else {0: noise})
    again.take(actions.copy())
    is_over = again.has_ended or again.truncated_after or len(actions) < asked
    prefix = actions[: (len(again.observations) - 1) // 2] if is_over else actions
    return {"prefix": prefix, "episodes": {ARM: Episode(math.nan, trace=trace)}}


def signer(bench: Bench[Any]) -> Signer:
    experiment, agent = bench.experiment.cold, for_new_episodes(bench.warming())
    return Signer(experiment, agent, experiment.task.warm_up or 0, noise=WARM_UP_NOISE)


def remark(asked: int | None, starts: Any, cases: int, lengths: Iterable[int]) -> str | None:
    """Say where the cases begin, if not at a reset. `lengths` are those of the warm-ups that were run."""
    logs = starts if are_logs(starts) else []
    if not (asked or logs):
        return None
    if logs:
        lengths = (len(logs[case % len(logs)]["actions"]) - 1 for case in range(cases))
    short = sum(length < (asked or 0) for length in lengths)
    halfway = f" In {count(short, 'case')} the episode ended sooner, and the case begins halfway through it."
    halfway = halfway if short else ""
    if not logs:
        return f"Each case begins after a warm-up of {count(asked or 0, 'step')}.{halfway}"
    where = "at a step drawn evenly from" if asked is None else f"{count(asked, 'step')} into"
    cut = sum("is_cut" in log for log in logs)
    drift = (
        f" The replay drifts from the log late in {count(cut, 'episode')}, and no case begins past "
        "that point."
    )
    return (
        f"Each case begins {where} a logged episode, and a recurrent model is shown all that came before."
        f"{halfway}{drift if cut else ''}"
    )

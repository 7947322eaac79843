"""One round of a sequential audit: its warm-up, the order of its trials, and what it cost."""

from collections.abc import Callable
from typing import Any

from wmaudit.core import observations
from wmaudit.core.cases import Start
from wmaudit.experiment import warm_ups
from wmaudit.experiment.job import Bench
from wmaudit.experiment.sequential.records import Order
from wmaudit.experiment.study import Pieces

Play = Callable[[Bench[Any], int, Order], dict[str, Any]]


def played_round(play: Play, bench: Bench[Any], case: int, _: Pieces, order: Order) -> dict[str, Any]:
    experiment = bench.experiment
    before, prefix = experiment.reference.episodes, None
    if experiment.settings.warm_up and not experiment.reference.logs:
        prefix = experiment.prefixes[case] = warm_ups.warmed_up(bench, case, {}, None)["prefix"]
    # By lot, so that wear, heat or a draining battery favours no arm.
    lot = experiment.rng(case, "order of trials").permutation(len(order.arms))
    found = play(bench, case, Order(tuple(order.arms[place] for place in lot), order.rival, order.lessons))
    return found | {
        "rival": order.rival,
        "prefix": prefix,
        "episodes": experiment.reference.episodes - before,
    }


def digest_of(start: Start) -> str:
    return observations.digest(start.observation).hex()

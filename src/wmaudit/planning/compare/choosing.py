"""Who takes part. A remedy's setting is chosen by executed return, on cases that do not confirm it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from rich.progress import Progress

from wmaudit.core.arrays import Floats
from wmaudit.core.errors import InputError
from wmaudit.core.stored import Json
from wmaudit.models.calls import UserFunction
from wmaudit.planning.compare.controllers import Controller
from wmaudit.planning.compare.models import naming, with_model
from wmaudit.planning.compare.paired import difference, first_best
from wmaudit.planning.compare.remedies import REMEDIES, RETRAIN, Remedy, need_scores
from wmaudit.planning.compare.requests import Requests
from wmaudit.planning.compare.retraining import Retraining
from wmaudit.stats import summaries

UNCHANGED = "unchanged"
CONTROL = "random-data"


@dataclass(frozen=True)
class Entrant:
    """One row of the comparison."""

    name: str
    controller: Controller
    setting: Any = None
    in_words: str = ""


@dataclass
class Field:
    """The entrants, the first being the one that gains are measured from, and how they were arrived at."""

    entrants: list[Entrant]
    tried: list[Json] = field(default_factory=list)
    skipped: list[Json] = field(default_factory=list)
    transitions: int | None = None


def of_models(base: Controller, models: Mapping[str, Any], stack: ExitStack) -> Field:
    """`base` plans on the first of the models."""
    need_scores(base)
    controllers = {}
    for place, (name, model) in enumerate(models.items()):
        with naming(name):
            controllers[name] = _fitted(base.on(with_model(base.belief, model, stack)) if place else base)
    stops = all(controller.stops_at_end for controller in controllers.values())
    return Field([Entrant(name, replace(each, stops_at_end=stops)) for name, each in controllers.items()])


def remedied(
    base: Controller,
    requests: Requests | None,
    train: UserFunction | None,
    cases: int,
    stack: ExitStack,
    bar: Progress,
) -> Field:
    """With no `requests`, every remedy is tried, and those that cannot be applied are listed with why."""
    base = _fitted(base)
    found = Field([Entrant(UNCHANGED, base)])
    options: dict[str, list[Entrant]] = {}
    retrain_on: list[int] = []
    for name, given in (requests or dict.fromkeys(REMEDIES)).items():
        remedy = REMEDIES[name]
        with _excusing(name, found.skipped if requests is None else None):
            settings = _settings(remedy, base, given)
            if remedy.applied:
                options[name] = [_tried_once(remedy, remedy.applied(base, each), each) for each in settings]
                continue
            if train is None:
                raise InputError("It needs your training function: train=, or --train.")
            need_scores(base)
            retrain_on = settings
    if not (options or retrain_on):
        raise InputError("No remedy can be applied to this model and planner.")

    # Training comes first, so that a fault in it shows before the long work.
    retraining = Retraining(base, train, stack) if train and retrain_on else None
    if retraining:
        advance = partial(bar.advance, bar.add_task("Collecting data", total=max(retrain_on)))
        options[RETRAIN.name] = [
            _tried_once(RETRAIN, retraining.on_chosen_plans(episodes, advance), episodes)
            for episodes in retrain_on
        ]

    contested = {name: entrants for name, entrants in options.items() if len(entrants) > 1}
    chosen = {name: entrants[0] for name, entrants in options.items()}
    if contested:
        task = bar.add_task("Choosing settings", total=cases * (1 + sum(map(len, contested.values()))))
        run = partial(_returns, cases=cases, advance=partial(bar.advance, task))
        _, unchanged = run(base)
        for name, entrants in contested.items():
            predicted, executed = np.stack([run(entrant.controller) for entrant in entrants], axis=1)
            chosen[name] = entrants[best_setting(executed)]
            found.tried += [
                {
                    "remedy": name,
                    "setting": entrant.setting,
                    "setting_in_words": entrant.in_words,
                    "gain": summaries.mean(difference(executed[row], unchanged)),
                    "optimism": summaries.mean(difference(predicted[row], executed[row])),
                    "chosen": entrant is chosen[name],
                }
                for row, entrant in enumerate(entrants)
            ]
    found.entrants += chosen.values()
    if retraining:
        episodes = chosen[RETRAIN.name].setting
        found.transitions = retraining.size(episodes)
        found.entrants.append(Entrant(CONTROL, retraining.on_random_plans(episodes), episodes, "the control"))
    return found


def best_setting(executed: Floats) -> int:
    """From [setting, case]. A setting must not gain from blowing the simulator up where it would do badly."""
    failures = np.sum(~np.isfinite(executed), axis=1)
    means = np.array([summaries.mean(row) for row in executed])
    return first_best(np.where(failures == failures.min(), means, np.nan))


def _fitted(controller: Controller) -> Controller:
    """It is also run once, so that a fault of the model's own is never taken for a remedy's."""
    controller = replace(controller, stops_at_end=controller.takes_shorter_plans())
    controller.episode(0)
    return controller


def _settings(remedy: Remedy, base: Controller, given: list[Any] | None) -> list[Any]:
    settings: list[Any] = []
    for value in remedy.defaults(base) if given is None else given:
        if (setting := remedy.checked(base, value)) not in settings:
            settings.append(setting)
    if not settings:
        raise InputError("There is no smaller setting to try.")
    return settings


def _tried_once(remedy: Remedy, controller: Controller, setting: Any) -> Entrant:
    controller.episode(0)
    return Entrant(remedy.name, controller, setting, remedy.in_words(setting))


def _returns(controller: Controller, cases: int, advance: Callable[[], None]) -> Floats:
    """[predicted or executed, case]."""
    returns = np.zeros((2, cases))
    for case in range(cases):
        episode = controller.episode(case)
        returns[:, case] = episode.predicted, episode.executed
        advance()
    return returns


@contextmanager
def _excusing(remedy: str, skipped: list[Json] | None) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if skipped is None:
            error.args = (f"The remedy {remedy} cannot be tried. {error}",)
            raise
        skipped.append({"remedy": remedy, "reason": str(error)})

"""Who takes part. A remedy's setting is chosen by executed return, on cases that do not confirm it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any, Generic, Literal

import numpy as np

from wmaudit.audits.compare import parameters
from wmaudit.audits.compare.measure import Entrant, Played, entered, entrant_at
from wmaudit.audits.compare.parameters import Ranges, fit_parameters
from wmaudit.audits.compare.remedies import (
    CORRECT,
    IDENTIFY,
    OF_PARAMETERS,
    REMEDIES,
    RETRAIN,
    Planning,
    Remedy,
    Requests,
    need_scores,
)
from wmaudit.audits.compare.retraining import FIRST_CASE, Retraining
from wmaudit.checks import wiring
from wmaudit.core.arrays import Floats
from wmaudit.core.errors import InputError, naming
from wmaudit.core.stored import Json
from wmaudit.core.transitions import Transitions
from wmaudit.experiment import learning
from wmaudit.experiment.arms import Arm
from wmaudit.experiment.session import Session
from wmaudit.judge.outcomes import Outcomes, difference, first_best
from wmaudit.judge.safety import Safety
from wmaudit.judge.selection import Selection
from wmaudit.models.calls import UserFunction
from wmaudit.stats import summaries

UNCHANGED = "unchanged"
CONTROL = "random-data"
_SHARE = 1 / 3  # of the real steps that are left, for any one thing that comes before the comparison

Compared = Literal["models", "agents", "remedies"]


@dataclass
class Field(Generic[Played]):
    """The entrants, the first being the one that gains are measured from, and how they were arrived at."""

    entrants: list[Entrant[Played]]
    compared: Compared = "remedies"
    scores: Floats | None = None  # that say where a sequential comparison begins
    tried: list[Json] = field(default_factory=list)
    skipped: list[Json] = field(default_factory=list)
    transitions: int | None = None
    identification: Json | None = None
    steps: list[Transitions] = field(default_factory=list)  # that a remedy learned from
    _last: Selection | None = None

    def selection(self, outcomes: Outcomes) -> Selection:
        if not (self._last and self._last.outcomes is outcomes):
            self._last = Selection(outcomes, [entrant.name for entrant in self.entrants], self.scores)
        return self._last


def of_models(base: Planning, models: Mapping[str, Any]) -> Field[Planning]:
    """Return an entrant for each model. `base` plans on the first."""
    need_scores(base)
    entrants = []
    for place, (name, model) in enumerate(models.items()):
        with naming(name):
            controller = replace(base.on(model) if place else base, label=name)
            controller.try_once()
            entrants.append(Entrant(name, controller, model=model))
    # Their plans stop at an episode's end only if all can, so that they differ in the model alone.
    end = base.agent.end if all(entrant.controller.agent.end for entrant in entrants) else None
    return Field(
        [replace(entrant, controller=entrant.controller.changed(end=end)) for entrant in entrants], "models"
    )


def remedied(
    base: Planning,
    requests: Requests | None,
    train: UserFunction | None,
    ranges: Ranges | None,
    cases: int,
    session: Session[Any],
) -> Field[Planning]:
    """Return each remedy's entrant at its best setting. With no `requests`, try all that apply."""
    base.try_once()  # so that a fault of the model's own is never taken for a remedy's
    found = Field([Entrant(UNCHANGED, base)])
    options: dict[str, list[Entrant[Planning]]] = {}
    retrain_on: list[int] = []
    fits: dict[int, Json] = {}
    usual = [name for name in REMEDIES if ranges or name not in OF_PARAMETERS]
    for name, given in (requests or dict.fromkeys(usual)).items():
        remedy = REMEDIES[name]
        # Whoever names parameters has asked for their remedies.
        with (
            _excusing(name, found.skipped if requests is None and name not in OF_PARAMETERS else None),
            session.optional(f"the remedy {name}", _SHARE),
        ):
            settings = _settings(remedy, base, given)
            if remedy.applied:
                options[name] = [
                    _tried_once(remedy, setting, remedy.applied(base, setting)) for setting in settings
                ]
                continue
            if base.experiment.reference.is_learned:
                raise InputError("It needs a simulator or the real system, and the reference is a log.")
            if remedy is CORRECT:
                options[name] = [*_corrections(settings, base, found, session, is_asked=requests is not None)]
                continue
            if name in OF_PARAMETERS:
                options[name] = [
                    _by_parameters(remedy, setting, base, ranges, fits, session) for setting in settings
                ]
                continue
            if train is None:
                raise InputError("It needs your training function: train=, or --train.")
            need_scores(base)
            retrain_on = settings
    if not (options or retrain_on):
        raise InputError("No remedy can be applied to this model and planner.")

    # Training comes first, so that a fault in it shows before the long work.
    retraining = Retraining(base, train) if train and retrain_on else None
    if retraining and session.fitting(2 * max(retrain_on) * base.steps, _SHARE) < 1:
        session.leave_out("the remedy retrain")
        retraining = None
    if retraining:
        session.warm_up(
            range(FIRST_CASE, FIRST_CASE + max(retrain_on)), session.store, survives_failures=False
        )
        advance = partial(session.bar.advance, session.bar.add_task("Collecting data", total=max(retrain_on)))
        options[RETRAIN.name] = [
            _tried_once(RETRAIN, episodes, *retraining.on_chosen_plans(episodes, advance))
            for episodes in retrain_on
        ]
    contested = {name: entrants for name, entrants in options.items() if len(entrants) > 1}
    chosen = {name: entrants[0] for name, entrants in options.items()}
    if contested:
        tried = [found.entrants[0], *chain.from_iterable(contested.values())]
        work, store = entered(session, tried, names := list(map(str, range(len(tried)))))
        size = max(int(min(cases, session.fitting(work.cost.real_steps, _SHARE))), 1)
        if size < cases:
            session.leave_out(f"all but {size:,} of the cases on which settings are chosen")
        records = session.measure(
            replace(work, doing="Choosing settings", cases=range(size), folder="choosing"), store=store
        )
        played = [
            [(case.episodes[name].predicted, case.episodes[name].real) for name in names]
            for case in records.finished
        ]
        returns = iter(np.transpose(played, (1, 2, 0)))
        _, unchanged = next(returns)
        safety = Safety(
            Outcomes({case.case: case.episodes for case in records.finished}, session.job.criteria)
        )
        for name, entrants in contested.items():
            predicted, executed = np.stack([next(returns) for _ in entrants], axis=1)
            keeps = [not safety.breaks(names[tried.index(entrant)]) for entrant in entrants]
            chosen[name] = entrants[best_setting(np.where(np.c_[keeps] | (not any(keeps)), executed, np.nan))]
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
    if IDENTIFY.name in chosen:
        found.identification = fits[chosen[IDENTIFY.name].setting]
    if retraining:
        episodes = chosen[RETRAIN.name].setting
        found.transitions = retraining.size(episodes)
        found.steps.append(retraining.chosen_steps(episodes))
        controller, model = retraining.on_random_plans(episodes)
        found.entrants.append(Entrant(CONTROL, controller, episodes, "the control", model))
    return found


def _corrections(
    settings: list[int], base: Planning, found: Field[Planning], session: Session[Any], *, is_asked: bool
) -> Iterator[Entrant[Planning]]:
    """Yield an entrant for each number of episodes. The fewer are the first of the most."""
    if why_not := learning.obstacle(experiment := base.experiment):
        raise InputError(why_not)
    arm = Arm(UNCHANGED, "rival", partial(entrant_at, 0))
    most, records = learning.in_rounds(session, arm, max(settings), wiring.repair_in)
    if not (most.mending or is_asked):
        raise InputError("The model made no error that a correction could learn.")
    found.steps += filter(None, [learning.steps_of(experiment, records.finished)])
    for episodes in settings:
        own = learning.steps_of(experiment, records.finished[:episodes])
        identified = most if episodes == max(settings) else learning.identify(experiment, own, most.repair)
        model = identified.mending.on(experiment.source)
        yield _tried_once(CORRECT, episodes, replace(base.on(model), mending=identified.mending), model)


def _by_parameters(
    remedy: Remedy,
    setting: int,
    base: Planning,
    ranges: Ranges | None,
    fits: dict[int, Json],
    session: Session[Any],
) -> Entrant[Planning]:
    """Return the entrant that identifies or randomises parameters, and add any fit to `fits`."""
    if not ranges:
        raise InputError("It needs the model's parameters and their ranges: parameters=, or --parameter.")
    need_scores(base)
    source = base.experiment.source
    if remedy is IDENTIFY:
        session.warm_up(range(FIRST_CASE, FIRST_CASE + setting), session.store, survives_failures=False)
        values, fits[setting] = fit_parameters(base, ranges, setting)
        members = [values]
    else:
        points = parameters.spread_over(ranges, setting, base.experiment.rng(0, "randomising"))
        members = [parameters.at(ranges, point) for point in points]
    settings = {name: np.array([member[name] for member in members]) for name in ranges}
    model = parameters.with_each(source, settings)
    return _tried_once(remedy, setting, replace(base.on(model), settings=settings), model)


def best_setting(executed: Floats) -> int:
    """Return the best row of [setting, case], among those that blow the simulator up least often."""
    failures = np.sum(~np.isfinite(executed), axis=1)
    means = np.array([summaries.mean(row) for row in executed])
    return first_best(np.where(failures == failures.min(), means, np.nan))


def _settings(remedy: Remedy, base: Planning, given: list[Any] | None) -> list[Any]:
    settings: list[Any] = []
    for value in remedy.defaults(base) if given is None else given:
        if (setting := remedy.checked(base, value)) not in settings:
            settings.append(setting)
    if not settings:
        raise InputError("There is no smaller setting to try.")
    return settings


def _tried_once(remedy: Remedy, setting: Any, controller: Planning, model: Any = None) -> Entrant[Planning]:
    controller.try_once()
    return Entrant(remedy.name, controller, setting, remedy.in_words(setting), model)


@contextmanager
def _excusing(remedy: str, skipped: list[Json] | None) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if skipped is None:
            error.args = (f"The remedy {remedy} cannot be tried. {error}",)
            raise
        skipped.append({"remedy": remedy, "reason": str(error)})

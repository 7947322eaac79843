"""The remedies: how users ask for each, what it takes, and how it changes a controller."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np

from wmaudit.agents.replanning import Replanning
from wmaudit.audits.compare import cautious
from wmaudit.core.arguments import real, whole
from wmaudit.core.arrays import Array
from wmaudit.core.errors import InputError
from wmaudit.core.text import count, listing
from wmaudit.corrections.mending import Mending
from wmaudit.experiment import learning
from wmaudit.experiment.arms import Controller
from wmaudit.experiment.records import ACTIONS
from wmaudit.judge.criteria import MOST_CASES
from wmaudit.models.forms import MOST_MEMBERS, EnsembleModel
from wmaudit.models.scorers import Averaged
from wmaudit.planners.search import MOST_BUDGET
from wmaudit.simulators.episodes import Trajectory

Run = tuple[Trajectory, Array]  # with its actions; past its end, the baseline's
_HALTING_STARTS = 8
_HALTING_PLANS = 32
_RETRAINING_EPISODES = 30
_IDENTIFYING_EPISODES = 10
_MOST_IDENTIFYING_EPISODES = 1000
_MEMBERS = 8
MOST_SETTINGS = 16

Requests = dict[str, list[Any] | None]  # a remedy's name -> its settings, or None for the default ones


@dataclass(frozen=True)
class Planning(Controller):
    agent: Replanning
    # What `load_agent` needs to make its model of the one that was given.
    settings: dict[str, Array] | None = None
    mending: Mending = field(default_factory=Mending)

    def changed(self, **fields: Any) -> Planning:
        """Return it with other settings. Plans stop at the end only if the model takes shorter ones."""
        new = replace(self, agent=replace(self.agent, **fields))
        is_one_whole_plan = new.steps == new.agent.every == new.agent.space.horizon
        if is_one_whole_plan or self.experiment.takes_shorter_plans:
            return new
        return replace(new, agent=replace(new.agent, end=None))

    @property
    def predicts_return(self) -> bool:
        experiment, outcome = self.experiment, self.experiment.outcome
        return (
            experiment.model.has_unit and outcome.is_return and outcome.discount == experiment.search.discount
        )

    def on(self, model: object) -> Planning:
        experiment = self.experiment.with_model(model)
        return replace(self, experiment=experiment, agent=experiment.replanning(self.steps))

    def cautious(self, remedy: str, **settings: Array) -> Planning:
        """Return it planning by a scorer that averages its own draws, to keep members and noise apart."""
        model, draws = _ensemble(self)
        scorer = cautious.Cautious(None, remedy, settings, draws)._scorer(model, model.discount)
        self.agent.planner.check(self.agent.space, scorer.differentiable)
        return replace(self.changed(model=Averaged(scorer, 1)), settings=settings)

    def try_once(self) -> None:
        """Play a trial that is long enough to replan and to reach an end."""
        steps = min(self.steps, 2 * self.experiment.search.horizon)
        replace(self, steps=steps).changed(end=self.agent.end and steps).play([0], "rival")

    def run(self, case: int) -> Run:
        ((episode, run),) = self.play([case], "rival")
        return run, self.padded(episode.trace[ACTIONS])

    def padded(self, taken: Array) -> Array:
        actions = self.experiment.baseline[np.arange(self.steps) % len(self.experiment.baseline)]
        actions[: len(taken)] = taken
        return np.asarray(actions)


@dataclass(frozen=True)
class Remedy:
    """`checked` and `applied` raise an `InputError` for what cannot be done. New models are made apart."""

    name: str
    defaults: Callable[[Planning], Sequence[Any]]
    checked: Callable[[Planning, Any], Any]
    applied: Callable[[Planning, Any], Planning] | None
    in_words: Callable[[Any], str]


def _fractions(size: int, divisors: Sequence[int], least: int = 1) -> list[int]:
    return list(dict.fromkeys(part for part in (max(size // by, least) for by in divisors) if part < size))


def _fewer(name: str, value: Any, present: int) -> int:
    if present < 2:
        raise InputError(f"It is already at its least, {present}.")
    return whole(name, value, 1, present - 1)


def _other_budgets(base: Planning) -> list[int]:
    budget = base.agent.budget
    return [*_fractions(budget, (4, 16, 64), 2), *([4 * budget] if 4 * budget <= MOST_BUDGET else [])]


def _checked_budget(base: Planning, value: Any) -> int:
    if (budget := whole("The budget", value, 1, MOST_BUDGET)) == base.agent.budget:
        raise InputError(f"The budget is {budget:,} already.")
    return budget


def _no_setting(_: Planning, value: Any) -> None:
    if value is not None:
        raise InputError(f"It takes no setting, and was given {value!r}.")


def _shortened(base: Planning, horizon: int) -> Planning:
    if not base.experiment.takes_shorter_plans:
        raise InputError("The model or the planner takes plans of one length only.")
    return replace(base, agent=base.agent.shortened(horizon)).changed(every=min(base.agent.every, horizon))


def _ensemble(base: Planning) -> tuple[EnsembleModel, int]:
    """Return the ensemble, and how many draws to take of each member."""
    experiment = base.experiment
    if not isinstance(experiment.model, EnsembleModel):
        raise InputError("It needs a model that is a wmaudit.models.Ensemble.")
    need_scores(base)
    return experiment.model, experiment.draws


def need_scores(base: Planning) -> None:
    if not base.experiment.planner_scores:
        raise InputError(
            "The planner ignores the scores that it is given, so another model would change nothing."
        )


def _halting(base: Planning, share: float) -> Planning:
    (ensemble, draws), experiment = _ensemble(base), base.experiment
    if not ensemble.shows_rewards:
        raise InputError("It needs members that predict step by step.")
    rng = experiment.rng(0, "halting")
    trials = [
        (experiment.cold.start(case), experiment.space.sample(rng, _HALTING_PLANS))
        for case in range(_HALTING_STARTS)
    ]
    return base.cautious("halt", **cautious.Halting(ensemble, draws).settings(share, trials, rng))


def _checked_limit(base: Planning, value: Any) -> Any:
    if not isinstance(value, tuple | list | np.ndarray):
        return real("A share of the box", value, 0, 1, ends="()")
    if not base.agent.space.is_continuous:
        raise InputError("It needs continuous actions.")
    base.agent.space.searched(tuple(value))
    return [np.asarray(limit, dtype=float).tolist() for limit in value]


def _limited(base: Planning, limit: Any) -> Planning:
    space = base.agent.space
    if not space.is_continuous:
        raise InputError("It needs continuous actions.")
    if isinstance(limit, float):
        low, high = space.low.astype(float), space.high.astype(float)
        margin = (high - low) * (1 - limit) / 2
        limit = low + margin, high - margin
    smaller = space.searched(tuple(limit)).within(space)
    return base.changed(space=smaller, baseline=smaller.nearest(base.agent.baseline))


def _limit_in_words(limit: Any) -> str:
    if isinstance(limit, float):
        return f"{100 * limit:g}% of the box"
    return " to ".join(f"{end:g}" if isinstance(end, float) else str(end) for end in limit)


RETRAIN = Remedy(
    "retrain",
    lambda base: [_RETRAINING_EPISODES],
    lambda base, value: whole("The number of episodes", value, 1, MOST_CASES),
    None,
    lambda episodes: count(episodes, "episode"),
)
CORRECT = replace(RETRAIN, name="correct", defaults=lambda base: [learning.EPISODES])
IDENTIFY = Remedy(
    "identify",
    lambda base: [_IDENTIFYING_EPISODES],
    lambda base, value: whole("The number of episodes", value, 4, _MOST_IDENTIFYING_EPISODES),
    None,
    lambda episodes: count(episodes, "episode"),
)
RANDOMISE = Remedy(
    "randomise",
    lambda base: [_MEMBERS],
    lambda base, value: whole("The number of members", value, 2, MOST_MEMBERS),
    None,
    lambda members: count(members, "member"),
)
OF_PARAMETERS = (IDENTIFY.name, RANDOMISE.name)
REMEDIES = {
    remedy.name: remedy
    for remedy in (
        Remedy(
            "budget",
            _other_budgets,
            _checked_budget,
            lambda base, budget: base.changed(budget=budget),
            lambda budget: count(budget, "plan"),
        ),
        Remedy(
            "horizon",
            lambda base: _fractions(base.agent.space.horizon, (2, 3, 6)),
            lambda base, value: _fewer("The horizon", value, base.agent.space.horizon),
            _shortened,
            lambda horizon: count(horizon, "step"),
        ),
        Remedy(
            "replan",
            lambda base: _fractions(min(base.agent.every, base.steps), (2, 3, 6)),
            lambda base, value: _fewer("The steps between plans", value, min(base.agent.every, base.steps)),
            lambda base, every: base.changed(every=every),
            lambda every: f"every {count(every, 'step')}",
        ),
        Remedy(
            "penalty",
            lambda base: [0.5, 2.0, 8.0],
            lambda base, value: real("The weight", value, ends="()"),
            lambda base, weight: base.cautious("penalty", weight=np.array(weight)),
            lambda weight: f"weight {weight:g}",
        ),
        Remedy(
            "worst-member",
            lambda base: [None],
            _no_setting,
            lambda base, _: base.cautious("worst-member"),
            lambda _: "",
        ),
        Remedy(
            "halt",
            lambda base: [0.25, 0.5, 0.9],
            lambda base, value: real("The share of plans to halt", value, 0, 1, ends="()"),
            _halting,
            lambda share: f"{100 * share:g}% of plans",
        ),
        Remedy("limit", lambda base: [0.75, 0.5, 0.25], _checked_limit, _limited, _limit_in_words),
        CORRECT,
        RETRAIN,
        IDENTIFY,
        RANDOMISE,
    )
}


def requests_from(given: Any) -> Requests:
    if isinstance(given, Mapping):
        pairs = [(name, _as_list(name, settings)) for name, settings in given.items()]
    elif isinstance(given, Iterable):
        pairs = [_parsed(text) for text in ([given] if isinstance(given, str) else given)]
    else:
        raise InputError(
            f"remedies must be a list of names, or a dict from names to settings, not {given!r}."
        )
    requests: Requests = {}
    for typed, settings in pairs:
        name = str(typed).strip().lower().replace("_", "-").replace("randomize", "randomise")
        if name not in REMEDIES:
            several = " For several, give a list, or repeat --remedy." if "," in name else ""
            raise InputError(
                f"There is no remedy {typed!r}. They are {listing(list(REMEDIES), len(REMEDIES))}.{several}"
            )
        if name in requests:
            raise InputError(
                f"The remedy {name} is given twice. List its settings together, as in {name}=A,B."
            )
        if settings is not None and not 1 <= len(settings) <= MOST_SETTINGS:
            raise InputError(
                f"Give the remedy {name} from 1 to {MOST_SETTINGS} settings, not {len(settings)}."
            )
        requests[name] = settings
    if not requests:
        raise InputError("Give at least one remedy, or leave remedies out to try all that apply.")
    return requests


def _as_list(name: object, settings: Any) -> list[Any] | None:
    if settings is None:
        return None
    if isinstance(settings, np.ndarray):
        settings = settings.tolist()
    if (
        name == "limit"
        and isinstance(settings, tuple)
        and len(settings) == 2
        and isinstance(settings[0], Real)
    ):
        raise InputError(
            f"limit: {settings} could be one box or two shares of it. Write [{settings}] for the box, or "
            f"{list(settings)} for the shares."
        )
    return list(settings) if isinstance(settings, list | tuple | range) else [settings]


def _parsed(text: Any) -> tuple[str, list[Any] | None]:
    if not isinstance(text, str):
        raise InputError(f"A remedy is given by its name, such as 'replan' or 'replan=5,10', not {text!r}.")
    name, equals, settings = text.partition("=")
    if not equals:
        return name, None
    try:
        ends = [[ast.literal_eval(end.strip()) for end in word.split(":")] for word in settings.split(",")]
    except (ValueError, SyntaxError):
        raise InputError(
            f"A remedy's settings are numbers with commas between, as in replan=5,10 or limit=-0.5:0.5, "
            f"not {text!r}."
        ) from None
    return name, [setting[0] if len(setting) == 1 else tuple(setting) for setting in ends]

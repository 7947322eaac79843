"""The user's own planner, and other libraries' optimisers, as planners."""

import copy
import io
import warnings
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import gymnasium
import numpy as np

from wmaudit.core import goals
from wmaudit.core.arrays import Array, Floats, to_numpy
from wmaudit.core.cases import Start
from wmaudit.core.errors import InputError, blaming
from wmaudit.core.seeds import global_generators_from
from wmaudit.models.calls import signature_of
from wmaudit.planners.base import Generators, Objective, Planner
from wmaudit.planners.space import PlanSpace

Score = Callable[[Any], Floats]
Function = Callable[..., Any]

_LEAST_POPULATION = 20  # with fewer, a tenth of them is one elite, whose variance these libraries make NaN

_USAGE = "planner(score, space, budget, rng)"


def from_pytorch_mppi(controller: Function, *, iterations: int = 1, **options: Any) -> Function:
    """Makes a planner of pytorch-mppi's `MPPI` class, which refines its plan with `iterations` commands.

    `options` go to its constructor, such as `lambda_` and `noise_sigma`. The audit gives the model, the
    horizon, the bounds and `num_samples`.
    """
    torch = import_module("torch")
    _refuse(options, "dynamics", "running_cost", "terminal_state_cost", "nx", "num_samples", "horizon")
    _refuse(options, "u_min", "u_max", "u_scale", "U_init")

    def plan(score: Score, space: PlanSpace, budget: int, rng: np.random.Generator, first: Array) -> Any:
        rounds, population = _split(budget, iterations)
        low, high = (torch.tensor(limit[0], dtype=torch.float32) for limit in _limits(space))
        settings = {"noise_sigma": torch.diag((0.3 * (high - low)).clamp(min=1e-6) ** 2)} | options
        like = settings["noise_sigma"] = torch.as_tensor(settings["noise_sigma"]).to(
            options.get("device", "cpu")
        )
        # The model sees whole plans, so they are scored as a terminal cost and the steps are free.
        mppi = controller(
            lambda state, action: state,
            lambda state, action: state[:, 0] * 0,
            1,
            terminal_state_cost=lambda states, actions: -_scores(score, space, actions[0]),
            num_samples=population,
            horizon=space.horizon,
            u_min=low.to(like),
            u_max=high.to(like),
            U_init=torch.tensor(first.reshape(space.horizon, -1)).to(like),
            **settings,
        )
        for _ in range(rounds):
            mppi.command(torch.zeros(1), shift_nominal_trajectory=False)
        return mppi.get_action_sequence().reshape(space.shape)

    return _named(plan, "pytorch-mppi", controller)


def from_mbrl(optimizer: Function, *, num_iterations: int = 5, **options: Any) -> Function:
    """Makes a planner of mbrl-lib's class `CEMOptimizer`, `ICEMOptimizer` or `MPPIOptimizer`.

    `options` go to its constructor, such as `elite_ratio` and `alpha`. The audit gives the bounds and
    `population_size`.
    """
    torch = import_module("torch")
    _refuse(options, "population_size", "lower_bound", "upper_bound")

    def plan(score: Score, space: PlanSpace, budget: int, rng: np.random.Generator, first: Array) -> Any:
        rounds, population = _split(budget, num_iterations)
        # iCEM's rounds shrink, so its first must be larger to spend the budget.
        shrinking = np.mean(float(options.get("population_decay_factor", 1)) ** -np.arange(rounds))
        low, high = _limits(space)
        settings = {"device": "cpu"} | options
        search = optimizer(
            num_iterations=rounds,
            population_size=int(population / shrinking),
            lower_bound=low.tolist(),
            upper_bound=high.tolist(),
            **settings,
        )
        x0 = torch.tensor(first.reshape(low.shape), dtype=torch.float32, device=settings["device"])
        with warnings.catch_warnings():
            if rounds == 1:  # no later round uses the variance of its single elite
                warnings.filterwarnings("ignore", r"(var|std)\(\): degrees of freedom")
            return search.optimize(lambda plans: _scores(score, space, plans), x0=x0).reshape(space.shape)

    return _named(plan, "mbrl-lib", optimizer)


def from_stable_worldmodel(solver: Function, *, n_steps: int = 5, **options: Any) -> Function:
    """Makes a planner of one of stable-worldmodel's sampling solver classes, such as `CEMSolver`.

    `options` go to its constructor, such as `var_scale`. The audit gives the model, `num_samples` and `seed`.
    `topk` is by default a tenth of the samples, and never more than half.
    """
    torch = import_module("torch")
    _refuse(options, "model", "cost", "num_samples", "seed")
    parameters = signature_of(solver).parameters

    def plan(score: Score, space: PlanSpace, budget: int, rng: np.random.Generator, first: Array) -> Any:
        rounds, population = _split(budget, n_steps if "n_steps" in parameters else 1)
        elites = min(max(min(options.get("topk", population // 10), population // 2), 2), population)
        sizes = {name: size for name, size in (("n_steps", rounds), ("topk", elites)) if name in parameters}
        cost = SimpleNamespace(get_cost=lambda info, plans: -_scores(score, space, plans[0])[None])
        scorer = {"cost" if "cost" in parameters else "model": cost}  # it was renamed after 0.1.1
        search = solver(**scorer, num_samples=population, seed=int(rng.integers(2**31)), **options | sizes)
        low, high = (limit[:1].astype(np.float32) for limit in _limits(space))
        search.configure(
            action_space=gymnasium.spaces.Box(low, high),
            n_envs=1,
            config=SimpleNamespace(horizon=space.horizon, receding_horizon=space.horizon, action_block=1),
        )
        start = torch.tensor(first.reshape(1, space.horizon, -1), dtype=torch.float32)
        with redirect_stdout(io.StringIO()):  # it prints its time at every solve
            return search.solve({"case": torch.zeros(1, 1)}, init_action=start)["actions"].reshape(
                space.shape
            )

    return _named(plan, "stable-worldmodel", solver)


def _scores(score: Score, space: PlanSpace, plans: Any) -> Any:
    return plans.new_tensor(score(plans.reshape(len(plans), *space.shape)))


def _split(budget: int, iterations: int) -> tuple[int, int]:
    rounds = max(min(iterations, budget // _LEAST_POPULATION), 1)
    return rounds, budget // rounds


def _limits(space: PlanSpace) -> tuple[Array, Array]:
    """Returns the lower and the upper limits, each as [step, number]."""
    if not space.is_continuous:
        raise InputError("This library's planners need continuous actions. Use shooting or cem.")
    return np.tile(space.low.ravel(), (space.horizon, 1)), np.tile(space.high.ravel(), (space.horizon, 1))


def _refuse(options: dict[str, Any], *names: str) -> None:
    for name in names:
        if name in options:
            raise InputError(f"Leave out {name}: the audit sets it, from its model, actions and budgets.")


def _named(plan: Function, library: str, kind: Function) -> Function:
    if not callable(kind):
        raise InputError(f"Give {library}'s class and its options, not an instance of {type(kind).__name__}.")
    plan.__name__ = f"{library} {getattr(kind, '__name__', 'planner')}"
    return plan


class OwnPlanner(Planner):
    """The user's own planner, a function, held to the same rules as the built-in ones.

    Its plans may leave the box, or hold NaN. Whoever gives it an objective deals with those.
    """

    kind = "own"
    is_own = True

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._name = str(getattr(function, "__name__", type(function).__name__))
        try:
            signature = signature_of(function)
            self._extras = [name for name in ("obs", "first") if name in signature.parameters]
            signature.bind(None, None, None, None, **dict.fromkeys(self._extras))
        except (TypeError, ValueError):
            raise InputError(f"A planner is called as {_USAGE}, and {self._name} cannot be.") from None

    @property
    def name(self) -> str:
        return self._name

    def search(
        self, score: Objective, space: PlanSpace, budget: int, rngs: Generators, first: Array
    ) -> Array:
        def score_one_case(plans: Any) -> Floats:
            batch = _as_plans(plans, space, "asked for the scores of", batch=True)
            return np.asarray(score(batch[None])[0]) if len(batch) else np.zeros(0)

        function = self._function
        # Each search gets its own copy of an object, so that what it remembers ends with the search.
        with suppress(Exception):
            function = copy.deepcopy(function)
        extras = {"obs": goals.plain(score.starts[0].observation), "first": first[0]}
        given = copy.deepcopy({name: extras[name] for name in self._extras})
        with global_generators_from(int(rngs[0].integers(2**31))), blaming("The planner"):
            plan = function(score_one_case, copy.deepcopy(space), budget, rngs[0], **given)
        return _as_plans(plan, space, "returned", batch=False)[None]


def _as_plans(given: Any, space: PlanSpace, what: str, *, batch: bool) -> Array:
    plans = to_numpy(given)
    expected = (*plans.shape[:1], *space.shape) if batch else space.shape
    fits = plans.shape == expected or (space.low.size == 1 and plans.shape == expected[: 1 + batch])
    if not fits or plans.dtype.kind not in "biuf":
        found = "None" if given is None else f"an array of {plans.dtype} with shape {plans.shape}"
        wanted = (
            f"[N, {', '.join(map(str, space.shape))}]" if batch else f"a whole plan, of shape {space.shape}"
        )
        raise InputError(f"The planner {what} {found}. It must be {wanted}.")
    return np.array(plans).reshape(expected)


def try_own_planner(planner: Planner, space: PlanSpace, start: Start, budget: int, first: Array) -> bool:
    """Refuses a planner whose searches affect each other. Returns whether it uses the scores it is given."""

    def search(seed: int) -> list[Array]:
        """Returns the first plans scored too, since a memory may change those and not the winner."""
        rng = np.random.default_rng(seed)
        target = space.sample(rng, 1).astype(float)
        opening: list[Array] = []

        def closeness(plans: Array) -> Floats:
            opening[:] = opening or [plans.copy()]
            return np.asarray(-np.square(plans - target).reshape(*plans.shape[:2], -1).mean(axis=-1))

        plan = Objective(planner, space, [start], closeness).search(budget, [rng], first[None])
        return [*opening, plan]

    before, _, after = search(0), search(1), search(0)
    if not all(
        a.shape == b.shape and np.allclose(a, b, rtol=1e-4, atol=1e-6, equal_nan=True)
        for a, b in zip(before, after, strict=False)
    ):
        raise InputError(
            f"The planner {planner.name} tried other plans when the same search was run again, so results "
            "would depend on the order of cases and budgets. Build what it remembers, such as elites or a "
            "warm start, inside the function, and draw from rng or from a global generator."
        )
    return len(before) > 1

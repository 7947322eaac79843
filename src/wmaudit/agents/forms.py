"""The forms in which users give an agent: an MPC, a policy, or their own code's decisions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from wmaudit.agents.controller import Controller
from wmaudit.agents.replanning import Replanning
from wmaudit.core.arguments import whole
from wmaudit.core.arrays import Array
from wmaudit.core.errors import InputError
from wmaudit.models.constraints import Constraints
from wmaudit.models.scorers import Unseen
from wmaudit.planners import PlannerSpec, planner_from
from wmaudit.planners.search import Search
from wmaudit.planners.space import PlanSpace


@dataclass(frozen=True)
class Decision:
    """What an agent may return in place of a bare action.

    Args:
        action: The one to take.
        value: The discounted return that it expects from here, this step's reward included.
        alternatives: Actions that its search considered and passed over, the closest rival first. Or a dict
            from discrete actions to their scores. The action itself may be among them.
    """

    action: Any
    value: Any = None
    alternatives: Any = None


class Batched:
    """An agent that acts in many episodes at once.

    `make(budget)` is called once for a batch of episodes, and is told their number if it has a parameter
    named `size`. It returns `act(obs[N, ...])`, which returns `action[N, ...]`, or a `Decision` whose parts
    have a row for each episode. An episode keeps its row. After its end it shows its last observation, and
    its action is ignored; a parameter of `act` named `running` says which rows go on.
    """

    def __init__(self, make: Callable[..., Any]) -> None:
        self._make = make


class MPC:
    """An agent that searches a model for a plan, takes its first steps, and plans again from what happened.

    Each search begins from the rest of the last plan. Near the end of an episode, plans stop at that end.

    Args:
        model: Any model that `audit_planner` takes. A `LatentModel` with `observe` carries the history.
        planner: One planner, in any form that `audit_planner` takes.
        horizon: Steps in a plan.
        replan_every: Steps taken of each plan.
        discount: Of the rewards within a plan. By default the audit's.
        repeats: Draws of a random model that a plan's score is the mean of.
        constraints: A dict from names to `fn(obs[N, ...], action[N, ...])`, in NumPy, of an action and the
            observation that it leads to. Above 0 is a violation. Plans that keep them all come first, and
            then those that break them least. `{"cost": "info"}` stands for the cost that the model predicts.
    """

    # One that `fix` or `compare` hands back has those under which it was confirmed.
    _budget = 128
    _bounds: tuple[Array, Array] | None = None

    def __init__(
        self,
        model: Any,
        planner: PlannerSpec = "cem",
        *,
        horizon: int = 25,
        replan_every: int = 1,
        discount: float | None = None,
        repeats: int = 1,
        constraints: Any = None,
    ) -> None:
        self._constraints = Constraints.of({} if constraints is None else constraints)
        self._model, self._planner, self._discount = model, planner, discount
        self._settings: dict[str, Any] = {
            "horizon": horizon,
            "replan_every": replan_every,
            "repeats": repeats,
        }

    def controller(
        self,
        action_space: Any,
        budget: int | None = None,
        seed: int = 0,
        *,
        episode_steps: int | None = None,
        action_bounds: Any = None,
    ) -> Controller:
        """Return `act(obs)`, with `act.reset()`: the very code that an audit runs, for your own loop.

        Args:
            action_space: A Gymnasium space. No simulator is needed.
            budget: Plans to score at each decision. By default 128 or, for an agent that `fix` or `compare`
                handed back, the budget at which it was confirmed.
            seed: As the audit's.
            episode_steps: If given, plans stop at an episode's end, as they do in an audit.
            action_bounds: `(low, high)` to search instead of the space's own box.
        """
        search = self._search([self._budget if budget is None else budget], 1.0)
        declared = PlanSpace.declared_by(action_space, search.horizon)
        space = declared.searched(self._bounds if action_bounds is None else action_bounds)
        unbound = Replanning(
            Unseen(""),
            planner_from(self._planner),
            space,
            space.within(declared).default_plan(),
            whole("seed", seed, 0),
            search.budgets[0],
            search.replan_every or 1,
            None if episode_steps is None else whole("episode_steps", episode_steps, 1),
            constraints=self._constraints,
        )
        return Controller(self._model, unbound, search.discount, search.repeats)

    def _search(self, budgets: Any, discount: float) -> Search:
        """Check its settings. `discount` stands unless it has its own."""
        discount = discount if self._discount is None else self._discount
        search = Search(**self._settings, budgets=budgets, discount=discount)
        if search.replan_every is None:
            raise InputError("replan_every must be a whole number from 1 to the horizon, not None.")
        return search


class Policy:
    """A policy that needs saying more about than a plain function, module or `predict` object does.

    Args:
        act: `act(obs[N, ...])` returns `action[N, ...]`; or a `torch.nn.Module`; or an object with
            Stable-Baselines3's `predict`. It is passed `rng`, or under JAX `key`, if it has such a
            parameter.
        recurrent: `act(obs, memory)` returns `(action, memory)`. The memory is None at the first step.
        latent: `act` takes the state of the audit's `LatentModel`. In the reference, that state is the
            model's encoding of each real observation.
        observe: For a latent policy on a model that filters, as Dreamer's does: `observe(state, action,
            obs)` returns the state after the real observation `obs`. Only the first one is then encoded.
        decode: For a policy on observations in a `LatentModel`: `decode(state)` returns `obs[N, ...]`.
        batched: False if `act` takes one observation and returns one action.
        deterministic: Passed to `predict`. Of a PyTorch distribution, the mode is taken, or else a sample.
        framework: The array type. By default "torch" if a module is involved, and else "numpy"; for a
            latent policy, the model's.
        module: The `torch.nn.Module`, or list of them, that the functions use, if they are not its methods.
        action_masks: `action_masks(obs[N, ...])` returns the legal actions `[N, actions]`, for a `predict`
            that takes them, as MaskablePPO's does. It serves where no environment gives them, as in a model.
    """

    _action_masks: Callable[..., Any] | None = None

    def __init__(
        self,
        act: Any,
        *,
        recurrent: bool = False,
        latent: bool = False,
        observe: Callable[..., Any] | None = None,
        decode: Callable[..., Any] | None = None,
        batched: bool = True,
        deterministic: bool = True,
        framework: Literal["numpy", "torch", "jax"] | None = None,
        module: Any = None,
        action_masks: Callable[..., Any] | None = None,
    ) -> None:
        if observe is not None and not latent:
            raise InputError("observe updates a latent state, so it needs latent=True.")
        if latent and (decode is not None or not batched):
            raise InputError("A latent policy takes the model's whole batch of states, with no decode.")
        self._act, self._observe, self._decode = act, observe, decode
        self._recurrent, self._latent, self._batched = bool(recurrent), bool(latent), bool(batched)
        self._deterministic, self._framework, self._module = bool(deterministic), framework, module
        if action_masks is not None:
            self._action_masks = action_masks
        if isinstance(name := getattr(act, "__name__", None), str):
            self.__name__ = name

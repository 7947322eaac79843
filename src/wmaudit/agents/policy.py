"""The forms in which users give a policy."""

from collections.abc import Callable
from typing import Any, Literal

from wmaudit.core.errors import InputError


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
    """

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
    ) -> None:
        if observe is not None and not latent:
            raise InputError("observe updates a latent state, so it needs latent=True.")
        if latent and (decode is not None or not batched):
            raise InputError("A latent policy takes the model's whole batch of states, with no decode.")
        self._act, self._observe, self._decode = act, observe, decode
        self._recurrent, self._latent, self._batched = bool(recurrent), bool(latent), bool(batched)
        self._deterministic, self._framework, self._module = bool(deterministic), framework, module
        if isinstance(name := getattr(act, "__name__", None), str):
            self.__name__ = name

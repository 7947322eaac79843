"""A time limit is no ending, so a plan may go on past it. Some environments take that for a mistake."""

from typing import Any

import gymnasium

from wmaudit.simulators.noise import layers


def carry_on(environment: gymnasium.Env[Any, Any]) -> None:
    """After a time limit, Stable-Baselines3's Monitor would raise, and dm_control would reset by itself."""
    for monitor in monitors(environment):
        monitor.needs_reset = False
    inner: Any = environment.unwrapped
    if any(kind.__module__.startswith("shimmy.") for kind in type(inner).__mro__):
        while inner := getattr(inner, "__dict__", {}).get("_env"):
            if "_reset_next_step" in vars(inner):
                inner._reset_next_step = False


def monitors(environment: gymnasium.Env[Any, Any]) -> list[Any]:
    return [layer for layer in layers(environment) if "allow_early_resets" in vars(layer)]

"""Pictures of a reference: its observations if those are pictures, or else what it renders."""

import os
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import numpy as np

from wmaudit.core import goals, observations
from wmaudit.core.arrays import Array
from wmaudit.core.cases import Case
from wmaudit.core.errors import InputError, blaming
from wmaudit.core.observations import Observation
from wmaudit.simulators.reference import Reference

_LEAST_SIDE = 16  # pixels; a smaller array is more likely a grid or a stack of features


def picture_in(seen: Observation) -> Array | None:
    """Returns any picture in it as [height, width, 3] bytes. Of stacked frames, that is the last."""
    for _, part in observations.named_arrays(goals.plain(seen)):
        if part.ndim == 4:
            part = part[-1]
        if part.ndim == 3 and part.shape[-1] >= _LEAST_SIDE:
            part = np.moveaxis(part, 0, -1)
        if part.ndim in (2, 3) and min(part.shape[:2]) >= _LEAST_SIDE and part.dtype.kind in "uif":
            part = np.atleast_3d(np.nan_to_num(part))
            part = part[..., -3:] if part.shape[-1] % 3 == 0 else part[..., -1:].repeat(3, axis=-1)
            if part.dtype.kind == "f" and part.max() < 2:  # from 0 to 1, or centred on 0
                part = 255 * (
                    part if part.min() > -0.2 else part + 0.5 if part.min() > -0.7 else part / 2 + 0.5
                )
            return np.asarray(part.clip(0, 255).astype(np.uint8))
    return None


@dataclass(frozen=True)
class Camera:
    reference: Reference
    renders: bool

    def now(self, seen: Observation) -> Array | None:
        if not self.renders:
            return picture_in(seen)
        with blaming("The reference's render"), warnings.catch_warnings(action="ignore"):
            return picture_in(np.asarray(self.reference.environment.unwrapped.render()))

    def posed(self, seen: Observation) -> Array | None:
        """Returns a picture of a predicted observation. Rendering it ends any episode that is under way."""
        if (picture := picture_in(seen)) is not None or not (self.renders and self.reference.set_state):
            return picture
        if not observations.finite_rows(observations.tile(seen, 1)).all():
            return None
        self.reference.start(Case(0))
        with blaming("The reference's set_state"):
            self.reference.set_state(
                self.reference.environment.unwrapped, observations.copy(goals.plain(seen))
            )
        return self.now(seen)


@contextmanager
def camera_on(reference: Reference, example: Observation) -> Iterator[Camera]:
    """Raises an `InputError` that says why there can be none."""
    inner: Any = reference.environment.unwrapped
    if (is_seen := picture_in(example) is not None) or getattr(inner, "render_mode", None) == "rgb_array":
        yield Camera(reference, renders=not is_seen)
        return
    if "rgb_array" not in inner.metadata.get("render_modes", ()) or inner.render_mode:
        raise InputError("The reference shows no pictures: it has no render mode rgb_array to turn on.")
    # With no working OpenGL, MuJoCo may end the process instead of raising.
    if (hasattr(inner, "mujoco_renderer") or hasattr(inner, "physics")) and not os.environ.get("MUJOCO_GL"):
        raise InputError("For MuJoCo's frames, set the environment variable MUJOCO_GL, such as to egl.")
    # The audit's own copy is left as it is, since rendering may change it.
    if (replica := reference.replica()) is None:
        raise InputError("For frames of this reference, make it with render_mode='rgb_array'.")
    # Pygame would otherwise look for a screen and a sound card.
    drivers = {name: os.environ.get(name, "dummy") for name in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER")}
    with closing(replica), patch.dict(os.environ, drivers):
        replica.environment.unwrapped.render_mode = "rgb_array"
        yield Camera(replica, renders=True)

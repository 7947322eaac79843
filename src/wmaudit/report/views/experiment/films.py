"""The frames of the worst episodes."""

import base64
import io
from collections.abc import Iterator
from functools import partial
from typing import Any

from wmaudit.core.stored import Json
from wmaudit.report.layout import Axes, Chart
from wmaudit.report.palette import ACCENT
from wmaudit.results.schema import ExperimentResult


def films(report: ExperimentResult) -> Iterator[Chart | str]:
    """Or why there are none."""
    yield report.no_films
    for place, film in enumerate(report.films, 1):
        caption = "The frames are the simulator's own."
        if film["model"]:
            caption = (
                "Above is reality. Below, in dashed frames, is what the model predicts for the same actions, "
                f"from a real state at most {film['horizon']:,} steps earlier."
            )
        if film["parts_after"] is not None:
            caption += " Prediction and reality part after ◆."
        title = f"Case {film['case']}, frame by frame"
        yield Chart(f"film-{place}", title, partial(_strip, film), caption, film)


def frame_in(packed: str) -> Any:
    from PIL import Image

    return Image.open(io.BytesIO(base64.b64decode(packed)), formats=["JPEG"])


def _strip(film: Json, axes: Axes) -> None:
    sides, steps, shape = [side for side in ("real", "model") if film[side]], film["steps"], 1.0
    for row, side in enumerate(sides):
        for column, frame in enumerate(film[side]):
            if frame:
                image = frame_in(frame)
                axes.imshow(
                    image, extent=(column - 0.49, column + 0.49, row + 0.49, row - 0.49), aspect="auto"
                )
                shape = image.height / image.width
    marked = [f"{step} ◆" if step == film["parts_after"] else str(step) for step in steps]
    axes.set_xticks(range(len(steps)), marked)
    axes.set_yticks(range(len(sides)), ["reality", "model"][: len(sides)])
    axes.set(xlim=(-0.5, len(steps) - 0.5), ylim=(len(sides) - 0.5, -0.5), xlabel="step", aspect=shape)
    if film["parts_after"] in steps:
        axes.axvline(steps.index(film["parts_after"]) + 0.5, color=ACCENT, linewidth=3)
    axes.grid(visible=False)
    axes.figure.set_size_inches(9.6, 1.1 + 8.8 / len(steps) * shape * len(sides))  # type: ignore[union-attr]

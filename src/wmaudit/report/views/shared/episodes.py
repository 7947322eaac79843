"""What happened in one episode: its frames and its actions."""

import base64
import io
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from wmaudit.core.stored import Json
from wmaudit.report.layout import Axes, Chart
from wmaudit.report.palette import ACCENT, CONTROL, MODEL, NEUTRAL, REFERENCE
from wmaudit.report.views.shared.axes import drawable, step_axis

_COLOURS = REFERENCE, CONTROL, MODEL, NEUTRAL
_LINES = "-", "--", ":", "-."


def films(report: Mapping[str, Any]) -> Iterator[Chart]:
    for place, film in enumerate(report.get("films", ()), 1):
        caption = "The frames are the simulator's own."
        if film["model"]:
            caption = (
                "Above is reality. Below, in dashed frames, is what the model predicts for the same actions, "
                f"from a real state at most {film['horizon']:,} steps earlier."
            )
        caption += " Prediction and reality part after ◆." * (film["parts_after"] is not None)
        yield Chart(
            f"film-{place}", f"Case {film['case']}, frame by frame", partial(_strip, film), caption, film
        )


def why_no_film(report: Mapping[str, Any]) -> list[str]:
    return [report["no_films"]] if "no_films" in report else []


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
    marked = [f"{step}{' ◆' * (step == film['parts_after'])}" for step in steps]
    axes.set_xticks(range(len(steps)), marked)
    axes.set_yticks(range(len(sides)), ["reality", "model"][: len(sides)])
    axes.set(xlim=(-0.5, len(steps) - 0.5), ylim=(len(sides) - 0.5, -0.5), xlabel="step", aspect=shape)
    if film["parts_after"] in steps:
        axes.axvline(steps.index(film["parts_after"]) + 0.5, color=ACCENT, linewidth=3)
    axes.grid(visible=False)
    axes.figure.set_size_inches(9.6, 1.1 + 8.8 / len(steps) * shape * len(sides))  # type: ignore[union-attr]


def actions(plans: Mapping[str, list[Any]], parts_after: int | None) -> Chart:
    """The first plan alone, if an action has several numbers."""
    tables = {name: drawable(plan).reshape(len(plan), -1) for name, plan in plans.items()}
    first = next(iter(tables.values()))
    lines = {name: table[:, 0] for name, table in tables.items()}
    if first.shape[1] > 1:
        lines = {f"action[{at}]": column for at, column in enumerate(first.T)}

    def draw(axes: Axes) -> None:
        for (label, values), colour, line in zip(lines.items(), _COLOURS, _LINES, strict=False):
            axes.stairs(values, baseline=None, color=colour, linestyle=line, linewidth=1.5, label=label)
        if (np.mod(first, 1) == 0).all():
            axes.locator_params(axis="y", integer=True)
        step_axis(axes, "action", parts_after)

    rest = f"The first {len(_LINES)} of {len(lines):,} numbers." * (len(lines) > len(_LINES))
    return Chart("worst-actions", "Its actions", draw, rest)

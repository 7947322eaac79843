"""The two policies of a witness: in a sentence, and on the map of a grid."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from wmaudit.core.stored import Json
from wmaudit.core.text import number
from wmaudit.report.layout import Axes, Chart
from wmaudit.report.palette import ACCENT, MODEL, NEUTRAL, REFERENCE, RULE
from wmaudit.report.views.mdp.tables import ROLES
from wmaudit.results.finite import MdpResult

_STEPS = {"up": (0, -1), "down": (0, 1), "left": (-1, 0), "right": (1, 0), None: (0, 0)}
_KEY = {"H": "H is a hole or a cliff", "G": "G is the goal", "■": "■ is where the walk ends"}
_SHADED = 3
_HEADS = {"headlength": 3, "headaxislength": 3}


def pair_in_words(report: MdpResult, witness: Json) -> str:
    grid = report.grid
    a, b = (witness["values"][role] for role in ROLES)
    text = (
        f"The model prefers policy A to policy B ({number(a['model'], 4)} against "
        f"{number(b['model'], 4)}), but "
        f"they really earn {number(a['reference'], 4)} and {number(b['reference'], 4)}."
    )

    def does(row: Sequence[float]) -> str:
        action = report.actions[int(np.argmax(row))]
        way = grid and grid["ways"].get(action)
        often = f" {max(row):.0%} of the time" if max(row) < 0.995 else ""
        return f"goes {way}{often}" if way else f"takes action {action}{often}"

    for row in witness["key_states"][:1]:
        cell = grid and grid["cells"].get(row["state"])
        place = f" (row {cell[0] + 1}, column {cell[1] + 1})" if cell else ""
        first, second = (does(row[role]) for role in ROLES)
        text += f" They differ most in state {row['state']}{place}, where A {first} and B {second}."
    return text


def of_witness(report: MdpResult, witness: Json) -> Iterator[Chart]:
    if not (grid := report.grid):
        return
    caption = (
        "An arrow's length is the chance of that move. Shaded cells make most of the difference, and a "
        "ring is a start."
    )
    caption += "".join(f" {text}." for mark, text in _KEY.items() if mark in grid["marks"].values())
    if report.settings.horizon:
        caption += " This is the first step's policy."
    draw = partial(_draw, report, grid, {row["state"] for row in witness["key_states"][:_SHADED]})
    first = partial(draw, witness["model_prefers"], MODEL)
    second = partial(draw, witness["reference_prefers"], REFERENCE)
    yield Chart("map-a", "Policy A, which the model prefers", first, caption)
    yield Chart("map-b", "Policy B, which the reference prefers", second)


def _draw(
    report: MdpResult, grid: Json, shaded: set[str], policy: list[Json], colour: str, axes: Axes
) -> None:
    from matplotlib.patches import Circle, Rectangle

    arrows = []
    height, width = np.max(list(grid["cells"].values()), axis=0) + 1
    table = np.reshape(np.array(policy, float), (-1, len(report.states), len(report.actions)))[0]
    for state, row, start in zip(report.states, table, report.start, strict=True):
        if state not in grid["cells"]:
            continue
        (y, x), mark = grid["cells"][state], grid["marks"].get(state)
        face = (ACCENT, 0.35) if state in shaded else RULE if mark else "none"
        axes.add_patch(Rectangle((x - 0.5, y - 0.5), 1, 1, facecolor=face, edgecolor=NEUTRAL, linewidth=0.5))
        if start > 2 / len(table):
            axes.add_patch(Circle((x, y), 0.42, fill=False, edgecolor=NEUTRAL))
        if mark:
            axes.text(x, y, mark, ha="center", va="center", fontsize=min(14, 130 / max(height, width)))
            continue
        ways = [_STEPS[grid["ways"].get(action)] for action in report.actions]
        arrows += [
            (x, y, 0.48 * p * dx, 0.48 * p * dy) for p, (dx, dy) in zip(row, ways, strict=True) if p > 0.02
        ]
    if arrows:
        style: Json = dict.fromkeys(("angles", "scale_units", "units"), "xy") | _HEADS
        axes.quiver(*np.transpose(arrows), color=colour, scale=1, width=0.07, zorder=3, **style)
    axes.set(xlim=(-0.55, width - 0.45), ylim=(height - 0.45, -0.55), aspect="equal")
    axes.set_axis_off()
    axes.figure.set_size_inches(4.8, min(0.5 + 4.6 * height / width, 3.8))  # type: ignore[union-attr]

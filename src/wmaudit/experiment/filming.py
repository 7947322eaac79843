"""Worst cases as pictures and videos: what happened, beside what the model predicts for the same actions."""

import base64
import io
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from wmaudit.core import observations
from wmaudit.core.arrays import Array
from wmaudit.core.cases import Start
from wmaudit.core.errors import InputError
from wmaudit.core.observations import Observation
from wmaudit.core.stored import Json
from wmaudit.experiment.experiment import Experiment
from wmaudit.results.episodes import WorstEpisode, WorstPlan
from wmaudit.results.schema import AgentResult, ExperimentResult, PlannerResult, Result
from wmaudit.results.sentences import marked_step
from wmaudit.simulators.cameras import Camera, camera_on

_FILMS, _FRAMES, _SIDE = 2, 8, 180
_MOST_FRAMES = 600  # of all cases together
_RATE = 15


@dataclass(frozen=True)
class Scene:
    case: int
    actions: Array
    noise: int | None  # the seed of the noise that the case met
    parts_after: int | None
    earned: float | None  # the plain sum of its rewards, if the report holds that
    decided_at: int = 0  # predictions begin afresh here, and a whole number of horizons away


def scene_of(experiment: Experiment, result: ExperimentResult, worst: WorstEpisode | WorstPlan) -> Scene:
    case, kind, step = worst.case, experiment.baseline.dtype, marked_step(result, worst)
    if isinstance(worst, WorstPlan):
        is_plain = not experiment.is_noisy and result.settings.discount == 1
        earned = worst.trajectory.executed.returns[-1] if is_plain else None
        noise = experiment.noise_seeds(case, "fresh noise")[0]
        return Scene(case, np.array(worst.selected.actions, kind), noise, step, earned)
    # The model is shown as the plan that went wrong saw it.
    decided_at = (step or 0) - (step or 0) % (result.settings.replan_every or 1)
    earned = float(np.array(worst.rewards, float).sum())
    return Scene(
        case,
        np.array(worst.actions, kind),
        experiment.own_noise(case, "episode noise"),
        step,
        earned,
        decided_at,
    )


def films_of(experiment: Experiment, result: Result) -> Json:
    """Return the report's key `films` or `no_films`. A reference that cannot be filmed costs nothing."""
    if not isinstance(result, AgentResult | PlannerResult) or result.verdict == "clean" or not result.worst:
        return {}
    if experiment.reference.is_one_step:
        return {}
    if not experiment.replays.runs:
        return {"no_films": "The reference does not replay, so the worst cases cannot be filmed."}
    try:
        with camera_on(experiment.reference, experiment.start(result.worst[0].case).observation) as camera:
            scenes = [scene_of(experiment, result, worst) for worst in result.worst[:_FILMS]]
            return {"films": [_film(experiment, camera, scene) for scene in scenes]}
    except InputError as error:
        return {"no_films": str(error)}
    except Exception as error:  # such as a decode that gives no array. The figures stand without frames.
        return {"no_films": f"The frames could not be made ({type(error).__name__}: {error})."}


def _film(experiment: Experiment, camera: Camera, scene: Scene) -> Json:
    steps = np.unique(np.linspace(0, len(scene.actions), _FRAMES).round().astype(int))
    if scene.parts_after is not None and scene.parts_after not in steps and len(steps) > 2:
        steps[1 + np.abs(steps[1:-1] - scene.parts_after).argmin()] = scene.parts_after
    shown, real, model = zip(*frames(experiment, camera, scene, steps.tolist()), strict=True)
    return {
        "case": scene.case,
        "steps": list(shown),
        "parts_after": scene.parts_after,
        "horizon": experiment.search.horizon,
        "real": list(map(_packed, real)),
        "model": list(map(_packed, model)) if any(picture is not None for picture in model[1:]) else None,
    }


def frames(
    experiment: Experiment, camera: Camera, scene: Scene, steps: Sequence[int]
) -> Iterator[tuple[int, Array, Array | None]]:
    """Yield each of the steps that the episode reaches, with its real picture and any of the model's."""
    case, real = experiment.case(scene.case), {}
    episode = camera.reference.begin(
        case, len(scene.actions), {} if scene.noise is None else {0: scene.noise}
    )
    for step in steps:
        if not episode.has_ended:
            episode.take(scene.actions[len(episode.observations) - 1 : step].copy())
            if (picture := camera.now(episode.observations[-1])) is None:
                raise InputError("The reference's render gave no picture.")
            real[len(episode.observations) - 1] = _small(picture, 2 * _SIDE)
    if scene.earned is not None and abs(episode.trajectory().total(1.0) - scene.earned) > 1e-4 * (
        1 + abs(scene.earned)
    ):
        raise InputError("The reference behaves otherwise while it renders, so its frames are not shown.")
    horizon, predicted = experiment.search.horizon, dict[int, list[Observation]]()
    for step, picture in real.items():
        first = max(step - 1 - (step - 1 - scene.decided_at) % horizon, 0)
        if first not in predicted:
            seen = [*episode.earlier, *episode.observations[: first + 1]]
            taken = [*case.prefix, *scene.actions[:first]]
            predicted = {
                first: _predicted(
                    experiment, Start(seen, taken, case), scene.actions[first : first + horizon]
                )
            }
        posed = camera.posed(predicted[first][step - first]) if step - first < len(predicted[first]) else None
        yield step, picture, None if posed is None else _small(posed, 2 * _SIDE)


def _predicted(experiment: Experiment, start: Start, plan: Array) -> list[Observation]:
    """Return the model's observations from the start's own on, or none if it can show none."""
    model, rng = experiment.model, experiment.rng(start.origin.number, "film")
    stepping = model.stepping
    if stepping and stepping.dynamics.decode:
        with stepping.begun([start], rng) as cursor:
            batches = [cursor.decoded(state := cursor.root.state)]
            batches += [cursor.decoded(state := cursor.after(state, action[None]).state) for action in plan]
    else:
        batches = []
        with suppress(InputError):  # as for an environment that can begin only at a reset
            rollout = model.course(start, plan[None], rng)
            batches = list(rollout.observations) if rollout else []
    return [observations.map_arrays(lambda part: np.asarray(part)[0], batch) for batch in batches]


def _small(picture: Array, side: int) -> Array:
    from PIL import Image, ImageOps

    method = Image.Resampling.NEAREST if max(picture.shape) < side else Image.Resampling.BOX
    return np.asarray(ImageOps.contain(Image.fromarray(picture), (side, side), method))


def _packed(picture: Any) -> str | None:
    from PIL import Image

    if picture is None:
        return None
    Image.fromarray(_small(picture, _SIDE)).save(file := io.BytesIO(), "JPEG", quality=80)
    return base64.b64encode(file.getvalue()).decode()


def check_video(path: Path) -> None:
    from matplotlib.animation import FFMpegWriter

    if path.suffix.lower() not in (".gif", ".mp4"):
        raise InputError(f"A video's name must end in .gif or .mp4, not {path.name}.")
    if path.suffix.lower() == ".mp4" and not FFMpegWriter.isAvailable():
        raise InputError("An .mp4 video needs the program ffmpeg on the PATH. A .gif needs nothing.")


def write_video(experiment: Experiment, scenes: Sequence[Scene], path: Path) -> None:
    from matplotlib.animation import FFMpegWriter, PillowWriter
    from matplotlib.figure import Figure

    stride, figure = 1 + sum(len(scene.actions) for scene in scenes) // _MOST_FRAMES, Figure((6.4, 3.6))
    axes, title = figure.add_axes((0, 0, 1, 0.88)), figure.suptitle("", fontsize=10)
    axes.set_axis_off()
    writer = (PillowWriter if path.suffix.lower() == ".gif" else FFMpegWriter)(fps=_RATE)
    with camera_on(experiment.reference, experiment.start(scenes[0].case).observation) as camera:
        shots = [
            (scene, *shot)
            for scene in scenes
            for shot in frames(
                experiment, camera, scene, [*range(0, len(scene.actions), stride), len(scene.actions)]
            )
        ]
    path.parent.mkdir(parents=True, exist_ok=True)
    with writer.saving(figure, str(path), dpi=100):
        for scene, step, real, model in shots:
            is_beside = model is not None
            images = [
                axes.imshow(picture, extent=(at, at + 0.99, 1, 0), aspect=real.shape[0] / real.shape[1])
                for at, picture in enumerate([real, model])
                if picture is not None
            ]
            axes.set(xlim=(0, len(images)))
            has_parted = scene.parts_after is not None and step > scene.parts_after
            sides = "reality, and the model on the right" if is_beside else "reality"
            title.set_text(
                f"Case {scene.case}, step {step}: {sides}"
                + (f"\nThey parted after step {scene.parts_after}" if has_parted else "")
            )
            writer.grab_frame()
            for image in images:
                image.remove()

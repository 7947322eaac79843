"""Replayed cases as a video: reality, beside the model's predictions where it can show them."""

from collections.abc import Sequence
from pathlib import Path

from wmaudit.core.errors import InputError
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.filming import Scene, frames
from wmaudit.simulators.cameras import camera_on

_MOST_FRAMES = 600  # of all cases together
_RATE = 15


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

"""The progress bar, on standard error."""

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn


def progress_bar(show: bool | None) -> Progress:
    """With `show=None`, the bar appears only where somebody is watching: a terminal or a notebook."""
    console = Console(stderr=True)
    if show is None:
        show = console.is_terminal or console.is_jupyter
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        console=console,
        disable=not show,
        redirect_stdout=False,
    )

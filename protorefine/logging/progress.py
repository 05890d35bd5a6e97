"""Progress bars. Each has one task, Rich's number 0."""

from typing import Any


def step_bar(start: int, end: int) -> Any:
    """Steps done, the time taken and left, and a description."""
    from rich import progress

    bar = progress.Progress(
        progress.BarColumn(),
        progress.TextColumn("{task.completed:,}/{task.total:,} steps"),
        progress.TimeElapsedColumn(),
        "<",
        progress.TimeRemainingColumn(),
        progress.TextColumn("{task.description}"),
        refresh_per_second=4,
    )
    bar.add_task("", total=end, completed=start)
    return bar


def fit_bar(transitions: int) -> Any:
    """A moving bar and the time taken: how many rounds a fit needs is not known beforehand."""
    from rich import progress

    bar = progress.Progress(
        progress.TextColumn(f"Fitting to {transitions:,} transitions"),
        progress.BarColumn(),
        progress.TimeElapsedColumn(),
        refresh_per_second=4,
    )
    bar.add_task("", total=None)
    return bar

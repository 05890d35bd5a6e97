"""The layout that the pictures of results share."""

from collections.abc import Collection

from matplotlib.axes import Axes
from matplotlib.figure import Figure


def panels(tasks: Collection[str], label: str) -> tuple[Figure, dict[str, Axes]]:
    """For each task, its mean return against a logarithmic axis, three to a line."""
    lines, axes = -(-len(tasks) // 3), {}
    figure = Figure(figsize=(10, 0.7 + 2.5 * lines), layout="constrained")
    for index, task in enumerate(tasks):
        ax = axes[task] = figure.add_subplot(lines, 3, index + 1)
        ax.set(xscale="log", xlabel=label, ylabel="" if index % 3 else "mean return")
        ax.set_title(task.rpartition("/")[2], fontsize=11)
    return figure, axes

"""Learning curves: each seed as a faint line, and their median as a bold one."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from protorefine.experiments.compare.statistics import Cost, Series

Colours = Mapping[str, tuple[float, ...]]
_AXIS_NAMES = {"steps": "environment steps", "cpu_seconds": "CPU seconds"}
_LONGEST_NAME = 32


def choose_colours(tasks: Mapping[str, Sequence[Series]]) -> Colours:
    """One colour per algorithm, the same on every task."""
    everyone = (series for rivals in tasks.values() for series in rivals)
    ranked = sorted(everyone, key=lambda series: series.is_ours)
    firsts = [rivals[0].label for rivals in tasks.values()]
    labels = dict.fromkeys([*firsts, *(series.label for series in ranked)])
    palette = colormaps["tab20"]  # dark and light shades alternate; the dark ones go first
    return {label: palette((2 * i + i // 10) % 20) for i, label in enumerate(labels)}


def task_figure(rivals: Sequence[Series], colours: Colours) -> Figure:
    """One task, against steps and against CPU time."""
    figure = Figure(figsize=(11, 3.6), layout="constrained")
    by_steps, by_cpu = figure.subplots(1, 2, sharey=True)
    _draw(by_steps, rivals, "steps", colours)
    _draw(by_cpu, rivals, "cpu_seconds", colours)
    by_steps.set_ylabel("mean return")
    _legend(figure, "outside right upper", columns=1)
    return figure


def overview_figure(tasks: Mapping[str, Sequence[Series]], colours: Colours) -> Figure:
    """Every task against steps, with its first algorithm and all but our other controls."""
    columns = math.ceil(len(tasks) / math.ceil(len(tasks) / 4))
    rows = math.ceil(len(tasks) / columns)
    figure = Figure(figsize=(max(6, 3 * columns), 2.5 * rows + 0.6), layout="constrained")
    for index, (env, (first, *others)) in enumerate(tasks.items()):
        ax = figure.add_subplot(rows, columns, index + 1)
        _draw(ax, [first, *(series for series in others if not series.is_ours)], "steps", colours)
        ax.set_title(env.rpartition("/")[2], fontsize=11, parse_math=False)
        ax.set_ylabel("" if index % columns else "mean return")
    # A legend's entry takes about 0.7 inches, and 0.085 more for each letter.
    entry = 0.7 + 0.085 * min(max(map(len, colours)), _LONGEST_NAME)
    across = int(figure.get_figwidth() / entry)
    figure.set_figheight(figure.get_figheight() + 0.22 * (len(colours) // across))
    _legend(figure, "outside lower center", columns=across)
    return figure


def median_curve(curves: Sequence[tuple[list, list]]) -> tuple[np.ndarray, np.ndarray]:
    """The median of (x, y) curves, from where all have begun. One that has ended stays level."""
    grid = np.unique(np.concatenate([x for x, _ in curves]))
    grid = grid[grid >= max(x[0] for x, _ in curves)]
    return grid, np.median([np.interp(grid, x, y) for x, y in curves], axis=0)


def _draw(ax: Axes, rivals: Sequence[Series], cost: Cost, colours: Colours) -> None:
    if not any(result.steps for series in rivals for result in series.results):
        ax.text(0.5, 0.5, "no run reached a checkpoint", horizontalalignment="center")
        ax.set_axis_off()
        return
    for series in rivals[::-1]:  # the first is drawn last, on top
        colour = colours[series.label]
        results = [result for result in series.results if result.steps]
        if results and not series.learns:
            level = np.median([result.returns[0] for result in results])
            ax.axhline(float(level), color=colour, linewidth=2, linestyle=":", label=series.label)
            continue
        curves = [(getattr(result, cost), result.returns) for result in results]
        for (x, y), result in zip(curves, results, strict=True):
            ax.plot(x, y, color=colour, linewidth=0.7, alpha=0.35)
            ax.plot(x[-1], y[-1], "x" if result.error else ".", color=colour)
        if curves:
            ax.plot(*median_curve(curves), color=colour, linewidth=2, label=series.label)
    if (target := rivals[0].job.task.target) is not None:
        ax.axhline(target, color="black", linewidth=0.8, linestyle="--", label="target")
    if any(series.learns for series in rivals):
        ax.set_xscale("log")
    else:
        ax.set_xticks([])
    ax.set_xlabel(_AXIS_NAMES[cost])
    ax.grid(alpha=0.25)


def _legend(figure: Figure, place: Any, columns: int) -> None:
    lines: dict[str, Artist] = {}
    for ax in figure.axes:
        handles, labels = ax.get_legend_handles_labels()
        lines |= dict(zip(labels[::-1], handles[::-1], strict=True))
    names = sorted(lines, key=lambda name: name == "target")
    if names:
        short = [
            name if len(name) <= _LONGEST_NAME else f"{name[:15]}…{name[-16:]}" for name in names
        ]
        handles = [lines[name] for name in names]
        legend = figure.legend(handles, short, loc=place, ncols=columns, frameon=False)
        for text in legend.get_texts():
            text.set_parse_math(False)

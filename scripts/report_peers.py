"""The agent beside its peers: a table, and pictures of return against steps and CPU seconds.

    python scripts/report_peers.py docs/results

The folder has `held.jsonl` from `protorefine benchmark`, and packed runs of `protorefine compare`
in `zoo`, `peers` and `race`. Both score the same episodes at the same steps.
"""

import argparse
import math
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from panels import panels

from protorefine.experiments.benchmark.tasks import BY_ID
from protorefine.experiments.compare.jobs import OURS
from protorefine.experiments.compare.statistics import Series, by_task
from protorefine.experiments.compare.store import RunStore, read_pack
from protorefine.experiments.table import Table

Rivals = list[Series]  # ours first
COSTS = "steps", "cpu_seconds"
AXES = {"steps": "environment steps", "cpu": "CPU seconds"}


def read(folder: Path) -> dict[str, Rivals]:
    """By task, for the tasks that have peers."""
    peers = [run for part in ("zoo", "peers", "race") for run in RunStore(folder / part).load()]
    tasks = by_task([*read_pack(folder / "held.jsonl"), *peers])
    return {task: tasks[task] for task in BY_ID if len(tasks.get(task, ())) > 1}


def row(task: str, rivals: Rivals) -> list[str]:
    ours, *peers = rivals
    steps, seconds = (ours.median_cost(cost, "hold") for cost in COSTS)
    fewest, fastest = (min(peers, key=lambda peer: peer.median_cost(x, "meet")) for x in COSTS)
    solved, least = math.isfinite(steps), fastest.median_cost("cpu_seconds", "meet")
    cells = [task, str(len(peers)), f"{steps:,.0f}, {rounded(seconds)} s" if solved else "missed"]
    if math.isfinite(least):
        cells.append(f"{name_of(fewest)} {fewest.median_cost('steps', 'meet'):,.0f}")
        cells.append(f"{name_of(fastest)} {rounded(least)} s")
        return [*cells, f"{rounded(least / seconds)}x" if solved else ""]
    peaks = {name_of(peer): max(median_curve(peer), key=lambda check: check[2]) for peer in peers}
    best = max(peaks, key=lambda name: peaks[name][2])
    at, _, score = peaks[best]
    return [*cells, f"none; {best} scores {rounded(score)} at {at:,.0f}", "none", ""]


def name_of(series: Series) -> str:
    """Without its settings."""
    return series.label.partition(":")[0]


def rounded(number: float) -> str:
    return f"{number:,.0f}" if abs(number) >= 10 else f"{number:.2g}"


def median_curve(series: Series) -> np.ndarray:
    """Rows of steps, CPU seconds and return, for as long as most of the runs go on.

    A run that has ended keeps its last score.
    """
    curves = [np.column_stack([x.steps, x.cpu_seconds, x.returns]) for x in series.results]
    longest = sorted(curves, key=len)[(len(curves) - 1) // 2]
    rows = np.arange(len(longest))
    return np.median([curve[rows.clip(max=len(curve) - 1)] for curve in curves], axis=0)


def figure(found: dict[str, Rivals], column: int, label: str) -> Figure:
    names = sorted({name_of(series) for rivals in found.values() for series in rivals} - {OURS})
    colours = dict(zip(names, colormaps["tab20"].colors, strict=False)) | {OURS: "black"}
    (drawn, axes), handles = panels(found, label), {}
    for task, ax in axes.items():
        ax.axhline(BY_ID[task].target, color="grey", linestyle=":")
        for series in found[task]:
            name, curve = name_of(series), median_curve(series)
            width = 2.5 if name == OURS else 1.2
            (handles[name],) = ax.plot(curve[:, column], curve[:, 2], c=colours[name], lw=width)
    order = [OURS, *names]
    drawn.legend(map(handles.get, order), order, loc="outside lower center", ncols=7, frameon=False)
    return drawn


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    found = read(folder)
    header = ["Task", "Peers", "Ours holds", "Fewest steps", "Least CPU", "CPU, peer / ours"]
    Table(header, [row(task, runs) for task, runs in found.items()]).print_markdown()
    for column, (name, label) in enumerate(AXES.items()):
        figure(found, column, label).savefig(folder / f"{name}.png", dpi=90)


if __name__ == "__main__":
    main()

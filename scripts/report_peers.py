"""The agent beside its peers: a table, and pictures of return against steps and CPU seconds.

    python scripts/report_peers.py docs/results

The folder has `held.jsonl` from benchmark_engine.py, and packed runs of `protorefine compare` in
`zoo` and `peers`. Both score the same episodes at the same steps.
"""

import argparse
import json
import math
from collections import defaultdict
from pathlib import Path

import numpy as np
from benchmark_engine import TASKS, cost_to_hold
from matplotlib import colormaps
from matplotlib.figure import Figure
from panels import panels

from protorefine.experiments.compare.store import RunStore
from protorefine.experiments.table import Table

Curves = list[np.ndarray]  # one for each seed, with rows of steps, CPU seconds and return
OURS = "protorefine"
AXES = {"steps": "environment steps", "cpu": "CPU seconds"}


def read(folder: Path) -> dict[str, dict[str, Curves]]:
    """By task and algorithm, for the tasks that have peers."""
    found: dict[str, dict[str, Curves]] = defaultdict(lambda: defaultdict(list))
    for part in ("zoo", "peers"):
        for run in RunStore(folder / part).load():
            if result := run.result:
                curve = np.column_stack([result.steps, result.cpu_seconds, result.returns])
                found[run.job.task.env.id][run.job.algorithm.label].append(curve)
    for record in map(json.loads, (folder / "held.jsonl").read_text().splitlines()):
        if record["task"] in found:
            curve = np.array(record["curve"])[:, :3]
            found[record["task"]][OURS].append(curve[np.isfinite(curve[:, 2])])
    return {task: found[task] for task in TASKS if task in found}


def cost_to_meet(curves: Curves, target: float) -> np.ndarray:
    """(runs, 2) steps and CPU seconds. A miss is infinite."""
    return np.array([one[one[:, 2] >= target, :2].min(axis=0, initial=math.inf) for one in curves])


def row(task: str, runs: dict[str, Curves]) -> list[str]:
    target, peers = TASKS[task].target, [name for name in runs if name != OURS]
    met = {name: np.median(cost_to_meet(runs[name], target), axis=0) for name in peers}
    fewest, fastest = (min(peers, key=lambda name: met[name][axis]) for axis in (0, 1))
    steps, seconds = np.median(cost_to_hold(runs[OURS], 2, target), axis=0)
    solved, least = math.isfinite(steps), met[fastest][1]
    cells = [task, str(len(peers)), f"{steps:,.0f}, {rounded(seconds)} s" if solved else "missed"]
    if math.isfinite(least):
        cells += [f"{fewest} {met[fewest][0]:,.0f}", f"{fastest} {rounded(least)} s"]
        return [*cells, f"{rounded(least / seconds)}x" if solved else ""]
    peaks = {name: max(median_curve(runs[name]), key=lambda check: check[2]) for name in peers}
    best = max(peers, key=lambda name: peaks[name][2])
    at, _, score = peaks[best]
    return [*cells, f"none; {best} scores {rounded(score)} at {at:,.0f}", "none", ""]


def rounded(number: float) -> str:
    return f"{number:,.0f}" if abs(number) >= 10 else f"{number:.2g}"


def median_curve(curves: Curves) -> np.ndarray:
    """For as long as most of the runs go on. One that has ended keeps its last score."""
    longest = sorted(curves, key=len)[(len(curves) - 1) // 2]
    rows = np.arange(len(longest))
    return np.median([curve[rows.clip(max=len(curve) - 1)] for curve in curves], axis=0)


def figure(found: dict[str, dict[str, Curves]], column: int, label: str) -> Figure:
    names = sorted({name for runs in found.values() for name in runs} - {OURS})
    colours = dict(zip(names, colormaps["tab20"].colors, strict=False)) | {OURS: "black"}
    (drawn, axes), handles = panels(found, label), {}
    for task, ax in axes.items():
        ax.axhline(TASKS[task].target, color="grey", linestyle=":")
        for name, curves in found[task].items():
            curve, width = median_curve(curves), 2.5 if name == OURS else 1.2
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

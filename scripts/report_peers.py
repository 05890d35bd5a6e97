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
from benchmark_engine import TASKS, held_from
from matplotlib import colormaps
from matplotlib.figure import Figure

from protorefine.experiments.table import Table

Curves = list[np.ndarray]  # one for each seed, with rows of steps, CPU seconds and return
OURS = "protorefine"
AXES = {"steps": "environment steps", "cpu": "CPU seconds"}


def read(folder: Path) -> dict[str, dict[str, Curves]]:
    """By task and algorithm, for the tasks that have peers."""
    found: dict[str, dict[str, Curves]] = defaultdict(lambda: defaultdict(list))
    for part in ("zoo", "peers"):
        for record in map(json.loads, (folder / part / "runs.jsonl").read_text().splitlines()):
            job, result = record["job"], record["result"]
            curve = np.column_stack([result[key] for key in ("steps", "cpu_seconds", "returns")])
            found[job["task"]["env"]["id"]][job["algorithm"]["label"]].append(curve)
    for record in map(json.loads, (folder / "held.jsonl").read_text().splitlines()):
        if record["task"] in found:
            curve = np.array(record["curve"])[:, :3]
            found[record["task"]][OURS].append(curve[np.isfinite(curve[:, 2])])
    return {task: found[task] for task in TASKS if task in found}


def costs(curves: Curves, target: float, held: bool) -> np.ndarray:
    """Median steps and CPU seconds to hold the target, or to first meet it. A miss is infinite."""
    found = []
    for curve in curves:
        first = next(iter(np.flatnonzero(curve[:, 2] >= target)), None)
        row = held_from(curve.tolist(), 2, target) if held else first
        found.append([math.inf] * 2 if row is None else curve[row, :2])
    return np.median(found, axis=0)


def row(task: str, runs: dict[str, Curves]) -> list[str]:
    target, peers = TASKS[task].target, [name for name in runs if name != OURS]
    met = {name: costs(runs[name], target, held=False) for name in peers}
    fewest, fastest = (min(peers, key=lambda name: met[name][axis]) for axis in (0, 1))
    steps, seconds = costs(runs[OURS], target, held=True)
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
    lines, handles = -(-len(found) // 3), {}
    drawn = Figure(figsize=(10, 0.7 + 2.4 * lines), layout="constrained")
    for index, (task, runs) in enumerate(found.items()):
        ax = drawn.add_subplot(lines, 3, index + 1)
        ax.axhline(TASKS[task].target, color="grey", linestyle=":")
        for name, curves in runs.items():
            curve, width = median_curve(curves), 2.5 if name == OURS else 1.2
            (handles[name],) = ax.plot(curve[:, column], curve[:, 2], c=colours[name], lw=width)
        ax.set(xscale="log", xlabel=label, ylabel="" if index % 3 else "mean return")
        ax.set_title(task, fontsize=11)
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

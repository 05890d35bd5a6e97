"""What refinement adds: the linear policy's return on three kinds of features, at three sizes.

    python scripts/benchmark_features.py -o runs.jsonl
    python scripts/benchmark_features.py --report runs.jsonl --plot features.png

Each run learns online, and scores the mean of 20 fixed episodes (five where they are 1,000 steps
long) after three quarters of its steps and after all of them.
"""

import argparse
import itertools
import json
from pathlib import Path
from typing import Any
from unittest import mock

import gymnasium as gym
import numpy as np
from matplotlib.figure import Figure
from panels import panels
from threadpoolctl import threadpool_limits

from protorefine import PrototypeLSPI
from protorefine.agents.runner.evaluation import run_episodes
from protorefine.cli.options import at_least
from protorefine.control import planning
from protorefine.experiments.benchmark.tasks import BY_ID
from protorefine.experiments.table import Table

# About the steps in which the default agent has learned each.
STEPS = {
    "Pendulum-v1": 300,
    "Acrobot-v1": 1600,
    "MountainCar-v0": 2000,
    "protorefine/NoisyCartPole-v0": 400,
    "protorefine/RotatedNoisyPendulum-v0": 1000,
    "InvertedDoublePendulum-v5": 2000,
}
KINDS: dict[str, dict[str, Any]] = {
    "Prototype layers": {},
    "RBFs, learned metric": {"basis": "rbf"},
    "Plain RBFs": {"basis": "rbf", "learn_metric": False},
}
SIZES = 64, 128, 384


def run(task: str, kind: str, size: int, seed: int) -> dict[str, Any]:
    envs = [gym.make(task) for _ in range(1 + BY_ID[task].episodes)]
    agent, scores = PrototypeLSPI(envs.pop(), seed=seed, **KINDS[kind]), []
    # The agent would otherwise let the number grow with its samples.
    with mock.patch.object(planning, "feature_count", return_value=size):
        for steps in (3 * STEPS[task] // 4, STEPS[task]):
            agent.learn(steps - agent.num_timesteps, reset_num_timesteps=False)
            episodes = range(10_000, 10_000 + len(envs))
            scores.append(run_episodes(agent.linear_policy(), envs, episodes).mean)
    return {"task": task, "kind": kind, "size": size, "seed": seed, "return": np.mean(scores)}


def returns(runs: list[dict[str, Any]], *cell: object) -> list[float]:
    return [run["return"] for run in runs if (run["task"], run["kind"], run["size"]) == cell]


def table(runs: list[dict[str, Any]], tasks: list[str]) -> Table:
    """Medians over the seeds."""
    rows = [
        [task.rpartition("/")[2], size]
        + [f"{np.median(returns(runs, task, kind, size)):,.0f}" for kind in KINDS]
        for task, size in itertools.product(tasks, SIZES)
    ]
    return Table(["Task", "Features", *KINDS], rows)


def figure(runs: list[dict[str, Any]], tasks: list[str]) -> Figure:
    """A dot for each seed, and a line through the medians."""
    drawn, axes = panels(tasks, "features")
    for index, (task, ax) in enumerate(axes.items()):
        for shift, kind in enumerate(KINDS):
            found = np.array([returns(runs, task, kind, size) for size in SIZES])
            places = np.array(SIZES) * 1.06 ** (shift - 1)
            ax.plot(places, np.median(found, axis=1), f"C{shift}", label=None if index else kind)
            ax.plot(places, found, f"C{shift}.", alpha=0.5)
        ax.set_xticks(SIZES, map(str, SIZES))
        ax.minorticks_off()
    drawn.legend(loc="outside lower center", ncols=len(KINDS), frameon=False)
    return drawn


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=STEPS, default=list(STEPS))
    parser.add_argument("--seeds", type=at_least(1), default=5)
    parser.add_argument("-o", "--output", type=Path, help="a file to append each run to")
    parser.add_argument("--report", type=Path, help="read the runs from such a file")
    parser.add_argument("--plot", type=Path, help="a picture to write")
    args = parser.parse_args()
    runs = [json.loads(line) for line in args.report.open()] if args.report else []
    jobs = [] if args.report else itertools.product(args.tasks, KINDS, SIZES, range(args.seeds))
    with threadpool_limits(1):
        for job in jobs:
            runs.append(run(*job))
            if args.output:
                with args.output.open("a") as file:
                    print(json.dumps(runs[-1]), file=file)
    table(runs, args.tasks).print_markdown()
    if args.plot:
        figure(runs, args.tasks).savefig(args.plot, dpi=90)


if __name__ == "__main__":
    main()

"""What refinement adds: the linear policy on three kinds of features, at three sizes.

    python scripts/benchmark_features.py -o runs.jsonl
    python scripts/benchmark_features.py --report runs.jsonl

The default agent gathers the samples of each task once. Every kind and size then starts from that
agent's policy, and is planned several times on the same samples, so only the features differ.
"""

import argparse
import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import gymnasium as gym
import numpy as np
from threadpoolctl import threadpool_limits

from protorefine import PrototypeLSPI
from protorefine.agents.runner.evaluation import run_episodes
from protorefine.cli.options import at_least
from protorefine.config import Config
from protorefine.control import planning
from protorefine.envs.families.base import reference_returns
from protorefine.experiments.benchmark.scores import cost_ratio
from protorefine.experiments.benchmark.tasks import ENTRIES, Entry, select
from protorefine.experiments.table import Table
from protorefine.learner.fitting import fit_model, fit_policy
from protorefine.learner.training_data import prepared

TASKS = [entry.name for entry in ENTRIES if entry.numbered] + ["hopper", "halfcheetah"]
KINDS: dict[str, dict[str, Any]] = {
    "Prototype layers": {},
    "RBFs, learned metric": {"basis": "rbf"},
    "Plain RBFs": {"basis": "rbf", "learn_metric": False},
}
SIZES = 32, 96, 384
FAMILY_STEPS, ROBOT_STEPS = 2000, 4000
PLANS, SCORED = 3, 2  # The figure is the mean over the last of the plans.


def runs_of(entry: Entry, seed: int) -> Iterator[dict[str, Any]]:
    """A family's figure is a cost ratio, and a robot's a return."""
    options = {"task": seed} if entry.numbered else {}
    own, *envs = (gym.make(entry.env.id, **options) for _ in range(1 + entry.episodes))
    episodes = range(10_000, 10_000 + len(envs))
    reference = np.mean(reference_returns(own, episodes)) if entry.numbered else None
    agent = PrototypeLSPI(own, seed=seed).learn(FAMILY_STEPS if entry.numbered else ROBOT_STEPS)
    learner, rng = agent._learner, np.random.default_rng(seed)
    first, task = learner.state.fit, learner._task
    buffer = first.memory.widened(prepared(learner.buffer, task))
    for kind, settings in KINDS.items():
        config, model = Config.from_mapping(settings), first.model
        if first.kind == "kernel" and not config.settings.learn_metric:
            model = fit_model("kernel", buffer.layout, buffer.samples, None, task, config, rng)
        for size in SIZES:
            fit, returns = first, []
            for plan in range(PLANS):
                # The agent would otherwise let the number grow with its samples.
                with mock.patch.object(planning, "feature_count", return_value=size):
                    fit = fit_policy(model, buffer.samples, fit, task, config, rng)[0]
                if plan >= PLANS - SCORED:
                    learner.state = replace(learner.state, fit=replace(fit, memory=first.memory))
                    returns.append(run_episodes(agent.linear_policy(), envs, episodes).mean)
            found = np.mean(returns)
            figure = found if reference is None else cost_ratio(found, reference)
            yield {"task": entry.name, "kind": kind, "size": size, "seed": seed, "figure": figure}


def table(runs: list[dict[str, Any]]) -> Table:
    """Medians over the seeds, for each size in turn."""

    def cell(*key: object) -> str:
        found = [run["figure"] for run in runs if (run["task"], run["kind"], run["size"]) == key]
        return f"{median:,.0f}" if abs(median := np.median(found)) > 20 else f"{median:.2f}"

    rows = [
        [task] + ["; ".join(cell(task, kind, size) for size in SIZES) for kind in KINDS]
        for task in dict.fromkeys(run["task"] for run in runs)
    ]
    return Table(["Task", *KINDS], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--seeds", type=at_least(1), default=1)
    parser.add_argument("-o", "--output", type=Path, help="a file to append each run to")
    parser.add_argument("--report", type=Path, help="read the runs from such a file")
    args = parser.parse_args()
    runs = [json.loads(line) for line in args.report.open()] if args.report else []
    entries = [] if args.report else select(args.tasks)
    with threadpool_limits(1):
        for run in (run for e in entries for seed in range(args.seeds) for run in runs_of(e, seed)):
            runs.append(run)
            if args.output:
                with args.output.open("a") as file:
                    print(json.dumps(run), file=file)
    table(runs).print_markdown()


if __name__ == "__main__":
    main()

"""CPU time and peak memory of one long run, at several step counts.

Time should grow at most linearly with the steps, and memory stay under 2 GB.
"""

import argparse
import math
import resource
import sys
import time
from collections.abc import Iterator

import gymnasium as gym
from threadpoolctl import threadpool_limits

from protorefine import PrototypeLSPI
from protorefine.agents.runner.evaluation import run_episodes
from protorefine.cli.options import add_key_values, at_least
from protorefine.experiments.table import Table

STEPS = [100_000, 200_000, 400_000, 700_000, 1_000_000]
WARM_UP_STEPS = 300
EPISODE_SEEDS = range(10_000, 10_020)
COLUMNS = [
    "Steps",
    "CPU s",
    "µs a step since the row above",
    "Peak MB",
    "Samples kept",
    "Model states",
    "Return",
]


def peak_megabytes() -> float:
    """The most that the whole process has held, libraries included."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def measure(
    agent: PrototypeLSPI, env_id: str, counts: list[int], totals: list[float]
) -> Iterator[tuple[str, ...]]:
    """A row for each count. Appends the CPU seconds so far, without scoring, to `totals`."""
    envs = [gym.make(env_id) for _ in EPISODE_SEEDS]
    for count in counts:
        steps, began = count - agent.num_timesteps, time.process_time()
        fit = agent.learn(steps, reset_num_timesteps=False).last_fit
        seconds = time.process_time() - began
        totals.append(totals[-1] + seconds)
        yield (
            f"{count:,}",
            f"{totals[-1]:.1f}",
            f"{1e6 * seconds / steps:.0f}",
            f"{peak_megabytes():.0f}",
            f"{fit.samples:,}",
            f"{fit.model_states:,}" if fit.model_states else "",
            f"{run_episodes(agent, envs, EPISODE_SEEDS).mean:.1f}",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="Pendulum-v1", help="a Gymnasium id (Pendulum-v1)")
    parser.add_argument("--steps", nargs="+", type=at_least(1), default=STEPS, help="for each row")
    parser.add_argument("--seed", type=at_least(0), default=0)
    add_key_values(parser, "-params", help="the agent's settings, such as max_samples:5000")
    args = parser.parse_args()
    counts = sorted(set(args.steps))
    if len(counts) < 2:
        parser.error("--steps needs at least two counts")

    with threadpool_limits(1):
        PrototypeLSPI(args.env, seed=args.seed, **args.params).learn(WARM_UP_STEPS)  # compiles
        agent, totals = PrototypeLSPI(args.env, seed=args.seed, **args.params), [0.0]
        Table(COLUMNS, measure(agent, args.env, counts, totals)).print_markdown()
    longer, slower = counts[-1] / counts[0], totals[-1] / totals[1]
    print(
        f"\n{args.env}: {longer:.1f} times the steps took {slower:.1f} times the CPU, a power of "
        f"{math.log(slower, longer):.2f} (1 is linear). Peak memory: {peak_megabytes():.0f} MB."
    )


if __name__ == "__main__":
    main()

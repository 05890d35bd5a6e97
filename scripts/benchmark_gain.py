"""Check how often the gain that `fit` reports for a log is within its errors of the true gain.

python scripts/benchmark_gain.py [--seeds N] [--first N] [--behaviours NAME ...] [--forms ...]

A tank with a noisy outflow is logged under each behaviour policy, with a continuous valve, with a
valve of three positions, and with a level that is counted too. docs/logged-data.md has the table.
"""

import argparse
import time
from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Box, Discrete
from threadpoolctl import threadpool_limits

from protorefine import PrototypeLSPI, Transitions
from protorefine.experiments.table import Table

# From the levels, the demands that the log will not show, and the time, to the valves' openings.
Policy = Callable[[np.ndarray, np.ndarray, int], np.ndarray]

GAMMA, LENGTH, EPISODES, TEST_EPISODES = 0.95, 30, 20, 500
FORMS = "continuous", "finite", "counts"
# Each behaviour policy's tank has a demand of this size, which is drawn anew every so many steps.
DEMANDS = {
    "random": (0.0, 1),
    "noisy rule": (0.0, 1),
    "step test": (0.0, 1),
    "square wave": (0.0, 1),
    "PI": (0.0, 1),
    "PI, hidden load": (0.6, LENGTH),
    "operator, fast demand": (0.8, 1),
    "operator, slow demand": (0.8, 10),
    "operator, half the demand": (0.8, 1),
}


def behaviour(name: str, count: int, rng: np.random.Generator) -> Policy:
    """For `count` episodes side by side."""
    held, integral = rng.uniform(-1, 1, (LENGTH, count)), np.zeros(count)
    phase = rng.integers(12, size=count)

    def act(level: np.ndarray, demand: np.ndarray, time: int) -> np.ndarray:
        noise = rng.normal(size=count)
        if name == "random":
            return held[time]
        if name == "noisy rule":
            return -0.3 * level + 0.35 * noise
        if name == "step test":
            return held[time // 6]
        if name == "square wave":
            return np.where((time + phase) % 12 < 6, 0.7, -0.7)
        if name.startswith("PI"):
            integral[:] = (integral - 0.25 * level).clip(-1, 1)
            return integral - 0.4 * level + 0.05 * noise
        return (0.5 if "half" in name else 1.0) * demand - 0.3 * level + 0.05 * noise

    return act


def run(name: str, form: str, policy: Policy, count: int, rng: np.random.Generator) -> list:
    """The fields of `Transitions`, as (episodes, steps) arrays."""
    (size, hold), steps = DEMANDS[name], []
    level, demands = rng.uniform(-1.5, 1.5, count), size * rng.uniform(-1, 1, (LENGTH, count))

    def read(level: np.ndarray) -> np.ndarray:
        """A counted level is rounded at random to a quarter, which keeps its mean."""
        counted = np.floor(4 * level + rng.random(count)).clip(-8, 8) / 4
        return counted if form == "counts" else level

    level = read(level)
    for step in range(LENGTH):
        demand = demands[step // hold]
        valve = policy(level, demand, step).clip(-1, 1)
        if form != "continuous":
            valve, demand = (1.5 * valve).round().clip(-1, 1), (1.5 * demand).round()
        after = read(0.9 * level + 0.4 * (valve - demand) + rng.normal(0, 0.08, count))
        flags = np.zeros(count, bool), np.full(count, step == LENGTH - 1)
        steps.append((level, valve, -(after**2) - 0.3 * valve, after, *flags))
        level = after
    return [np.stack(field, axis=1) for field in zip(*steps, strict=True)]


def fitted(name: str, form: str, seed: int) -> PrototypeLSPI:
    rng, continuous = np.random.default_rng(seed), form == "continuous"
    log = run(name, form, behaviour(name, EPISODES, rng), EPISODES, rng)
    level, valve, reward, after, *flags = (field.ravel() for field in log)
    actions = valve[:, None] if continuous else valve.astype(int)
    return PrototypeLSPI(
        observation_space=Box(-np.inf, np.inf, (1,), np.float64),
        action_space=Box(-1, 1, (1,), np.float64) if continuous else Discrete(3, start=-1),
        model="counts" if form == "counts" else "kernel",
        gamma=GAMMA,
        max_states=64,
        seed=seed,
    ).fit(Transitions(level[:, None], actions, reward, after[:, None], *flags))


class Outcome(NamedTuple):
    gain: float
    error: float
    truth: float
    step: float


def outcome(name: str, form: str, seed: int) -> Outcome:
    def mean_return(policy: Policy) -> float:
        rewards = run(name, form, policy, TEST_EPISODES, np.random.default_rng([seed, 1]))[2]
        return float((rewards @ GAMMA ** np.arange(LENGTH)).mean())

    agent = fitted(name, form, seed)
    own = mean_return(lambda level, *_: agent.predict(level[:, None])[0].ravel())
    logged = mean_return(behaviour(name, TEST_EPISODES, np.random.default_rng([seed, 2])))
    report = agent.last_fit.log
    return Outcome(report.gain, report.gain_error, own - logged, report.step)


def row(name: str, outcomes: list[Outcome]) -> tuple:
    gain, error, truth, step = np.transpose(outcomes)
    misses = np.abs(gain - truth)
    counts = np.isfinite(gain), misses <= error, misses <= 2 * error, step == 1
    return name, len(outcomes), *(int(some.sum()) for some in counts), f"{np.median(truth):+.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=4, help="logs of each kind")
    parser.add_argument("--first", type=int, default=100, help="the first seed")
    parser.add_argument("--behaviours", nargs="+", choices=list(DEMANDS), default=list(DEMANDS))
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=FORMS)
    parser.add_argument("--each", action="store_true", help="print every log's outcome too")
    args = parser.parse_args()
    started, seeds, rows = time.process_time(), range(args.first, args.first + args.seeds), []
    with threadpool_limits(1):
        for name in args.behaviours:
            outcomes = []
            for form, seed in product(args.forms, seeds):
                outcomes.append(found := outcome(name, form, seed))
                if args.each:
                    print(name, form, seed, *(f"{number:.3g}" for number in found), flush=True)
            rows.append(row(name, outcomes))
    heads = "Logs", "Gain given", "Within 1 error", "Within 2", "Plan taken", "Median true gain"
    Table(("Behaviour policy", *heads), rows).print_markdown()
    print(f"\n{time.process_time() - started:.0f} CPU seconds")


if __name__ == "__main__":
    main()

"""Summaries over seeds, after Agarwal et al. (2021), "Deep RL at the Edge of the Statistical
Precipice": interquartile means and probabilities of improvement, with bootstrap intervals.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy.stats import trim_mean

from protorefine.experiments.compare.holding import (
    Goal,
    Hold,
    earliest_check,
    first_check,
    hold_status,
)
from protorefine.experiments.compare.jobs import BASELINES, OURS, Job, Result, Run

RESAMPLES = 2000
# Of two like algorithms, one wins on every seed once in 10 tries with three seeds each, once in
# 35 with four, and once in 126 with five.
SEEDS_TO_RANK = 5
Cost = Literal["steps", "cpu_seconds"]


class Estimate(NamedTuple):
    """A value and its 95% percentile bootstrap interval, which is NaN with a single seed."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Series:
    """The runs of one algorithm on one task."""

    runs: Sequence[Run]

    @property
    def job(self) -> Job:
        return self.runs[0].job

    @property
    def label(self) -> str:
        return self.job.algorithm.label

    @property
    def is_baseline(self) -> bool:
        return self.job.algorithm.family in BASELINES

    @property
    def is_ours(self) -> bool:
        return self.job.algorithm.family == OURS

    @property
    def learns(self) -> bool:
        return self.job.algorithm.learns

    @property
    def has_few_seeds(self) -> bool:
        return self.learns and len(self.results) < SEEDS_TO_RANK

    @property
    def results(self) -> list[Result]:
        """Of the runs that have ended, crashed or not."""
        return [run.result for run in self.runs if run.result is not None]

    @property
    def holds(self) -> list[Hold]:
        return [hold_status(self.job, result) for result in self.results]

    def measured(self, goal: Goal) -> bool:
        """A run that was stopped on first meeting the target says nothing about holding it."""
        return goal == "meet" or "not measured" not in self.holds

    def costs(self, cost: Cost, goal: Goal) -> np.ndarray:
        """Per ended run, the cost at the first check that met or held the target, or infinity."""
        target = self.job.task.target
        return np.array([cost_to_target(result, target, cost, goal) for result in self.results])

    def median_cost(self, cost: Cost, goal: Goal) -> float:
        return float(np.median(self.costs(cost, goal))) if self.results else math.inf

    def spent(self, cost: Cost) -> np.ndarray:
        """Per ended run, the cost at its last checkpoint."""
        return np.array([max(getattr(result, cost), default=0) for result in self.results])

    def least_median_cost(self, cost: Cost, goal: Goal) -> float:
        """What the median would be had each miss gone on to meet the target at every check."""
        target = self.job.task.target
        least = [
            getattr(result, cost)[earliest_check(result, target, goal)] if result.steps else 0
            for result in self.results
        ]
        return float(np.median(least)) if least else 0.0

    @property
    def finals(self) -> np.ndarray:
        """Per ended run, the final policy's mean return; minus infinity after a crash."""
        return np.array([np.mean(result.final_returns or -math.inf) for result in self.results])


def by_task(runs: Iterable[Run]) -> dict[str, list[Series]]:
    """Series by environment id: our agent, its controls, the baselines, then fixed policies."""
    grouped: dict[str, dict[str, list[Run]]] = {}
    for run in sorted(runs, key=_order):
        labels = grouped.setdefault(run.job.task.env.id, {})
        labels.setdefault(run.job.algorithm.label, []).append(run)
    return {env: list(map(Series, labels.values())) for env, labels in grouped.items()}


def _order(run: Run) -> tuple[str, bool, bool, bool, str, int]:
    algorithm = run.job.algorithm
    is_control = algorithm.label.partition(":")[0] != OURS
    env = run.job.task.env.id.casefold()
    kind = not algorithm.learns, algorithm.family != OURS, is_control
    return env, *kind, algorithm.label, run.job.seed


def cost_to_target(result: Result, target: float | None, cost: Cost, goal: Goal) -> float:
    check = first_check(result, target, goal)
    return math.inf if check is None else getattr(result, cost)[check]


def best_baseline(rivals: Iterable[Series], cost: Cost, goal: Goal) -> Series | None:
    """The cheapest of those that reached the goal, or failing that, of those that ran at all.

    One that did not measure the goal stands at the least that it could have cost.
    """

    def rank(series: Series) -> tuple[float, float]:
        least = series.least_median_cost(cost, goal)
        return series.median_cost(cost, goal) if series.measured(goal) else least, least

    ran = [one for one in rivals if one.is_baseline and one.least_median_cost(cost, goal)]
    return min(ran, key=rank, default=None)


def interquartile_mean(scores: np.ndarray) -> Estimate:
    """The mean of the scores without the lowest and the highest quarter."""
    resampled = trim_mean(_resample(scores, np.random.default_rng(0)), 0.25, axis=1)
    return _estimate(trim_mean(scores, 0.25), resampled, len(scores))


def probability_of_improvement(tasks: Sequence[tuple[np.ndarray, np.ndarray]]) -> Estimate:
    """P(X > Y) + P(X = Y) / 2 for a random run of each, averaged over the tasks' (X, Y).

    The bootstrap is stratified: it draws seeds within each task and algorithm.
    """
    rng = np.random.default_rng(0)
    value = np.mean([_wins(x, y) for x, y in tasks])
    resampled = np.mean([_wins(_resample(x, rng), _resample(y, rng)) for x, y in tasks], axis=0)
    return _estimate(value, resampled, min(min(len(x), len(y)) for x, y in tasks))


def _wins(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    x, y = x[..., :, None], y[..., None, :]
    return ((x > y).mean(axis=(-2, -1)) + (x >= y).mean(axis=(-2, -1))) / 2


def _resample(scores: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return rng.choice(scores, (RESAMPLES, len(scores)))


def _estimate(value: float, resampled: np.ndarray, seeds: int) -> Estimate:
    low, high = np.percentile(resampled, [2.5, 97.5]) if seeds > 1 else (math.nan, math.nan)
    return Estimate(float(value), float(low), float(high))

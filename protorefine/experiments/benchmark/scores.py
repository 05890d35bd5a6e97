"""Figures without units for one run, and paired differences between two sets of runs."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from protorefine.experiments.benchmark.tasks import BY_ID, Entry
from protorefine.experiments.compare.holding import later_checks, of_linear_policy
from protorefine.experiments.compare.jobs import Job, Result, Run, Study

LAPSE = 1.1  # a cost this many times the least before it is a lapse
LAPSES_FROM = 1000  # steps before which a policy is not expected to be steady


def cost_ratio(achieved: float, reference: float) -> float:
    """Our cost over the reference's, or for rewards the reference's over ours. Less is better."""
    if reference < 0:
        return max(achieved / reference, 0.0)
    return reference / achieved if achieved > 0 else math.inf


@dataclass(frozen=True)
class Trial:
    """A run of the benchmark that has ended, crashed or not."""

    entry: Entry
    job: Job
    study: Study
    result: Result

    @property
    def linear(self) -> Self:
        """The same run, judged by its linear policy."""
        return replace(self, result=of_linear_policy(self.result))

    @property
    def cpu_seconds(self) -> float:
        return max(self.result.cpu_seconds, default=0.0)

    @property
    def returns(self) -> list[float]:
        """One for each planned check. After an early end, the last stays, unless it crashed."""
        returns = self.result.returns
        rest = returns[-1] if self.result.error is None else -math.inf
        return returns + [rest] * (len(self.study.checks) - len(returns))

    @property
    def ratios(self) -> list[float]:
        """The cost ratio at each planned check, for a task with a reference."""
        reference = self.result.yardstick
        return [math.inf if reference is None else cost_ratio(x, reference) for x in self.returns]

    @property
    def score(self) -> float:
        """The mean over the checks of a figure that is 1 at the reference or the target.

        Against a reference it is 2 / (1 + cost ratio), which lies between 0 and 2. Against a
        target it is the share of the way there from random actions, between 0 and 1.
        """
        target, floor = self.job.task.target, self.result.yardstick
        if floor is None:  # it crashed before its first check
            return 0.0
        if target is None:
            return float(np.mean(2 / (1 + np.array(self.ratios))))
        return float(np.mean(np.clip((np.array(self.returns) - floor) / (target - floor), 0, 1)))

    @property
    def lapses(self) -> list[bool]:
        """For each check that follows a hold, or an earlier cost ratio, whether it fell back."""
        if self.job.task.target is not None:
            return [not met for met in later_checks(self.result, self.job.task.target)]
        reached = zip(self.result.steps, self.ratios, strict=False)
        ratios = [ratio for steps, ratio in reached if steps >= LAPSES_FROM]
        return [ratios[check] > LAPSE * min(ratios[:check]) for check in range(1, len(ratios))]


def trials_of(runs: Iterable[Run]) -> list[Trial]:
    """The runs that have ended, in the order of the benchmark's tasks."""
    trials = [
        Trial(BY_ID[run.job.task.env.id], run.job, run.job.study, run.result)
        for run in runs
        if run.result and run.job.study and run.job.task.env.id in BY_ID
    ]
    return sorted(trials, key=lambda one: (list(BY_ID).index(one.entry.env.id), one.job.seed))


class Pair(NamedTuple):
    new: Trial
    old: Trial

    @property
    def identical(self) -> bool:
        new, old = self.new.result, self.old.result
        return (new.returns, new.linear_returns) == (old.returns, old.linear_returns)


def protocol_of(job: Job) -> tuple[object, ...]:
    """What two runs must share to be a pair: the task, the seed, the episodes and the checks."""
    task, checks = job.task, job.study.checks if job.study else ()
    return task.env.id, job.seed, task.target, task.episodes, task.first_seed, *checks


def pair_up(new: Iterable[Trial], old: Iterable[Trial]) -> list[Pair]:
    """The runs that both have."""
    earlier = {protocol_of(trial.job): trial for trial in old}
    return [Pair(one, earlier[key]) for one in new if (key := protocol_of(one.job)) in earlier]


def mean_over_tasks(tasks: Sequence[Sequence[float]]) -> float:
    """Each task counts once, however many runs it has."""
    return float(np.mean([np.mean(values) for values in tasks]))


def margin(tasks: Sequence[Sequence[float]]) -> float:
    """Half the width of Student's 95% interval for `mean_over_tasks`; NaN for a single run.

    The runs are taken as independent draws, so the interval covers the spread between tasks as
    well as between seeds. A bootstrap would be far too narrow with two seeds.
    """
    from scipy.special import stdtrit  # the command line imports this module even for --help

    values = np.concatenate(tasks)
    weights = np.concatenate([np.full(len(runs), 1 / len(runs) / len(tasks)) for runs in tasks])
    if (count := len(values)) < 2:
        return math.nan
    variance = np.sum((weights * (values - weights @ values)) ** 2) * count / (count - 1)
    return float(stdtrit(count - 1, 0.975) * math.sqrt(variance))

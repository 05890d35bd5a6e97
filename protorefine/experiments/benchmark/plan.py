"""From a request for the benchmark to its jobs, with every mistake found before any starts."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import protorefine
from protorefine.experiments.benchmark.tasks import (
    FAMILIES,
    QUICK_ROBOT,
    ROBOTS,
    SMALL,
    THIRD_PARTY,
    Entry,
)
from protorefine.experiments.compare.holding import CHECKPOINT_RATIO, CHECKS_TO_HOLD, checkpoints
from protorefine.experiments.compare.jobs import OURS, Algorithm, Job, Study
from protorefine.experiments.compare.plan import make_task

TUNING_SEEDS = 100  # tuning starts here, and reported runs stay below
REPEATS = {FAMILIES: 10, SMALL: 10, ROBOTS: 5, THIRD_PARTY: 3}
QUICK_REPEATS = {FAMILIES: 2, SMALL: 2, ROBOTS: 1, THIRD_PARTY: 1}
# The steps at which a task with a reference is checked.
BUDGETS = (300, 1000, 2000, 3000, 5000, 10_000, 15_000, 20_000, 30_000)
REFERENCE_SEEDS = 20_000  # the first reset seed of such a task's scored episodes


@dataclass(frozen=True)
class Request:
    settings: Mapping[str, Any]
    quick: bool = False
    tuning: bool = False
    repeats: int | None = None

    @property
    def description(self) -> str:
        """What all runs in one folder must share."""
        seeds = "tuning seeds" if self.tuning else "reported seeds"
        changes = (f"{name}={json.dumps(value)}" for name, value in sorted(self.settings.items()))
        return ", ".join(["quick" if self.quick else "full", seeds, *changes])

    def seeds(self, entry: Entry) -> range:
        count = self.repeats or (QUICK_REPEATS if self.quick else REPEATS)[entry.group]
        if count > TUNING_SEEDS:
            raise ValueError(f"--repeats takes at most {TUNING_SEEDS}, not {count}.")
        first = TUNING_SEEDS if self.tuning else 0
        return range(first, first + count)


def plan(entries: Sequence[Entry], request: Request) -> tuple[list[Job], list[str]]:
    """The jobs, and a sentence on each task that is not installed."""
    jobs, skipped = [], []
    # The robots come first, so that no long run is left to end alone.
    for entry in sorted(entries, key=lambda entry: entry.group != ROBOTS):
        try:
            env = entry.env.make()
        except ValueError as error:
            skipped.append(f"Skipped {entry.name}: {error}")
            continue
        job = make_job(entry, request)
        with env:
            try:
                protorefine.PrototypeLSPI(env, seed=0, **job.algorithm.settings)
            except (ValueError, TypeError) as error:
                raise ValueError(f"--set does not suit {entry.name}: {error}") from error
        jobs += [replace(job, seed=seed) for seed in request.seeds(entry)]
    return jobs, skipped


def make_job(entry: Entry, request: Request) -> Job:
    """The task's job on seed 0."""
    task = make_task(entry.env, episodes=entry.episodes, final_episodes=0)
    task = replace(task, target=entry.target, numbered=entry.numbered)
    if entry.target is None:
        task = replace(task, first_seed=REFERENCE_SEEDS)
    elif request.quick and entry.group == ROBOTS:
        task = replace(task, episodes=math.ceil(entry.episodes / 2))
    settings = ({} if entry.gamma is None else {"gamma": entry.gamma}) | dict(request.settings)
    algorithm, study = Algorithm(OURS, OURS, settings, request.description), _study(entry, request)
    return Job(task, algorithm, 0, study.checks[-1], stop_at_target=False, study=study)


def _study(entry: Entry, request: Request) -> Study:
    # Each check forces a fit, so a robot's long run skips the early ones.
    first, steps = 500 if entry.group == ROBOTS and entry.steps > 10_000 else 0, entry.steps
    if request.quick:
        first, steps = entry.quick or QUICK_ROBOT
    if entry.target is None:
        return Study([budget for budget in BUDGETS if budget <= steps], has_reference=True)
    if not entry.stops or (request.quick and entry.group == ROBOTS):
        return Study([check for check in checkpoints(steps) if check >= first], has_reference=False)
    later = 1 if request.quick else 3
    # There is room for a hold that begins at the last moment, and for the checks after it.
    room = math.ceil(steps * CHECKPOINT_RATIO ** (CHECKS_TO_HOLD - 1 + later))
    checks = [check for check in checkpoints(room)[:-1] if check >= first]
    return Study(checks, has_reference=False, hold_by=steps, later_checks=later)

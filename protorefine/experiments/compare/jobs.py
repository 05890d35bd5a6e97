"""What a comparison is made of: jobs that say everything about a run, and their results.

All of it is plain data, so that it can go to another machine or into a JSON file.
"""

from dataclasses import dataclass, field, replace
from typing import Any

from protorefine.agents.baselines.catalogue import CATALOGUE
from protorefine.experiments.environments import EnvRecipe

OURS = "protorefine"
BASELINES = tuple(CATALOGUE)
RANDOM, CONTROLLER = "random", "controller"
CHECKPOINT_SEEDS = 10_000


@dataclass(frozen=True)
class Task:
    """An environment and how a policy is scored on it; the same for every algorithm."""

    env: EnvRecipe
    target: float | None
    exact: bool  # scored by the expected return from the transition table, not by episodes
    episodes: int  # at each checkpoint
    final_episodes: int  # with none, the last checkpoint's score is final
    max_episode_steps: int
    first_seed: int = CHECKPOINT_SEEDS  # of the episodes at every checkpoint
    numbered: bool = False  # a family: each run's seed is also the environment's `task`

    def for_seed(self, seed: int) -> "Task":
        if not self.numbered:
            return self
        return replace(self, env=replace(self.env, kwargs={**self.env.kwargs, "task": seed}))


@dataclass(frozen=True)
class Study:
    """What a job of the benchmark asks beyond a comparison's. Its linear policy is scored too."""

    checks: list[int]  # in place of the usual checkpoints
    has_reference: bool  # whether to score the environment's controller, or else random actions
    hold_by: int | None = None  # the last step at which a hold may begin; None never stops early
    later_checks: int = 0  # that follow a hold's three, to show whether it lapses


@dataclass(frozen=True)
class Algorithm:
    label: str  # as the user wrote it
    family: str  # OURS, RANDOM, CONTROLLER or one of BASELINES
    settings: dict[str, Any]
    origin: str  # where the settings come from, for the report

    @property
    def learns(self) -> bool:
        return self.family not in (RANDOM, CONTROLLER)


@dataclass(frozen=True)
class Job:
    task: Task
    algorithm: Algorithm
    seed: int
    steps: int
    stop_at_target: bool
    stop_when_held: bool = False
    max_cpu_seconds: float | None = None
    study: Study | None = None

    def __str__(self) -> str:
        return f"{self.task.env.id} {self.algorithm.label} seed {self.seed}"


@dataclass
class Result:
    """The first four lists have one entry per checkpoint; after a crash, for those reached.

    A policy that does not learn has a single checkpoint, at step 0.
    """

    steps: list[int] = field(default_factory=list)
    cpu_seconds: list[float] = field(default_factory=list)
    returns: list[float] = field(default_factory=list)
    training_returns: list[float | None] = field(default_factory=list)  # last 100 episodes
    final_returns: list[float] = field(default_factory=list)  # per fresh episode; one if exact
    capped: bool = False  # the step cap ended a scored episode
    error: str | None = None
    machine: dict[str, str] = field(default_factory=dict)
    # The rest is recorded for a `Study` alone. The lists have one entry per checkpoint.
    linear_returns: list[float | None] = field(default_factory=list)
    model_kinds: list[str | None] = field(default_factory=list)
    yardstick: float | None = None  # the return of the reference, or of random actions


@dataclass(frozen=True)
class Run:
    job: Job
    result: Result | None  # None until the job has ended

    @property
    def completed(self) -> bool:
        return self.result is not None and self.result.error is None

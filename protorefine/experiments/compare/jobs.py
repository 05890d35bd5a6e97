"""What a comparison is made of: jobs that say everything about a run, and their results.

All of it is plain data, so that it can go to another machine or into a JSON file.
"""

from dataclasses import dataclass, field
from typing import Any

from protorefine.agents.baselines.catalogue import CATALOGUE
from protorefine.experiments.environments import EnvRecipe

OURS = "protorefine"
BASELINES = tuple(CATALOGUE)
RANDOM, CONTROLLER = "random", "controller"


@dataclass(frozen=True)
class Task:
    """An environment and how a policy is scored on it; the same for every algorithm."""

    env: EnvRecipe
    target: float | None
    exact: bool  # scored by the expected return from the transition table, not by episodes
    episodes: int  # at each checkpoint
    final_episodes: int
    max_episode_steps: int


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


@dataclass(frozen=True)
class Run:
    job: Job
    result: Result | None  # None until the job has ended

    @property
    def completed(self) -> bool:
        return self.result is not None and self.result.error is None

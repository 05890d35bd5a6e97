"""One run under the protocol that every algorithm shares."""

import functools
import platform
import random
import traceback
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

import protorefine
from protorefine.agents.baselines.catalogue import CATALOGUE, RLTOOLS, SB3, SBX, rltools_versions
from protorefine.agents.baselines.fixed import Controller, RandomPolicy
from protorefine.agents.baselines.rltools_build import build_sac
from protorefine.agents.baselines.rltools_sac import Bridge, RLtoolsBaseline
from protorefine.experiments.compare.controllers import find_controller
from protorefine.experiments.compare.holding import checkpoints, first_check, is_settled
from protorefine.experiments.compare.jobs import OURS, RANDOM, Job, Result
from protorefine.experiments.compare.scoring import Scorer
from protorefine.experiments.compare.stopwatch import (
    Stopwatch,
    compiling_afresh,
    older_objects_frozen,
)
from protorefine.models.network.availability import jax_installed

WARM_UP_STEPS = 100


def run_job(job: Job) -> Result:
    """Train and score on one thread. A failure is recorded in the result, not raised.

    The job needs a process to itself: the clock and SB3's random generators are the process's.
    """
    result, job = Result(), replace(job, task=job.task.for_seed(job.seed))
    try:
        result.machine = _machine(job)
        (_train_and_score if job.algorithm.learns else _only_score)(job, result)
    except (Exception, SystemExit):
        result.error = traceback.format_exc()
    return result


def _only_score(job: Job, result: Result) -> None:
    # A controller that draws is likely to use these global generators.
    random.seed(job.seed)
    np.random.seed(job.seed)  # noqa: NPY002
    with job.task.env.make() as env:
        policy = (
            RandomPolicy(env, job.seed)
            if job.algorithm.family == RANDOM
            else Controller(find_controller(job.algorithm.settings["function"]), env)
        )
    with threadpool_limits(1), closing(Scorer(job.task)) as scorer:
        _record(result, 0, 0.0, scorer.checkpoint(policy), [])
        result.final_returns, result.capped = scorer.final(policy), scorer.capped


def _train_and_score(job: Job, result: Result) -> None:
    prepare = {OURS: _prepare_ours, RLTOOLS: _prepare_rltools}.get(job.algorithm.family)
    with threadpool_limits(1):
        build = (prepare or _prepare_sb3)(job)

    def reached(steps: int) -> bool:
        with stopwatch.paused():
            recent = [float(episode["r"]) for episode in agent.policy.ep_info_buffer]
            if job.study is None:
                score = scorer.checkpoint(agent.policy)
            else:
                score, linear = scorer.with_linear_policy(agent.policy)
                result.linear_returns.append(linear)
                result.model_kinds.append(agent.policy.model_kind)
            _record(result, steps, stopwatch.seconds, score, recent)
            return not _ends_early(job, result)

    # Again, since the limit holds only for the libraries loaded when it is set.
    with threadpool_limits(1), closing(Scorer(job.task)) as scorer, older_objects_frozen():
        if job.study is not None:
            result.yardstick = yardstick(job, scorer)
        stopwatch = Stopwatch()
        with compiling_afresh(), stopwatch.skipping_numba(), closing(build()) as agent:
            agent.train(job.study.checks if job.study else checkpoints(job.steps), reached)
            afresh = job.task.final_episodes > 0
            result.final_returns = scorer.final(agent.policy) if afresh else result.returns[-1:]
            result.capped = scorer.capped


def yardstick(job: Job, scorer: Scorer) -> float:
    """The score of the task's reference controller, or without one, of random actions."""
    if job.study is not None and job.study.has_reference:
        return scorer.reference()
    with job.task.env.make() as env:
        policy = RandomPolicy(env, seed=0)
    return scorer.checkpoint(policy)


def _record(result: Result, steps: int, seconds: float, score: float, recent: list[float]) -> None:
    result.steps.append(steps)
    result.cpu_seconds.append(round(seconds, 4))
    result.returns.append(score)
    result.training_returns.append(round(float(np.mean(recent)), 4) if recent else None)


def _ends_early(job: Job, result: Result) -> bool:
    return (
        (job.stop_at_target and first_check(result, job.task.target, "meet") is not None)
        or (job.stop_when_held and first_check(result, job.task.target, "hold") is not None)
        or (job.study is not None and is_settled(result, job.task.target, job.study))
        or (job.max_cpu_seconds is not None and result.cpu_seconds[-1] >= job.max_cpu_seconds)
    )


class _Ours:
    """Our agent, trained as a `Baseline` is."""

    def __init__(self, job: Job) -> None:
        from protorefine.agents.prototype_lspi import PrototypeLSPI

        self._env = job.task.env.make()
        self.policy = PrototypeLSPI(self._env, seed=job.seed, **job.algorithm.settings)

    def train(self, points: Sequence[int], reached: Callable[[int], bool]) -> None:
        for point in points:
            # Each call ends with a fit, which counts as the agent's own time.
            self.policy.learn(point - self.policy.num_timesteps, reset_num_timesteps=False)
            if not reached(point):
                return

    def close(self) -> None:
        self._env.close()


def _prepare_ours(job: Job) -> Callable[[], Any]:
    """Pay for imports, which are not charged, and return what builds the agent."""
    _warm_up()
    if job.steps > 2 * WARM_UP_STEPS or job.algorithm.settings.get("model") == "network":
        jax_installed()  # This imports JAX, for the networks that a longer run may turn to.
    return lambda: _Ours(job)


@functools.cache
def _warm_up() -> None:
    """A throw-away agent makes the imports that wait for a process's first fit."""
    protorefine.PrototypeLSPI("CartPole-v1", seed=0).learn(WARM_UP_STEPS)


def _prepare_sb3(job: Job) -> Callable[[], Any]:
    """The same for a baseline, by a throw-away model: a first update imports much of torch."""
    import torch

    from protorefine.agents.baselines.algorithms import make_baseline, warm_up_settings

    family, settings, make = job.algorithm.family, job.algorithm.settings, job.task.env.make
    torch.set_num_threads(1)
    steps = 16 * settings.get("n_envs", 1)
    brief = warm_up_settings(family, settings)
    with closing(make_baseline(family, brief, make, 0, steps)) as model:
        model.train([steps], lambda _: True)
    return lambda: make_baseline(family, settings, make, job.seed, job.steps)


def _prepare_rltools(job: Job) -> Callable[[], Any]:
    """Compile its C++, which is not charged: like Numba's, it is cached on disk."""
    settings, make = job.algorithm.settings, job.task.env.make
    with closing(Bridge(make(), job.seed)) as env:
        build_sac(env, settings)
    return lambda: RLtoolsBaseline(settings, make, job.seed)


def _machine(job: Job) -> dict[str, str]:
    libraries = ["numba"] if job.algorithm.family == OURS else []
    if job.algorithm.family == RLTOOLS:
        libraries = list(rltools_versions())
    elif entry := CATALOGUE.get(job.algorithm.family):
        libraries = [SB3, entry.package, "jax" if entry.package == SBX else "torch"]
    own = {OURS: protorefine.__version__} if job.algorithm.family == OURS else {}
    versions = {name: version(name) for name in ["gymnasium", "numpy", *libraries]}
    return {"cpu": _processor(), "python": platform.python_version()} | own | versions


def _processor() -> str:
    # On Linux `platform.processor` gives the architecture at most.
    described = Path("/proc/cpuinfo")
    lines = described.read_text().splitlines() if described.exists() else []
    models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return models[0] if models else platform.processor() or platform.machine()

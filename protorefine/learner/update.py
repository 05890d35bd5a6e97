"""The whole algorithm: one fit, from the replay buffer to a policy."""

import time
from dataclasses import dataclass, replace

import numpy as np

from protorefine.config import Config
from protorefine.learner.buffer import ReplayBuffer
from protorefine.learner.changes import Regimes, current_samples, detect_change
from protorefine.learner.fit import Fit
from protorefine.learner.fitting import average_fits, fit_model, fit_policy
from protorefine.learner.offline import keep_near_behaviour, mostly_offline
from protorefine.learner.report import FitReport, held_out_errors
from protorefine.learner.selection import Selection, select_model
from protorefine.learner.simplification import for_held_actions, narrowed
from protorefine.learner.training_data import prepared
from protorefine.models.goals.relabelling import GoalTask


@dataclass(frozen=True)
class State:
    """What one fit hands to the next. A fit that fails or is interrupted leaves it as it was."""

    fit: Fit | None = None
    fitted_at: int = 0  # The fit has seen the samples before this step.
    selection: Selection = Selection()
    regimes: Regimes = Regimes()


def update(
    state: State,
    buffer: ReplayBuffer,
    config: Config,
    rng: np.random.Generator,
    task: GoalTask | None = None,
) -> tuple[State, FitReport]:
    """Estimate a model, refine features in it, and solve for a policy that is linear in them.

    `task` is given if the environment has goals and a reward function for them.
    """
    began, layout, buffer = time.process_time(), buffer.layout, prepared(buffer, task)
    unseen = buffer.since(state.fitted_at)
    errors = held_out_errors(state.fit, unseen)

    # 1. Take the samples that describe the environment as it now is.
    regimes = detect_change(state.regimes, state.fit, buffer, len(unseen), task, config, rng)
    samples = current_samples(buffer, regimes, state.selection.kind, config, rng)
    n_new = int(regimes.is_current(buffer.steps[buffer.row(state.fitted_at) :]).sum())
    if offline := mostly_offline(buffer, samples, config):
        samples = samples if task else narrowed(layout, samples, config)  # if the log is very wide

    # 2. Choose the kind of model, and decide whether to go on from the previous fit.
    previous = state.fit if _same_task(state, regimes, task) else None
    selection = select_model(state.selection, layout, samples, n_new, previous, task, config, rng)
    start, repeats = _warm_start(previous, selection.kind, len(samples), n_new, config)
    if offline and not task and selection.kind == "kernel":
        config = for_held_actions(layout, samples, config, rng)  # if the log is a step test

    # 3. Estimate the model. In it, refine the features and iterate the policy on them.
    fit = start
    for _ in range(repeats):
        model = fit_model(selection.kind, layout, samples, fit, task, config, rng)
        fit, metrics = fit_policy(model, samples, fit, task, config, rng)
    assert fit is not None

    # 4. Keep near a log's behaviour policy or, with networks, average with the earlier policies.
    log = None
    if offline:
        fit, log = keep_near_behaviour(fit, layout, samples, rng)
    elif start:
        n_current = min(len(samples), regimes.current_steps(buffer))
        fit = average_fits(fit, start, samples, n_current, n_new, rng)

    seconds = time.process_time() - began
    report = FitReport(len(buffer), *metrics, *errors, seconds, log)
    return State(replace(fit, offline=offline), buffer.added, selection, regimes), report


def _same_task(state: State, regimes: Regimes, task: GoalTask | None) -> bool:
    """Whether the previous fit was made for the present rewards, dynamics and use of goals."""
    since = regimes.followed_from
    # The second test catches a call of `forget_rewards` since the last fit.
    changed = since != state.regimes.followed_from or 0 < since >= state.fitted_at
    return bool(state.fit and not changed and (task is None) == (state.fit.goal is None))


def _warm_start(
    previous: Fit | None, kind: str, n_samples: int, n_new: int, config: Config
) -> tuple[Fit | None, int]:
    """The fit to go on from, and how many times in a row to fit."""
    schedule, n_old = config.schedule(kind), n_samples - n_new
    # Networks that were fitted before `first_fit` are overfitted, so they start afresh.
    premature = kind == "network" and n_new > 0 and n_old < schedule.first_fit
    if previous is None or previous.kind != kind or premature:
        previous, n_old = None, 0
    doubled = n_samples > 2 * max(n_old, schedule.first_fit)
    return previous, max(schedule.repeats, 1) if doubled else 1

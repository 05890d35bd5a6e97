"""The whole algorithm: one fit, from the replay buffer to a policy."""

import time
from dataclasses import dataclass, replace

import numpy as np

from protorefine.config import Config
from protorefine.learner.buffer import ReplayBuffer
from protorefine.learner.changes import ChangePoints, current_samples, detect_change
from protorefine.learner.fit import Fit
from protorefine.learner.fitting import average_fits, fit_model, fit_policy
from protorefine.learner.offline import keep_near_behaviour, mostly_offline
from protorefine.learner.report import FitReport, held_out_errors
from protorefine.learner.selection import Selection, select_model
from protorefine.learner.simplification import for_held_actions, narrowed
from protorefine.models.goals.relabelling import GoalTask


@dataclass(frozen=True)
class State:
    """What one fit hands to the next. A fit that fails or is interrupted leaves it as it was."""

    fit: Fit | None = None
    fitted_at: int = 0  # The fit has seen the samples before this step.
    selection: Selection = Selection()
    changes: ChangePoints = ChangePoints()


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
    began, layout, new = time.process_time(), buffer.layout, buffer.since(state.fitted_at)
    errors = held_out_errors(state.fit, new)

    # 1. Keep the samples that still describe the environment.
    changes = detect_change(state.changes, state.fit, buffer, len(new), task, config, rng)
    samples = current_samples(buffer, changes, state.selection.kind, task, config, rng)
    n_new = min(len(new), len(samples))
    offline = mostly_offline(buffer, samples, config)
    samples = narrowed(layout, samples, config) if offline and not task else samples

    # 2. Choose the kind of model, and decide whether to go on from the previous fit.
    previous = state.fit if _same_task(state, changes, task) else None
    selection = select_model(state.selection, layout, samples, n_new, previous, task, config, rng)
    fit, repeats = _warm_start(previous, selection.kind, len(samples), n_new, config)
    previous = fit
    if offline and not task and selection.kind == "kernel":
        config = for_held_actions(layout, samples, config, rng)

    # 3. Estimate the model. In it, refine the features and iterate the policy on them.
    for _ in range(repeats):
        model = fit_model(selection.kind, layout, samples, fit, task, config, rng)
        fit, metrics = fit_policy(model, samples, fit, task, config, rng)
    assert fit is not None

    # 4. Keep near a log's behaviour policy, or else average the policy with the earlier ones.
    log = None
    if offline:
        fit, log = keep_near_behaviour(fit, layout, samples, rng)
    elif previous:
        n_current = min(len(samples), buffer.added - changes.rewards_from)
        fit = average_fits(fit, previous, samples, n_current, n_new, rng)

    seconds = time.process_time() - began
    report = FitReport(len(buffer), *metrics, *errors, seconds, log)
    return State(replace(fit, offline=offline), buffer.added, selection, changes), report


def _same_task(state: State, changes: ChangePoints, task: GoalTask | None) -> bool:
    """Whether the previous fit was made for the present rewards, dynamics and use of goals."""
    changed = changes != state.changes or 0 < changes.rewards_from >= state.fitted_at
    return bool(state.fit and not changed and (task is None) == (state.fit.goal is None))


def _warm_start(
    previous: Fit | None, kind: str, n_samples: int, n_new: int, config: Config
) -> tuple[Fit | None, int]:
    """The fit to go on from, and how many times in a row to fit."""
    schedule, n_old = config.schedule(kind), n_samples - n_new
    # Networks that a short `learn` has forced on few samples are overfitted, so they start afresh.
    premature = kind == "network" and n_new > 0 and n_old < schedule.first_fit
    if previous is None or previous.kind != kind or premature:
        previous, n_old = None, 0
    doubled = n_samples > 2 * max(n_old, schedule.first_fit)
    return previous, max(schedule.repeats, 1) if doubled else 1

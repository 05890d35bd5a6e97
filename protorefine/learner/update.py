"""The whole algorithm: one fit, from the replay buffer to a policy."""

import time
from dataclasses import dataclass, replace

import numpy as np

from protorefine.config import Config
from protorefine.learner.buffer import ReplayBuffer
from protorefine.learner.changes import Regimes, current_samples, detect_change
from protorefine.learner.fit import Fit
from protorefine.learner.fitting import fit_model, fit_policy, fit_side_by_side, with_better_policy
from protorefine.learner.memory import NO_MEMORY, Memory
from protorefine.learner.memory_choice import asked_depths, helpful_depths
from protorefine.learner.offline import keep_near_behaviour, mostly_offline
from protorefine.learner.report import FitReport, held_out_errors
from protorefine.learner.selection import Selection, fixed_kind, select_model, suits_counting
from protorefine.learner.simplification import for_held_actions, narrowed
from protorefine.learner.training_data import config_for, prepared
from protorefine.models.goals.relabelling import GoalTask


@dataclass(frozen=True)
class State:
    """What one fit hands to the next. A fit that fails or is interrupted leaves it as it was."""

    fit: Fit | None = None
    fitted_at: int = 0  # The fit has seen the samples before this step.
    selection: Selection = Selection()
    regimes: Regimes = Regimes()
    depths: tuple[int, ...] = ()  # The memory's, which outlast a fit that is dropped.
    memory_chosen_at: int = 0  # The steps that had been taken at the last choice of them.

    @property
    def memory(self) -> Memory:
        return self.fit.memory if self.fit else NO_MEMORY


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
    config = config_for(buffer, config)
    began, observed = time.process_time(), prepared(buffer, task)
    buffer = state.memory.widened(observed)
    unseen = buffer.since(state.fitted_at)
    errors = held_out_errors(state.fit, unseen)

    # 1. Take the samples that describe the environment as it now is, with the past that helps.
    regimes = detect_change(state.regimes, state.fit, buffer, len(unseen), task, config, rng)
    memory, chosen_at = next_memory(replace(state, regimes=regimes), observed, task, config)
    layout = (buffer := memory.widened(observed)).layout
    samples = current_samples(buffer, regimes, state.selection.kind, config, rng)
    n_new = int(regimes.is_current(buffer.steps[buffer.row(state.fitted_at) :]).sum())
    if offline := mostly_offline(buffer, samples, config):
        samples = samples if task else narrowed(layout, samples, config)  # if the log is very wide

    # 2. Choose the kind of model, and decide whether to go on from the previous fit.
    previous = state.fit if _same_task(state, regimes, memory, task) else None
    selection = select_model(state.selection, layout, samples, n_new, previous, task, config, rng)
    start, repeats = _warm_start(previous, selection.kind, len(samples), n_new, config)
    if offline and not task and selection.kind == "kernel":
        config = for_held_actions(layout, samples, config, rng)  # if the log is a step test

    # 3. Estimate the model. In it, refine the features and iterate the policy on them.
    incumbent = fit = start or _transferable(previous, selection.kind)
    logged = offline or buffer.offline[buffer.row(state.fitted_at) :].any()
    overlap = config.hardware.cores > 1 and repeats == 1 and not (task or logged)
    for _ in range(repeats):
        if overlap and start and start.kind == "network":
            fit, metrics = fit_side_by_side(layout, samples, start, config, rng)
        else:
            model = fit_model(selection.kind, layout, samples, start, task, config, rng)
            fit, metrics = fit_policy(model, samples, fit, task, config, rng)
        start = fit
    assert fit is not None

    # 4. Keep near a log's behaviour policy, or else keep the policy in use if the new one is worse.
    log = None
    if offline:
        fit, log = keep_near_behaviour(fit, layout, samples, rng)
    elif incumbent:
        fit = with_better_policy(fit, incumbent, samples, rng)

    seconds = time.process_time() - began
    report = FitReport(len(observed), *metrics, *errors, seconds, log)
    fit = replace(fit, offline=offline, memory=memory)
    return State(fit, buffer.added, selection, regimes, tuple(memory.depths), chosen_at), report


def next_memory(
    state: State, buffer: ReplayBuffer, task: GoalTask | None, config: Config
) -> tuple[Memory, int]:
    """The next fit's memory, and when its window was chosen. "auto" skips goals and counts."""
    depths, chosen_at = np.array(state.depths, np.int64), state.memory_chosen_at
    if any(state.regimes.differs):  # Other dynamics may have had another past.
        buffer = buffer.taken(state.regimes.at(buffer.steps) != "dynamics")
    grown = buffer.added >= config.memory.growth * chosen_at
    due = grown or state.regimes.followed_from > chosen_at
    if isinstance(length := config.settings.memory, int):
        if due or not depths.any():
            depths, chosen_at = asked_depths(buffer, depths, length, config.memory), buffer.added
    elif task or (not state.memory.length and _counted(state.selection, buffer, config)):
        depths = depths[:0]
    elif due:
        depths, chosen_at = helpful_depths(buffer, depths, config.memory), buffer.added
    return Memory.fit(buffer, depths), chosen_at


def _counted(selection: Selection, buffer: ReplayBuffer, config: Config) -> bool:
    """Whether the counts model is in use or, before the first fit, is going to be."""
    layout, settings = buffer.layout, config.settings
    if kind := fixed_kind(layout, settings) or selection.kind:
        return kind == "counts"
    return layout.discrete and suits_counting(layout, buffer.samples, settings.max_states)


def _same_task(state: State, regimes: Regimes, memory: Memory, task: GoalTask | None) -> bool:
    """Whether the previous fit was made for the present rewards, dynamics, window and goals."""
    since = regimes.followed_from
    # The second test catches a call of `forget_rewards` since the last fit.
    changed = since != state.regimes.followed_from or 0 < since >= state.fitted_at
    changed |= tuple(memory.depths) != state.depths
    return bool(state.fit and not changed and (task is None) == (state.fit.goal is None))


def _transferable(previous: Fit | None, kind: str) -> Fit | None:
    """The previous fit if its policy can serve in the other kind of world model."""
    return previous if previous and {previous.kind, kind} == {"kernel", "network"} else None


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

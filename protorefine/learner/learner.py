"""What the agent drives: `add` samples, `update` when a fit is due, and `act` or `explore`.

It works on flat observations and actions, and knows nothing of Gymnasium.
"""

import warnings
from dataclasses import replace

import numpy as np

from protorefine.config import Config
from protorefine.data.samples import Samples
from protorefine.learner.buffer import ReplayBuffer, least_crowded, stretches
from protorefine.learner.count_exploration import CountExplorer
from protorefine.learner.exploration import EpsilonGreedy, Explorer, explorer_for
from protorefine.learner.fit import Controller
from protorefine.learner.goal_check import UnusableReward, check_rewards
from protorefine.learner.memory import Memory, RunningEpisodes
from protorefine.learner.report import FitReport
from protorefine.learner.selection import first_kind, fixed_kind
from protorefine.learner.training_data import prepared
from protorefine.learner.update import State, next_memory, update
from protorefine.models.actions import Actions, best_allowed, snapped
from protorefine.models.goals.relabelling import GoalTask

_NUMERICAL_ERRORS = FloatingPointError, np.linalg.LinAlgError


class Learner:
    def __init__(self, buffer: ReplayBuffer, config: Config, rng: np.random.Generator) -> None:
        self.buffer, self.config, self.rng = buffer, config, rng
        self.layout, self.actions = buffer.layout, Actions(buffer.layout)
        self.state = State()
        self.report: FitReport | None = None
        self.loaded: Controller | None = None  # A policy of format 1, which acts until a fit.
        self.goal_problem: str | None = None
        self._explorer: Explorer | None = None
        self._running = RunningEpisodes()
        self.set_task(None)

    @property
    def controller(self) -> Controller | None:
        return self.state.fit or self.loaded

    @property
    def memory(self) -> Memory:
        return self.state.memory

    @property
    def stale(self) -> bool:
        """Whether some samples are newer than the last fit."""
        return self.buffer.added > self.state.fitted_at

    @property
    def due(self) -> bool:
        config, state = self.config, self.state
        first = config.schedule(first_kind(self.layout, config.settings)).first_fit
        schedule = config.schedule(state.fit.kind if state.fit else "kernel")
        count = min(
            state.fitted_at, config.settings.max_samples, state.regimes.current_steps(self.buffer)
        )
        gap = min(max(schedule.growth * count, schedule.gap[0]), schedule.gap[1])
        gap = max(gap, schedule.min_growth * count)
        return self.buffer.added >= max(first, state.fitted_at + gap + 1)

    def add(
        self, samples: Samples, offline: bool = False, stepped: np.ndarray | None = None
    ) -> None:
        """Whole episodes or, with `stepped`, one step of those copies of the environment."""
        if stepped is None:
            self.buffer.add(samples, offline)
            self._explorer = None if self.memory.length else self._explorer
        else:
            if len(self._running.latest) != len(stepped):
                self._running = RunningEpisodes(len(stepped))
            first, previous = self.buffer.added, self._running.latest[stepped]
            self.buffer.add(samples, offline, np.where(samples.starts, -1, previous))
            samples = self._running.add(self.memory, samples, stepped, first)
        self.thin()
        if self._explorer is not None:
            self._explorer.add(samples)

    def thin(self) -> None:
        """Past `max_samples`, drop samples from the most crowded cells until a tenth is free.

        If the next fit will have a memory, whole stretches are dropped, so that windows survive.
        """
        if len(self.buffer) > (most := self.config.settings.max_samples):
            samples, fit = self.buffer.samples, self.state.fit
            states = self.memory.recall(samples.observations)
            states = fit.model.cells(states) if fit else states
            cells = np.column_stack([states, self.actions.cells(samples.actions)])
            groups, observed = None, prepared(self.buffer, None)
            if length := next_memory(self.state, observed, self._task, self.config)[0].length:
                steps = max(min(self.config.memory.stretch * length, most // 4), 2 * length)
                groups = stretches(self.buffer.previous_rows(), steps)
            rows = least_crowded(cells, 9 * most // 10, self.rng, groups)
            self.buffer, self._explorer = self.buffer.taken(rows), None

    def update(self) -> FitReport | None:
        """Fit to all samples kept. If the numbers fail, the last policy stays and this is None."""
        try:
            return self._update(self.state, self.buffer, self.config, self._task)
        except _NUMERICAL_ERRORS as error:
            self.state = replace(self.state, fitted_at=self.buffer.added)
            warnings.warn(
                f"The fit to {len(self.buffer):,} samples failed ({error}), so the agent keeps "
                "its last good policy. Look for huge observations or rewards.",
                RuntimeWarning,
                stacklevel=2,
            )
            return None

    def replan(self, gamma: float | None = None, rewards: np.ndarray | None = None) -> None:
        """Fit afresh for another discount or other rewards, which then replace the old ones."""
        state, buffer, config, task = self.state, self.buffer, self.config, self._task
        if gamma is not None:
            config = replace(config, settings=replace(config.settings, gamma=gamma))
        if rewards is not None:
            regimes = state.regimes.with_rewards_recomputed()
            state, buffer, task = (
                replace(state, regimes=regimes),
                buffer.with_samples(replace(buffer.samples, rewards=rewards)),
                None,
            )
        try:
            self._update(replace(state, fit=None), buffer, config, task)
        except _NUMERICAL_ERRORS as error:
            raise ValueError(f"replan failed ({error}); the agent is as it was.") from error
        if rewards is not None and self._task and not self._task.exact:
            self.set_task(None)  # A saved fit of the reward function is of the old rewards.

    def reconfigure(self, config: Config) -> None:
        """Take other settings. Unless only `lookahead` differs, the samples are fitted afresh."""
        lookahead = self.config.settings.lookahead
        same = (
            replace(config, settings=replace(config.settings, lookahead=lookahead)) == self.config
        )
        depths = self.state.depths if config.settings.memory == self.config.settings.memory else ()
        self.config = config
        if not same:
            self.state = State(regimes=self.state.regimes, depths=depths)
            self.loaded, self.report = None, None
            self.thin()
            if len(self.buffer):
                self.replan()

    def act(self, observations: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        """The observations come with their windows, from `memory.recall`."""
        if self.controller:
            return self.controller.act(observations, masks, self.config.settings.lookahead)
        if self.actions.continuous:
            return self.actions.applied(np.zeros((len(observations), self.layout.action_dims)))
        return self.actions.grid[best_allowed(np.zeros((len(observations), 1)), masks)]

    def explore(
        self, observations: np.ndarray, masks: np.ndarray | None, starts: np.ndarray
    ) -> np.ndarray:
        """An action for each copy of the environment. `starts` marks episodes' first steps."""
        self._explorer = self._explorer or self._new_explorer()
        wide = self._running.recall(self.memory, observations, starts)
        return snapped(self._explorer.act(wide, masks, self.rng), self.layout.choices)

    def set_task(self, task: GoalTask | None) -> None:
        """The goals and the reward function that later samples will come with, if any."""
        self._task, self._task_from = task, self.buffer.added

    def forget_rewards(self) -> None:
        regimes = self.state.regimes.with_new_rewards(self.buffer.added)
        self.state, self._explorer = replace(self.state, regimes=regimes), None

    def _update(
        self, state: State, buffer: ReplayBuffer, config: Config, task: GoalTask | None
    ) -> FitReport:
        """With the goal's reward function if it can be trusted, and otherwise without it."""
        if not len(buffer):
            raise ValueError("There are no samples to fit yet. Call learn or fit with data first.")
        kind, problem = fixed_kind(self.layout, config.settings), None
        if kind == "counts" or (not kind and self.layout.discrete and not self.actions.continuous):
            task = None  # Counts do not generalise to other goals.
        if config.settings.memory not in ("auto", 0):
            task = None  # A window that led toward one goal would not have led toward another.
        try:
            if task:
                current = state.regimes.current(buffer) or buffer.samples
                since_given = buffer.since(max(self._task_from, state.regimes.followed_from))
                check_rewards(task, since_given or current)
            updated, report = update(state, buffer, config, self.rng, task)
        except UnusableReward as error:
            (updated, report), problem = update(state, buffer, config, self.rng), error.advice()

        news = [problem] if problem and not self.goal_problem else []
        news += [new for new in updated.regimes.messages if new not in state.regimes.messages]
        self.state, self.buffer, self.config, self.report = updated, buffer, config, report
        self.loaded, self._explorer, self.goal_problem = None, None, problem
        for message in news:
            warnings.warn(message, stacklevel=4)
        return report

    def _new_explorer(self) -> Explorer:
        regimes, buffer = self.state.regimes, self.memory.widened(self.buffer)
        samples = regimes.current(buffer)
        if self.state.fit and len(samples):
            steps = regimes.current_steps(buffer)
            return explorer_for(self.state.fit, buffer.layout, samples, steps)
        if self.layout.discrete and not self.controller:
            return CountExplorer(self.layout, self.buffer.samples, np.zeros(1), self.config)
        return EpsilonGreedy(self.actions, self.controller)

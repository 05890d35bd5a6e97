"""What the agent drives: `add` samples, `update` when a fit is due, and `act` or `explore`.

It works on flat observations and actions, and knows nothing of Gymnasium.
"""

import warnings
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from protorefine.config import Config
from protorefine.data.samples import Samples
from protorefine.learner.band import WHOLE_RANGE, Band
from protorefine.learner.buffer import ReplayBuffer, least_crowded, stretches
from protorefine.learner.caution import Caution, Errors, logged_width
from protorefine.learner.count_exploration import CountExplorer
from protorefine.learner.exploration import (
    DitherExplorer,
    EpsilonGreedy,
    Explorer,
    NoveltyExplorer,
    explorer_for,
)
from protorefine.learner.fit import Controller
from protorefine.learner.goal_check import UnusableReward, check_rewards
from protorefine.learner.memory import Memory, RunningEpisodes
from protorefine.learner.report import FitReport
from protorefine.learner.selection import first_kind, fixed_kind
from protorefine.learner.takeover import shows_gain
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
        self.band: Band | None = None  # With a baseline, actions are outputs as it defines them.
        self.caution = Caution()
        self._explorer: Explorer | None = None
        self._usual: Errors | None = None  # The model's on its own samples, while it is on trial.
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
        return self.buffer.added >= max(self._first_fit, self.state.fitted_at + self.gap + 1)

    @property
    def gap(self) -> float:
        """The steps from the last fit to the next."""
        config, state = self.config, self.state
        schedule = config.schedule(state.fit.kind if state.fit else "kernel")
        count = min(
            state.fitted_at, config.settings.max_samples, state.regimes.current_steps(self.buffer)
        )
        gap = min(max(schedule.growth * count, schedule.gap[0]), schedule.gap[1])
        return max(gap, schedule.min_growth * count)

    @cached_property
    def _first_fit(self) -> int:
        return self.config.schedule(first_kind(self.layout, self.config.settings)).first_fit

    def add(
        self,
        samples: Samples,
        offline: bool = False,
        stepped: np.ndarray | None = None,
        thin: bool = True,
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
        if offline and (width := self.caution.width) is not None:
            # A log that is too small to set the width must not lift the limit that holds.
            kept = np.minimum(width, self._width_without_log())
            self.caution.width, self._explorer = None if self.buffer.mostly_logged else kept, None
        if thin:
            self.thin()
        if self._explorer is not None:
            self._explorer.add(samples)
            if self._usual and self.state.fit and self.caution.narrow:
                self.caution.add(samples, self.state.fit, self._usual)

    def thin(self) -> None:
        """Past `max_samples`, drop samples from the most crowded cells until a tenth is free.

        If the next fit will have a memory, whole stretches are dropped, so that windows survive.
        """
        if len(self.buffer) > (most := self.config.settings.max_samples):
            samples, fit = self.buffer.samples, self.state.fit
            states = self.memory.recall(samples.observations)
            states = fit.model.cells(states) if fit else states
            cells = np.column_stack([states, self.actions.cells(samples.actions)])
            groups = None
            if length := self._length_to_keep():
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
        vars(self).pop("_first_fit", None)
        if not same:
            self.state = State(regimes=self.state.regimes, depths=depths)
            self.loaded, self.report = None, None
            self.thin()
            if len(self.buffer):
                self.replan()

    def rescale(self, band: Band) -> None:
        """Take another limit on the deviation, and fit afresh to the samples in its units."""
        assert self.band is not None
        samples = self.buffer.samples
        rows = samples.observations
        actions = band.outputs(rows, self.band.actions(rows, samples.actions))
        self.buffer, self.band = self.buffer.with_samples(replace(samples, actions=actions)), band
        self.state = State(regimes=self.state.regimes, depths=self.state.depths)
        self.report, self._explorer, self.caution.width = None, None, None
        if len(self.buffer):
            self.replan()

    def act(self, observations: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        """The observations come with their windows, from `memory.recall`."""
        if (band := self.band) is None:
            return self._planned(observations, masks)
        if band.follows and masks is None:
            return band.idle(observations)
        return band.limited(observations, self._planned(observations, masks), masks)

    def explore(
        self,
        observations: np.ndarray,
        masks: np.ndarray | None,
        starts: np.ndarray,
        resetting: np.ndarray | None = None,
    ) -> np.ndarray:
        """An action for each copy of the environment. `starts` marks episodes' first steps."""
        if self._explorer is None or self.caution.width is None:
            self._explorer = self._new_explorer()
        caution = self.caution
        wide = self._running.recall(self.memory, observations, starts)
        if not caution.factor:
            tried = self.act(wide, masks)
        else:
            tried = self._explorer.act(wide, masks, self.rng)
            if caution.factor != 1 or caution.narrow:
                greedy = self.act(wide, masks)
                tried = caution.restrained(tried, greedy, self.actions, masks, self.rng)
        tried = snapped(tried, self.layout.choices)
        return caution.in_band(self.band, wide, tried, masks, resetting) if self.band else tried

    def prepare(self) -> None:
        """Do now the slow work that `due` and `explore` would do at their next call."""
        self._explorer, _ = self._explorer or self._new_explorer(), self._first_fit
        if isinstance(self._explorer, NoveltyExplorer):
            _ = self._explorer.values

    def snapshot(self) -> Self:
        """A copy with the samples so far. It is whole even if another thread is adding one."""
        other = copy(self)
        other.buffer = copy(other.buffer).taken(slice(None))
        other.caution, other._explorer = copy(other.caution), None
        other._running = RunningEpisodes()
        other.caution.forget_steps()
        return other

    def adopt(self, other: "Learner") -> None:
        """Take the fit and the thinning that a snapshot has had, and keep all later samples."""
        buffer, explorer = other.buffer, other._explorer
        buffer.catch_up(self.buffer)
        later = buffer.since(other.state.fitted_at)
        if isinstance(explorer, CountExplorer) and len(later) and not other.memory.length:
            explorer.add(later)
        self.caution.forget_steps()
        self._explorer, self._usual = explorer, other._usual
        vars(self).update(
            buffer=buffer,
            state=other.state,
            band=other.band,
            report=other.report,
            loaded=other.loaded,
        )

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
        if config.settings.memory not in ("auto", 0) or self.band:
            task = None  # A window or a baseline that led toward one goal would not toward another.
        try:
            if task:
                current = state.regimes.current(buffer) or buffer.samples
                since_given = buffer.since(max(self._task_from, state.regimes.followed_from))
                check_rewards(task, since_given or current)
            updated, report = update(state, buffer, config, self.rng, task)
        except UnusableReward as error:
            (updated, report), problem = update(state, buffer, config, self.rng), error.advice()

        band = self.band and self._judged(self.band, updated, buffer, report)
        news = [problem] if problem and not self.goal_problem else []
        news += [new for new in updated.regimes.messages if new not in state.regimes.messages]
        # One call sets them all, so that neither Ctrl-C nor a `snapshot` can come between them.
        vars(self).update(
            state=updated,
            buffer=buffer,
            config=config,
            report=report,
            band=band,
            loaded=None,
            _explorer=None,
            goal_problem=problem,
        )
        for message in news:
            warnings.warn(message, stacklevel=4)
        return report

    def _judged(self, band: Band, state: State, buffer: ReplayBuffer, report: FitReport) -> Band:
        """The band, which says whether the baseline leads after this fit."""
        assert state.fit is not None
        if report.log and report.log.doubt:
            return replace(band, follows=True)
        # A policy that starts afresh has to prove itself afresh.
        goes_on = self.state.fit and state.regimes.followed_from <= self.state.fitted_at
        band = replace(band, follows=band.follows or not goes_on)
        wide = state.memory.widened(prepared(buffer, None))
        gains = shows_gain(state.fit, band, wide.layout, state.regimes.current(wide), self.rng)
        return replace(band, follows=not gains)

    def _length_to_keep(self) -> int:
        """The longest window that the next fit may read."""
        if isinstance(asked := self.config.settings.memory, int):
            return asked
        # Later steps will follow one another, but a large log is the only one to choose from.
        if 2 * self.buffer.row(self.state.fitted_at) >= len(self.buffer):
            return self.memory.length
        observed = prepared(self.buffer, None)
        return next_memory(self.state, observed, self._task, self.config)[0].length

    def _planned(self, observations: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        if self.controller:
            return self.controller.act(observations, masks, self.config.settings.lookahead)
        if self.actions.continuous:
            return self.actions.applied(np.zeros((len(observations), self.layout.action_dims)))
        return self.actions.grid[best_allowed(np.zeros((len(observations), 1)), masks)]

    def _new_explorer(self) -> Explorer:
        regimes, buffer = self.state.regimes, self.memory.widened(self.buffer)
        samples, fit, caution = regimes.current(buffer), self.state.fit, self.caution
        if caution.width is None:
            caution.width = self._first_width(buffer)
        caution.forget_steps()
        self._usual = Errors.usual(fit, samples) if fit and samples and caution.narrow else None
        if fit and self.band and fit.kind != "counts":
            return DitherExplorer(fit, self.band, regimes.current_steps(buffer))
        if fit and len(samples):
            steps, careful = regimes.current_steps(buffer), caution.narrow
            return explorer_for(fit, buffer.layout, samples, steps, careful)
        if self.layout.discrete and not self.controller:
            return CountExplorer(self.layout, self.buffer.samples, np.zeros(1), self.config)
        return EpsilonGreedy(self.actions, self.controller)

    def _first_width(self, wide: ReplayBuffer) -> np.ndarray:
        if self.state.fit and wide.mostly_logged:
            return logged_width(
                self.state.fit, wide.layout, wide.samples[wide.offline], self.config
            )
        return self._width_without_log()

    def _width_without_log(self) -> np.ndarray:
        band, first = self.band, self.config.safety.first_width
        if band is None:
            return np.full(max(self.layout.action_dims, 1), np.inf)
        if band.deviation is None:
            return np.array([first if self.caution.share is None else np.inf])
        return np.where(band.deviation < WHOLE_RANGE, np.inf, first)

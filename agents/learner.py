"""The learning loop's state: samples in, a model estimated, a policy and an explorer out.

It works on flat observations and actions, and knows nothing of Gymnasium.
"""

import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Self, cast

import numpy as np

from protorefine.agents.checkpoint.learner import Snapshot, from_arrays, to_arrays
from protorefine.agents.diagnosis.wild import without_wild
from protorefine.agents.exploration.counts import CountExplorer
from protorefine.agents.exploration.protocol import Explorer
from protorefine.agents.exploration.random import EpsilonGreedy
from protorefine.agents.fitting import fit_policy
from protorefine.agents.goals.function import UnusableReward
from protorefine.agents.goals.method import goals_of, with_goals, world_of
from protorefine.agents.goals.trust import GoalReward
from protorefine.agents.history import History
from protorefine.agents.methods import METHODS, Fitted
from protorefine.agents.replay import SampleStore, least_crowded
from protorefine.agents.reports import Explanation, FitReport
from protorefine.agents.settings import Settings
from protorefine.control.protocols import Policy
from protorefine.data.samples import Layout, Samples
from protorefine.maths.neighbours import build_index, nearest
from protorefine.models.actions import MAX_GRID_AXES, Actions, best_allowed
from protorefine.models.choice import Choice
from protorefine.models.goals.task import Goals
from protorefine.models.protocol import Model

_CHECKED_SAMPLES = 1000
_FEWEST_LOGGED = 100  # with fewer, nothing can be held out to judge the logger by


class Learner:
    def __init__(self, layout: Layout, settings: Settings, rng: np.random.Generator) -> None:
        self.layout, self.settings, self.rng = layout, settings, rng
        self.report: FitReport | None = None
        self._actions, self._store = Actions(layout), SampleStore(layout)
        self.policy: Policy | None = None
        self._fit_result: Fitted | None = None  # that policy, unless an old format gave it
        self._explorer: Explorer | None = None
        self.goal_reward = GoalReward()
        self._choice, self._history, self._logged = Choice(), History(), 0
        self._seen = self._fitted = 0  # samples ever added, and how many of them at the last fit

    @property
    def action_grid(self) -> np.ndarray:
        return self.policy.action_grid if self.policy else self._actions.grid

    @property
    def samples(self) -> Samples:
        return self._store.samples

    @property
    def stale(self) -> bool:
        return self._seen > self._fitted

    @property
    def changes(self) -> tuple[str, ...]:
        return self._history.changes

    @property
    def due(self) -> bool:
        many = self.layout.action_dims > MAX_GRID_AXES and self.settings.model == "auto"
        first = METHODS.get("network" if many else self.settings.model, METHODS["kernel"]).first
        method = METHODS[self._fit_result.kind if self._fit_result else "kernel"]
        gap = method.gap(min(self._fitted, self.settings.max_samples, self._current))
        return self._seen >= max(first, self._fitted + gap + 1)

    def add(self, samples: Samples, logged: bool = False) -> None:
        self._store.add(samples)
        self._logged += logged * len(samples)
        self._seen += len(samples)
        if len(self._store) > self.settings.max_samples:
            self._thin()
        elif self._explorer is not None:
            self._explorer.add(samples)

    def take_over(self, other: "Learner") -> None:
        """Start from another's samples, and from what it knew about them."""
        self._history, self.goal_reward = other._history, replace(other.goal_reward, since=0)
        self.add(other.samples)
        self._logged = other._logged * self._seen // max(other._seen, 1)

    def set_goals(self, goals: Goals | None) -> None:
        """Those of the environment that later samples will come from."""
        self.goal_reward = GoalReward(goals, exact=True, since=self._seen)

    def forget_rewards(self) -> None:
        self._history, self._explorer = replace(self._history, rewards_from=len(self._store)), None

    def explore(self, observations: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        self._explorer = self._explorer or self._new_explorer()
        return self._explorer.act(observations, masks, self.rng)

    def fit(self) -> FitReport | None:
        """Estimate the model from all samples kept, and solve it. None if the numbers failed."""
        try:
            return self._fit(self.samples, self.settings, self._fit_result, self._history)
        except (FloatingPointError, np.linalg.LinAlgError) as error:
            self._fitted = self._seen
            warnings.warn(
                f"The fit to {len(self.samples):,} samples failed ({error}), so the agent keeps "
                "its last good policy. Look for huge observations or rewards.",
                RuntimeWarning,
                stacklevel=2,
            )
            return None

    def replan(self, gamma: float | None = None, rewards: np.ndarray | None = None) -> FitReport:
        """Fit afresh for another discount or other rewards, which then replace the old."""
        settings = self.settings if gamma is None else replace(self.settings, gamma=gamma)
        samples = self.samples if rewards is None else replace(self.samples, rewards=rewards)
        history, fit = self._history, self._fit
        if rewards is not None:
            history, fit = replace(history, rewards_from=history.dynamics_from), self._fit_for
        try:
            report = fit(samples, settings, None, history)
        except (FloatingPointError, np.linalg.LinAlgError) as error:
            raise ValueError(f"replan failed ({error}); the agent is as it was.") from error
        if rewards is not None and not self.goal_reward.exact:
            self.goal_reward = GoalReward()  # a saved copy is of the old rewards
        self.settings = settings
        self._store.replace(samples)
        return report

    def act(self, observations: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        if self.policy:
            return self.policy.act(observations, masks, self.settings.lookahead)
        if self._actions.continuous:
            return np.zeros((len(observations), self.layout.action_dims))
        return self._actions.grid[best_allowed(self.q_values(observations), masks)]

    def q_values(self, observations: np.ndarray, actions: np.ndarray | None = None) -> np.ndarray:
        if self.policy is None:
            return np.zeros((len(observations), len(self._actions) if actions is None else 1))
        return self.policy.q_values(observations, actions, self.settings.lookahead)

    def feature_map(self) -> Callable[[np.ndarray], np.ndarray]:
        return self.policy.features if self.policy else _no_features

    @property
    def relevance(self) -> np.ndarray:
        return self.policy.relevance if self.policy else np.ones(len(self.layout.low))

    def explain(self, observation: np.ndarray) -> Explanation:
        q_values = self.q_values(observation[None])[0]
        if (policy := self.policy) is None:
            return Explanation(q_values, [], np.zeros(0), 1.0)
        prototypes, distances = policy.nearest_prototypes(observation)
        order = np.argsort(distances)
        # A prototype may be an imagined state, and the nearest real one is easier to read.
        seen = np.vstack([self.samples.observations, self.samples.next_observations])
        rows = nearest(build_index(policy.embed(seen)), policy.embed(prototypes[order]), 1)[0]
        real = list(seen[rows[:, 0]])
        return Explanation(q_values, real, distances[order], policy.novelty(observation))

    def policy_value(
        self, policy: Callable[[np.ndarray], np.ndarray], observations: np.ndarray
    ) -> np.ndarray:
        if self.policy is None or self.stale:
            self.fit()
        if self.policy is None:
            raise ValueError("policy_value needs a fit, and none has succeeded.")
        return self.policy.value_of(policy, observations, self.settings.n_prototypes)

    def state(self) -> dict[str, np.ndarray]:
        return to_arrays(
            Snapshot(
                self.samples,
                self._seen,
                self._fitted,
                self.rng,
                self.policy,
                self.report,
                self._choice,
                self._history,
                self._logged,
            )
        )

    @classmethod
    def restore(
        cls, layout: Layout, settings: Settings, state: dict[str, np.ndarray], version: int
    ) -> Self:
        saved = from_arrays(layout, state, version)
        learner = cls(layout, settings, saved.rng)
        learner._store.add(saved.samples)
        learner._seen, learner._fitted = saved.seen, saved.fitted
        learner.policy, learner.report, learner._choice = saved.policy, saved.report, saved.choice
        learner._history, learner._logged = saved.history, saved.logged
        learner.goal_reward = GoalReward(goals_of(saved.policy), since=saved.seen)
        if saved.policy and saved.policy.kind in METHODS:
            learner._fit_result = cast(Fitted, saved.policy)
        return learner

    @property
    def _from_log(self) -> bool:
        """While logs are most of the samples, their blind spots are the model's."""
        return 2 * self._logged > self._seen

    @property
    def _current(self) -> int:
        """The samples seen since the rewards or dynamics last changed."""
        since = self._history.rewards_from
        return max(len(self._store) - since, 1) if since else self._seen

    def _fit(
        self, samples: Samples, settings: Settings, previous: Fitted | None, history: History
    ) -> FitReport:
        """With the goal's reward function if there is one that can be trusted."""
        countable = self.layout.discrete and not self.layout.action_dims
        counted = settings.model == "counts" or (settings.model == "auto" and countable)
        try:
            current = samples[history.rewards_from :] or samples
            goals = None if counted else self.goal_reward.trusted(current, self._seen)
            report, problem = self._fit_for(samples, settings, previous, history, goals), None
        except UnusableReward as error:
            report, problem = self._fit_for(samples, settings, previous, history), error
        self.goal_reward.report(problem)
        return report

    def _fit_for(
        self,
        samples: Samples,
        settings: Settings,
        previous: Fitted | None,
        history: History,
        goals: Goals | None = None,
    ) -> FitReport:
        if not len(samples):
            raise ValueError("There are no samples to fit yet. Call learn or fit with data first.")
        began, fresh = time.process_time(), min(self._seen - self._fitted, len(samples))
        moved, paid, layout, count = None, None, self.layout, len(samples)

        def estimate(part: Samples) -> Model:
            method = METHODS["counts" if previous and previous.kind == "counts" else "kernel"]
            part = without_wild(layout, part)
            return method.estimate(layout, part, settings.request, None, self.rng)

        if previous and fresh:
            moved, paid = previous.model.errors(samples[-min(fresh, _CHECKED_SAMPLES) :])
            seen, model = samples, cast(Model, previous.model)
            if goals:  # the rewards are known, so only the dynamics can surprise
                seen, model = goals.hidden(samples), world_of(model)
            if not goals or goals_of(previous):
                history = history.checked(layout, seen, fresh, model, estimate)
        samples = without_wild(layout, history.usable(samples, estimate))
        samples = self.goal_reward.repaid(samples) if goals else samples
        switched = (goals is None) != (goals_of(previous) is None)
        if switched or history != self._history or 0 < history.rewards_from >= count - fresh:
            previous = None  # its values and its policy are for another task
        fresh = min(fresh, len(samples))
        guarded, log = self._from_log and len(samples) >= _FEWEST_LOGGED, None
        # A guarded policy is partly the logger's, and goals' rewards change with the environment.
        apart = guarded or goals or (self.report and self.report.log)
        alike = 0 if apart else min(len(samples), self._current)
        choice, policy, outcome = fit_policy(
            layout, samples, fresh, settings, self._choice, previous, self.rng, goals, alike
        )
        if guarded:
            policy, log = METHODS[policy.kind].guard(policy, samples, settings.request, self.rng)
        report = FitReport(count, *outcome, moved, paid, time.process_time() - began, log)
        changed, self._history = history.changes != self.changes, history
        self.policy, self._fit_result, self._choice = policy, policy, choice
        self.report, self._fitted, self._explorer = report, self._seen, None
        if changed:
            warnings.warn(history.changes[-1], stacklevel=5)
        return report

    def _new_explorer(self) -> Explorer:
        if policy := self._fit_result:
            samples = self.samples[self._history.rewards_from :]
            if len(samples):
                method = with_goals(METHODS[policy.kind], goals_of(policy))
                return method.explorer(policy, samples, self._current)
        if self.layout.discrete and not self.policy:
            return CountExplorer(self.layout, self.samples, self.settings.gamma, None)
        return EpsilonGreedy(self._actions, self.policy)

    def _thin(self) -> None:
        samples, policy = self.samples, self._fit_result
        situations = (
            policy.model.situations(samples.observations) if policy else samples.observations
        )
        cells = np.column_stack([situations, self._actions.cells(samples.actions)])
        rows = least_crowded(cells, 9 * self.settings.max_samples // 10, self.rng)
        self._store.replace(samples[rows])
        later = int((rows >= len(samples) - (self._seen - self.goal_reward.since)).sum())
        self.goal_reward.since = self._seen - later
        self._history, self._explorer = self._history.thinned(rows), None


def _no_features(observations: np.ndarray) -> np.ndarray:
    return np.zeros((len(observations), 0))

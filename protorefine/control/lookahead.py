"""The linear policy wrapped in a rollout algorithm (Tesauro and Galperin 1996).

Action values from a few steps imagined ahead even out the features' errors.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from protorefine.control.plan import Plan
from protorefine.models.actions import best_allowed, snapped
from protorefine.models.pessimism import Simulator
from protorefine.models.world_model import WorldModel

_BATCH_PAIRS = 20_000  # This bounds the memory that a large batch takes.


class Lookahead(NamedTuple):
    plan: Plan
    model: WorldModel
    depth: int  # at least 1
    clipped: bool = True

    def act(self, observations: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        model = self.model
        if not model.actions.continuous:
            return model.actions.grid[best_allowed(self.q_values(observations), masks)]
        # No rollout starts beyond the samples, so there the values can lead ever further away.
        states = model.normaliser(observations)
        states = model.support.clip(states) if self.clipped else states
        return np.vstack([self._improved_actions(part) for part in self._batches(states)])

    def q_values(self, observations: np.ndarray) -> np.ndarray:
        """(n, A) the planner's values of the grid's actions, with an unsupported one last."""
        model, objective = self.model, self.plan.objective
        states, grid = model.normaliser(observations), self.plan.policy.actions.grid
        parts = self._batches(states)
        q_values = np.vstack([self._returns(x, grid[None].repeat(len(x), 0)) for x in parts])
        if not model.support.restricted:
            return q_values
        unsupported = model.support.unsupported(states)
        lowest = np.where(unsupported, objective.pessimistic, q_values).min(axis=1, keepdims=True)
        return np.where(unsupported, lowest - objective.scale, q_values)

    def n_step_returns(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """(depth, n, m) Σ_{t<k} γᵗ R_t + γᵏ V(x_k), for each k from 1 to the depth."""
        parts = zip(self._batches(states), self._batches(actions), strict=True)
        return np.concatenate([list(self._backups(*part)) for part in parts], axis=1)

    def _returns(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """(n, m) Q, as the mean of those returns over k."""
        return sum(self._backups(states, actions), np.zeros(actions.shape[:2])) / self.depth

    def _backups(self, states: np.ndarray, actions: np.ndarray) -> Iterator[np.ndarray]:
        """Each path starts with one of the (n, m, k) actions, and then follows the linear policy
        and the model's likeliest outcome. Any other outcome is paid its value V at once."""
        (policy, objective, *_), model = self.plan, self.model
        simulator, outputs_at = Simulator(model, objective), policy.outputs_in(model)
        shape, states = actions.shape[:2], states.repeat(actions.shape[1], axis=0)
        actions, count = actions.reshape(len(states), actions.shape[2]), len(states)
        earned, weights = np.zeros(count), np.ones(count)
        for _ in range(self.depth):
            means, rewards, discounts = simulator.mean(states, actions)
            reached, paths, probabilities = model.outcomes(states, actions, means)
            outputs = outputs_at(reached)
            ahead = np.bincount(paths, probabilities * outputs[:, 0], count)
            earned += weights * rewards
            weights *= discounts
            yield (earned + weights * ahead).reshape(shape)
            earned += weights * (ahead - probabilities[:count] * outputs[:count, 0])
            weights *= probabilities[:count]
            states = reached[:count]
            actions = policy.choose(outputs[:count], model.support.allowed(states))

    def _improved_actions(self, states: np.ndarray) -> np.ndarray:
        """(n, k) on each axis, the top of a parabola through Q around the actor's choice."""
        low, high = self.model.action_limits
        reach = np.minimum(self.plan.reach, (high - low) / 2)
        chosen = self.plan.policy.outputs_in(self.model)(states)[:, 1:]
        middle = chosen.clip(low + reach, high - reach)
        if scores := self.model.actions.scores:
            middle[:, :scores], reach[:scores] = self._best_modes(states, chosen), 0
        moves = np.vstack([np.zeros(len(reach)), np.diag(reach), -np.diag(reach)])
        q_values = self._returns(states, middle[:, None] + moves)
        centre, up, down = np.split(q_values, [1, 1 + len(reach)], axis=1)
        # Where the parabola opens upward, or its top is out of reach, this gives the better end.
        bend = np.maximum(2 * (2 * centre - up - down), np.abs(up - down))
        return middle + reach * (up - down) / np.where(bend > 0, bend, 1)

    def _best_modes(self, states: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """(n, scores) the best value of each mode, if the rest is as the actor has chosen."""
        actions = self.model.actions
        options = actions.switched(chosen)
        q_values = np.where(actions.untried(options), -np.inf, self._returns(states, options))
        return snapped(q_values, actions.choices)

    def _batches(self, states: np.ndarray) -> list[np.ndarray]:
        count = 1 + len(states) * len(self.model.actions) // _BATCH_PAIRS
        return np.array_split(states, count) if count > 1 else [states]

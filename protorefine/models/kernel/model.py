"""The kernel model: smooth mean dynamics, with the residuals of nearby samples as its noise."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from protorefine.config import Kernel
from protorefine.maths.neighbours import Index, build_index, nearest
from protorefine.models.kernel.additive_reward import AdditiveReward
from protorefine.models.kernel.dynamics import residual_axes
from protorefine.models.kernel.events import BinaryVariables, Termination
from protorefine.models.kernel.pursuit import Pursuit
from protorefine.models.kernel.regression import Smoother
from protorefine.models.normaliser import Normaliser
from protorefine.models.support import NEIGHBOURS, SLACK
from protorefine.models.world_model import Step, WorldModel

_MAX_CHECKED = 1000  # Samples on which the sampling noise of local means is measured.
_COMMON = 30  # An action's noise is known once it has been taken this often.


class Mode(NamedTuple):
    """The mean step. Terminal steps are fitted apart, as they follow other laws."""

    dynamics: Smoother  # (state, action) ↦ the change of state, and the reward
    binary_log_odds: Smoother  # (state, action) ↦ the log-odds that each binary variable is on next
    limits: np.ndarray  # (2,) the least and the most of that reward
    termination: Termination
    # (state, action, predicted state) ↦ a better reward
    reward: Pursuit | AdditiveReward | None = None

    def __call__(
        self, normaliser: Normaliser, axes: np.ndarray, states: np.ndarray, encodings: np.ndarray
    ) -> Step:
        """`axes` are those of the binary variables."""
        low, high, inputs = normaliser.low, normaliser.high, np.concatenate([states, encodings], 1)
        outputs = self.dynamics(inputs)
        reached = _clip(states + outputs[:, :-1], low, high)
        if len(axes):
            reached[:, axes] = low[axes] + expit(self.binary_log_odds(inputs)) * (high - low)[axes]
        inputs = np.concatenate([inputs, reached], 1)
        rewards = _clip((self.reward(inputs) if self.reward else outputs)[:, -1], *self.limits)
        if self.termination.impossible:
            return Step(reached, rewards, np.ones(len(states)))
        log_odds, terminal_reward, (least, most) = self.termination
        ends = expit(log_odds(inputs)[:, 0])
        last = _clip(terminal_reward(inputs)[:, 0], least, most) if least < most else least
        return Step(reached, rewards + ends * (last - rewards), 1 - ends)


class MeanModel(NamedTuple):
    binary: BinaryVariables
    usual: Mode
    unusual: Mode  # for states whose binary variables are not in their usual setting

    def __call__(self, normaliser: Normaliser, states: np.ndarray, encodings: np.ndarray) -> Step:
        axes = self.binary.axes
        step = self.usual(normaliser, axes, states, encodings)
        if len(axes) and (rows := self.binary.unusual(normaliser, states)).any():
            others = self.unusual(normaliser, axes, states[rows], encodings[rows])
            for part, other in zip(step[:3], others, strict=False):
                part[rows] = other
        return step


@dataclass(frozen=True)
class KernelModel(WorldModel):
    mean: MeanModel
    residuals: np.ndarray  # (n, D + 1) of the next state and the reward, at the support
    next_binary: np.ndarray  # (n, F) whether each binary variable was on after those steps
    config: Kernel

    @property
    def kind(self) -> str:
        return "kernel"

    def step(
        self, states: np.ndarray, actions: np.ndarray, rng: np.random.Generator | None = None
    ) -> Step:
        step = self.mean(self.normaliser, states, self.actions.encode(actions))
        if rng is None:
            return step
        low, high, axes = self.normaliser.low, self.normaliser.high, self.mean.binary.axes
        on = np.empty((len(states), 0), bool)
        if len(axes):
            cuts = rng.uniform(low[axes], high[axes], (len(states), len(axes)))
            on = step.next_states[:, axes] > cuts
        rows, squares = self._neighbours(states, on, actions)
        local_means = self.residuals.take(rows.T, axis=0).mean(axis=0)
        if self._same_noise_everywhere:
            residuals = self.residuals[rng.integers(len(self.residuals), size=len(rows))]
            residuals += local_means
        else:
            drawn = rows[np.arange(len(rows)), rng.integers(rows.shape[1], size=len(rows))]
            residuals = self.residuals.take(drawn, axis=0)
        residuals[:, -1] = local_means[:, -1]  # Only the mean of a reward matters.
        if self.config.debias_residuals:
            residuals -= local_means @ self._sampling_noise
        reached = _clip(step.next_states + residuals[:, :-1], low, high)
        if len(axes):
            reached[:, axes] = np.where(on, high[axes], low[axes])
        outside, square = (reached - self.support.clip(reached)) @ self.metric, squares[:, 0]
        uncertainty = self.config.distance_uncertainty * square * (1 + square)
        uncertainty += self.config.range_uncertainty * np.einsum("nr,nr->n", outside, outside)
        return Step(reached, step.rewards + residuals[:, -1], step.continuation, uncertainty)

    def outcomes(
        self, states: np.ndarray, actions: np.ndarray, means: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        binary, found = self.mean.binary, super().outcomes(states, actions, means)
        if len(binary.axes):
            found = binary.outcomes(self.normaliser, means)
        if not self._heteroscedastic:
            return found
        reached, rows, probabilities = found
        on = binary.on(self.normaliser, reached)
        residuals = self._state_residuals[self._neighbours(states[rows], on, actions[rows])[0].T]
        reached, count = np.concatenate(reached + residuals), len(residuals)
        reached = reached.clip(self.normaliser.low, self.normaliser.high)
        return reached, np.tile(rows, count), np.tile(probabilities / count, count)

    def noise(self, states: np.ndarray, rng: np.random.Generator) -> np.ndarray | None:
        if self._heteroscedastic or self._sizes.mean() < self.config.backup_noise_above:
            return None
        if self._same_noise_everywhere:
            return rng.choice(self._state_residuals, len(states))
        return self._state_residuals[rng.permuted(self.support.nearby(states), axis=1)[:, 0]]

    @cached_property
    def _state_residuals(self) -> np.ndarray:
        """(n, D) with none for the binary variables, which are drawn apart."""
        return self.residuals[:, :-1] * ~np.isin(range(len(self.metric)), self.mean.binary.axes)

    @cached_property
    def _sizes(self) -> np.ndarray:
        return np.linalg.norm(self._state_residuals @ self.metric, axis=1)

    def _neighbours(
        self, states: np.ndarray, next_binary: np.ndarray, actions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        queries = np.concatenate([states @ self.metric, next_binary, actions], axis=1)
        return nearest(self._index, queries, NEIGHBOURS, SLACK)

    @cached_property
    def _sampling_noise(self) -> np.ndarray:
        """From the mean residual of nearby samples to the part that another would not repeat."""
        # Principal axes keep a precise direction apart from noise that is mixed into it.
        axes, residuals = residual_axes(self.residuals), self.residuals
        return axes * (1 - self._repeated(residuals @ axes).clip(0, 1)) @ axes.T

    @cached_property
    def _same_noise_everywhere(self) -> bool:
        """If so, all residuals serve everywhere, or plans would seek out a few small ones."""
        repeated = self._repeated(self._sizes[:, None] - self._sizes.mean())[0]
        return bool(repeated < self.config.pooled_below and not self.next_binary.size)

    def _repeated(self, values: np.ndarray) -> np.ndarray:
        """For each column, the slope of a sample's own value on its neighbours' mean."""
        some, rows = self._checked
        others = (rows != some[:, None])[..., None]
        local = (values[rows] * others).sum(axis=1) / others.sum(axis=1).clip(1)
        return (local * values[some]).sum(axis=0) / ((local**2).sum(axis=0) + 1e-300)

    @cached_property
    def _checked(self) -> tuple[np.ndarray, np.ndarray]:
        some = np.arange(0, len(self.residuals), 1 + len(self.residuals) // _MAX_CHECKED)
        return some, nearest(self._index, self._keys[some], NEIGHBOURS + 1, SLACK)[0]

    @cached_property
    def _heteroscedastic(self) -> bool:
        """Whether some actions are far noisier than others, so that means would misjudge them."""
        cells, margin = self.actions.cells(self.support.actions), self.config.heteroscedastic_above
        common = np.flatnonzero(np.bincount(cells) >= _COMMON)
        noises = [self._sizes[cells == cell].mean() for cell in common]
        return bool(margin and noises and max(noises) > margin + 2 * min(noises))

    @cached_property
    def _keys(self) -> np.ndarray:
        return np.hstack([self.support.embeddings, self.next_binary, self.support.actions])

    @cached_property
    def _index(self) -> Index:
        return build_index(self._keys)


def _clip(values: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return np.minimum(np.maximum(values, low), high)  # On one row, `np.clip` takes thrice as long.

"""A probabilistic ensemble of perceptrons (Chua et al. 2018).

Its formulas run on NumPy's arrays, or on JAX's for their gradients.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.linalg import block_diag

from protorefine.models.normaliser import Batch, Normaliser
from protorefine.models.world_model import Step, WorldModel

LOG_ODDS = 3.0  # Of a binary variable, for each unit of a network's output.
_NOWHERE = 1e7  # A threshold past any normalised state.


class Networks(NamedTuple):
    """E perceptrons of SiLU units side by side, each with a linear path from input to output."""

    weights: tuple[Any, ...]  # (E, in, out) for each layer
    biases: tuple[Any, ...]  # (E, 1, out)
    skip: Any  # (E, inputs, outputs)

    def __call__(self, inputs: Any) -> Any:
        """(E, n, inputs) or (n, inputs) to (E, n, outputs)."""
        inputs = inputs.astype(self.skip.dtype)
        return self.hidden(inputs) @ self.weights[-1] + self.biases[-1] + inputs @ self.skip

    def hidden(self, inputs: Any) -> Any:
        """The last hidden layer."""
        for weights, biases in zip(self.weights[:-1], self.biases, strict=False):
            inputs = inputs @ weights + biases
            inputs *= sigmoid(inputs)
        return inputs

    def between(self, inputs: np.ndarray, outputs: np.ndarray) -> "Networks":
        """For other inputs and outputs, which (new, old) matrices relate to the present ones."""
        weights, biases = list(self.weights), list(self.biases)
        inputs, outputs = inputs.astype(np.float32), outputs.T.astype(np.float32)
        weights[0] = inputs @ weights[0]
        weights[-1], biases[-1] = weights[-1] @ outputs, biases[-1] @ outputs
        return Networks(tuple(weights), tuple(biases), inputs @ self.skip @ outputs)


class Thresholds(NamedTuple):
    """Limits on single coordinates, past which every episode has terminated."""

    limits: Any  # (2, D) the lower and the upper one of each coordinate
    widths: Any  # (D,) over which the probability of termination rises

    @classmethod
    def fit(cls, data: Batch) -> Self:
        """By greedy set cover: keep adding the limit that explains the most terminations left."""
        sides = np.array([[-1.0], [1.0]])
        outward = data.next_states[:, None] * sides
        safe = np.maximum(
            outward[~data.terminated].max(axis=0, initial=-np.inf),
            (data.states[:, None] * sides).max(axis=0),
        )
        limits, past = np.full(safe.shape, _NOWHERE), outward[data.terminated] > safe
        gaps = np.zeros(safe.shape[1])
        while (counts := past.sum(axis=0)).max() > 1:
            side, axis = np.unravel_index(counts.argmax(), counts.shape)
            beyond = outward[data.terminated, side, axis] - safe[side, axis]
            gaps[axis] = beyond[beyond > 0].min()
            limits[side, axis] = safe[side, axis] + gaps[axis] / 2
            past = past[~past[:, side, axis]]
        # States that move in whole steps leave a gap, and the last safe one is then quite safe.
        steps = np.abs(data.next_states - data.states).mean(axis=0)
        return cls(limits * sides, np.maximum(steps - gaps, steps / 10 + 1e-6) / 2)

    def log_odds(self, states: Any) -> Any:
        """(n,) of being past the nearest limit."""
        xp, (low, high) = states.__array_namespace__(), self.limits
        return (xp.maximum(low - states, states - high) / self.widths).max(axis=1)


class Ensemble(NamedTuple):
    # (state, action) ↦ the normalised change or a binary variable's log-odds, then predicted errors
    dynamics: Networks
    reward: Networks  # (state, action, change) ↦ the normalised reward, as the members' sum
    # (next state, action, change) ↦ the log-odds of termination, and of its best reward
    termination: Networks | None
    thresholds: Thresholds
    binary: Any  # (D,) True for the coordinates that have two values
    mean: Any  # (D + 1,) of the change and the reward
    scale: Any
    change_units: Any  # (D,) in which the other networks read the change
    noise: Any  # (N, D) rows to draw as noise, in predicted errors or, if binary, as outputs
    usual_error: Any  # the predicted errors' root mean square, averaged over samples
    uncertainty: Any  # for each usual error past the first
    limits: Any  # (2, D + 1) of the next state and the reward
    terminal_rewards: Any  # (2,) the least and the most that a terminal step has paid

    def mean_step(self, states: Any, encodings: Any) -> Step:
        inputs = states.__array_namespace__().concat([states, encodings], axis=1)
        outputs = self.dynamics(inputs).mean(axis=0)
        return self._step(states, encodings, outputs[:, : len(self.binary)])

    def sample(self, states: Any, encodings: Any, noise: tuple[Any, Any, Any]) -> Step:
        """Each member takes a random share of the batch.

        The uncertainty grows with the predicted error, as in MOPO (Yu et al. 2020).
        """
        (rows, order, draws), width = noise, len(self.binary)
        xp = states.__array_namespace__()
        inputs = xp.concat([states, encodings], axis=1)
        outputs = self.dynamics(inputs[rows]).reshape(rows.size, 2 * width)[order]
        errors = outputs[:, width:] * ~self.binary
        step = self._step(states, encodings, outputs[:, :width] + (errors + self.binary) * draws)
        excess = (1e-12 + (errors**2).mean(axis=1)) ** 0.5 / self.usual_error - 1
        return step._replace(uncertainty=(self.uncertainty * excess).clip(0))

    def draw_noise(self, count: int, rng: np.random.Generator) -> tuple[Any, Any, Any]:
        """All the randomness of one `sample`: each member's rows, their order, and the noise."""
        members = len(self.dynamics.skip)
        order = rng.permutation(-(-count // members) * members)
        draws = self.noise[rng.integers(len(self.noise), size=count)]
        return (order % count).reshape(members, -1), order.argsort()[:count], draws

    def _step(self, states: Any, encodings: Any, outputs: Any) -> Step:
        xp, (low, high) = states.__array_namespace__(), self.limits[:, :-1]
        moved = (states + outputs * self.scale[:-1] + self.mean[:-1]).clip(low, high)
        # A steep sigmoid stands in for a jump, so that gradients show what sets a binary variable.
        switched = low + (high - low) * sigmoid(3 * LOG_ODDS * outputs)
        reached = xp.where(self.binary, switched, moved)
        changes = (reached - states) / self.change_units
        normalised = self.reward(xp.concat([states, encodings, changes], axis=1)).sum(axis=0)[:, 0]
        rewards = (normalised * self.scale[-1] + self.mean[-1]).clip(*self.limits[:, -1])
        if self.termination is None:
            return Step(reached, rewards, 1 + 0 * rewards)
        log_odds, share = self.termination(xp.concat([reached, encodings, changes], axis=1))[0].T
        continuation = (sigmoid(-log_odds) * sigmoid(-self.thresholds.log_odds(reached))).clip(0, 1)
        least, most = self.terminal_rewards
        last = least + (most - least) * sigmoid(share)
        # A crash that also earned the usual reward for stopping would seem nearly free.
        return Step(reached, rewards + (1 - continuation) * (last - rewards), continuation)


@dataclass(frozen=True)
class NetworkModel(WorldModel):
    ensemble: Ensemble
    # (1 + D, d) from a constant and the state to how far each column of a wide observation that it
    # does not read is from the normaliser's example. Other columns have zeros.
    estimates: np.ndarray
    chosen_at: int  # The number of samples when the columns were chosen, or 0 if they were few.

    @cached_property
    def unread(self) -> np.ndarray:
        return np.logical_or.reduce(self.estimates != 0)

    def observations(self, states: np.ndarray) -> np.ndarray:
        restored = super().observations(states)
        return (
            restored + self.estimates[0] + states @ self.estimates[1:]
            if self.unread.any()
            else restored
        )

    def carried_over(self, normaliser: Normaliser) -> Ensemble:
        """The networks on other coordinates. A new one starts with weights of zero."""
        old, ensemble = self.normaliser, self.ensemble
        same = normaliser.columns[:, None] == old.columns
        same &= np.isclose(normaliser.labels[:, None], old.labels, 0, 0, equal_nan=True)
        actions = np.eye(ensemble.dynamics.skip.shape[1] - len(old.columns))
        steps, ending = block_diag(same, actions, same), ensemble.termination
        return ensemble._replace(
            dynamics=ensemble.dynamics.between(block_diag(same, actions), block_diag(same, same)),
            reward=ensemble.reward.between(steps, np.eye(1)),
            termination=ending and ending.between(steps, np.eye(2)),
        )

    @property
    def kind(self) -> str:
        return "network"

    @property
    def differentiable(self) -> Ensemble:
        return self.ensemble

    def step(
        self, states: np.ndarray, actions: np.ndarray, rng: np.random.Generator | None = None
    ) -> Step:
        ensemble, encodings = self.ensemble, self.actions.encode(actions)
        if rng is None:
            return ensemble.mean_step(states, encodings)
        return ensemble.sample(states, encodings, ensemble.draw_noise(len(states), rng))


def sigmoid(array: Any) -> Any:
    return 0.5 + 0.5 * array.__array_namespace__().tanh(0.5 * array)

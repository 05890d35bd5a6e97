"""The network model. Its formulas run on NumPy's arrays, or on JAX's for their gradients."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from protorefine.models.continuous import MAX_DOUBT, ContinuousModel, Forecast
from protorefine.models.network.walls import Walls

LOG_ODDS = 3.0  # of a flag, for each unit of output
_LOGISTIC = 1.7  # the deviation of the normal noise that is most like logistic noise
_DOUBT = 0.005  # a step, for each usual spread past the first: plans seek out a model's errors


class Networks(NamedTuple):
    """E perceptrons of SiLU units side by side, each with a linear path from input to output."""

    weights: tuple[Any, ...]  # (E, in, out) for each layer
    biases: tuple[Any, ...]  # (E, 1, out)
    skip: Any  # (E, inputs, outputs)

    def __call__(self, inputs: Any) -> Any:
        """(E, n, inputs) or (n, inputs) to (E, n, outputs)."""
        hidden = inputs = inputs.astype(self.skip.dtype)
        for weights, biases in zip(self.weights[:-1], self.biases, strict=False):
            hidden = hidden @ weights + biases
            hidden *= sigmoid(hidden)
        return hidden @ self.weights[-1] + self.biases[-1] + inputs @ self.skip


class Ensemble(NamedTuple):
    motion: Networks  # (point, action) ↦ standardised change or a flag's log-odds, then spreads
    reward: Networks  # (point, action, change) ↦ standardised reward
    ending: Networks | None  # (next point, action, change) ↦ log-odds of ending, and of best pay
    walls: Walls
    flags: Any  # (D,) the coordinates that have two values
    mean: Any  # (D + 1,) of the change and the reward
    scale: Any
    units: Any  # (D,) of the changes that the other networks read
    noise: Any  # (D,) the deviation of imagined noise, in spreads
    usual_spread: Any  # the mean over samples of the spreads' root mean square
    limits: Any  # (2, D + 1) of the next point and the reward
    last_rewards: Any  # (2,) the least and the most that an ending has added

    def forecast(self, points: Any, codes: Any) -> Forecast:
        outputs = self.motion(np.hstack([points, codes])).mean(axis=0)
        return self._step(points, codes, outputs[:, : len(self.noise)])

    def draw(self, points: Any, codes: Any, chance: tuple[Any, Any, Any]) -> Forecast:
        """Each member takes a share of the batch, and another share at the next draw."""
        (rows, places, normals), width = chance, len(self.noise)
        xp = points.__array_namespace__()
        inputs = xp.concat([points, codes], axis=1)
        outputs = self.motion(inputs[rows]).reshape(rows.size, 2 * width)[places]
        spreads = outputs[:, width:] * ~self.flags
        deviations = xp.where(self.flags, _LOGISTIC / LOG_ODDS, spreads * self.noise)
        step = self._step(points, codes, outputs[:, :width] + deviations * normals)
        excess = (1e-12 + (spreads**2).mean(axis=1)) ** 0.5 / self.usual_spread - 1
        return step._replace(doubts=(_DOUBT * excess).clip(0, MAX_DOUBT))

    def chance(self, count: int, rng: np.random.Generator) -> tuple[Any, Any, Any]:
        """All the randomness of one `draw`: each member's rows, where they land, and noise."""
        members = len(self.motion.skip)
        order = rng.permutation(-(-count // members) * members)
        normals = rng.standard_normal((count, len(self.noise)), np.float32)
        return (order % count).reshape(members, -1), order.argsort()[:count], normals

    def _step(self, points: Any, codes: Any, outputs: Any) -> Forecast:
        xp, (low, high) = points.__array_namespace__(), self.limits[:, :-1]
        moved = (points + outputs * self.scale[:-1] + self.mean[:-1]).clip(low, high)
        # A steep slope in place of a jump, so that gradients can tell what sets a flag.
        reached = xp.where(self.flags, low + (high - low) * sigmoid(3 * LOG_ODDS * outputs), moved)
        changes = (reached - points) / self.units
        paid = self.reward(xp.concat([points, codes, changes], axis=1))[0, :, 0]
        rewards = (paid * self.scale[-1] + self.mean[-1]).clip(*self.limits[:, -1])
        if self.ending is None:
            return Forecast(reached, rewards, 1 + 0 * rewards)
        log_odds, share = self.ending(xp.concat([reached, codes, changes], axis=1))[0].T
        going = (sigmoid(-log_odds) * sigmoid(-self.walls.depths(reached))).clip(0, 1)
        least, most = self.last_rewards
        last = least + (most - least) * sigmoid(share)
        return Forecast(reached, rewards + (1 - going) * last, going)


@dataclass(frozen=True)
class NetworkModel(ContinuousModel):
    kind: ClassVar[str] = "network"
    differentiable: ClassVar[bool] = True

    ensemble: Ensemble

    def forecast(self, points: np.ndarray, actions: np.ndarray) -> Forecast:
        return self.ensemble.forecast(points, self.actions.codes(actions))

    def draw(self, points: np.ndarray, actions: np.ndarray, rng: np.random.Generator) -> Forecast:
        chance = self.ensemble.chance(len(points), rng)
        return self.ensemble.draw(points, self.actions.codes(actions), chance)


def sigmoid(array: Any) -> Any:
    return 0.5 + 0.5 * array.__array_namespace__().tanh(0.5 * array)

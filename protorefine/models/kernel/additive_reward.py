"""A reward that is a sum of one curve for each input, as a plant's costs usually are.

A step test follows a few thin paths, beside which RBFs can promise any reward. An additive model
(Hastie and Tibshirani 1986) needs each value to have been seen, but not each combination.
"""

from typing import NamedTuple, Self

import numpy as np

from protorefine.models.kernel.regression import Ridge

_MAX_KNOTS, _MAX_FEATURES = 32, 256  # For each input, and for all of them.
_TAIL = 0.02  # Each curve is straight over this share of the samples at either end, and beyond.


class AdditiveReward(NamedTuple):
    """x ↦ offset + Σ_j (slope_j x_j + Σ_k bend_kj |x_j - knot_kj|), for inputs of width i."""

    knots: np.ndarray  # (m, i)
    weights: np.ndarray  # (1 + m, i) the slopes, and then the bends
    offset: np.ndarray  # (1,)

    @classmethod
    def fit(cls, inputs: np.ndarray, rewards: np.ndarray) -> Self:
        width = inputs.shape[1]
        count = int(np.clip(_MAX_FEATURES // width, 1, _MAX_KNOTS))
        low, high = np.quantile(inputs, [_TAIL, 1 - _TAIL], axis=0)
        knots = low + (np.arange(count)[:, None] + 0.5) / count * (high - low)
        features = _features(inputs, knots).reshape(len(inputs), -1)
        weights, offset, _ = Ridge(features).solve(rewards[:, None], True)
        return cls(knots, weights.reshape(-1, width), offset)

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """(n, 1)"""
        return self.offset + self._terms(inputs).sum(axis=1, keepdims=True)

    def limits(self, inputs: np.ndarray) -> np.ndarray:
        """(2,) the least and the most over all combinations of these inputs' values."""
        terms = self._terms(inputs)
        return self.offset + np.array([terms.min(axis=0).sum(), terms.max(axis=0).sum()])

    def _terms(self, inputs: np.ndarray) -> np.ndarray:
        return np.einsum("nki,ki->ni", _features(inputs, self.knots), self.weights)


def _features(inputs: np.ndarray, knots: np.ndarray) -> np.ndarray:
    return np.concatenate([inputs[:, None], np.abs(inputs[:, None] - knots)], axis=1)

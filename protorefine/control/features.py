"""Φ: a constant, the embedded state, and layers of features that each read all before them.

The formulas run on NumPy's arrays, or on JAX's for their gradients.
"""

from typing import Any, NamedTuple, Self

import numpy as np


class PrototypeLayer(NamedTuple):
    """τ(distance to each prototype), with τ(d) = 1 / (1 + d²)."""

    projection: Any  # (K, m) from the features before it to where that distance is Euclidean
    lifted: Any  # (m + 1, P) each prototype c there, as -2c and 1 + |c|²
    prototypes: np.ndarray  # (P, d) as observations

    @classmethod
    def around(cls, projection: np.ndarray, centres: np.ndarray, prototypes: np.ndarray) -> Self:
        lifted = np.vstack([-2 * centres.T, 1 + (centres**2).sum(axis=1)])
        return cls(projection, np.ascontiguousarray(lifted), prototypes)

    def __call__(self, before: Any) -> Any:
        places = before @ self.projection
        squares = places @ self.lifted[:-1]
        squares += self.lifted[-1]
        squares += (places * places).sum(axis=1, keepdims=True)
        return 1 / squares

    def distances(self, before: np.ndarray) -> np.ndarray:
        return np.sqrt(np.maximum(1 / self(before) - 1, 0))


class FourierLayer(NamedTuple):
    """cos(π c·x) for whole frequencies c, as a control."""

    projection: Any  # (K, P)
    prototypes: np.ndarray  # (0, d)

    def __call__(self, before: Any) -> Any:
        return before.__array_namespace__().cos(before @ self.projection)


class Features(NamedTuple):
    metric: Any  # (D, r) the model's, or the identity to follow a logger
    layers: tuple[PrototypeLayer | FourierLayer, ...] = ()

    def __call__(self, points: Any) -> Any:
        """(n, K) from (n, D) standardised observations."""
        xp = points.__array_namespace__()
        features = xp.concat([xp.ones_like(points[:, :1]), points @ self.metric], axis=1)
        for layer in self.layers:
            features = xp.concat([features, layer(features)], axis=1)
        return features

    def with_layer(self, layer: PrototypeLayer | FourierLayer) -> Self:
        return self._replace(layers=(*self.layers, layer))

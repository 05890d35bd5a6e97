"""The linear policy, and its features Φ.

On continuous states Φ is a constant, the embedded state, and layers that each read all features
before them. These formulas run on NumPy's arrays, or on JAX's for their gradients. On counts, Φ is
a lookup.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from protorefine.models.actions import Actions, best_allowed, snapped
from protorefine.models.counts.model import SeenStates
from protorefine.models.normaliser import Normaliser
from protorefine.models.world_model import WorldModel

Outputs = Callable[[np.ndarray], np.ndarray]  # states ↦ (n, 1 + columns) of a critic and an actor


class PrototypeLayer(NamedTuple):
    """τ(the distance to each prototype), with τ(d) = 1 / (1 + d²)."""

    projection: Any  # (K, m) from the features before it to where that distance is Euclidean
    lifted: Any  # (m + 1, P) each prototype c there, as -2c and 1 + |c|²
    prototypes: np.ndarray  # (P, d) as observations

    @classmethod
    def around(
        cls, projection: np.ndarray, centres: np.ndarray, width: float, prototypes: np.ndarray
    ) -> Self:
        """With distances in units of `width`."""
        centres = centres / width
        lifted = np.vstack([-2 * centres.T, 1 + (centres**2).sum(axis=1)])
        return cls(projection / width, np.ascontiguousarray(lifted), prototypes)

    def __call__(self, before: Any) -> Any:
        embeddings = before @ self.projection
        squares = embeddings @ self.lifted[:-1]
        squares += self.lifted[-1]
        squares += (embeddings * embeddings).sum(axis=1, keepdims=True)
        return 1 / squares

    def gradients(self, before: Any, activations: Any, upstream: Any) -> np.ndarray:
        """The gradient of Σ upstream × activations in the features before."""
        pulls = -upstream * activations**2
        own = 2 * pulls.sum(axis=1, keepdims=True) * (before @ self.projection)
        return (own + pulls @ self.lifted[:-1].T) @ self.projection.T

    @staticmethod
    def distances(activations: np.ndarray) -> np.ndarray:
        """The inverse of τ."""
        return np.sqrt(np.maximum(1 / activations - 1, 0))


class FourierLayer(NamedTuple):
    """cos(π c·x) for whole frequencies c (Konidaris et al. 2011), as a baseline."""

    projection: Any  # (K, P)
    prototypes: np.ndarray  # (0, d)

    def __call__(self, before: Any) -> Any:
        return before.__array_namespace__().cos(before @ self.projection)

    def gradients(self, before: Any, activations: Any, upstream: Any) -> np.ndarray:
        return -(upstream * np.sin(before @ self.projection)) @ self.projection.T


class Features(NamedTuple):
    metric: Any  # (D, r) the model's, or the identity for a policy that imitates a log
    layers: tuple[PrototypeLayer | FourierLayer, ...] = ()

    def __call__(self, states: Any) -> Any:
        """(n, K) from (n, D) normalised states."""
        xp = states.__array_namespace__()
        features = xp.concat([xp.ones_like(states[:, :1]), states @ self.metric], axis=1)
        for layer in self.layers:
            features = xp.concat([features, layer(features)], axis=1)
        return features

    def gradients(self, phi: np.ndarray, upstream: np.ndarray) -> np.ndarray:
        """(n, r) the gradient of Σ upstream × Φ in the embedded states whose features are `phi`."""
        for layer in reversed(self.layers):
            width, end = len(layer.projection), upstream.shape[1]
            own = layer.gradients(phi[:, :width], phi[:, width:end], upstream[:, width:])
            upstream = upstream[:, :width] + own
        return upstream[:, 1:]

    def with_layer(self, layer: PrototypeLayer | FourierLayer) -> Self:
        return self._replace(layers=(*self.layers, layer))


class Lookup(NamedTuple):
    """One feature for each class of counted states with the same action values.

    The classes' prototypes are an exact cover under Eq. 6, with τ a step at 0.
    """

    seen: SeenStates
    classes: np.ndarray  # (S,) of each state
    prototypes: np.ndarray  # (K,) the state that stands for each class

    def __call__(self, observations: np.ndarray) -> np.ndarray:
        """(n,) the class of each."""
        return self.classes[self.seen.locate(observations)]


class LinearPolicy(NamedTuple):
    """A critic and an actor that are linear in the same features, on flat observations."""

    normaliser: Normaliser
    basis: Features | Lookup
    # (K, 1 + n). The first column is the critic. The others are the actor: each continuous action
    # axis, or each finite action's advantage, or under a lookup the value of each grid action.
    weights: np.ndarray
    actions: Actions
    # Continuous actions are clipped to the range sampled, as they were in the plan's rollouts.
    # Policies of format 2 were clipped only to the space, and stay so.
    confined: bool = True

    @property
    def limits(self) -> np.ndarray:
        """(2, k) the least and the most of a continuous action."""
        return (
            self.actions.limits
            if self.confined
            else np.ones_like(self.actions.limits) * [[-1], [1]]
        )

    def features(self, observations: np.ndarray) -> np.ndarray:
        if isinstance(self.basis, Lookup):
            return 1.0 * (self.basis(observations)[:, None] == np.arange(len(self.weights)))
        return self.basis(self.normaliser(observations))

    def outputs(self, observations: np.ndarray) -> np.ndarray:
        """(n, 1 + columns) Φ · weights."""
        if isinstance(self.basis, Lookup):
            return self.weights[self.basis(observations)]
        return self.features(observations) @ self.weights

    def outputs_in(self, model: WorldModel) -> Outputs:
        """`outputs` as a function of a model's normalised states."""
        basis = self.basis
        if isinstance(basis, Features) and self.normaliser.matches(model.normaliser):
            return lambda states: basis(states) @ self.weights
        return lambda states: self.outputs(model.observations(states))

    def act(self, observations: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        return self.choose(self.outputs(observations), masks)

    def choose(self, outputs: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        if self.actions.continuous and not isinstance(self.basis, Lookup):
            low, high = self.limits
            return snapped(np.minimum(np.maximum(outputs[:, 1:], low), high), self.actions.choices)
        return self.actions.grid[best_allowed(outputs[:, 1:], masks)]

    @property
    def value_weights(self) -> np.ndarray:
        return self.weights[:, 0]

    @property
    def action_weights(self) -> np.ndarray:
        """(K, n): a column for each finite action's value, or for each continuous axis."""
        actor = self.weights[:, 1:]
        if isinstance(self.basis, Lookup):
            return self.choose(self.weights, None) if self.actions.continuous else actor
        return actor + (not self.actions.continuous) * self.weights[:, :1]

    @property
    def constant(self) -> np.ndarray:
        """(K,) the weights of the function that is 1 everywhere."""
        count = len(self.weights)
        return np.ones(count) if isinstance(self.basis, Lookup) else np.eye(1, count)[0]

    @property
    def prototypes(self) -> list[np.ndarray]:
        """For each layer, (P, d) observations. The last features are theirs, in this order."""
        if isinstance(self.basis, Lookup):
            return [self.basis.seen.observations[self.basis.prototypes]]
        return [layer.prototypes for layer in self.basis.layers if len(layer.prototypes)]

    def relevance(self, learned_metric: bool) -> np.ndarray:
        """(d,) the length of one deviation of each observed value, as a share of the longest."""
        lengths = np.ones(len(self.normaliser.columns))  # Counts tell all states apart.
        if isinstance(self.basis, Features):
            metric, (first, *_) = self.basis
            stretched = metric @ first.projection[1:] if learned_metric else metric
            lengths = np.linalg.norm(stretched, axis=1)
        found = np.zeros(len(self.normaliser.example))
        np.maximum.at(found, self.normaliser.columns, lengths)
        return found / (found.max() or 1.0)

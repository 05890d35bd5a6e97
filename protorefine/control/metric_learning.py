"""The layers' metrics, learned by gradient descent on the errors of the critic and the actor.

The prototypes stay the same states, so their embeddings move with the metric.
"""

import numpy as np

from protorefine.config import Planner
from protorefine.control.policy import Features, PrototypeLayer

_BATCH = 256
_MOMENTUM, _MEMORY = 0.9, 0.99  # Adam's two decay rates.


def with_learned_metrics(
    features: Features,
    prototypes: np.ndarray,
    states: np.ndarray,
    weights: np.ndarray,
    targets: np.ndarray,
    config: Planner,
    rng: np.random.Generator,
) -> Features:
    """Adam's steps (Kingma and Ba 2015) on |Φ(states) · weights - targets|², for fixed weights.

    `prototypes` are the states of all the layers' prototypes. The critic and the actor count alike.
    """
    errors = features(states) @ weights - targets
    sizes = np.where(np.arange(targets.shape[1]), np.mean(errors[:, 1:] ** 2), errors[:, 0].var())
    heads = (weights / (sizes + 1e-300)).T
    linear, anchors = (
        Features(features.metric)(x).astype(np.float32) for x in (states, prototypes)
    )
    names = [layer.prototypes for layer in features.layers]
    projections = [layer.projection.astype(np.float32) for layer in features.layers]
    moments = [np.zeros((2, *projection.shape), np.float32) for projection in projections]
    for step in range(1, config.metric_steps + 1):
        rows = rng.integers(len(states), size=_BATCH)
        layers, phi = _forward(projections, names, np.vstack([anchors, linear[rows]]))
        upstream = np.zeros_like(phi)
        upstream[len(anchors) :] = (phi[len(anchors) :] @ weights - targets[rows]) @ heads
        found = _backward(layers, phi, upstream)
        for projection, gradient, (mean, square) in zip(projections, found, moments, strict=True):
            mean += (1 - _MOMENTUM) * (gradient - mean)
            square += (1 - _MEMORY) * (gradient**2 - square)
            rate = config.metric_rate / len(projection) ** 0.5 / (1 - _MOMENTUM**step)
            projection -= rate * mean / (np.sqrt(square / (1 - _MEMORY**step)) + 1e-20)
    final = [projection.astype(float) for projection in projections]
    layers = _forward(final, names, Features(features.metric)(prototypes))[0]
    return features._replace(layers=tuple(layers))


def _forward(
    projections: list[np.ndarray], prototypes: list[np.ndarray], phi: np.ndarray
) -> tuple[list[PrototypeLayer], np.ndarray]:
    """The layers and all features, from linear features whose first rows are the prototypes'."""
    layers, first = [], 0
    for projection, own in zip(projections, prototypes, strict=True):
        centres = phi[first : first + len(own)] @ projection
        layers.append(PrototypeLayer.around(projection, centres, 1.0, own))
        phi, first = np.hstack([phi, layers[-1](phi)]), first + len(own)
    return layers, phi


def _backward(
    layers: list[PrototypeLayer], phi: np.ndarray, upstream: np.ndarray
) -> list[np.ndarray]:
    """The gradient of Σ upstream × Φ in each projection, through the prototypes' rows too."""
    gradients, last = [], sum(len(layer.prototypes) for layer in layers)
    for layer in reversed(layers):
        width, own = len(layer.projection), slice(last - len(layer.prototypes), last)
        before, activations = phi[:, :width], phi[:, width : upstream.shape[1]]
        embeddings, pulls = before @ layer.projection, -2 * upstream[:, width:] * activations**2
        moves = pulls.sum(axis=1)[:, None] * embeddings - pulls @ embeddings[own]
        moves[own] += pulls.sum(axis=0)[:, None] * embeddings[own] - pulls.T @ embeddings
        gradients.append(before.T @ moves)
        upstream, last = upstream[:, :width] + moves @ layer.projection.T, own.start
    return gradients[::-1]

"""Algorithm 1 on continuous states: each layer covers them in Eq. 6's distance under the last.

It departs from the paper in four ways:

- The distance is Euclidean, not a maximum, so that one matrix product gives all distances.
- Its test functions are only the combinations of features that the critic and the actor read.
- It is regressed on the features before it, so that Φ needs no model.
- A linear metric is part of it, since Eq. 6 alone merges states before their difference has shown.
"""

import numpy as np

from protorefine.config import Planner
from protorefine.control.costates import unit_moves
from protorefine.control.policy import Features, FourierLayer, LinearPolicy, Outputs, PrototypeLayer
from protorefine.maths.linear.fixed_features import fourier_frequencies
from protorefine.maths.linear.least_squares import regress
from protorefine.maths.neighbours import spacing
from protorefine.maths.refinement.cover import extended_cover, subsampled_cover
from protorefine.models.pessimism import Simulator
from protorefine.models.world_model import WorldModel
from protorefine.settings import Settings

_MAX_ACTIONS = 5  # Eq. 6 compares states under at most this many actions.
_MIN_SIGNATURES, _SIGNATURES_PER_FEATURE = 300, 3
_CARRIED = 1e-8  # The ridge with which a metric is expressed in new features.
_PROBES = 200  # States at which the gradients of V and π are measured.


def refine(
    simulator: Simulator,
    states: np.ndarray,
    outputs: Outputs,
    count: int,
    settings: Settings,
    config: Planner,
    rng: np.random.Generator,
) -> tuple[Features, float | None]:
    """About `count` features for the states, and the radius of the last layer's cover."""
    model, targets = simulator.model, outputs(states)
    features, rank = Features(model.metric), model.metric.shape[1]
    if settings.basis == "fourier":
        return features.with_layer(_fourier(features(states), count, len(model.layout.low))), None
    stretch = np.eye(rank)
    if settings.learn_metric:
        stretch = _stretch(outputs, states, model.metric, config.stretch, rng)
    stretch = stretch / _spread(states @ model.metric @ stretch)
    refined = settings.basis in ("refined", "prototypes")  # Otherwise the layer is plain RBFs.
    layers = config.layers if refined else 1
    some = rng.permutation(len(states))[: max(_SIGNATURES_PER_FEATURE * count, _MIN_SIGNATURES)]
    actions = model.actions.around(targets[some, 1:], config.finite_difference)
    if model.actions.scores:
        actions = np.hstack([actions, model.actions.switched(targets[some, 1:])])
    for _ in range(layers):
        phi = features(states)
        projection = np.eye(phi.shape[1], rank, -1) @ stretch
        if refined:
            tests = linear_outputs(features, regress(phi, targets))
            signatures = _signatures(simulator, states[some], actions, tests, config, rng)
            weights = regress(phi[some], signatures, config.ridge)
            projection = np.hstack([projection, weights / _spread(phi @ weights)])
        projection[0] -= phi.mean(axis=0) @ projection  # Squares are most exact near the origin.
        embeddings = phi @ projection
        rows = subsampled_cover(embeddings, max(count // layers, 1), config.candidates, rng)
        prototypes = model.observations(states[rows])
        centres = features(model.normaliser(prototypes)) @ projection
        width = min(config.width * spacing(centres), config.max_width) or config.max_width
        layer = PrototypeLayer.around(projection, centres, width, prototypes)
        features = features.with_layer(layer)
    return features, float(layer.distances(layer(phi[some])).min(axis=1).max())


def extend(
    model: WorldModel,
    previous: LinearPolicy,
    states: np.ndarray,
    count: int,
    config: Planner,
    rng: np.random.Generator,
) -> tuple[Features, float | None]:
    """As `refine`, but with the previous policy's metrics and prototypes, and new prototypes
    wherever those fail to cover the states. Once a layer is full, its least used ones make room."""
    assert isinstance(previous.basis, Features)
    features, old = Features(model.metric), previous.features(model.observations(states))
    size = max(count // len(previous.basis.layers), 1)
    for layer in previous.basis.layers:
        phi, width = features(states), len(layer.projection)
        projection = regress(phi, old[:, :width] @ layer.projection, _CARRIED)
        nearest = old[:, width : width + len(layer.prototypes)].argmax(axis=1)
        used = np.bincount(nearest, minlength=len(layer.prototypes))
        kept = layer.prototypes[
            np.argsort(-used, kind="stable")[: size - int(config.renewed * size)]
        ]
        pool = rng.permutation(len(states))[: int(config.candidates * size)]
        held = features(model.normaliser(kept)) @ projection
        rows = pool[extended_cover(phi[pool] @ projection, held, size - len(kept))]
        prototypes = np.vstack([kept, model.observations(states[rows])])
        centres = features(model.normaliser(prototypes)) @ projection
        features = features.with_layer(
            last := PrototypeLayer.around(projection, centres, 1, prototypes)
        )
    return features, float(last.distances(last(phi)).min(axis=1).max())


def linear_outputs(features: Features, weights: np.ndarray) -> Outputs:
    return lambda states: features(states) @ weights


def _signatures(
    simulator: Simulator,
    states: np.ndarray,
    actions: np.ndarray,
    tests: Outputs,
    config: Planner,
    rng: np.random.Generator,
) -> np.ndarray:
    """(n, m) the principal components of R_a + γ E_a V and γ E_a π, which Eq. 6 compares.

    The mean of the first over actions, its differences between actions, and the second each get
    the same total variance.
    """
    if actions.shape[1] > _MAX_ACTIONS:
        actions = actions[:, rng.permutation(actions.shape[1])[:_MAX_ACTIONS]]
    rewards, ahead = simulator.backup(states, actions, tests)
    q_values = rewards + ahead[..., 0]
    means = q_values.mean(axis=1, keepdims=True)
    sizes = np.linalg.norm(q_values - means, axis=1, keepdims=True)
    advantages = (q_values - means) / (sizes + (np.median(sizes) or 1.0))
    parts = means, advantages, ahead[..., 1:].mean(axis=1)
    joined = np.hstack([(part - part.mean(axis=0)) / _spread(part) for part in parts])
    return joined @ np.linalg.eigh(joined.T @ joined)[1][:, -config.signature_rank :]


def _stretch(
    outputs: Outputs, states: np.ndarray, metric: np.ndarray, power: float, rng: np.random.Generator
) -> np.ndarray:
    """(r, r) lengthens the directions of the metric along which the critic or the actor changes."""
    probes, moves = rng.choice(states, _PROBES), 0.1 * unit_moves(states, metric)
    moved = outputs(np.concatenate(probes[:, None] + moves)).reshape(len(probes), len(moves), -1)
    form = np.zeros((len(moves), len(moves)))
    for gradients in np.split(moved - outputs(probes)[:, None], [1], axis=2):
        if (sizes := np.linalg.norm(gradients, axis=(1, 2), keepdims=True)).any():
            gradients = gradients / (sizes + np.median(sizes) + 1e-9 * sizes.max())
            form += np.einsum("nia,nja->ij", gradients, gradients) / (gradients**2).sum()
    effects, axes = np.linalg.eigh(form if form.any() else np.eye(len(form)))
    return axes * np.clip(effects / effects[-1], 1e-4, 1) ** power


def _fourier(phi: np.ndarray, count: int, observed: int) -> FourierLayer:
    low, extent = phi[:, 1:].min(axis=0), np.maximum(np.ptp(phi[:, 1:], axis=0), 1e-12)
    rates = np.pi * fourier_frequencies(len(low), count + 1)[1:].T / extent[:, None]
    return FourierLayer(np.vstack([-low @ rates, rates]), np.zeros((0, observed)))


def _spread(rows: np.ndarray) -> float:
    """The root of the total variance, or 1 if that is only rounding error."""
    spread = float(np.sqrt(rows.var(axis=0).sum()))
    return spread if spread > 1e-9 * np.abs(rows).max() else 1.0

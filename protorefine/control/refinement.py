"""Algorithm 1 on continuous states: each layer covers them in Eq. 6's distance given the last.

Departures from the paper: the distance is Euclidean, not a maximum; its test functions are only
the combinations of features that the critic and the actor read; it is regressed on the features
before, so that Φ needs no model; and a linear metric is part of it, since Eq. 6 alone merges
states before their difference has shown.
"""

from collections.abc import Callable

import numpy as np

from protorefine.control.features import Features, FourierLayer, PrototypeLayer
from protorefine.control.protocols import Request
from protorefine.control.tuning import Tuning
from protorefine.maths.linear.fixed_features import fourier_frequencies
from protorefine.maths.linear.returns import regress
from protorefine.maths.neighbours import spacing, typical
from protorefine.models.continuous import ContinuousModel

Outputs = Callable[[np.ndarray], np.ndarray]  # points ↦ (n, 1 + columns) of the critic and actor

_LAYERS = 2
_SIGNATURE_RANK = 12
_SIGNATURES_PER_FEATURE = 3
_MAX_PROBES = 5  # actions, of many
_STRETCH = 0.25  # the power of a direction's squared effect that gives its length


def refine(
    model: ContinuousModel,
    points: np.ndarray,
    outputs: Outputs,
    request: Request,
    count: int,
    tuning: Tuning,
    rng: np.random.Generator,
) -> tuple[Features, float]:
    """About `count` features for the points, and the radius of the last layer's cover."""
    features, rank, known = Features(model.metric), model.metric.shape[1], outputs(points)
    if request.basis == "fourier":
        return features.with_layer(_fourier(model, features(points), count)), 0.0
    stretch = _stretch(outputs, points, model.metric, rng) if request.learn_metric else np.eye(rank)
    stretch = stretch / _spread(points @ model.metric @ stretch)
    refined = request.basis in ("refined", "prototypes")
    layers = _LAYERS if refined else 1
    some = rng.permutation(len(points))[: max(_SIGNATURES_PER_FEATURE * count, 300)]
    actions = model.actions.around(known[some, 1:], tuning.probe)
    for _ in range(layers):
        table = features(points)
        projection = np.eye(table.shape[1], rank, -1) @ stretch
        if refined:
            tests = _fitted(features, regress(table, known))
            signatures = _signatures(model, points[some], actions, tests, rng)
            weights = regress(table[some], signatures, 1e-5)
            projection = np.hstack([projection, weights / _spread(table @ weights)])
        projection[0] -= table.mean(axis=0) @ projection  # near the origin, squares stay exact
        places = table @ projection
        rows = typical(places, max(count // layers, 1), rng, tuning.pool)
        width = min(tuning.spacings * spacing(places[rows]), tuning.width) or tuning.width
        prototypes = model.observations(points[rows])
        layer = PrototypeLayer.around(projection / width, places[rows] / width, prototypes)
        features = features.with_layer(layer)
    return features, float(layer.distances(table[some]).min(axis=1).max())


def _signatures(
    model: ContinuousModel,
    points: np.ndarray,
    actions: np.ndarray,
    tests: Outputs,
    rng: np.random.Generator,
) -> np.ndarray:
    """(n, m) the leading directions of R_a + γ E_a V and γ E_a π, which are what Eq. 6 compares.

    The level of the first, its differences between actions, and the second count equally.
    """
    if actions.shape[1] > _MAX_PROBES:
        actions = actions[:, rng.permutation(actions.shape[1])[:_MAX_PROBES]]
    rewards, ahead = model.backup(points, actions, tests)
    q_values = rewards + ahead[..., 0]
    level = q_values.mean(axis=1, keepdims=True)
    sizes = np.linalg.norm(q_values - level, axis=1, keepdims=True)
    gaps = (q_values - level) / (sizes + (np.median(sizes) or 1.0))
    parts = level, gaps, ahead[..., 1:].mean(axis=1)
    joined = np.hstack([(part - part.mean(axis=0)) / _spread(part) for part in parts])
    return joined @ np.linalg.eigh(joined.T @ joined)[1][:, -_SIGNATURE_RANK:]


def _stretch(
    outputs: Outputs, points: np.ndarray, metric: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """(r, r) lengthens the directions of the metric along which the critic or the actor changes."""
    centred, probes = points - points.mean(axis=0), rng.choice(points, 200)
    moves = 0.1 * np.linalg.lstsq(centred @ metric, centred, rcond=1e-6)[0]
    moved = outputs(np.concatenate(probes[:, None] + moves)).reshape(len(probes), len(moves), -1)
    form = np.zeros((len(moves), len(moves)))
    for slopes in np.split(moved - outputs(probes)[:, None], [1], axis=2):
        if (sizes := np.linalg.norm(slopes, axis=(1, 2), keepdims=True)).any():
            slopes = slopes / (sizes + np.median(sizes) + 1e-9 * sizes.max())
            form += np.einsum("nia,nja->ij", slopes, slopes) / (slopes**2).sum()
    effects, axes = np.linalg.eigh(form if form.any() else np.eye(len(form)))
    return axes * np.clip(effects / effects[-1], 1e-4, 1) ** _STRETCH


def _fourier(model: ContinuousModel, table: np.ndarray, count: int) -> FourierLayer:
    low, extent = table[:, 1:].min(axis=0), np.maximum(np.ptp(table[:, 1:], axis=0), 1e-12)
    rates = np.pi * fourier_frequencies(len(low), count + 1)[1:].T / extent[:, None]
    return FourierLayer(np.vstack([-low @ rates, rates]), np.zeros((0, len(model.layout.low))))


def _fitted(features: Features, weights: np.ndarray) -> Outputs:
    return lambda points: features(points) @ weights


def _spread(rows: np.ndarray) -> float:
    """The root of the total variance; 1 if that is only rounding."""
    spread = float(np.sqrt(rows.var(axis=0).sum()))
    return spread if spread > 1e-9 * np.abs(rows).max() else 1.0

"""Robust regression for targets that were clipped to [-1, 1]."""

import numpy as np

_STEPS = 8
_LENGTHS = np.array([0, 0.25, 1, 2, 4])  # of a step; reweighting alone creeps
_KNEE, _FINEST = 1.5, 0.01  # of Huber's loss: in median errors, and its least


def censored_regression(
    features: np.ndarray, targets: np.ndarray, ridges: np.ndarray, start: np.ndarray
) -> np.ndarray:
    """(K, m) weights near `start` of least mean Huber(y - clip(Φw)) + Σ ridge w².

    The loss is nearly the absolute error, so the fit is to the median of y, which neither
    clipping nor a minority of wild targets moves (Powell's censored regression). It is not
    convex: a row that `start` puts far past the wrong limit is given up.
    """
    pairs = zip(targets.T, start.T, strict=True)
    return np.column_stack([_column(features, wanted, ridges, first) for wanted, first in pairs])


def _column(
    features: np.ndarray, targets: np.ndarray, ridges: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Iteratively reweighted least squares, on the rows that are predicted within the limits."""
    for _ in range(_STEPS):
        predictions = features @ weights
        if not (inside := np.abs(predictions) < 1).any():
            break
        sizes = np.abs(targets - predictions)[inside]
        knee = max(_KNEE * np.median(sizes), _FINEST)
        roots = 1 / np.sqrt(np.maximum(sizes / knee, 1) * len(features))
        rows = roots[:, None] * features[inside]
        goal = np.linalg.solve(rows.T @ rows + np.diag(ridges), rows.T @ (roots * targets[inside]))
        options = weights + np.outer(_LENGTHS, goal - weights)
        residuals = np.abs(targets - (options @ features.T).clip(-1, 1))
        losses = np.where(residuals < knee, residuals**2, knee * (2 * residuals - knee)).mean(
            axis=1
        )
        if not (best := (losses + options**2 @ ridges).argmin()):
            break
        weights = options[best]
    return weights

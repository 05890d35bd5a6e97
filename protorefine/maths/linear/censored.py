"""Robust regression for targets that were clipped to [-1, 1]."""

import numpy as np

_STEPS = 8
_STEP_SIZES = np.array([0, 0.25, 1, 2, 4])  # line search, as reweighting alone converges slowly
# The Huber threshold, as a multiple of the median absolute residual, and its minimum.
_HUBER_SCALE, _MIN_THRESHOLD = 1.5, 0.01


def censored_regression(
    features: np.ndarray, targets: np.ndarray, ridges: np.ndarray, start: np.ndarray
) -> np.ndarray:
    """(K, m) weights, found from `start`, that minimise mean Huber(y - clip(Φw)) + Σ ridge w².

    The loss is nearly the absolute error, so the fit is to the median of y, which neither
    clipping nor a minority of outliers moves (Powell's censored regression). It is not
    convex: a row that `start` predicts far past the wrong limit is ignored.
    """
    pairs = zip(targets.T, start.T, strict=True)
    return np.column_stack([_column(features, column, ridges, first) for column, first in pairs])


def _column(
    features: np.ndarray, targets: np.ndarray, ridges: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Iteratively reweighted least squares, on the rows that are predicted within the limits."""
    for _ in range(_STEPS):
        predictions = features @ weights
        if not (inside := np.abs(predictions) < 1).any():
            break
        sizes = np.abs(targets - predictions)[inside]
        delta = max(_HUBER_SCALE * np.median(sizes), _MIN_THRESHOLD)
        roots = 1 / np.sqrt(np.maximum(sizes / delta, 1) * len(features))
        rows = roots[:, None] * features[inside]
        solution = np.linalg.solve(
            rows.T @ rows + np.diag(ridges), rows.T @ (roots * targets[inside])
        )
        candidates = weights + np.outer(_STEP_SIZES, solution - weights)
        residuals = np.abs(targets - (candidates @ features.T).clip(-1, 1))
        losses = np.where(residuals < delta, residuals**2, delta * (2 * residuals - delta)).mean(
            axis=1
        )
        if not (best := (losses + candidates**2 @ ridges).argmin()):
            break
        weights = candidates[best]
    return weights

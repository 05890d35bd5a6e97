"""Least squares for targets that were clipped to [-1, 1]."""

import numpy as np

_ITERATIONS = 60


def censored_regression(
    features: np.ndarray, targets: np.ndarray, ridges: np.ndarray, start: np.ndarray
) -> np.ndarray:
    """(K, m) weights of least mean (Φw - y)² + Σ ridge w², where passing a y of ±1 costs nothing.

    Each step refits targets that have been moved out to their predictions, with Nesterov's
    momentum, so one factorisation serves all steps and columns.
    """
    gram = features.T @ features / len(features) + np.diag(ridges)
    solver = np.linalg.solve(gram, features.T / len(features))
    low, high = np.where(targets <= -1, -np.inf, targets), np.where(targets >= 1, np.inf, targets)
    weights = before = start
    for step in range(_ITERATIONS if (low < high).any() else 1):
        ahead = weights + step / (step + 3) * (weights - before)
        before, weights = weights, solver @ (features @ ahead).clip(low, high)
    return weights

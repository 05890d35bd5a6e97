"""Interpolation weights over nearby model states whose weighted mean is the query point.

Plain kernel weights bias every prediction toward dense data, and over a hundred steps that bias
outweighs the actions. Maximum-entropy coordinates are unbiased inside the neighbours' convex hull.
"""

import numpy as np

from protorefine.maths.compiled import compiled

_SHARPNESS = 6.0
_RIDGE = 0.01  # bounds the tilt for a point outside the hull
_NEWTON_STEPS = 4
_LONGEST_STEP = 4.0
_MIN_BANDWIDTH = 1e-10  # the float32 search cannot resolve smaller squared distances


def mean_matching_weights(
    states: np.ndarray, points: np.ndarray, rows: np.ndarray, squares: np.ndarray
) -> np.ndarray:
    """Gaussian weights on each point's neighbours, tilted exponentially until Σ w x = point.

    Args:
        states: (S, r).
        points: (q, r).
        rows, squares: (q, k) each point's nearest states and squared distances, nearest first.
    """
    weights = np.empty(rows.shape)
    _tilt(states, points, rows, squares, weights)
    return weights


@compiled(nogil=True, fastmath=True, error_model="numpy")
def _tilt(
    states: np.ndarray,
    points: np.ndarray,
    rows: np.ndarray,
    squares: np.ndarray,
    weights: np.ndarray,
) -> None:
    count, rank = rows.shape[1], states.shape[1]
    offsets, logits = np.empty((rank, count)), np.empty(count)
    mean, covariance = np.empty(rank), np.empty((rank, rank))
    for point in range(len(points)):
        own = weights[point]
        bandwidth = max(squares[point, count - 1], _MIN_BANDWIDTH)
        for slot in range(count):
            logits[slot] = -_SHARPNESS * squares[point, slot] / bandwidth
            for axis in range(rank):
                offset = states[rows[point, slot], axis] - points[point, axis]
                offsets[axis, slot] = offset / np.sqrt(bandwidth)
        _softmax(logits, own)
        for _ in range(_NEWTON_STEPS):
            squared_residual = 0.0
            for axis in range(rank):
                total = 0.0
                for slot in range(count):
                    total += own[slot] * offsets[axis, slot]
                mean[axis] = total
                squared_residual += total * total
                for other in range(axis + 1):
                    total = _RIDGE if other == axis else 0.0
                    for slot in range(count):
                        total += own[slot] * offsets[axis, slot] * offsets[other, slot]
                    covariance[axis, other] = total - mean[axis] * mean[other]
            if squared_residual < 1e-6:
                break
            length = _solve_in_place(covariance, mean)
            step_size = min(1.0, _LONGEST_STEP / length)
            for axis in range(rank):
                for slot in range(count):
                    logits[slot] -= step_size * mean[axis] * offsets[axis, slot]
            _softmax(logits, own)


@compiled(fastmath=True, error_model="numpy")
def _softmax(logits: np.ndarray, out: np.ndarray) -> None:
    total = 0.0
    for slot in range(len(out)):
        out[slot] = np.exp(logits[slot])  # cannot overflow, as Newton steps are bounded
        total += out[slot]
    for slot in range(len(out)):
        out[slot] /= total


@compiled(fastmath=True, error_model="numpy")
def _solve_in_place(lower: np.ndarray, vector: np.ndarray) -> float:
    """Cholesky solve from a matrix's lower triangle; returns the solution's length."""
    for row in range(len(vector)):
        for column in range(row + 1):
            total = lower[row, column]
            for earlier in range(column):
                total -= lower[row, earlier] * lower[column, earlier]
            lower[row, column] = np.sqrt(total) if row == column else total / lower[column, column]
        for earlier in range(row):
            vector[row] -= lower[row, earlier] * vector[earlier]
        vector[row] /= lower[row, row]
    square = 0.0
    for row in range(len(vector) - 1, -1, -1):
        for later in range(row + 1, len(vector)):
            vector[row] -= lower[later, row] * vector[later]
        vector[row] /= lower[row, row]
        square += vector[row] ** 2
    return np.sqrt(square)

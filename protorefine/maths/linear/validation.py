"""Held-out errors of least squares, without refitting from the rows."""

from typing import NamedTuple, Self

import numpy as np

_FOLDS = 5
_RIDGE = 1e-6  # For each row, on regressors of unit variance.
_RARE = 0.02  # of the rows
_RIDGES = 10.0 ** np.arange(-6, 3, 2)
# The widths of radial basis functions (RBFs), in root mean square distances from the mean.
_WIDE, _NARROW = 1.5, (0.5, 0.15)


class BlockedRegression(NamedTuple):
    """Cross-validation on blocks of consecutive rows (Bergmeir and Benítez 2012).

    Each block's products are kept, so any subset of the p regressors is scored in O(p³).
    """

    grams: np.ndarray  # (folds, p + 1, p + 1) XᵀX, with a constant last
    moments: np.ndarray  # (folds, p + 1, m) XᵀY
    squares: np.ndarray  # (m,) the diagonal of YᵀY over all blocks
    ridges: np.ndarray  # (p + 1,)

    @classmethod
    def of(cls, regressors: np.ndarray, targets: np.ndarray) -> Self:
        """From (n, p) regressors and (n, m) targets, in the order of time.

        A regressor that is constant but for k rows, with k small, gets a ridge of 1 / k. Those rows
        would be fitted exactly, and held-out errors would then jump about with the regressors used.
        """
        unusual = (regressors != np.median(regressors, axis=0)).sum(axis=0)
        ridges = np.append(
            _RIDGE + (unusual < _RARE * len(targets)) / np.maximum(unusual, 1), _RIDGE
        )
        count, targets = len(targets), targets - targets.mean(axis=0)
        xs = np.array_split(np.column_stack([standardised(regressors), np.ones(count)]), _FOLDS)
        grams = np.array([x.T @ x for x in xs])
        moments = np.array(
            [x.T @ y for x, y in zip(xs, np.array_split(targets, _FOLDS), strict=True)]
        )
        return cls(grams / count, moments / count, np.square(targets).mean(axis=0), ridges)

    def errors(self, used: np.ndarray) -> np.ndarray:
        """(m,) each target's mean square error on the regressors with these indices."""
        used = np.append(used, -1)
        grams, moments = self.grams[:, used[:, None], used], self.moments[:, used]
        system = grams.sum(axis=0) - grams + np.diag(self.ridges[used])
        weights = np.linalg.solve(system, moments.sum(axis=0) - moments)
        return self.squares + (weights * (grams @ weights - 2 * moments)).sum(axis=(0, 1))


def kernel_residuals(
    states: np.ndarray, actions: np.ndarray, targets: np.ndarray, centres: int
) -> np.ndarray:
    """(n, m) leave-one-out residuals (Allen 1974) of ridge regression on the inputs and on RBFs.

    Half of the RBFs are wide and read both inputs, and the others are narrow and read the states.
    Each target gets the ridge with the least error.
    """
    states, centred = standardised(states), targets - targets.mean(axis=0)
    both = np.hstack([states, standardised(actions)])
    narrow = (_rbfs(states, centres // 4, width) for width in _NARROW)
    features = np.hstack([both, _rbfs(both, centres // 2, _WIDE), *narrow])
    variances, axes = np.linalg.eigh(features.T @ features)
    rotated = features @ axes
    shrunk = 1 / (np.maximum(variances, 0) + _RIDGES[:, None])
    leverages, moments = shrunk @ np.square(rotated).T + 1 / len(states), rotated.T @ centred
    fitted = np.array([rotated @ (each[:, None] * moments) for each in shrunk])
    residuals = (centred - fitted) / np.maximum(1 - leverages, 1e-6)[:, :, None]
    best = np.square(residuals).sum(axis=1).argmin(axis=0)
    return np.take_along_axis(residuals, best[None, None], axis=0)[0]


def _rbfs(inputs: np.ndarray, count: int, width: float) -> np.ndarray:
    """Gaussians around evenly spaced rows of centred inputs, less their means."""
    centres, lengths = inputs[:: -(-len(inputs) // count)], np.square(inputs).sum(axis=1)
    squares = lengths[:, None] - 2 * inputs @ centres.T + np.square(centres).sum(axis=1)
    values = np.exp(-np.minimum(squares / (2 * width**2 * (lengths.mean() or 1.0)), 50))
    return values - values.mean(axis=0)


def standardised(columns: np.ndarray) -> np.ndarray:
    """Each column with a mean of 0 and a deviation of 1, or all 0 if it is constant."""
    scale = np.where(np.ptp(columns, axis=0), columns.std(axis=0), np.inf)
    return (columns - columns.mean(axis=0)) / np.where(scale > 0, scale, np.inf)

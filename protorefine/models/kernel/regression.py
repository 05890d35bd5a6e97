"""Smooth functions fitted to samples: a linear trend plus Cauchy RBFs around a few centres.

The Cauchy kernel 1 / (1 + |x - c|²) is a mixture of Gaussians of all widths, so one width serves
both gentle dynamics and rewards with kinks.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import block_diag, lapack
from scipy.special import expit

from protorefine.maths.compiled import compiled

CANDIDATES = 5  # RBF centres are a cover of this many times as many random samples.

_RIDGES = 10.0 ** np.arange(-10, 3)
_MAX_SCORED = 2000  # The errors of this many samples choose the ridge.
_CACHED_ROWS = 48  # The features of this many rows at a time stay in the processor's cache.
_NEWTON_STEPS = 12
_LOGISTIC_RIDGE = 1e-3


class Smoother(NamedTuple):
    """x ↦ [1, x, rbf(x)] · weights, for inputs of width i and m centres."""

    projection: np.ndarray  # (i, r) from an input to the space of the RBFs
    centres: np.ndarray  # (r, m) in that space
    weights: np.ndarray  # (1 + i + m, outputs)

    @classmethod
    def around(cls, inputs: np.ndarray, projection: np.ndarray) -> Self:
        """The zero function, with an RBF at each of the (m, i) inputs."""
        weights = np.zeros((1 + sum(inputs.shape), 1))
        centres = (inputs @ projection).T
        return cls(np.ascontiguousarray(projection), np.ascontiguousarray(centres), weights)

    @classmethod
    def constant(cls, width: int, outputs: np.ndarray) -> Self:
        weights = np.vstack([outputs, np.zeros((width, len(outputs)))])
        return cls(np.zeros((width, 0)), np.zeros((0, 0)), weights)

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        return evaluate(*self, inputs)

    def after(self, linear: np.ndarray) -> Self:
        """x ↦ self(x · linear)."""
        offset, trend, heights = np.split(self.weights, [1, 1 + linear.shape[1]])
        weights = np.vstack([offset, linear @ trend, heights])
        return type(self)(linear @ self.projection, self.centres, weights)

    def features(self, inputs: np.ndarray) -> np.ndarray:
        return _design(inputs, self.projection, self.centres)

    def gradients(self, inputs: np.ndarray) -> np.ndarray:
        """(n, i, outputs) derivatives."""
        _, trend, heights = np.split(self.weights, [1, 1 + inputs.shape[1]])
        offsets = (inputs @ self.projection)[:, :, None] - self.centres
        gradients = -2 * offsets / (1 + (offsets**2).sum(axis=1, keepdims=True)) ** 2
        return trend + self.projection @ (gradients @ heights)

    def whitening(self) -> np.ndarray:
        """The Nyström map W (Williams and Seeger 2001): ridge on `features` · W is kernel ridge."""
        rank, count = self.centres.shape
        kernel = _design(np.ascontiguousarray(self.centres.T), np.eye(rank), self.centres)
        root = np.linalg.cholesky(kernel[:, 1 + rank :] + 1e-9 * np.eye(count))
        return block_diag(np.eye(1 + len(self.projection)), lapack.dtrtri(root, lower=True)[0].T)


def _least_squared_error(residuals: np.ndarray) -> int:
    """The column of least squared error, if it beats the first by a standard error; otherwise 0.

    One far sample can make up most of the squared error, but cannot pass this paired test alone.
    """
    squares = residuals**2
    least = int(squares.sum(axis=0).argmin())
    gains = squares[:, 0] - squares[:, least]
    return least if gains.sum() > np.linalg.norm(gains) else 0


class Ridge:
    """Ridge regression on fixed (n, k) features, for any targets.

    `weights` are the samples' positive weights in the sum of squares.
    """

    def __init__(self, features: np.ndarray, weights: np.ndarray | None = None) -> None:
        weights = np.ones(len(features)) if weights is None else weights
        self._shares, self._roots = weights / weights.sum(), np.sqrt(weights)[:, None]
        self._mean = self._shares @ features
        self._features = features - self._mean
        self._features *= self._roots
        energies, self._axes = np.linalg.eigh(self._features.T @ self._features)
        self._gains = 1 / (np.maximum(energies, 0)[:, None] + _RIDGES)
        self._scored = slice(None, None, 1 + len(features) // _MAX_SCORED)
        self._rotated = self._features[self._scored] @ self._axes
        leverage = self._shares[self._scored, None] + self._rotated**2 @ self._gains
        self._freedom = np.maximum(1 - leverage, 1e-6)

    def solve(
        self, targets: np.ndarray, squared: np.ndarray | bool = False
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Weights, offsets and errors, for the ridge that makes each output's errors least.

        The errors are leave-one-out. Among many samples, of which each has little pull on the
        fit, only some choose the ridge, and the errors are the plain ones. The absolute error
        decides, which outliers hardly move. For the outputs that are flagged as `squared`, the
        squared error may then raise the ridge.
        """
        mean, outputs = self._shares @ targets, np.arange(targets.shape[1])
        targets = self._roots * (targets - mean)
        moments = self._axes.T @ (self._features.T @ targets)
        trials = self._gains[:, :, None] * moments[:, None]
        fitted = np.tensordot(self._rotated, trials, 1)
        residuals = (targets[self._scored, None] - fitted) / self._freedom[:, :, None]
        best = np.abs(residuals).sum(axis=0).argmin(axis=0)
        for output in outputs[np.broadcast_to(squared, outputs.shape)]:
            best[output] += _least_squared_error(residuals[:, best[output] :, output])
        weights, errors = self._axes @ trials[:, best, outputs], residuals[:, best, outputs]
        if len(errors) < len(targets):
            errors = targets - self._features @ weights
        return weights, mean - self._mean @ weights, errors / self._roots


class KernelRidge:
    """Kernel ridge regression at fixed inputs, for any targets."""

    def __init__(self, basis: Smoother, inputs: np.ndarray) -> None:
        self._basis, self._whitening = basis, basis.whitening()
        self._features = basis.features(inputs) @ self._whitening
        self._ridge = Ridge(self._features)

    def reweight(self, weights: np.ndarray) -> None:
        self._ridge = Ridge(self._features, weights)

    def fit(
        self, targets: np.ndarray, squared: np.ndarray | bool = False
    ) -> tuple[Smoother, np.ndarray]:
        """The smoother of (n, outputs) targets, and its errors."""
        weights, offset, errors = self._ridge.solve(targets, squared)
        weights = self._whitening @ weights
        weights[0] += offset
        return self._basis._replace(weights=weights), errors


def fit_log_odds(basis: Smoother, inputs: np.ndarray, labels: np.ndarray) -> Smoother:
    """Kernel logistic regression of (n,) booleans, by Newton's method with a line search."""
    whitening = basis.whitening()
    features = basis.features(inputs) @ whitening
    ridge, signs = _LOGISTIC_RIDGE * np.eye(features.shape[1]), 2.0 * labels - 1
    lengths = np.array([2, 1, 0.25, 0])
    solution, logits = np.zeros(features.shape[1]), np.zeros(len(labels))
    for _ in range(_NEWTON_STEPS):
        probabilities = expit(logits)
        gradient = features.T @ (probabilities - labels) + ridge @ solution
        curvature = probabilities * (1 - probabilities)
        unsure = curvature > 1e-7  # Most samples soon lie far from the boundary.
        curved = features[unsure] * np.sqrt(curvature[unsure])[:, None]
        step = np.linalg.solve(curved.T @ curved + ridge, gradient)
        trials = solution - lengths[:, None] * step
        trial_logits = logits - lengths[:, None] * (features @ step)
        margins = signs * trial_logits
        losses = (np.log1p(np.exp(-np.abs(margins))) - np.minimum(margins, 0)).sum(axis=1)
        best = np.argmin(losses + _LOGISTIC_RIDGE * (trials**2).sum(axis=1) / 2)
        solution, logits = trials[best], trial_logits[best]
        if gradient @ step < 0.05:
            break
    return basis._replace(weights=whitening @ solution[:, None])


@compiled(nogil=True, fastmath=True, error_model="numpy")
def _design(inputs: np.ndarray, projection: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """[1, x, rbf(x)], with |p - c|² expanded so that a matrix product does most of the work."""
    (count, width), (rank, size) = inputs.shape, centres.shape
    lifted, embeddings = np.empty((rank + 2, size)), np.empty((count, rank + 2))
    for centre in range(size):
        lifted[rank, centre] = lifted[rank + 1, centre] = 1.0
    for axis in range(rank):
        for centre in range(size):
            lifted[axis, centre] = -2 * centres[axis, centre]
            lifted[rank, centre] += centres[axis, centre] ** 2
    for row in range(count):
        square = 0.0
        for axis in range(rank):
            total = 0.0
            for column in range(width):
                total += inputs[row, column] * projection[column, axis]
            embeddings[row, axis] = total
            square += total * total
        embeddings[row, rank], embeddings[row, rank + 1] = 1.0, square
    squares, design = np.dot(embeddings, lifted), np.empty((count, 1 + width + size))
    for row in range(count):
        design[row, 0] = 1.0
        for column in range(width):
            design[row, 1 + column] = inputs[row, column]
        own, radial = squares[row], design[row, 1 + width :]
        for centre in range(size):
            radial[centre] = 1.0 / own[centre]
    return design


@compiled(nogil=True, fastmath=True, error_model="numpy")
def evaluate(
    projection: np.ndarray, centres: np.ndarray, weights: np.ndarray, inputs: np.ndarray
) -> np.ndarray:
    """`smoother(inputs)`, without holding all the features at once."""
    outputs = np.empty((len(inputs), weights.shape[1]))
    for first in range(0, len(inputs), _CACHED_ROWS):
        rows = inputs[first : first + _CACHED_ROWS]
        part = np.dot(_design(rows, projection, centres), weights)
        for row in range(len(part)):
            for output in range(part.shape[1]):
                outputs[first + row, output] = part[row, output]
    return outputs

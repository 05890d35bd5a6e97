"""Rewards as a quadratic plus curves along a few directions (Friedman and Stuetzle 1981).

Most rewards are squares, distances or peaks in combinations of the inputs, such as the gap to a
set-point. Wide RBFs blur those just where a good policy lives. Here each curve is the hyperbola
√(1 + z²), which is a distance with a rounded tip, and differences of such curves make peaks.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from protorefine.config import Kernel

_FEWEST, _MOST = 60, 1000  # Samples. With fewer, a narrow fit can win by sampling noise.
_THIN = 1e-4  # The inputs' directions with less than this share of the top variance are left out,
_MAX_DIRECTIONS = 20  # as are all but this many.
_EXACT = 1e-7  # A mean squared error below this share of the variance needs no further work.
_STAGE = 5  # Steps between updates of the weight decay.
_PROGRESS = 0.99  # The search ends when a stage leaves more than this share of the error.
_GAIN = 0.9  # The fit is taken if it has less than this share of its rival's squared error.


class Pursuit(NamedTuple):
    """x ↦ uᵀ form u + Σ_j height_j √(1 + (u · direction_j)²), where u = [1, x]."""

    form: np.ndarray  # (1 + i, 1 + i)
    directions: np.ndarray  # (1 + i, m)
    heights: np.ndarray  # (m,)

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """(n, 1)"""
        lifted = np.concatenate([np.ones((len(inputs), 1)), inputs], axis=1)
        curves = np.sqrt(1 + (lifted @ self.directions) ** 2)
        return (np.einsum("ni,ni->n", lifted @ self.form, lifted) + curves @ self.heights)[:, None]


def fit_pursuit(
    inputs: np.ndarray, rewards: np.ndarray, rival_errors: np.ndarray, config: Kernel
) -> Pursuit | None:
    """A fit whose held-out errors are clearly smaller than those of another, if there is one."""
    if len(rewards) < _FEWEST or not config.reward_curves or not np.ptp(rewards):
        return None
    to_beat, mean, scale = _GAIN * np.mean(rival_errors**2), rewards.mean(), rewards.std()
    if to_beat <= _EXACT * scale**2:
        return None
    centre = inputs.mean(axis=0)
    variances, axes = np.linalg.eigh((inputs - centre).T @ (inputs - centre))
    axes = axes[:, variances >= _THIN * variances[-1]][:, -_MAX_DIRECTIONS:]
    reduction = np.block([[1, -centre @ axes], [np.zeros((len(axes), 1)), axes]])
    # The search has a generator of its own, so that one which finds nothing changes no run.
    rng = np.random.default_rng(len(rewards))
    rows = rng.permutation(len(rewards))[:_MOST]
    reduced = reduction[0] + inputs[rows] @ reduction[1:]
    found, leverage = _descend(reduced, (rewards[rows] - mean) / scale, config, rng)

    form = scale * reduction @ found.form @ reduction.T
    form[0, 0] += mean
    pursuit = Pursuit(form, reduction @ found.directions, scale * found.heights)
    errors = rewards - pursuit(inputs)[:, 0]
    errors[rows] /= np.maximum(1 - leverage, 1e-6)  # These are then leave-one-out errors.
    return pursuit if np.mean(errors**2) < to_beat else None


def _descend(
    lifted: np.ndarray, targets: np.ndarray, config: Kernel, rng: np.random.Generator
) -> tuple[Pursuit, np.ndarray]:
    """The fit at (n, 1 + i) inputs u by Levenberg and Marquardt's method, and each one's leverage.

    The weight decay is the one with the most evidence (MacKay 1992).
    """
    width, count = lifted.shape[1], config.reward_curves
    pairs = np.triu_indices(width)
    products = lifted[:, pairs[0]] * lifted[:, pairs[1]]

    def unpacked(parameters: np.ndarray) -> Pursuit:
        form, (directions, heights) = np.zeros((width, width)), np.split(parameters, [width * count])
        form[pairs] = heights[count:]
        return Pursuit(form, directions.reshape(width, count), heights[:count])

    def errors_of(parameters: np.ndarray) -> np.ndarray:
        return targets - unpacked(parameters)(lifted[:, 1:])[:, 0]

    drawn = rng.normal(0, 1.5 / np.sqrt(width), width * count), rng.normal(0, 0.01, count)
    parameters = np.concatenate([*drawn, np.zeros(products.shape[1])])
    errors, identity = errors_of(parameters), np.eye(len(parameters))
    damping, decay, staged = 1.0, 0.01, np.inf
    for step in range(1, config.reward_steps + 1):
        _, directions, heights = unpacked(parameters)
        curves = np.sqrt(1 + (along := lifted @ directions) ** 2)
        turning = lifted[:, :, None] * (heights * along / curves)[:, None]
        jacobian = np.hstack([turning.reshape(len(lifted), -1), curves, products])
        curvature, squares = jacobian.T @ jacobian, errors @ errors
        if step % _STAGE == 0:
            if squares > _PROGRESS * staged or squares < _EXACT * len(errors):
                break
            used = len(parameters) - decay * np.trace(np.linalg.inv(curvature + decay * identity))
            noise = squares / max(len(errors) - used, 1)
            decay, staged = max(noise * used / (parameters @ parameters), 1e-8), squares
        descent = jacobian.T @ errors - decay * parameters
        loss = squares + decay * parameters @ parameters
        while damping < 1e9:
            factor = cho_factor(curvature + (decay + damping) * identity, check_finite=False)
            trial = parameters + cho_solve(factor, descent, check_finite=False)
            if (left := errors_of(trial)) @ left + decay * trial @ trial < loss:
                parameters, errors, damping = trial, left, damping / 3
                break
            damping *= 4
    leverage = (jacobian @ np.linalg.inv(curvature + decay * identity) * jacobian).sum(axis=1)
    return unpacked(parameters), leverage

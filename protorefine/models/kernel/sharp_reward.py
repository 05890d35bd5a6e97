"""Rewards with a kink or a narrow peak, which the dynamics' wide RBFs would blur.

Such a reward usually changes along few directions, like the gap to a set-point. Narrow RBFs can
fill those, and a fit's own gradients show which they are.
"""

from typing import NamedTuple

import numpy as np

from protorefine.maths.refinement.cover import subsampled_cover
from protorefine.models.kernel.regression import CANDIDATES, KernelRidge, Smoother

_FEWEST, _MOST = 60, 1000  # With fewer samples, a narrow fit can win by sampling noise.
_CENTRES = 64
_BEST = 0.25  # A good policy lives among this share of the samples, taken by reward.
_BLURRED = 0.08  # An error below this share of their rewards' deviation is not worth the search.
_WIDTHS = 1.0, 0.4, 0.15, 0.06  # In deviations of the samples along those directions.
_THIN = 0.01  # A variance.
_GAIN = 0.7  # A narrow fit is taken if it has less than this share of the error.


class SharpReward(NamedTuple):
    smoother: Smoother
    corrections: np.ndarray  # (2,) the least and the most by which the blurred fit has erred

    def __call__(self, inputs: np.ndarray, blurred: np.ndarray) -> np.ndarray:
        """It is kept near the blurred fit, as narrow RBFs swing widely beside the samples."""
        least, most = self.corrections
        return np.minimum(np.maximum(self.smoother(inputs)[:, 0], blurred + least), blurred + most)


def fit_sharp_reward(
    inputs: np.ndarray, rewards: np.ndarray, blurred: np.ndarray, projection: np.ndarray
) -> SharpReward | None:
    """A fit that clearly beats the `blurred` predictions, if any. The search starts wide."""
    if len(rewards) < _FEWEST or not np.ptp(rewards):
        return None
    errors, best = rewards - blurred, rewards >= np.quantile(rewards, 1 - _BEST)
    if np.abs(errors[best]).mean() <= _BLURRED * rewards[best].std():
        return None
    # The search has a generator of its own, so that one which finds nothing changes no run.
    rng = np.random.default_rng(len(rewards))
    rows = rng.permutation(len(rewards))[:_MOST]
    inputs, rewards, blur = inputs[rows], rewards[rows, None], np.abs(errors[rows]).mean()
    fit, least = _fitted(inputs, rewards, projection, rng)
    for width in _WIDTHS:
        directions = _directions(fit, inputs[: _MOST // 4])
        narrower, error = _fitted(inputs, rewards, directions / width, rng)
        if error < least:
            fit, least = narrower, error
        elif width < _WIDTHS[0]:
            break
    corrections = np.array([errors.min(), errors.max()])
    return SharpReward(fit, corrections) if least < _GAIN * blur else None


def _fitted(
    inputs: np.ndarray, rewards: np.ndarray, projection: np.ndarray, rng: np.random.Generator
) -> tuple[Smoother, float]:
    centres = inputs[subsampled_cover(inputs @ projection, _CENTRES, CANDIDATES, rng)]
    fit, errors = KernelRidge(Smoother.around(centres, projection), inputs).fit(rewards)
    return fit, float(np.abs(errors).mean())


def _directions(fit: Smoother, inputs: np.ndarray) -> np.ndarray:
    """The root of the gradients' mean outer product, scaled so that the inputs spread by 1."""
    covariance = np.atleast_2d(np.cov(inputs.T))
    # The predicted state follows from the other inputs, so the inputs fill only a thin sheet.
    # A gradient that points out of that sheet means nothing.
    within = np.linalg.solve(covariance + _THIN * np.eye(len(covariance)), covariance)
    gradients = fit.gradients(inputs)[..., 0] @ within @ within
    squares, axes = np.linalg.eigh(gradients.T @ gradients)
    kept = squares >= 1e-4 * squares[-1]
    directions = axes[:, kept] * np.sqrt(squares[kept])
    return directions / (np.sqrt((inputs @ directions).var(axis=0).sum()) or 1.0)

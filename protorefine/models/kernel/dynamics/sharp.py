"""Rewards with a kink or a narrow peak, which the motion's wide RBFs would blur.

Such a reward usually changes along few directions, like the gap to a set-point. Narrow RBFs can
fill those, and a fit's own gradients show which they are.
"""

from typing import NamedTuple

import numpy as np

from protorefine.maths.neighbours import typical
from protorefine.models.kernel.regression import KernelRidge, Smoother

_FEWEST, _MOST = 60, 1000  # samples: with fewer, a narrow fit can win by chance
_CENTRES = 64
_BEST = 0.25  # the share of samples, by reward, among which a good policy lives
_BLURRED = 0.08  # of their rewards' spread: a smaller error is not worth the search
_WIDTHS = 1.0, 0.4, 0.15, 0.06  # of the data's spread along those directions
_THIN = 0.01  # a variance
_GAIN = 0.7  # of the error, for a narrower fit to be taken


class Sharp(NamedTuple):
    smoother: Smoother
    corrections: np.ndarray  # (2,) the least and the most by which the blurred fit has erred

    def __call__(self, inputs: np.ndarray, blurred: np.ndarray) -> np.ndarray:
        """Kept near the blurred fit, as narrow RBFs swing wildly beside the samples."""
        least, most = self.corrections
        return np.minimum(np.maximum(self.smoother(inputs)[:, 0], blurred + least), blurred + most)


def sharper(
    inputs: np.ndarray, rewards: np.ndarray, blurred: np.ndarray, projection: np.ndarray
) -> Sharp | None:
    """A fit that clearly beats the `blurred` predictions, if any. The search starts wide."""
    if len(rewards) < _FEWEST or not np.ptp(rewards):
        return None
    errors, best = rewards - blurred, rewards >= np.quantile(rewards, 1 - _BEST)
    if np.abs(errors[best]).mean() <= _BLURRED * rewards[best].std():
        return None
    rng = np.random.default_rng(len(rewards))  # its own, so that a vain search changes no run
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
    return Sharp(fit, np.array([errors.min(), errors.max()])) if least < _GAIN * blur else None


def _fitted(
    inputs: np.ndarray, rewards: np.ndarray, projection: np.ndarray, rng: np.random.Generator
) -> tuple[Smoother, float]:
    centres = inputs[typical(inputs @ projection, _CENTRES, rng)]
    fit, errors = KernelRidge(Smoother.around(centres, projection), inputs).fit(rewards)
    return fit, float(np.abs(errors).mean())


def _directions(fit: Smoother, inputs: np.ndarray) -> np.ndarray:
    """The root of the gradients' mean outer product, scaled so that the inputs spread by one."""
    covariance = np.atleast_2d(np.cov(inputs.T))
    # A predicted point follows from the rest, and a slope off that thin sheet means nothing.
    within = np.linalg.solve(covariance + _THIN * np.eye(len(covariance)), covariance)
    slopes = fit.gradients(inputs)[..., 0] @ within @ within
    squares, axes = np.linalg.eigh(slopes.T @ slopes)
    kept = squares >= 1e-4 * squares[-1]
    directions = axes[:, kept] * np.sqrt(squares[kept])
    return directions / (np.sqrt((inputs @ directions).var(axis=0).sum()) or 1.0)

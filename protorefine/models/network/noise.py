"""The noise of imagined steps: a bootstrap of the networks' residuals (Efron 1979).

A fall begins with a rare large error, such as a missed contact. Normal noise has no such errors, so
a gait planned with it works only in the model.
"""

import numpy as np

from protorefine.models.network.model import LOG_ODDS, Networks

# A residual is divided by its predicted error, but by no less than this share of the mean one.
_LEAST_ERROR = 0.3
_MAX_RATIO = 20.0


def residual_noise(
    dynamics: Networks,
    inputs: np.ndarray,
    targets: np.ndarray,
    binary: np.ndarray,
    least: float,
    lasting: bool,
    rng: np.random.Generator,
) -> tuple[np.ndarray, float]:
    """`Ensemble.noise` and the usual predicted error, from (steps, paths, ·) samples.

    A predicted error is a mean absolute error. Where the members agree, all of it is noise, and
    elsewhere at least the share `least`. A model errs the same way for several steps, so `lasting`
    noise is raised until independent draws add up as the residuals do along the paths.
    """
    outputs = (
        dynamics(np.concatenate(inputs))
        .astype(float)
        .reshape(-1, *targets.shape[:2], 2 * len(binary))
    )
    guesses, errors = np.split(outputs, 2, axis=3)
    means, errors = guesses.mean(axis=0), np.abs(errors.mean(axis=0)) + 1e-9
    residuals, usual = targets - means, errors.mean(axis=(0, 1))
    residuals -= residuals.mean(axis=(0, 1))

    epistemic = 4 * np.abs(guesses - means).mean(axis=(0, 1, 2)) / usual
    sizes = np.sqrt(np.clip(1 - epistemic**2, least**2, 1))
    if lasting:
        summed, expected = np.abs(residuals.sum(axis=0)), np.linalg.norm(errors, axis=0)
        sizes = np.maximum(sizes, summed.mean(axis=0) / expected.mean(axis=0))

    ratios = np.concatenate(residuals / np.maximum(errors, _LEAST_ERROR * usual))
    ratios = ratios.clip(-_MAX_RATIO, _MAX_RATIO)
    ratios -= ratios.mean(axis=0)
    noise = ratios * sizes / (np.abs(ratios).mean(axis=0) + 1e-9)
    noise = np.where(binary, rng.logistic(size=noise.shape) / LOG_ODDS, noise).astype(np.float32)
    return noise, float(np.sqrt(((errors * ~binary) ** 2).mean(axis=2)).mean()) or 1.0

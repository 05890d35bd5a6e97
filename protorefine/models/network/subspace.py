"""The directions of a wide state that its future and its reward depend on (Constantine 2015)."""

from typing import Any

import jax
import numpy as np

from protorefine.models.network.device import computing
from protorefine.models.network.model import Ensemble
from protorefine.models.normaliser import Batch

_PROBES = 2000
_THIN = 0.05  # Added to each direction's variance, so that whitening magnifies no rounding.
_REWARD_SHARE = 0.25  # Of the effects, against the next state's 1.


def active_subspace(
    ensemble: Ensemble, data: Batch, rank: int, rng: np.random.Generator
) -> np.ndarray:
    """(D, r) a metric of at most that rank, so that a feature's cost grows only as the width does.

    Its axes are the leading eigenvectors of the gradients' second moments, in whitened states. The
    gradients are those of the reward, and of the next state along a random direction.
    """
    if (width := data.states.shape[1]) <= rank or not rank:
        return np.eye(width)
    variances, axes = np.linalg.eigh(np.cov(data.states.T) + _THIN * np.eye(width))
    rows, directions = rng.integers(len(data.states), size=_PROBES), (_PROBES, width)
    given = data.states[rows], data.encodings[rows], rng.standard_normal(directions)
    with computing("training"):
        found = jax.tree.map(np.asarray, _gradients(ensemble._replace(termination=None), *given))
    moments = np.zeros((width, width))
    for gradients, share in zip(found, (1, _REWARD_SHARE), strict=True):
        gradients = gradients @ axes * variances**0.5
        sizes = np.linalg.norm(gradients, axis=1, keepdims=True)
        gradients /= sizes + np.median(sizes) + 1e-30  # A few at contacts would outweigh the rest.
        moments += share * gradients.T @ gradients / ((gradients**2).sum() or 1.0)
    effects, leading = (part[..., -rank:] for part in np.linalg.eigh(moments))
    lengths = (effects.clip(0) + 1e-12) ** 0.25
    return axes / variances**0.5 @ leading * lengths / np.sqrt((lengths**2).mean())


@jax.jit
def _gradients(ensemble: Ensemble, states: Any, encodings: Any, directions: Any) -> tuple[Any, Any]:
    (_, rewards), pull = jax.vjp(lambda states: ensemble.mean_step(states, encodings)[:2], states)
    return pull((directions, 0 * rewards))[0], pull((0 * directions, 1 + 0 * rewards))[0]

"""The directions of a wide state that its future and its reward depend on (Constantine 2015)."""

from typing import Any

import jax
import numpy as np

from protorefine.models.network.device import computing
from protorefine.models.network.model import Ensemble
from protorefine.models.normaliser import Batch

_PROBES = 2000
_THIN = 0.05  # Added to each direction's variance, so that whitening magnifies no rounding.
_SHARES = 1.0, 0.25, 0.25  # The weights of the next state, the reward and the termination.


def active_subspace(
    ensemble: Ensemble, data: Batch, rank: int, rng: np.random.Generator
) -> np.ndarray:
    """(D, r) a metric of at most that rank, so that a feature's cost grows only as the width does.

    Its axes are the leading eigenvectors of the gradients' second moments, in whitened states. The
    gradients are those of the next state along a random direction, the reward and the continuation.
    """
    if (width := data.states.shape[1]) <= rank or not rank:
        return np.eye(width)
    variances, axes = np.linalg.eigh(np.cov(data.states.T, bias=True) + _THIN * np.eye(width))
    rows, directions = rng.integers(len(data.states), size=_PROBES), (_PROBES, width)
    given = data.states[rows], data.encodings[rows], rng.standard_normal(directions)
    with computing("training"):
        found = jax.tree.map(np.asarray, _gradients(ensemble, *given))
    moments = np.zeros((width, width))
    for gradients, share in zip(found, _SHARES, strict=True):
        gradients = gradients.astype(float) @ axes * variances**0.5
        sizes = np.linalg.norm(gradients, axis=1, keepdims=True)
        gradients /= sizes + np.median(sizes) + 1e-30  # A few at contacts would outweigh the rest.
        moments += share * gradients.T @ gradients / ((gradients**2).sum() or 1.0)
    effects, leading = (part[..., -rank:] for part in np.linalg.eigh(moments))
    lengths = (effects.clip(0) + 1e-12) ** 0.25
    return axes / variances**0.5 @ leading * lengths / np.sqrt((lengths**2).mean())


@jax.jit
def _gradients(ensemble: Ensemble, states: Any, encodings: Any, directions: Any) -> Any:
    def totals(states: Any) -> Any:
        step = ensemble.mean_step(states, encodings)
        return (step.next_states * directions).sum(), step.rewards.sum(), step.continuation.sum()

    return jax.jacrev(totals)(states)

"""λ-returns, and the equations of LSTD that the toolkit and the agent both solve.

Where there are rollouts, time is the first axis and the rollouts are the second.
"""

from collections.abc import Callable
from typing import Any

import numpy as np


def lstd_matrices(
    tests: np.ndarray, features: np.ndarray, ahead: np.ndarray, damping: float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """ZᵀΦ and Zᵀ(Φ - (1 - damping) Ψ), where Ψ holds the discounted next features.

    The second is the matrix of LSTD (Bradtke and Barto 1996) at a damping of 0, and that of LSPE
    (Nedić and Bertsekas 2003) at 1. Repeated steps reach the same fixed point with either.
    """
    gram = tests.T @ features
    return gram, gram - (1 - damping) * tests.T @ ahead


def eligibility_traces(features: np.ndarray, decays: np.ndarray) -> np.ndarray:
    """z_t = φ_t + decay_{t-1} z_{t-1} (Boyan 1999), for (T, ..., K) features."""
    traces = features.copy()
    for time in range(1, len(traces)):
        traces[time] += decays[time - 1, ..., None] * traces[time - 1]
    return traces


def numpy_scan(advance: Callable[[Any, Any], Any], carried: Any, inputs: Any) -> tuple[Any, Any]:
    """A loop in the form of JAX's `scan`, so that one formula serves both kinds of array."""
    found = []
    for given in inputs:
        carried, outputs = advance(carried, given)
        found.append(outputs)
    return carried, [np.array(part) for part in zip(*found, strict=True)]


def lambda_returns(
    rewards: Any,
    discounts: Any,
    next_values: Any,
    trace_decay: float,
    scan: Callable[..., Any] = numpy_scan,
) -> Any:
    """G_t = r_t + γ_t ((1 - λ) V_{t+1} + λ G_{t+1}), ending with G_T = V_T (Watkins 1989)."""

    def back(later: Any, step: Any) -> Any:
        return (now := step[0] + step[1] * later), (now,)

    xp, own = next_values.__array_namespace__(), (1 - trace_decay) * discounts * next_values
    steps = xp.stack(xp.broadcast_arrays(rewards + own, trace_decay * discounts), axis=1)
    return scan(back, next_values[-1], steps[::-1])[1][0][::-1]


def rollout_matrices(
    features: np.ndarray,
    discounts: np.ndarray,
    weights: np.ndarray,
    trace_decay: float,
    damping: float,
) -> np.ndarray:
    """`lstd_matrices` for LSTD(λ) on weighted rollouts with (T + 1, n, K) features, as (2, K, K).

    This is the forward view: ψ_t · θ is the part of the λ-return that the value's weights θ give.
    Every step that enters the right-hand side must enter these too, or the weights diverge.
    """
    length, kind = len(discounts), features.dtype
    roots = np.sqrt(weights.T[..., None] / weights.sum()).astype(kind)
    here = np.concatenate(roots * features[:-1].swapaxes(0, 1))
    one_hot = np.eye(length)[:, None]
    mixing = lambda_returns(0.0, discounts[..., None], one_hot, trace_decay)
    mixing_first = mixing.astype(kind).swapaxes(0, 1)
    ahead = np.concatenate((roots * mixing_first) @ features[1:].swapaxes(0, 1))
    return np.array(lstd_matrices(here, here, ahead, damping))


def solve_ridge(matrix: np.ndarray, moments: np.ndarray, ridge: float) -> np.ndarray:
    """w solving (A + ridge I) w = b."""
    return np.linalg.solve(matrix + ridge * np.eye(len(matrix)), moments)


def regress(features: np.ndarray, targets: np.ndarray, ridge: float = 1e-6) -> np.ndarray:
    """The weights of least mean squared error."""
    count = len(features)
    return solve_ridge(features.T @ features / count, features.T @ targets / count, ridge)

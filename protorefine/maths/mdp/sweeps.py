"""Gauss-Seidel value iteration, for planning that repeats too often to build features."""

import numpy as np

from protorefine.maths.compiled import compiled


@compiled()
def sweep_values(
    starts: np.ndarray,
    states: np.ndarray,
    discounted: np.ndarray,
    rewards: np.ndarray,
    values: np.ndarray,
    tol: float,
    max_sweeps: int,
) -> np.ndarray:
    """Update (S,) `values` in place until a sweep moves none by `tol`; return (S, A) Q values.

    The first three arguments are γP in CSR form, with a row per state-action pair. A forbidden
    action has reward -inf. Sweeps alternate direction, so two carry a value along a whole chain.
    """
    n_states, n_actions = rewards.shape
    q_values = np.empty((n_states, n_actions))
    for sweep in range(max_sweeps):
        change = 0.0
        for turn in range(n_states):
            state = turn if sweep % 2 else n_states - 1 - turn
            best = -np.inf
            for action in range(n_actions):
                pair, total = state * n_actions + action, rewards[state, action]
                for entry in range(starts[pair], starts[pair + 1]):
                    total += discounted[entry] * values[states[entry]]
                q_values[state, action] = total
                best = max(best, total)
            change = max(change, abs(best - values[state]))
            values[state] = best
        if change <= tol:
            break
    return q_values

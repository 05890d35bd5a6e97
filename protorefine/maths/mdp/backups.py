"""Compiled sweeps over the states: the plain Bellman backup, and Gauss-Seidel ones.

Gauss-Seidel sweeps work in place, so each state sees its neighbours' new values. They run
forwards and backwards in turn, and solve self-loops exactly.
Indices are unsigned in the inner loops, which spares Numba's test for negative ones.
"""

from collections.abc import Callable

import numpy as np

from protorefine.maths.compiled import compiled
from protorefine.maths.mdp.finite_mdp import FiniteMDP

Rows = tuple[np.ndarray, np.ndarray, np.ndarray]  # a CSR matrix's indptr, indices and data


def bellman_backup(mdp: FiniteMDP, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """T*V and the greedy policy: the maximum of `mdp.q_values`, without building them all."""
    backup, policy = np.empty(mdp.n_states), np.zeros(mdp.n_states, np.int64)
    _plain_sweep(_rows(mdp), _rewards(mdp), float(mdp.gamma), values, backup, policy)
    return backup, policy


def optimal_sweeps(mdp: FiniteMDP, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The values after one Gauss-Seidel sweep each way, and the actions that the last one took."""
    values, policy = values.copy(), np.zeros(mdp.n_states, np.int64)
    _optimal_sweeps(_rows(mdp), _rewards(mdp), float(mdp.gamma), values, policy)
    return values, policy


def policy_sweeps(
    mdp: FiniteMDP, policy: np.ndarray
) -> Callable[[np.ndarray, np.ndarray, int], np.ndarray]:
    """A function (V, r, n) that returns V after n Gauss-Seidel sweeps of V ← r + γ P^π V."""
    rows = np.arange(mdp.n_states) * mdp.n_actions + policy
    entries = int((mdp.kernel.indptr[rows + 1] - mdp.kernel.indptr[rows]).sum())
    chain = np.zeros(mdp.n_states + 1, np.uint64), np.empty(entries, np.uint32), np.empty(entries)
    gains = np.empty(mdp.n_states)
    _fold_loops(_rows(mdp), rows, float(mdp.gamma), chain, gains)

    def sweep(values: np.ndarray, rewards: np.ndarray, sweeps: int) -> np.ndarray:
        values = values.copy()
        _linear_sweeps(chain, gains * rewards, values, sweeps)
        return values

    return sweep


def _rows(mdp: FiniteMDP) -> Rows:
    indptr, indices = mdp.kernel.indptr, mdp.kernel.indices
    return indptr.view(f"u{indptr.itemsize}"), indices.view(f"u{indices.itemsize}"), mdp.kernel.data


def _rewards(mdp: FiniteMDP) -> np.ndarray:
    masked = mdp.rewards if mdp.allowed.all() else np.where(mdp.allowed, mdp.rewards, -np.inf)
    return masked.ravel()


# No fastmath here: the certificate's allowance for rounding counts these operations.
@compiled()
def _plain_sweep(
    kernel: Rows,
    rewards: np.ndarray,
    gamma: float,
    values: np.ndarray,
    backup: np.ndarray,
    policy: np.ndarray,
) -> None:
    indptr, indices, probabilities = kernel
    actions = len(rewards) // len(values)
    for state in range(len(values)):
        best, choice = -np.inf, 0
        for action in range(actions):
            row = state * actions + action
            expected = 0.0
            for entry in range(indptr[row], indptr[row + 1]):
                expected += probabilities[entry] * values[indices[entry]]
            value = rewards[row] + gamma * expected
            if value > best:
                best, choice = value, action
        backup[state], policy[state] = best, choice


@compiled()
def _optimal_sweeps(
    kernel: Rows, rewards: np.ndarray, gamma: float, values: np.ndarray, policy: np.ndarray
) -> None:
    indptr, indices, probabilities = kernel
    states = len(values)
    actions = len(rewards) // states
    for step in range(2 * states):
        state = min(step, 2 * states - 1 - step)
        best = -np.inf
        for action in range(actions):
            row = state * actions + action
            expected = self_loop = 0.0
            for entry in range(indptr[row], indptr[row + 1]):
                if indices[entry] == state:
                    self_loop += probabilities[entry]
                else:
                    expected += probabilities[entry] * values[indices[entry]]
            value = rewards[row] + gamma * expected
            if self_loop > 0:
                value /= 1 - gamma * self_loop
            if value > best:
                best, policy[state] = value, action
        values[state] = best


@compiled()
def _fold_loops(
    kernel: Rows, rows: np.ndarray, gamma: float, chain: Rows, gains: np.ndarray
) -> None:
    """Fill `chain` with γ × `rows`, less the self-loops, each row times its gain 1/(1 - γp)."""
    indptr, indices, probabilities = kernel
    starts, successors, weights = chain
    size = 0
    for state in range(len(rows)):
        start, self_loop = size, 0.0
        for entry in range(indptr[rows[state]], indptr[rows[state] + 1]):
            if indices[entry] == state:
                self_loop += probabilities[entry]
            elif probabilities[entry] > 0:
                successors[size], weights[size] = indices[entry], gamma * probabilities[entry]
                size += 1
        starts[state + 1], gains[state] = size, 1 / (1 - gamma * self_loop)
        for kept in range(start, size):
            weights[kept] *= gains[state]


@compiled(fastmath={"contract"})
def _linear_sweeps(chain: Rows, rewards: np.ndarray, values: np.ndarray, sweeps: int) -> None:
    starts, successors, weights = chain
    states = len(values)
    for sweep in range(sweeps):
        for step in range(states):
            state = np.uint32(states - 1 - step if sweep % 2 else step)
            value = rewards[state]
            for entry in range(starts[state], starts[state + 1]):
                value += weights[entry] * values[successors[entry]]
            values[state] = value

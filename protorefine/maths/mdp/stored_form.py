"""Checking a model as a user gives it, and bringing it into FiniteMDP's stored form."""

from collections.abc import Callable, Mapping
from operator import index
from typing import Any

import numpy as np
from scipy import sparse

from protorefine.maths.arguments import real_array

# Wide enough for float32 tables. Accepted rows are rescaled, as the bounds need sums of one.
ROW_SUM_TOLERANCE = 1e-6
_ROUNDING = 1e-13


def kernel_from_matrices(transitions: Any) -> sparse.csr_array:
    """A new (S·A, S) kernel from one (S, S) matrix per action."""
    wanted = "transitions must be an (A, S, S) array or a list of A matrices of shape (S, S)"
    if isinstance(transitions, np.ndarray) and transitions.dtype == object:
        transitions = transitions.tolist()  # how NumPy holds several sparse matrices
    if not isinstance(transitions, list | tuple) and np.ndim(transitions) != 3:
        found = getattr(transitions, "shape", type(transitions).__name__)
        raise ValueError(f"{wanted}; got {found}. For one action, pass [matrix].")
    matrices = [
        matrix if sparse.issparse(matrix) else real_array(matrix, f"transitions[{action}]")
        for action, matrix in enumerate(transitions)
    ]
    if not matrices or not matrices[0].shape or not matrices[0].shape[0]:
        raise ValueError(f"{wanted}, with at least one state and one action")
    n_states = matrices[0].shape[0]
    for action, matrix in enumerate(matrices):
        if matrix.shape != (n_states, n_states) or matrix.dtype.kind == "c":
            raise ValueError(
                f"{wanted}; action {action} has {matrix.dtype} of shape {matrix.shape}, not real "
                f"numbers of shape {(n_states, n_states)}. An (S, A, S) array needs "
                ".transpose(1, 0, 2)."
            )
    stacked = sparse.vstack([sparse.csr_array(m, dtype=float) for m in matrices], format="csr")
    return stacked[np.arange(stacked.shape[0]).reshape(-1, n_states).T.ravel()]


def stored_form(
    kernel: sparse.csr_array, rewards: Any, allowed: Any
) -> tuple[sparse.csr_array, np.ndarray, np.ndarray]:
    """The checked (kernel, rewards, allowed). The kernel passed in may be changed."""
    shape = (kernel.shape[1], kernel.shape[0] // kernel.shape[1])
    allowed = _checked_allowed(allowed, shape)
    if not allowed.all():
        kernel = _loop_forbidden(kernel, allowed)
    normalise(kernel, lambda row: _pair(row, shape[1]))
    return kernel, _checked_rewards(rewards, allowed), allowed


def read_table(table: Any) -> tuple[sparse.csr_array, np.ndarray, np.ndarray]:
    """(kernel, rewards, allowed) of table[state][action] = [(p, next, reward, terminated), ...].

    If any transition terminates, it leads to an added absorbing state.
    """
    outcomes, n_listed = _outcomes(table), len(table)
    states, actions, successors = outcomes[:, :3].astype(np.int64).T
    probabilities, step_rewards, terminal = outcomes[:, 3:].T
    n_states, n_actions = n_listed + bool(terminal.any()), int(actions.max()) + 1
    rows = states * n_actions + actions
    # Checked before the outcomes of one next state are added up, which could hide a negative.
    _refuse_entries(probabilities, lambda entry: _pair(rows[entry], n_actions))
    allowed = np.zeros((n_states, n_actions), bool)
    allowed[states, actions] = True
    allowed[n_listed:] = True
    rewards = np.bincount(rows, probabilities * step_rewards, allowed.size).reshape(allowed.shape)
    absorbing_rows = np.arange(n_listed * n_actions, allowed.size)
    columns = np.r_[
        np.where(terminal, n_listed, successors), np.full(len(absorbing_rows), n_listed)
    ]
    entries = (
        np.r_[probabilities, np.ones(len(absorbing_rows))],
        (np.r_[rows, absorbing_rows], columns),
    )
    return sparse.csr_array(entries, shape=(allowed.size, n_states)), rewards, allowed


def normalise(kernel: sparse.csr_array, name_row: Callable[[Any], str]) -> None:
    """Check that each row is a distribution, and make it canonical in place."""
    _refuse_entries(
        kernel.data, lambda entry: name_row(np.searchsorted(kernel.indptr, entry, side="right") - 1)
    )
    kernel.sum_duplicates()
    kernel.eliminate_zeros()
    sums = kernel @ np.ones(kernel.shape[1])
    errors = np.abs(sums - 1)
    bad = np.flatnonzero(errors > ROW_SUM_TOLERANCE)
    if bad.size:
        raise ValueError(
            f"The probabilities of {name_row(bad[0])} sum to {sums[bad[0]]:.9g}, not 1. "
            "Rescale the row; make a terminal state absorbing; forbid an action with allowed=."
        )
    if errors.max() > _ROUNDING:
        kernel.data /= np.repeat(np.where(errors > _ROUNDING, sums, 1), np.diff(kernel.indptr))


def _outcomes(table: Any) -> np.ndarray:
    """Rows of (state, action, next state, probability, reward, terminated)."""
    rows, n_states = [], len(table)
    for state, choices in _numbered(table):
        where = f"state {state}"
        try:
            _check_number(state, n_states, "state")
            for action, outcomes in _numbered(choices):
                where = f"state {state}, action {action}"
                _check_number(action, np.inf, "action")
                for probability, successor, reward, terminated in outcomes:
                    terminal = bool(terminated)
                    successor = 0 if terminal else _check_number(successor, n_states, "next state")
                    rows.append(
                        (state, action, successor, float(probability), float(reward), terminal)
                    )
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"The table is malformed at {where}: {error}. P[state][action] must be a list of "
                "(probability, next state, reward, terminated), numbered from 0."
            ) from None
    if not rows:
        raise ValueError("The table P lists no transition; fill in P[state][action].")
    return np.array(rows, float)


def _numbered(items: Any) -> Any:
    return items.items() if isinstance(items, Mapping) else enumerate(items)


def _check_number(number: Any, count: float, name: str) -> int:
    if not 0 <= index(number) < count:
        raise ValueError(f"there is no {name} {number}")
    return number


def _pair(row: Any, n_actions: int) -> str:
    return f"state {row // n_actions}, action {row % n_actions}"


def _checked_allowed(allowed: Any, shape: tuple[int, int]) -> np.ndarray:
    if allowed is None:
        return np.ones(shape, bool)
    allowed = real_array(allowed, "allowed")
    if allowed.shape != shape or not ((allowed == 0) | (allowed == 1)).all():
        raise ValueError(
            f"allowed must hold only True and False, in shape (states, actions) = {shape}; "
            f"got shape {allowed.shape} with values {np.unique(allowed)[:5]}"
        )
    stuck = np.flatnonzero(~allowed.any(axis=1))
    if stuck.size:
        raise ValueError(
            f"No action is allowed in state {stuck[0]}. If it is terminal, give it one that "
            "stays there and pays 0."
        )
    return np.ascontiguousarray(allowed, bool)


def _checked_rewards(rewards: Any, allowed: np.ndarray) -> np.ndarray:
    rewards = real_array(rewards, "rewards")
    if rewards.shape != allowed.shape:
        raise ValueError(
            f"rewards must have shape (states, actions) = {allowed.shape}; got {rewards.shape}"
        )
    bad = np.flatnonzero(allowed & ~np.isfinite(rewards))
    if bad.size:
        raise ValueError(
            f"The reward of {_pair(bad[0], allowed.shape[1])} is {rewards.flat[bad[0]]}. Rewards "
            "must be finite; to forbid an action, use allowed=."
        )
    return np.ascontiguousarray(np.where(allowed, rewards, rewards[allowed].min()))


def _loop_forbidden(kernel: sparse.csr_array, allowed: np.ndarray) -> sparse.csr_array:
    forbidden = ~allowed.ravel()
    kernel.data[np.repeat(forbidden, np.diff(kernel.indptr))] = 0
    rows = np.flatnonzero(forbidden)
    loops = np.ones(len(rows)), (rows, rows // allowed.shape[1])
    return kernel + sparse.csr_array(loops, shape=kernel.shape)


def _refuse_entries(probabilities: np.ndarray, locate: Callable[[Any], str]) -> None:
    bad = np.flatnonzero(~(probabilities >= 0))
    if bad.size:
        raise ValueError(
            f"A probability of {locate(bad[0])} is {probabilities[bad[0]]}. Probabilities must "
            "be between 0 and 1."
        )

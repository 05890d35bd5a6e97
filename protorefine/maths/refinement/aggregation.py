"""Aggregated MDPs, and the bounds on their error (Eq. 2 and Theorem 3.1).

Blocks are (S,) integer labels. The aggregated states follow the labels' order, so labels that
run from 0 without gaps are the aggregated states' numbers.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from protorefine.maths.arguments import checked_blocks, checked_count, checked_distances
from protorefine.maths.bisimulation.metric import bisimulation_metric
from protorefine.maths.mdp.finite_mdp import FiniteMDP
from protorefine.maths.mdp.stored_form import stored_form

_METRIC_TOL = 1e-8  # of the rewards' range


def aggregate(mdp: FiniteMDP, blocks: ArrayLike) -> FiniteMDP:
    """The MDP over Δ(∼): one state per block, with its members' mean rewards and transitions."""
    numbers = checked_blocks(blocks, mdp.n_states)
    allowed = _common_actions(mdp, numbers)
    members = sparse.csr_array((np.ones(mdp.n_states), (np.arange(mdp.n_states), numbers)))
    average = sparse.diags_array(1 / np.bincount(numbers)) @ members.T
    by_action = sparse.kron(average, sparse.eye_array(mdp.n_actions), format="csr")
    kernel = sparse.csr_array(by_action @ (mdp.kernel @ members))
    kernel, rewards, allowed = stored_form(kernel, average @ mdp.rewards, allowed)
    return FiniteMDP._from_kernel(kernel, rewards, mdp.gamma, allowed)


def lift(per_block: ArrayLike, blocks: ArrayLike) -> np.ndarray:
    """φ ∘ ρ: an aggregated model's policy, values or features, on the original states."""
    numbers, rows = checked_blocks(blocks, None), np.asarray(per_block)
    if rows.shape[:1] != (numbers.max() + 1,):
        raise ValueError(
            f"per_block must have one row for each of the {numbers.max() + 1} blocks; "
            f"got shape {rows.shape}"
        )
    return rows[numbers]


def aggregation_bound(
    mdp: FiniteMDP, blocks: ArrayLike, *, distances: ArrayLike | None = None
) -> np.ndarray:
    """Eq. 2: an (S,) bound on |V* of the aggregated model - V*|, for any partition.

        d(s) / (1 - γ) + γ max d / (1 - γ)², with d(s) the mean of d* from s to its block

    Args:
        distances: d* of Eq. 1 or an upper bound on it, which D(Γ) is not. Computed by default.
    """
    numbers = checked_blocks(blocks, mdp.n_states)
    if distances is None:
        distances = metric_from_above(mdp)
    distances = checked_distances(distances, mdp.n_states)
    spread = distances.mean(axis=1, where=numbers[:, None] == numbers)
    return spread / (1 - mdp.gamma) + mdp.gamma * spread.max() / (1 - mdp.gamma) ** 2


def refinement_bound(mdp: FiniteMDP, n: int) -> float:
    """Theorem 3.1, corrected: the model aggregated by Πₙ has optimal values within

        γⁿ ΔR / (1 - γ)

    of V*. The printed γⁿ⁺¹ ΔR / (1 - γ)² is false for γ < ½, and looser than this for γ > ½.
    """
    return mdp.gamma ** checked_count(n, "n") * reward_range(mdp) / (1 - mdp.gamma)


def reward_range(mdp: FiniteMDP) -> float:
    """ΔR: the largest difference between two states' rewards for the same action."""
    return float(np.ptp(mdp.rewards, axis=0).max())


def metric_from_above(mdp: FiniteMDP) -> np.ndarray:
    """d* plus the tolerance it was computed to, so that bounds built on it hold."""
    tol = _METRIC_TOL * (reward_range(mdp) or 1.0)
    distances = bisimulation_metric(mdp, tol) + tol
    np.fill_diagonal(distances, 0.0)
    return distances


def _common_actions(mdp: FiniteMDP, numbers: np.ndarray) -> np.ndarray:
    leaders = np.unique(numbers, return_index=True)[1]
    differing = np.argwhere(mdp.allowed != mdp.allowed[leaders[numbers]])
    if differing.size:
        state, action = differing[0]
        raise ValueError(
            f"States {leaders[numbers[state]]} and {state} share a block, but only one allows "
            f"action {action}. Split it: feature_partition(np.column_stack([blocks, mdp.allowed]))."
        )
    return mdp.allowed[leaders]

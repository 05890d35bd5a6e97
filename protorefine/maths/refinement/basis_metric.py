"""The pseudometric D(Γ) of Eq. 6, and how a sequence of them converges (Definition 4.1)."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from protorefine.maths.arguments import (
    checked_blocks,
    checked_distances,
    checked_features,
    checked_size,
)
from protorefine.maths.bisimulation.partition import (
    PROBABILITY_TOL,
    group_rows,
    refine_partition,
    reward_partition,
)
from protorefine.maths.limits import check_dense, check_pairwise
from protorefine.maths.mdp.finite_mdp import FiniteMDP
from protorefine.maths.refinement.cover import behaviour_distances, profiles

ZERO_TOL = 1e-12


@dataclass(frozen=True)
class ConvergenceStep:
    """One term D(Γₙ) of a sequence, beside the term before it (zero for the first).

    In a bisimulation sequence `fall` is always 0, `rise` tends to 0, and `is_bisimulation`
    comes to hold.
    """

    rise: float  # the largest increase of a distance
    fall: float  # the largest decrease
    classes: int  # of states at distance zero
    is_bisimulation: bool  # whether those classes form a bisimulation
    gap: float | None  # sup |limit - D(Γₙ)|, if a limit was given


def basis_metric(mdp: FiniteMDP, features: ArrayLike) -> np.ndarray:
    """Eq. 6, of shape (S, S). It depends on the features themselves, not just on their span.

    D(Γ)(s, s') = max_a [(1 - γ) |R_a(s) - R_a(s')| + γ max_φ |E_a φ(s) - E_a φ(s')|]
    """
    check_pairwise(mdp.n_states, "D(Γ)")
    states = state_profiles(mdp, checked_features(features, mdp.n_states))
    return behaviour_distances(states, states)


def state_profiles(mdp: FiniteMDP, features: np.ndarray) -> np.ndarray:
    """(S, A, 1 + K) scaled rewards and expected next features, which Eq. 6 compares."""
    check_dense(mdp.rewards.size, features.shape[1], "Eq. 6", "Use or keep fewer features.")
    return profiles(mdp.rewards, mdp.expected(features), mdp.gamma)


def metric_partition(distances: ArrayLike, *, tol: float = ZERO_TOL) -> np.ndarray:
    """(S,) blocks of a pseudometric's states at distance zero, within `tol` × the largest.

    True distances can be smaller than any tolerance: for the exact classes of the bisimulation
    metric, use `bisimulation_partition`.
    """
    distances = checked_distances(distances, None)
    return group_rows(distances, checked_size(tol, "tol") * distances.max())


def is_bisimulation(mdp: FiniteMDP, blocks: ArrayLike, *, tol: float = PROBABILITY_TOL) -> bool:
    """Whether each block's states agree in actions, rewards and block transition probabilities."""
    numbers = checked_blocks(blocks, mdp.n_states)
    by_reward = group_rows(np.column_stack([numbers, reward_partition(mdp)]), 0.0)
    return bool(refine_partition(mdp, by_reward, tol=tol).max() == numbers.max())


def metric_convergence(
    mdp: FiniteMDP,
    bases: Iterable[ArrayLike],
    *,
    limit: ArrayLike | None = None,
    tol: float = ZERO_TOL,
) -> list[ConvergenceStep]:
    """Definition 4.1: measure D(Γₙ) along a sequence of bases.

    Args:
        limit: a metric to measure the gap to. The sequence's own limit is seldom d*.
        tol: distances under this share of the largest count as zero.
    """
    target = None if limit is None else checked_distances(limit, mdp.n_states, "limit")
    steps, previous = [], np.zeros(())
    for features in bases:
        distances = basis_metric(mdp, features)
        change, blocks = distances - previous, metric_partition(distances, tol=tol)
        steps.append(
            ConvergenceStep(
                rise=float(change.max()),
                fall=float(abs(change.min())),
                classes=int(blocks.max()) + 1,
                is_bisimulation=is_bisimulation(mdp, blocks),
                gap=None if target is None else float(np.abs(target - distances).max()),
            )
        )
        previous = distances
    return steps

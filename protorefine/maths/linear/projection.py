"""A policy's chain, its projection on a basis, and the fixed point of that (section 2).

Projections are orthogonal under `weights`, one positive number per state (default: all equal).
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, sparse

from protorefine.maths.arguments import checked_features, real_array
from protorefine.maths.mdp.finite_mdp import FiniteMDP
from protorefine.maths.mdp.solver import solve
from protorefine.maths.mdp.stored_form import ROW_SUM_TOLERANCE

_SINGULAR = 1e-12


@dataclass(frozen=True, eq=False)
class LinearModel:
    """(Π R^π, Π P^π) in coordinates: Π R^π = Φ rewards and Π P^π Φ = Φ transitions."""

    rewards: np.ndarray  # (K,)
    transitions: np.ndarray  # (K, K)


def policy_chain(mdp: FiniteMDP, policy: ArrayLike) -> FiniteMDP:
    """(R^π, P^π) as an MDP with one action. A policy is (S,) actions or (S, A) probabilities."""
    probabilities = _action_probabilities(mdp, policy)
    states, actions = np.nonzero(probabilities)
    mixture = sparse.csr_array(
        (probabilities[states, actions], (states, states * mdp.n_actions + actions)),
        shape=(mdp.n_states, mdp.rewards.size),
    )
    return FiniteMDP([mixture @ mdp.kernel], mixture @ mdp.rewards.reshape(-1, 1), mdp.gamma)


def policy_values(mdp: FiniteMDP, policy: ArrayLike, *, tol: float = 1e-6) -> np.ndarray:
    """V^π, the (S,) fixed point of T^π, within `tol`."""
    return solve(policy_chain(mdp, policy), tol).values


def project(
    features: ArrayLike, values: ArrayLike, *, weights: ArrayLike | None = None
) -> np.ndarray:
    """Π_Φ: the least-squares fit to (S,) or (S, m) values within the features' span."""
    features = checked_features(features, None)
    targets = checked_features(values, len(features), "values")
    basis, dual = _dual_bases(features, weights)
    return (basis @ (dual.T @ targets)).reshape(np.shape(values))


def projected_model(
    mdp: FiniteMDP, policy: ArrayLike, features: ArrayLike, *, weights: ArrayLike | None = None
) -> LinearModel:
    """The linear model (R^π_Φ, P^π_Φ). Dependent features share their coefficients."""
    chain = policy_chain(mdp, policy)
    features = checked_features(features, mdp.n_states)
    roots, sizes = _root_weights(weights, mdp.n_states), _sizes(features)
    targets = np.hstack([chain.rewards, chain.kernel @ features])
    fit = np.linalg.lstsq(roots * features / sizes, roots * targets)[0] / sizes[:, None]
    return LinearModel(fit[:, 0], fit[:, 1:])


def projected_fixed_point(
    mdp: FiniteMDP, policy: ArrayLike, features: ArrayLike, *, weights: ArrayLike | None = None
) -> np.ndarray:
    """V^π_Φ: the (S,) values with V = Π_Φ (R^π + γ P^π V), to which LSTD converges.

    Raises:
        ValueError: if there is no unique one. That cannot happen when the weights are a
            stationary distribution of the policy.
    """
    chain = policy_chain(mdp, policy)
    basis, dual = _dual_bases(checked_features(features, mdp.n_states), weights)
    system = np.eye(basis.shape[1]) - mdp.gamma * dual.T @ (chain.kernel @ basis)
    if np.linalg.svd(system, compute_uv=False).min(initial=1.0) < _SINGULAR:
        raise ValueError(
            f"The projected Bellman equation on these {basis.shape[1]} features is singular. "
            "Change the features, or weight states by the policy's stationary distribution."
        )
    return basis @ np.linalg.solve(system, dual.T @ chain.rewards[:, 0])


def unit_columns(features: np.ndarray) -> np.ndarray:
    """Each column divided by its largest absolute value, so that no tolerance depends on units."""
    return features / _sizes(features)


def _sizes(features: np.ndarray) -> np.ndarray:
    sizes = np.abs(features).max(axis=0)
    return np.where(sizes > 0, sizes, 1.0)


def _dual_bases(features: np.ndarray, weights: ArrayLike | None) -> tuple[np.ndarray, np.ndarray]:
    """(B, C) with Π_Φ = B Cᵀ and Cᵀ B = I."""
    roots = _root_weights(weights, len(features))
    basis = linalg.orth(unit_columns(roots * features)) if features.size else features
    return basis / roots, basis * roots


def _root_weights(weights: ArrayLike | None, n_states: int) -> np.ndarray:
    if weights is None:
        return np.ones((n_states, 1))
    column = checked_features(weights, n_states, "weights")
    if column.shape[1] != 1 or column.min() <= 0:
        raise ValueError(
            f"weights must be one positive number per state; got shape {np.shape(weights)} with a "
            f"least value of {column.min(initial=np.inf)}. Give unvisited states a small weight."
        )
    return np.sqrt(column)


def _action_probabilities(mdp: FiniteMDP, policy: ArrayLike) -> np.ndarray:
    given = real_array(policy, "policy")
    if given.shape not in ((mdp.n_states,), mdp.rewards.shape):
        raise ValueError(
            f"policy must be {mdp.n_states} actions, or probabilities of shape "
            f"{mdp.rewards.shape}; got shape {given.shape}"
        )
    probabilities = given if given.ndim == 2 else 1.0 * (given[:, None] == np.arange(mdp.n_actions))
    sums = probabilities.sum(axis=1)
    valid = (probabilities >= 0) & (mdp.allowed | (probabilities == 0))
    bad = np.flatnonzero(~valid.all(axis=1) | (np.abs(sums - 1) > ROW_SUM_TOLERANCE))
    if bad.size:
        raise ValueError(
            f"The policy in state {bad[0]} is {given[bad[0]]}; give one of the allowed actions "
            f"{np.flatnonzero(mdp.allowed[bad[0]])}, or probabilities over them that sum to 1"
        )
    return probabilities / sums[:, None]

"""LSPI on a finite model, over features that Algorithm 1 refines from layer to layer.

The model's last state is absorbing, with reward 0. All thresholds are relative to the rewards.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from protorefine.maths.linear.least_squares import lstd_matrices, solve_ridge
from protorefine.maths.mdp.finite_mdp import FiniteMDP
from protorefine.maths.refinement.cover import farthest_first, profiles

KRYLOV_DEPTH = 8
DAMPING = 0.05
MIN_LAYERS = 4
MAX_LAYERS = 400
_ENVELOPE_SLACK = 10.0
_PROJECTED_LAYERS = 30


class Prototypes(NamedTuple):
    """One layer of Algorithm 1, with τ(x) = -x: being 1-Lipschitz, it keeps D below d*."""

    states: np.ndarray  # (K,) the absorbing state first
    distances: np.ndarray  # (S, K) Eq. 6 from each state to each prototype
    tests: np.ndarray  # (S, k) the test functions Γ of that Eq. 6
    profiles: np.ndarray  # (K, A, 1 + k)
    radius: float


class Plan(NamedTuple):
    values: np.ndarray  # (S,)
    prototypes: Prototypes
    layers: int
    residual: float  # ‖T*V - V‖∞
    converged: bool
    guarded: int  # layers in which a guard replaced the LSTD step


def no_prototypes(mdp: FiniteMDP) -> Prototypes:
    """J₀ = ∅ and Γ₀ = ∅ (Algorithm 1, line 1)."""
    empty = np.zeros((mdp.n_states, 0))
    return Prototypes(np.zeros(0, np.int64), empty, empty, np.zeros((0, mdp.n_actions, 1)), 0.0)


def next_prototypes(mdp: FiniteMDP, tests: np.ndarray, budget: int, epsilon: float) -> Prototypes:
    """Lines 4 to 8: an ε-cover of the states under D(tests), cut short at `budget`.

    Unlike line 5 this drops the old prototypes, so that the cost of a layer stays fixed.
    """
    candidates = profiles(mdp.rewards, mdp.expected(tests), mdp.gamma)
    uncovered = np.full(mdp.n_states, np.inf)
    cover = farthest_first(candidates, uncovered, epsilon, budget, first=mdp.n_states - 1)
    return Prototypes(cover.chosen, cover.distances, tests, candidates[cover.chosen], cover.radius)


def damped_lstd(
    features: np.ndarray, transitions: Any, gamma: float, residual: np.ndarray
) -> np.ndarray:
    """The correction Φw solving Φᵀ(Φ - γPΦ + μΦ) w = Φᵀδ, for a policy's residual δ.

    With μ = 0 this is LSTD, whose system can be singular when states are weighted uniformly.
    A fixed point has Φᵀδ = 0 for any μ, so damping changes the path and not the answer.
    """
    features = features / np.maximum(np.abs(features).max(axis=0), np.finfo(float).tiny)
    discounted_next = gamma * (transitions @ features)
    _, system = lstd_matrices(features, features, discounted_next, DAMPING / (1 + DAMPING))
    ridge = 1e-11 * len(features)
    return features @ solve_ridge((1 + DAMPING) * system, features.T @ residual, ridge)


def guarded_lspi(mdp: FiniteMDP, values: np.ndarray, budget: int, tol: float) -> Plan:
    """LSPI over prototype and Krylov features, until the Bellman residual is at most `tol`.

    Convergence: a layer is kept only if its residual lies under an envelope that shrinks by
    γ^KRYLOV_DEPTH a layer. Otherwise it is replaced by that many plain backups, which shrink
    the residual by the same factor. So after n layers ‖T*V - V‖ ≤ 10 γ^(8n) ‖T*V₀ - V₀‖.
    A `budget` of 0 uses only the Krylov features.
    """
    prototypes, guarded, layers = no_prototypes(mdp), 0, 0
    policy, residual = _greedy(mdp, values)
    envelope = _ENVELOPE_SLACK * np.abs(residual).max()
    while layers < MIN_LAYERS or (np.abs(residual).max() > tol and layers < MAX_LAYERS):
        rewards, transitions = mdp.chain(policy)
        krylov = _krylov_features(transitions, mdp.gamma, residual)
        backed_up = values + krylov[:, :-1].sum(axis=1)
        if budget:
            tests = np.column_stack([-prototypes.distances, (1 - mdp.gamma) * backed_up])
            prototypes = next_prototypes(mdp, tests, budget, (1 - mdp.gamma) * tol)
        features = np.column_stack([prototypes.distances, krylov[:, :-1], backed_up])
        step = damped_lstd(features - features[-1], transitions, mdp.gamma, krylov[:, -1])
        proposal = _clipped(mdp, backed_up + step)
        policy_residual = rewards + mdp.gamma * (transitions @ proposal) - proposal
        overshot = not np.linalg.norm(policy_residual) <= 2 * np.linalg.norm(krylov[:, -1]) + tol
        proposal = backed_up if overshot else proposal
        policy, residual = _greedy(mdp, proposal)
        envelope *= mdp.gamma**KRYLOV_DEPTH
        escaped = not np.abs(residual).max() <= max(envelope, tol)
        if escaped:
            proposal = _backups(mdp, values, KRYLOV_DEPTH)
            policy, residual = _greedy(mdp, proposal)
        values, layers, guarded = proposal, layers + 1, guarded + (overshot or escaped)
    largest = float(np.abs(residual).max())
    return Plan(values, prototypes, layers, largest, largest <= tol, guarded)


def projected_lspi(
    mdp: FiniteMDP, basis: Callable[[Prototypes], np.ndarray], budget: int, tol: float
) -> Plan:
    """LSPI with values confined to span(basis), which may be built on refined prototypes.

    No guard can make this converge, as the span need not hold V*. It returns the layer with
    the least residual, and says whether that met `tol`.
    """
    prototypes, values, best = no_prototypes(mdp), np.zeros(mdp.n_states), None
    for layer in range(1, _PROJECTED_LAYERS + 1):
        if budget:
            prototypes = next_prototypes(mdp, -prototypes.distances, budget, 0.0)
        features = basis(prototypes)
        features[-1] = 0
        for _ in range(3):
            rewards, transitions = mdp.chain(_greedy(mdp, values)[0])
            values = damped_lstd(features, transitions, mdp.gamma, rewards + DAMPING * values)
            values = _clipped(mdp, values)
        residual = _greedy(mdp, values)[1]
        largest, size = float(np.abs(residual).max()), np.linalg.norm(residual)
        # Early layers have small residuals only because their values are still near zero.
        if best is None or layer <= _PROJECTED_LAYERS // 2 or size < best[0]:
            best = size, Plan(values, prototypes, layer, largest, largest <= tol, 0)
        if largest <= tol:
            break
    assert best is not None
    return best[1]


def tabular_iteration(mdp: FiniteMDP, values: np.ndarray, tol: float) -> Plan:
    """One feature per state: value iteration, counted in layers of KRYLOV_DEPTH backups."""
    layers = 0
    while (largest := float(np.abs(_greedy(mdp, values)[1]).max())) > tol:
        if layers == 10 * MAX_LAYERS:
            break
        values, layers = _backups(mdp, values, KRYLOV_DEPTH), layers + 1
    return Plan(values, no_prototypes(mdp), layers, largest, largest <= tol, 0)


def _greedy(mdp: FiniteMDP, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    q_values = mdp.q_values(values)
    policy = q_values.argmax(axis=1)
    return policy, q_values[np.arange(len(policy)), policy] - values


def _backups(mdp: FiniteMDP, values: np.ndarray, count: int) -> np.ndarray:
    for _ in range(count):
        values = values + _greedy(mdp, values)[1]
    return values


def _krylov_features(transitions: Any, gamma: float, residual: np.ndarray) -> np.ndarray:
    """δ, γPδ, … (section 3.2). The last is the residual left once the others are added to V."""
    columns = [residual]
    for _ in range(KRYLOV_DEPTH):
        columns.append(gamma * (transitions @ columns[-1]))
    return np.array(columns).T


def _clipped(mdp: FiniteMDP, values: np.ndarray) -> np.ndarray:
    return np.clip(values, mdp.rewards.min() / (1 - mdp.gamma), mdp.rewards.max() / (1 - mdp.gamma))

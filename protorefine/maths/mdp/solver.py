"""Optimal values of a finite MDP, with a proved bound on their error.

The bound comes from the certificate alone, so the steps between certificates are chosen for
speed. There are three, and each needs memory linear in the model's non-zeros:

1. While the residual's span halves at every iteration, as in a model that mixes fast: add the
   greedy policy's Krylov features δ, γPδ, … (section 3.2) and extrapolate their constant tail.
2. From then on: Gauss-Seidel sweeps, rising from a lower bound. They carry a distant reward
   across many states at once, and converge for every model.
3. Among those, a step of policy iteration, for the modes that decay only like γⁿ.
"""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from protorefine.maths.arguments import check_tolerance, checked_array, checked_count
from protorefine.maths.mdp.backups import optimal_sweeps, policy_sweeps
from protorefine.maths.mdp.certificate import Certificate, Certifier
from protorefine.maths.mdp.finite_mdp import FiniteMDP, check_model

_KRYLOV_TERMS = 32
_KRYLOV_SHRINK = 0.03  # evaluating more closely is wasted on a policy that is about to change
_POLICY_SWEEPS = 48  # together they cost about twice the backups and certificate around them
_FIRST_ATTEMPT = 16  # iterations before trying an iterative solver on a large linear system
_DIRECT_STATES = 1000  # up to here, even dense LU factors are cheap


@dataclass(frozen=True, eq=False)
class Solution:
    """What `solve` found. The bounds include rounding, and hold for the given model only.

    Attributes:
        values: (S,) estimates of V*.
        policy: (S,) allowed actions, greedy for `values`.
        error_bound: at least max |values - V*|, whether converged or not.
        converged: whether `error_bound` is within the tolerance asked for.
        iterations: how many times the values were improved and certified again.
        policy_loss: at least max (V* - V^policy).
    """

    values: np.ndarray
    policy: np.ndarray
    error_bound: float
    converged: bool
    iterations: int
    policy_loss: float


def solve(
    mdp: FiniteMDP,
    tol: float = 1e-6,
    *,
    max_iterations: int = 10_000,
    initial_values: ArrayLike | None = None,
) -> Solution:
    """Find V* to within `tol` in every state, and a greedy policy.

    If the iterations run out, or `tol` is finer than float64 can certify for this model, the
    result has `converged=False` and a bound that still holds, and a RuntimeWarning says why.
    """
    check_model(mdp)
    check_tolerance(tol)
    max_iterations = checked_count(max_iterations, "max_iterations", least=0)
    if initial_values is None:
        initial_values = np.zeros(mdp.n_states)
    values = checked_array(initial_values, "initial_values", (mdp.n_states,)).copy()
    solution = improve_values(mdp, values, tol, max_iterations)
    if not solution.converged:
        cause = (
            f"max_iterations={max_iterations} ran out; raise it"
            if solution.iterations == max_iterations
            else "rounding allows no better at this gamma and size of rewards; raise tol"
        )
        message = f"solve proved an error of at most {solution.error_bound:.3g}, not tol={tol:g}"
        warnings.warn(f"{message}: {cause}", RuntimeWarning, stacklevel=2)
    return solution


def improve_values(mdp: FiniteMDP, values: np.ndarray, tol: float, max_iterations: int) -> Solution:
    """`solve` without its checks and its warning."""
    iterations, (values, proof) = next(
        (index, (iterate, proof))
        for index, (iterate, proof) in enumerate(_iterates(mdp, values, tol))
        if is_final(proof, tol) or index == max_iterations
    )
    bound = proof.error_bound
    return Solution(values, proof.policy, bound, bool(bound <= tol), iterations, proof.policy_loss)


def is_final(proof: Certificate, tol: float) -> bool:
    """Whether the bound is met, or the residual is below its own rounding error."""
    if not np.isfinite(proof.error_bound):
        raise ValueError("The values or their bounds overflow float64; scale the rewards down.")
    return proof.error_bound <= tol or np.abs(proof.residual).max() <= proof.rounding / 2


def _iterates(
    mdp: FiniteMDP, values: np.ndarray, tol: float
) -> Iterator[tuple[np.ndarray, Certificate]]:
    """The given values and then ever better ones, each with its certificate."""
    certifier = Certifier(mdp)
    yield values, (proof := certifier(values))

    envelope, mixing = 16 * np.ptp(proof.residual), True
    while mixing and np.ptp(proof.residual) <= envelope:
        step, mixing = _krylov_step(mdp, proof, tol)
        values, envelope = values + step, envelope / 2
        yield values, (proof := certifier(values))

    # Start from a lower bound. From an upper bound, the maximum picks successors that have not
    # been updated yet, so rewards propagate slowly.
    guaranteed_reward = np.where(mdp.allowed, mdp.rewards, -np.inf).max(axis=1).min()
    values = np.maximum(proof.lower, guaranteed_reward / (1 - mdp.gamma))
    due = 0 if mdp.n_states <= _DIRECT_STATES else _FIRST_ATTEMPT
    for iteration in count():
        values, policy = optimal_sweeps(mdp, values)
        rewards = mdp.rewards[np.arange(mdp.n_states), policy]
        values = policy_sweeps(mdp, policy)(values, rewards, _POLICY_SWEEPS)
        last_bound = proof.error_bound
        yield values, (proof := certifier(values))
        if iteration >= due and proof.error_bound > last_bound / 2:
            step, solved = _policy_step(mdp, proof, effort=iteration)
            # fmax, because an iterative solve that breaks down returns NaN.
            values = np.fmax(values + step, proof.lower)
            # Back off exponentially, so failed solves cost a fixed fraction of the sweeps.
            due = iteration + 1 if solved else 2 * iteration


def _krylov_step(mdp: FiniteMDP, proof: Certificate, tol: float) -> tuple[np.ndarray, bool]:
    """Σ (γP)ᵏ δ for the greedy policy, and whether the terms flattened faster than γᵏ.

    Once a term is nearly constant, the rest of the series is geometric.
    """
    _, chain = mdp.chain(proof.policy)
    term, total, span = proof.residual, proof.residual.copy(), np.ptp(proof.residual)
    enough = max(_KRYLOV_SHRINK * span, tol * (1 - mdp.gamma))
    for _ in range(_KRYLOV_TERMS):
        term = chain @ term
        term *= mdp.gamma
        total += term
        if np.ptp(term) <= enough:
            break
    tail = (term.min() + term.max()) / 2 * mdp.gamma / (1 - mdp.gamma)
    return total + tail, bool(np.ptp(term) <= max(enough, 0.9 * mdp.gamma**_KRYLOV_TERMS * span))


def _policy_step(mdp: FiniteMDP, proof: Certificate, effort: int) -> tuple[np.ndarray, bool]:
    """V^π - V for the greedy policy, from (I - γP) x = δ, and whether that system was solved.

    An inexact step is lowered by its own error bound, so that values keep rising from below.
    """
    from scipy.sparse import linalg

    _, chain = mdp.chain(proof.policy)
    system = sparse.eye_array(mdp.n_states, format="csr") - mdp.gamma * chain
    if mdp.n_states <= _DIRECT_STATES:
        return linalg.spsolve(system, proof.residual), True
    sweep, zeros = policy_sweeps(mdp, proof.policy), np.zeros(mdp.n_states)
    preconditioner = linalg.LinearOperator(system.shape, lambda x: sweep(zeros, x, 4), dtype=float)
    scale = np.abs(proof.residual).max()  # SciPy's tests for breakdown are absolute
    with np.errstate(all="ignore"):
        step, status = linalg.bicgstab(
            system,
            proof.residual / scale,
            rtol=1e-3 * (1 - mdp.gamma),
            maxiter=effort,
            M=preconditioner,
        )
        step *= scale
        return step + (proof.residual - system @ step).min() / (1 - mdp.gamma), status == 0

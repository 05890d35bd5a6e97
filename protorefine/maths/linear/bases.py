"""The bases that the paper compares with: Krylov, Bellman-error and spectral (section 3.2).

Each is an (S, K) array with K at most `n_features`: fewer when there are no more to find.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import eigsh

from protorefine.maths.arguments import checked_count, checked_distances, checked_size
from protorefine.maths.limits import MAX_DENSE_ENTRIES, check_dense, check_pairwise
from protorefine.maths.linear.projection import policy_chain, projected_fixed_point
from protorefine.maths.mdp.finite_mdp import FiniteMDP

_NEGLIGIBLE = 1e-10
_DENSE_STATES = 1_000


def krylov_basis(mdp: FiniteMDP, policy: ArrayLike, n_features: int) -> np.ndarray:
    """Orthonormal features whose first k span {R^π, P^π R^π, …, (P^π)ᵏ⁻¹ R^π}, the paper's Φₖ₋₁.

    The powers themselves soon become parallel, so each is orthogonalised as it is made.
    """
    chain = policy_chain(mdp, policy)
    basis = np.empty((mdp.n_states, _checked_width(mdp.n_states, n_features)), order="F")
    vector = chain.rewards[:, 0]
    for size in range(basis.shape[1]):
        known, length = basis[:, :size], linalg.norm(vector)
        for _ in range(2):  # the second pass removes what rounding left of the first
            vector = vector - known @ (known.T @ vector)
        if linalg.norm(vector) <= _NEGLIGIBLE * length:
            return known
        basis[:, size] = vector / linalg.norm(vector)
        vector = chain.kernel @ basis[:, size]
    return basis


def bellman_error_basis(
    mdp: FiniteMDP, policy: ArrayLike, n_features: int, *, weights: ArrayLike | None = None
) -> np.ndarray:
    """BEBFs: each is the normalised Bellman error of the fixed point on the earlier ones.

    Raises:
        ValueError: if one of those fixed points does not exist.
    """
    chain, only_action = policy_chain(mdp, policy), np.zeros(mdp.n_states, int)
    basis = np.empty((mdp.n_states, 0))
    for _ in range(_checked_width(mdp.n_states, n_features)):
        values = projected_fixed_point(chain, only_action, basis, weights=weights)
        error = chain.q_values(values)[:, 0] - values
        if linalg.norm(error) <= _NEGLIGIBLE * linalg.norm(values):
            break
        basis = np.column_stack([basis, error / linalg.norm(error)])
    return basis


def proto_value_functions(
    mdp: FiniteMDP, n_features: int, *, normalized: bool = False
) -> np.ndarray:
    """The smoothest eigenvectors of the state graph's Laplacian, D - W or I - D^-½ W D^-½.

    Two states are joined if some action can lead from one to the other. Rewards play no part.
    """
    count = _checked_width(mdp.n_states, n_features)
    rows, successors = mdp.kernel.nonzero()
    moves = sparse.csr_array(
        (np.ones(len(rows)), (rows // mdp.n_actions, successors)), shape=(mdp.n_states,) * 2
    )
    laplacian = csgraph.laplacian((moves + moves.T).sign(), normed=normalized)
    if mdp.n_states <= max(_DENSE_STATES, 2 * count):
        check_pairwise(mdp.n_states, f"Finding {count:,} proto-value functions")
        return _signed(linalg.eigh(laplacian.toarray(), subset_by_index=(0, count - 1))[1])
    return _signed(_lowest_eigenvectors(sparse.csr_array(laplacian), count))


def spectral_features(
    distances: ArrayLike, n_features: int, *, beta: float | None = None
) -> np.ndarray:
    """The smoothest eigenvectors of the random walk with weights exp(-β d(s, s')).

    States at distance zero get equal features. By default β is 1 over the mean distance.
    """
    distances = checked_distances(distances, None)
    size = len(distances)
    check_pairwise(size, "Finding spectral features")
    beta = 1 / (distances.mean() or 1.0) if beta is None else checked_size(beta, "beta")
    similarity = np.exp(-beta * (distances + distances.T) / 2)
    roots = np.sqrt(similarity.sum(axis=1, keepdims=True))
    wanted = (size - _checked_width(size, n_features), size - 1)
    eigenvalues, vectors = linalg.eigh(similarity / roots / roots.T, subset_by_index=wanted)
    # Eigenvectors of eigenvalue zero are arbitrary, and would tell equal states apart.
    vectors = vectors[:, np.abs(eigenvalues) > _NEGLIGIBLE][:, ::-1] / roots
    return _signed(vectors / linalg.norm(vectors, axis=0))


def _checked_width(n_states: int, n_features: int) -> int:
    count = min(checked_count(n_features, "n_features"), n_states)
    check_dense(n_states, count, "This basis", "Lower n_features.")
    return count


def _lowest_eigenvectors(laplacian: sparse.csr_array, count: int) -> np.ndarray:
    size = laplacian.shape[0]
    order = csgraph.reverse_cuthill_mckee(laplacian, symmetric_mode=True)
    rows, columns = laplacian[order][:, order].nonzero()
    # Grids have tiny eigenvalues, which need a factorisation, and a narrow band, which makes
    # one cheap. Well-mixed graphs have neither.
    narrow = size * np.abs(rows - columns).sum(dtype=float) <= MAX_DENSE_ENTRIES * len(rows)
    method = {"sigma": -1e-9} if narrow else {"which": "SA", "tol": _NEGLIGIBLE}
    start = np.random.default_rng(0).normal(size=size)
    eigenvalues, vectors = eigsh(laplacian.tocsc(), count, v0=start, **method)
    return vectors[:, np.argsort(eigenvalues)]


def _signed(vectors: np.ndarray) -> np.ndarray:
    """Each column with its largest entry positive; an eigenvector's sign is arbitrary."""
    return vectors * np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(vectors.shape[1])])

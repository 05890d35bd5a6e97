"""The bisimulation metric: the fixed point d* of Eq. 1,

    T(d)(s, t) = max_a [(1 - γ) |R_a(s) - R_a(t)| + γ K(d)(P_a(s), P_a(t))].

Iterating T solves a transport problem for every pair and action in each of about
log(1/tol) / (1 - γ) sweeps. But with the transport plans held fixed, T is the Bellman operator
of an MDP whose states are the pairs. So we alternate between solving that MDP and making the
plans optimal for its values, which takes a handful of rounds. With plans optimal for d, the
pair MDP's residual is T(d) - d, and its certificate bounds the distance from d to d*.
"""

import warnings

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from protorefine.maths.arguments import check_tolerance, checked_array
from protorefine.maths.bisimulation.partition import bisimulation_partition
from protorefine.maths.bisimulation.transport import north_west_plan, optimise_plan, workspace
from protorefine.maths.compiled import compiled
from protorefine.maths.limits import check_limit, check_pairwise
from protorefine.maths.mdp.certificate import certify
from protorefine.maths.mdp.finite_mdp import FiniteMDP, check_model
from protorefine.maths.mdp.solver import improve_values, is_final

MAX_PLAN_ENTRIES = 100_000_000
_MAX_ROUNDS = 100
_ITERATIONS_PER_ROUND = 1000


def bisimulation_metric(mdp: FiniteMDP, tol: float = 1e-6) -> np.ndarray:
    """(S, S) distances within `tol` of Eq. 1's fixed point, with exact Kantorovich distances.

    A forbidden action counts as it is stored: a self-loop that pays the lowest reward. If `tol`
    cannot be proved, a RuntimeWarning gives the bound that was reached.

    Raises:
        ValueError: past the limit on states for pairwise work, or if (blocks of bisimilar
            states) × (transitions between blocks) is above MAX_PLAN_ENTRIES.
    """
    check_model(mdp)
    check_tolerance(tol)
    check_pairwise(mdp.n_states, "The bisimulation metric")
    blocks, quotient, merging_error = _merge_bisimilar(mdp, tol / 4)
    pairs, bound = _fixed_point(_PairModel(quotient), tol - merging_error)
    if bound + merging_error > tol:
        warnings.warn(
            f"bisimulation_metric proved an error of at most {bound + merging_error:.3g}, not "
            f"tol={tol:g}; raise tol or lower gamma",
            RuntimeWarning,
            stacklevel=2,
        )
    return _square(pairs, quotient.n_states)[np.ix_(blocks, blocks)]


def metric_backup(mdp: FiniteMDP, distances: ArrayLike) -> np.ndarray:
    """T(d) of Eq. 1, for (S, S) `distances` that are symmetric with a zero diagonal."""
    check_pairwise(mdp.n_states, "The bisimulation metric")
    pairs = _checked_pairs(distances, mdp.n_states)
    return _square(_PairModel(mdp).coupled_for(pairs).q_values(pairs).max(axis=1), mdp.n_states)


def _fixed_point(model: "_PairModel", tol: float) -> tuple[np.ndarray, float]:
    """Distances of the pairs, and a bound on their error."""
    pairs = model.rewards.max(axis=1)
    for rounds in range(_MAX_ROUNDS + 1):
        coupled = model.coupled_for(pairs)
        proof = certify(coupled, pairs)
        bound = proof.error_bound + model.slack * pairs.max() / (1 - coupled.gamma)
        # Half the tolerance is left for the plans' own rounding.
        if bound <= tol or is_final(proof, tol / 2) or rounds == _MAX_ROUNDS:
            break
        inner_tol = max(0.01 * np.abs(proof.residual).max(), tol / 4)
        solved = improve_values(coupled, pairs, inner_tol, _ITERATIONS_PER_ROUND)
        pairs = np.maximum(solved.values - solved.values[0], 0.0)
    return pairs, bound


def _merge_bisimilar(mdp: FiniteMDP, allowance: float) -> tuple[np.ndarray, FiniteMDP, float]:
    """Blocks, a model with one state for each, and the most that this changes any distance.

    Replacing a state by its block's first state changes its rewards by at most ρ and its
    distribution over blocks by at most η in the 1-norm. So T changes by at most
    2 (1 - γ) ρ + γ η ΔR, as d* ≤ ΔR. If d* could change by more than `allowance`, nothing merges.
    """
    states, actions = np.arange(mdp.n_states), np.arange(mdp.n_actions)
    blocks = bisimulation_partition(mdp)
    leaders = np.unique(blocks, return_index=True)[1]
    if len(leaders) == mdp.n_states:
        return states, mdp, 0.0
    into_blocks = mdp.kernel @ sparse.csr_array((np.ones(mdp.n_states), (states, blocks)))
    leader_rows = leaders[:, None] * mdp.n_actions + actions
    eta = abs(into_blocks - into_blocks[leader_rows[blocks].ravel()]).sum(axis=1).max()
    rho = np.abs(mdp.rewards - mdp.rewards[leaders[blocks]]).max()
    error = 2 * rho + mdp.gamma * eta * np.ptp(mdp.rewards, axis=0).max() / (1 - mdp.gamma)
    if error > allowance:
        return states, mdp, 0.0
    kernel = into_blocks[leader_rows.ravel()]
    return blocks, FiniteMDP._from_kernel(kernel, mdp.rewards[leaders], mdp.gamma), float(error)


class _PairModel:
    """The MDP on pairs of states whose transitions are transport plans.

    Pair 0 stands for every (s, s), and is absorbing. Then come the (s, t) with t < s, in the
    order of `np.tril_indices`.

    Attributes:
        rewards: (pairs, A) the first term of Eq. 1.
        slack: how far rounding may leave a plan from the optimum, per unit of largest distance.
    """

    def __init__(self, mdp: FiniteMDP) -> None:
        check_limit(
            mdp.n_states * int(mdp.kernel.nnz),
            MAX_PLAN_ENTRIES,
            f"The bisimulation metric of {mdp.n_states:,} states with {mdp.kernel.nnz:,} "
            "transitions needs {} entries of transport plans",
            "Use a smaller or sparser model, or the distances of refine.",
        )
        self._mdp = mdp
        first, second = np.tril_indices(mdp.n_states, -1)
        self.rewards = np.zeros((len(first) + 1, mdp.n_actions))
        self.rewards[1:] = (1 - mdp.gamma) * np.abs(mdp.rewards[first] - mdp.rewards[second])
        widths = np.diff(mdp.kernel.indptr).reshape(mdp.rewards.shape).astype(np.int32)
        edges = np.ones(self.rewards.shape, np.int32)
        edges[1:] = widths[first] + widths[second] - 1
        self._starts = np.zeros(edges.size + 1, np.int32)
        np.cumsum(edges, out=self._starts[1:])
        self._cells = np.full(self._starts[-1], -1, np.int32)
        self._next_pairs = np.zeros(self._starts[-1], np.int32)
        self._flows = np.ones(self._starts[-1])
        self._widest = int(widths.max())
        # The simplex method overlooks gains under (nodes + 2) ε × the largest potential, and
        # potentials are alternating sums of at most `nodes` distances. And a plan drops the
        # mass by which its two rows' sums differ.
        self.slack = (2 * self._widest + 2) ** 2 * float(np.finfo(float).eps)
        self.slack += 2 * float(np.abs(mdp.expected(np.ones(mdp.n_states)) - 1).max())

    def coupled_for(self, pairs: np.ndarray) -> FiniteMDP:
        """The pair MDP under plans optimal for these distances; valid until the next call."""
        kernel, plans = self._mdp.kernel, (self._flows, self._next_pairs, self._starts)
        marginals = kernel.data, kernel.indices.astype(np.int64), kernel.indptr.astype(np.int64)
        _optimise_plans(marginals, self._mdp.n_actions, self._widest, pairs, plans, self._cells)
        coupled = sparse.csr_array(plans, shape=(self.rewards.size, len(self.rewards)))
        return FiniteMDP._from_kernel(coupled, self.rewards, self._mdp.gamma)


def _checked_pairs(distances: ArrayLike, states: int) -> np.ndarray:
    square = checked_array(distances, "distances", (states, states))
    noise = 1e-12 * np.abs(square).max()
    wrong = np.abs(square - square.T) > noise
    np.fill_diagonal(wrong, np.abs(square.diagonal()) > noise)
    if wrong.any():
        row, column = np.argwhere(wrong)[0]
        raise ValueError(
            f"distances[{row}, {column}] is {square[row, column]}; give finite distances that "
            "are symmetric, with zeros on the diagonal"
        )
    return np.append(0.0, square[np.tril_indices(states, -1)])


def _square(pairs: np.ndarray, states: int) -> np.ndarray:
    lower = np.zeros((states, states))
    lower[np.tri(states, k=-1, dtype=bool)] = pairs[1:]
    return lower + lower.T


@compiled()
def _pair(state: int, other: int) -> int:
    high, low = max(state, other), min(state, other)
    return 0 if high == low else 1 + high * (high - 1) // 2 + low


@compiled()
def _optimise_plans(
    marginals: tuple[np.ndarray, np.ndarray, np.ndarray],
    actions: int,
    widest: int,
    distances: np.ndarray,
    plans: tuple[np.ndarray, np.ndarray, np.ndarray],
    cells: np.ndarray,
) -> None:
    """Make each pair's plan for each action optimal, warm-started from its current plan."""
    probabilities, successors, indptr = marginals
    flows, next_pairs, starts = plans
    tree, potentials = workspace(2 * widest)
    costs, pair_of_cell = np.empty(widest * widest), np.empty(widest * widest, np.int32)
    for row in range(actions, len(indptr) - 1):
        state, action = divmod(row, actions)
        supply = slice(indptr[row], indptr[row + 1])
        for other in range(state):
            other_row = other * actions + action
            demand = slice(indptr[other_row], indptr[other_row + 1])
            plan_row = _pair(state, other) * actions + action
            plan = slice(starts[plan_row], starts[plan_row + 1])
            if cells[plan.start] < 0:
                north_west_plan(
                    probabilities[supply], probabilities[demand], cells[plan], flows[plan]
                )
            cell = 0
            for source in range(supply.start, supply.stop):
                for target in range(demand.start, demand.stop):
                    pair_of_cell[cell] = _pair(successors[source], successors[target])
                    costs[cell] = distances[pair_of_cell[cell]]
                    cell += 1
            targets = demand.stop - demand.start
            optimise_plan(costs, targets, cells[plan], flows[plan], tree, potentials)
            for edge in range(plan.start, plan.stop):
                next_pairs[edge] = pair_of_cell[cells[edge]]

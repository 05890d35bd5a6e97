"""Benchmark MDPs, built sparse and without a loop over states, so a million states is quick."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from protorefine.maths.arguments import checked_count, checked_gamma, checked_size
from protorefine.maths.limits import check_limit
from protorefine.maths.mdp.finite_mdp import FiniteMDP

MAX_ENTRIES = 100_000_000  # non-zero probabilities; building takes about 40 bytes for each
MAX_BRANCHING = 1_000  # the cost of drawing distinct successors is quadratic in this
MOVES = np.array([(-1, 0), (0, 1), (1, 0), (0, -1)])  # up, right, down, left


def chain_walk(
    n_states: int = 50,
    rewarded: Sequence[int] | None = None,
    *,
    success: float = 0.9,
    gamma: float = 0.9,
) -> FiniteMDP:
    """Lagoudakis and Parr's chain: action 0 goes left and action 1 goes right.

    A move goes the opposite way with probability 1 - `success`.
    A step from a `rewarded` state pays 1. States count from 0, and the default is the two that
    lie a fifth of the way in from each end: 1 and 2 of four states, 9 and 40 of fifty.
    """
    _check_counts(n_states=(n_states, 2))
    _check_size(n_states * 4)
    _check_probability(success)
    inset = min(max(n_states // 5 - 1, 1), n_states - 1)
    rewarded_states = np.asarray([inset, n_states - 1 - inset] if rewarded is None else rewarded)
    if (
        rewarded_states.dtype.kind not in "iu"
        or ((rewarded_states < 0) | (rewarded_states >= n_states)).any()
    ):
        raise ValueError(f"rewarded must list states from 0 to {n_states - 1}, not {rewarded!r}.")
    rewards = np.zeros((n_states, 2))
    rewards[rewarded_states] = 1
    neighbours = np.clip(np.arange(n_states)[:, None, None] + [-1, 1], 0, n_states - 1)
    probabilities = np.array([[success, 1 - success], [1 - success, success]])
    return _assemble(neighbours, probabilities, rewards, gamma)


def boyan_chain(n_states: int = 13, *, gamma: float = 0.99) -> FiniteMDP:
    """Boyan's chain: the only action moves down one or two states, with reward -3.

    The step from 1 to 0 has reward -2. State 0 is absorbing. Undiscounted, V(s) = -2s.
    """
    _check_counts(n_states=(n_states, 2))
    _check_size(n_states * 2)
    rewards = np.full((n_states, 1), -3.0)
    rewards[:2, 0] = 0, -2
    below = np.maximum(np.arange(n_states)[:, None, None] - [1, 2], 0)
    return _assemble(below, np.array(0.5), rewards, gamma)


def four_rooms(size: int = 11, *, success: float = 2 / 3, gamma: float = 0.99) -> FiniteMDP:
    """Four rooms on a size × size grid; the free cells are the states, in reading order.

    An action goes up, right, down or left with probability `success`, and otherwise in one of
    the other directions. Each step costs 1 until the goal, the last state, which is absorbing.
    """
    _check_probability(success)
    cells = np.pad(four_rooms_cells(size), 1, constant_values=-1)
    rows, columns = np.nonzero(cells >= 0)
    states = np.arange(len(rows))[:, None]
    neighbours = cells[rows[:, None] + MOVES[:, 0], columns[:, None] + MOVES[:, 1]]
    neighbours = np.where(neighbours < 0, states, neighbours)
    neighbours[-1] = states[-1]
    rewards = np.full((len(states), 4), -1.0)
    rewards[-1] = 0
    probabilities = np.where(np.eye(4, dtype=bool), success, (1 - success) / 3)
    return _assemble(neighbours[:, None], probabilities, rewards, gamma)


def four_rooms_cells(size: int) -> np.ndarray:
    """The (size, size) map of each cell's state, with -1 for a wall."""
    _check_counts(size=(size, 5))
    _check_size(int(size) ** 2 * 16)
    middle = size // 2
    free = np.ones((size, size), bool)
    free[:, middle] = free[middle, :middle] = free[middle + 1, middle:] = False
    free[[middle // 2, size - 1 - size // 8], middle] = True
    free[middle, middle // 4] = free[middle + 1, (middle + size) // 2] = True
    return np.where(free, free.cumsum().reshape(size, size) - 1, -1)


def garnet(
    n_states: int = 100,
    n_actions: int = 4,
    branching: int = 3,
    *,
    gamma: float = 0.99,
    seed: int = 0,
) -> FiniteMDP:
    """A random MDP: each state and action has `branching` distinct successors.

    Their probabilities are uniform on the simplex, and rewards are uniform in [0, 1).
    """
    _check_counts(n_states=(n_states, 1), n_actions=(n_actions, 1), branching=(branching, 1))
    _check_counts(seed=(seed, 0))
    if branching > min(n_states, MAX_BRANCHING):
        raise ValueError(
            f"branching must be at most {min(n_states, MAX_BRANCHING):,} here, not {branching}."
        )
    _check_size(int(n_states) * int(n_actions) * int(branching))
    rng = np.random.default_rng(seed)
    shape = (n_states, n_actions)
    successors = np.empty((*shape, branching), np.int32)
    # Floyd's sampling without replacement, for all states and actions at once.
    for drawn, top in enumerate(range(n_states - branching, n_states)):
        draw = rng.integers(top + 1, size=shape)
        taken = (successors[..., :drawn] == draw[..., None]).any(axis=-1)
        successors[..., drawn] = np.where(taken, top, draw)
    return _assemble(successors, rng.dirichlet(np.ones(branching), shape), rng.random(shape), gamma)


def known_quotient(
    n_states: int = 1000,
    n_blocks: int = 10,
    n_actions: int = 3,
    *,
    gamma: float = 0.99,
    seed: int = 0,
) -> FiniteMDP:
    """A random MDP whose coarsest bisimulation puts state s in block s % n_blocks.

    Only block 0 pays. Action 0 stays in its block or goes one block down, so each block needs a
    different number of steps to be paid and no two can merge. Other actions go to two random
    blocks. Each state splits a block's probability between two random members in its own way.
    All probabilities are multiples of 1/256, so their sums have no rounding error.
    """
    _check_counts(n_blocks=(n_blocks, 1), n_states=(n_states, n_blocks), n_actions=(n_actions, 1))
    _check_counts(seed=(seed, 0))
    _check_size(int(n_states) * int(n_actions) * 4)
    rng = np.random.default_rng(seed)
    targets = rng.integers(n_blocks, size=(n_blocks, n_actions, 2))
    targets[:, 0] = np.maximum(np.arange(n_blocks)[:, None] - [0, 1], 0)
    blocks = np.arange(n_states) % n_blocks
    block_probabilities = _split_in_two(rng, (n_blocks, n_actions))[blocks, ..., None]
    targets = targets[blocks, ..., None]
    block_sizes = (n_states - 1 - targets) // n_blocks + 1
    shape = (n_states, n_actions, 2)
    successors = targets + n_blocks * rng.integers(block_sizes, size=(*shape, 2))
    probabilities = block_probabilities * _split_in_two(rng, shape)
    rewards = np.repeat((blocks == 0)[:, None], n_actions, axis=1).astype(float)
    flat = (n_states, n_actions, 4)
    return _assemble(successors.reshape(flat), probabilities.reshape(flat), rewards, gamma)


def _split_in_two(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    first = rng.integers(1, 16, size=shape) / 16
    return np.stack([first, 1 - first], axis=-1)


def _assemble(
    successors: np.ndarray, probabilities: np.ndarray, rewards: np.ndarray, gamma: float
) -> FiniteMDP:
    """The MDP with these successors and probabilities, which broadcast to (S, A, outcomes)."""
    shape = (*rewards.shape, successors.shape[-1])
    columns = np.broadcast_to(successors, shape).astype(np.int32, order="C").ravel()
    row_starts = np.arange(0, len(columns) + 1, shape[-1], dtype=np.int32)
    kernel = sparse.csr_array(
        (
            np.broadcast_to(probabilities, shape).astype(float, order="C").ravel(),
            columns,
            row_starts,
        ),
        shape=(rewards.size, len(rewards)),
    )
    kernel.sum_duplicates()
    kernel.eliminate_zeros()
    return FiniteMDP._from_kernel(kernel, rewards, checked_gamma(gamma))


def _check_counts(**counts: tuple[int, int]) -> None:
    for name, (value, least) in counts.items():
        checked_count(value, name, least)


def _check_size(entries: int) -> None:
    claim = "This model would hold {} probabilities"
    check_limit(entries, MAX_ENTRIES, claim, "Ask for fewer states.")


def _check_probability(success: float) -> None:
    if checked_size(success, "success") > 1:
        raise ValueError(f"success must be a probability from 0 to 1, not {success!r}.")

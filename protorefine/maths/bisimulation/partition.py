"""The coarsest bisimulation (section 2), by partition refinement.

A partition is an (S,) array of block numbers. Blocks are numbered in order of their first
state, so equal partitions are equal arrays.

One rule decides what is equal: the numbers compared within a block are sorted, and the block
is cut wherever two neighbours differ by more than the tolerance. Unlike rounding to a grid,
this never cuts between two numbers that are within the tolerance; a run of k close numbers
may span k - 1 tolerances.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from protorefine.maths.arguments import checked_blocks, checked_size
from protorefine.maths.compiled import compiled
from protorefine.maths.mdp.finite_mdp import FiniteMDP, check_model

PROBABILITY_TOL = 1e-9
# This is relative to the largest reward, so it is tight: one huge penalty must not merge the rest.
REWARD_TOL = 1e-12


def bisimulation_partition(
    mdp: FiniteMDP, *, tol: float = PROBABILITY_TOL, reward_tol: float = REWARD_TOL
) -> np.ndarray:
    """(S,) block numbers of the coarsest bisimulation.

    The states of a block allow the same actions and, for each action, have the same reward and
    the same probability of entering each block. Each transition is read O(log S) times.

    Args:
        tol: probabilities this close count as equal.
        reward_tol: likewise for rewards, as a share of the largest absolute reward.
    """
    check_model(mdp)
    tol, reward_tol = checked_size(tol, "tol"), checked_size(reward_tol, "reward_tol")
    blocks = _by_rewards(mdp, reward_tol)
    if blocks.n_blocks == mdp.n_states:
        return blocks.numbered()
    arrivals = mdp.kernel.tocsc()
    count = 0
    # Differences below the tolerance can add up, and a cut can open a gap in a run of close
    # numbers. So repeat until a whole pass cuts nothing, which is normally the second.
    while count < blocks.n_blocks < mdp.n_states:
        count = blocks.n_blocks
        blocks.cut_by_arrivals(arrivals, tol, follow=True)
        blocks.cut_by_columns(mdp.rewards, reward_tol * np.abs(mdp.rewards).max())
    return blocks.numbered()


def reward_partition(mdp: FiniteMDP, *, tol: float = REWARD_TOL) -> np.ndarray:
    """Π₁: states that allow the same actions, with rewards equal within `tol` × max |R|."""
    return _by_rewards(mdp, checked_size(tol, "tol")).numbered()


def refine_partition(
    mdp: FiniteMDP, blocks: ArrayLike, *, tol: float = PROBABILITY_TOL
) -> np.ndarray:
    """Πₙ₊₁ from Πₙ: split `blocks` by each action's probability of entering each of them.

    `blocks` holds any (S,) integer labels. Blocks never merge, and rewards play no part.
    """
    labels, tol = checked_blocks(blocks, mdp.n_states), checked_size(tol, "tol")
    refined = _Blocks.whole(mdp.n_states)
    refined.cut_by_columns(labels[:, None], 0.0)
    refined.cut_by_arrivals(mdp.kernel.tocsc(), tol, follow=False)
    return refined.numbered()


def group_rows(rows: np.ndarray, tol: float) -> np.ndarray:
    """(n,) block numbers of the (n, k) `rows` that agree in every column, within `tol`."""
    blocks = _Blocks.whole(len(rows))
    blocks.cut_by_columns(rows, checked_size(tol, "tol"))
    return blocks.numbered()


def _by_rewards(mdp: FiniteMDP, tol: float) -> "_Blocks":
    blocks = _Blocks.whole(mdp.n_states)
    if not mdp.allowed.all():
        blocks.cut_by_columns(mdp.allowed, 0.0)
    blocks.cut_by_columns(mdp.rewards, tol * np.abs(mdp.rewards).max())
    return blocks


class _Blocks(NamedTuple):
    """A partition that can be cut in time proportional to the states that move.

    Each block is a range of `order`. Cuts only shuffle states within their block, so a range
    that was once a block holds the same set of states from then on.
    """

    order: np.ndarray  # the states, block by block
    place: np.ndarray  # each state's index in `order`
    block: np.ndarray  # each state's block
    start: np.ndarray  # each block's range
    stop: np.ndarray
    marked: np.ndarray  # how many states at each block's end are about to be compared
    touched: np.ndarray  # the blocks that have such states
    splitters: np.ndarray  # a stack of ranges whose predecessors are still to be compared
    sizes: np.ndarray  # the number of blocks, and the height of that stack

    @classmethod
    def whole(cls, states: int) -> "_Blocks":
        order = np.arange(states, dtype=np.int32)
        block, start, stop, marked, touched = np.zeros((5, states), np.int32)
        stop[:1] = states
        splitters, sizes = np.empty((states, 2), np.int32), np.array([1, 0])
        return cls(order, order.copy(), block, start, stop, marked, touched, splitters, sizes)

    @property
    def n_blocks(self) -> int:
        return int(self.sizes[0])

    def cut_by_columns(self, columns: np.ndarray, tol: float) -> None:
        states = np.arange(len(self.order), dtype=np.int32)
        for column in columns.T:
            if self.n_blocks < len(states):
                _cut(self, states, np.array(column, float), float(tol), False)

    def cut_by_arrivals(self, arrivals: sparse.csc_array, tol: float, follow: bool) -> None:
        """Cut by the probability of entering each block and, if `follow`, each new piece."""
        count = self.sizes[1] = self.n_blocks
        # Small blocks on top: their cuts are cheap, and leave less for the large ones to sort.
        by_size = np.argsort(self.start[:count] - self.stop[:count], kind="stable")
        self.splitters[:count] = np.column_stack([self.start[by_size], self.stop[by_size]])
        actions = arrivals.shape[0] // arrivals.shape[1]
        _drain(self, arrivals.indptr, arrivals.indices, arrivals.data, actions, float(tol), follow)

    def numbered(self) -> np.ndarray:
        states = np.arange(len(self.block))
        first = np.full(self.n_blocks, len(states))
        np.minimum.at(first, self.block, states)
        leader = first[self.block]
        return (np.cumsum(leader == states) - 1)[leader]


@compiled()
def _drain(
    blocks: _Blocks,
    indptr: np.ndarray,
    rows: np.ndarray,
    probabilities: np.ndarray,
    actions: int,
    tol: float,
    follow: bool,
) -> None:
    """Cut all blocks by each action's probability of entering each range on the stack."""
    order, splitters, sizes = blocks.order, blocks.splitters, blocks.sizes
    states = len(order)
    mass = np.zeros((actions, states))
    sources = np.empty((actions, states), np.int32)
    found = np.zeros(actions, np.int64)
    while sizes[1] > 0 and sizes[0] < states:
        sizes[1] -= 1
        for index in range(splitters[sizes[1], 0], splitters[sizes[1], 1]):
            for entry in range(indptr[order[index]], indptr[order[index] + 1]):
                state, action = divmod(rows[entry], np.int32(actions))
                if mass[action, state] == 0 and probabilities[entry] > 0:
                    sources[action, found[action]] = state
                    found[action] += 1
                mass[action, state] += probabilities[entry]
        for action in range(actions):
            if found[action]:
                _cut(blocks, sources[action, : found[action]], mass[action], tol, follow)
                for index in range(found[action]):
                    mass[action, sources[action, index]] = 0.0
                found[action] = 0


@compiled()
def _cut(blocks: _Blocks, states: np.ndarray, keys: np.ndarray, tol: float, follow: bool) -> None:
    """Cut every block by the `keys` of `states`. Any other state must have the minimum key, 0."""
    order, place, marked, touched = blocks.order, blocks.place, blocks.marked, blocks.touched
    count = 0
    for state in states:
        block = blocks.block[state]
        if blocks.stop[block] - blocks.start[block] == 1:
            continue
        if marked[block] == 0:
            touched[count] = block
            count += 1
        marked[block] += 1
        old, new = place[state], blocks.stop[block] - marked[block]
        other = order[new]
        order[old], place[other] = other, old
        order[new], place[state] = state, new
    for block in touched[:count]:
        start, stop = blocks.start[block], blocks.stop[block]
        first_marked = stop - marked[block]
        marked[block] = 0
        _sort(order, place, first_marked, stop, keys, tol)
        first_new = blocks.sizes[0]
        for index in range(stop - 1, max(first_marked - 1, start), -1):
            if keys[order[index]] - keys[order[index - 1]] > tol:
                _detach(blocks, block, index)
        if follow:
            _push_all_but_largest(blocks, block, first_new)


@compiled()
def _sort(
    order: np.ndarray, place: np.ndarray, start: int, stop: int, keys: np.ndarray, tol: float
) -> None:
    """Sort a range of states by key, unless no order of them could show a gap above `tol`."""
    least, most = np.inf, -np.inf
    for index in range(start, stop):
        least, most = min(least, keys[order[index]]), max(most, keys[order[index]])
    # Keys on both sides of `tol` must be sorted, so that the smallest is the one compared with 0.
    if most - least <= tol and (least > tol or most <= tol):
        return
    states, own_keys = order[start:stop].copy(), np.empty(stop - start)
    for index in range(stop - start):
        own_keys[index] = keys[states[index]]
    for offset, index in enumerate(np.argsort(own_keys, kind="mergesort")):
        order[start + offset], place[states[index]] = states[index], start + offset


@compiled()
def _detach(blocks: _Blocks, block: int, start: int) -> None:
    """Make a new block of the states from `start` to the end of `block`."""
    new = blocks.sizes[0]
    blocks.sizes[0] += 1
    blocks.start[new], blocks.stop[new] = start, blocks.stop[block]
    blocks.stop[block] = start
    for index in range(start, blocks.stop[new]):
        blocks.block[blocks.order[index]] = new


@compiled()
def _push_all_but_largest(blocks: _Blocks, block: int, first_new: int) -> None:
    """Hopcroft's rule: skip the largest piece, as the others determine the mass entering it."""
    start, stop, sizes = blocks.start, blocks.stop, blocks.sizes
    largest = block
    for new in range(first_new, sizes[0]):
        piece = new
        if stop[new] - start[new] > stop[largest] - start[largest]:
            piece, largest = largest, new
        blocks.splitters[sizes[1], 0], blocks.splitters[sizes[1], 1] = start[piece], stop[piece]
        sizes[1] += 1

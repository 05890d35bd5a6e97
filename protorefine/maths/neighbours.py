"""Nearest neighbours, compiled so that a single query costs microseconds.

Points are cut into small boxes by a k-d tree. A query opens only those that could hold a nearer
point. SciPy's tree takes several times longer per call.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from protorefine.maths.compiled import compiled

TIE = 1e-9  # squared distances that differ by less than this fraction count as equal
_BOX_SIZE = 32
_DEEPEST = 64
_FAR = 1e15  # pads the boxes; its square still fits a float32


class Index(NamedTuple):
    boxes: np.ndarray  # (boxes, r, _BOX_SIZE) coordinates
    members: np.ndarray  # (boxes, _BOX_SIZE) rows of the points
    low: np.ndarray  # (2·boxes, r) bounds of the tree's nodes; node i has children 2i and 2i + 1
    high: np.ndarray
    size: int


def build_index(points: np.ndarray) -> Index:
    """Index (n, r) points, n ≥ 1."""
    size = len(points)
    levels = int(np.ceil(np.log2(max(size / _BOX_SIZE, 1))))
    width = -(-size // 2**levels)
    # Padding slots repeat real points while the tree is built, and are then moved to _FAR.
    padded = np.ascontiguousarray(points[np.arange(width * 2**levels) % size].T, np.float32)
    slots, bounds = np.arange(padded.shape[1])[None], [np.zeros((2, 1, len(padded)), np.float32)]
    for level in range(levels + 1):
        coordinates = padded[:, slots]
        bounds.append(np.array([coordinates.min(axis=2).T, coordinates.max(axis=2).T]))
        if level < levels:
            widest, half = (bounds[-1][1] - bounds[-1][0]).argmax(axis=1), slots.shape[1] // 2
            order = coordinates[widest, np.arange(len(slots))].argpartition(half, axis=1)
            slots = np.take_along_axis(slots, order, axis=1).reshape(-1, half)
    boxes = np.full((len(slots), len(padded), _BOX_SIZE), _FAR, np.float32)
    boxes[:, :, :width] = np.where(slots < size, coordinates, _FAR).transpose(1, 0, 2)
    members = np.zeros((len(slots), _BOX_SIZE), np.int64)
    members[:, :width] = slots % size
    low, high = np.ascontiguousarray(np.concatenate(bounds, axis=1))
    return Index(boxes, members, low, high, size)


def nearest(
    index: Index, queries: np.ndarray, count: int, slack: float = 1.0
) -> tuple[np.ndarray, np.ndarray]:
    """Rows of the `count` nearest points (all, if fewer) and squared distances, nearest first.

    Each point found may be up to `slack` times as far as the true one of its rank. In many
    dimensions that saves most of the search, and few points are in fact missed.
    """
    shape = (len(queries), min(count, index.size))
    rows, squares = np.zeros(shape, np.int64), np.empty(shape)
    _search(*index[:4], np.ascontiguousarray(queries, np.float32), slack**2, rows, squares)
    return rows, squares


def first_nearest(index: Index, points: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """(n,) row of each query's nearest point. Ties go to the lowest row."""
    rows, squares = nearest(index, queries, 2)
    # The tree uses float32 and breaks ties arbitrarily, so near-ties are recomputed exactly.
    close = np.flatnonzero(squares[:, -1] <= 1.01 * squares[:, 0] + 1e-6)
    for some in np.array_split(close, 1 + len(close) * len(points) // 1_000_000):
        exact = cdist(queries[some], points, "sqeuclidean")
        rows[some, 0] = (exact <= (1 + TIE) * exact.min(axis=1, keepdims=True)).argmax(axis=1)
    return rows[:, 0]


@compiled(nogil=True, fastmath=True)
def _search(
    boxes: np.ndarray,
    members: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    queries: np.ndarray,
    slack: float,
    rows: np.ndarray,
    squares: np.ndarray,
) -> None:
    last, zero = rows.shape[1] - 1, np.float32(0)
    to_point = np.empty(_BOX_SIZE, np.float32)
    pending, to_pending = np.empty(_DEEPEST, np.int64), np.empty(_DEEPEST, np.float32)
    for query in range(len(queries)):
        for rank in range(last + 1):
            squares[query, rank] = _FAR
        pending[0], to_pending[0], waiting = 1, zero, 1
        while waiting:
            waiting -= 1
            node = pending[waiting]
            if slack * to_pending[waiting] >= squares[query, last]:
                continue
            if node < len(boxes):
                left, to_left, to_right = 2 * node, zero, zero
                for axis in range(queries.shape[1]):
                    own = queries[query, axis]
                    gap = max(low[left, axis] - own, own - high[left, axis], zero)
                    to_left += gap * gap
                    gap = max(low[left + 1, axis] - own, own - high[left + 1, axis], zero)
                    to_right += gap * gap
                nearer = left + (to_right < to_left)
                pending[waiting], to_pending[waiting] = nearer ^ 1, max(to_left, to_right)
                pending[waiting + 1], to_pending[waiting + 1] = nearer, min(to_left, to_right)
                waiting += 2
                continue
            box = node - len(boxes)
            for slot in range(_BOX_SIZE):
                to_point[slot] = zero
            for axis in range(queries.shape[1]):
                own = queries[query, axis]
                column = boxes[box, axis]
                for slot in range(len(column)):  # a constant here would be unrolled, not vectorised
                    gap = column[slot] - own
                    to_point[slot] += gap * gap
            for slot in range(_BOX_SIZE):
                if to_point[slot] < squares[query, last]:
                    rank = last
                    while rank > 0 and squares[query, rank - 1] > to_point[slot]:
                        squares[query, rank] = squares[query, rank - 1]
                        rows[query, rank] = rows[query, rank - 1]
                        rank -= 1
                    squares[query, rank] = to_point[slot]
                    rows[query, rank] = members[box, slot]


def spacing(points: np.ndarray) -> float:
    """The median distance from a point to its nearest neighbour; 0 for a single point."""
    probes = points[:: 1 + len(points) // 200]
    return float(np.sqrt(np.median(nearest(build_index(points), probes, 2)[1][:, -1])))

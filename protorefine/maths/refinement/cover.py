"""The distance D(Γ) of Eq. 6, and covers by farthest-first traversal (Algorithm 1, line 4).

Finite models are covered under Eq. 6 itself, which reads only the profiles of states. Continuous
states are covered in a space where the Euclidean distance stands in for it.
"""

from typing import NamedTuple

import numpy as np

from protorefine.maths.compiled import compiled

_SAME = 1e-10  # Points within this squared distance count as one.


class Cover(NamedTuple):
    chosen: np.ndarray  # (K,) rows of the profiles, in the order picked
    distances: np.ndarray  # (n, K) from every profile to each chosen one
    radius: float  # above ε when the budget ran out first


def profiles(rewards: np.ndarray, expected: np.ndarray, gamma: float) -> np.ndarray:
    """(n, A, 1 + k): (1 - γ) R_a and then γ E_a φ, from (n, A) rewards and (n, A, k) means."""
    return np.concatenate([(1 - gamma) * rewards[..., None], gamma * expected], axis=-1)


def behaviour_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Eq. 6 between (n, A, 1 + k) and (m, A, 1 + k) profiles, of shape (n, m).

    D(x, y) = max_a [(1 - γ) |R_a(x) - R_a(y)| + γ max_φ |E_a φ(x) - E_a φ(y)|]
    """
    columns = _states_last(first)
    distances = np.empty((len(second), len(first)))
    for row, profile in zip(distances, np.ascontiguousarray(second, float), strict=True):
        _distances_to(columns, profile, row)
    return distances.T


def farthest_first(
    candidates: np.ndarray, gaps: np.ndarray, epsilon: float, budget: int, first: int = -1
) -> Cover:
    """Add the profile farthest from the cover until all are within ε or the budget is spent.

    Args:
        candidates: (n, A, 1 + k) profiles.
        gaps: (n,) distances to the prototypes already held: inf if there are none, and 0 for
            a candidate that need not be covered (one outside ζ).
        first: a candidate to pick before any other, if not negative.
    """
    gaps, chosen = np.array(gaps, float), np.empty(min(budget, len(gaps)), np.int64)
    distances = np.empty((len(chosen), len(gaps)))
    columns, bits = _states_last(candidates), gaps.view(np.int64)
    count = _traverse(columns, gaps, bits, float(epsilon), first, chosen, distances)
    return Cover(chosen[:count], distances[:count].T, float(gaps.max()))


def euclidean_cover(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """The rows of at most `count` distinct (n, r) points, farthest first from a random one."""
    return _euclidean(points, np.full(len(points), np.inf), count, int(rng.integers(len(points))))


def extended_cover(points: np.ndarray, held: np.ndarray, count: int) -> np.ndarray:
    """The rows of at most `count` points, farthest first from a cover that is already `held`."""
    squares = (points**2).sum(axis=1)[:, None] - 2 * points @ held.T + (held**2).sum(axis=1)
    return _euclidean(points, squares.min(axis=1).clip(0), count, -1)


def _euclidean(points: np.ndarray, gaps: np.ndarray, count: int, first: int) -> np.ndarray:
    gaps, columns = gaps.astype(np.float32), np.ascontiguousarray(points.T, np.float32)
    chosen, scratch = np.empty(min(count, len(points)), np.int64), np.empty_like(gaps[None])
    return chosen[: _traverse(columns, gaps, gaps.view(np.int32), _SAME, first, chosen, scratch)]


def subsampled_cover(
    points: np.ndarray, count: int, candidates: float, rng: np.random.Generator
) -> np.ndarray:
    """A cover of `candidates` × `count` random points, so that dense regions get more of it."""
    pool = rng.permutation(len(points))[: int(candidates * count)]
    return pool[euclidean_cover(points[pool], count, rng)]


@compiled(fastmath={"nnan", "nsz"})
def _traverse(
    columns: np.ndarray,
    gaps: np.ndarray,
    bits: np.ndarray,
    epsilon: float,
    first: int,
    chosen: np.ndarray,
    distances: np.ndarray,
) -> int:
    """Gonzalez's (1985) traversal. It fills `chosen` and returns how many it picked.

    `bits` are the gaps read as integers. They have the same order, and the compiler can vectorise
    their maximum. If `distances` has a single row, each pick overwrites it.
    """
    for turn in range(len(chosen)):
        farthest = first
        if turn or first < 0:
            widest, farthest = bits[0], 0
            for point in range(len(bits)):
                widest = max(widest, bits[point])
            while bits[farthest] != widest:
                farthest += 1
            if gaps[farthest] <= epsilon:
                return turn
        chosen[turn], row = farthest, distances[turn % len(distances)]
        if columns.ndim == 2:
            _squares_to(columns, farthest, row)
        else:
            _distances_to(columns, columns[:, :, farthest].copy(), row)
        for point in range(len(gaps)):
            gaps[point] = min(gaps[point], row[point])
    return len(chosen)


@compiled(fastmath=True)
def _squares_to(columns: np.ndarray, centre: int, out: np.ndarray) -> None:
    for point in range(len(out)):
        out[point] = 0
    for axis in range(len(columns)):
        own = columns[axis, centre]
        for point in range(len(out)):
            gap = columns[axis, point] - own
            out[point] += gap * gap


def _states_last(profiles: np.ndarray) -> np.ndarray:
    # The inner loops then run over states, which the compiler vectorises.
    return np.ascontiguousarray(profiles.transpose(1, 2, 0), float)


@compiled(fastmath={"nnan", "nsz"})
def _distances_to(columns: np.ndarray, profile: np.ndarray, out: np.ndarray) -> None:
    actions, width, count = columns.shape
    feature_gap = np.empty(count)
    for state in range(count):
        out[state] = 0.0
    for action in range(actions):
        for state in range(count):
            feature_gap[state] = 0.0
        for feature in range(1, width):
            column, own = columns[action, feature], profile[action, feature]
            for state in range(count):
                feature_gap[state] = max(feature_gap[state], abs(column[state] - own))
        column, own = columns[action, 0], profile[action, 0]
        for state in range(count):
            out[state] = max(out[state], abs(column[state] - own) + feature_gap[state])

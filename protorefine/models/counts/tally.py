"""Counts of what followed each state and action, and the chances that they stand for.

An outcome's chance is in proportion to its weight plus `smoothing`, and each visit to a pair
first shrinks that pair's weights by the share `forgetting`. With both zero, chances are plain
frequencies. The samples choose the two numbers, by how well each outcome is predicted from those
before it:

- Smoothing evens out the outcomes seen, which removes most of the noise where they are about
  equally likely. It is a Dirichlet prior fitted by its marginal likelihood.
- Forgetting wins where outcomes come in runs, as when one observation hides several states. Old
  counts then tell of places that the agent no longer goes to, and plans on them walk in circles.
  A pair with mixed outcomes then also carries a risk: the outcome that a plan hopes for may belong
  to another hidden state, so that no number of tries would bring it.
"""

import numpy as np
from numba import njit

from protorefine.data.paths import observation_keys
from protorefine.data.samples import Layout, Samples
from protorefine.models.actions import Actions
from protorefine.models.counts.model import CountModel

ENDED = -1  # the state reached by a step that ends the episode
_FORGETTING = 0.2
_RISK = 0.2  # times the chance that two of a pair's outcomes differ
_SMOOTHINGS = 4.0 ** np.arange(-3, 4)
_EVIDENCE = 5.0  # the gain in log-likelihood that forgetting must show, so that luck rarely does

# A pair's edges form a linked list, from `first` through `next`. Edge 0 is the end of every list.
_PAIR = np.dtype(
    [
        ("visits", int),
        ("weight", float),
        ("first", int),
        ("outcomes", int),
        ("varied", bool),  # whether its visits differed in next state or reward
        ("forbidden", bool),
    ],
    align=True,
)
_EDGE = np.dtype(
    [
        ("pair", int),
        ("reached", int),
        ("next", int),
        ("count", int),
        ("weight", float),
        ("reward", float),
    ]
)


class Tally:
    """Starts from some samples, which fix `smoothing` and `forgetting`, and grows with more."""

    def __init__(self, layout: Layout, samples: Samples) -> None:
        self._layout, self._actions = layout, Actions(layout)
        self.states: dict[bytes, int] = {}
        visited = self._numbered(samples)
        forgetful_fit, _ = self._recount(samples, visited, _FORGETTING)
        fit, self.smoothing = self._recount(samples, visited, 0.0)
        if forgetful_fit > fit + _EVIDENCE and not _grouped(visited):
            self._recount(samples, visited, _FORGETTING)
            self.smoothing = 0.0  # it would keep alive what is to be forgotten

    @property
    def pairs(self) -> np.ndarray:
        """(S, A) records."""
        return self._pairs[: len(self.states)]

    @property
    def edges(self) -> np.ndarray:
        """(1 + E,) records, each with the mean reward of a pair's steps to one state."""
        return self._edges[: 1 + self.n_edges]

    @property
    def risk(self) -> float:
        """The risk of a pair whose outcomes all differ."""
        return _RISK if self.forgetting else 0.0

    def add(self, samples: Samples) -> None:
        self._count(samples, self._numbered(samples))

    def model(self) -> CountModel:
        pairs, edges = self.pairs.ravel(), self.edges[1:]
        edges = edges[np.argsort(edges["pair"], kind="stable")]
        totals = pairs["weight"] + self.smoothing * pairs["outcomes"]
        chances = (edges["weight"] + self.smoothing) / totals[edges["pair"]]
        agreement = np.bincount(edges["pair"], chances**2, len(pairs))
        going = edges["reached"] != ENDED
        return CountModel(
            self._layout,
            np.frombuffer(b"".join(self.states)).reshape(len(self.states), -1).copy(),
            ~self.pairs["forbidden"],
            pairs["visits"].copy(),
            np.bincount(edges["pair"], chances * edges["reward"], len(pairs)),
            np.column_stack([edges["pair"], edges["reached"]])[going],
            chances[going],
            self.risk * np.maximum(1 - agreement, 0) * (pairs["visits"] > 0),
        )

    def _numbered(self, samples: Samples) -> np.ndarray:
        """(n, 2) the state left and the state reached. A new observation gets the next number."""
        states, numbers = self.states, []
        left, reached = map(observation_keys, (samples.observations, samples.next_observations))
        for key, next_key, ended in zip(left, reached, samples.terminated.tolist(), strict=True):
            numbers.append(states.setdefault(key, len(states)))
            numbers.append(ENDED if ended else states.setdefault(next_key, len(states)))
        return np.array(numbers, np.int64).reshape(-1, 2)

    def _recount(
        self, samples: Samples, visited: np.ndarray, forgetting: float
    ) -> tuple[float, float]:
        """Count from nothing; return the best log-likelihood and the smoothing that gives it."""
        self._pairs, self._edges = np.zeros((0, len(self._actions)), _PAIR), np.zeros(1, _EDGE)
        self.n_edges, self.forgetting = 0, forgetting
        before = self._count(samples, visited)
        outcomes = self._pairs["outcomes"][visited[:, 0], self._actions.cells(samples.actions)]
        (own, total), outcomes = before[outcomes > 1].T, outcomes[outcomes > 1]
        fits = [np.log((own + extra) / (total + extra * outcomes)).sum() for extra in _SMOOTHINGS]
        return float(max(fits)), float(_SMOOTHINGS[np.argmax(fits)])

    def _count(self, samples: Samples, visited: np.ndarray) -> np.ndarray:
        self._pairs = _with_room(self._pairs, len(self.states))
        self._edges = _with_room(self._edges, 1 + self.n_edges + len(samples))
        self.n_edges, before = _count_steps(
            self._pairs,
            self._edges,
            self.n_edges,
            visited,
            self._actions.cells(samples.actions),
            np.ascontiguousarray(samples.rewards),
            self.forgetting,
        )
        if samples.masks.size:
            masks = np.concatenate([samples.masks, samples.next_masks], axis=1)
            self._forbid(visited.ravel(), masks.reshape(visited.size, -1))
        return before

    def _forbid(self, states: np.ndarray, masks: np.ndarray) -> None:
        # A mask that allows all may stand for one that is not known, so it overrules no other.
        telling = (states != ENDED) & masks.any(axis=1) & ~masks.all(axis=1)
        self._pairs["forbidden"][states[telling]] = ~masks[telling]


@njit(cache=True)
def _count_steps(
    pairs: np.ndarray,
    edges: np.ndarray,
    n_edges: int,
    visited: np.ndarray,
    actions: np.ndarray,
    rewards: np.ndarray,
    forgetting: float,
) -> tuple[int, np.ndarray]:
    """Returns the new number of edges, and (n, 2) weights of each outcome and pair beforehand."""
    before = np.empty((len(visited), 2))
    for row in range(len(visited)):
        state, reached = visited[row, 0], visited[row, 1]
        pair = pairs[state, actions[row]]
        found = pair.first
        while found and edges[found].reached != reached:
            found = edges[found].next
        if not found:
            found = n_edges = n_edges + 1
            edges[found].pair = state * pairs.shape[1] + actions[row]
            edges[found].reached, edges[found].next = reached, pair.first
            pair.first, pair.outcomes = found, pair.outcomes + 1
        edge = edges[found]
        before[row, 0], before[row, 1] = edge.weight, pair.weight
        other = pair.first if forgetting else 0
        while other:
            edges[other].weight *= 1 - forgetting
            other = edges[other].next
        pair.varied |= pair.visits > 0 and (edge.count == 0 or edge.reward != rewards[row])
        pair.visits, pair.weight = pair.visits + 1, (1 - forgetting) * pair.weight + 1
        edge.count, edge.weight = edge.count + 1, edge.weight + 1
        edge.reward += (rewards[row] - edge.reward) / edge.count
    return n_edges, before


def _grouped(visited: np.ndarray) -> bool:
    """Whether rows are sorted by state, as a table's may be; runs of outcomes then mean nothing."""
    left, reached = visited.T
    moved = (left != reached)[:-1]
    return bool(2 * (moved & (left[1:] == left[:-1])).sum() > moved.sum())


def _with_room(array: np.ndarray, rows: int) -> np.ndarray:
    if rows <= len(array):
        return array
    larger = np.zeros((max(rows, 2 * len(array)), *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger

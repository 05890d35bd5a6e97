"""Counts of what followed each state and action, and the probabilities that they stand for.

An outcome's probability is in proportion to its weight plus `smoothing`, and each visit to a pair
first shrinks that pair's weights by the share `forgetting`. With both zero, probabilities are plain
frequencies. The samples choose the two numbers, by how well each outcome is predicted from those
before it:

- Smoothing evens out the outcomes seen, which removes most of the noise where they are about
  equally likely. It is a Dirichlet prior, fitted by its marginal likelihood.
- Forgetting wins where outcomes come in runs, as when one observation hides several states. Old
  counts then describe states that the agent no longer visits, and plans on them go in circles.
  A pair with mixed outcomes then also carries a risk: the outcome that a plan hopes for may belong
  to another hidden state, so that no number of tries would bring it.
"""

import numpy as np

from protorefine.config import Counts
from protorefine.data.paths import observation_keys
from protorefine.data.samples import Layout, Samples
from protorefine.maths.compiled import compiled
from protorefine.models.actions import Actions
from protorefine.models.successors import Successors

TERMINAL = -1  # The state reached by a step that terminates.

_SMOOTHINGS = 4.0 ** np.arange(-3, 4)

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
    [("reached", int), ("next", int), ("count", int), ("weight", float), ("reward", float)]
)


class Tally:
    """It starts from some samples, which fix `smoothing` and `forgetting`, and grows with more."""

    def __init__(self, layout: Layout, samples: Samples, config: Counts) -> None:
        self.actions, self._config = Actions(layout), config
        self.states: dict[bytes, int] = {}
        visited = self._numbered(samples)
        forgetful_fit, _ = self._recount(samples, visited, config.forgetting)
        fit, smoothing = self._recount(samples, visited, 0.0)
        if forgetful_fit > fit + config.forgetting_evidence and not _sorted_by_state(visited):
            self._recount(samples, visited, config.forgetting)
        # Smoothing would keep alive what is to be forgotten.
        self.smoothing = smoothing if config.smoothing and not self.forgetting else 0.0

    @property
    def pairs(self) -> np.ndarray:
        """(S, A) records."""
        return self._pairs[: len(self.states)]

    @property
    def edges(self) -> np.ndarray:
        """(1 + E,) records, each with the mean reward of a pair's steps to one state."""
        return self._edges[: 1 + self.n_edges]

    def add(self, samples: Samples) -> None:
        self._count(samples, self._numbered(samples))

    def successors(self, pairs: np.ndarray) -> Successors:
        """Of the pairs numbered state × A + action."""
        risk = self._config.aliasing_risk if self.forgetting else 0.0
        return Successors(*_gather(self._pairs.ravel(), self._edges, pairs, self.smoothing, risk))

    def _numbered(self, samples: Samples) -> np.ndarray:
        """(n, 2) the state left and the state reached. A new observation gets the next number."""
        states, numbers = self.states, []
        left, reached = map(observation_keys, (samples.observations, samples.next_observations))
        for key, next_key, ended in zip(left, reached, samples.terminated.tolist(), strict=True):
            numbers.append(states.setdefault(key, len(states)))
            numbers.append(TERMINAL if ended else states.setdefault(next_key, len(states)))
        return np.array(numbers, np.int64).reshape(-1, 2)

    def _recount(
        self, samples: Samples, visited: np.ndarray, forgetting: float
    ) -> tuple[float, float]:
        """Count from nothing, and return the best log-likelihood and the smoothing behind it."""
        self._pairs, self._edges = np.zeros((0, len(self.actions)), _PAIR), np.zeros(1, _EDGE)
        self.n_edges, self.forgetting = 0, forgetting
        before = self._count(samples, visited)
        outcomes = self._pairs["outcomes"][visited[:, 0], self.actions.cells(samples.actions)]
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
            self.actions.cells(samples.actions),
            np.ascontiguousarray(samples.rewards),
            self.forgetting,
        )
        if samples.masks.size:
            masks = np.concatenate([samples.masks, samples.next_masks], axis=1)
            self._forbid(visited.ravel(), masks.reshape(visited.size, -1))
        return before

    def _forbid(self, states: np.ndarray, masks: np.ndarray) -> None:
        # A mask that allows all may stand for one that is not known, so it overrules no other.
        telling = (states != TERMINAL) & masks.any(axis=1) & ~masks.all(axis=1)
        self._pairs["forbidden"][states[telling]] = ~masks[telling]


@compiled()
def _count_steps(
    pairs: np.ndarray,
    edges: np.ndarray,
    n_edges: int,
    visited: np.ndarray,
    actions: np.ndarray,
    rewards: np.ndarray,
    forgetting: float,
) -> tuple[int, np.ndarray]:
    """It returns the new number of edges, and (n, 2) weights of each outcome and pair before."""
    before = np.empty((len(visited), 2))
    for row in range(len(visited)):
        state, reached = visited[row, 0], visited[row, 1]
        pair = pairs[state, actions[row]]
        found = pair.first
        while found and edges[found].reached != reached:
            found = edges[found].next
        if not found:
            found = n_edges = n_edges + 1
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


@compiled()
def _gather(
    pairs: np.ndarray, edges: np.ndarray, wanted: np.ndarray, smoothing: float, risk: float
) -> tuple[np.ndarray, ...]:
    """The fields of `Successors`, from the linked lists of the pairs wanted."""
    most = 0
    for number in wanted:
        most += pairs[number].outcomes
    rewards, untried, risks = np.zeros(len(wanted)), np.ones(len(wanted)), np.zeros(len(wanted))
    owners, states = np.empty(most, np.int64), np.empty((most, 1), np.int64)
    probabilities, count = np.empty((most, 1)), 0
    for row in range(len(wanted)):
        pair = pairs[wanted[row]]
        index, agreement = pair.first, 0.0
        while index:
            edge = edges[index]
            probability = (edge.weight + smoothing) / (pair.weight + smoothing * pair.outcomes)
            rewards[row] += probability * edge.reward
            index, agreement = edge.next, agreement + probability**2
            if edge.reached != TERMINAL:
                owners[count], states[count, 0] = row, edge.reached
                probabilities[count, 0], count = probability, count + 1
        if pair.visits:
            untried[row], risks[row] = 0.0, risk * max(1 - agreement, 0.0)
    return rewards, untried, owners[:count], states[:count], probabilities[:count], risks


def _sorted_by_state(visited: np.ndarray) -> bool:
    """A table may list its rows by state. Runs of outcomes then mean nothing."""
    left, reached = visited.T
    moved = (left != reached)[:-1]
    return bool(2 * (moved & (left[1:] == left[:-1])).sum() > moved.sum())


def _with_room(array: np.ndarray, rows: int) -> np.ndarray:
    if rows <= len(array):
        return array
    larger = np.zeros((max(rows, 2 * len(array)), *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger

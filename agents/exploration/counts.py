"""Behaviour while learning, where states are counted.

An untried action is taken wherever there is one. Otherwise the agent follows a plan in which each
pair may, by a chance called its doubt, pay a value V_max above all known values. After n visits

    doubt = randomness × (1 / (1 + n)² + 10 × ending / (1 + n)).

The first term covers outcomes not yet seen. The second covers noise in the means, spread over an
episode: `ending` is the share of steps that end one, and at least 1 - γ. Randomness is 1 for a
pair whose results have varied. For the others it is the squared share of such pairs among those
tried twice, so in a deterministic task doubt vanishes as soon as every pair has been tried.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from protorefine.data.paths import observation_keys
from protorefine.data.samples import Layout, Samples
from protorefine.models.actions import Actions
from protorefine.models.counts.tally import ENDED, Tally

_NOISE_DOUBT = 10.0
_MAX_DOUBT = 0.9  # below 1, so that what was seen always breaks ties
_PRESUMED_RANDOM = 10  # imagined pairs that varied, so that a few repeats prove nothing
_PLAN_LIFE = 0.01  # a plan lasts at most this share of the steps so far
_SHORTEST_LIFE = 5
_EDGES_PER_STEP = 300  # a large model is solved less often, so that a step's cost stays bounded
_TOLERANCE = 1e-4  # of V_max's lead over the best known value
_MAX_SWEEPS = 200


class _Outlook(NamedTuple):
    gamma: float
    smoothing: float
    risk: float
    floor: float  # what a risk pays if it comes true
    v_max: float
    randomness: float  # of a pair that has not varied
    ending: float


class CountExplorer:
    def __init__(
        self, layout: Layout, samples: Samples, gamma: float, values: np.ndarray | None
    ) -> None:
        self._actions, self._tally, self._gamma = Actions(layout), Tally(layout, samples), gamma
        self._fitted_values = np.zeros(1) if values is None else values
        self._values = np.zeros(0)
        self._age = self._life = self._planned_edges = 0
        self._previous: dict[int, int] = {}  # each copy's last action

    def add(self, samples: Samples) -> None:
        self._tally.add(samples)
        self._age += len(samples)

    def act(
        self, observations: np.ndarray, masks: np.ndarray | None, rng: np.random.Generator
    ) -> np.ndarray:
        chosen = []
        for copy, key in enumerate(observation_keys(observations)):
            allowed = range(len(self._actions)) if masks is None else masks[copy].nonzero()[0]
            choices = self._choices(self._tally.states.get(key), list(allowed))
            # Among equals, going straight on covers more ground than a random walk.
            if self._previous.get(copy) not in choices:
                self._previous[copy] = choices[rng.integers(len(choices))]
            chosen.append(self._previous[copy])
        return self._actions.grid[chosen]

    def _choices(self, state: int | None, allowed: list[int]) -> list[int]:
        if state is None:
            return allowed
        tally = self._tally
        visits = tally.pairs[state]["visits"].tolist()
        if untried := [action for action in allowed if not visits[action]]:
            return untried
        if self._outdated():
            self._plan()
        if len(self._values) < len(tally.states):  # states newer than the plan, and room for more
            self._values = np.append(self._values, [self._outlook.v_max] * len(tally.states))
        # A backup with the latest counts, so that doubt is not chased after it has gone.
        q_values = np.empty(len(visits))
        _back_up(tally.pairs, tally.edges, self._outlook, self._values, state, q_values)
        best = max(q_values[allowed])
        return [action for action in allowed if q_values[action] == best]

    def _outdated(self) -> bool:
        n_edges = self._tally.n_edges
        affordable = self._age > n_edges // _EDGES_PER_STEP or not self._life
        return affordable and (n_edges > self._planned_edges or self._age >= self._life)

    def _plan(self) -> None:
        pairs, edges, gamma = self._tally.pairs, self._tally.edges, self._gamma
        counts, rewards, ends = edges["count"], edges["reward"], edges["reached"] == ENDED
        steps, known = counts.sum(), self._fitted_values
        best = max(known.max(), rewards.max())
        lead = max(np.abs(known).max(), best, counts @ np.abs(rewards) / steps) or 1.0
        varied, repeated = np.count_nonzero(pairs["varied"]), np.count_nonzero(pairs["visits"] > 1)
        randomness = ((varied + _PRESUMED_RANDOM) / (repeated + _PRESUMED_RANDOM)) ** 2
        ending = max(counts @ ends / steps, 1 - gamma)
        self._outlook = _Outlook(
            gamma,
            self._tally.smoothing,
            self._tally.risk,
            known.min(),
            best + lead,
            randomness,
            ending,
        )
        # From below: values that start too high linger in loops and lead nowhere.
        self._values = np.full(len(pairs), min(known.min(), rewards.min()) - lead)
        _sweep(pairs, edges, self._outlook, self._values, _TOLERANCE * lead)
        self._age, self._planned_edges = 0, self._tally.n_edges
        self._life = max(_SHORTEST_LIFE, int(_PLAN_LIFE * steps))


@njit(cache=True)
def _sweep(
    pairs: np.ndarray, edges: np.ndarray, outlook: _Outlook, values: np.ndarray, tol: float
) -> None:
    """Value iteration in place. Sweeps alternate in direction, so news crosses a chain in two."""
    q_values = np.empty(pairs.shape[1])
    for sweep in range(_MAX_SWEEPS):
        change = 0.0
        for turn in range(len(pairs)):
            state = turn if sweep % 2 else len(pairs) - 1 - turn
            change = max(change, _back_up(pairs, edges, outlook, values, state, q_values))
        if change <= tol:
            break


@njit(cache=True, inline="always")
def _back_up(
    pairs: np.ndarray,
    edges: np.ndarray,
    outlook: _Outlook,
    values: np.ndarray,
    state: int,
    q_values: np.ndarray,
) -> float:
    """Fill in one state's action values and update its value; return the size of the change."""
    best = -np.inf
    for action in range(len(q_values)):
        pair = pairs[state, action]
        q_values[action] = outlook.v_max
        if pair.visits:
            gain, staying, agreement, index = 0.0, 0.0, 0.0, pair.first
            unit = 1 / (pair.weight + outlook.smoothing * pair.outcomes)
            while index:
                edge = edges[index]
                chance, index = unit * (edge.weight + outlook.smoothing), edge.next
                gain, agreement = gain + chance * edge.reward, agreement + chance**2
                if edge.reached == state:
                    staying += chance * outlook.gamma
                elif edge.reached != ENDED:
                    gain += chance * outlook.gamma * values[edge.reached]
            doubt, risk = _doubt(pair.visits, pair.varied, outlook), outlook.risk * (1 - agreement)
            gain += risk * (outlook.floor - gain)
            gain += doubt * (outlook.v_max - gain)
            # The action is repeated until it leaves the state, which saves many sweeps.
            q_values[action] = gain / (1 - (1 - doubt) * (1 - risk) * staying)
        if not pair.forbidden:
            best = max(best, q_values[action])
    change, values[state] = abs(best - values[state]), best
    return change


@njit(cache=True)
def _doubt(visits: int, varied: bool, outlook: _Outlook) -> float:
    rarity = 1 / (1 + visits)
    doubt = rarity**2 + _NOISE_DOUBT * outlook.ending * rarity
    return min(doubt * (1.0 if varied else outlook.randomness), _MAX_DOUBT)

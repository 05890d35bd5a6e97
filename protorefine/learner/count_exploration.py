"""The actions that the agent takes while it learns on counted states.

An untried action is taken wherever there is one, as in R-max (Brafman and Tennenholtz 2002).
Otherwise the agent follows a plan in which each pair may pay a value above all known values. After
n visits, the probability of that is the optimism bonus

    bonus = randomness × (1 / (1 + n)² + noise_bonus × termination / (1 + n)).

The first term covers outcomes not yet seen. The second covers noise in the means, spread over an
episode: `termination` is the share of steps that terminate, and at least 1 - γ. Randomness is 1 for
a pair whose results have varied. For the others it is the squared share of such pairs among those
tried twice, so in a deterministic task the bonus vanishes as soon as every pair has been tried.
"""

import numpy as np

from protorefine.config import Config
from protorefine.data.paths import observation_keys
from protorefine.data.samples import Layout, Samples
from protorefine.models.counts.tally import TERMINAL, Tally
from protorefine.models.successors import Successors

_MAX_BONUS = 0.9  # It is below 1, so that what was seen always breaks ties.
_PLAN_LIFE, _SHORTEST_LIFE = 0.01, 5  # A plan lasts this share of the steps so far, or this many.
_EDGES_PER_STEP = 300  # A large model is solved less often, so that a step's cost stays bounded.
_TOLERANCE = 1e-4  # Of the optimistic value's lead over the best known one.


class CountExplorer:
    def __init__(
        self, layout: Layout, samples: Samples, known_values: np.ndarray, config: Config
    ) -> None:
        self._tally, self._known_values = Tally(layout, samples, config.counts), known_values
        self._gamma, self._config, self._values = config.gamma, config.counts, np.zeros(0)
        self._age = self._life = self._planned_edges = 0
        self._previous: dict[int, int] = {}  # each environment's last action

    def add(self, samples: Samples) -> None:
        self._tally.add(samples)
        self._age += len(samples)

    def act(
        self, observations: np.ndarray, masks: np.ndarray | None, rng: np.random.Generator
    ) -> np.ndarray:
        actions, chosen = self._tally.actions, []
        for copy, key in enumerate(observation_keys(observations)):
            allowed = range(len(actions)) if masks is None else masks[copy].nonzero()[0]
            best = self._best_actions(self._tally.states.get(key), list(allowed))
            if not (self._config.repeat_ties and self._previous.get(copy) in best):
                self._previous[copy] = best[rng.integers(len(best))]
            chosen.append(self._previous[copy])
        return actions.grid[chosen]

    def _best_actions(self, state: int | None, allowed: list[int]) -> list[int]:
        if state is None:
            return allowed
        visits, n_states = self._tally.pairs[state]["visits"].tolist(), len(self._tally.states)
        if untried := [action for action in allowed if not visits[action]]:
            return untried
        if self._outdated():
            self._plan()
        if len(self._values) < n_states:  # States newer than the plan get the optimistic value.
            self._values = np.append(self._values, [self._optimistic_value] * n_states)
        # This backup has the latest counts, so that a bonus is not chased after it has gone.
        pairs = np.arange(state * len(visits), (state + 1) * len(visits))
        q_values = self._optimistic(pairs).backup(self._values, self._gamma)
        self._values[state] = best = max(q_values[allowed])
        return [action for action in allowed if q_values[action] == best]

    def _outdated(self) -> bool:
        n_edges = self._tally.n_edges
        affordable = self._age > n_edges // _EDGES_PER_STEP or not self._life
        return affordable and (n_edges > self._planned_edges or self._age >= self._life)

    def _plan(self) -> None:
        pairs, edges, known = self._tally.pairs, self._tally.edges, self._known_values
        counts, rewards, prior = edges["count"], edges["reward"], self._config.presumed_random
        steps, best = counts.sum(), max(known.max(), rewards.max())
        lead = max(np.abs(known).max(), best, counts @ np.abs(rewards) / steps) or 1.0
        varied, repeated = np.count_nonzero(pairs["varied"]), np.count_nonzero(pairs["visits"] > 1)
        self._randomness = ((varied + prior) / (repeated + prior or 1)) ** 2
        self._termination = max(counts @ (edges["reached"] == TERMINAL) / steps, 1 - self._gamma)
        self._optimistic_value, self._pessimistic_value = best + lead, known.min()
        # Values start low. If they started high, they would linger in loops and lead nowhere.
        self._values = np.full(len(pairs), min(known.min(), rewards.min()) - lead)
        successors = self._optimistic(np.arange(pairs.size))
        successors.iterate_values(~pairs["forbidden"], self._gamma, self._values, _TOLERANCE * lead)
        self._age, self._planned_edges = 0, self._tally.n_edges
        self._life = max(_SHORTEST_LIFE, int(_PLAN_LIFE * steps))

    def _optimistic(self, pairs: np.ndarray) -> Successors:
        found, records = self._tally.successors(pairs), self._tally.pairs.ravel()[pairs]
        rarity = 1 / (1 + records["visits"])
        bonus = rarity**2 + self._config.noise_bonus * self._termination * rarity
        bonus = np.minimum(bonus * np.where(records["varied"], 1.0, self._randomness), _MAX_BONUS)
        if self._tally.forgetting:
            found = found.ending_at(self._pessimistic_value, np.asarray(found.risks))
        found = found.ending_at(self._optimistic_value, np.maximum(bonus, found.novelty))
        return found.without_self_loops(pairs // len(self._tally.actions), self._gamma)

"""The actions that the agent takes while it learns on continuous states."""

from dataclasses import replace
from functools import cached_property
from typing import Protocol

import numpy as np

from protorefine.config import Exploration
from protorefine.data.samples import Layout, Samples
from protorefine.learner.band import Band
from protorefine.learner.count_exploration import CountExplorer
from protorefine.learner.fit import Controller, Fit
from protorefine.models.actions import Actions, best_allowed
from protorefine.models.successors import Successors

EPSILON = 0.05  # The share of random actions for a policy that has no explorer of its own.
_RELABELLED = 2000  # With goals, the range of the rewards is learned from this many samples.


class Explorer(Protocol):
    def act(
        self, observations: np.ndarray, masks: np.ndarray | None, rng: np.random.Generator
    ) -> np.ndarray:
        """(n, k) flat actions to try, one for each environment, within their masks."""

    def add(self, samples: Samples) -> None:
        """What came of them."""


def explorer_for(
    fit: Fit, layout: Layout, samples: Samples, n_steps: int, careful: bool = False
) -> Explorer:
    """`samples` are those with the present rewards, which have held for `n_steps`.

    On continuous states, a `careful` explorer never heads for states that are far from them.
    """
    config = fit.config
    if fit.kind == "counts":
        return CountExplorer(layout, samples, np.append(fit.policy.value_weights, 0), config)
    if fit.goal:  # There is no need to search for a reward that other goals would have paid.
        rng = np.random.default_rng(0)
        samples = fit.goal.task.relabelled(samples[-_RELABELLED:], config.goals, rng)
    if fit.kind == "network" and n_steps < config.network.schedule.first_fit:
        return EpsilonGreedy(fit.policy.actions, None)
    unrewarded = config.novelty.seek_first_reward and samples.uninformative(layout)
    # One-step episodes lead to no new states, so a search for some would repeat the same actions.
    if careful or ((fit.kind == "network" or samples.terminated.all()) and not unrewarded):
        usual = getattr(config, fit.kind).exploration
        share = config.planner(fit.kind).variance(n_steps) ** usual.annealing
        # Random actions keep a gait from the speeds that it must sample, so they grow rare. With
        # finite actions they stay, since those have no other noise.
        rarer = usual.random_share * (share**2 if fit.policy.actions.continuous else 1.0)
        return NoisyExplorer(fit, replace(usual, noise=share * usual.noise, random_share=rarer))
    return NoveltyExplorer(fit, samples, n_steps, unrewarded)


def random_actions(
    actions: Actions, count: int, masks: np.ndarray | None, rng: np.random.Generator
) -> np.ndarray:
    if actions.continuous:
        return rng.uniform(-1, 1, (count, actions.grid.shape[1]))
    return actions.grid[best_allowed(rng.random((count, len(actions))), masks)]


class EpsilonGreedy:
    """Random actions: all of them without a policy, and a few with one."""

    def __init__(self, actions: Actions, controller: Controller | None) -> None:
        self._actions, self._controller = actions, controller

    def add(self, samples: Samples) -> None:
        pass

    def act(
        self, observations: np.ndarray, masks: np.ndarray | None, rng: np.random.Generator
    ) -> np.ndarray:
        drawn = random_actions(self._actions, len(observations), masks, rng)
        if self._controller is None:
            return drawn
        at_random = rng.random((len(drawn), 1)) < EPSILON
        return np.where(at_random, drawn, self._controller.act(observations, masks, None))


class NoisyExplorer:
    """The policy, with correlated noise on continuous actions and now and then a random action.

    A random action is held for a while, as in εz-greedy (Dabney et al. 2021), since single steps
    never find what takes patience, such as coming to rest. A long hold would wreck a fast system,
    so it ends once the state has moved a little.
    """

    # For each environment: its held action, where the hold began, its steps left, and the noise.
    _held: np.ndarray
    _held_from: np.ndarray
    _hold_left: np.ndarray
    _noise: np.ndarray

    def __init__(self, fit: Fit, config: Exploration) -> None:
        self._fit, self._config, self._actions = fit, config, fit.policy.actions
        self._start(np.zeros((0, 0)))

    def add(self, samples: Samples) -> None:
        # A hold ends with its episode. An environment that only resets gives no sample, and it is
        # then unknown which environment a row belongs to.
        ended = samples.terminated | samples.truncated
        self._hold_left *= ~(ended if len(ended) == len(self._held) else ended.any())

    def act(
        self, observations: np.ndarray, masks: np.ndarray | None, rng: np.random.Generator
    ) -> np.ndarray:
        if len(self._held) != len(embeddings := self._fit.embed(observations)):
            self._start(embeddings)
        if (holding := self._holding(embeddings, masks, rng)).all():
            return self._held.copy()
        planned = self._planned(observations, masks, rng)
        if self._actions.continuous:
            kept, fresh = self._config.correlation, rng.normal(size=self._noise.shape)
            self._noise = kept * self._noise + np.sqrt(1 - kept**2) * fresh
            planned = (planned + self._config.noise * self._noise).clip(-1, 1)
        return np.where(holding[:, None], self._held, planned)

    def _planned(
        self, observations: np.ndarray, masks: np.ndarray | None, rng: np.random.Generator
    ) -> np.ndarray:
        policy, depth = self._fit.policy, 0 if self._actions.continuous else self._config.lookahead
        return (self._fit.lookahead(policy, depth) if depth else policy).act(observations, masks)

    def _start(self, embeddings: np.ndarray) -> None:
        self._held = np.zeros((len(embeddings), self._actions.grid.shape[1]))
        self._noise = np.zeros_like(self._held)
        self._held_from, self._hold_left = np.zeros_like(embeddings), np.zeros(len(embeddings), int)

    def _holding(
        self, embeddings: np.ndarray, masks: np.ndarray | None, rng: np.random.Generator
    ) -> np.ndarray:
        """(n,) the environments that take their held action now. It starts and ends holds."""
        config, count, holding = self._config, len(embeddings), self._hold_left > 0
        if holding.any():
            holding &= ((embeddings - self._held_from) ** 2).sum(axis=1) < config.hold_distance**2
            if masks is not None:
                holding &= masks[np.arange(count), self._actions.cells(self._held)]
            self._hold_left = holding * (self._hold_left - 1)
        if (fresh := ~holding & (rng.random(count) < config.random_share)).any():
            self._held[fresh] = random_actions(self._actions, count, masks, rng)[fresh]
            self._held_from[fresh], self._hold_left[fresh] = embeddings[fresh], config.hold_steps
        return holding | fresh


class DitherExplorer(NoisyExplorer):
    """Beside a baseline: noise that fills much of the band, or else frequent random actions.

    A model must tell a departure's effect from that of the baseline's action, and a plan is judged
    against the baseline. So until the plan leads, the explorer keeps to where the baseline goes.
    """

    def __init__(self, fit: Fit, band: Band, n_steps: int) -> None:
        usual, safety = getattr(fit.config, fit.kind).exploration, fit.config.safety
        self._band, self._level = band, safety.dither * min(safety.dither_steps / n_steps, 1) ** 0.5
        if band.deviation is not None:
            # In a wide band, the noise is no more than it would be without a baseline.
            most = usual.noise / band.deviation.clip(1e-9)
            usual = replace(usual, noise=np.minimum(max(self._level, usual.noise), most))
        super().__init__(fit, usual)

    def _planned(
        self, observations: np.ndarray, masks: np.ndarray | None, rng: np.random.Generator
    ) -> np.ndarray:
        if not self._band.follows:
            return super()._planned(observations, masks, rng)
        if self._actions.continuous:
            return self._band.idle(observations)
        drawn = random_actions(self._actions, len(observations), masks, rng)
        at_random = rng.random((len(drawn), 1)) < self._level**2
        return np.where(at_random, drawn, self._band.followed(observations, drawn, masks))


class NoveltyExplorer(NoisyExplorer):
    """For some stretches it follows an optimistic plan in the discretised model.

    In that plan each step may pay more than anything known, the more likely the farther it is from
    the samples. With no reward in sight it heads for the frontier, and later for holes and rewards.
    """

    def __init__(self, fit: Fit, samples: Samples, n_steps: int, unrewarded: bool) -> None:
        super().__init__(fit, fit.config.kernel.exploration)
        self._novelty, self._gamma = fit.config.novelty, fit.config.gamma
        self._scale, horizon = np.abs(samples.rewards).mean() or 1.0, 1 / (1 - self._gamma)
        best = (np.where(samples.terminated, 1, horizon) * samples.rewards).max()
        self._optimistic_value = best + self._scale * horizon
        # While only actions cost, the cheapest course is to sit still, so all are paid alike.
        self._flat_reward = samples.rewards.max() if unrewarded else None
        share = max(self._novelty.steps / n_steps, self._novelty.min_share)
        self._share, self._seeking, self._stretch_left = 1.0 if unrewarded else share, False, 0

    def add(self, samples: Samples) -> None:
        super().add(samples)
        ended = samples.terminated[0] or samples.truncated[0]
        self._stretch_left = 0 if ended else self._stretch_left - 1

    def _planned(
        self, observations: np.ndarray, masks: np.ndarray | None, rng: np.random.Generator
    ) -> np.ndarray:
        if self._stretch_left <= 0:
            self._seeking, self._stretch_left = rng.random() < self._share, self._novelty.stretch
        if not self._seeking:
            return super()._planned(observations, masks, rng)
        model = self._fit.discretised.model
        successors = self._optimistic(model.normaliser(observations))
        q_values = successors.backup(self.values, self._gamma).reshape(len(observations), -1)
        return model.actions.grid[best_allowed(q_values, masks)]

    def _optimistic(self, states: np.ndarray) -> Successors:
        finite, config = self._fit.discretised, self._novelty
        actions, metric = finite.model.actions, finite.model.metric
        found = finite.successors(*actions.with_each(states))
        odds = ((states @ metric) ** 2).sum(axis=1).repeat(len(actions)) / config.far
        if (
            self._flat_reward is not None
        ):  # A first reward tends to lie past the edge, not in a hole.
            found = found._replace(rewards=np.full_like(found.rewards, self._flat_reward))
        elif states.shape[1] <= config.hole_dims:
            odds += found.novelty / (1.01 - found.novelty) / config.hole
        return found.ending_at(self._optimistic_value, config.bonus * odds / (1 + odds))

    @cached_property
    def values(self) -> np.ndarray:
        """The optimistic plan's value of each state of the discretised model."""
        finite, policy = self._fit.discretised, self._fit.policy
        values = policy._replace(weights=policy.value_weights).outputs_in(finite.model)(
            finite.states
        )
        successors = self._optimistic(finite.states)
        successors.iterate_values(finite.allowed, self._gamma, values, 0.01 * self._scale)
        return values

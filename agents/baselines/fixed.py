"""Policies that do not learn: a random policy, and a user's own controller."""

from collections.abc import Callable
from typing import Any, Self

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate

from protorefine.agents.spaces.actions import action_codec
from protorefine.data.arrays import map_leaves
from protorefine.data.spaces import conform

# A controller may be stochastic, so its action probabilities are estimated from repeated calls.
CALLS_PER_STATE = 100


class RandomPolicy:
    """Draws as the action space's `sample` does, or uniformly among the unmasked actions."""

    use_masks = True

    def __init__(self, env: gym.Env, seed: int) -> None:
        self._observations = batch_space(env.observation_space)
        self._actions: Any = env.action_space
        self._actions.seed(seed)

    def predict(
        self, observations: Any, deterministic: bool = True, action_masks: Any = None
    ) -> tuple[Any, None]:
        if action_masks is None:
            return [self._actions.sample() for _ in iterate(self._observations, observations)], None
        codec = action_codec(self._actions)
        allowed = codec.joint_masks(action_masks)
        scores = self._actions.np_random.random(allowed.shape) + allowed
        return codec.decode(scores.argmax(axis=1)), None

    def action_chances(self, states: np.ndarray, action_masks: Any = None) -> np.ndarray:
        """(states, actions) probabilities, where both are Discrete from 0."""
        allowed = np.ones((len(states), self._actions.n)) if action_masks is None else action_masks
        return allowed / allowed.sum(axis=1, keepdims=True)


class Controller:
    """A function from one observation to one action, behind SB3's `predict`."""

    def __init__(self, function: Callable[[Any], Any], env: gym.Env) -> None:
        self._function = function
        self._observations = batch_space(env.observation_space)
        self._actions: Any = env.action_space

    def for_episode(self) -> Self:
        """The function may remember earlier steps, so it must see one episode at a time."""
        if callable(reset := getattr(self._function, "reset", None)):
            reset()
        return self

    def predict(self, observations: Any, deterministic: bool = True) -> tuple[Any, None]:
        return [self.act(each) for each in iterate(self._observations, observations)], None

    def action_chances(self, states: np.ndarray) -> np.ndarray:
        """(states, actions) frequencies, where both are Discrete from 0."""
        calls = (
            [self.for_episode()._function(state) for _ in range(CALLS_PER_STATE)]
            for state in states
        )
        chosen = (conform(np.array(row, float), self._actions, "action") for row in calls)
        counts = [np.bincount(row, minlength=self._actions.n) for row in chosen]
        return np.array(counts) / CALLS_PER_STATE

    def act(self, observation: Any) -> Any:
        """The function's action in the space's own types, with Boxes clipped as SB3's are."""
        action, space = self._function(observation), self._actions
        try:
            batch = map_leaves(lambda _, part: np.asarray(part, float)[None], space, action)
            return map_leaves(_within, space, conform(batch, space, "action"))
        except (ValueError, TypeError, LookupError) as error:
            raise ValueError(
                f"The controller returned {action!r:.200}, which is not an action in {space}."
            ) from error


def _within(space: spaces.Space, batch: np.ndarray) -> Any:
    if isinstance(space, spaces.Box):
        return np.clip(batch[0], space.low, space.high)
    return batch[0]

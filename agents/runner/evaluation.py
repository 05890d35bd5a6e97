"""Seeded episodes of any policy that has SB3's `predict`."""

import inspect
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete
from gymnasium.vector.utils import concatenate, create_empty_array

from protorefine.agents.runner.masks import MaskReader
from protorefine.agents.spaces.parts import one_by_one

STEP_CAP = 10_000  # for environments that declare no time limit
# An observation, its action mask, and whether it is an episode's first.
Situation = tuple[Any, np.ndarray | None, bool]


@dataclass(frozen=True)
class Evaluation:
    """One entry per episode, in the order of the seeds."""

    returns: np.ndarray  # undiscounted
    lengths: np.ndarray
    capped: np.ndarray  # True where the step cap, not the environment, ended the episode
    successes: np.ndarray  # the last step's info["is_success"] as 0 or 1; NaN if it had none

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def std(self) -> float:
        return float(self.returns.std())

    @property
    def cap_message(self) -> str | None:
        """What to tell the user if the cap was hit."""
        if not self.capped.any():
            return None
        return (
            f"{self.capped.sum()} of {len(self.capped)} episodes had not ended at the cap of "
            f"{self.lengths[self.capped].max()} steps; their returns count up to there."
        )


def run_episodes(
    policy: Any,
    envs: gym.Env | Sequence[gym.Env],
    seeds: Iterable[int],
    *,
    max_steps: int | None = None,
    use_masks: bool = True,
    on_step: Callable[[gym.Env], object] = lambda env: None,
) -> Evaluation:
    """Run one episode per reset seed, side by side over the given copies of an environment.

    Args:
        policy: has `predict(observations, deterministic=)`; it gets `action_masks=` if it
            takes them, the environment has them, and no `use_masks` of its own is false. If it
            returns a `state`, it gets that back with `episode_start=`, as in SB3.
        envs: more copies mean fewer calls of `predict`. They are left open.
        max_steps: cap on an episode; by default the time limit, or `STEP_CAP` if there is none.
        on_step: called with the environment after each reset and step, to render it.
    """
    copies = [envs] if isinstance(envs, gym.Env) else list(envs)
    waiting = list(enumerate(int(seed) for seed in seeds))[::-1]
    if not copies or not waiting:
        raise ValueError("Evaluation needs at least one environment and one episode.")
    if max_steps is None:
        max_steps = getattr(copies[0].spec, "max_episode_steps", None) or STEP_CAP
    if max_steps < 1:
        raise ValueError(f"The step cap must be at least 1, not {max_steps!r}.")
    takes_masks = "action_masks" in inspect.signature(policy.predict).parameters
    use_masks = use_masks and takes_masks and getattr(policy, "use_masks", True)
    count = len(waiting)
    result = Evaluation(
        np.zeros(count), np.zeros(count, int), np.zeros(count, bool), np.full(count, np.nan)
    )

    def play(env: gym.Env) -> Generator[Situation, Any, None]:
        """The waiting episodes on one copy, which is sent an action for each situation."""
        read_mask = MaskReader(env, use_masks)
        while waiting:
            episode, seed = waiting.pop()
            (observation, info), ended = env.reset(seed=seed), False
            on_step(env)
            while not ended and result.lengths[episode] < max_steps:
                action = yield observation, read_mask(info), result.lengths[episode] == 0
                observation, reward, terminated, truncated, info = env.step(action)
                result.returns[episode] += np.asarray(reward).item()
                result.lengths[episode] += 1
                ended = terminated or truncated
                on_step(env)
            result.capped[episode] = not ended
            if info.get("is_success") is not None:
                result.successes[episode] = bool(info["is_success"])

    _play_side_by_side(policy, copies[0], map(play, copies[:count]))
    return result


def _play_side_by_side(
    policy: Any, env: gym.Env, players: Iterable[Generator[Situation, Any, None]]
) -> None:
    rows = {player: next(player) for player in players}
    running, state = set(rows), None
    while running:
        actions, state = _choose(policy, env.observation_space, rows.values(), state)
        for player, action in zip(list(rows), one_by_one(env.action_space, actions), strict=True):
            try:
                if player in running:
                    rows[player] = player.send(action)
            except StopIteration:
                running.remove(player)
                # A state has a part for each row of the batch, so the rows must then stay.
                if state is None:
                    del rows[player]


def _choose(
    policy: Any, space: gym.Space, situations: Iterable[Situation], state: Any
) -> tuple[np.ndarray, Any]:
    observations, masks, starts = zip(*situations, strict=True)
    batch: Any
    if isinstance(space, Box | Discrete):  # several times faster than the general way
        batch = np.array(observations, space.dtype).reshape(len(masks), *(space.shape or ()))
    else:
        batch = create_empty_array(space, len(masks))
        batch = concatenate(space, observations, batch)
    options = {} if state is None else {"state": state, "episode_start": np.array(starts)}
    if given := [mask for mask in masks if mask is not None]:
        filled = [np.ones_like(given[0]) if mask is None else mask for mask in masks]
        options["action_masks"] = np.array(filled)
    return policy.predict(batch, deterministic=True, **options)

"""One way to step a Gymnasium environment, a Gymnasium vector environment or an SB3 VecEnv."""

import sys
from copy import deepcopy
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import iterate

from protorefine.agents.runner.layers import wrappers
from protorefine.agents.runner.masks import MaskReader
from protorefine.agents.spaces.parts import one_by_one
from protorefine.data.arrays import take

Info = dict[str, Any]
APPLIED = "applied_action"  # the key in `info`


class Outcome(NamedTuple):
    """One step of every copy, in the environment's own types."""

    observations: Any  # to act on next
    masks: list[Any]  # for those observations; None where there is none
    rewards: Any
    terminated: Any
    truncated: Any
    infos: list[Info]
    # For each copy that has been reset already, its true last observation and that one's mask.
    finals: dict[int, tuple[Any, Any]]
    stepped: np.ndarray | None = None  # False for a copy that only reset; None if all stepped


class SingleSource:
    num_envs = 1
    resetting = None  # (copies,) True for those whose next step will only reset them

    def __init__(self, env: gym.Env, use_masks: bool) -> None:
        self.env = env
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self._read_mask = MaskReader(env, use_masks)

    def reset(self, seed: int | None) -> tuple[Any, list[Any]]:
        observation, info = self.env.reset(seed=seed)
        return observation, [self._read_mask(info)]

    def step(self, actions: np.ndarray) -> Outcome:
        observation, reward, terminated, truncated, info = self.env.step(take(actions, 0))
        masks, finals = [None if terminated else self._read_mask(info)], {}
        if terminated or truncated:
            # The reset may write into the same array and dict.
            finals[0], info = (deepcopy(observation), masks[0]), dict(info)
            if APPLIED in info:
                info[APPLIED] = deepcopy(info[APPLIED])
            observation, masks = self.reset(None)
        return Outcome(observation, masks, reward, terminated, truncated, [info], finals)

    def ask_copies(self, name: str) -> list[Any]:
        """That attribute of each copy within a vector environment, if they all have it."""
        return []


class GymnasiumVectorSource:
    def __init__(self, env: VectorEnv, use_masks: bool) -> None:
        self.env, self.num_envs, self._use_masks = env, env.num_envs, use_masks
        self.observation_space = env.single_observation_space
        self.action_space = env.single_action_space
        self._base: Any = env.unwrapped
        self._mode = _autoreset_mode(env)
        # Gymnasium 1.3's RecordEpisodeStatistics knows of no modes, and miscounts under SAME_STEP.
        states = [vars(layer) for layer in wrappers(env)]
        self._statistics_keys = [s.get("_stats_key") for s in states if "_autoreset_mode" in s]
        self._copies_have_masks = use_masks and self._copies_have("action_masks")

    def reset(self, seed: int | None) -> tuple[Any, list[Any]]:
        observations, info = self.env.reset(seed=seed)
        self._ended = np.zeros(self.num_envs, bool)
        return observations, self._masks(self._split(info))

    def step(self, actions: np.ndarray) -> Outcome:
        observations: Any
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        infos, ended = self._split(info), np.logical_or(terminated, truncated)
        masks, finals, stepped = self._masks(infos), {}, None
        if self._mode == AutoresetMode.NEXT_STEP:
            stepped, self._ended = ~self._ended, ended
        elif self._mode == AutoresetMode.SAME_STEP:
            for copy in np.flatnonzero(ended).tolist():
                # The outer info is the reset's, apart from a vector wrapper's episode statistics.
                last, outer = infos[copy]["final_obs"], infos[copy]
                statistics = {key: outer[key] for key in self._statistics_keys if key in outer}
                infos[copy] = statistics | outer.get("final_info", {})
                finals[copy] = (last, infos[copy].get("action_mask") if self._use_masks else None)
        elif ended.any():
            lasts = list(iterate(self.env.observation_space, deepcopy(observations)))
            observations, info = self._reset_only(ended)
            fresh = self._masks(self._split(info))
            for copy in np.flatnonzero(ended).tolist():
                finals[copy], masks[copy] = (lasts[copy], masks[copy]), fresh[copy]
        return Outcome(observations, masks, rewards, terminated, truncated, infos, finals, stepped)

    @property
    def resetting(self) -> np.ndarray:
        return self._ended

    def ask_copies(self, name: str) -> list[Any]:
        return list(self._base.call(name)) if self._copies_have(name) else []

    def _copies_have(self, name: str) -> bool:
        return hasattr(self._base, "call") and all(self._base.call("has_wrapper_attr", name))

    def _reset_only(self, ended: np.ndarray) -> tuple[Any, Info]:
        # Gymnasium takes the mask out of the options before RecordEpisodeStatistics looks for it,
        # and so that wrapper starts every copy's figures again.
        figures = [
            (layer, name, getattr(layer, name)[~ended])
            for layer in wrappers(self.env)
            if isinstance(layer, gym.wrappers.vector.RecordEpisodeStatistics)
            for name in ("episode_returns", "episode_lengths", "episode_start_times")
        ]
        result = self.env.reset(options={"reset_mask": ended.copy()})
        for layer, name, running in figures:
            getattr(layer, name)[~ended] = running
        return result

    def _split(self, info: Info | list[Info]) -> list[Info]:
        if isinstance(info, list):  # under DictInfoToList
            return list(info)
        return [_info_of(info, copy) for copy in range(self.num_envs)]

    def _masks(self, infos: list[Info]) -> list[Any]:
        if not self._use_masks:
            return [None] * self.num_envs
        if self._copies_have_masks:
            return list(self._base.call("action_masks"))
        if hasattr(self._base, "action_masks"):
            return list(self._base.action_masks())
        return [info.get("action_mask") for info in infos]


class VecEnvSource:
    resetting = None

    def __init__(self, env: Any, use_masks: bool) -> None:
        self.env, self.num_envs, self._use_masks = env, env.num_envs, use_masks
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self._copies_have_masks = use_masks and env.has_attr("action_masks")

    def reset(self, seed: int | None) -> tuple[Any, list[Any]]:
        if seed is not None:
            self.env.seed(seed)
        observations = self.env.reset()
        return observations, self._masks(self.env.unwrapped.reset_infos)

    def step(self, actions: np.ndarray) -> Outcome:
        observations, rewards, dones, infos = self.env.step(one_by_one(self.action_space, actions))
        truncated, finals, latest = np.zeros(self.num_envs, bool), {}, list(infos)
        for copy in np.flatnonzero(dones).tolist():
            info, latest[copy] = infos[copy], self.env.unwrapped.reset_infos[copy]
            truncated[copy] = info.get("TimeLimit.truncated", False)
            mask = info.get("action_mask") if self._use_masks else None
            finals[copy] = (info["terminal_observation"], mask)
        terminated, masks = np.logical_and(dones, ~truncated), self._masks(latest)
        return Outcome(observations, masks, rewards, terminated, truncated, list(infos), finals)

    def ask_copies(self, name: str) -> list[Any]:
        return self.env.get_attr(name) if self.env.has_attr(name) else []

    def _masks(self, infos: list[Info]) -> list[Any]:
        if self._copies_have_masks:
            return self.env.env_method("action_masks")
        return [info.get("action_mask") if self._use_masks else None for info in infos]


Source = SingleSource | GymnasiumVectorSource | VecEnvSource


def source_for(env: Any, use_masks: bool) -> Source:
    if isinstance(env, gym.Env):
        return SingleSource(env, use_masks)
    if isinstance(env, VectorEnv):
        return GymnasiumVectorSource(env, use_masks)
    vec_envs = imported_vec_envs()
    if vec_envs and isinstance(env, vec_envs.VecEnv):
        return VecEnvSource(env, use_masks)
    raise ValueError(
        "env must be a Gymnasium id, a gymnasium.Env, a Gymnasium vector environment or an SB3 "
        f"VecEnv, not {env!r:.80}."
    )


def imported_vec_envs() -> Any:
    """SB3's `vec_env` module if the user has imported SB3, which would load torch, else None."""
    return sys.modules.get("stable_baselines3.common.vec_env")


def _autoreset_mode(env: VectorEnv) -> AutoresetMode:
    outer, inner = (each.metadata.get("autoreset_mode") for each in (env, env.unwrapped))
    # In Gymnasium 1.3, vectors of one class of environment share a `metadata`, which holds the
    # mode of the last one made. It counts only where a wrapper has changed it.
    own = getattr(env.unwrapped, "autoreset_mode", None) if outer == inner else None
    return AutoresetMode(own or outer or AutoresetMode.NEXT_STEP)


def _info_of(info: Info, copy: int) -> Info:
    """One copy's entries of a vector `info`, where `_key` says which copies have `key`."""
    return {
        key: _info_of(value, copy) if isinstance(value, dict) else value[copy]
        for key, value in info.items()
        if isinstance(value, dict | list | tuple) or np.ndim(value)
        if not (str(key).startswith("_") and key[1:] in info)
        if f"_{key}" not in info or info[f"_{key}"][copy]
    }

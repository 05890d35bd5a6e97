"""Stable-Baselines3's algorithms, built from settings in the RL Zoo's form. Imports torch."""

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

import gymnasium as gym
import numpy as np
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecNormalize

from protorefine.agents.baselines.catalogue import CATALOGUE, RECURRENT, model_class
from protorefine.agents.baselines.spaces import BaselineSpaces
from protorefine.agents.baselines.zoo import parse_setting

_SCHEDULED = ("learning_rate", "clip_range", "clip_range_vf", "delta_std")
_WRITTEN_AS_CODE = ("policy_kwargs", "replay_buffer_class", "replay_buffer_kwargs", "normalize")
_NOISES = {"normal": NormalActionNoise, "ornstein-uhlenbeck": OrnsteinUhlenbeckActionNoise}


class _Enough(Exception):
    """Ends `learn` from a callback. ARS ignores a callback that only returns False."""


class Baseline:
    """One SB3 model, to be trained for `steps` steps.

    Schedules run over the settings' `n_timesteps` whatever `steps` is: a shorter run stops
    part-way through them, and a longer one goes on at their last values.
    """

    def __init__(
        self,
        algorithm: str,
        settings: Mapping[str, Any],
        make_env: Callable[[], gym.Env],
        seed: int,
        steps: int,
    ) -> None:
        arguments = _parsed(settings)
        n_envs, normalize = arguments.pop("n_envs", 1), arguments.pop("normalize", False)
        if algorithm == "ars":
            n_envs = 1  # the Zoo gives it more only as processes that share out the candidates
        horizon = int(arguments.pop("n_timesteps", steps))
        # One vector step past the budget, for the last checkpoint: see `train`.
        self._total = max(horizon, steps + n_envs)
        build = model_class(algorithm)
        _set_schedules(arguments, build, share=horizon / self._total)
        with make_env() as probe:
            self._spaces = BaselineSpaces(algorithm, probe, arguments.get("policy"))
        env = make_vec_env(lambda: self._spaces.wrap(make_env()), n_envs, seed)
        if normalize:
            discount = {"gamma": arguments["gamma"]} if "gamma" in arguments else {}
            env = VecNormalize(env, **(normalize if isinstance(normalize, dict) else {}) | discount)
        _set_noise(arguments, env.action_space)
        arguments = {"policy": CATALOGUE[algorithm].policy, "device": "cpu"} | arguments
        self.model = build(env=env, seed=seed, **arguments)
        # SB3's default logger leaves an empty folder behind for every run.
        self.model.set_logger(Logger(None, []))

    @property
    def policy(self) -> Self:
        return self

    @property
    def ep_info_buffer(self) -> Sequence[Mapping[str, float]]:
        return self.model.ep_info_buffer or ()

    def train(self, checkpoints: Sequence[int], reached: Callable[[int], bool]) -> None:
        """Learn, calling `reached(steps)` at each checkpoint until it returns False.

        SB3 calls back before it updates on the newest step, so a checkpoint is taken one vector
        step late: the policy has then had every update that its steps allow, and no other.
        """
        waiting = list(checkpoints)

        def on_step(*_: Any) -> bool:
            while waiting[0] < self.model.num_timesteps:
                if not (reached(waiting.pop(0)) and waiting):
                    raise _Enough
            return True

        with suppress(_Enough):
            self.model.learn(self._total, callback=on_step, log_interval=None)

    def predict(
        self, observations: Any, deterministic: bool = True, state: Any = None
    ) -> tuple[Any, Any]:
        """Actions for a batch of the environment's own, unnormalised observations."""
        batch = self._spaces.observations(observations)
        normalizer = self.model.get_vec_normalize_env()
        if normalizer is not None:
            batch = normalizer.normalize_obs(batch)
        actions, state = self.model.predict(batch, state, deterministic=deterministic)
        return self._spaces.actions(actions), state

    def close(self) -> None:
        self.model.get_env().close()


class RecurrentBaseline(Baseline):
    def for_episode(self) -> "_Remembering":
        return _Remembering(self)


class _Remembering:
    """A recurrent policy in one episode, which carries its state from step to step."""

    def __init__(self, baseline: Baseline) -> None:
        self._baseline, self._state = baseline, None

    def predict(self, observations: Any, deterministic: bool = True) -> tuple[Any, None]:
        actions, self._state = self._baseline.predict(observations, deterministic, self._state)
        return actions, None


def make_baseline(algorithm: str, *arguments: Any) -> Baseline:
    """A `Baseline` with those arguments, of the class that the algorithm needs."""
    return (RecurrentBaseline if algorithm == RECURRENT else Baseline)(algorithm, *arguments)


def warm_up_settings(algorithm: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The same model, but updating within 16 vector steps. ARS must wait for episodes to end."""
    taken = inspect.signature(model_class(algorithm)).parameters
    if "learning_starts" in taken:
        # HER cannot sample before an episode has ended, so the plain buffer serves here.
        plain = {name: value for name, value in settings.items() if "replay_buffer" not in name}
        return {**plain, "learning_starts": 4, "train_freq": 8, "gradient_steps": 1}
    return {**settings} | {name: 8 for name in ("n_steps", "batch_size") if name in taken}


def _parsed(settings: Mapping[str, Any]) -> dict[str, Any]:
    # A copy, since SB3 writes into policy_kwargs.
    arguments = copy.deepcopy(dict(settings))
    for name in _WRITTEN_AS_CODE:
        if isinstance(arguments.get(name), str):
            arguments[name] = parse_setting(arguments[name])
    if isinstance(arguments.get("train_freq"), list):
        arguments["train_freq"] = tuple(arguments["train_freq"])
    return arguments


def _set_noise(arguments: dict[str, Any], actions: gym.Space) -> None:
    """Turn the Zoo's `noise_type` and `noise_std` into SB3's `action_noise`."""
    kind, deviation = arguments.pop("noise_type", None), arguments.pop("noise_std", None)
    if kind is None and deviation is None:
        return
    if kind not in _NOISES or deviation is None:
        raise ValueError(f"action noise needs a noise_std, and a noise_type of {list(_NOISES)}")
    zeros = np.zeros(actions.shape or ())
    arguments["action_noise"] = _NOISES[kind](zeros, zeros + deviation)


def _set_schedules(arguments: dict[str, Any], build: type, share: float) -> None:
    """Make every schedule end after `share` of the steps that SB3 is told to take."""
    for name in _SCHEDULED:
        if isinstance(arguments.get(name), str):
            kind, _, start = arguments[name].partition("_")
            if kind != "lin":
                raise ValueError(f"{name} must be a number or lin_NUMBER, not {arguments[name]!r}")
            arguments[name] = LinearSchedule(float(start), 0.0, end_fraction=share)
    exploration = inspect.signature(build).parameters.get("exploration_fraction")
    if exploration is not None:
        arguments[exploration.name] = share * arguments.get(exploration.name, exploration.default)

"""Any environment as SB3's callbacks expect to find `training_env`."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import gymnasium as gym
from gymnasium.vector import AsyncVectorEnv, VectorEnv, VectorWrapper

from protorefine.agents.runner.sources import imported_vec_envs

Indices = int | Iterable[int] | None  # of copies; None stands for all


def vector_view(env: Any) -> Any:
    """The environment with `num_envs` and a VecEnv's access to its copies; if possible a VecEnv."""
    if isinstance(env, VectorEnv):
        return _VectorView(env)
    if not isinstance(env, gym.Env):
        return env
    if vec_envs := imported_vec_envs():
        with suppress(NotImplementedError):  # SB3 has no VecEnv for nested spaces
            return vec_envs.DummyVecEnv([lambda: env])
    return SingleView(env)


class _Copies:
    """The methods of SB3's VecEnv that reach into the copies, with SB3's arguments."""

    env: Any
    num_envs: Any

    def has_attr(self, attr_name: str) -> bool:
        return all(self._call(None, "has_wrapper_attr", attr_name))

    def get_attr(self, attr_name: str, indices: Indices = None) -> list[Any]:
        self._require(attr_name, indices)
        return self._call(indices, "get_wrapper_attr", attr_name)

    def set_attr(self, attr_name: str, value: Any, indices: Indices = None) -> None:
        self._call(indices, "set_wrapper_attr", attr_name, value)

    def env_method(
        self, method_name: str, *args: Any, indices: Indices = None, **kwargs: Any
    ) -> list[Any]:
        self._require(method_name, indices)
        return self._call(indices, method_name, *args, **kwargs)

    def _require(self, name: str, indices: Indices) -> None:
        # An error within a copy's process would end that process.
        if not all(self._call(indices, "has_wrapper_attr", name)):
            raise AttributeError(f"The environment has no attribute {name!r}.")

    def _call(self, indices: Indices, name: str, /, *args: Any, **kwargs: Any) -> list[Any]:
        base, copies = self.env.unwrapped, range(self.num_envs)
        if indices is not None:
            indices = indices if isinstance(indices, Iterable) else [indices]
        chosen = list(copies) if indices is None else [copies[index] for index in indices]
        if isinstance(base, AsyncVectorEnv):
            return [_call_in_process(base, copy, name, args, kwargs) for copy in chosen]
        if isinstance(base, gym.Env) or hasattr(base, "envs"):
            envs = [self.env] if isinstance(base, gym.Env) else base.envs
            return [envs[copy].get_wrapper_attr(name)(*args, **kwargs) for copy in chosen]
        # What is left is one object that moves all copies at once, such as CartPoleVectorEnv.
        if name not in ("has_wrapper_attr", "get_wrapper_attr") and set(chosen) != set(copies):
            raise ValueError(f"The copies of {base} share their attributes; leave out indices.")
        if builtin := _BUILTINS.get(name):
            return [builtin(base, *args)] * len(chosen)
        return [getattr(base, name)(*args, **kwargs)] * len(chosen)


_BUILTINS: dict[str, Any] = {
    "has_wrapper_attr": hasattr,
    "get_wrapper_attr": getattr,
    "set_wrapper_attr": setattr,
}


class SingleView(_Copies, gym.Wrapper):
    num_envs = 1


class _VectorView(_Copies, VectorWrapper):
    def __getattr__(self, name: str) -> Any:
        """The rest, such as `call` or `envs`, is the vector environment's own."""
        if name == "env":  # It is missing while the view is being copied.
            raise AttributeError(name)
        return getattr(self.env, name)


def _call_in_process(env: Any, copy: int, name: str, args: Any, kwargs: Any) -> Any:
    """As `AsyncVectorEnv.call`, which cannot choose among the copies."""
    env.parent_pipes[copy].send(("_call", (name, args, kwargs)))
    result, success = env.parent_pipes[copy].recv()
    env._raise_if_errors([success or other != copy for other in range(env.num_envs)])
    return result

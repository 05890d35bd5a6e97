"""What an environment's wrappers and attributes tell of it."""

import operator
import pickle
from collections import deque
from collections.abc import Iterator
from itertools import islice
from types import ModuleType
from typing import Any

import gymnasium as gym
import numpy as np

_DEPTH, _MOST_PARTS, _LARGEST_ARRAY = 3, 32, 100_000  # These limit the cost of a thorough look.


def wrappers(env: Any) -> Iterator[Any]:
    """The environment and all that it wraps, from the outside in."""
    while env is not None:
        yield env
        wrapping = isinstance(env, gym.Wrapper | gym.vector.VectorWrapper)
        env = env.env if wrapping else vars(env).get("venv")


def action_converter(env: Any) -> str | None:
    """The name of a wrapper that changes the action space, if one runs in this process."""
    layers = list(wrappers(env))
    copies = vars(layers[-1]).get("envs")
    if isinstance(copies, list) and copies and isinstance(copies[0], gym.Env):
        layers += wrappers(copies[0])
    for layer in layers:
        wrapping = isinstance(layer, gym.Wrapper | gym.vector.VectorWrapper)
        if wrapping and layer.action_space != getattr(layer.env, "action_space", None):
            return type(layer).__name__
    return None


class Fingerprint:
    """How an environment stands, to tell later whether somebody else has reset or stepped it.

    Time limits and vector environments assign to an attribute at each reset and step, and most
    environments draw a number at a reset. `thorough` also counts an assignment to any other
    attribute, though that may only be the user changing a setting, and a change in place within
    an attribute, such as an array, a simulator or a vector environment's copy.
    """

    def __init__(self, env: Any, thorough: bool) -> None:
        self._env, self._thorough = env, thorough
        self._objects, self._contents = self._read()

    def holds(self) -> bool:
        objects, contents = self._read()
        return contents == self._contents and all(map(operator.is_, objects, self._objects))

    def _read(self) -> tuple[list[Any], list[Any]]:
        objects: list[Any] = []
        contents: list[Any] = []
        for layer in wrappers(self._env):
            state = vars(layer)
            if self._thorough or state.keys() & {"_elapsed_steps", "envs", "processes"}:
                objects += state.values()
            if self._thorough:
                contents += [_contents(value, _DEPTH) for value in state.values()]
            if hasattr(state.get("_np_random"), "bit_generator"):
                contents.append(repr(state["_np_random"].bit_generator.state))
            if "processes" in state:  # these write their observations into shared memory
                contents.append(pickle.dumps(state.get("observations")))
        return objects, contents


def _contents(value: Any, depth: int) -> Any:
    """The numbers within a value, down to that depth, in a form that can be compared later."""
    if isinstance(value, int | float):
        return repr(value)  # NaN is not equal to itself.
    if isinstance(value, np.generic | np.ndarray):
        return value.tobytes() if value.size <= _LARGEST_ARRAY else None
    if isinstance(value, np.random.Generator):
        return repr(value.bit_generator.state)
    if isinstance(value, gym.Env):
        states = (vars(layer).values() for layer in wrappers(value))
        return depth and [_contents(part, depth - 1) for state in states for part in state]
    if not depth or callable(value) or isinstance(value, ModuleType | gym.Space):
        return None
    parts = (
        value if isinstance(value, list | tuple | deque | dict) else getattr(value, "__dict__", ())
    )
    first = islice(parts.values() if isinstance(parts, dict) else parts, _MOST_PARTS)
    return len(parts), [_contents(part, depth - 1) for part in first]

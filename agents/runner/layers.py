"""What an environment's wrappers and attributes tell of it."""

import operator
import pickle
from collections.abc import Iterator
from typing import Any

import gymnasium as gym


def wrappers(env: Any) -> Iterator[Any]:
    """The environment and all that it wraps, from the outside in."""
    while env is not None:
        yield env
        wrapping = isinstance(env, gym.Wrapper | gym.vector.VectorWrapper)
        env = env.env if wrapping else vars(env).get("venv")


class Fingerprint:
    """How an environment stands, to tell later whether somebody else has reset or stepped it.

    Time limits and vector environments assign to an attribute at each reset and step, and most
    environments draw a number at a reset. `thorough` also counts an assignment to any other
    attribute, though that may only be the user changing a setting.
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
            if hasattr(state.get("_np_random"), "bit_generator"):
                contents.append(repr(state["_np_random"].bit_generator.state))
            if "processes" in state:  # these write their observations into shared memory
                contents.append(pickle.dumps(state.get("observations")))
        return objects, contents

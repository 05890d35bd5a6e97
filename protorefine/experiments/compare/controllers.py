"""A user's own controller, named as `module:function`."""

import functools
import sys
import traceback
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym

from protorefine.agents.baselines.fixed import Controller
from protorefine.experiments.environments import _import


def find_function(name: str) -> Callable[[Any], Any]:
    module_name, _, path = name.partition(":")
    try:
        module = _import(module_name)
    except SyntaxError as error:
        raise ValueError(f"Cannot import {module_name!r}: {error}.") from error
    try:
        function = functools.reduce(getattr, path.split("."), module)
    except AttributeError as error:
        raise ValueError(f"Cannot find the controller {name}: {error}.") from error
    if not callable(function) or isinstance(function, type):
        raise ValueError(f"{name} must be a function from an observation to an action.")
    return function


def controller_settings(name: str, env: gym.Env) -> dict[str, Any]:
    """What a job records of the controller; a ValueError if it cannot take a first step."""
    function = find_function(name)

    def reporting(observation: Any) -> Any:
        try:
            return function(observation)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[1:2]
            where = "".join(f" at {frame.filename}, line {frame.lineno}" for frame in place)
            raise ValueError(f"given an observation, it raised {error!r}{where}.") from error

    Controller(reporting, env).act(env.reset(seed=0)[0])
    # With a checksum, an edited rule is not mistaken for the one that was scored.
    file = Path(getattr(sys.modules[name.partition(":")[0]], "__file__", None) or "")
    source = file.read_bytes() if file.is_file() else b""
    return {"function": name, "checksum": f"{zlib.crc32(source):08x}"}

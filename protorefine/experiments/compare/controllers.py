"""A user's own controller, named as `module:function`."""

import sys
import traceback
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym

from protorefine.agents.baselines.fixed import Controller
from protorefine.experiments.user_code import find_function


def find_controller(name: str) -> Callable[[Any], Any]:
    return find_function(name, "from an observation to an action")


def controller_settings(name: str, env: gym.Env) -> dict[str, Any]:
    """What a job records of the controller; a ValueError if it cannot take a first step."""
    function = find_controller(name)

    def reporting(observation: Any) -> Any:
        try:
            if callable(reset := getattr(function, "reset", None)):
                reset()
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

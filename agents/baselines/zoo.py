"""The RL Zoo's tuned settings, read from its YAML files.

The package is never imported: importing it replaces Gymnasium's TimeLimit for the whole process.
"""

import ast
import functools
import re
from collections.abc import Iterable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import gymnasium as gym
import yaml

DEFAULT = "default"  # the entry for environments that have none

# The classes that the Zoo's files name, and the modules that hold them.
_MODULES = {
    "nn": "torch.nn",
    "HerReplayBuffer": "stable_baselines3",
    "RMSpropTFLike": "stable_baselines3.common.sb2_compat.rmsprop_tf_like",
}


@functools.cache
def zoo_entries(algorithm: str) -> dict[str, dict[str, Any]]:
    """The algorithm's settings by environment id; empty if the Zoo has no file for it."""
    zoo: Any = find_spec("rl_zoo3")
    file = Path(zoo.origin).parent / "hyperparams" / f"{algorithm}.yml"
    return yaml.safe_load(file.read_text(encoding="utf-8")) if file.exists() else {}


def tuned_settings(algorithm: str, env_ids: Iterable[str]) -> tuple[str | None, dict[str, Any]]:
    """The first of `env_ids` that the Zoo has tuned, with its settings; or None and its default."""
    table = zoo_entries(algorithm)
    for env_id in env_ids:
        if name := env_id if env_id in table else _other_version(env_id, table):
            return name, dict(table[name])
    untuned = dict(table.get(DEFAULT, {}))
    # This budget is tuned to nothing, and would stretch schedules far past a short run.
    untuned.pop("n_timesteps", None)
    if untuned.get("policy") == "MlpPolicy":
        del untuned["policy"]  # it goes without saying, as in the runs that folders already hold
    return None, untuned


def _other_version(env_id: str, tuned: Iterable[str]) -> str | None:
    """The Zoo lags behind Gymnasium: it has Hopper-v4 and Reacher-v2, but neither's v5."""
    spec = gym.registry.get(env_id)
    if spec is None or not str(spec.entry_point).startswith("gymnasium.envs."):
        return None  # a like name says nothing about another package's environment
    pattern = re.escape(env_id.rpartition("-v")[0]) + r"-v\d"
    return max((name for name in tuned if re.fullmatch(pattern, name)), default=None)


def parse_setting(text: str) -> Any:
    """The value of a string such as `dict(activation_fn=nn.ReLU, net_arch=[64, 64])`.

    Only literals, `dict(...)` and the names of layers and classes are read; nothing is called.
    """
    try:
        return _value(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, ValueError, AttributeError) as error:
        raise ValueError(
            f"Cannot read the setting {text!r}: use literals, dict(...) and names like nn.ReLU."
        ) from error


def _value(node: ast.expr) -> Any:
    match node:
        case ast.Call(func=ast.Name("dict"), args=[]) if all(item.arg for item in node.keywords):
            return {item.arg: _value(item.value) for item in node.keywords}
        case ast.Attribute(value=ast.Name("nn"), attr=name):
            return getattr(import_module(_MODULES["nn"]), name)
        case ast.Name(name) if name in _MODULES:
            return getattr(import_module(_MODULES[name]), name)
    return ast.literal_eval(node)

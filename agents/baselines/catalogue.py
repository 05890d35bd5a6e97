"""The learning algorithms that run as baselines. Imports none of them until asked."""

import os
import platform
import shutil
import sys
from importlib import import_module
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from typing import Any, Literal, NamedTuple

from protorefine.commands import install_command

SB3, CONTRIB, SBX = "stable-baselines3", "sb3-contrib", "sbx-rl"
RLTOOLS = "rltools"  # the name of both the package and the baseline


class Entry(NamedTuple):
    package: str
    class_name: str
    # Besides Boxes, "any" takes each of Gymnasium's finite spaces, and "flat" only Discrete.
    actions: Literal["box", "discrete", "flat", "any"]
    policy: str = "MlpPolicy"


CATALOGUE = {
    "dqn": Entry(SB3, "DQN", "discrete"),
    "ppo": Entry(SB3, "PPO", "any"),
    "a2c": Entry(SB3, "A2C", "any"),
    "sac": Entry(SB3, "SAC", "box"),
    "td3": Entry(SB3, "TD3", "box"),
    "ddpg": Entry(SB3, "DDPG", "box"),
    "tqc": Entry(CONTRIB, "TQC", "box"),
    "crossq": Entry(CONTRIB, "CrossQ", "box"),
    "qrdqn": Entry(CONTRIB, "QRDQN", "discrete"),
    "trpo": Entry(CONTRIB, "TRPO", "any"),
    "ars": Entry(CONTRIB, "ARS", "flat"),
    "ppo_lstm": Entry(CONTRIB, "RecurrentPPO", "any", "MlpLstmPolicy"),
    "sbx_sac": Entry(SBX, "SAC", "box"),
    "droq": Entry(SBX, "SAC", "box"),
    RLTOOLS: Entry(RLTOOLS, "SAC", "box"),
}
# These take the Zoo's settings for another package's form of the same algorithm.
TUNED_AS = {"sbx_sac": "sac"}
RECURRENT = "ppo_lstm"
# SBX's README gives these as the paper's. The Zoo has no file for DroQ.
DROQ_SETTINGS = {
    "gradient_steps": 20,
    "policy_delay": 20,
    "policy_kwargs": "dict(dropout_rate=0.01, layer_norm=True)",
}
# The Zoo's settings for goal tasks, and the algorithms whose replay buffer can take them.
HER_SETTINGS = {
    "policy": "MultiInputPolicy",
    "replay_buffer_class": "HerReplayBuffer",
    "replay_buffer_kwargs": "dict(goal_selection_strategy='future', n_sampled_goal=4)",
    "learning_starts": 1000,
}
TAKE_HER = ("dqn", "qrdqn", "sac", "td3", "ddpg", "tqc", "sbx_sac")


def require(algorithm: str) -> None:
    """A ValueError that says what to install, if the algorithm cannot be imported."""
    if algorithm == RLTOOLS:
        _require_rltools()
        return
    if CATALOGUE[algorithm].package == SBX and find_spec("sbx") is None:
        raise ValueError(f"{algorithm} needs SBX: {install_command('droq')}")
    if not (find_spec("stable_baselines3") and find_spec("sb3_contrib") and find_spec("rl_zoo3")):
        raise ValueError(
            f"The baselines need Stable-Baselines3 and the RL Zoo: {install_command('sb3')}"
        )


def rltools_versions() -> dict[str, str]:
    """RLtools' version, and MKL's wherever there is one: without it, RLtools is far slower."""
    has_mkl = sys.platform == "linux" and platform.machine() == "x86_64"
    names = [RLTOOLS, "mkl", "mkl-include"] if has_mkl else [RLTOOLS]
    return {name: version(name) for name in names}


def _require_rltools() -> None:
    try:
        rltools_versions()
    except PackageNotFoundError as error:
        raise ValueError(
            f"rltools needs the package {error.name}: {install_command('rltools')}"
        ) from error
    compilers = ["cl"] if sys.platform == "win32" else ["g++", "clang++"]
    if "RL_TOOLS_COMPILER" not in os.environ and not any(map(shutil.which, compilers)):
        raise ValueError(
            f"rltools needs a C++ compiler: put {' or '.join(compilers)} on PATH. "
            "On Debian or Ubuntu: apt install g++ python3-dev"
        )


def model_class(algorithm: str) -> Any:
    entry = CATALOGUE[algorithm]
    if entry.package == SBX:
        import jax

        from protorefine.models.network.device import one_core

        # This comes before SBX starts JAX with a thread for every core. SBX ignores `device=`,
        # and would take a GPU, whose time the clock does not see.
        jax.config.update("jax_default_device", one_core())
        return getattr(import_module("sbx"), entry.class_name)
    module = "sb3_contrib" if entry.package == CONTRIB else "stable_baselines3"
    return getattr(import_module(module), entry.class_name)

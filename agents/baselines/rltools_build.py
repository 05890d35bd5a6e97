"""Compiling and loading RLtools' SAC, which is built anew for each shape of task and setting."""

import ctypes
import hashlib
import io
import json
import os
import platform
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from protorefine.agents.baselines.catalogue import rltools_versions
from protorefine.agents.baselines.rltools_settings import MAX_COUNT, check_settings

# The budget is not compiled in, so that one build serves all. The buffer is as large as SB3's.
_ANY_BUDGET = {"STEP_LIMIT": MAX_COUNT, "REPLAY_BUFFER_CAP": 1_000_000}
_FENV_BYTES = 256  # more than C's `fenv_t` takes on any platform


class Build(NamedTuple):
    module: Any
    float_mode: bytes  # the processor's floating-point flags, as loading the module left them


_builds: dict[str, Build] = {}


def build_sac(env: Any, settings: Mapping[str, Any]) -> Build:
    """The extension for this environment's sizes and time limit, from the cache if it is there."""
    check_settings(settings)
    settings = _ANY_BUDGET | dict(settings)
    # RLtools keeps one build for each name, so the name must cover all that goes into it.
    task = [env.observation_space.shape, env.action_space.shape, env.spec.max_episode_steps]
    rltools = import_module("rltools")
    installation = [platform.node(), sys.version, rltools.__file__, rltools_versions()]
    described = json.dumps([task, settings, installation], sort_keys=True)
    name = hashlib.sha256(described.encode()).hexdigest()[:20]
    # A second load would register its class twice, and would not set the flags again.
    if name not in _builds:
        Path(rltools.CACHE_PATH).mkdir(parents=True, exist_ok=True)
        with FileLock(Path(rltools.CACHE_PATH, f"{name}.lock")), float_mode(_float_flags()):
            _builds[name] = Build(_compile(rltools, env, name, settings), _float_flags())
    return _builds[name]


def _compile(rltools: Any, env: Any, name: str, settings: Mapping[str, Any]) -> Any:
    # MKL reads this as it loads. threadpoolctl does not find it the way RLtools links it.
    os.environ["MKL_NUM_THREADS"] = "1"
    printed = io.StringIO()
    try:
        with redirect_stdout(printed):
            return rltools.SAC(
                lambda: env, enable_evaluation=False, interface_name=name, **settings
            )
    except Exception as error:  # It raises a bare Exception, and prints the compiler's errors.
        raise RuntimeError(
            f"RLtools could not build its SAC: {error} It needs a C++17 compiler, and Python's "
            f"headers and library (python3-dev on Debian).\n{printed.getvalue()[-4000:]}"
        ) from error


@contextmanager
def float_mode(flags: bytes) -> Iterator[None]:
    """Compute with these floating-point flags, and then put the present ones back.

    Loading a library that GCC 12 or older linked with -ffast-math makes the thread flush
    subnormal numbers to zero. RLtools keeps that, but later runs in the process must not get it.
    """
    before = _float_flags()
    _set_float_flags(flags)
    try:
        yield
    finally:
        _set_float_flags(before)


def _float_flags() -> bytes:
    flags = ctypes.create_string_buffer(_FENV_BYTES)
    if sys.platform == "linux":
        ctypes.CDLL(None).fegetenv(flags)
    return flags.raw


def _set_float_flags(flags: bytes) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).fesetenv(flags)

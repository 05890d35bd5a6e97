"""The processor that JAX computes on, and its cache of compiled code."""

import functools
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import jax
from jaxlib import xla_client
from platformdirs import user_cache_path

from protorefine import forks
from protorefine.models.network.availability import asked_device

_CACHE_BYTES = 2**28
_starting = threading.Lock()


@contextmanager
def computing(job: str) -> Iterator[None]:
    """On the device that the user asked for. On the CPU, each job can run beside the others."""
    with _starting:
        _keep_compiled_code()
        asked = asked_device.get()
        device = one_core(job) if asked == "cpu" else jax.devices(asked)[0]
    # A GPU's usual products keep three digits, too few for distances from expanded squares.
    with jax.default_device(device), jax.default_matmul_precision("float32"):
        yield


def _keep_compiled_code() -> None:
    """Turn on JAX's own cache on disk, unless the user has chosen its folder or turned it off."""
    if jax.config.jax_compilation_cache_dir is None and jax.config.jax_enable_compilation_cache:
        with suppress(OSError):  # Without a folder to write to, each process compiles for itself.
            (folder := user_cache_path("protorefine")).mkdir(0o700, parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                if jax.config.jax_compilation_cache_max_size == -1:  # The user has set no limit.
                    jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
                jax.config.update("jax_compilation_cache_dir", str(folder))


@functools.cache
def one_core(job: str = "") -> Any:
    """A CPU device with one thread, unless PJRT_NPROC asks for more. Each job has its own.

    The matrices are small: more threads only add CPU time, and make results depend on the cores.
    The device belongs to a client of its own, so the user's JAX keeps its threads and platforms.
    """
    asked = "PJRT_NPROC" in os.environ
    os.environ.setdefault("PJRT_NPROC", "1")
    forks.networks_started = True
    try:
        device = xla_client.make_cpu_client(num_devices=1).local_devices()[0]
    finally:
        if not asked:
            del os.environ["PJRT_NPROC"]
    try:
        with jax.default_device(device):
            jax.numpy.zeros(1)
    except AssertionError as error:  # Older releases, such as 0.6, start their own backends too.
        raise RuntimeError(
            f"JAX found none of the platforms in JAX_PLATFORMS={jax.config.jax_platforms}. "
            "Add cpu to them, or upgrade JAX."
        ) from error
    return device

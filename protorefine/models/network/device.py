"""The processor that JAX computes on."""

import functools
import os
from typing import Any

import jax
from jaxlib import xla_client

from protorefine import forks


@functools.cache
def one_core() -> Any:
    """A CPU device with one thread, unless PJRT_NPROC asks for more.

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

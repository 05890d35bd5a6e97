"""Whether and where networks can be trained in this process. Acting with them needs only NumPy."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from threading import Event
from typing import Any

from protorefine import forks

# What a fit tells the networks, for its own thread alone.
asked_device = ContextVar("asked_device", default="cpu")
abandoned: ContextVar[Event | None] = ContextVar("abandoned", default=None)


@contextmanager
def holding(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def jax_installed() -> bool:
    """This imports JAX, which is slow, so ask only when about to use it."""
    try:
        import_module("jax")
        import_module("optax")
    except ImportError:
        return False
    return True


def require_jax() -> None:
    if not jax_installed():
        raise ValueError(
            "Training networks needs jax and optax, which are not installed. JAX has no release "
            "for Intel Macs or Windows on Arm. Use model='auto' or model='kernel'."
        )
    if forks.jax_is_broken:
        raise RuntimeError(
            "Networks cannot be trained in a process that was forked after JAX had started, as "
            "JAX would hang. Start processes with spawn, as in "
            "multiprocessing.get_context('spawn'), or use model='kernel'."
        )


def require_device(device: str) -> None:
    if device != "cpu":
        require_jax()
        try:
            import_module("jax").devices(device)
        except RuntimeError as error:
            raise ValueError(
                f"device={device!r} needs a JAX that sees a GPU, such as jax[cuda12]: {error}"
            ) from error

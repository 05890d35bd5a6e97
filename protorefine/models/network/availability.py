"""Whether networks can be trained in this process. Acting with them needs only NumPy."""

from importlib import import_module

from protorefine import forks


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

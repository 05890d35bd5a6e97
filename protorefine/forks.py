"""Whether this process was forked after JAX had started. JAX would hang in it.

A fork copies JAX's pools of threads without the threads, so nothing would ever do their work.
"""

import os
import sys
import threading

networks_started = False  # The networks have their own client, which JAX does not list.


def _backends_started() -> bool:
    # JAX's public functions would start the backends in order to answer.
    return bool(getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None))


def _has_native_threads() -> bool:
    import psutil

    return bool(psutil.Process().num_threads() > threading.active_count())


def _note_fork() -> None:
    global jax_is_broken
    jax_is_broken = networks_started or _backends_started()


# The fork may have come before this import.
jax_is_broken = _backends_started() and not _has_native_threads()
if hasattr(os, "register_at_fork"):  # Windows cannot fork.
    os.register_at_fork(after_in_child=_note_fork)

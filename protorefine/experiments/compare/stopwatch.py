"""The CPU time that a run is charged for."""

import gc
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def older_objects_frozen() -> Iterator[None]:
    """Keep the garbage collector off what imports and earlier runs left in this process.

    One pass over torch's and Numba's objects can cost as much as a short run.
    """
    gc.collect()
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


@contextmanager
def compiling_afresh() -> Iterator[None]:
    """Make a run compile for itself, as a user's first would, with no help from any cache."""
    if not (jax := sys.modules.get("jax")):
        os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"  # The run may yet import JAX.
        yield
        return
    from jax.experimental.compilation_cache.compilation_cache import reset_cache

    def use_disk(enabled: bool) -> None:
        jax.config.update("jax_enable_compilation_cache", enabled)
        reset_cache()  # JAX reads that switch only once after each reset.

    usual = jax.config.jax_enable_compilation_cache
    jax.clear_caches()
    use_disk(False)
    try:
        yield
    finally:
        use_disk(usual)


class Stopwatch:
    """Process time since it was made, less the time spent in pauses, which may nest."""

    def __init__(self) -> None:
        self._counted, self._since, self._pauses = 0.0, time.process_time(), 0

    @property
    def seconds(self) -> float:
        return self._counted + (0.0 if self._pauses else time.process_time() - self._since)

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._pause(1)
        try:
            yield
        finally:
            self._pause(-1)

    @contextmanager
    def skipping_numba(self) -> Iterator[None]:
        """Pause while Numba compiles or loads a function, since its disk cache spares users."""
        with self.paused():
            from numba.core import event

        pause = self._pause

        class Pauser(event.Listener):
            def on_start(self, _: object) -> None:
                pause(1)

            def on_end(self, _: object) -> None:
                pause(-1)

        with event.install_listener("numba:compiler_lock", Pauser()):
            yield

    def _pause(self, change: int) -> None:
        self._counted, self._since = self.seconds, time.process_time()
        self._pauses += change

"""The CPU time that a run is charged for."""

import functools
import gc
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_JAX_COMPILER = "/jax/core/compile/"  # how its events' names begin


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
    def skipping_compilation(self) -> Iterator[None]:
        """Pause while Numba or JAX compiles or loads a function that the warm-up did not reach."""
        with self.paused():
            from numba.core import event

        pause = self._pause

        class Pauser(event.Listener):
            def on_start(self, _: object) -> None:
                pause(1)

            def on_end(self, _: object) -> None:
                pause(-1)

        with event.install_listener("numba:compiler_lock", Pauser()), _around_jax_compiler(pause):
            yield

    def _pause(self, change: int) -> None:
        self._counted, self._since = self.seconds, time.process_time()
        self._pauses += change


@contextmanager
def _around_jax_compiler(pause: Callable[[int], None]) -> Iterator[None]:
    listeners = _jax_listeners() if "jax" in sys.modules else []
    listeners.append(pause)
    try:
        yield
    finally:
        listeners.remove(pause)


@functools.cache
def _jax_listeners() -> list[Callable[[int], None]]:
    """Functions to call with 1 as JAX starts a stage of compiling, and with -1 as it ends.

    Older versions of JAX announce only the ends, and cannot drop a listener.
    """
    from jax import monitoring

    listeners: list[Callable[[int], None]] = []
    depth = 0

    def tell(change: int, event: str, *_: object, **__: object) -> None:
        nonlocal depth
        if event.startswith(_JAX_COMPILER) and depth + change >= 0:
            depth += change
            for listener in listeners:
                listener(change)

    monitoring.register_scalar_listener(functools.partial(tell, 1))
    monitoring.register_event_duration_secs_listener(functools.partial(tell, -1))
    return listeners

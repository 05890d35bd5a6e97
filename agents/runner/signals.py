"""Keeps Ctrl-C out of the few statements that must run together."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

# Ctrl-C, a polite kill, and a terminal that closes (which on Windows is SIGBREAK).
STOP_SIGNALS = [
    number
    for number in signal.Signals
    if number.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")
]


class SignalGate:
    """While `installed`, the handlers of `STOP_SIGNALS` wait for the end of `with gate:`.

    Swapping handlers around each step would cost more than the step.
    """

    def __init__(self) -> None:
        self._closed = False
        self._handlers: dict[int, Callable[..., Any]] = {}
        self._waiting: list[tuple[int, FrameType | None]] = []

    @contextmanager
    def installed(self) -> Iterator[None]:
        try:
            if threading.current_thread() is threading.main_thread():
                for number in STOP_SIGNALS:
                    # A signal can cut the restoring short, and this gate must never call itself.
                    if callable(handler := signal.getsignal(number)) and handler != self._receive:
                        self._handlers[number] = handler
                        signal.signal(number, self._receive)
            yield
        finally:
            for caught, handler in self._handlers.items():
                if signal.getsignal(caught) == self._receive:
                    signal.signal(caught, handler)

    def __enter__(self) -> None:
        self._closed = True

    def __exit__(self, *exception: object) -> None:
        self._closed = False
        while self._waiting:
            self._receive(*self._waiting.pop(0))

    def _receive(self, number: int, frame: FrameType | None) -> None:
        if self._closed:
            self._waiting.append((number, frame))
        else:
            self._handlers[number](number, frame)

"""Ctrl-C, SIGTERM and SIGHUP as a request to stop, so that a run can save before it leaves."""

import math
import signal
import threading
import time
from typing import Any, Self

from protorefine.agents.runner.signals import STOP_SIGNALS

# Launchers such as `timeout` pass one signal on twice; the copy must not cut the clean-up short.
ECHO_SECONDS = 1.0


class StopRequest:
    """While entered, each such signal raises KeyboardInterrupt and is noted in `signal`.

    The note outlasts code that swallows the exception. After `hold`, signals are only noted.
    """

    def __init__(self) -> None:
        self.signal: signal.Signals | None = None
        self._quiet_until = -math.inf
        self._previous: dict[signal.Signals, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():  # only it may handle signals
            for number in STOP_SIGNALS:
                if number.name == "SIGHUP" and signal.getsignal(number) == signal.SIG_IGN:
                    continue  # under nohup
                self._previous[number] = signal.signal(number, self._receive)
        return self

    def __exit__(self, *error: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def hold(self) -> None:
        self._quiet_until = math.inf

    def _receive(self, number: int, frame: object) -> None:
        self.signal = self.signal or signal.Signals(number)
        if time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + ECHO_SECONDS
            raise KeyboardInterrupt

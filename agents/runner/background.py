"""Fits that run beside the user's loop.

A fit in a thread would hold the GIL, and a fork after JAX can hang. So fits run in a fresh Python
process, which never imports the user's script. A thread does all the waiting on its pipes.
"""

import os
import pickle
import queue
import subprocess
import sys
import threading
import warnings
import weakref
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from protorefine.agents.runner.refit import Refitted, Wanted
from protorefine.agents.runner.worker import Done

if TYPE_CHECKING:
    from protorefine.learner.learner import Learner

_START = f"import sys; sys.path[:] = sys.argv[1:]; from {Done.__module__} import serve; serve()"
_RETRY_STEPS = 25  # After a failure, the next fit waits for at least this many.
_ROOM = 10_000  # Samples that a buffer can take, beyond doubling, before it has to be copied.


class Background:
    """Hands the learner's snapshots to a worker, one at a time. Only `finish` ever waits."""

    def __init__(self, learner: "Learner") -> None:
        self._learner, self._link, self._retry_at = learner, _Link(), 0.0
        self._sent: tuple[Any, Any] | None = None  # the state and the buffer of the running fit
        self.close = weakref.finalize(self, self._link.close)

    @property
    def idle(self) -> bool:
        return self._sent is None and self._learner.buffer.added >= self._retry_at

    def start(self, wanted: Wanted) -> None:
        learner = self._learner
        snapshot = learner.snapshot()
        snapshot.rng = np.random.default_rng(learner.rng.integers(2**63))
        self._sent = learner.state, learner.buffer
        self._link.jobs.put((snapshot, wanted))

    def finish(self) -> None:
        """Wait until the running fit can be collected."""
        while self._sent is not None and not self._link.answered.wait(0.1):
            pass  # A wait with no limit would not see Ctrl-C on Windows.

    def collect(self) -> Refitted | None:
        """If a fit has ended, let the learner take it, and pass on its warnings."""
        # The garbage collector stops a dropped agent's worker first, and that is no failure.
        if self._sent is None or not self._link.answered.is_set() or not self.close.alive:
            return None
        (state, buffer), learner, answer = self._sent, self._learner, self._link.take()
        self._sent = None
        if isinstance(answer, str):
            steps = max(round(learner.gap), _RETRY_STEPS)
            self._retry_at = learner.buffer.added + steps
            warnings.warn(
                f"A background fit failed ({answer}). The agent keeps its policy and all its "
                f"samples, and tries again in {steps:,} steps.",
                RuntimeWarning,
                stacklevel=5,
            )
            return None
        if learner.state is not state or learner.buffer is not buffer:
            return None  # The user has since asked for another fit, or for other rewards.
        learner.adopt(answer.learner)
        for text, at_run_time in answer.warnings:
            warnings.warn(text, RuntimeWarning if at_run_time else UserWarning, stacklevel=5)
        return answer.refitted


class _Link:
    """The thread that talks to the worker, and starts one whenever there is none."""

    def __init__(self) -> None:
        self.jobs: queue.SimpleQueue[tuple[Learner, Wanted] | None] = queue.SimpleQueue()
        self.answered = threading.Event()
        self._answer: Done | str = ""
        self._process: subprocess.Popen[bytes] | None = None
        self._closed, self._lock, self._owner = False, threading.Lock(), os.getpid()
        self._thread = threading.Thread(target=self._run, name="protorefine fits", daemon=True)
        self._thread.start()

    def take(self) -> Done | str:
        """The answer to the last job, or what went wrong."""
        answer, self._answer = self._answer, ""
        self.answered.clear()
        return answer

    def close(self) -> None:
        if os.getpid() != self._owner:  # A forked child must leave its parent's worker alone.
            return
        with self._lock:
            self._closed = True
            if self._process:
                self._process.kill()
        self.jobs.put(None)
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _run(self) -> None:
        while job := self.jobs.get():
            try:
                self._answer = self._ask(job)
            except Exception as error:
                status = self._stop()
                ended = isinstance(error, EOFError | BrokenPipeError | pickle.UnpicklingError)
                self._answer = f"its process ended with status {status}" if ended else repr(error)
            self.answered.set()
        self._stop()

    def _ask(self, job: tuple["Learner", Wanted]) -> Done | str:
        with self._lock:
            if self._closed:
                return ""
            process = self._process = self._process or _new_worker()
        assert process.stdin and process.stdout
        pickle.dump(job, process.stdin, pickle.HIGHEST_PROTOCOL)
        process.stdin.flush()
        answer = pickle.load(process.stdout)  # noqa: S301
        if isinstance(answer, Done):
            answer.learner.buffer.reserve(2 * len(answer.learner.buffer) + _ROOM)
        return answer

    def _stop(self) -> int | None:
        if (process := self._process) is None:
            return None
        process.kill()
        for pipe in (process.stdin, process.stdout):
            with suppress(OSError):
                assert pipe is not None
                pipe.close()
        status, self._process = process.wait(), None
        return status


def _new_worker() -> "subprocess.Popen[bytes]":
    """In a group of its own, so that Ctrl-C at the terminal reaches only the user's program."""
    return subprocess.Popen(
        [sys.executable, "-c", _START, *map(str, sys.path)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )

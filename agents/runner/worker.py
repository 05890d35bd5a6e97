"""The process in which fits run beside the user's loop. `background.py` starts it.

It reads pickled jobs from its parent on standard input, and answers each on standard output. A job
holds all that its fit needs, so another worker can take over from one that was killed.
"""

import os
import pickle
import sys
import warnings
from typing import TYPE_CHECKING, NamedTuple

from protorefine.agents.runner.refit import Refitted, Wanted, refit
from protorefine.learner.threads import fitting_threads
from protorefine.logging.logger import Guard
from protorefine.models.outliers import find_outlier

if TYPE_CHECKING:
    from protorefine.learner.learner import Learner

_NICENESS = 5  # Where cores are few, the user's loop comes first.


class Done(NamedTuple):
    learner: "Learner"
    refitted: Refitted
    warnings: list[tuple[str, bool]]  # each one's text, and whether it is a RuntimeWarning


def work(learner: "Learner", wanted: Wanted, guard: Guard) -> Done:
    """All the slow work that falls between two steps: screening, thinning, fitting and planning."""
    buffer, first = learner.buffer, learner.buffer.row(learner.state.fitted_at)
    new, usual = buffer.samples[first:], buffer.samples.next_observations
    with warnings.catch_warnings(record=True) as caught:
        pair = new.observations, new.next_observations
        if outlier := find_outlier(learner.layout, wanted.labels, *pair, usual):
            where = f"sample {buffer.steps[first + outlier.row] + 1}"
            warnings.warn(outlier.sentence(where), stacklevel=1)
        learner.thin()
        refitted = refit(learner, wanted, guard)
        with fitting_threads():
            learner.prepare()
    told = [(str(each.message), each.category is RuntimeWarning) for each in caught]
    return Done(learner, refitted, told)


def serve() -> None:
    """Until the parent closes the pipe, or ends."""
    answers, guard = os.fdopen(os.dup(sys.stdout.fileno()), "wb"), Guard()
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # A stray print must not spoil an answer.
    if hasattr(os, "nice"):
        os.nice(_NICENESS)
    try:
        while True:
            learner, wanted = pickle.load(sys.stdin.buffer)  # noqa: S301
            try:
                answer = pickle.dumps(work(learner, wanted, guard), pickle.HIGHEST_PROTOCOL)
            except Exception as error:
                answer = pickle.dumps(f"{type(error).__name__}: {error}")
            answers.write(answer)
            answers.flush()
    except (EOFError, OSError, pickle.UnpicklingError):
        os._exit(0)  # Nobody is left to read what an ordinary exit would try to flush.

"""Work that would otherwise fall into some step of a loop that cannot wait.

Loading one compiled function takes longer than a step may, and so does an import.
"""

import functools
from importlib import import_module

import numpy as np

from protorefine.config import Config
from protorefine.data.samples import Layout, Samples
from protorefine.learner.count_exploration import CountExplorer
from protorefine.learner.learner import Learner
from protorefine.learner.threads import fitting_threads
from protorefine.maths.interpolation import mean_matching_weights
from protorefine.maths.neighbours import build_index, nearest
from protorefine.models.kernel.regression import Smoother
from protorefine.models.network.availability import require_jax


def warm_up(learner: Learner, logs: bool) -> None:
    if learner.config.settings.model == "network":
        require_jax()  # The worker's error would come only as a warning, after the first steps.
    if logs:
        import_module("protorefine.logging.events")
    _load_compiled_code()
    with fitting_threads():
        learner.prepare()


@functools.cache
def _load_compiled_code() -> None:
    """Each function that exploring calls, on arrays of the types that it will get."""
    points = np.arange(12.0).reshape(6, 2)
    mean_matching_weights(points, points, *nearest(build_index(points), points, 3))
    Smoother.around(points, np.eye(2))(points)
    zeros, flags, masks = np.zeros((1, 1)), np.zeros(1, bool), np.zeros((1, 0), bool)
    layout = Layout(np.zeros(1), np.zeros(1), flags, discrete=True, n_actions=1)
    step = Samples(zeros, zeros, np.zeros(1), zeros, flags, flags, flags, masks, masks)
    CountExplorer(layout, step, np.zeros(1), Config()).act(zeros, None, np.random.default_rng(0))

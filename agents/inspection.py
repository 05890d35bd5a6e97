"""What the agent shows its user of a policy, on flat observations."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from protorefine.learner.learner import Learner


@dataclass(frozen=True)
class Explanation:
    """Why the agent acts as it does at one observation."""

    q_values: np.ndarray  # (actions,)
    prototypes: list  # the nearest first, as observations of the environment
    distances: np.ndarray  # Eq. 6, to each of those prototypes
    novelty: float  # 0 on the data, toward 1 far from it


def q_values(
    learner: "Learner", observations: np.ndarray, actions: np.ndarray | None = None
) -> np.ndarray:
    """As `Controller.q_values`, and 0 before the first fit."""
    if learner.controller is None:
        return np.zeros((len(observations), len(learner.actions) if actions is None else 1))
    return learner.controller.q_values(observations, actions, learner.config.settings.lookahead)


def explain(learner: "Learner", observation: np.ndarray) -> Explanation:
    from protorefine.maths.neighbours import build_index, nearest  # This imports Numba.

    values = q_values(learner, observation[None])[0]
    if (controller := learner.controller) is None:
        return Explanation(values, [], np.zeros(0), 1.0)
    prototypes, distances = controller.nearest_prototypes(observation)
    order, samples = np.argsort(distances), learner.buffer.samples
    # A prototype may be an imagined state, and the nearest real one is easier to read.
    seen = np.vstack([samples.observations, samples.next_observations])
    rows = nearest(build_index(controller.embed(seen)), controller.embed(prototypes[order]), 1)[0]
    real = list(seen[rows[:, 0]])
    return Explanation(values, real, distances[order], controller.novelty(observation))


def no_features(observations: np.ndarray) -> np.ndarray:
    return np.zeros((len(observations), 0))

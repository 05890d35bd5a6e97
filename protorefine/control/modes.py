"""Actions with modes beside their amounts, as in parameterised-action MDPs (Masson et al. 2016).

No action lies between two modes, so no gradient leads from one to another. The actor's scores are
fitted to the modes' advantages, as those of finite actions are, while its amounts climb the
return's gradient. The model is only ever asked about real modes.
"""

import numpy as np

from protorefine.control.policy import Features
from protorefine.models.actions import score_columns
from protorefine.models.pessimism import Simulator


def mode_values(
    simulator: Simulator,
    features: Features,
    weights: np.ndarray,
    states: np.ndarray,
    outputs: np.ndarray,
) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each mode, (n, values) Q from one step and the critic, and flags of the untried ones."""
    model, objective = simulator
    actions = model.actions.switched(outputs)
    rewards, ahead = simulator.backup(
        states,
        actions,
        lambda reached: (features(reached) @ weights[:, :1]).clip(objective.low, objective.high),
    )
    q_values, untried = rewards + ahead[..., 0], model.actions.untried(actions)
    return [(q_values[:, own], untried[:, own]) for own in score_columns(model.actions.choices)]

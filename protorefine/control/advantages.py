"""The advantages of finite actions and of modes, from one step of the model and then the critic.

No action lies between two modes, so no gradient leads from one to another. Their scores are fitted
to advantages, while the amounts beside them climb the return's gradient (Masson et al. 2016).
"""

import numpy as np

from protorefine.control.policy import Features
from protorefine.models.actions import score_columns
from protorefine.models.pessimism import Simulator


def backed_up_advantages(
    simulator: Simulator,
    features: Features,
    weights: np.ndarray,
    states: np.ndarray,
    actor: np.ndarray,
    soft_clip: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """(n, A) of the finite actions, or (n, scores) of the modes, each scaled to within ±1."""
    (model, objective), actions = simulator, simulator.model.actions

    def critic(reached: np.ndarray) -> np.ndarray:
        return (features(reached) @ weights[:, :1]).clip(objective.low, objective.high)

    options = actions.switched(actor) if actions.scores else actions.around(states, 0)
    rewards, ahead = simulator.backup(states, options, critic, model.noise(states, rng))
    q_values = rewards + ahead[..., 0]
    if not actions.scores:
        return advantages(q_values, model.support.unsupported(states), soft_clip)
    untried, modes = actions.untried(options), score_columns(actions.choices)
    found = [advantages(q_values[:, own], untried[:, own], soft_clip) for own in modes]
    return np.hstack([each / (np.abs(each).max() or 1.0) for each in found])


def advantages(q_values: np.ndarray, unsupported: np.ndarray, soft_clip: float) -> np.ndarray:
    """Q less its mean over actions, with an unsupported action last.

    Large advantages are shrunk, or the few states that have them would dominate the fit.
    """
    lowest = q_values.min(axis=1, keepdims=True) - (q_values.std() or 1.0)
    found = np.where(unsupported, lowest, q_values)
    found -= found.mean(axis=1, keepdims=True)
    sizes = np.abs(found).max(axis=1, keepdims=True)
    usual = max(np.median(sizes), sizes.mean() / 4)  # In most states no action may matter.
    return found / (1 + sizes / (soft_clip * usual or np.inf))

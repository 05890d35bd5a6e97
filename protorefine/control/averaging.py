"""Polyak averaging of linear policies over fits, since each exploits its own model's errors."""

from dataclasses import replace

import numpy as np

from protorefine.control.policy import RolloutPolicy
from protorefine.control.starts import Starts
from protorefine.control.tuning import TUNING
from protorefine.data.samples import Samples
from protorefine.maths.linear.returns import regress

_POINTS_PER_FEATURE = 10


def averaged(
    policy: RolloutPolicy,
    previous: RolloutPolicy,
    samples: Samples,
    fresh: int,
    rng: np.random.Generator,
) -> RolloutPolicy:
    """θ̄ = θ + (1 - share) × the least-squares fit of Φ_before θ̄_before - Φθ on the new Φ."""
    model, linear, tuning = policy.model, policy.linear, TUNING[policy.kind]
    if (share := tuning.newest_share(len(samples), fresh)) == 1:
        return policy
    points = Starts(model, samples, tuning, rng)(_POINTS_PER_FEATURE * len(linear.weights), rng)
    before = previous.features(model.observations(points)) @ previous.linear.weights
    table = linear.basis(points)
    pull = (1 - share) * regress(table, before - table @ linear.weights)
    return replace(
        policy, linear=linear._replace(weights=linear.weights + pull), latest=linear.weights
    )

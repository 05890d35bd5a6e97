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
    share: float,
    rng: np.random.Generator,
) -> RolloutPolicy:
    """θ̄ = θ + (1 - share) × the least-squares fit of Φ_before θ̄_before - Φθ on the new Φ."""
    model, linear, old = policy.model, policy.linear, previous.model.coordinates
    starts = Starts(model, samples, TUNING[policy.kind], rng)
    points = starts(_POINTS_PER_FEATURE * len(linear.weights), rng)
    table, there = linear.basis(points), old(model.observations(points))
    gaps = previous.linear.outputs(there) - table @ linear.weights
    # Far past its samples the old policy has no say, as its linear part grows without limit.
    known = (np.abs(there - there.clip(old.low, old.high)) <= old.high - old.low).all(axis=1)
    weights = linear.weights + (1 - share) * regress(table, gaps * known[:, None])
    return replace(policy, linear=linear._replace(weights=weights), latest=linear.weights)

"""The layers' metrics, learned by gradient."""

import numpy as np
import pytest

from protorefine.config import Planner
from protorefine.control.metric_learning import _backward, _forward, with_learned_metrics
from protorefine.control.policy import Features
from protorefine.maths.linear.least_squares import regress


def test_the_gradients_in_the_projections_are_their_finite_differences():
    rng = np.random.default_rng(0)
    linear = Features(np.eye(3))(rng.normal(size=(20, 3)))
    projections = [rng.normal(0, 0.5, shape) for shape in [(4, 2), (9, 3)]]
    prototypes, upstream = [linear[:5], linear[5:9]], rng.normal(size=(20, 13))
    found = _backward(*_forward(projections, prototypes, linear), upstream)
    for projection, gradient in zip(projections, found, strict=True):
        for entry in np.ndindex(projection.shape):
            sums = []
            for step in (1e-6, -2e-6):
                projection[entry] += step
                sums.append((upstream * _forward(projections, prototypes, linear)[1]).sum())
            projection[entry] += 1e-6
            assert gradient[entry] == pytest.approx((sums[0] - sums[1]) / 2e-6, abs=1e-6)


def test_the_metric_comes_to_follow_the_one_direction_along_which_the_targets_vary():
    rng, direction = np.random.default_rng(0), np.array([1, -1, 1, 1]) / 2
    states, fresh = rng.normal(size=(2, 1000, 4))
    prototypes, plain = states[:20], Features(np.eye(4))

    def targets(states):
        return np.column_stack(
            [100 * np.cos(2 * states @ direction), np.sin(2 * states @ direction)]
        )

    def errors(features):
        weights = regress(features(states), targets(states))
        return (features(fresh) @ weights - targets(fresh)).std(axis=0)

    layers = _forward([np.eye(5, 4, -1) / 2], [prototypes], plain(prototypes))[0]
    first = features = plain.with_layer(*layers)
    for _ in range(20):
        given = states, regress(features(states), targets(states)), targets(states)
        features = with_learned_metrics(features, prototypes, *given, Planner(), rng)
    assert (errors(features) < 0.3 * errors(first)).all()
    assert abs(np.linalg.svd(features.layers[0].projection[1:])[0][:, 0] @ direction) > 0.95
    assert np.diag(features(prototypes)[:, 5:]) == pytest.approx(np.ones(20))

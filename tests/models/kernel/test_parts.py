"""The parts of the kernel model, each against SciPy, brute force or a closed form."""

import numpy as np
import pytest
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist, pdist
from scipy.special import expit
from scipy.stats import ortho_group

from protorefine.config import Kernel
from protorefine.data.samples import Layout
from protorefine.maths.interpolation import mean_matching_weights
from protorefine.maths.neighbours import build_index, nearest, spacing
from protorefine.models.actions import Actions
from protorefine.models.kernel.dynamics import action_embedding, fit_smooth_dynamics
from protorefine.models.kernel.regression import KernelRidge, Ridge, Smoother, fit_log_odds
from protorefine.models.normaliser import Batch, Normaliser


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def box_actions(dimensions, limits=None):
    return Actions(Layout(np.zeros(1), np.ones(1), np.zeros(1, bool), False, 0, dimensions), limits)


@pytest.mark.parametrize("size", [1, 5, 32, 33, 65, 1000])
@pytest.mark.parametrize(("rank", "decimals"), [(1, 9), (3, 0), (3, 9), (17, 9)])
def test_neighbours_agree_with_scipy_even_among_repeated_points(size, rank, decimals, rng):
    points, queries = rng.normal(size=(size, rank)).round(decimals), 2 * rng.normal(size=(50, rank))
    rows, squares = nearest(build_index(points), queries, 8)
    distances = KDTree(points).query(queries, range(1, min(size, 8) + 1))[0]
    assert np.allclose(np.sqrt(squares), distances, atol=1e-5)
    assert np.allclose(np.take_along_axis(cdist(queries, points), rows, 1), distances, atol=1e-5)
    assert all(len(set(row)) == len(row) for row in rows)


def test_a_slack_search_misses_by_no_more_than_its_slack(rng):
    points, queries = rng.normal(size=(2, 2000, 6))
    rows, squares = nearest(build_index(points), queries, 8, 2.0)
    assert np.allclose(np.take_along_axis(cdist(queries, points), rows, 1) ** 2, squares, atol=1e-4)
    assert (np.sqrt(squares) <= 2.0 * KDTree(points).query(queries, 8)[0]).all()


def test_the_spacing_of_a_lattice():
    assert spacing(0.25 * np.argwhere(np.ones((30, 30)))) == pytest.approx(0.25)
    assert spacing(np.ones((1, 2))) == 0


@pytest.mark.parametrize("weighted", [False, True])
def test_leave_one_out_errors_are_those_of_leaving_each_out(weighted, rng):
    features = rng.normal(size=(25, 10))
    targets = features[:, :2] + 5 + rng.normal(size=(25, 2)) * [0.5, 2]
    trust = rng.uniform(0.1, 1, 25) if weighted else np.ones(25)
    weights, offsets, errors = Ridge(features, trust if weighted else None).solve(targets)
    design = np.column_stack([features, np.ones(25)])
    for target, own, offset, error in zip(targets.T, weights.T, offsets, errors.T, strict=True):
        # At the optimum the misfit's gradient is the ridge times the weights, which reveals it.
        gradient = design.T @ (trust * (target - features @ own - offset))
        ridge = np.append(np.full(10, gradient[:-1] @ own / (own @ own)), 0)
        assert np.allclose(gradient, ridge * np.append(own, 0))
        for left_out, rest in enumerate(trust * (1 - np.eye(25))):
            refit = np.linalg.solve(
                design.T * rest @ design + np.diag(ridge), design.T * rest @ target
            )
            assert error[left_out] == pytest.approx(target[left_out] - design[left_out] @ refit)


def test_a_smoother_is_its_formula_and_has_its_gradients(rng):
    centres, projection, inputs = (rng.normal(size=shape) for shape in [(6, 3), (3, 2), (9, 3)])
    smoother = Smoother.around(centres, projection)._replace(weights=rng.normal(size=(10, 2)))
    radial = 1 / (1 + cdist(inputs @ projection, centres @ projection) ** 2)
    features = np.column_stack([np.ones(9), inputs, radial])
    assert np.allclose(smoother.features(inputs), features)
    assert np.allclose(smoother(inputs), features @ smoother.weights)
    rises = [smoother(inputs + step) - smoother(inputs - step) for step in 1e-6 * np.eye(3)]
    assert np.allclose(smoother.gradients(inputs), np.stack(rises, axis=1) / 2e-6, atol=1e-6)


def test_a_smoother_follows_a_curve_and_not_its_noise(rng):
    inputs, fresh = rng.uniform(-2, 2, (2, 400, 1))
    targets = np.sin(2 * inputs) + rng.normal(size=(400, 2)) * [0, 0.3]
    smoother, errors = KernelRidge(Smoother.around(inputs[:40], np.eye(1)), inputs).fit(targets)
    assert ((smoother(fresh) - np.sin(2 * fresh)).std(axis=0) < [0.003, 0.1]).all()
    assert errors[:, 1].std() == pytest.approx(0.3, rel=0.2)


def test_log_odds_recover_a_probability(rng):
    inputs = rng.uniform(-2, 2, (2000, 1))
    probabilities = expit(2 - 2 * inputs[:, 0] ** 2)
    fitted = fit_log_odds(
        Smoother.around(inputs[:20], np.eye(1) / 2), inputs, rng.random(2000) < probabilities
    )
    assert np.abs(expit(fitted(inputs)[:, 0]) - probabilities).mean() < 0.04


@pytest.mark.parametrize("rank", [1, 2, 4])
def test_weights_put_the_mean_on_the_point_and_stay_probabilities_outside(rank, rng):
    states = rng.uniform(-1, 1, (200, rank))
    points = np.vstack([rng.uniform(-0.5, 0.5, (99, rank)), states[:1], np.full(rank, 1e4)])
    rows, squares = nearest(build_index(states), points, 2 * rank + 6)
    weights = mean_matching_weights(states, points, rows, squares)
    assert (weights >= 0).all() and np.allclose(weights.sum(axis=1), 1)
    residuals = np.linalg.norm(np.einsum("qk,qkr->qr", weights, states[rows]) - points, axis=1)
    plain_residuals = np.linalg.norm(states[rows].mean(axis=1) - points, axis=1)
    assert np.median(residuals) < 0.05 * np.median(plain_residuals)


def test_weights_are_even_among_copies_of_the_point():
    states, point = np.full((6, 1), 0.7), np.array([[0.7 + 1e-9]])
    weights = mean_matching_weights(states, point, *nearest(build_index(states), point, 6))
    assert weights[0] == pytest.approx(np.full(6, 1 / 6))


@pytest.mark.parametrize(("dimensions", "size"), [(1, 3), (2, 9), (4, 81), (5, 11), (32, 65)])
@pytest.mark.parametrize(("low", "high"), [(-1, 1), (0.2, 0.7)])
def test_the_grid_spans_the_limits_and_an_action_has_the_nearest_cell(
    dimensions, size, low, high, rng
):
    actions = box_actions(dimensions, np.repeat([[low], [high]], dimensions, axis=1))
    assert len(np.unique(actions.grid, axis=0)) == size
    assert np.unique(actions.grid) == pytest.approx([low, (low + high) / 2, high])
    some = rng.uniform(-1.5, 1.5, (50, dimensions))
    assert np.array_equal(actions.cells(some), cdist(some, actions.grid).argmin(axis=1))


def test_the_normaliser_drops_constants_and_sets_labels_equally_apart(rng):
    layout = Layout(np.full(3, -np.inf), np.full(3, np.inf), np.array([0, 0, 1], bool), False, 2)
    seen = np.column_stack([rng.normal(5, 1e-3, 99), np.full(99, 0.1), rng.integers(4, size=99)])
    normaliser = Normaliser.fit(layout, seen)
    points = normaliser(seen)
    assert points.shape == (99, 5) and np.allclose(points.mean(axis=0), 0)
    assert points[:, 0].std() == pytest.approx(1)
    assert np.allclose(normaliser.restore(points, layout), seen)
    gaps = pdist(normaliser(np.array([[5, 0.1, label] for label in range(4)])))
    assert np.allclose(gaps, gaps[0]) and gaps[0] > 1


def test_a_smoother_after_a_linear_map_is_their_composition(rng):
    smoother = Smoother(*(rng.normal(size=shape) for shape in [(3, 2), (2, 7), (11, 4)]))
    linear, inputs = rng.normal(size=(5, 3)), rng.normal(size=(20, 5))
    assert np.allclose(smoother.after(linear)(inputs), smoother(inputs @ linear), atol=1e-4)


@pytest.mark.parametrize("low_rank", [True, False])
def test_actions_get_an_embedding_only_if_their_effects_lie_on_a_line(low_rank, rng):
    choices, points = rng.integers(8, size=2000), rng.normal(size=(2000, 6))
    settings = rng.permutation(8)
    effects = np.outer(settings, rng.normal(size=6)) if low_rank else rng.normal(size=(8, 6))
    changes = effects[choices] + 0.1 * points + 0.3 * rng.normal(size=points.shape)
    data = Batch(points, np.eye(8)[choices] - 1 / 8, None, points + changes, None)
    embedding = action_embedding(data, changes)
    assert (embedding is not None) == low_rank
    if low_rank:
        assert abs(np.corrcoef(embedding.T, settings)[0, 1]) > 0.999


def test_noise_in_every_coordinate_does_not_smooth_a_precise_direction(rng):
    points, rotation = rng.uniform(-2, 2, (150, 6)), ortho_group.rvs(6, random_state=0)
    changes = np.column_stack([0.1 * np.sin(3 * points[:, 0]), rng.normal(0, 0.5, (150, 5))])
    after, nothing = (points + changes) @ rotation, np.zeros(150)
    data = Batch(points @ rotation, nothing[:, None], nothing, after, nothing > 0)
    dynamics = fit_smooth_dynamics(data, data.targets(), rotation[:1].T, 60, Kernel(), rng).smoother
    fresh = rng.uniform(-2, 2, (200, 6))
    guesses = dynamics(np.column_stack([fresh @ rotation, np.zeros(200)]))[:, :-1] @ rotation[0]
    assert (guesses - 0.1 * np.sin(3 * fresh[:, 0])).std() < 0.002

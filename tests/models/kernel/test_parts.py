"""The parts of the kernel model, each against SciPy, brute force or a closed form."""

import numpy as np
import pytest
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist, pdist
from scipy.special import expit
from scipy.stats import ortho_group

from protorefine.data.samples import Layout
from protorefine.maths.interpolation import mean_matching_weights
from protorefine.maths.neighbours import build_index, nearest, spacing, spread_out
from protorefine.models.actions import Actions
from protorefine.models.coordinates import fit_coordinates
from protorefine.models.kernel.dynamics.dials import find_dials
from protorefine.models.kernel.dynamics.fit import fit_motion
from protorefine.models.kernel.metric import with_steered
from protorefine.models.kernel.regression import KernelRidge, Ridge, Smoother, fit_log_odds
from protorefine.models.standardised import Standardised
from protorefine.models.steps import Steps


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


def test_spreading_out_takes_the_farthest_and_no_repeats(rng):
    points = rng.normal(size=(20, 3)).repeat(3, axis=0)
    chosen = points[spread_out(points, 50, rng)]
    assert len(chosen) == 20
    for turn in range(1, 20):
        gaps = cdist(points, chosen[:turn]).min(axis=1)
        assert np.allclose(chosen[turn], points[gaps.argmax()])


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
    bumps = 1 / (1 + cdist(inputs @ projection, centres @ projection) ** 2)
    features = np.column_stack([np.ones(9), inputs, bumps])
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


def test_log_odds_recover_a_chance(rng):
    inputs = rng.uniform(-2, 2, (2000, 1))
    chances = expit(2 - 2 * inputs[:, 0] ** 2)
    fitted = fit_log_odds(
        Smoother.around(inputs[:20], np.eye(1) / 2), inputs, rng.random(2000) < chances
    )
    assert np.abs(expit(fitted(inputs)[:, 0]) - chances).mean() < 0.04


@pytest.mark.parametrize("rank", [1, 2, 4])
def test_weights_put_the_mean_on_the_point_and_stay_chances_outside(rank, rng):
    states = rng.uniform(-1, 1, (200, rank))
    points = np.vstack([rng.uniform(-0.5, 0.5, (99, rank)), states[:1], np.full(rank, 1e4)])
    rows, squares = nearest(build_index(states), points, 2 * rank + 6)
    weights = mean_matching_weights(states, points, rows, squares)
    assert (weights >= 0).all() and np.allclose(weights.sum(axis=1), 1)
    misses = np.linalg.norm(np.einsum("qk,qkr->qr", weights, states[rows]) - points, axis=1)
    plain_misses = np.linalg.norm(states[rows].mean(axis=1) - points, axis=1)
    assert np.median(misses) < 0.05 * np.median(plain_misses)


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


def test_coordinates_drop_constants_and_set_labels_equally_apart(rng):
    layout = Layout(np.full(3, -np.inf), np.full(3, np.inf), np.array([0, 0, 1], bool), False, 2)
    seen = np.column_stack([rng.normal(5, 1e-3, 99), np.full(99, 0.1), rng.integers(4, size=99)])
    coordinates = fit_coordinates(layout, seen)
    points = coordinates(seen)
    assert points.shape == (99, 5) and np.allclose(points.mean(axis=0), 0)
    assert points[:, 0].std() == pytest.approx(1)
    assert np.allclose(coordinates.restored(points, layout), seen)
    gaps = pdist(coordinates(np.array([[5, 0.1, label] for label in range(4)])))
    assert np.allclose(gaps, gaps[0]) and gaps[0] > 1


def test_steps_add_up_to_their_model_and_leak_as_told():
    # Two states by two actions. The first pair has two outcomes, and the last always ends.
    outcomes = np.array([0, 0, 1, 2]), np.array([[0, 1], [1, 0], [1, 0], [0, 1]])
    chances = np.array([[0.1, 0.2], [0.3, 0], [1, 0], [0.5, 0.5]])
    steps = Steps(np.array([1.0, 2, 3, 4]), np.zeros(4), *outcomes, chances)
    kernel, values = np.array([[0.1, 0.5, 0.4], [0, 1, 0], [0.5, 0.5, 0], [0, 0, 1]]), np.eye(3)[1]
    assert np.allclose(steps.kernel(3).toarray(), kernel)
    assert np.allclose(steps.backup(values, 0.5), [1.25, 2.5, 3.25, 4])
    leaked = steps.leaking(np.array([0, 1, 0.2, 0]), -7).backup(values, 0.5)
    assert np.allclose(leaked, [1.25, -7, 0.8 * 3.25 - 0.2 * 7, 4])
    # With state 1 made to end for 4, state 0 is worth 2 + 4 / 2.
    allowed, swept = np.array([[True, True], [False, True]]), np.zeros(2)
    q_values = steps.sweep(allowed, 0.5, swept, 1e-12)
    assert np.allclose(q_values, [[1 + 0.6 * 4 / 2, 4], [-np.inf, 4]])
    assert np.allclose(steps.mdp(allowed, 0.5).q_values(np.append(swept, 0))[:2], q_values)


def test_a_smoother_after_a_linear_map_is_their_composition(rng):
    smoother = Smoother(*(rng.normal(size=shape) for shape in [(3, 2), (2, 7), (11, 4)]))
    linear, inputs = rng.normal(size=(5, 3)), rng.normal(size=(20, 5))
    assert np.allclose(smoother.after(linear)(inputs), smoother(inputs @ linear), atol=1e-4)


@pytest.mark.parametrize("dial", [True, False])
def test_actions_are_a_dial_only_if_their_effects_lie_on_a_line(dial, rng):
    choices, points = rng.integers(8, size=2000), rng.normal(size=(2000, 6))
    settings = rng.permutation(8)
    effects = np.outer(settings, rng.normal(size=6)) if dial else rng.normal(size=(8, 6))
    changes = effects[choices] + 0.1 * points + 0.3 * rng.normal(size=points.shape)
    data = Standardised(points, np.eye(8)[choices] - 1 / 8, None, points + changes, None)
    dials = find_dials(data, changes)
    assert (dials is not None) == dial
    if dial:
        assert abs(np.corrcoef(dials.T, settings)[0, 1]) > 0.999


def test_a_noisy_state_is_trusted_if_actions_reach_it_with_a_delay(rng):
    points, codes = rng.normal(size=(2000, 3)), rng.normal(size=(2000, 1))
    changes = rng.normal(size=points.shape) - points
    changes[:, 0] = codes[:, 0] - points[:, 0]  # an order is placed,
    changes[:, 1] += points[:, 0]  # and joins the stock a step later
    directions, trust = with_steered(np.eye(3), np.array([1.0, 0, 0]), points, codes, changes)
    assert np.allclose(np.linalg.norm(directions * trust, axis=1), [1, 1, 0], atol=0.1)


def test_noise_in_every_coordinate_does_not_smooth_a_precise_direction(rng):
    points, rotation = rng.uniform(-2, 2, (150, 6)), ortho_group.rvs(6, random_state=0)
    changes = np.column_stack([0.1 * np.sin(3 * points[:, 0]), rng.normal(0, 0.5, (150, 5))])
    after, nothing = (points + changes) @ rotation, np.zeros(150)
    data = Standardised(points @ rotation, nothing[:, None], nothing, after, nothing > 0)
    motion = fit_motion(data, data.outcomes(), rotation[:1].T, 60, rng).smoother
    fresh = rng.uniform(-2, 2, (200, 6))
    guesses = motion(np.column_stack([fresh @ rotation, np.zeros(200)]))[:, :-1] @ rotation[0]
    assert (guesses - 0.1 * np.sin(3 * fresh[:, 0])).std() < 0.002

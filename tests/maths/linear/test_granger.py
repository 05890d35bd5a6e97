"""Tests of whether one series helps to predict another."""

import numpy as np
import pytest

from protorefine.maths.linear.granger import lagged, partial_regression, strongest_lag, unexplained


def test_a_lag_stops_at_the_start_of_an_episode():
    series, previous = np.array([[1], [2], [3], [4], [5]]), np.array([-1, 0, 1, -1, 3])
    assert lagged(series, previous, 1)[:, 0].tolist() == [0, 1, 2, 0, 4]
    assert lagged(series, previous, 2)[:, 0].tolist() == [0, 0, 1, 0, 0]


def test_a_square_wave_changes_again_after_half_its_period():
    assert strongest_lag(1.0 * (np.arange(200) % 14 < 7)[:, None], 4) == 7


def test_useless_regressors_explain_nothing_however_many_they_are():
    cause, noise, useless = np.split(np.random.default_rng(0).normal(size=(900, 302)), [1, 2], 1)
    assert unexplained(cause + noise, cause, useless) == pytest.approx(0.5, abs=0.06)


def test_a_cause_is_told_from_what_merely_shares_its_source():
    source, own, noise = np.random.default_rng(0).normal(size=(3, 500, 1))
    assert partial_regression(source + noise, source + own)[1] > 5
    assert partial_regression(source + noise, source + own, source)[1] < 3
    coefficients, score = partial_regression(source + 2 * own + noise, source + own, source)
    assert coefficients.item() == pytest.approx(2, abs=0.15) and score > 5


def test_noise_that_grows_with_a_cause_is_not_its_effect():
    causes, noises = np.random.default_rng(0).normal(size=(2, 200, 300, 3))
    scores = [partial_regression(n * c**2, c)[1] for c, n in zip(causes, noises, strict=True)]
    assert max(scores) < 3

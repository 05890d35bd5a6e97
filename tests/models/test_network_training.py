"""The motion's loss over several steps, and the paths that it is given."""

from dataclasses import replace
from unittest import mock

import jax.numpy as jnp
import numpy as np
import pytest
from small_networks import small_networks

from protorefine.data.samples import Layout, Samples
from protorefine.models.network import training

LINE = Layout(np.full(1, -np.inf), np.full(1, np.inf), np.zeros(1, bool), False, 0, 1)


@pytest.mark.parametrize(
    ("pull", "goes_on", "errors"),
    [(0, [1, 1, 1], [1, 2, 3]), (0, [1, 0, 1], [1, 2, 1]), (0.25, [1, 1, 1], [1, 1.5, 1.75])],
)
def test_errors_add_up_along_a_path_unless_the_networks_pull_back(pull, goes_on, errors):
    def networks(inputs):  # the state stays at 0; two members guess ±1 there, in units of 2
        guesses = np.reshape([1, -1], (2, 1, 1)) - pull * inputs
        return jnp.concat([guesses, jnp.ones_like(guesses)], axis=-1)

    still, goes_on = jnp.zeros((3, 1, 1)), np.reshape(goes_on, (3, 1, 1))
    loss = training._motion_loss(networks, still, still, goes_on, np.zeros(1, bool), 2.0)
    assert loss == pytest.approx(((np.array(errors) - 0.05) / np.sqrt([1, 2, 3])).sum())


@pytest.mark.parametrize(("flag", "moved"), [(False, 2 * 3), (True, 0)])
def test_drift_is_bounded_and_spares_flags_and_actions(flag, moved):
    given = []

    def networks(inputs):  # two members guess ±10, in units of 2
        given.append(inputs)
        return jnp.reshape(jnp.array([10.0, 1, -10, 1]), (2, 1, 2))

    inputs, targets, goes_on = jnp.zeros((2, 1, 2)), jnp.zeros((2, 1, 1)), np.ones((2, 1, 1))
    training._motion_loss(networks, inputs, targets, goes_on, np.array([flag]), 2.0)
    assert np.array_equal(given[1], [[[moved, 0]], [[-moved, 0]]])


def test_noise_that_a_controller_answers_is_not_taken_for_its_effect():
    rng, places, pushes = np.random.default_rng(0), np.zeros((5001, 1)), np.zeros((5000, 1))
    for step in range(5000):
        pushes[step] = rng.normal(-2 * places[step], 0.25).clip(-1, 1)
        places[step + 1] = rng.normal(places[step] + 0.1 * pushes[step], 0.1)
    never, masks = np.zeros(5000, bool), np.zeros((2, 5000, 0), bool)
    samples = Samples(places[:-1], pushes, 0.0 * never, places[1:], never, never, never, *masks)
    with small_networks():
        model = training.fit_network_model(LINE, samples, None, 0.9, rng)
    up, down = (
        model.predict(replace(samples, actions=pushes + more)).next_observations
        for more in (0.2, -0.2)
    )
    assert (up - down).mean() / 0.4 == pytest.approx(0.1, abs=0.03)


def test_paths_keep_to_one_episode_of_a_vector_env():
    # Two episodes of ten steps, interleaved. One counts up from 0, and the other from 100.
    before = (np.arange(10.0)[:, None] + [0, 100]).reshape(20, 1)
    first, last, masks = before[:, 0] % 100 == 0, before[:, 0] % 100 == 9, np.zeros((20, 0), bool)
    samples = Samples(
        before, 0 * before, np.zeros(20), before + 1, 0 * last > 0, last, first, masks, masks
    )
    with mock.patch.object(training, "trained", side_effect=lambda start, *_: start) as trained:
        model = training.fit_network_model(LINE, samples, None, 0.9, np.random.default_rng(0))
    inputs, _, goes_on, *_ = trained.call_args_list[0].args[2]()
    counts = model.observations(inputs[..., :1].reshape(-1, 1)).round().reshape(goes_on.shape)
    assert np.array_equal(goes_on, counts % 100 != 9)
    assert (np.diff(counts, axis=1)[goes_on[:, :-1]] == 1).all()

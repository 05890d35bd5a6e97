"""The motion's loss over several steps, and the paths that it is given."""

from unittest import mock

import jax.numpy as jnp
import numpy as np
import pytest

from protorefine.data.samples import Layout, Samples
from protorefine.models.network import training


@pytest.mark.parametrize(
    ("pull", "goes_on", "errors"),
    [(0, [1, 1, 1], [1, 2, 3]), (0, [1, 0, 1], [1, 2, 1]), (0.25, [1, 1, 1], [1, 1.5, 1.75])],
)
def test_errors_add_up_along_a_path_unless_the_networks_pull_back(pull, goes_on, errors):
    def networks(inputs):  # the state stays at 0; they guess a change of 1 there, in units of 2
        return jnp.concat([1 - pull * inputs, jnp.ones_like(inputs)], axis=-1)

    still, goes_on = jnp.zeros((3, 1, 1, 1)), np.reshape(goes_on, (3, 1, 1, 1))
    loss = training._motion_loss(networks, still, still, goes_on, np.zeros(1, bool), 2.0)
    assert loss == pytest.approx(((np.array(errors) - 0.05) / np.sqrt([1, 2, 3])).sum())


def test_paths_keep_to_one_episode_of_a_vector_env():
    # Two episodes of ten steps, interleaved. One counts up from 0, and the other from 100.
    before = (np.arange(10.0)[:, None] + [0, 100]).reshape(20, 1)
    first, last, masks = before[:, 0] % 100 == 0, before[:, 0] % 100 == 9, np.zeros((20, 0), bool)
    samples = Samples(
        before, 0 * before, np.zeros(20), before + 1, 0 * last > 0, last, first, masks, masks
    )
    layout = Layout(np.zeros(1), np.full(1, 110.0), np.zeros(1, bool), False, 0, 1)
    with mock.patch.object(training, "trained", side_effect=lambda start, *_: start) as trained:
        model = training.fit_network_model(layout, samples, None, 0.9, np.random.default_rng(0))
    inputs, _, goes_on, *_ = trained.call_args_list[0].args[2]()
    counts = model.observations(inputs[..., :1].reshape(-1, 1)).round().reshape(goes_on.shape)
    assert np.array_equal(goes_on, counts % 100 != 9)
    assert (np.diff(counts, axis=1)[goes_on[:, :-1]] == 1).all()

"""The dynamics' loss over several steps, and the paths that it is given."""

from dataclasses import replace
from unittest import mock

import jax.numpy as jnp
import numpy as np
import pytest
from small_networks import SMALL_NETWORKS

from protorefine.config import Config, Network
from protorefine.data.samples import Layout, Samples
from protorefine.models.network import training
from protorefine.models.network.noise import residual_noise

LINE = Layout(np.full(1, -np.inf), np.full(1, np.inf), np.zeros(1, bool), False, 0, 1)
NUMBER = np.zeros(1, bool)  # One coordinate, which is not binary.


def steps_of(states, pushes, reached, rewards=0.0, ended=False, cut=False, starts=False):
    count, masks = len(states), np.zeros((2, len(states), 0), bool)
    rewards, *flags = (np.full(count, part) for part in (rewards, ended, cut, starts))
    return Samples(states, pushes, rewards, reached, *flags, *masks)


def fitted(samples, rng, layout=LINE, **settings):
    config = replace(Config.from_mapping(SMALL_NETWORKS).network, **settings)
    return training.fit_network_model(layout, samples, None, config, rng)


@pytest.mark.parametrize(
    ("pull", "continues", "errors"),
    [(0, [1, 1, 1], [1, 2, 3]), (0, [1, 0, 1], [1, 2, 1]), (0.25, [1, 1, 1], [1, 1.5, 1.75])],
)
def test_errors_add_up_along_a_path_unless_the_networks_pull_back(pull, continues, errors):
    def networks(inputs):  # the state stays at 0; two members guess ±1 there, in units of 2
        guesses = np.reshape([1, -1], (2, 1, 1)) - pull * inputs
        return jnp.concat([guesses, jnp.ones_like(guesses)], axis=-1)

    still, continues = jnp.zeros((3, 1, 1)), np.reshape(continues, (3, 1, 1))
    loss = training._dynamics_loss(0.1, networks, still, still, continues, np.zeros(1, bool), 2.0)
    assert loss == pytest.approx(((np.array(errors) - 0.05) / np.sqrt([1, 2, 3])).sum())


@pytest.mark.parametrize(("binary", "moved"), [(False, 2 * 3), (True, 0)])
def test_drift_is_bounded_and_spares_binary_variables_and_actions(binary, moved):
    given = []

    def networks(inputs):  # two members guess ±10, in units of 2
        given.append(inputs)
        return jnp.reshape(jnp.array([10.0, 1, -10, 1]), (2, 1, 2))

    inputs, targets, continues = jnp.zeros((2, 1, 2)), jnp.zeros((2, 1, 1)), np.ones((2, 1, 1))
    training._dynamics_loss(0.1, networks, inputs, targets, continues, np.array([binary]), 2.0)
    assert np.array_equal(given[1], [[[moved, 0]], [[-moved, 0]]])


@pytest.mark.parametrize("kept", [0.0, 0.8])
def test_imagined_noise_adds_up_as_the_residuals_do(kept):
    """The residuals are an autoregression of deviation 2, with a bias that is no noise."""
    rng, steps, residuals = np.random.default_rng(0), 12, np.zeros((12, 4000, 1))
    residuals[0] = rng.normal(0, 2, (4000, 1))
    for step in range(1, steps):
        residuals[step] = rng.normal(kept * residuals[step - 1], 2 * np.sqrt(1 - kept**2))

    error = 2 * np.sqrt(2 / np.pi)

    def networks(inputs):  # one member predicts no change, and their mean absolute error
        return np.tile([0.0, error], (1, len(inputs), 1))

    noise, _ = residual_noise(networks, residuals, residuals + 1, NUMBER, 0.7, True, rng)
    lags = np.abs(np.subtract.outer(range(steps), range(steps)))
    assert error * noise.std() == pytest.approx(2 * np.sqrt((kept**lags).sum() / steps), rel=0.04)


@pytest.mark.parametrize(
    ("pay", "fails", "steps", "growth"),
    [(1.0, True, 12, 12**0.5), (1.0, True, 0, 1), (1.0, False, 12, 1), (-1.0, True, 12, 1)],
)
def test_errors_that_last_raise_the_noise_only_where_a_fall_loses_pay(pay, fails, steps, growth):
    """The next state is the push, plus a hidden wind that is the same for a whole episode."""
    rng = np.random.default_rng(0)
    winds, pushes = rng.normal(0, 0.01, (100, 1)), rng.uniform(-1, 1, (100, 200))
    paths = np.pad(0.1 * pushes + winds, [(0, 0), (1, 0)])
    parts = (part.reshape(-1, 1) for part in (paths[:, :-1], pushes, paths[:, 1:]))
    first, last = (np.arange(pushes.size) % 200 == time for time in (0, 199))
    samples = steps_of(*parts, pay, last & fails, last & (not fails), first)
    model = fitted(samples, rng, noise_steps=steps)
    step = model.step(model.normaliser(np.zeros((5000, 1))), np.zeros((5000, 1)), rng)
    assert model.observations(step.next_states).std() == pytest.approx(0.01 * growth, rel=0.25)


def test_imagined_steps_have_the_rare_jolts_that_real_ones_do():
    """One step in 50 is thrown up by 1, which is twenty times the usual noise. None goes down."""
    rng = np.random.default_rng(0)
    states, pushes = rng.uniform(-1, 1, (2, 4000, 1))
    reached = rng.normal(states / 2, 0.05) + (rng.random((4000, 1)) < 0.02)
    model = fitted(steps_of(states, pushes, reached), rng)
    step = model.step(model.normaliser(np.zeros((20_000, 1))), np.zeros((20_000, 1)), rng)
    imagined = model.observations(step.next_states)
    assert (imagined > 0.5).mean() == pytest.approx(0.02, abs=0.008) and imagined.min() > -0.5


def test_a_wide_state_is_read_along_what_lasts_what_is_paid_and_what_ends_episodes():
    """Of 30 values, the first is a position. The others, a price first, are new at each step."""
    rng = np.random.default_rng(0)
    (before, after), pushes = rng.normal(size=(2, 3000, 30)), rng.uniform(-1, 1, (3000, 1))
    after[:, 0] = 0.9 * before[:, 0] + 0.5 * pushes[:, 0]
    rewards, ended = before[:, 1] * pushes[:, 0], before[:, 2] > 1.5
    samples = steps_of(before, pushes, after, rewards, ended)
    layout = Layout(np.full(30, -np.inf), np.full(30, np.inf), np.zeros(30, bool), False, 0, 1)
    metric = fitted(samples, rng, layout, max_rank=5).metric
    kept = np.linalg.norm(np.linalg.qr(metric)[0], axis=1)
    assert metric.shape == (30, 5) and kept[:3].min() > 0.9


def test_noise_that_a_controller_answers_is_not_taken_for_its_effect():
    rng, states, pushes = np.random.default_rng(0), np.zeros((5001, 1)), np.zeros((5000, 1))
    for step in range(5000):
        pushes[step] = rng.normal(-2 * states[step], 0.25).clip(-1, 1)
        states[step + 1] = rng.normal(states[step] + 0.1 * pushes[step], 0.1)
    samples = steps_of(states[:-1], pushes, states[1:])
    model = fitted(samples, rng)
    up, down = (
        model.predict(replace(samples, actions=pushes + more)).next_observations
        for more in (0.2, -0.2)
    )
    assert (up - down).mean() / 0.4 == pytest.approx(0.1, abs=0.03)


def test_paths_keep_to_one_episode_of_a_vector_env():
    # Two episodes of ten steps, interleaved. One counts up from 0, and the other from 100.
    before = (np.arange(10.0)[:, None] + [0, 100]).reshape(20, 1)
    first, last = before[:, 0] % 100 == 0, before[:, 0] % 100 == 9
    samples = steps_of(before, 0 * before, before + 1, cut=last, starts=first)
    with mock.patch.object(training, "_trained", side_effect=lambda start, *_: start) as trained:
        model = training.fit_network_model(LINE, samples, None, Network(), np.random.default_rng(0))
    inputs, _, continues, *_ = trained.call_args_list[0].args[3]()
    counts = model.observations(inputs[..., :1].reshape(-1, 1)).round().reshape(continues.shape)
    assert np.array_equal(continues, counts % 100 != 9)
    assert (np.diff(counts, axis=1)[continues[:, :-1]] == 1).all()


def test_a_crash_is_not_also_paid_the_usual_reward():
    """A push pays ten times its size, but one past 0.6 ends the episode at a cost of 10."""
    rng = np.random.default_rng(0)
    states, pushes = rng.uniform(-1, 1, (2, 1000, 1))
    ended = pushes[:, 0] > 0.6
    rewards, starts = np.where(ended, -10, 10 * pushes[:, 0]), np.roll(ended, 1)
    samples = steps_of(states, pushes, states / 2, rewards, ended, starts=starts)
    model = fitted(samples, rng)
    assert model.predict(samples[pushes[:, 0] > 0.8]).rewards.mean() == pytest.approx(-10, abs=1)


@pytest.mark.parametrize(
    ("pay", "ending", "suffice", "penalised"),
    [
        (1, "fall", True, False),
        (1, "fall", False, True),
        (1, "", True, True),
        (1, "horizon", True, True),
        (-1, "fall", True, True),
    ],
)
def test_uncertainty_is_penalised_unless_noise_already_brings_falls(
    pay, ending, suffice, penalised
):
    """A walk whose noise is large on one side, as a gait's errors are at its contacts."""
    rng = np.random.default_rng(0)
    states, pushes = rng.uniform(-1, 1, (2, 1000, 1))
    reached = states / 2 + (states > 0.5) * rng.normal(0, 0.3, (1000, 1))
    ended = bool(ending) & (reached[:, 0] > 0.7)
    cut = ended & (ending == "horizon")
    samples = steps_of(states, pushes, reached, float(pay), ended, cut, starts=True)
    model = fitted(samples, rng, falls_suffice=suffice)
    rough, smooth = (
        model.step(model.normaliser(np.full((9, 1), x)), pushes[:9], rng).uncertainty
        for x in (0.8, -0.5)
    )
    assert not smooth.any()
    assert (rough > 0.005).all() if penalised else not rough.any()

"""Model selection, among stand-ins whose errors are known."""

from dataclasses import replace
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest

from protorefine.config import Config
from protorefine.data.samples import Layout, Samples
from protorefine.learner import selection
from protorefine.learner.selection import Selection, relative_errors, select_model, suits_counting
from protorefine.models.world_model import Prediction


class Biased(NamedTuple):
    """It errs on each change of state and each reward by this share."""

    share: float
    kind: str = "kernel"

    def predict(self, samples):
        reached, change = (
            samples.next_observations,
            samples.next_observations - samples.observations,
        )
        paid = samples.rewards - self.share * (samples.rewards - samples.rewards.mean())
        return Prediction(reached - self.share * change, paid, np.ones(len(samples)))

    def embed(self, observations):
        return observations


def task(count, size=10, distinct=None):
    rng, never = np.random.default_rng(0), np.zeros(count, bool)
    before, after = rng.normal(size=(2, count, size))[:, np.arange(count) % (distinct or count)]
    layout = Layout(np.full(size, -9.0), np.full(size, 9.0), np.zeros(size, bool), False, 2)
    masks, actions = np.zeros((count, 0), bool), np.zeros((count, 1))
    return layout, Samples(before, actions, after[:, 0], after, never, never, never, masks, masks)


def selected(earlier, task, in_use=None, n_new=0, **errors):
    """Only the kinds given may be fitted. `in_use` is the error of the previous fit's model."""
    previous = in_use and SimpleNamespace(kind=earlier.kind, world=Biased(in_use, earlier.kind))
    rng = np.random.default_rng(0)
    with mock.patch.object(selection, "fit_model", lambda kind, *_: Biased(errors[kind], kind)):
        return select_model(earlier, *task, n_new, previous, None, Config(), rng)


def test_the_relative_error_is_the_share_that_is_not_predicted():
    assert relative_errors(Biased(0.3), task(100)[1], Biased(0)).mean() == pytest.approx(0.3)


@pytest.mark.parametrize(("network", "kind"), [(0.2, "network"), (0.9, "kernel")])
def test_a_poor_kernel_model_yields_to_networks_that_predict_better(network, kind):
    assert selected(Selection(), task(1000), kernel=0.5, network=network).kind == kind


@pytest.mark.parametrize(
    ("count", "size", "error"), [(300, 10, 0.5), (1000, 3, 0.5), (1000, 10, 0.01)]
)
def test_networks_are_not_tried_on_few_samples_few_dimensions_or_small_errors(count, size, error):
    assert selected(Selection(), task(count, size), kernel=error).kind == "kernel"


def test_a_lost_comparison_is_made_again_only_with_twice_the_samples():
    earlier = selected(Selection(), task(1000), kernel=0.5, network=0.9)
    assert selected(earlier, task(1999)) == earlier
    assert selected(earlier, task(2000), kernel=0.5, network=0.1).kind == "network"


@pytest.mark.parametrize(("error", "kind"), [(0.1, "kernel"), (0.19, "network"), (0.5, "network")])
def test_networks_yield_only_to_a_kernel_model_that_is_clearly_better(error, kind):
    found = selected(Selection("network", 1000), task(2000), in_use=0.2, n_new=300, kernel=error)
    assert (found.kind, found.compared_at) == (kind, 2000)


@pytest.mark.parametrize(("count", "n_new"), [(1999, 300), (2000, 20), (2000, 0)])
def test_networks_are_tested_only_with_twice_the_samples_and_enough_new_ones(count, n_new):
    earlier = Selection("network", 1000)
    assert selected(earlier, task(count), in_use=0.9, n_new=n_new) == earlier


@pytest.mark.parametrize(("error", "kind"), [(0.4, "counts"), (0.49, "kernel"), (0.51, "kernel")])
def test_counts_too_must_clearly_beat_the_kernel_model(error, kind):
    recurring = task(400, 2, distinct=20)
    assert selected(Selection("kernel"), recurring, kernel=0.5, counts=error).kind == kind


def test_counts_do_not_win_by_their_rewards_alone():
    with mock.patch.object(selection, "relative_errors") as errors:
        errors.side_effect = np.array([[0.9, 0.0], [0.1, 0.03]])
        found = selected(Selection("kernel"), task(400, 2, distinct=20), kernel=0.5, counts=0.5)
    assert found.kind == "kernel"


def test_the_selection_never_goes_back_to_counts():
    recurring = task(4000, 2, distinct=20)
    counts = selected(Selection(), task(400, 2, distinct=20), kernel=0.5, counts=0.0)
    kernel = selected(counts, task(1000, 2), kernel=0.5)
    assert (counts.kind, kernel.kind) == ("counts", "kernel")
    assert selected(kernel, recurring, kernel=0.5, counts=0.0).kind == "kernel"


def visits(observations, starts=False):
    """Samples at these observations."""
    _, samples = task(len(observations))
    return replace(samples, observations=observations, starts=samples.starts | starts)


def test_only_observations_that_recur_are_counted():
    numbers, states = task(1, 2)[0], np.random.default_rng(0).normal(size=(200, 2))
    assert not suits_counting(numbers, visits(states), 4000)
    assert suits_counting(numbers, visits(states[np.arange(200) % 20]), 4000)
    assert not suits_counting(numbers, visits(states[np.arange(200) % 20]), 16)
    label = Layout(np.zeros(1), np.full(1, 99.0), np.ones(1, bool), True, 2)
    assert suits_counting(label, visits(np.arange(99.0)[:, None]), 16)


def test_real_numbers_must_recur_across_episodes_to_be_counted():
    numbers, states = task(1, 2)[0], np.random.default_rng(0).normal(size=(20, 2))
    steps = np.arange(200)
    assert not suits_counting(numbers, visits(states[steps // 10], steps % 10 == 0), 4000)
    assert suits_counting(numbers, visits(states[steps % 20], steps % 10 == 0), 4000)

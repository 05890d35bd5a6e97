"""Windows against histories kept by hand, and their choice on systems whose order is known."""

from dataclasses import replace

import numpy as np
import pytest

from protorefine.config import Config
from protorefine.data.samples import Layout, Samples
from protorefine.learner.buffer import ReplayBuffer
from protorefine.learner.learner import Learner
from protorefine.learner.memory import Memory
from protorefine.learner.memory_choice import asked_depths, helpful_depths

NONE = np.zeros(0, int)


def layout_of(size):
    far = np.full(size, np.inf)
    return Layout(-far, far, np.zeros(size, bool), False, action_dims=1)


def samples_of(before, actions, after, starts, ends=False):
    count = len(before)
    parts = (np.reshape(part, (count, -1)).astype(float) for part in (before, actions, after))
    before, actions, after = parts
    no, masks = np.zeros(count, bool), np.zeros((count, 0), bool)
    return Samples(
        before, actions, np.zeros(count), after, no, no | ends, no | starts, masks, masks
    )


def simulated(observe, count=400, length=40):
    """Random actions. `observe` gives an episode's observations from its actions."""
    rng, buffer = np.random.default_rng(0), None
    for _ in range(count // length):
        actions = rng.uniform(-1, 1, length)
        seen, steps = np.reshape(observe(actions, rng), (length + 1, -1)), np.arange(length)
        buffer = buffer or ReplayBuffer(layout_of(seen.shape[1]))
        buffer.add(samples_of(seen[:-1], actions, seen[1:], steps == 0, steps == length - 1))
    return buffer


def late(delay, noise=0.0):
    def observe(actions, rng):
        moves = np.concatenate([rng.normal(size=1), np.zeros(delay), actions])[: len(actions) + 1]
        return moves.cumsum() + noise * rng.normal(size=len(moves))

    return observe


def chosen(buffer, in_use=NONE):
    return helpful_depths(buffer, np.array(in_use), Config().memory).tolist()


def test_a_window_starts_from_the_prior_and_then_shifts():
    buffer = ReplayBuffer(layout_of(1))
    buffer.add(samples_of([1, 3, 6], [0.1, 0.2, 0.3], [3, 6, 10], [True, False, False]))
    prior = np.array([[0.0, 0.0, 0.5], [7.0, 8.0, 0.0]])
    wide = Memory(buffer.layout, np.array([2, 1]), prior).widened(buffer).samples
    expected = [[1, 7, 8, 0.5], [3, 2, 7, 0.1], [6, 3, 2, 0.2], [10, 4, 3, 0.3]]
    np.testing.assert_allclose(wide.observations, expected[:-1])
    np.testing.assert_allclose(wide.next_observations, expected[1:])


def test_the_prior_is_the_least_squares_window():
    # The observation doubles at each step, so its last change is half of it.
    buffer = simulated(lambda actions, rng: rng.normal() * 2.0 ** np.arange(5), 40, 4)
    memory = Memory.fit(buffer, np.array([2, 0]))
    np.testing.assert_allclose(memory.recall(np.array([[8.0]])), [[8, 4, 2]])


def test_acting_step_by_step_meets_the_windows_that_were_learned_from():
    buffer = simulated(late(2), 40)
    memory, state = Memory.fit(buffer, np.array([2, 3])), None
    samples, wide = buffer.samples, memory.widened(buffer).samples.observations
    for row in range(40):
        found = memory.recall(samples.observations[[row]], state)
        np.testing.assert_allclose(found[0], wide[row], atol=1e-12)
        state = memory.state_after(found, samples.actions[[row]])


def test_finite_actions_are_remembered_as_flags():
    buffer = ReplayBuffer(replace(layout_of(1), n_actions=3, action_dims=0))
    buffer.add(samples_of([0, 1], [2, 0], [1, 2], [True, False]))
    wide = Memory.fit(buffer, np.array([0, 1, 1, 1])).widened(buffer).samples
    assert wide.next_observations[:, 1:].tolist() == [[0, 0, 1], [1, 0, 0]]


def test_copies_that_show_the_same_observation_keep_their_own_past():
    learner = Learner(ReplayBuffer(layout_of(1)), Config(), np.random.default_rng(0))
    for step in range(3):
        learner.add(samples_of([0, 0], [-1, 1], [0, 0], step == 0), stepped=np.ones(2, bool))
    wide = Memory.fit(learner.buffer, np.array([0, 1])).widened(learner.buffer).samples
    assert wide.observations[2:, 1].tolist() == [-1, 1, -1, 1]


@pytest.mark.parametrize("memory", [2, "auto"])
def test_thinning_keeps_most_windows_and_invents_none(memory):
    whole = simulated(late(2), 2000, 500)
    config = Config.from_mapping({"memory": memory, "max_samples": 500})
    learner = Learner(ReplayBuffer(whole.layout), config, np.random.default_rng(0))
    learner.add(whole.samples, offline=True)
    window = Memory.fit(whole, np.array([2, 2]))
    kept, every = window.widened(learner.buffer), window.widened(whole).samples
    assert 0.9 * len(learner.buffer) < len(kept) < len(learner.buffer) == 450
    assert np.array_equal(kept.samples.observations, every.observations[kept.steps])


@pytest.mark.parametrize("delay", [0, 1, 4, 7])
def test_a_dead_time_is_found_under_measurement_noise(delay):
    assert chosen(simulated(late(delay, noise=0.05))) == ([0, delay] if delay else [])


def test_only_the_values_whose_past_helps_are_kept():
    def observe(actions, rng):
        speeds = rng.normal() + np.cumsum(0.1 * actions)
        places, count = np.append(0, speeds.cumsum()), len(actions) + 1
        return np.column_stack([rng.normal(size=count), places, np.full(count, rng.normal())])

    assert chosen(simulated(observe)) == [0, 1, 0, 0]


def test_the_errors_of_a_linear_model_are_not_taken_for_hidden_state():
    def observe(actions, rng):
        seen = [rng.uniform(-3, 3)]
        for action in actions:  # The speed depends on the place, and changes slowly.
            seen.append(seen[-1] + 0.1 + 0.08 * np.cos(3 * seen[-1]) + 0.003 * action)
        return seen

    assert chosen(simulated(observe)) == []


def test_a_window_that_is_asked_for_leaves_out_what_the_present_implies():
    def observe(actions, rng):
        speeds = rng.normal() + np.append(0, np.cumsum(0.1 * actions))
        return np.column_stack([speeds.cumsum(), speeds, rng.normal(size=len(speeds))])

    assert asked_depths(simulated(observe), NONE, 3, Config().memory).tolist() == [0, 0, 3, 3]


def test_a_window_in_use_stays_unless_it_is_clearly_wrong():
    assert chosen(simulated(late(2)), [1, 3]) == [1, 3]
    assert chosen(simulated(late(4)), [1, 3]) == [0, 4]
    assert chosen(simulated(late(0)), [1, 3]) == []

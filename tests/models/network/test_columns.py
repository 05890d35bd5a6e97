"""Which columns of a wide observation the networks keep."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from small_networks import SMALL_NETWORKS

from protorefine.config import Columns, Config, Values
from protorefine.control.coverage import Coverage
from protorefine.control.evaluation import simulated_value
from protorefine.data.paths import following
from protorefine.data.samples import Layout, Samples
from protorefine.learner.band import Band
from protorefine.learner.fitting import fit_model
from protorefine.models.goals.relabelling import GoalTask
from protorefine.models.network.columns import chosen_columns, estimates_of_unread
from protorefine.models.network.training import fit_network_model
from protorefine.models.normaliser import Normaliser

STEPS = 3000


def described(seen, pushes, rewards):
    """The layout and the samples of one long episode."""
    width, never = seen.shape[1], np.zeros(len(pushes), bool)
    bounds, masks = np.full(width, np.inf), np.zeros((2, len(pushes), 0), bool)
    layout = Layout(-bounds, bounds, np.zeros(width, bool), False, 0, pushes.shape[1])
    return layout, Samples(seen[:-1], pushes, rewards, seen[1:], never, never, never, *masks)


def springs(rng):
    """Four pushed springs: 8 values of state, then 40 functions of them and 40 of noise."""
    pushes, states = rng.uniform(-1, 1, (STEPS, 4)), np.zeros((STEPS + 1, 2, 4))
    for step, push in enumerate(pushes):
        places, speeds = states[step]
        speeds = 0.8 * speeds - 0.2 * np.sin(places) + 0.5 * push
        states[step + 1] = places + 0.3 * speeds, speeds
    states = states.reshape(-1, 8)
    derived = np.tanh(states @ rng.normal(0, 0.5, (8, 40)))
    return np.hstack([states, derived, rng.normal(size=(STEPS + 1, 40))]), pushes


def kept_of(seen, pushes, rewards):
    return set(chosen_columns(*described(seen, pushes, rewards), None, Columns())[0].tolist())


@pytest.mark.parametrize("seed", range(3))
def test_the_state_is_found_in_any_order_and_units(seed):
    rng = np.random.default_rng(seed)
    (seen, pushes), order = springs(rng), rng.permutation(88)
    kept = kept_of(seen[:, order] * 10 ** rng.uniform(-4, 4, 88), pushes, -(seen[1:, 0] ** 2))
    assert len(kept) <= 16 and set(range(8)) <= set(order[list(kept)])


@pytest.mark.parametrize("role", ["price", "target", "cost", "gust", "setting"])
def test_a_value_outside_the_dynamics_is_kept_if_it_can_matter(role):
    seen, pushes = springs(rng := np.random.default_rng(0))
    own, rewards = seen[:-1, 70], -(seen[1:, 0] ** 2)
    rewards += {
        "price": own * pushes[:, 0],
        "target": -((pushes[:, 1] - own / 2) ** 2),
        "cost": -(own**2) / 2,
    }.get(role, 0)
    if role == "gust":
        seen[1:, 4] += 0.5 * own
    elif role == "setting":  # It lasts, so it might change the dynamics in any way.
        seen[:-1, 70] = rng.normal(size=30).repeat(100)
    assert 70 in kept_of(seen, pushes, rewards)


def test_a_state_that_is_truly_wide_is_kept_whole():
    rng = np.random.default_rng(0)
    pushes, seen = rng.uniform(-1, 1, (STEPS, 2)), rng.normal(size=(STEPS + 1, 90))
    for costs in seen[:-1], seen[:-1, :40] ** 2:  # Each value adds a little.
        assert len(kept_of(seen, pushes, costs.sum(axis=1))) == 90
    for step in range(STEPS):
        seen[step + 1] += 0.9 * seen[step]
    assert len(kept_of(seen, pushes, -(seen[1:] ** 2).sum(axis=1))) == 90


@pytest.mark.parametrize("fault", ["state", "price", "reward"])
def test_outliers_hide_no_column(fault):
    seen, pushes = springs(np.random.default_rng(0))
    rewards = seen[:-1, 70] * pushes[:, 0] - seen[1:, 0] ** 2
    if fault == "reward":
        rewards[500] = -1000
    else:
        seen[1000:1005, 4 if fault == "state" else 70] = 9999
    assert kept_of(seen, pushes, rewards) >= {*range(8), 70}


@pytest.fixture(scope="module")
def model():
    seen, pushes = springs(rng := np.random.default_rng(0))
    layout, samples = described(seen, pushes, -(seen[1:, 0] ** 2))
    config = Config.from_mapping(SMALL_NETWORKS).network
    return fit_network_model(layout, samples[:1500], None, config, rng)


def test_a_policy_is_valued_unless_it_reads_a_column_that_the_model_leaves_out(model):
    seen, _ = springs(np.random.default_rng(0))
    coverage = Coverage.of(model, model.normaliser, Values())
    starts, unread = seen[10:1000:100], np.flatnonzero(model.unread)
    places, speeds, returns = starts[:, :4], starts[:, 4:8], 0
    for step in range(30):
        speeds = 0.8 * speeds - 0.2 * np.sin(places)
        places = places + 0.3 * speeds
        returns -= 0.8**step * places[:, 0] ** 2
    found = simulated_value(coverage, 0.8, lambda rows: 0 * rows[:, :4], starts)
    assert found.mean() == pytest.approx(returns.mean(), rel=0.25)
    with pytest.raises(ValueError, match="wide_above"):
        simulated_value(coverage, 0.8, lambda rows: rows[:, unread[:4]] / 10, starts)
    # What follows from the state is estimated from it, where the model shows an observation.
    derived = unread[unread < 48]
    errors = (model.observations(model.normaliser(seen)) - seen)[:, derived]
    assert errors.std() < 0.4 * seen[:, derived].std()


def test_the_choice_lasts_until_the_samples_double_or_change_and_the_networks_outlast_it(model):
    seen, pushes = springs(rng := np.random.default_rng(0))
    layout, samples = described(seen, pushes, -(seen[1:, 0] ** 2))
    config = Config.from_mapping(SMALL_NETWORKS).network
    columns = model.normaliser.columns
    assert len(columns) <= 16
    same, chosen_at = chosen_columns(layout, samples[:2999], model, config.columns)
    assert np.array_equal(same, columns) and chosen_at == 1500
    assert chosen_columns(layout, samples, model, config.columns)[1] == 3000
    seen[:, 70] = np.arange(STEPS + 1) > 1600
    changed = described(seen, pushes, samples.rewards)[1][:2000]
    assert 70 in chosen_columns(layout, changed, model, config.columns)[0]

    wider = Normaliser.fit(layout, seen)
    states, outputs = rng.normal(size=(5, 88)), np.r_[columns, 88 + columns]
    before = model.ensemble.dynamics(np.hstack([states[:, columns], pushes[:5]]))
    after = model.carried_over(wider).dynamics(np.hstack([states, pushes[:5]]))
    assert np.allclose(after[..., outputs], before, atol=1e-4)
    assert not np.delete(after, outputs, axis=2).any()


def test_labels_baselines_bandits_and_narrow_observations_are_left_alone():
    seen, pushes = springs(np.random.default_rng(0))
    seen[:, 80] = seen[:, 80] > 0
    layout, samples = described(seen, pushes, seen[1:, 0])
    labelled = replace(layout, categorical=np.arange(88) == 80)
    assert 80 in chosen_columns(labelled, samples, None, Columns())[0]
    own = described(seen[:, :84], pushes, seen[1:, 0])[0]
    beside = Band(84, np.ones(4)).layout(own)
    assert {84, 85, 86, 87} < set(chosen_columns(beside, samples, None, Columns())[0])
    bandit = replace(samples, terminated=~samples.terminated)
    assert len(chosen_columns(layout, bandit, None, Columns())[0]) == seen.shape[1]
    assert kept_of(seen[:, :64], pushes, seen[1:, 0]) == set(range(64))


def test_an_achieved_goal_is_kept_though_it_follows_from_the_state():
    seen, pushes = springs(rng := np.random.default_rng(0))
    seen[:, 87] = 0.5
    task = GoalTask(np.array([20]), np.array([87]), lambda x, y: -np.abs(x - y)[:, 0], exact=True)
    layout, samples = described(seen, pushes, task.rewards(seen[1:]))
    config = Config.from_mapping(SMALL_NETWORKS)
    model = fit_model("network", layout, samples, None, task, config, rng)
    assert np.corrcoef(model.predict(samples).rewards, samples.rewards)[0, 1] > 0.9


def test_a_fit_copies_no_unread_column_of_all_the_samples():
    rng, count = np.random.default_rng(0), 20_000
    seen = rng.normal(size=(count + 1, 200))
    layout, samples = described(seen, np.zeros((count, 1)), np.zeros(count))
    tracemalloc.start()
    try:
        narrow = Normaliser.of_columns(layout, samples, np.array([3, 7]))
        ahead = following(samples)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < seen.nbytes / 3
    assert np.array_equal(ahead[:-1], np.arange(1, count))
    assert np.allclose(narrow(seen), Normaliser.fit(layout, seen)(seen)[:, [3, 7]], atol=1e-3)
    assert np.array_equal(narrow.example, seen[0])


def test_an_outlier_in_the_first_sample_spoils_no_estimate_of_an_unread_column():
    seen, pushes = springs(np.random.default_rng(0))
    seen[:, 20] = 2 * seen[:, 3]
    seen[0, 20] = 3e38
    layout, samples = described(seen, pushes, np.zeros(STEPS))
    normaliser = Normaliser.of_columns(layout, samples, np.arange(8))
    first, *slopes = estimates_of_unread(normaliser, samples.observations)[:, 20]
    found = normaliser.example[20] + first + normaliser(seen[1:]) @ slopes
    assert np.allclose(found, seen[1:, 20], atol=0.05)

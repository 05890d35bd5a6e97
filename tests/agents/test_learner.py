"""The learner at work: exploring, keeping samples, restoring, and learning real tasks."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from gymnasium.wrappers import TimeLimit

from protorefine import PrototypeLSPI
from protorefine.agents.checkpoint.archive import FORMAT
from protorefine.agents.learner import Learner
from protorefine.agents.replay import SampleStore, least_crowded
from protorefine.agents.runner.evaluation import run_episodes
from protorefine.settings import BASES
from protorefine.data.samples import Layout, Samples

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


class Slope(gym.Env):
    """Start near 0 and step 0.1 either way. Each step costs 1, until the end at `length`."""

    action_space = Discrete(2)

    def __init__(self, length=1.0, unit=1.0, origin=0.0, cost=1.0):
        self.length, self.unit, self.origin, self.cost = length, unit, origin, cost
        self.observation_space = Box(-np.inf, np.inf, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.uniform(0, 0.1)
        return self.observe(), {}

    def step(self, action):
        self.place = max(self.place + 0.2 * action - self.np_random.uniform(0.09, 0.11), 0)
        return self.observe(), -self.cost, bool(self.place > self.length), False, {}

    def observe(self):
        return np.array([self.origin + self.unit * self.place])


def score(agent, env):
    return run_episodes(agent, env, range(1000, 1003)).returns.mean()


def samples_of(actions, rewards, terminated=False, masks=None):
    count = len(rewards)
    places, flags = np.zeros((count, 1)), np.zeros(count, bool)
    masks = np.zeros((count, 0), bool) if masks is None else masks
    return Samples(places, actions, rewards, places, flags | terminated, flags, flags, masks, masks)


def test_uninformative_means_that_only_actions_cost_and_nothing_has_ended():
    actions, first = np.random.default_rng(0).uniform(-1, 1, (200, 2)), np.arange(200) == 0
    layout = Layout(np.zeros(1), np.ones(1), np.zeros(1, bool), False, action_dims=2)
    effort = -(actions**2).sum(axis=1)
    for rewards in (np.zeros(200), -np.ones(200), effort, 1e-20 * effort):
        assert samples_of(actions, rewards).uninformative(layout)
        assert not samples_of(actions, rewards, terminated=first).uninformative(layout)
    assert not samples_of(actions, effort + first).uninformative(layout)
    assert not samples_of(actions, 1e-20 * first).uninformative(layout)
    assert not samples_of(actions, 1000 + 0.5 * first).uninformative(layout)


def test_each_discrete_action_may_have_a_cost_of_its_own():
    layout = Layout(np.zeros(1), np.ones(1), np.zeros(1, bool), False, n_actions=4)
    actions = np.arange(200)[:, None] % 4
    fuel = np.array([0, -0.03, -0.3, -0.03])[actions[:, 0]]
    assert samples_of(actions, fuel).uninformative(layout)
    assert not samples_of(actions, fuel + (np.arange(200) == 7)).uninformative(layout)


def test_exploration_reaches_an_end_that_random_steps_would_not():
    # 40 steps away, where a random walk of 80 steps strays about 9.
    agents = [PrototypeLSPI(TimeLimit(Slope(4), 80), seed=seed).learn(700) for seed in range(3)]
    assert np.median([agent.transitions().terminated.sum() for agent in agents]) >= 1


@pytest.mark.parametrize("basis", BASES)
def test_every_basis_learns_the_way(basis):
    env = TimeLimit(Slope(), 60)
    agents = (PrototypeLSPI(env, basis=basis, gamma=0.9, max_states=64, seed=s) for s in range(3))
    assert np.median([score(agent.learn(200), env) for agent in agents]) > -15  # the best is -10


@pytest.mark.parametrize(("unit", "origin", "cost"), [(1e-25, 0, 3e20), (-7e20, 1e25, 1e-25)])
def test_other_units_give_the_same_values(unit, origin, cost):
    env, places = TimeLimit(Slope(1, unit, origin, cost), 60), np.array([[0.25], [0.55], [0.85]])
    agents = (PrototypeLSPI(env, gamma=0.9, seed=seed).learn(250) for seed in range(3))
    values = [agent.q_values(origin + unit * places).max(axis=1) / cost for agent in agents]
    steps_left = np.array([8, 5, 2])
    assert np.median(values, axis=0) == pytest.approx(-(1 - 0.9**steps_left) / 0.1, abs=1)


def test_thinning_keeps_rare_situations_and_takes_evenly_from_crowds():
    rng = np.random.default_rng(0)
    situations = rng.permutation(np.repeat([0, 1, 2, 3], [1000, 300, 7, 1]))
    rows = least_crowded(np.column_stack(divmod(situations, 2)), 208, rng)
    assert np.bincount(situations[rows]).tolist() == [100, 100, 7, 1] and (np.diff(rows) > 0).all()
    assert rows[situations[rows] == 0].mean() == pytest.approx(1308 / 2, rel=0.2)


def test_the_store_fills_in_missing_masks_and_never_rewrites_what_it_gave():
    store = SampleStore(Layout(np.zeros(1), np.ones(1), np.zeros(1, bool), False, 2))
    for reward, masks in enumerate([None, np.array([[True, False]]), None]):
        store.add(samples_of(np.zeros((1, 1)), np.array([1.0 * reward]), masks=masks))
    given = store.samples
    store.replace(given[:1])
    store.add(given[2:])
    assert store.samples.rewards.tolist() == [0, 2] and given.rewards.tolist() == [0, 1, 2]
    assert given.masks[:, 1].tolist() == [True, False, True]


@pytest.fixture(scope="module")
def learner():
    return PrototypeLSPI("Pendulum-v1", seed=0).learn(200)._learner


def restored(learner, arrays):
    return Learner.restore(learner.layout, learner.settings, arrays, FORMAT)


def test_a_restored_learner_answers_exactly_as_before(learner):
    copy, seen = restored(learner, learner.state()), learner.samples.next_observations
    assert np.array_equal(copy.act(seen, None), learner.act(seen, None))
    assert np.array_equal(copy.feature_map()(seen), learner.feature_map()(seen))
    assert np.array_equal(copy.policy.fitted_model.policy, learner.policy.fitted_model.policy)
    assert copy.report == learner.report


def test_every_array_is_checked_for_type_shape_and_numbers(learner):
    arrays = learner.state()
    for name, array in arrays.items():
        if name == "progress":
            continue
        damaged = [np.zeros(array.shape, np.float32), array[None]]
        if array.size and array.ndim:
            damaged.append(array[:-1])
        if array.size and array.dtype == float and "labels" not in name:
            damaged.append(array + np.nan)
        for wrong in damaged:
            with pytest.raises(ValueError, match="wrong type, shape or values"):
                restored(learner, {**arrays, name: wrong})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("policy/kernel/model/coordinates/sources", 3),
        ("policy/kernel/model/coordinates/scale", 0),
        ("policy/kernel/model/support/actions", -2),
        ("policy/kernel/model/gamma", 1),
        ("policy/kernel/depth", -1),
        ("policy/kernel/linear/basis/layers", 10**6),
        ("policy/kernel/request/gamma", 1),
        ("progress", 0),
    ],
)
def test_impossible_values_are_refused(learner, name, value):
    arrays = learner.state()
    with pytest.raises(ValueError, match=name.split("/")[-1]):
        restored(learner, {**arrays, name: np.full_like(arrays[name], value)})


# Each mark is far above the score of random actions, and far below a typical one.
@pytest.mark.parametrize(
    ("env_id", "steps", "mark"),
    [
        ("CartPole-v1", 600, 120),
        ("Pendulum-v1", 1000, -700),
        ("protorefine/NoisyPendulum-v0", 1600, -700),
        ("MountainCarContinuous-v0", 1600, 40),
    ],
)
def test_a_short_run_learns(env_id, steps, mark):
    def passes(seed):
        return score(PrototypeLSPI(env_id, seed=seed).learn(steps), gym.make(env_id)) > mark

    # The median of three seeds; the third is run only if the first two disagree.
    first, second = passes(0), passes(1)
    assert first if first == second else passes(2)

"""The count model, its explorer, and what the agent learns with them."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Discrete
from gymnasium.wrappers import TransformReward

from protorefine import PrototypeLSPI
from protorefine.agents.runner.evaluation import run_episodes
from protorefine.config import Counts
from protorefine.data.samples import Layout, Samples
from protorefine.experiments.compare.scoring import expected_return
from protorefine.models.counts.model import CountModel
from protorefine.models.counts.tally import Tally

END = -1


def layout(size=1, n_actions=2, categorical=True, discrete=True):
    bounds = np.zeros(size), np.full(size, 99.0)
    return Layout(*bounds, np.full(size, categorical), discrete, n_actions)


def samples(rows, masks=None, next_masks=None):
    """From rows of state, action, reward and next state or END."""
    states, actions, rewards, reached = np.array(rows, float).T[..., None]
    never = np.zeros(len(rows), bool)
    masks, next_masks = (
        np.zeros((len(rows), 0), bool) if given is None else np.array(given, bool)
        for given in (masks, next_masks)
    )
    ended = reached[:, 0] == END
    return Samples(states, actions, rewards[:, 0], reached, ended, never, never, masks, next_masks)


def counted(data, spaces=None):
    return CountModel.fit(spaces or layout(), data, Counts())


def probabilities(model, state, action):
    """Of each next observation, and of END."""
    successors = model.successors(np.array([[state]], float), np.array([[action]], float))
    labels = [*model.seen.observations[:, 0], END]
    row = successors.kernel(len(labels)).toarray()[0]
    return {int(label): share for label, share in zip(labels, row, strict=True) if share}


def round_trips(outcomes):
    """Action 0 leads from state 0 to each outcome in turn, and from there back."""
    return samples([row for to in outcomes for row in [(0, 0, 0, to), (to, 0, 0, 0)]])


def test_counts_worked_by_hand():
    rows = [(5, 0, 1, 7), (7, 1, 2, 5), (5, 0, 3, 7), (7, 1, 4, 5), (5, 1, 6, END)]
    model = counted(samples(rows))
    assert model.seen.observations.tolist() == [[5], [7]]
    assert model.visits.ravel().tolist() == [2, 1, 0, 2]
    assert model.all_successors.rewards.tolist() == [2, 6, 0, 3]
    assert model.all_successors.novelty.tolist() == [0, 0, 1, 0]
    assert [probabilities(model, *pair) for pair in [(5, 0), (7, 1), (5, 1)]] == [
        {7: 1},
        {5: 1},
        {END: 1},
    ]


def test_smoothing_evens_out_only_outcomes_that_look_equally_likely():
    # 11 to 9 is well within the sampling noise of a fair coin; 18 to 2 is not.
    fair = counted(round_trips([1, 2] * 9 + [1, 1]))
    assert probabilities(fair, 0, 0)[1] == pytest.approx((11 + 64) / (20 + 2 * 64))
    loaded = counted(round_trips(([1] * 5 + [2] + [1] * 4) * 2))
    assert probabilities(loaded, 0, 0)[1] == pytest.approx((18 + 1) / (20 + 2))


def test_a_reward_is_weighed_by_the_probability_of_its_outcome():
    rows = [(0, 0, 10, END), (0, 0, 0, 0), (0, 0, 20, END), (0, 0, 0, 0), (0, 0, 0, 0)]
    model = counted(samples(rows))
    assert model.all_successors.rewards[0] == pytest.approx(15 * probabilities(model, 0, 0)[END])


def test_outcomes_that_come_in_runs_are_forgotten():
    model = counted(round_trips([1] * 30 + [2] * 30 + [1] * 5))
    weights = 0.8 ** np.arange(65)  # the latest first
    probability = weights[5:35].sum() / weights.sum()
    assert probabilities(model, 0, 0)[2] == pytest.approx(probability)
    # Only the pair with mixed outcomes is at risk.
    assert model.all_successors.risks == pytest.approx(
        [0.2 * 2 * probability * (1 - probability), 0, 0, 0, 0, 0]
    )


def test_a_sorted_table_is_not_taken_for_runs():
    model = counted(samples([(0, 0, 0, 1)] * 30 + [(0, 0, 0, 2)] * 30))
    assert probabilities(model, 0, 0) == {1: 0.5, 2: 0.5}


def test_probabilities_approach_a_toy_text_table():
    env, rng, rows = gym.make("FrozenLake-v1", success_rate=0.6), np.random.default_rng(0), []
    state, _ = env.reset(seed=0)
    for action in rng.integers(4, size=10_000).tolist():
        reached, reward, ended, cut, _ = env.step(action)
        rows.append((state, action, reward, END if ended else reached))
        state = env.reset()[0] if ended or cut else reached
    model = counted(samples(rows), layout(n_actions=4))
    assert not model.all_successors.risks.any() and len(model.seen.observations) == 11
    for (row, action), visits in np.ndenumerate(model.visits):
        state = int(model.seen.observations[row, 0])
        errors = probabilities(model, state, action)
        for probability, reached, _, ended in env.unwrapped.P[state][action]:
            label = END if ended else reached
            errors[label] = errors.get(label, 0) - probability
        # Four standard errors, each at most 0.5 / √n.
        assert max(map(abs, errors.values())) < 2 / np.sqrt(visits)


def test_adding_row_by_row_counts_as_adding_at_once():
    rng = np.random.default_rng(0)
    data = samples(rng.integers([0, 0, -3, END], [40, 2, 3, 5], (300, 4)))
    whole, grown = Tally(layout(), data, Counts()), Tally(layout(), data[:0], Counts())
    for row in range(len(data)):
        grown.add(data[row : row + 1])
    assert whole.states == grown.states
    assert np.array_equal(whole.pairs, grown.pairs) and np.array_equal(whole.edges, grown.edges)


def test_a_mask_that_forbids_wins_over_one_that_allows_all():
    rows = [(0, 0, 0, 1), (1, 1, 0, 0), (0, 0, 0, 2), (2, 0, 0, END)]
    masks, next_masks = [[1, 0], [0, 1], [1, 1], [1, 1]], [[1, 1], [1, 1], [0, 0], [0, 1]]
    model = counted(samples(rows, masks, next_masks))
    assert model.allowed.tolist() == [[True, False], [False, True], [True, True]]


def test_an_unseen_observation_is_read_as_the_nearest_seen():
    model = counted(samples([(0, 0, 1, 10), (10, 0, 2, 0)]), layout(categorical=False))
    assert model.seen.locate(np.array([[-0.0], [3.0], [8.0]])).tolist() == [0, 0, 1]
    assert [model.novelty(np.array([x])) for x in (-0.0, 3.0, 10.0)] == [0, 1, 0]


def training_return(agent, episodes):
    return np.mean([episode["r"] for episode in agent.ep_info_buffer[-episodes:]])


def test_the_cliff_is_learned_and_then_walked_without_falls():
    agent = PrototypeLSPI("CliffWalking-v1", seed=0).learn(900)
    assert expected_return(agent, gym.make("CliffWalking-v1"), 200) == -13
    assert training_return(agent, 10) == -13


def test_a_slippery_lake_is_learned_and_exploited():
    agent = PrototypeLSPI("FrozenLake-v1", seed=0).learn(4500)
    # The best policy scores 0.74 and a random one 0.014.
    assert expected_return(agent, gym.make("FrozenLake-v1"), 100) > 0.7
    assert training_return(agent, 40) > 0.45


def test_the_taxi_is_learned_without_a_forbidden_action():
    agent = PrototypeLSPI("Taxi-v4", seed=0).learn(4000)
    assert expected_return(agent, gym.make("Taxi-v4"), 200) > 7.5
    assert agent.transitions().rewards.min() == -1  # a forbidden pick-up or drop-off costs 10


def test_the_rewards_unit_changes_no_step():
    def actions(unit):
        env = TransformReward(gym.make("CliffWalkingSlippery-v1"), lambda reward: unit * reward)
        return PrototypeLSPI(env, seed=0).learn(400).transitions().actions

    assert np.array_equal(actions(1.0), actions(1024.0))


class Bandit(gym.Env):
    observation_space, action_space = Discrete(1), Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, float(self.np_random.random() < [0.3, 0.3, 0.7, 0.3][action]), True, False, {}


@pytest.mark.parametrize("seed", range(3))
def test_an_unlucky_first_reward_does_not_hide_the_best_arm(seed):
    agent = PrototypeLSPI(Bandit(), seed=seed).learn(1000)
    assert agent.predict(0)[0] == 2
    assert np.mean(agent.transitions().actions[-300:] == 2) > 0.6


class Doors(gym.Env):
    """One of two doors leads to a reward, and after `change` steps it is the other."""

    observation_space, action_space = Discrete(3), Discrete(2)

    def __init__(self, change):
        self.left = change

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.room = 0
        return 0, {}

    def step(self, action):
        self.left -= 1
        if self.room:
            return 0, float(self.room == 1), True, False, {}
        self.room = 1 if action == (self.left < 0) else 2
        return self.room, 0.0, False, False, {}


def test_a_changed_world_is_learned_again_before_new_counts_outnumber_the_old():
    agent = PrototypeLSPI(Doors(change=600), seed=0).learn(600)
    assert agent.predict(0)[0] == 0
    assert agent.learn(200, reset_num_timesteps=False).predict(0)[0] == 1


def test_a_partial_view_does_not_trap_the_policy_in_a_loop():
    wrappers = pytest.importorskip("minigrid.wrappers")
    env = wrappers.ImgObsWrapper(gym.make("MiniGrid-DoorKey-5x5-v0"))
    agent = PrototypeLSPI(env, seed=0).learn(8000)
    assert (
        run_episodes(agent, [env], range(20), max_steps=250, use_masks=False).returns.mean() > 0.9
    )

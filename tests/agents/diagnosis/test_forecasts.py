"""Held-out scores, against values worked out by hand."""

import numpy as np
import pytest
from gymnasium.spaces import Discrete

from protorefine import PrototypeLSPI, Transitions
from protorefine.agents.diagnosis.forecasts import held_out_scores, multi_step_error
from protorefine.data.paths import whole_episodes
from protorefine.data.samples import Samples
from protorefine.models.world_model import Prediction


def samples(before, after, starts=(0,), terminated=(), reward=1.0):
    rows, no_masks = np.arange(len(before)), np.zeros((len(before), 0), bool)
    before, after = (np.array(part, float)[:, None] for part in (before, after))
    flags = np.isin(rows, terminated), rows < 0, np.isin(rows, starts)
    return Samples(before, 0 * before, reward + 0.0 * rows, after, *flags, no_masks, no_masks)


def counted(before, after):
    agent = PrototypeLSPI(observation_space=Discrete(2), action_space=Discrete(1), gamma=0.5)
    zeros = np.zeros(len(before), int)
    return agent.fit(Transitions(before, zeros, zeros + 1.0, after, zeros > 0))._learner.state.fit


def test_interleaved_episodes_are_told_apart():
    steps = samples([0, 10, 1, 11, 0, 12], [1, 11, 2, 12, 1, 13], (0, 1, 4), terminated=(2, 5))
    assert whole_episodes(steps) == [[0, 2], [1, 3, 5]]


def test_errors_add_up_over_ten_steps():
    class Shrinking:
        def predict(self, steps):
            return Prediction(0.9 * steps.observations + 1, steps.rewards, np.ones(len(steps)))

        def embed(self, observations):
            return observations

    error = multi_step_error(Shrinking(), samples(range(10), range(1, 11)))
    assert error == pytest.approx((10 - sum(0.9**k for k in range(10))) / 10)


def test_on_counts_the_error_is_the_probability_of_ending_elsewhere():
    model = counted([0, 0, 0, 0, 1] * 10, [0, 0, 0, 1, 1] * 10).model  # state 1 is never left
    staying = samples([0] * 12, [0] * 12)
    probability = model.likelihoods(staying).mean()
    assert 0.6 < probability < 0.8
    assert multi_step_error(model, staying) == pytest.approx(1 - probability**10)


def test_predicted_and_realised_returns():
    fit = counted([0] * 50, [0] * 50)  # worth 1 / (1 - 0.5)
    # Rewards of 4: an episode of two steps, then one step after which the value 2 stands in.
    unseen = samples([0] * 3, [0] * 3, starts=(0, 2), terminated=(1,), reward=4.0)
    scores = held_out_scores(fit, unseen, 0.5)
    assert scores["predicted_return"] == pytest.approx(2, abs=0.01)
    assert scores["realised_return"] == pytest.approx((6 + 4 + 5) / 3, abs=0.01)

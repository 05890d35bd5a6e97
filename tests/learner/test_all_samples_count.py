"""Rare failures, glitches, passing faults and finite horizons, each with its right answer."""

from dataclasses import replace

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from plants import Integrator
from small_networks import SMALL_NETWORKS

from protorefine import PrototypeLSPI, Transitions
from protorefine.data.samples import Layout, Samples
from protorefine.learner.changes import Regimes
from protorefine.learner.training_data import at_horizon
from protorefine.models.goals.relabelling import arrivals
from protorefine.models.kernel.regression import _least_squared_error
from protorefine.models.normaliser import Normaliser
from protorefine.models.outliers import rewards_without_glitch, saturation_limits, without_spikes

pytestmark = pytest.mark.filterwarnings("ignore:At (step|index)")

LINE = Layout(np.full(1, -np.inf), np.full(1, np.inf), np.zeros(1, bool), False, n_actions=2)


def path(values, rewards=0.0, length=None):
    """Episodes through the rows of `values`, each cut after `length` steps."""
    values = np.atleast_2d(values).astype(float)
    before, after = values[:, :-1].reshape(-1, 1), values[:, 1:].reshape(-1, 1)
    count, ages = len(before), np.arange(len(before)) % (length or values.shape[1] - 1)
    flags = np.zeros(count, bool), ages == ages.max(), ages == 0
    masks = np.zeros((count, 0), bool)
    return Samples(before, 0 * before, np.zeros(count) + rewards, after, *flags, masks, masks)


@pytest.mark.parametrize(
    ("model", "terminates"), [("auto", True), ("auto", False), ("network", False)]
)
def test_a_rare_failure_with_a_huge_reading_is_avoided(model, terminates):
    # Action 1 pays 2 for action 0's 1, but one time in 40 it costs 200: its mean is below -3.
    rng = np.random.default_rng(0)
    actions, before = rng.integers(2, size=2000), rng.uniform(0.9, 1.1, (2000, 1))
    failed = (actions == 1) & (rng.random(2000) < 1 / 40)
    after = np.where(failed[:, None], 500, rng.uniform(0.9, 1.1, (2000, 1)))
    data = Transitions(
        before, actions, np.where(failed, -200, 1 + actions), after, failed & terminates
    )
    spaces = {"observation_space": Box(0, 1000, (1,)), "action_space": Discrete(2)}
    settings = {"gamma": 0.9, "n_prototypes": 2, "model": model, **SMALL_NETWORKS}
    if model == "network":  # Each further fit, of which the guard makes four, takes seconds.
        settings |= {"offline.guard": False, "network.schedule.repeats": 2}
    agent = PrototypeLSPI(**spaces, seed=0, **settings)
    assert agent.fit(data).predict(before[:200])[0].mean() < 0.1


def test_an_outlier_saturates_outside_the_other_values_and_sets_no_scale():
    values = np.append(np.linspace(0, 1, 200), 1e6)[:, None]
    normaliser = Normaliser.fit(LINE, values)
    assert normaliser.scale == pytest.approx(values[:-1].std(), rel=0.05)
    read = normaliser.restore(normaliser(np.array([[1.0], [1e6], [1e9], [-5.0]])), LINE)
    assert read[:, 0] == pytest.approx([1, 1.25, 1.25, -5])


@pytest.mark.parametrize(
    ("readings", "cost", "counted"), [([70], 1e6, 1), ([70], 200, 200), ([70, 150], 1e6, 1e6)]
)
def test_only_a_lone_readings_absurd_reward_is_part_of_the_glitch(readings, cost, counted):
    values = np.linspace(0, 1, 201)
    values[readings] = 1e6
    samples = path(values, np.where(values[1:] > 1, -cost, -values[1:]))
    limits = saturation_limits(LINE, samples.next_observations)
    assert rewards_without_glitch(samples, limits).min() == -counted
    fatal = replace(samples, terminated=values[1:] > 1)
    assert rewards_without_glitch(fatal, limits).min() == -cost


def test_a_spike_takes_the_reading_before_it_and_a_lasting_outlier_stays():
    values = np.linspace(0, 1, 401)
    for rows, expected in [([70], [values[69]]), ([70, 71, 72], [1e6] * 3)]:
        samples = path(np.where(np.isin(np.arange(401), rows), 1e6, values))
        found = without_spikes(samples, saturation_limits(LINE, samples.next_observations))
        assert found.observations[rows, 0].tolist() == expected
        assert np.array_equal(found.observations[1:], found.next_observations[:-1])


def test_a_clock_or_a_countdown_ends_the_horizon_and_a_drift_does_not():
    clock = np.tile(np.arange(11), (4, 1))
    for values in (clock, 10 - clock):
        assert at_horizon(LINE, path(values)).nonzero()[0].tolist() == [9, 19, 29, 39]
    walks = np.random.default_rng(0).normal(1, 1, (30, 11)).cumsum(axis=1)
    assert not at_horizon(LINE, path(walks)).any()
    assert not at_horizon(LINE, path(np.ones((4, 11)))).any()
    assert not at_horizon(LINE, path(np.tile(0.9 ** np.arange(11), (4, 1)))).any()


def test_numbered_states_that_are_only_ever_last_end_the_horizon():
    counted, values = replace(LINE, discrete=True), np.tile([7, 0, 9, 4], (6, 1))
    assert at_horizon(counted, path(values)).sum() == 6
    values[:, 1] = 4
    assert not at_horizon(counted, path(values)).any()


def test_a_finite_horizon_has_the_values_of_its_remaining_steps():
    clock = np.tile(np.arange(6.0), (30, 1))[..., None]
    before, after = clock[:, :-1].reshape(-1, 1), clock[:, 1:].reshape(-1, 1)
    actions = np.random.default_rng(0).integers(2, size=150)
    data = Transitions(before, actions, np.ones(150), after, np.zeros(150, bool), after[:, 0] == 5)
    agent = PrototypeLSPI(observation_space=Box(0, 5, (1,)), action_space=Discrete(2), gamma=0.9)
    values = agent.fit(data).q_values(before[:5]).max(axis=1)
    assert values == pytest.approx((1 - 0.9 ** np.arange(5, 0, -1)) / 0.1, abs=0.2)
    assert not agent.transitions().terminated.any()


def test_the_end_of_the_horizon_is_no_failure_and_no_arrival():
    samples = path(np.tile(np.arange(11), (4, 1)), np.tile(np.arange(10), 4))
    ended = replace(samples, terminated=at_horizon(LINE, samples))
    assert ended.finite_horizon and not arrivals(ended).any()
    natural = replace(ended, truncated=samples.terminated)
    assert not natural.finite_horizon and arrivals(natural).sum() == 4


def test_forgetting_rewards_believes_a_suspected_change_of_dynamics():
    regimes = Regimes().then(600, "dynamics").with_new_rewards(700)
    assert regimes.at(np.array([0, 650, 700])).tolist() == ["dynamics", "rewards", ""]


def test_a_change_late_in_a_long_run_is_followed_at_the_first_fit():
    def log(count, best):
        states, actions = rng.integers(3, size=(2, count))
        return Transitions(states, actions, 1.0 * (actions == best), states, np.zeros(count, bool))

    rng = np.random.default_rng(0)
    agent = PrototypeLSPI(observation_space=Discrete(3), action_space=Discrete(3), gamma=0.5)
    with pytest.warns(UserWarning, match="The rewards have changed: from about sample 20,0"):
        agent.fit(log(20_000, 0)).fit(log(3000, 2))
    assert agent.predict(np.arange(3))[0].tolist() == [2, 2, 2]


@pytest.mark.filterwarnings("ignore:From about sample")
def test_a_passing_fault_costs_nothing_and_a_lasting_one_can_be_undone(tmp_path):
    def run(gain, steps):
        env.gain = gain
        agent.learn(steps, reset_num_timesteps=False)
        return agent._learner.state.regimes

    agent = PrototypeLSPI(env := Integrator(), seed=0, n_prototypes=2).learn(600)
    assert run(-0.1, 100).differs == ("", "dynamics") and Integrator().regret(agent) < 2
    assert "unless this lasts" in " ".join(agent.diagnose())
    assert run(0.1, 150).differs == ("", "dynamics", "") and Integrator().regret(agent) < 2
    assert "unless this lasts" not in " ".join(agent.diagnose())

    with pytest.warns(UserWarning, match="The dynamics have changed"):
        assert run(-0.1, 500).at(np.array([0, 800, 1300])).tolist() == ["dynamics", "dynamics", ""]
    agent.save(tmp_path / "agent")
    agent = PrototypeLSPI.load(tmp_path / "agent", env)
    with pytest.warns(UserWarning, match="The dynamics have changed"):
        assert run(0.1, 300).at(np.array([0, 1300])).tolist() == ["", "dynamics"]
    assert Integrator().regret(agent) < 2 and len(agent.transitions()) == 1650


def test_many_samples_can_raise_the_rewards_ridge_but_one_far_sample_cannot():
    # Each column holds one ridge's residuals, and the second has the smaller squared error.
    one_far, many = np.ones((100, 2)), np.ones((100, 2))
    one_far[0] = 100, 50
    one_far[1:, 1] = 1.1
    many[:10] = 10, 9
    assert (_least_squared_error(one_far), _least_squared_error(many)) == (0, 1)

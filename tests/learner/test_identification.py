"""A log that identifies the plant yields a controller, and a confounded one yields no claim."""

import importlib
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from protorefine import PrototypeLSPI, Transitions

LINE = Box(-np.inf, np.inf, (1,), np.float64)


@pytest.fixture
def tank(monkeypatch):
    """The script that logs a tank under each behaviour policy, and knows the true gain."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts")
    return importlib.import_module("benchmark_gain")


def fitted(data, action_space, **settings):
    space = Box(-np.inf, np.inf, data.observations.shape[1:], np.float64)
    spaces = {"observation_space": space, "action_space": action_space}
    sizes = {"max_states": 64, "n_prototypes": 2}
    return PrototypeLSPI(**spaces, **sizes, gamma=0.9, seed=0, **settings).fit(data)


@pytest.mark.parametrize(
    ("behaviour", "form"),
    [("step test", "finite"), ("step test", "counts"), ("square wave", "counts")],
)
def test_a_schedule_gives_a_controller_and_its_gain(tank, behaviour, form):
    found = tank.outcome(behaviour, form, seed=0)
    assert found.step == 1 and found.truth > 5
    assert abs(found.gain - found.truth) < 2 * found.error


def test_one_long_step_test_of_a_plant_with_a_hidden_lag_gives_a_controller():
    # The oven follows the power, and the probe follows the oven. A power of 0.6 holds the target.
    rng, oven, probe, seen = np.random.default_rng(0), 0.0, 0.0, [0.0]
    powers = rng.uniform(0, 1, (16, 1)).repeat(25, axis=0)
    for (power,) in powers:
        oven, probe = oven + 0.1 * (100 * power - oven), probe + 0.5 * (oven - probe)
        seen.append(probe + rng.normal(0, 0.1))
    seen = np.array(seen)[:, None]
    data = Transitions(seen[:-1], powers, -abs(seen[1:, 0] - 60), seen[1:], np.zeros(400, bool))
    agent, oven, probe, misses = fitted(data, Box(0, 1, (1,), np.float64)), 0.0, 0.0, []
    state = None
    for _ in range(60):
        (power,), state = agent.predict([probe], state)
        oven, probe = oven + 0.1 * (100 * power - oven), probe + 0.5 * (oven - probe)
        misses.append(abs(probe - 60))
    assert agent.last_fit.log.step == 1 and np.mean(misses[20:]) < -0.3 * data.rewards.mean()


@pytest.mark.parametrize(
    ("behaviour", "form"),
    [
        ("operator, fast demand", "continuous"),
        ("operator, half the demand", "continuous"),
        ("operator, slow demand", "finite"),
        ("operator, slow demand", "counts"),
    ],
)
def test_an_operator_who_answers_a_hidden_demand_is_kept_to_with_no_claim(
    tank, tmp_path, behaviour, form
):
    agent = tank.fitted(behaviour, form, seed=0)
    agent.save(tmp_path / "agent")
    report = agent.last_fit.log
    assert report.step == 0 and np.isnan([report.gain, report.gain_error]).all()
    assert "cannot tell the gain" in str(report) and "nan" not in str(report)
    # In the model, shutting the valve for good saves its cost and does no harm.
    assert agent.predict(np.linspace(-0.75, 0, 4)[:, None])[0].mean() > -0.5
    loaded = PrototypeLSPI.load(tmp_path / "agent")
    assert loaded.last_fit == agent.last_fit
    with pytest.raises(ValueError, match="cannot tell any policy's value"):
        loaded.policy_value(agent)


def log_of_a_level(pay, model, seed):
    """A level that wanders alike whatever the valve does, and the agent that is fitted to it.

    The valve may be random and useless, or an operator may be matching a random demand with it.
    """
    rng, levels = np.random.default_rng(seed), [0.0]
    for _ in range(600):
        levels.append(0.9 * levels[-1] + rng.normal(0, 0.15))
    levels, valves = np.array(levels)[:, None], rng.integers(-1, 2, 600)
    seen = (4 * levels).round() if model == "counts" else levels
    data = Transitions(seen[:-1], valves, pay(levels[1:, 0], valves), seen[1:], valves > 1)
    return fitted(data, Discrete(3, start=-1), model=model), seen


@pytest.mark.parametrize(("model", "seed"), [("kernel", 0), *(("counts", n) for n in range(5))])
def test_actions_that_only_look_random_are_not_given_up_at_a_set_point(model, seed):
    agent, seen = log_of_a_level(lambda level, valve: -(level**2) - 0.3 * valve, model, seed)
    # If the valve answers a demand, any lasting change of its mean drains or floods the tank.
    assert abs(agent.predict(seen)[0].mean()) < 0.1
    assert agent.last_fit.log.step == 0 and agent.last_fit.log.doubt


@pytest.mark.parametrize("seed", range(5))
def test_random_actions_are_believed_where_a_drift_would_cost_nothing(seed):
    agent, seen = log_of_a_level(lambda level, valve: level - valve, "counts", seed)
    assert agent.predict(seen)[0].mean() < -0.9


def test_an_integral_that_follows_a_hidden_load_gets_no_gain_and_a_plain_one_does(tank):
    found = tank.outcome("PI, hidden load", "continuous", seed=0)
    assert np.isnan(found.gain) and found.step == 0
    found = tank.outcome("PI", "continuous", seed=0)
    assert abs(found.gain - found.truth) < 2 * found.error < 1


def test_a_noisy_rule_is_improved_on_where_no_action_can_move_the_state():
    # A price wanders by itself. Selling pays the price, and the rule sells at the wrong times.
    rng, prices = np.random.default_rng(0), [0]
    for _ in range(1000):
        prices.append(np.clip(prices[-1] + rng.integers(-1, 2), -3, 3))
    prices = np.array(prices, float)[:, None]
    sells = (prices[:-1, 0] < 0) ^ (rng.random(1000) < 0.2)
    data = Transitions(prices[:-1], 1 * sells, sells * prices[:-1, 0], prices[1:], 0 * sells > 0)
    agent = fitted(data, Discrete(2), model="counts")
    assert agent.predict(np.array([[-2.0], [2.0]]))[0].tolist() == [0, 1]
    assert agent.last_fit.log.gain > 2 * agent.last_fit.log.gain_error


def test_the_gain_is_over_episodes_as_long_as_the_logs():
    # Action 1 pays 1 and is taken half of the time, in episodes that are cut after three steps.
    actions, seen = np.random.default_rng(0).permutation(600) % 2, np.zeros((600, 1))
    data = Transitions(seen, actions, 1.0 * actions, seen, actions < 0, np.arange(600) % 3 == 2)
    report = fitted(data, Discrete(2), model="counts").last_fit.log
    assert report.gain == pytest.approx(0.5 * (1 + 0.9 + 0.81), rel=0.05)

"""Each reference controller, against an answer found in another way."""

import functools
import itertools

import gymnasium as gym
import numpy as np
import pytest
from scipy import integrate, optimize, stats

from protorefine.envs.families.base import reference_returns
from protorefine.experiments.benchmark.tasks import select

FAMILIES = [entry for entry in select(["families"]) if entry.numbered]


def make(name, **options):
    return gym.make(f"protorefine/{name}-v0", **options).unwrapped


def mean_return(env, act, episodes):
    """Of another controller, on the episodes that `reference_returns` would play."""
    env.reference_action = act
    returns = reference_returns(env, range(episodes))
    del env.reference_action
    return np.mean(returns)


@pytest.mark.parametrize("entry", FAMILIES, ids=lambda entry: entry.name)
def test_the_number_decides_the_task(entry):
    def trace(task):
        env = entry.env.make(task=task)
        env.action_space.seed(0)
        return str([(env.reset(seed=i), env.step(env.action_space.sample())) for i in range(9)])

    assert trace(3) == trace(3) != trace(4)
    assert entry.env.make().unwrapped.episodes == entry.episodes


@pytest.mark.parametrize("task", [-1, 1.5, "3", True])
def test_a_bad_number_is_refused(task):
    with pytest.raises(ValueError, match="task must be a whole number"):
        make("Process", task=task)


@pytest.mark.parametrize("action", [[np.nan], [1, 2], 5.0])
def test_a_bad_action_is_refused(action):
    with pytest.raises(ValueError, match=r"finite numbers of shape \(1,\)"):
        make("Process").step(action)


@pytest.mark.parametrize("name", ["Regulator", "Tracking"])
def test_the_lqr_gain_is_the_limit_of_backward_induction(name):
    env = make(name, task=1)
    a, b = env.dynamics, env.inputs
    q = np.eye(len(a)) if name == "Regulator" else np.outer(*[[1, 0, -1, 0]] * 2)
    value = 0 * a
    for _ in range(2000):
        gain = np.linalg.inv(env.effort * np.eye(b.shape[1]) + b.T @ value @ b) @ b.T @ value @ a
        value = q + env.effort * gain.T @ gain + (a - b @ gain).T @ value @ (a - b @ gain)
    env.reset(seed=0)
    state = env.state = env.state / 10  # small enough that no action is clipped
    action = env.reference_action()
    np.testing.assert_allclose(action, -gain @ state, atol=1e-6)
    assert -env.step(action)[1] == pytest.approx(state @ q @ state + env.effort * action @ action)


def test_the_process_waits_for_its_dead_time_and_pi_leaves_no_offset():
    env, outputs = make("Process", task=1), []
    for valve in (0.0, 100.0):
        env.reset(seed=0)
        outputs.append([env.step([valve])[0][0] for _ in range(10)])
    assert np.equal(*outputs).sum() == env.dead_time > 0
    env.tuning = 2, 18
    env.reset(seed=0)
    for _ in range(300):
        env.step(env.reference_action())
    assert env.output == pytest.approx(env.set_point, abs=0.2 * env.gain)


def test_the_tuned_base_stock_is_the_newsvendors():
    env = make("Stock", task=1)
    demand = stats.poisson((env.lead_time + 1) * env.demand)
    assert abs(env.tuning - demand.ppf(env.penalty / (env.penalty + 1))) <= 1


def test_the_deadlines_values_are_those_of_plain_recursion():
    env = make("Deadline", task=2)
    probabilities = stats.poisson.pmf(np.arange(60), env.demands[:, None])

    @functools.cache
    def value(days, left):
        return days and max(
            sum(
                p * (price * min(asked, left) + value(days - 1, max(left - asked, 0)))
                for asked, p in enumerate(row)
            )
            for price, row in zip(env.PRICES, probabilities, strict=True)
        )

    assert env.q_values[-4, 9].max() == pytest.approx(value(4, 9))


def test_with_steady_prices_storage_earns_what_a_linear_programme_does():
    env = make("Storage", task=1)
    env.spread, env.shock = 1e-6, 1e-6
    env.reset(seed=0)
    earned = sum([env.step(env.reference_action())[1] for _ in range(72)][48:])
    # The variables are a day's purchases, its sales, and the charge in which it starts and ends.
    running = np.tril(np.ones((24, 24)))
    charges = np.hstack([running, -running, np.ones((24, 1))])
    best = optimize.linprog(
        [*env.daily_prices, *(-env.efficiency * env.daily_prices), 0],
        A_ub=np.vstack([charges, -charges]),
        b_ub=[env.capacity] * 24 + [0] * 24,
        A_eq=[[1] * 24 + [-1] * 24 + [0]],
        b_eq=[0],
        bounds=[(0, 1)] * 48 + [(0, None)],
    )
    assert earned == pytest.approx(-best.fun, rel=1e-4) and earned > 0


def test_storage_beats_every_pair_of_price_thresholds():
    env = make("Storage", task=1)

    def thresholds(low, high):
        return mean_return(env, lambda: 1 + int(env.price < low) - int(env.price > high), 8)

    rules = itertools.starmap(thresholds, itertools.product((35, 40, 45), (50, 55, 60)))
    assert np.mean(reference_returns(env, range(8))) > max(rules)


def test_upkeep_fails_as_often_as_its_wear_says():
    env, failures = make("Upkeep"), 0
    env.reset(seed=0)
    for _ in range(3000):
        env.wear = 1.2
        failures += env.step(0)[1] < 0
    assert failures / 3000 == pytest.approx(0.1 * 1.2**4, abs=0.025)
    env.tuning, env.wear = 0.5, 0.6
    assert env.step(env.reference_action())[1] == -5 and env.wear == 0


def test_the_disguised_pole_is_balanced():
    assert reference_returns(make("Disguised", task=2), range(2)) == [500, 500]


def test_the_reactor_runs_away_unless_it_is_controlled():
    env = make("Reactor", task=1)
    env.reset(seed=0)
    env.set_point = 3.0
    for _ in range(40):
        env.step(env.reference_action())
    errors = [env.step(env.reference_action())[1] for _ in range(200)]
    # No controller can undo the noise of the last step, whose mean size is σ √(2 / π).
    assert -np.mean(errors) < 1.25 * 0.03 * np.sqrt(2 / np.pi)
    start, coolant = (env.conversion, env.temperature), env.reference_action()[0]
    held = integrate.solve_ivp(lambda _, state: env.rates(*state, coolant), (0, 20), start)
    assert np.abs(held.y[1] - 3).max() > 1


def test_no_dose_beats_the_reference():
    env = make("Dosing", task=1)
    best = np.mean(reference_returns(env, range(300)))
    # A Gaussian bell of width w, seen through noise of w / 4, peaks at 1 / √(1 + 1/16).
    assert best == pytest.approx(1 / np.sqrt(1 + 1 / 16), abs=0.01)
    for shift in (-2, 2):
        rewards = []
        for seed in range(300):
            env.reset(seed=seed)
            rewards.append(env.step(env.reference_action() + shift)[1])
        assert np.mean(rewards) < best


def test_the_way_round_a_disc_is_as_short_as_geometry_allows():
    env = make("Obstacles")
    env.centres, env.radii = np.zeros((1, 2)), np.array([0.3])
    env.reset(seed=0)
    env.position, env.goal = np.float32([[-0.8, 0], [0.8, 0]])
    rewards = []
    for _ in range(30):
        observation, reward, *_, info = env.step(env.reference_action())
        assert np.linalg.norm(env.position) > 0.3 - 1e-6
        assert reward == env.compute_reward(observation["achieved_goal"], env.goal, info)
        rewards.append(reward)
    # The detour is on the other axis, so it is free: 1.45 to cover at 0.1 a step.
    assert sum(rewards) == -14 and info["is_success"]


@pytest.mark.parametrize("name", ["Inventory", "Tanks", "Reach", "Thermostat", "Perishables"])
def test_a_fixed_tasks_rule_is_far_better_than_random_actions(name):
    env = gym.make(f"protorefine/{name}-v0")
    env.action_space.seed(0)
    ruled = np.mean(reference_returns(env, range(3)))
    assert ruled > mean_return(env, env.action_space.sample, 3) + 0.2 * abs(ruled)

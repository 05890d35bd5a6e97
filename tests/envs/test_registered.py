import subprocess
import sys
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from scipy.integrate import solve_ivp

from protorefine import FiniteMDP, bisimulation_partition
from protorefine.envs import models, perishables, thermostat
from protorefine.envs.finite import FiniteMDPEnv
from protorefine.envs.inverted_pendulum import advance

IDS = sorted(name for name in gym.registry if name.startswith("protorefine/"))
FINITE = ["ChainWalk", "BoyanChain", "FourRooms", "Garnet", "KnownQuotient", "FiniteMDP"]


def make(name, **kwargs):
    return gym.make(f"protorefine/{name}-v0", **kwargs)


def rollout(env, seed, steps=60):
    env.action_space.seed(0)
    trace = [env.reset(seed=seed)[0]]
    for _ in range(steps):
        observation, reward, terminated, truncated, _ = env.step(env.action_space.sample())
        assert observation in env.observation_space
        trace += [observation, reward, terminated]
        if terminated or truncated:
            trace.append(env.reset()[0])
    return np.hstack([np.hstack([*x.values()]) if isinstance(x, dict) else x for x in trace])


def optimal_q(mdp, sweeps=500):
    values = np.zeros(mdp.n_states)
    for _ in range(sweeps):
        values = mdp.q_values(values).max(axis=1)
    return mdp.q_values(values)


@pytest.mark.parametrize("env_id", IDS)
def test_passes_the_checker(env_id):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        if "Noisy" in env_id:
            # Noise is an unbounded wrapper, and Pendulum's own actions are not in [-1, 1].
            warnings.filterwarnings("ignore", ".*(infinity|unwrapped|symmetric and normalized)")
        if ".families." in gym.spec(env_id).entry_point:
            # Like users' own tasks, these keep their own units, and declare no bounds.
            warnings.filterwarnings("ignore", ".*(infinity|symmetric and normalized)")
        env = gym.make(env_id)
        check_env(env if "Noisy" in env_id else env.unwrapped, skip_render_check="Noisy" in env_id)


@pytest.mark.parametrize("env_id", IDS)
def test_the_seed_alone_decides_the_episodes(env_id):
    used = gym.make(env_id)
    other = rollout(used, seed=2)
    np.testing.assert_array_equal(rollout(used, seed=1), rollout(gym.make(env_id), seed=1))
    assert not np.array_equal(other, rollout(used, seed=1))


@pytest.mark.parametrize("env_id", IDS)
def test_frames_follow_the_state(env_id):
    env = gym.make(env_id, render_mode="rgb_array")
    env.reset(seed=0)
    env.action_space.seed(0)
    frames = {env.render().tobytes()}
    for _ in range(5):
        if env.step(env.action_space.sample())[2]:
            env.reset()
        frames.add(env.render().tobytes())
    assert len(frames) > 1


@pytest.mark.filterwarnings("ignore:.*HumanRendering")
@pytest.mark.parametrize("name", ["FourRooms", "Garnet", "PuddleWorld"])
def test_a_window_opens(name):
    with make(name, render_mode="human") as env:
        env.reset(seed=0)
        assert env.render_mode == "human"


def test_registering_imports_no_environment():
    code = "import sys, protorefine; print([m for m in sys.modules if 'protorefine.' in m])"
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert output.strip() == "['protorefine.envs', 'protorefine.forks']"


@pytest.mark.parametrize("name", FINITE)
def test_the_table_has_the_values_of_the_model(name):
    env = make(name)
    mdp = env.unwrapped.mdp
    read = FiniteMDP.from_env(env, gamma=mdp.gamma)
    np.testing.assert_allclose(mdp.kernel.sum(axis=1), 1)
    np.testing.assert_allclose(optimal_q(read, 50)[: mdp.n_states], optimal_q(mdp, 50), atol=1e-9)


def test_steps_are_drawn_from_the_table():
    env = make("Garnet", n_states=4, n_actions=1).unwrapped
    counts = np.zeros((4, 4))
    state, _ = env.reset(seed=0)
    for _ in range(8000):
        after, reward, *_ = env.step(0)
        assert reward == env.P[state][0][0][2]
        counts[state, after] += 1
        state = after
    visits = counts.sum(axis=1, keepdims=True)
    assert (np.abs(counts / visits - env.mdp.kernel.toarray()) < 2 / np.sqrt(visits)).all()


def test_chain_walk_has_the_published_optimal_policies():
    assert optimal_q(models.chain_walk(4)).argmax(axis=1).tolist() == [1, 1, 0, 0]
    right = np.flatnonzero(optimal_q(models.chain_walk()).argmax(axis=1)) + 1
    assert right.tolist() == [*range(1, 10), *range(26, 42)]


def test_boyan_chain_costs_two_a_state():
    mdp = models.boyan_chain()
    values = np.linalg.solve(np.eye(12) - mdp.kernel.toarray()[1:, 1:], mdp.rewards[1:, 0])
    np.testing.assert_allclose(values, -2 * np.arange(1, 13))
    env = make("BoyanChain").unwrapped
    assert env.reset(seed=0)[0] == 12
    assert env.P[1][0] == [(1.0, 0, -2.0, True)]


@pytest.mark.parametrize("size", [5, 6, 8, 11, 20])
def test_four_rooms_are_all_connected_to_the_goal(size):
    mdp = models.four_rooms(size, success=1, gamma=0.9)
    steps = np.log1p(0.1 * optimal_q(mdp).max(axis=1)) / np.log(0.9)
    assert steps[0] == pytest.approx(2 * (size - 1))
    assert steps.max() < 3 * size


def test_four_rooms_has_the_classic_104_cells():
    assert models.four_rooms().n_states == 104


def test_garnet_successors_are_distinct_and_uniform():
    kernel = models.garnet(5, 2000, 3).kernel
    assert (np.diff(kernel.indptr) == 3).all()
    _, counts = np.unique(kernel.indices.reshape(-1, 3), axis=0, return_counts=True)
    np.testing.assert_allclose(counts, np.full(10, 1000), rtol=0.12)


@pytest.mark.parametrize(
    ("n_states", "n_blocks", "n_actions"), [(7, 1, 2), (9, 9, 1), (503, 12, 3)]
)
def test_the_known_quotient_is_the_coarsest_bisimulation(n_states, n_blocks, n_actions):
    found = bisimulation_partition(models.known_quotient(n_states, n_blocks, n_actions, seed=3))
    assert len(set(found)) == n_blocks
    np.testing.assert_array_equal(found, found[np.arange(n_states) % n_blocks])


def test_a_large_model_is_stepped_without_building_its_table():
    env = make("Garnet", n_states=100_000)
    rollout(env, seed=0)
    assert "P" not in vars(env.unwrapped)


def test_any_mdp_runs_with_its_masks_and_ends_at_its_sink():
    stay, leave = np.eye(2), [[0, 1], [0, 1]]
    allowed = [[False, True], [True, True]]
    mdp = FiniteMDP(np.array([stay, leave]), [[0, -3], [0, 0]], 0.9, allowed=allowed)
    env = make("FiniteMDP", mdp=mdp)
    state, info = env.reset(seed=0)
    assert (state, info["action_mask"].tolist()) == (0, [0, 1])
    assert env.step(1)[:3] == (1, -3, True)


def test_pendulum_follows_the_published_equation():
    def rates(_, state, force):
        angle, speed = state
        top = (
            9.8 * np.sin(angle) - 0.05 * speed**2 * np.sin(2 * angle) - 0.1 * force * np.cos(angle)
        )
        return speed, top / (2 / 3 - 0.1 * np.cos(angle) ** 2)

    for *state, force in np.random.default_rng(0).uniform(-1, 1, (10, 3)) * (1.5, 5, 60):
        exact = solve_ivp(rates, (0, 0.1), state, args=(force,), rtol=1e-10, atol=1e-10).y[:, -1]
        np.testing.assert_allclose(advance(np.array(state), force), exact, atol=1e-3)


def test_pendulum_pays_only_for_falling():
    env = make("InvertedPendulum")
    env.reset(seed=0)
    while not (step := env.step(2))[2]:
        assert step[1] == 0 and abs(step[0][0]) <= np.pi / 2
    assert step[1] == -1 and step[0][0] < -np.pi / 2


@pytest.mark.parametrize(
    ("place", "reward", "terminated"),
    [
        ((0.2, 0.2), -1, False),
        ((0.2, 0.65), -21, False),
        ((0.45, 0.7), -81, False),
        ((0.95, 0.92), -1, True),
    ],
)
def test_puddle_world_rewards(place, reward, terminated):
    env = make("PuddleWorld", noise=0).unwrapped
    env.reset(seed=0)
    env.state = np.array(place)
    assert env.step(0)[1:3] == (pytest.approx(reward), terminated)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("Garnet", {"n_states": 2}, "branching must be at most 2"),
        ("Garnet", {"n_states": 10**9}, "the limit is"),
        ("Garnet", {"n_states": 2.5}, "n_states must be a whole number"),
        ("Garnet", {"gamma": 1}, "gamma"),
        ("FourRooms", {"size": 10**6}, "the limit is"),
        ("FourRooms", {"success": 2}, "probability"),
        ("FourRooms", {"start": 104}, "from 0 to 103"),
        ("ChainWalk", {"rewarded": [50]}, "from 0 to 49"),
        ("KnownQuotient", {"n_states": 3}, "10 or more"),
        ("FiniteMDP", {"start": [0.5, 0.5, 0.5, 0]}, "sum of 1"),
        ("FiniteMDP", {"mdp": "chain"}, "must be a FiniteMDP"),
        ("PuddleWorld", {"noise": -1}, "noise"),
    ],
)
def test_bad_options_are_refused(name, options, message):
    with pytest.raises(ValueError, match=message):
        make(name, **options)


@pytest.mark.parametrize("action", [-1, 2, 0.5, [0]])
def test_bad_actions_are_refused(action):
    with pytest.raises(ValueError, match="from 0 to 1"):
        FiniteMDPEnv(models.chain_walk()).step(action)


def test_the_thermostats_steady_power_holds_the_set_point():
    env = make("Thermostat").unwrapped
    env.reset(seed=0)
    env.state = np.array([15.0, 15, 0, 21])
    rewards = [env.step(thermostat.rule(env.state, gain=0))[1] for _ in range(300)]
    assert rewards[0] == pytest.approx(-6.6, abs=0.1)  # only the leak acts, at first
    assert np.mean(rewards[150:]) > -0.4
    with pytest.raises(ValueError, match="one number from 0 to 1"):
        env.step(np.array([np.nan]))


def test_perishables_sell_the_oldest_first_and_spoil():
    env = make("Perishables").unwrapped
    env.reset(seed=0)
    for old, fresh, expected, left, sold in [(12, 5, 0, 5, 0), (2, 3, 99, 0, 5)]:
        env.state = np.array([old, fresh, expected], float)
        observation, reward, *_ = env.step(4)
        assert (*observation[:2], reward) == (left, 4, 2 * sold - 4)
    assert perishables.rule(np.array([2, 3, 5.0])) == 12 - 5

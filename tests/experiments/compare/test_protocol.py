import itertools
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest

from protorefine import PrototypeLSPI
from protorefine.agents.baselines.fixed import Controller, RandomPolicy
from protorefine.experiments.compare import stopwatch as compare_stopwatch
from protorefine.experiments.compare.holding import checkpoints
from protorefine.experiments.compare.jobs import Job
from protorefine.experiments.compare.plan import Choice, make_task, pair_up
from protorefine.experiments.compare.protocol import run_job
from protorefine.experiments.compare.scoring import Scorer, expected_return
from protorefine.experiments.environments import EnvRecipe

DRIFT = EnvRecipe("Drift-v0", packages=("compare_envs",))


def algorithm_on(env, name, **overrides):
    pairs, impossible = pair_up([make_task(EnvRecipe(env))], [Choice(name, name, overrides)])
    assert not impossible
    return pairs[0][1]


def drift_job(name, steps=130, **overrides):
    task = make_task(DRIFT, episodes=3, final_episodes=4)
    return Job(task, algorithm_on(DRIFT.id, name, **overrides), 0, steps, False)


def test_checkpoints_are_a_quarter_apart_and_end_at_the_budget():
    assert checkpoints(300) == [100, 125, 157, 196, 245, 300]
    assert checkpoints(125) == [100, 125]
    assert checkpoints(7) == [7]


@pytest.mark.parametrize(
    ("recipe", "target", "exact", "limit"),
    [
        (EnvRecipe("CartPole-v1"), 475, False, 500),
        (EnvRecipe("protorefine/NoisyPendulum-v0"), -200, False, 200),
        (EnvRecipe("Taxi-v4"), 7.5, True, 200),
        (EnvRecipe("Taxi-v4", {"fickle_passenger": True}), 7.5, False, 200),
        (EnvRecipe("Taxi-v4", wrappers=["gymnasium.wrappers.NormalizeReward"]), 7.5, False, 200),
        (EnvRecipe("CliffWalking-v1"), -13, True, 200),
        (EnvRecipe("Blackjack-v1"), None, False, 10_000),
    ],
)
def test_how_tasks_are_scored(recipe, target, exact, limit):
    task = make_task(recipe)
    assert (task.target, task.exact, task.max_episode_steps) == (target, exact, limit)


def test_a_step_cap_cannot_outlast_the_time_limit():
    caps = [make_task(EnvRecipe("Taxi-v4"), max_episode_steps=n) for n in (50, 999)]
    assert [task.max_episode_steps for task in caps] == [50, 200]


def test_a_noise_task_inherits_tuned_settings_and_others_are_marked():
    noisy = algorithm_on("protorefine/NoisyCartPole-v0", "ppo")
    assert noisy == algorithm_on("CartPole-v1", "ppo")
    assert (noisy.origin, noisy.settings["clip_range"]) == ("RL Zoo, CartPole-v1", "lin_0.2")
    untuned = algorithm_on("Taxi-v4", "ppo")
    assert (untuned.origin, untuned.settings) == ("untuned, RL Zoo's default", {})


def test_the_zoos_default_entry_serves_where_it_has_no_other():
    assert algorithm_on("Taxi-v4", "ars").settings["policy"] == "LinearPolicy"
    td3 = algorithm_on("Pusher-v5", "td3").settings
    assert (td3["noise_type"], td3["noise_std"]) == ("normal", 0.1)
    assert "n_timesteps" not in td3


@pytest.mark.parametrize(
    ("env", "name", "origin", "starts"),
    [
        ("Hopper-v5", "tqc", "RL Zoo, Hopper-v4, learning_starts=1000", 1000),
        ("Reacher-v5", "crossq", "untuned, RL Zoo's default, learning_starts=1000", 1000),
        ("Reacher-v5", "droq", "untuned, SBX's DroQ, learning_starts=1000", 1000),
        ("Hopper-v5", "sbx_sac", "RL Zoo, Hopper-v4, learning_starts=1000", 1000),
        ("Pendulum-v1", "sbx_sac", "RL Zoo, Pendulum-v1", None),
        ("Pendulum-v1", "td3", "RL Zoo, Pendulum-v1, learning_starts=1000", 1000),
        ("Pendulum-v1", "sac", "RL Zoo, Pendulum-v1", None),
        ("Reacher-v5", "ppo", "RL Zoo, Reacher-v2", None),
    ],
)
def test_peers_take_the_nearest_entry_and_start_learning_early(env, name, origin, starts):
    algorithm = algorithm_on(env, name)
    assert (algorithm.origin, algorithm.settings.get("learning_starts")) == (origin, starts)


@pytest.mark.parametrize("env", ["Pendulum-v1", "MountainCarContinuous-v0", "Reacher-v5"])
def test_sbxs_sac_has_the_settings_of_sb3s(env):
    assert algorithm_on(env, "sbx_sac").settings == algorithm_on(env, "sac").settings


def test_zoo_stands_for_all_that_the_zoo_tunes_on_each_task():
    tasks = [make_task(recipe) for recipe in (EnvRecipe("Acrobot-v1"), DRIFT)]
    pairs, (impossible,) = pair_up(tasks, [Choice(name, name, {}) for name in ("zoo", "ppo")])
    names = sorted(algorithm.label for task, algorithm in pairs if task is tasks[0])
    assert names == ["a2c", "ars", "dqn", "ppo", "ppo_lstm", "qrdqn", "trpo"]
    assert "Drift-v0: the RL Zoo has tuned nothing" in impossible


@pytest.mark.parametrize(
    ("name", "setting", "value"),
    [
        ("tabular", "basis", "tabular"),
        ("no-metric", "learn_metric", False),
        ("no-masks", "use_masks", False),
    ],
)
def test_a_control_differs_from_the_agent_in_one_setting(name, setting, value):
    agent = algorithm_on("Taxi-v4", "protorefine").settings
    assert agent[setting] != value
    assert algorithm_on("Taxi-v4", name).settings == agent | {setting: value}


class TablePolicy:
    def __init__(self, actions):
        self.actions = np.array(actions)

    def predict(self, observations, deterministic):
        return self.actions[observations], None


def test_exact_return_along_the_cliff():
    # Up from the start, right along the third row, down at its end: 13 steps at -1.
    actions = [1] * 35 + [2] + [0] * 12
    env = gym.make("CliffWalking-v1")
    assert expected_return(TablePolicy(actions), env, 200) == -13
    assert expected_return(TablePolicy(actions), env, 5) == -5


def test_exact_return_agrees_with_sampling_on_the_slippery_lake():
    policy = TablePolicy([0, 3, 3, 3, 0, 0, 0, 0, 3, 1, 0, 0, 0, 2, 1, 0])
    task = make_task(EnvRecipe("FrozenLake-v1"), episodes=400, max_episode_steps=25)
    exact = Scorer(task).checkpoint(policy)
    sampled = Scorer(replace(task, exact=False)).checkpoint(policy)
    assert exact == pytest.approx(sampled, abs=3 * np.sqrt(sampled * (1 - sampled) / 400))


def test_policies_that_draw_their_actions_are_scored_over_their_draws():
    env = gym.make("CliffWalking-v1")
    # At the start, a step to the right falls off the cliff for 100; the other three cost 1.
    assert expected_return(RandomPolicy(env, 0), env, 1) == pytest.approx(-103 / 4)
    turns = itertools.cycle([0, 1])
    assert expected_return(Controller(lambda _: next(turns), env), env, 1) == -101 / 2


def test_a_controller_sees_one_episode_at_a_time():
    seen = []

    def rule(observation):
        seen.append(observation[0])
        return 1

    task = make_task(DRIFT, episodes=3)
    Scorer(task).checkpoint(Controller(rule, DRIFT.make()))
    # Each push adds 0.2, give or take 0.05.
    assert np.diff(np.reshape(seen, (3, 5))) == pytest.approx(np.full((3, 4), 0.2), abs=0.15)


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize(("obeys", "expected"), [(True, -10), (False, -100)])
def test_only_a_policy_that_learned_with_masks_is_scored_with_them(exact, obeys, expected):
    class MovesIfMasked:
        """A move costs 1, and dropping off nobody costs 10."""

        use_masks = obeys

        def predict(self, observations, deterministic, action_masks=None):
            if action_masks is None:
                return np.full(len(observations), 5), None
            return action_masks[:, :4].argmax(axis=1), None

    task = make_task(EnvRecipe("Taxi-v4"), episodes=2, max_episode_steps=10)
    assert Scorer(replace(task, exact=exact)).checkpoint(MovesIfMasked()) == pytest.approx(expected)


def test_checkpoints_share_their_episodes_and_the_final_ones_are_fresh():
    class Still:
        def predict(self, observations, deterministic):
            return np.zeros(len(observations), int), None

    def played(seed):
        env = DRIFT.make()
        env.reset(seed=seed)
        return sum(env.step(0)[1] for _ in range(5))

    scorer = Scorer(make_task(DRIFT, episodes=2, final_episodes=3))
    expected = pytest.approx((played(10_000) + played(10_001)) / 2)
    assert [scorer.checkpoint(Still()), scorer.checkpoint(Still())] == [expected] * 2
    assert scorer.final(Still()) == pytest.approx([played(1_000_000 + i) for i in range(3)])


@pytest.fixture
def clock(monkeypatch):
    """A process time that moves only when told to."""
    now = [0.0]
    fake = type("time", (), {"process_time": staticmethod(lambda: now[0])})
    monkeypatch.setattr(compare_stopwatch, "time", fake)
    return now


@pytest.mark.parametrize(("name", "late"), [("protorefine", 0), ("dqn", 1)])
def test_a_run_is_charged_for_its_training_steps_alone(name, late, clock, monkeypatch):
    job = drift_job(name)
    drift = type(DRIFT.make().unwrapped)
    step = drift.step

    def ticking(env, action):
        clock[0] += 1
        return step(env, action)

    monkeypatch.setattr(drift, "step", ticking)
    result = run_job(job)
    assert result.error is None
    assert result.steps == [100, 125, 130]
    assert result.cpu_seconds == [steps + late for steps in result.steps]
    assert len(result.final_returns) == 4


def test_numbas_compilation_is_not_charged(clock):
    from numba.core.compiler_lock import global_compiler_lock

    stopwatch = compare_stopwatch.Stopwatch()
    with stopwatch.skipping_numba():
        clock[0] += 1
        with global_compiler_lock:
            with global_compiler_lock:
                clock[0] += 10
            clock[0] += 100
        clock[0] += 2
    assert stopwatch.seconds == 3


def test_every_run_in_a_process_is_charged_for_jaxs_compilation(clock, monkeypatch):
    import jax

    @jax.jit
    def traced(x):
        clock[0] += 10  # Python runs this only while JAX compiles
        return x

    def compiling(agent, *arguments, **options):
        traced(1.0)
        return learn(agent, *arguments, **options)

    job, learn = drift_job("protorefine", steps=20), PrototypeLSPI.learn
    monkeypatch.setattr(PrototypeLSPI, "learn", compiling)
    assert [run_job(job).cpu_seconds for _ in range(2)] == [[10], [10]]


@pytest.mark.parametrize(
    ("stop", "steps"),
    [({"stop_when_held": True}, [100, 125, 157]), ({"max_cpu_seconds": 1e-9}, [100])],
)
def test_a_run_can_stop_once_held_or_out_of_time(stop, steps):
    job = drift_job("ars", steps=10**6)  # which takes no notice of a callback's False
    result = run_job(replace(job, task=replace(job.task, target=-99), **stop))
    assert (result.error, result.steps) == (None, steps)


@pytest.mark.parametrize("name", ["protorefine", "dqn"])
def test_a_run_can_stop_at_the_target(name):
    job = drift_job(name, steps=10**6)
    result = run_job(replace(job, task=replace(job.task, target=-99), stop_at_target=True))
    assert (result.error, result.steps) == (None, [100])


def test_an_off_policy_baseline_relabels_goals(monkeypatch):
    recipe = EnvRecipe("protorefine/Reach-v0")
    small = {"learning_starts": 55, "batch_size": 10, "policy_kwargs": "dict(net_arch=[4])"}
    algorithm = algorithm_on(recipe.id, "sac", buffer_size=200, **small)
    assert "with HER" in algorithm.origin and "HER" not in algorithm_on(recipe.id, "ppo").origin
    reach, shapes = type(recipe.make().unwrapped), set()
    reward = reach.compute_reward

    def noting(env, achieved, *rest):
        shapes.add(achieved.shape)
        return reward(env, achieved, *rest)

    monkeypatch.setattr(reach, "compute_reward", noting)
    result = run_job(Job(make_task(recipe, episodes=2, final_episodes=1), algorithm, 0, 60, False))
    assert result.error is None
    assert (8, 3) in shapes  # four of every five sampled goals are relabelled


def test_a_crash_keeps_the_curve_so_far():
    job = drift_job("dqn")
    broken = replace(job.task, env=replace(DRIFT, id="RaisingDrift-v0"))
    result = run_job(replace(job, task=broken))
    assert (result.steps, result.final_returns) == ([100], [])
    assert "fell off" in result.error

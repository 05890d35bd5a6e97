import ctypes
import platform
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import PackageNotFoundError
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from protorefine.agents.baselines import catalogue, rltools_build
from protorefine.agents.baselines.rltools_sac import Bridge, RLtoolsBaseline
from protorefine.experiments.compare import workers
from protorefine.experiments.compare.jobs import Algorithm, Job
from protorefine.experiments.compare.plan import Choice, make_task, pair_up
from protorefine.experiments.compare.protocol import run_job
from protorefine.experiments.environments import EnvRecipe


class FakeSAC:
    """Drives an environment as RLtools' extension does, with the action 0.5 throughout."""

    def __init__(self, factory, **settings):
        self.settings, self.limit = settings, factory().spec.max_episode_steps

    def set_environment_factory(self, factory):
        self.factory = factory

    def State(self, seed):
        self.env, self.seed, self.steps, self.seen = self.factory(), seed, 0, []
        return self

    def step(self):
        if self.steps % self.limit == 0:
            self.seen.append(self.env.reset()[0].tolist())
        self.env.step(np.float32([0.5]))
        self.steps += 1

    def action(self, observation):
        assert (observation.dtype, observation.ndim) == (np.float32, 1)
        return np.float32([0.5])


@pytest.fixture
def builds(monkeypatch, tmp_path):
    made = []

    def build(factory, **settings):
        made.append(FakeSAC(factory, **settings))
        return made[-1]

    fake = SimpleNamespace(SAC=build, CACHE_PATH=str(tmp_path), __file__="fake")
    monkeypatch.setitem(sys.modules, "rltools", fake)
    monkeypatch.setattr(rltools_build, "_builds", {})
    monkeypatch.setenv("RL_TOOLS_COMPILER", "unused")
    monkeypatch.setenv("MKL_NUM_THREADS", "1")
    return made


def pendulum(limit=5):
    return gym.make("Pendulum-v1", max_episode_steps=limit)


def planned(env, **overrides):
    task = make_task(EnvRecipe(env), episodes=2, final_episodes=2)
    return pair_up([task], [Choice("rltools", "rltools", overrides)])


def test_a_run_compiles_once_and_takes_exactly_its_steps(builds):
    [(task, algorithm)], _ = planned("Pendulum-v1")
    result = run_job(Job(task, algorithm, 7, 200, False))
    [sac] = builds
    assert (result.error, result.steps[-1], sac.steps, sac.seed) == (None, 200, 200, 7)
    assert sac.settings["enable_evaluation"] is False
    assert result.training_returns[0] is None and result.training_returns[-1] < 0
    assert "rltools" in result.machine


def test_only_the_first_episode_is_seeded(builds):
    RLtoolsBaseline({}, pendulum, 3).train([10], lambda _: True)
    env = pendulum()
    assert builds[0].seen == [env.reset(seed=3)[0].tolist(), env.reset()[0].tolist()]


def test_actions_are_rescaled_in_training_and_in_scoring(builds):
    env = pendulum()
    baseline = RLtoolsBaseline({}, lambda: env, 0)
    baseline.train([1, 2], lambda _: False)
    # Half of the way from the middle to the limit of 2.
    assert (env.unwrapped.last_u, builds[0].steps) == (1, 1)
    assert baseline.predict(np.zeros((2, 3)))[0].tolist() == [[1], [1]]


def test_only_a_truncation_before_the_time_limit_terminates():
    early = gym.wrappers.TimeLimit(pendulum(), 2)
    early._cached_spec = pendulum().spec
    for env, expected in [(pendulum(2), [False, False]), (early, [False, True])]:
        bridge = Bridge(env, 0)
        bridge.reset()
        assert [bridge.step(np.zeros(1))[2] for _ in range(2)] == expected


def test_tasks_and_settings_never_share_a_build(builds):
    def wider():
        box = spaces.Box(-9, 9, (2, 3))
        return gym.wrappers.TransformObservation(pendulum(), lambda x: np.stack([x, x]), box)

    runs = [({}, pendulum), ({"GAMMA": 0.9}, pendulum), ({}, lambda: pendulum(-1)), ({}, wider)]
    for seed in range(2):
        for settings, make in runs:
            RLtoolsBaseline(settings, make, seed).train([1], lambda _: True)
    assert len(builds) == len({sac.settings["interface_name"] for sac in builds}) == 4


@pytest.mark.parametrize(
    "settings",
    [
        {"GAMMA": "0.9; int x"},
        {"GAMMA": float("nan")},
        {"ACTOR_HIDDEN_DIM": 1.5},
        {"ACTOR_HIDDEN_DIM": True},
        {"ACTOR_TRAINING_INTERVAL": 0},
        {"SHARED_BATCH": "true"},
        {"ACTOR_ACTIVATION_FUNCTION": "RELU;"},
        {"ACTOR_BATCH_SIZE": 32},
        {"N_WARMUP_STEPS": 5},
    ],
)
def test_bad_values_are_refused_in_the_plan_and_before_the_compiler(builds, settings):
    pairs, [impossible] = planned("Pendulum-v1", **settings)
    assert not pairs and next(iter(settings)) in impossible
    with pytest.raises(ValueError, match="must be"):
        RLtoolsBaseline(settings, pendulum, 0)
    assert not builds


@pytest.mark.parametrize("name", ["interface_name", "STEP_LIMIT", "gamma"])
def test_other_names_are_refused(builds, name):
    with pytest.raises(ValueError, match="Unknown rltools setting"):
        planned("Pendulum-v1", **{name: 1})


def test_locomotion_takes_the_authors_settings_with_an_early_start(builds):
    [(_, algorithm)], _ = planned("Hopper-v5", ACTOR_HIDDEN_DIM=32)
    names = "CRITIC_HIDDEN_DIM", "N_WARMUP_STEPS", "ACTOR_HIDDEN_DIM"
    assert [algorithm.settings[name] for name in names] == [256, 1000, 32]


def test_finite_actions_cannot_run(builds):
    assert "cannot run on CartPole-v1: RLTOOLS needs Box actions" in planned("CartPole-v1")[1][0]


def test_what_is_missing_is_named(monkeypatch):
    monkeypatch.delenv("RL_TOOLS_COMPILER", raising=False)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(ValueError, match=r"needs a C\+\+ compiler"):
        catalogue.require("rltools")

    def missing(name):
        raise PackageNotFoundError(name)

    monkeypatch.setattr(catalogue, "version", missing)
    with pytest.raises(ValueError, match=r"setup'? rltools$|'protorefine\[rltools\]'$"):
        catalogue.require("rltools")


@pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="x86 flags")
def test_floating_point_flags_that_loading_sets_hold_only_while_it_learns(builds, monkeypatch):
    libc, upward, seen = ctypes.CDLL(None), 0x800, []
    monkeypatch.setattr(FakeSAC, "__init__", lambda *_, **__: libc.fesetround(upward) or None)
    monkeypatch.setattr(FakeSAC, "step", lambda _: seen.append(libc.fegetround()))
    RLtoolsBaseline({}, pendulum, 0).train([1], lambda _: seen.append(libc.fegetround()))
    assert (seen, libc.fegetround()) == ([upward, 0], 0)


def test_its_runs_share_a_process_with_no_others(monkeypatch):
    pools = []

    def new_pool():
        pools.append([])
        threads = ThreadPoolExecutor(1)
        return SimpleNamespace(submit=threads.submit, shutdown=lambda **_: threads.shutdown())

    monkeypatch.setattr(workers, "_new_pool", new_pool)
    monkeypatch.setattr(workers, "run_job", lambda job: pools[-1].append(job.algorithm.family))
    names = ["ppo", "sac", "rltools", "rltools", "sac"]
    jobs = [Job(None, Algorithm(name, name, {}, ""), 0, 1, False) for name in names]
    list(workers.run_locally(jobs, 1))
    assert pools == [["ppo", "sac"], ["rltools", "rltools"], ["sac"]]

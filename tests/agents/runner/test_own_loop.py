"""`act` and `observe`, the action that was applied, and fits in the background."""

import gc
import io
import os
import signal
import subprocess
import sys
import threading
import time

import gymnasium as gym
import numpy as np
import psutil
import pytest
from beside import PI, QUICK, Lane, Valve, run, timid
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from protorefine import PrototypeLSPI
from protorefine.learner.learner import Learner

pytestmark = pytest.mark.filterwarnings("error")


def without_env(env, **options):
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
    return PrototypeLSPI(**spaces, **options)


class Limited(gym.Wrapper):
    def step(self, action):
        np.minimum(action, 60, out=action)
        return *self.env.step(action)[:4], {"applied_action": action}


def until_interrupted(agent, count):
    with pytest.raises(ZeroDivisionError):
        agent.learn(10**6, lambda *_: agent.num_timesteps < count or 1 / 0)
    return agent.transitions()


@pytest.mark.parametrize("beside", [False, True])
def test_the_users_loop_takes_the_very_steps_that_learn_takes(beside, short_plans, tmp_path):
    def options():
        return QUICK | {"memory": 1} | ({"baseline": PI(), "max_deviation": 5} if beside else {})

    theirs = until_interrupted(learned := PrototypeLSPI(Valve(), **options()), 120)
    with without_env(Valve, tensorboard_log=None if beside else tmp_path, **options()) as agent:
        run(agent, Valve(), 120)
    assert agent.memory_length == 1 and agent.num_timesteps == 120
    assert agent.ep_info_buffer == learned.ep_info_buffer
    for name in ("observations", "actions", "starts", "truncated"):
        assert np.array_equal(getattr(agent.transitions(), name), getattr(theirs, name))
    if not beside:
        tags = EventAccumulator(str(tmp_path / "PrototypeLSPI_1")).Reload().Tags()["scalars"]
        assert {"rollout/ep_rew_mean", "model/samples"} <= set(tags)


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_learn_keeps_the_action_that_info_says_was_applied(mode):
    env = SyncVectorEnv([lambda: Limited(Valve())] * 2, autoreset_mode=mode) if mode else None
    data = until_interrupted(PrototypeLSPI(env or Limited(Valve()), seed=0), 60)
    assert data.actions.max() == 60
    assert data.next_observations == pytest.approx(data.observations + (data.actions - 50) / 200)


def test_an_applied_action_that_does_not_exist_is_refused_and_earlier_steps_stay():
    class Wrong(gym.Wrapper):
        def step(self, action):
            return *self.env.step(action)[:4], {"applied_action": [None, 150][self.env.steps > 3]}

    with pytest.raises(ValueError, match=r"At step 4 .*applied_action.*150"):
        (agent := PrototypeLSPI(Wrong(Valve()))).learn(10)
    assert len(agent.transitions()) == 3


def test_an_operators_action_is_kept_as_it_was_even_outside_the_band():
    agent = without_env(Valve, baseline=timid, max_deviation=1)
    run(agent, Valve(), 3, limiter=lambda action: np.add(action, 20, out=action))
    agent.observe([0.0], 5.0, -1, [0.1])  # With no call of act, and a bare number.
    data = agent.transitions()
    assert (data.actions - timid(data.observations)).ravel() == pytest.approx(
        [20] * 3 + [-45], 0.06
    )


def test_steps_that_were_only_observed_limit_exploring_as_a_log_does(short_plans):
    agent, env, rng = without_env(Valve(), **QUICK), Valve(), np.random.default_rng(0)
    observation = env.reset(seed=0)[0]
    for _ in range(101):
        reached, reward, *ends, _ = env.step(action := rng.normal(timid(observation)))
        agent.observe(observation, action, reward, reached, *ends)
        observation = env.reset()[0] if any(ends) else reached
    strays = [action - timid(seen) for seen, action, *_ in run(agent, env, 20)]
    assert 0.1 < np.abs(strays).max() < 6


def test_a_plant_that_never_ends_an_episode_has_a_reward_curve(short_plans, tmp_path):
    with without_env(Lane(), tensorboard_log=tmp_path) as agent:
        for step in range(260):
            agent.observe(step % 5, agent.act(step % 5), -2.0, (step + 1) % 5, False, False)
    events = EventAccumulator(str(next(tmp_path.iterdir()))).Reload()
    assert events.Scalars("rollout/step_rew_mean")[-1].value == -2


def test_masks_are_obeyed_and_kept():
    agent = without_env(Lane, seed=0)
    for cell in range(3):
        assert agent.act(cell, action_masks=[cell == 1, cell != 1]) == (cell != 1)
        agent.observe(cell, 1, -1, cell + 1, next_action_masks=[True, False] if cell == 2 else None)
    data = agent.transitions()
    assert data.action_masks.tolist() == [[False, True], [True, True], [False, True]]
    assert data.next_action_masks.tolist() == [[True, False], [False, True], [True, False]]


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (([np.nan], [50], 0, [0]), r"The observation has obs\[0\] = nan"),
        (([0], [50], 0, [np.inf]), "The next observation has"),
        (([[0], [0]], [50], 0, [0]), "not a batch of 2"),
        (([0], [101], 0, [0]), "applied action must be"),
        (([0], None, 0, [0]), "applied action must be"),
        (([0], [50], np.nan, [0]), "reward must be"),
        (([0], [50], [1, 2], [0]), "reward must be"),
        (([0], [50], 0, [0], "no"), "terminated must be True or False"),
        (([0], [50], 0, [0], False, {}), "truncated must be True or False"),
    ],
)
def test_a_bad_step_is_refused_and_changes_nothing(step, message):
    agent = without_env(Valve, baseline=(pi := PI()))
    action = agent.act([0])
    with pytest.raises(ValueError, match=message):
        agent.observe(*step)
    agent.observe([0], action, 0, [1])
    assert len(agent.transitions()) == agent.num_timesteps == 1 and pi.episodes == [[0, 1]]


def test_acting_ahead_of_observing_is_refused():
    agent = without_env(Valve)
    action, _ = agent.act([0]), agent.act([1])
    with pytest.raises(ValueError, match="observe for each step before act"):
        agent.observe([0], action, 0, [1])


def test_ctrl_c_within_observe_leaves_a_whole_step(monkeypatch):
    def interrupted(*arguments, **options):
        signal.raise_signal(signal.SIGINT)
        add(*arguments, **options)

    agent, add = without_env(Valve), Learner.add
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Learner, "add", interrupted)
        agent.observe([0], [50], -1, [1])
    agent.observe([1], [50], -2, [2], truncated=True)
    assert agent.num_timesteps == 2 and agent.ep_info_buffer == [{"r": -3, "l": 2}]


def test_ctrl_c_while_observe_restores_the_handlers_does_not_spoil_the_next_one(monkeypatch):
    def interrupted(number, handler):
        if handler is signal.default_int_handler:
            signal.raise_signal(signal.SIGINT)
        return install(number, handler)

    agent, install = without_env(Valve), signal.signal
    before = install(signal.SIGINT, signal.default_int_handler)
    try:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(signal, "signal", interrupted)
            agent.observe([0], [50], -1, [1])
        agent.observe([1], [50], -1, [2])
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        install(signal.SIGINT, before)


def test_a_plant_may_write_each_reading_into_the_same_array():
    agent, reading = without_env(Valve, baseline=(pi := PI())), np.zeros(1)
    for _ in range(3):
        action = agent.act(reading)
        reading += 1
        agent.observe(reading, action, 0, reading)
    data = agent.transitions()
    assert np.hstack([data.observations, data.next_observations]).tolist() == [
        [0, 1],
        [1, 2],
        [2, 3],
    ]
    assert pi.episodes == [[0, 1, 2, 3]]


def test_a_reset_that_clears_the_applied_action_does_not_change_the_last_step():
    class Clearing(gym.Wrapper):
        applied = np.zeros(1)

        def reset(self, **options):
            self.applied[:] = 0
            return self.env.reset(**options)

        def step(self, action):
            self.applied[:] = 40
            return *self.env.step(self.applied)[:4], {"applied_action": self.applied}

    data = until_interrupted(PrototypeLSPI(Clearing(Valve()), seed=0), 26)
    assert data.truncated.any() and data.actions == pytest.approx(40)


@pytest.mark.parametrize("vector", [False, True])
def test_an_applied_action_from_inside_a_rescaling_wrapper_draws_a_warning(vector):
    def rescaled(env):
        return gym.wrappers.RescaleAction(env, np.float32(0), np.float32(100.5))

    def steps(make):
        env = SyncVectorEnv([make]) if vector else make()
        until_interrupted(PrototypeLSPI(env, seed=0, baseline=timid, max_deviation=1), 3)

    steps(lambda: Limited(rescaled(Valve())))
    with pytest.warns(UserWarning, match="RescaleAction converts actions, but not") as told:
        steps(lambda: rescaled(Limited(Valve())))
    assert len(told) == 1


def test_masks_that_come_after_a_background_fit_has_started_are_kept():
    agent = without_env(Lane, seed=0)
    agent.observe(0, 1, -1, 1)
    other = agent._learner.snapshot()
    agent.act(1, action_masks=[False, True])
    agent._learner.adopt(other)
    assert agent.transitions().next_action_masks.tolist() == [[False, True]]


def workers():
    found = []
    for child in psutil.Process().children():
        if child.status() != psutil.STATUS_ZOMBIE and "runner.worker" in " ".join(child.cmdline()):
            found.append(child)
    return found


def test_background_fits_survive_a_kill_and_lose_no_sample(monkeypatch):
    def never(*_):
        raise AssertionError("A fit ran in the user's process.")

    def step_until(done):
        """It waits for each fit, so that they stay small however busy the machine is."""
        while not done():
            assert len(taken) < 600
            agent._own_run[0]._background.finish()
            taken.extend(run(agent, env, 25, seed=len(taken)))

    def saving():
        while not stop.wait(0.1):
            agent.save(file := io.BytesIO())
            files.append(file.getvalue())

    monkeypatch.setattr(Learner, "update", never)
    env, stop, files = Valve(), threading.Event(), []
    agent = without_env(env, baseline=lambda x: timid(x), max_deviation=5, background=True, **QUICK)
    (saver := threading.Thread(target=saving)).start()
    try:
        taken = run(agent, env, 125)
        step_until(lambda: agent.last_fit)
        step_until(lambda: not agent.follows_baseline)
        stop.set()
        fitted, policy = agent.last_fit, agent.predict([0.5])[0]
        [worker] = workers()
        worker.kill()
        with pytest.warns(RuntimeWarning, match="background fit failed.*keeps its policy") as told:
            step_until(lambda: len(told))
        assert agent.last_fit is fitted and agent.predict([0.5])[0] == policy < 45
        step_until(lambda: agent.last_fit is not fitted)
    finally:
        stop.set()
        saver.join()
        agent.close()
    assert not workers()
    assert np.array_equal(agent.transitions().observations, [step[0] for step in taken])
    for file in files[:: 1 + len(files) // 5]:
        kept = PrototypeLSPI.load(io.BytesIO(file))._learner.buffer.samples.rewards
        assert kept.tolist() == [step[2] for step in taken[: len(kept)]]


def test_an_agent_that_is_dropped_during_a_fit_ends_its_worker_in_silence(recwarn):
    agent = without_env(Valve, background=True, **QUICK)
    run(agent, Valve(), 100)
    while not workers():
        time.sleep(0.01)
    del agent
    gc.collect()
    assert not workers() and not [each for each in recwarn if "background" in str(each.message)]


def test_a_script_with_no_main_guard_hears_of_a_failed_fit_and_leaves_no_process(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import psutil\n"
        "from beside import Valve\n"
        "from protorefine import PrototypeLSPI\n"
        "print('started')\n"
        "options = {'model': 'counts', 'max_states': 16, 'tensorboard_log': 'runs'}\n"
        "agent = PrototypeLSPI(Valve(), background=True, **options)\n"
        "for step in range(100):\n"
        "    agent.observe([step], [50], 0, [step + 1])\n"
        "agent._own_run[0]._background.finish()\n"
        "agent.observe([100], [50], 0, [101])\n"
        "print(len(agent.transitions()), psutil.Process().children()[0].pid)\n"
    )
    path = os.pathsep.join(filter(None, sys.path))
    done = subprocess.run(
        [sys.executable, script],
        env=os.environ | {"PYTHONPATH": path},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    started, count, pid = done.stdout.split()
    assert (done.returncode, started, count) == (0, "started", "101")
    assert "background fit failed (ValueError: model='counts' needs" in done.stderr
    assert not psutil.pid_exists(int(pid)) and "Could not log" not in done.stderr


def test_a_snapshots_thinned_fit_is_taken_with_the_steps_that_came_since():
    agent = without_env(Lane, seed=0, max_samples=100, **{"kernel.schedule.first_fit": 10**6})
    run(agent, Lane(), 100)
    learner = agent._learner
    learner.add(learner.buffer.samples[:20], thin=False)
    other = learner.snapshot()
    learner.add(later := learner.buffer.samples[20:27], thin=False)
    other.thin()
    other.update()
    learner.adopt(other)
    assert (len(learner.buffer), learner.buffer.added, learner.state.fitted_at) == (97, 127, 120)
    assert np.array_equal(learner.buffer.since(120).observations, later.observations)

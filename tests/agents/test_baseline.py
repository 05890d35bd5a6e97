"""Starting from the user's controller: the band, its state, and limits on exploring."""

import io
import threading

import gymnasium as gym
import numpy as np
import pytest
from beside import PI, QUICK, Lane, Valve, counting, dawdling, replayed, run, timid
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from protorefine import PrototypeLSPI, Transitions
from protorefine.agents.runner.evaluation import run_episodes

pytestmark = pytest.mark.filterwarnings("error")
LEVELS = np.linspace(-0.9, 0.9, 7)[:, None]
UNFITTED = {"kernel.schedule.first_fit": 10**6}


def reloaded(agent, **changes):
    agent.save(file := io.BytesIO())
    return PrototypeLSPI.load(io.BytesIO(file.getvalue()), **changes)


def stepped(agent, count, callback=lambda: None):
    """`learn`, but left before its closing fit."""

    def stop(*_):
        callback()
        if agent.num_timesteps >= count:
            raise KeyboardInterrupt
        return True

    with pytest.raises(KeyboardInterrupt):
        agent.learn(10**6, stop)
    return agent


@pytest.fixture(scope="module")
def improved():
    return PrototypeLSPI(Valve(), baseline=PI(), max_deviation=5.3, **QUICK).learn(200)


def test_no_action_leaves_the_band_and_the_baseline_is_beaten(improved):
    data = improved.transitions()
    assert 5 < np.abs(data.actions - replayed(PI(), data)).max() <= 5.3
    first = improved.predict(LEVELS)[0] - (50 - 10.3 * LEVELS)
    assert np.abs(first).max() <= 5.3 and not improved.follows_baseline
    untrained = PrototypeLSPI(Valve(), baseline=PI(), max_deviation=5.3)
    own, theirs = (run_episodes(each, Valve(), range(5)).mean for each in (improved, untrained))
    assert own > 0.8 * theirs


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int64])
def test_the_band_holds_after_rounding_to_the_spaces_type(dtype):
    whole, rng = dtype == np.int64, np.random.default_rng(0)
    most = np.array([2.5, 0, 1] if whole else [0.1, 0, 1 / 3])
    agent = PrototypeLSPI(
        observation_space=Box(-9, 9, (3,), float),
        action_space=Box(-3 if whole else -9, 2 if whole else 9, (3,), dtype),
        baseline=lambda seen: seen,
        max_deviation=most,
        exploration=100,  # Nearly every action is then at an edge of the band.
        seed=0,
    )
    wanted = rng.integers(-3, 3, (200, 3)) if whole else rng.uniform(-1, 1, (200, 3))
    wanted = wanted * 1.0 if whole else np.vstack([wanted, wanted * 1e-9 + most])
    actions = np.array([agent.act(each) for each in wanted])
    cast = wanted.astype(dtype)
    assert actions.dtype == dtype and (actions[:, 1] == cast[:, 1]).all()
    for baseline in (wanted, cast.astype(float)):
        widest = np.abs(actions - baseline).max(axis=0)[[0, 2]]
        assert (widest <= most[[0, 2]]).all() and (widest > 0.75 * most[[0, 2]]).all()


def test_a_baseline_that_cannot_be_beaten_stays_the_policy():
    def best(observation):
        return np.clip(50 - 200 * observation, 0, 100)

    agent = PrototypeLSPI(Valve(), baseline=best, max_deviation=10, **QUICK).learn(160)
    assert agent.follows_baseline and not agent.linear_policy().action_weights.any()
    for policy in (agent, agent.linear_policy(), reloaded(agent, baseline=best)):
        assert (policy.predict(LEVELS)[0] == np.float32(best(LEVELS))).all()


def test_a_stateful_baseline_sees_each_observation_once_whatever_else_asks():
    agent = PrototypeLSPI(Valve(), baseline=(pi := PI()), max_deviation=5, **QUICK)
    data = stepped(agent, 50, lambda: agent.predict(LEVELS, episode_start=True)).transitions()
    seen = np.hstack([data.observations.reshape(2, 25), data.next_observations[24::25]])
    assert pi.episodes == seen.tolist()


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_each_copy_of_a_vector_environment_has_a_baseline_of_its_own(mode):
    envs = SyncVectorEnv([Valve] * 2, autoreset_mode=mode)
    agent = PrototypeLSPI(envs, baseline=(pi := PI()), max_deviation=0.01, **QUICK | UNFITTED)
    data = stepped(agent, 110).transitions()
    assert [len(episode) for episode in pi.episodes[:2]] == [26, 26]
    for copy in (0, 1):
        own = Transitions(
            *(getattr(data, name)[copy::2] for name in ("observations", "actions", "rewards")),
            data.next_observations[copy::2],
            data.terminated[copy::2],
            data.truncated[copy::2],
        )
        assert np.abs(own.actions - replayed(PI(), own)).max() <= 0.01


def test_predict_carries_the_baselines_state_and_says_if_it_is_dropped():
    agent = PrototypeLSPI(Valve(), baseline=PI(), max_deviation=5)
    state = agent.predict([[1.0], [1.0]])[1]
    actions = agent.predict([[1.0], [1.0]], state, episode_start=[False, True])[0]
    assert actions.ravel() == pytest.approx([39.4, 39.7])
    with pytest.raises(ValueError, match="state is that of 2 observations"):
        agent.predict([1.0], state)
    with pytest.warns(UserWarning, match="a baseline that remembers"):
        for _ in range(9):
            agent.predict([1.0])
    assert PrototypeLSPI(Valve(), baseline=timid).predict([1.0]) == (40, None)


def test_a_baseline_that_cannot_be_copied_is_never_in_two_episodes():
    agent = PrototypeLSPI(Valve(), baseline=counting, max_deviation=0.01, **QUICK)
    data = stepped(agent, 30, lambda: agent.num_timesteps == 10 and agent.predict([0.0]))
    data = data.transitions()
    assert data.starts[10] and np.abs(data.actions - replayed(counting, data)).max() <= 0.01
    with pytest.raises(ValueError, match=r"cannot be copied.*with one environment"):
        agent.predict(LEVELS)
    run(agent, Valve(), 3)
    with pytest.raises(ValueError, match=r"cannot be copied.*after close"):
        agent.predict([0.0])
    agent.close()
    assert agent.predict([0.0])[0] == pytest.approx(50.1)
    (locked := PI()).lock = threading.Lock()
    with pytest.raises(ValueError, match="cannot be copied"):
        PrototypeLSPI(SyncVectorEnv([Valve] * 2), baseline=locked).learn(2)


def test_a_baseline_with_sb3s_predict_gets_its_state_and_the_masks():
    class Alternating:
        def predict(self, observation, state=None, deterministic=False, action_masks=None):
            assert deterministic
            turn = 0 if state is None else state + 1
            return turn % 2 if action_masks is None else action_masks.argmax(), turn

    agent = PrototypeLSPI(Lane(), baseline=Alternating(), exploration=0)
    assert [int(step[1]) for step in run(agent, Lane(), 11)] == [0, 1] * 4 + [0, 1, 0]
    assert agent.predict(0, agent.predict(0)[1])[0] == 1
    assert agent.predict(0, action_masks=[False, True])[0] == 1


def test_finite_actions_differ_in_no_more_than_their_share_of_the_steps():
    agent = PrototypeLSPI(Lane(), baseline=dawdling, max_deviation=0.2, seed=0)
    assert agent.predict([0, 1, 2, 3])[0].tolist() == [1, 1, 0, 1]
    assert agent.predict(2, action_masks=[False, True])[0] == 1
    data = agent.learn(300).transitions()
    differing = np.cumsum(data.actions != (data.observations != 2))
    assert differing[-1] > 20 and (differing <= 0.2 * np.arange(1, 301) + 1e-9).all()
    assert agent.predict([0, 1, 2, 3])[0].tolist() == [1, 1, 1, 1]


def test_a_mode_stays_the_baselines_and_its_amount_keeps_to_the_band():
    agent = PrototypeLSPI(
        observation_space=Box(0, 1, (1,)),
        action_space=Dict(gear=Discrete(3), power=Box(0, 10, (1,))),
        baseline=lambda _: {"gear": 2, "power": [4.0]},
        max_deviation=0.5,
        seed=0,
    )
    actions = [agent.act([0.5]) for _ in range(30)]
    assert {int(action["gear"]) for action in actions} == {2}
    assert 0.4 < max(abs(action["power"][0] - 4) for action in actions) <= 0.5


def test_a_saved_agent_takes_its_baseline_again(improved):
    loaded = reloaded(improved, baseline=PI())
    assert (loaded.predict(LEVELS)[0] == improved.predict(LEVELS)[0]).all()
    without = reloaded(improved)
    assert (without.transitions().actions == improved.transitions().actions).all()
    with pytest.raises(ValueError, match=r"load\(path, baseline="):
        without.predict([0.0])
    with pytest.raises(ValueError, match="saved without a baseline"):
        reloaded(PrototypeLSPI(Valve()), baseline=timid)


def test_actions_that_were_applied_outside_the_band_are_saved_too(short_plans):
    agent = PrototypeLSPI(Valve(), baseline=timid, max_deviation=0.1, seed=0)
    for level, opening in np.random.default_rng(0).uniform([-1, 0], [1, 100], (101, 2)):
        agent.observe([level], [opening], -(level**2), [level + opening / 500 - 0.1], False, True)
    assert agent.last_fit is not None
    loaded = reloaded(agent, baseline=timid)
    assert (loaded.transitions().actions == agent.transitions().actions).all()


def test_a_method_of_a_controller_with_a_reset_draws_a_warning():
    with pytest.warns(UserWarning, match=r"method of a PI, whose reset\(\)") as told:
        PrototypeLSPI(Valve(), baseline=PI().__call__)
    assert told[0].filename == __file__


def test_a_vector_environments_resets_earn_no_departures_from_the_baseline():
    env = gym.vector.SyncVectorEnv([lambda: gym.wrappers.TimeLimit(Lane(), 1)])
    agent = PrototypeLSPI(env, baseline=dawdling, max_deviation=0.25, seed=0).learn(100)
    departed = agent.transitions().actions != 1
    assert departed.any() and (departed.cumsum() <= 0.25 * np.arange(1, len(departed) + 1)).all()


def test_a_baseline_that_names_a_masked_action_is_not_beaten_for_that_alone():
    agent = PrototypeLSPI(Lane(), baseline=lambda _: 1, max_deviation=0.2, **QUICK)
    for cell in [0, 1, 2, 3] * 30:  # Both actions have the same effect, so nothing can be gained.
        action = agent.act(cell, action_masks=[True, cell != 2])
        agent.observe(cell, action, -1, cell + 1, cell == 3)
    assert agent.last_fit is not None and agent.follows_baseline


def test_an_observation_may_be_named_baseline():
    agent = PrototypeLSPI(Valve(), baseline=timid, observation_names=["baseline"])
    assert agent._codec.labels == ["baseline", "baseline_action"]


def test_load_can_narrow_the_band_and_keeps_the_samples(improved, short_plans):
    narrow = reloaded(improved, baseline=PI(), max_deviation=2)
    assert narrow.transitions().actions == pytest.approx(improved.transitions().actions)
    assert 1 < np.abs(narrow.predict(LEVELS)[0] - (50 - 10.3 * LEVELS)).max() <= 2


def test_questions_are_answered_in_the_users_terms(improved):
    assert improved.action_grid.ravel() == pytest.approx([-5.3, 0, 5.3], abs=1e-6)
    values = improved.q_values([0.5])
    assert values[0] > values[2]
    assert improved.q_values([0.5], actions=[50 - 5.15 - 5.3]) == pytest.approx(values[0], rel=0.02)
    assert improved.policy_value(improved, [0.5]) > improved.policy_value(improved.baseline, [0.5])
    assert improved.explain([0.5]).prototypes[0].shape == (1,)
    assert len(improved.plot_relevance(["x"]).axes[0].patches) == 2
    policy = improved.linear_policy()
    deviation = np.clip(policy.features([0.1]) @ policy.action_weights, -5.3, 5.3)
    assert policy.predict([0.1])[0] == pytest.approx(50 - 1.03 + deviation, abs=1e-4)


def test_the_factor_scales_exploring_and_at_zero_leaves_the_policy(improved):
    spreads = [
        np.std([agent.act([0.0]) for _ in range(60)])
        for factor in (1, 0.25)
        if (agent := PrototypeLSPI(Valve(), exploration=factor, seed=0))
    ]
    assert spreads[1] == pytest.approx(spreads[0] / 4)
    still = reloaded(improved, baseline=PI(), exploration=0)
    state = None
    for observation, action, *_ in run(still, Valve(), 10):
        greedy, state = still.predict(observation, state)
        assert action == greedy
    assert reloaded(still).exploration == 0


def logged(noise, count=200):
    env, rng = Valve(), np.random.default_rng(0)
    observation, rows = env.reset(seed=0)[0], []
    for _ in range(count):
        action = np.float32(timid(observation) + noise * rng.normal())
        reached, reward, *ends, _ = env.step(action)
        rows.append((observation, action, reward, reached, *ends))
        observation = env.reset()[0] if any(ends) else reached
    return Transitions(*zip(*rows, strict=True))


def test_after_a_log_exploring_widens_only_as_the_model_proves_right(short_plans):
    fitted = PrototypeLSPI(
        Valve(), **QUICK | {"kernel.schedule.growth": 9.0, "safety.steps": 25}
    ).fit(logged(2.0))

    def strays(env):
        agent = reloaded(fitted)
        taken = run(agent, env, 100)
        gaps = [abs(action[0] - agent.predict(seen)[0][0]) for seen, action, *_ in taken]
        return np.reshape(gaps, (4, 25)).max(axis=1), agent

    widths, agent = strays(Valve())
    assert 1 < widths[0] < 2.5 and widths[1:] == pytest.approx(1.5 * widths[:-1], rel=0.01)
    again = reloaded(agent)
    assert max(abs(again.act([0.0]) - again.predict([0.0])[0])[0] for _ in range(99)) > widths[-1]
    reversed_ = gym.wrappers.TransformAction(Valve(), lambda a: 100 - a, Valve.action_space)
    assert strays(reversed_)[0].max() < 2.5
    tripped = reloaded(fitted)
    tripped.observe([0.0], tripped.act([0.0]), -9, [0.0], terminated=True)
    gaps = [tripped.act([0.0]) - tripped.predict([0.0])[0] for _ in range(99)]
    assert np.abs(gaps).max() == pytest.approx(widths[0] / 1.5**2, rel=0.01)


def test_a_second_log_does_not_lift_the_limit_on_exploring(short_plans):
    agent = PrototypeLSPI(Valve(), **QUICK).fit(logged(1.0, 50))
    run(agent, Valve(), 65)
    agent = reloaded(agent.fit(logged(1.0, 10)))
    assert max(abs(agent.act([0.0]) - agent.predict([0.0])[0])[0] for _ in range(50)) < 3


def test_a_log_is_fitted_beside_what_a_stateful_baseline_would_have_done(short_plans):
    data = logged(1.0, 75)
    agent = PrototypeLSPI(Valve(), baseline=(pi := PI()), max_deviation=1, **QUICK).fit(data)
    assert agent.transitions().actions == pytest.approx(data.actions) and not pi.episodes
    deviations = agent._learner.buffer.samples.actions
    assert deviations == pytest.approx(data.actions - replayed(PI(), data), abs=1e-4)
    assert np.abs(deviations).max() > 2


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (Valve, {"max_deviation": 1}, "give baseline= too"),
        (Valve, {"baseline": PI}, "baseline must be a function"),
        (Valve, {"baseline": 3}, "baseline must be a function"),
        *(
            (Valve, {"baseline": timid, "max_deviation": most}, "positive number")
            for most in (0, -1, np.nan, "5", True, [1, 2], [[1], [1, 2]])
        ),
        (Lane, {"baseline": dawdling, "max_deviation": 2}, "share of exploring steps"),
        *((Valve, {"exploration": x}, "from 0 up") for x in (-1, np.inf, "1", None)),
        (Valve, {"background": "yes"}, "True or False"),
        *(
            (Valve, {"baseline": lambda _, action=action: action}, "baseline returned")
            for action in (np.nan, None, [1, 2], "open")
        ),
        (Lane, {"baseline": lambda _: 2}, "baseline returned 2"),
    ],
)
def test_mistakes_are_refused_by_name(env, options, message):
    with pytest.raises(ValueError, match=message):
        PrototypeLSPI(env(), **options).learn(1)

"""The average of linear policies over fits."""

from copy import deepcopy
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from gymnasium.spaces import Box

from protorefine import PrototypeLSPI, Transitions
from protorefine.config import Config, Exploration
from protorefine.learner.exploration import NoisyExplorer
from protorefine.learner.fitting import average_fits, fit_policy

STEP = 60
# The kernel model stands in for the networks, which take seconds.
AVERAGING = {"kernel.planner.anneal_from": 100, "kernel.planner.newest_share": 0.3}


def fit_of(agent):
    return agent._learner.state.fit


def samples_of(agent):
    return agent._learner.buffer.samples


def with_weights(fit, weights):
    return replace(fit, plan=fit.plan._replace(policy=fit.policy._replace(weights=weights)))


@cache
def learned(task):
    """An agent, and its policy one fit earlier."""
    agent = PrototypeLSPI(task, seed=0, **AVERAGING).learn(500)
    before = fit_of(agent).policy
    return agent.learn(STEP, reset_num_timesteps=False), before


@pytest.mark.parametrize("task", ["Pendulum-v1", "CartPole-v1"])
def test_the_policy_moves_by_the_newest_fits_share(task):
    agent, before = learned(task)
    fit, seen = fit_of(agent), samples_of(agent).observations
    old, new, mean = (each.outputs(seen) for each in (before, fit.newest, fit.policy))
    wanted = 0.3 * new + 0.7 * old
    # The new features span the old policy only roughly.
    assert (np.abs(mean - wanted).mean(axis=0) < 0.6 * np.abs(new - wanted).mean(axis=0)).all()


def test_continuous_actions_are_explored_with_the_newest_actor():
    agent, _ = learned("Pendulum-v1")
    fit, seen = fit_of(agent), samples_of(agent).observations
    explorer = NoisyExplorer(fit, Exploration(noise=0, random_share=0))
    taken = explorer.act(seen, None, np.random.default_rng(0))
    assert np.array_equal(taken, fit.newest.act(seen, None))
    assert not np.allclose(taken, fit.policy.act(seen, None), atol=0.01)


def test_the_next_fit_goes_on_from_the_newest_one():
    agent, _ = learned("Pendulum-v1")
    fit, samples = fit_of(agent), samples_of(agent)
    alone = replace(with_weights(fit, fit.newest_weights), newest_weights=None)
    first, second = (
        fit_policy(fit.model, samples, start, None, fit.config, np.random.default_rng(0))[0]
        for start in (alone, with_weights(fit, 0 * fit.newest_weights))
    )
    assert np.array_equal(first.policy.weights, second.policy.weights)


def test_a_file_keeps_both_the_average_and_the_newest_fit(tmp_path):
    agent, _ = learned("CartPole-v1")
    agent.save(tmp_path / "agent")
    saved, loaded = fit_of(agent), fit_of(PrototypeLSPI.load(tmp_path / "agent"))
    assert np.array_equal(loaded.policy.weights, saved.policy.weights)
    assert saved.newest_weights is not None
    assert np.array_equal(loaded.newest_weights, saved.newest_weights)


def test_a_fit_stands_alone_after_a_replan():
    agent = deepcopy(learned("Pendulum-v1")[0])
    assert fit_of(agent).newest_weights is not None
    assert fit_of(agent.replan(gamma=0.9)).newest_weights is None


@pytest.mark.parametrize(("n_new", "share"), [(1000, 0.3), (10_000, 1)])
def test_a_networks_fit_has_its_least_share_until_the_samples_double(n_new, share):
    agent, _ = learned("Pendulum-v1")
    config, samples = Config(), samples_of(agent)
    config = replace(config, kernel=replace(config.kernel, planner=config.network.planner))
    fit = replace(fit_of(agent), config=config)
    zero, rng = with_weights(fit, 0 * fit.policy.weights), np.random.default_rng(0)
    mean = average_fits(fit, zero, samples, 20_000, n_new, rng)
    own, found = (each.policy.outputs(samples.observations) for each in (fit, mean))
    assert np.median(found / own) == pytest.approx(share, abs=0.005)


def one_step_agent():
    spaces = {"observation_space": Box(-9, 9, (2,)), "action_space": Box(-1, 1, (1,))}
    return PrototypeLSPI(**spaces, seed=0, lookahead=0, **AVERAGING)


def add(agent, count, best, spread=1.0, offline=False):
    """Fit more one-step episodes that pay most for the action `best`; returns their states."""
    rng, learner = np.random.default_rng(count), agent._learner
    seen, actions = rng.uniform(-1, 1, (count, 2)) * [1, spread], rng.uniform(-1, 1, (count, 1))
    steps = Transitions(seen, actions, -((actions[:, 0] - best) ** 2), seen, np.ones(count, bool))
    learner.add(samples_of(one_step_agent().fit(steps)), offline)
    learner.update()
    return seen


def test_the_old_policy_has_no_say_where_a_still_coordinate_starts_to_move():
    agent = one_step_agent()
    add(agent, 600, 0.3, spread=1e-4)
    seen = add(agent, 100, 0.3)
    assert fit_of(agent).newest_weights is not None
    assert np.abs(agent.predict(seen)[0] - 0.3).mean() < 0.15


def test_a_policy_for_forgotten_rewards_is_not_averaged_in():
    agent = one_step_agent()
    add(agent, 600, 0.6)
    agent.forget_rewards()
    add(agent, 20, -0.6)
    seen = add(agent, 100, -0.6)
    assert np.abs(agent.predict(seen)[0] + 0.6).mean() < 0.15


def test_neither_a_guarded_fit_nor_the_next_one_is_averaged():
    agent, found = one_step_agent(), []
    for count, offline in [(300, True), (100, True), (250, False), (160, False), (50, False)]:
        add(agent, count, 0.3, offline=offline)
        found.append((agent.last_fit.log is not None, fit_of(agent).newest_weights is not None))
    assert found == [(True, False)] * 3 + [(False, False), (False, True)]

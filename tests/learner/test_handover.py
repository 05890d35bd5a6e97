"""What one fit hands to the next: its prototypes, its metric and, if it is better, its policy."""

from copy import deepcopy
from dataclasses import replace
from functools import cache
from unittest import mock

import numpy as np
import pytest
from gymnasium.spaces import Box
from small_networks import SMALL_NETWORKS

from protorefine import PrototypeLSPI
from protorefine.control.refinement import extend
from protorefine.data.samples import Samples
from protorefine.learner import update
from protorefine.learner.fitting import fit_model, fit_policy, with_better_policy
from protorefine.learner.selection import Selection
from protorefine.maths.linear.least_squares import regress

PROBES = np.column_stack([np.linspace(-0.9, 0.9, 10), np.zeros(10)])


def add(agent, count, spread=0.0):
    """Steps of x' = x + u / 2 for a cost of x² + u², beside a value that halves."""
    rng, never, masks = np.random.default_rng(count), np.zeros(count, bool), np.zeros((count, 0))
    before, actions = rng.uniform(-1, 1, (count, 2)) * [1, spread], rng.uniform(-1, 1, (count, 1))
    after, rewards = before * [1, 0.5] + actions * [0.5, 0], -(before**2 + actions**2)[:, 0]
    samples = Samples(before, actions, rewards, after, never, ~never, ~never, masks > 0, masks > 0)
    agent._learner.add(samples)
    return agent


def fit_of(agent):
    return agent._learner.state.fit


def updated(agent):
    agent._learner.update()
    return fit_of(agent)


def fitted(count=1000, learn_metric=True):
    return deepcopy(fitted_once(count, learn_metric))


@cache
def fitted_once(count, learn_metric):
    """Its 50 features persist from 750 samples on. Value iteration would also draw them afresh."""
    spaces = {"observation_space": Box(-9, 9, (2,), float), "action_space": Box(-1, 1, (1,), float)}
    settings = {"gamma": 0.9, "n_prototypes": 2, "learn_metric": learn_metric, **SMALL_NETWORKS}
    settings["kernel.planner.value_iteration_dims"] = 0
    updated(agent := add(PrototypeLSPI(**spaces, seed=0, **settings), count))
    return agent


def replanned(agent, **planner):
    """The next plan in the same model, before any handover."""
    fit, samples = fit_of(agent), agent._learner.buffer.samples
    kernel = replace(fit.config.kernel, planner=replace(fit.config.kernel.planner, **planner))
    config, rng = replace(fit.config, kernel=kernel), np.random.default_rng(0)
    return fit_policy(fit.model, samples, fit, None, config, rng)[0].policy


def spoiled(fit):
    """With an actor that pushes the wrong way."""
    policy = fit.policy._replace(weights=fit.policy.weights * [1, -1])
    return replace(fit, plan=fit.plan._replace(policy=policy))


def spoiled_fit_policy(*given):
    fit, metrics = fit_policy(*given)
    return spoiled(fit), metrics


def is_sound(policy):
    """The best actions are about -0.7 x."""
    return np.abs(policy.act(PROBES, None) + 0.7 * PROBES[:, :1]).mean() < 0.15


@pytest.mark.parametrize(("count", "kept"), [(150, False), (1000, True)])
def test_prototypes_persist_once_the_samples_suffice(count, kept):
    old, new = fit_of(fitted(count)).policy, replanned(fitted(count))
    for before, after in zip(old.prototypes, new.prototypes, strict=True):
        assert len(after) == len(before) == 24
        assert (np.isin(after[:, 0], before[:, 0]).mean() > 0.9) == kept


@pytest.mark.parametrize(("basis", "sizes"), [("fourier", []), ("rbf", [48])])
def test_a_policy_with_other_features_does_not_overrule_the_basis(basis, sizes):
    """An imitation of a log is such a policy."""
    fit, samples = fit_of(agent := fitted()), agent._learner.buffer.samples
    config = replace(fit.config, settings=replace(fit.config.settings, basis=basis))
    policy = fit_policy(fit.model, samples, fit, None, config, np.random.default_rng(0))[0].policy
    assert [len(layer) for layer in policy.prototypes] == sizes


def test_extended_features_hold_the_old_policy_and_cover_new_states():
    agent, rng = add(fitted(), 200, spread=1), np.random.default_rng(0)
    fit, learner = fit_of(agent), agent._learner
    # This model has other units and one more coordinate.
    model = fit_model("kernel", learner.layout, learner.buffer.samples, fit, None, fit.config, rng)
    seen = np.column_stack([np.linspace(-1, 1.3, 200), np.zeros(200)])
    states, outputs = model.normaliser(seen), fit.policy.outputs(seen)
    features = extend(model, fit.policy, states, 60, fit.config.kernel.planner, rng)[0]
    errors = features(states) @ regress(features(states), outputs) - outputs
    assert (errors.std(axis=0) < 0.01 * outputs.std(axis=0)).all()
    for before, layer in zip(fit.policy.prototypes, features.layers, strict=True):
        assert np.isin(layer.prototypes[:, 0], before[:, 0]).sum() == 24
        assert len(layer.prototypes) == 30 and layer.prototypes[:, 0].max() > 1.2


@pytest.mark.parametrize("learn_metric", [True, False])
def test_gradient_steps_on_the_metric_change_the_policy_only_if_it_is_learned(learn_metric):
    agent = fitted(learn_metric=learn_metric)
    slow, fast = (replanned(agent, metric_rate=rate) for rate in (0, 0.03))
    assert np.allclose(slow.outputs(PROBES), fast.outputs(PROBES), atol=1e-4) != learn_metric
    assert is_sound(slow) and is_sound(fast)


@pytest.mark.parametrize("spread", [0, 1], ids=["same coordinates", "one more coordinate"])
def test_a_worse_policy_is_refused_and_the_agent_saves_and_goes_on(spread, tmp_path):
    old, agent = fit_of(fitted()), add(fitted(), 200, spread)
    with mock.patch.object(update, "fit_policy", spoiled_fit_policy):
        fit = updated(agent)
    assert np.array_equal(fit.policy.weights, old.policy.weights) and is_sound(fit.policy)
    assert len(fit.model.support.states) == 1200 and len(fit.model.metric) == 1 + spread

    agent.save(tmp_path / "agent")
    loaded = PrototypeLSPI.load(tmp_path / "agent")
    assert np.array_equal(loaded.predict(PROBES)[0], agent.predict(PROBES)[0])
    assert loaded.q_values(PROBES) == pytest.approx(agent.q_values(PROBES))
    assert is_sound(updated(add(loaded, 100, spread)).policy)


@pytest.mark.parametrize(("weight", "refused"), [(0.05, True), (20, False)])
def test_a_small_gain_in_the_new_model_must_not_be_a_large_loss_in_the_old(weight, refused):
    old, samples = fit_of(agent := fitted(1200)), agent._learner.buffer.samples
    # These rewards favour the actor that pushes the wrong way.
    rewards = weight * samples.observations[:, 0] ** 2
    rng, other = np.random.default_rng(0), replace(samples, rewards=rewards)
    model = fit_model("kernel", agent._learner.layout, other, old, None, old.config, rng)
    chosen = with_better_policy(replace(spoiled(old), source=model), old, samples, rng)
    assert is_sound(chosen.policy) == refused


def test_a_better_policy_is_accepted():
    learner = (agent := add(fitted(), 200))._learner
    learner.state = replace(learner.state, fit=spoiled(fit_of(agent)))
    assert not is_sound(fit_of(agent).policy)
    assert is_sound(updated(agent).policy)


def test_on_a_linear_system_the_kernel_model_takes_over_from_networks_with_their_policy():
    learner, rng = (agent := fitted())._learner, np.random.default_rng(0)
    given = learner.layout, learner.buffer.samples, None, None, learner.config, rng
    networks = replace(fit_of(agent), kind="network", source=fit_model("network", *given))
    learner.state = replace(learner.state, fit=networks, selection=Selection("network", 600))
    with mock.patch.object(update, "fit_policy", wraps=fit_policy) as spy:
        fit = updated(add(agent, 200))
    assert agent.model_kind == fit.model.kind == "kernel" and is_sound(fit.policy)
    assert spy.call_args_list[0].args[2].policy is networks.policy

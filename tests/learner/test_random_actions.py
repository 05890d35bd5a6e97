"""The explorer's random actions and noise."""

from types import SimpleNamespace

import numpy as np
import pytest

from protorefine.config import Config, Exploration
from protorefine.data.samples import Layout
from protorefine.learner.exploration import NoisyExplorer, explorer_for
from protorefine.models.actions import Actions

THREE = Actions(Layout(np.zeros(1), np.ones(1), np.zeros(1, bool), False, 3))


def held_at(speed, masks=lambda step: None, steps=2000):
    """(steps, 50) actions of as many envs that move at one speed; -1 where none is held."""
    policy = SimpleNamespace(actions=THREE, act=lambda seen, _: np.full((len(seen), 1), -1))
    fit = SimpleNamespace(policy=policy, embed=lambda seen: seen)
    config = Exploration(random_share=0.05, hold_distance=0.2, hold_steps=80, lookahead=0)
    rng, explorer = np.random.default_rng(0), NoisyExplorer(fit, config)
    taken = [explorer.act(np.full((50, 1), speed * t), masks(t), rng) for t in range(steps)]
    return np.array(taken)[..., 0]


def test_a_hold_lasts_until_the_state_has_moved():
    # A hold of k steps follows 19 planned ones on average.
    for speed, hold in [(1.0, 1), (0.045, 5), (0.0, 81)]:
        taken = held_at(speed)
        np.testing.assert_allclose((taken >= 0).mean(), hold / (hold + 19), rtol=0.06)
    assert (taken[1:] != taken[:-1]).mean() < 0.03


def test_a_hold_is_dropped_when_a_mask_forbids_it():
    taken = held_at(0.0, lambda step: np.tile(np.arange(3) != step // 10 % 3, (50, 1)), 300)
    assert (taken != (np.arange(300) // 10 % 3)[:, None]).all() and (taken >= 0).mean() > 0.2


@pytest.mark.parametrize(
    ("steps", "deviation"), [(1000, 0.25), (5000, 0.25 / 2**0.5), (10**5, 0.125)]
)
def test_with_networks_the_noise_anneals_as_the_planners_does(steps, deviation):
    layout = Layout(np.zeros(1), np.ones(1), np.zeros(1, bool), False, 0, 1)
    policy = SimpleNamespace(actions=Actions(layout), act=lambda seen, _: 0 * seen)
    config = Config.from_mapping({"network.exploration.random_share": 0})
    fit = SimpleNamespace(kind="network", goal=None, config=config, policy=policy, embed=np.copy)
    samples = SimpleNamespace(uninformative=lambda layout: False)
    explorer, rng = explorer_for(fit, layout, samples, steps), np.random.default_rng(0)
    taken = [explorer.act(np.zeros((500, 1)), None, rng) for _ in range(30)]
    assert np.std(taken[10:]) == pytest.approx(deviation, rel=0.03)


@pytest.mark.parametrize(
    ("layout", "share"), [((0, 1), 0.005), ((3, 0), 0.02)], ids=["continuous", "finite"]
)
def test_with_networks_random_actions_grow_rare_unless_they_are_the_only_noise(layout, share):
    layout = Layout(np.zeros(1), np.ones(1), np.zeros(1, bool), False, *layout)
    policy = SimpleNamespace(actions=Actions(layout), act=lambda seen, _: 0 * seen - 1)
    config = Config.from_mapping({"network.exploration.noise": 0})
    fit = SimpleNamespace(kind="network", goal=None, config=config, policy=policy, embed=np.copy)
    samples = SimpleNamespace(uninformative=lambda layout: False)
    explorer, rng = explorer_for(fit, layout, samples, 10**5), np.random.default_rng(0)
    taken = explorer.act(np.zeros((400_000, 1)), None, rng)
    assert (taken != -1).mean() == pytest.approx(share, rel=0.1)

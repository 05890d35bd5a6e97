"""One fit: what it leaves untouched, and what it reports."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import fields, is_dataclass

import numpy as np
import pytest
from agent_envs import Corridor, Sampled
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from saved_files import with_another_cache
from small_networks import SMALL_NETWORKS
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from protorefine import PrototypeLSPI
from protorefine.config import Network
from protorefine.learner.update import update

PLANE = Box(-1, 1, (2,))


def contents(value):
    """Everything that a value holds, in a form that can be compared. Caches are left out."""
    if isinstance(value, np.ndarray):
        return value.tobytes()
    if isinstance(value, Mapping):
        return {key: contents(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [contents(item) for item in value]
    if is_dataclass(value):
        return {field.name: contents(getattr(value, field.name)) for field in fields(value)}
    return contents(vars(value)) if hasattr(value, "__dict__") else value


@pytest.mark.parametrize(
    ("env", "kind"),
    [("FrozenLake-v1", "counts"), ("CartPole-v1", "kernel"), ("Pendulum-v1", "kernel")],
)
def test_it_changes_neither_the_state_nor_the_buffer_that_it_is_given(env, kind):
    learner = PrototypeLSPI(env, seed=0).learn(60)._learner
    state, buffer = learner.state, learner.buffer
    buffer.add(deepcopy(buffer.samples[:20]))
    before = contents((state, buffer))
    first, second = (
        update(state, buffer, learner.config, np.random.default_rng(0))[0] for _ in range(2)
    )
    assert contents((state, buffer)) == before
    assert (state.fitted_at, first.fitted_at, first.fit.kind) == (60, 80, kind)
    assert contents(first) == contents(second) and contents(first.fit) != contents(state.fit)


@pytest.mark.parametrize(
    ("space", "basis", "known"),
    [
        (Discrete(5), "refined", {"model_states", "guarded_share", "cover_radius"}),
        (Discrete(5), "tabular", {"model_states", "guarded_share"}),
        (PLANE, "refined", {"cover_radius"}),
        (PLANE, "fourier", set()),
    ],
)
def test_a_figure_that_means_nothing_is_none_and_has_no_tag(space, basis, known, tmp_path):
    env = Sampled(space, Discrete(2))
    report = PrototypeLSPI(env, basis=basis, seed=0, tensorboard_log=tmp_path).learn(40).last_fit
    logged = EventAccumulator(str(next(tmp_path.iterdir()))).Reload().Tags()["scalars"]
    tags = {
        "model_states": "model/states",
        "guarded_share": "train/guarded_share",
        "cover_radius": "train/cover_radius",
    }
    assert {name for name in tags if getattr(report, name) is not None} == known
    assert {name for name, tag in tags.items() if tag in logged} == known


@pytest.mark.parametrize("basis", ["krylov", "tabular"])
def test_a_basis_for_counts_is_refused_on_continuous_states(basis, tmp_path):
    PrototypeLSPI("CartPole-v1").save(tmp_path / "agent")
    for make in (
        lambda: PrototypeLSPI("CartPole-v1", basis=basis),
        lambda: PrototypeLSPI(Corridor(), basis=basis, model="kernel"),
        lambda: PrototypeLSPI.load(tmp_path / "agent", basis=basis),
    ):
        with pytest.raises(ValueError, match=f"basis='{basis}' exists only where.*'rbf'"):
            make()


@pytest.mark.parametrize(
    ("basis", "kind"), [("refined", "kernel"), ("krylov", "counts"), ("tabular", "counts")]
)
def test_a_basis_for_counts_has_whole_numbers_counted_though_they_seldom_repeat(basis, kind):
    env = Sampled(MultiDiscrete([90, 90]), Discrete(2))
    assert PrototypeLSPI(env, basis=basis, max_states=32, seed=0).learn(60).model_kind == kind


def test_networks_of_a_log_keep_the_uncertainty_that_falls_replace_online(tmp_path):
    settings = {"model": "network", "seed": 0, **SMALL_NETWORKS}
    online = PrototypeLSPI("CartPole-v1", **settings).learn(60)
    logged = PrototypeLSPI("CartPole-v1", **settings).fit(online.transitions())
    for agent, charged in (online, 0), (logged, Network.uncertainty):
        agent.save(tmp_path / "agent.zip")
        loaded = PrototypeLSPI.load(tmp_path / "agent.zip")
        estimated_again = PrototypeLSPI.load(with_another_cache(tmp_path / "agent.zip"))
        for each in agent, loaded, estimated_again:
            assert each._learner.state.fit.model.ensemble.uncertainty == charged

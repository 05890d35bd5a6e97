"""Which model a fit uses, and what odd data, failed numbers and Ctrl-C do to it."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from agent_envs import Corridor, Sampled, Scripted
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from small_networks import SMALL_NETWORKS
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from protorefine import PrototypeLSPI, Transitions
from protorefine.control import planning
from protorefine.learner.selection import Selection
from protorefine.models.kernel import fit as kernel_fit
from protorefine.settings import BASES, COUNT_BASES

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
PLANE, PUSH = Box(-np.inf, np.inf, (2,), np.float64), Box(-1, 1, (1,), np.float64)


def offline(observation_space=PLANE, action_space=PUSH, **settings):
    return PrototypeLSPI(
        observation_space=observation_space, action_space=action_space, seed=0, **settings
    )


def drift(count=80):
    rng = np.random.default_rng(0)
    before, actions = rng.uniform(-1, 1, (count, 2)), rng.uniform(-1, 1, (count, 1))
    after = 0.8 * before + 0.2 * actions
    return before, actions, after[:, 0], after, np.zeros(count, bool)


@pytest.mark.parametrize(
    ("model", "kind", "number"),
    [("auto", "counts", 0), ("counts", "counts", 0), ("kernel", "kernel", 1)],
)
def test_the_model_asked_for_is_used_and_logged(model, kind, number, tmp_path):
    agent = PrototypeLSPI(Corridor(), model=model, gamma=0.5, seed=0, tensorboard_log=tmp_path)
    assert agent.model_kind is None and agent.learn(99).model_kind == kind
    assert agent.q_values(0)[1] == pytest.approx(-1.875, abs=0.1)
    log = EventAccumulator(str(next(tmp_path.iterdir()))).Reload()
    assert [event.value for event in log.Scalars("model/kind")] == [number]


def test_loading_with_another_model_refits(tmp_path):
    PrototypeLSPI(Corridor(), seed=0).learn(60).save(tmp_path / "agent")
    assert PrototypeLSPI.load(tmp_path / "agent", model="kernel").model_kind == "kernel"


@pytest.mark.parametrize(
    "setting",
    [
        *({"model": value} for value in ("mlp", None, 1)),
        *({"lookahead": value} for value in (-1, 101, 1.5, "3", True)),
    ],
    ids=str,
)
def test_bad_settings_are_named(setting):
    with pytest.raises(ValueError, match=f"^{next(iter(setting))} must be"):
        PrototypeLSPI(Corridor(), **setting)


def test_counts_of_real_numbers_are_refused_past_max_states(tmp_path):
    agent = PrototypeLSPI("CartPole-v1", model="counts", max_states=64, seed=0).learn(50)
    assert agent.model_kind == "counts"
    with pytest.raises(ValueError, match=r"model='counts'.*max_states is 64.*model='auto'"):
        agent.learn(50)
    agent.save(tmp_path / "agent")
    assert PrototypeLSPI.load(tmp_path / "agent", model="auto").model_kind == "kernel"


def test_counts_yield_to_the_kernel_model_past_max_states_and_the_file_remembers(tmp_path):
    def hops(cells):
        seen, actions = np.array(np.divmod(np.arange(40) % cells, 9)).T, np.arange(40) // 4 % 2
        return Transitions(seen, actions, 1.0 * seen[:, 0], seen[::-1], np.zeros(40, bool))

    agent = offline(MultiDiscrete([9, 9]), Discrete(2), max_states=16).fit(hops(4))
    assert agent.model_kind == "counts" and agent.fit(hops(40)).model_kind == "kernel"
    agent.save(tmp_path / "agent")
    assert PrototypeLSPI.load(tmp_path / "agent")._learner.state.selection == Selection(
        "kernel", 0, True
    )


@pytest.mark.parametrize(("smooth", "kind"), [(True, "kernel"), (False, "counts")])
def test_real_numbers_that_recur_are_counted_only_if_counts_predict_better(smooth, kind):
    rng = np.random.default_rng(0)
    states = rng.uniform(-1, 1, (60, 2))
    rows, actions = rng.integers(60, size=600), rng.integers(8 if smooth else 2, size=600)
    if smooth:  # many pairs are seen only once, and counts cannot guess the others
        after = 0.8 * states[rows] + 0.05 * actions[:, None]
    else:
        after = states[rng.integers(60, size=(60, 2))[rows, actions]]
    data = Transitions(states[rows], actions, after[:, 0], after, np.zeros(600, bool))
    assert offline(action_space=Discrete(actions.max() + 1), gamma=0.5).fit(data).model_kind == kind


@pytest.mark.parametrize("basis", [name for name in BASES if name not in COUNT_BASES])
def test_every_basis_answers_every_question_on_continuous_states(basis, tmp_path):
    agent = offline(
        basis=basis,
        gamma=0.5,
        max_states=64,
        tensorboard_log=tmp_path / "runs" if basis == "fourier" else None,
    )
    data = Transitions(*drift())
    agent.fit(data).save(tmp_path / "agent")
    seen, loaded = data.observations, PrototypeLSPI.load(tmp_path / "agent")
    assert np.array_equal(loaded.q_values(seen), agent.q_values(seen))
    assert np.median(agent.linear_policy().predict(seen)[0]) > 0.8  # a push always pays
    found = agent.explain(seen[0])
    assert len(found.prototypes) == len(found.distances) and found.q_values.argmax() == 2
    assert bool(found.prototypes) == (basis != "fourier")
    assert np.median(agent.fitted_model.policy[:-1]) == 2


@pytest.mark.parametrize("space", [PUSH, Discrete(2)], ids=["box", "finite"])
@pytest.mark.parametrize("case", ["one sample", "constant", "all terminal", "gamma 0"])
def test_odd_data_gives_the_plain_answer(case, space, tmp_path):
    before, actions, _, after, ended = drift(1 if case == "one sample" else 40)
    actions = actions if space is PUSH else (actions[:, 0] > 0).astype(int)
    if case == "constant":
        before = after = np.full_like(before, 3)
    data = Transitions(
        before, actions, np.full(len(ended), 2.0), after, ended | (case == "all terminal")
    )
    agent = offline(action_space=space, model="kernel", gamma=0 if case == "gamma 0" else 0.5)
    agent.fit(data).save(tmp_path / "agent")
    agent, value = (
        PrototypeLSPI.load(tmp_path / "agent"),
        4 if case in ("one sample", "constant") else 2,
    )
    assert agent.q_values(before, actions=actions) == pytest.approx(value, rel=0.1)
    if case == "one sample":  # Nothing is known of the state that it reached.
        with pytest.raises(ValueError, match="states unlike"):
            agent.policy_value(agent, before[0])
    else:
        assert agent.policy_value(agent, before[0]) == pytest.approx(value, rel=0.1)
    assert agent.explain(before[0]).novelty < 0.01 and np.isfinite(agent.fitted_model.values).all()


def test_a_channel_may_start_to_move_late():
    agent = PrototypeLSPI(
        Scripted(lambda t: ([np.sin(t), (t > 60) * np.cos(t)], np.sin(t))), seed=0
    )
    assert agent.learn(50).relevance.tolist() == [1, 0]
    assert agent.learn(100, reset_num_timesteps=False).relevance[1] > 0


def test_a_vector_env_with_box_actions_learns_from_all_its_copies():
    agent = PrototypeLSPI(gym.make_vec("Pendulum-v1", 3), seed=0).learn(180)
    data = agent.transitions()
    assert agent.last_fit.samples == 180 and agent.last_fit.model_error < 0.5
    assert np.array_equal(data.observations[3:], data.next_observations[:-3])


def spoil_weights(monkeypatch):
    solve = planning.iterate_policy
    monkeypatch.setattr(
        planning,
        "iterate_policy",
        lambda *given: (found := solve(*given))._replace(weights=found.weights * np.nan),
    )


def spoil_model(monkeypatch):
    fit = kernel_fit.fit_dynamics

    def spoiled(*given):
        (dynamics := fit(*given)).weights[:] = np.nan
        return dynamics

    monkeypatch.setattr(kernel_fit, "fit_dynamics", spoiled)


@pytest.mark.parametrize("spoil", [spoil_weights, spoil_model])
def test_a_fit_that_is_not_finite_keeps_the_last_policy(spoil, monkeypatch, tmp_path):
    agent = PrototypeLSPI("CartPole-v1", seed=0).learn(50)
    seen, report = agent.transitions().observations, agent.last_fit
    before = agent.q_values(seen)
    spoil(monkeypatch)
    with pytest.warns(RuntimeWarning, match="not finite.*keeps its last good policy"):
        agent.learn(20)
    with pytest.raises(ValueError, match="replan failed"):
        agent.replan(gamma=0.5)
    monkeypatch.undo()
    agent.save(tmp_path / "agent")
    for same in (agent, PrototypeLSPI.load(tmp_path / "agent")):
        assert np.array_equal(same.q_values(seen), before)
        assert same.last_fit == report and same.gamma == 0.99
    assert agent.learn(10).last_fit.samples == 80


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("space", [PUSH, Discrete(2)], ids=["box", "finite"])
def test_rewards_that_would_overflow_are_refused(space):
    before, actions, rewards, after, ended = drift()
    actions = actions if space is PUSH else (actions[:, 0] > 0).astype(int)
    agent = offline(action_space=space).fit(Transitions(before, actions, rewards, after, ended))
    values = agent.q_values(before)
    with pytest.raises(ValueError, match="reward at index 0"):
        agent.fit(Transitions(before, actions, 1e307 * rewards, after, ended))
    assert np.array_equal(agent.q_values(before), values)


@pytest.mark.parametrize("earlier", [0, 50])
def test_ctrl_c_in_a_fit_leaves_the_agent_whole(earlier, monkeypatch, tmp_path):
    def interrupted(*_):
        raise KeyboardInterrupt

    env = Sampled(Box(-1, 1, (2,)), Discrete(2))
    agent = PrototypeLSPI(env, seed=0).learn(earlier)
    before, report = agent.q_values(np.eye(2)), agent.last_fit
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(planning, "iterate_policy", interrupted)
        agent.learn(500, reset_num_timesteps=False)
    agent.save(tmp_path / "agent")
    for same in (agent, PrototypeLSPI.load(tmp_path / "agent", env)):
        assert np.array_equal(same.q_values(np.eye(2)), before) and same.last_fit == report
        assert same.num_timesteps == len(same.transitions()) == 100
        assert same.learn(5, reset_num_timesteps=False).last_fit.samples == 105


@pytest.mark.parametrize("model", ["kernel", "network"])
def test_far_past_the_samples_a_set_point_stays_and_a_stable_value_returns_by_degrees(model):
    """Both kinds clip their steps, and that shared error would hide which of them is better."""
    before, actions, rewards, after, ended = drift(300)
    after[:, 1] = before[:, 1]
    agent = offline(model=model, **SMALL_NETWORKS, **{"offline.guard": False})
    agent.fit(Transitions(before, actions, rewards, after, ended))
    far = np.array([[2.0, -3.0], [-2.0, 3.0]])
    steps = replace(agent._learner.buffer.samples[:2], observations=far, actions=np.zeros((2, 1)))
    predicted = agent._learner.state.fit.model.predict(steps).next_observations
    np.testing.assert_allclose(predicted[:, 1], far[:, 1], atol=0.01)
    # The truth is 0.8 times the value. A jump to the limit would be 0.6 times, and a freeze 1.
    np.testing.assert_allclose(predicted[:, 0] / far[:, 0], 0.8, atol=0.12)

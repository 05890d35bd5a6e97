"""The agents that each format from 2 on has saved must always open whole, and go on learning.

scripts/keep_saved_files.py wrote them, with their answers. The oldest four have fewer answers.
"""

import json
import shutil
from copy import deepcopy
from dataclasses import asdict
from unittest import mock

import numpy as np
import pytest
from agent_envs import assert_same_samples
from keep_saved_files import planned_policy, planned_values, probes, score
from saved_files import SAVED, with_another_cache
from seeded_runs import RUNS, make

from protorefine import PrototypeLSPI
from protorefine.agents.checkpoint import format_3, model_cache
from protorefine.agents.checkpoint.archive import FORMAT

FOLDERS = [SAVED / f"format_{version}" for version in range(2, FORMAT + 1)]
FILES = [path for folder in FOLDERS for path in sorted(folder.glob("*.zip"))]
# Networks of the shipped size take seconds to compile, so only one of them is resumed.
RESUMED = [path for path in FILES if not path.stem.startswith("network")]
RESUMED.append(SAVED / "format_2" / "network_averaged.zip")
ENVS = {name: env for name, (env, _) in RUNS.items()} | {
    **{name: name for name in ("CartPole-v1", "Pendulum-v1", "Taxi-v4")},
    **dict.fromkeys(("kernel_krylov", "kernel_tabular", "unfitted_with_samples"), "integrator"),
    "network": "CartPole-v1",
    "network_averaged": "integrator",
}


def label(path):
    return f"{path.parent.name}/{path.stem}"


def read(path):
    """A saved file's record, and its arrays by the names that format 3 would begin them with."""
    with np.load(path) as file:
        members = {name.removeprefix("learner/"): file[name] for name in file}
    return json.loads(members.pop("agent.json")), members


def answers_of(path):
    with np.load(path.with_suffix(".npz")) as file:
        return dict(file)


def assert_close(found, expected):
    """To rounding, since the answers come from another processor."""
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-6 * np.abs(expected).max())


def assert_holds_its_file(agent, path):
    (record, arrays), learner = read(path), agent._learner
    for name, array in vars(learner.buffer.samples).items():
        np.testing.assert_array_equal(array, arrays[f"samples/{name}"], name, strict=True)
    assert asdict(agent.settings) == {"memory": "auto"} | record["settings"]
    assert (agent.seed, agent.num_timesteps) == (record["seed"], record["num_timesteps"])

    state, regimes = learner.state, learner.state.regimes
    found = learner.buffer.added, state.fitted_at, learner.rng.bit_generator.state
    found += (state.selection.compared_at, state.selection.counts_excluded, list(regimes.history))
    if record["format"] == 2:
        then = json.loads(arrays["progress"].tobytes())
        choice, history = then["choice"], then["history"]
        expected = then["seen"], then["fitted"], then["rng"]
        assert found == (*expected, choice["tried_at"], choice["counted"], history["changes"])
        differs = regimes.at(learner.buffer.steps)
        rows = [(differs == "dynamics").sum(), (differs != "").sum()]
        assert rows == [history["dynamics_from"], history["rewards_from"]]
        assert learner.buffer.offline.sum() == then["logged"]
    else:
        names = "samples_added", "fitted_at", "random_state", "models_compared_at"
        names += "counts_excluded", "changes", "regime_from", "segments"
        segments = [list(pair) for pair in zip(regimes.starts, regimes.differs, strict=True)]
        assert [*found, regimes.followed_from, segments] == [
            record["progress"][name] for name in names
        ]
        assert np.array_equal(learner.buffer.steps, arrays["samples/steps"])
        assert np.array_equal(learner.buffer.offline, arrays["samples/from_log"])
        assert np.array_equal(learner.buffer.previous, arrays["samples/previous"])
        assert state.memory_chosen_at == record["progress"]["memory_chosen_at"]


def is_estimated_again(path):
    """Whether the file has a model that this release does not read."""
    record, arrays = read(path)
    if record["format"] == 2:
        return any("/sharp/" in name for name in arrays)
    cached = record["progress"]["model_kind"] in ("kernel", "network")
    return cached and record["progress"]["cache_version"] != model_cache.VERSION


def assert_answers_as_it_did(agent, path):
    then, same_model = answers_of(path), not is_estimated_again(path)
    if "record" not in then:
        assert agent.num_timesteps == then["steps"]
        if same_model:
            found = planned_values(agent, then["observations"])
            assert np.allclose(found, then["q_values"], rtol=1e-4)
        else:
            weights = read(path)[1]["policy/kernel/linear/weights"]
            assert np.array_equal(agent._learner.state.fit.policy.weights, weights)
        return
    record, seen = json.loads(str(then["record"])), probes(ENVS[path.stem])
    if (report := record["last_fit"]) and report.get("log"):  # A field that a file lacks is None.
        report = report | {"log": {"doubt": None} | report["log"]}
    assert (agent.last_fit and asdict(agent.last_fit)) == report
    assert agent.model_kind == record["model_kind"]
    assert list(agent.ep_info_buffer) == record["ep_info_buffer"]
    if same_model:
        assert_close(planned_values(agent, seen), then["q_values"])
    if "rewards" in then:
        assert np.array_equal(agent.transitions().rewards, then["rewards"])
    if "features" in then:
        # A policy of format 2 goes on showing users the weights that it showed them then.
        old = path.parent.name == "format_2"
        policy = agent.linear_policy() if old else planned_policy(agent)
        assert np.array_equal(policy.value_weights, then["value_weights"])
        assert np.array_equal(policy.action_weights, then["action_weights"])
        assert_close(policy.features(seen), then["features"])
        assert_close(policy.predict(seen)[0], then["actions"])


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_each_format_has_files_of_every_kind_of_model(folder):
    kinds = {path.stem.partition("_")[0] for path in FILES if path.parent == folder}
    assert kinds >= {"unfitted", "counts", "kernel", "network"}


@pytest.mark.parametrize("path", FILES, ids=label)
def test_it_opens_whole_and_saving_keeps_it_so(path, tmp_path):
    PrototypeLSPI.load(path).save(tmp_path / "again.zip")
    assert read(tmp_path / "again.zip")[0]["format"] == FORMAT
    for agent in map(PrototypeLSPI.load, (path, tmp_path / "again.zip")):
        assert_holds_its_file(agent, path)
        assert_answers_as_it_did(agent, path)


@pytest.mark.parametrize("path", list(filter(is_estimated_again, FILES)), ids=label)
def test_with_its_model_estimated_again_it_scores_as_well_as_it_did(path):
    earlier = json.loads(str(answers_of(path)["record"]))["score"]
    assert score(PrototypeLSPI.load(path), ENVS[path.stem]) >= earlier - 0.1 * abs(earlier)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.usefixtures("short_plans")
@pytest.mark.parametrize("path", RESUMED, ids=label)
def test_it_resumes(path):
    agent = PrototypeLSPI.load(path, make(ENVS[path.stem]))
    steps, kind, before = agent.num_timesteps, agent.model_kind, deepcopy(agent._learner.buffer)
    after = agent.learn(5, reset_num_timesteps=False)._learner.buffer
    assert (agent.num_timesteps, after.added) == (steps + 5, before.added + 5)
    assert agent.last_fit.samples == len(agent.transitions())
    assert len(after) == len(before) + 5 or len(before) + 5 > agent.settings.max_samples
    earlier = after.samples[: after.row(before.added)].observations
    assert np.array_equal(earlier, before.samples.observations[np.isin(before.steps, after.steps)])
    assert agent.model_kind == (kind if kind in ("counts", "network") else "kernel")


@pytest.mark.parametrize(
    "name", ["kernel_box_actions", "kernel_goal", "changed_dynamics", "changed_rewards"]
)
def test_with_a_cache_of_another_version_the_model_is_estimated_when_first_needed(name, tmp_path):
    kept, env = SAVED / "format_3" / f"{name}.zip", ENVS[name]
    path, then = with_another_cache(shutil.copy(kept, tmp_path)), answers_of(kept)
    with mock.patch.object(format_3, "reestimate_model", wraps=format_3.reestimate_model) as spy:
        agent = PrototypeLSPI.load(path)
    assert_holds_its_file(agent, kept)
    policy = planned_policy(agent)
    assert np.array_equal(policy.value_weights, then["value_weights"])
    assert np.array_equal(policy.action_weights, then["action_weights"])
    assert_close(policy.predict(probes(env))[0], then["actions"])
    agent.save(tmp_path / "again")
    assert spy.call_count == 0

    earlier = json.loads(str(then["record"]))["score"]
    assert score(agent, env) == pytest.approx(earlier, rel=0.1)
    assert spy.call_count == 0  # Continuous actions are chosen without the model.
    agent.q_values(probes(env))
    assert spy.call_count == 1
    # After a change, the model is that of the environment as it now is.
    model, latest = agent._learner.state.fit.model, agent._learner.buffer.samples[-50:]
    predicted, moves = model.predict(latest), latest.next_observations - latest.observations
    errors = predicted.next_observations - latest.next_observations
    assert np.abs(errors).mean() < 0.1 * np.abs(moves).mean()
    assert np.abs(predicted.rewards - latest.rewards).mean() < 0.1

    # One has estimated its model already, and the other will do so as it resumes.
    agent.set_env(make(env))
    twin = PrototypeLSPI.load(tmp_path / "again", make(env))
    for each in (agent, twin):
        each.learn(10, reset_num_timesteps=False)
    assert_same_samples(agent.transitions(), twin.transitions())
    first, second = (planned_policy(each).action_weights for each in (agent, twin))
    assert np.array_equal(first, second) and not np.array_equal(first, policy.action_weights)

import io
import json
import os
import re
import shutil
import zipfile

import gymnasium as gym
import numpy as np
import pytest
from agent_envs import Corridor, assert_same_samples
from numpy.lib import format as npy
from saved_files import SAVED, change_record, members, put_array, rewrite
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from protorefine import PrototypeLSPI
from protorefine.agents.checkpoint.archive import FORMAT


@pytest.fixture(scope="module")
def agent():
    return PrototypeLSPI("CartPole-v1", seed=0, gamma=0.95).learn(110)


@pytest.fixture
def saved(agent, tmp_path):
    agent.save(tmp_path / "agent.zip")
    return tmp_path / "agent.zip"


@pytest.fixture(params=range(2, FORMAT + 1), ids="format {}".format)
def kept(request, tmp_path):
    """A copy of a CartPole agent's file in each format, to be damaged."""
    source = SAVED / f"format_{request.param}" / "kernel_terminations.zip"
    return shutil.copyfile(source, tmp_path / "kept.zip")


def assert_refused(path, cause=""):
    with pytest.raises(ValueError, match=f"Cannot load '{re.escape(str(path))}': .*{cause}"):
        PrototypeLSPI.load(path)


@pytest.mark.parametrize("name", ["m", "m.zip", "m_0.95", "new/folders/m", "né e"])
def test_load_reads_what_save_wrote(agent, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(FileNotFoundError, match=f"'{name}'"):
        PrototypeLSPI.load(name)
    agent.save(name)
    loaded, seen = PrototypeLSPI.load(name), agent.transitions().observations
    assert [path.suffix for path in tmp_path.rglob("*") if path.is_file()] == [".zip"]
    assert np.array_equal(loaded.q_values(seen), agent.q_values(seen))
    assert np.array_equal(loaded.features(seen), agent.features(seen))
    for same in ("settings", "seed", "num_timesteps", "ep_info_buffer", "last_fit"):
        assert getattr(loaded, same) == getattr(agent, same)
    assert loaded.env is None


def test_an_agent_saved_before_learning_learns_as_the_original(tmp_path):
    fresh = PrototypeLSPI("CartPole-v1", seed=4)
    fresh.save(tmp_path / "fresh")
    loaded = PrototypeLSPI.load(tmp_path / "fresh", "CartPole-v1")
    assert_same_samples(loaded.learn(30).transitions(), fresh.learn(30).transitions())


def test_resuming_repeats_and_goes_on_from_the_saved_random_state(agent, saved):
    def resumed(**changes):
        loaded = PrototypeLSPI.load(saved, "CartPole-v1", **changes)
        loaded.learn(30, reset_num_timesteps=False)
        weights.append(loaded.linear_policy().action_weights)
        return loaded.transitions()

    weights = []
    data = resumed()
    assert_same_samples(data, resumed())
    assert np.array_equal(*weights)
    assert_same_samples(data[:110], agent.transitions())
    assert not np.array_equal(data.observations[110], data.observations[0])
    original = PrototypeLSPI("CartPole-v1", seed=0, gamma=0.95).learn(110)
    original.set_env("CartPole-v1")
    assert_same_samples(data, original.learn(30, reset_num_timesteps=False).transitions())
    assert np.array_equal(
        resumed(seed=5).observations[110], gym.make("CartPole-v1").reset(seed=5)[0]
    )


def test_resuming_keeps_one_log_folder_with_rising_steps(tmp_path):
    PrototypeLSPI(Corridor(), tensorboard_log=tmp_path / "runs").learn(100).save(tmp_path / "m")
    loaded = PrototypeLSPI.load(tmp_path / "m", Corridor()).learn(100, reset_num_timesteps=False)
    (folder,) = (tmp_path / "runs").iterdir()
    steps = [e.step for e in EventAccumulator(str(folder)).Reload().Scalars("rollout/ep_rew_mean")]
    assert loaded.num_timesteps == steps[-1] == 200 and steps[0] < 100 and steps == sorted(steps)


def test_a_file_cannot_name_a_new_log_folder(saved, tmp_path):
    change_record(saved, lambda record: record.update(tensorboard_log=str(tmp_path / "elsewhere")))
    PrototypeLSPI.load(saved).learn(0)
    assert not (tmp_path / "elsewhere").exists()


def test_new_settings_refit_the_saved_samples(tmp_path):
    PrototypeLSPI(Corridor(), gamma=0.9, seed=0).learn(99).save(tmp_path / "m")
    loaded = PrototypeLSPI.load(tmp_path / "m", gamma=0.5)
    assert loaded.q_values(2)[1] == pytest.approx(-1.5, abs=0.02)
    with pytest.raises(ValueError, match=r"^Unknown setting 'gama'"):
        PrototypeLSPI.load(tmp_path / "m", gama=0.5)


def test_a_failed_save_leaves_the_old_file_whole(saved, monkeypatch):
    def full_disk(*_, **__):
        raise OSError(28, "No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(npy, "write_array", full_disk)
    with pytest.raises(OSError, match=r"No space.*agent\.zip"):
        PrototypeLSPI(Corridor()).save(saved)
    assert saved.read_bytes() == before and os.listdir(saved.parent) == ["agent.zip"]


def test_a_file_cut_short_or_with_a_changed_value_is_refused(agent, saved):
    whole = saved.read_bytes()
    for length in (0, 10, len(whole) // 2, len(whole) - 1):
        saved.write_bytes(whole[:length])
        assert_refused(saved)
    observation = agent.transitions().observations[50].astype(float).tobytes()
    saved.write_bytes(whole.replace(observation, bytes(len(observation))))
    assert_refused(saved, "CRC")


def test_every_member_and_field_is_required(kept):
    contents = members(kept)
    for name in contents:
        rewrite(kept, {other: contents[other] for other in contents if other != name})
        assert_refused(kept, f"lacks '{name}'")
    for field in json.loads(contents["agent.json"]):
        rewrite(kept, contents)
        change_record(kept, lambda record, field=field: record.pop(field))
        assert_refused(kept, f"lacks '{field}'")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda r: r.update(format=FORMAT + 1), "newer.*Upgrade"),
        (lambda r: r.update(format="1"), "format number"),
        (lambda r: r.update(num_timesteps=-3), "num_timesteps"),
        (lambda r: r["settings"].update(gamma=2), "gamma"),
        (lambda r: r["settings"].update(gamma=1), "gamma"),
        (lambda r: r["settings"].pop("gamma"), "lacks 'gamma'"),
        (lambda r: r["settings"].update(gama=0.5), "unknown key 'gama'"),
        (lambda r: r.update(steps=3), "unknown key 'steps'"),
        (lambda r: r["observation_space"].update(type="os.system"), "unknown kind"),
        (lambda r: r["observation_space"].update(shape=[10**6, 10**6]), "reshape"),
        (lambda r: r.update(observation_space={"type": "MultiBinary", "n": 10**12}), "512"),
        (lambda r: r.update(observation_space={"type": "MultiBinary", "n": 3}), ""),
        (lambda r: r["arrays"].update(episodes=[1, 3]), "recorded shape"),
        (lambda r: r.update(padding=" " * 2**21), "over its limit"),
    ],
)
def test_a_wrong_record_is_refused(kept, change, cause):
    change_record(kept, change)
    assert_refused(kept, cause)


def test_every_field_of_the_progress_is_required_and_no_other_is_taken(saved):
    contents = members(saved)
    for field in json.loads(contents["agent.json"])["progress"]:
        rewrite(saved, contents)
        change_record(saved, lambda record, field=field: record["progress"].pop(field))
        assert_refused(saved, f"lacks '{field}'")
    rewrite(saved, contents)
    change_record(saved, lambda record: record["progress"].update(extra=0))
    assert_refused(saved, "unknown key 'extra'")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda r: r.update(progress=0), "progress"),
        (lambda r: r.update(tuning=[]), "tuning"),
        (lambda r: r["tuning"].update({"kernel.width": -1}), "kernel.width"),
        (lambda r: r["progress"].update(samples_added=-1), "samples_added is -1"),
        (lambda r: r["progress"].update(fitted_at=1.5), "fitted_at is 1.5"),
        (lambda r: r["progress"].update(fitted_at=111), "counters contradict"),
        (
            lambda r: r["progress"].update(segments=[[0, ""], [10**6, "rewards"]]),
            "counters contradict",
        ),
        (lambda r: r["progress"].update(samples_added=50, fitted_at=50), "samples/steps"),
        (lambda r: r["progress"].update(model_kind="mlp"), "model_kind is 'mlp'"),
        (lambda r: r["progress"].update(model_kind="counts"), "policy"),
        (lambda r: r["progress"].update(model_kind="network"), "cache"),
        (lambda r: r["progress"].update(last_fit=None), "policy"),
        (lambda r: r["progress"].update(random_state={}), "state"),
    ],
)
def test_wrong_progress_or_tuning_is_refused(saved, change, cause):
    change_record(saved, change)
    assert_refused(saved, cause)


def test_every_array_is_required_and_no_other_is_taken(saved):
    contents = members(saved)
    for name in json.loads(contents["agent.json"])["arrays"]:
        rewrite(saved, contents)
        change_record(saved, lambda record, name=name: record["arrays"].pop(name))
        assert_refused(saved, f"lacks .*{name}'")
    for folder in ("", "learner/", "samples/", "policy/", "planning/", "cache/"):
        rewrite(saved, contents)
        put_array(saved, f"{folder}extra", np.zeros(3))
        assert_refused(saved, f"unknown .*{folder}extra'")


def test_pickled_and_oversized_arrays_are_refused_unread(kept):
    contents, pickled, huge = members(kept), io.BytesIO(), io.BytesIO()
    np.save(pickled, np.array([{}], object))
    rewrite(kept, {**contents, "episodes.npy": pickled.getvalue()})
    assert_refused(kept, "type object")

    npy.write_array_header_1_0(huge, {"descr": "<f8", "fortran_order": False, "shape": (10**12, 3)})
    rewrite(kept, {**contents, "episodes.npy": huge.getvalue()})
    change_record(kept, lambda record: record["arrays"].update(episodes=[10**12, 3]))
    assert_refused(kept, "recorded shape")

    rewrite(kept, {**contents, "episodes.npy": bytes(70 * 2**20)}, zipfile.ZIP_DEFLATED)
    assert_refused(kept, "would unpack")


def test_an_sb3_model_is_named_as_one(saved):
    rewrite(saved, {"data": b"{}", "policy.pth": b""})
    assert_refused(saved, "Stable-Baselines3 model")


def test_a_file_that_was_zipped_again_loads(saved):
    rewrite(saved, members(saved), zipfile.ZIP_DEFLATED)
    assert PrototypeLSPI.load(saved).num_timesteps == 110

import zipfile

import gymnasium as gym
import minari
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from minari.data_collector import EpisodeBuffer

from protorefine import Transitions
from protorefine.data import arrays as transitions_arrays
from protorefine.data.arrays import FIELDS
from protorefine.data.formats import npz as transitions_npz

SPACES = [
    (spaces.Box(-1, 1, (3,)), spaces.Discrete(3, start=-1)),
    (spaces.Discrete(9), spaces.Box(-2, 2, (1,))),
    (spaces.Box(0, 255, (4, 4), np.uint8), spaces.MultiDiscrete([2, 3])),
    (spaces.Tuple([spaces.Discrete(32), spaces.Discrete(11)]), spaces.MultiBinary(2)),
    (
        spaces.Dict(
            [
                ("speed", spaces.Box(-1, 1, (2,), np.float64)),
                ("gear", spaces.Tuple([spaces.Discrete(4), spaces.MultiBinary(2)])),
            ]
        ),
        spaces.Discrete(2),
    ),
]


@pytest.fixture(autouse=True)
def minari_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))


def steps(**changes):
    fields = {
        "observations": [[0.5, 1], [1.5, 2], [2.5, 3]],
        "actions": [0, 2, 1],
        "rewards": [1, 0, -1],
        "next_observations": [[1.5, 2], [2.5, 3], [3.5, 4]],
        "terminated": [False, False, True],
    }
    return fields | changes


def sampled(observation_space, action_space):
    """Two episodes of three steps, the first terminated and the second truncated."""
    observation_space.seed(0)
    action_space.seed(0)
    seen = [observation_space.sample() for _ in range(8)]
    masks = np.c_[np.ones((8, 3)), np.arange(8) % 2]
    rows = np.array([0, 1, 2, 4, 5, 6])
    return Transitions(
        [seen[row] for row in rows],
        [action_space.sample() for _ in rows],
        rows / 7,
        [seen[row + 1] for row in rows],
        rows == 2,
        rows == 6,
        masks[rows],
        masks[rows + 1],
        observation_space=observation_space,
        action_space=action_space,
    )


def assert_same(found, expected):
    for name in FIELDS:
        assert data_equivalence(getattr(found, name), getattr(expected, name), exact=True), name


@pytest.mark.parametrize("pair", SPACES)
@pytest.mark.parametrize("name", ["new/steps.csv", "steps.NPZ"])
def test_files_give_back_what_was_written(pair, name, tmp_path):
    data = sampled(*pair)
    data.write(tmp_path / name)
    assert_same(Transitions.read(tmp_path / name).with_spaces(*pair), data)


# Minari would take an array of this size for an image, and store it as a lossy JPEG.
@pytest.mark.parametrize("pair", [*SPACES, (spaces.Box(0, 255, (32, 32), np.uint8), SPACES[2][1])])
def test_minari_gives_back_what_was_written(pair, tmp_path):
    data = sampled(*pair)
    dataset = data.to_minari("test/steps-v0")
    assert (dataset.total_episodes, dataset.total_steps) == (2, 6)
    assert_same(Transitions.from_minari(dataset), data)
    assert_same(Transitions.from_minari("test/steps-v0"), data)
    assert Transitions.read(tmp_path / "minari/test/steps-v0").action_space == pair[1]


def test_minari_keeps_a_key_with_a_slash():
    space = spaces.Dict({"arm/angle": spaces.Box(-1, 1, (2,)), "/mode": spaces.Discrete(3)})
    data = sampled(space, spaces.Discrete(3))
    data.to_minari("arm-v0")
    assert minari.load_dataset("arm-v0")[0].observations.keys() == space.keys()
    assert_same(Transitions.from_minari("arm-v0"), data)


def test_a_key_with_a_slash_is_found_in_minaris_own_hdf5():
    space = spaces.Dict({"arm/a": spaces.Discrete(9), "arm/b": spaces.Discrete(9)})
    seen = {"arm/a": [1, 2], "arm/b": [3, 4]}
    data = Transitions.from_minari(create_dataset([(seen, 1, True)], observation_space=space))
    assert data_equivalence(data.next_observations, {"arm/a": np.r_[2], "arm/b": np.r_[4]})


def test_npz_keeps_odd_keys_and_nesting(tmp_path):
    observations = {"a/b": [1, 2, 3], "[0]": ([0.5, 1, 2], [[1], [2], [3]])}
    data = Transitions(**steps(observations=observations, next_observations=observations))
    data.write(tmp_path / "steps.npz")
    assert_same(Transitions.read(tmp_path / "steps.npz"), data)


def create_dataset(episodes, **options):
    options = {
        "observation_space": spaces.Discrete(99),
        "action_space": spaces.Discrete(2),
    } | options
    buffers = [
        EpisodeBuffer(
            observations=seen,
            actions=[0] * length,
            rewards=[1.0] * length,
            terminations=[False] * (length - 1) + [terminated],
            truncations=[False] * length,
        )
        for seen, length, terminated in episodes
    ]
    with pytest.warns(UserWarning, match="None"):
        return minari.create_dataset_from_buffers("made-v0", buffers, **options)


def test_an_episode_is_never_paired_with_the_next():
    episodes = [([0, 1, 2], 3, False), ([10, 11], 2, True), ([20], 1, False), ([30, 31], 1, False)]
    data = Transitions.from_minari(create_dataset(episodes))
    assert data.observations.tolist() == [0, 1, 10, 11, 30]
    assert data.next_observations.tolist() == [1, 2, 11, 11, 31]
    assert data.terminated.tolist() == [0, 0, 0, 1, 0]
    assert data.truncated.tolist() == [0, 1, 0, 0, 1]


def test_one_step_episodes_are_transitions():
    data = Transitions.from_minari(create_dataset([([0, 1], 1, True), ([1, 2], 1, True)]))
    assert (data.next_observations.tolist(), data.starts.tolist()) == ([1, 2], [True, True])


def test_text_in_a_minari_observation_is_left_out():
    space = spaces.Dict(cell=spaces.Discrete(9), mission=spaces.Text(9))
    seen = {"cell": [3, 4], "mission": ["go", "go"]}
    dataset = create_dataset([(seen, 1, True)], observation_space=space)
    with pytest.warns(UserWarning, match="mission"):
        data = Transitions.from_minari(dataset)
    assert data_equivalence(data.next_observations, {"cell": np.array([4])})


def test_minari_masks_are_kept_only_if_obeyed():
    def exported(name, mask):
        masks = {"action_masks": [mask] * 3, "next_action_masks": [mask] * 3}
        return Transitions(**steps(actions=[0, 2, 2], **masks)).to_minari(name)

    assert Transitions.from_minari(exported("kept-v0", [1, 0, 1])).action_masks.sum() == 6
    with pytest.warns(UserWarning, match="break their masks"):
        assert Transitions.from_minari(exported("broken-v0", [1, 1, 0])).action_masks is None


def test_minari_takes_the_environment_for_its_metadata():
    env = gym.make("CartPole-v1")
    data = sampled(env.observation_space, env.action_space)
    dataset = data.to_minari("cartpole/few-v0", env=env, algorithm_name="random")
    assert dataset.recover_environment().spec.id == "CartPole-v1"
    with pytest.raises(ValueError, match="already exists"):
        data.to_minari("cartpole/few-v0")
    with pytest.raises(ValueError, match="no Minari id"):
        data.to_minari("../few")


def test_a_failed_minari_write_can_be_tried_again():
    data = Transitions(**steps()).with_spaces()
    with pytest.raises(gym.error.NameNotFound):
        data.to_minari("plant/log-v0", env="Absent-v0")
    data.to_minari("plant/log-v0")
    with pytest.raises(ValueError, match="already exists"):
        data[:1].to_minari("plant/log-v0")
    assert_same(Transitions.from_minari("plant/log-v0"), data)


def test_a_minari_dataset_takes_a_reward_function(tmp_path):
    Transitions(**steps()).to_minari("log-v0")
    data = Transitions.read(
        tmp_path / "minari/log-v0", reward=lambda log: log.rewards - log.actions
    )
    assert data.rewards.tolist() == [1, -2, -2]


def test_interleaved_episodes_are_followed():
    before = np.array([0, 10, 1, 11, 2, 12])
    data = Transitions(before, [0] * 6, before, before + 1, before == 1)
    assert data.starts.tolist() == [1, 1, 0, 0, 1, 0]
    dataset = data.with_spaces(labels="obs").to_minari("woven-v0")
    episodes = [episode.observations.tolist() for episode in dataset]
    assert episodes == [[0, 1, 2], [10, 11, 12, 13], [2, 3]]


def test_a_log_with_missing_steps_is_not_passed_off_as_episodes(tmp_path):
    before = np.arange(8)
    data = Transitions(before, [0] * 8, before, before + 1, before % 4 == 3)
    with pytest.raises(ValueError, match=r"1 of 3 stretches begin in mid-episode.*\.npz"):
        data[before != 1].to_minari("thinned-v0")
    # An episode that lacks only its end is cut short, which Minari can say.
    dataset = data[before != 3].to_minari("thinned-v0")
    assert [episode.truncations.any() for episode in dataset] == [True, False]


def test_a_known_start_continues_no_episode():
    # The second episode starts in the state that the first has just reached.
    before, after = np.array([0, 1, 1, 3]), np.array([1, 3, 2, 4])
    data = Transitions(before, [0] * 4, before, after, [False] * 4, starts=[1, 1, 0, 0])
    dataset = data.with_spaces(labels="obs").to_minari("woven-v0")
    assert [episode.observations.tolist() for episode in dataset] == [[0, 1, 2], [1, 3, 4]]


def test_the_columns_of_zip_are_rows():
    log = [(np.array([row, 0.5]), 1, 0.0, np.array([row + 1, 0.5]), False) for row in range(3)]
    data = Transitions(*zip(*log, strict=True))
    assert data.observations.tolist() == [[0, 0.5], [1, 0.5], [2, 0.5]]
    assert data.actions.tolist() == [1, 1, 1]


def test_a_square_tuple_is_not_guessed_to_be_columns():
    log = [(np.array([row, 0.5]), 1, 0.0, np.array([row + 1, 0.5]), False) for row in range(2)]
    with pytest.raises(ValueError, match="rows or columns"):
        Transitions(*zip(*log, strict=True), observation_space=spaces.Box(0, 9, (2,)))


def test_a_tuple_of_dicts_is_rows():
    seen = tuple({"x": np.array([row, 0.5])} for row in range(3))
    data = Transitions(**steps(observations=seen, next_observations=seen))
    assert data.observations["x"].tolist() == [[0, 0.5], [1, 0.5], [2, 0.5]]


@pytest.mark.parametrize("container", [list, tuple])
def test_three_tuples_of_three_are_three_rows(container):
    hands = container([(12, 5, 0), (15, 5, 0), (20, 5, 1)])
    data = Transitions(**steps(observations=hands, next_observations=hands))
    as_box = data[:2].with_spaces(spaces.Box(0, 32, (3,)))
    assert data.observations[0].tolist() == [12, 15, 20]
    assert as_box.observations.tolist() == [[12, 5, 0], [15, 5, 0]]


def test_the_data_is_copied_and_can_be_sliced():
    rewards = np.array([1.0, 2, 3])
    data = Transitions(**steps(rewards=rewards)).with_spaces()
    rewards[:] = np.nan
    assert (data[1:].rewards.tolist(), data[-1].rewards.tolist()) == ([2, 3], [3])
    assert data[data.terminated].action_space == spaces.Discrete(3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rewards": [0, np.nan, 0]}, r"Row 1 .*rewards is nan"),
        ({"observations": [[0, 0], [0, 0], [0, np.inf]]}, r"Row 2 .*observations\[1\] is inf"),
        ({"observations": {"x": [0, None, 0]}}, r"Row 1 .*observations\['x'\] is nan"),
        ({"observations": np.zeros((4, 2))}, "has 4 rows and rewards has 3"),
        ({"observations": np.zeros((3, 3))}, "same form"),
        ({"observations": [[0], [0, 1], [0]]}, "same shape in every row"),
        ({"observations": [{"x": 0}, {"y": 0}, {"x": 0}]}, "Row 1 .*other parts"),
        ({"observations": {}}, "has 0 rows"),
        ({"actions": ["left", "right", "left"]}, "must hold numbers"),
        ({"rewards": np.zeros((3, 2))}, "one number for each step"),
        ({"rewards": []}, "at least one"),
        ({"terminated": None}, "terminated must hold numbers"),
        ({"terminated": [0, 2, 0]}, "Row 1 .*terminated is 2"),
        ({"action_masks": np.ones((3, 3))}, "together"),
        ({"action_masks": np.ones((3, 2)), "next_action_masks": np.zeros((3, 2))}, "no action"),
        ({"actions": [0, 2.5, 1], "action_space": spaces.Discrete(3)}, "Row 1 .*actions is 2.5"),
        ({"action_space": spaces.Discrete(2)}, r"Row 1 .*not in Discrete\(2\)"),
        ({"observation_space": spaces.Box(0, 1, (3,))}, "does not fit"),
        ({"observation_space": spaces.Box(0, 9, (2,), np.uint8)}, r"observations\[0\] is 0.5"),
        ({"observation_space": spaces.Text(5)}, "must be a Box"),
        ({"observation_space": spaces.OneOf([spaces.Discrete(9)])}, "must be a Box"),
        ({"observations": np.broadcast_to(0.0, (10**6, 10**6))}, "the limit is"),
    ],
)
def test_bad_data_is_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        Transitions(**steps(**changes))


def test_whole_floats_are_actions():
    data = Transitions(**steps(actions=[0.0, 2.0, 1.0]), action_space=spaces.Discrete(3))
    assert data_equivalence(data.actions, np.array([0, 2, 1]))


def test_npz_with_the_chances_of_its_actions_is_read_without_them(tmp_path):
    np.savez(tmp_path / "steps.npz", action_prob=[0.5, 0.2, 0.9], **steps())
    with pytest.warns(UserWarning, match="left out 'action_prob'"):
        assert_same(Transitions.read(tmp_path / "steps.npz"), Transitions(**steps()))


def test_npz_takes_common_names_and_ignores_other_arrays(tmp_path):
    fields = steps()
    fields["terminals"], fields["timeouts"] = fields.pop("terminated"), [0, 1, 0]
    np.savez(tmp_path / "steps.npz", infos=np.array([{}, {}, {}]), **fields)
    assert_same(Transitions.read(tmp_path / "steps.npz"), Transitions(**steps(truncated=[0, 1, 0])))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"terminated": None, "dones": [0, 0, 1]}, "true end or a time limit"),
        ({"observations": None}, "lacks obs"),
        ({"terminated": None, "action_brake": [0, 1, 0]}, "'action_brake', which may or may not"),
        ({"observations": np.zeros((4, 2))}, "observations has 4 rows and actions has 3"),
        ({"obs": [1, 2, 3]}, "Keep one"),
        ({"rewards": np.array([{}, {}, {}])}, "Python objects"),
        ({"rewards": [0, 0, np.inf]}, "steps.npz.*Row 2"),
    ],
)
def test_bad_npz_is_refused(changes, message, tmp_path):
    arrays = {name: value for name, value in steps(**changes).items() if value is not None}
    np.savez(tmp_path / "steps.npz", **arrays)
    with pytest.raises(ValueError, match=message):
        Transitions.read(tmp_path / "steps.npz")


def test_a_cut_npz_is_refused(tmp_path):
    path = tmp_path / "steps.npz"
    Transitions(**steps()).write(path)
    whole = path.read_bytes()
    for size in (0, 10, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match="damaged"):
            Transitions.read(path)


def test_oversized_sources_are_refused_before_unpacking(tmp_path, monkeypatch):
    Transitions(**steps()).write(tmp_path / "steps.npz")
    dataset = create_dataset([([0, 1, 2], 2, True)])
    monkeypatch.setattr(transitions_npz, "MAX_BYTES", 100)
    monkeypatch.setattr(transitions_arrays, "MAX_NUMBERS", 5)
    monkeypatch.setattr(zipfile.ZipFile, "open", None)
    monkeypatch.setattr(dataset, "iterate_episodes", None)
    with pytest.raises(ValueError, match="the limit is 100"):
        Transitions.read(tmp_path / "steps.npz")
    with pytest.raises(ValueError, match="the limit is 5"):
        Transitions.from_minari(dataset)


def test_wrong_paths_are_named(tmp_path):
    (tmp_path / "steps.ods").touch()
    with pytest.raises(FileNotFoundError, match=r"absent\.csv"):
        Transitions.read(tmp_path / "absent.csv")
    with pytest.raises(FileNotFoundError, match="absent-v0"):
        Transitions.from_minari("absent-v0")
    with pytest.raises(ValueError, match="save it as CSV"):
        Transitions.read(tmp_path / "steps.ods")
    with pytest.raises(ValueError, match="folder without"):
        Transitions.read(tmp_path)
    with pytest.raises(ValueError, match=r"\.csv or \.npz"):
        Transitions(**steps()).write(tmp_path / "steps.json")

"""Logs with their own column names, no next observations and no rewards."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

from protorefine import Transitions

HEATER = """\
Heater 3, exported 2025-01-31
Timestamp;Batch;T room [°C];T out [°C];Valve (%);Trip
2025-01-31 10:00;A;18,5;4;80;0
2025-01-31 10:05;A;19,5;5;60;0
2025-01-31 10:10;A;20,5;6;40;0
2025-01-31 12:00;B;30,5;7;90;0
2025-01-31 12:05;B;35,5;8;95;1
"""
NAMES = {
    "obs": ["T room [°C]", "T out [°C]"],
    "action": "Valve (%)",
    "episode": "Batch",
    "terminated": "Trip",
}

pytestmark = pytest.mark.filterwarnings("error")


def comfort(data):
    return -abs(data.next_observations[:, 0] - 21)


@pytest.fixture
def read(tmp_path):
    def read_text(text, **options):
        (tmp_path / "log.csv").write_text(text, encoding="utf-8")
        return Transitions.read(tmp_path / "log.csv", **options)

    return read_text


def moves(data):
    """Such as "1>2 2>3| 7>7.": a bar follows a truncated step, and a point a terminated one."""
    steps = zip(
        data.observations, data.next_observations, data.terminated, data.truncated, strict=True
    )
    return " ".join(f"{a:g}>{b:g}{'.' * int(end)}{'|' * int(cut)}" for a, b, end, cut in steps)


def log(more, *rows):
    return "\n".join([f"obs,action,reward,{more}", *rows])


@pytest.mark.parametrize(
    "names",
    [
        {},
        {"obs": "T *"},
        {"obs": "*"},
        {"obs": ("t_room °c", "*out [°C]")},
        {"obs": "T*", "time": "Timestamp", "ignore": ["absent", "*"]},
    ],
)
def test_a_heater_log(names, read):
    data = read(HEATER, columns=NAMES | names, reward=comfort)
    assert data.observations.tolist() == [[18.5, 4], [19.5, 5], [30.5, 7], [35.5, 8]]
    assert data.next_observations.tolist() == [[19.5, 5], [20.5, 6], [35.5, 8], [35.5, 8]]
    assert data.actions.tolist() == [80, 60, 90, 95]
    assert data.rewards.tolist() == [-1.5, -0.5, -14.5, -14.5]
    assert (data.terminated.tolist(), data.truncated.tolist()) == ([0, 0, 0, 1], [0, 1, 0, 0])


@pytest.mark.parametrize("suffix", ["csv", "npz"])
@pytest.mark.parametrize("marks", [["episode", "terminated"], ["terminated", "truncated"]])
def test_steps_match_the_environment_that_was_logged(marks, suffix, tmp_path):
    env, rows, episode = gym.make("CartPole-v1", max_episode_steps=18), [], 0
    obs, _ = env.reset(seed=0)
    for action in np.random.default_rng(0).integers(2, size=200):
        after, reward, terminated, truncated, _ = env.step(action)
        rows.append((obs.tolist(), action, reward, after, terminated, truncated, episode))
        episode += terminated or truncated
        obs = env.reset()[0] if terminated or truncated else after
    names = ["state", "action", "reward", "after", "terminated", "truncated", "episode"]
    frame = pd.DataFrame(rows, columns=names)
    logged = frame[["state", "action", "reward", *marks]]
    logged.to_csv(tmp_path / "log.csv")
    np.savez(tmp_path / "log.npz", **logged.to_dict("list"))
    data = Transitions.read(tmp_path / f"log.{suffix}")
    kept = frame[frame.terminated | ~(frame.truncated | (frame.index == 199))]
    assert kept.terminated.any() and len(kept) < 199
    assert data.observations.tolist() == kept.state.tolist()
    assert data.terminated.tolist() == kept.terminated.tolist()
    assert data.starts.sum() == kept.episode.nunique()
    going_on = np.stack(kept.after[~kept.terminated].tolist())
    np.testing.assert_array_equal(data.next_observations[~data.terminated], going_on)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (log("note", "1,0,0", "2,0,0", "", "3,0,0"), "1>2 2>3|"),
        (log("episode", "1,0,0,a", "2,0,0,a", "5,0,0,b", "7,0,0,c", "8,0,0,c"), "1>2| 7>8|"),
        (log("episode", "1,0,0,a", "2,0,0,", "7,0,0,b", "8,0,0,"), "1>2| 7>8|"),
        (log("episode", "1,0,0,Café", "2,0,0,CAFE\u0301", "3,0,0, café\xa0"), "1>2 2>3|"),
        (log("terminated", "1,0,0,0", "2,0,0,1", "7,0,0,1"), "1>2 2>2. 7>7."),
        (log("timeout", "1,0,0,0", "2,0,0,1", "7,0,0,0", "8,0,0,0"), "1>2| 7>8|"),
        (log("terminated", "1,0,0,1", "2,,,", "7,0,0,0", "8,nan,nan,0"), "1>2. 7>8|"),
        (log("terminated", "1,0,0,0", "2,,,1", "7,0,0,1"), "1>2. 7>7."),
        (log("timeout", "1,0,0,1", "2,,,", "7,0,0,0", "8,,,1"), "1>2| 7>8|"),
        (log("note", "1,0,0", "2,0,0", log("note", "7,0,0", "8,0,0")), "1>2| 7>8|"),
        (log("time", "1,0,0,0", "2,0,0,1.1", "3,0,0,2", "4,0,0,3.2"), "1>2 2>3 3>4|"),
    ],
)
def test_rows_are_paired_only_within_an_episode(text, expected, read):
    assert moves(read(text)) == expected


@pytest.mark.parametrize(
    "times",
    [
        ["0", "1", "2", "0", "1"],
        ["0.5", "0.6", "0.7", "0.9", "1.0"],
        [
            f"2025-01-{day}T10:0{minute}Z"
            for day, minute in zip([30] * 3 + [31] * 2, range(5), strict=True)
        ],
        [f"01/02/2025 9:{minute}" for minute in (10, 20, 30, 55, 65)],
    ],
)
def test_a_break_in_time_starts_an_episode(times, read):
    text = log("time", *(f"{row},0,0,{time}" for row, time in enumerate(times)))
    with pytest.warns(UserWarning, match="'time' leaves its usual step .* first at line 5"):
        assert moves(read(text)) == "0>1 1>2| 3>4|"
    assert moves(read(text, columns={"ignore": "time"})) == "0>1 1>2 2>3 3>4|"


@pytest.mark.parametrize(
    ("text", "expected", "message"),
    [
        (log("run", "1,0,0,1", "2,0,0,2"), "1>2|", "left out 'run'.*where episodes end"),
        (log("episode", "1,0,0,", "2,0,0,"), "1>2|", "marks no episodes"),
        (log("time", "1,0,0,noon", "2,0,0,later"), "1>2|", "gaps are not checked"),
        (log("episode", "1,0,0,a", "2,0,0,a", "7,0,0,b", "3,0,0,a"), "1>2|", "interleaved"),
    ],
)
def test_doubts_are_spoken(text, expected, message, read):
    with pytest.warns(UserWarning, match=message):
        assert moves(read(text)) == expected


@pytest.mark.parametrize(
    ("row", "expected", "lost", "column"),
    [
        (",0,0,0,a", "1>2| 4>5|", 2, "obs"),
        ("NA,0,0,0,a", "1>2| 4>5|", 2, "obs"),
        ("3,,0,0,a", "1>2 2>3| 4>5|", 1, "action"),
        ("3,0,,0,a", "1>2 2>3| 4>5|", 1, "reward"),
        ("3,0,0,,a", "1>2 2>3| 4>5|", 1, "terminated"),
    ],
)
def test_an_empty_cell_costs_only_the_steps_that_need_it(row, expected, lost, column, read):
    text = log("terminated,episode", "1,0,0,0,a", "2,0,0,0,a", row, "4,0,0,0,a", "5,0,0,0,a")
    with pytest.warns(UserWarning, match=f"left out {lost} of 4 steps .* '{column}' at line 4"):
        assert moves(read(text)) == expected


def test_an_unlabelled_row_between_episodes_joins_neither(read):
    text = log("episode", "1,0,0,a", "2,0,0,a", "6,0,0,", "7,0,0,b", "8,0,0,b")
    with pytest.warns(UserWarning, match="'episode' at line 4"):
        assert moves(read(text)) == "1>2| 7>8|"


def test_labels_in_another_encoding_stay_apart(tmp_path):
    text = log("episode", "1,0,0,да", "2,0,0,да", "7,0,0,но", "8,0,0,но")
    (tmp_path / "log.csv").write_text(text, encoding="cp1251")
    assert moves(Transitions.read(tmp_path / "log.csv")) == "1>2| 7>8|"


@pytest.mark.parametrize(
    ("role", "firsts", "expected"),
    [
        ("ignore", ["Fast", "Average", "Sum", "Fast"], "1>2 2>3 3>4|"),
        ("ignore", ["Average"] * 4, "1>2 2>3 3>4|"),
        ("ignore", ["Average", "Fast", "Fast", "Average"], "1>2 2>3 3>4|"),
        ("episode", ["# 1", "# 1", "# 2", "# 2"], "1>2| 3>4|"),
        ("episode", ["Total", "Total", "Sum", "Sum"], "1>2| 3>4|"),
    ],
)
def test_no_row_of_numbers_is_dropped_for_its_first_cell(role, firsts, expected, read):
    rows = [f"{first},{row},0,0" for row, first in enumerate(firsts, start=1)]
    text = "\n".join(["Mode,obs,action,reward", *rows])
    assert moves(read(text, columns={role: "Mode"})) == expected


def test_a_last_row_is_a_summary_only_if_it_adds_up(read):
    text = "note,obs,action,reward\na,1,0,5\nb,3,1,6\n"
    assert moves(read(text + "Total,,1,11\nAverage,2,0.5,5.5")) == "1>3|"
    with pytest.warns(UserWarning, match="line 4 starts with 'Average'.* read as a step"):
        assert moves(read(text + "Average,7,1,5")) == "1>3 3>7|"


def test_tag_names_under_a_loggers_preamble(read):
    text = "Logger,XR-7\nInterval,5\n\n21TI101.PV,21XV7.OP\ndegC,-\n18.5,ON\n19,OFF\n20,OFF"
    names = {"obs": "*.PV", "action": "21XV7.OP"}
    data = read(text, columns=names, reward=lambda data: -data.actions)
    assert (moves(data), data.rewards.tolist()) == ("18.5>19 19>20|", [-1, 0])


def test_masks_come_from_the_following_row_too(read):
    data = read(log("action_mask", '1,0,0,"[True, False]"', "2,1,0,[0 1]"))
    assert (data.action_masks.tolist(), data.next_action_masks.tolist()) == ([[1, 0]], [[0, 1]])


def test_named_columns_find_their_next_ones_and_may_have_two_roles(read):
    text = "kW,T,u,T next,next_kW,done\n3,20,1,21,4,1"
    names = {"obs": ["T", "kW"], "action": "u", "reward": "kW", "truncated": "done"}
    data = read(text, columns=names, reward=lambda data: -data.rewards)
    assert (data.observations.tolist(), data.next_observations.tolist()) == ([[20, 3]], [[21, 4]])
    assert (data.rewards.tolist(), data.truncated.tolist()) == ([-3], [True])


def test_any_of_several_alarms_ends_an_episode(read):
    text = log("alarm 1,alarm 2", "1,0,0,0,1", "5,0,0,0,0", "6,0,0,1,0")
    assert moves(read(text, columns={"terminated": "alarm*"})) == "1>1. 5>6 6>6."


def test_the_reward_function_cannot_change_the_data(read):
    def in_place(data):
        data.observations -= 21
        return data.observations

    data = read("obs,action\n20,0\n22,0", reward=in_place)
    assert (moves(data), data.rewards.tolist()) == ("20>22|", [-1])


def test_an_npz_file_with_its_own_names(tmp_path):
    minutes = np.datetime64("2025-01-31T10:00") + np.array([0, 5, 60, 65])
    arrays = {"T": [18, 19, 25, 26], "flow": np.eye(4, 2), "u": [0, 1, 2, 3], "hum": [1] * 4}
    np.savez(tmp_path / "log.npz", time=minutes, **arrays)
    names = {"obs": ["T", "flow"], "action": "u"}
    with pytest.warns(UserWarning, match="usual step of 300"), pytest.warns(match="out 'hum'"):
        data = Transitions.read(tmp_path / "log.npz", columns=names, reward=comfort)
    assert data.next_observations.tolist() == [[19, 0, 1], [26, 0, 0]]
    assert (data.actions.tolist(), data.rewards.tolist()) == ([0, 2], [-2, -5])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (log("note", "1,0,0"), "no row is followed by another"),
        (log("episode", "1,0,0,a", "7,0,0,b", "2,0,0,a"), "each episode's rows together"),
        (log("time", "1,0,0,9", "2,0,0,8"), "oldest first"),
        (log("done", "1,0,0,0", "2,0,0,1"), "true end or a time limit"),
        (log("obs_speed", "1,0,0,0", "2,0,0,1"), "'obs_speed', which may or may not"),
        (log("note", "1,0,0", "2,NaN,0", "3,0,0"), "line 3: action has no finite value"),
        (log("note", "1,0,0", "2,0,0", "NaN,0,0"), "line 4: obs has no finite value"),
        (log("note", "1,0,0", "2,open,0"), "line 3: action is 'open'"),
        (log("terminated", "1,0,0,", "2,0,0,1"), "line 2: terminated is empty"),
    ],
)
def test_a_fault_in_a_log_is_named(text, message, read):
    with pytest.raises(ValueError, match=f"log.csv.*{message}"):
        read(text)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": None}, "line 2: the header lacks obs, action. It has 'Timestamp', 'Batch'"),
        ({"reward": None}, "lacks reward.*A function can give"),
        ({"columns": NAMES | {"action": "Valv"}}, "lacks 'Valv'.*'Valve"),
        ({"columns": NAMES | {"obs": "P*"}}, r"lacks 'P\*'"),
        ({"columns": {"sensors": "T*"}}, "'sensors' is no role"),
        ({"columns": {"obs": [2, 3]}}, "by their names"),
        ({"columns": ["Batch"]}, "give each role its names"),
        ({"reward": "Trip"}, "To name a column of rewards"),
        ({"reward": lambda obs, action: 0}, "one argument"),
        ({"reward": lambda data: 1.0}, "must return 4 numbers"),
        ({"reward": lambda data: [0, 0, np.nan, 0]}, "line 6: the reward function's value is nan"),
    ],
)
def test_a_fault_in_the_options_is_named(options, message, read):
    with pytest.raises(ValueError, match=message):
        read(HEATER, **{"columns": NAMES, "reward": comfort} | options)

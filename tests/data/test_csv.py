import json

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

from protorefine import Transitions
from protorefine.data import arrays as transitions_arrays
from protorefine.data.formats import csv as transitions_csv
from protorefine.data.formats import layout

HEADER = "obs_0,obs_1,action,reward,next_obs_0,next_obs_1,terminated\n"
FIRST, SECOND = "0.5,-1.25,2,1250.5,0.75,1.234,0\n", "0.75,1.234,0,-1,0.001,-2000,1\n"
CLEAN = HEADER + FIRST + SECOND
VALUES = [[0.5, -1.25, 2, 1250.5, 0.75, 1.234, 0], [0.75, 1.234, 0, -1, 0.001, -2000, 1]]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
ARRAYS = "state;action;reward;next_state;terminated\n{};2;1250.5;{};0\n{};0;-1;{};1\n"
PAIRS = [[0.5, -1.25], [0.75, 1.234], [0.75, 1.234], [0.001, -2000.0]]
SHORT = "obs;action;reward;next_obs;terminated\n"


pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def read(tmp_path):
    def read_text(text, **options):
        path = tmp_path / "steps.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return Transitions.read(path, **options)

    return read_text


def table(data):
    parts = data.observations, data.actions, data.rewards, data.next_observations, data.terminated
    return np.column_stack(parts).tolist()


def with_notes(first, second):
    return f"{HEADER[:-1]},notes\n{FIRST[:-1]},{first}\n{SECOND[:-1]},{second}\n"


def with_arrays(spell):
    return ARRAYS.format(*map(spell, PAIRS))


def with_header(names):
    return f"{names},terminated\n{FIRST}{SECOND}"


def as_r_writes(separator):
    header = separator.join(f'"{name}"' for name in HEADER.strip().split(","))
    return f"{header}\n" + f'"1",{FIRST}"2",{SECOND}'.replace(",", separator)


SAME = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned with spaces": CLEAN.replace(",", "   "),
    "padded": CLEAN.replace(",", " , "),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "decimal commas": EUROPEAN,
    "quoted decimal commas": '"' + EUROPEAN.replace(";", '","').replace("\n", '"\n"')[:-1],
    "thousands": CLEAN.replace("1250.5", '"1,250.5"').replace("-2000", '"-2,000"'),
    "European thousands": EUROPEAN.replace("1250", "1.250").replace("-2000", "−2\u202f000"),
    "accountants' negatives": CLEAN.replace("-1.25", "(1.25)").replace("-2000", "2000-"),
    "exponents": EUROPEAN.replace("0,001", "1,00E-03"),
    "Excel's hint": "sep=;\n" + EUROPEAN,
    "upper case": CLEAN.upper(),
    "spaced names": CLEAN.replace("next_obs_", "Next Obs ").replace("obs_", "Observation "),
    "numbered from one": CLEAN.replace("_1", "_2").replace("_0", "_1"),
    "truth values": CLEAN.replace(",0\n", ",FALSE\n").replace(",1\n", ",True\n"),
    "German truth values": EUROPEAN.replace(";0\n", ";FALSCH\n").replace(";1\n", ";WAHR\n"),
    "printed arrays": CLEAN.replace(",2,", ",[2.],"),
    "blank rows": f"\n{HEADER}\n,,,,,,\n{FIRST}  \n{SECOND}\n\n",
    "title": "Log of obs, action; and reward\n\n" + CLEAN,
    "title in a Windows code page": ("Température\n" + CLEAN).encode("cp1252"),
    "comments": f"# run 1\n{HEADER}{FIRST}# paused, then resumed\n{SECOND}",
    "joined files": HEADER + FIRST + HEADER + SECOND,
    "notes": with_notes('"two,\nlines"', '5" wide'),
    "units": with_header("obs_0 [m],obs_1 (rad/s),action(%),reward (€),next_obs_0[m],next_obs_1"),
    "a row of units": HEADER + "m,m/s,N,EUR,m,m/s,\n" + FIRST + SECOND,
    "a row of totals": CLEAN + "Total,-0.016,2,1249.5,0.751,-1998.766,1\n",
    "states": CLEAN.replace("obs", "state"),
    "a word among numbers": CLEAN.replace("obs_1", "obs_speed"),
    "words": with_header("obsPos,obsSpeed,action_brake,reward,nextObsPos,nextObsSpeed"),
    "next in other places": with_header("obs[0],obs[1],action,reward,obs_next_0,obs_1_next"),
    "on and off": CLEAN.replace(",0\n", ",OFF\n").replace(",1\n", ",On\n"),
    "R's write.table": as_r_writes(" "),
    "R's write.table with tabs": as_r_writes("\t"),
    "R's write.table with commas": as_r_writes(","),
    "R's write.csv": '"",' + as_r_writes(","),
    "lists": with_arrays(str),
    "lists without quotes": with_arrays(str).replace(";", ","),
    "JSON lists": with_arrays(lambda pair: json.dumps(pair, separators=(",", ":"))),
    "lists beside decimal commas": with_arrays(str).replace("1250.5", "1250,5"),
    "lists of decimal commas": with_arrays(lambda pair: "[{} {}]".format(*pair)).replace(".", ","),
    "tuples": with_arrays(lambda pair: tuple(pair)),
    "NumPy's str": with_arrays(np.array),
    "NumPy's str between spaces": with_arrays(np.array).replace(";", " "),
    "NumPy's repr": with_arrays(lambda pair: repr(np.float32(pair))),
    "NumPy's scalars": with_arrays(lambda pair: list(np.array(pair))).replace(
        ";2;", ";np.int64(2);"
    ),
    "matrices": with_arrays(lambda pair: f'"{np.array(pair)[:, None]}"'),
}


@pytest.mark.parametrize("name", SAME)
def test_saved_forms_read_as_the_clean_one(name, read):
    assert table(read(SAME[name])) == VALUES


@pytest.mark.parametrize(
    ("names", "cells", "reason"),
    [
        ("action_prob", "0.5", "Give each a role"),
        ("reward (EUR)", "1", "repeat a name"),
        ("timeout (ms)", "30", "truncated is 30"),
        ("action_mask_used", "1", "mask"),
    ],
)
def test_extra_columns_do_not_spoil_whole_transitions(names, cells, reason, read):
    text = with_notes(cells, cells).replace("notes", names)
    with pytest.warns(UserWarning, match=reason) as caught:
        assert table(read(text)) == VALUES
    assert f"left out {', '.join(map(repr, names.split(',')))}." in str(caught[0].message)
    assert table(read(text, columns={"ignore": names.split(",")})) == VALUES


@pytest.mark.parametrize(
    ("names", "cells", "reason"),
    [
        ("action_brake", "0.5", "'action_brake', which may or may not be part of the action"),
        ("obs_speed", "1", "no partner for 'obs_speed'"),
        ("obs_2 (rad/s)", "1", "no partner for 'obs_2 "),
        ("obs_label,next_obs_label", "left,right", "obs_label is 'left'"),
    ],
)
def test_what_may_be_observed_or_done_is_never_passed_over(names, cells, reason, read):
    text = with_notes(cells, cells).replace("notes", names)
    with pytest.raises(ValueError, match=reason):
        read(text)
    assert table(read(text, columns={"ignore": names.split(",")})) == VALUES


@pytest.mark.parametrize("missing", ["", " ", "NA"])
def test_an_empty_cell_costs_one_whole_transition(missing, read):
    with pytest.warns(UserWarning, match="left out 1 of 2 steps .* 'reward' at line 2"):
        assert table(read(CLEAN.replace("1250.5", missing))) == VALUES[1:]


def test_a_true_end_needs_no_next_observation(read):
    data = read(CLEAN.replace("0.001,-2000", ","))
    assert table(data) == [VALUES[0], [0.75, 1.234, 0, -1, 0.75, 1.234, 1]]


def test_what_pandas_and_numpy_write(tmp_path):
    frame = pd.DataFrame(VALUES, columns=HEADER.strip().split(","))
    frame.assign(episode="a").iloc[:, ::-1].to_csv(tmp_path / "frame.csv", sep=";", decimal=",")
    np.savetxt(tmp_path / "array.txt", VALUES, header=" ".join(frame.columns))
    np.savetxt(tmp_path / "array.csv", VALUES, header=HEADER.strip(), delimiter=",")
    frame.to_csv(tmp_path / "spaced.txt", sep=" ")
    frame.to_string(tmp_path / "printed.txt")
    for name in ("frame.csv", "array.txt", "array.csv", "spaced.txt", "printed.txt"):
        assert table(Transitions.read(tmp_path / name)) == VALUES


@pytest.mark.parametrize("separator", [",", " ", "\t"])
def test_long_arrays_that_numpy_wraps_over_lines(separator, tmp_path):
    seen = np.arange(4 * 60).reshape(4, 60) / 8 - 9
    columns = {"state": list(seen[:3]), "action": [0, 1, 0], "next_state": list(seen[1:])}
    pd.DataFrame(columns).assign(reward=1).to_csv(tmp_path / "frame.csv", sep=separator)
    data = Transitions.read(tmp_path / "frame.csv")
    np.testing.assert_array_equal(data.observations, seen[:3])
    np.testing.assert_array_equal(data.next_observations, seen[1:])


def test_next_observations_are_paired_by_name(read):
    data = read("obs_b,obs_a,action,reward,next_obs_a,next_obs_b\n1,2,0,0,20,10")
    assert (data.observations.tolist(), data.next_observations.tolist()) == ([[1, 2]], [[10, 20]])


@pytest.mark.parametrize("name", ["humidity", "reward_total", "next_action", "state", ""])
def test_a_column_that_is_left_out_is_named(name, read):
    text = with_notes("", "7").replace("notes", name)
    with pytest.warns(UserWarning, match=f"left out '{name or 'column 8'}'"):
        assert table(read(text)) == VALUES


def test_row_names_that_are_no_count_are_not_dropped_in_silence(read):
    with pytest.warns(UserWarning, match="left out 'column 1'"):
        assert table(read(as_r_writes(" ").replace('"1"', '"17"'))) == VALUES


def test_columns_are_ordered_by_number_not_by_text(read):
    names = sorted(f"{prefix}obs_{index}" for prefix in ("", "next_") for index in range(12))
    row = [name.split("_")[-1] for name in names]
    data = read(f"{','.join(names)},action,reward,terminated\n{','.join(row)},0,0,0")
    assert data.observations.tolist() == [list(range(12))]


def test_one_row_with_a_single_observation_column(read):
    data = read(SHORT + "3;2.0;1;4;1").with_spaces(labels="obs")
    assert table(data) == [[3, 2, 1, 4, 1]]
    assert (data.observation_space, data.action_space) == (spaces.Discrete(5), spaces.Discrete(3))


@pytest.mark.parametrize(
    ("cell", "point", "comma"), [("1,234", 1234, 1.234), ("1.234", 1.234, 1234)]
)
def test_an_ambiguous_number_needs_the_decimal_mark(cell, point, comma, read):
    text = f"{SHORT}0;0;1;1;0\n1;0;{cell};2;1\n"
    with pytest.raises(ValueError, match=f"line 3: '{cell}' could be .*decimal="):
        read(text)
    assert read(text, decimal=".").rewards[1] == point
    assert read(text, decimal=",").rewards[1] == comma
    assert read(text + "2;0;0,5;3;1\n").rewards[1] == comma


def test_a_comma_separated_file_has_decimal_points(read):
    assert read((SHORT + "0;0;1.234;1;0").replace(";", ",")).rewards.tolist() == [1.234]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header"),
        (FIRST + SECOND, "no header"),
        (CLEAN.encode("utf-16"), "CSV UTF-8"),
        (HEADER, "line 1: the header has no rows"),
        (CLEAN.replace("reward", "gain"), "lacks reward"),
        (CLEAN.replace("terminated", "Done"), "true end or a time limit"),
        (CLEAN.replace(",obs_1", ",obs_0"), "repeat a name"),
        (CLEAN.replace("_1", "_2"), "skip a number"),
        (CLEAN.replace("next_obs_1", "other"), "2 obs columns and 1 next_obs"),
        ("title\n\n" + CLEAN.replace("0.001", "NaN"), "line 5: next_obs_0 is 'NaN'"),
        (CLEAN.replace("1250.5", "1e999"), "line 2: reward is '1e999'"),
        (HEADER + FIRST.replace("1250.5", ""), "line 2: reward is empty"),
        (with_notes('"two\nlines"', "").replace("0.001", "x"), "line 4: next_obs_0 is 'x'"),
        (CLEAN + FIRST * 120 + "1," * 40, "line 124: .*41 cells"),
        (CLEAN.replace("\n0.75", "\n# 0.75"), "line 3: obs_0 is '# 0.75'"),
        (CLEAN.replace("1250.5", "12\x0050.5"), "line 2: reward is '12"),
        (CLEAN.replace("\n0.75", "\n#N/A"), "line 3: obs_0 is '#N/A'"),
        (CLEAN.replace("1250.5", "1250,5"), "line 2: .*8 cells.*decimal comma"),
        (CLEAN[:-9], "line 3: .*5 cells"),
        (EUROPEAN.replace("0,001", "0.001"), "line 3: next_obs_0 is '0.001', but .* mark is ','"),
        (CLEAN.replace(",1\n", ",2\n"), "line 3: terminated is 2"),
        (with_notes('"open', "fine"), "line 2: a quote opens"),
        (CLEAN.replace("terminated", "obs_2 (rad/s)"), r"no partner for 'obs_2 \(rad/s\)'"),
        (CLEAN.replace("terminated", "action_brake"), "'action_brake', which may or may not"),
        (CLEAN.replace("next_obs_1", "next_obs_y"), "no partner for 'obs_1', 'next_obs_y'"),
        ("Log of state\nT in;T out;u\n1,5;2;3", "line 2: .*lacks obs.*'T in', 'T out', 'u'"),
        ("21TI101,21XV7\n18.5,ON\n19,OFF", "line 1: .*lacks obs.*'21TI101', '21XV7'"),
        ('"a" "b"\n"1" 0.5 2\n"2" 1.5 3', "line 1: .*lacks obs.*'a', 'b'"),
        (with_notes(1, 2).replace("\n0.75", "\n").replace(",", " "), "line 3: .*fill every cell"),
        (with_arrays(str).replace("0.001, ", ""), "line 3: next_state holds 1 numbers, and 2"),
        (with_arrays(str).replace("0.001", "nan"), r"line 3: next_state is '\[nan"),
        (with_arrays(str).replace("0.001", "0.001,"), r"line 3: next_state is '\[0.001,,"),
        (with_arrays(str).replace("-2000.0]", "-20"), r"line 3: next_state is '\[0.001, -20'"),
        (with_arrays(str).replace("0.001", "1+1"), r"line 3: next_state is '\[1\+1"),
        (with_arrays(lambda _: np.zeros(2000)), "line 2: state is an array that was cut short"),
        (with_arrays(lambda _: np.ones((2, 1))), "line 2: .*quotes around each array"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_faults_name_their_line(text, message, read):
    with pytest.raises(ValueError, match=f"steps.csv.*{message}"):
        read(text)


def test_a_fractional_action_names_its_line(read):
    data = read("\n" + CLEAN.replace(",2,", ",2.5,"))
    with pytest.raises(ValueError, match=r"line 3: actions is 2\.5"):
        data.with_spaces(action_space=spaces.Discrete(3))


def test_rows_keep_their_order_and_lines_across_chunks(read, monkeypatch):
    monkeypatch.setattr(layout, "BLOCK_CELLS", 12)
    text = SHORT + "".join(f"{row};0;0;{row + 1};0\n" for row in range(10))
    assert read(text).observations.tolist() == list(range(10))
    with pytest.raises(ValueError, match="line 12: terminated is 3"):
        read(text + "0;0;0;0;3")
    late = SHORT + ";0;0;;0\n" * 4 + "[1 2];0;0;[3 4];0"
    with pytest.warns(UserWarning, match="left out 4 of 5"):
        assert read(late).next_observations.tolist() == [[3, 4]]


def test_a_file_with_no_line_end_is_refused_from_its_first_block(tmp_path, monkeypatch):
    with open(tmp_path / "zeros.csv", "wb") as file:
        file.truncate(4 * transitions_csv.MAX_LINE_BYTES)
    monkeypatch.setattr(transitions_csv, "_text", None)
    with pytest.raises(ValueError, match="line 1: no line end comes within 2,097,152 bytes"):
        Transitions.read(tmp_path / "zeros.csv")


@pytest.mark.parametrize(
    ("module", "limit"), [(transitions_csv, "MAX_BYTES"), (transitions_arrays, "MAX_NUMBERS")]
)
def test_size_limits(module, limit, read, monkeypatch):
    monkeypatch.setattr(module, limit, 10)
    with pytest.raises(ValueError, match="the limit is 10"):
        read(CLEAN)

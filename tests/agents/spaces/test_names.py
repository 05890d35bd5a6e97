"""Names of an observation's values, from the constructor or from a log."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from protorefine import PrototypeLSPI, Transitions
from protorefine.cli.main import main
from protorefine.data.names import names_of_columns

pytestmark = pytest.mark.usefixtures("short_plans")

# The second would be an error in Matplotlib's mathtext, and the third is also the projector's own.
NAMES = ["T room (°C)", "cost, $\\oops{$ <b>*", "value"]
SPACES = {"observation_space": Box(-np.inf, np.inf, (2,)), "action_space": Discrete(2)}


def write_log(path, header="T room,T out"):
    rng = np.random.default_rng(0)
    rows = [
        f"{rng.normal():.3f},{9 + rng.normal():.3f},{i % 2},{rng.normal():.3f}" for i in range(30)
    ]
    path.write_text("\n".join([f"{header},action,reward", *rows]))
    return path


@pytest.fixture(scope="module")
def named(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    agent = PrototypeLSPI("Pendulum-v1", observation_names=NAMES, tensorboard_log=folder, seed=0)
    return agent.learn(60), folder / "PrototypeLSPI_1"


def test_names_reach_tensorboard_as_text(named):
    tags = EventAccumulator(str(named[1])).Reload().Tags()
    assert {f"relevance/{name}" for name in NAMES} <= set(tags["scalars"])
    assert len(tags["images"]) == 3
    header = (named[1] / "metadata.tsv").read_text("utf-8").splitlines()[0].split("\t")
    assert header[-3:] == [*NAMES[:2], "value (observed)"]


def test_an_explanation_gives_each_value_by_its_name(named):
    found = named[0].explain([1.0, 0.0, 0.25])
    assert list(found.coordinates) == NAMES
    assert found.coordinates["value"] == pytest.approx(
        (0.25, found.prototypes[0][2], named[0].relevance[2])
    )
    assert all(name in str(found) for name in NAMES)


def test_errors_use_the_names(named):
    with pytest.raises(ValueError, match=r"T room \(°C\) = nan"):
        named[0].predict([np.nan, 0, 0])


def test_names_are_saved_and_load_may_change_them(named, tmp_path):
    named[0].save(path := tmp_path / "agent")
    assert PrototypeLSPI.load(path).transitions().observation_names == NAMES
    assert PrototypeLSPI.load(path, observation_names=[*"xyz"]).observation_names == [*"xyz"]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("ab", "a list with a name for each of the 2"),
        ({"a", "b"}, "a list with a name"),
        (["a"], "has 1 names, and an observation has 2"),
        (["a", "a"], "'a' twice"),
        *((["a", name], "one line") for name in (" ", "b\nc", 3, "b" * 201)),
    ],
)
def test_bad_names_are_refused(names, message):
    with pytest.raises(ValueError, match=message):
        PrototypeLSPI(**SPACES, observation_names=names)


def test_a_log_names_an_agent_that_has_no_names(tmp_path):
    path = write_log(tmp_path / "log.csv")
    data = Transitions.read(path, columns={"obs": ["T out", "T room"]})
    agent = PrototypeLSPI(**SPACES).fit(data)
    assert agent.observation_names == ["T out", "T room"]
    assert PrototypeLSPI(**SPACES, observation_names=[*"ab"]).fit(data).observation_names == [*"ab"]
    with pytest.raises(ValueError, match=r"takes them in the order \['T out', 'T room'\]"):
        agent.fit(Transitions.read(path, columns={"obs": "T *"}))
    assert len(agent.transitions()) == len(data)


def test_the_warning_and_the_diagnosis_name_an_outlier():
    path = np.random.default_rng(0).normal(size=(121, 2))
    path[60, 1] = 1e6
    steps = path[:-1], np.arange(120) % 2, path[1:, 0], path[1:], np.zeros(120)
    agent = PrototypeLSPI(**SPACES, seed=0)
    with pytest.warns(UserWarning, match="flow is 1e"):
        agent.fit(Transitions(*steps, observation_names=["level", "flow"]))
    assert any("flow is 1e" in sentence for sentence in agent.diagnose())


def test_the_diagnosis_names_what_a_memory_would_hold():
    angle = Box(-1, 1, (2,))
    env = gym.wrappers.TransformObservation(gym.make("Pendulum-v1"), lambda x: x[:2], angle)
    # One fit, to random steps, is enough.
    agent = PrototypeLSPI(
        env,
        observation_names=["cos", "sin"],
        memory=0,
        seed=0,
        **{"kernel.schedule.first_fit": 400},
    )
    assert any("the past of cos, sin" in sentence for sentence in agent.learn(400).diagnose())


def test_the_fit_command_keeps_and_shows_the_names(tmp_path, capsys):
    path, output = write_log(tmp_path / "log.csv"), tmp_path / "agent.zip"
    main(["fit", str(path), "--columns", "obs:T *", "-o", str(output)])
    assert "T room, T out" in capsys.readouterr().out
    assert PrototypeLSPI.load(output).observation_names == ["T room", "T out"]


@pytest.mark.parametrize(
    ("headings", "names"),
    [
        (["obs_0", "obs_1"], None),
        (["State", "State"], None),
        (["obs_speed", "obs_1"], ("obs_speed", "obs_1")),
        (["T\nroom", "xy", "xy", "xy_0"], ("T room", "xy_1", "xy_2", "xy_0")),
    ],
)
def test_headings_become_different_lines_unless_they_only_count(headings, names):
    assert names_of_columns(headings) == names


def test_names_follow_their_values_into_a_dict_and_through_a_file(tmp_path):
    space = Dict([("room", Box(-np.inf, np.inf, (1,))), ("out", Box(-np.inf, np.inf, (1,)))])
    logged = Transitions.read(write_log(tmp_path / "log.csv"), columns={"obs": "T *"})
    logged.with_spaces(space).write(tmp_path / "log.npz")
    read = Transitions.read(tmp_path / "log.npz")
    assert dict(zip(read.observations, read.observation_names, strict=True)) == {
        "out": "T out",
        "room": "T room",
    }
    assert read.with_spaces(space).observation_names == ["T room", "T out"]

    keyed = Transitions.read(write_log(tmp_path / "log.csv", "obs_out,obs_room")).with_spaces(space)
    assert keyed.observation_names == ["obs_room", "obs_out"]
    np.testing.assert_allclose(keyed.observations["out"][:, 0], logged.observations[:, 0], 1e-6)


def test_the_arrays_of_an_npz_file_name_their_values(tmp_path):
    np.savez(
        tmp_path / "log.npz", xy=np.ones((3, 2)), z=[1, 2, 3], action=[0, 1, 0], reward=[0] * 3
    )
    data = Transitions.read(tmp_path / "log.npz", columns={"obs": ["z", "xy"]})
    assert data.observation_names == ["z", "xy_0", "xy_1"]

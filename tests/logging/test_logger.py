"""What the logger writes, read back with TensorBoard's own reader."""

import io
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from matplotlib import colormaps
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata as hparams_metadata

from protorefine import PrototypeLSPI
from protorefine.logging.logger import Logger, run_folder
from protorefine.logging.model_view import ModelView
from protorefine.logging.pictures import choose_plane, model_pictures, plot_relevance
from protorefine.logging.progress import step_bar
from protorefine.logging.training_log import TrainingLog


def read(folder):
    return EventAccumulator(str(folder), {"images": 0, "histograms": 0, "tensors": 0}).Reload()


def curve(folder, tag):
    return [(event.step, event.value) for event in read(folder).Scalars(tag)]


def model_view(observations, prototypes=(0, 2), relevance=None):
    """Value = state number."""
    count, dims = observations.shape
    chosen = np.array(prototypes, int)
    states = np.arange(float(count))
    features = count - abs(states[:, None] - chosen)
    relevance = np.ones(dims) if relevance is None else np.array(relevance)
    return ModelView(observations, states, states % 2, features, chosen, relevance)


def logged_pictures(view, folder):
    """The pixels that TensorBoard shows, by name."""
    logger = Logger(folder)
    for name, figure in model_pictures(view).items():
        logger.record(name, figure)
    logger.dump()
    log = read(folder)
    files = {tag: log.Images(tag)[0].encoded_image_string for tag in log.Tags()["images"]}
    return {tag: np.asarray(Image.open(io.BytesIO(png))) for tag, png in files.items()}


def test_run_folders_are_numbered_as_in_sb3(tmp_path):
    for other in ("PPO_7", "a[1]_long_9", "a[1]_x"):
        (tmp_path / other).mkdir()
    assert run_folder(tmp_path, "a[1]").name == "a[1]_1"
    (tmp_path / "a[1]_10").mkdir()
    assert run_folder(tmp_path, "a[1]").name == "a[1]_11"
    assert run_folder(tmp_path, "a[1]", new=False).name == "a[1]_11"
    assert [run_folder(tmp_path, "group/b").name for _ in range(2)] == ["b_1", "b_2"]


def test_each_kind_of_value_reaches_its_output(tmp_path, capsys):
    logger = Logger(tmp_path, verbose=1)
    logger.record("train/loss", np.float32(0.25))
    logger.record("time/total_timesteps", 123456, exclude="tensorboard")
    logger.record("quiet", 1, exclude=("stdout",))
    logger.record("note", "hello")
    logger.record("weights", [1, 2, 2, np.nan, np.inf])
    for value in (1, 2, 6):
        logger.record_mean("mean", value)
    logger.dump(7, wall_time=12.5)
    logger.dump(8)

    log = read(tmp_path)
    assert set(log.Tags()["scalars"]) == {"train/loss", "quiet", "mean"}
    assert curve(tmp_path, "train/loss") == [(7, 0.25)]
    assert log.Scalars("quiet")[0].wall_time == 12.5
    assert curve(tmp_path, "mean") == [(7, 3)]
    assert log.Tensors("note")[0].tensor_proto.string_val == [b"hello"]
    histogram = log.Histograms("weights")[0].histogram_value
    assert (histogram.num, histogram.sum, histogram.sum_squares) == (3, 5, 9)
    assert (histogram.bucket[0], histogram.bucket[-1]) == (1, 2)
    assert capsys.readouterr().out.splitlines()[1:-1] == [
        "| mean               | 3      |",
        "| note               | hello  |",
        "| time/              |        |",
        "|    total_timesteps | 123456 |",
        "| train/             |        |",
        "|    loss            | 0.25   |",
    ]


def test_empty_and_non_finite_histograms_are_skipped_and_narrow_ones_kept(tmp_path, caplog):
    logger = Logger(tmp_path)
    arrays = {"empty": [], "nan": [np.nan], "flat": [3, 3], "narrow": [1, 1 + 3e-16]}
    for tag, values in arrays.items():
        logger.record(tag, np.array(values))
    logger.dump(1)
    assert read(tmp_path).Tags()["histograms"] == ["flat", "narrow"]
    assert not caplog.records


def test_a_failure_is_one_warning_and_spares_the_other_values(tmp_path, caplog):
    logger = Logger(tmp_path)
    for step in (1, 2):
        logger.record("odd", object())
        logger.record("fine", step)
        logger.dump(step)
    assert curve(tmp_path, "fine") == [(1, 1), (2, 2)]
    assert ["'odd'" in message for message in caplog.messages] == [True]


def test_a_folder_that_cannot_be_written_does_not_end_training(tmp_path, caplog):
    (tmp_path / "taken").touch()
    with TrainingLog(Logger(tmp_path / "taken"), {"gamma": 0.9}, start=0) as log:
        log.step(9)
        log.episodes([(1.0, 9, None)])
        log.fit({"layers": 3}, model_view(np.arange(4.0)[:, None]), final=True)
    assert len(caplog.messages) == 2  # the events and the projector


def test_sb3s_own_value_types_are_understood(tmp_path):
    sb3 = pytest.importorskip("stable_baselines3.common.logger")
    logger = Logger(tmp_path)
    red = np.zeros((3, 2, 5))
    red[0] = 1
    logger.record("image", sb3.Image(red, "CHW"))
    logger.record("figure", sb3.Figure(plot_relevance(np.ones(2)), close=True))
    logger.record("hparams", sb3.HParam({"lr": 0.1}, {"best": 2.0}))
    logger.dump(1)
    log = read(tmp_path)
    image = Image.open(io.BytesIO(log.Images("image")[0].encoded_image_string))
    assert (image.size, image.getpixel((0, 0))) == ((5, 2), (255, 0, 0))
    assert log.Images("figure")[0].width > 100
    assert curve(tmp_path, "best") == [(1, 2)]


def test_runs_with_different_settings_keep_all_their_columns(tmp_path):
    settings = {"a": {"gamma": 0.5, "seed": None}, "b": {"n": np.int64(3), "env": ["*x*\n<b>"]}}
    columns = {}
    for run, values in settings.items():
        Logger(tmp_path / run).hyperparameters(values)
        # An experiment summary would fix the columns of every run in the folder.
        [(tag, content)] = read(tmp_path / run).PluginTagToContent("hparams").items()
        assert tag == hparams_metadata.SESSION_START_INFO_TAG
        columns |= hparams_metadata.parse_session_start_info_plugin_data(content).hparams
    assert set(columns) == {"gamma", "n", "env"}
    assert columns["n"].number_value == 3
    [text] = read(tmp_path / "b").Tensors("hyperparameters")[0].tensor_proto.string_val
    assert all(line.startswith(b"    ") for line in text.splitlines())


def test_rollout_tags_are_means_of_the_last_hundred_episodes(tmp_path):
    with TrainingLog(Logger(tmp_path), {}, start=0, log_interval=100) as log:
        for episode in range(1, 151):
            log.step(2 * episode)
            log.episodes([(episode, 2, episode > 125)])
    assert curve(tmp_path, "rollout/ep_rew_mean") == [(200, 50.5), (300, 100.5)]
    assert curve(tmp_path, "rollout/ep_len_mean") == [(200, 2), (300, 2)]
    assert curve(tmp_path, "rollout/success_rate") == [(200, 0), (300, 0.25)]


def test_one_step_episodes_do_not_flood_the_log(tmp_path):
    with TrainingLog(Logger(tmp_path), {}, start=0) as log:
        for step in range(1, 20_001):
            log.step(step)
            log.episodes([(1.0, 1, None)])
    steps = [step for step, _ in curve(tmp_path, "rollout/ep_rew_mean")]
    assert 100 < len(steps) < 500
    assert steps[-1] == 20_000


def test_pictures_are_sparing_and_the_last_fit_always_has_them(tmp_path):
    view = model_view(np.arange(10.0).reshape(5, 2), relevance=[0.5, 1])
    with TrainingLog(Logger(tmp_path), {}, start=0) as log:
        for step in (100, 1000, 2000, 3000):
            log.step(step)
            log.fit({"layers": 4, "converged": True, "model_error": None}, view)
    log = read(tmp_path)
    for name in ("value_function", "prototypes", "relevance"):
        assert [image.step for image in log.Images(f"pictures/{name}")] == [1000, 3000]
    assert curve(tmp_path, "relevance/obs_0")[0] == (100, 0.5)
    assert "model/next_state_error" not in log.Tags()["scalars"]
    np.testing.assert_array_equal(np.loadtxt(tmp_path / "tensors.tsv"), view.features)
    metadata = np.genfromtxt(tmp_path / "metadata.tsv", names=True)
    assert metadata["is_prototype"].tolist() == [1, 0, 1, 0, 0]
    assert metadata["obs_1"].tolist() == [1, 3, 5, 7, 9]


def test_pictures_lie_on_the_most_relevant_coordinates_that_vary():
    observations = np.random.default_rng(0).normal(size=(50, 4))
    observations[:, 0] = 7
    view = model_view(observations, relevance=[1, 0.9, 0.1, 0.5])
    plane = choose_plane(replace(view, names=list("abcd")))
    assert plane.labels == ("b", "d")
    np.testing.assert_array_equal(plane.points, observations[:, [1, 3]])


def test_states_that_two_coordinates_cannot_part_are_projected():
    assert choose_plane(model_view(np.eye(20))).labels[0] == "principal component 1"


@pytest.mark.parametrize("unit", [1e-9, 1, 1e12])
def test_the_value_picture_puts_each_state_in_its_place_and_colour(unit, tmp_path):
    view = model_view(unit * np.array([[0.0, 1], [1, 0]]), prototypes=())
    pictures = logged_pictures(replace(view, values=unit * view.values), tmp_path)
    assert set(pictures) == {"value_function", "relevance"}
    frame = pictures["value_function"][:, :550].astype(int)  # without the colour scale
    ends = 255 * colormaps["viridis"]([0.0, 1.0])[:, :3]
    lowest, highest = (np.argwhere((abs(frame - end) < 1).all(axis=2)).mean(0) for end in ends)
    assert (highest - lowest > 300).all()  # further down, and further right


@pytest.mark.parametrize("states", [1, 3])
def test_a_model_with_no_spread_is_still_drawn(states, tmp_path):
    view = model_view(np.full((states, 2), 5.0), prototypes=(0,))
    assert len(logged_pictures(view, tmp_path)) == 3


def test_pictures_take_names_as_text(tmp_path):
    view = replace(model_view(np.eye(3)[:, :2]), names=["$\\cost$", "$\\gain$"])
    assert len(logged_pictures(view, tmp_path)) == 3


def test_pictures_are_drawn_without_pyplot(tmp_path):
    program = (
        "import sys; from protorefine import PrototypeLSPI;"
        "PrototypeLSPI('FrozenLake-v1', tensorboard_log='.').learn(50);"
        "assert 'matplotlib.figure' in sys.modules and 'matplotlib.pyplot' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


def test_relevance_plot_keeps_the_largest_and_takes_names_as_text():
    relevance = np.arange(40) / 39
    figure = plot_relevance(relevance, [f"$\\cost{i}$" for i in range(40)])
    figure.savefig(io.BytesIO())  # would fail if a name were read as mathematics
    assert [bar.get_width() for bar in figure.axes[0].patches] == relevance[-16:].tolist()
    with pytest.raises(ValueError, match="1 names for 40"):
        plot_relevance(relevance, ["x"])


def test_progress_bar_ends_at_the_total(capsys):
    with TrainingLog(Logger(), {}, start=1000, bar=step_bar(1000, 1200)) as log:
        log.step(1200)
        log.episodes([(-13.0, 13, None)])
    shown = capsys.readouterr().out
    assert "1,200/1,200 steps" in shown
    assert "last return -13" in shown


def test_a_fit_shows_a_bar_when_asked(capsys):
    agent = PrototypeLSPI("FrozenLake-v1", seed=0).learn(20)
    agent.fit(agent.transitions())
    assert not capsys.readouterr().out
    agent.fit(agent.transitions(), progress_bar=True)
    assert "Fitting to 40 transitions" in capsys.readouterr().out

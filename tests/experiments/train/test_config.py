"""Settings as people type them, in YAML and on the command line, and the environments they name."""

import json
from contextlib import ExitStack

import pytest

from protorefine.cli.options import parse_value
from protorefine.experiments.environments import EnvRecipe
from protorefine.experiments.train.config import RunConfig

ZOO_FILE = """\
default: &shared
  n_timesteps: !!float 1e3
  gamma: 0.9
FrozenLake-v1:
  <<: *shared
  gamma: 95e-2
  max_samples: 1e4
  env_kwargs: {is_slippery: no, map_name: 8x8}
  env_wrapper:
    - gymnasium.wrappers.TimeLimit:
        max_episode_steps: 7
"""


def load(tmp_path, text, env_id=None, encoding="utf-8"):
    (tmp_path / "conf.yml").write_bytes(text.encode(encoding))
    return RunConfig().updated_from(tmp_path / "conf.yml", env_id)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("-3", -3),
        ("1e-3", 0.001),
        ("False", False),
        ("false", False),
        ("None", None),
        ("8x8", "8x8"),
        ("'false'", "false"),
        ("C:/maps/a.txt", "C:/maps/a.txt"),
        ("['SF', 'FG']", ["SF", "FG"]),
        ("dict(a=(1, -2), b={'c': [dict(d=True)]})", {"a": (1, -2), "b": {"c": [{"d": True}]}}),
    ],
)
def test_values_are_parsed(text, value):
    assert repr(parse_value(text)) == repr(value)


@pytest.mark.parametrize("text", ["print(1)", "[1, 2", "dict(a=b)", "dict(**{})", "{[1]: 2}", " "])
def test_code_and_broken_literals_are_refused(text):
    with pytest.raises(ValueError, match="cannot read"):
        parse_value(text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_zoo_file_gives_its_section(tmp_path, encoding):
    config = load(tmp_path, ZOO_FILE.replace("\n", "\r\n"), encoding=encoding)
    assert (config.n_timesteps, config.settings) == (1000, {"gamma": 0.95, "max_samples": 10_000})
    env = config.recipe.make()
    assert (env.observation_space.n, env.spec.max_episode_steps) == (64, 7)
    assert len(env.unwrapped.P[0][0]) == 1


def test_default_section_and_flat_file_serve_any_environment(tmp_path):
    assert load(tmp_path, ZOO_FILE, "Taxi-v4") == RunConfig(
        n_timesteps=1000, settings={"gamma": 0.9}
    )
    assert load(tmp_path, "env_kwargs: {g: 9}", "Pendulum-v1") == RunConfig(env_kwargs={"g": 9})


def test_a_written_configuration_reads_back_the_same(tmp_path):
    arguments = {
        "size": (3, (4, 5)),
        "rows": ["no"],
        "tag": "1e3",
        "id": "09",
        "rate": 1e-7,
        "név": "é",
    }
    config = RunConfig("a/B-v0", arguments, ({"x.Y": {"k": 1}},), ("p",), 5, 0, {"gamma": 0.5})
    assert load(tmp_path, config.to_yaml()) == config


@pytest.mark.parametrize("name", ["conf.json", "conf.yml"])
def test_json_may_be_indented_with_tabs(tmp_path, name):
    entries = {"A-v0": {"seed": 3, "gamma": 5e-1, "env_kwargs": {"size": [1, 2]}}}
    (tmp_path / name).write_text(json.dumps(entries, indent="\t"), encoding="utf-8-sig")
    expected = RunConfig("A-v0", {"size": [1, 2]}, seed=3, settings={"gamma": 0.5})
    assert RunConfig().updated_from(tmp_path / name) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{\n\t"seed": 1\n\t"gamma": 0.5}', "not valid JSON: line 3"),
        ('{"seed":1,"seed":2}', "repeats"),
    ],
)
def test_a_mistake_in_json_is_named(tmp_path, text, message):
    (tmp_path / "conf.json").write_text(text)
    with pytest.raises(ValueError, match=rf"conf\.json.*{message}"):
        RunConfig().updated_from(tmp_path / "conf.json")


@pytest.mark.parametrize(
    ("text", "value"),
    [("010", 10), ("09", 9), ("-010", -10), ("1_000", 1000), ("0x10", 16), ("1:30", "1:30")],
)
def test_numbers_are_neither_octal_nor_base_sixty(tmp_path, text, value):
    config = load(tmp_path, f"seed: 010\nenv_kwargs:\n  x: {text}")
    assert (config.seed, config.env_kwargs) == (10, {"x": value})


def test_arguments_merge_but_do_not_follow_to_another_environment():
    config = RunConfig("A-v0", {"a": 1, "b": 2})
    assert config.updated({"env": "A-v0", "env_kwargs": {"b": 3}}).env_kwargs == {"a": 1, "b": 3}
    assert config.updated({"env": "B-v0"}).env_kwargs == {}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "expected lines of"),
        ("gamma:0.9", "expected lines of"),
        ("Gamma: 0.9", "Did you mean 'gamma'"),
        ("gamma: 0,9", "gamma must be a number"),
        ("n_timesteps: 2.5", "n_timesteps must be a whole number"),
        ("seed: yes", "seed must be"),
        ("env_kwargs: [1]", "env_kwargs must be"),
        ("gamma: 0.9\ngamma: 0.8", "line 2 repeats 'gamma'"),
        ("CartPole-v1:\n\tgamma: 0.9", "not valid YAML: line 2"),
        ("CartPole-v0:\n  gamma: 0.9", "no section `CartPole-v1:`"),
        ("CartPole-v1:\ngamma: 0.9", "Indent"),
        ("gamma: !!python/name:math.pi", "not valid YAML"),
    ],
)
def test_a_mistake_in_a_file_is_named(tmp_path, text, message):
    with pytest.raises(ValueError, match=rf"conf\.yml.*{message}"):
        load(tmp_path, text, "CartPole-v1")


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"packages": ["no_such_package"]}, "Cannot import 'no_such_package'"),
        ({"packages": ["envs/mine.py"]}, "not a module's name"),
        ({"kwargs": {"gravity": 1}}, "gravity"),
        ({"wrappers": ["TimeLimit"]}, "full name"),
        ({"wrappers": [{"gymnasium.wrappers.TimeLimit": None, "steps": 3}]}, "indented"),
        ({"wrappers": ["builtins.print"]}, "no subclass of gymnasium.Wrapper"),
        ({"wrappers": ["gymnasium.wrappers.TimeLimit"]}, "max_episode_steps"),
        ({"wrappers": ["gymnasium.wrappers.ClipAction"]}, "ClipAction cannot wrap"),
    ],
)
def test_a_mistake_in_an_environment_is_named(parts, message):
    with pytest.raises(ValueError, match=message):
        EnvRecipe("CartPole-v1", **parts).make()


@pytest.mark.parametrize(
    ("recipe", "episodes", "asked", "made"),
    [
        (EnvRecipe("CartPole-v1"), 5, None, 5),
        (EnvRecipe("protorefine/NoisyPendulum-v0"), 100, None, 20),
        (EnvRecipe("CartPole-v1"), 5, 1, 1),
        (EnvRecipe("CartPole-v1", {"render_mode": "human"}), 5, None, 1),
        (EnvRecipe("CartPole-v1"), 1, 3, 1),
        (EnvRecipe("CartPole-v1", wrappers=["gymnasium.wrappers.NormalizeReward"]), 5, None, 1),
        (EnvRecipe("corridor_env:mine/Corridor-v0"), 5, None, 1),
        (EnvRecipe("corridor_env:mine/Corridor-v0"), 5, 3, 3),
    ],
)
def test_only_known_environments_are_copied_unasked(recipe, episodes, asked, made):
    with ExitStack() as stack:
        assert len(recipe.make_copies(stack, episodes, asked)) == made

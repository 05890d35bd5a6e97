"""Tuned numbers, set by their dotted names."""

import numpy as np
import pytest
from agent_envs import Corridor
from saved_files import change_record

from protorefine import PrototypeLSPI
from protorefine.config import Config

OVERRIDES = {"counts.smoothing": False, "network.dynamics.hidden": (8,), "novelty_penalty": 0.5}


def test_a_dotted_name_changes_its_own_field_and_no_other():
    config = Config.from_mapping({"kernel.planner.horizon": 5, "gamma": 0.5})
    assert (config.kernel.planner.horizon, config.gamma) == (5, 0.5)
    assert config.network == Config().network and Config().kernel.planner.horizon != 5
    assert config.overrides() == {"kernel.planner.horizon": 5} and Config().overrides() == {}


def test_every_default_is_a_value_that_its_own_name_takes():
    assert len(tuned := Config().tuned()) > 100 and Config.from_mapping(tuned) == Config()


@pytest.mark.parametrize(
    ("name", "given", "kept"),
    [
        ("kernel.planner.horizon", 1e1, 10),
        ("kernel.planner.horizon", np.int64(3), 3),
        ("kernel.width", 2, 2.0),
        ("kernel.width", np.float32(0.5), 0.5),
        ("kernel.planner.rounds", [2, 3.0], (2, 3)),
        ("network.reward.hidden", [4, 4, 4], (4, 4, 4)),
        ("offline.guard", False, False),
        ("kernel.planner.lookahead", False, 0),
    ],
)
def test_a_value_takes_the_type_of_its_default(name, given, kept):
    assert repr(Config.from_mapping({name: given}).tuned()[name]) == repr(kept)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("kernel.planner.horizon", x) for x in (2.5, -1, True, "8", None, (8,))),
        *(("kernel.width", x) for x in (np.nan, np.inf, -0.5)),
        *(("kernel.planner.rounds", x) for x in (6, (6,), (6, 7, 8), (6, 7.5), "67")),
        *(("offline.guard", x) for x in (1, "false")),
    ],
    ids=str,
)
def test_a_value_of_another_type_is_refused_by_name(name, value):
    with pytest.raises(ValueError, match=f"^{name} must be like its default"):
        Config.from_mapping({name: value})


@pytest.mark.parametrize(
    ("name", "nearest"),
    [("kernel.planer.horizon", "kernel.planner.horizon"), ("offline.gaurd", "offline.guard")],
)
def test_an_unknown_name_suggests_the_nearest(name, nearest):
    with pytest.raises(ValueError, match=f"Unknown setting '{name}'. Did you mean '{nearest}'"):
        PrototypeLSPI(Corridor(), **{name: 1})


@pytest.fixture
def saved(tmp_path):
    PrototypeLSPI(Corridor(), seed=0, **OVERRIDES).learn(30).save(tmp_path / "agent.zip")
    return tmp_path / "agent.zip"


def test_overrides_are_saved_with_the_agent_and_load_may_change_them(saved):
    assert PrototypeLSPI.load(saved)._learner.config == Config.from_mapping(OVERRIDES)
    changed = PrototypeLSPI.load(saved, gamma=0.5, novelty_penalty=0.25)._learner.config
    assert changed == Config.from_mapping(OVERRIDES | {"gamma": 0.5, "novelty_penalty": 0.25})


def test_a_saved_override_that_this_release_lacks_is_ignored(saved):
    change_record(saved, lambda record: record["tuning"].update({"kernel.long_gone": "any"}))
    assert PrototypeLSPI.load(saved)._learner.config.overrides() == OVERRIDES

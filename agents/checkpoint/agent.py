"""What a saved agent holds, and where each part goes in the file."""

import os
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from gymnasium import Space

from protorefine.agents.checkpoint.archive import (
    FORMAT,
    PathOrFile,
    read_archive,
    refusing_damage,
    write_archive,
)
from protorefine.agents.checkpoint.schema import require_keys
from protorefine.agents.spaces.json import space_from_json, space_to_json
from protorefine.config import Config
from protorefine.data.samples import Layout
from protorefine.learner.band import Band
from protorefine.logging.training_log import EPISODE_WINDOW, Episode

if TYPE_CHECKING:
    from protorefine.learner.learner import Learner

_LEARNER = "learner/"  # Formats 1 and 2 put this before the names of the learner's arrays.
# Of each format. A setting added later takes its default in older files.
_SETTINGS = {1: {"gamma", "basis", "learn_metric", "n_prototypes", "max_samples", "max_states"}}
_SETTINGS[2] = _SETTINGS[1] | {"model", "lookahead"}
_SETTINGS[3] = _SETTINGS[2] | {"memory"}
_PLAIN_FIELDS: dict[str, Any] = {
    "seed": int | None,
    "seed_spent": bool,
    "use_masks": bool,
    "num_timesteps": int,
    "tensorboard_log": str | None,
}
# These are written only if they differ from their defaults here. The constructor checks them.
_OPTIONAL_FIELDS = {
    "exploration": 1.0,
    "has_baseline": False,
    "max_deviation": None,
    "observation_names": None,
}
_OTHER_FIELDS = ("format", "arrays", "observation_space", "action_space", "settings")


@dataclass(frozen=True)
class SavedAgent:
    observation_space: Space
    action_space: Space
    config: Config
    seed: int | None
    seed_spent: bool  # an environment has been reset with it
    use_masks: bool
    num_timesteps: int
    tensorboard_log: str | None
    episodes: list[Episode]
    progress: dict[str, Any]  # the learner's part of the record, from format 3 on
    arrays: dict[str, np.ndarray]  # the learner's
    format: int = FORMAT
    exploration: float = 1.0
    has_baseline: bool = False
    max_deviation: list[float] | float | None = None
    observation_names: list[str] | None = None

    def write(self, path: PathOrFile) -> None:
        record = {
            "observation_space": space_to_json(self.observation_space),
            "action_space": space_to_json(self.action_space),
            "settings": asdict(self.config.settings),
            "tuning": self.config.overrides(),
            "progress": self.progress,
            **{name: getattr(self, name) for name in _PLAIN_FIELDS},
        }
        for name, default in _OPTIONAL_FIELDS.items():
            if getattr(self, name) != default:
                record[name] = getattr(self, name)
        episodes = np.array(self.episodes, float).reshape(-1, 3)  # None becomes NaN
        write_archive(path, record, {"episodes": episodes, **self.arrays})

    @classmethod
    def read(cls, path: PathOrFile) -> Self:
        record, arrays = read_archive(path)
        with refusing_damage(path):
            for name, kind in _PLAIN_FIELDS.items():
                value = record[name]
                if not isinstance(value, kind) or (isinstance(value, int) and value < 0):
                    raise ValueError(f"its {name} is {value!r:.40}")
            if old := record["format"] < 3:
                require_keys([x for x in arrays if not x.startswith(_LEARNER)], {"episodes"})
            later = () if old else ("tuning", "progress")
            optional = {
                name: record.pop(name) for name in _OPTIONAL_FIELDS if name in record and not old
            }
            require_keys(record, {*_PLAIN_FIELDS, *_OTHER_FIELDS, *later})
            for name in ("settings", *later):
                if not isinstance(record[name], dict):
                    raise ValueError(f"its {name} is {record[name]!r:.40}")
            require_keys(record["settings"], _SETTINGS[record["format"]])
            # Tuned numbers are no part of the format, and a later release may have dropped one.
            known = Config().tuned()
            tuning = {name: x for name, x in record.get("tuning", {}).items() if name in known}
            return cls(
                observation_space=space_from_json(record["observation_space"]),
                action_space=space_from_json(record["action_space"]),
                config=Config.from_mapping(record["settings"] | tuning),
                episodes=[
                    (reward, int(length), None if np.isnan(success) else bool(success))
                    for reward, length, success in arrays.pop("episodes")[-EPISODE_WINDOW:].tolist()
                ],
                progress=record.get("progress", {}),
                arrays={name.removeprefix(_LEARNER * old): x for name, x in arrays.items()},
                format=record["format"],
                **{name: record[name] for name in _PLAIN_FIELDS},
                **optional,
            )

    def options(self) -> dict[str, Any]:
        """The agent's constructor arguments, apart from its settings and its baseline."""
        # A file must not make an agent create folders where there were none.
        known_folder = self.tensorboard_log is not None and os.path.isdir(self.tensorboard_log)
        return {
            "observation_space": self.observation_space,
            "action_space": self.action_space,
            "observation_names": self.observation_names,
            "seed": self.seed,
            "use_masks": self.use_masks,
            "exploration": self.exploration,
            "max_deviation": self.max_deviation,
            "tensorboard_log": self.tensorboard_log if known_folder else None,
        }

    def learner(self, layout: Layout, band: Band | None = None) -> "Learner":
        from protorefine.agents.checkpoint import format_3, migration  # These import Numba.

        progress, arrays = self.progress, self.arrays
        if self.format < 3:
            migrate = migration.from_format_1 if self.format == 1 else migration.from_format_2
            progress, arrays = migrate(layout, arrays)
        return format_3.read(layout, self.config, progress, arrays, band)

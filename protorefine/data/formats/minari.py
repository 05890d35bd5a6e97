"""Transitions as a Minari dataset, whose episodes hold T actions and T + 1 observations."""

import os
import shutil
import warnings
from collections.abc import Iterable, Iterator, Mapping
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from protorefine.commands import command_line, install_command
from protorefine.data.arrays import (
    MASKS,
    Batch,
    check_size,
    leaves,
    map_leaves,
    take,
)
from protorefine.data.spaces import sizes
from protorefine.files import PathLike


def open_folder(path: PathLike) -> Any:
    """The dataset in a folder, or in its `data` subfolder, where Minari keeps it."""
    for folder in (Path(path, "data"), Path(path)):
        if (folder / "metadata.json").is_file():
            minari = _minari()
            try:
                return minari.MinariDataset(folder)
            except Exception as error:  # Minari checks its files with assertions and look-ups
                raise ValueError(
                    f"Minari cannot open '{os.fspath(path)}': {error!r:.200}. Fetch it again."
                ) from error
    raise ValueError(
        f"'{os.fspath(path)}' is a folder without a Minari dataset's data/metadata.json. "
        "Give a .csv or .npz file, or the dataset's own folder."
    )


def read(dataset: Any) -> dict[str, Any]:
    """The arguments of `Transitions`."""
    if isinstance(dataset, str):
        dataset = _open_local(dataset)
    if not hasattr(dataset, "iterate_episodes"):
        raise ValueError(
            f"Expected a Minari dataset or its id, not {dataset!r:.80}. "
            "For a file or folder, use Transitions.read."
        )
    space = _without_text(dataset.observation_space)
    width = 2 * sum(sizes(space, "observations"))
    check_size(int(dataset.total_steps) * (width + sum(sizes(dataset.action_space, "actions"))))
    episodes = [steps for episode in _episodes(dataset) if (steps := _steps(episode, space))]
    if not episodes:
        raise ValueError("The Minari dataset holds no transitions. Collect some first.")
    shared = [name for name in episodes[0] if all(name in steps for steps in episodes)]
    fields = {
        name: map_leaves(lambda *parts: np.concatenate(parts), *(steps[name] for steps in episodes))
        for name in shared
    }
    if "action_masks" in fields and _ignores_masks(fields, dataset.action_space):
        warnings.warn(
            "The logged actions break their masks, so the masks are left out.", stacklevel=3
        )
        fields = {name: batch for name, batch in fields.items() if name not in MASKS}
    return fields | {"observation_space": space, "action_space": dataset.action_space}


def write(dataset_id: str, episodes: Iterable[Batch], metadata: Mapping[str, Any]) -> Any:
    minari = _minari()
    try:
        minari.dataset.minari_dataset.parse_dataset_id(dataset_id)
    except (TypeError, ValueError):
        raise ValueError(
            f"{dataset_id!r} is no Minari id. Write it like 'cartpole/random-v0'."
        ) from None
    buffers = [minari.data_collector.EpisodeBuffer(**_episode(steps)) for steps in episodes]
    folder = minari.storage.get_dataset_path(dataset_id)
    is_new = not os.path.lexists(folder)
    with warnings.catch_warnings():
        # Minari warns of each optional field that is left out, which only matters for publishing.
        warnings.filterwarnings("ignore", r".* is (set to )?None", UserWarning)
        options = {"jpeg_encoding": False, **metadata}
        if _has_slashes(metadata["observation_space"], metadata["action_space"]):
            options.setdefault("data_format", "arrow")
        try:
            return minari.create_dataset_from_buffers(dataset_id, buffers, **options)
        except BaseException:
            if is_new:  # Minari would take the half-written folder for a dataset with this id
                shutil.rmtree(folder, ignore_errors=True)
            raise


def _open_local(dataset_id: str) -> Any:
    minari = _minari()
    try:
        return minari.load_dataset(dataset_id, download=False)
    except FileNotFoundError:  # Minari's advice, download=True, is not an option of ours
        raise FileNotFoundError(
            f"There is no local Minari dataset {dataset_id!r}. See those that there are with "
            f"`{command_line('minari', 'list', 'local')}`, or fetch it with "
            f"`{command_line('minari', 'download', dataset_id)}`."
        ) from None


def _has_slashes(*both: spaces.Space) -> bool:
    """Whether a Dict has a key with "/", which HDF5 takes for a path through nested groups."""
    return any("/" in str(key) for space in both for path, _ in leaves(space) for key in path)


def _episodes(dataset: Any) -> Iterator[Any]:
    """The episodes. Where Minari cannot find its own keys in HDF5, they are read as nested."""
    own = {"observations": dataset.observation_space, "actions": dataset.action_space}
    if not _has_slashes(*own.values()) or dataset.storage.FORMAT != "hdf5":
        yield from dataset.iterate_episodes()
        return
    jpeg = dataset.storage.metadata.get("jpeg_encoding", True)
    storage = type(dataset.storage)(dataset.storage.data_path, *map(_nested, own.values()), jpeg)
    for fields in storage.get_episodes(dataset.episode_indices):
        flat = {name: _unnested(fields[name], space) for name, space in own.items()}
        yield _minari().EpisodeData(**fields | flat)


def _nested(space: Any) -> Any:
    """The space with each key "a/b" made into a Dict "a" that holds "b"."""
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(map(_nested, space.spaces))
    if not isinstance(space, spaces.Dict):
        return space
    nested = spaces.Dict()
    for key, part in space.items():
        *groups, last = key.split("/")
        inner: Any = nested
        for group in groups:
            inner = inner.spaces.setdefault(group, spaces.Dict())
        inner[last] = _nested(part)
    return nested


def _unnested(batch: Batch, space: Any) -> Batch:
    if isinstance(space, spaces.Tuple):
        return tuple(map(_unnested, batch, space.spaces))
    if not isinstance(space, spaces.Dict):
        return batch
    return {key: _unnested(reduce(getitem, key.split("/"), batch), space[key]) for key in space}


def _without_text(space: spaces.Space) -> spaces.Space:
    """The space less any top-level text, such as the mission in MiniGrid's datasets."""
    if not isinstance(space, spaces.Dict):
        return space
    if text := [key for key, part in space.items() if isinstance(part, spaces.Text)]:
        warnings.warn(f"The observations' text, {text}, is left out.", stacklevel=4)
    return spaces.Dict([(key, part) for key, part in space.items() if key not in text])


def _ignores_masks(fields: Mapping[str, Batch], space: spaces.Space) -> bool:
    """Whether masks were recorded but not obeyed. Taxi's, for one, are only advice."""
    masks = fields["action_masks"]
    if not isinstance(space, spaces.Discrete) or masks.shape[1:] != (space.n,):
        return False
    taken = fields["actions"].reshape(-1, 1) == space.start + np.arange(space.n)
    return not masks[taken].all()


def _steps(episode: Any, space: spaces.Space) -> dict[str, Batch] | None:
    observations = map_leaves(lambda _, array: np.asarray(array), space, episode.observations)
    length, observed = len(episode.rewards), len(next(leaves(observations))[1])
    if observed not in (length, length + 1):
        raise ValueError(
            f"Episode {episode.id} has {observed} observations for {length} steps; "
            f"it should have {length + 1}."
        )
    # Without its last observation, a last step is of use only if it terminated.
    if length and observed == length and not episode.terminations[-1]:
        length -= 1
    if not length:
        return None
    rows = np.arange(length)
    next_rows = np.minimum(rows + 1, observed - 1)
    terminated = np.ravel(episode.terminations)[rows]
    cut_short = (rows == length - 1) & (terminated == 0)
    steps = {
        "observations": take(observations, rows),
        "actions": take(episode.actions, rows),
        "rewards": episode.rewards[rows],
        "next_observations": take(observations, next_rows),
        "terminated": terminated,
        "truncated": np.logical_or(np.ravel(episode.truncations)[rows], cut_short),
    }
    masks = (episode.infos or {}).get("action_mask")
    if isinstance(masks, np.ndarray) and len(masks) == observed:
        steps.update(zip(MASKS, (masks[rows], masks[next_rows]), strict=True))
    return steps


def _episode(steps: Mapping[str, Batch]) -> dict[str, Any]:
    def with_last(name: str) -> Batch:
        return map_leaves(
            lambda before, after: np.concatenate([before, after[-1:]]),
            steps[name],
            steps[f"next_{name}"],
        )

    truncated = steps["truncated"].copy()
    truncated[-1] |= ~steps["terminated"][-1]
    masked = "action_masks" in steps
    return {
        "observations": with_last("observations"),
        "actions": steps["actions"],
        "rewards": steps["rewards"],
        "terminations": steps["terminated"],
        "truncations": truncated,
        "infos": {"action_mask": with_last("action_masks").astype(np.int8)} if masked else {},
    }


def _minari() -> Any:
    try:
        import minari
    except ImportError:
        raise ValueError(f"Minari datasets need Minari: {install_command('minari')}") from None
    return minari

"""Logged transitions as users hold them, in the environment's own shapes and types."""

import inspect
import os
import sys
import warnings
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from gymnasium import Space

from protorefine.data.arrays import (
    FIELDS,
    Batch,
    RowError,
    checked_fields,
    leaves,
    require,
    side_by_side,
    take,
)
from protorefine.data.columns import Columns, Naming
from protorefine.data.formats import csv, minari, npz
from protorefine.data.labels import label_flags
from protorefine.data.names import checked_names, order_in
from protorefine.data.rows import Log, PlaceError, in_time_order, steps
from protorefine.data.spaces import (
    conform,
    infer_action_space,
    infer_observation_space,
)
from protorefine.files import PathLike, write_atomically

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".parquet")

RewardFunction = Callable[["Transitions"], Any]
Source = tuple[str, str, np.ndarray]  # a file's name, how its places are written, and each row's


class Transitions:
    """n logged steps, checked and copied. Each argument is kept as an attribute of that name.

    Args:
        observations: An (n, ...) array. For Dict and Tuple spaces, a dict or tuple of such
            arrays, or a list of the n observations.
        actions: (n, ...), as the environment takes them.
        rewards: (n,).
        next_observations: Like `observations`. At the end of an episode this is its true last
            observation, never the first of the next episode.
        terminated: (n,) flags of true ends, after which nothing more can be earned.
        truncated: (n,) flags of episodes that were cut short, as by a time limit.
        action_masks: (n, actions) flags of the actions allowed in `observations`.
        next_action_masks: The same for `next_observations`. Give both masks or neither.
        starts: (n,) flags of episodes' first steps. Give them if steps are missing, since otherwise
            each step that goes on from no earlier one is taken for a start.
        observation_space: If known, the data is checked against it and takes its form.
        action_space: Likewise.
        observation_names: A name for each value of an observation, in the space's order or else
            with a dict's keys sorted. An agent that has no names takes these in `fit`.
    """

    def __init__(
        self,
        observations: Batch,
        actions: Batch,
        rewards: Any,
        next_observations: Batch,
        terminated: Any,
        truncated: Any = None,
        action_masks: Any = None,
        next_action_masks: Any = None,
        *,
        starts: Any = None,
        observation_space: Space | None = None,
        action_space: Space | None = None,
        observation_names: Sequence[str] | None = None,
    ) -> None:
        given = (observations, actions, rewards, next_observations, terminated, truncated)
        masks = (action_masks, next_action_masks)
        fields = checked_fields(dict(zip(FIELDS, (*given, *masks, starts), strict=True)))
        for name, space in [
            ("observations", observation_space),
            ("next_observations", observation_space),
            ("actions", action_space),
        ]:
            if space is not None:
                fields[name] = conform(fields[name], space, name)
        self.observations: Batch = fields["observations"]
        self.actions: Batch = fields["actions"]
        self.rewards: np.ndarray = fields["rewards"]
        self.next_observations: Batch = fields["next_observations"]
        self.terminated: np.ndarray = fields["terminated"]
        self.truncated: np.ndarray = fields["truncated"]
        self.action_masks: np.ndarray | None = fields["action_masks"]
        self.next_action_masks: np.ndarray | None = fields["next_action_masks"]
        self.observation_space, self.action_space = observation_space, action_space
        width = sum(array[0].size for _, array in leaves(self.observations))
        self.observation_names = (
            None if observation_names is None else list(checked_names(observation_names, width))
        )
        self._starts: np.ndarray | None = fields.get("starts")
        self._source: Source | None = None
        self._headings: dict[str, list[str]] = {}

    def __len__(self) -> int:
        return len(self.rewards)

    def __repr__(self) -> str:
        return f"Transitions({len(self):,} steps, {self.terminated.sum():,} terminated)"

    def __getitem__(self, rows: Any) -> Self:
        """The transitions that an index, a slice, indices or flags select."""
        rows = np.atleast_1d(np.arange(len(self))[rows])
        starts = self.starts[rows]  # A selection that has none begins wherever it begins.
        data = type(self)(
            **take(self._fields(), rows),
            starts=starts if starts.any() else None,
            observation_space=self.observation_space,
            action_space=self.action_space,
            observation_names=self.observation_names,
        )
        data._headings = self._headings
        return data

    @property
    def starts(self) -> np.ndarray:
        """(n,) flags of episodes' first steps."""
        return self._unpreceded() if self._starts is None else self._starts

    def with_spaces(
        self,
        observation_space: Space | None = None,
        action_space: Space | None = None,
        *,
        labels: str | Sequence[str] = (),
    ) -> Self:
        """The data checked against the spaces, in their structure, shapes and types.

        A space that is not given is the data's own or, failing that, is inferred from the values.
        Numbers are then quantities, unless they are `labels`: "obs", "action", a column's name, a
        dict's key or, where values have neither, a position such as "obs_2".
        Columns that are named after a Dict's keys go to those, and others fill its parts in turn.
        """
        fields = {"observations": self.observations, "actions": self.actions}
        flags = label_flags(labels, fields, self._headings, self.observation_names)
        with _naming_lines(self._source):
            if observation_space is None and (observation_space := self.observation_space) is None:
                observation_space = infer_observation_space(
                    self.observations, self.next_observations, flags["observations"]
                )
            elif flags["observations"].any():
                raise ValueError("labels serve to infer a space, and the observations have one.")
            if action_space is None and (action_space := self.action_space) is None:
                masked = self.action_masks is not None  # only finitely many actions have masks
                action_space = infer_action_space(self.actions, flags["actions"] | masked)
            elif flags["actions"].any():
                raise ValueError("labels serve to infer a space, and the actions have one.")
            data = type(self)(
                **self._ordered_for(observation_space, action_space),
                starts=self._starts,
                observation_space=observation_space,
                action_space=action_space,
            )
        data._source, data._headings = self._source, self._headings
        return data

    @classmethod
    def read(
        cls,
        path: Any,
        *,
        columns: Columns | None = None,
        reward: RewardFunction | None = None,
        decimal: str | None = None,
    ) -> Self:
        """Read a table, an .npz file or a Minari dataset's folder.

        Next observations that a file lacks come from the following row of the same episode.
        A column that is given no role is named in a warning.

        Args:
            path: A local file or folder, or a pandas DataFrame. Tables are .xlsx, .parquet, or
                text (.csv, .tsv, .txt), which may be compressed (.gz, .bz2, .xz, .zip).
            columns: The file's own names for any of obs, action, reward, next_obs, terminated,
                truncated, action_mask, next_action_mask, is_first, episode, time and ignore, as in
                `{"obs": ["T room", "T out"], "action": "valve"}`. `*` stands for any text.
            reward: Gets the transitions and returns a reward for each, which replaces any logged.
            decimal: A table's decimal mark, "." or ",", where the numbers do not show it.
        """
        _check_reward(reward)
        naming = Naming.checked(columns, needs_rewards=reward is None)
        name = _checked_name(path)
        if not _is_frame(path) and os.path.isdir(path):
            if columns:
                raise ValueError(f"{name} is a folder, and has no columns to name.")
            return cls.from_minari(minari.open_folder(path), reward=reward)
        try:
            data, remarks = cls._from_file(path, name, naming, decimal)
        except ValueError as error:
            if columns:
                raise
            # A column like `timeout (ms)` must not spoil a file that is whole without it.
            try:
                data, remarks = cls._from_file(path, name, replace(naming, plain=True), decimal)
            except ValueError:
                raise error from None
            remarks = [f"{remark} With all columns: {error}" for remark in remarks]
        for remark in remarks:
            warnings.warn(f"{name}: {remark}", stacklevel=2)
        return data._rewarded(reward)

    @classmethod
    def _from_file(
        cls, path: Any, name: str, naming: Naming, decimal: str | None
    ) -> tuple[Self, list[str]]:
        with _naming_file(name):
            log = _log(path, naming, decimal)
        with _naming_lines((name, log.place, log.numbers)), _naming_file(name):
            log = in_time_order(log)
        with _naming_lines((name, log.place, log.numbers)), _naming_file(name):
            fields, rows = steps(log)
        source = (name, log.place, log.numbers[rows])
        with _naming_lines(source), _naming_file(name):
            data = cls(**fields, observation_names=log.observation_names)
        data._source, data._headings = source, log.headings
        return data, log.warnings

    @classmethod
    def from_minari(cls, dataset: Any, *, reward: RewardFunction | None = None) -> Self:
        """The steps and spaces of a Minari dataset, or of the local dataset with that id.

        `reward` is as in `read`.
        """
        _check_reward(reward)
        return cls(**minari.read(dataset))._rewarded(reward)

    def write(self, path: PathLike) -> None:
        """Write a .csv or .npz file that `read` takes. A failure leaves an old file whole."""
        writers: dict[str, Callable[[Any, Any], None]] = {
            ".csv": csv.write,
            ".npz": partial(npz.write, names=self.observation_names),
        }
        if (suffix := Path(path).suffix.lower()) not in writers:
            raise ValueError(f"Cannot write '{os.fspath(path)}': end its name in .csv or .npz.")
        fields = self._fields()
        if self._starts is not None and (self._starts != self._unpreceded()).any():
            fields["starts"] = self._starts
        with write_atomically(path) as file:
            writers[suffix](file, fields)

    def to_minari(self, dataset_id: str, **metadata: Any) -> Any:
        """Create and return a local Minari dataset, with the steps grouped into episodes.

        Minari cannot mark missing steps, so no episode may lack its first or a middle one.
        `metadata`, such as `author` or `env`, goes to `minari.create_dataset_from_buffers`.
        """
        data = self.with_spaces()
        episodes = list(data._stretches())
        if broken := len(episodes) - int(data.starts.sum()):
            raise ValueError(
                f"Steps are missing, as after thinning or a selection, so {broken:,} of "
                f"{len(episodes):,} stretches begin in mid-episode. Minari would take each for a "
                "whole episode. Write a .npz or .csv file, which keeps the true starts."
            )
        spaces = {"observation_space": data.observation_space, "action_space": data.action_space}
        fields = data._fields()
        return minari.write(
            dataset_id, (take(fields, rows) for rows in episodes), spaces | metadata
        )

    def _rewarded(self, reward: RewardFunction | None) -> Self:
        if reward is None:
            return self
        given = reward(self[:])  # a copy, which the function may change
        rewards = np.asarray(given)
        if rewards.dtype.kind not in "biuf" or rewards.shape not in [(len(self),), (len(self), 1)]:
            raise ValueError(
                f"reward must return {len(self)} numbers, one for each transition, "
                f"not {given!r:.80} of shape {rewards.shape}."
            )
        self.rewards = rewards.astype(float).ravel()
        with _naming_lines(self._source):
            remedy = "Make it finite for every transition."
            require(np.isfinite(self.rewards), self.rewards, "the reward function's value", remedy)
        return self

    def _fields(self) -> dict[str, Batch]:
        """The fields that the data has, apart from `starts`."""
        fields = {name: getattr(self, name) for name in FIELDS if name != "starts"}
        return {name: value for name, value in fields.items() if value is not None}

    def _ordered_for(self, observation_space: Space, action_space: Space) -> dict[str, Any]:
        """The fields and the observation's names, with their values in the order of the spaces."""
        fields, names = self._fields(), self.observation_names
        headings = self._headings.get("observations", names)
        observed = order_in(observation_space, self.observations, headings)
        acted = order_in(action_space, self.actions, self._headings.get("actions"))
        orders = {"observations": observed, "next_observations": observed, "actions": acted}
        for field, order in orders.items():
            if order and isinstance(fields[field], np.ndarray):
                fields[field] = fields[field].reshape(len(self), -1)[:, order]
        if names and observed:
            names = [names[index] for index in observed]
        return fields | {"observation_names": names}

    def _unpreceded(self) -> np.ndarray:
        """(n,) flags of the steps that go on from no earlier step."""
        return ~np.isin(np.arange(len(self)), self._following())

    def _following(self, starts: np.ndarray | None = None) -> np.ndarray:
        """(n,) the later row that goes on from each row, or -1. No row of `starts` does."""
        before, after = side_by_side(self.observations), side_by_side(self.next_observations)
        going_on = ~(self.terminated | self.truncated)
        later = np.ones(len(self), bool) if starts is None else ~starts
        adjacent = going_on & np.append((after[:-1] == before[1:]).all(axis=1) & later[1:], False)
        following = np.where(adjacent, np.arange(1, len(self) + 1), -1)
        # Vector environments interleave their episodes, so loose ends are matched by value.
        loose_head, loose_end = later & ~np.roll(adjacent, 1), going_on & ~adjacent
        waiting: defaultdict[bytes, deque[int]] = defaultdict(deque)
        for row in np.flatnonzero(loose_head | loose_end).tolist():
            if loose_head[row] and (earlier := waiting.get(key := before[row].tobytes())):
                following[earlier.popleft()] = row
                if not earlier:
                    del waiting[key]
            if loose_end[row]:
                waiting[after[row].tobytes()].append(row)
        return following

    def _stretches(self) -> Iterator[list[int]]:
        """The rows of each unbroken run of steps within an episode."""
        following = self._following(self._starts).tolist()
        for start in np.setdiff1d(np.arange(len(self)), following).tolist():
            rows = [start]
            while following[rows[-1]] >= 0:
                rows.append(following[rows[-1]])
            yield rows


def _is_frame(source: Any) -> bool:
    return "pandas" in sys.modules and isinstance(source, sys.modules["pandas"].DataFrame)


def _checked_name(source: Any) -> str:
    """What messages call a DataFrame, or a path that exists."""
    if _is_frame(source):
        return "the DataFrame"
    if not isinstance(source, str | os.PathLike):
        raise ValueError(f"Expected a path or a pandas DataFrame, not {source!r:.80}.")
    if not os.path.exists(source):
        raise FileNotFoundError(f"There is no data file at '{os.fspath(source)}'.")
    return f"'{os.fspath(source)}'"


def _log(source: Any, naming: Naming, decimal: str | None) -> Log:
    if not _is_frame(source):
        if (suffix := Path(source).suffix.lower()) == ".npz":
            return npz.read(source, naming)
        if suffix not in (*TABLE_SUFFIXES, *csv.UNPACKERS):
            raise ValueError(
                f"Its name must end in {', '.join(TABLE_SUFFIXES)} or .npz, or for compressed "
                f"text in {', '.join(csv.UNPACKERS)}. From a spreadsheet, save it as CSV UTF-8."
            )
    from protorefine.data.formats import table  # which imports pandas

    return table.read(source, naming, decimal)


def _check_reward(reward: Any) -> None:
    try:
        if reward is not None:
            inspect.signature(reward).bind(None)
    except TypeError:
        raise ValueError(
            "reward must be a function of one argument, the transitions, such as "
            "`lambda data: -abs(data.next_observations[:, 0] - 21)`. To name a column of rewards, "
            "use columns={'reward': NAME} (--columns reward:NAME)."
        ) from None


@contextmanager
def _naming_file(name: str) -> Iterator[None]:
    try:
        yield
    except RowError:
        raise
    except PlaceError as error:
        place, problem = error.args
        raise ValueError(f"{name}, {place}: {problem}") from None
    except ValueError as error:
        raise ValueError(f"Cannot read {name}. {error}") from error


@contextmanager
def _naming_lines(source: Source | None) -> Iterator[None]:
    """Speak of a bad row as the place in the file that it came from."""
    try:
        yield
    except RowError as error:
        if source is None:
            raise
        name, place, numbers = source
        raise ValueError(f"{name}, {place.format(numbers[error.row])}: {error.problem}") from None

"""Which sample follows which, in the order taken and with vector environments interleaved."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from protorefine.data.samples import Samples

_KEYS_AT_ONCE = 1000


def following(samples: Samples) -> np.ndarray:
    """(n,) the row of each sample's next step in its episode, or -1."""
    rows = np.full(len(samples), -1)
    waiting: defaultdict[bytes, list[int]] = defaultdict(list)
    keys = map(observation_keys, (samples.observations, samples.next_observations))
    ended = samples.terminated | samples.truncated
    steps = zip(*keys, samples.starts.tolist(), ended.tolist(), strict=True)
    for row, (before, after, first, last) in enumerate(steps):
        if not first and before in waiting:
            rows[waiting[before].pop()] = row  # the latest: an older one was abandoned
            if not waiting[before]:
                del waiting[before]
        if not last:
            waiting[after].append(row)
    return rows


def preceding(samples: Samples) -> np.ndarray:
    """(n,) the row of the step before each sample in its episode, or -1."""
    rows, ahead = np.full(len(samples), -1), following(samples)
    rows[ahead[ahead >= 0]] = np.flatnonzero(ahead >= 0)
    return rows


def whole_episodes(samples: Samples) -> list[list[int]]:
    """The rows of each episode that both starts and ends among the samples."""
    ahead, episodes = following(samples).tolist(), []
    for start in np.flatnonzero(samples.starts).tolist():
        rows = [start]
        while ahead[rows[-1]] >= 0:
            rows.append(ahead[rows[-1]])
        if samples.terminated[rows[-1]] or samples.truncated[rows[-1]]:
            episodes.append(rows)
    return episodes


def time_limit(samples: Samples) -> int:
    """The length at which episodes are cut off, or 0 if the samples do not show one."""
    cut = [len(rows) for rows in whole_episodes(samples) if samples.truncated[rows[-1]]]
    count = int(samples.truncated.sum())
    if 2 * len(cut) >= count or count < samples.terminated.sum():
        return max(cut, default=0)
    # Thinning has broken most episodes, but it drops their ends about as often as other steps.
    ends = samples.starts.sum() + (samples.terminated | samples.truncated).sum()
    mean = round(2 * len(samples) / ends)
    return max(cut) if max(cut, default=0) > mean / 2 else mean


def observation_keys(observations: np.ndarray) -> Iterator[bytes]:
    """The bytes of each row, which are equal exactly if the rows are.

    They are made a few at a time, since together they would double the samples' memory.
    """
    for start in range(0, len(observations), _KEYS_AT_ONCE):
        rows = observations[start : start + _KEYS_AT_ONCE] + 0.0  # This makes -0.0 into 0.0.
        yield from map(np.ndarray.tobytes, rows)

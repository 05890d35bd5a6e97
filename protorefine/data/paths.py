"""Which sample follows which, in the order taken and with vector environments interleaved."""

from collections import defaultdict

import numpy as np

from protorefine.data.samples import Samples


def following(samples: Samples) -> np.ndarray:
    """(n,) the row of each sample's next step in its episode, or -1."""
    rows = np.full(len(samples), -1)
    waiting: defaultdict[bytes, list[int]] = defaultdict(list)
    before, after = map(observation_keys, (samples.observations, samples.next_observations))
    ended = samples.terminated | samples.truncated
    for row, (first, last) in enumerate(zip(samples.starts.tolist(), ended.tolist(), strict=True)):
        if not first and waiting[before[row]]:
            rows[waiting[before[row]].pop()] = row  # the latest: an older one was abandoned
        if not last:
            waiting[after[row]].append(row)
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


def observation_keys(observations: np.ndarray) -> list[bytes]:
    """The bytes of each row, which are equal exactly if the rows are."""
    return [row.tobytes() for row in observations + 0.0]  # adding zero makes -0.0 into 0.0

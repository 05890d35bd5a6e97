"""Logged `Transitions` as the learner's flat samples, and back."""

from typing import Any

import numpy as np

from protorefine.agents.spaces.actions import ActionCodec, FiniteActions
from protorefine.agents.spaces.observations import LARGEST, LEARNABLE, ObservationCodec
from protorefine.data.samples import Samples
from protorefine.data.transitions import Transitions


def to_samples(data: Transitions, observing: ObservationCodec, acting: ActionCodec) -> Samples:
    data = data.with_spaces(observing.space, acting.space)
    actions = acting.encode(data.actions)
    masks = next_masks = np.zeros((len(data), 0), bool)
    if data.action_masks is not None:
        masks = acting.joint_masks(data.action_masks)
        next_masks = acting.joint_masks(data.next_action_masks)
        taken = masks[np.arange(len(data)), actions[:, 0].astype(int)]
        if not taken.all():
            raise ValueError(
                f"The action at index {np.argmin(taken)} is forbidden by its own mask. "
                "Masks must be True where an action is allowed."
            )
        next_masks[data.terminated | ~next_masks.any(axis=1)] = True
    if (huge := np.abs(data.rewards) > LARGEST).any():
        row = huge.argmax()
        raise ValueError(f"The reward at index {row} is {data.rewards[row]}; give {LEARNABLE}.")
    return Samples(
        _learnable(observing, data.observations, "observation"),
        actions,
        np.array(data.rewards),
        _learnable(observing, data.next_observations, "next observation"),
        np.array(data.terminated),
        np.array(data.truncated),
        np.array(data.starts),
        masks,
        next_masks,
    )


def take_names(data: Transitions, observing: ObservationCodec, acting: ActionCodec) -> None:
    """Give the codec a log's names if it has none, and refuse its own names in another order."""
    if data.observation_names is None:
        return
    names = tuple(data[0].with_spaces(observing.space, acting.space).observation_names or ())
    if observing.names is None:
        observing.names = names
    elif names != observing.names and set(names) == set(observing.names):
        raise ValueError(
            f"The log's observations are {list(names)!r:.300}, but the agent takes them in the "
            f"order {list(observing.names)!r:.300}. Read the log with "
            "columns={'obs': agent.observation_names}."
        )


def _learnable(observing: ObservationCodec, observations: Any, name: str) -> np.ndarray:
    rows = observing.flatten(observations)[0]
    if fault := observing.fault(rows, learning=True):
        raise ValueError(f"The {name} at index {fault[0]} has {fault[1]}.")
    return rows


def to_transitions(
    samples: Samples, observing: ObservationCodec, acting: ActionCodec
) -> Transitions:
    masks = next_masks = None
    if isinstance(acting, FiniteActions) and samples.masks.shape[1]:
        masks = acting.written_masks(samples.masks.copy())
        next_masks = acting.written_masks(samples.next_masks.copy())
    return Transitions(
        observing.decode(samples.observations),
        acting.decode(samples.actions),
        samples.rewards.copy(),
        observing.decode(samples.next_observations),
        samples.terminated.copy(),
        samples.truncated.copy(),
        masks,
        next_masks,
        starts=samples.starts,
        observation_space=observing.space,
        action_space=acting.space,
        observation_names=observing.names,
    )
